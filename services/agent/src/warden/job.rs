//! One attempt, as the warden sees it: from the order to start until its last process has gone.

use std::{
    collections::HashSet, os::unix::process::ExitStatusExt, path::PathBuf, sync::Arc,
    time::Duration,
};

use plimsoll_flow::Moment;
use plimsoll_wire::Assignment;

use super::{
    capture::Capture,
    explain::explain,
    reaper::{self, Reaped, UNKILLABLE},
    scratch::Scratch,
    spawn::Startup,
};
use crate::{
    logic::{End, Exit, GRACE, Signal, TreeUse},
    measure::{Made, Pid, Root, Schedule},
};

/// An attempt that ends within this time is short: it costs no look at `/proc`, and counts as
/// having wanted a CPU throughout.
pub(super) const SHORT: Duration = Duration::from_millis(15);
/// Younger attempts are left out of samples.
const SAMPLE_FROM: Duration = Duration::from_millis(15);
/// A start that takes this long hangs. It is reported as using nothing, so that other jobs come.
const HANGING: Duration = Duration::from_millis(400);
/// After a job ends by itself, its other processes get this long, so that a `tee` can finish.
const LINGER: Duration = Duration::from_millis(100);
/// The kernel's counts of resident pages are approximate.
const COUNT_SLACK: u64 = 1 << 20;

pub(super) struct Job {
    pub(super) assignment: Arc<Assignment>,
    pub(super) startup: Arc<Startup>,
    pub(super) scratch: Scratch,
    /// For a worker, the folder of the last job with files that it was given. For a setup, its bundle.
    pub(super) guest: Option<PathBuf>,
    /// `None` while a thread has it.
    pub(super) outputs: [Option<Capture>; 2],
    /// How much of each is on disk.
    pub(super) spooled: [u64; 2],
    /// When to pass on its latest output.
    pub(super) show_at: Option<Moment>,
    pub(super) ordered: Moment,
    /// When to tell the agent of its start and begin to read its output; `None` once done.
    pub(super) announce_at: Option<Moment>,
    pub(super) stopped: bool,
    /// Set while it is frozen because the lease ran out: when that was last enforced.
    pub(super) lapsed: Option<Moment>,
    /// From this moment on, any of its processes gets SIGKILL.
    pub(super) kill_at: Option<Moment>,
    /// Set when its first process has ended.
    pub(super) exit: Option<Exit>,
    pub(super) sampled: TreeUse,
    pub(super) peak_mapped: u64,
    /// The CPU time of its dead processes that the warden has collected.
    pub(super) orphans_cpu_seconds: f64,
    /// Its processes that were killed after it had ended by itself.
    pub(super) killed_leftovers: HashSet<Pid>,
    /// The shared memory that it had made and held, at the last sample.
    pub(super) made: Vec<Made>,
    /// The same, just before its processes were killed. Set once that look has been ordered.
    pub(super) last_look: Option<Vec<Made>>,
    /// A stop that waits for that look, and until when.
    pub(super) waiting_stop: Option<(Signal, Moment)>,
}

impl Job {
    pub(super) fn is_killed(&self, now: Moment) -> bool {
        self.kill_at.is_some_and(|at| at <= now)
    }

    /// Whether the end of the lease only freezes it.
    pub(super) fn outlasts_lease(&self) -> bool {
        let is_ending = self.kill_at.is_some() || self.waiting_stop.is_some();
        self.assignment.launch.pinned && self.startup.succeeded() && !is_ending
    }

    pub(super) fn began(&self) -> Moment {
        self.startup.began.get().copied().unwrap_or(self.ordered)
    }

    pub(super) fn give_up_at(&self) -> Option<Moment> {
        self.kill_at.map(|at| at + UNKILLABLE)
    }

    /// Its first process, while that lives.
    pub(super) fn root(&self) -> Option<Pid> {
        self.startup.pid().filter(|_| self.exit.is_none())
    }

