//! The actions that read, or take more than one step. Each runs as a task of its own.

use std::{sync::Arc, time::Duration};

use async_nats::Request;
use plimsoll_bus::{Bus, Guard, Store, StoreError};
use plimsoll_protocol::{JobChange, JobEvent, JobId};
use plimsoll_wire::{Roster, RosterRequest, Seq, subjects};
use serde_json::json;
use tokio::{sync::Semaphore, task::JoinSet};
use tracing::debug;

use super::{Answer, encode, keys};
use crate::logic::{Action, Entry, Failed, Found, Input, KindRecord, Published};

/// The logic tries again as soon as it hears of a failure.
pub(super) const RETRY_AFTER: Duration = Duration::from_millis(100);
/// Well below the server's limit on queued API calls.
const MAX_AT_ONCE: usize = 512;
const ROSTER_PATIENCE: Duration = Duration::from_secs(1);
/// How many earlier `rejected` or `duplicate` events of one id are searched for a repeat.
const MAX_SEARCHED: usize = 10_000;

pub(super) struct Requests {
    bus: Bus,
    tasks: JoinSet<Answer>,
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

    pub(super) async fn next(&mut self) -> Option<Answer> {
        self.tasks.join_next().await?.ok()
    }

    pub(super) fn try_next(&mut self) -> Option<Answer> {
        self.tasks.try_join_next()?.ok()
    }

    pub(super) async fn finish(&mut self) {
        while self.tasks.join_next().await.is_some() {}
    }
}

async fn perform(bus: &Bus, action: Action) -> Answer {
    let input = match action {
        Action::Fetch { seq, verify } => Input::Fetched {
            seq,
            result: with_back_off(fetch(bus, seq, verify)).await,
        },
        Action::LookUp { id } => Input::LookedUp {
            result: with_back_off(finished_seq(bus, &id)).await,
            id,
        },
        Action::Publish { ticket, event, .. } => {
            let result = with_back_off(publish_unless_stored(bus, &event)).await;
            return Answer {
                input: Some(Input::Published { ticket, result }),
                event: Some(event),
            };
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
            return Answer::default();
        }
        Action::Write { .. }
        | Action::Ack { .. }
        | Action::Send { .. }
        | Action::Cancelled { .. } => {
            unreachable!("the driver's loop carries these out itself")
        }
    };
    input.into()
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

fn entry(found: plimsoll_bus::Record) -> Entry {
    keys::entry(found.seq, &found.subject, &found.payload)
}

async fn fetch(bus: &Bus, seq: Seq, verify: Option<JobId>) -> Result<Found, StoreError> {
    let key = Store::Queue.key(bus.namespace(), &keys::job(seq));
    let entry = bus.read_last(Store::Queue, &key).await?.map(entry);
    let finished = match verify {
        Some(id) => finished_seq(bus, &id).await?,
        None => None,
    };
    Ok(Found { entry, finished })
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

async fn finished_seq(bus: &Bus, id: &JobId) -> Result<Option<Seq>, StoreError> {
    Ok(last_event(bus, id, "finished")
        .await?
        .and_then(|event| event.settles()))
}

/// What lets an id have one `finished`, and a message one `rejected` or `duplicate`.
pub(super) fn guard(event: &JobEvent) -> Option<Guard> {
    let seq = event.settles()?;
    Some(match event.change {
        JobChange::Finished(_) => Guard::After(0),
        _ => Guard::Once(format!("{}.{seq}", event.id)),
    })
}

async fn publish_unless_stored(bus: &Bus, event: &JobEvent) -> Result<Published, StoreError> {
    let subject = event.subject(bus.namespace());
    let stored = bus.read_last(Store::JobEvents, &subject).await?;
    if let Some(stored) = &stored {
        let last = serde_json::from_slice::<JobEvent>(&stored.payload).ok();
        let repeat = match (&event.change, last.as_ref().map(|last| &last.change)) {
            (JobChange::Finished(ours), Some(JobChange::Finished(last)))
                if ours.seq == last.seq =>
            {
                true
            }
            (JobChange::Finished(_), _) => return Ok(Published::IdTaken),
            (JobChange::Started(ours), Some(JobChange::Started(last))) => {
                ours.attempt <= last.attempt
            }
            (JobChange::Requeued(ours), Some(JobChange::Requeued(last))) => {
                ours.attempt <= last.attempt
            }
            _ => answered_before(bus, &subject, event.settles()).await?,
        };
        if repeat {
            return Ok(Published::Stored);
        }
    }
    // News of an attempt that comes after the outcome would only confuse.
    if event.settles().is_none() && finished_seq(bus, &event.id).await?.is_some() {
        return Ok(Published::Stored);
    }
    // An earlier try may land only now.
    let guard = guard(event).unwrap_or(Guard::After(stored.map_or(0, |stored| stored.seq)));
    bus.write_guarded(subject, encode(event), Some(guard))
        .await?;
    Ok(Published::Stored)
}

/// Whether any event on the subject settles this message.
async fn answered_before(
    bus: &Bus,
    subject: &str,
    message: Option<Seq>,
) -> Result<bool, StoreError> {
    let mut from = 1;
    for _ in 0..MAX_SEARCHED {
        let Some(found) = bus.read_matching(Store::JobEvents, subject, from).await? else {
            break;
        };
        if serde_json::from_slice::<JobEvent>(&found.payload)
            .is_ok_and(|event| event.settles() == message)
        {
            return Ok(true);
        }
        from = found.seq + 1;
    }
    Ok(false)
}

/// Purges the matching keys' entries under a revision; with 0, all of them.
async fn remove(bus: &Bus, store: Store, key: &str, below: u64) -> Result<(), StoreError> {
    let api = format!("STREAM.PURGE.{}", store.stream(bus.namespace()));
    let request = json!({ "filter": store.key(bus.namespace(), key), "seq": below });
    bus.api::<serde_json::Map<_, _>>(&api, request)
        .await
        .map(drop)
}

async fn save_kind(bus: &Bus, name: &str, record: Option<&KindRecord>) -> Result<(), StoreError> {
    let key = keys::kind(name);
    match record {
        Some(record) => bus
            .write(
                Store::State.key(bus.namespace(), &key),
                encode(record),
                None,
            )
            .await
            .map(drop),
        None => remove(bus, Store::State, &key, 0).await,
    }
}

async fn ask_roster(bus: &Bus, request: &RosterRequest) -> Option<Roster> {
    bus.is_connected().then_some(())?;
    let request = Request::new().payload(encode(request));
    let reply = bus
        .client()
        .send_request(subjects::roster(bus.namespace()), request);
    let reply = tokio::time::timeout(ROSTER_PATIENCE, reply)
        .await
        .ok()?
        .ok()?;
    serde_json::from_slice(&reply.payload).ok()
}
