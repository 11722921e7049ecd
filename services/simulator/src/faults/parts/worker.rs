//! A pretend worker, together with the agent's end of its pipes.

use std::time::Duration;

use plimsoll_agent::logic::{End, Event, Exit, GRACE, Signal, TreeUse, WorkerId};
use plimsoll_flow::Moment;
use plimsoll_wire::{AttemptId, Launch};

use super::tree::{DYING, Leash, SIGKILL, SIGTERM, Tree};
use crate::faults::program::{Flaw, Server};

/// Until its process exists.
const SPAWNING: Duration = Duration::from_micros(300);
/// As in the agent, a shorter job's start is told with its end.
const UNANNOUNCED: Duration = Duration::from_millis(20);

pub(super) struct Worker {
    id: WorkerId,
    server: Server,
    pub leash: Leash,
    grace: Duration,
    launched: Moment,
    stage: Stage,
    pub is_frozen: bool,
    job: Option<(AttemptId, Tree)>,
    answers: u64,
    /// The CPU time that its past jobs wanted.
    wanted: f64,
    /// As of the last sample.
    used: TreeUse,
    /// When and how it ends, once that is settled.
    end: Option<(Moment, Exit)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Spawning,
    Starting,
    Ready,
    /// It reads no more requests.
    Leaving,
}

fn killed(end: End, signal: i32) -> Exit {
    Exit {
        end,
        signal: Some(signal),
        ..Exit::default()
    }
}

fn exited(end: End, code: i32) -> Exit {
    Exit {
        end,
        exit_code: Some(code),
        ..Exit::default()
    }
}

impl Worker {
    pub(super) fn new(now: Moment, id: WorkerId, server: Server, launch: &Launch) -> Self {
        let why = || End::WorkerFailed("it exited before it was ready".into());
        let dies = server.flaw == Some(Flaw::DiesStarting);
        Self {
            id,
            server,
            leash: Leash::of(launch),
            grace: launch.grace.map_or(GRACE, |grace| grace.0),
            launched: now,
            stage: Stage::Spawning,
            is_frozen: false,
            job: None,
            answers: 0,
            wanted: 0.0,
            used: TreeUse::default(),
            end: dies.then(|| (now + server.start, exited(why(), 1))),
        }
    }

    pub(super) fn serve(&mut self, now: Moment, attempt: AttemptId, mut job: Tree) {
        if self.stage == Stage::Leaving || self.leash == Leash::Lapsed {
            job.signal(now, Signal::Freeze);
        }
        self.job = Some((attempt, job));
    }

    /// It exits in a moment.
    pub(super) fn leave(&mut self, now: Moment) {
        self.stage = Stage::Leaving;
        self.end_by(now + DYING, exited(End::ByItself, 0));
    }

    fn end_by(&mut self, at: Moment, exit: Exit) {
        self.end.take_if(|(settled, _)| at < *settled);
        self.end.get_or_insert((at, exit));
    }

    pub(super) fn run_out_of_memory(&mut self, now: Moment) {
        self.end = Some((now, killed(End::OutOfMemory, SIGKILL)));
    }

    pub(super) fn signal(&mut self, now: Moment, signal: Signal) {
        self.is_frozen = signal == Signal::Freeze || self.leash == Leash::Lapsed;
        if let Some((_, job)) = self.job.as_mut().filter(|_| self.stage == Stage::Ready) {
            job.signal(
                now,
                if self.is_frozen {
                    Signal::Freeze
                } else {
                    Signal::Thaw
                },
            );
        }
        let is_stubborn = self.job.iter().any(|(_, job)| job.program.ignores_sigterm);
        let (after, signal) = match signal {
            Signal::Freeze | Signal::Thaw | Signal::Resume => return,
            Signal::Terminate if is_stubborn => (self.grace, SIGKILL),
            Signal::Terminate => (DYING, SIGTERM),
            Signal::Kill => (DYING, SIGKILL),
        };
        self.end_by(now + after, killed(End::Stopped, signal));
    }

    pub(super) fn has_process(&self) -> bool {
        self.stage > Stage::Spawning
    }

    /// The CPUs that it wants now.
    pub(super) fn cpus(&self) -> f64 {
        match &self.job {
            Some((_, job)) => job.cpus(),
            None if self.stage == Stage::Starting && self.server.flaw.is_none() => 1.0,
            None => 0.0,
        }
    }

