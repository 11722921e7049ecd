//! The pretend processes of one attempt, which do what their program says.

use std::time::Duration;

use plimsoll_agent::logic::{End, Exit, Signal, TreeUse};
use plimsoll_flow::Moment;
use plimsoll_protocol::Output;
use plimsoll_wire::{Assignment, AttemptId, Launch};

use crate::faults::program::Program;

pub(super) const SIGKILL: i32 = 9;
pub(super) const SIGTERM: i32 = 15;
/// From a signal to the end of the whole tree.
pub(super) const DYING: Duration = Duration::from_millis(2);

/// What the end of its node's lease does to a process tree.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Leash {
    None,
    Kills,
    Freezes,
    /// It is frozen, until it is resumed or killed.
    Lapsed,
}

impl Leash {
    pub(super) fn of(launch: &Launch) -> Self {
        match (launch.exclusive, launch.pinned) {
            (false, _) => Self::None,
            (true, false) => Self::Kills,
            (true, true) => Self::Freezes,
        }
    }

    pub(super) fn is_taut(self) -> bool {
        matches!(self, Self::Kills | Self::Freezes)
    }

    /// What a signal comes to. A tree that is told to stop no longer outlasts its lease.
    pub(super) fn pass(&mut self, signal: Signal, has_lease: bool) -> Option<Signal> {
        match (*self, signal) {
            (Self::Lapsed, Signal::Resume) if has_lease => *self = Self::Freezes,
            (Self::Lapsed, Signal::Terminate | Signal::Kill) => return Some(Signal::Kill),
            (Self::Lapsed, _) => return None,
            (Self::Freezes, Signal::Terminate | Signal::Kill) => *self = Self::Kills,
            _ => {}
        }
        Some(signal)
    }
}

pub(super) struct Tree {
    pub program: Program,
    exit_code: i32,
    pub leash: Leash,
    /// Whether it is to store its checkpoint, unless it succeeds.
    pub has_checkpoint: bool,
    pub starts_at: Moment,
    pub started: bool,
    /// How long it had run when it was last frozen.
    done: Duration,
    /// `None` while it is frozen.
    running_since: Option<Moment>,
    /// Set once it has been signalled to end.
    pub fate: Option<End>,
    /// With the signal that it dies of.
    pub dies_at: Option<(Moment, i32)>,
}

impl Tree {
    /// On a `broken` node every job fails at once.
    pub(super) fn new(now: Moment, assignment: &Assignment, broken: bool) -> Self {
        let mut program = Program::launched_by(&assignment.launch);
        if broken {
            program.length = DYING;
        }
        let starts_at = match assignment.launch.warm {
            Some(_) => now,
            None => now + program.slow_start,
        };
        Self {
            exit_code: i32::from(broken || assignment.number <= program.failures),
            program,
            leash: Leash::of(&assignment.launch),
            has_checkpoint: assignment.launch.checkpoint.is_some(),
            starts_at,
            started: false,
            done: Duration::ZERO,
            running_since: Some(starts_at),
            fate: None,
            dies_at: None,
        }
    }

    /// The CPUs that it wants now.
    pub(super) fn cpus(&self) -> f64 {
        self.running_since.map_or(0.0, |_| self.program.cpus)
    }

    /// What it leaves if it ends now: by itself, or of a signal.
    pub(super) fn exit(&self, now: Moment, attempt: AttemptId, signal: Option<i32>) -> Exit {
        let output = self.program.output(attempt);
        let has_failed = signal.is_some() || self.exit_code != 0;
        Exit {
            checkpoint: (self.has_checkpoint && self.started && has_failed).then_some(Ok(())),
            end: self.fate.clone().unwrap_or_default(),
            exit_code: signal.is_none().then_some(self.exit_code),
            signal,
            stdout: Output::new(output.clone(), output.len() as u64),
            used: self.usage(now, 1.0),
            ..Exit::default()
        }
    }

    fn progress(&self, now: Moment) -> Duration {
        self.done
            + self
                .running_since
                .map_or(Duration::ZERO, |at| now.since(at))
    }

    pub(super) fn finishes_at(&self) -> Option<Moment> {
        Some(self.running_since? + self.program.length.saturating_sub(self.done))
    }

    pub(super) fn next_timeout(&self, lease: Moment) -> Option<Moment> {
        let timers = [
            (!self.started).then_some(self.starts_at),
            self.finishes_at(),
            self.dies_at.map(|(at, _)| at),
            self.leash.is_taut().then_some(lease),
        ];
        timers.into_iter().flatten().min()
    }

    /// `served` is the share of the CPU time that it wants which it gets.
    pub(super) fn usage(&self, now: Moment, served: f64) -> TreeUse {
        let progress = self.progress(now);
        let wanted = self.program.cpus * progress.as_secs_f64();
        let grown = self.program.grown(progress);
        TreeUse {
            wall_seconds: now.since(self.starts_at).as_secs_f64(),
            cpu_seconds: wanted * served,
            waited_seconds: wanted * (1.0 - served),
            memory: (self.program.memory as f64 * grown) as u64,
            disk: (self.program.disk as f64 * grown) as u64,
        }
    }

    pub(super) fn signal(&mut self, now: Moment, signal: Signal) {
        match signal {
            Signal::Freeze => (self.done, self.running_since) = (self.progress(now), None),
            Signal::Thaw | Signal::Resume => self.running_since = self.running_since.or(Some(now)),
            Signal::Terminate => {
                self.signal(now, Signal::Thaw);
                self.fate.get_or_insert(End::Stopped);
                if !self.program.ignores_sigterm || !self.started {
                    self.dies_at.get_or_insert((now + DYING, SIGTERM));
                }
            }
            Signal::Kill => {
                self.fate.get_or_insert(End::Stopped);
                self.dies_at.get_or_insert((now + DYING, SIGKILL));
            }
        }
    }
}
