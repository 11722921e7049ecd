//! The distributor's decisions, as a state machine without clock or I/O.
//!
//! A driver calls [`Distributor::handle`] for each input that it has, then [`Distributor::flush`]
//! once, and carries out what [`Distributor::poll_action`] returns. Handling many inputs before a
//! flush lets them share writes and frames. [`views`] answer questions, and change nothing.
//!
//! The state is in seven parts: `jobs`, `journal`, `numbering`, `cluster`, `scheduler`, `estimator`
//! and `accounting`. Each imports only `model` and `io`. The `reactor` carries one part's decisions to the
//! next.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod accounting;
mod cluster;
mod counters;
mod estimator;
mod facts;
mod io;
mod jobs;
mod journal;
mod model;
mod numbering;
mod reactor;
mod scheduler;
mod settings;
pub mod views;

use std::{sync::Arc, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_protocol::{JobId, JobSpec, Timestamp};
use plimsoll_wire::{Epoch, Seq};

use accounting::Accounting;
use cluster::Cluster;
use counters::Counters;
use estimator::Estimator;
pub use estimator::KindRecord;
use facts::Facts;
pub use io::{
    Action, EventQuery, Failed, HistoryInput, Input, Purge, RecoveryInput, RecoveryStep, Repair,
    Submission, Submits, Ticket,
};
use io::{Actions, Asker};
use jobs::Jobs;
use journal::Journal;
pub(crate) use model::fnv;
pub use model::{
    BLOCK, BatchEntry, BatchPage, BatchRules, Checked, Checkpoint, Day, Drain, Entry, FORMAT, Halt,
    PageId, Record, Setting, SharesRecord, StoredEvent, Totals, UsagePage, Weight,
};
use numbering::Numbering;
use reactor::{
    attempts, batches, calls, checkpoints, endings, nodes, owners, placing, records, reports,
    shedding,
};
use scheduler::Scheduler;
pub use settings::Settings;

/// How often the distributor asks for the roster and sees to whatever has no timer of its own.
const TICK: Duration = Duration::from_millis(250);
/// Ticks between the chores that walk all nodes or all kinds.
const SLOW_TICKS: u64 = 4;
/// Ticks between renewals of the open batches' logs, which last at least a day: an hour.
const RENEWAL_TICKS: u64 = 14_400;
/// Ticks between writes of what the owners have lately used.
const SHARES_TICKS: u64 = 40;
/// Each class, batch or owner takes several times the memory of a job, so their number has its own limit.
const MAX_GROUPS: usize = 100_000;

#[derive(Debug)]
pub struct Distributor {
    settings: Settings,
    now: Moment,
    /// The wall clock, as last told. It dates events, and times nothing but deadlines.
    wall: (Moment, Timestamp),
    next_tick: Moment,
    ticks: u64,
    jobs: Jobs,
    journal: Journal,
    numbering: Numbering,
    cluster: Cluster,
    scheduler: Scheduler,
    estimator: Estimator,
    accounting: Accounting,
    /// When the owners' shares were last reviewed.
    reviewed: Moment,
    counters: Counters,
    actions: Actions,
}

impl Distributor {
    pub fn new(settings: Settings, epoch: Epoch, now: Moment, wall: Timestamp) -> Self {
        let mut actions = Actions::new();
        Self {
            now,
            wall: (now, wall),
            next_tick: now,
            ticks: 0,
            jobs: Jobs::new(epoch, settings.max_job_bytes, settings.cache_bytes),
            journal: Journal::new(epoch, &mut actions),
            numbering: Numbering::default(),
            cluster: Cluster::new(now, epoch, settings.control),
            scheduler: Scheduler::default(),
            estimator: Estimator::new(settings.max_kinds, settings.needs_are_exact),
            accounting: Accounting::new(epoch, settings.max_usage_bytes),
            reviewed: now,
            counters: Counters::default(),
            actions,
            settings,
        }
    }

    pub fn handle(&mut self, now: Moment, input: Input) {
        self.now = now;
        let out = &mut self.actions;
        match input {
            Input::Wall(wall) => self.wall = (now, wall),
            Input::Submitted(message) => reactor::receive(self, message, None),
            Input::NewReader => {
                // They name sequences, which may be other messages' by now.
                out.retain(|action| !matches!(action, Action::Ack { .. } | Action::Delete { .. }));
                self.numbering.on_new_reader();
            }
            Input::ReaderLimit(messages) => self.settings.fit_to_reader(messages),
            Input::Withdraw(message, halt) if self.numbering.is_sound() => {
                reactor::receive(self, message, Some(halt));
            }
            Input::Withdraw(..) => {}
            Input::NodeEvent { seq, event } => nodes::on_event(self, seq, event),
            Input::Frame { node, frame } => reports::on_frame(self, &node, *frame),
            Input::Roster(roster) => nodes::on_roster(self, roster.ok()),
            Input::Call {
                ticket,
                sender,
                payload,
            } => calls::on_call(self, ticket, &sender, &payload),
            Input::Probe {
                ticket,
                sender,
                payload,
            } => calls::on_probe(self, ticket, &sender, &payload),
            Input::AskedAbout(id) => calls::on_asked_about(self, &id),
            Input::Keep { job, owner, count } => calls::on_keep(self, *job, &owner, count),
            Input::Cancel { id, only, ticket } => endings::cancel(self, &id, only.as_ref(), ticket),
            Input::Set { setting, ticket } => {
                self.journal.settings_mut().push(setting, Some(ticket), out)
            }
            Input::SettingSaved(result) => reactor::settings::on_saved(self, result),
            Input::ForgetKind(kind) => {
                self.estimator.forget(&kind);
                out.extend(self.estimator.take_changes());
            }
            Input::UsageSaved(page, result) => self.accounting.on_saved(now, page, result),
            Input::Resigning => {
                out.extend(self.estimator.take_changes());
                self.accounting.flush(now, true, out);
                owners::save_shares(self);
            }
            Input::Recovery(input) => records::on_recovery(self, input),
            Input::Written { seq, result } => {
                let progress = self.journal.on_written(now, seq, result, out);
                records::on_progress(self, seq, progress);
            }
            Input::Read { seq, result } => {
                let progress = self.journal.on_read(now, seq, result, out);
                records::on_progress(self, seq, progress);
            }
            Input::EventRead { query, result } => records::on_event_read(self, query, result),
            Input::CheckpointSaved(result) => self.numbering.on_saved(result, out),
            Input::CheckpointRead(result) => self.numbering.on_read(result, out),
            Input::Looked(result) => self.numbering.on_looked(result, out),
            Input::Repaired => self.numbering.on_repaired(),
            Input::AppendedToLog { batch, result } => {
                self.jobs.logs_mut().on_appended(batch, result);
            }
            Input::LogRead { batch, result } => self.jobs.on_log_read(batch, result),
            Input::Weighed(seq, weight) => reactor::weighing::on_answer(self, seq, weight),
            Input::WantLog(batch) => self.jobs.logs_mut().want(&batch, Some(now)),
            Input::History(input) => self.jobs.on_history(input),
            Input::Published { ticket, result } => {
                if let Some(effect) = self.journal.on_published(ticket, result, out) {
                    records::carry_out(self, effect);
                }
            }
            Input::Next(result) => records::on_next(self, result.ok().flatten()),
            Input::Purged { purge, result } => self.journal.on_purged(now, purge, result),
        }
    }

    /// Runs the timers that are due, places what can be placed, and builds writes and frames.
    pub fn flush(&mut self, now: Moment) {
        self.now = now;
        if !self.has_recovered() {
            return;
        }
        let is_tick = now >= self.next_tick;
        if is_tick {
            self.next_tick = now + TICK;
            self.tick();
        }
        batches::enforce(self);
        reactor::run_intake(self);
        self.jobs.look_up_outcomes(&mut self.actions);
        self.jobs.judge_batches();
        placing::release_held(self);
        endings::fail_dependants(self);
        endings::enforce_deadlines(self);
        self.cluster.links_mut().run_timers(now);
        placing::place(self);
        shedding::shed_load(self);
        if is_tick {
            placing::make_room(self);
        }
        batches::save_rules(self, is_tick && self.ticks.is_multiple_of(SHARES_TICKS));
        self.accounting.flush(now, false, &mut self.actions);
        records::write_changes(self);
        self.numbering.flush(&mut self.actions);
        self.jobs.logs_mut().flush(&mut self.actions);
        self.cluster.links_mut().send_frames(now, &mut self.actions);
    }

    fn tick(&mut self) {
        self.ticks += 1;
        nodes::ask_roster(self);
        attempts::give_up_on_orphans(self);
        endings::give_up_on_stops(self);
        calls::cancel_lapsed(self);
        let is_slow = self.ticks.is_multiple_of(SLOW_TICKS);
        self.numbering.tick(is_slow);
        // A tick early, so that it is usually over before the sweep.
        if (self.ticks + 1).is_multiple_of(SLOW_TICKS) {
            checkpoints::begin_round(self);
        }
        if is_slow {
            let renew = self.ticks % RENEWAL_TICKS == SLOW_TICKS;
            self.jobs.review_logs(self.now, renew);
            checkpoints::end_round(self);
            self.journal.look_for_foreign_writes(&mut self.actions);
            records::sweep(self);
            nodes::review(self);
            endings::fail_unplaceable_jobs(self);
            self.actions.extend(self.estimator.take_changes());
            let passed = self
                .now
                .since(std::mem::replace(&mut self.reviewed, self.now));
            owners::review(self, passed.as_secs_f64());
        }
        if self.ticks.is_multiple_of(SHARES_TICKS) {
            owners::save_shares(self);
        }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When to flush again if no input comes first.
    pub fn next_timeout(&self) -> Moment {
        // While the store is busy its answers cause flushes, and deadlines take their turn then.
        let rules = self.jobs.rules().any_due().then_some(self.now);
        let deadline = (rules.or(self.jobs.next_deadline())).filter(|_| !self.journal.is_busy());
        let more_intake = self.jobs.intake().next_timeout(self.now);
        let timers = [
            deadline,
            more_intake,
            self.jobs.next_delay_end(),
            self.cluster.links().next_timeout(),
            self.accounting.next_timeout(),
        ];
        timers
            .into_iter()
            .flatten()
            .fold(self.next_tick, Moment::min)
    }

    /// Whether a driver should read another message from the jobs stream.
    pub fn wants_jobs(&self) -> bool {
        let has_room = !self.is_full() && self.jobs.intake().has_room();
        has_room && !self.journal.is_busy() && self.numbering.may_take()
    }

    /// Whether the queue is at one of its limits.
    pub fn is_full(&self) -> bool {
        let (queue, jobs) = (self.scheduler.queue(), &self.jobs);
        queue.len() + jobs.dependencies().len() + jobs.intake().len() >= self.settings.max_queued
            || jobs.bytes() >= self.settings.max_queued_bytes
            || queue.classes().max(jobs.batches().len()) >= MAX_GROUPS
            || self.scheduler.shares().active() >= MAX_GROUPS
    }

    /// Whether a driver should read a round of [`HistoryInput`].
    pub fn wants_history(&self) -> bool {
        self.jobs.logs().imports()
    }

    pub(crate) fn has_jobs_to_weigh(&self) -> bool {
        self.jobs.scales().has_due()
    }

    /// Answer each with [`Input::Weighed`]. Without its fields, a job is only in the bucket.
    pub(crate) fn take_jobs_to_weigh(
        &mut self,
        most: usize,
    ) -> Vec<(Seq, JobId, Option<Arc<JobSpec>>)> {
        let mut taken = Vec::new();
        while taken.len() < most
            && let Some(seq) = self.jobs.scales_mut().next_due()
        {
            let spec = self.jobs.body(seq).map(|body| body.job.clone());
            taken.extend(self.jobs.get(seq).map(|job| (seq, job.id(seq), spec)));
        }
        taken
    }

    /// Whether the last [`RecoveryStep`] is done. Until then a flush does nothing.
    pub fn has_recovered(&self) -> bool {
        self.journal.has_recovered()
    }

    /// Checks each part, and then what they must agree on. It is meant for after a flush.
    pub fn check_invariants(&self) -> Checked {
        self.jobs.check_invariants()?;
        self.journal.check_invariants()?;
        self.cluster.check_invariants()?;
        self.scheduler.check_invariants(&self.facts())?;
        self.estimator.check_invariants()?;
        reactor::invariants::check(self)
    }

    /// The settings, with the queue's limits as the bucket's size has left them.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    fn wall(&self) -> Timestamp {
        self.wall.1 + self.now.since(self.wall.0)
    }

    fn facts(&self) -> Facts<'_> {
        Facts {
            now: self.now,
            cluster: &self.cluster,
            estimator: &self.estimator,
            jobs: &self.jobs,
            journal: &self.journal,
        }
    }

    fn scheduling(&mut self) -> (&mut Scheduler, Facts<'_>) {
        let facts = Facts {
            now: self.now,
            cluster: &self.cluster,
            estimator: &self.estimator,
            jobs: &self.jobs,
            journal: &self.journal,
        };
        (&mut self.scheduler, facts)
    }
}
