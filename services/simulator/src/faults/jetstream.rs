//! A model of JetStream: a work queue, two buckets and two event streams.
//!
//! Each request takes effect at one instant, and nothing that was stored is ever lost. Whether and
//! when a request arrives, and its answer, is the network's business.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use plimsoll_bus::lease::logic::{Claim, Operation};
use plimsoll_distributor::logic::{
    BLOCK, Drain, Entry, KindRecord, Purge, Record, Submission, Ticket,
};
use plimsoll_monitor::logic::Write;
use plimsoll_protocol::{JobEvent, JobId, NodeEvent, NodeName};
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
    SaveDrain(NodeName, Option<Drain>),

    /// The messages that have not been acknowledged, in order.
    Take {
        after: Seq,
    },
    Ack(Seq),

    WriteEpoch,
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
    Read {
        seq: Seq,
        verify: Option<JobId>,
    },
    Purge(Purge),

    /// An id's `finished`, for itself or as the second half of a job's fetch.
    LookUp {
        id: JobId,
        fetched: Option<(Seq, Option<Entry>)>,
    },
    /// The same, for jobs that wait for it.
    Outcome(JobId),
    /// All job events after the first so many.
    History {
        after: usize,
    },
    /// What the stream has about the event's job.
    Find(Ticket, Arc<JobEvent>),
    /// With a number, only if the event's subject has so many messages.
    Publish(Ticket, Arc<JobEvent>, Option<usize>),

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
            Self::Lease(..) | Self::ReadState | Self::SaveKind(..) | Self::SaveDrain(..) => {
                Store::State
            }
            Self::Take { .. } | Self::Ack(_) => Store::Jobs,
            Self::WriteEpoch
            | Self::Replay { .. }
            | Self::Next { .. }
            | Self::Write { .. }
            | Self::Read { .. }
            | Self::Purge(_) => Store::Queue,
            Self::LookUp { .. }
            | Self::Outcome(_)
            | Self::History { .. }
            | Self::Find(..)
            | Self::Publish(..) => Store::JobEvents,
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
    Events(Vec<Arc<JobEvent>>),
    NodeEvents(Vec<(u64, NodeEvent)>),
    Last(u64),
    Purged(Vec<Seq>),
}

#[derive(Debug, Clone, Default)]
pub(super) struct State {
    pub kinds: BTreeMap<Arc<str>, Box<KindRecord>>,
    pub drains: BTreeMap<NodeName, Drain>,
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
    job_events: BTreeMap<JobId, Vec<Arc<JobEvent>>>,
    /// The same events, in order.
    pub job_log: Vec<Arc<JobEvent>>,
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
            Request::SaveDrain(node, drain) => set(&mut self.state.drains, node, drain),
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
            Request::Read { seq, .. } => {
                Response::Entries(self.entry(Some(*seq)).into_iter().collect())
            }
            Request::Purge(purge) => self.purge(purge),
            Request::History { after, .. } => Response::Events(self.job_log[*after..].to_vec()),
            Request::LookUp { id, .. } | Request::Outcome(id) => self.events_of(id),
            Request::Find(_, event) => self.events_of(&event.id),
            Request::Publish(_, event, expected) => self.publish(event, *expected),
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
        Some(Entry {
            revision: *revision,
            seq,
            record: Record::decode(json).map(Box::new),
        })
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

    fn events_of(&self, id: &JobId) -> Response {
        Response::Events(self.job_events.get(id).cloned().unwrap_or_default())
    }

    fn publish(&mut self, event: &Arc<JobEvent>, expected: Option<usize>) -> Response {
        let events = self.job_events.entry(event.id.clone()).or_default();
        // These carry a message id, by which the stream knows a repeat.
        let answers = event.settles().is_some() && expected.is_none();
        if answers
            && events
                .iter()
                .any(|other| other.settles() == event.settles())
        {
            return Response::Done;
        }
        if expected.is_some_and(|count| on_subject(events, event).count() != count) {
            return Response::Conflict;
        }
        events.push(event.clone());
        self.job_log.push(event.clone());
        Response::Stored(self.job_log.len() as u64)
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

/// Those of a job's events that share a subject with `event`.
pub(super) fn on_subject<'a>(
    events: &'a [Arc<JobEvent>],
    event: &'a JobEvent,
) -> impl Iterator<Item = &'a Arc<JobEvent>> {
    events
        .iter()
        .filter(|other| other.event_type() == event.event_type())
}