    /// `census` has every process of the warden's, with its owner.
    pub(super) fn signal(&mut self, now: Moment, signal: Signal, census: &[(Pid, Pid)]) {
        let grace = self.assignment.launch.grace.map_or(GRACE, |grace| grace.0);
        let may_run = self.lapsed.is_none();
        let (numbers, grace): (&[i32], _) = match signal {
            Signal::Terminate if may_run => (&[libc::SIGTERM, libc::SIGCONT], Some(grace)),
            Signal::Terminate | Signal::Kill => (&[libc::SIGKILL], Some(Duration::ZERO)),
            Signal::Thaw | Signal::Resume if may_run => (&[libc::SIGCONT], None),
            Signal::Freeze | Signal::Thaw | Signal::Resume => (&[libc::SIGSTOP], None),
        };
        if let Some(grace) = grace {
            self.startup.cancel();
            self.stopped |= self.exit.is_none();
            self.kill_at = self.kill_at.into_iter().chain([now + grace]).min();
        }
        let Some(root) = self.root() else {
            return;
        };
        // Signals the whole group at once, so that no fork escapes, and then the processes that
        // have left it.
        let members = census
            .iter()
            .filter(|(pid, owner)| *owner == root && *pid != root);
        let members = members.map(|(pid, _)| *pid).chain([root]);
        let outsiders: Vec<Pid> = members
            .filter(|pid| reaper::group_of(*pid) != root)
            .collect();
        for &number in numbers {
            reaper::send(-root, number);
            outsiders.iter().for_each(|pid| reaper::send(*pid, number));
        }
    }

    pub(super) fn to_measure(&self, now: Moment) -> Option<Root> {
        let began = self.began();
        let born = self.startup.succeeded();
        let due = now.since(began) >= if born { SAMPLE_FROM } else { HANGING };
        // A shell dies of SIGTERM at once, while its child takes the whole grace.
        let is_in_grace = self.stopped && !self.is_killed(now);
        (due && (self.exit.is_none() || is_in_grace)).then(|| Root {
            attempt: self.assignment.attempt,
            pid: self.startup.pid().filter(|_| born),
            began,
            folders: [&self.scratch.path]
                .into_iter()
                .chain(&self.guest)
                .cloned()
                .collect(),
        })
    }

    /// Collects its first process, which has died.
    pub(super) fn collect(&mut self, now: Moment, pid: Pid) {
        let wall = now.since(self.began());
        let schedule = (wall >= SHORT).then(|| Schedule::of_main_thread(pid));
        let reaped = reaper::collect(pid);
        let mut exit = Exit::default();
        match (self.startup.failure(), reaped) {
            (None, Some(reaped)) => {
                exit.exit_code = reaped.status.code();
                exit.signal = reaped.status.signal();
                exit.used = self.used(wall, schedule, &reaped);
            }
            (Some((step, cause)), _) => {
                exit.end = End::CannotStart(explain(&self.assignment.launch, step, &cause));
            }
            (None, None) => exit.end = End::Stopped,
        }
        self.end(now, exit);
    }

    pub(super) fn end(&mut self, now: Moment, mut exit: Exit) {
        if self.stopped {
            exit.end = End::Stopped;
        }
        self.exit = Some(exit);
        self.kill_at.get_or_insert(now + LINGER);
    }

    /// `schedule` is `None` for a short attempt.
    fn used(&self, wall: Duration, schedule: Option<Option<Schedule>>, reaped: &Reaped) -> TreeUse {
        let (wall_seconds, cpu_seconds) = (wall.as_secs_f64(), reaped.cpu_seconds);
        let sampled = Schedule {
            ran: self.sampled.cpu_seconds,
            waited: self.sampled.waited_seconds,
        };
        let waited_seconds = match schedule {
            None => (wall_seconds - cpu_seconds).max(0.0),
            // Take the measurement that saw more of the work.
            Some(Some(root)) if root.ran >= sampled.ran => root.waited_for(cpu_seconds),
            Some(_) => sampled.waited_for(cpu_seconds),
        };
        let memory = if reaped.peak_resident > reaper::own_peak_resident() + COUNT_SLACK {
            reaped.peak_resident.saturating_sub(self.peak_mapped)
        } else if self.sampled.memory == 0 {
            reaped.touched.min(reaped.peak_resident)
        } else {
            self.sampled.memory
        };
        TreeUse {
            wall_seconds,
            cpu_seconds,
            waited_seconds,
            memory,
            disk: 0,
        }
    }
}
