//! At each limit the submitter is told, accepted jobs still finish, and nothing grows for ever.

use async_nats::jetstream::stream::State;
use plimsoll_bus::Store;
use plimsoll_protocol::{FinalState, JobId};
use plimsoll_tests::{Cluster, until, until_some};
use serde_json::{Value, json};

pub(crate) async fn state(cluster: &Cluster, store: Store) -> State {
    let jetstream = async_nats::jetstream::new(cluster.nats().clone());
    let name = store.stream(&cluster.namespace());
    let stream = until_some(&name, async || jetstream.get_stream(&name).await.ok()).await;
    stream.cached_info().state.clone()
}

/// Submits a job until it is refused and the distributor says that the queue is full.
async fn fill(cluster: &Cluster, job: &Value, named: bool) -> Vec<JobId> {
    let mut accepted = Vec::new();
    until("a refusal", async || {
        // Until the distributor has acknowledged what it took, a refusal is only for the moment.
        let is_full = cluster.log("distributor").contains("the queue has reached");
        let queued = cluster.client().status().await.unwrap().queued;
        let is_final = queued + state(cluster, Store::Jobs).await.messages == accepted.len() as u64;
        loop {
            let mut job = job.clone();
            if named {
                job["id"] = format!("named-{}", accepted.len()).into();
            }
            let (subject, message) = (cluster.namespace().submit(), job.to_string());
            let reply = cluster.nats().request(subject, message.into()).await;
            let reply: Value = serde_json::from_slice(&reply.unwrap().payload).unwrap();
            if !reply["error"].is_null() {
                return is_full && is_final;
            }
            let own = job["id"].as_str().map(|id| id.parse().unwrap());
            accepted.push(own.unwrap_or(JobId::from_seq(reply["seq"].as_u64().unwrap())));
        }
    })
    .await;
    accepted
}

/// Fills the cluster with jobs that no node can take yet, while another one runs.
async fn overflow(cluster: &Cluster, bytes: usize, named: bool) -> usize {
    let latch = cluster.latch("latch");
    let loud = format!("{}; yes | head -c 99999 | tee /dev/stderr", latch.command());
    let running = cluster.submit(json!({"command": loud})).await;
    latch.reached(1).await;
    let job = json!({"command": "true", "stdin": "x".repeat(bytes), "requires": {"late": "yes"}});
    let accepted = fill(cluster, &job, named).await;

    let file = cluster.path("job.json");
    std::fs::write(&file, format!("{job}\n").repeat(30)).unwrap();
    let submit = ["submit", "--file", file.to_str().unwrap()];
    cluster.cli(&submit).await.code(1).says("full");
    let report = cluster.cli(&["doctor", "stores"]).await.code(1).stdout;
    assert!(report.contains("will refuse jobs"), "{report}");
    latch.open();
    assert_eq!(cluster.finished(&running).await.exit_code, Some(0));

    cluster.add_node("late", &["--label", "late=yes"]).await;
    for id in &accepted {
        assert_eq!(cluster.finished(id).await.state, FinalState::Succeeded);
    }
    assert_eq!(cluster.run(job).await.state, FinalState::Succeeded);
    accepted.len()
}

#[tokio::test]
async fn a_full_queue_refuses_jobs_and_finishes_those_that_it_took() {
    let flags = ["--max-queued", "10", "--submit-buffer", "100KB"];
    let cluster = Cluster::builder().nodes(1).flags("distributor", &flags);
    let accepted = overflow(&cluster.start().await, 4000, false).await;
    assert!((30..40).contains(&accepted), "{accepted}");
}

fn limit_storage(conf: &std::path::Path, size: &str) {
    std::fs::write(conf, format!("jetstream {{ max_file_store: {size} }}")).unwrap();
}

#[tokio::test]
async fn a_server_that_is_out_of_storage_does_the_same() {
    let conf = tempfile::NamedTempFile::new().unwrap();
    limit_storage(conf.path(), "24MB");
    let flags = ["--config", conf.path().to_str().unwrap()];
    let cluster = Cluster::builder().nodes(1).flags("nats", &flags);
    overflow(&cluster.start().await, 200_000, true).await;
}

/// By default NATS allows itself a share of the disk that is free when it starts.
#[tokio::test]
async fn the_queue_survives_a_restart_of_nats_with_less_storage_than_was_reserved() {
    // Room for most of the streams, and for next to none.
    tokio::join!(restart_with("3GB"), restart_with("200MB"));
}

async fn restart_with(storage: &str) {
    let conf = tempfile::NamedTempFile::new().unwrap();
    limit_storage(conf.path(), "10GB");
    let flags = ["--config", conf.path().to_str().unwrap()];
    let cluster = Cluster::builder().flags("nats", &flags).start().await;
    let id = cluster.submit(json!({"command": "true"})).await;
    let is_taken = async || state(&cluster, Store::Jobs).await.messages == 0;
    until("the job to be in the bucket", is_taken).await;

    cluster.terminate("nats").await;
    limit_storage(conf.path(), storage);
    cluster.restart("nats");
    cluster.add_node("n1", &[]).await;
    assert_eq!(cluster.finished(&id).await.state, FinalState::Succeeded);
}

#[tokio::test]
async fn the_bucket_is_not_made_too_small_for_the_jobs_in_it() {
    let cluster = Cluster::start(0).await;
    let mut ids = Vec::new();
    for _ in 0..45 {
        let job = json!({"command": "true", "stdin": "x".repeat(200_000)});
        ids.push(cluster.submit(job).await);
    }
    let is_taken = async || state(&cluster, Store::Jobs).await.messages == 0;
    until("the jobs to be in the bucket", is_taken).await;
    cluster.add("standby", &["distributor", "--queue-size", "8MiB"]);
    cluster
        .process("standby")
        .until_it_says("not applied")
        .await;
    cluster.add_node("n1", &[]).await;
    for id in &ids {
        assert_eq!(cluster.finished(id).await.state, FinalState::Succeeded);
    }
}

#[tokio::test]
async fn the_streams_and_buckets_stay_small_while_jobs_pass_one_that_never_runs() {
    let flags = ["--job-events-size", "2MiB", "--max-kinds", "8"];
    let cluster = Cluster::builder().nodes(1).flags("distributor", &flags);
    let cluster = cluster.start().await;
    let stuck = json!({"command": "true", "requires": {"absent": "yes"}});
    cluster.submit(stuck).await;
    for number in 0..300 {
        let kind = format!("kind-{}", number / 10);
        let job = json!({"command": "yes | head -c 20000", "kind": kind});
        cluster.submit(job).await;
    }
    until("the finished jobs to be swept away", async || {
        // The stuck job and the leader's epoch; the kinds, the two leases, the checkpoint, the
        // owners' shares, and a page of usage for each day that this test touches.
        state(&cluster, Store::Jobs).await.messages == 0
            && state(&cluster, Store::Queue).await.messages == 2
            && state(&cluster, Store::State).await.messages <= 8 + 4 + 2
    })
    .await;
    let events = state(&cluster, Store::JobEvents).await;
    assert!(events.first_sequence > 1 && events.bytes <= 2 << 20);
}
