//! An index of the finished jobs, read from the event stream, and kept only while somebody needs it.
//!
//! A driver reads the stream in rounds, each up to what is its end by then.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_protocol::{FinalState, JobChange, JobEvent, JobId};
use plimsoll_wire::Seq;

use super::batches::read_digest;
use crate::logic::model::{SeqMap, fnv};

/// The stream's size bounds the index too, but may be set far higher than memory allows.
const MAX_JOBS: usize = 2_000_000;
/// The place in the stream of an event that this leader has stored, and has not read back yet.
const LATEST: u64 = u64::MAX;

#[derive(Debug)]
pub(crate) struct Past {
    /// Its id, unless that is `j<seq>`.
    name: Option<JobId>,
    /// The sequence of its `finished`.
    pub event: u64,
    /// The hashes of its kind's two names.
    kind: [u64; 2],
    pub state: FinalState,
}

impl Past {
    pub(crate) fn id(&self, seq: Seq) -> JobId {
        self.name.clone().unwrap_or_else(|| JobId::from_seq(seq))
    }

    pub(crate) fn is_of(&self, kind: &str) -> bool {
        self.kind.contains(&fnv(kind.bytes()))
    }
}

#[derive(Debug, Default)]
pub(super) struct PastBatch {
    /// Each one's digest.
    pub members: SeqMap<u64>,
    /// Those that did not succeed, each with the last message that had been read by then.
    pub failures: SeqMap<Seq>,
}

#[derive(Debug, Default)]
pub(crate) struct History {
    jobs: SeqMap<Past>,
    batches: BTreeMap<Arc<str>, PastBatch>,
    /// Events before this one are no longer in the stream.
    first_event: u64,
    swept_to: u64,
    /// Counts the jobs that ended unseen, under another leader.
    gaps: u64,
    /// `gaps`, as it was when the current round began, and when the last complete one did.
    began_at: u64,
    read_at: Option<u64>,
}

impl History {
    /// Whether it has every job that has left the queue.
    pub(crate) fn is_whole(&self) -> bool {
        self.read_at == Some(self.gaps)
    }

    pub(crate) fn jobs(&self) -> &SeqMap<Past> {
        &self.jobs
    }

    pub(super) fn batch(&self, name: &str) -> Option<&PastBatch> {
        self.batches.get(name)
    }

    /// Whether the stream still has a job's `finished`.
    pub(crate) fn is_in_stream(&self, past: &Past) -> bool {
        past.event >= self.first_event
    }

    pub(super) fn begin_round(&mut self) {
        self.began_at = self.gaps;
    }

    /// `first_event` is the oldest that the stream still has.
    pub(super) fn end_round(&mut self, first_event: u64, awaited: impl Fn(&str) -> bool) {
        (self.read_at, self.first_event) = (Some(self.began_at), first_event);
        // A sweep walks every job, so it waits until there is enough to gain.
        let expired = first_event.saturating_sub(self.swept_to) as usize;
        if expired > self.jobs.len() / 8 || self.jobs.len() > MAX_JOBS + MAX_JOBS / 8 {
            self.sweep(awaited);
        }
    }

    /// Takes in the end of a job that leaves the queue, if that is known.
    pub(super) fn note(&mut self, outcome: Option<&JobEvent>) {
        match outcome {
            Some(event) if event.settles().is_some_and(|s| self.jobs.get(s).is_some()) => {}
            Some(event) => self.add(LATEST, event),
            None => self.gaps += 1,
        }
    }

    pub(super) fn add(&mut self, place: u64, event: &JobEvent) {
        let JobChange::Finished(done) = &event.change else {
            return;
        };
        let past = Past {
            name: Some(&event.id).filter(|id| id.seq().is_none()).cloned(),
            event: place,
            kind: [&done.kind, done.kind_alias.as_ref().unwrap_or(&done.kind)]
                .map(|name| fnv(name.bytes())),
            state: done.state,
        };
        self.jobs.insert(done.seq, past);
        if let (Some(name), Some(work), Some(digest)) = (&done.batch, &done.work, read_digest(done))
        {
            let batch = self.batches.entry(name.as_str().into()).or_default();
            batch.members.insert(done.seq, digest);
            if done.state != FinalState::Succeeded {
                batch.failures.insert(done.seq, work.last_seq);
            }
        }
    }

    /// Keeps the batches that jobs wait for: a failure must count even once the stream has lost it.
    fn sweep(&mut self, awaited: impl Fn(&str) -> bool) {
        let kept = self.batches.iter().filter(|(name, _)| awaited(name));
        let mut spared = SeqMap::default();
        kept.flat_map(|(_, batch)| batch.members.iter())
            .for_each(|(seq, _)| spared.insert(seq, ()));
        let excess = self.jobs.len().saturating_sub(MAX_JOBS);
        let oldest = self.jobs.iter().nth(excess).map_or(0, |(seq, _)| seq);
        self.jobs.retain(|seq, past| {
            seq >= oldest && past.event >= self.first_event || spared.get(seq).is_some()
        });
        self.batches.retain(|_, batch| {
            batch.members.retain(|seq, _| self.jobs.get(seq).is_some());
            batch.failures.retain(|seq, _| self.jobs.get(seq).is_some());
            batch.members.len() > 0
        });
        self.swept_to = self.first_event;
    }
}

/// How a job ended, to follow its id in a sentence.
pub(super) fn ending(state: FinalState) -> &'static str {
    match state {
        FinalState::Succeeded => "succeeded",
        FinalState::Failed => "failed",
        FinalState::Cancelled => "was cancelled",
        FinalState::TimedOut => "timed out",
    }
}
