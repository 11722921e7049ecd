//! An attempt's way through the node: ordered, started, stopped, ended, released.

use std::sync::Arc;

use plimsoll_flow::Moment;
use plimsoll_protocol::Resource;
use plimsoll_wire::{
    Assignment, AttemptId, Cause, Ended, Order, Report, Resources, ReturnReason, StopReason,
};

use super::{
    Action, Agent, Command, End, Exit, GRACE, MAX_RUNNING, Signal,
    attempt::{Attempt, State},
};

/// The longest backlog, far above any window. Further assignments are handed back.
const MAX_BACKLOG: usize = 4096;
/// While this many results, or this much of their output, wait to be released, nothing starts.
/// The count also keeps an inventory within one message.
const MAX_RESULTS: usize = 4096;
const MAX_RESULT_BYTES: usize = 64 << 20;

/// A result that the distributor has not released yet.
#[derive(Debug)]
pub(super) struct Kept {
    pub(super) ended: Arc<Ended>,
    pub(super) started: bool,
}

fn output_bytes(ended: &Ended) -> usize {
    ended.stdout.data.len() + ended.stderr.data.len()
}

impl Agent {
    pub(super) fn on_order(&mut self, now: Moment, order: Order) {
        match order {
            // The inventory went out when the session opened.
            Order::Sync => {}
            Order::Start(assignment) => self.accept(now, assignment),
            Order::Stop(id, reason) if self.running.contains_key(&id) => {
                self.stop(now, id, Cause::Stopped(reason));
            }
            Order::Stop(id, _) if self.results.contains_key(&id) => {}
            Order::Stop(id, _) => self.hand_back(id, ReturnReason::Recalled),
            Order::Recall(id) if self.backlog.contains(id) => {
                self.hand_back(id, ReturnReason::Recalled);
            }
            Order::Recall(_) => {}
            Order::Release(id) => {
                if let Some(kept) = self.results.remove(&id) {
                    self.result_bytes -= output_bytes(&kept.ended);
                } else if let Some(attempt) = self.running.get_mut(&id) {
                    attempt.released = true;
                }
            }
        }
    }

    fn accept(&mut self, now: Moment, assignment: Arc<Assignment>) {
        let id = assignment.attempt;
        if self.backlog.contains(id)
            || self.running.contains_key(&id)
            || self.results.contains_key(&id)
        {
            return;
        }
        if self.backlog.len() >= MAX_BACKLOG {
            return self.hand_back(id, ReturnReason::NoSlot);
        }
        if assignment.launch.exclusive && !self.lease.allows_start(now) {
            self.lease.ask_soon();
        }
        self.backlog.push(now, assignment);
    }

    fn hand_back(&mut self, id: AttemptId, reason: ReturnReason) {
        self.backlog.remove(id);
        self.report(Report::Returned(id, reason));
    }

    /// Starts what can start, and hands back what should wait no longer.
    pub(super) fn work_off_backlog(&mut self, now: Moment) {
        let leaving = self.leaving.map(|_| ReturnReason::Leaving);
        if let Some(reason) = leaving.or(self.paused().map(|_| ReturnReason::NoRoom)) {
            for id in self.backlog.attempts().collect::<Vec<_>>() {
                self.hand_back(id, reason);
            }
        }
        let ceiling = self.offer.max_jobs.unwrap_or(u32::MAX).min(MAX_RUNNING);
        while self.running.len() < ceiling as usize
            && self.results.len() < MAX_RESULTS
            && self.result_bytes < MAX_RESULT_BYTES
            && let Some(assignment) = self.backlog.next(self.lease.allows_start(now))
        {
            if self.fits(&assignment) {
                self.backlog.occupy(&assignment);
                let attempt = Attempt::new(now, &assignment);
                self.running.insert(assignment.attempt, attempt);
                self.starts += 1;
                self.command(Command::Start(assignment));
            } else {
                self.hand_back(assignment.attempt, ReturnReason::NoRoom);
            }
        }
        for id in self.backlog.out_of_patience(now) {
            self.hand_back(id, ReturnReason::NoSlot);
        }
    }

    /// The distributor fills to the pause mark, margins included. So only a placement that was
    /// made on stale figures can take measured use past the overload mark.
    fn fits(&self, assignment: &Assignment) -> bool {
        let fits = |resource| {
            assignment.estimate.mean.get(resource)
                <= self.room(resource, self.offer.watermarks.overload)
        };
        self.running.is_empty() || Resources::SPACE.into_iter().all(fits)
    }

    pub(super) fn command(&mut self, command: Command) {
        self.actions.push_back(Action::Host(command));
    }

    pub(super) fn signal(&mut self, id: AttemptId, signal: Signal) {
        self.command(Command::Signal(id, signal));
    }

