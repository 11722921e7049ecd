//! A batch's log: how each of its jobs ended, in a few bytes that outlast the job's events.

use plimsoll_protocol::{FinalState, JobChange, JobEvent, JobId, Timestamp};
use plimsoll_wire::Seq;
use serde::{Deserialize, Serialize};

use super::FORMAT;

/// How one job of a batch ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BatchEntry {
    pub(crate) seq: Seq,
    /// Its id, unless that is `j<seq>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    id: Option<JobId>,
    pub(crate) digest: u64,
    pub(crate) time: Timestamp,
    /// Unless it succeeded: its state, and the last message that had been read by then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) failure: Option<(FinalState, Seq)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Count {
    pub jobs: u64,
    pub failures: u64,
    /// The lowest number among each.
    pub first: Option<Seq>,
    pub first_failure: Option<Seq>,
}

/// One message of a log.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BatchPage {
    v: u32,
    /// Of all the pages before it. A reader who finds fewer knows what the stream has forgotten.
    pub(crate) earlier: Count,
    pub(crate) entries: Vec<BatchEntry>,
}

impl BatchEntry {
    /// With its batch's name, for the event that ends a job in a batch. A rejection is a failure.
    pub(crate) fn of(event: &JobEvent) -> Option<(&str, Self)> {
        let (seq, state, batch, work) = match &event.change {
            JobChange::Finished(done) => (done.seq, done.state, &done.batch, &done.work),
            JobChange::Rejected(no) => (no.seq, FinalState::Failed, &no.batch, &no.work),
            _ => return None,
        };
        let work = work.as_ref()?;
        let entry = Self {
            seq,
            id: (event.id.seq() != Some(seq)).then(|| event.id.clone()),
            digest: u64::from_str_radix(&work.digest, 16).ok()?,
            time: event.time,
            failure: (state != FinalState::Succeeded).then_some((state, work.last_seq)),
        };
        Some((batch.as_ref()?, entry))
    }

    pub(crate) fn id(&self) -> JobId {
        self.id.clone().unwrap_or_else(|| JobId::from_seq(self.seq))
    }

    pub(crate) fn state(&self) -> FinalState {
        self.failure
            .map_or(FinalState::Succeeded, |(state, _)| state)
    }
}

impl BatchPage {
    /// One that cannot be read is no success.
    pub fn decode(json: &[u8]) -> Self {
        let earlier = Count {
            jobs: 1,
            failures: 1,
            first: Some(0),
            first_failure: Some(0),
        };
        serde_json::from_slice(json).unwrap_or(Self {
            earlier,
            ..Self::default()
        })
    }

    /// The page to store after the log's `last`. An empty one only keeps a failure from expiring.
    pub fn after(last: Option<&Self>, entries: Vec<BatchEntry>) -> Option<Self> {
        let earlier = last.map(Self::total).unwrap_or_default();
        (earlier.failures > 0 || !entries.is_empty()).then_some(Self {
            v: FORMAT,
            earlier,
            entries,
        })
    }

    /// Of this page and all before it.
    pub(crate) fn total(&self) -> Count {
        let failures = self.entries.iter().filter(|entry| entry.failure.is_some());
        let (all, failures) = (self.entries.iter().map(|e| e.seq), failures.map(|e| e.seq));
        Count {
            first: all.chain(self.earlier.first).min(),
            first_failure: failures.clone().chain(self.earlier.first_failure).min(),
            jobs: self.earlier.jobs.saturating_add(self.entries.len() as u64),
            failures: (self.earlier.failures).saturating_add(failures.count() as u64),
        }
    }
}
