//! A model of JetStream: a work queue, two buckets and two event streams.
//!
//! Each request takes effect at one instant, and nothing that was stored is ever lost. Whether and
//! when a request arrives, and its answer, is the network's business.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use plimsoll_bus::{
    Guard,
    lease::logic::{Claim, Operation},
};
use plimsoll_distributor::logic::{
    BLOCK, Entry, EventQuery, Failed, KindRecord, Purge, Record, Setting, StoredEvent, Submission,
    Ticket,
};
use plimsoll_monitor::logic::Write;
use plimsoll_protocol::{JobEvent, JobId, NodeEvent};
use plimsoll_wire::Seq;

use super::{clock::Clock, message::Role};

/// Small, so that other writes can fall in the middle of a replay.
const PAGE: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Store {
    Jobs,
    Queue,
    State,
    JobEvents,
    NodeEvents,
}

#[derive(Debug, Clone)]
pub(super) enum Request {
    Lease(Role, Operation),
    ReadState,
    SaveKind(Arc<str>, Option<Box<KindRecord>>),
    SaveSetting(Setting),

    /// The messages that have not been acknowledged, in order.
    Take {
        after: Seq,
    },
    Ack(Seq),

    WriteEpoch,
    ReadRoom,
    Replay {
        from: u64,
    },
    Next {
        from: u64,
    },
    Write {
        seq: Seq,
        expected: u64,
        record: Record,
    },
    Read(Seq),
    Purge(Purge),

    ReadEvent(EventQuery),
    /// All job events after the first so many.
    History {
        after: usize,
    },
    Publish(Ticket, Arc<JobEvent>, Option<Guard>),

    NodeEvents {
        after: u64,
    },
    /// The last of each subject.
    LatestNodeEvents,
    StoreNodeEvent(Write),
    LastNodeEvent(Write),
}

impl Request {
    /// Whether it changes what is stored about a job or a node.
    pub(super) fn is_write(&self) -> bool {
        matches!(
            self,
            Self::Write { .. }
                | Self::Publish(..)
                | Self::Ack(_)
                | Self::Purge(_)
                | Self::StoreNodeEvent(_)
                | Self::WriteEpoch
        )
    }

    pub(super) fn store(&self) -> Store {
        match self {
            Self::Lease(..) | Self::ReadState | Self::SaveKind(..) | Self::SaveSetting(_) => {
                Store::State
            }
            Self::Take { .. } | Self::Ack(_) => Store::Jobs,
            Self::WriteEpoch
            | Self::ReadRoom
            | Self::Replay { .. }
            | Self::Next { .. }
            | Self::Write { .. }
            | Self::Read { .. }
            | Self::Purge(_) => Store::Queue,
            Self::ReadEvent(_) | Self::History { .. } | Self::Publish(..) => Store::JobEvents,
            Self::NodeEvents { .. }
            | Self::LatestNodeEvents
            | Self::StoreNodeEvent(..)
            | Self::LastNodeEvent(_) => Store::NodeEvents,
        }
    }
}

#[derive(Debug, Clone)]
pub(super) enum Response {
    Done,
    /// Under this sequence or revision.
    Stored(u64),
    /// A compare-and-set did not match.
    Conflict,
    Claim(Option<Box<(u64, Claim)>>),
    State(Box<State>),
    Taken(Vec<Submission>),
    Entries(Vec<Entry>),
    Event(Option<StoredEvent>),
    Events(Vec<Arc<JobEvent>>),
    NodeEvents(Vec<(u64, NodeEvent)>),
    Last(u64),
    Purged(Vec<Seq>),
}

impl Response {
    pub(super) fn stored(self) -> Result<u64, Failed> {
        match self {
            Self::Stored(seq) => Ok(seq),
            _ => Err(Failed),
        }
    }

    pub(super) fn entry(self) -> Option<Entry> {
        match self {
            Self::Entries(mut entries) => entries.pop(),
            _ => None,
        }
    }

