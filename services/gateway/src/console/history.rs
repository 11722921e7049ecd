//! The last minutes of the nodes' load and the services' traffic, so that no chart opens empty.

use std::{
    collections::{BTreeMap, VecDeque},
    convert::Infallible,
    future::pending,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

use axum::{extract::RawQuery, response::Response};
use plimsoll_client::Client;
use plimsoll_protocol::{Timestamp, api::Node};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::{
    refuse_strangers,
    traffic::{Summary, Traffic},
};
use crate::{
    Gateway,
    metrics::soon,
    problem::{Problem, reply},
    routes::Visit,
};

const EVERY: Duration = Duration::from_secs(3);
/// Ten minutes.
pub(super) const SAMPLES: usize = 200;
/// They take 6 KiB each. The charts of further nodes begin when a page opens.
const MAX_NODES: usize = 2000;
/// In one reply. The page shows fewer.
const MAX_ASKED: usize = 100;

#[derive(Default)]
pub(super) struct History(Mutex<Past>);

#[derive(Default)]
struct Past {
    nodes: BTreeMap<String, VecDeque<Load>>,
    traffic: Traffic,
}

/// The shares of a node that are in use.
#[derive(Serialize)]
struct Load {
    time: u64,
    cpus: f32,
    memory: f32,
    disk: f32,
}

fn now() -> u64 {
    Timestamp::from(SystemTime::now()).unix_millis()
}

/// Runs for as long as the gateway does, and asks nothing if it has no console.
pub(crate) async fn sample(gateway: &Gateway, client: &Client) -> Infallible {
    if gateway.args.no_dashboard {
        return pending().await;
    }
    let (mut ticks, history) = (interval(EVERY), &gateway.console.history);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        if !client.is_connected() {
            continue;
        }
        let nodes = async {
            if let Some(nodes) = soon(client.nodes()).await {
                history.past().add_nodes(&nodes);
            }
        };
        let counters = async {
            if let Some(counters) = soon(client.counters()).await {
                let traffic = &mut history.past().traffic;
                traffic.add(Instant::now(), now(), counters.services);
            }
        };
        tokio::join!(nodes, counters);
    }
}

impl Past {
    /// Nodes that have left are forgotten.
    fn add_nodes(&mut self, nodes: &[Node]) {
        let (mut before, time) = (std::mem::take(&mut self.nodes), now());
        let share = |used: f64, total: f64| if total > 0.0 { used / total } else { 0.0 } as f32;
        for node in nodes.iter().take(MAX_NODES) {
            let name = node.name.to_string();
            let mut loads = before.remove(&name).unwrap_or_default();
            if loads.len() == SAMPLES {
                loads.pop_front();
            }
            loads.push_back(Load {
                time,
                cpus: share(node.cpus.used, node.cpus.total),
                memory: share(node.memory.used.0 as f64, node.memory.total.0 as f64),
                disk: share(node.disk.used.0 as f64, node.disk.total.0 as f64),
            });
            self.nodes.insert(name, loads);
        }
    }
}

impl History {
    pub(super) fn traffic(&self, service: &str, stride: usize) -> Option<Summary> {
        self.past().traffic.of(service, stride)
    }

    fn past(&self) -> MutexGuard<'_, Past> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The load of each `node` in the query. `now` lets a page allow for its own clock.
pub(super) async fn show(
    Visit {
        gateway, caller, ..
    }: Visit,
    RawQuery(query): RawQuery,
) -> Result<Response, Problem> {
    refuse_strangers(&caller)?;
    let (query, past) = (query.unwrap_or_default(), gateway.console.history.past());
    let asked = form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| name == "node");
    let known = asked.filter_map(|(_, node)| past.nodes.get_key_value(&*node));
    let nodes: BTreeMap<_, _> = known.take(MAX_ASKED).collect();
    Ok(reply(&json!({"now": now(), "nodes": nodes})))
}
