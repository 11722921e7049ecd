//! Deploying services, rolling them back, and their callers' keys.

mod load;
mod units;

use std::{fs, path::PathBuf};

use plimsoll_bus::Store;
use plimsoll_tests::{Cluster, Ended, Port, Web, has_tool, until};
use serde_json::{Value, json};

use crate::guide::script;

const PAGE: &str = include_str!("../../../docs/deploying.md");
const CAT: &str = "[services.cat]\ncommand = ['cat', 'data']\n";

/// A gateway that has no services of its own, and takes only keys and the operator's token.
async fn add_gateway(cluster: &Cluster, name: &str) -> Web {
    let token = cluster.path("token");
    fs::write(&token, "the-operators-token").unwrap();
    let web = Web::on(Port::free());
    let (address, token) = (web.address(), token.to_str().unwrap());
    cluster.add(
        name,
        &["gateway", "--listen", &address, "--http-token-file", token],
    );
    cluster.process(name).until_it_says("listening").await;
    web.until_healthy().await;
    web
}

fn write_folder(cluster: &Cluster, files: &[(&str, &str)]) -> PathBuf {
    let folder = cluster.path("source");
    fs::create_dir_all(&folder).unwrap();
    for (name, text) in files {
        fs::write(folder.join(name), text).unwrap();
    }
    folder
}

async fn deploy(cluster: &Cluster, files: &[(&str, &str)]) -> Ended {
    let folder = write_folder(cluster, files);
    cluster.cli(&["deploy", folder.to_str().unwrap()]).await
}

/// Returns what the command printed.
async fn deploy_cat(cluster: &Cluster, data: &str) -> String {
    let files = [("services.toml", CAT), ("data", data)];
    deploy(cluster, &files).await.code(0).stdout
}

/// The reply's text, or else its status.
async fn cat(web: &Web, key: &str) -> Result<String, u16> {
    let headers = [("authorization", key)];
    let answer = web.execute("cat", json!({}), &headers).await;
    (answer.status == 200)
        .then(|| answer.text())
        .ok_or(answer.status)
}

async fn listed(cluster: &Cluster, command: &[&str]) -> Value {
    let listed = cluster.cli(&[command, &["--json"]].concat()).await;
    listed.code(0).json()[command[0]].take()
}

async fn jetstream(cluster: &Cluster, call: &str, request: Value) -> Value {
    let stream = Store::State.stream(&cluster.namespace());
    let subject = format!("$JS.API.STREAM.{call}.{stream}");
    let body = if request.is_null() {
        String::new()
    } else {
        request.to_string()
    };
    let reply = cluster.nats().request(subject, body.into()).await;
    serde_json::from_slice(&reply.unwrap().payload).unwrap()
}

#[tokio::test]
async fn the_pages_walk_serves_from_nodes_that_never_saw_the_folder() {
    if !has_tool("python3") || !has_tool("curl") {
        return;
    }
    let cluster = Cluster::start(2).await;
    let web = add_gateway(&cluster, "gateway").await;
    let blocks = PAGE.split("```sh\n").skip(1);
    let blocks = Vec::from_iter(blocks.map(|block| block.split_once("```").unwrap().0));
    assert!(blocks.concat().lines().count() < 25);
    let deployed = script(&cluster, blocks[0]).wait().await.code(0);
    assert_eq!(deployed.stdout, "slug: version 1 is live\n");
    fs::remove_dir_all(cluster.path("home/slug")).unwrap();

    let call = blocks[1].replace("localhost:8480", &web.address());
    for _ in 0..2 {
        let answer = script(&cluster, &call).wait().await.code(0);
        assert_eq!(answer.stdout, "deja-vu-again");
        // So that the other node has to serve it.
        let workers = cluster.client().workers().await.unwrap();
        let node = workers[0].node.as_str();
        cluster.terminate(node).await;
        until("its workers to go", async || {
            cluster.client().workers().await.unwrap().is_empty()
        })
        .await;
    }
}