    pub(super) fn event(self) -> Option<StoredEvent> {
        match self {
            Self::Event(event) => event,
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct State {
    pub kinds: BTreeMap<Arc<str>, Box<KindRecord>>,
    /// In the order of their writes, so the last for a node or a kind counts.
    pub settings: Vec<Setting>,
}

#[derive(Debug, Default)]
pub(super) struct JetStream {
    pub jobs: BTreeMap<Seq, Submission>,
    last_job: Seq,
    /// Each key's revision and JSON. `None` is the epoch key.
    pub bucket: BTreeMap<Option<Seq>, (u64, Vec<u8>)>,
    revision: u64,
    leases: BTreeMap<Role, (u64, Claim)>,
    pub state: State,
    /// Each id's positions in `job_log`, counted from 1.
    job_events: BTreeMap<JobId, Vec<u64>>,
    pub job_log: Vec<Arc<JobEvent>>,
    message_ids: BTreeSet<String>,
    pub node_events: Vec<NodeEvent>,
    /// So many of them have aged out.
    pub aged: usize,
}

impl JetStream {
    pub(super) fn submit(&mut self, now: Duration, payload: &str) -> Seq {
        self.last_job += 1;
        let submission = Submission {
            seq: self.last_job,
            time: Clock::exact().wall(now),
            payload: payload.to_owned().into(),
            again: false,
        };
        self.jobs.insert(self.last_job, submission);
        self.last_job
    }

    pub(super) fn serve(&mut self, request: &Request) -> Response {
        match request {
            Request::Lease(role, operation) => self.lease(*role, operation),
            Request::ReadState => Response::State(Box::new(self.state.clone())),
            Request::SaveKind(name, kind) => set(&mut self.state.kinds, name, kind),
            Request::SaveSetting(setting) => {
                self.state.settings.push(setting.clone());
                Response::Done
            }
            Request::ReadRoom => Response::Done,
            Request::Take { after } => self.take(*after),
            Request::Ack(seq) => set(&mut self.jobs, seq, &None),
            Request::WriteEpoch => self.put(None, Vec::new()),
            Request::Replay { from } => self.entries(*from, PAGE),
            Request::Next { from } => self.entries(*from, 1),
            Request::Write {
                seq,
                expected,
                record,
            } => match self.bucket.get(&Some(*seq)).map_or(0, |(r, _)| *r) == *expected {
                true => self.put(Some(*seq), serde_json::to_vec(record).expect("plain data")),
                false => Response::Conflict,
            },
            Request::Read(seq) => Response::Entries(self.entry(Some(*seq)).into_iter().collect()),
            Request::Purge(purge) => self.purge(purge),
            Request::History { after, .. } => Response::Events(self.job_log[*after..].to_vec()),
            Request::ReadEvent(query) => {
                let mut events = self.on_subject(&query.id, query.event_type);
                let found = match query.from {
                    Some(from) => events.find(|(position, _)| *position >= from),
                    None => events.last(),
                };
                Response::Event(found.map(|(position, event)| StoredEvent::of(position, event)))
            }
            Request::Publish(_, event, guard) => self.publish(event, guard.as_ref()),
            Request::NodeEvents { after } => {
                Response::NodeEvents(self.node_events_after(*after).collect())
            }
            Request::LatestNodeEvents => {
                let all = self.node_events_after(0);
                Response::NodeEvents(all.filter(|(seq, e)| self.last_like(e) == *seq).collect())
            }
            Request::StoreNodeEvent(write) if self.last_like(&write.event) == write.after => {
                self.node_events.push(write.event.clone());
                Response::Stored(self.node_events.len() as u64)
            }
            Request::StoreNodeEvent(..) => Response::Conflict,
            Request::LastNodeEvent(write) => Response::Last(self.last_like(&write.event)),
        }
    }

    fn lease(&mut self, role: Role, operation: &Operation) -> Response {
        let stored = self.leases.get(&role);
        match operation {
            Operation::Read => Response::Claim(stored.cloned().map(Box::new)),
            Operation::Write { claim, after } if stored.map_or(0, |(r, _)| *r) == *after => {
                self.leases.insert(role, (after + 1, claim.clone()));
                Response::Stored(after + 1)
            }
            Operation::Write { .. } => Response::Conflict,
        }
    }

    fn take(&mut self, after: Seq) -> Response {
        let next = self.jobs.range_mut(after + 1..).take(PAGE);
        let taken = next.map(|(_, submission)| {
            let given = submission.clone();
            submission.again = true;
            given
        });
        Response::Taken(taken.collect())
    }

    fn put(&mut self, key: Option<Seq>, json: Vec<u8>) -> Response {
        self.revision += 1;
        self.bucket.insert(key, (self.revision, json));
        Response::Stored(self.revision)
    }

    fn entry(&self, seq: Option<Seq>) -> Option<Entry> {
        let (revision, json) = self.bucket.get(&seq)?;
        Some(Entry::decode(*revision, seq, json))
    }

    fn entries(&self, from: u64, count: usize) -> Response {
        let keys = self
            .bucket
            .iter()
            .map(|(key, (revision, _))| (*revision, *key));
        let mut keys: Vec<_> = keys.filter(|(revision, _)| *revision >= from).collect();
        keys.sort_unstable();
        let entries = keys.into_iter().filter_map(|(_, key)| self.entry(key));
        Response::Entries(entries.take(count).collect())
    }

    fn purge(&mut self, purge: &Purge) -> Response {
        let covers = |seq: Seq| seq / BLOCK == purge.block && purge.only.is_none_or(|s| s == seq);
        let purged = self.bucket.extract_if(.., |key, (revision, _)| {
            key.is_some_and(covers) && *revision < purge.below
        });
        Response::Purged(purged.filter_map(|(key, _)| key).collect())
    }

    fn on_subject(
        &self,
        id: &JobId,
        event_type: &str,
    ) -> impl Iterator<Item = (u64, &Arc<JobEvent>)> {
        let positions = self.job_events.get(id).into_iter().flatten();
        let events = positions.map(|&position| (position, &self.job_log[position as usize - 1]));
        events.filter(move |(_, event)| event.event_type() == event_type)
    }

    fn publish(&mut self, event: &Arc<JobEvent>, guard: Option<&Guard>) -> Response {
        let last = self
            .on_subject(&event.id, event.event_type())
            .last()
            .map_or(0, |(position, _)| position);
        match guard {
            Some(Guard::After(expected)) if *expected != last => return Response::Conflict,
            Some(Guard::Once(id)) if !self.message_ids.insert(id.clone()) => return Response::Done,
            _ => {}
        }
        self.job_log.push(event.clone());
        let position = self.job_log.len() as u64;
        self.job_events
            .entry(event.id.clone())
            .or_default()
            .push(position);
        Response::Stored(position)
    }

    fn node_events_after(&self, seq: u64) -> impl Iterator<Item = (u64, NodeEvent)> {
        let skipped = self.aged.max(seq as usize);
        (skipped as u64 + 1..).zip(self.node_events[skipped..].iter().cloned())
    }

    /// The last sequence on an event's subject.
    fn last_like(&self, event: &NodeEvent) -> u64 {
        let like = |e: &NodeEvent| e.node == event.node && e.event_type() == event.event_type();
        let last = self.node_events[self.aged..].iter().rposition(like);
        last.map_or(0, |index| (self.aged + index + 1) as u64)
    }

    pub(super) fn next_seq(&self) -> Seq {
        self.last_job + 1
    }

    /// Starts the jobs stream at a later sequence, so that a few jobs can span two blocks.
    pub(super) fn skip_to(&mut self, seq: Seq) {
        self.last_job = seq;
    }
}

fn set<K: Ord + Clone, V: Clone>(map: &mut BTreeMap<K, V>, key: &K, value: &Option<V>) -> Response {
    match value {
        Some(value) => map.insert(key.clone(), value.clone()),
        None => map.remove(key),
    };
    Response::Done
}
