//! New messages: each becomes a job, a `rejected` or a `duplicate`.
//!
//! Most are decided at once. One with an id waits in a line while the id is looked up, since the
//! first body wins. One with dependencies waits in a second line, so that a long chain or a wide
//! fan-in delays no other kind of message.

mod line;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use plimsoll_flow::Moment;
use plimsoll_protocol::{JobChange, JobId, JobSpec, Rejected, Size, Timestamp};
use plimsoll_wire::{Owner, Seq};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{dependencies::Awaited, table::Table};
use crate::logic::{
    Action, Actions, Asker, Submission,
    model::{Checked, Ending, Halt, ensure},
};
use line::Line;

/// Reading pauses while this many messages are undecided, or this many bytes of them. Until then,
/// a message that needs no line overtakes them.
const MAX_UNDECIDED: usize = 32_768;
const MAX_UNDECIDED_BYTES: u64 = 128 << 20;
/// It also pauses while this many wait only for the look-up of their own id. That line moves almost
/// as fast as messages are read, so a longer one would cost memory and let few others overtake.
const MAX_NAMED: usize = 4096;
/// Parsing a long `after` takes a millisecond. A message with more ids than this is therefore parsed
/// in its line, within the line's budget, and not on receipt.
const FEW_IDS: usize = 64;
/// A shorter message is cheap to parse, so its ids are not counted first.
const LONG_MESSAGE: usize = 4096;

/// After a flush's worth of dependencies, other jobs have the loop to themselves for this long.
const PAUSE: Duration = Duration::from_millis(5);
/// A short link of a chain counts as this many bytes of that work. Its look-up and its write would
/// otherwise fill the connection to NATS, ahead of each step of every other job.
const LEAST_COST: u64 = 1024;

/// A message on its way in.
#[derive(Debug)]
pub(crate) struct Message {
    /// Its job's number, by which it goes from here on.
    pub seq: Seq,
    pub submission: Submission,
    /// Set if it is read ahead of its turn, only to be ended so.
    pub halt: Option<Halt>,
}

/// A valid message.
#[derive(Debug)]
pub(crate) struct Arrival {
    pub seq: Seq,
    pub id: JobId,
    pub time: Timestamp,
    pub bytes: u32,
    again: bool,
    pub job: JobSpec,
    pub owner: Owner,
    pub halt: Option<Halt>,
}

/// What becomes of a message.
#[derive(Debug)]
pub(crate) enum Decision {
    Admit(Arrival, Awaited),
    /// Its `after` names an unknown job, as the text says.
    Dangling(Arrival, String),
    /// It makes no job. Once this event is stored, it can be acknowledged.
    Refuse {
        seq: Seq,
        id: JobId,
        change: JobChange,
        meta: Option<Value>,
        may_repeat: bool,
    },
    /// It has been dealt with before.
    Repeat(Seq),
}

/// Messages that have not yet become a job, or had their `rejected` or `duplicate` stored.
#[derive(Debug)]
pub(crate) struct Intake {
    max_job_bytes: usize,
    named: Line,
    dependent: Line,
    /// The ids of the messages in `dependent`. A later message with one must not overtake them.
    dependent_ids: BTreeMap<JobId, usize>,
    /// Set while `dependent` pauses.
    resumes: Option<Moment>,
    undecided: BTreeSet<Seq>,
    /// The messages that were read ahead of their turn, and whose turn has yet to come.
    withdrawn: BTreeSet<Seq>,
    /// The highest number that was read in its turn.
    latest: Seq,
    /// Numbers the messages in the order in which they were read.
    turns: u64,
}

impl Arrival {
    pub(crate) fn refusal(self, why: String) -> Decision {
        let change = JobChange::Rejected(Rejected::new(self.seq, why));
        self.refused_by(change)
    }

    fn refused_by(self, change: JobChange) -> Decision {
        Decision::Refuse {
            seq: self.seq,
            id: self.id,
            change,
            meta: self.job.meta,
            may_repeat: self.again,
        }
    }

    /// Whether its id may belong to a job that has finished.
    fn may_be_known(&self) -> bool {
        self.job.id.is_some() || self.again
    }