#[tokio::test]
async fn each_change_is_in_force_when_its_command_ends() {
    let flags = ["--files-age", "4s"];
    let cluster = Cluster::builder().nodes(1).flags("distributor", &flags);
    let cluster = cluster.start().await;
    let web = add_gateway(&cluster, "gateway").await;
    let (old, key) = (cluster.add_key("ann").await, cluster.add_key("ann").await);
    assert!(key.starts_with("Bearer plk_") && key.len() >= "Bearer plk_".len() + 48);
    assert_eq!(cat(&web, &key).await, Err(404));

    let mut bundles = Vec::new();
    for version in 1..=6 {
        let said = deploy_cat(&cluster, &version.to_string()).await;
        assert_eq!(said, format!("cat: version {version} is live\n"));
        assert_eq!(cat(&web, &key).await.unwrap(), version.to_string());
        let services = listed(&cluster, &["services"]).await;
        let last = services[0]["versions"].as_array().unwrap().last().unwrap();
        bundles.push(last["bundle"].as_str().unwrap().to_owned());
    }
    assert!(
        deploy_cat(&cluster, "6")
            .await
            .contains("unchanged, version 6")
    );
    assert!(
        deploy_cat(&cluster, "4")
            .await
            .contains("version 4, which is live again")
    );
    assert_eq!(cat(&web, &key).await.unwrap(), "4");
    let other = [("services.toml", "[services.other]\ncommand = ['true']")];
    deploy(&cluster, &other).await.code(0);
    for (flag, answer) in [
        ("--rollback cat", Ok("6")),
        ("--rollback cat", Ok("5")),
        ("--rollback cat --to 3", Ok("3")),
        ("--remove cat", Err(404)),
        ("--rollback cat", Ok("3")),
    ] {
        let words = Vec::from_iter(["services"].into_iter().chain(flag.split(' ')));
        cluster.cli(&words).await.code(0);
        assert_eq!(cat(&web, &key).await, answer.map(String::from));
    }
    let table = cluster.cli(&["services"]).await.stdout;
    assert_eq!(
        (table.matches("live").count(), table.matches("kept").count()),
        (2, 4),
        "{table}"
    );

    let keys = listed(&cluster, &["keys", "list", "ann"]).await;
    let first = keys[0]["id"].as_str().unwrap();
    cluster
        .cli(&["keys", "revoke", "ann", "--id", first])
        .await
        .code(0);
    assert_eq!(cat(&web, &old).await, Err(401));
    assert_eq!(cat(&web, &key).await.unwrap(), "3");
    cluster.suspend("gateway");
    let revoked = cluster.cli(&["keys", "revoke", "ann"]).await;
    revoked.code(0).says("1 gateway did not confirm");
    cluster.resume("gateway");
    until("the key to be refused", async || {
        cat(&web, &key).await == Err(401)
    })
    .await;

    // It is younger than every bundle.
    let plain = cluster.client().upload(&b"x"[..]).await.unwrap();
    let is_stored = async |name: &str| cluster.client().download(name).await.is_ok();
    until("files to expire", async || !is_stored(&plain).await).await;
    for (place, bundle) in bundles.iter().enumerate() {
        let file = cluster
            .query("services.file", json!({"bundle": bundle}))
            .await;
        assert_eq!(
            (is_stored(bundle).await, file["text"] == CAT),
            (place > 0, place > 0)
        );
    }
    let forgot = cluster.cli(&["services", "--forget", "cat"]).await.code(0);
    assert_eq!(forgot.stdout, "cat: only version 3 is kept\n");
    until("a forgotten bundle to go", async || {
        !is_stored(&bundles[5]).await
    })
    .await;
    assert!(is_stored(&bundles[2]).await);
}

#[tokio::test]
async fn services_and_keys_outlast_their_leader_a_crash_of_nats_and_the_loss_of_the_bucket() {
    let cluster = Cluster::start(1).await;
    let web = add_gateway(&cluster, "gateway").await;
    let (kept, revoked) = (cluster.add_key("ann").await, cluster.add_key("bob").await);
    deploy_cat(&cluster, "1").await;
    deploy_cat(&cluster, "2").await;
    let rollback = json!({"id": "once", "name": "cat", "live": 1});
    let done = json!({"unconfirmed": 0});
    assert_eq!(
        cluster.query("services.switch", rollback.clone()).await,
        done
    );

    cluster.add("standby", &["distributor"]);
    cluster
        .process("standby")
        .until_it_says("standing by")
        .await;
    cluster.suspend("distributor");
    cluster.cli(&["keys", "revoke", "bob"]).await.code(0);
    assert_eq!(cat(&web, &revoked).await, Err(401));
    assert!(deploy_cat(&cluster, "1").await.contains("stays live"));
    deploy_cat(&cluster, "3").await;
    // It wakes with those requests in its socket. And the rollback's reply was lost, say.
    cluster.resume("distributor");
    cluster
        .process("distributor")
        .until_it_says("standing by")
        .await;
    assert_eq!(cluster.query("services.switch", rollback).await, done);
    cluster.kill("distributor");

    let assert_intact = async || {
        cluster.restart("gateway");
        cluster
            .process("gateway")
            .until_it_says("serving version 3")
            .await;
        until("the service", async || {
            cat(&web, &kept).await == Ok("3".into())
        })
        .await;
        assert_eq!(cat(&web, &revoked).await, Err(401));
    };
    let recoveries = || cluster.log("standby").matches("recovered").count();
    let before = recoveries();
    assert_eq!(
        jetstream(&cluster, "DELETE", Value::Null).await["success"],
        true
    );
    until("a new term", async || recoveries() > before).await;
    assert_intact().await;
    cluster.kill("standby");
    cluster.restart("nats");
    cluster.restart("distributor");
    assert_intact().await;
}

