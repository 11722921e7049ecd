//! What HTTP costs: the same callers and jobs, through a gateway and straight to NATS.

use std::{cell::Cell, time::Instant};

use futures_util::future::join_all;
use plimsoll_tests::{Cluster, Web, until};
use serde_json::json;

use crate::{
    figures::{Spread, at_least, at_most},
    meters::{cpu_seconds, peak_mib},
    traffic::job,
};

const CALLERS: usize = 200;
const JOBS: usize = 8000;
const ROUNDS: usize = 7;
const SERVICES: &str = include_str!("../../../../examples/services.toml");
const FACTORS: &[u8] = b"91: 7 13\n";

pub(crate) async fn run() -> bool {
    let cluster = Cluster::start(1).await;
    let web = with_key(&cluster, SERVICES, &[]).await;
    let (pid, failed) = (cluster.process("gateway").pid(), Cell::new(0));
    let [mut direct, mut served, mut ratio, mut latency] = [(); 4].map(|()| Spread::default());
    // The first round teaches the distributor what the jobs need, and opens the connections.
    through_nats(&cluster).await;
    through_http(&web, &failed).await;
    let before = cpu_seconds(pid);
    for _ in 0..ROUNDS {
        let (nats, (http, slow)) = (
            through_nats(&cluster).await,
            through_http(&web, &failed).await,
        );
        direct.add(nats);
        served.add(http);
        ratio.add(http / nats);
        latency.add(slow);
    }
    let cost = (cpu_seconds(pid) - before) / (ROUNDS * JOBS) as f64 * 1e6;
    println!("{CALLERS} callers, {ROUNDS} rounds of {JOBS} jobs of `factor 91`");
    println!("straight to NATS: {direct} jobs a second");
    println!("through the gateway: {served} jobs a second, with a 99th percentile of {latency} ms");
    println!(
        "the gateway: {cost:.0} µs of CPU a call, {:.0} MiB at most",
        peak_mib(pid)
    );
    println!("ratio in each round: {ratio:.2}");
    at_most("failed requests", f64::from(failed.get()), 0.0)
        & at_least("gateway over NATS", ratio.median(), 0.8)
}

/// Starts a gateway that has a token, and gives a caller with a key.
pub(crate) async fn with_key(cluster: &Cluster, services: &str, flags: &[&str]) -> Web {
    let key = cluster.add_key("caller").await;
    let token = cluster.path("token");
    std::fs::write(&token, format!("{:032x}", fastrand::u128(..))).unwrap();
    let flag = format!("--http-token-file={}", token.display());
    let mut web = cluster
        .add_gateway("gateway", services, &[flags, &[&flag]].concat())
        .await;
    web.authorization = Some(key);
    let is_known = async || web.get("/processes").await.status == 200;
    until("the gateway to know the key", is_known).await;
    web
}

/// The cheapest way that there is: jobs without ids, and one listener for all their ends.
async fn through_nats(cluster: &Cluster) -> f64 {
    let (client, mut job) = (cluster.client(), job(&["factor", "--", "91"]));
    job.timeout = Some("30s".parse().unwrap());
    let mut waiter = client.waiter().await.unwrap();
    let mut submits = futures_util::stream::FuturesUnordered::new();
    let (began, mut sent, mut ended) = (Instant::now(), 0, 0);
    while ended < JOBS {
        while sent < JOBS && sent - ended < CALLERS {
            submits.push(client.submit(&job));
            sent += 1;
        }
        tokio::select! {
            biased;
            Some(id) = futures_util::StreamExt::next(&mut submits) => waiter.add_new(id.unwrap()),
            Some((_, job)) = waiter.next() => {
                assert!(job.unwrap().succeeded());
                ended += 1;
            }
        }
    }
    JOBS as f64 / began.elapsed().as_secs_f64()
}

/// Jobs a second, and the 99th percentile of a call in milliseconds.
async fn through_http(web: &Web, failed: &Cell<u32>) -> (f64, f64) {
    let (began, left) = (Instant::now(), Cell::new(JOBS));
    let caller = async || {
        let mut times = Vec::new();
        while left.get() > 0 {
            left.set(left.get() - 1);
            let sent = Instant::now();
            let answer = web.call("factor", json!({"n": 91})).await;
            failed.set(failed.get() + u32::from(answer.status != 200 || answer.body != FACTORS));
            times.push(sent.elapsed().as_secs_f64() * 1e3);
        }
        times
    };
    let times = join_all((0..CALLERS).map(|_| caller())).await;
    let rate = JOBS as f64 / began.elapsed().as_secs_f64();
    (rate, Spread::from_iter(times.concat()).quantile(0.99))
}
