//! Steering a batch while it runs, retries that wait, and what is kept for looking back.

use plimsoll_protocol::{FinalState, FinishReason, api::JobState};
use plimsoll_tests::{Cluster, until, until_some};
use serde_json::{Value, json};

async fn cli(cluster: &Cluster, line: &str, last: &[&str]) -> plimsoll_tests::Ended {
    let words: Vec<_> = line.split(' ').chain(last.iter().copied()).collect();
    cluster.cli(&words).await
}

async fn batch(cluster: &Cluster, name: &str) -> Value {
    cluster.query("batches", json!({"batch": name})).await["batches"][0].take()
}

#[tokio::test]
async fn a_batch_is_held_limited_and_reordered_and_a_new_distributor_knows_it() {
    let cluster = Cluster::start(0).await;
    cluster.add_node("n", &["--max-jobs", "3"]).await;
    let latch = cluster.latch("latch");
    let submit = "submit --batch b --max-running 2 --array 1-6 -e N={} -- sh -c";
    cli(&cluster, submit, &[&latch.command()]).await.code(0);
    latch.reached(2).await;
    cluster.restart("distributor");
    // The node has room for a third, as a later job shows.
    cluster.run(json!({"command": "true"})).await;
    until("the counts", async || {
        batch(&cluster, "b").await["running"] == 2
    })
    .await;
    let shown = cli(&cluster, "job j6", &[]).await.code(0).stdout;
    assert!(
        shown.contains("its batch is at its limit of 2 running"),
        "{shown}"
    );

    let table = cli(&cluster, "update --batch b --max-running 0", &[])
        .await
        .code(0)
        .stdout;
    assert!(table.contains("on hold"), "{table}");
    latch.open();
    until("two ends", async || {
        batch(&cluster, "b").await["succeeded"] == 2
    })
    .await;
    cluster.run(json!({"command": "true"})).await;
    assert_eq!(
        (latch.runs().len(), &batch(&cluster, "b").await["queued"]),
        (2, &json!(4))
    );
    cli(&cluster, "update --batch b --max-running none", &[])
        .await
        .code(0);
    cli(&cluster, "wait --batch b", &[]).await.code(0);

    // Of two batches under one cap, the later goes first once it has the higher priority.
    let order = cluster.path("order");
    cli(&cluster, "cap k 0", &[]).await.code(0);
    for name in ["early", "late"] {
        let submit = format!("submit --kind k --batch {name} --array 1-2 -e N={{}} -- sh -c");
        cli(
            &cluster,
            &submit,
            &[&format!("echo {name} >> {}", order.display())],
        )
        .await
        .code(0);
    }
    cli(&cluster, "update --batch late --priority 1", &[])
        .await
        .code(0);
    cluster.restart("distributor");
    cli(&cluster, "cap k 1", &[]).await.code(0);
    cli(&cluster, "wait --batch early", &[]).await.code(0);
    assert_eq!(
        std::fs::read_to_string(order).unwrap(),
        "late\nlate\nearly\nearly\n"
    );

    let listed = cli(&cluster, "batches --json --limit 2", &[])
        .await
        .says("there are more")
        .json();
    assert_eq!(
        [0, 1].map(|n| &listed["batches"][n]["name"]),
        ["late", "early"]
    );
    cli(&cluster, "update --batch typo --priority 1", &[])
        .await
        .code(1)
        .says("no batch is named");
    cli(&cluster, "update --batch b", &[]).await.code(2);
}

#[tokio::test]
async fn a_batch_halts_after_its_failures_until_it_is_resubmitted() {
    let cluster = Cluster::start(1).await;
    let mended = cluster.path("mended");
    let submit =
        "submit --batch b --halt-after 2 --max-running 1 --array 1-20 -e N={} --wait -- sh -c";
    let script = format!("[ $N = 1 -o -e {} ]", mended.display());
    cli(&cluster, submit, &[&script])
        .await
        .code(1)
        .says("halted after 2 failures")
        .says("17 jobs were cancelled");
    let counts = |b: Value| ["succeeded", "failed", "cancelled"].map(|n| b[n].as_u64().unwrap());
    assert_eq!(counts(batch(&cluster, "b").await), [1, 2, 17]);
    let report = "submit --after-batch b --always --print -- echo report";
    assert_eq!(cli(&cluster, report, &[]).await.code(0).stdout, "report\n");

    cluster.restart("distributor");
    let late = cluster.run(json!({"command": "true", "batch": "b"})).await;
    assert_eq!(
        (late.state, late.reason),
        (FinalState::Cancelled, Some(FinishReason::BatchHalted))
    );
    std::fs::write(mended, "").unwrap();
    cli(&cluster, "resubmit b --wait", &[]).await.code(0);
    assert_eq!(counts(batch(&cluster, "b").await), [21, 0, 0]);

    // One at a time, and one has told how long they take.
    let submit = "submit --batch slow --max-running 1 --array 1-100 -e N={} -- sleep 1";
    cli(&cluster, submit, &[]).await.code(0);
    let left = async || batch(&cluster, "slow").await["seconds_left"].as_f64();
    let left = until_some("the time left", left).await;
    assert!((20.0..2000.0).contains(&left), "{left}");
}

#[tokio::test]
async fn retries_wait_change_nodes_and_leave_what_repeats_the_job() {
    let cluster = Cluster::start(2).await;
    let command = format!("[ $PLIMSOLL_ATTEMPT = 3 ] # {}", "long ".repeat(100));
    let job = json!({"command": command, "retries": 5, "env": {"KEY": "secret"}, "stdin": "in"});
    let id = cluster.submit(job.clone()).await;
    let patient = json!({"command": "false", "retries": 1, "retry_delay": "1h"});
    let patient = cluster.submit(patient).await;

    let mut repeated = cluster.finished(&id).await.submitted_as.unwrap();
    assert_eq!(repeated["env"], json!({"KEY": null}));
    repeated["env"]["KEY"] = "secret".into();
    assert_eq!(repeated, job);
    let history = cluster
        .client()
        .job_with_history(&id)
        .await
        .unwrap()
        .history;
    let [first, second, third] = &history[..] else {
        panic!("{history:?}");
    };
    assert!(
        first.node != second.node && second.node != third.node,
        "{history:?}"
    );
    assert!(
        third
            .started
            .unwrap()
            .since(second.ended.unwrap())
            .as_millis()
            >= 990
    );
    assert!(
        history
            .iter()
            .all(|one| one.usage.unwrap().wall_seconds > 0.0)
    );
    assert_eq!((first.exit_code, third.exit_code), (Some(1), None));
    let shown = cli(&cluster, "job", &[id.as_str()]).await.code(0).stdout;
    assert!(
        shown.contains(&command) && !shown.contains("secret"),
        "{shown}"
    );

    let is_delayed =
        async || cluster.query("job.get", json!({"id": patient})).await["reason"] == "retry_delay";
    until("the delay", is_delayed).await;
    cluster.restart("distributor");
    until("the delay under the next leader", is_delayed).await;
    cluster.client().cancel(&patient).await.unwrap();
    assert_eq!(cluster.finished(&patient).await.attempts, 1);

    let busy = "i=0; while [ $i -lt 50000 ]; do i=$((i + 1)); done; sleep 600";
    let busy = cluster.submit(json!({"command": busy})).await;
    let used = until_some("its use so far", async || {
        match cluster.client().job(&busy).await.unwrap().state {
            JobState::Running(at) => at.usage.filter(|used| used.cpu_seconds > 0.0),
            _ => None,
        }
    });
    assert!(used.await.peak_memory.0 > 0);
}
