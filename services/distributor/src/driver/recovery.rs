//! Taking office: rebuilding the logic's state from JetStream.

use std::time::Duration;

use plimsoll_bus::{Bus, Store, StoreError, clock};
use plimsoll_protocol::api::Cap;
use plimsoll_wire::Epoch;
use serde_json::json;
use tracing::{debug, warn};

use super::{
    Restart, encode,
    feed::{Delivery, Feed},
    keys,
};
use crate::logic::{Distributor, FORMAT, Input};

const RETRY: Duration = Duration::from_millis(250);
/// A replay that brings nothing for this long looks whether its last message has aged out.
const STALL: Duration = Duration::from_secs(2);

/// Returns the node events that follow.
pub(super) async fn recover(
    bus: &Bus,
    epoch: Epoch,
    logic: &mut Distributor,
) -> Result<Feed, Restart> {
    // A replay cannot tell when it has caught up, unless there is a known last entry to wait for.
    let key = Store::Queue.key(bus.namespace(), keys::EPOCH);
    let mark = || {
        bus.write(
            key.clone(),
            encode(&json!({ "v": FORMAT, "epoch": epoch })),
            None,
        )
    };
    let revision = persist(bus, Store::Queue, mark).await?;

    let mut node_events = Feed::node_events(bus);
    let (mut state, mut queue) = (
        Feed::bucket(bus, Store::State),
        Feed::bucket(bus, Store::Queue),
    );
    replay(bus, Store::NodeEvents, &mut node_events, |d| {
        take_node_event(logic, d)
    })
    .await?;
    replay(bus, Store::State, &mut state, |delivery| {
        take_state(logic, delivery)
    })
    .await?;
    loop {
        let Delivery { seq, message, .. } = queue.next().await?;
        logic.handle(
            clock::now(),
            Input::Replayed(keys::entry(seq, &message.subject, &message.payload)),
        );
        if seq >= revision {
            let room = persist(bus, Store::Queue, || bus.room_in(Store::Queue)).await?;
            if let Some(room) = room {
                let limits = |logic: &Distributor| {
                    (
                        logic.settings().max_queued,
                        logic.settings().max_queued_bytes,
                    )
                };
                let asked = limits(logic);
                logic.handle(clock::now(), Input::Room(room));
                if limits(logic) != asked {
                    let (jobs, bytes) = (limits(logic).0, plimsoll_protocol::Size(limits(logic).1));
                    warn!("--queue-size limits the queue to {jobs} jobs and {bytes}");
                }
            }
            logic.handle(clock::now(), Input::Recovered { revision: seq });
            return Ok(node_events);
        }
    }
}

async fn persist<T, F: Future<Output = Result<T, StoreError>>>(
    bus: &Bus,
    store: Store,
    request: impl Fn() -> F,
) -> Result<T, Restart> {
    loop {
        match request().await {
            Ok(value) => return Ok(value),
            Err(error) => warn!("waiting for {}: {error}", store.name(bus.namespace())),
        }
        if let Err(StoreError::Missing) = bus.extent(store).await {
            return Err(Restart::StoreGone(store.name(bus.namespace())));
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// Reads a feed up to what its stream holds now.
async fn replay(
    bus: &Bus,
    store: Store,
    feed: &mut Feed,
    mut take: impl FnMut(&Delivery),
) -> Result<(), Restart> {
    let last = persist(bus, store, || bus.extent(store)).await?.last_seq;
    let mut read = 0;
    while persist(bus, store, || bus.read_from(store, read + 1))
        .await?
        .is_some_and(|next| next.seq <= last)
    {
        while read < last
            && let Ok(delivery) = tokio::time::timeout(STALL, feed.next()).await
        {
            let delivery = delivery?;
            read = delivery.seq;
            take(&delivery);
        }
    }
    Ok(())
}

pub(super) fn take_node_event(logic: &mut Distributor, Delivery { seq, message, .. }: &Delivery) {
    match serde_json::from_slice(&message.payload) {
        Ok(event) => logic.handle(clock::now(), Input::NodeEvent { seq: *seq, event }),
        Err(error) => debug!("ignored {:?}: {error}", message.subject),
    }
}

fn take_state(logic: &mut Distributor, Delivery { message, .. }: &Delivery) {
    let input = match keys::split(&message.subject) {
        Some(("kind", _)) => serde_json::from_slice(&message.payload)
            .ok()
            .map(Input::Kind),
        Some(("cap", _)) => {
            if let Ok(Cap {
                kind, max_running, ..
            }) = serde_json::from_slice(&message.payload)
            {
                logic.handle(clock::now(), Input::Cap { kind, max_running });
            }
            None
        }
        Some(("drain", node)) => {
            // The record of an undo is no `Drain`.
            let drain = serde_json::from_slice(&message.payload).ok();
            node.parse().ok().map(|node| Input::Drain { node, drain })
        }
        _ => None,
    };
    if let Some(input) = input {
        logic.handle(clock::now(), input);
    }
}
