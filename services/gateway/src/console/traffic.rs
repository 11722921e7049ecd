//! Each service's rate, errors and latency, from the differences between samples of its counters.

use std::collections::{BTreeMap, VecDeque};

use plimsoll_protocol::api::{Bucket, ServiceCounters};
use serde::Serialize;
use tokio::time::Instant;

use super::history::SAMPLES;

/// A point of a chart covers so many samples, since one has too few requests for a percentile.
const WINDOW: usize = 3;

type Totals = BTreeMap<String, ServiceCounters>;

#[derive(Default)]
pub(super) struct Traffic {
    last: Option<(Instant, Totals)>,
    steps: VecDeque<Step>,
}

/// What ended between two samples.
struct Step {
    /// Of the second, in Unix milliseconds.
    time: u64,
    seconds: f64,
    /// Only the services that had requests.
    services: BTreeMap<String, Tally>,
}

#[derive(Default)]
struct Tally {
    requests: u64,
    errors: u64,
    /// How many were timed, also beyond the last bucket.
    timed: u64,
    buckets: Vec<Bucket>,
}

#[derive(Debug, PartialEq, Serialize)]
struct Figures {
    time: u64,
    seconds: f64,
    requests: u64,
    errors: u64,
    median: Option<f64>,
    p95: Option<f64>,
}

#[derive(Serialize)]
pub(super) struct Summary {
    whole: Figures,
    points: Vec<Figures>,
}

impl Tally {
    fn of(totals: &ServiceCounters) -> Self {
        let errors = totals.finished.failed + totals.finished.timed_out;
        Self {
            requests: errors + totals.finished.succeeded + totals.finished.cancelled,
            errors,
            timed: totals.seconds.count,
            buckets: totals.seconds.buckets.clone(),
        }
    }

    /// `None` if a count has fallen: a new distributor has begun again from nothing.
    fn since(mut self, before: &Self) -> Option<Self> {
        self.requests = self.requests.checked_sub(before.requests)?;
        self.errors = self.errors.checked_sub(before.errors)?;
        self.timed = self.timed.checked_sub(before.timed)?;
        for (bucket, before) in self.buckets.iter_mut().zip(&before.buckets) {
            bucket.count = bucket.count.checked_sub(before.count)?;
        }
        Some(self)
    }

    fn add(&mut self, other: &Self) {
        self.requests += other.requests;
        self.errors += other.errors;
        self.timed += other.timed;
        for (index, bucket) in other.buckets.iter().enumerate() {
            match self.buckets.get_mut(index) {
                Some(sum) => sum.count += bucket.count,
                None => self.buckets.push(bucket.clone()),
            }
        }
    }

    /// As Prometheus estimates it: evenly within a bucket, and at most the last bound.
    fn quantile(&self, share: f64) -> Option<f64> {
        let rank = Some(share * self.timed as f64).filter(|rank| *rank > 0.0)?;
        let (mut from, mut below) = (0.0, 0.0);
        for bucket in &self.buckets {
            let count = bucket.count as f64;
            if count >= rank {
                return Some(from + (bucket.le - from) * (rank - below) / (count - below));
            }
            (from, below) = (bucket.le, count);
        }
        Some(from)
    }
}

impl Traffic {
    pub(super) fn add(&mut self, now: Instant, time: u64, totals: Totals) {
        if let Some((then, before)) = &self.last {
            let changed = totals.iter().filter_map(|(name, its)| {
                let before = before.get(name).map(Tally::of).unwrap_or_default();
                let tally = Tally::of(its).since(&before);
                let tally = tally.unwrap_or_else(|| Tally::of(its));
                (tally.requests > 0).then(|| (name.clone(), tally))
            });
            if self.steps.len() == SAMPLES {
                self.steps.pop_front();
            }
            self.steps.push_back(Step {
                time,
                seconds: (now - *then).as_secs_f64(),
                services: changed.collect(),
            });
        }
        self.last = Some((now, totals));
    }

    /// With a point for every so many samples, counted from the latest. `None` before the second.
    pub(super) fn of(&self, service: &str, stride: usize) -> Option<Summary> {
        let over = |from: usize, to: usize| {
            let (mut sum, mut seconds) = (Tally::default(), 0.0);
            for step in self.steps.range(from..=to) {
                seconds += step.seconds;
                step.services.get(service).inspect(|tally| sum.add(tally));
            }
            Figures {
                time: self.steps[to].time,
                seconds,
                requests: sum.requests,
                errors: sum.errors,
                median: sum.quantile(0.5),
                p95: sum.quantile(0.95),
            }
        };
        let last = self.steps.len().checked_sub(1)?;
        let ends = (last % stride..=last).step_by(stride);
        let points = ends.map(|to| over((to + 1).saturating_sub(WINDOW), to));
        Some(Summary {
            points: points.collect(),
            whole: over(0, last),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    /// Samples a second apart: how many failed, and took at most 1 s, at most 2 s, and any time.
    fn traffic(samples: impl IntoIterator<Item = (u64, [u64; 3])>) -> Traffic {
        let (mut traffic, start) = (Traffic::default(), Instant::now());
        for (second, (failed, [fast, slow, all])) in (0..).zip(samples) {
            let finished = json!({"succeeded": all - failed, "failed": failed, "cancelled": 0, "timed_out": 0});
            let buckets = json!([{"le": 1, "count": fast}, {"le": 2, "count": slow}]);
            let seconds = json!({"buckets": buckets, "count": all, "sum": 0});
            let totals = json!({"a": {"finished": finished, "seconds": seconds}});
            let now = start + Duration::from_secs(second);
            traffic.add(now, second, serde_json::from_value(totals).unwrap());
        }
        traffic
    }

    #[test]
    fn figures_are_of_what_ended_since_the_first_sample() {
        let traffic = traffic([(7, [0, 0, 500]), (8, [5, 5, 505]), (9, [10, 20, 520])]);
        let expected = Figures {
            time: 2,
            seconds: 2.0,
            requests: 20,
            errors: 2,
            median: Some(1.0),
            p95: Some(1.9),
        };
        assert_eq!(traffic.of("a", 1).unwrap().whole, expected);
        let idle = traffic.of("b", 1).unwrap().whole;
        assert_eq!((idle.requests, idle.median), (0, None));
    }

    #[test]
    fn a_new_distributor_counts_from_nothing_and_no_latency_is_past_the_last_bucket() {
        let traffic = traffic([(0, [9, 9, 9]), (0, [0, 0, 4])]);
        let whole = traffic.of("a", 1).unwrap().whole;
        assert_eq!((whole.requests, whole.median), (4, Some(2.0)));
    }

    #[test]
    fn old_samples_go_and_the_last_point_is_the_latest() {
        let summary = traffic((0..500).map(|n| (0, [n, n, n])))
            .of("a", 3)
            .unwrap();
        assert_eq!(summary.whole.requests, SAMPLES as u64);
        assert_eq!(summary.points.last().unwrap().time, 499);
    }
}
