//! Taking office: reading the stores in the steps that the logic asks for.

use std::time::Duration;

use plimsoll_bus::{Bus, Store, StoreError, clock};
use plimsoll_protocol::{
    OwnerName, Size,
    api::{Cap, Limits, ResourceCap},
};
use plimsoll_wire::Epoch;
use serde_json::{Value, json};
use tracing::{debug, warn};

use super::{
    Restart, encode,
    feed::{Delivery, Feed},
    keys,
};
use crate::logic::{
    Action, Checkpoint, Distributor, FORMAT, Input, RecoveryInput, RecoveryStep, Setting,
};

const RETRY: Duration = Duration::from_millis(250);
/// A replay that brings nothing for this long looks whether its last message has aged out.
const STALL: Duration = Duration::from_secs(2);

/// Returns the node events that follow.
pub(super) async fn recover(
    bus: &Bus,
    epoch: Epoch,
    logic: &mut Distributor,
) -> Result<Feed, Restart> {
    let tell = |logic: &mut Distributor, input| logic.handle(clock::now(), Input::Recovery(input));
    let limits = |logic: &Distributor| {
        (
            logic.settings().max_queued,
            logic.settings().max_queued_bytes,
        )
    };
    let (asked, mut next) = (limits(logic), logic.poll_action());
    let (mut node_events, mut queue) = (None, None);
    while let Some(Action::Recover(step)) = next.take() {
        match step {
            RecoveryStep::WriteEpoch => {
                let key = Store::Queue.key(bus.namespace(), keys::EPOCH);
                // The node events are replayed after the first write.
                if node_events.is_none()
                    && let Some(last) =
                        persist(bus, Store::Queue, || bus.read_last(Store::Queue, &key)).await?
                {
                    let last: Value = serde_json::from_slice(&last.payload).unwrap_or_default();
                    let epoch = Epoch(last["epoch"].as_u64().unwrap_or_default());
                    tell(logic, RecoveryInput::Predecessor(epoch));
                }
                let record = encode(&json!({ "v": FORMAT, "epoch": epoch }));
                let write = || bus.write(key.clone(), record.clone(), None);
                tell(
                    logic,
                    RecoveryInput::EpochWritten(persist(bus, Store::Queue, write).await?),
                );
            }
            RecoveryStep::ReplayNodeEvents => {
                let feed = node_events.insert(Feed::node_events(bus));
                replay(bus, Store::NodeEvents, ">", feed, |event| {
                    take_node_event(logic, event)
                })
                .await?;
                tell(logic, RecoveryInput::CaughtUp);
            }
            RecoveryStep::ReplayState => {
                let mut take = |stored: &Delivery| {
                    read_state(stored)
                        .into_iter()
                        .for_each(|input| tell(logic, input))
                };
                for keys in [keys::ALL_SHORT, keys::ALL_USAGE] {
                    let subject = Store::State.key(bus.namespace(), keys);
                    let mut feed = Feed::matching(bus, Store::State, subject.clone());
                    replay(bus, Store::State, &subject, &mut feed, &mut take).await?;
                }
                tell(logic, RecoveryInput::CaughtUp);
            }
            RecoveryStep::ReplayQueue { .. } => {
                // A later replay goes on where the last one stopped.
                let feed = queue.get_or_insert_with(|| Feed::bucket(bus, Store::Queue));
                while next.is_none() {
                    let Delivery { seq, message, .. } = feed.next().await?;
                    tell(
                        logic,
                        RecoveryInput::Entry(keys::entry(seq, &message.subject, &message.payload)),
                    );
                    next = logic.poll_action();
                }
            }
            RecoveryStep::ReadRoom => {
                let room = persist(bus, Store::Queue, || bus.room_in(Store::Queue)).await?;
                tell(logic, RecoveryInput::Room(room));
            }
        }
        if next.is_none() && !logic.has_recovered() {
            next = logic.poll_action();
        }
    }
    let (jobs, bytes) = limits(logic);
    if (jobs, bytes) != asked {
        warn!(
            "--queue-size limits the queue to {jobs} jobs and {}",
            Size(bytes)
        );
    }
    assert!(
        logic.has_recovered(),
        "the logic asks for nothing else until it has recovered"
    );
    Ok(node_events.expect("the node events have been replayed"))
}

async fn persist<T, F: Future<Output = Result<T, StoreError>>>(
    bus: &Bus,
    store: Store,
    request: impl Fn() -> F,
) -> Result<T, Restart> {
    loop {
        if let Ok(value) = request().await {
            return Ok(value);
        }
        if let Err(StoreError::Missing) = bus.extent(store).await {
            return Err(Restart::StoreGone(store.name(bus.namespace())));
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// Reads a feed, whose messages match `subject`, up to what its stream has now.
async fn replay(
    bus: &Bus,
    store: Store,
    subject: &str,
    feed: &mut Feed,
    mut take: impl FnMut(&Delivery),
) -> Result<(), Restart> {
    let last = match subject {
        ">" => persist(bus, store, || bus.extent(store)).await?.last_seq,
        _ => (persist(bus, store, || bus.read_last(store, subject)).await?).map_or(0, |it| it.seq),
    };
    let mut read = 0;
    while persist(bus, store, || bus.read_matching(store, subject, read + 1))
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

fn read_state(Delivery { seq, message, .. }: &Delivery) -> Option<RecoveryInput> {
    #[derive(serde::Deserialize)]
    struct Owner {
        name: OwnerName,
        limits: Limits,
    }
    let setting = match keys::split(&message.subject)? {
        ("usage", _) => {
            return serde_json::from_slice(&message.payload)
                .ok()
                .map(RecoveryInput::Usage);
        }
        ("shares", _) => {
            return serde_json::from_slice(&message.payload)
                .ok()
                .map(RecoveryInput::Shares);
        }
        ("owner", _) => {
            let Owner { name, limits } = serde_json::from_slice(&message.payload).ok()?;
            Setting::Owner(name, limits)
        }
        ("batch", _) => Setting::Batch(serde_json::from_slice(&message.payload).ok()?),
        ("pool", _) => {
            let pool: ResourceCap = serde_json::from_slice(&message.payload).ok()?;
            Setting::Pool(pool.resource, pool.total)
        }
        ("kind", _) => {
            return serde_json::from_slice(&message.payload)
                .ok()
                .map(RecoveryInput::Kind);
        }
        ("checkpoint", "jobs") => {
            let checkpoint = Box::new(Checkpoint::decode(&message.payload));
            return Some(RecoveryInput::Checkpoint(*seq, checkpoint));
        }
        ("cap", _) => {
            let cap: Cap = serde_json::from_slice(&message.payload).ok()?;
            Setting::Cap(cap.kind, cap.max_running)
        }
        // The record of an undo is no `Drain`.
        ("drain", node) => Setting::Drain(
            node.parse().ok()?,
            serde_json::from_slice(&message.payload).ok(),
        ),
        _ => return None,
    };
    Some(RecoveryInput::Setting(setting))
}
