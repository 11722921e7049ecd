//! The releases and this build do right by events as a later release may write them.

use plimsoll_protocol::{FinishReason, JobChange};
use plimsoll_tests::{Build, Cluster, Process, until};
use serde_json::{Value, json};

use crate::start;

fn every_build() -> Vec<&'static Build> {
    [Build::releases(), vec![Build::current()]].concat()
}

/// The failure of a job in the batch `b`, with unknown fields in the job and in the event.
fn later_failure(id: &str, seq: u64) -> Value {
    let output = |text: &str| json!({"text": text, "bytes": text.len(), "truncated": false});
    json!({
        "v": 1, "time": "2030-01-01T00:00:00Z", "id": id, "type": "finished", "seq": seq,
        "kind": "paint", "kind_alias": "sh", "state": "failed", "exit_code": 7,
        "reason": "eclipse", "node": "n9", "attempts": 1, "cost": {"euros": 2},
        "stdout": output(""), "stderr": output("out of paint\n"),
        "usage": {"wall_seconds": 1, "cpu_seconds": 1, "peak_memory": 1, "joules": 9},
        "batch": "b", "work": {"digest": "0123456789abcdef", "last_seq": seq, "round": 2},
        "spec": {"command": "paint", "batch": "b", "colour": "red", "needs": {"brushes": 2}},
    })
}

async fn publish(cluster: &Cluster, event: &Value) {
    let [id, event_type] = ["id", "type"].map(|field| event[field].as_str().unwrap());
    let subject = (cluster.namespace()).job_event(&id.parse().unwrap(), event_type);
    let stored = cluster.nats().request(subject, event.to_string().into());
    stored.await.unwrap();
}

/// A cluster whose batch `b` has one success, and the job `later`, which a later release finished.
async fn after_a_rollback(build: &'static Build) -> Cluster {
    let cluster = start(1, |_| build).await;
    cluster.run(json!({"command": "true", "batch": "b"})).await;
    // Takes up a sequence and leaves no record, so that only the event tells of the job.
    let seq = cluster.submit_bytes("no job").await;
    let rejected = cluster.job_event("the rejection", |event| event.settles() == Some(seq));
    rejected.await;
    cluster.terminate("distributor").await.code(0);
    // Every leader signs the bucket.
    let signature = json!({"v": 1, "epoch": 1}).to_string().into();
    let signed = (cluster.nats()).request("$KV.PLIMSOLL_QUEUE.epoch", signature);
    signed.await.unwrap();
    let news = json!({"v": 1, "time": "2030-01-01T00:00:00Z", "id": "later", "type": "mixed"});
    publish(&cluster, &news).await;
    publish(&cluster, &later_failure("later", seq)).await;
    cluster.restart("distributor");
    cluster
}

#[tokio::test]
async fn the_dependants_of_a_failed_job_do_not_run_and_its_id_stays_taken() {
    for build in every_build() {
        let cluster = after_a_rollback(build).await;
        for job in [
            json!({"command": "true", "after": ["later"]}),
            json!({"command": "true", "after_batch": "b"}),
        ] {
            let done = cluster.run(job).await;
            let failed = Some(FinishReason::DependencyFailed);
            assert_eq!((done.reason, done.attempts), (failed, 0), "{build:?}");
        }
        let again = json!({"id": "later", "command": "true"});
        let seq = cluster.submit_bytes(again.to_string()).await;
        let answer = cluster.job_event("the answer", |event| event.settles() == Some(seq));
        assert!(matches!(answer.await.change, JobChange::Duplicate(_)));
    }
}

#[tokio::test]
async fn every_cli_reports_the_failure_and_none_resubmits_the_job_without_its_fields() {
    for distributor in every_build() {
        let cluster = after_a_rollback(distributor).await;
        for cli in every_build() {
            for wait in [&["wait", "later"][..], &["wait", "--batch", "b"]] {
                cluster.cli_of(cli, wait).await.code(1).says("out of paint");
            }
            cluster.cli_of(cli, &["resubmit", "b"]).await.code(1);
        }
        let batch = cluster.client().batch("b").await.unwrap();
        assert_eq!((batch.len(), batch[1].id.as_str()), (2, "later"));
    }
}

#[tokio::test]
async fn this_build_passes_the_spec_on_whole_and_says_why_it_cannot_resubmit() {
    let cluster = after_a_rollback(Build::current()).await;
    let job = cluster.cli(&["job", "later", "--json"]).await.json();
    assert_eq!(job["spec"], later_failure("later", 0)["spec"]);
    let refused = cluster.cli(&["resubmit", "b"]).await.code(1);
    refused.says("later release").says("`colour`");
}

#[tokio::test]
async fn a_cli_that_is_waiting_reads_the_event_itself() {
    for cli in every_build() {
        // With no node, the distributor answers `queued` for ever.
        let cluster = start(0, |_| Build::current()).await;
        let id = cluster.submit(json!({"command": "true"})).await;
        let wait = cli.command_like(&cluster.command(&["wait", id.as_str()]));
        let wait = Process::spawn(wait);
        let event = later_failure(id.as_str(), id.seq().unwrap());
        until("`wait` to hear the event", async || {
            publish(&cluster, &event).await;
            wait.status().is_some()
        })
        .await;
        wait.wait().await.code(1).says("out of paint");
    }
}
