//! A cancel or a deadline takes effect even while the queue is full, or its leader dies.

use plimsoll_tests::{Cluster, Process, until};
use serde_json::json;

#[tokio::test]
async fn a_job_behind_a_full_queue_can_be_cancelled_and_keeps_its_deadline() {
    let cluster = Cluster::builder().flags("distributor", &["--max-queued", "2"]);
    let cluster = cluster.nodes(1).without("n1").start().await;
    let latch = cluster.latch("latch");
    latch.open();
    let submit = async |mut job: serde_json::Value| {
        job["command"] = latch.command().into();
        cluster.submit(job).await.to_string()
    };
    let state = async |id: &str| cluster.query("job.wait", json!({"id": id})).await["state"].take();
    let mut kept = vec![submit(json!({})).await, submit(json!({})).await];
    let is_full = async || cluster.query("status", json!({})).await["queued"] == 2;
    until("the queue to be full", is_full).await;
    kept.push(submit(json!({})).await);
    let plain = submit(json!({})).await;
    let named = submit(json!({"id": "named", "after": [kept[2]]})).await;
    let late = submit(json!({"deadline": 0.2})).await;
    let follower = submit(json!({"after": [named]})).await;
    for job in [
        json!({"batch": "b"}),
        json!({"batch": "b"}),
        json!({"kind": "k"}),
    ] {
        submit(job).await;
    }
    kept.push(submit(json!({})).await);

    assert_eq!(state(&late).await, "timed_out");
    cluster.cli(&["cancel", &plain, &named]).await.code(0);
    assert_eq!([state(&plain).await, state(&named).await], ["cancelled"; 2]);
    for (flag, said) in [
        ("--batch=b", "cancelled 2 jobs\n"),
        ("--kind=k", "cancelled 1 job\n"),
    ] {
        assert_eq!(cluster.cli(&["cancel", flag]).await.code(0).stdout, said);
    }
    cluster.restart("distributor");
    cluster.restart("n1");
    for id in &kept {
        assert_eq!(state(id).await, "succeeded");
    }
    assert_eq!(state(&follower).await, "failed");
    let mut runs = latch.runs();
    runs.sort_by_key(|id| (id.len(), id.clone()));
    assert_eq!(runs, kept);
}

#[tokio::test]
async fn the_cancel_of_a_batch_goes_on_under_the_next_leader() {
    const JOBS: u64 = 6000;
    let cluster = Cluster::start(0).await;
    let array = format!("--array=1-{JOBS}");
    cluster
        .cli(&["submit", "--batch=b", &array, "echo", "{}"])
        .await
        .code(0);
    let queued = async || {
        cluster.query("status", json!({})).await["queued"]
            .as_u64()
            .unwrap()
    };
    until("all jobs to be queued", async || queued().await == JOBS).await;
    cluster.add("standby", &["distributor"]);
    cluster
        .process("standby")
        .until_it_says("standing by")
        .await;

    let cancel = Process::spawn(cluster.command(&["cancel", "--batch=b"]));
    until("the cancel to begin", async || queued().await < JOBS).await;
    cluster.kill("distributor");
    cancel.wait().await.code(0);
    until("all jobs to end", async || queued().await == 0).await;
}
