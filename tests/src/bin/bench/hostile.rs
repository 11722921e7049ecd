//! What one client's hostility costs another's steady flow of small jobs.

use std::time::{Duration, Instant};

use plimsoll_tests::Hostility::{self, AbandonedWaits, Chain, FanIn, HugeJob, LongSearch};
use tokio::time::sleep;

use crate::figures::{Spread, at_most};

/// The flow is measured alone for this long. A shorter hostility is repeated for as long.
const SPAN: Duration = Duration::from_secs(3);

pub(crate) async fn run() -> bool {
    let (cluster, mut met) = (Hostility::target().await, true);
    cluster.steady_flow(sleep(SPAN)).await;
    let all = [
        Chain(5000),
        FanIn(1000, 10_000),
        HugeJob,
        AbandonedWaits,
        LongSearch,
    ];
    for hostility in all {
        let alone = cluster.steady_flow(sleep(SPAN)).await;
        let (began, mut rounds) = (Instant::now(), 0);
        let beside = cluster.steady_flow(async {
            while began.elapsed() < SPAN {
                hostility.commit(&cluster, rounds).await;
                rounds += 1;
            }
        });
        let [alone, beside] =
            [alone, beside.await].map(|times| Spread::from_iter(times.iter().map(|s| s * 1e3)));
        println!(
            "a job takes {alone:.1} ms alone, and {beside:.1} beside {rounds} × {hostility:?}"
        );
        met &= at_most("times the median", beside.median() / alone.median(), 2.0);
    }
    met
}
