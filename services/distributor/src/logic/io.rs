//! What the logic is told, and what it asks for. An action is one request to NATS.
//!
//! Each action that names an answer must get exactly one, if only [`Failed`]. The logic tries again
//! at once, so a driver lets a moment pass before it reports a failure.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use plimsoll_bus::Guard;
use plimsoll_protocol::{
    JobEvent, JobId, JobSpec, NodeEvent, NodeName, OwnerName, Timestamp,
    api::{ApiError, Job},
};
use plimsoll_wire::{Epoch, FromNode, Owner, Roster, RosterRequest, Sender, Seq, ToNode};

use super::{
    BatchEntry, BatchPage, Checkpoint, Day, Entry, Halt, KindRecord, PageId, Record, Setting,
    SharesRecord, StoredEvent, UsagePage,
};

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
    pub sender: Sender,
    pub payload: Bytes,
    /// Whether any distributor may have been given it before.
    pub again: bool,
}

/// The jobs stream, according to its leader.
#[derive(Debug, Clone, Default)]
pub struct Submits {
    pub last_seq: Seq,
    pub is_empty: bool,
    pub is_closed: bool,
    /// The message that was asked for. It is read after the rest.
    pub next: Option<Submission>,
}

/// A change to the jobs stream, after it has gone back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Repair {
    /// Make it take no submits.
    Close,
    /// Make this its next sequence, which removes all its messages.
    Advance(Seq),
    Open,
}

#[derive(Debug, Clone)]
pub enum Input {
    /// Corrects the wall clock, which otherwise runs on with the monotonic one.
    Wall(Timestamp),
    Submitted(Submission),
    /// The messages that follow come from a new consumer, and so perhaps from another stream.
    NewReader,
    /// The jobs stream delivers no more while this many messages are unacknowledged.
    ReaderLimit(u64),
    /// Ends the job of a message that has yet to be read in its turn, as when the queue is full.
    Withdraw(Submission, Halt),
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
    History(HistoryInput),
    Recovery(RecoveryInput),
    /// The message of a call. Answered by [`Action::Answer`], unless this time in office ends first.
    Call {
        ticket: Ticket,
        sender: Sender,
        payload: Bytes,
    },
    /// As [`Self::Call`], but it only finds out whether the job of a service could start.
    Probe {
        ticket: Ticket,
        sender: Sender,
        payload: Bytes,
    },
    /// Somebody still waits for the call with this id.
    AskedAbout(JobId),
    /// For a while, the cluster is to have so many workers for this warm job.
    Keep {
        job: Box<JobSpec>,
        owner: Owner,
        count: u32,
    },
    /// Answered by [`Action::Done`], unless another leader's write gets in the way.
    Cancel {
        id: JobId,
        /// If set, another owner's job is spared.
        only: Option<OwnerName>,
        ticket: Ticket,
    },
    /// Answered by [`Action::Done`].
    Set {
        setting: Setting,
        ticket: Ticket,
    },
    ForgetKind(String),
    /// This time in office is about to end, so what has been learned is to be stored now.
    Resigning,

    /// With the record's new revision.
    Written {
        seq: Seq,
        result: Result<u64, Failed>,
    },
    Read {
        seq: Seq,
        result: Result<Option<Entry>, Failed>,
    },
    Next(Result<Option<Entry>, Failed>),
    Purged {
        purge: Purge,
        result: Result<(), Failed>,
    },
    Published {
        ticket: Ticket,
        result: Result<(), Failed>,
    },
    EventRead {
        query: EventQuery,
        result: Result<Option<StoredEvent>, Failed>,
    },
    SettingSaved(Result<(), Failed>),
    UsageSaved(PageId, Result<(), Failed>),
    /// With its new revision.
    CheckpointSaved(Result<u64, Failed>),
    /// With its revision, which is 0 if there is none.
    CheckpointRead(Result<(u64, Checkpoint), Failed>),
    Looked(Result<Submits, Failed>),
    Repaired,
    AppendedToLog {
        batch: Arc<str>,
        result: Result<(), Failed>,
    },
    /// With the page's position.
    LogRead {
        batch: Arc<str>,
        result: Result<Option<(u64, BatchPage)>, Failed>,
    },
    /// A query is about to list this batch.
    WantLog(String),
    /// What a job's input files come to.
    Weighed(Seq, super::Weight),
}

