use std::collections::BTreeSet;

use proptest::{prelude::*, test_runner::RngSeed};

use super::{variety::FEW, *};

fn kind(namer: &mut Namer, line: &str) -> String {
    namer.name(&Command::shell(line)).name.to_string()
}

/// Each row is a shell line, ` => ` and its kind, as a new namer gives it.
#[track_caller]
fn check(rows: &str) {
    for row in rows.lines().map(str::trim).filter(|row| !row.is_empty()) {
        let (line, expected) = row.rsplit_once(" => ").unwrap();
        assert_eq!(kind(&mut Namer::default(), line), expected, "{line}");
    }
}

/// A different word of letters for each number.
fn word(number: usize) -> String {
    let letter = |digit: u8| char::from(digit - b'0' + b'k');
    format!("{number:03}").bytes().map(letter).collect()
}

#[test]
fn a_shells_options_are_not_its_script() {
    check(
        "bash -euo pipefail -c 'xz big' => xz
         bash -e -o errexit -o pipefail -c 'xz big' => xz
         bash +e +o history -O extglob -c 'xz big' => xz
         bash --norc --rcfile rc -c 'xz big' => xz
         bash -c -- 'xz big' => xz
         bash -ce 'xz big' => xz
         bash -c -o pipefail 'xz big' => xz
         bash -oc pipefail 'xz big' => xz
         bash -eo pipefail script.sh => script.sh
         bash -- script.sh -c 1 => script.sh
         bash -s alice < script.sh => bash
         bash -c 'exit 1' => bash
         bash -o => bash",
    );
}

#[test]
fn nor_are_an_interpreters() {
    check(
        "python3.11 -uW ignore -X dev tools/train.py --lr 0.1 => train.py
         python3 -m http.server => http.server
         python3.11 - alice => python3.11
         perl -I lib -MData::Dumper tool.pl => tool.pl
         ruby -r json -I lib tool.rb => tool.rb
         node --require hook -r other app.js => app.js
         julia -t 4 --project=. fit.jl => fit.jl
         php -d memory_limit=1G cron.php => cron.php
         java --add-opens a/b=c -Xmx2g -cp lib org.Main => org.Main",
    );
    let of = |line| kind(&mut Namer::default(), line);
    assert_eq!(of("python3 -uc 'work(1)'"), of("python3 -c 'work(25)'"));
    assert_eq!(of("perl -lane 'print' a"), of("perl -e 'print' b"));
    assert_ne!(of("perl -ne 'print'"), of("perl -ne 'warn'"));
}

#[test]
fn wrappers_and_runners_are_named_after_what_they_run() {
    check(
        "env -u X A=1 nice -n 5 timeout -k 5 --signal KILL 10s ./run > log 2>&1 => run
         2> err /usr/bin/time -f %M -o use taskset -c 0-3 ionice -c idle xz big => xz
         stdbuf -o L sudo -u nobody chrt -b 0 xz big => xz
         flock -w 5 /tmp/lock -c 'xz big' => xz
         env -S 'xz big' => xz
         mpirun -np 4 ./solve => solve
         find . | xargs -n 1 -P 4 gzip => find+gzip
         uv run --with numpy train.py => train.py
         uv --directory app run python -m tool fit => tool fit
         conda run -n env --no-capture-output samtools sort a.bam => samtools sort
         poetry run pytest => pytest
         singularity exec -B /data --nv img.sif bwa mem ref.fa => bwa mem
         apptainer run img.sif --fast => img.sif
         docker run --rm -v /a:/a -e A=1 ubuntu:24.04 bash -c 'xz big' => xz
         docker run --rm example.org/lab/tool:1.2 index a.fa => tool index
         docker exec -it box ./solve => solve
         uv sync => uv sync
         timeout 5 => timeout",
    );
}

#[test]
fn a_subcommand_is_part_of_the_name() {
    check(
        "samtools sort -o out.bam in.bam => samtools sort
         /opt/bin/samtools view in.bam => samtools view
         git -C x -c a=b gc => git gc
         cargo +nightly build => cargo build
         gatk --java-options -Xmx4g HaplotypeCaller -I a.bam => gatk HaplotypeCaller
         java -Xmx2g -jar /opt/picard.jar SortSam I=a.bam => picard.jar SortSam
         aws --region x s3 cp a b => aws s3 cp
         python tool.py train --epochs 3 => tool.py train
         ./tool --config a.yaml --level=2 bam2fq => tool bam2fq
         cd data; bwa mem ref.fa | samtools sort; samtools index a => bwa mem+samtools sort+samtools index",
    );
}

#[test]
fn data_is_not() {
    for line in [
        "echo hi",
        "cat notes",
        "gzip data",
        "sleep 1",
        "cd data && mkdir out && cp notes out",
        "./process notes.txt",
        "./process in/alice",
        "./process sample1",
        "./process --name alice bob",
        "./process -- alice",
        "./process > out",
        "./process $NAME",
        "samtools --version",
    ] {
        let name = Namer::default().name(&Command::shell(line));
        assert_eq!(name.alias, None, "{line} became {}", name.name);
    }
}

