//! Totals since this distributor took office.

use std::time::Duration;

use plimsoll_protocol::{
    FinalState,
    api::{self, Bucket, FinishedCounts},
};

/// In seconds: from a free node's round trip to a queue that lasts a day.
const WAITS: [f64; 12] = [
    0.005, 0.025, 0.1, 0.5, 2.0, 10.0, 60.0, 300.0, 900.0, 3600.0, 14400.0, 86400.0,
];

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Counters {
    pub placements: u64,
    pub evictions: u64,
    pub finished: FinishedCounts,
    /// The last is for waits beyond every bound.
    waits: [u64; WAITS.len() + 1],
    seconds_waited: f64,
}

impl Counters {
    pub(crate) fn ended(&mut self, state: FinalState) {
        *match state {
            FinalState::Succeeded => &mut self.finished.succeeded,
            FinalState::Failed => &mut self.finished.failed,
            FinalState::Cancelled => &mut self.finished.cancelled,
            FinalState::TimedOut => &mut self.finished.timed_out,
        } += 1;
    }

    pub(crate) fn waited(&mut self, wait: Duration) {
        let seconds = wait.as_secs_f64();
        self.waits[WAITS.partition_point(|bound| *bound < seconds)] += 1;
        self.seconds_waited += seconds;
    }
}

impl From<Counters> for api::Counters {
    fn from(counters: Counters) -> Self {
        let mut reply = Self::default();
        reply.placements = counters.placements;
        reply.evictions = counters.evictions;
        reply.finished = counters.finished;
        let bucket = |(index, bound): (usize, f64)| {
            Bucket::new(bound, counters.waits[..=index].iter().sum())
        };
        reply.waiting_seconds.buckets = WAITS.into_iter().enumerate().map(bucket).collect();
        reply.waiting_seconds.count = counters.waits.iter().sum();
        reply.waiting_seconds.sum = counters.seconds_waited;
        reply
    }
}
