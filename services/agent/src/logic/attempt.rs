//! One attempt between its start and its end: its clocks, and what it has been seen to use.

use std::{sync::Arc, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_protocol::{Counts, Resource};
use plimsoll_wire::{
    Assignment, AttemptId, AttemptUse, Cause, ClassId, Ended, Launch, Measured, Resources,
};

use super::{TreeUse, gpus::GpuMeter};

/// Seconds for which a slot stands empty between two attempts. Counting them lets jobs of a
/// millisecond have more slots than CPUs, which they need to keep the CPUs busy.
const TURNAROUND: f64 = 0.004;
/// A warm attempt that is shorter than this many seconds counts as a whole CPU: its length is mostly
/// the way to its worker and back, which more workers would not shorten. Nothing is frozen for it.
pub(super) const BRIEF: f64 = 0.001;
/// An attempt's age at its first sample. It is early, because an unknown kind counts as a whole CPU
/// until it is measured, but late enough that the shortest jobs are never sampled.
const FIRST_LOOK: Duration = Duration::from_millis(30);
/// Until this age an attempt gets extra samples, each at twice its age at the one before.
const EXTRA_SAMPLES_UNTIL: Duration = Duration::from_millis(500);
/// An attempt counts as growing for this long after it was seen to grow.
const GROWTH_MEMORY: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Attempt {
    pub(super) number: u32,
    /// `None` once the session that named the class is over.
    pub(super) class: Option<ClassId>,
    pub(super) exclusive: bool,
    pub(super) urgent: bool,
    pub(super) pinned: bool,
    /// Set if the job gave one.
    pub(super) grace: Option<Duration>,
    /// Whether it has one that a later attempt may go on from.
    pub(super) has_checkpoint: bool,
    pub(super) resources: Counts,
    pub(super) gpu: Option<GpuMeter>,
    /// Whether ordinary attempts are frozen for it.
    pub(super) needs_way: bool,
    pub(super) runs_in: Process,
    /// Whether its start and its end wait for files.
    pub(super) has_files: bool,
    /// What it is known to use at its peak.
    pub(super) estimate: Resources,
    /// When the agent heard that its process exists.
    pub(super) started: Option<Moment>,
    /// Whether the distributor has said that it does not want the result.
    pub(super) released: bool,
    pub(super) state: State,
    pub(super) launched: Moment,
    /// The time that it spent in the backlog.
    pub(super) waited: Duration,
    timeout: Option<Duration>,
    /// The time that it has spent frozen, without a freeze that is still going on.
    frozen_for: Duration,
    next_look: Option<Moment>,
    seen: Option<Seen>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Process {
    Own,
    /// It waits for its bundle.
    NoBundle,
    /// It is warm, and waits for one.
    NoWorker,
    Worker,
}

impl Process {
    fn of(launch: &Launch) -> Self {
        match launch.warm {
            _ if launch.bundle.is_some() && launch.unpacked.is_none() => Self::NoBundle,
            Some(_) => Self::NoWorker,
            None => Self::Own,
        }
    }
}

/// Why an attempt is frozen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Freeze {
    Overload,
    Urgent,
    /// Its lease ran out. Only the distributor can let it go on.
    Lease,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum State {
    Running,
    /// Since then.
    Frozen(Moment, Freeze),
    /// It is to be stopped, but may end by itself until then, which spares its worker.
    RunningOut(Cause, Moment),
    /// `kill_at` is `None` once SIGKILL has been sent.
    Stopping {
        cause: Cause,
        kill_at: Option<Moment>,
    },
    /// It has ended so, but keeps its slot and its silence until its worker has exited.
    Parting(Arc<Ended>),
}

#[derive(Debug, Default)]
struct Seen {
    latest: TreeUse,
    /// How long it had been frozen by then.
    frozen_for: Duration,
    busy_cpus: f64,
    waiting_cpus: f64,
    peak_memory: u64,
    peak_disk: u64,
    memory_grew: Option<Moment>,
    disk_grew: Option<Moment>,
}

impl Attempt {
    /// Whether it may be back because it filled a node of this size.
    pub(super) fn may_have_filled(&self, total: Resources) -> bool {
        let is_large =
            |resource: &Resource| self.estimate.get(*resource) > total.get(*resource) / 2.0;
        self.number > 1 && Resources::SPACE.iter().any(is_large)
    }

    pub(super) fn new(now: Moment, assignment: &Assignment) -> Self {
        let launch = &assignment.launch;
        Self {
            urgent: launch.urgent,
            pinned: launch.pinned,
            grace: launch.grace.map(|grace| grace.0),
            has_checkpoint: launch.checkpoint.is_some(),
            resources: launch.resources.clone(),
            gpu: None,
            needs_way: launch.urgent,
            runs_in: Process::of(launch),
            has_files: launch.has_files(),
            estimate: assignment.estimate.known(),
            number: assignment.number,
            class: Some(assignment.class),
            exclusive: assignment.launch.exclusive,
            started: None,
            released: assignment.attempt.is_call(),
            state: State::Running,
            launched: now,
            waited: Duration::ZERO,
            timeout: assignment.launch.timeout.map(|timeout| timeout.0),
            frozen_for: Duration::ZERO,
            next_look: Some(now + FIRST_LOOK),
            seen: None,
        }
    }

    /// Its life begins anew, now that its bundle is ready or its units are free.
    pub(super) fn go_on(&mut self, now: Moment, launch: &Launch) {
        (self.runs_in, self.launched, self.seen) = (Process::of(launch), now, None);
        self.next_look = Some(now + FIRST_LOOK);
    }

    /// Its life begins anew in a worker that uses this. With `is_new`, it gets early samples.
    pub(super) fn serve(&mut self, now: Moment, worker: TreeUse, is_new: bool) {
        (self.runs_in, self.launched, self.seen) = (Process::Worker, now, None);
        self.next_look = is_new.then(|| now + FIRST_LOOK);
        self.observe(now, worker);
    }

    pub(super) fn age(&self, now: Moment) -> f64 {
        now.since(self.launched).as_secs_f64()
    }

    /// Higher for a younger attempt, in the order that victims are chosen by.
    pub(super) fn start_order(&self, id: AttemptId) -> (bool, bool, Moment, AttemptId) {
        (!self.pinned, !self.urgent, self.launched, id)
    }

    pub(super) fn is_stopping(&self) -> bool {
        matches!(self.state, State::Stopping { .. } | State::Parting(_))
    }

    pub(super) fn has_lapsed(&self) -> bool {
        matches!(self.state, State::Frozen(_, Freeze::Lease))
    }

    /// Whether the end of the lease would change anything for it.
    pub(super) fn needs_lease(&self) -> bool {
        let is_over = matches!(
            self.state,
            State::Stopping { kill_at: None, .. } | State::Parting(_)
        );
        self.exclusive && !is_over && !self.has_lapsed()
    }

    /// Whether it is being stopped, and may take the `grace` that it gave.
    pub(super) fn is_in_grace(&self) -> bool {
        self.grace.is_some()
            && matches!(
                self.state,
                State::Stopping {
                    kill_at: Some(_),
                    ..
                }
            )
    }

    pub(super) fn is_measured(&self) -> bool {
        self.seen.is_some()
    }

    pub(super) fn enter(&mut self, now: Moment, state: State) {
        self.frozen_for = self.time_frozen(now);
        self.state = state;
    }

    pub(super) fn time_frozen(&self, now: Moment) -> Duration {
        match self.state {
            State::Frozen(since, _) => self.frozen_for + now.since(since),
            _ => self.frozen_for,
        }
    }

    /// When it times out or, if it is being stopped, when its grace ends. The timeout bounds a start
    /// that hangs, and then counts afresh: a slow disk or a large input costs the program no time.
    pub(super) fn deadline(&self) -> Option<Moment> {
        let since = self.started.unwrap_or(self.launched);
        match self.state {
            // A worker's start and a bundle's setup have limits of their own.
            State::Running if matches!(self.runs_in, Process::NoWorker | Process::NoBundle) => None,
            State::Running => Some(since + self.timeout? + self.frozen_for),
            State::Frozen(..) | State::Parting(_) => None,
            State::RunningOut(_, until) => Some(until),
            State::Stopping { kill_at, .. } => kill_at,
        }
    }

    pub(super) fn next_look(&self) -> Option<Moment> {
        self.next_look
    }

    /// Notes that a sample has arrived. Returns whether this attempt was waiting for one.
    pub(super) fn looked_at(&mut self, now: Moment) -> bool {
        let due = self.next_look.is_some_and(|look| look <= now);
        if due {
            let age = now.since(self.launched);
            self.next_look = (age < EXTRA_SAMPLES_UNTIL).then(|| now + age);
        }
        due
    }

    pub(super) fn observe(&mut self, now: Moment, tree: TreeUse) {
        let frozen_for = self.time_frozen(now);
        let seen = self.seen.get_or_insert_default();
        let before = seen.latest;
        // A frozen attempt wants its CPUs no less.
        let frozen = frozen_for - std::mem::replace(&mut seen.frozen_for, frozen_for);
        let interval = tree.wall_seconds - before.wall_seconds - frozen.as_secs_f64();
        if interval > frozen.as_secs_f64() / 10.0 {
            // A young attempt is averaged over a short time, so that the cost of starting is soon
            // forgotten.
            let horizon = (tree.wall_seconds / 2.0).min(1.0);
            let weight = (interval / horizon).min(1.0);
            let follow = |rate: &mut f64, seconds: f64| {
                *rate += weight * (seconds.max(0.0) / interval - *rate);
            };
            follow(&mut seen.busy_cpus, tree.cpu_seconds - before.cpu_seconds);
            let waited = tree.waited_seconds - before.waited_seconds;
            follow(&mut seen.waiting_cpus, waited);
        }
        if tree.memory > before.memory {
            seen.memory_grew = Some(now);
        }
        if tree.disk > before.disk {
            seen.disk_grew = Some(now);
        }
        seen.peak_memory = seen.peak_memory.max(tree.memory);
        seen.peak_disk = seen.peak_disk.max(tree.disk);
        seen.latest = tree;
    }

    /// Called when a sample lacks this attempt. Whatever it has not freed yet then counts as
    /// foreign load. But its folder is still its own while its checkpoint is stored, or another
    /// attempt would be evicted for it.
    pub(super) fn vanish(&mut self) {
        let is_storing = self.has_checkpoint && !matches!(self.state, State::Parting(_));
        if let Some(seen) = &mut self.seen {
            seen.latest.memory = 0;
            seen.latest.disk = if is_storing { seen.latest.disk } else { 0 };
        }
    }

    /// What it used when it was last sampled, and its demand for CPUs.
    pub(super) fn used(&self) -> Resources {
        let used = |seen: &Seen| Resources {
            cpus: seen.busy_cpus + seen.waiting_cpus,
            memory: seen.latest.memory,
            disk: seen.latest.disk,
        };
        self.seen.as_ref().map(used).unwrap_or_default()
    }

    /// The CPUs that it wants: as measured, or until then as expected.
    pub(super) fn cpus(&self) -> f64 {
        let is_timed = self
            .seen
            .as_ref()
            .is_some_and(|s| s.latest.wall_seconds > 0.0);
        if is_timed {
            self.used().cpus
        } else {
            self.estimate.cpus
        }
    }

    /// As of the last sample.
    pub(super) fn cpu_seconds(&self) -> f64 {
        self.seen.as_ref().map_or(0.0, |s| s.latest.cpu_seconds)
    }

    pub(super) fn waiting_cpus(&self) -> f64 {
        self.seen.as_ref().map_or(0.0, |seen| seen.waiting_cpus)
    }

    /// An attempt that has not been measured yet has only just started, so it counts as growing.
    pub(super) fn is_growing(&self, now: Moment, resource: Resource) -> bool {
        self.seen.as_ref().is_none_or(|seen| {
            let grew = match resource {
                Resource::Disk => seen.disk_grew,
                _ => seen.memory_grew,
            };
            grew.is_some_and(|at| now.since(at) < GROWTH_MEMORY)
        })
    }

    pub(super) fn usage(&self, now: Moment, attempt: AttemptId) -> Option<AttemptUse> {
        let measured = self.measured(now, self.seen.as_ref()?.latest);
        Some(AttemptUse {
            attempt,
            age: self.age(now),
            now: self.used(),
            mean_cpus: measured.mean_cpus,
            cpu_seconds: measured.cpu_seconds,
            peak_memory: measured.peak_memory,
            peak_disk: measured.peak_disk,
        })
    }

    /// Its life so far, from the samples and from `last`.
    pub(super) fn measured(&self, now: Moment, last: TreeUse) -> Measured {
        let unseen = Seen::default();
        let seen = self.seen.as_ref().unwrap_or(&unseen);
        let wall_seconds = last.wall_seconds.max(seen.latest.wall_seconds);
        let cpu_seconds = last.cpu_seconds.max(seen.latest.cpu_seconds);
        let waited = last.waited_seconds.max(seen.latest.waited_seconds);
        let awake = wall_seconds - self.time_frozen(now).as_secs_f64();
        // `last` may be older than the end of a freeze.
        let awake = awake.max(wall_seconds / 100.0);
        Measured {
            wall_seconds,
            cpu_seconds,
            mean_cpus: match self.runs_in {
                Process::Worker => {
                    let awake = awake.max(cpu_seconds.min(BRIEF)).max(1e-6);
                    cpus_if_alone(cpu_seconds, waited, awake).max((BRIEF / awake).min(1.0))
                }
                _ => cpus_if_alone(cpu_seconds, waited, awake + TURNAROUND),
            },
            start_seconds: 0.0,
            peak_memory: seen.peak_memory.max(last.memory),
            peak_disk: seen.peak_disk.max(last.disk),
            gpu: self.gpu.as_ref().map(|meter| meter.used(now)),
        }
    }
}

/// The CPUs that an attempt would have kept busy on an idle machine.
///
/// One that also sleeps would have ended sooner by the time that it waited. Counting that time as
/// work would make light jobs look the heavier the fuller a node is, and leave CPUs idle.
fn cpus_if_alone(ran: f64, waited: f64, awake: f64) -> f64 {
    if ran + waited < awake {
        ran / (awake - waited)
    } else {
        (ran + waited) / awake
    }
}

#[cfg(test)]
mod tests {
    use super::cpus_if_alone;

    #[test]
    fn a_crowded_node_does_not_change_what_a_job_needs() {
        assert_eq!(cpus_if_alone(1.0, 0.0, 10.0), 0.1);
        assert_eq!(cpus_if_alone(1.0, 3.0, 13.0), 0.1);
        assert_eq!(cpus_if_alone(10.0, 10.0, 20.0), 1.0);
        assert_eq!(cpus_if_alone(40.0, 40.0, 20.0), 4.0);
    }
}
