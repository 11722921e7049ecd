//! One kind: a careful guess that gives way to what its attempts are measured to use.

use std::sync::Arc;

use plimsoll_protocol::{Resource, Size, api};
use plimsoll_wire::{AttemptUse, Cause, Ended, Measured, StopReason};
use serde::{Deserialize, Serialize};

use super::trend::Trend;
use crate::logic::model::{Amount, Demand, FORMAT, PerResource};

/// Many programs allocate late, so running halves the memory guess only once in this many seconds.
const HALVING_SECONDS: f64 = 30.0;
/// A finish shows a whole life, and so counts for more.
const HALVINGS_PER_FINISH: f64 = 2.0;
/// Once a job has done its work, the guess is at most this many times what its kind has used.
const WIDEST_RANGE: f64 = 64.0;
/// How far one sample of a running attempt moves the kind's CPU figure.
const SAMPLE_WEIGHT: f64 = 0.3;
/// A failure that took less than this share of the usual time says nothing about a job's needs.
const EARLY_FAILURE: f64 = 0.1;

/// Attempts must have settled this often before one that has is believed.
const PLATEAUS: u64 = 2;

/// What a job counts as while nobody has seen its kind.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Guess {
    pub cpus: f64,
    pub memory: f64,
}

/// What is stored of a kind.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KindRecord {
    v: u32,
    pub(super) name: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    alias: Option<Arc<str>>,
    learned: Learned,
}

/// From the attempts that ran to their end.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Learned {
    finished: u64,
    succeeded: u64,
    cpus: Trend,
    memory: Trend,
    disk: Trend,
    seconds: Trend,
    #[serde(default)]
    late_growth: Trend,
    /// Of its workers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    start_seconds: Option<Trend>,
}

/// From attempts that still run, or were cut short. They have not peaked, so they only raise estimates.
#[derive(Debug, Default)]
struct Sampled {
    cpus: Option<f64>,
    memory: f64,
    disk: f64,
    longest: f64,
}

#[derive(Debug, Default)]
pub(super) struct Kind {
    learned: Learned,
    sampled: Sampled,
    pub alias: Option<Arc<str>>,
    pub used: u64,
    pub stored: bool,
}

impl Kind {
    pub(super) fn sample(&mut self, used: &AttemptUse) {
        // Most programs begin with a burst, which says less than any attempt that has finished.
        let is_early = self.seconds(None).is_some_and(|all| used.age < all / 2.0);
        let seen = &mut self.sampled;
        if !is_early {
            let cpus = seen.cpus.get_or_insert(used.mean_cpus);
            *cpus += SAMPLE_WEIGHT * (used.mean_cpus - *cpus);
        }
        seen.memory = seen.memory.max(used.peak_memory as f64);
        seen.disk = seen.disk.max(used.peak_disk as f64);
        seen.longest = seen.longest.max(used.age);
    }

    pub(super) fn learn(&mut self, size: Option<f64>, measured: &Measured, succeeded: bool) {
        let usual = self.seconds(size).filter(|_| self.learned.succeeded > 0);
        if !succeeded && usual.is_some_and(|usual| measured.wall_seconds < EARLY_FAILURE * usual) {
            return;
        }
        if succeeded && self.learned.succeeded == 0 {
            // Failures were all there was to go by. A job that did its work is a better guide.
            // Late growth stays, since only successes teach it, and this one already has.
            self.learned = Learned {
                late_growth: self.learned.late_growth,
                ..Learned::default()
            };
        }
        let learned = &mut self.learned;
        learned.finished += 1;
        learned.succeeded += u64::from(succeeded);
        learned.cpus.add(None, measured.mean_cpus);
        learned.memory.add(size, measured.peak_memory as f64);
        learned.disk.add(size, measured.peak_disk as f64);
        learned.seconds.add(size, measured.wall_seconds);
        if measured.start_seconds > 0.0 {
            let starts = learned.start_seconds.get_or_insert_default();
            starts.add(None, measured.start_seconds);
        }
        // The next samples bring back the figures of those that still run.
        self.sampled = Sampled {
            longest: self.sampled.longest,
            ..Sampled::default()
        };
    }