    /// Stops an attempt. If it is already stopping it keeps its first cause, but may be killed
    /// sooner.
    pub(super) fn stop(&mut self, now: Moment, id: AttemptId, cause: Cause) {
        let Some(attempt) = self.running.get_mut(&id) else {
            return;
        };
        let at_once = matches!(
            cause,
            Cause::Stopped(StopReason::Evicted(Resource::Memory))
                | Cause::Outgrew { .. }
                | Cause::Lost
        );
        match &mut attempt.state {
            State::Stopping { kill_at, .. } => {
                if at_once && kill_at.take().is_some() {
                    self.signal(id, Signal::Kill);
                }
            }
            _ => {
                let kill_at = (!at_once).then(|| now + GRACE);
                attempt.enter(now, State::Stopping { cause, kill_at });
                self.signal(
                    id,
                    if at_once {
                        Signal::Kill
                    } else {
                        Signal::Terminate
                    },
                );
            }
        }
    }

    /// When an attempt must next be signalled, whatever else happens.
    pub(super) fn deadline(&self, attempt: &Attempt) -> Option<Moment> {
        let killed = matches!(attempt.state, State::Stopping { kill_at: None, .. });
        let lease = self.lease.end().filter(|_| attempt.exclusive && !killed);
        attempt.deadline().into_iter().chain(lease).min()
    }

    pub(super) fn enforce_deadlines(&mut self, now: Moment) {
        let overdue = |(id, attempt): (&AttemptId, &Attempt)| {
            self.deadline(attempt).filter(|at| *at <= now)?;
            let timed_out = !attempt.is_stopping() && attempt.deadline() == self.deadline(attempt);
            // For an attempt that is already stopping, `Lost` sends SIGKILL and does not change the
            // cause.
            Some((
                *id,
                if timed_out {
                    Cause::TimedOut
                } else {
                    Cause::Lost
                },
            ))
        };
        for (id, cause) in self.running.iter().filter_map(overdue).collect::<Vec<_>>() {
            self.stop(now, id, cause);
        }
    }

    pub(super) fn on_started(&mut self, now: Moment, id: AttemptId) {
        if let Some(attempt) = self.running.get_mut(&id)
            && attempt.started.is_none()
        {
            attempt.started = Some(now);
            self.report(Report::Started(id));
        }
    }

    pub(super) fn on_exit(&mut self, now: Moment, id: AttemptId, exit: Exit) {
        let Some(attempt) = self.running.remove(&id) else {
            return;
        };
        if let Some(class) = attempt.class {
            self.backlog.vacate(class);
        }
        self.jobs_use.memory -= attempt.used().memory;
        self.jobs_use.disk -= attempt.used().disk;

        let measured = attempt.measured(now, exit.used);
        self.gather_if_short(measured.wall_seconds);
        let cause = match (exit.end, attempt.state) {
            (End::ByItself, _) => Cause::Exited,
            (End::CannotStart(message), _) => Cause::CannotStart(message),
            (End::InputFailed(message), _) => Cause::InputFailed(message),
            (End::OutputFailed(message), _) => Cause::OutputFailed(message),
            (_, State::Stopping { cause, .. }) => cause,
            (End::Stopped, _) => Cause::Lost,
            (End::OutOfMemory, _) => {
                self.cause_of_exhaustion(Resource::Memory, measured.peak_memory)
            }
            (End::DiskFull, _) => self.cause_of_exhaustion(Resource::Disk, measured.peak_disk),
        };
        let ended = Arc::new(Ended {
            attempt: id,
            number: attempt.number,
            cause,
            exit_code: exit.exit_code,
            signal: exit.signal,
            stdout: exit.stdout,
            stderr: exit.stderr,
            logged: exit.logged,
            outputs: exit.outputs,
            measured,
            discarded_files: exit.discarded_files,
            killed_leftovers: exit.killed_leftovers,
        });
        if !attempt.released {
            self.result_bytes += output_bytes(&ended);
            let kept = Kept {
                ended: ended.clone(),
                started: attempt.started.is_some(),
            };
            self.results.insert(id, kept);
        }
        self.report(Report::Ended(ended));
        self.protect(now);
    }

    pub(super) fn on_reset(&mut self, now: Moment) {
        // The new warden knows nothing of what was meant for the old one.
        self.actions
            .retain(|action| !matches!(action, Action::Host(_)));
        for id in self.running.keys().copied().collect::<Vec<_>>() {
            let exit = Exit {
                end: End::Stopped,
                ..Exit::default()
            };
            self.on_exit(now, id, exit);
        }
        if let Some(end) = self.lease.end() {
            self.command(Command::Lease(end));
        }
    }
}
