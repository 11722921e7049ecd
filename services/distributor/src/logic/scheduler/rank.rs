//! The queue's order. It is defined here and nowhere else.

use std::{cmp::Reverse, collections::BTreeMap};

use plimsoll_wire::{Seq, is_call};

use super::shares::{Gate, OwnerId, Standing};
use crate::logic::model::ClassKey;

/// A job's place in the queue: urgent ones first, then by priority, then by how little its owner has
/// used, and then by arrival.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    urgent: Reverse<bool>,
    priority: Reverse<i32>,
    turn: u64,
    /// Its own number, or for a call, that of the last durable job before it.
    arrival: Seq,
    pub seq: Seq,
    pub owner: OwnerId,
    slice: u64,
}

impl Rank {
    pub(super) fn is_urgent(self) -> bool {
        self.urgent.0
    }

    /// Urgent and ordinary jobs do not count against each other's CPUs, so neither passes the other.
    pub(super) fn competes_with(self, other: Self) -> bool {
        self.urgent == other.urgent
    }

    /// Whether it is so far ahead that the other must not pass it at all.
    pub(super) fn outranks(self, other: Self) -> bool {
        let is_owed =
            self.owner != other.owner && self.turn.saturating_add(other.slice) < other.turn;
        let is_ahead = self.priority < other.priority || self.priority == other.priority && is_owed;
        self.competes_with(other) && is_ahead
    }
}

/// When the waiting calls came, as the durable jobs count time.
#[derive(Debug, Default)]
pub(super) struct Arrivals {
    newest_job: Seq,
    /// Each call that was the first after a new job, and that job.
    steps: BTreeMap<Seq, Seq>,
}

impl Arrivals {
    /// Beyond this many, the oldest are merged, which only lets their calls come sooner.
    const MAX_STEPS: usize = 4096;

    pub(super) fn note(&mut self, seq: Seq) {
        let last = self.steps.last_key_value();
        if !is_call(seq) {
            self.newest_job = self.newest_job.max(seq);
        } else if last.is_none_or(|(call, job)| *call < seq && *job < self.newest_job) {
            self.steps.insert(seq, self.newest_job);
            if self.steps.len() > Self::MAX_STEPS {
                self.steps.pop_first();
            }
        }
    }

    pub(super) fn rank(
        &self,
        key: &ClassKey,
        owner: OwnerId,
        standing: Standing,
        seq: Seq,
    ) -> Rank {
        let before_call = || {
            self.steps
                .range(..=seq)
                .next_back()
                .map_or(0, |step| *step.1)
        };
        Rank {
            urgent: Reverse(key.urgent && standing.gate != Gate::Ordinary),
            priority: Reverse(key.priority),
            turn: standing.turn,
            arrival: if is_call(seq) { before_call() } else { seq },
            seq,
            owner,
            slice: standing.slice,
        }
    }
}
