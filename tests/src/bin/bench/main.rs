//! The benchmarks, on real servers and real processes. `make bench` runs them all.

mod dependencies;
mod failover;
mod figures;
mod gateway;
mod hostile;
mod isolation;
mod job_cost;
mod life_cycle;
mod meters;
mod million_file;
mod mixed;
mod node_death;
mod owners;
mod peers;
mod plot;
mod python;
mod scale;
mod snakemake;
mod swarm;
mod tether;
mod traffic;
mod trouble;
mod warm;

use std::{num::NonZeroUsize, process::ExitCode};

use clap::{Parser, ValueEnum};

use crate::warm::{beside_batch, durable, from_cold, large_file, many_services, serving, wrk};

#[derive(Parser)]
struct Cli {
    /// Which to run; all of them by default
    benchmarks: Vec<Benchmark>,
    /// Another number of rounds, for `throughput`, `many-owners` and the benchmarks of warm workers and Python
    #[arg(long)]
    rounds: Option<NonZeroUsize>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Benchmark {
    /// 10,000 jobs of /bin/true, against xargs and HyperQueue
    Throughput,
    /// Each process's share of the time that those jobs take
    JobCost,
    /// From submit to process start on an idle cluster, against HyperQueue
    Latency,
    /// The memory and CPU of an agent that has nothing to do
    IdleAgent,
    /// Pretend jobs through the distributor, against JetStream alone
    LifeCycle,
    /// The same with three NATS servers and three replicas
    Replicated,
    /// The cost of a job with 100,000 waiting, against 10,000
    LongQueue,
    /// The cost of a job with 1,000 nodes, against 100
    ManyNodes,
    /// 1,000 busy nodes for five minutes
    Liveness,
    /// 1,000,000 jobs wait, and then run
    Million,
    /// 1,000,000 jobs of 600 bytes go in with one `submit --file`, and wait
    MillionFile,
    /// Plain jobs beside a chain of 5,000, and beside 1,000 jobs that each follow the same 10,000
    Dependencies,
    /// A steady flow of small jobs, beside a client that does one hostile thing after another
    Hostile,
    /// Other owners' first jobs, beside one owner's 100,000
    Newcomer,
    /// Three owners of weights 1, 1 and 2, with jobs of different lengths and sizes
    Shares,
    /// The rate of short jobs with a hundred owners, against one
    ManyOwners,
    /// The slowdown when orders and reports are lost
    Loss,
    /// Short jobs on a node that is 50 ms away
    DistantNode,
    /// Three nodes' rate while a fourth is suspended
    SuspendedNode,
    /// From a node's death to `left`, and to its job running elsewhere
    NodeDeath,
    /// From the leader's death to a standby placing jobs
    Failover,
    /// From the death of one of three NATS servers to a new job's result
    ServerLoss,
    /// 200 callers through a gateway, against the same straight to NATS
    Gateway,
    /// 500 MB up by `curl -F` and down again: the gateway's memory and time, against FastAPI
    LargeFile,
    /// Mixed work with nothing declared, against a launcher that is told the true needs
    Mixed,
    /// Jobs whose memory varies fifty-fold, with and without their `size`
    Sized,
    /// MiniLM through the gateway, with one caller and with 8, against FastAPI
    Minilm,
    /// 32 callers of a Python service that does nothing, against FastAPI and LitServe
    CallRate,
    /// The same with one caller
    CallLatency,
    /// 50,000 durable warm jobs by `submit --warm --wait`, against xargs
    WarmJobs,
    /// 10 calls a second to MiniLM beside 2,000 long jobs, against an idle cluster
    BesideBatch,
    /// Twelve services of 200 MiB on a node of 1 GiB, against dropping the least recently used
    ManyServices,
    /// 200 callers of a service that sleeps for 1 s, and has no worker yet
    FromCold,
    /// 20,000 submits to plimsoll.Executor, against Ray, Celery and Dask
    PythonSubmit,
    /// The same, one at a time
    PythonLatency,
    /// Its `map` over 200,000 calls of 20 µs, against ProcessPoolExecutor's best chunksize
    PythonMap,
    /// The trace that NEXTFLOW_TRACE names as a Snakefile, against its declared memory obeyed
    Snakemake,
}

impl Benchmark {
    fn needs_wrk(&self) -> bool {
        matches!(self, Self::Minilm | Self::CallRate | Self::CallLatency)
    }

