//! How soon a service that has no worker gets the hundreds that its callers need.

use std::time::Instant;

use futures_util::future::join_all;

use super::{echo_service, echoes};
use crate::{
    figures::{Spread, at_least, at_most},
    gateway::with_key,
    peers::default_node,
};

pub(crate) const ROUNDS: usize = 3;
const CALLERS: usize = 200;
const SECONDS: f64 = 10.0;
/// Over 150.
const RATE: usize = 151;

pub(crate) async fn run(rounds: usize) -> bool {
    let (mut best, mut reached, mut failed) = (Spread::default(), Spread::default(), 0);
    for _ in 0..rounds {
        let answers = answers().await;
        failed += answers.iter().filter(|(_, is_right)| !is_right).count();
        let in_time = answers.iter().filter(|a| a.1 && a.0 <= SECONDS);
        let mut times: Vec<f64> = in_time.map(|(time, _)| *time).collect();
        times.sort_by(f64::total_cmp);
        // A worker answers at most once a second, so no burst can flatter this.
        let rate_at = |last: usize| last + 1 - times.partition_point(|t| *t <= times[last] - 1.0);
        best.add((0..times.len()).map(rate_at).max().unwrap_or(0) as f64);
        let first = (0..times.len()).find(|last| rate_at(*last) >= RATE);
        reached.add(first.map_or(f64::INFINITY, |last| times[last]));
    }
    println!("{CALLERS} callers: {best} calls in the best second of the first {SECONDS}");
    println!("{RATE} calls a second after {reached:.1} s");
    at_most("failed calls", failed as f64, 0.0)
        & at_least("calls a second", best.median(), RATE as f64)
}

/// When each answer came, in seconds from the first call, and whether it was right. `wrk` tells
/// only of a whole run.
async fn answers() -> Vec<(f64, bool)> {
    let cluster = default_node().await;
    let services = echo_service(&cluster, "sleep", &["sleep=1"]);
    let web = with_key(&cluster, &services, &[]).await;
    let began = Instant::now();
    let caller = async || {
        let mut answers = Vec::new();
        while began.elapsed().as_secs_f64() < SECONDS {
            let is_right = echoes(&web, "sleep").await;
            answers.push((began.elapsed().as_secs_f64(), is_right));
        }
        answers
    };
    join_all((0..CALLERS).map(|_| caller())).await.concat()
}