    /// The jobs that it waits for. One that is to end at once waits for none, known or not.
    fn after(&self) -> &[JobId] {
        self.halt.map_or(&self.job.after, |_| &[])
    }

    fn parse(message: &Message, max_bytes: usize) -> Result<Self, Box<Decision>> {
        let (seq, halt, message) = (message.seq, message.halt, &message.submission);
        let (time, again) = (message.time, message.again);
        let (payload, unnamed) = (&message.payload, || JobId::from_seq(message.seq));
        let parsed = match payload.len() {
            bytes if bytes > max_bytes => {
                let limit = Size(max_bytes as u64);
                Err(format!(
                    "the message is too large: {bytes} bytes, and the limit for one job is {limit}"
                ))
            }
            _ => JobSpec::parse(payload).map_err(|cause| cause.to_string()),
        };
        let owned = |job: JobSpec| Ok((message.sender.owner_of(&job)?, job));
        let (owner, job) = parsed.and_then(owned).map_err(|why| {
            let (id, meta) = JobSpec::salvage(payload);
            Box::new(Decision::Refuse {
                seq,
                id: id.unwrap_or_else(unnamed),
                change: JobChange::Rejected(Rejected::new(seq, why)),
                meta,
                may_repeat: again,
            })
        })?;
        let (id, bytes) = (job.id.clone().unwrap_or_else(unnamed), payload.len() as u32);
        Ok(Self {
            seq,
            id,
            time,
            bytes,
            again,
            job,
            owner,
            halt,
        })
    }
}

/// What can be told of a long message without building its list of ids.
#[derive(Deserialize)]
struct Glance {
    id: Option<JobId>,
    after: Vec<IgnoredAny>,
}