#[tokio::test]
async fn a_write_that_lands_after_a_takeover_reaches_the_gateways() {
    let cluster = Cluster::start(0).await;
    let none = json!({"services": "", "keys": ""});
    let watch = async |has: &Value| {
        (cluster.query("gateway.watch", json!({"gateway": "g", "has": has}))).await
    };
    let has = watch(&none).await;
    let key = json!({"hash": "0".repeat(64), "owner": "ann", "created": "2027-01-01T00:00:00Z"});
    let record = json!({"v": 1, "number": 1, "changes": ["late"], "contents": [key]});
    let subject = Store::State.key(&cluster.namespace(), "gateway.list.keys");
    cluster
        .nats()
        .request(subject, record.to_string().into())
        .await
        .unwrap();
    until("new keys", async || {
        watch(&has).await["keys"] != has["keys"]
    })
    .await;
    assert_eq!(listed(&cluster, &["keys", "list"]).await[0]["owner"], "ann");
}

#[tokio::test]
async fn a_user_may_only_list_the_services() {
    let cluster = Cluster::builder()
        .nodes(1)
        .logins(&["user-ann", "admin-eve"]);
    let cluster = cluster.start().await;
    let folder = write_folder(&cluster, &[("services.toml", CAT)]);
    let deploy = ["deploy", folder.to_str().unwrap()];
    cluster.cli_as("admin-eve", &deploy).await.code(0);
    for command in [
        &deploy[..],
        &["services", "--remove", "cat"],
        &["services", "--forget", "cat"],
        &["keys", "add", "ann"],
        &["keys", "list"],
        &["keys", "revoke", "eve"],
    ] {
        let refused = cluster.cli_as("user-ann", command).await;
        assert_eq!(refused.code(1).says("the user ann may not").stdout, "");
    }
    let nats = cluster.nats_as("user-ann").await;
    let queries = "gateway.watch services.file services.deploy callbacks.add callbacks.take \
                   callbacks.report job.dismiss files.make_room";
    for query in queries.split_whitespace() {
        let reply = nats
            .request(cluster.namespace().api(query), "{}".into())
            .await;
        let reply = String::from_utf8(reply.unwrap().payload.into()).unwrap();
        assert!(reply.contains("ask an admin"), "{query}: {reply}");
    }
    let listed = cluster
        .cli_as("user-ann", &["services", "--json"])
        .await
        .code(0)
        .json();
    let service = &listed["services"][0];
    assert_eq!(
        (&service["live"], &service["versions"][0]["by"]),
        (&json!(1), &json!("eve"))
    );
}

#[tokio::test]
async fn a_mistake_is_named_and_changes_nothing() {
    let cluster = Cluster::builder().nodes(1).nats_conf("max_payload: 64000");
    let cluster = cluster.start().await;
    deploy_cat(&cluster, "1").await;
    let before = listed(&cluster, &["services"]).await;
    let padded = |bytes| format!("{CAT}#{}", "x".repeat(bytes));
    for (file, cause) in [
        (String::new(), "there is no service"),
        (format!("{CAT}colour = 1"), "services.toml: line 3"),
        (padded(300_000), "larger than 256.0 KiB"),
        (padded(70_000), "max_payload of 64000"),
        (format!("{CAT}version = '{}'", "1".repeat(300)), "`version`"),
        (
            format!("setup = 'echo no compiler; false'\n{CAT}"),
            "no compiler",
        ),
        (format!("{CAT}secrets = ['API_KEY']"), "API_KEY"),
        (
            format!("{CAT}[services.z]\ncommand = ['./absent']"),
            "z cannot start",
        ),
    ] {
        let failed = deploy(&cluster, &[("services.toml", &file)]).await;
        assert_eq!(failed.code(1).says(cause).stdout, "");
    }
    let file = cluster.path("source/services.toml");
    for (command, code, cause) in [
        (
            &["deploy", "/nowhere"][..],
            1,
            "cannot read \"/nowhere/services.toml\"",
        ),
        (&["deploy", file.to_str().unwrap()], 1, "is no folder"),
        (&["services", "--rollback", "cat"], 1, "no version before"),
        (
            &["services", "--remove", "dog"],
            1,
            "no service named \"dog\"",
        ),
        (
            &["services", "--remove", "cat", "--rollback", "cat"],
            2,
            "cannot be used with",
        ),
        (&["keys", "add", "a b"], 2, "not a valid owner"),
        (&["keys", "revoke", "ann"], 1, "ann has no key"),
    ] {
        cluster.cli(command).await.code(code).says(cause);
    }
    assert_eq!(listed(&cluster, &["services"]).await, before);

    // The list of keys fills one message, and can still be read and shortened.
    let owner = "o".repeat(64);
    let mut keys = 0;
    let refusal = loop {
        let add = json!({"owner": owner, "hash": format!("{keys:064x}")});
        let reply = cluster
            .query("keys.change", json!({"id": keys.to_string(), "add": add}))
            .await;
        match reply["error"]["message"].as_str() {
            Some(refusal) => break refusal.to_owned(),
            None => keys += 1,
        }
    };
    assert!(refusal.contains("raise NATS's max_payload"), "{refusal}");
    assert_eq!(
        listed(&cluster, &["keys", "list"])
            .await
            .as_array()
            .unwrap()
            .len(),
        keys
    );
    cluster.cli(&["keys", "revoke", &owner]).await.code(0);
}