    /// `served` is the share of the CPU time that it has wanted since the last sample which it got.
    pub(super) fn sample(&mut self, now: Moment, served: f64) -> TreeUse {
        let (age, server) = (now.since(self.launched), &self.server);
        let job = self
            .job
            .as_ref()
            .map(|(_, job)| job.usage(now, 1.0))
            .unwrap_or_default();
        let (starting, used) = (age.min(server.start), &mut self.used);
        let wanted = starting.as_secs_f64() + self.wanted + job.cpu_seconds;
        let more = (wanted - used.cpu_seconds - used.waited_seconds).max(0.0);
        used.cpu_seconds += more * served;
        used.waited_seconds += more * (1.0 - served);
        used.wall_seconds = age.as_secs_f64();
        let loaded = server.memory as f64 * starting.div_duration_f64(server.start);
        used.memory = loaded as u64 + self.answers * server.leak + job.memory;
        *used
    }

    fn next_stage(&self) -> Option<Moment> {
        match self.stage {
            _ if self.leash == Leash::Lapsed => None,
            Stage::Spawning => Some(self.launched + SPAWNING),
            Stage::Starting if self.server.flaw.is_none() => {
                Some(self.launched + self.server.start)
            }
            _ => None,
        }
    }

    pub(super) fn next_timeout(&self, lease: Moment) -> Option<Moment> {
        let job = self.job.as_ref().map(|(_, job)| job);
        let timers = [
            self.next_stage(),
            job.filter(|job| !job.started && self.leash != Leash::Lapsed)
                .map(|job| job.starts_at + UNANNOUNCED),
            job.and_then(Tree::finishes_at),
            self.end.as_ref().map(|(at, _)| *at),
            self.leash.is_taut().then_some(lease),
        ];
        timers.into_iter().flatten().min()
    }

    /// Does what is due, and returns whether it still lives.
    pub(super) fn advance(&mut self, now: Moment, lease: Moment, events: &mut Vec<Event>) -> bool {
        if self.leash.is_taut() && lease <= now {
            self.end_by(now, killed(End::Stopped, SIGKILL));
        }
        if self.leash != Leash::Lapsed && self.end.as_ref().is_none_or(|(at, _)| now < *at) {
            self.go_on(now, events);
        }
        let Some((_, exit)) = self.end.take_if(|(at, _)| *at <= now) else {
            return true;
        };
        let used = self.sample(now, 1.0);
        events.push(Event::Exited(
            self.id.tree(),
            Exit {
                used,
                ..exit.clone()
            },
        ));
        let end = match exit.end {
            End::OutOfMemory => End::OutOfMemory,
            _ if self.stage == Stage::Leaving => End::WorkerLeft,
            End::ByItself => End::WorkerFailed("its worker exited".into()),
            other => other,
        };
        self.end_job(now, Exit { end, ..exit }, events);
        false
    }

    fn go_on(&mut self, now: Moment, events: &mut Vec<Event>) {
        while self.next_stage().is_some_and(|at| at <= now) {
            let event;
            (self.stage, event) = match self.stage {
                Stage::Spawning => (Stage::Starting, Event::Started(self.id.tree())),
                _ => (Stage::Ready, Event::Ready(self.id)),
            };
            events.push(event);
        }
        let Some((attempt, job)) = &mut self.job else {
            return;
        };
        if !job.started && job.starts_at + UNANNOUNCED <= now {
            job.started = true;
            events.push(Event::Started(*attempt));
        }
        if job.finishes_at().is_none_or(|at| now < at) {
            return;
        }
        let (flaw, reply) = (job.program.flaw, job.exit(now, *attempt, None));
        if flaw == Some(Flaw::Crashes) {
            return self.end_by(now, exited(End::ByItself, 1));
        }
        self.answers += 1;
        self.wanted += reply.used.cpu_seconds;
        self.end_job(now, reply, events);
        if flaw == Some(Flaw::Leaves) {
            self.leave(now);
        }
    }

    /// Of what a job has used, the pipes show only its time.
    fn end_job(&mut self, now: Moment, mut exit: Exit, events: &mut Vec<Event>) {
        if let Some((attempt, job)) = self.job.take() {
            exit.used = TreeUse {
                wall_seconds: now.since(job.starts_at).as_secs_f64(),
                ..TreeUse::default()
            };
            events.extend((!job.started).then_some(Event::Started(attempt)));
            events.push(Event::Exited(attempt, exit));
        }
    }

    pub(super) fn job(&self) -> Option<AttemptId> {
        self.job.as_ref().map(|(attempt, _)| *attempt)
    }
}
