//! Sweeps on a cluster: the walk of `docs/sweeps.md`, and what becomes of a job's values.

use std::fs;

use plimsoll_tests::Cluster;

use crate::guide::script;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/sweeps.md");

#[tokio::test]
async fn the_walk_does_what_it_says_and_values_outlast_a_dry_run_and_a_resubmission() {
    let cluster = Cluster::start(1).await;
    let typed = async |commands: &str| script(&cluster, commands).wait().await;
    let page = fs::read_to_string(PAGE).unwrap();
    let blocks = page
        .split("### For a worker")
        .next()
        .unwrap()
        .split("```sh\n")
        .skip(1);
    let mut printed = Vec::new();
    for block in blocks {
        printed.push(
            typed(block.split_once("```").unwrap().0)
                .await
                .code(0)
                .stdout,
        );
    }
    assert_eq!(printed[0].lines().count(), 6);
    assert!(
        page.contains(&format!("```text\n{}```", printed[2])),
        "{printed:?}"
    );
    assert_eq!(
        printed[3],
        "liver reads/a.txt\t9000\nheart reads/b 2.txt\t5000\n"
    );
    let same = "zcat liver/level-1/reads/a.txt.gz | cmp - reads/a.txt
                zcat 'heart/level-9/reads/b 2.txt.gz' | cmp - 'reads/b 2.txt'";
    typed(same).await.code(0);

    for (folder, why) in [
        ("{sample}", "would share"),
        ("../{sample}{level}", "cannot be the folder"),
    ] {
        let fetch = format!("plimsoll fetch --batch packed --into no --by-job='{folder}'");
        typed(&fetch).await.code(1).says(why);
    }
    typed(
        "test ! -e no; id=$(plimsoll jobs --batch packed --ids --limit 1)
           plimsoll fetch --by-job $id; test -s $id/reads/a.txt.gz",
    )
    .await
    .code(0);

    // Each job fails until the file `go` is there.
    let again = r#"plimsoll submit --each-row samples.csv --dry-run -e GO=$PWD/go -i in={reads} -o out \
                       -- sh -c 'test -e "$GO" && cp in out' > jobs.jsonl
                   plimsoll submit --file jobs.jsonl --batch again --wait && exit 1
                   touch go; plimsoll resubmit again --wait
                   plimsoll fetch --batch again --by-job='{sample}'; cmp liver/out reads/a.txt"#;
    typed(again).await.code(0).says("resubmitting 2 of 2");

    // More than a result holds, so it comes in pieces.
    let long =
        "plimsoll submit --each n=30000,1 --each m=x --tag -- sh -c 'seq {n}; printf {m} >&2'";
    let ended = typed(long).await.code(0).says("30000 x\tx\n1 x\tx\n");
    let lines: String = (1..=30000).map(|n| format!("30000 x\t{n}\n")).collect();
    assert!(ended.stdout == lines + "1 x\t1\n");
}
