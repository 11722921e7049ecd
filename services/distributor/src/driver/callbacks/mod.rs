//! The subscribers' records, and the callbacks that gateways take and report on.
//!
//! A record is purged once nothing more is owed. If a crash of NATS brings it back, its subscriber
//! is only called once more.

mod owed;

use std::{
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use futures_util::future::{join_all, try_join_all};
use plimsoll_bus::{Bus, Store, StoreError, clock};
use plimsoll_protocol::{
    FinalState, JobChange, JobEvent, JobId, Timestamp,
    api::{ApiError, ErrorCode, JobState},
};
use plimsoll_wire::registry::{Callback, LONG_POLL, List, Occasion, Subscriber, Take, Tried};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, OnceCell},
    time::{sleep, timeout},
};

use self::owed::{Heard, Key, NoRoom, Owed, Sight};
use super::{
    api::{Place, bad_request, unavailable},
    encode, keys, registry,
};
use crate::logic::FORMAT;

/// Three long URIs fit, with their sites.
pub(super) const MAX_SUBSCRIBER_BYTES: usize = 8 << 10;
/// How often the subscribers are reviewed, while there are any.
const REVIEW: Duration = Duration::from_millis(500);
/// Jobs that are looked up at once, and records that are removed.
const AT_ONCE: usize = 32;

pub(super) struct Callbacks {
    bus: Bus,
    owed: Mutex<Owed>,
    /// Rung when a callback may have become due, or a subscriber has come.
    bell: Notify,
    /// For subscribers, in bytes.
    room: OnceCell<u64>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    v: u32,
    added: Timestamp,
    subscriber: Subscriber,
}

fn decode(payload: &[u8]) -> Option<Stored> {
    (serde_json::from_slice(payload).ok()).filter(|stored: &Stored| stored.v == FORMAT)
}

fn ended(state: FinalState, time: Timestamp) -> Sight {
    let occasion = match state {
        FinalState::Succeeded => Occasion::Succeeded,
        _ => Occasion::Failed,
    };
    Sight::Ended(occasion, clock::wall().since(time))
}

/// `None` if the look has failed.
fn sight_of(found: Result<Place, ApiError>) -> Option<Sight> {
    Some(match found {
        Ok(Place::Known(job)) => match (job.state, job.time.unwrap_or_else(clock::wall)) {
            (JobState::Running(_), _) => Sight::Running,
            (JobState::Finished(done), time) => ended(done.state, time),
            (JobState::Rejected(_), time) => Sight::Rejected(clock::wall().since(time)),
            _ => Sight::Waiting,
        },
        // It may be in the submit buffer.
        Ok(Place::Unread { .. }) => Sight::Waiting,
        Err(error) if error.code == ErrorCode::NotFound => Sight::Absent,
        Err(_) => return None,
    })
}

impl Callbacks {
    pub(super) fn new(bus: &Bus) -> Self {
        Self {
            bus: bus.clone(),
            owed: Mutex::default(),
            bell: Notify::new(),
            room: OnceCell::new(),
        }
    }

