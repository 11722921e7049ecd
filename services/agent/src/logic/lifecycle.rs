//! An attempt's way through the node: ordered, started, stopped, ended, released.

use std::sync::Arc;

use plimsoll_flow::Moment;
use plimsoll_protocol::Resource;
use plimsoll_wire::{
    Assignment, AttemptId, Cause, Ended, Order, Report, Resources, ReturnReason, StopReason,
    WorkerEnd,
};

use super::{
    Action, Agent, Command, End, Exit, GRACE, MAX_RUNNING, Signal,
    attempt::{Attempt, BRIEF, Process, State},
    bundles, workers,
};

/// The longest backlog, far above any window. Further assignments are handed back.
const MAX_BACKLOG: usize = 4096;
/// While this many results, or this much of their output, wait to be released, nothing starts.
/// The count also keeps an inventory within one message.
const MAX_RESULTS: usize = 4096;
const MAX_RESULT_BYTES: usize = 64 << 20;

/// A job that takes no more than its worker has, within this share of the node, needs no room made.
const SLACK: f64 = 0.01;

/// A result that the distributor has not released yet.
#[derive(Debug)]
pub(super) struct Kept {
    pub(super) ended: Arc<Ended>,
    pub(super) started: bool,
}

fn output_bytes(ended: &Ended) -> usize {
    ended.stdout.data.len() + ended.stderr.data.len()
}

