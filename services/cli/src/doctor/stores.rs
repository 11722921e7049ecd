//! Whether each stream exists, has room, and has all its replicas.

use async_nats::jetstream::stream::Info;
use futures_util::future::join_all;
use plimsoll_bus::{Bus, Store, StoreError};
use plimsoll_protocol::Size;
use serde_json::json;

use super::{Finding, Level};

/// The share of a store above which submits or uploads are about to fail.
pub(super) const NEARLY_FULL: f64 = 0.9;

/// A client may not look at the distributor's own stores.
pub(super) async fn visible(bus: &Bus) -> Vec<Store> {
    let is_service = super::permissions::is_service(bus).await;
    let is_private = |store: &Store| matches!(store, Store::Queue | Store::State | Store::Batches);
    let stores = Store::ALL
        .into_iter()
        .filter(|store| is_service || !is_private(store));
    stores.collect()
}

pub(super) async fn check(bus: &Bus) -> Vec<Finding> {
    let stores = visible(bus).await.into_iter();
    let mut findings = join_all(stores.map(|store| examine(bus, store))).await;
    let is_missing = |f: &Finding| f.level == Level::Fail && f.message.ends_with("does not exist");
    if findings.iter().all(is_missing) {
        let message = format!("the namespace {} has no streams", bus.namespace());
        let advice = "check --namespace, or start `plimsoll monitor` and `plimsoll distributor`, and read their logs";
        return vec![Finding::fail(message, advice)];
    }
    // The first release has none. A later one makes it again, and `flow` says so.
    let batches = Store::Batches.stream(bus.namespace());
    findings.retain(|finding| !(is_missing(finding) && finding.message.starts_with(&batches)));
    findings
}

async fn examine(bus: &Bus, store: Store) -> Finding {
    let name = store.stream(bus.namespace());
    let info: Info = match bus.api(&format!("STREAM.INFO.{name}"), json!({})).await {
        Ok(info) => info,
        Err(StoreError::Missing) => {
            let advice = "a running service makes it again; if none does, its log says why";
            return Finding::fail(format!("{name} does not exist"), advice);
        }
        Err(error) => {
            let advice = "check that JetStream is on, and that most of the NATS servers are up";
            return Finding::fail(format!("{name}: {error}"), advice);
        }
    };
    let (used, room) = (
        Size(info.state.bytes),
        u64::try_from(info.config.max_bytes).ok(),
    );
    let replicas = info.config.num_replicas;
    let peers = info.cluster.iter().flat_map(|cluster| &cluster.replicas);
    let behind: Vec<_> = peers
        .filter(|p| p.offline || !p.current)
        .map(|p| &*p.name)
        .collect();
    let is_full = room.is_some_and(|room| used.0 as f64 > NEARLY_FULL * room as f64);
    // Through a leaf node, the stream's servers are others than the one that is connected.
    let is_clustered = info
        .cluster
        .as_ref()
        .is_some_and(|cluster| cluster.name.is_some());
    if info.config.sealed {
        let advice = "it takes no more messages: delete it, and a service makes it again";
        Finding::fail(format!("{name} is sealed"), advice)
    } else if store == Store::Jobs && is_full {
        let advice = "the queue is full or no distributor runs: add nodes, or start one";
        Finding::fail(
            format!("{name} is nearly full at {used}, and will refuse jobs"),
            advice,
        )
    } else if store == Store::Files && is_full {
        let advice = "free room with `plimsoll fetch --remove`, or raise --files-size";
        Finding::warn(
            format!("{name} is nearly full at {used}, and will refuse files"),
            advice,
        )
    } else if !behind.is_empty() {
        let message = format!("{name} is not up to date on {}", behind.join(", "));
        Finding::warn(message, "bring that server back before stopping another")
    } else if replicas < 3 && is_clustered {
        let message = format!("{name} would not survive the loss of a server");
        Finding::warn(message, "start the distributor with --replicas 3")
    } else {
        let room = room.map_or("unlimited".into(), |room| Size(room).to_string());
        Finding::ok(format!(
            "{name} uses {used} of {room}; replicas: {replicas}"
        ))
    }
}