    fn needs_redis(&self) -> bool {
        matches!(self, Self::PythonSubmit | Self::PythonLatency)
    }
}

fn main() -> anyhow::Result<ExitCode> {
    let mut cli = Cli::parse();
    if cli.benchmarks.is_empty() {
        cli.benchmarks.extend(Benchmark::value_variants());
    }
    if cli.benchmarks.iter().any(Benchmark::needs_wrk) {
        wrk::check_installed()?;
    }
    if cli.benchmarks.iter().any(Benchmark::needs_redis) {
        python::check_redis_installed()?;
    }
    isolation::enter()?;
    Ok(run(cli))
}

#[tokio::main(flavor = "current_thread")]
async fn run(cli: Cli) -> ExitCode {
    let rounds = |usual| cli.rounds.map_or(usual, NonZeroUsize::get);
    let mut all_met = true;
    for benchmark in cli.benchmarks {
        println!("== {benchmark:?}");
        all_met &= match benchmark {
            Benchmark::Throughput => peers::throughput(rounds(peers::ROUNDS)).await,
            Benchmark::JobCost => job_cost::run().await,
            Benchmark::Latency => peers::latency().await,
            Benchmark::IdleAgent => peers::idle_agent().await,
            Benchmark::LifeCycle => life_cycle::run(1).await,
            Benchmark::Replicated => life_cycle::run(3).await,
            Benchmark::LongQueue => scale::long_queue().await,
            Benchmark::ManyNodes => scale::many_nodes().await,
            Benchmark::Liveness => scale::liveness().await,
            Benchmark::Million => scale::million().await,
            Benchmark::MillionFile => million_file::run().await,
            Benchmark::Dependencies => dependencies::run().await,
            Benchmark::Hostile => hostile::run().await,
            Benchmark::Newcomer => owners::newcomer().await,
            Benchmark::Shares => owners::shares().await,
            Benchmark::ManyOwners => owners::many(rounds(peers::ROUNDS)).await,
            Benchmark::Loss => trouble::loss().await,
            Benchmark::DistantNode => trouble::distant_node().await,
            Benchmark::SuspendedNode => trouble::suspended_node().await,
            Benchmark::NodeDeath => node_death::run().await,
            Benchmark::Gateway => gateway::run().await,
            Benchmark::LargeFile => large_file::run(rounds(large_file::ROUNDS)).await,
            Benchmark::Failover => failover::run().await,
            Benchmark::ServerLoss => failover::server_loss().await,
            Benchmark::Mixed => mixed::run().await,
            Benchmark::Sized => mixed::run_sized().await,
            Benchmark::Minilm => serving::minilm(rounds(serving::ROUNDS)).await,
            Benchmark::CallRate => serving::call_rate(rounds(serving::ROUNDS)).await,
            Benchmark::CallLatency => serving::call_latency(rounds(serving::ROUNDS)).await,
            Benchmark::WarmJobs => durable::run(rounds(durable::ROUNDS)).await,
            Benchmark::BesideBatch => beside_batch::run(rounds(beside_batch::ROUNDS)).await,
            Benchmark::ManyServices => many_services::run(rounds(many_services::ROUNDS)).await,
            Benchmark::FromCold => from_cold::run(rounds(from_cold::ROUNDS)).await,
            Benchmark::PythonSubmit => python::submit(rounds(python::ROUNDS)).await,
            Benchmark::PythonLatency => python::latency(rounds(python::ROUNDS)).await,
            Benchmark::PythonMap => python::map(rounds(python::ROUNDS)).await,
            Benchmark::Snakemake => snakemake::run().await,
        };
    }
    ExitCode::from(u8::from(!all_met))
}

/// Prints the spread of some times, and says whether the slowest met the target.
fn report(what: &str, mut seconds: Vec<f64>, target: f64) -> bool {
    seconds.sort_by(f64::total_cmp);
    let runs = seconds.len();
    let (least, median, most) = (seconds[0], seconds[runs / 2], seconds[runs - 1]);
    let verdict = if most <= target { "met" } else { "MISSED" };
    println!(
        "{what}: median {median:.2} s, {least:.2} to {most:.2} s over {runs} runs; \
         target {target} s {verdict}"
    );
    most <= target
}
