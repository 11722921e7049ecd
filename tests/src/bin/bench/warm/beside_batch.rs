//! A trickle of calls to MiniLM, on an idle cluster and on one that a batch keeps full.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::future::join_all;
use plimsoll_protocol::JobChange;
use plimsoll_tests::{Web, until};
use tokio::time::{Instant, sleep, sleep_until};

use super::{embedding_gateway, inputs};
use crate::{
    figures::{Spread, at_least, at_most},
    mixed::program,
    peers::default_node,
    traffic::{job, submit},
};

pub(crate) const ROUNDS: usize = 3;
const JOBS: usize = 2000;
const JOB_SECONDS: f64 = 20.0;
const CALL_EVERY: Duration = Duration::from_millis(100);
/// A turn must be shorter than a job: see [`Progress`].
const CALLS_PER_TURN: u32 = 100;
const TURN_WITHOUT_CALLS: Duration = Duration::from_secs(3);
/// For the batch to fill the node.
const RAMP: Duration = Duration::from_secs(3);

pub(crate) async fn run(rounds: usize) -> bool {
    let cluster = default_node().await;
    let web = embedding_gateway(&cluster).await;
    web.call("embed", inputs()).await.is(200);
    // The idle cluster is measured before the batch and after it, since the machine's speed drifts.
    let mut idle = vec![calls(&web).await];

    let compute = program(&cluster.path(""), "compute");
    let mut long = job(&[&compute, &format!("compute={JOB_SECONDS}")]);
    long.kind = Some("batch".into());
    submit(&cluster, &long, JOBS).await;
    let compute = fs::canonicalize(compute).unwrap();
    let running = || cpu_seconds_of(&compute).len();
    until("the batch to start", async || running() > 0).await;
    sleep(RAMP).await;
    let (mut alone, mut shared, mut beside) = (Spread::default(), Spread::default(), Vec::new());
    for _ in 0..rounds {
        let progress = Progress::from_now(&compute);
        sleep(TURN_WITHOUT_CALLS).await;
        alone.add(progress.cpus());
        let progress = Progress::from_now(&compute);
        beside.push(calls(&web).await);
        shared.add(progress.cpus());
    }
    let changes = cluster.job_events().await.into_iter().map(|e| e.change);
    let restarts = changes.filter(|change| match change {
        JobChange::Requeued(_) => true,
        JobChange::Finished(done) => done.exit_code != Some(0),
        _ => false,
    });
    let restarts = restarts.count();

    cluster.client().cancel_kind("batch").await.unwrap();
    until("the batch to end", async || running() == 0).await;
    idle.push(calls(&web).await);

    let (idle, beside) = (summary("idle", &idle), summary("beside the batch", &beside));
    println!("the batch computes on {alone:.2} CPUs alone, and on {shared:.2} beside the calls");
    let over_idle = |share| beside.quantile(share) / idle.quantile(share);
    let kept = shared.median() / alone.median();
    at_most("median, over that when idle", over_idle(0.5), 1.5)
        & at_most("99th percentile, over that when idle", over_idle(0.99), 5.0)
        & at_most("batch jobs requeued or failed", restarts as f64, 0.0)
        & at_least("share of its rate that the batch keeps", kept, 0.8)
}

/// One turn's times in milliseconds. Unlike `wrk`, it sends each call on time whether or not the
/// last was answered, so a stall counts against every call that it holds up.
async fn calls(web: &Web) -> Vec<f64> {
    let (began, mut random) = (Instant::now(), fastrand::Rng::with_seed(0));
    let times = (0..CALLS_PER_TURN).map(|number| {
        // Uneven, so that the calls do not fall in step with one of the cluster's timers.
        let due = began + CALL_EVERY.mul_f64(f64::from(number) + random.f64() / 2.0);
        async move {
            sleep_until(due).await;
            let sent = Instant::now();
            web.call("embed", inputs()).await.is(200);
            sent.elapsed().as_secs_f64() * 1e3
        }
    });
    join_all(times).await
}

/// Prints the times of some turns, and pools them.
fn summary(what: &str, turns: &[Vec<f64>]) -> Spread {
    let median = |turn: &Vec<f64>| Spread::from_iter(turn.iter().copied()).median();
    let medians: Spread = turns.iter().map(median).collect();
    let all = Spread::from_iter(turns.concat());
    let [least, most] = [0.0, 1.0].map(|share| medians.quantile(share));
    println!(
        "{what}: a median of {:.2} ms ({least:.2} to {most:.2} by turn), \
         and a 99th percentile of {:.2} ms",
        all.median(),
        all.quantile(0.99)
    );
    all
}

/// The batch's work as the kernel counts it, over a time in which no job can both start and end.
struct Progress {
    program: PathBuf,
    since: Instant,
    before: BTreeMap<PathBuf, f64>,
}

impl Progress {
    fn from_now(program: &Path) -> Self {
        Self {
            program: program.into(),
            since: Instant::now(),
            before: cpu_seconds_of(program),
        }
    }

    /// CPU seconds a second.
    fn cpus(self) -> f64 {
        let now = cpu_seconds_of(&self.program);
        let ended = self.before.keys().filter(|job| !now.contains_key(*job));
        let done = now.values().sum::<f64>() + ended.count() as f64 * JOB_SECONDS;
        (done - self.before.values().sum::<f64>()) / self.since.elapsed().as_secs_f64()
    }
}

/// For each process that runs a program of one thread.
fn cpu_seconds_of(program: &Path) -> BTreeMap<PathBuf, f64> {
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|e| e.path());
    processes
        .filter(|process| fs::read_link(process.join("exe")).is_ok_and(|exe| exe == program))
        .filter_map(|process| {
            let stat = fs::read_to_string(process.join("schedstat")).ok()?;
            Some((process, stat.split(' ').next()?.parse::<f64>().ok()? / 1e9))
        })
        .collect()
}
