//! Outputs that go early: delivered ones when the file store is short, and a dismissed job's.

use plimsoll_bus::Store;
use plimsoll_protocol::{FinalState, FinishReason, Finished};
use plimsoll_tests::{Cluster, until};
use serde_json::{Value, json};

const TENTH: usize = 400 << 10;

async fn start(people: &[&str]) -> Cluster {
    let builder = Cluster::builder().nodes(1).logins(people);
    builder
        .flags("distributor", &["--files-size", "4000KiB"])
        .start()
        .await
}

async fn make(cluster: &Cluster, id: &str, bytes: usize) -> Finished {
    let command = format!("head -c {bytes} /dev/zero > out");
    cluster
        .run(json!({"id": id, "command": command, "outputs": ["out"]}))
        .await
}

/// Returns the output's object.
async fn make_and_receive(cluster: &Cluster, id: &str, bytes: usize) -> String {
    let done = make(cluster, id, bytes).await;
    assert_eq!(done.state, FinalState::Succeeded, "{done:?}");
    let object = done.outputs[0].object.clone();
    cluster.client().mark_delivered(&object).await.unwrap();
    object
}

async fn is_stored(cluster: &Cluster, object: &str) -> bool {
    cluster.client().download(object).await.is_ok()
}

#[tokio::test]
async fn delivered_outputs_make_way_and_no_others_do() {
    let cluster = start(&["user-ann"]).await;
    let undelivered = make(&cluster, "undelivered", TENTH)
        .await
        .outputs
        .remove(0)
        .object;
    let named = make_and_receive(&cluster, "named", TENTH).await;
    let waits =
        json!({"command": "true", "inputs": {"in": "job:named/out"}, "requires": {"no": "node"}});
    let waits = cluster.submit(waits).await;
    let mut objects = Vec::new();
    for n in 0..40 {
        objects.push(make_and_receive(&cluster, &format!("n{n}"), TENTH).await);
    }
    assert!(!is_stored(&cluster, &objects[0]).await && is_stored(&cluster, &objects[39]).await);

    // Each needs more than is free, and more than half of the store.
    let (client, large) = (cluster.client(), vec![1; 15 * TENTH / 2]);
    let upload = client.upload(&large[..]).await.unwrap();
    let reads = json!({"command": "true", "inputs": {"in": upload}});
    assert_eq!(cluster.run(reads).await.state, FinalState::Succeeded);
    make_and_receive(&cluster, "large", large.len()).await;
    make_and_receive(&cluster, "fills-half", 2 * TENTH).await;
    let ann = cluster.client_as("user-ann").await;
    let upload = ann.upload(&large[..7 * TENTH / 2]).await.unwrap();
    ann.remove_file(&upload).await.unwrap();

    let too_large = make(&cluster, "too-large", 17 * TENTH / 2).await;
    assert_eq!(too_large.reason, Some(FinishReason::OutputFailed));
    assert!(is_stored(&cluster, &undelivered).await && is_stored(&cluster, &named).await);
    cluster.query("job.cancel", json!({"id": waits})).await;
    cluster.finished(&waits).await;
    make_and_receive(&cluster, "fits-now", 17 * TENTH / 2).await;
    assert!(is_stored(&cluster, &undelivered).await && !is_stored(&cluster, &named).await);
}

#[tokio::test]
async fn so_they_do_in_a_store_that_is_short_of_messages() {
    let cluster = start(&[]).await;
    let api = async |call: &str, request: Value| {
        let subject = format!(
            "$JS.API.STREAM.{call}.{}",
            Store::Files.stream(&cluster.namespace())
        );
        let reply = cluster
            .nats()
            .request(subject, request.to_string().into())
            .await;
        serde_json::from_slice::<Value>(&reply.unwrap().payload).unwrap()
    };
    let mut config = api("INFO", json!({})).await["config"].take();
    config["max_msgs"] = 12.into();
    assert!(api("UPDATE", config).await["error"].is_null());
    let stored = async || {
        api("INFO", json!({})).await["state"]["messages"]
            .as_u64()
            .unwrap()
    };
    for n in 0..12 {
        make_and_receive(&cluster, &format!("n{n}"), 1).await;
        // Were it to fill, the refusal would free more than half.
        until("room for the next output", async || stored().await <= 8).await;
    }
    let is_roomy = async || stored().await == 6;
    until("half of the store to be free", is_roomy).await;
}

#[tokio::test]
async fn a_dismissed_job_loses_its_outputs_its_log_and_its_own_uploads() {
    let cluster = start(&[]).await;
    let client = cluster.client();
    let (own, shared) = (
        client.upload(&b"1"[..]).await.unwrap(),
        client.upload(&b"2"[..]).await.unwrap(),
    );
    let waits = json!({"command": "true", "inputs": {"in": shared}, "requires": {"no": "node"}});
    let waits = cluster.submit(waits).await;
    let done = cluster
        .run(json!({
            "id": "failed", "batch": "b", "meta": {"gateway": {}}, "outputs": ["out"],
            "command": "seq 50000; echo > out; false", "inputs": {"own": own, "shared": shared},
        }))
        .await;
    let log = async || cluster.query("job.logs", json!({"id": "failed"})).await["text"].take();
    assert!(log().await.as_str().unwrap().starts_with("1\n2\n"));
    for _ in 0..2 {
        assert_eq!(
            cluster.query("job.dismiss", json!({"id": "failed"})).await,
            json!({})
        );
    }
    assert_eq!(log().await, "");
    for (object, stays) in [
        (&done.outputs[0].object, false),
        (&own, false),
        (&shared, true),
    ] {
        assert_eq!(is_stored(&cluster, object).await, stays, "{object}");
    }
    let events = cluster.cli(&["events", "--no-follow"]).await.code(0).stdout;
    assert_eq!(events.matches("dismissed").count(), 1, "{events}");
    let job = cluster
        .query("job.get", json!({"id": "failed", "history": true}))
        .await;
    assert_eq!(
        (&job["state"], job["history"].as_array().unwrap().len()),
        (&json!("failed"), 1)
    );
    assert_eq!(
        cluster
            .cli(&["jobs", "--all", "--ids"])
            .await
            .stdout
            .lines()
            .count(),
        2
    );
    for (id, code) in [(waits.as_str(), "bad_request"), ("absent", "not_found")] {
        assert_eq!(
            cluster.query("job.dismiss", json!({"id": id})).await["error"]["code"],
            code
        );
    }
}