    pub(super) fn cut_short(&mut self, ended: &Ended) {
        let seen = &mut self.sampled;
        match ended.cause {
            // One giant must not make its whole kind look like one.
            Cause::Outgrew { .. } => (seen.memory, seen.disk) = (0.0, 0.0),
            Cause::Stopped(StopReason::Evicted(_)) => {
                seen.memory = seen.memory.max(ended.measured.peak_memory as f64);
                seen.disk = seen.disk.max(ended.measured.peak_disk as f64);
            }
            _ => {}
        }
    }

    /// A worker at rest uses no more than it will with a job.
    pub(super) fn primed(&mut self, measured: &Measured) {
        self.sampled.memory = self.sampled.memory.max(measured.peak_memory as f64);
    }

    pub(super) fn start_seconds(&self) -> Option<f64> {
        Some(self.learned.start_seconds?.predict(None).mean)
    }

    pub(super) fn grew_late(&mut self, bytes: f64) {
        self.learned.late_growth.add(None, bytes);
    }

    pub(super) fn late_growth(&self) -> Option<Amount> {
        let late = &self.learned.late_growth;
        (late.count() >= PLATEAUS).then(|| late.predict(None))
    }

    pub(super) fn demand(&self, size: Option<f64>, guess: Guess) -> Demand {
        let (learned, seen) = (&self.learned, &self.sampled);
        let halvings = HALVINGS_PER_FINISH * learned.finished as f64
            + (seen.longest / HALVING_SECONDS).floor();
        let mut least_memory = guess.memory * (-halvings).exp2();
        if learned.succeeded > 0 {
            least_memory = least_memory.min(WIDEST_RANGE * learned.memory.predict(None).mean);
        }
        // The running attempts weigh as much as one that finished.
        let weight = 1.0 / (learned.finished + 1) as f64;
        let space = |trend: &Trend, seen: f64| {
            let mut amount = trend.predict(size);
            if size.is_none() || !trend.follows_size() {
                amount.mean += weight * (seen - amount.mean).max(0.0);
            }
            amount
        };
        let cpus = learned.cpus.predict(None).mean;
        let unseen = if learned.finished == 0 {
            guess.cpus
        } else {
            cpus
        };
        let memory = space(&learned.memory, seen.memory);
        Demand {
            guessed: (least_memory - memory.mean).max(0.0),
            amounts: PerResource::from_fn(|resource| match resource {
                Resource::Memory => memory.at_least(least_memory),
                Resource::Disk => space(&learned.disk, seen.disk),
                _ => Amount::exactly(cpus + weight * (seen.cpus.unwrap_or(unseen) - cpus)),
            }),
        }
    }

    pub(super) fn seconds(&self, size: Option<f64>) -> Option<f64> {
        (self.learned.finished > 0).then(|| self.learned.seconds.predict(size).mean.max(1e-6))
    }

    pub(super) fn store(&mut self, name: Arc<str>) -> KindRecord {
        self.stored = true;
        KindRecord {
            v: FORMAT,
            name,
            alias: self.alias.clone(),
            learned: self.learned.clone(),
        }
    }

    pub(super) fn restore(record: KindRecord) -> Option<Self> {
        (record.v == FORMAT).then(|| Self {
            learned: record.learned,
            alias: record.alias,
            stored: true,
            ..Self::default()
        })
    }

    pub(super) fn describe(&self, name: &str) -> api::Kind {
        let demand = self.demand(None, Guess::default());
        let bytes = |amount: Amount| {
            (
                Size(amount.mean as u64),
                Size(amount.variance.sqrt() as u64),
            )
        };
        let mut kind = api::Kind::default();
        kind.kind = name.into();
        kind.finished = self.learned.finished;
        kind.cpus = demand.cpus();
        (kind.memory, kind.memory_spread) = bytes(demand[Resource::Memory]);
        (kind.disk, kind.disk_spread) = bytes(demand[Resource::Disk]);
        kind.seconds = self.seconds(None).unwrap_or(self.sampled.longest);
        kind.follows_size = self.learned.memory.follows_size();
        kind
    }
}
