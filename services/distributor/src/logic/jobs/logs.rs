//! The batches' logs: the entries that are still to be stored, and the logs that have been read.
//!
//! A log is read only while a job waits for its batch or somebody lists it, and costs nothing to
//! read but its own length.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
    time::Duration,
};

use plimsoll_flow::Moment;
use plimsoll_protocol::JobEvent;

use crate::logic::{
    Action, Actions, Failed,
    model::{BatchEntry, BatchPage, Count, SeqMap},
};

/// Keeps a page within the smallest `max_payload`.
const PAGE_ENTRIES: usize = 256;
/// Batches that are written at once, and again that are read.
const AT_ONCE: usize = 64;
/// A log is freed this long after its last list.
const IDLE: Duration = Duration::from_secs(30);

type Entries = BTreeMap<Arc<str>, VecDeque<BatchEntry>>;

#[derive(Debug, Default)]
pub(crate) struct Log {
    pub entries: SeqMap<BatchEntry>,
    pub has_failures: bool,
    /// The entries that the stream no longer has.
    pub forgotten: Count,
    /// The position of the last page that was read, and the count up to its end.
    read: (u64, Count),
    /// Whether it has every job that has left the queue.
    is_whole: bool,
    /// A job has ended unseen since the current read began.
    is_stale: bool,
    listed: Option<Moment>,
}

#[derive(Debug, Default)]
pub(crate) struct Logs {
    /// These wait for the next round of writes.
    fresh: Entries,
    storing: Entries,
    unwritten: VecDeque<Arc<str>>,
    writes: usize,
    all: BTreeMap<Arc<str>, Log>,
    unread: VecDeque<Arc<str>>,
    reads: usize,
    /// The last leader may have kept no logs, so the event stream is being read into them.
    imports: bool,
    /// Rounds that must begin before all that was imported is stored.
    rounds_to_go: u8,
}

impl Log {
    /// A job can be entered twice, by two leaders.
    fn add(&mut self, entry: &BatchEntry) {
        if self.entries.get(entry.seq).is_none() {
            self.has_failures |= entry.failure.is_some();
            self.entries.insert(entry.seq, entry.clone());
        }
    }
}

impl Logs {
    pub(crate) fn imports(&self) -> bool {
        self.imports
    }

    pub(crate) fn set_imports(&mut self, imports: bool) {
        (self.imports, self.rounds_to_go) = (imports, 2);
    }

    /// Whether the stored logs have every job whose record has been purged.
    pub(crate) fn are_complete(&self) -> bool {
        !self.imports && self.rounds_to_go == 0
    }

    /// A batch's log, if it is complete.
    pub(crate) fn get(&self, name: &str) -> Option<&Log> {
        self.all
            .get(name)
            .filter(|log| log.is_whole && !self.imports)
    }

    /// Enters a `finished`, if its job is in a batch.
    pub(super) fn note(&mut self, event: &JobEvent) {
        let Some((name, entry)) = BatchEntry::of(event) else {
            return;
        };
        if let Some(log) = self.all.get_mut(name) {
            log.add(&entry);
        }
        match self.fresh.get_mut(name) {
            Some(entries) => entries.push_back(entry),
            None => drop(self.fresh.insert(name.into(), [entry].into())),
        }
    }

    /// A job of the batch has ended under another leader, which has entered it.
    pub(super) fn note_unseen(&mut self, name: &Arc<str>) {
        match self.all.get_mut(name) {
            Some(log) if log.is_whole => {
                log.is_whole = false;
                self.unread.push_back(name.clone());
            }
            Some(log) => log.is_stale = true,
            None => {}
        }
    }

    /// Has the next round renew a log, so that its failures outlast the batch's unfinished jobs.
    pub(super) fn renew(&mut self, name: Arc<str>) {
        self.fresh.entry(name).or_default();
    }

    /// Begins a round of writes, once the last is over.
    pub(crate) fn store(&mut self) {
        debug_assert!(self.is_stored(), "a round is under way");
        self.rounds_to_go = self.rounds_to_go.saturating_sub(1);
        self.storing = mem::take(&mut self.fresh);
        self.unwritten = self.storing.keys().cloned().collect();
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.storing.is_empty()
    }

    /// Has a log read, unless it is in memory.
    pub(crate) fn want(&mut self, name: &str, listed: Option<Moment>) {
        let log = self.all.entry(name.into()).or_insert_with_key(|name| {
            let mut log = Log::default();
            let unstored = self.storing.get(name).into_iter();
            (unstored.chain(self.fresh.get(name)).flatten()).for_each(|entry| log.add(entry));
            self.unread.push_back(name.clone());
            log
        });
        log.listed = log.listed.max(listed);
    }

    /// Frees the logs that nobody needs.
    pub(super) fn free(&mut self, now: Moment, is_awaited: impl Fn(&str) -> bool) {
        let is_listed = |log: &Log| log.listed.is_some_and(|at| now < at + IDLE);
        (self.all).retain(|name, log| !log.is_whole || is_listed(log) || is_awaited(name));
    }

    pub(crate) fn flush(&mut self, out: &mut Actions) {
        while self.writes < AT_ONCE
            && let Some(batch) = self.unwritten.pop_front()
        {
            let page = self.storing[&batch].iter().take(PAGE_ENTRIES);
            let entries = page.cloned().collect();
            self.writes += 1;
            out.push_back(Action::AppendToLog { batch, entries });
        }
        while self.reads < AT_ONCE
            && let Some(batch) = self.unread.pop_front()
        {
            let log = self.all.get_mut(&batch).expect("it is kept until whole");
            let after = log.read.0;
            (log.is_stale, self.reads) = (false, self.reads + 1);
            out.push_back(Action::ReadLog { batch, after });
        }
    }

    pub(crate) fn on_appended(&mut self, name: Arc<str>, result: Result<(), Failed>) {
        self.writes -= 1;
        let entries = self.storing.get_mut(&name).expect("it is being stored");
        if result.is_ok() {
            entries.drain(..PAGE_ENTRIES.min(entries.len()));
        }
        match result.is_ok() && entries.is_empty() {
            true => drop(self.storing.remove(&name)),
            false => self.unwritten.push_back(name),
        }
    }

    /// Returns whether the log is now whole.
    pub(super) fn on_read(
        &mut self,
        name: &Arc<str>,
        result: Result<Option<(u64, BatchPage)>, Failed>,
    ) -> bool {
        self.reads -= 1;
        let log = self.all.get_mut(name).expect("it is kept until whole");
        match result {
            Ok(Some((position, page))) => {
                let (_, read) = mem::replace(&mut log.read, (position, page.total()));
                let (earlier, forgotten) = (page.earlier, &mut log.forgotten);
                if earlier.jobs > read.jobs {
                    forgotten.jobs += earlier.jobs - read.jobs;
                    forgotten.first = earlier.first;
                }
                if earlier.failures > read.failures {
                    forgotten.failures += earlier.failures - read.failures;
                    forgotten.first_failure = earlier.first_failure;
                }
                page.entries.iter().for_each(|entry| log.add(entry));
            }
            Ok(None) => log.is_whole = !log.is_stale,
            Err(Failed) => {}
        }
        self.unread.extend((!log.is_whole).then(|| name.clone()));
        log.is_whole
    }
}
