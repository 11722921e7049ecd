//! One unfinished job, and the states that it passes through.

use std::{mem, sync::Arc};

use plimsoll_flow::Moment;
use plimsoll_protocol::{
    Finished, Incarnation, JobChange, JobEvent, JobId, NodeName, RequeueReason, Requeued, Usage,
};
use plimsoll_wire::{AttemptId, ClassId, Seq};

use super::batches::BatchKey;
use crate::logic::model::{Assignee, Body, Halt, Open, Record, Stage, Tally, default_id};

/// Where a job stands. A million jobs each have one, so what is rare is boxed.
#[derive(Debug, PartialEq)]
pub(crate) enum State {
    /// Another leader wrote its record, which is being read.
    Loading,
    /// Its record is from a later release, and is left for one.
    Unreadable,
    /// It waits for other jobs to succeed.
    Held,
    /// It has failed, and is not to be retried before then. Or its inputs are being weighed, until then.
    Delayed(Box<Moment>),
    /// It waits for a node.
    Queued,
    /// It is out of the queue, and moves on as soon as its body is in memory.
    Dequeued,
    /// Its attempt runs, or is on its way to its node.
    Assigned(Box<Assignee>),
    Orphaned(Box<Orphan>),
    Stopping(Box<Stopping>),
    /// Its outcome is fixed, and is being stored and published.
    Settled(Arc<JobEvent>),
}

/// An attempt whose node is absent, but which may still run there.
#[derive(Debug, PartialEq)]
pub(crate) struct Orphan {
    pub assignee: Assignee,
    pub started: bool,
    /// When it is given up.
    pub until: Moment,
}

/// The attempt of a job that was cancelled, or whose deadline has passed.
#[derive(Debug, PartialEq)]
pub(crate) struct Stopping {
    pub assignee: Assignee,
    pub halt: Halt,
    /// Once its node has been told, when to stop waiting for the last of its output.
    pub until: Option<Moment>,
}

#[derive(Debug)]
pub(crate) struct Job {
    /// Its id, unless that follows from its number.
    pub(super) name: Option<JobId>,
    pub(super) state: State,
    /// A waiting job's may be only in the bucket.
    pub(super) body: Option<Box<Body>>,
    /// These two are set while it is open: from when its record is known until it is settled.
    pub(super) class: Option<ClassId>,
    pub(super) bytes: u32,
    pub(super) batch: Option<BatchKey>,
    /// The `v` of its record. It is at least that of each job that it waits for, since a release that
    /// cannot read one of those would let it run too early.
    pub(super) level: u32,
}

impl Job {
    pub(super) fn new(seq: Seq, id: Option<&JobId>, level: u32, state: State) -> Self {
        Self {
            name: id.filter(|id| id.seq() != Some(seq)).cloned(),
            state,
            body: None,
            class: None,
            bytes: 0,
            batch: None,
            level,
        }
    }

