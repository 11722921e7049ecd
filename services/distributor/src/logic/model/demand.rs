//! What jobs are expected to use, and how sure that is.

use std::ops::{Add, Index, IndexMut};

use plimsoll_protocol::Resource;
use plimsoll_wire::{Estimate, PoolId, Resources};

use super::PerResource;

/// The margin on the sum of the jobs' peaks, in standard deviations of that sum.
const DEVIATIONS: f64 = 2.0;

/// An uncertain amount. Variances add up, so margins are pooled and not paid for each job.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Amount {
    pub mean: f64,
    pub variance: f64,
}

impl Amount {
    pub(crate) fn exactly(mean: f64) -> Self {
        Self {
            mean,
            variance: 0.0,
        }
    }

    pub(crate) fn with_margin(self) -> f64 {
        self.mean + DEVIATIONS * self.variance.sqrt()
    }

    /// Raises the mean to a floor. What the floor covers of the margin is not added again.
    pub(crate) fn at_least(self, floor: f64) -> Self {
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
pub(crate) struct Demand {
    pub amounts: PerResource<Amount>,
    /// The part of the mean memory that is only a guess, with no measurement behind it.
    pub guessed: f64,
}

impl Demand {
    pub(crate) fn exactly(used: Resources) -> Self {
        Self {
            amounts: PerResource::from_fn(|resource| Amount::exactly(used.get(resource))),
            guessed: 0.0,
        }
    }

    pub(crate) fn cpus(&self) -> f64 {
        self[Resource::Cpu].mean
    }

    /// Its mean of a resource, without what is only guessed.
    pub(crate) fn known(&self, resource: Resource) -> f64 {
        match resource {
            Resource::Memory => self[resource].mean - self.guessed,
            _ => self[resource].mean,
        }
    }

    pub(crate) fn estimate(&self) -> Estimate {
        let (memory, disk) = (self[Resource::Memory], self[Resource::Disk]);
        Estimate {
            mean: Resources {
                cpus: self.cpus(),
                memory: memory.mean as u64,
                disk: disk.mean as u64,
            },
            memory_spread: memory.variance.sqrt() as u64,
            disk_spread: disk.variance.sqrt() as u64,
            guessed: self.guessed as u64,
        }
    }
}

impl Index<Resource> for Demand {
    type Output = Amount;

    fn index(&self, resource: Resource) -> &Amount {
        &self.amounts[resource]
    }
}

impl IndexMut<Resource> for Demand {
    fn index_mut(&mut self, resource: Resource) -> &mut Amount {
        &mut self.amounts[resource]
    }
}

impl Add for Demand {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            amounts: PerResource::from_fn(|resource| self[resource] + other[resource]),
            guessed: self.guessed + other.guessed,
        }
    }
}

/// What the next job of a class is expected to do on one node.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Forecast {
    pub demand: Demand,
    /// What it counts as even while it is measured to use less.
    pub floor: PerResource<f64>,
    /// The memory that it takes beyond its first plateau, if its kind has shown that.
    pub late_growth: Option<Amount>,
    /// How long it runs, once one of its kind has finished.
    pub seconds: Option<f64>,
    /// How long a worker for it takes to get ready, once one has.
    pub start_seconds: Option<f64>,
    /// These two are its class's.
    pub urgent: bool,
    pub pool: Option<PoolId>,
}
