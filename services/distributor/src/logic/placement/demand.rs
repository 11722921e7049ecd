//! What jobs are expected to use, and how sure that is.

use std::ops::Add;

use plimsoll_protocol::Resource;
use plimsoll_wire::{Estimate, Resources};

use crate::logic::{
    estimator::Forecast,
    nodes::{Node, Tenant},
};

/// The margin on the sum of the jobs' peaks, in standard deviations of that sum.
const DEVIATIONS: f64 = 2.0;
/// At this age, in seconds, an attempt's own CPU use weighs as much as its kind's.
const OWN_CPU_AGE: f64 = 1.0;

/// An uncertain number of bytes. Variances add up, so margins are pooled and not paid for each job.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(in crate::logic) struct Amount {
    pub mean: f64,
    pub variance: f64,
}

impl Amount {
    pub(in crate::logic) fn exactly(mean: f64) -> Self {
        Self {
            mean,
            variance: 0.0,
        }
    }

    pub(in crate::logic) fn with_margin(self) -> f64 {
        self.mean + DEVIATIONS * self.variance.sqrt()
    }

    /// Raises the mean to a floor. What the floor covers of the margin is not added again.
    pub(in crate::logic) fn at_least(self, floor: f64) -> Self {
        if floor <= self.mean {
            return self;
        }
        let deviation = (self.with_margin() - floor).max(0.0) / DEVIATIONS;
        Self {
            mean: floor,
            variance: deviation * deviation,
        }
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            mean: self.mean + other.mean,
            variance: self.variance + other.variance,
        }
    }
}

/// What one job, or several together, are expected to use.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(in crate::logic) struct Demand {
    pub cpus: f64,
    pub memory: Amount,
    pub disk: Amount,
    /// The part of the mean memory that is only a guess, with no measurement behind it.
    pub guessed: f64,
}

impl Demand {
    pub(in crate::logic) fn exactly(used: Resources) -> Self {
        let (memory, disk) = (
            Amount::exactly(used.memory as f64),
            Amount::exactly(used.disk as f64),
        );
        Self {
            cpus: used.cpus,
            memory,
            disk,
            guessed: 0.0,
        }
    }

    pub(super) fn amount(&self, resource: Resource) -> Amount {
        match resource {
            Resource::Memory => self.memory,
            Resource::Disk => self.disk,
            _ => Amount::exactly(self.cpus),
        }
    }

    pub(super) fn get(&self, resource: Resource) -> f64 {
        self.amount(resource).with_margin()
    }

    pub(in crate::logic) fn estimate(&self) -> Estimate {
        Estimate {
            mean: Resources {
                cpus: self.cpus,
                memory: self.memory.mean as u64,
                disk: self.disk.mean as u64,
            },
            memory_spread: self.memory.variance.sqrt() as u64,
            disk_spread: self.disk.variance.sqrt() as u64,
        }
    }
}

impl Add for Demand {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cpus: self.cpus + other.cpus,
            memory: self.memory + other.memory,
            disk: self.disk + other.disk,
            guessed: self.guessed + other.guessed,
        }
    }
}

/// What a running attempt counts as: its kind's forecast, corrected by its own measurements.
pub(super) fn charge(tenant: &Tenant, forecast: &Forecast, node: &Node) -> Demand {
    let Some(used) = tenant.usage else {
        return forecast.demand;
    };
    let weight = used.age / (used.age + OWN_CPU_AGE);
    // A burst that is over, as at a start, must not hold a CPU.
    let own = used.now.cpus.min((used.now.cpus + used.mean_cpus) / 2.0);
    let cpus = forecast.demand.cpus * (1.0 - weight) + own * weight;
    let memory = match tenant.growth.settled().zip(forecast.late_growth) {
        Some((plateau, late)) => {
            let own = (Amount::exactly(plateau) + late).at_least(forecast.least_memory);
            std::cmp::min_by(own, forecast.demand.memory, |a, b| {
                a.with_margin().total_cmp(&b.with_margin())
            })
        }
        None => forecast.demand.memory,
    };
    let memory = memory.at_least(used.now.memory as f64);
    let known = forecast.demand.memory.mean - forecast.demand.guessed;
    Demand {
        guessed: (memory.mean - known.max(used.now.memory as f64)).max(0.0),
        cpus: cpus.max(forecast.least_cpus).min(node.gauge.total.cpus),
        memory,
        disk: forecast.demand.disk.at_least(used.now.disk as f64),
    }
}
