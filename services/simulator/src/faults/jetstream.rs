//! A model of JetStream: a work queue, two buckets, two event streams, and the batches' logs.
//!
//! Each request takes effect at one instant. Whether and when it arrives, and its answer, is the
//! network's business.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use plimsoll_bus::{
    Guard,
    lease::logic::{Claim, Operation},
};
use plimsoll_distributor::logic::{
    BLOCK, BatchEntry, BatchPage, Checkpoint, Entry, EventQuery, Failed, KindRecord, PageId, Purge,
    Record, Repair, Setting, SharesRecord, StoredEvent, Submission, Submits, Ticket, UsagePage,
};
use plimsoll_monitor::logic::Write;
use plimsoll_protocol::{JobEvent, JobId, NodeEvent};
use plimsoll_wire::{Epoch, Seq};

use super::{jobs_stream::JobsStream, message::Role};

/// Small, so that other writes can fall in the middle of a replay.
const PAGE: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Store {
    Jobs,
    Queue,
    State,
    JobEvents,
    Batches,
    NodeEvents,
}

#[derive(Debug, Clone)]
pub(super) enum Request {
    Lease(Role, Operation),
    ReadState,
    SaveKind(Arc<str>, Option<Box<KindRecord>>),
    SaveSetting(Setting),
    SaveUsage(Box<UsagePage>),
    SaveShares(Box<SharesRecord>),
    SaveCheckpoint(u64, Box<Checkpoint>),
    ReadCheckpoint,

    /// The messages that have not been acknowledged, in order. Each `life` is the stream's, as the
    /// caller last knew it.
    Take {
        after: Seq,
        life: Option<u32>,
    },
    Ack {
        seq: Seq,
        life: Option<u32>,
    },
    Look(Option<Seq>),
    /// The same, to withdraw this message.
    Peek(Seq),
    Repair(Repair, u32),

    AppendToLog(Arc<str>, Vec<BatchEntry>),
    ReadLog(Arc<str>, u64),

