//! What a release stored opens whole when every process is replaced by this build.

use plimsoll_protocol::{FinalState, FinishReason, Finished};
use plimsoll_tests::{Build, Cluster, Latch, until};
use serde_json::{Value, json};

use crate::{long_output, start};

async fn finished(cluster: &Cluster, id: &str) -> Finished {
    cluster.finished(&id.parse().unwrap()).await
}

/// Leaves a job in every state, with a batch, files, output, kinds, a cap and a drain.
async fn fill(cluster: &Cluster, release: &Build, latch: &Latch) {
    cluster.cli_of(release, &["drain", "n2"]).await.code(0);
    let cap = cluster.cli_of(release, &["cap", "slow", "1"]).await;
    cap.code(0);
    std::fs::write(cluster.path("input"), "uploaded").unwrap();
    let upload = "submit --id waiting --requires late=yes --input input -- cat input";
    let upload = Vec::from_iter(upload.split(' '));
    cluster.cli_of(release, &upload).await.code(0);

    let mended = format!("test -e {}", cluster.path("mended").display());
    for job in [
        json!({"id": "succeeded", "command": "seq 50000; echo kept >output", "kind": "counts",
               "outputs": ["output"], "batch": "b", "meta": {"row": 1}}),
        json!({"id": "failed", "command": mended, "batch": "b", "retries": 1}),
    ] {
        cluster.run(job).await;
    }
    let job = json!({"id": "running", "command": latch.command(), "kind": "slow"});
    cluster.started(&cluster.submit(job).await, 1).await;
    latch.reached(1).await;
    for job in [
        json!({"id": "capped", "command": latch.command(), "kind": "slow"}),
        json!({"id": "dependant", "command": "cat file", "after": ["running"],
               "inputs": {"file": "job:succeeded/output"}}),
    ] {
        cluster.submit(job).await;
    }
    cluster.run(json!({"command": "true"})).await;
}

/// What the queries say of everything that an upgrade must not change.
async fn memories(cluster: &Cluster) -> Value {
    let job = async |id| {
        let request = json!({"id": id, "history": true});
        cluster.query("job.get", request).await
    };
    let kinds = cluster.query("kinds", json!({})).await;
    let kind = |name: &str| {
        let mut all = kinds["kinds"].as_array().unwrap().iter();
        all.find(|kind| kind["kind"] == name).expect(name).clone()
    };
    json!({
        "succeeded": job("succeeded").await,
        "failed": job("failed").await,
        "batch": cluster.query("jobs.list", json!({"batch": "b"})).await["jobs"],
        "learned": kind("counts"),
        "cap": kind("slow")["max_running"],
    })
}

/// Asserts that `after` is `before`, except that its objects may have further fields.
fn assert_kept(before: &Value, after: &Value, path: &str) {
    match (before, after) {
        (Value::Object(fields), Value::Object(_)) => {
            for (name, value) in fields {
                assert_kept(value, &after[name], &format!("{path}.{name}"));
            }
        }
        (Value::Array(before), Value::Array(after)) if before.len() == after.len() => {
            for (before, after) in before.iter().zip(after) {
                assert_kept(before, after, &format!("{path}[]"));
            }
        }
        _ => assert_eq!(before, after, "{path}"),
    }
}

/// The agents are killed, so the running job stays stored as running.
async fn replace_every_process(cluster: &Cluster) {
    for service in ["distributor", "monitor"] {
        cluster.terminate(service).await.code(0);
    }
    cluster.kill("n1");
    cluster.kill("n2");
    let unread = json!({"id": "unread", "command": "echo read"});
    cluster.submit(unread).await;
    cluster.terminate("nats").await;
    cluster.restart("nats");
    for part in ["monitor", "distributor", "n1", "n2"] {
        cluster.restart_as(part, Build::current());
    }
}

async fn the_cap_and_the_drain_still_apply(cluster: &Cluster, latch: &Latch) {
    latch.reached(2).await;
    until("the new n2 to be draining", async || {
        let node = &cluster.query("nodes", json!({})).await["nodes"][1];
        node["version"] == Build::current().version() && node["state"] == "draining"
    })
    .await;
    until("one job to run and one to wait for the cap", async || {
        let queue = cluster.query("queue", json!({})).await;
        let mut kinds = queue["kinds"].as_array().unwrap().iter();
        kinds.any(|k| k["running"] == 1 && k["waiting"][0]["reason"] == "capped")
    })
    .await;
}

async fn unfinished_jobs_finish(cluster: &Cluster, latch: &Latch) {
    latch.open();
    cluster.add_node("n3", &["--label", "late=yes"]).await;
    for (id, attempts, stdout) in [
        ("running", 2, ""),
        ("capped", 1, ""),
        ("dependant", 1, "kept\n"),
        ("waiting", 1, "uploaded"),
        ("unread", 1, "read\n"),
    ] {
        let done = finished(cluster, id).await;
        let outcome = (done.state, done.attempts, done.stdout.text());
        let expected = (FinalState::Succeeded, attempts, Some(stdout));
        assert_eq!(outcome, expected, "{id}");
        assert_ne!(done.node.unwrap().as_str(), "n2", "{id}");
    }
}

async fn finished_jobs_are_of_use(cluster: &Cluster) {
    let cli = async |arguments| cluster.cli_of(Build::current(), arguments).await.code(0);
    assert!(cli(&["logs", "succeeded"]).await.stdout == long_output());
    cli(&["fetch", "succeeded"]).await;
    let fetched = std::fs::read_to_string(cluster.path("output"));
    assert_eq!(fetched.unwrap(), "kept\n");

    let report = json!({"command": "true", "after_batch": "b"});
    let too_early = cluster.run(report.clone()).await;
    assert_eq!(too_early.reason, Some(FinishReason::DependencyFailed));
    std::fs::write(cluster.path("mended"), "").unwrap();
    cli(&["resubmit", "b", "--wait"]).await.says("1 of 2");
    assert_eq!(cluster.run(report).await.state, FinalState::Succeeded);
}

#[tokio::test]
async fn what_a_release_stored_opens_whole() {
    for release in Build::releases() {
        let cluster = start(2, |_| release).await;
        let latch = cluster.latch("latch");
        fill(&cluster, release, &latch).await;
        let before = memories(&cluster).await;
        assert_eq!(before["batch"][1]["state"], "failed");
        assert_eq!(before["cap"], 1);

        replace_every_process(&cluster).await;
        assert_kept(&before, &memories(&cluster).await, "");
        the_cap_and_the_drain_still_apply(&cluster, &latch).await;
        unfinished_jobs_finish(&cluster, &latch).await;
        finished_jobs_are_of_use(&cluster).await;
    }
}
