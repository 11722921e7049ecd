//! This build beside the released ones, which are built from the project's git history.
//!
//! It is apart from `e2e`, so that compiling a release does not slow those tests.

mod files;
mod later_events;
mod libraries;
mod mixed;
mod stored;
mod urgent;

use plimsoll_tests::{Build, Cluster, until};
use serde_json::json;

/// A cluster in which `build_of` chooses the build of `monitor`, `distributor`, `n1`, `n2`…
async fn start(nodes: usize, build_of: impl Fn(&str) -> &'static Build) -> Cluster {
    let services = ["monitor", "distributor"].map(String::from).into_iter();
    let parts = Vec::from_iter(services.chain((1..=nodes).map(|n| format!("n{n}"))));
    let builder = Cluster::builder().nodes(nodes);
    let builder = parts.iter().fold(builder, |all, part| all.without(part));
    let cluster = builder.start().await;
    for part in &parts {
        cluster.restart_as(part, build_of(part));
    }
    until("the nodes to join", async || {
        cluster.query("status", json!({})).await["nodes"] == nodes
    })
    .await;
    cluster
}

/// The output of `seq 50000`, which is too long for an event and so is stored beside it.
fn long_output() -> String {
    (1..=50_000).map(|n| format!("{n}\n")).collect()
}
