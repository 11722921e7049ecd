//! Every unfinished job: its state, what it waits for, and its batch.

mod batches;
mod bundles;
mod calls;
mod dependencies;
mod history;
mod intake;
mod job;
mod logs;
mod outcome;
pub(crate) mod result_size;
mod rules;
mod runs;
mod scales;
mod table;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use plimsoll_flow::Moment;
use plimsoll_protocol::{
    Finished, Incarnation, JobEvent, JobId, JobSpec, NodeName, Timestamp, Work,
};
use plimsoll_wire::{AttemptId, ClassId, Epoch, FIRST_CALL, FIRST_LEVEL, LEVEL, Seq, WARM_LEVEL};

use super::{
    Actions, Failed, HistoryInput,
    model::{
        Assignee, BatchEntry, BatchPage, Body, Checked, Ending, Entry, Halt, Record, Setting,
        Stage, ensure,
    },
};
use batches::Batches;
pub(crate) use bundles::NamedBundles;
use calls::Calls;
pub(crate) use calls::{Caller, parse_call};
use dependencies::Dependencies;
pub(crate) use dependencies::{Awaited, has_dependencies};
use history::History;
pub(crate) use history::{Past, Place};
use intake::Intake;
pub(crate) use intake::{Arrival, Decision, Message};
pub(crate) use job::{Job, State};
pub(crate) use logs::Log;
use logs::Logs;
pub(crate) use outcome::{Outcome, Report, Verdict, attach_request, judge, shortened};
pub(crate) use rules::MAX_RULES;
use rules::Rules;
use runs::Run;
use scales::Scales;
use table::Table;

/// A body cannot be shed until it is written. Once bodies exceed the cache by this much, a job with
/// dependencies is admitted only after the previous one has been written.
const UNWRITTEN_BYTES: u64 = 16 << 20;

#[derive(Debug)]
pub(crate) struct Jobs {
    /// Once the jobs take this much memory, the bodies of waiting ones are left to the bucket.
    cache_bytes: u64,
    /// The last job with dependencies to be admitted.
    last_dependant: Seq,
    table: Table,
    intake: Intake,
    calls: Calls,
    bundles: NamedBundles,
    dependencies: Dependencies,
    batches: Batches,
    rules: Rules,
    logs: Logs,
    scales: Scales,
    history: Option<History>,
    /// Includes every job that is `Orphaned`, or `Stopping` with a time limit.
    timed: BTreeSet<Seq>,
    /// Includes every job that is `Delayed`.
    delayed: BTreeSet<(Moment, Seq)>,
}

