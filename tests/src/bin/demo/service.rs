//! The second half: callers keep a warm web service busy, and the node of its worker dies.

use std::{
    cell::Cell,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use plimsoll_tests::{Cluster, Web, until, until_some};
use serde_json::json;

const SERVICES: &str = include_str!("../../../../examples/shout.toml");
const CALLERS: usize = 8;
/// Before the node is killed, and again after it has left.
const CALLS: usize = 2000;

#[derive(Default)]
struct Tally {
    answered: Cell<usize>,
    slowest: Cell<Duration>,
    is_over: Cell<bool>,
}

pub(crate) async fn show(cluster: &Cluster) -> Result<()> {
    if Command::new("python3").arg("--version").output().is_err() {
        println!("\nLeaving out the warm web service, which needs python3.");
        return Ok(());
    }
    let web = cluster.add_gateway("gateway", SERVICES, &[]).await;
    println!(
        "\nNow {CALLERS} callers use `shout`, a web service whose Python workers stay warm.\n"
    );
    let tally = Tally::default();
    let callers = try_join_all((0..CALLERS).map(|caller| call(&web, caller, &tally)));
    tokio::try_join!(callers, lose_a_node(cluster, &tally))?;
    println!(
        "\nAll {} calls got their own answer, and none failed. The slowest took {:.1} s.",
        tally.answered.get(),
        tally.slowest.get().as_secs_f64()
    );
    Ok(())
}

/// Sends each request once, so it is the cluster that makes up for the loss.
async fn call(web: &Web, caller: usize, tally: &Tally) -> Result<()> {
    while !tally.is_over.get() {
        let text = format!("call {} from caller {caller}", tally.answered.get());
        let sent = Instant::now();
        let answer = web.call("shout", json!({"text": text})).await;
        let is_right = answer.status == 200 && answer.text() == text.to_uppercase();
        ensure!(is_right, "{text} got {answer:?}");
        tally.answered.set(tally.answered.get() + 1);
        tally.slowest.set(tally.slowest.get().max(sent.elapsed()));
    }
    Ok(())
}

async fn lose_a_node(cluster: &Cluster, tally: &Tally) -> Result<()> {
    let start = Instant::now();
    let say = |text: String| println!("{:6.2}s  {text}", start.elapsed().as_secs_f64());
    let more_calls = async || {
        let enough = tally.answered.get() + CALLS;
        until("calls to be answered", async || {
            tally.answered.get() >= enough
        })
        .await;
        say(format!("{} calls answered", tally.answered.get()));
    };
    more_calls().await;
    let busiest = until_some("a worker to be listed", async || {
        let listed = cluster.query("workers", json!({})).await;
        let workers = listed["workers"].as_array()?.iter();
        workers
            .max_by_key(|worker| worker["jobs"].as_u64())
            .cloned()
    });
    let busiest = busiest.await;
    let node = busiest["node"].as_str().context("a worker has no node")?;
    cluster.kill(node);
    say(format!(
        ">>> kill -9 of node {node}, which has the busiest worker"
    ));
    cluster.node_event(node, "left").await;
    say(format!("node {node} left"));
    more_calls().await;
    tally.is_over.set(true);
    Ok(())
}
