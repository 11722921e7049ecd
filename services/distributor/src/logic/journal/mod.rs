//! The durable side of each job. "Write, then act" is written here, once.
//!
//! A change applies at once to the job in memory, and its [`Effect`]s are left with the journal.
//! The next flush writes the record by compare-and-set, and only its success releases them. If
//! another leader's write wins, the effects are dropped and the stored record is adopted.

mod ledger;
mod outbox;
mod postponed;
mod recovery;
mod settings;
mod sweep;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use plimsoll_flow::Moment;
use plimsoll_protocol::{JobEvent, JobId};
use plimsoll_wire::{Epoch, Seq, is_call};

use super::{
    Action, Actions, Asker, Failed, Purge, RecoveryInput, Ticket,
    model::{
        BLOCK, Checked, Effect, Entry, Operation, Prerequisites, Record, SeqMap, StoredEvent,
        ensure,
    },
};
use ledger::Ledger;
use outbox::Outbox;
use postponed::Postponed;
use recovery::Recovery;
use settings::SettingWrites;
pub(crate) use sweep::Chore;
use sweep::{Live, Sweeper};

/// Work that can wait, such as reading new jobs, waits while this many requests are under way.
pub(crate) const MAX_UNDER_WAY: usize = 1024;

/// What is known of an unfinished job's entry in the bucket.
#[derive(Debug, Clone, Copy)]
struct Stored {
    /// Of its last confirmed write; 0 before the first.
    revision: u64,
    /// Whether it is known not to have finished. A late write can bring a finished job's record back.
    verified: bool,
    readable: bool,
}

/// A job that is ahead of the store.
#[derive(Debug, Default)]
struct Pending {
    /// Set if it has changed since its last write began, with the effects of those changes.
    changed: Option<Vec<Effect>>,
    writing: Option<Box<Writing>>,
    /// Set once its outcome is fixed, with what must wait until the stream has that.
    settled: Option<Vec<Effect>>,
    /// Set until its first write may begin.
    prerequisites: Option<Box<Prerequisites>>,
}

/// A write that has not been confirmed.
#[derive(Debug)]
struct Writing {
    record: Record,
    since: Moment,
    effects: Vec<Effect>,
}

/// A record that is being read, and the operations that wait for it.
#[derive(Debug)]
struct Loading {
    id: JobId,
    operations: Vec<Operation>,
    /// The record, while its job's `finished` is looked up.
    entry: Option<Entry>,
}

impl Loading {
    fn new(id: JobId, operations: Vec<Operation>) -> Self {
        Self {
            id,
            operations,
            entry: None,
        }
    }
}

/// What an answer from the bucket means for a job.
#[derive(Debug)]
pub(crate) enum Progress {
    /// Its write has landed, and these may now happen.
    Durable(Vec<Effect>),
    /// Another leader has written it.
    Overwritten,
    Loaded {
        entry: Option<Entry>,
        /// The message whose job has finished under the same id, if that was looked up.
        finished: Option<Seq>,
        /// Whether it is the very revision that was known before.
        unchanged: bool,
        operations: Vec<Operation>,
    },
}

/// An entry that another leader wrote.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Foreign {
    NewJob(Seq),
    Overwritten(Seq),
}

#[derive(Debug)]
pub(crate) struct Journal {
    epoch: Epoch,
    /// Numbers this leader's writes.
    serial: u64,
    stored: SeqMap<Stored>,
    pending: BTreeMap<Seq, Pending>,
    loading: BTreeMap<Seq, Loading>,
    /// The jobs to be written at the next flush.
    due: BTreeSet<Seq>,
    postponed: Postponed,
    /// For an unwritten job, the new jobs whose first write waits for its own.
    followers: BTreeMap<Seq, Vec<Seq>>,
    /// Writes and reads of records that have not been answered.
    requests: usize,
    /// Smoothed.
    write_time: Duration,
    outbox: Outbox,
    ledger: Ledger,
    sweeper: Sweeper,
    recovery: Recovery,
    settings: SettingWrites,
}

impl Journal {
    pub(crate) fn new(epoch: Epoch, out: &mut Actions) -> Self {
        Self {
            epoch,
            serial: 0,
            stored: SeqMap::default(),
            pending: BTreeMap::new(),
            loading: BTreeMap::new(),
            due: BTreeSet::new(),
            postponed: Postponed::default(),
            followers: BTreeMap::new(),
            requests: 0,
            write_time: Duration::ZERO,
            outbox: Outbox::default(),
            ledger: Ledger::default(),
            sweeper: Sweeper::default(),
            recovery: Recovery::begin(out),
            settings: SettingWrites::default(),
        }
    }

