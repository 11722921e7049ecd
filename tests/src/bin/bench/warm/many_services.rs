//! More services than a node can hold: its cold starts, against dropping the least recently used.

use std::{collections::VecDeque, fs, path::PathBuf};

use plimsoll_tests::{Cluster, is_alive};

use super::{echo_service, echoes};
use crate::{
    figures::{Spread, at_most, below},
    gateway::with_key,
};

/// One long run tells more than several short ones, in which every cache is still filling.
pub(crate) const ROUNDS: usize = 1;
const SERVICES: usize = 12;
const CALLS: usize = 500;

pub(crate) async fn run(rounds: usize) -> bool {
    let (mut ratios, mut failed, mut overloads) = (Spread::default(), 0, 0);
    for seed in 0..rounds {
        let calls = skewed_calls(seed as u64);
        let seen = serve(&calls).await;
        let theirs = least_recently_used(&calls, seen.places);
        println!(
            "{CALLS} calls, and at most {} workers at once: {} cold starts, \
             where least recently used has {theirs}",
            seen.places, seen.starts
        );
        ratios.add(seen.starts as f64 / theirs as f64);
        failed += seen.failed;
        overloads += seen.overloads;
    }
    at_most("failed calls", failed as f64, 0.0)
        & at_most("`overloaded` events", overloads as f64, 0.0)
        & below("cold starts over least recently used", ratios.median(), 1.0)
}

/// Zipf's law: the nth service is called 1/n times as often as the first.
fn skewed_calls(seed: u64) -> Vec<usize> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut draw = || loop {
        let service = random.usize(..SERVICES);
        if random.usize(..=service) == 0 {
            return service;
        }
    };
    (0..CALLS).map(|_| draw()).collect()
}

#[derive(Default)]
struct Seen {
    starts: usize,
    /// The most workers that lived at the end of any call.
    places: usize,
    failed: usize,
    overloads: usize,
}

/// One call at a time, so that the node meets them in the order that is replayed.
async fn serve(calls: &[usize]) -> Seen {
    let cluster = Cluster::builder().nodes(1).flags("n1", &["--memory=1GiB"]);
    let cluster = cluster.start().await;
    let name = |service: usize| format!("s{service}");
    let notes = (0..SERVICES).map(|service| cluster.path(name(service)));
    let notes: Vec<_> = notes.collect();
    let services = notes.iter().enumerate().map(|(service, file)| {
        let note = format!("note={}", file.display());
        echo_service(&cluster, &name(service), &["take=200", &note])
    });
    let services: String = services.collect();
    let web = with_key(&cluster, &services, &[]).await;

    let mut seen = Seen::default();
    for service in calls {
        seen.failed += usize::from(!echoes(&web, &name(*service)).await);
        let living = started(&notes).into_iter().filter(|pid| is_alive(*pid));
        seen.places = seen.places.max(living.count());
    }
    seen.starts = started(&notes).len();
    let events = cluster.node_events().await.into_iter();
    seen.overloads = events.filter(|e| e.event_type() == "overloaded").count();
    seen
}

/// The process id of every worker so far, as each has noted it.
fn started(notes: &[PathBuf]) -> Vec<u32> {
    let pids: String = notes.iter().flat_map(fs::read_to_string).collect();
    pids.lines().map(|pid| pid.parse().unwrap()).collect()
}

/// The cold starts of that rule.
fn least_recently_used(calls: &[usize], places: usize) -> usize {
    let (mut warm, mut starts) = (VecDeque::new(), 0);
    for service in calls {
        starts += usize::from(!warm.contains(service));
        warm.retain(|other| other != service);
        warm.push_front(*service);
        warm.truncate(places);
    }
    starts
}
