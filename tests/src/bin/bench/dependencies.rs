//! What one client's chain or fan-in costs another client's plain jobs.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use plimsoll_protocol::{JobId, JobSpec};
use plimsoll_tests::{Cluster, until};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    figures::{Spread, at_most},
    meters::peak_mib,
    traffic::job,
};

const CHAIN: usize = 5000;
const SOURCES: usize = 10_000;
const FOLLOWERS: usize = 1000;
const FILE: &str = "jobs.jsonl";
const BETWEEN_PROBES: Duration = Duration::from_millis(20);

fn id(number: usize) -> JobId {
    format!("s{number}").parse().unwrap()
}

/// A job that waits for ever, since no node has its label.
fn waiting(name: Option<usize>, after: impl Iterator<Item = usize>) -> JobSpec {
    let mut job = job(&["true"]);
    job.requires.insert("absent".into(), "yes".into());
    (job.id, job.after) = (name.map(id), after.map(id).collect());
    job
}

fn write(cluster: &Cluster, jobs: impl Iterator<Item = JobSpec>) {
    let lines: String = jobs.map(|job| json!(job).to_string() + "\n").collect();
    std::fs::write(cluster.path(FILE), lines).unwrap();
}

/// Submits what [`write`] wrote, from a process of its own, and waits until so many jobs are queued.
async fn queue_up(cluster: &Cluster, total: usize) {
    let file = cluster.path(FILE);
    cluster
        .cli(&["submit", "--file", file.to_str().unwrap()])
        .await
        .code(0);
    let has_all = async || cluster.client().status().await.unwrap().queued >= total as u64;
    until("all jobs to be queued", has_all).await;
}

/// Runs plain jobs, one after another, for as long as `load` is being taken in.
async fn probe(what: &str, cluster: &Cluster, load: impl Future<Output = ()>) -> bool {
    let (mut seconds, is_over) = (Spread::default(), Cell::new(false));
    let probes = async {
        while !is_over.get() {
            sleep(BETWEEN_PROBES).await;
            let began = Instant::now();
            let id = cluster.submit(json!({"command": ["true"]})).await;
            cluster.query("job.wait", json!({"id": id})).await;
            seconds.add(began.elapsed().as_secs_f64());
        }
    };
    tokio::join!(probes, async {
        load.await;
        is_over.set(true);
    });
    let mib = peak_mib(cluster.process("distributor").pid());
    println!(
        "beside {what}, a plain job takes {seconds:.3} s; the distributor peaks at {mib:.0} MiB"
    );
    at_most("seconds for the slowest", seconds.quantile(1.0), 0.1)
}

pub(crate) async fn run() -> bool {
    let cluster = Cluster::start(1).await;
    cluster.run(json!({"command": ["true"]})).await;
    write(
        &cluster,
        (0..CHAIN).map(|n| waiting(Some(n), n.checked_sub(1).into_iter())),
    );
    let chain_met = probe("a chain", &cluster, queue_up(&cluster, CHAIN)).await;

    let cluster = Cluster::start(1).await;
    cluster.run(json!({"command": ["true"]})).await;
    write(&cluster, (0..SOURCES).map(|n| waiting(Some(n), 0..0)));
    queue_up(&cluster, SOURCES).await;
    write(
        &cluster,
        std::iter::repeat_n(waiting(None, 0..SOURCES), FOLLOWERS),
    );
    let load = queue_up(&cluster, SOURCES + FOLLOWERS);
    chain_met & probe("a fan-in", &cluster, load).await
}