    /// How many jobs it knows.
    pub(crate) fn len(&self) -> usize {
        self.stored.len()
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub(crate) fn predecessor(&self) -> Option<Epoch> {
        self.recovery.predecessor
    }

    pub(crate) fn settings(&self) -> &SettingWrites {
        &self.settings
    }

    pub(crate) fn settings_mut(&mut self) -> &mut SettingWrites {
        &mut self.settings
    }

    /// Writes, reads and events that JetStream has yet to answer.
    pub(crate) fn under_way(&self) -> usize {
        self.due.len() + self.requests + self.outbox.len()
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.under_way() >= MAX_UNDER_WAY
    }

    pub(crate) fn write_time(&self) -> Duration {
        self.write_time
    }

    /// Whether a job has yet to be written for the first time.
    pub(crate) fn is_unwritten(&self, seq: Seq) -> bool {
        self.stored.get(seq).is_some_and(|job| job.revision == 0)
    }

    /// Whether a write, a read or its outcome's publication is under way.
    pub(crate) fn awaits_store(&self, seq: Seq) -> bool {
        self.pending.contains_key(&seq) || self.loading.contains_key(&seq)
    }

    pub(crate) fn loading(&self) -> impl Iterator<Item = Seq> {
        self.loading.keys().copied()
    }

    /// Enters a new job, which is to be written as soon as its prerequisites have been.
    pub(crate) fn create(&mut self, seq: Seq, mut prerequisites: Prerequisites) {
        self.inherit(seq, 0);
        self.save(seq);
        prerequisites.jobs.retain(|other| self.is_unwritten(*other));
        if prerequisites.all_earlier || !prerequisites.jobs.is_empty() {
            self.postponed.hurry();
            prerequisites.jobs.sort_unstable();
            self.pending.entry(seq).or_default().prerequisites = Some(Box::new(prerequisites));
        }
    }

    /// Puts off the write of a job that has just been created, until it changes or has waited too
    /// long. It counts as `bytes`, and all such jobs as no more than `most`.
    pub(crate) fn postpone(&mut self, now: Moment, seq: Seq, bytes: u64, most: u64) {
        if self.postponed.add(now, seq, bytes, most) {
            self.due.remove(&seq);
        }
    }

    /// Enters a job that was found in the bucket.
    pub(crate) fn inherit(&mut self, seq: Seq, revision: u64) {
        let stored = Stored {
            revision,
            verified: revision == 0,
            readable: true,
        };
        self.stored.insert(seq, stored);
    }

    /// The latest prerequisite of a job that is still unwritten.
    fn unmet_prerequisite(&mut self, seq: Seq) -> Option<Seq> {
        let mut wanted = self.pending.get_mut(&seq)?.prerequisites.take()?;
        while wanted
            .jobs
            .pop_if(|other| !self.is_unwritten(*other))
            .is_some()
        {}
        let mut earlier = self
            .pending
            .range(..seq)
            .rev()
            .map(|(other, _)| *other)
            .take_while(|_| wanted.all_earlier);
        let unmet = earlier
            .find(|other| self.is_unwritten(*other))
            .or(wanted.jobs.last().copied())?;
        self.pending.get_mut(&seq)?.prerequisites = Some(wanted);
        Some(unmet)
    }

    fn wake_followers(&mut self, seq: Seq) {
        self.due
            .extend(self.followers.remove(&seq).into_iter().flatten());
    }

    /// Notes that a job has changed in memory. A call is never written, so its effects never wait.
    pub(crate) fn save(&mut self, seq: Seq) {
        if is_call(seq) {
            return;
        }
        let pending = self.pending.entry(seq).or_default();
        pending.changed.get_or_insert_default();
        self.postponed.remove(seq);
        self.due.insert(seq);
    }

    /// Keeps an effect until the job, as it is now, is durable. Returns it if the job already is.
    #[must_use]
    pub(crate) fn once_durable(&mut self, seq: Seq, effect: Effect) -> Option<Effect> {
        let effects = self.pending.get_mut(&seq).and_then(|pending| {
            let writing = pending.writing.as_mut().map(|write| &mut write.effects);
            pending.changed.as_mut().or(writing)
        });
        keep(effects, effect)
    }

    /// As [`Self::once_durable`], but a settled job keeps the effect until its outcome is published.
    #[must_use]
    pub(crate) fn once_published(&mut self, seq: Seq, effect: Effect) -> Option<Effect> {
        let settled = self.pending.get_mut(&seq).and_then(|p| p.settled.as_mut());
        keep(settled, effect).and_then(|effect| self.once_durable(seq, effect))
    }

    /// Has a job's outcome published once it is durable, and the job forgotten after that.
    #[must_use]
    pub(crate) fn settle(
        &mut self,
        seq: Seq,
        event: Arc<JobEvent>,
        may_repeat: bool,
    ) -> Option<Effect> {
        self.pending.entry(seq).or_default().settled = Some(Vec::new());
        let publish = Effect::Publish {
            event,
            may_repeat,
            then: Some(Box::new(Effect::Forget(seq))),
        };
        self.once_durable(seq, publish)
    }

    /// Starts a write for each changed job that has none in flight.
    pub(crate) fn flush(&mut self, now: Moment, record: impl Fn(Seq) -> Record, out: &mut Actions) {
        while !self.is_busy()
            && let Some(seq) = self.postponed.pop_due(now)
        {
            self.due.insert(seq);
        }
        for seq in mem::take(&mut self.due) {
            if let Some(unmet) = self.unmet_prerequisite(seq) {
                self.followers.entry(unmet).or_default().push(seq);
                continue;
            }
            let idle = self.pending.get_mut(&seq).filter(|p| p.writing.is_none());
            let Some((effects, pending)) = idle.and_then(|p| Some((p.changed.take()?, p))) else {
                continue;
            };
            self.serial += 1;
            let mut record = record(seq);
            record.writer = (self.epoch, self.serial);
            pending.writing = Some(Box::new(Writing {
                record,
                since: now,
                effects,
            }));
            self.send_write(seq, out);
        }
    }

    fn writing(&self, seq: Seq) -> Option<(&Writing, u64)> {
        let writing = self.pending.get(&seq)?.writing.as_deref()?;
        Some((writing, self.stored.get(seq)?.revision))
    }

    fn send_write(&mut self, seq: Seq, out: &mut Actions) {
        let (writing, expected) = self.writing(seq).expect("a write has begun");
        out.push_back(Action::Write {
            seq,
            expected,
            record: writing.record.clone(),
        });
        self.requests += 1;
    }

    pub(crate) fn on_written(
        &mut self,
        now: Moment,
        seq: Seq,
        result: Result<u64, Failed>,
        out: &mut Actions,
    ) -> Option<Progress> {
        self.requests = self.requests.saturating_sub(1);
        let Ok(revision) = result else {
            // A mismatch may be our own earlier try, so every failure is read back.
            self.fetch(seq, out);
            return None;
        };
        self.confirm(now, seq, revision)
    }

    fn confirm(&mut self, now: Moment, seq: Seq, revision: u64) -> Option<Progress> {
        // Nothing is found for a job that has left meanwhile.
        let pending = self.pending.get_mut(&seq)?;
        let writing = pending.writing.take()?;
        if pending.changed.is_some() {
            self.due.insert(seq);
        } else if pending.settled.is_none() {
            self.pending.remove(&seq);
        }
        self.stored.get_mut(seq)?.revision = revision;
        self.wake_followers(seq);
        self.ledger.saw(revision);
        self.write_time = (self.write_time * 15 + now.since(writing.since)) / 16;
        Some(Progress::Durable(writing.effects))
    }

    /// Keeps an operation until the job's record has been read.
    pub(crate) fn defer(&mut self, seq: Seq, id: JobId, operation: Operation, out: &mut Actions) {
        match self.loading.get_mut(&seq) {
            Some(loading) => loading.operations.push(operation),
            None => {
                self.loading.insert(seq, Loading::new(id, vec![operation]));
                self.fetch(seq, out);
            }
        }
    }

    /// Whether a message's acknowledgement waits for its outcome to be published.
    pub(crate) fn withholds_ack(&self, seq: Seq) -> bool {
        let settled = self.pending.get(&seq).and_then(|p| p.settled.as_ref());
        settled.is_some_and(|effects| effects.iter().any(|it| matches!(it, Effect::Ack(_))))
    }

    /// Drops a job's unwritten changes and their effects. [`Self::fetch`] then reads it afresh.
    pub(crate) fn distrust(&mut self, seq: Seq, id: JobId) {
        self.pending.remove(&seq);
        self.postponed.remove(seq);
        self.loading.insert(seq, Loading::new(id, Vec::new()));
        if let Some(stored) = self.stored.get_mut(seq) {
            (stored.verified, stored.readable) = (false, true);
        }
    }

    pub(crate) fn fetch(&mut self, seq: Seq, out: &mut Actions) {
        if self.stored.get(seq).is_some() {
            self.requests += 1;
            out.push_back(Action::Read { seq });
        }
    }

    pub(crate) fn on_read(
        &mut self,
        now: Moment,
        seq: Seq,
        result: Result<Option<Entry>, Failed>,
        out: &mut Actions,
    ) -> Option<Progress> {
        self.requests = self.requests.saturating_sub(1);
        let Ok(entry) = result else {
            self.fetch(seq, out);
            return None;
        };
        let Some(loading) = self.loading.get_mut(&seq) else {
            return self.on_read_back(now, seq, entry, out);
        };
        let stored = self.stored.get(seq)?;
        let is_trusted = |entry: &Entry| stored.verified && entry.revision == stored.revision;
        if entry.iter().all(is_trusted) {
            return self.finish_loading(seq, entry, None);
        }
        loading.entry = entry;
        self.requests += 1;
        out.push_back(Asker::Journal(seq).look_up(loading.id.clone()));
        None
    }

    /// The record that has been read, while its job's end is looked up.
    pub(crate) fn unverified(&self, seq: Seq) -> Option<&Record> {
        self.loading.get(&seq)?.entry.as_ref()?.record.as_deref()
    }

    /// Takes in the `finished` or the `rejected` of a job whose record has been read.
    pub(crate) fn on_verified(
        &mut self,
        seq: Seq,
        finished: Option<StoredEvent>,
    ) -> Option<Progress> {
        self.requests = self.requests.saturating_sub(1);
        let entry = self.loading.get_mut(&seq)?.entry.take();
        self.finish_loading(seq, entry, finished.map(|event| event.seq))
    }

    fn finish_loading(
        &mut self,
        seq: Seq,
        entry: Option<Entry>,
        finished: Option<Seq>,
    ) -> Option<Progress> {
        let stored = self.stored.get_mut(seq)?;
        let unchanged = entry.iter().all(|entry| entry.revision == stored.revision);
        if let Some(entry) = &entry {
            *stored = Stored {
                revision: entry.revision,
                verified: true,
                readable: entry.record.is_some(),
            };
            self.ledger.saw(entry.revision);
        }
        self.wake_followers(seq);
        let operations = self.loading.remove(&seq)?.operations;
        Some(Progress::Loaded {
            entry,
            finished,
            unchanged,
            operations,
        })
    }

    /// Finds out from the bucket whether a write that seemed to fail has landed.
    fn on_read_back(
        &mut self,
        now: Moment,
        seq: Seq,
        entry: Option<Entry>,
        out: &mut Actions,
    ) -> Option<Progress> {
        let (writing, expected) = self.writing(seq)?;
        let revision = entry.as_ref().map_or(0, |entry| entry.revision);
        let writer = entry.and_then(|entry| entry.record).map(|r| r.writer);
        if writer == Some(writing.record.writer) {
            self.confirm(now, seq, revision)
        } else if revision == expected {
            self.send_write(seq, out);
            None
        } else {
            Some(Progress::Overwritten)
        }
    }

    /// Publishes an event until the stream has it. [`Self::on_published`] then returns `then`.
    pub(crate) fn publish(
        &mut self,
        event: Arc<JobEvent>,
        may_repeat: bool,
        then: Option<Effect>,
        out: &mut Actions,
    ) {
        self.outbox.publish(event, may_repeat, then, out);
    }

    pub(crate) fn on_published(
        &mut self,
        ticket: Ticket,
        result: Result<(), Failed>,
        out: &mut Actions,
    ) -> Option<Effect> {
        self.outbox.on_published(ticket, result, out)
    }

    /// Takes in what the stream has of an event that may have been published before.
    pub(crate) fn on_event_read(
        &mut self,
        ticket: Ticket,
        found: Option<StoredEvent>,
        out: &mut Actions,
    ) -> Option<Effect> {
        self.outbox.on_read(ticket, found, out)
    }

    /// Has the record of a job whose outcome is in the stream purged, after the next round.
    pub(crate) fn discard(&mut self, seq: Seq) {
        if let Some(stored) = self.stored.get(seq) {
            self.sweeper.add(seq, stored.revision);
        }
    }

    pub(crate) fn begin_round(&mut self) {
        self.sweeper.begin_round();
    }

    /// Lets the sweep have the records that were discarded before the round began.
    pub(crate) fn end_round(&mut self, now: Moment, is_needed: impl FnMut(Seq) -> bool) {
        self.sweeper.end_round(now, is_needed);
    }

    /// Returns the effects that waited for the job's outcome to be published.
    pub(crate) fn remove(&mut self, seq: Seq) -> Vec<Effect> {
        self.stored.remove(seq);
        self.postponed.remove(seq);
        self.wake_followers(seq);
        self.loading.remove(&seq);
        let pending = self.pending.remove(&seq);
        pending.and_then(|p| p.settled).unwrap_or_default()
    }

    /// What to do next to get discarded records out of the bucket.
    pub(crate) fn sweep(&mut self, now: Moment) -> Vec<Chore> {
        let live_in = |block: u64| {
            let stored = self.stored.range(block * BLOCK..(block + 1) * BLOCK);
            let live = |(seq, stored): (Seq, &Stored)| Live {
                seq,
                revision: stored.revision,
                rewritable: stored.readable,
            };
            stored.map(live).collect()
        };
        self.sweeper.sweep(now, self.ledger.known(), live_in)
    }

    pub(crate) fn on_purged(&mut self, now: Moment, purge: Purge, result: Result<(), Failed>) {
        self.sweeper.on_purged(now, purge, result);
    }

    pub(crate) fn has_recovered(&self) -> bool {
        self.recovery.replayed().is_some()
    }

    /// Returns whether the input is to be acted on. After the last, reads the jobs that must be loaded.
    pub(crate) fn on_recovery(&mut self, input: &RecoveryInput, out: &mut Actions) -> bool {
        let accepted = self.recovery.accept(input, out);
        if let Some(revision) = self.recovery.replayed().filter(|_| accepted) {
            self.ledger.advance_to(revision);
            for seq in self.loading().collect::<Vec<_>>() {
                self.fetch(seq, out);
            }
        }
        accepted
    }

    pub(crate) fn look_for_foreign_writes(&mut self, out: &mut Actions) {
        self.ledger.look(out);
    }

    /// Takes in the entry that follows the last known one. Says if another leader wrote it.
    pub(crate) fn on_next(&mut self, entry: Option<&Entry>) -> Option<Foreign> {
        self.ledger.answered();
        let entry = entry.filter(|entry| !self.ledger.has(entry.revision))?;
        let seq = entry.seq?;
        match self.stored.get(seq) {
            None => Some(Foreign::NewJob(seq)),
            Some(stored) if stored.revision >= entry.revision => None,
            Some(_) => Some(Foreign::Overwritten(seq)),
        }
    }

    /// Moves past an entry that has been dealt with.
    pub(crate) fn pass(&mut self, revision: u64, out: &mut Actions) {
        self.ledger.pass(revision, self.requests == 0, out);
    }

    pub(crate) fn check_invariants(&self) -> Checked {
        let mut waiting = self.loading.len();
        ensure!(
            self.followers.keys().all(|seq| self.is_unwritten(*seq)),
            "a job follows one that has been written"
        );
        let following: BTreeSet<_> = self.followers.values().flatten().collect();
        for (&seq, pending) in &self.pending {
            ensure!(
                self.stored.get(seq).is_some(),
                "job {seq} has left, and is still to be written"
            );
            ensure!(
                !self.loading.contains_key(&seq),
                "job {seq} is both read and written"
            );
            let moves = pending.writing.is_some()
                || match pending.changed {
                    Some(_) => {
                        let is_due = self.due.contains(&seq) || following.contains(&seq);
                        is_due || self.postponed.contains(seq)
                    }
                    None => pending.settled.is_some(),
                };
            ensure!(moves, "job {seq} waits for a write that will never come");
            waiting += usize::from(pending.writing.is_some());
        }
        ensure!(
            !self.has_recovered() || self.requests >= waiting,
            "a job waits for an answer to no request"
        );
        for (seq, stored) in self.stored.iter() {
            ensure!(
                stored.revision > 0 || self.awaits_store(seq),
                "job {seq} will never be written"
            );
        }
        Ok(())
    }
}

fn keep(effects: Option<&mut Vec<Effect>>, effect: Effect) -> Option<Effect> {
    let Some(effects) = effects else {
        return Some(effect);
    };
    effects.push(effect);
    None
}