#[test]
fn a_program_with_many_first_words_has_no_subcommands_unless_it_is_known_to() {
    let mut namer = Namer::default();
    let mut kinds_of = |program: &str| -> Vec<_> {
        let line = |n| format!("{program} {}", word(n));
        (0..1000).map(|n| kind(&mut namer, &line(n))).collect()
    };
    assert!(kinds_of("./process")[FEW..].iter().all(|k| k == "process"));
    assert!(kinds_of("./process").iter().all(|k| k == "process"));
    assert_eq!(kinds_of("gatk")[999], "gatk ttt");
    assert_eq!(kind(&mut namer, "./other train"), "other train");
}

#[test]
fn serial_numbers_and_hashes_are_left_out() {
    check(
        "sh step.map.10.sh => step.map.N.sh
         ./step.map.11.sh => step.map.N.sh
         bash job_0007.sh => job_N.sh
         ./run-17 => run-N
         ./job17.sh => jobN.sh
         ./align007 => alignN
         ./backup-2025-01-31.sh => backup-N.sh
         python task-9f86d081884c.py fit => task-N.py fit
         sh 123e4567-e89b-12d3-abcd-426614174000.sh => N.sh
         sh /tmp/tmp.XkvvQqzLpa => tmpN
         python /tmp/tmpab_x9qkz.py => tmpN.py",
    );
}

#[test]
fn digits_that_belong_to_a_name_stay() {
    let mut namer = Namer::default();
    let programs = "sha1sum sha224sum sha256sum sha384sum sha512sum md5sum bzip2 bowtie2 x264 x265 \
                    base64 7z 2to3 mpg123 python3.11 resnet50.py resnet101.py facade";
    for program in programs.split(' ') {
        assert_eq!(kind(&mut namer, program), program);
    }
}

#[test]
fn digits_that_take_many_values_are_a_serial() {
    let mut namer = Namer::default();
    let kinds = (1..100).map(|n| kind(&mut namer, &format!("./align{n}x.sh")));
    let later: BTreeSet<_> = kinds.skip(FEW).collect();
    assert_eq!(later, BTreeSet::from(["alignNx.sh".into()]));
}

#[test]
fn the_released_name_is_the_alias_where_it_differs() {
    let name = |words: &[&str]| Namer::default().name(&Command::argv(words.iter().copied()));
    let sort = name(&["bash", "-euo", "pipefail", "-c", "samtools sort a.bam"]);
    assert_eq!(&*sort.name, "samtools sort");
    assert_eq!(sort.alias.as_deref(), Some("pipefail"));
    let long = name(&[&"x".repeat(60)]);
    assert_eq!((long.name.to_string(), long.alias), ("x".repeat(48), None));
}

const ANY_LINE: &str = r#"((sh|env|python|perl|docker|run|git|flock|timeout|tmp|-c|-o|-e|--) ?|[-+ ;|&()'"\\/=é𝄞$<>a1.:])*"#;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_command_has_a_valid_kind_and_answers_to_its_released_name(line in ANY_LINE) {
        for command in [Command::shell(&line), Command::argv(line.split(' '))] {
            let KindName { name: kind, alias } = Namer::default().name(&command);
            prop_assert!((1..=200).contains(&kind.len()));
            prop_assert_ne!(Some(&kind), alias.as_ref());
            prop_assert_eq!(alias.unwrap_or(kind).to_string(), released::default_kind(&command));
        }
    }

    #[test]
    fn no_shell_option_changes_the_kind(
        options in "( -[eux]{1,3}| [-+]e?o pipefail| [-+]O extglob| --norc| \\+e){0,4}",
        inline in "-e?ce?( --)?",
    ) {
        let of = |line: String| kind(&mut Namer::default(), &line);
        prop_assert_eq!(of(format!("bash{options} {inline} 'git gc'")), "git gc");
        prop_assert_eq!(of(format!("bash{options} job.sh")), "job.sh");
    }

    #[test]
    fn any_serial_gives_the_same_kind(
        serial in "[0-9]{1,12}|[0-9a-f]{8,64}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    ) {
        let line = format!("sh step.map.{serial}.sh");
        prop_assert_eq!(kind(&mut Namer::default(), &line), "step.map.N.sh");
    }

    #[test]
    fn whatever_its_arguments_a_program_has_few_kinds(
        arguments in prop::collection::vec("(-{0,2}[a-z0-9./]{1,6} ){0,3}", 100),
    ) {
        let mut namer = Namer::default();
        let kinds = arguments.iter().map(|words| kind(&mut namer, &format!("./process {words}")));
        prop_assert!(kinds.collect::<BTreeSet<_>>().len() <= FEW + 1);
    }
}