    pub(crate) fn id(&self, seq: Seq) -> JobId {
        self.name.clone().unwrap_or_else(|| default_id(seq))
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn class(&self) -> Option<ClassId> {
        self.class
    }

    /// Whether memory has all that its record says.
    pub(crate) fn is_loaded(&self) -> bool {
        self.body.is_some() || matches!(self.state, State::Settled(_))
    }

    /// Its body, if that is in memory and the job has no outcome yet.
    pub(crate) fn open(&self) -> Option<&Body> {
        (self.body.as_deref()).filter(|_| !matches!(self.state, State::Settled(_)))
    }

    pub(super) fn body_mut(&mut self) -> &mut Body {
        self.body
            .as_mut()
            .expect("a job is loaded before it changes")
    }

    /// Only that delays a job which has had no attempt.
    pub(crate) fn is_being_weighed(&self) -> bool {
        let is_new = self.open().is_some_and(|body| body.assignments == 0);
        is_new && matches!(self.state, State::Delayed(_))
    }

    pub(crate) fn tally_mut(&mut self) -> &mut Tally {
        self.body_mut().tally_mut()
    }

    /// Its current attempt.
    pub(crate) fn assignee(&self) -> Option<&Assignee> {
        match &self.state {
            State::Assigned(assignee) => Some(assignee),
            State::Orphaned(orphan) => Some(&orphan.assignee),
            State::Stopping(stopping) => Some(&stopping.assignee),
            _ => None,
        }
    }

    pub(crate) fn halt(&self) -> Option<Halt> {
        match &self.state {
            State::Stopping(stopping) => Some(stopping.halt),
            _ => None,
        }
    }

    /// The event that ends it, once that is fixed.
    pub(crate) fn outcome(&self) -> Option<&Arc<JobEvent>> {
        match &self.state {
            State::Settled(event) => Some(event),
            _ => None,
        }
    }

    pub(crate) fn finished(&self) -> Option<&Finished> {
        match &self.outcome()?.change {
            JobChange::Finished(finished) => Some(finished),
            _ => None,
        }
    }

    /// What the bucket is to have. `None` unless it is loaded.
    pub(crate) fn record(&self, seq: Seq) -> Option<Record> {
        let stage = match self.outcome() {
            Some(event) => Stage::Settled(event.clone()),
            None => {
                let (body, assignee) = (self.open()?.clone(), self.assignee().cloned());
                Stage::Open(Open::new(body, assignee, self.halt()))
            }
        };
        Some(Record::new(self.level, self.id(seq), stage))
    }

    /// Waiting → `Assigned`.
    pub(crate) fn assign(
        &mut self,
        seq: Seq,
        node: &NodeName,
        incarnation: &Incarnation,
    ) -> AttemptId {
        debug_assert!(self.assignee().is_none(), "job {seq} is assigned twice");
        let body = self.body_mut();
        body.assignments += 1;
        body.attempts += 1;
        let attempt = AttemptId(seq, body.assignments);
        self.state = State::Assigned(Box::new(Assignee {
            node: node.clone(),
            incarnation: incarnation.clone(),
            attempt,
            number: self.body_mut().attempts,
        }));
        attempt
    }

    /// Does not count the current attempt, which never started.
    pub(crate) fn refund_attempt(&mut self) {
        let number = self.assignee().map(|assignee| assignee.number);
        let attempts = &mut self.body_mut().attempts;
        if number == Some(*attempts) {
            *attempts = attempts.saturating_sub(1);
        }
    }

    /// `Assigned` or `Orphaned` → `Dequeued`. Returns what to publish, if there is a reason to tell.
    pub(crate) fn unassign(
        &mut self,
        reason: Option<RequeueReason>,
        message: Option<String>,
    ) -> Option<Requeued> {
        debug_assert!(self.halt().is_none(), "a halted job does not wait again");
        let ended = self.assignee().zip(reason);
        let mut requeued = ended.map(|(to, why)| Requeued::new(to.node.clone(), to.number, why));
        let words =
            (self.body_mut().tally.last_words).and_then(|_| self.tally_mut().last_words.take());
        if let Some(requeued) = &mut requeued {
            let words = words.unwrap_or_default();
            (requeued.message, requeued.usage) = (message, words.usage);
            (requeued.exit_code, requeued.signal) = (words.exit_code, words.signal);
            self.body_mut().tally_mut().last_requeue = Some(requeued.clone());
        }
        self.state = State::Dequeued;
        requeued
    }

    /// As [`Body::note_loss`].
    pub(crate) fn note_loss(&mut self, used: Option<Usage>, followed: bool) {
        let age = used.map_or(0.0, |used| used.wall_seconds);
        self.tally_mut().last_words.get_or_insert_default().usage = used;
        self.body_mut().note_loss(age, followed);
    }

    /// Counts the loss of its attempt. Returns whether it may be tried again.
    pub(crate) fn count_loss(&mut self) -> bool {
        let body = self.body_mut();
        body.tally_mut().losses = body.tally.losses.saturating_add(1);
        body.tally.losses <= body.job.losses_allowed()
    }

    /// Whether an attempt that was given up, and still runs, should be its current one again.
    /// An earlier assignment has run longer than its replacement, and so is worth more.
    pub(crate) fn prefers(&self, attempt: AttemptId) -> bool {
        let earlier = self.assignee().is_none_or(|to| attempt < to.attempt);
        let may_overlap = self.open().is_some_and(|body| !body.job.is_exclusive());
        earlier && may_overlap && self.halt().is_none()
    }

    /// Any open state → `Assigned`, to an attempt that was not lost after all.
    pub(crate) fn reinstate(&mut self, assignee: Assignee) {
        let body = self.body_mut();
        body.tally_mut().losses = body.tally.losses.saturating_sub(1);
        body.attempts = body.attempts.max(assignee.number);
        self.state = State::Assigned(Box::new(assignee));
    }

    /// `Assigned` or `Orphaned` → `Stopping`. A job without an attempt stays as it is.
    pub(crate) fn begin_stopping(&mut self, halt: Halt) {
        if let Some(assignee) = self.assignee().cloned() {
            let until = None;
            self.state = State::Stopping(Box::new(Stopping {
                assignee,
                halt,
                until,
            }));
        }
    }

    /// `Assigned` → `Orphaned`.
    pub(super) fn orphan(&mut self, started: bool, until: Moment) {
        let assignee = self.assignee().expect("an orphan is an attempt").clone();
        self.state = State::Orphaned(Box::new(Orphan {
            assignee,
            started,
            until,
        }));
    }

    /// `Orphaned` → `Assigned`, if `wanted` says so. Returns the orphan's attempt, and if it started.
    pub(super) fn unorphan(
        &mut self,
        wanted: impl Fn(&Orphan) -> bool,
    ) -> Option<(AttemptId, bool)> {
        match mem::replace(&mut self.state, State::Dequeued) {
            State::Orphaned(orphan) if wanted(&orphan) => {
                let attempt = orphan.assignee.attempt;
                self.state = State::Assigned(Box::new(orphan.assignee));
                Some((attempt, orphan.started))
            }
            other => {
                self.state = other;
                None
            }
        }
    }
}
