//! An index of the finished jobs, read from the event stream, and kept only while somebody needs it.
//!
//! A driver reads the stream in rounds, each up to what is its end by then.

use std::{collections::BTreeMap, fmt, num::ParseIntError, str::FromStr, sync::Arc};

use plimsoll_protocol::{FinalState, JobChange, JobEvent, JobId, OwnerName, Timestamp};
use plimsoll_wire::Seq;

use crate::logic::model::{SeqMap, fnv};

/// The stream's size bounds the index too, but may be set far higher than memory allows.
const MAX_JOBS: usize = 2_000_000;
/// The place in the stream of an event that this leader has stored, and has not read back yet.
const LATEST: u64 = u64::MAX;

/// Of the calls that failed, the latest so many are listed.
const MAX_CALLS: usize = 100_000;

/// And so many batches.
const MAX_BATCHES: usize = 100_000;

/// What lists are ordered by: a job's number, and 0. A failed call has no number, so it has that of
/// the newest job that had finished before it, and the position of its own `finished`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place(pub Seq, pub u64);

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(seq, 0) => write!(f, "{seq}"),
            Self(seq, event) => write!(f, "{seq}.{event}"),
        }
    }
}

impl FromStr for Place {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let (seq, event) = text.split_once('.').unwrap_or((text, "0"));
        Ok(Self(seq.parse()?, event.parse()?))
    }
}

#[derive(Debug)]
pub(crate) struct Past {
    /// Its id, unless that is `j<seq>`.
    name: Option<JobId>,
    /// The sequence of its `finished`.
    event: u64,
    /// The hashes of its kind's two names, and of its owner's. A match is checked when the job is read.
    kind: [u32; 2],
    owner: u32,
    pub submitted: Timestamp,
    pub state: FinalState,
}

fn hash(name: &str) -> u32 {
    let whole = fnv(name.bytes());
    (whole >> 32 ^ whole) as u32
}

impl Past {
    pub(crate) fn id(&self, seq: Seq) -> JobId {
        self.name.clone().unwrap_or_else(|| JobId::from_seq(seq))
    }

    pub(crate) fn is_of(&self, kind: &str) -> bool {
        self.kind.contains(&hash(kind))
    }

    pub(crate) fn belongs_to(&self, owner: &OwnerName) -> bool {
        self.owner == hash(owner.as_str())
    }
}

/// A batch in which a job has finished.
#[derive(Debug)]
pub(crate) struct PastBatch {
    pub newest: Seq,
    pub submitted: Timestamp,
    pub owner: OwnerName,
    /// The sequence of its last `finished`.
    event: u64,
}

#[derive(Debug, Default)]
pub(crate) struct History {
    batches: BTreeMap<Arc<str>, PastBatch>,
    jobs: SeqMap<Past>,
    calls: BTreeMap<Place, Past>,
    /// The newest job whose `finished` has been read from the stream.
    newest: Seq,
    /// Events before this one are no longer in the stream.
    first_event: u64,
    swept_to: u64,
}

impl History {
    pub(crate) fn jobs(&self) -> &SeqMap<Past> {
        &self.jobs
    }

    pub(crate) fn batches(&self) -> &BTreeMap<Arc<str>, PastBatch> {
        &self.batches
    }

    pub(crate) fn calls(&self) -> &BTreeMap<Place, Past> {
        &self.calls
    }

    /// Whether the stream still has a job's `finished`.
    pub(crate) fn is_in_stream(&self, past: &Past) -> bool {
        past.event >= self.first_event
    }

    /// `first_event` is the oldest that the stream still has.
    pub(super) fn end_round(&mut self, first_event: u64) {
        if first_event != self.first_event {
            (self.batches).retain(|_, batch| batch.event >= first_event);
        }
        self.first_event = first_event;
        // A sweep walks every job, so it waits until there is enough to gain.
        let expired = first_event.saturating_sub(self.swept_to) as usize;
        if expired > self.jobs.len() / 8 || self.jobs.len() > MAX_JOBS + MAX_JOBS / 8 {
            let excess = self.jobs.len().saturating_sub(MAX_JOBS);
            let oldest = self.jobs.iter().nth(excess).map_or(0, |(seq, _)| seq);
            (self.jobs).retain(|seq, past| seq >= oldest && past.event >= first_event);
            self.swept_to = first_event;
        }
    }

    /// Takes in the end of a job that leaves the queue.
    pub(super) fn note(&mut self, event: &JobEvent) {
        if event.settles().is_none_or(|s| self.jobs.get(s).is_none()) {
            self.add(LATEST, event);
        }
    }

    fn forget_old_batches(&mut self) {
        if self.batches.len() > MAX_BATCHES + MAX_BATCHES / 8 {
            let mut ages: Vec<_> = self.batches.values().map(|batch| batch.newest).collect();
            let oldest = *ages.select_nth_unstable(MAX_BATCHES / 8).1;
            self.batches.retain(|_, batch| batch.newest >= oldest);
        }
    }

    pub(super) fn add(&mut self, place: u64, event: &JobEvent) {
        let JobChange::Finished(done) = &event.change else {
            return;
        };
        let past = Past {
            name: (event.id.seq() != Some(done.seq)).then(|| event.id.clone()),
            event: place,
            kind: [&done.kind, done.kind_alias.as_ref().unwrap_or(&done.kind)]
                .map(|name| hash(name)),
            owner: hash(done.owner.clone().unwrap_or_default().as_str()),
            submitted: done.submitted.unwrap_or(event.time),
            state: done.state,
        };
        if let Some(name) = &done.batch {
            let batch = self
                .batches
                .entry(name.as_str().into())
                .or_insert_with(|| PastBatch {
                    newest: done.seq,
                    submitted: past.submitted,
                    owner: done.owner.clone().unwrap_or_default(),
                    event: place,
                });
            (batch.newest, batch.event) = (batch.newest.max(done.seq), place);
            batch.submitted = batch.submitted.min(past.submitted);
            self.forget_old_batches();
        }
        if done.seq > 0 {
            self.newest = self.newest.max(if place == LATEST { 0 } else { done.seq });
            return self.jobs.insert(done.seq, past);
        }
        self.calls.insert(Place(self.newest, place), past);
        if self.calls.len() > MAX_CALLS {
            self.calls.pop_first();
        }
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

#[cfg(test)]
mod tests {
    #[test]
    fn the_index_takes_48_bytes_a_job() {
        assert_eq!(size_of::<super::Past>(), 48);
    }
}
