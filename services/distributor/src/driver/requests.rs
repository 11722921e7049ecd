//! The actions that are not pipelined writes. Each runs as a task of its own.

use std::{sync::Arc, time::Duration};

use plimsoll_bus::{Bus, Store, StoreError};
use plimsoll_protocol::{JobEvent, JobId};
use plimsoll_wire::{Roster, RosterRequest, Seq, subjects};
use serde_json::json;
use tokio::{sync::Semaphore, task::JoinSet};
use tracing::debug;

use super::{batch_logs, encode, keys, submits};
use crate::logic::{
    Action, Checkpoint, Entry, EventQuery, FORMAT, Failed, Input, KindRecord, Setting, StoredEvent,
};

/// The logic tries again as soon as it hears of a failure.
pub(super) const RETRY_AFTER: Duration = Duration::from_millis(100);
/// Well below the server's limit on queued API calls.
const MAX_AT_ONCE: usize = 512;
const ROSTER_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Requests {
    bus: Bus,
    tasks: JoinSet<Option<Input>>,
    turns: Arc<Semaphore>,
}

impl Requests {
    pub(super) fn new(bus: &Bus) -> Self {
        Self {
            bus: bus.clone(),
            tasks: JoinSet::new(),
            turns: Arc::new(Semaphore::new(MAX_AT_ONCE)),
        }
    }

    pub(super) fn start(&mut self, action: Action) {
        let (bus, turns) = (self.bus.clone(), self.turns.clone());
        self.tasks.spawn(async move {
            // The monitor answers even while JetStream does not.
            let _turn = match action {
                Action::AskRoster(_) => None,
                _ => turns.acquire().await.ok(),
            };
            perform(&bus, action).await
        });
    }

    pub(super) async fn next(&mut self) -> Option<Option<Input>> {
        self.tasks.join_next().await?.ok()
    }

    pub(super) fn try_next(&mut self) -> Option<Option<Input>> {
        self.tasks.try_join_next()?.ok()
    }

    pub(super) async fn finish(&mut self) {
        while self.tasks.join_next().await.is_some() {}
    }
}

/// Returns the action's answer, if it has one.
async fn perform(bus: &Bus, action: Action) -> Option<Input> {
    Some(match action {
        Action::Read { seq } => {
            let found = with_back_off(read_record(bus, seq)).await;
            Input::Read {
                seq,
                result: found.map(|found| found.map(entry)),
            }
        }
        Action::ReadEvent(query) => Input::EventRead {
            result: with_back_off(read_event(bus, &query)).await,
            query,
        },
        Action::SaveSetting(setting) => {
            Input::SettingSaved(with_back_off(save_setting(bus, &setting)).await)
        }
        Action::ReadNext { from } => Input::Next(
            with_back_off(bus.read_from(Store::Queue, from))
                .await
                .map(|found| found.map(entry)),
        ),
        Action::Purge(purge) => {
            let key = keys::purged(&purge);
            Input::Purged {
                purge,
                result: with_back_off(remove(bus, Store::Queue, &key, purge.below)).await,
            }
        }
        Action::AskRoster(request) => Input::Roster(ask_roster(bus, &request).await.ok_or(Failed)),
        Action::SaveKind { name, record } => {
            let _ = with_back_off(save_kind(bus, &name, record.as_deref())).await;
            return None;
        }
        Action::SaveUsage(page) => {
            let saved = with_back_off(save(bus, &keys::usage(page.id), &page)).await;
            Input::UsageSaved(page.id, saved)
        }
        Action::ForgetUsage(day) => {
            let _ = remove(bus, Store::State, &keys::usage_of(day), 0).await;
            return None;
        }
        Action::SaveShares(record) => {
            let _ = save(bus, keys::SHARES, &record).await;
            return None;
        }
        Action::Delete { seq } => {
            // If this fails, the message comes in its turn and is acknowledged then.
            let _ = submits::delete(bus, seq).await;
            return None;
        }
        Action::Look { from } => Input::Looked(with_back_off(submits::look(bus, from)).await),
        Action::Repair(repair) => {
            let _ = with_back_off(submits::repair(bus, repair)).await;
            Input::Repaired
        }
        Action::SaveCheckpoint(expected, checkpoint) => {
            let key = Store::State.key(bus.namespace(), keys::CHECKPOINT);
            let write = bus.write(key, encode(&checkpoint), Some(expected));
            Input::CheckpointSaved(with_back_off(write).await)
        }
        Action::ReadCheckpoint => {
            let key = Store::State.key(bus.namespace(), keys::CHECKPOINT);
            let found = with_back_off(bus.read_last(Store::State, &key)).await;
            let decode =
                |found: plimsoll_bus::Record| (found.seq, Checkpoint::decode(&found.payload));
            Input::CheckpointRead(found.map(|found| found.map(decode).unwrap_or_default()))
        }
        Action::AppendToLog { batch, entries } => Input::AppendedToLog {
            result: with_back_off(batch_logs::append(bus, &batch, entries)).await,
            batch,
        },
        Action::ReadLog { batch, after } => Input::LogRead {
            result: with_back_off(batch_logs::read(bus, &batch, after)).await,
            batch,
        },
        other => unreachable!("{other:?} is carried out by the driver's loop"),
    })
}

