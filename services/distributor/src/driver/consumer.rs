//! Creating a feed's consumer, within whatever limits the server, the account and the stream set.

use std::time::Duration;

use plimsoll_bus::{Bus, Store, StoreError, clock};
use plimsoll_wire::Epoch;
use serde::Deserialize;
use serde_json::{Value, json};

/// After this the server forgets a reader that was left behind.
const ABANDONED: Duration = Duration::from_secs(60);
/// An acknowledgement was lost if none comes in this time.
const ACK_WAIT: Duration = Duration::from_secs(15);
/// A message is unacknowledged while it is in intake, and while it follows a chain into the bucket.
const MAX_UNACKNOWLEDGED: usize = 65_536;
const WORKER_PREFIX: &str = "distributor-";
const READER_PREFIX: &str = "distributor_reader-";
/// One for each limit that a consumer can meet, and the one that succeeds.
const TRIES: usize = 6;

const TOO_MANY_CONSUMERS: u64 = 10026;
const NO_SUCH_TIER: u64 = 10120;
const TOO_MANY_UNACKNOWLEDGED: u64 = 10121;
const KEPT_TOO_LONG: u64 = 10153;

#[derive(Deserialize)]
pub(super) struct Consumer {
    pub name: String,
    pub config: PullLimits,
}

#[derive(Deserialize)]
pub(super) struct PullLimits {
    /// The server's `max_request_batch`.
    pub max_batch: Option<usize>,
    /// Negative for no limit.
    pub max_ack_pending: Option<i64>,
}

/// The settings of a consumer that only reads.
pub(super) fn reader() -> Value {
    json!({
        "name": format!("{READER_PREFIX}{:016x}", fastrand::u64(..)),
        "ack_policy": "none",
        "mem_storage": true,
        "num_replicas": 1,
        "inactive_threshold": ABANDONED.as_nanos() as u64,
    })
}

/// The settings of the jobs stream's consumer. A work queue allows only one, so a predecessor's is
/// deleted, which frees what that one had taken.
pub(super) async fn worker(bus: &Bus, epoch: Epoch) -> Result<Value, StoreError> {
    let owner = |name: &str| {
        name.strip_prefix(WORKER_PREFIX)?
            .split('-')
            .next()?
            .parse()
            .ok()
    };
    delete(bus, Store::Jobs, |name| {
        owner(name).is_some_and(|owner| Epoch(owner) <= epoch)
    })
    .await?;
    // A new name each time, so that an old acknowledgement cannot meet a new delivery.
    let name = format!("{WORKER_PREFIX}{}-{}", epoch.0, clock::wall().unix_millis());
    Ok(json!({
        "name": name,
        "durable_name": name,
        "ack_policy": "explicit",
        "ack_wait": ACK_WAIT.as_nanos() as u64,
        "max_ack_pending": MAX_UNACKNOWLEDGED,
        "mem_storage": true,
    }))
}

/// NATS does not tell all its limits beforehand, so each refusal is answered by asking for less.
pub(super) async fn create(
    bus: &Bus,
    store: Store,
    mut config: Value,
) -> Result<Consumer, StoreError> {
    let stream = store.stream(bus.namespace());
    let api = format!(
        "CONSUMER.CREATE.{stream}.{}",
        config["name"].as_str().unwrap_or_default()
    );
    let mut tries = 0;
    loop {
        tries += 1;
        let created = bus
            .api(&api, json!({ "stream_name": stream, "config": config }))
            .await;
        let (Err(StoreError::Refused(refusal)), true) = (&created, tries < TRIES) else {
            return created;
        };
        match refusal.error_code().0 {
            // Without a number, the server takes its own default or its lowest limit.
            TOO_MANY_UNACKNOWLEDGED => {
                config["max_ack_pending"] = json!(limit_in(&refusal.to_string()))
            }
            KEPT_TOO_LONG => config["inactive_threshold"] = Value::Null,
            NO_SUCH_TIER => {
                config["num_replicas"] = bus.describe(store).await?.config["num_replicas"].take()
            }
            TOO_MANY_CONSUMERS => {
                delete(bus, store, |name| name.starts_with(READER_PREFIX)).await?
            }
            _ => return created,
        }
    }
}

fn limit_in(refusal: &str) -> Option<u64> {
    refusal
        .split_once("limit of ")?
        .1
        .split(' ')
        .next()?
        .parse()
        .ok()
}

async fn delete(
    bus: &Bus,
    store: Store,
    is_stale: impl Fn(&str) -> bool,
) -> Result<(), StoreError> {
    #[derive(Deserialize)]
    struct Names {
        consumers: Option<Vec<String>>,
    }
    let stream = store.stream(bus.namespace());
    let names: Names = bus
        .api(&format!("CONSUMER.NAMES.{stream}"), json!({}))
        .await?;
    for name in names.consumers.unwrap_or_default() {
        if is_stale(&name) {
            let api = format!("CONSUMER.DELETE.{stream}.{name}");
            bus.api::<Value>(&api, Value::Null).await?;
        }
    }
    Ok(())
}
