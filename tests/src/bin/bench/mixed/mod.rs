//! Mixed work on one small node: Plimsoll, told nothing, against a launcher that is told the truth.

mod launcher;
mod watch;

use std::{
    env, fs,
    path::Path,
    time::{Duration, Instant},
};

use futures_util::StreamExt;
use plimsoll_tests::{Cluster, within};
use serde_json::{Value, json};

use self::watch::Watch;
use crate::figures::{Spread, at_least, at_most};

const RUNS: u64 = 3;
const TARGET: f64 = 1.15;
const MIB: u64 = 1 << 20;
/// The node's, and the launcher's.
const CPUS: u32 = 2;
const MEMORY: u64 = 1024 * MIB;

#[derive(Clone)]
struct Job {
    command: Vec<String>,
    /// Only the launcher is told these. A job that mostly waits costs it no CPU at all.
    cpus: u32,
    memory: u64,
}

/// How long some jobs took, and the most memory that they used together.
struct Figures {
    time: Duration,
    peak: u64,
}

/// The `work` program under another name, which makes it a kind of its own.
pub(crate) fn program(folder: &Path, name: &str) -> String {
    let (work, path) = (env::current_exe().unwrap(), folder.join(name));
    fs::copy(work.with_file_name("work"), &path).expect("`work` is built beside the benchmarks");
    path.display().to_string()
}

fn workload(folder: &Path) -> Vec<Job> {
    let jobs = |count, command: &[&str], cpus, memory| {
        let command = command.iter().map(|word| word.to_string()).collect();
        let job = Job {
            command,
            cpus,
            memory,
        };
        vec![job; count]
    };
    let (large, compute) = (program(folder, "large"), program(folder, "compute"));
    [
        jobs(240, &["sleep", "1"], 0, MIB / 4),
        jobs(
            24,
            &[&large, "take=256", "sleep=1.5"],
            0,
            256 * MIB + MIB / 4,
        ),
        jobs(48, &[&compute, "compute=0.5"], 1, MIB / 4),
    ]
    .concat()
}

/// On a new cluster, which has learned nothing. From the first submit to the last `finished`.
async fn on_plimsoll(jobs: Vec<Value>, cpus: u32) -> Figures {
    let flags = [format!("--cpus={cpus}"), format!("--memory={MEMORY}")];
    let cluster = Cluster::builder().nodes(1);
    let cluster = cluster.flags("n1", &[&flags[0], &flags[1]]).start().await;
    let subject = format!("{}.events.job.*.finished", cluster.namespace());
    let mut events = cluster.subscribe(subject).await;
    let watch = Watch::descendants_of(cluster.process("n1").pid());
    let (start, count) = (Instant::now(), jobs.len());
    for job in jobs {
        let (subject, job) = (cluster.namespace().submit(), job.to_string());
        cluster.nats().publish(subject, job.into()).await.unwrap();
    }
    for _ in 0..count {
        let event = within("a job to finish", events.next()).await.unwrap();
        let event: Value = serde_json::from_slice(&event.payload).unwrap();
        assert_eq!(event["state"], "succeeded", "{event}");
    }
    Figures {
        time: start.elapsed(),
        peak: watch.peak(),
    }
}

impl std::fmt::Display for Figures {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.1?}, at most {} MiB", self.time, self.peak / MIB)
    }
}

pub(crate) async fn run() -> bool {
    let folder = tempfile::tempdir().unwrap();
    let mut jobs = workload(folder.path());
    let (mut ratios, mut peak) = (Spread::default(), 0);
    for seed in 0..RUNS {
        fastrand::Rng::with_seed(seed).shuffle(&mut jobs);
        let told = launcher::run(&jobs).await;
        let bare = jobs.iter().map(|job| json!({"command": job.command}));
        let ours = on_plimsoll(bare.collect(), CPUS).await;
        println!("launcher, told the needs: {told}; Plimsoll, told nothing: {ours}");
        ratios.add(ours.time.div_duration_f64(told.time));
        peak = peak.max(ours.peak);
    }
    at_most("times the launcher's time", ratios.median(), TARGET)
        & at_most("share of the memory", peak as f64 / MEMORY as f64, 1.0)
}

/// Jobs of one kind whose memory varies fifty-fold, with and without their `size`.
pub(crate) async fn run_sized() -> bool {
    let folder = tempfile::tempdir().unwrap();
    let varied = program(folder.path(), "varied");
    let mut sizes = [8, 8, 8, 8, 16, 16, 32, 64, 128, 400].repeat(10);
    let mut ratios = Spread::default();
    for seed in 0..RUNS {
        fastrand::Rng::with_seed(seed).shuffle(&mut sizes);
        let jobs = |give_size: bool| {
            let job = |size: &u64| {
                let mut job = json!({"command": [varied, format!("take={size}"), "sleep=1"]});
                if give_size {
                    job["size"] = json!(size);
                }
                job
            };
            sizes.iter().map(job).collect()
        };
        let without = on_plimsoll(jobs(false), CPUS).await;
        let with = on_plimsoll(jobs(true), CPUS).await;
        println!("without `size`: {without}; with it: {with}");
        ratios.add(without.time.div_duration_f64(with.time));
    }
    at_least("times as fast with `size`", ratios.median(), 1.0)
}
