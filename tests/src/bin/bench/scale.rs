//! What a long queue and many nodes cost, with pretend jobs on a swarm.

use std::time::{Duration, Instant};

use plimsoll_bus::Store;
use plimsoll_tests::{Cluster, until};
use serde_json::json;

use crate::{
    figures::{Spread, at_most},
    meters::{cpu_seconds, peak_mib, resident_mib},
    swarm::{pretend_job, start_swarm, swarm},
    traffic::{Results, submit},
};

/// Jobs that finish before the measurement begins.
const WARM_UP: usize = 2000;

/// Microseconds a job: of the distributor's CPU, and of the whole machine's time.
#[derive(Default)]
struct Cost {
    cpu: Spread,
    wall: Spread,
}

impl Cost {
    async fn add(&mut self, cluster: &Cluster, jobs: usize, work: impl Future) {
        let distributor = cluster.process("distributor").pid();
        let (cpu, began) = (cpu_seconds(distributor), Instant::now());
        work.await;
        let per_job = 1e6 / jobs as f64;
        self.cpu.add((cpu_seconds(distributor) - cpu) * per_job);
        self.wall.add(began.elapsed().as_secs_f64() * per_job);
    }
}

fn compare(what: &str, sizes: [usize; 2], costs: &[Cost; 2]) -> bool {
    for (size, Cost { cpu, wall }) in sizes.iter().zip(costs) {
        println!("{size} {what}: µs a job {wall}, of which the distributor's CPU {cpu}");
    }
    let [small, large] = costs;
    at_most(
        "time, ratio",
        large.wall.median() / small.wall.median(),
        1.3,
    ) & at_most("CPU, ratio", large.cpu.median() / small.cpu.median(), 1.3)
}

async fn queue_up(cluster: &Cluster, more: usize) {
    let queued = async || cluster.client().status().await.unwrap().queued as usize;
    let wanted = queued().await + more;
    submit(cluster, &pretend_job(0.0), more).await;
    while queued().await < wanted {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// The whole queue is worked off. Over a part of it, jobs that are assigned ahead would be paid
/// for and not counted.
pub(crate) async fn long_queue() -> bool {
    let (lengths, mut costs) = ([10_000, 100_000], <[Cost; 2]>::default());
    for _ in 0..3 {
        for (length, cost) in lengths.into_iter().zip(&mut costs) {
            let cluster = Cluster::start(0).await;
            queue_up(&cluster, length + 1).await;
            let mut results = Results::listen(&cluster).await;
            let _swarm = start_swarm(&cluster, 10);
            results.take(1).await;
            cost.add(&cluster, length, results.take(length)).await;
        }
    }
    compare("waiting", lengths, &costs)
}

pub(crate) async fn many_nodes() -> bool {
    const JOBS: usize = 30_000;
    let (counts, mut costs) = ([100, 1000], <[Cost; 2]>::default());
    for _ in 0..3 {
        for (count, cost) in counts.into_iter().zip(&mut costs) {
            let cluster = Cluster::start(0).await;
            let _swarm = swarm(&cluster, count).await;
            let (mut results, job) = (Results::listen(&cluster).await, pretend_job(0.05));
            results.rate(&cluster, &job, WARM_UP).await;
            let work = results.rate(&cluster, &job, JOBS);
            cost.add(&cluster, JOBS, work).await;
            println!("{} of {count} nodes ran jobs", results.nodes.len());
        }
    }
    compare("nodes", counts, &costs)
}

/// A thousand nodes are kept busy for five minutes, with jobs always waiting.
pub(crate) async fn liveness() -> bool {
    const STEP: usize = 1000;
    let cluster = Cluster::start(0).await;
    let _swarm = swarm(&cluster, 1000).await;
    let (mut results, job) = (Results::listen(&cluster).await, pretend_job(2.0));
    submit(&cluster, &job, 20_000).await;
    let (began, mut jobs) = (Instant::now(), 0);
    while began.elapsed() < Duration::from_secs(300) {
        results.rate(&cluster, &job, STEP).await;
        jobs += STEP;
    }
    let rate = jobs as f64 / began.elapsed().as_secs_f64();
    println!(
        "{jobs} jobs on {} nodes, {rate:.0} a second",
        results.nodes.len()
    );
    let events = cluster.node_events().await;
    let left = events.iter().filter(|e| e.event_type() == "left").count();
    at_most("false `left` events", left as f64, 0.0)
}

async fn restart_seconds(cluster: &Cluster) -> f64 {
    cluster.terminate("distributor").await;
    let began = Instant::now();
    cluster.restart("distributor");
    let distributor = cluster.process("distributor");
    distributor.until_it_says("recovered").await;
    began.elapsed().as_secs_f64()
}

/// A million jobs wait while there is no node. Then they all run.
pub(crate) async fn million() -> bool {
    const QUARTER: usize = 250_000;
    let cluster = Cluster::start(0).await;
    let distributor = || cluster.process("distributor").pid();
    let (mut peak, mut restarts) = (0.0_f64, Vec::new());
    for quarters in 1..=4 {
        queue_up(&cluster, QUARTER).await;
        peak = peak.max(peak_mib(distributor()));
        let (jobs, mut seconds) = (quarters * QUARTER, Spread::default());
        for _ in 0..3 {
            seconds.add(restart_seconds(&cluster).await);
            peak = peak.max(peak_mib(distributor()));
        }
        println!("{jobs} waiting: restart in {seconds:.1} s");
        restarts.push(seconds.median() / jobs as f64);
    }
    for (query, request) in [
        ("status", json!({})),
        ("job.get", json!({"id": "j999999"})),
        ("jobs.list", json!({"state": "queued"})),
    ] {
        let began = Instant::now();
        let reply = cluster.query(query, request).await;
        assert!(reply["error"].is_null(), "{reply}");
        println!("{query} answers in {:.1?}", began.elapsed());
    }
    let (cpu, watched) = (cpu_seconds(distributor()), Duration::from_secs(5));
    tokio::time::sleep(watched).await;
    let idle = 100.0 * (cpu_seconds(distributor()) - cpu) / watched.as_secs_f64();
    let nats = cluster.process("nats").pid();
    println!("NATS uses {:.0} MiB", resident_mib(nats));

    let mut results = Results::listen(&cluster).await;
    let (_swarm, mut memory) = (start_swarm(&cluster, 10), Vec::new());
    for quarters in 1..=4 {
        let began = Instant::now();
        results.take(QUARTER).await;
        let rate = QUARTER as f64 / began.elapsed().as_secs_f64();
        let (ours, nats) = (resident_mib(distributor()), resident_mib(nats));
        let jobs = quarters * QUARTER;
        println!("{jobs} finished, {rate:.0} a second: distributor {ours:.0} MiB, NATS {nats:.0}");
        memory.push(ours);
    }
    let jetstream = async_nats::jetstream::new(cluster.nats().clone());
    let entries = async || {
        let bucket = jetstream.get_stream(Store::Queue.stream(&cluster.namespace()));
        bucket.await.unwrap().cached_info().state.messages
    };
    until("the bucket to empty", async || entries().await < 10).await;
    println!("entries left in the bucket: {}", entries().await);
    at_most("peak MiB", peak.max(peak_mib(distributor())), 400.0)
        & at_most("% of a CPU while they wait", idle, 1.0)
        & at_most(
            "restart a job, last over first",
            restarts[3] / restarts[0],
            1.3,
        )
        & at_most("memory, last over first", memory[3] / memory[0], 1.1)
}
