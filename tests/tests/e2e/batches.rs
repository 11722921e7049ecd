//! Batches from the command line: naming, listing, printing, resubmitting and cancelling them.

use std::fs;

use plimsoll_tests::{Cluster, Process, until};
use serde_json::json;

use crate::guide::script;

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[tokio::test]
async fn a_batch_is_listed_mended_and_printed_in_order_after_restarts() {
    let cluster = Cluster::start(2).await;
    let cli = async |line: &str| cluster.cli(&words(line)).await;
    let (mark, log) = (cluster.path("mark"), cluster.path("log"));
    let (mark, log) = (mark.display().to_string(), log.display().to_string());
    let script =
        format!("echo $N >> {log}; [ -e {mark} ] || [ $((N % 10)) != 3 ] || exit 4; echo $N");
    let submit = [
        &words("submit --array 1-30 -e N={} --id n{} --wait sh -c")[..],
        &[&script],
    ];
    let ended = cluster
        .cli(&submit.concat())
        .await
        .code(1)
        .says("27 of 30")
        .says("resubmit");
    let told = ended
        .stderr
        .lines()
        .find_map(|line| line.strip_prefix("plimsoll: the batch is "));
    let batch = told.unwrap();
    cli(&format!(
        "submit --batch last --after n13 --after-batch {batch} --print echo done"
    ))
    .await
    .code(1)
    .says("it waited for");

    cluster.restart("nats");
    cluster.restart("distributor");
    cluster.query("status", json!({})).await;
    let failed = cli(&format!("jobs --batch {batch} --state failed"))
        .await
        .code(0)
        .stdout;
    assert_eq!(failed.matches("failed: exit 4").count(), 3, "{failed}");
    cli(&format!("wait --batch {batch}"))
        .await
        .code(1)
        .says("n13 failed on");
    cli("resubmit last").await.code(1).says("wait for n13");
    cli(&format!("resubmit {batch} --wait"))
        .await
        .code(1)
        .says("resubmitting 3 of 30 jobs");

    fs::write(mark, "").unwrap();
    assert_eq!(
        cli(&format!("resubmit {batch} --print"))
            .await
            .code(0)
            .stdout,
        "3\n13\n23\n"
    );
    let printed = cli(&format!("wait --batch {batch} --print"))
        .await
        .code(0)
        .stdout;
    assert!(
        printed.lines().eq((1..=30).map(|n| n.to_string())),
        "{printed}"
    );
    cli(&format!("resubmit {batch}"))
        .await
        .code(0)
        .says("0 of 30");
    assert_eq!(fs::read_to_string(log).unwrap().lines().count(), 36);
    assert_eq!(cli("resubmit last --print").await.code(0).stdout, "done\n");
    let shown = cli("job n3").await.code(0).stdout;
    assert!(
        shown.contains("\nattempt 1  on n") && shown.contains(batch),
        "{shown}"
    );
}

#[tokio::test]
async fn output_keeps_the_order_of_the_input_when_the_first_job_ends_last() {
    let cluster = Cluster::start(1).await;
    let (latch, list) = (
        cluster.latch("latch"),
        cluster.path("list").display().to_string(),
    );
    fs::write(
        &list,
        format!("{}; echo a\necho b\necho b\n", latch.command()),
    )
    .unwrap();
    let submit = Process::spawn(cluster.command(&["submit", "--print", "--commands", &list]));
    for id in ["j2", "j3"] {
        cluster.finished(&id.parse().unwrap()).await;
    }
    latch.open();
    assert_eq!(submit.wait().await.code(0).stdout, "a\nb\nb\n");
}

#[tokio::test]
async fn a_chain_that_failed_is_resubmitted_as_a_chain() {
    let cluster = Cluster::start(1).await;
    let [mark, made, list] = ["mark", "made", "list"].map(|name| cluster.path(name));
    let first = json!({"id": "a", "command": ["cp", mark, made]});
    let second = json!({"command": ["cat", made], "after": ["a"]});
    let submit = [
        "submit",
        "--batch=b",
        "--wait",
        "--file",
        list.to_str().unwrap(),
    ];
    fs::write(&list, format!("{second}\n{first}\n")).unwrap();
    cluster
        .cli(&submit)
        .await
        .code(1)
        .says("line 2: line 1 waits for a");
    fs::write(&list, format!("{first}\n{second}\n")).unwrap();
    cluster
        .cli(&submit)
        .await
        .code(1)
        .says("it waited for a, which failed");
    fs::write(mark, "hi").unwrap();
    assert_eq!(
        cluster
            .cli(&words("resubmit b --print"))
            .await
            .code(0)
            .stdout,
        "hi"
    );
}