    WriteEpoch(Epoch),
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
                | Self::Ack { .. }
                | Self::SaveCheckpoint(..)
                | Self::Repair(..)
                | Self::AppendToLog(..)
                | Self::Purge(_)
                | Self::StoreNodeEvent(_)
                | Self::WriteEpoch(_)
        )
    }

    pub(super) fn store(&self) -> Store {
        match self {
            Self::Lease(..)
            | Self::ReadState
            | Self::SaveKind(..)
            | Self::SaveSetting(_)
            | Self::SaveUsage(_)
            | Self::SaveShares(_)
            | Self::SaveCheckpoint(..)
            | Self::ReadCheckpoint => Store::State,
            Self::Take { .. }
            | Self::Ack { .. }
            | Self::Look(_)
            | Self::Peek(_)
            | Self::Repair(..) => Store::Jobs,
            Self::AppendToLog(..) | Self::ReadLog(..) => Store::Batches,
            Self::WriteEpoch(_)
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
    /// The epoch key's new revision, and its value before.
    Epoch(u64, Option<Epoch>),
    Checkpoint(u64, Box<Checkpoint>),
    Taken(Vec<Submission>),
    /// The consumer is new, in this life of the stream.
    NewConsumer(u32),
    Submits(Box<Submits>, u32),
    /// These messages have left the jobs stream.
    Removed(Vec<Seq>),
    Page(Option<Box<(u64, BatchPage)>>),
    Entries(Vec<Entry>),
    Event(Option<StoredEvent>),
    /// With the position before the first.
    Events(usize, Vec<Arc<JobEvent>>),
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
    pub usage: BTreeMap<PageId, UsagePage>,
    pub shares: Option<Box<SharesRecord>>,
    pub checkpoint: (u64, Box<Checkpoint>),
}

#[derive(Debug, Default)]
pub(super) struct JetStream {
    pub jobs: JobsStream,
    epoch: Option<Epoch>,
    /// Of every distributor that has taken office.
    pub epochs: BTreeSet<Epoch>,
    /// Each key's revision and JSON. `None` is the epoch key.
    pub bucket: BTreeMap<Option<Seq>, (u64, Vec<u8>)>,
    revision: u64,
    leases: BTreeMap<Role, (u64, Claim)>,
    pub state: State,
    /// Each id's positions in `job_log`, counted from 1.
    job_events: BTreeMap<JobId, Vec<u64>>,
    pub job_log: Vec<Arc<JobEvent>>,
    /// So many of them have been forgotten.
    forgotten: usize,
    logs: BTreeMap<Arc<str>, Vec<(u64, BatchPage)>>,
    message_ids: BTreeSet<String>,
    pub node_events: Vec<NodeEvent>,
    /// So many of them have aged out.
    pub aged: usize,
}

impl JetStream {
    pub(super) fn serve(&mut self, request: &Request) -> Response {
        match request {
            Request::Lease(role, operation) => self.lease(*role, operation),
            Request::ReadState => Response::State(Box::new(self.state.clone())),
            Request::SaveKind(name, kind) => set(&mut self.state.kinds, name, kind),
            Request::SaveSetting(setting) => {
                self.state.settings.push(setting.clone());
                Response::Done
            }
            Request::SaveUsage(page) => set(&mut self.state.usage, &page.id, &Some(*page.clone())),
            Request::SaveShares(record) => {
                self.state.shares = Some(record.clone());
                Response::Done
            }
            Request::ReadRoom => Response::Done,
            Request::SaveCheckpoint(expected, new) if *expected == self.state.checkpoint.0 => {
                self.state.checkpoint = (expected + 1, new.clone());
                Response::Stored(expected + 1)
            }
            Request::SaveCheckpoint(..) => Response::Conflict,
            Request::ReadCheckpoint => {
                let (revision, checkpoint) = self.state.checkpoint.clone();
                Response::Checkpoint(revision, checkpoint)
            }
            &Request::Take { after, life } if life == Some(self.jobs.life) => {
                Response::Taken(self.jobs.take(after))
            }
            Request::Take { .. } => Response::NewConsumer(self.jobs.life),
            &Request::Ack { seq, life } if life == Some(self.jobs.life) => Response::Removed(
                self.jobs
                    .messages
                    .remove(&seq)
                    .iter()
                    .map(|_| seq)
                    .collect(),
            ),
            &Request::Repair(repair, life) if life == self.jobs.life => {
                Response::Removed(self.jobs.repair(repair))
            }
            Request::Ack { .. } | Request::Repair(..) => Response::Done,
            Request::Look(from) => {
                Response::Submits(Box::new(self.jobs.look(*from)), self.jobs.life)
            }
            Request::Peek(seq) => self.serve(&Request::Look(Some(*seq))),
            Request::AppendToLog(batch, entries) => self.append(batch, entries),
            Request::ReadLog(batch, after) => {
                let mut pages = self.logs.get(batch).into_iter().flatten();
                Response::Page(pages.find(|(at, _)| at > after).cloned().map(Box::new))
            }
            Request::WriteEpoch(epoch) => {
                self.put(None, Vec::new());
                self.epochs.insert(*epoch);
                Response::Epoch(self.revision, self.epoch.replace(*epoch))
            }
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
            Request::History { after } => {
                let after = self.forgotten.max(*after);
                Response::Events(after, self.job_log[after..].to_vec())
            }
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

    /// Forgets every job event, and each batch's log but for its last page.
    pub(super) fn forget(&mut self) {
        self.job_events.clear();
        self.forgotten = self.job_log.len();
        for pages in self.logs.values_mut() {
            pages.drain(..pages.len() - 1);
        }
    }

    fn append(&mut self, batch: &Arc<str>, entries: &[BatchEntry]) -> Response {
        let last = self.logs.get(batch).and_then(|pages| pages.last());
        let position = last.map_or(1, |(position, _)| position + 1);
        if let Some(page) = BatchPage::after(last.map(|(_, page)| page), entries.to_vec()) {
            (self.logs.entry(batch.clone()).or_default()).push((position, page));
        }
        Response::Done
    }
}

fn set<K: Ord + Clone, V: Clone>(map: &mut BTreeMap<K, V>, key: &K, value: &Option<V>) -> Response {
    match value {
        Some(value) => map.insert(key.clone(), value.clone()),
        None => map.remove(key),
    };
    Response::Done
}
