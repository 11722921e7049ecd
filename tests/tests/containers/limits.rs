//! An agent knows that it is in a container, where it has no privileges.

use plimsoll_client::{Client, Options};
use plimsoll_protocol::{FinishReason, Finished, JobId, api::JobState};
use plimsoll_tests::{PATIENCE, until, until_some, within};
use serde_json::{Value, json};
use testcontainers::bollard::models::{Mount, MountType};

use crate::site::{Site, ask};

/// A cluster whose one node, `small`, has one CPU, 512 MiB, and the program `/shared/work`.
async fn start() -> (Site, async_nats::Client, Client) {
    let mut site = Site::new().await;
    std::fs::copy(env!("CARGO_BIN_EXE_work"), site.shared().join("work")).unwrap();
    let server = format!("--server {}", site.host("nats"));
    site.start("nats", "nats-server --jetstream --store_dir /data", |_| {})
        .await;
    for service in ["monitor", "distributor"] {
        let command = format!("plimsoll {service} {server}");
        site.start(service, &command, |_| {}).await;
    }
    let agent = format!("plimsoll agent {server} --work-dir /data/work --disk 256MiB");
    site.start("small", &agent, |host| {
        (host.memory, host.memory_swap) = (Some(512 << 20), Some(512 << 20));
        host.nano_cpus = Some(1_000_000_000);
        host.shm_size = Some(1 << 30);
        // The container's own files may be on FUSE, where one without a name is unseen.
        host.mounts.get_or_insert_default().push(Mount {
            typ: Some(MountType::VOLUME),
            target: Some("/data".into()),
            ..Mount::default()
        });
    })
    .await;
    let nats = site.connect(&["nats"]).await;
    let options = Options::new(site.addresses(&["nats"]).await.join(",")).patience(PATIENCE);
    (site, nats, Client::connect(options).await.unwrap())
}

async fn offer(nats: &async_nats::Client) -> Value {
    let listed = async || ask(nats, "nodes").await?["nodes"].get(0).cloned();
    let node = until_some("the node to join", listed).await;
    json!([node["name"], node["cpus"]["total"], node["memory"]["total"]])
}

async fn submit(client: &Client, job: Value) -> JobId {
    let job = serde_json::from_value(job).unwrap();
    client.submit(&job).await.unwrap()
}

async fn finished(client: &Client, id: &JobId) -> Finished {
    match within("a job to end", client.wait(id)).await.unwrap().state {
        JobState::Finished(done) => *done,
        other => panic!("{other:?}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_offers_what_its_container_is_limited_to_and_follows_a_change() {
    let (site, nats, client) = start().await;
    assert_eq!(offer(&nats).await, json!(["small", 1.0, 512 << 20]));
    let large = json!({"command": "/shared/work take=600", "needs": {"memory": "600MiB"}});
    let large = submit(&client, large).await;

    site.resize("small", "--cpus 1.5 --memory 1g --memory-swap 1g");
    let grown = async || offer(&nats).await == json!(["small", 1.5, 1 << 30]);
    until("the offer to grow", grown).await;
    assert_eq!(finished(&client, &large).await.exit_code, Some(0));

    site.resize("small", "--cpus 0.5 --memory 256m --memory-swap 256m");
    let shrunk = async || offer(&nats).await == json!(["small", 0.5, 256 << 20]);
    until("the offer to shrink", shrunk).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_hides_more_than_its_container_has_is_too_large() {
    let (_site, _, client) = start().await;
    for steps in [
        "memfd fill=600",
        "share=600 touch",
        "open=data unlink fill=200 map close touch tmpfile fill=200",
    ] {
        let job = json!({"command": format!("/shared/work {steps} sleep=600")});
        let done = finished(&client, &submit(&client, job).await).await;
        assert_eq!(done.reason, Some(FinishReason::TooLarge), "{done:?}");
    }
}
