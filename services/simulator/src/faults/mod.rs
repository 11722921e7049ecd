//! `sim faults`: the logic of every service under faults, in virtual time, from one seed.
//!
//! A [`Plan`] is drawn, a [`World`] plays it with the production logic in its `parts`, and the
//! checker watches every step. Then the faults end, and everything must finish.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod agenda;
mod bundles;
mod chance;
mod check;
mod clock;
mod jetstream;
mod jobs_stream;
mod line;
mod message;
mod owners;
mod parts;
mod plan;
mod program;
mod serving;
mod tally;
#[cfg(test)]
mod tests;
mod trace;
mod workload;
mod world;

use std::{
    cell::Cell,
    io::{self, Write},
    num::NonZero,
    panic,
    process::ExitCode,
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

use fastrand::Rng;
use serde::Serialize;

use self::{
    plan::Plan,
    tally::{Digest, Tally},
    trace::Trace,
    world::World,
};
use crate::Error;

/// The rest are only counted.
const MAX_LISTED: usize = 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The first run's seed; each further run takes the next
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many clusters to simulate
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
    /// Tell what happens in one run, on standard error
    #[arg(long, conflicts_with = "runs")]
    trace: bool,
}

#[derive(Debug, Default, PartialEq)]
struct Summary {
    runs: u64,
    violations: u64,
    /// Those of the lowest seeds.
    failures: Vec<Failure>,
    tally: Tally,
    digest: Digest,
}

#[derive(Debug, PartialEq, Serialize)]
struct Failure {
    seed: u64,
    seconds: f64,
    invariant: &'static str,
    detail: String,
    replay: String,
}

impl Summary {
    fn merge(mut self, other: Self) -> Self {
        self.runs += other.runs;
        self.violations += other.violations;
        self.failures.extend(other.failures);
        self.failures.sort_by_key(|failure| failure.seed);
        self.failures.truncate(MAX_LISTED);
        self.tally.add(&other.tally);
        self.digest.merge(other.digest);
        self
    }

    fn faults(&self) -> u64 {
        self.tally.faults().iter().map(|(_, count)| count).sum()
    }
}

thread_local! {
    /// What this thread is running, should the logic panic.
    static SEED: Cell<Option<u64>> = const { Cell::new(None) };
}

pub(crate) fn run(args: &Args, json: bool, out: &mut impl Write) -> Result<ExitCode, Error> {
    let report_panic = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report_panic(info);
        SEED.get()
            .inspect(|seed| eprintln!("to replay: {}", replay(*seed)));
    }));
    let summary = match args.trace {
        true => simulate(args.seed, Trace::to(&mut io::stderr().lock())),
        false => simulate_all(args.seed, args.runs),
    };
    if json {
        let report = serde_json::json!({
            "runs": summary.runs,
            "violations": summary.violations,
            "faults": summary.faults(),
            "digest": summary.digest.to_string(),
            "counts": summary.tally,
            "failures": summary.failures,
        });
        crate::write_json(out, &report)?;
    } else {
        print(&summary, out).map_err(Error::Output)?;
    }
    Ok(if summary.violations == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn replay(seed: u64) -> String {
    format!("plimsoll sim faults --seed {seed} --trace")
}

fn simulate(seed: u64, trace: Trace) -> Summary {
    SEED.set(Some(seed));
    let mut rng = Rng::with_seed(seed);
    let mut world = World::new(Plan::draw(&mut rng), rng, trace);
    let failure = world.run().err().map(|violation| Failure {
        seed,
        seconds: world.now().as_secs_f64(),
        invariant: violation.invariant,
        detail: violation.detail,
        replay: replay(seed),
    });
    world.tally.simulated_seconds = world.now().as_secs();
    Summary {
        runs: 1,
        violations: failure.is_some().into(),
        failures: failure.into_iter().collect(),
        tally: world.tally,
        digest: world.digest,
    }
}

/// Shares the runs among the cores. Each run is on one thread, so the result is always the same.
fn simulate_all(first: u64, runs: u64) -> Summary {
    let next = AtomicU64::new(0);
    let work = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let seeds = numbers
            .take_while(|n| *n < runs)
            .map(|n| first.wrapping_add(n));
        seeds
            .map(|seed| simulate(seed, Trace::default()))
            .fold(Summary::default(), Summary::merge)
    };
    thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        let results = workers.into_iter().map(|worker| {
            worker
                .join()
                .unwrap_or_else(|cause| panic::resume_unwind(cause))
        });
        results.fold(Summary::default(), Summary::merge)
    })
}

fn print(summary: &Summary, out: &mut impl Write) -> io::Result<()> {
    for Failure {
        seed,
        seconds,
        invariant,
        detail,
        replay,
    } in &summary.failures
    {
        writeln!(
            out,
            "seed {seed} broke \"{invariant}\" at {seconds:.6} s: {detail}"
        )?;
        writeln!(out, "  to replay: {replay}")?;
    }
    let Summary {
        runs,
        violations,
        tally,
        digest,
        ..
    } = summary;
    let Tally {
        jobs,
        calls,
        workers,
        setups,
        steps,
        simulated_seconds,
        takeovers,
        dropped,
        repeated,
        delayed,
        late_writes,
        ..
    } = tally;
    let faults = tally
        .faults()
        .map(|(name, count)| format!("{count} {name}"));
    writeln!(
        out,
        "runs        {runs}: {jobs} jobs, {calls} calls, {workers} workers, {setups} setups, {takeovers} takeovers, {steps} steps, {simulated_seconds} s simulated"
    )?;
    writeln!(
        out,
        "faults      {}: {}",
        summary.faults(),
        faults.join(", ")
    )?;
    writeln!(
        out,
        "messages    {dropped} dropped, {repeated} repeated, {delayed} delayed, {late_writes} writes landed after their timeout"
    )?;
    writeln!(out, "violations  {violations}")?;
    writeln!(out, "digest      {digest}")
}
