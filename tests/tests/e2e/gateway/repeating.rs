//! Requests that come more than once, with an `Idempotency-Key`, and the preferences of RFC 7240.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use plimsoll_tests::{Cluster, Latch, Web, until};
use serde_json::json;
use tokio::io::AsyncWriteExt;

async fn start() -> (Cluster, Latch, [Web; 2]) {
    let cluster = Cluster::start(1).await;
    let latch = cluster.latch("latch");
    let script = json!(format!("{}; cat data", latch.command()));
    let services = format!(
        "[services.s]\ncommand = ['sh', '-c', {script}]\ninputs.x = {{ type = 'string', file = 'data' }}"
    );
    let (a, b) = tokio::join!(
        cluster.add_gateway("a", &services, &[]),
        cluster.add_gateway("b", &services, &[])
    );
    (cluster, latch, [a, b])
}

#[tokio::test]
async fn one_key_at_two_gateways_runs_one_job_and_another_body_is_refused() {
    let (cluster, latch, webs) = start().await;
    let send = async |gateway: usize, key: &str, x: &str, prefer| {
        let headers = [("idempotency-key", key), ("prefer", prefer)];
        webs[gateway % 2]
            .execute("s", json!({"inputs": {"x": x}}), &headers)
            .await
    };
    let racing = (0..8).map(|n| send(n, ["k", "\"k\""][n / 4], "one", "respond-async"));
    let ids = join_all(racing)
        .await
        .into_iter()
        .map(|answer| answer.is(201).json()["jobID"].to_string());
    assert_eq!(BTreeSet::from_iter(ids).len(), 1);
    send(1, "k", "two", "")
        .await
        .is(409)
        .says("Idempotency-Key");

    // Of two bodies that race, one wins.
    let (one, two) = tokio::join!(
        send(0, "race", "one", "respond-async"),
        send(1, "race", "two", "respond-async")
    );
    assert_eq!(BTreeSet::from([one.status, two.status]), [201, 409].into());
    latch.open();
    for answer in join_all([0, 1].map(|gateway| send(gateway, "k", "one", ""))).await {
        assert_eq!(answer.is(200).text(), "one");
    }
    let winner = if one.status == 201 { "one" } else { "two" };
    assert_eq!(send(0, "race", winner, "").await.is(200).text(), winner);
    send(0, "k", "one", "respond-async")
        .await
        .is(201)
        .says("successful");
    assert_eq!(latch.runs().len(), 2);
    send(0, "", "one", "").await.is(400).says("1 to 255");

    let jetstream = async_nats::jetstream::new(cluster.nats().clone());
    until("only the two jobs' inputs to be left", async || {
        let store = jetstream.get_stream("OBJ_PLIMSOLL_FILES").await.unwrap();
        store.cached_info().state.messages == 4
    })
    .await;
}

#[tokio::test]
async fn the_job_of_a_key_goes_on_when_its_caller_hangs_up() {
    let (cluster, latch, [first, second]) = start().await;
    let mut caller = tokio::net::TcpStream::connect(first.address())
        .await
        .unwrap();
    let request = "POST /processes/s/execution HTTP/1.1\r\nHost: localhost\r\nIdempotency-Key: k\r\n\
                   Content-Type: application/json\r\nContent-Length: 20\r\n\r\n{\"inputs\":{\"x\":\"a\"}}";
    caller.write_all(request.as_bytes()).await.unwrap();
    latch.reached(1).await;
    drop(caller);
    cluster.process("a").until_it_says("\"status\":499").await;
    latch.open();
    let again = second
        .execute(
            "s",
            json!({"inputs": {"x": "a"}}),
            &[("idempotency-key", "k")],
        )
        .await;
    assert_eq!(
        (again.is(200).text().as_str(), latch.runs().len()),
        ("a", 1)
    );
}

#[tokio::test]
async fn with_both_preferences_a_job_that_ends_in_time_gives_its_results_and_another_goes_on() {
    let (_cluster, latch, [web, _]) = start().await;
    let send = async |prefer| {
        web.execute("s", json!({"inputs": {"x": "a"}}), &[("prefer", prefer)])
            .await
    };
    let late = send("respond-async, wait=1").await.is(201);
    assert_eq!(late.header("preference-applied"), "respond-async");
    latch.open();
    web.until_job_is(late.json()["jobID"].as_str().unwrap(), "successful")
        .await;
    assert_eq!(send("wait=60, respond-async").await.is(200).text(), "a");
    assert_eq!(
        send("wait=60").await.is(200).header("preference-applied"),
        "wait=60"
    );
}
