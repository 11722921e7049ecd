//! `plimsoll.Executor` against Ray, Celery, Dask and `ProcessPoolExecutor`.
//!
//! Each turn starts its system anew and ends it, so that none idles beside another.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use plimsoll_protocol::{FinalState, JobChange};
use plimsoll_tests::{Cluster, Port};

use crate::{
    figures::{Spread, at_least, at_most},
    peers::default_node,
    tether::Tethered,
};

pub(crate) const ROUNDS: usize = 3;
const PEERS: [&str; 4] = ["Ray", "Celery", "Dask", "ProcessPoolExecutor"];
/// Submits that begin each turn of `submit` and `latency`, and are not timed.
const WARM_UP: usize = 200;
const SUBMITS: usize = 20_000;
const LONE_SUBMITS: usize = 200;
const MAPPED: usize = 200_000;
const SECONDS_PER_CALL: f64 = 20e-6;
/// Each result of the map is 64 bits that do not compress.
const RESULT_BYTES: usize = 8;
const CHUNKSIZES: [usize; 3] = [300, 2_000, 10_000];
/// For one turn. The slowest takes about a minute on two idle cores.
const PATIENCE: Duration = Duration::from_secs(600);

pub(crate) fn check_redis_installed() -> Result<()> {
    let tried = Command::new("redis-server").arg("--version").output();
    tried.context("Celery needs redis-server: on Debian, `apt install redis-server`")?;
    Ok(())
}

pub(crate) async fn submit(rounds: usize) -> bool {
    let rate = |seconds| SUBMITS as f64 / seconds;
    let (ours, theirs) = in_turns("submit", SUBMITS, rounds, rate).await;
    println!("Plimsoll: {ours} calls a second");
    for (name, rates) in PEERS.iter().zip(&theirs) {
        println!("{name}: {rates} calls a second");
    }
    let [ray, celery, dask, _] = theirs.map(|rates| ours.median() / rates.median());
    at_least("Plimsoll over Ray", ray, 2.0)
        & at_least("over Celery", celery, 5.0)
        & at_least("over Dask", dask, 5.0)
}

pub(crate) async fn latency(rounds: usize) -> bool {
    let (ours, theirs) = in_turns("latency", LONE_SUBMITS, rounds, |seconds| seconds * 1e3).await;
    println!("Plimsoll: a median of {ours:.2} ms");
    for (name, times) in PEERS.iter().zip(&theirs) {
        println!("{name}: a median of {times:.2} ms");
    }
    let [ray, ..] = theirs;
    at_most("Plimsoll over Ray", ours.median() / ray.median(), 1.0)
}

/// Plimsoll's figures and each peer's: one for each turn, from the median of its times.
async fn in_turns(
    benchmark: &str,
    calls: usize,
    rounds: usize,
    figure: impl Fn(f64) -> f64,
) -> (Spread, [Spread; PEERS.len()]) {
    let line = |system| format!("{benchmark} {system} {WARM_UP} {calls}");
    let figure = |times| figure(Spread::from_iter(times).median());
    let (mut ours, mut theirs) = (Spread::default(), PEERS.map(|_| Spread::default()));
    for _ in 0..rounds {
        let (times, Stored { jobs, .. }) = plimsoll_turn(&line("Plimsoll")).await;
        assert!(jobs >= WARM_UP + calls, "only {jobs} jobs were stored");
        ours.add(figure(times));
        for (peer, figures) in PEERS.iter().zip(&mut theirs) {
            figures.add(figure(turn(&line(peer), None).await));
        }
    }
    (ours, theirs)
}

/// A turn has two maps. The cold one is timed from before the executor is made, so it includes
/// the start of the workers. The warm one follows it on the same executor.
pub(crate) async fn map(rounds: usize) -> bool {
    let step = Spread::from_iter(turn("step", None).await).median();
    let line = format!("map {MAPPED} {:.0}", SECONDS_PER_CALL / step);
    let add = |both: &mut [Spread; 2], times: Vec<f64>| {
        std::iter::zip(both, times).for_each(|(spread, seconds)| spread.add(seconds));
    };
    let (mut ours, mut chunks) = (Default::default(), Spread::default());
    let mut pools = CHUNKSIZES.map(|_| Default::default());
    for _ in 0..rounds {
        let (times, Stored { jobs, bytes }) = plimsoll_turn(&line).await;
        // Plimsoll chooses how many chunks there are, so look for their results.
        let results = times.len() * MAPPED * RESULT_BYTES;
        assert!(bytes >= results, "{jobs} jobs stored only {bytes} bytes");
        chunks.add(jobs as f64);
        add(&mut ours, times);
        for (size, pool) in CHUNKSIZES.iter().zip(&mut pools) {
            add(pool, turn(&format!("{line} {size}"), None).await);
        }
    }
    println!("Plimsoll's two maps were {chunks} durable jobs");
    let mut met = true;
    for (index, state) in ["cold", "warm"].into_iter().enumerate() {
        println!("Plimsoll, {state}: {:.2} s", ours[index]);
        let mut best = f64::INFINITY;
        for (size, pool) in CHUNKSIZES.iter().zip(&pools) {
            let times = &pool[index];
            println!("ProcessPoolExecutor, chunksize {size}, {state}: {times:.2} s");
            best = best.min(times.median());
        }
        met &= at_most("Plimsoll over the best", ours[index].median() / best, 1.3);
    }
    met
}

/// The durable jobs that succeeded, by the event stream, and the length of their output.
#[derive(Default)]
struct Stored {
    jobs: usize,
    bytes: usize,
}

async fn plimsoll_turn(line: &str) -> (Vec<f64>, Stored) {
    let cluster = default_node().await;
    let times = turn(line, Some(&cluster)).await;
    let mut stored = Stored::default();
    for event in cluster.job_events().await {
        // A call, which is not durable, has no such event.
        if let JobChange::Finished(done) = event.change
            && done.state == FinalState::Succeeded
        {
            let files: u64 = done.outputs.iter().map(|file| file.bytes.0).sum();
            stored.jobs += 1;
            stored.bytes += (done.stdout.bytes + files) as usize;
        }
    }
    (times, stored)
}

/// Runs `executors.py` with these arguments, and gives its times.
async fn turn(line: &str, cluster: Option<&Cluster>) -> Vec<f64> {
    let (home, port) = (tempfile::tempdir().unwrap(), Port::free());
    let script = home.path().join("executors.py");
    std::fs::write(&script, include_str!("executors.py")).unwrap();
    let cores = std::thread::available_parallelism().unwrap();
    let running = Tethered::python(|command| {
        command.arg(&script).args(line.split(' '));
        command.current_dir(&home);
        command.envs(["HOME", "TMPDIR"].map(|name| (name, home.path())));
        command.env("CORES", cores.to_string());
        command.env("FREE_PORT", port.to_string());
        command.envs(cluster.map(|cluster| ("NATS_URL", cluster.url())));
    });
    let (process, began) = (&running.process, Instant::now());
    while process.status().is_none() {
        assert!(began.elapsed() < PATIENCE, "{line}: {}", process.stderr());
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let output = process.wait().await.code(0).stdout;
    let times = output.lines().last().unwrap_or_default();
    serde_json::from_str(times).unwrap_or_else(|cause| panic!("{cause}: {output}"))
}
