//! A batch outlasts its jobs' events, and an id gives only the result that was asked for.

use std::fs;

use plimsoll_bus::Store;
use plimsoll_protocol::FinishReason;
use plimsoll_tests::{Cluster, Process, until};
use serde_json::json;

use crate::capacity::state;

/// The batch `b` has this job, and then others that push its events out of the stream.
async fn crowded_out(first: &str) -> Cluster {
    let cluster = Cluster::builder().flags("distributor", &["--job-events-size", "2MiB"]);
    let cluster = cluster.nodes(1).start().await;
    cluster
        .cli(&["submit", "--wait", "--batch", "b", "--work", "first", first])
        .await;
    let many = ["submit", "--wait", "--batch", "b", "--array", "1-60"];
    let print = ["printf", "%60000s", "{}"];
    cluster.cli(&[&many[..], &print].concat()).await.code(0);
    cluster
        .cli(&["job", "j1"])
        .await
        .says("no longer remembered");
    // A successor would publish the outcome anew from a record that had not been swept away yet.
    until("only the leader's epoch to be left", async || {
        state(&cluster, Store::Queue).await.messages == 1
    })
    .await;
    cluster
}

async fn after_batch(cluster: &Cluster) -> serde_json::Value {
    let id = cluster
        .submit(json!({"command": "true", "after_batch": "b"}))
        .await;
    cluster.query("job.wait", json!({"id": id})).await
}

#[tokio::test]
async fn a_failure_whose_events_have_made_way_still_fails_its_batch() {
    let cluster = crowded_out("false").await;
    for _ in 0..2 {
        let waited = cluster.cli(&["wait", "--batch", "b"]).await.code(1);
        waited
            .says("j1 failed, and its result")
            .says("60 of 61 jobs succeeded");
        let dependant = after_batch(&cluster).await;
        assert_eq!(dependant["reason"], json!(FinishReason::DependencyFailed));
        cluster.restart("distributor");
    }
    let failed = cluster
        .cli(&["jobs", "--batch", "b", "--state", "failed"])
        .await;
    assert!(failed.code(0).stdout.contains("failed: forgotten"));
    cluster
        .cli(&["resubmit", "b"])
        .await
        .code(1)
        .says("cannot be resubmitted, such as j1");
    // The same work takes its place.
    cluster
        .cli(&["submit", "--batch", "b", "--work", "first", "true"])
        .await
        .code(0);
    assert_eq!(after_batch(&cluster).await["state"], "succeeded");
}

#[tokio::test]
async fn a_batch_that_succeeded_still_has_and_says_which_output_is_gone() {
    let cluster = crowded_out("true").await;
    let waited = cluster.cli(&["wait", "--batch", "b"]).await;
    waited.code(0).says("61 of 61 jobs succeeded");
    assert_eq!(after_batch(&cluster).await["state"], "succeeded");
    let printed = cluster.cli(&["wait", "--batch", "b", "--print"]).await;
    printed.code(1).says("none of their output is printed");
}

#[tokio::test]
async fn after_a_restart_a_batch_is_judged_without_reading_the_events() {
    let cluster = Cluster::start(1).await;
    cluster.run(json!({"command": "true", "batch": "b"})).await;
    cluster.restart("distributor");
    assert_eq!(after_batch(&cluster).await["state"], "succeeded");
    let jetstream = async_nats::jetstream::new(cluster.nats().clone());
    let events = jetstream.get_stream(cluster.namespace().job_events_stream());
    assert_eq!(events.await.unwrap().cached_info().state.consumer_count, 0);
}

#[tokio::test]
async fn other_work_under_an_old_id_is_an_error_and_the_same_work_is_not() {
    let cluster = Cluster::start(1).await;
    let typed = async |line: &str| {
        let mut command = cluster.command(&Vec::from_iter(line.split(' ')));
        command.current_dir(cluster.path(""));
        Process::spawn(command).wait().await
    };
    let again = "run -n --id x --input a cat a";
    fs::write(cluster.path("a"), "one").unwrap();
    assert_eq!(typed(again).await.code(0).stdout, "one");
    assert_eq!(typed(again).await.code(0).stdout, "one");
    typed("submit --id x --input a cat a")
        .await
        .code(0)
        .says("had been submitted before");

    fs::write(cluster.path("a"), "two").unwrap();
    for (line, code) in [
        (again, 125),
        ("run -n --id x echo", 125),
        ("submit --id x --input a cat a", 1),
        ("submit --print --id x --input a cat a", 1),
    ] {
        let ended = typed(line)
            .await
            .code(code)
            .says("the id x ")
            .says("the work differs");
        assert!(!ended.stdout.contains("one"), "{line}");
    }

    // A job that still waits under the id is neither waited for nor cancelled.
    typed("submit --id y --requires a=b true").await.code(0);
    for (line, code) in [
        ("run -n --id y false", 125),
        ("submit --wait --id y false", 1),
    ] {
        typed(line).await.code(code).says("the work differs");
    }
    let is_queued =
        async || cluster.query("job.get", json!({"id": "y"})).await["state"] == "queued";
    until("y to wait", is_queued).await;
}

#[tokio::test]
async fn a_full_queue_hides_neither_other_work_under_an_old_id_nor_why_a_batch_waits() {
    let cluster = Cluster::builder().flags("distributor", &["--max-queued", "1"]);
    let cluster = cluster.start().await;
    let typed = async |line: &str| cluster.cli(&Vec::from_iter(line.split(' '))).await;
    typed("submit --id queued true").await.code(0);
    typed("submit --id buffered --batch b true").await.code(0);
    for id in ["queued", "buffered"] {
        typed(&format!("submit --id {id} true")).await.code(0);
        let other = typed(&format!("submit --id {id} false")).await;
        other.code(1).says("the work differs");
    }
    let many = typed("submit --array 1-100 --id n{} echo {}").await;
    many.code(0).says("ids went unchecked");
    let wait = Process::spawn(cluster.command(&["wait", "--batch", "b"]));
    wait.until_it_says("--max-queued").await;
}

#[tokio::test]
async fn stdout_that_has_made_way_is_no_success() {
    let cluster = Cluster::builder().flags("distributor", &["--logs-size", "2MiB"]);
    let cluster = cluster.nodes(1).start().await;
    let typed = async |line: &str| cluster.cli(&Vec::from_iter(line.split(' '))).await;
    // Of the first job nothing is left, and of the second its end.
    for id in ["all", "start"] {
        let line = format!("submit --wait --id {id} head -c 3M /dev/zero");
        typed(&line).await.code(0);
    }
    for id in ["all", "start"] {
        let printed = typed(&format!("wait --print {id}")).await;
        printed.code(1).says("--logs-size");
        let run = typed(&format!("run -n --id {id} head -c 3M /dev/zero")).await;
        run.code(125).says("--logs-size");
    }
}
