//! One client cannot use up what all need.

use plimsoll_tests::Hostility::{self, AbandonedWaits, Chain, FanIn, HugeJob, LongSearch};
use serde_json::json;

#[tokio::test]
async fn a_steady_flow_of_jobs_is_unharmed_by_another_clients_hostility() {
    let cluster = Hostility::target().await;
    // It runs throughout, so that it would pay for any harm to the node.
    let latch = cluster.latch("latch");
    let bystander = cluster.submit(json!({"command": latch.command()})).await;
    latch.reached(1).await;
    for hostility in [
        Chain(1000),
        FanIn(20, 2000),
        HugeJob,
        AbandonedWaits,
        LongSearch,
    ] {
        cluster.steady_flow(hostility.commit(&cluster, 0)).await;
    }
    latch.open();
    let done = cluster.query("job.wait", json!({"id": bystander})).await;
    assert!(
        done["state"] == "succeeded" && done["attempts"] == 1,
        "{done}"
    );
}

#[tokio::test]
async fn abandoned_waits_make_way_for_other_queries() {
    let cluster = Hostility::target().await;
    AbandonedWaits.commit(&cluster, 0).await;
    cluster.client().status().await.unwrap();
    let ran = cluster.cli(&["run", "-n", "echo", "hi"]).await.code(0);
    assert_eq!(ran.stdout, "hi\n");
    let cancelled = cluster.cli(&["cancel", "awaited-0"]).await.code(0);
    assert_eq!(cancelled.stdout, "awaited-0 cancelled\n");
}

#[tokio::test]
async fn a_wait_is_told_to_ask_again_when_its_distributor_stops() {
    let cluster = Hostility::target().await;
    let id = cluster
        .submit(json!({"command": "true", "requires": {"a": "b"}}))
        .await;
    let request = json!({"id": id, "timeout": "1h"}).to_string();
    let request = async_nats::Request::new()
        .payload(request.into())
        .timeout(None);
    let wait = (cluster.nats()).send_request(cluster.namespace().api("job.wait"), request);
    let stop = async {
        cluster.query("job.get", json!({"id": id})).await;
        cluster.terminate("distributor").await;
    };
    let (reply, ()) = tokio::join!(biased; plimsoll_tests::within("the reply", wait), stop);
    assert!(String::from_utf8_lossy(&reply.unwrap().payload).contains("unavailable"));
}