#[tokio::test]
async fn waiting_jobs_are_capped_watched_and_cancelled_and_mistakes_are_named() {
    let cluster = Cluster::start(1).await;
    let cli = async |line: &str| cluster.cli(&words(line)).await;
    let kind = "red\u{1b}[31m";
    cli(&format!("cap {kind} 1")).await.code(0);
    cli(&format!(
        "submit --array 1-5 --batch b --kind {kind} sleep 600"
    ))
    .await
    .code(0);
    cli("submit --array 1-2 --requires gpu=1 train")
        .await
        .code(0);
    cluster.started(&"j1".parse().unwrap(), 1).await;
    until("the whole queue", async || {
        cluster.client().status().await.unwrap().queued == 6
    })
    .await;
    for (line, expected) in [
        (
            "top",
            "red\\u{1b}[31m  1/1      4       its kind is at its cap of 1",
        ),
        ("top", "labels that it requires: gpu=1"),
        ("cap", "1    red\\u{1b}[31m"),
        ("jobs --state running --ids", "j1\n"),
        ("job j2", "queued: its kind is at its cap"),
    ] {
        let shown = cli(line).await.code(0).stdout;
        assert!(
            shown.contains(expected) && !shown.contains('\u{1b}'),
            "{shown}"
        );
    }
    assert_eq!(cli("top --json").await.json()["status"]["running"], 1);
    assert_eq!(
        cli("jobs --limit 2 --json").await.json()["jobs"][1]["id"],
        "j6"
    );

    assert_eq!(
        cli("cancel --batch b").await.code(0).stdout,
        "cancelled 5 jobs\n"
    );
    assert_eq!(
        cli("cancel --kind train --json").await.json(),
        json!({"count": 2})
    );
    cli("wait --batch b")
        .await
        .code(1)
        .says("j1 cancelled on n1");
    cli("wait --batch c")
        .await
        .code(1)
        .says("no batch is named \"c\"");
    cli("submit --after j99 true").await.code(1).says("j99");
    cli("submit --after-batch c true")
        .await
        .code(1)
        .says("batch \"c\"");
    cli("jobs --state done").await.code(2).says("timed_out");
    assert_eq!(cli("jobs --ids").await.stdout.lines().count(), 7);
}

#[tokio::test]
async fn a_pipeline_of_files_with_a_closing_job_is_mended_by_resubmitting_it() {
    let cluster = Cluster::start(1).await;
    let steps = r#"
        plimsoll submit --batch p --id make -o made -- cp "$PWD/source" made
        plimsoll submit --batch p --after make -i job:make/made -- cat made
        plimsoll submit --batch p --after-batch p -- echo report
        if plimsoll wait --batch p || plimsoll resubmit p --wait; then exit 9; fi
        echo data >source
        plimsoll resubmit p --wait
        plimsoll wait --batch p --print"#;
    let ended = script(&cluster, steps).wait().await.code(0);
    assert!(ended.stdout.ends_with("\ndata\nreport\n"), "{ended:?}");
}

#[tokio::test]
async fn only_the_same_work_takes_the_place_of_a_failure() {
    let cluster = Cluster::start(1).await;
    for (step, code, tally) in [
        ("echo bad >a; check a", 1, "0 of 1"),
        ("echo good >b; check b", 1, "1 of 2"),
        ("echo good >a; check a", 0, "2 of 2"),
        ("submit --work w -- ecko", 1, "2 of 3"),
        ("submit --work w -- echo", 0, "3 of 3"),
    ] {
        let steps = format!(
            r#"submit() {{ plimsoll submit --batch b --wait "$@" &>/dev/null || true; }}
               check() {{ submit --input "in=$1" -- grep good in; }}
               {step}; plimsoll wait --batch b"#
        );
        script(&cluster, &steps).wait().await.code(code).says(tally);
    }
}

#[tokio::test]
async fn the_jobs_of_a_file_get_their_batch_their_files_and_places_of_their_own() {
    let cluster = Cluster::start(1).await;
    let steps = r#"
        echo data >in
        job='{"command": ["cat", "in"]}'
        own='{"command": "echo é", "batch": "own"}'
        echo "[$own, $job, $job]" | plimsoll submit --file - --input in --print 2>told
        plimsoll wait --batch "$(sed -n 's/.*the batch is //p' told)""#;
    let ended = script(&cluster, steps).wait().await.code(0).says("2 of 2");
    assert!(ended.stdout.starts_with("é\ndata\ndata\n"), "{ended:?}");
}
