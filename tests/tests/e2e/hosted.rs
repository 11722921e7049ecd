//! The main paths, on a NATS that someone else runs.

use std::fs;

use plimsoll_protocol::{FinalState, Size};
use plimsoll_tests::{Builder, Cluster, Port, Process, until};
use serde_json::json;

use crate::{credentials::Server, gateway::EXAMPLES, operator::operator_conf};

async fn main_paths(builder: Builder) {
    let cluster = builder.nodes(1).start().await;
    let cli = async |line: &str, last: &[&str]| {
        let words: Vec<_> = line.split(' ').chain(last.iter().copied()).collect();
        let mut command = cluster.command(&words);
        command.current_dir(cluster.path(""));
        Process::spawn(command).wait().await
    };
    assert_eq!(cli("run -- echo hi", &[]).await.code(0).stdout, "hi\n");

    cli("submit --batch b --array 1-300 -- echo {}", &[])
        .await
        .code(0);
    cli("run --after-batch b --id next -- true", &[])
        .await
        .code(0);
    cli("run --after next -- true", &[]).await.code(0);
    let listed = cli("jobs --batch b --all --ids", &[]).await.code(0).stdout;
    assert_eq!(listed.lines().count(), 300);

    let text: String = (0..100_000).map(|n| format!("{n}\n")).collect();
    fs::write(cluster.path("in"), &text).unwrap();
    let copied = cli("run --id copy -i in -o out -- sh -c", &["tee out <in"]).await;
    assert!(copied.code(0).stdout == text);
    assert!(fs::read_to_string(cluster.path("out")).unwrap() == text);
    assert!(cli("logs copy", &[]).await.code(0).stdout == text);
    // JSON makes these six times longer, yet they are few enough to go without the depot.
    let zeros = cli(
        "run -- sh -c",
        &["head -c 60000 /dev/zero | tee /dev/stderr"],
    )
    .await;
    assert_eq!(zeros.code(0).stdout.len(), 60_000);

    let web = cluster.add_gateway("gateway", EXAMPLES, &[]).await;
    web.call("factor", json!({"n": 91}))
        .await
        .is(200)
        .says("7 13");
    web.call("gzip", json!({"data": "aGk="})).await.is(200);

    let latch = cluster.latch("latch");
    let kept = cluster.submit(json!({"command": latch.command()})).await;
    latch.reached(1).await;
    cli("submit --id cancelled -- sleep 600", &[]).await.code(0);
    cluster.restart("distributor");
    cli("cancel cancelled", &[]).await.code(0);
    let cancelled = cluster.finished(&"cancelled".parse().unwrap()).await;
    assert_eq!(cancelled.state, FinalState::Cancelled);
    latch.open();
    let kept = cluster.finished(&kept).await;
    assert_eq!((kept.state, kept.attempts), (FinalState::Succeeded, 1));

    let is_well = async || cli("doctor --node n1", &[]).await.status.success();
    until("doctor to be content", is_well).await;
}

#[tokio::test]
async fn on_a_tightly_limited_account() {
    let conf = "
        max_payload: 128KB, max_pending: 2MB, max_subscriptions: 20, max_control_line: 1024
        jetstream { limits { max_ack_pending: 500, max_request_batch: 50, duplicate_window: 10s } }
        no_auth_user: u
        accounts { A { users: [{user: u, password: p}], jetstream {
            max_mem: 0, max_file: 100MB, max_streams: 10, max_consumers: 1, max_ack_pending: 100
            max_bytes_required: true, store_max_stream_bytes: 50MB
        } } }";
    main_paths(Cluster::builder().nats_conf(conf)).await;
}

#[tokio::test]
async fn in_operator_mode_with_a_creds_file() {
    let creds = tempfile::NamedTempFile::new().unwrap();
    let tier = json!({"disk_storage": Size(1 << 30), "streams": 10, "consumer": 10, "max_bytes_required": true});
    let limits = json!({"payload": 512 << 10, "tiered_limits": {"R1": tier}});
    let cluster = Cluster::builder().nats_conf(operator_conf(creds.path(), limits));
    main_paths(cluster.env("NATS_CREDS", creds.path())).await;
}

/// A leaf node with a JetStream of its own, and the configuration of its hub.
async fn leaf(folder: &std::path::Path, link: &Port) -> (Server, String) {
    let remotes = format!("reconnect: 1, remotes: [{{url: \"{}\"}}]", link.url());
    let conf =
        format!("jetstream {{ domain: edge, store_dir: $STORE }}\nleafnodes {{ {remotes} }}");
    fs::write(folder.join("leaf.conf"), conf).unwrap();
    let hub = format!("jetstream {{ domain: hub }}\nleafnodes {{ listen: \"127.0.0.1:{link}\" }}");
    (Server::start(&folder.join("leaf.conf")).await, hub)
}

#[tokio::test]
async fn through_a_leaf_node_with_a_domain() {
    let (folder, link) = (tempfile::tempdir().unwrap(), Port::free());
    let (leaf, hub) = leaf(folder.path(), &link).await;
    let context = folder.path().join("hub.json");
    fs::write(&context, json!({"jetstream_domain": "hub"}).to_string()).unwrap();
    let cluster = Cluster::builder()
        .nats_conf(hub)
        .env("NATS_URL", leaf.port.url());
    main_paths(cluster.env("NATS_CONTEXT", context)).await;
}
