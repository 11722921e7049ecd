//! Callers who are slow, many or gone, and a cluster that is full or away.

use plimsoll_protocol::{FinalState, FinishReason};
use plimsoll_tests::{Cluster, Signal, Web, until, until_some};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{EXAMPLES, start, with_latched};

/// Sends the start of a call, and keeps its connection.
async fn begin(web: &Web, service: &str, length: usize, body: &str) -> TcpStream {
    let mut stream = TcpStream::connect(web.address()).await.unwrap();
    let request = format!(
        "POST /processes/{service}/execution HTTP/1.1\r\nHost: localhost\r\n\
         Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
    );
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

async fn status(stream: &mut TcpStream) -> String {
    let mut start = [0; 12];
    let read = plimsoll_tests::within("a status", stream.read_exact(&mut start));
    read.await.unwrap();
    String::from_utf8_lossy(&start[9..]).into_owned()
}

#[tokio::test]
async fn no_work_is_done_for_a_caller_who_has_gone() {
    let cluster = Cluster::start(1).await;
    let latch = cluster.latch("latch");
    let flags = ["--max-waiting", "1"];
    let web = cluster
        .add_gateway("gateway", &with_latched(&latch), &flags)
        .await;
    let caller = begin(&web, "latched", 2, "{}").await;
    latch.reached(1).await;
    let second = web.call("factor", json!({"n": 4})).await;
    second.is(503).says("--max-waiting");
    web.start("factor", json!({"inputs": {"n": 4}})).await;
    drop(caller);
    let done = cluster.finished(&latch.runs()[0].parse().unwrap()).await;
    assert_eq!(done.state, FinalState::Cancelled);
    web.call("factor", json!({"n": 4})).await.is(200);
}

#[tokio::test]
async fn a_waiting_call_has_a_deadline_that_applies_without_its_gateway() {
    let (cluster, web) = start(0, &["--max-wait", "5s"]).await;
    let (request, brief) = (json!({"inputs": {"n": 4}}), [("prefer", "wait=1")]);
    let late = web.execute("factor", request, &brief).await;
    late.is(504).says("deadline of 1s");

    let _caller = begin(&web, "factor", 18, r#"{"inputs":{"n":4}}"#).await;
    let id = until_some("the second job", async || {
        let jobs = web.get("/jobs").await.json();
        jobs["jobs"][1]
            .is_object()
            .then(|| jobs["jobs"][0]["jobID"].clone())
    });
    let id = id.await.as_str().unwrap().parse().unwrap();
    cluster.kill("gateway");
    let done = cluster.finished(&id).await;
    assert_eq!(done.reason, Some(FinishReason::Deadline));
}

#[tokio::test]
async fn slow_and_large_callers_delay_no_one() {
    let (_cluster, web) = start(1, &["--max-waiting", "1", "--max-body", "64KiB"]).await;
    let mut slow = Vec::new();
    for _ in 0..100 {
        slow.push(TcpStream::connect(web.address()).await.unwrap());
        slow.push(begin(&web, "factor", 18, r#"{"inputs":"#).await);
    }
    assert_eq!(
        status(&mut begin(&web, "sort", 70_000, "").await).await,
        "413"
    );
    // Together these take all the memory that there is for bodies.
    let (most, mut large) = (" ".repeat(60_000), Vec::new());
    for _ in 0..40 {
        large.push(begin(&web, "sort", 60_001, &most).await);
    }
    let refusals = large.iter_mut().map(|stream| Box::pin(status(stream)));
    assert_eq!(futures_util::future::select_all(refusals).await.0, "503");
    web.call("factor", json!({"n": 91})).await.is(200);

    let last = slow.last_mut().unwrap();
    last.write_all(br#"{"n":4}}"#).await.unwrap();
    assert_eq!(status(last).await, "200");
}

#[tokio::test]
async fn a_full_queue_is_a_503() {
    let flags = ["--max-queued", "1", "--submit-buffer", "1MiB"];
    let cluster = Cluster::builder()
        .flags("distributor", &flags)
        .start()
        .await;
    let web = cluster.add_gateway("gateway", EXAMPLES, &[]).await;
    let request = json!({"inputs": {"text": "a".repeat(60_000)}});
    let refusal = until_some("the queue to fill", async || {
        let prefer = [("prefer", "respond-async")];
        Some(web.execute("sort", request.clone(), &prefer).await).filter(|a| a.status != 201)
    });
    refusal.await.is(503).says("full");
    web.execute("sort", request, &[]).await.is(503).says("full");
}

#[tokio::test]
async fn only_the_log_says_where_the_cluster_is() {
    let (cluster, web) = start(1, &[]).await;
    let id = web.start("factor", json!({"inputs": {"n": 4}})).await;
    cluster.kill("distributor");
    let answer = web.get(&format!("/jobs/{id}")).await.is(503);
    assert!(!answer.text().contains("127.0.0.1"), "{answer:?}");
    let gateway = cluster.process("gateway");
    gateway
        .until_it_says("no answer from the distributor")
        .await;
}

#[tokio::test]
async fn without_nats_it_answers_503_and_then_recovers() {
    let (cluster, web) = start(1, &[]).await;
    cluster.kill("nats");
    until("the gateway to notice", async || {
        web.get("/healthz").await.status == 503
    })
    .await;
    web.call("factor", json!({"n": 4}))
        .await
        .is(503)
        .says("NATS");
    web.get("/jobs").await.is(503);

    cluster.restart("gateway");
    cluster
        .process("gateway")
        .until_it_says("waiting for NATS")
        .await;
    let web = Web::on(web.port);
    web.call("factor", json!({"n": 4})).await.is(503);
    web.get("/processes").await.is(200);
    web.get("/metrics")
        .await
        .is(200)
        .says("up{part=\"nats\"} 0");
    cluster.restart("nats");
    web.until_healthy().await;
    until("a call to succeed", async || {
        web.call("factor", json!({"n": 4})).await.status == 200
    })
    .await;
}

#[tokio::test]
async fn a_gateway_that_is_told_to_stop_answers_its_callers_first() {
    let cluster = Cluster::start(1).await;
    let latch = cluster.latch("latch");
    let web = cluster
        .add_gateway("gateway", &with_latched(&latch), &[])
        .await;
    let mut caller = begin(&web, "latched", 2, "{}").await;
    latch.reached(1).await;
    cluster.process("gateway").signal(Signal::TERM);
    until("its port to close", async || {
        TcpStream::connect(web.address()).await.is_err()
    })
    .await;
    latch.open();
    assert_eq!(status(&mut caller).await, "200");
    cluster.process("gateway").wait().await.code(0);
}

#[tokio::test]
async fn a_call_that_lasts_longer_than_a_supervisor_waits_is_still_answered() {
    let cluster = Cluster::start(1).await;
    let services = "services.long.command = ['sleep', '11']";
    let web = cluster.add_gateway("gateway", services, &[]).await;
    let mut caller = begin(&web, "long", 2, "{}").await;
    // Its connection may not even have been taken from the kernel yet.
    cluster.process("gateway").signal(Signal::TERM);
    assert_eq!(status(&mut caller).await, "200");
    cluster.process("gateway").wait().await.code(0);
}