impl Jobs {
    pub(crate) fn new(epoch: Epoch, max_job_bytes: usize, cache_bytes: u64) -> Self {
        Self {
            cache_bytes,
            last_dependant: 0,
            table: Table::default(),
            intake: Intake::new(max_job_bytes),
            calls: Calls::new(epoch),
            bundles: NamedBundles::default(),
            dependencies: Dependencies::default(),
            batches: Batches::default(),
            rules: Rules::default(),
            logs: Logs::default(),
            scales: Scales::default(),
            history: None,
            timed: BTreeSet::new(),
            delayed: BTreeSet::new(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }

    /// The messages of the open jobs and of those in intake, added up.
    pub(crate) fn bytes(&self) -> u64 {
        self.table.bytes() + self.intake.bytes()
    }

    pub(crate) fn get(&self, seq: Seq) -> Option<&Job> {
        self.table.get(seq)
    }

    /// A job that is loaded and has no outcome yet.
    pub(crate) fn open_mut(&mut self, seq: Seq) -> Option<&mut Job> {
        self.table.get_mut(seq).filter(|job| job.open().is_some())
    }

    pub(crate) fn body(&self, seq: Seq) -> Option<&Body> {
        self.get(seq)?.open()
    }

    pub(crate) fn class(&self, seq: Seq) -> Option<ClassId> {
        self.get(seq)?.class
    }

    /// Where an attempt is assigned, if it is its job's current one.
    pub(crate) fn current(&self, attempt: AttemptId) -> Option<&Assignee> {
        (self.get(attempt.job())?.assignee()).filter(|to| to.attempt == attempt)
    }

    pub(crate) fn find(&self, id: &JobId) -> Option<Seq> {
        self.table.find(id)
    }

    pub(crate) fn range(&self, seqs: Range<Seq>) -> impl DoubleEndedIterator<Item = (Seq, &Job)> {
        self.table.range(seqs)
    }

    pub(crate) fn intake(&self) -> &Intake {
        &self.intake
    }

    pub(crate) fn intake_mut(&mut self) -> &mut Intake {
        &mut self.intake
    }

    pub(crate) fn bundles(&self) -> &NamedBundles {
        &self.bundles
    }

    pub(crate) fn note_bundle(&mut self, now: Timestamp, job: &JobSpec) {
        if let Some(bundle) = &job.bundle {
            self.bundles.note(now, &bundle.object);
        }
    }

    pub(crate) fn calls(&self) -> &Calls {
        &self.calls
    }

    pub(crate) fn calls_mut(&mut self) -> &mut Calls {
        &mut self.calls
    }

    /// Enters a call, as `Dequeued`.
    pub(crate) fn open_call(&mut self, now: Moment, caller: Caller, body: Body) -> Seq {
        let seq = (self.calls).open(now, caller, body.call_group(), body.bytes);
        let mut job = Job::new(seq, None, LEVEL, State::Dequeued);
        job.body = Some(Box::new(body));
        self.table.insert(seq, job);
        seq
    }

    /// Takes a call out of the table. No job can wait for one, so nothing else is told.
    pub(crate) fn close_call(&mut self, seq: Seq) -> Option<Caller> {
        self.table.remove(seq);
        self.calls.close(seq)
    }

    pub(crate) fn dependencies(&self) -> &Dependencies {
        &self.dependencies
    }

    pub(crate) fn batches(&self) -> &Batches {
        &self.batches
    }

    pub(crate) fn batch_of(&self, seq: Seq) -> Option<&Arc<str>> {
        Some(self.batches.name(self.get(seq)?.batch?))
    }

    pub(crate) fn rules(&self) -> &Rules {
        &self.rules
    }

    pub(crate) fn rules_mut(&mut self) -> &mut Rules {
        &mut self.rules
    }

    pub(crate) fn expired_rules(&mut self, now: Moment) -> Vec<Setting> {
        (self.rules).expired(now, |name| self.batches.next_member(name, 0).is_some())
    }

    pub(crate) fn logs(&self) -> &Logs {
        &self.logs
    }

    pub(crate) fn logs_mut(&mut self) -> &mut Logs {
        &mut self.logs
    }

    pub(crate) fn scales(&self) -> &Scales {
        &self.scales
    }

    pub(crate) fn scales_mut(&mut self) -> &mut Scales {
        &mut self.scales
    }

    pub(crate) fn history(&self) -> Option<&History> {
        self.history.as_ref()
    }

    /// Decides about a message at once, unless it has to wait in line.
    pub(crate) fn receive(&mut self, message: Message) -> Option<Decision> {
        self.intake.receive(message, &self.table)
    }

    /// Decides the next message in line, if any can be.
    pub(crate) fn next_decision(
        &mut self,
        is_unwritten: impl Fn(Seq) -> bool,
        out: &mut Actions,
    ) -> Option<Decision> {
        let is_crowded = self.table.cached() > self.cache_bytes.saturating_add(UNWRITTEN_BYTES);
        self.intake.next(
            &self.table,
            is_crowded && is_unwritten(self.last_dependant),
            out,
        )
    }

    /// Enters a new job, as `Dequeued`. `level` is the lowest that can read its own fields.
    pub(crate) fn admit(
        &mut self,
        seq: Seq,
        id: &JobId,
        body: Body,
        level: u32,
        awaited: &Awaited,
    ) {
        let spec = &body.job;
        let of_jobs = awaited
            .unfinished
            .iter()
            .filter_map(|other| self.get(*other))
            .map(|job| job.level);
        let of_batch = (spec.awaited_batches()).filter_map(|name| self.batches.level(name));
        let level = of_jobs.chain(of_batch).fold(level, u32::max);
        if has_dependencies(spec) {
            self.last_dependant = seq;
        }
        let mut job = Job::new(seq, Some(id), level, State::Dequeued);
        job.batch = spec
            .batch
            .as_ref()
            .map(|name| self.batches.join(seq, name, spec.digest(), level));
        job.body = Some(Box::new(body));
        self.table.insert(seq, job);
    }

    /// Enters a message that is rejected by way of a record. It takes no id that a job could have, and
    /// is undecided until it is acknowledged.
    pub(crate) fn turn_away(&mut self, seq: Seq, event: Arc<JobEvent>) {
        let id = format!("j{seq}-rejected").parse().expect("it is an id");
        let mut job = Job::new(seq, Some(&id), WARM_LEVEL, State::Settled(event.clone()));
        job.batch = BatchEntry::of(&event)
            .map(|(name, entry)| self.batches.join(seq, name, entry.digest, WARM_LEVEL));
        self.table.insert(seq, job);
        self.intake.keep_undecided(seq);
    }

    /// Enters a job that was found in the bucket, without keeping its body.
    ///
    /// One that has only ever waited is `Dequeued`, and its body is returned. It need not be read
    /// until its turn. Any other is `Loading`.
    pub(crate) fn inherit(&mut self, seq: Seq, entry: &Entry) -> Option<Body> {
        let (id, level, batch) = match (&entry.record, &entry.outline) {
            (Some(record), _) => (Some(&record.id), record.v, batches::membership(record)),
            (None, Some(later)) => (
                Some(&later.id),
                later.level,
                later.batch.as_deref().map(|name| (name, 0)),
            ),
            (None, None) => (None, FIRST_LEVEL, None),
        };
        let untouched = entry
            .record
            .as_ref()
            .and_then(|record| record.open())
            .filter(|open| {
                open.assignee.is_none()
                    && open.tally.last_requeue.is_none()
                    && id.and_then(|id| self.find(id)).is_none()
            });
        // This release must still be able to read the jobs that it admits.
        let level = level.min(LEVEL);
        let mut job = Job::new(
            seq,
            id,
            level,
            untouched.map_or(State::Loading, |_| State::Dequeued),
        );
        job.batch = batch.map(|(name, digest)| self.batches.join(seq, name, digest, level));
        self.table.insert(seq, job);
        untouched.map(|open| open.body())
    }

    /// Whether the job's id is, or now becomes, its own.
    pub(crate) fn claim_id(&mut self, seq: Seq) -> bool {
        self.table.claim_id(seq)
    }

    /// Takes in a job's record. A job that is in a class keeps its state, and gains only its body.
    pub(crate) fn load(&mut self, seq: Seq, record: Option<&Record>) {
        let open = record.and_then(Record::open);
        self.table.set_body(seq, open.map(|open| open.body()));
        let Some(job) = self.table.get_mut(seq).filter(|job| job.class.is_none()) else {
            return;
        };
        job.state = match record.map(|record| &record.stage) {
            None => State::Unreadable,
            Some(Stage::Settled(event)) => State::Settled(event.clone()),
            Some(Stage::Open(open)) => match open.assignee.clone() {
                Some(assignee) => State::Assigned(Box::new(assignee)),
                None => State::Dequeued,
            },
        };
        if let Some(halt) = open.and_then(|open| open.halt) {
            job.begin_stopping(halt);
        }
    }

    /// Forgets all that was believed of a job, which is `Loading` again.
    pub(crate) fn unload(&mut self, seq: Seq) {
        self.table.set_body(seq, None);
        self.set_state(seq, State::Loading);
    }

    fn set_state(&mut self, seq: Seq, state: State) {
        let job = self.table.get_mut(seq).expect("a job is entered first");
        job.state = state;
    }

    fn is_cache_full(&self) -> bool {
        self.table.memory() > self.cache_bytes
    }

    /// After a job's write, leaves its body to the bucket alone if it waits and the cache is full.
    /// If that is not enough, an earlier body goes too, so that a growing queue displaces them all.
    pub(crate) fn shed_bodies(&mut self, seq: Seq, is_stored: impl Fn(Seq) -> bool) {
        if !self.is_cache_full() {
            return;
        }
        let is_new = |other: &Seq| self.body(*other).is_some_and(|body| body.assignments == 0);
        let earlier = self.table.previous_with_body(seq).filter(is_new);
        let waits = |job: &Job| job.open().is_some() && job.assignee().is_none();
        for seq in [seq].into_iter().chain(earlier) {
            if self.is_cache_full() && is_stored(seq) && self.get(seq).is_some_and(waits) {
                self.table.set_body(seq, None);
            }
        }
    }

    /// Gives an open job its class and its deadline, and holds it if it waits for others.
    ///
    /// Intake supplies `awaited` for a new job. Without it, it is worked out from the job's `after`.
    pub(crate) fn track(
        &mut self,
        seq: Seq,
        class: ClassId,
        body: &Body,
        deadline: Option<Moment>,
        awaited: Option<Awaited>,
    ) {
        self.table.track(seq, class, body.bytes, deadline);
        let awaited =
            || awaited.unwrap_or_else(|| Awaited::of(seq, &body.job, |id| self.table.find(id)));
        match body.assignments {
            0 => self.dependencies.hold(seq, class, &body.job, awaited),
            _ => drop(self.dependencies.lift(seq)),
        }
    }

    /// Moves a `Queued` or `Delayed` job to another class.
    pub(crate) fn reclass(&mut self, seq: Seq, class: ClassId) {
        self.table.get_mut(seq).expect("a queued job exists").class = Some(class);
    }

    /// Returns the class that the job leaves.
    pub(crate) fn untrack(&mut self, seq: Seq) -> Option<ClassId> {
        self.scales.forget(seq);
        self.table.untrack(seq)
    }

    /// `Dequeued` → `Held` or `Queued`. Returns the job's class if it is to wait in the queue.
    pub(crate) fn enqueue(&mut self, seq: Seq) -> Option<ClassId> {
        let held = self.dependencies.holds(seq);
        self.set_state(seq, if held { State::Held } else { State::Queued });
        self.class(seq).filter(|_| !held)
    }

    /// `Dequeued` → `Delayed`.
    pub(crate) fn delay(&mut self, seq: Seq, until: Moment) {
        self.set_state(seq, State::Delayed(Box::new(until)));
        self.delayed.insert((until, seq));
    }

    /// The jobs that are `Delayed`.
    pub(crate) fn delayed(&self) -> impl Iterator<Item = &Job> {
        self.delayed.iter().filter_map(|(at, seq)| {
            let is_current = |job: &&Job| matches!(&job.state, State::Delayed(own) if **own == *at);
            self.get(*seq).filter(is_current)
        })
    }

    pub(crate) fn next_delay_end(&self) -> Option<Moment> {
        self.delayed.first().map(|(at, _)| *at)
    }

    /// `Queued` → `Dequeued`.
    pub(crate) fn dequeue(&mut self, seq: Seq) {
        debug_assert_eq!(self.get(seq).map(Job::state), Some(&State::Queued));
        self.set_state(seq, State::Dequeued);
    }

    /// `Assigned` → `Orphaned`.
    pub(crate) fn orphan(&mut self, seq: Seq, started: bool, until: Moment) {
        let job = self.open_mut(seq).expect("an orphan's job is open");
        job.orphan(started, until);
        self.timed.insert(seq);
    }

    pub(crate) fn orphans(&self) -> impl Iterator<Item = Seq> {
        let is_orphaned = |job: &Job| matches!(job.state, State::Orphaned(_));
        (self.timed.iter().copied()).filter(move |seq| self.get(*seq).is_some_and(is_orphaned))
    }

    /// `Orphaned` → `Assigned`, for the attempts of a node that has come back.
    pub(crate) fn reclaim_orphans(
        &mut self,
        node: &NodeName,
        incarnation: &Incarnation,
    ) -> Vec<AttemptId> {
        let is_back =
            |o: &job::Orphan| o.assignee.node == *node && o.assignee.incarnation == *incarnation;
        let reclaim = |seq: &Seq| Some(self.table.get_mut(*seq)?.unorphan(is_back)?.0);
        self.timed.iter().filter_map(reclaim).collect()
    }

    /// The orphans to be given up, and whether each had started.
    pub(crate) fn overdue_orphans(
        &mut self,
        now: Moment,
        can_tell: impl Fn(&NodeName) -> bool,
    ) -> Vec<(AttemptId, bool)> {
        let is_overdue = |o: &job::Orphan| o.until <= now && can_tell(&o.assignee.node);
        let overdue = |seq: &Seq| self.table.get_mut(*seq)?.unorphan(is_overdue);
        self.timed.iter().filter_map(overdue).collect()
    }

    /// Sets how long a `Stopping` job waits for its attempt to end, unless that is set already.
    pub(crate) fn stop_by(&mut self, seq: Seq, until: Moment) {
        if let Some(State::Stopping(stopping)) = self.table.get_mut(seq).map(|j| &mut j.state) {
            stopping.until.get_or_insert(until);
            self.timed.insert(seq);
        }
    }

    /// The `Stopping` jobs that are to end without their attempt's last output.
    pub(crate) fn overdue_stops(&mut self, now: Moment) -> Vec<(Seq, Halt)> {
        let mut overdue = Vec::new();
        self.timed
            .retain(|seq| match self.table.get(*seq).map(Job::state) {
                Some(State::Stopping(stopping)) if stopping.until.is_some_and(|at| at <= now) => {
                    overdue.push((*seq, stopping.halt));
                    false
                }
                state => matches!(state, Some(State::Stopping(_) | State::Orphaned(_))),
            });
        overdue
    }

    pub(crate) fn deadline(&self, seq: Seq) -> Option<Moment> {
        self.table.deadline(seq)
    }

    pub(crate) fn next_deadline(&self) -> Option<Moment> {
        self.table.next_deadline()
    }

    pub(crate) fn pop_past_deadline(&mut self, now: Moment) -> Option<Seq> {
        self.table.pop_overdue(now)
    }

    /// The `finished` that would end an open job now.
    pub(crate) fn finished(&self, seq: Seq, outcome: Outcome, report: Option<Report>) -> Finished {
        let job = self.get(seq).expect("only an open job finishes");
        let mut finished = outcome::finished(seq, job, outcome, report);
        if let Some(body) = job.open().filter(|body| body.call.is_none()) {
            batches::annotate(&mut finished, &body.job, || self.work_of(&body.job));
            attach_request(&mut finished, body);
            finished.submitted_as =
                (body.service().is_none()).then(|| outcome::submitted_as(&body.job));
        }
        finished
    }

    /// What tells a second run of a job that ends now from an identical job that is in its batch already.
    pub(crate) fn work_of(&self, job: &JobSpec) -> Work {
        let newest = self
            .range(0..FIRST_CALL)
            .next_back()
            .map_or(0, |(seq, _)| seq);
        Work::new(
            format!("{:016x}", job.digest()),
            newest.max(self.intake.latest()),
        )
    }

    /// Any open state → `Settled`.
    pub(crate) fn settle(&mut self, seq: Seq, event: Arc<JobEvent>) {
        self.set_state(seq, State::Settled(event));
    }

    /// Takes a job out of the table, and tells those that wait for it. With `returns`, the job
    /// is about to be entered again from a newer record, so a held job stays held.
    pub(crate) fn remove(&mut self, seq: Seq, returns: bool) {
        let Some(job) = self.table.remove(seq) else {
            return;
        };
        let (id, state) = (job.id(seq), job.finished().map(|finished| finished.state));
        let batch = job.batch.and_then(|key| self.batches.leave(key, seq));
        match (job.outcome(), &batch) {
            (Some(event), _) => {
                self.history.iter_mut().for_each(|all| all.note(event));
                self.logs.note(event);
            }
            (None, Some(name)) => self.logs.note_unseen(name),
            (None, None) => {}
        }
        batch
            .into_iter()
            .for_each(|name| self.dependencies.reconsider(name));
        self.intake
            .on_left(&id, state.map(|state| Ending { seq, state }));
        if !returns {
            self.dependencies.lift(seq);
        }
        self.dependencies.on_left(seq, &id, state);
    }

    /// `Held` or `Delayed` → `Queued`, for the next job that has no more to wait for.
    pub(crate) fn pop_released(&mut self, now: Moment) -> Option<(Seq, ClassId)> {
        loop {
            let (seq, was) = match self.next_delay_end().filter(|at| *at <= now) {
                Some(at) => (self.delayed.pop_first()?.1, State::Delayed(Box::new(at))),
                None => (self.dependencies.pop_released()?, State::Held),
            };
            if self.get(seq).is_some_and(|job| job.state == was)
                && let Some(class) = self.enqueue(seq)
            {
                return Some((seq, class));
            }
        }
    }

    /// The next held job that is to fail because another did, and why.
    pub(crate) fn pop_failed(&mut self) -> Option<(Seq, Arc<str>)> {
        self.dependencies.pop_failed()
    }

    /// Returns whether the job was held.
    pub(crate) fn lift_hold(&mut self, seq: Seq) -> bool {
        self.dependencies.lift(seq).is_some()
    }

    /// Asks for the outcomes that held jobs wait for, and that the table cannot tell.
    pub(crate) fn look_up_outcomes(&mut self, out: &mut Actions) {
        self.dependencies.look_up(|id| self.table.find(id), out);
    }

    pub(crate) fn on_outcome(&mut self, id: &JobId, ending: Option<Ending>) {
        self.dependencies.on_outcome(id, ending);
    }

    /// Whether a finished job's failure has yet to reach all that waited for it.
    pub(crate) fn is_failing_others(&mut self, seq: Seq) -> bool {
        let is_open = |other| self.table.get(other).is_some();
        self.dependencies.is_failing_others(seq, is_open)
    }

    /// Decides for the jobs that wait for a batch in which something has ended.
    pub(crate) fn judge_batches(&mut self) {
        for name in self.dependencies.take_due_batches() {
            let Some(waiting) = self.dependencies.waiting_for(&name) else {
                continue;
            };
            self.logs.want(&name, None);
            let Some(log) = self.logs.get(&name) else {
                continue;
            };
            let is_held = |seq| self.dependencies.holds(seq);
            for (seq, verdict) in runs::verdicts(&self.batches, log, &name, waiting, is_held) {
                self.dependencies.on_batch_verdict(&name, seq, verdict);
            }
        }
    }

    /// Each job of a batch by its latest run, in the order of the first.
    pub(crate) fn latest_runs(&self, batch: &str, log: &Log) -> Vec<Run> {
        runs::latest_runs(&self.batches, log, batch)
    }

    pub(crate) fn on_log_read(
        &mut self,
        batch: Arc<str>,
        result: Result<Option<(u64, BatchPage)>, Failed>,
    ) {
        if self.logs.on_read(&batch, result) {
            self.dependencies.reconsider(batch);
        }
    }

    /// Frees the logs that are not needed. With `renew`, keeps those of open batches from expiring.
    pub(crate) fn review_logs(&mut self, now: Moment, renew: bool) {
        let is_awaited = |name: &str| self.dependencies.waiting_for(name).is_some();
        self.logs.free(now, is_awaited);
        let open = (self.batches.names()).chain(self.dependencies.awaited_batches());
        for name in open.take_while(|_| renew) {
            self.logs.renew(name.clone());
        }
    }

    pub(crate) fn on_history(&mut self, input: HistoryInput) {
        let imports = self.logs.imports();
        match (input, &mut self.history) {
            (HistoryInput::Begin, history) => _ = history.get_or_insert_default(),
            (HistoryInput::Event(place, event), Some(history)) => {
                history.add(place, &event);
                if imports {
                    self.logs.note(&event);
                }
            }
            (HistoryInput::End { first_event }, Some(history)) => {
                history.end_round(first_event);
                if imports {
                    self.logs.set_imports(false);
                    let awaited: Vec<_> = self.dependencies.awaited_batches().cloned().collect();
                    (awaited.into_iter()).for_each(|name| self.dependencies.reconsider(name));
                }
            }
            (HistoryInput::Unused, history) if !imports => *history = None,
            _ => {}
        }
    }

    pub(crate) fn check_invariants(&self) -> Checked {
        for (seq, job) in self.range(0..Seq::MAX) {
            let (state, is_open) = (&job.state, job.class.is_some());
            let consistent = match state {
                State::Loading | State::Unreadable => !is_open && job.body.is_none(),
                State::Held => is_open && self.dependencies.holds(seq),
                State::Queued => is_open && !self.dependencies.holds(seq),
                State::Delayed(at) => is_open && self.delayed.contains(&(**at, seq)),
                State::Dequeued => is_open,
                State::Orphaned(_) if !self.timed.contains(&seq) => false,
                State::Assigned(_) | State::Orphaned(_) | State::Stopping(_) => {
                    is_open && job.body.is_some()
                }
                State::Settled(_) => !is_open,
            };
            ensure!(
                consistent,
                "job {seq} is {state:?}, which the rest of it does not fit"
            );
            ensure!(
                job.batch.is_none_or(|key| self.batches.has(key, seq)),
                "job {seq} is missing from its batch"
            );
        }
        ensure!(
            self.range(FIRST_CALL..Seq::MAX).count() == self.calls.len(),
            "the table has other calls than have callers"
        );
        self.calls.check_invariants()?;
        self.table.check_invariants()?;
        self.intake.check_invariants()?;
        self.dependencies.check_invariants()
    }
}
