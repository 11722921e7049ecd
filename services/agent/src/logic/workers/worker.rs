//! One worker: its state, and what it has been seen to use.

use std::time::Duration;

use plimsoll_flow::Moment;
use plimsoll_protocol::{Resource, api::WorkerState};
use plimsoll_wire::{AttemptId, ContentId, PoolId, WorkerUse};

use crate::logic::{TreeUse, WorkerId};

/// After an urgent job, ordinary ones leave it its memory for this many starts, within these bounds.
const HOLD_STARTS: u32 = 10;
const HOLD: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(60));
/// A smaller rise in memory is noise, and fewer rises are no trend.
const RISE: f64 = 1.01;
const RISES: u32 = 2;
/// The share of its node that a worker may grow by, and the same while the node is past its mark.
const GROWTH: (f64, f64) = (0.25, 0.05);
/// There, one that has doubled may grow by only this share, since many small leaks add up.
const GROWTH_IF_DOUBLED: f64 = 0.01;
/// A new worker is sampled whenever its count of jobs has doubled, up to this one, to catch a leak.
const WATCHED_JOBS: u64 = 1024;
/// One that leaks is sampled whenever it should have taken this share of its node.
const UNSEEN_GROWTH: f64 = 0.02;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Starting,
    /// It said then that it is ready. A sample is to show its memory at rest before its first job.
    Measuring(Moment),
    Ready,
    /// It has been dismissed, and is to be killed then.
    Leaving(Moment),
    Killed,
}

#[derive(Debug)]
pub(super) struct Worker {
    pub pool: PoolId,
    pub bundle: Option<ContentId>,
    pub state: State,
    /// The attempt that it has, or is being started for.
    pub job: Option<AttemptId>,
    pub launched: Moment,
    /// How long it took to get ready.
    pub start: Duration,
    pub jobs: u64,
    pub last_used: Moment,
    pub held_until: Moment,
    /// The cache's floor when it was last used.
    pub floor: f64,
    /// As of the last sample.
    pub tree: TreeUse,
    /// Seconds for which it has had jobs since then, without one that is still going on.
    pub busy: f64,
    /// For each such second, how long it has lately run, and waited for a CPU.
    pub pace: Option<(f64, f64)>,
    /// Its memory after its first job, the most since then, and in how many steps it got there.
    growth: Option<(u64, u64, u32)>,
    /// Its count of jobs at the last sample, and the bytes that each further job should add.
    leak: (u64, f64),
}

impl Worker {
    pub(super) fn new(now: Moment, pool: PoolId, bundle: Option<ContentId>, floor: f64) -> Self {
        Self {
            pool,
            bundle,
            state: State::Starting,
            job: None,
            launched: now,
            start: Duration::ZERO,
            jobs: 0,
            last_used: now,
            held_until: Moment::ZERO,
            floor,
            tree: TreeUse::default(),
            busy: 0.0,
            pace: None,
            growth: None,
            leak: (0, 0.0),
        }
    }

    pub(super) fn is_starting(&self) -> bool {
        matches!(self.state, State::Starting | State::Measuring(_))
    }

    /// Whether it holds memory for no job, and could be made to give it up.
    pub(super) fn is_spare(&self) -> bool {
        self.job.is_none() && self.state != State::Killed
    }

    pub(super) fn uses(&self, resource: Resource) -> f64 {
        match resource {
            Resource::Disk => self.tree.disk as f64,
            _ => self.tree.memory as f64,
        }
    }

    pub(super) fn hold(&mut self, now: Moment) {
        self.held_until = now + (HOLD_STARTS * self.start).clamp(HOLD.0, HOLD.1);
    }

    /// Takes in a sample. `ongoing` is the seconds of its current job since the last.
    ///
    /// A job may be over in microseconds, and its work may be done by any of the worker's processes.
    /// So the CPU time between two samples is shared out among the jobs in between, by their length.
    pub(super) fn observe(&mut self, tree: TreeUse, ongoing: f64) {
        let busy = std::mem::take(&mut self.busy) + ongoing;
        if busy > 0.0 {
            let ran = (tree.cpu_seconds - self.tree.cpu_seconds).max(0.0);
            let waited = (tree.waited_seconds - self.tree.waited_seconds).max(0.0);
            self.pace = Some((ran / busy, waited / busy));
        }
        let before = std::mem::replace(&mut self.tree, tree).memory;
        if self.jobs > 0 {
            let (first, most, rises) = self.growth.get_or_insert((tree.memory, tree.memory, 0));
            // A leak may begin late, and an allocator may take its memory in large steps.
            let each =
                |from, jobs: u64| tree.memory.saturating_sub(from) as f64 / jobs.max(1) as f64;
            let lately = each(before.max(*first), self.jobs - self.leak.0);
            self.leak = (self.jobs, lately.max(each(*first, self.jobs)));
            if tree.memory as f64 > *most as f64 * RISE {
                (*most, *rises) = (tree.memory, *rises + 1);
            }
        }
    }

    /// Short jobs can leak a node's `total` memory between two regular samples.
    pub(super) fn wants_sample(&self, total: u64) -> bool {
        let (sampled, each) = self.leak;
        (self.jobs <= WATCHED_JOBS && self.jobs.is_power_of_two())
            || (self.jobs - sampled) as f64 * each > UNSEEN_GROWTH * total as f64
    }

    /// Whether it keeps growing, and has got too far on a node with so much memory.
    pub(super) fn is_overgrown(&self, total: u64, is_crowded: bool) -> bool {
        let Some((first, _, RISES..)) = self.growth else {
            return false;
        };
        let grown = self.tree.memory.saturating_sub(first);
        let allowed = match is_crowded {
            false => GROWTH.0,
            true if grown > first => GROWTH_IF_DOUBLED,
            true => GROWTH.1,
        };
        grown as f64 > allowed * total as f64
    }

    pub(super) fn describe(&self, now: Moment, id: WorkerId, kept: bool) -> WorkerUse {
        WorkerUse {
            number: id.0,
            state: match self.job {
                _ if self.is_starting() => WorkerState::Starting,
                Some(_) => WorkerState::Busy,
                None => WorkerState::Idle,
            },
            memory: self.tree.memory,
            jobs: self.jobs,
            age: now.since(self.launched).as_millis() as f64 / 1e3,
            start: self.start.as_micros() as f64 / 1e6,
            kept,
            held: now < self.held_until,
        }
    }
}
