//! The callbacks that the distributor owes, as a gateway asks for them.

use plimsoll_bus::Store;
use plimsoll_tests::{Cluster, until, until_some};
use serde_json::{Value, json};

const ALL: &[&str] = &["running", "succeeded", "failed"];

async fn subscribe(cluster: &Cluster, job: &str, request: &str, occasions: &[&str]) -> Value {
    let target = json!({"site": "s", "url": "u"});
    let targets = Value::from_iter(occasions.iter().map(|occasion| (*occasion, target.clone())));
    let new =
        json!({"job": job, "request": request, "owner": "ann", "base": "", "targets": targets});
    cluster.query("callbacks.add", new).await
}

/// Takes the next callback, which must be this one, and reports on it.
async fn expect(cluster: &Cluster, job: &str, occasion: &str, again: bool) {
    let mut callback = until_some("a callback", async || {
        let take = json!({"site": "s", "limit": 1});
        cluster.query("callbacks.take", take).await["items"]
            .get(0)
            .cloned()
    })
    .await;
    assert_eq!([&callback["job"], &callback["occasion"]], [job, occasion]);
    callback["again"] = again.into();
    assert_eq!(cluster.query("callbacks.report", callback).await, json!({}));
}

pub(crate) async fn is_stored(cluster: &Cluster, job: &str) -> bool {
    let namespace = cluster.namespace();
    let get = format!("$JS.API.STREAM.MSG.GET.{}", Store::State.stream(&namespace));
    let key = format!("gateway.subscriber.{job}.>");
    let any = json!({"last_by_subj": Store::State.key(&namespace, &key)});
    let reply = cluster.nats().request(get, any.to_string().into()).await;
    serde_json::from_slice::<Value>(&reply.unwrap().payload).unwrap()["error"]["code"] != 404
}

#[tokio::test]
async fn a_new_leader_makes_the_callbacks_that_are_still_owed() {
    let cluster = Cluster::start(1).await;
    let latch = cluster.latch("latch");
    for job in ["long", "long", "bad"] {
        assert_eq!(subscribe(&cluster, job, "r", ALL).await, json!({}));
    }
    assert_eq!(
        subscribe(&cluster, "long", "*", ALL).await["error"]["code"],
        "bad_request"
    );
    cluster.submit(json!({"id": "bad", "command": 7})).await;
    expect(&cluster, "bad", "failed", true).await;
    assert!(is_stored(&cluster, "bad").await);
    expect(&cluster, "bad", "failed", false).await;
    assert!(!is_stored(&cluster, "bad").await);
    cluster
        .submit(json!({"id": "long", "command": latch.command()}))
        .await;
    expect(&cluster, "long", "running", false).await;

    // It hears that its job runs only once, and of the end until it has answered.
    assert_eq!(subscribe(&cluster, "long", "late", ALL).await, json!({}));
    cluster.terminate("distributor").await;
    cluster.restart("distributor");
    expect(&cluster, "long", "running", false).await;
    latch.open();
    expect(&cluster, "long", "succeeded", false).await;
    expect(&cluster, "long", "succeeded", true).await;
    expect(&cluster, "long", "succeeded", true).await;
    cluster.terminate("distributor").await;
    cluster.restart("distributor");
    expect(&cluster, "long", "succeeded", false).await;
    assert!(!is_stored(&cluster, "*").await);
}

#[tokio::test]
async fn a_subscriber_goes_if_its_job_ends_otherwise_than_it_asked() {
    let cluster = Cluster::start(1).await;
    subscribe(&cluster, "good", "r", &["failed"]).await;
    assert!(is_stored(&cluster, "good").await);
    cluster.run(json!({"id": "good", "command": "true"})).await;
    until("its record to go", async || {
        !is_stored(&cluster, "good").await
    })
    .await;
}
