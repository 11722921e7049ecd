//! Real short jobs on this machine, through Plimsoll and through what people use today.

use std::{
    process::{Command, Stdio},
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant, SystemTime},
};

use futures_util::StreamExt;
use plimsoll_tests::{Cluster, until, within};

use crate::{
    figures::{Spread, at_least, at_most},
    meters::{cpu_seconds, processes_started, resident_mib},
    plot,
    traffic::{Results, job},
};

pub(crate) const ROUNDS: usize = 5;
pub(crate) const JOBS: usize = 10_000;
const STARTS_PER_ROUND: usize = 100;
const PAUSE: Duration = Duration::from_millis(20);

/// One agent with no settings, on a cluster that has learned nothing.
pub(crate) async fn default_node() -> Cluster {
    let cluster = Cluster::start(0).await;
    let work = cluster.path("work").display().to_string();
    cluster.add("n1", &["agent", "--work-dir", &work]);
    let joined = async || cluster.client().status().await.unwrap().nodes == 1;
    until("the node to join", joined).await;
    cluster
}

/// The same small environment as Plimsoll's jobs have, since each start copies it.
pub(crate) fn in_small_environment(program: &str) -> Command {
    let mut command = Command::new(program);
    let kept = std::env::vars().filter(|(name, _)| ["PATH", "HOME", "LANG"].contains(&&**name));
    command.env_clear().envs(kept);
    command
}

fn output_of(program: &str, arguments: &[&str]) -> String {
    let mut command = in_small_environment(program);
    command.args(arguments);
    let output = command.stdin(Stdio::null()).output();
    let output = output.unwrap_or_else(|cause| panic!("cannot run {program}: {cause}"));
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The interpreter that has the peers' packages.
pub(crate) fn python() -> String {
    std::env::var("PEERS_PYTHON").expect("`make bench` installs the peers, and sets PEERS_PYTHON")
}

pub(crate) fn xargs_name() -> String {
    format!("xargs -P{}", std::thread::available_parallelism().unwrap())
}

/// Jobs of `/bin/true` a second.
pub(crate) fn xargs_rate() -> f64 {
    // With -I, no argument is passed. Given one, `true` would load the locale.
    let line = format!("seq {JOBS} | {} -I{{}} /bin/true", xargs_name());
    let began = Instant::now();
    output_of("sh", &["-c", &line]);
    JOBS as f64 / began.elapsed().as_secs_f64()
}

fn hyperqueue(benchmark: &str, count: usize) -> Vec<f64> {
    let script = include_str!("hyperqueue_peer.py");
    let times = output_of(&python(), &["-c", script, benchmark, &count.to_string()]);
    // Its log is on the same stream.
    let times: Vec<f64> = times.lines().filter_map(|line| line.parse().ok()).collect();
    assert!(!times.is_empty());
    times
}

/// Whatever a launcher claims, the kernel must have started a process for each job.
async fn really_running(launch: impl AsyncFnOnce() -> f64) -> f64 {
    let before = processes_started();
    let rate = launch().await;
    assert!(processes_started() - before >= JOBS);
    rate
}

/// The floor: a thread for each core starts a process and waits for it, and does nothing else.
fn bare_starts(cores: usize) -> f64 {
    let (began, started) = (Instant::now(), AtomicUsize::new(0));
    let start_all = || {
        let mut command = in_small_environment("/bin/true");
        while started.fetch_add(1, Ordering::Relaxed) < JOBS {
            assert!(command.status().unwrap().success());
        }
    };
    std::thread::scope(|threads| (0..cores).for_each(|_| drop(threads.spawn(start_all))));
    JOBS as f64 / began.elapsed().as_secs_f64()
}

pub(crate) async fn throughput(rounds: usize) -> bool {
    let cores = std::thread::available_parallelism().unwrap();
    let [mut ours, mut xargs, mut bare, mut theirs] = [(); 4].map(|()| Spread::default());
    for _ in 0..rounds {
        let through_plimsoll = async || {
            let cluster = default_node().await;
            let mut results = Results::listen(&cluster).await;
            results.rate(&cluster, &job(&["/bin/true"]), JOBS).await
        };
        ours.add(really_running(through_plimsoll).await);
        xargs.add(really_running(async || xargs_rate()).await);
        bare.add(really_running(async || bare_starts(cores.get())).await);
        theirs.add(really_running(async || JOBS as f64 / hyperqueue("throughput", JOBS)[0]).await);
    }
    let xargs_name = xargs_name();
    let rows = [
        ("Bare starts", &bare),
        ("Plimsoll", &ours),
        (&xargs_name, &xargs),
        ("HyperQueue", &theirs),
    ];
    for (name, rates) in rows {
        println!("{name}: {rates} jobs a second");
    }
    plot::bars("throughput.svg", "Jobs of /bin/true a second", &rows);
    at_least("Plimsoll over xargs", ours.median() / xargs.median(), 1.0)
        & at_least("over HyperQueue", ours.median() / theirs.median(), 3.0)
}

/// From just before the submit, to the clock reading that the job itself takes.
pub(crate) async fn latency() -> bool {
    let (mut ours, mut theirs) = (Spread::default(), Spread::default());
    for _ in 0..ROUNDS {
        let cluster = default_node().await;
        let subject = format!("{}.events.job.*.finished", cluster.namespace());
        let mut results = cluster.subscribe(subject).await;
        let stamp = job(&["/bin/date", "+%s%N"]);
        for start in 0..=STARTS_PER_ROUND {
            let began = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
            cluster.client().submit(&stamp).await.unwrap();
            let done = within("a result", results.next()).await.unwrap();
            let done: serde_json::Value = serde_json::from_slice(&done.payload).unwrap();
            let started = done["stdout"]["text"].as_str().unwrap().trim();
            // Each system's first job is left out.
            if start > 0 {
                ours.add((started.parse::<u128>().unwrap() - began) as f64 / 1e6);
            }
            tokio::time::sleep(PAUSE).await;
        }
        drop(cluster);
        for seconds in hyperqueue("latency", STARTS_PER_ROUND) {
            theirs.add(seconds * 1e3);
        }
    }
    let mut met = true;
    for (name, share) in [("median", 0.5), ("99th percentile", 0.99)] {
        let (ours, theirs) = (ours.quantile(share), theirs.quantile(share));
        println!("submit to start, {name}: Plimsoll {ours:.2} ms, HyperQueue {theirs:.2} ms");
        met &= at_most("Plimsoll over HyperQueue", ours / theirs, 0.5);
    }
    met
}

/// After it has worked, so that whatever work leaves behind is counted.
pub(crate) async fn idle_agent() -> bool {
    const WATCHED: Duration = Duration::from_secs(20);
    let cluster = default_node().await;
    let mut results = Results::listen(&cluster).await;
    results.rate(&cluster, &job(&["/bin/true"]), 1000).await;
    let agent = cluster.process("n1").pid();
    let both = [agent, plimsoll_tests::warden_of(agent)];
    let cpu = || both.map(cpu_seconds).iter().sum::<f64>();
    let before = cpu();
    tokio::time::sleep(WATCHED).await;
    let percent = 100.0 * (cpu() - before) / WATCHED.as_secs_f64();
    let memory = both.map(resident_mib).iter().sum();
    at_most("agent and warden, MiB resident", memory, 20.0)
        & at_most("agent and warden, % of a CPU", percent, 1.0)
}
