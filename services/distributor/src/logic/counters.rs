//! Totals since this distributor took office.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_protocol::{
    FinalState, ServiceRef,
    api::{self, FinishedCounts},
};
use plimsoll_wire::Tally;

/// In seconds: from a free node's round trip to a queue that lasts a day.
const WAITS: [f64; 12] = [
    0.005, 0.025, 0.1, 0.5, 2.0, 10.0, 60.0, 300.0, 900.0, 3600.0, 14400.0, 86400.0,
];
/// In seconds: from a warm call to a job of an hour.
const LATENCIES: [f64; 18] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0,
    300.0, 900.0, 3600.0,
];
/// Each is a score of series in the metrics. One more displaces the one that has been idle longest.
const MAX_SERVICES: usize = 200;
/// The most that one service takes as JSON.
const SERVICE_BYTES: usize = 1280;

#[derive(Debug)]
struct Service {
    finished: FinishedCounts,
    seconds: Tally,
    last_used: Moment,
}

#[derive(Debug)]
pub(crate) struct Counters {
    pub placements: u64,
    pub evictions: u64,
    finished: FinishedCounts,
    waits: Tally,
    services: BTreeMap<String, Service>,
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            placements: 0,
            evictions: 0,
            finished: FinishedCounts::default(),
            waits: Tally::new(&WAITS),
            services: BTreeMap::new(),
        }
    }
}

fn count(counts: &mut FinishedCounts, state: FinalState) {
    *match state {
        FinalState::Succeeded => &mut counts.succeeded,
        FinalState::Failed => &mut counts.failed,
        FinalState::Cancelled => &mut counts.cancelled,
        FinalState::TimedOut => &mut counts.timed_out,
    } += 1;
}

impl Counters {
    pub(crate) fn ended(&mut self, state: FinalState) {
        count(&mut self.finished, state);
    }

    pub(crate) fn waited(&mut self, wait: Duration) {
        self.waits.add(wait);
    }

    /// Counts a gateway's request that has ended.
    pub(crate) fn served(&mut self, now: Moment, name: &str, state: FinalState, took: Duration) {
        let service = match self.services.get_mut(name) {
            Some(service) => service,
            // It is a kind, and no gateway's.
            None if name.len() > ServiceRef::MAX_NAME => return,
            None => self.open(now, name),
        };
        count(&mut service.finished, state);
        service.seconds.add(took);
        service.last_used = now;
    }

    fn open(&mut self, now: Moment, name: &str) -> &mut Service {
        if self.services.len() >= MAX_SERVICES {
            let stalest = self.services.iter().min_by_key(|(_, one)| one.last_used);
            let stalest = stalest.map(|(name, _)| name.clone());
            self.services.remove(&stalest.unwrap_or_default());
        }
        self.services.entry(name.into()).or_insert(Service {
            finished: FinishedCounts::default(),
            seconds: Tally::new(&LATENCIES),
            last_used: now,
        })
    }

    /// With as many services as surely fit so many bytes.
    pub(crate) fn describe(&self, room: usize) -> api::Counters {
        let mut reply = api::Counters::default();
        (reply.placements, reply.evictions) = (self.placements, self.evictions);
        (reply.finished, reply.waiting_seconds) = (self.finished, self.waits.describe());
        let describe = |(name, service): (&String, &Service)| {
            let mut one = api::ServiceCounters::default();
            (one.finished, one.seconds) = (service.finished, service.seconds.describe());
            (name.clone(), one)
        };
        let services = self.services.iter().take(room / SERVICE_BYTES);
        reply.services = services.map(describe).collect();
        reply
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_too_many_displaces_the_one_that_has_been_idle_longest() {
        let mut counters = Counters::default();
        for n in 0..2 * MAX_SERVICES as u64 {
            let (now, took) = (
                Moment::ZERO + Duration::from_secs(n),
                Duration::from_millis(2),
            );
            counters.served(now, "busy", FinalState::Failed, took);
            counters.served(now, &format!("s{n}"), FinalState::Succeeded, took);
        }
        let all = counters.describe(usize::MAX).services;
        assert!(all.len() == MAX_SERVICES && !all.contains_key("s0") && all.contains_key("s399"));
        let busy = &all["busy"];
        let first = Vec::from_iter(busy.seconds.buckets.iter().map(|b| b.count).take(3));
        assert_eq!((busy.finished.failed, first), (400, vec![0, 400, 400]));
        assert!(
            serde_json::to_vec(&counters.describe(32 << 10))
                .unwrap()
                .len()
                < 32 << 10
        );
    }
}
