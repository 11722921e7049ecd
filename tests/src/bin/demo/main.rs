//! `make demo`: three nodes compress and checksum this machine's programs, and one of them dies.
//! The other two then serve a web service, and one of those dies.

mod service;

use std::{collections::BTreeMap, fs, process, time::Instant};

use anyhow::{Context, Result, ensure};
use plimsoll_client::Since;
use plimsoll_protocol::{Command, FinalState, Finished, JobChange, JobId, JobSpec, NodeChange};
use plimsoll_tests::{Cluster, within};

const JOBS: usize = 300;
/// Larger files would only make the demo longer.
const LARGEST_FILE: u64 = 1 << 20;
/// One success in this many is shown; every other event that tells of trouble is.
const SHOW_EVERY: usize = 20;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let files = files()?;
    println!("Starting NATS, a monitor, a distributor and three nodes.");
    let cluster = Cluster::start(3).await;
    let both = async {
        show(&cluster, &files).await?;
        service::show(&cluster).await
    };
    tokio::select! {
        outcome = both => outcome?,
        _ = tokio::signal::ctrl_c() => println!(),
    }
    drop(cluster);
    println!(
        "The cluster and its files are gone. For one of your own: target/release/plimsoll dev"
    );
    Ok(())
}

fn files() -> Result<Vec<String>> {
    let entries = fs::read_dir("/usr/bin").context("cannot list /usr/bin")?;
    let usable = entries.flatten().filter_map(|entry| {
        let about = entry.metadata().ok().filter(|about| about.is_file())?;
        fs::File::open(entry.path()).ok()?;
        Some((about.len(), entry.path().to_str()?.to_owned()))
    });
    let mut files: Vec<_> = usable.filter(|(size, _)| *size <= LARGEST_FILE).collect();
    files.sort();
    let mut files: Vec<_> = files.into_iter().rev().take(JOBS).map(|f| f.1).collect();
    files.sort();
    Ok(files)
}

fn command(file: &str) -> [&str; 5] {
    ["sh", "-c", r#"gzip -9n <"$1" | sha256sum"#, "sh", file]
}

async fn show(cluster: &Cluster, files: &[String]) -> Result<()> {
    let start = Instant::now();
    let jobs = files
        .iter()
        .map(|f| JobSpec::new(Command::argv(command(f))));
    let mut submissions = cluster.client().submit_all(jobs);
    let mut file_of = BTreeMap::new();
    while let Some(id) = submissions.next().await {
        file_of.insert(id?, files[file_of.len()].as_str());
    }
    let total = files.len();
    println!("Submitted {total} jobs: each compresses a program in /usr/bin and checksums it.\n");
    let results = follow(cluster, &file_of, start).await?;
    let took = start.elapsed().as_secs_f64();

    println!("\nChecking each result against a direct run.");
    let mut by_node = BTreeMap::new();
    for (id, done) in &results {
        let [shell, arguments @ ..] = command(file_of[id]);
        let direct = process::Command::new(shell).args(arguments).output()?;
        let right = done.state == FinalState::Succeeded && done.stderr.data.is_empty();
        ensure!(
            right && done.stdout.data == direct.stdout,
            "{id} is wrong: {done:?}"
        );
        *by_node
            .entry(done.node.clone().context("no node")?)
            .or_insert(0) += 1;
    }
    let events = cluster.job_events().await;
    let count = |wanted| events.iter().filter(|e| e.event_type() == wanted).count();
    ensure!(count("finished") == total, "a job finished twice");
    let shares: Vec<_> = by_node
        .iter()
        .map(|(n, jobs)| format!("{jobs} on {n}"))
        .collect();
    println!(
        "All {total} are right, and each finished once: {}.",
        shares.join(", ")
    );
    println!(
        "It took {took:.1} s. Jobs that moved to another node: {}.",
        count("requeued")
    );
    Ok(())
}

/// Shows the events, and kills the node that starts the first job after half have finished.
async fn follow(
    cluster: &Cluster,
    file_of: &BTreeMap<JobId, &str>,
    start: Instant,
) -> Result<BTreeMap<JobId, Finished>> {
    let say = |text: String| println!("{:6.2}s  {text}", start.elapsed().as_secs_f64());
    let mut nodes = cluster.client().node_events(Since::Oldest).await?;
    let mut jobs = cluster.client().job_events(Since::Oldest).await?;
    let (mut results, total) = (BTreeMap::new(), file_of.len());
    let (mut killed, mut left) = (false, false);
    while results.len() < total || (killed && !left) {
        let event = tokio::select! {
            biased;
            event = nodes.next() => {
                left |= matches!(event.change, NodeChange::Left(_));
                say(format!("node {} {}", event.node, event.event_type()));
                continue;
            }
            event = within("the next event", jobs.next()) => event,
        };
        let id = event.id;
        match event.change {
            JobChange::Started(at) if !killed && results.len() >= total / 2 => {
                killed = true;
                cluster.kill(at.node.as_str());
                say(format!(">>> kill -9 of node {}", at.node));
            }
            JobChange::Started(at) if at.attempt > 1 => {
                say(format!("{id} restarted on {}", at.node))
            }
            JobChange::Requeued(r) => say(format!("{id} requeued from {}: {}", r.node, r.reason)),
            JobChange::Finished(done) => {
                let number = results.len() + 1;
                if number % SHOW_EVERY == 0 || done.attempts > 1 {
                    say(format!(
                        "{id} {} ({number} of {total}): {}",
                        done.state, file_of[&id]
                    ));
                }
                results.insert(id, *done);
            }
            _ => {}
        }
    }
    Ok(results)
}
