//! What one client's hostility costs another's steady flow of small jobs.

use std::time::{Duration, Instant};

use plimsoll_tests::{
    Cluster,
    Hostility::{self, AbandonedWaits, Chain, FanIn, HugeJob, LongSearch},
};
use tokio::time::sleep;

use crate::figures::{Spread, at_most};

/// The flow is measured alone for this long, and a hostility is kept up for at least as long.
const SPAN: Duration = Duration::from_secs(3);
const ALL: [Hostility; 5] = [
    Chain(5000),
    FanIn(1000, 10_000),
    HugeJob,
    AbandonedWaits,
    LongSearch,
];

pub(crate) async fn run() -> bool {
    in_turn().await & each_without_a_pause().await
}

async fn in_turn() -> bool {
    let cluster = warm_target().await;
    let all = async {
        for hostility in ALL {
            hostility.commit(&cluster, 0).await;
        }
        "all in turn".into()
    };
    compare(&cluster, all).await
}

/// A short hostility would otherwise hardly show in a median.
async fn each_without_a_pause() -> bool {
    let (cluster, mut met) = (warm_target().await, true);
    for hostility in ALL {
        let repeated = async {
            let (began, mut rounds) = (Instant::now(), 0);
            while began.elapsed() < SPAN {
                hostility.commit(&cluster, rounds).await;
                rounds += 1;
            }
            format!("{rounds} × {hostility:?}")
        };
        met &= compare(&cluster, repeated).await;
    }
    met
}

async fn warm_target() -> Cluster {
    let cluster = Hostility::target().await;
    cluster.steady_flow(sleep(SPAN)).await;
    cluster
}

/// `other` returns what it has done.
async fn compare(cluster: &Cluster, other: impl Future<Output = String>) -> bool {
    let (alone, mut what) = (cluster.steady_flow(sleep(SPAN)).await, String::new());
    let beside = cluster.steady_flow(async { what = other.await }).await;
    let [alone, beside] =
        [alone, beside].map(|times| Spread::from_iter(times.iter().map(|s| s * 1e3)));
    println!("a job takes {alone:.1} ms alone, and {beside:.1} beside {what}");
    at_most("times the median", beside.median() / alone.median(), 2.0)
}
