//! Contexts, domains and lame-duck mode work as they do with the `nats` tool.

use std::fs;

use plimsoll_tests::{Cluster, Port, Process, Signal, plimsoll, until};
use serde_json::json;

use crate::credentials::Server;

#[tokio::test]
async fn the_selected_context_gives_what_no_flag_or_variable_does() {
    let home = tempfile::tempdir().unwrap();
    let (key, nats) = (nkeys::KeyPair::new_user(), home.path().join(".config/nats"));
    let users = format!(
        "{{nkey: {}}}, {{user: ann, password: s3cret}}",
        key.public_key()
    );
    let conf = format!("jetstream {{ store_dir: $STORE }}\nauthorization {{ users: [{users}] }}");
    fs::write(home.path().join("nats.conf"), conf).unwrap();
    fs::write(home.path().join("user.nk"), key.seed().unwrap()).unwrap();
    let (server, nobody) = (
        Server::start(&home.path().join("nats.conf")).await,
        Port::free(),
    );
    let (url, nobody) = (server.port.url(), nobody.url());
    fs::create_dir_all(nats.join("context")).unwrap();
    fs::write(nats.join("context.txt"), "work\n").unwrap();
    for (name, context) in [
        (
            "work",
            json!({"url": url, "nkey": "~/user.nk", "description": "", "creds": ""}),
        ),
        (
            "moved",
            json!({"url": nobody, "user": "ann", "password": "s3cret"}),
        ),
        ("broken", json!({"url": url, "tls_first": "s3cret"})),
    ] {
        fs::write(
            nats.join(format!("context/{name}.json")),
            context.to_string(),
        )
        .unwrap();
    }
    let doctor = async |context: &str, flags: &[&str]| {
        let mut command = plimsoll();
        command
            .env("HOME", home.path())
            .env("XDG_CONFIG_HOME", home.path().join(".config"));
        // If contexts are not read, the default server is not tried in their place.
        command.env("NATS_URL", &url).env("NATS_CONTEXT", context);
        if context == "work" {
            command.env_remove("NATS_URL");
        }
        command.args(["doctor", "server"]).args(flags);
        Process::spawn(command).wait().await
    };
    doctor("", &[]).await.code(0);
    doctor("moved", &[]).await.code(0);
    assert!(doctor("work", &[]).await.code(0).stdout.contains(&url));
    doctor("", &["--user", "ann", "--password", "s3cret"])
        .await
        .code(0);
    let refused = doctor("", &["--no-context"]).await.code(1).stdout;
    assert!(refused.contains("refused the credentials"), "{refused}");
    doctor("", &["--context", "absent"])
        .await
        .code(1)
        .says("absent.json");
    let broken = doctor("broken", &[]).await.code(1).says("--no-context");
    assert!(!broken.stderr.contains("s3cret"));
}

#[tokio::test]
async fn a_wrong_domain_is_named_as_the_cause() {
    let cluster = Cluster::builder()
        .nats_conf("jetstream { domain: hub }")
        .start()
        .await;
    cluster.cli(&["doctor", "--js-domain", "hub"]).await.code(0);
    let report = cluster
        .cli(&["doctor", "--js-domain", "typo"])
        .await
        .code(1)
        .stdout;
    assert!(report.contains("--js-domain"), "{report}");
    cluster.add("lost", &["monitor", "--js-domain", "typo"]);
    cluster.process("lost").until_it_says("--js-domain").await;
}

#[tokio::test]
async fn every_part_leaves_a_server_in_lame_duck_mode_without_waiting_to_be_dropped() {
    let conf = "lame_duck_grace_period: '5m', lame_duck_duration: '10m'";
    let cluster = Cluster::builder().three_servers().nats_conf(conf).nodes(1);
    let replicas = ["--replicas", "3"];
    let cluster = cluster
        .flags("monitor", &replicas)
        .flags("distributor", &replicas)
        .start()
        .await;
    let latch = cluster.latch("latch");
    let waiting = Process::spawn(cluster.command(&["run", "--", "sh", "-c", &latch.command()]));
    latch.reached(1).await;

    cluster.process("nats").signal(Signal::USR2);
    for part in ["monitor", "distributor", "n1"] {
        let has_moved = async || {
            cluster
                .log(part)
                .split_once("lost the connection")
                .is_some_and(|(_, since)| since.contains("connected to NATS"))
        };
        until(&format!("{part} to move"), has_moved).await;
        assert!(!cluster.log(part).contains("no answer through"));
    }
    latch.open();
    waiting.wait().await.code(0);
    assert_eq!(latch.runs().len(), 1);
}