#[derive(Debug, Clone)]
pub enum Action {
    /// Store a job's record if its revision is still `expected`, which is 0 for a new one.
    /// Answer with [`Input::Written`].
    Write {
        seq: Seq,
        expected: u64,
        record: Record,
    },
    /// Read a job's record from the bucket's leader. Answer with [`Input::Read`].
    Read {
        seq: Seq,
    },
    /// Read the bucket's first entry at or after a revision. Answer with [`Input::Next`].
    ReadNext {
        from: u64,
    },
    /// Answer with [`Input::Purged`].
    Purge(Purge),
    /// Answer with [`Input::Published`].
    Publish {
        ticket: Ticket,
        event: Arc<JobEvent>,
        guard: Option<Guard>,
    },
    /// Answer with [`Input::EventRead`].
    ReadEvent(EventQuery),
    /// Let the jobs stream drop this message.
    Ack {
        seq: Seq,
    },
    /// The same, for a message that was withdrawn before its delivery.
    Delete {
        seq: Seq,
    },
    /// Describe the jobs stream, with its first message from a sequence on. Answer with
    /// [`Input::Looked`].
    Look {
        from: Option<Seq>,
    },
    /// Answer with [`Input::Repaired`], also if it fails.
    Repair(Repair),
    /// Store it if this is still its revision. Answer with [`Input::CheckpointSaved`].
    SaveCheckpoint(u64, Box<Checkpoint>),
    /// Answer with [`Input::CheckpointRead`].
    ReadCheckpoint,
    /// Store the [`BatchPage::after`] the log's last, by compare-and-set. Answer with
    /// [`Input::AppendedToLog`].
    AppendToLog {
        batch: Arc<str>,
        entries: Vec<BatchEntry>,
    },
    /// Read the log's first page after a position. Answer with [`Input::LogRead`].
    ReadLog {
        batch: Arc<str>,
        after: u64,
    },
    /// End this time in office, and begin the next.
    Restart,
    /// Answer with [`Input::SettingSaved`].
    SaveSetting(Setting),
    /// Store what is known about a kind, or remove it. Losing this costs only some learning.
    SaveKind {
        name: Arc<str>,
        record: Option<Box<KindRecord>>,
    },
    /// Answer with [`Input::UsageSaved`].
    SaveUsage(Box<UsagePage>),
    /// Remove a day's pages. If this fails, a later leader asks again.
    ForgetUsage(Day),
    /// Losing this costs only some fairness after a failover.
    SaveShares(Box<SharesRecord>),
    /// Keep trying until it is done.
    Recover(RecoveryStep),
    Send {
        node: NodeName,
        frame: ToNode,
    },
    /// Answer with [`Input::Roster`].
    AskRoster(RosterRequest),

    /// A cancellation or a setting is durable, or there was nothing to cancel.
    Done {
        ticket: Ticket,
        result: Result<(), Failed>,
    },
    /// A call has ended, or is refused.
    Answer {
        ticket: Ticket,
        reply: Result<Box<Job>, ApiError>,
    },
    /// This `finished` or `rejected` is in the stream: tell those who wait for its id.
    Ended(Arc<JobEvent>),
}

pub(super) type Actions = VecDeque<Action>;

/// Removes entries with a revision under `below`: a whole block's, or one job's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Purge {
    pub block: u64,
    pub only: Option<Seq>,
    pub below: u64,
}

/// Asks the stream's leader for one event of one type about one id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EventQuery {
    pub id: JobId,
    pub event_type: &'static str,
    /// The first at or after this position. Without one, the last.
    pub from: Option<u64>,
    pub(super) asker: Asker,
}

/// Who is to get the answer to an [`EventQuery`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Asker {
    Outbox(Ticket),
    /// The journal, which has read this job's record.
    Journal(Seq),
    /// The same, which asks whether another leader has turned that job away.
    TurnedAway(Seq),
    /// The two lines of intake.
    Named,
    Dependent,
    /// One of those lines, which asks whether this message was rejected before.
    Rejection {
        seq: Seq,
        is_named: bool,
    },
    /// The held jobs that were inherited.
    Dependencies,
}

impl Asker {
    /// Asks how the job with this id has ended.
    pub(super) fn look_up(self, id: JobId) -> Action {
        Action::ReadEvent(EventQuery {
            id,
            event_type: "finished",
            from: None,
            asker: self,
        })
    }

    /// Goes through an id's `rejected` events for that of one message.
    pub(super) fn look_for_rejection(self, id: JobId, seq: Seq) -> Action {
        let is_named = self == Self::Named;
        let asker = match self {
            Self::Journal(_) => Self::TurnedAway(seq),
            _ => Self::Rejection { seq, is_named },
        };
        Action::ReadEvent(EventQuery {
            id,
            event_type: "rejected",
            from: Some(1),
            asker,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecoveryStep {
    /// Write the epoch key of the queue bucket. Answer with [`RecoveryInput::EpochWritten`], and
    /// before that with the [`RecoveryInput::Predecessor`] that it named.
    WriteEpoch,
    /// Feed the latest [`Input::NodeEvent`] of each subject, then [`RecoveryInput::CaughtUp`].
    ReplayNodeEvents,
    /// Feed all that the state bucket has, then [`RecoveryInput::CaughtUp`].
    ReplayState,
    /// Feed each [`RecoveryInput::Entry`] from a revision on, until the next step is asked for.
    ReplayQueue { from: u64 },
    /// Answer with [`RecoveryInput::Room`].
    ReadRoom,
}

#[derive(Debug, Clone)]
pub enum RecoveryInput {
    Predecessor(Epoch),
    /// With its revision.
    EpochWritten(u64),
    /// With its revision.
    Checkpoint(u64, Box<Checkpoint>),
    Kind(Box<KindRecord>),
    Setting(Setting),
    Shares(Box<SharesRecord>),
    Usage(Box<UsagePage>),
    CaughtUp,
    Entry(Entry),
    /// The size of the queue bucket, if it has a limit.
    Room(Option<u64>),
}

/// The finished jobs are read in rounds: `Begin`, each new `finished` up to the stream's end, `End`.
#[derive(Debug, Clone)]
pub enum HistoryInput {
    Begin,
    /// With its position in the stream.
    Event(u64, Arc<JobEvent>),
    /// With the oldest position that the stream still has.
    End {
        first_event: u64,
    },
    /// No query needs the finished jobs. Their index is freed.
    Unused,
}
