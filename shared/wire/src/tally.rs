//! Counting times into a histogram's buckets.

use std::time::Duration;

use plimsoll_protocol::api::{Bucket, Histogram};

#[derive(Debug, Clone)]
pub struct Tally {
    bounds: &'static [f64],
    /// The last is for what lies beyond every bound.
    counts: Vec<u64>,
    sum: f64,
}

impl Tally {
    /// The bounds are in seconds, and rise.
    pub fn new(bounds: &'static [f64]) -> Self {
        let (counts, sum) = (vec![0; bounds.len() + 1], 0.0);
        Self {
            bounds,
            counts,
            sum,
        }
    }

    pub fn add(&mut self, time: Duration) {
        let seconds = time.as_secs_f64();
        self.counts[self.bounds.partition_point(|bound| *bound < seconds)] += 1;
        self.sum += seconds;
    }

    pub fn describe(&self) -> Histogram {
        let mut reply = Histogram::default();
        let bucket =
            |(index, bound): (usize, &f64)| Bucket::new(*bound, self.counts[..=index].iter().sum());
        reply.buckets = self.bounds.iter().enumerate().map(bucket).collect();
        (reply.count, reply.sum) = (self.counts.iter().sum(), self.sum);
        reply
    }
}