async fn with_back_off<T>(
    request: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, Failed> {
    match request.await {
        Ok(value) => Ok(value),
        Err(error) => {
            debug!("a request failed: {error}");
            tokio::time::sleep(RETRY_AFTER).await;
            Err(Failed)
        }
    }
}

/// A job whose record is absent is dropped. If the whole bucket was lost, it is kept for the rescue.
async fn read_record(bus: &Bus, seq: Seq) -> Result<Option<plimsoll_bus::Record>, StoreError> {
    let key = Store::Queue.key(bus.namespace(), &keys::job(seq));
    match bus.read_last(Store::Queue, &key).await? {
        None if bus.is_replaced(Store::Queue).await? => Err(StoreError::Missing),
        found => Ok(found),
    }
}

fn entry(found: plimsoll_bus::Record) -> Entry {
    keys::entry(found.seq, &found.subject, &found.payload)
}

async fn read_event(bus: &Bus, query: &EventQuery) -> Result<Option<StoredEvent>, StoreError> {
    let subject = bus.namespace().job_event(&query.id, query.event_type);
    let found = match query.from {
        Some(from) => bus.read_matching(Store::JobEvents, &subject, from).await?,
        None => bus.read_last(Store::JobEvents, &subject).await?,
    };
    Ok(found.map(|found| StoredEvent::decode(found.seq, &found.payload)))
}

/// The latest event of one type about a job.
pub(super) async fn last_event(
    bus: &Bus,
    id: &JobId,
    event_type: &str,
) -> Result<Option<JobEvent>, StoreError> {
    let found = bus
        .read_last(Store::JobEvents, &bus.namespace().job_event(id, event_type))
        .await?;
    Ok(found.and_then(|found| serde_json::from_slice(&found.payload).ok()))
}

/// A setting is lifted by a record that says so, never by a purge: after a crash, NATS can bring
/// back an older value of a key that was purged.
pub(super) async fn save_setting(bus: &Bus, setting: &Setting) -> Result<(), StoreError> {
    let (key, record) = match setting {
        Setting::Drain(node, Some(drain)) => (keys::drain(node), json!(drain)),
        Setting::Drain(node, None) => (keys::drain(node), json!({"v": FORMAT, "undone": true})),
        // Should an old drain come back so, it is only forgotten again.
        Setting::Forget(node) => return remove(bus, Store::State, &keys::drain(node), 0).await,
        Setting::Batch(rules) => (keys::batch(&rules.batch), json!(rules)),
        Setting::ForgetBatch(name) => {
            return remove(bus, Store::State, &keys::batch(name), 0).await;
        }
        Setting::Cap(kind, most) => (
            keys::cap(kind),
            json!({"v": FORMAT, "kind": kind, "max_running": most}),
        ),
        Setting::Pool(resource, total) => (
            keys::pool(resource),
            json!({"v": FORMAT, "resource": resource, "total": total}),
        ),
        Setting::Owner(name, limits) => (
            keys::owner(name),
            json!({"v": FORMAT, "name": name, "limits": limits}),
        ),
    };
    save(bus, &key, &record).await
}

async fn save(bus: &Bus, key: &str, record: &impl serde::Serialize) -> Result<(), StoreError> {
    let subject = Store::State.key(bus.namespace(), key);
    bus.write(subject, encode(record), None).await.map(drop)
}

/// Purges the matching keys' entries under a revision; with 0, all of them.
pub(super) async fn remove(
    bus: &Bus,
    store: Store,
    key: &str,
    below: u64,
) -> Result<(), StoreError> {
    let api = format!("STREAM.PURGE.{}", store.stream(bus.namespace()));
    let request = json!({ "filter": store.key(bus.namespace(), key), "seq": below });
    bus.api::<serde_json::Map<_, _>>(&api, request)
        .await
        .map(drop)
}

async fn save_kind(bus: &Bus, name: &str, record: Option<&KindRecord>) -> Result<(), StoreError> {
    let key = keys::kind(name);
    match record {
        Some(record) => save(bus, &key, record).await,
        None => remove(bus, Store::State, &key, 0).await,
    }
}

async fn ask_roster(bus: &Bus, request: &RosterRequest) -> Option<Roster> {
    bus.is_connected().then_some(())?;
    let reply = bus.request_in_parts(subjects::roster(bus.namespace()), encode(request));
    let reply = tokio::time::timeout(ROSTER_PATIENCE, reply)
        .await
        .ok()?
        .ok()?;
    serde_json::from_slice(&reply.payload).ok()
}
