//! A Nextflow trace as a Snakefile: the plug-in's default, against its declared memory obeyed.
//!
//! The node stands for one of 32 CPUs and 64 GiB, which holds rnaseq's largest declaration, 50 GiB.
//! Both turns have the same jobs, and what a job declares is scaled as what it uses.
//! The Snakemake that starts in each job is not scaled, and so weighs more than it would in life.

use std::{
    collections::BTreeSet,
    env, fs,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use plimsoll_protocol::{FinalState, JobChange};
use plimsoll_tests::{Cluster, Process};

use crate::{figures::at_least, mixed::program, peers::python, tether::Tethered};

const TRACE: &str = "NEXTFLOW_TRACE";
const TARGET: f64 = 2.0;
/// What the trace's figures are divided by.
const TIME_SCALE: u32 = 4;
const MEMORY_SCALE: u32 = 16;
const CPU_SCALE: u32 = 16;
const NODE_GIB: u32 = 64 / MEMORY_SCALE;
const NODE_CPUS: u32 = 32 / CPU_SCALE;
/// For one turn. The slower takes about ten minutes on two idle cores.
const PATIENCE: Duration = Duration::from_secs(3600);

pub(crate) async fn run() -> bool {
    let Some(trace) = env::var_os(TRACE).filter(|path| !path.is_empty()) else {
        println!("Skipped: {TRACE} does not name a Nextflow trace.");
        return true;
    };
    let folder = tempfile::tempdir().unwrap();
    let mut generator = Command::new(python());
    generator.args(["-c", include_str!("snakefile.py")]);
    generator.arg(trace).arg(program(folder.path(), "work"));
    generator.args([TIME_SCALE, MEMORY_SCALE, CPU_SCALE].map(|scale| scale.to_string()));
    let snakefile = folder.path().join("Snakefile");
    let text = Process::spawn(generator).wait().await.code(0).stdout;
    fs::write(&snakefile, text).unwrap();
    println!(
        "time / {TIME_SCALE}, memory / {MEMORY_SCALE} and CPU use / {CPU_SCALE}, \
         on a node of {NODE_CPUS} CPUs and {NODE_GIB} GiB"
    );
    let guessed = turn("as a first guess", &snakefile, &[]).await;
    let obeyed = turn("obeyed", &snakefile, &["--plimsoll-obey-memory"]).await;
    at_least("times as fast", obeyed.div_duration_f64(guessed), TARGET)
}

/// Snakemake's whole run, on a new cluster that has learned nothing.
async fn turn(name: &str, snakefile: &Path, flags: &[&str]) -> Duration {
    let (cpus, memory) = (
        format!("--cpus={NODE_CPUS}"),
        format!("--memory={NODE_GIB}GiB"),
    );
    let cluster = Cluster::builder().nodes(1).flags("n1", &[&cpus, &memory]);
    let (cluster, home) = (cluster.start().await, tempfile::tempdir().unwrap());
    let began = Instant::now();
    let running = Tethered::python(|command| {
        command.args(["-m", "snakemake", "--executor=plimsoll", "--jobs=unlimited"]);
        command.arg("--snakefile").arg(snakefile).args(flags);
        command.current_dir(&home).env("HOME", home.path());
        command.env("NATS_URL", cluster.url());
    });
    while running.process.status().is_none() {
        let is_in_time = began.elapsed() < PATIENCE;
        assert!(is_in_time, "{}", running.process.stderr());
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let time = began.elapsed();
    running.process.wait().await.code(0);

    let (mut kinds, mut jobs, mut requeued) = (BTreeSet::new(), 0, 0);
    for event in cluster.job_events().await {
        match event.change {
            JobChange::Finished(done) if done.state == FinalState::Succeeded => {
                kinds.insert(done.kind);
                jobs += 1;
            }
            JobChange::Requeued { .. } => requeued += 1,
            _ => {}
        }
    }
    let rules = kinds.len();
    println!(
        "declared memory {name}: {time:.0?} for {jobs} jobs of {rules} rules, {requeued} requeued"
    );
    time
}
