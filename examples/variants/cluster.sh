#!/bin/sh
# As local.sh, on nodes that share no folder. The argument names the run, and must be new each time.
set -eu
run=${1:-variants}
each="--each=sample=@samples.txt"

plimsoll submit --id "$run-index" --input reference.fa --output index --output 'reference.fa*' \
    -- sh -c 'mkdir index && bwa index -p index/reference reference.fa && samtools faidx reference.fa'

plimsoll submit "$each" --id "$run-map-{sample}" \
    --input "job:$run-index/index" --input 'reads/{sample}.fq' --output mapped.sam \
    -- bwa mem -R '@RG\tID:{sample}\tSM:{sample}' -o mapped.sam index/reference 'reads/{sample}.fq'

plimsoll submit "$each" --id "$run-sort-{sample}" \
    --input "job:$run-map-{sample}/mapped.sam" --output sorted.bam \
    -- samtools sort -o sorted.bam mapped.sam

plimsoll submit "$each" --id "$run-call-{sample}" --batch "$run-calls" \
    --input "job:$run-index/reference.fa*" --input "job:$run-sort-{sample}/sorted.bam" --output calls.bcf \
    -- sh -c 'bcftools mpileup -Ou -f reference.fa sorted.bam | bcftools call --ploidy 1 -mv -Ob -o calls.bcf'

plimsoll submit --id "$run-merge" --input "calls=batch:$run-calls" --output variants.vcf --wait \
    -- sh -c 'bcftools merge --no-index -o variants.vcf calls/*/calls.bcf'

plimsoll fetch "$run-merge"