/// Whether the result of an attempt that was stopped so is of no use, even if it still comes.
fn is_for_good(cause: &Cause) -> bool {
    *cause != Cause::Stopped(StopReason::Superseded)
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
            Order::Keep(pool, count) => self.workers.keep(now, pool, count),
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
            && let Some(assignment) = self.next_to_start(now)
        {
            if self.fits(&assignment) {
                self.start(now, assignment);
            } else {
                self.hand_back(assignment.attempt, ReturnReason::NoRoom);
            }
        }
        for id in self.backlog.out_of_patience(now) {
            self.hand_back(id, ReturnReason::NoSlot);
        }
    }

    fn next_to_start(&self, now: Moment) -> Option<Arc<Assignment>> {
        let (is_leased, has_units) = (self.lease.allows_start(now), self.has_units(now));
        (self.backlog).next(|job| (is_leased || !job.launch.exclusive) && has_units(job))
    }

    fn start(&mut self, now: Moment, mut assignment: Arc<Assignment>) {
        if let Some(bundle) = self.workers.bundle_at_hand(&assignment.launch) {
            Arc::make_mut(&mut assignment).launch.unpacked = Some(bundle);
        }
        let (id, mut attempt) = (assignment.attempt, Attempt::new(now, &assignment));
        let pool = assignment.launch.warm.as_ref().map(|warm| warm.pool);
        let seconds = pool.and_then(|pool| self.workers.seconds(pool));
        attempt.needs_way &= seconds.is_none_or(|seconds| seconds >= BRIEF);
        attempt.waited = self.backlog.occupy(now, &assignment);
        if let Some(pool) = pool.filter(|_| attempt.may_have_filled(self.total)) {
            // Only a new worker shows what the job itself needs.
            self.workers.kill_idle(pool);
        }
        let waits = attempt.runs_in == Process::NoBundle;
        self.running.insert(id, attempt);
        self.starts += 1;
        match waits {
            true => self.bundles.take(assignment),
            false => self.launch(now, assignment),
        }
    }

    /// Gives an attempt a process of its own, or a worker.
    fn launch(&mut self, now: Moment, assignment: Arc<Assignment>) {
        let id = assignment.attempt;
        if assignment.launch.warm.is_none() {
            self.shrink_cache(now);
            self.follow_workers(now);
            return self.command(Command::Start(assignment));
        }
        self.workers.take(now, assignment);
        self.follow_workers(now);
        let grows = |attempt: &Attempt, resource| {
            let more = attempt.estimate.get(resource) - attempt.used().get(resource);
            more > SLACK * self.total.get(resource)
        };
        if (self.running.get(&id)).is_some_and(|a| Resources::SPACE.iter().any(|r| grows(a, *r))) {
            self.shrink_cache(now);
        }
    }

    /// Carries out what the bundles, the workers and the units have decided.
    pub(super) fn follow_steps(&mut self, now: Moment) {
        use bundles::Step;
        while let Some(step) = self.bundles.next_step() {
            match step {
                Step::Host(command) => self.command(command),
                Step::Go(job) => {
                    let attempt = self.running.get_mut(&job.attempt).expect("it has waited");
                    let before = attempt.used();
                    attempt.go_on(now, &job.launch);
                    self.move_use(before, Resources::default());
                    self.launch(now, job);
                }
                Step::End(id, exit) => self.on_exit(now, id, *exit),
                Step::HandBack(id) => {
                    let attempt = self.running.remove(&id).expect("it has waited");
                    self.move_use(attempt.used(), Resources::default());
                    attempt.class.inspect(|class| self.backlog.vacate(*class));
                    self.hand_back(id, ReturnReason::NoSlot);
                }
            }
        }
        self.follow_workers(now);
        while self.follow_units(now) {
            self.follow_workers(now);
        }
    }

    pub(super) fn follow_workers(&mut self, now: Moment) {
        use workers::Step;
        while let Some(step) = self.workers.next_step() {
            match step {
                Step::Host(command) => self.command(command),
                Step::Serve(id, worker, is_new) => {
                    let attempt = self.running.get_mut(&id).expect("a task is an attempt");
                    let before = attempt.used();
                    attempt.serve(now, worker, is_new);
                    self.move_use(before, self.running[&id].used());
                    self.spare[0] = (self.spare[0] - worker.memory as f64).max(0.0);
                    self.meter_gpus(now, id);
                }
                Step::Parted(id) => self.on_parted(now, id),
                Step::End(id, exit) => self.on_exit(now, id, *exit),
            }
        }
    }

    fn move_use(&mut self, from: Resources, to: Resources) {
        self.jobs_use.memory = self.jobs_use.memory + to.memory - from.memory;
        self.jobs_use.disk = self.jobs_use.disk + to.disk - from.disk;
    }

    /// The distributor fills to the pause mark, margins included. So only a placement that was
    /// made on stale figures can take measured use past the overload mark.
    fn fits(&self, assignment: &Assignment) -> bool {
        let estimate = match assignment.launch.urgent {
            true => assignment.estimate.known(),
            false => assignment.estimate.mean,
        };
        let overload = self.offer.watermarks.overload;
        let fits = |resource| estimate.get(resource) <= self.room(resource, overload);
        self.running.is_empty() || Resources::SPACE.into_iter().all(fits)
    }

    pub(super) fn command(&mut self, command: Command) {
        let command = self.units.pass(command);
        self.actions.extend(command.map(Action::Host));
    }

    pub(super) fn signal(&mut self, id: AttemptId, signal: Signal) {
        let warm = self.running.get(&id).filter(|a| a.runs_in != Process::Own);
        // A warm attempt has no processes of its own, but its files may be on their way.
        if warm.is_none_or(|attempt| attempt.has_files) {
            self.command(Command::Signal(id, signal));
        }
        self.workers.signal(id, signal);
    }

    /// Stops an attempt. If it is already stopping it keeps its first cause, but may be killed
    /// sooner.
    pub(super) fn stop(&mut self, now: Moment, id: AttemptId, cause: Cause) {
        let is_last = matches!(
            cause,
            Cause::Stopped(StopReason::Cancelled | StopReason::Deadline | StopReason::Superseded)
        );
        let mut attempt = self.running.get_mut(&id).filter(|_| is_last);
        if attempt
            .take()
            .is_some_and(|a| std::mem::take(&mut a.has_checkpoint))
        {
            self.command(Command::DropCheckpoint(id));
        }
        let can_wait = self.room_to_wait(Resource::Memory) >= 0.0;
        let Some(attempt) = self.running.get_mut(&id) else {
            return;
        };
        if attempt.runs_in == Process::NoBundle && !attempt.is_stopping() {
            self.bundles.stop(id, &cause);
            let kill_at = None;
            return attempt.enter(now, State::Stopping { cause, kill_at });
        }
        let at_once = match cause {
            _ if attempt.has_lapsed() => true,
            Cause::Stopped(StopReason::Evicted(Resource::Memory)) => {
                attempt.grace.is_none() || !can_wait
            }
            Cause::Outgrew { .. } | Cause::Lost => true,
            _ => false,
        };
        let is_unwanted = is_last || cause == Cause::TimedOut && !attempt.has_checkpoint;
        let run_out = self
            .workers
            .time_to_run_out(now, id)
            .filter(|_| is_unwanted);
        match &mut attempt.state {
            State::Parting(_) => {}
            State::RunningOut(_, until) if is_unwanted && now < *until => {}
            State::Running if run_out.is_some() => {
                attempt.enter(
                    now,
                    State::RunningOut(cause, now + run_out.unwrap_or_default()),
                );
            }
            State::Stopping { kill_at, .. } => {
                if at_once && kill_at.take().is_some() {
                    self.signal(id, Signal::Kill);
                }
            }
            state => {
                let cause = match state {
                    State::RunningOut(first, _) => first.clone(),
                    _ => cause,
                };
                let kill_at = (!at_once).then(|| now + attempt.grace.unwrap_or(GRACE));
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

    /// Sends SIGKILL. An attempt that is already stopping keeps its cause.
    pub(super) fn kill(&mut self, now: Moment, id: AttemptId) {
        self.stop(now, id, Cause::Lost);
    }

    /// When an attempt must next be signalled, whatever else happens.
    pub(super) fn deadline(&self, id: AttemptId, attempt: &Attempt) -> Option<Moment> {
        let lease = self.lease.end().filter(|_| attempt.needs_lease());
        // Its time does not run while a worker gives up its units.
        let own = (attempt.deadline()).filter(|_| self.units.waiting().all(|tree| tree != id));
        own.into_iter().chain(lease).min()
    }

    pub(super) fn enforce_deadlines(&mut self, now: Moment) {
        let overdue = |(id, attempt): (&AttemptId, &Attempt)| {
            let at = self.deadline(*id, attempt).filter(|at| *at <= now)?;
            let timed_out = !attempt.is_stopping() && attempt.deadline() == Some(at);
            Some((
                *id,
                timed_out,
                !attempt.is_stopping() && attempt.started.is_some(),
            ))
        };
        for (id, timed_out, runs) in Vec::from_iter(self.running.iter().filter_map(overdue)) {
            match (timed_out, runs) {
                (true, _) => self.stop(now, id, Cause::TimedOut),
                (false, true) => self.on_lapse(now, id),
                (false, false) => self.kill(now, id),
            }
        }
    }

    pub(super) fn on_started(&mut self, now: Moment, id: AttemptId) {
        if let Some(attempt) = self.running.get_mut(&id)
            && attempt.started.is_none()
        {
            attempt.started = Some(now);
            self.report(Report::Started(id));
            self.meter_gpus(now, id);
        }
    }

    pub(super) fn on_exit(&mut self, now: Moment, id: AttemptId, mut exit: Exit) {
        let is_open = |_: &_, a: &mut Attempt| !matches!(a.state, State::Parting(_));
        let Some((_, mut attempt)) = self.running.extract_if(id..=id, is_open).next() else {
            return;
        };
        self.bundles.forget(id);
        // Its worker may have answered just before the freeze.
        if attempt.has_lapsed() {
            self.workers.signal(id, Signal::Kill);
        } else if matches!(attempt.state, State::Frozen(..)) {
            self.workers.signal(id, Signal::Thaw);
        }
        let is_crowded = self.room(Resource::Memory, self.offer.watermarks.mark) < 0.0;
        let may_be_blameless =
            self.workers.has_used_worker(id) && !attempt.may_have_filled(self.total);
        let start = (self.workers).finish(now, id, &mut exit, (self.total.memory, is_crowded));
        self.move_use(attempt.used(), Resources::default());
        if start.is_some() {
            self.spare[0] += attempt.used().memory as f64;
        }

        let mut measured = attempt.measured(now, exit.used);
        measured.start_seconds = start.unwrap_or_default().as_secs_f64();
        let ran = measured.cpu_seconds - attempt.cpu_seconds();
        self.giving_way.note_cpu(attempt.urgent, ran);
        // A caller who has had to wait in line gains more from a faster line than it loses by this.
        let due = (attempt.urgent || id.is_call()).then(|| now + attempt.waited);
        self.note_end(now, measured.wall_seconds, due);
        let mut worker = None;
        let is_reply_dropped = match &attempt.state {
            State::RunningOut(cause, _) => is_for_good(cause),
            // A worker may answer a signal with what it has so far.
            State::Stopping { .. } => attempt.runs_in == Process::Worker,
            _ => false,
        };
        let cause = match (exit.end, attempt.state.clone()) {
            (
                End::ByItself | End::OutputFailed(_),
                State::RunningOut(cause, _) | State::Stopping { cause, .. },
            ) if is_reply_dropped => {
                (
                    exit.exit_code,
                    exit.stdout,
                    exit.outputs,
                    exit.empty_folders,
                ) = Default::default();
                cause
            }
            (End::ByItself, _) => Cause::Exited,
            (End::CannotStart(message), _) => Cause::CannotStart(message),
            (End::InputFailed(message), _) => Cause::InputFailed(message),
            (End::OutputFailed(message), _) => Cause::OutputFailed(message),
            (_, State::Stopping { cause, .. } | State::RunningOut(cause, _)) => cause,
            (End::WorkerFailed(message), _) => {
                exit.exit_code.take_if(|code| *code == 0);
                worker = Some(WorkerEnd::Failed(message));
                Cause::Exited
            }
            (End::WorkerLeft, _) => {
                worker = Some(WorkerEnd::Left);
                Cause::Shutdown
            }
            (End::Stopped, _) => Cause::Lost,
            (End::OutOfMemory, _) => {
                self.cause_of_exhaustion(Resource::Memory, measured.peak_memory)
            }
            (End::DiskFull, _) => self.cause_of_exhaustion(Resource::Disk, measured.peak_disk),
        };
        let cause = match cause {
            Cause::Outgrew { resource, .. } if may_be_blameless => {
                Cause::Stopped(StopReason::Evicted(resource))
            }
            other => other,
        };
        let ended = Arc::new(Ended {
            attempt: id,
            number: attempt.number,
            lapsed: cause == Cause::Lost && attempt.exclusive,
            cause,
            exit_code: exit.exit_code,
            signal: exit.signal,
            stdout: exit.stdout,
            stderr: exit.stderr,
            logged: exit.logged,
            outputs: exit.outputs,
            empty_folders: exit.empty_folders,
            output_fault: exit.output_fault,
            measured,
            discarded_files: exit.discarded_files,
            killed_leftovers: exit.killed_leftovers,
            worker,
            checkpointed: exit.checkpoint == Some(Ok(())),
            checkpoint_fault: match exit.checkpoint {
                // A job that saves by renaming has a whole one, and nothing tells it from another.
                Some(Ok(())) if exit.signal == Some(libc::SIGKILL) => Some(
                    "its checkpoint was kept, but may be half written, since it was killed".into(),
                ),
                kept => kept.and_then(Result::err),
            },
        });
        if self.workers.is_parting(id) {
            attempt.enter(now, State::Parting(ended));
            attempt.vanish();
            self.running.insert(id, attempt);
        } else {
            self.report_end(now, &attempt, ended);
        }
    }

    /// The worker has exited for which an attempt's end has waited.
    fn on_parted(&mut self, now: Moment, id: AttemptId) {
        if let Some(State::Parting(ended)) = self.running.get(&id).map(|a| a.state.clone())
            && let Some(attempt) = self.running.remove(&id)
        {
            self.report_end(now, &attempt, ended);
        }
    }

    fn report_end(&mut self, now: Moment, attempt: &Attempt, ended: Arc<Ended>) {
        if let Some(class) = attempt.class {
            self.backlog.vacate(class);
        }
        if !attempt.released {
            self.result_bytes += output_bytes(&ended);
            let kept = Kept {
                ended: ended.clone(),
                started: attempt.started.is_some(),
            };
            self.results.insert(ended.attempt, kept);
        }
        self.report(Report::Ended(ended));
        self.protect(now);
    }

    pub(super) fn on_reset(&mut self, now: Moment) {
        // The new warden knows nothing of what was meant for the old one.
        self.actions
            .retain(|action| !matches!(action, Action::Host(_)));
        self.workers.reset();
        self.bundles.reset();
        self.units.reset();
        for attempt in self.running.values_mut().filter(|a| !a.is_stopping()) {
            // It is not the lease that has ended it.
            attempt.exclusive = false;
        }
        for id in self.running.keys().copied().collect::<Vec<_>>() {
            self.on_parted(now, id);
            self.on_exit(now, id, Exit::of(End::Stopped));
        }
        if let Some(end) = self.lease.end() {
            self.command(Command::Lease(end));
        }
    }
}
