//! The gateway, over HTTP.

mod access;
mod callbacks;
mod console;
mod console_api;
mod dashboard;
mod files;
mod formats;
mod forms;
mod inputs;
mod jobs;
mod keys;
mod limits;
mod messages;
mod peers;
mod repeating;
mod results;
mod standard;
mod stderr;
mod warm;

use plimsoll_tests::{Cluster, Latch, Web};

pub(crate) const EXAMPLES: &str = include_str!("../../../../examples/services.toml");

/// A cluster whose gateway has the example services.
async fn start(nodes: usize, flags: &[&str]) -> (Cluster, Web) {
    let cluster = Cluster::start(nodes).await;
    let web = cluster.add_gateway("gateway", EXAMPLES, flags).await;
    (cluster, web)
}

/// The examples, and the service `latched`, which waits at a latch and then names its node.
fn with_latched(latch: &Latch) -> String {
    let script = serde_json::json!(format!("{}; echo $PLIMSOLL_NODE", latch.command()));
    format!("{EXAMPLES}\n[services.latched]\ncommand = ['sh', '-c', {script}]")
}
