//! What the logic is told, and what it asks for.
//!
//! Each action that names an answer must get exactly one, if only [`Failed`]. The logic tries again
//! at once, so a driver lets a moment pass before it reports a failure.

use std::sync::Arc;

use bytes::Bytes;
use plimsoll_protocol::{JobEvent, JobId, NodeEvent, NodeName, Timestamp};
use plimsoll_wire::{FromNode, Roster, RosterRequest, Seq, ToNode};

use super::{Drain, Entry, Found, KindRecord, Record};

/// Refused, or not answered in time. A write that failed may have landed, or may land yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Failed;

/// Pairs a question with its answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// One message of the jobs stream.
#[derive(Debug, Clone)]
pub struct Submission {
    pub seq: Seq,
    /// When the stream stored it.
    pub time: Timestamp,
    pub payload: Bytes,
    /// Whether any distributor may have been given it before.
    pub again: bool,
}

#[derive(Debug, Clone)]
pub enum Input {
    Submitted(Submission),
    /// In the stream's order. A repeat is harmless.
    NodeEvent {
        seq: u64,
        event: NodeEvent,
    },
    Frame {
        node: NodeName,
        frame: Box<FromNode>,
    },
    Roster(Result<Roster, Failed>),
    /// Answered by [`Action::Cancelled`], unless another leader's write gets in the way.
    Cancel {
        id: JobId,
        ticket: Ticket,
    },
    /// The stored drain of a node, or that it has none any more.
    Drain {
        node: NodeName,
        drain: Option<Drain>,
    },
    /// The stored cap of a kind, or that it has none any more.
    Cap {
        kind: String,
        max_running: Option<u32>,
    },
    ForgetKind(String),
    /// Corrects the wall clock, which otherwise runs on with the monotonic one.
    Wall(Timestamp),
    /// The size of the bucket, while recovering.
    Room(u64),
    History(HistoryInput),
    Outcome {
        id: JobId,
        result: Result<Option<plimsoll_protocol::FinalState>, Failed>,
    },
    /// This time in office is about to end, so what has been learned is to be stored now.
    Resigning,
    /// A stored kind, while recovering.
    Kind(Box<KindRecord>),
    /// An entry of the bucket, while recovering.
    Replayed(Entry),
    /// Every entry up to this revision has been replayed.
    Recovered {
        revision: u64,
    },
    /// With the record's new revision.
    Written {
        seq: Seq,
        result: Result<u64, Failed>,
    },
    Fetched {
        seq: Seq,
        result: Result<Found, Failed>,
    },
    /// With the `seq` of the id's `finished`, if the stream has one.
    LookedUp {
        id: JobId,
        result: Result<Option<Seq>, Failed>,
    },
    Published {
        ticket: Ticket,
        result: Result<Published, Failed>,
    },
    Next(Result<Option<Entry>, Failed>),
    Purged {
        purge: Purge,
        result: Result<(), Failed>,
    },
}

/// The finished jobs are read in rounds: `Begin`, each new `finished` up to the stream's end, `End`.
#[derive(Debug, Clone)]
pub enum HistoryInput {
    Begin,
    /// With its sequence in the stream.
    Event(u64, Arc<JobEvent>),
    /// With the oldest event that the stream still has.
    End {
        first_event: u64,
    },
    /// No query needs the finished jobs. Their index is freed, unless a job waits for a batch.
    Unused,
}

pub(super) type Actions = std::collections::VecDeque<Action>;

#[derive(Debug, Clone)]
pub enum Action {
    /// Store a job's record if its revision is still `expected`, which is 0 for a new one.
    /// Answer with [`Input::Written`].
    Write {
        seq: Seq,
        expected: u64,
        record: Record,
    },
    /// Read a job's record from the bucket's leader. With `verify`, then look up that id's
    /// `finished` too. Answer with [`Input::Fetched`].
    Fetch {
        seq: Seq,
        verify: Option<JobId>,
    },
    /// Look up an id's `finished`. Answer with [`Input::LookedUp`].
    LookUp {
        id: JobId,
    },
    /// Store an event; a `finished` only if its subject is empty. With `check`, first see whether
    /// the stream has it: plain subscribers get even a publish that the stream refuses.
    /// Answer with [`Input::Published`].
    Publish {
        ticket: Ticket,
        event: Arc<JobEvent>,
        check: bool,
    },
    /// Let the jobs stream drop this message.
    Ack {
        seq: Seq,
    },
    /// Read the bucket's first entry at or after a revision. Answer with [`Input::Next`].
    ReadNext {
        from: u64,
    },
    /// Answer with [`Input::Purged`].
    Purge(Purge),
    Send {
        node: NodeName,
        frame: ToNode,
    },
    /// Answer with [`Input::Roster`].
    AskRoster(RosterRequest),
    /// Store what is known about a kind, or remove it. Losing this costs only some learning.
    SaveKind {
        name: Arc<str>,
        record: Option<Box<KindRecord>>,
    },
    /// The cancellation is durable, or there was nothing to cancel.
    Cancelled {
        ticket: Ticket,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Published {
    /// Now or earlier.
    Stored,
    /// The stream has a `finished` of another message under this id.
    IdTaken,
}

/// Removes entries with a revision under `below`: a whole block's, or one job's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Purge {
    pub block: u64,
    pub only: Option<Seq>,
    pub below: u64,
}