    fn owed(&self) -> MutexGuard<'_, Owed> {
        self.owed.lock().expect("no holder panics")
    }

    fn subject(&self, (job, request): &Key) -> String {
        Store::State.key(self.bus.namespace(), &keys::subscriber(job, request))
    }

    async fn purge(&self, key: &Key) -> Result<(), StoreError> {
        self.bus.purge(Store::State, &self.subject(key)).await
    }

    /// For a `started` that is being published, and for an end that has been.
    pub(super) fn on_event(&self, event: &JobEvent) {
        let sight = match &event.change {
            _ if self.owed().is_idle() => return,
            JobChange::Started(_) => Sight::Running,
            JobChange::Finished(done) => ended(done.state, event.time),
            // It may be another message's, under the same id.
            JobChange::Rejected(_) => return self.owed().doubt(clock::now(), &event.id),
            _ => return,
        };
        self.see(&event.id, sight);
    }

    fn see(&self, job: &JobId, sight: Sight) {
        if self.owed().see(clock::now(), job, sight) {
            self.bell.notify_waiters();
        }
    }

    /// `in_office` returns once the lease has been valid since its call.
    pub(super) async fn add<F: Future<Output = Result<(), ApiError>>>(
        &self,
        subscriber: Subscriber,
        in_office: impl Fn() -> F,
    ) -> Result<Value, ApiError> {
        let (request, owner) = (&subscriber.request, subscriber.owner.clone());
        if !(1..=64).contains(&request.len()) || !request.bytes().all(|b| b.is_ascii_alphanumeric())
        {
            return Err(bad_request("`request` must be 1 to 64 letters or digits"));
        }
        let subject = self.subject(&(subscriber.job.clone(), request.clone()));
        let room = self.room.get_or_try_init(|| registry::room(&self.bus));
        let room = *room.await.map_err(unavailable)?;
        in_office().await?;
        let stored = Stored {
            v: FORMAT,
            added: clock::wall(),
            subscriber,
        };
        let record = encode(&stored);
        let bytes = record.len() as u64;
        let admitted = (self.owed()).admit(clock::now(), stored.subscriber, bytes, room);
        if let Err(no_room) = admitted {
            let mut error = match no_room {
                NoRoom::ForAnyone => unavailable("too many callbacks are owed"),
                NoRoom::ForOwner => unavailable(format!("too many callbacks are owed to {owner}")),
            };
            (error.busy, error.over_limit) = (true, no_room == NoRoom::ForOwner);
            return Err(error);
        }
        self.bell.notify_waiters();
        match self.bus.write(subject.clone(), record, Some(0)).await {
            Ok(_) => {}
            // An earlier try has landed, or is about to.
            Err(StoreError::Conflict) => {
                let found = self.bus.read_last(Store::State, &subject).await;
                (found.map_err(unavailable)?)
                    .ok_or_else(|| unavailable("the subscriber is being stored"))?;
            }
            Err(error) => return Err(unavailable(error)),
        }
        // A successor that read the bucket before this write would never call the subscriber.
        in_office().await?;
        Ok(json!({}))
    }

    /// Lends the callbacks that are due, and waits a while if none is.
    pub(super) async fn take<F: Future<Output = Result<(), ApiError>>>(
        &self,
        mut take: Take,
        in_office: impl Fn() -> F,
    ) -> Result<List<Callback>, ApiError> {
        // They must all fit the reply.
        take.limit = (take.limit).clamp(1, self.bus.client().max_payload() / MAX_SUBSCRIBER_BYTES);
        let until = clock::now() + LONG_POLL;
        while clock::now() < until {
            // A successor lends the same ones.
            in_office().await?;
            let rung = self.bell.notified();
            let wake = match self.owed().take(clock::now(), &take) {
                Ok(items) => return Ok(List { items }),
                Err(next) => next.map_or(until, |next| next.min(until)),
            };
            let _ = timeout(wake.since(clock::now()), rung).await;
        }
        Ok(List { items: Vec::new() })
    }

    /// Answers once the record has what the subscriber has heard, so that no successor says it
    /// again. If that write fails, one may.
    pub(super) async fn report(&self, tried: Tried) -> Value {
        let heard = self.owed().report(clock::now(), &tried);
        self.bell.notify_waiters();
        let key = (tried.job, tried.request);
        match heard {
            Heard::Nothing => {}
            Heard::Start => {
                let subject = self.subject(&key);
                if let Ok(Some(found)) = self.bus.read_last(Store::State, &subject).await
                    && let Some(mut stored) = decode(&found.payload)
                {
                    stored.subscriber.targets.remove(&Occasion::Running);
                    let _ = (self.bus.write(subject, encode(&stored), Some(found.seq))).await;
                }
            }
            Heard::End => {
                if self.purge(&key).await.is_err() {
                    self.owed().spend(key);
                    self.bell.notify_waiters();
                }
            }
        }
        json!({})
    }

    /// Takes on the last leader's subscribers, and then reviews all for as long as there are any.
    pub(super) async fn keep<F: Future<Output = Result<Place, ApiError>>>(
        &self,
        find: impl Fn(JobId) -> F,
    ) {
        let mut from = 1;
        while self.adopt(&mut from).await.is_err() {
            sleep(REVIEW).await;
        }
        loop {
            let rung = self.bell.notified();
            if self.owed().is_idle() {
                rung.await;
            }
            let jobs = self.owed().review(clock::now(), AT_ONCE);
            let looked = join_all(jobs.into_iter().map(|job| async {
                let sight = sight_of(find(job.clone()).await);
                sight.inspect(move |sight| self.see(&job, *sight));
            }));
            let looked = looked.await.len();
            let purged = self.purge_spent().await;
            if !purged.is_ok_and(|purged| purged.max(looked) == AT_ONCE) {
                sleep(REVIEW).await;
            }
        }
    }

    async fn adopt(&self, from: &mut u64) -> Result<(), StoreError> {
        let all = Store::State.key(self.bus.namespace(), keys::ALL_SUBSCRIBERS);
        while let Some(found) = self.bus.read_matching(Store::State, &all, *from).await? {
            if let Some(stored) = decode(&found.payload) {
                let age = clock::wall().since(stored.added);
                let bytes = found.payload.len() as u64;
                (self.owed()).adopt(clock::now(), stored.subscriber, bytes, age);
            }
            *from = found.seq + 1;
        }
        Ok(())
    }

    /// Returns how many records have gone.
    async fn purge_spent(&self) -> Result<usize, StoreError> {
        let spent = self.owed().spent(AT_ONCE);
        try_join_all(spent.iter().map(|key| self.purge(key))).await?;
        self.owed().removed(spent.len());
        Ok(spent.len())
    }
}
