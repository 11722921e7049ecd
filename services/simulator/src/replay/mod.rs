//! `sim replay`: a recorded workload on a cluster of any shape, in virtual time.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod arrivals;
mod cluster;
mod ledger;
mod machine;
mod node;
mod plot;
mod slots;
#[cfg(test)]
mod tests;
mod workload;

use std::{
    fmt, fs,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use plimsoll_protocol::{Seconds, Size};
use serde::Serialize;

pub use self::workload::Unreadable;
use self::{
    arrivals::Arrivals,
    ledger::{Ledger, Totals},
    workload::Workload,
};
use crate::Error;

/// Less is surely a size whose unit was forgotten.
const LEAST_MEMORY: Size = Size(1 << 20);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A Nextflow trace, or a WfFormat 1.5 file
    file: PathBuf,
    #[command(flatten)]
    shape: Shape,
    /// How jobs are placed
    #[arg(long, value_enum, default_value_t = Policy::Adaptive)]
    policy: Policy,
    /// Shuffles the order in which jobs arrive. One seed always gives the same figures
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Draw the use of CPUs and memory over time
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

/// A cluster of equal nodes.
#[derive(Debug, Clone, Copy, clap::Args, Serialize)]
struct Shape {
    /// How many nodes
    #[arg(long, value_name = "N", value_parser = node_count)]
    nodes: usize,
    /// Each node's CPUs
    #[arg(long, value_name = "C", value_parser = cpu_count)]
    cpus: f64,
    /// Each node's memory, such as 16GiB
    #[arg(long, value_name = "SIZE", value_parser = memory_size)]
    memory: Size,
}

impl Shape {
    fn memory(self) -> f64 {
        self.memory.0 as f64
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} × {} CPUs, {}", self.nodes, self.cpus, self.memory)
    }
}

fn node_count(text: &str) -> Result<usize, String> {
    let most = plimsoll_monitor::logic::MAX_NODES;
    let count = text.parse().ok().filter(|n| (1..=most).contains(n));
    count.ok_or_else(|| format!("expected a number from 1 to {most}"))
}

fn cpu_count(text: &str) -> Result<f64, &'static str> {
    let count = text.parse().ok().filter(|n| (0.1..=10_000.0).contains(n));
    count.ok_or("expected a number from 0.1 to 10000")
}

fn memory_size(text: &str) -> Result<Size, String> {
    match text.parse::<Size>() {
        Ok(size) if size >= LEAST_MEMORY => Ok(size),
        Ok(size) => Err(format!("that is only {size}; give a unit, as in 16GiB")),
        Err(cause) => Err(cause.to_string()),
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum Policy {
    /// Plimsoll, seeing only what its agents could have measured
    Adaptive,
    /// One job for each CPU, whatever it uses
    Slots,
    /// Plimsoll's placement, told each job's true needs
    Oracle,
}

#[derive(Debug, Serialize)]
struct Outcome {
    policy: Policy,
    seed: u64,
    #[serde(flatten)]
    shape: Shape,
    /// All that the file lists.
    jobs: usize,
    /// Those that need more memory than a node has.
    left_out: usize,
    /// Those that lack a measurement, and were given their kind's mean.
    filled_in: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    remarks: Vec<String>,
    #[serde(flatten)]
    totals: Totals,
}

fn replay(workload: &Workload, shape: Shape, policy: Policy, seed: u64) -> (Outcome, Ledger) {
    let jobs = &workload.jobs;
    let arrivals = Arrivals::new(jobs, shape.memory(), seed);
    let left_out = arrivals.left_out();
    let ledger = match policy {
        Policy::Adaptive => cluster::run(jobs, arrivals, shape, false),
        Policy::Oracle => cluster::run(jobs, arrivals, shape, true),
        Policy::Slots => slots::run(jobs, arrivals, shape),
    };
    let outcome = Outcome {
        policy,
        seed,
        shape,
        jobs: jobs.len(),
        left_out,
        filled_in: workload.filled_in,
        remarks: workload.remarks.iter().map(ToString::to_string).collect(),
        totals: ledger.totals,
    };
    (outcome, ledger)
}

pub(crate) fn run(args: &Args, json: bool, out: &mut impl Write) -> Result<(), Error> {
    let workload = read(&args.file).map_err(|source| Error::Workload {
        path: args.file.clone(),
        source,
    })?;
    let (outcome, ledger) = replay(&workload, args.shape, args.policy, args.seed);
    match json {
        true => crate::write_json(out, &outcome)?,
        false => write!(out, "{outcome}").map_err(Error::Output)?,
    }
    let Some(path) = &args.svg else { return Ok(()) };
    let file = args.file.file_name().unwrap_or_default().display();
    let title = format!("{file} on {}: {}", args.shape, crate::name(&args.policy));
    let written = plot::svg(&title, args.shape, &ledger).and_then(|svg| fs::write(path, svg));
    written.map_err(|source| Error::Write {
        path: path.clone(),
        source,
    })
}

fn read(path: &Path) -> Result<Workload, Unreadable> {
    Workload::parse(&fs::read(path)?)
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shape, totals) = (self.shape, self.totals);
        let percent = |part: f64, whole: f64| 100.0 * part / whole.max(f64::MIN_POSITIVE);
        let offered = totals.makespan * shape.cpus * shape.nodes as f64;
        let (used, wasted) = (totals.cpu_seconds, totals.wasted_cpu_seconds);
        writeln!(f, "cluster        {shape} each")?;
        writeln!(f, "policy         {}", crate::name(&self.policy))?;
        writeln!(f, "finished       {} of {}", totals.finished, self.jobs)?;
        if self.left_out > 0 {
            let (count, memory) = (self.left_out, shape.memory);
            writeln!(f, "left out       {count}, which need more than {memory}")?;
        }
        if self.filled_in > 0 {
            let count = self.filled_in;
            writeln!(f, "filled in      {count}, which lack a measurement")?;
        }
        for remark in &self.remarks {
            writeln!(f, "remark         {remark}")?;
        }
        write!(f, "makespan       {:.1} s", totals.makespan)?;
        match totals.makespan.round() as u64 {
            ..60 => writeln!(f)?,
            whole => writeln!(f, " ({})", Seconds(Duration::from_secs(whole)))?,
        }
        let (busy, lost) = (percent(used, offered), percent(wasted, used));
        writeln!(
            f,
            "CPU time       {used:.0} s, {busy:.0} % of the cluster's"
        )?;
        writeln!(f, "  wasted       {wasted:.0} s, {lost:.1} % of that")?;
        writeln!(f, "evictions      {}", totals.evictions)?;
        writeln!(f, "out of memory  {}", totals.oom_kills)
    }
}
