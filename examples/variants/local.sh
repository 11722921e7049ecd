#!/bin/sh
# Calls the variants of generate.py's samples on this machine, into variants.vcf.
set -eu

mkdir -p index mapped sorted calls
bwa index -p index/reference reference.fa
samtools faidx reference.fa
while read -r sample; do
    bwa mem -R "@RG\tID:$sample\tSM:$sample" -o "mapped/$sample.sam" index/reference "reads/$sample.fq"
    samtools sort -o "sorted/$sample.bam" "mapped/$sample.sam"
    bcftools mpileup -Ou -f reference.fa "sorted/$sample.bam" |
        bcftools call --ploidy 1 -mv -Ob -o "calls/$sample.bcf"
done <samples.txt
bcftools merge --no-index -o variants.vcf calls/*.bcf
