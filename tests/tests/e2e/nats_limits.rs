//! Plimsoll fits itself to each limit of a server or an account, or else names it.

use plimsoll_protocol::{FinalState, JobChange};
use plimsoll_tests::{Builder, Cluster, LARGE_PAYLOADS, until};
use serde_json::json;

use crate::operator::operator_conf;

pub(crate) fn account(limits: &str) -> Builder {
    let account = format!("users: [{{user: u, password: p}}], jetstream {{ {limits} }}");
    Cluster::builder().nats_conf(format!("no_auth_user: u\naccounts {{ A {{ {account} }} }}"))
}

/// Also under a second leader, which meets what the first has left behind.
async fn works(builder: Builder) {
    let cluster = builder.nodes(1).start().await;
    for _ in 0..2 {
        let job = json!({"command": "seq 50000 | tee out /dev/stderr", "outputs": ["out"]});
        assert_eq!(cluster.run(job).await.state, FinalState::Succeeded);
        cluster.cli(&["jobs"]).await.code(0);
        cluster.terminate("distributor").await;
        cluster.restart("distributor");
    }
    assert!(!cluster.log("distributor").contains("cannot consume"));
}

#[tokio::test]
async fn max_ack_pending() {
    works(account("max_ack_pending: 1000")).await;
}

#[tokio::test]
async fn max_bytes_required() {
    works(account("max_bytes_required: true")).await;
}

#[tokio::test]
async fn a_cap_on_the_size_of_a_stream() {
    works(account("store_max_stream_bytes: 10MB")).await;
}

#[tokio::test]
async fn one_consumer_for_each_stream() {
    works(account("max_consumers: 1")).await;
}

#[tokio::test]
async fn max_request_batch() {
    works(Cluster::builder().nats_conf("jetstream { limits { max_request_batch: 10 } }")).await;
}

#[tokio::test]
async fn storage_that_the_first_stores_would_use_up() {
    works(Cluster::builder().nats_conf("jetstream { max_file_store: 36MB }")).await;
}

#[tokio::test]
async fn no_second_connection_for_files() {
    // The harness has two, and a command one.
    let cluster = Cluster::builder().nats_conf("max_connections: 5");
    let cluster = cluster.without("distributor").nodes(1).start().await;
    cluster.restart("distributor");
    let job = json!({"command": "seq 50000 >out", "outputs": ["out"]});
    assert_eq!(cluster.run(job).await.state, FinalState::Succeeded);
}

#[tokio::test]
async fn only_a_tier_of_three_replicas() {
    let creds = tempfile::NamedTempFile::new().unwrap();
    let tier = json!({"disk_storage": 1 << 30, "streams": -1, "consumer": -1});
    let conf = operator_conf(creds.path(), json!({"tiered_limits": {"R3": tier}}));
    let cluster = Cluster::builder().three_servers().nats_conf(conf).nodes(1);
    let cluster = cluster.env("NATS_CREDS", creds.path()).start().await;
    assert_eq!(
        cluster.run(json!({"command": "true"})).await.exit_code,
        Some(0)
    );
    cluster.cli(&["jobs"]).await.code(0);
}

#[tokio::test]
async fn a_small_max_payload() {
    let cluster = Cluster::builder()
        .nats_conf("max_payload: 128KB")
        .nodes(1)
        .start()
        .await;
    let loud = json!({"command": "seq 50000 | tee out /dev/stderr", "outputs": ["out"]});
    assert_eq!(cluster.run(loud).await.state, FinalState::Succeeded);
    // Together these are more than one message, as orders, as a list and as kinds.
    let mut ids = Vec::new();
    for number in 0..400 {
        let stdin = "x".repeat(if number < 8 { 60_000 } else { 0 });
        let job = json!({"command": "true", "stdin": stdin, "kind": format!("{number:0200}")});
        ids.push(cluster.submit(job).await);
    }
    for id in &ids {
        assert_eq!(cluster.finished(id).await.state, FinalState::Succeeded);
    }
    let listed = cluster.cli(&["jobs", "--all", "--ids"]).await.code(0);
    assert_eq!(listed.stdout.lines().count(), 401);
    assert_eq!(cluster.client().kinds().await.unwrap().len(), 401);

    let large = cluster
        .submit(json!({"command": "true", "stdin": "x".repeat(130_000)}))
        .await;
    assert!(rejection(&cluster, &large).await.contains("64"));
    let report = cluster.cli(&["doctor"]).await.code(0).stdout;
    assert!(report.contains("max_payload"), "{report}");
}

async fn rejection(cluster: &Cluster, id: &plimsoll_protocol::JobId) -> String {
    let event = cluster
        .job_event("a rejection", |event| event.id == *id)
        .await;
    assert!(matches!(event.change, JobChange::Rejected(_)), "{event:?}");
    json!(event).to_string()
}

#[tokio::test]
async fn a_job_of_nine_mebibytes_is_rejected_and_the_next_one_runs() {
    let cluster = Cluster::builder()
        .nats_conf(LARGE_PAYLOADS)
        .nodes(1)
        .start()
        .await;
    let large = cluster.submit_oversized().await;
    assert_eq!(
        cluster.run(json!({"command": "true"})).await.exit_code,
        Some(0)
    );
    assert!(rejection(&cluster, &large).await.contains("too large"));
}

#[tokio::test]
async fn the_log_and_doctor_name_a_limit_that_cannot_be_met() {
    let server = |conf| Cluster::builder().nats_conf(conf);
    for (builder, limit) in [
        (account("max_streams: 3"), "max_streams"),
        (
            account("store_max_stream_bytes: 100KB"),
            "store_max_stream_bytes",
        ),
        (account("max_file: 1MB"), "max_file"),
        (server("max_payload: 16KB"), "max_payload"),
        (
            server("jetstream { max_file_store: 3MB }"),
            "max_file_store",
        ),
    ] {
        let cluster = builder
            .without("monitor")
            .without("distributor")
            .start()
            .await;
        cluster.restart("distributor");
        cluster.process("distributor").until_it_says(limit).await;
        until(&format!("doctor to name {limit}"), async || {
            cluster
                .cli(&["doctor"])
                .await
                .code(1)
                .stdout
                .contains(limit)
        })
        .await;
    }
}