impl Intake {
    pub(super) fn new(max_job_bytes: usize) -> Self {
        Self {
            max_job_bytes,
            named: Line::new(Asker::Named, 0),
            dependent: Line::new(Asker::Dependent, LEAST_COST),
            dependent_ids: BTreeMap::new(),
            resumes: None,
            undecided: BTreeSet::new(),
            withdrawn: BTreeSet::new(),
            latest: 0,
            turns: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.undecided.len()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.named.bytes() + self.dependent.bytes()
    }

    pub(crate) fn latest(&self) -> Seq {
        self.latest
    }

    pub(crate) fn has_room(&self) -> bool {
        self.len() < MAX_UNDECIDED
            && self.bytes() < MAX_UNDECIDED_BYTES
            && self.named.len() < MAX_NAMED
    }

    /// Whether every message up to `seq` has been read, and is a job or has had its answer stored.
    pub(crate) fn has_taken_in(&self, seq: Seq) -> bool {
        self.latest >= seq && self.undecided.first().is_none_or(|first| *first > seq)
    }

    pub(crate) fn is_undecided(&self, seq: Seq) -> bool {
        self.undecided.contains(&seq)
    }

    /// Decides about a message at once, unless it has to wait in a line.
    pub(super) fn receive(&mut self, mut message: Message, table: &Table) -> Option<Decision> {
        let (seq, mut was_withdrawn) = (message.seq, false);
        if message.halt.is_none() {
            message.submission.again |= seq <= self.latest;
            self.latest = self.latest.max(seq);
            while self.withdrawn.first().is_some_and(|first| *first <= seq) {
                was_withdrawn = self.withdrawn.pop_first() == Some(seq);
            }
        } else if seq <= self.latest || !self.withdrawn.insert(seq) {
            return None;
        }
        // Its first copy will be answered, even if another leader's write has made it a job since.
        if self.undecided.contains(&seq) {
            return None;
        }
        if was_withdrawn || table.get(seq).is_some() {
            return Some(Decision::Repeat(seq));
        }
        let payload = &message.submission.payload;
        let is_long = (LONG_MESSAGE..=self.max_job_bytes).contains(&payload.len());
        let glance = is_long.then(|| serde_json::from_slice::<Glance>(payload).ok());
        let (id, is_dependent) = match glance.flatten() {
            Some(Glance { id, after }) if after.len() > FEW_IDS => (id, true),
            _ => match Arrival::parse(&message, self.max_job_bytes) {
                Err(rejection) => return Some(self.decided(*rejection)),
                Ok(arrival) => {
                    let waits = super::has_dependencies(&arrival.job);
                    if !waits && !arrival.may_be_known() {
                        return Some(Decision::Admit(arrival, Awaited::default()));
                    }
                    (
                        arrival.job.id,
                        waits || self.dependent_ids.contains_key(&arrival.id),
                    )
                }
            },
        };
        self.undecided.insert(seq);
        self.turns += 1;
        if !is_dependent {
            self.named.push(self.turns, message, None);
            return None;
        }
        if let Some(id) = &id {
            *self.dependent_ids.entry(id.clone()).or_default() += 1;
        }
        self.dependent.push(self.turns, message, id);
        None
    }

    fn decided(&mut self, decision: Decision) -> Decision {
        match decision {
            Decision::Admit(Arrival { seq, .. }, _) | Decision::Repeat(seq) => {
                self.undecided.remove(&seq)
            }
            Decision::Refuse { seq, .. } | Decision::Dangling(Arrival { seq, .. }, _) => {
                self.undecided.insert(seq)
            }
        };
        decision
    }

    /// Gives each line its share of work for one flush.
    pub(crate) fn begin_flush(&mut self, now: Moment) {
        self.named.renew_budget();
        if !self.dependent.is_out_of_budget() || *self.resumes.get_or_insert(now + PAUSE) <= now {
            self.resumes = None;
            self.dependent.renew_budget();
        }
    }

    /// When a line that has used up its share can go on.
    pub(crate) fn next_timeout(&self, now: Moment) -> Option<Moment> {
        match self.named.is_out_of_budget() {
            true => Some(now),
            false => self
                .dependent
                .is_out_of_budget()
                .then(|| self.resumes.unwrap_or(now)),
        }
    }

    /// Decides the next message that can be decided. With `named_only`, none that has dependencies.
    pub(super) fn next(
        &mut self,
        table: &Table,
        named_only: bool,
        out: &mut Actions,
    ) -> Option<Decision> {
        if let Some((decision, _)) = self.named.next(u64::MAX, self.max_job_bytes, table, out) {
            return Some(self.decided(decision));
        }
        // A job may depend on any earlier message.
        let before = if named_only {
            0
        } else {
            self.named.first_turn()
        };
        let (decision, id) = self
            .dependent
            .next(before, self.max_job_bytes, table, out)?;
        if let Some(id) = id {
            match self.dependent_ids.get_mut(&id) {
                Some(messages @ 2..) => *messages -= 1,
                _ => drop(self.dependent_ids.remove(&id)),
            }
        }
        Some(self.decided(decision))
    }

    /// A job leaves the table. `ending` is unknown if it ended under another leader.
    pub(super) fn on_left(&mut self, id: &JobId, ending: Option<Ending>) {
        self.named.on_left(id, ending, false);
        self.dependent.on_left(id, ending, true);
    }

    pub(crate) fn on_looked_up(&mut self, asker: Asker, id: &JobId, ending: Option<Ending>) {
        match asker {
            Asker::Named => self.named.on_looked_up(id, ending),
            _ => self.dependent.on_looked_up(id, ending),
        }
    }

    pub(crate) fn on_rejection_read(&mut self, is_named: bool, seq: Seq, is_stored: bool) {
        match is_named {
            true => self.named.on_rejection_read(seq, is_stored),
            false => self.dependent.on_rejection_read(seq, is_stored),
        }
    }

    pub(super) fn keep_undecided(&mut self, seq: Seq) {
        self.undecided.insert(seq);
    }

    /// Lets the stream drop the message that has this number, if its sequence there is certain.
    pub(crate) fn acknowledge(&mut self, number: Seq, seq: Option<Seq>, out: &mut Actions) {
        self.undecided.remove(&number);
        out.extend(seq.map(|seq| match self.withdrawn.contains(&number) {
            true => Action::Delete { seq },
            false => Action::Ack { seq },
        }));
    }

    pub(super) fn check_invariants(&self) -> Checked {
        let in_line = self.named.len() + self.dependent.len();
        ensure!(
            in_line <= self.len(),
            "a message that has been decided is still in line"
        );
        ensure!(
            self.dependent_ids.values().sum::<usize>() <= self.dependent.len(),
            "an id has outlasted its message"
        );
        Ok(())
    }
}
