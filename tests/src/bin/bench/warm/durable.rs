//! Durable warm jobs from the command line, against `xargs` starting `/bin/true`.

use std::time::Instant;

use super::install;
use crate::{
    figures::{Spread, at_least},
    peers::{default_node, python, xargs_name, xargs_rate},
};

pub(crate) const ROUNDS: usize = 3;
const JOBS: u64 = 50_000;

pub(crate) async fn run(rounds: usize) -> bool {
    let (mut ours, mut xargs) = (Spread::default(), Spread::default());
    for _ in 0..rounds {
        ours.add(rate().await);
        xargs.add(xargs_rate());
    }
    println!("Plimsoll, {JOBS} jobs of shout.py: {ours} jobs a second");
    println!("{}: {xargs} jobs a second", xargs_name());
    at_least("Plimsoll over xargs", ours.median() / xargs.median(), 3.0)
}

/// From the start of `submit` to its exit, on a cluster that has no worker and has learned nothing.
async fn rate() -> f64 {
    let cluster = default_node().await;
    let worker = include_str!("../../../../../examples/shout.py");
    let worker = install(&cluster, "shout.py", worker);
    let words: String = (0..JOBS).map(|n| format!("word{n}\n")).collect();
    let words = install(&cluster, "words.txt", &words);
    let flags = ["submit", "--warm", "--wait", "--each-line", &words];
    let python = python();
    let submit = [&flags[..], &["--", &python, &worker]].concat();

    let began = Instant::now();
    cluster.cli(&submit).await.code(0);
    let rate = JOBS as f64 / began.elapsed().as_secs_f64();

    let jetstream = async_nats::jetstream::new(cluster.nats().clone());
    let events = jetstream.get_stream(cluster.namespace().job_events_stream());
    let stored = events.await.unwrap().cached_info().state.last_sequence;
    assert!(stored >= JOBS, "only {stored} events were stored");
    rate
}
