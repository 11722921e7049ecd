//! The workers that are alike, the jobs that wait for one, and what their starts and jobs have shown.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use plimsoll_flow::Moment;
use plimsoll_protocol::Counts;
use plimsoll_wire::{AttemptId, ContentId};

use crate::logic::{Exit, WorkerId};

/// After a start has failed, none is tried for this long, doubling up to the second.
const BACK_OFF: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));
/// How far one job moves the mean length.
const JOB_WEIGHT: f64 = 0.1;

#[derive(Debug, Default)]
pub(super) struct Pool {
    /// For people.
    pub kind: Arc<str>,
    pub command: Arc<str>,
    /// What each of its workers holds.
    pub resources: Counts,
    /// Its workers that have not been dismissed, and those of them that are not ready yet.
    pub members: BTreeSet<WorkerId>,
    pub starting: BTreeSet<WorkerId>,
    /// The last to come free is the next to be used, so that those that are not needed expire.
    pub idle: Vec<WorkerId>,
    pub waiting: VecDeque<AttemptId>,
    /// The bundle of the last worker to start, if that got ready.
    pub bundle: Option<ContentId>,
    /// How long its jobs take.
    pub seconds: Option<f64>,
    /// How many are to be kept, and until when.
    pub keep: (u32, Moment),
    /// How the last start failed, for how long no other is tried, and until when.
    failure: Option<(Exit, Duration, Moment)>,
}

impl Pool {
    pub(super) fn ready(&self) -> usize {
        self.members.len() - self.starting.len()
    }

    pub(super) fn kept(&self, now: Moment) -> impl Iterator<Item = WorkerId> {
        let (count, until) = self.keep;
        let count = if now < until { count as usize } else { 0 };
        self.members.iter().copied().take(count)
    }

    pub(super) fn remove(&mut self, worker: WorkerId) {
        self.members.remove(&worker);
        self.starting.remove(&worker);
        self.idle.retain(|other| *other != worker);
    }

    pub(super) fn note_job(&mut self, seconds: f64) {
        let mean = self.seconds.get_or_insert(seconds);
        *mean += JOB_WEIGHT * (seconds - *mean);
    }

    pub(super) fn note_ready(&mut self, worker: WorkerId) {
        self.starting.remove(&worker);
        self.failure = None;
    }

    pub(super) fn note_failure(&mut self, now: Moment, exit: Exit) {
        let pause = match &self.failure {
            // Those that were started together count as one.
            Some((_, pause, until)) if now < *until => *pause,
            Some((_, pause, _)) => (2 * *pause).min(BACK_OFF.1),
            None => BACK_OFF.0,
        };
        self.failure = Some((exit, pause, now + pause));
    }

    /// How the last start failed, for as long as no other is to be tried.
    pub(super) fn refusal(&self, now: Moment) -> Option<&Exit> {
        let (exit, _, until) = self.failure.as_ref()?;
        (now < *until).then_some(exit)
    }

    /// Whether there is nothing left to remember.
    pub(super) fn is_over(&self, now: Moment) -> bool {
        let has_failed = |(.., until): &(_, _, Moment)| now < *until + BACK_OFF.1;
        self.members.is_empty() && self.waiting.is_empty() && !self.failure.iter().any(has_failed)
    }
}
