//! What the distributor does when JetStream is what jobs wait for.

use std::{collections::BTreeMap, time::Duration};

use super::script::{Script, busy, job};
use crate::faults::{
    jetstream::Store,
    plan::{Fault, Step},
};

/// Writes take effect, but their answers are lost, so they stay under way until they time out.
const SILENCE: Step = Step::Outage {
    store: Store::Queue,
    applies: true,
    length: Duration::from_millis(1500),
};

#[test]
fn a_silent_bucket_is_not_sent_every_window_in_full() {
    const NODES: usize = 60;
    const JOBS: usize = NODES * 64;
    let mut script = Script::new(NODES, 64);
    for node in 0..NODES {
        script.strike(0.0, node, Fault::Crash, 3.0);
    }
    script.submit(1.0, JOBS, &job(&busy(1.0))).at(2.9, SILENCE);
    let history = script.play();
    let unanswered = history.writes(2.9..4.4);
    assert!((1024..2048).contains(&unanswered), "{unanswered}");
    assert_eq!(history.count("succeeded"), JOBS);
}

/// The most that any of 100 idle nodes of 8 CPUs gets, of 400 jobs that come while writes pile up.
fn largest_share_of_a_burst(seconds: f64) -> usize {
    let (mut script, job) = (Script::new(100, 8), job(&busy(seconds)));
    script.submit(1.0, 8, &job).at(4.9, SILENCE);
    let history = script.submit(5.0, 400, &job).play();
    let mut shares = BTreeMap::new();
    for event in history.during(5.0..7.4) {
        if let Some((_, node)) = event.split_once("started on ") {
            *shares.entry(node).or_default() += 1;
        }
    }
    assert_eq!(shares.values().sum::<usize>(), 400, "some had to wait");
    shares.into_values().max().unwrap()
}

#[test]
fn short_jobs_fill_one_node_after_another_while_long_ones_spread() {
    assert_eq!(largest_share_of_a_burst(0.5), 8);
    assert_eq!(largest_share_of_a_burst(2.0), 4);
}
