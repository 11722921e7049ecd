//! New jobs whose first write is put off, so that it can have their assignment too.
//!
//! Until then each is safe in the jobs stream, where its message is not acknowledged.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_wire::Seq;

/// Well within the time after which the stream would deliver the message again.
const LONGEST: Duration = Duration::from_secs(8);

#[derive(Debug, Default)]
pub(super) struct Postponed {
    /// When each is to be written at the latest, and what it counts as.
    jobs: BTreeMap<Seq, (Moment, u64)>,
    bytes: u64,
}

impl Postponed {
    pub(super) fn contains(&self, seq: Seq) -> bool {
        self.jobs.contains_key(&seq)
    }

    /// Returns whether the job was added, which it is while all count as no more than `most`.
    pub(super) fn add(&mut self, now: Moment, seq: Seq, bytes: u64, most: u64) -> bool {
        let fits = self.bytes + bytes <= most;
        if fits {
            self.bytes += bytes;
            self.jobs.insert(seq, (now + LONGEST, bytes));
        }
        fits
    }

    pub(super) fn remove(&mut self, seq: Seq) {
        self.bytes -= self.jobs.remove(&seq).map_or(0, |(_, bytes)| bytes);
    }

    /// Has them all written as soon as the store allows.
    pub(super) fn hurry(&mut self) {
        let newest_first = self.jobs.values_mut().rev();
        (newest_first.take_while(|(at, _)| *at > Moment::ZERO))
            .for_each(|job| job.0 = Moment::ZERO);
    }

    pub(super) fn pop_due(&mut self, now: Moment) -> Option<Seq> {
        let (&seq, _) = self
            .jobs
            .first_key_value()
            .filter(|(_, job)| job.0 <= now)?;
        self.remove(seq);
        Some(seq)
    }
}
