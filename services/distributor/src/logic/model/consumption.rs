//! What jobs take of the cluster, in the amounts by which owners are compared.

use std::{
    f64::consts::LN_2,
    ops::{Add, Mul, Sub},
};

use plimsoll_protocol::{GPU, JobSpec, OwnerName, Timestamp};
use plimsoll_wire::Measured;
use serde::{Deserialize, Serialize};

use super::Machine;

/// Past use counts half after this many seconds.
const HALF_LIFE: f64 = 3600.0;

/// CPUs, bytes of memory, GPUs and places under `--max-jobs`; or each of them times seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Consumption([f64; 4]);

impl Consumption {
    pub(crate) fn of_job(cpus: f64, memory: f64, gpus: u32) -> Self {
        Self([cpus, memory, gpus.into(), 1.0])
    }

    pub(crate) fn of_node(Machine { offer, gauge, .. }: Machine) -> Self {
        let gpus = offer.resources.get(GPU).copied().unwrap_or(0);
        let places = offer.max_jobs.map_or(f64::INFINITY, f64::from);
        Self([
            gauge.total.cpus,
            gauge.total.memory as f64,
            gpus.into(),
            places,
        ])
    }

    /// A job's `needs` keep others out, whether or not it uses them.
    pub(crate) fn of_attempt(job: &JobSpec, used: &Measured) -> Self {
        let cpus = used.cpu_seconds / used.wall_seconds.max(1e-6);
        let memory = used.peak_memory.max(job.needs.memory.unwrap_or_default().0);
        let gpus = job.resources.get(GPU).copied().unwrap_or(0);
        Self::of_job(cpus.max(job.needs.cpus.unwrap_or(0.0)), memory as f64, gpus)
            .lasting(used.wall_seconds)
    }

    /// What it adds up to by the end of so many seconds, of which the first have faded by then.
    pub(crate) fn lasting(self, seconds: f64) -> Self {
        self * (-(-LN_2 * seconds / HALF_LIFE).exp_m1() * HALF_LIFE / LN_2)
    }

    pub(crate) fn faded_by(self, seconds: f64) -> Self {
        self * (-seconds / HALF_LIFE).exp2()
    }

    /// The largest of its shares of a whole.
    pub(crate) fn share_of(self, whole: Self) -> f64 {
        let present = self
            .0
            .into_iter()
            .zip(whole.0)
            .filter(|(_, all)| *all > 0.0);
        present.map(|(own, all)| own / all).fold(0.0, f64::max)
    }
}

impl Add for Consumption {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i] + other.0[i]))
    }
}

impl Sub for Consumption {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + other * -1.0
    }
}

impl Mul<f64> for Consumption {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self(self.0.map(|amount| amount * factor))
    }
}

/// What the busiest owners have lately used, as the state bucket stores it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SharesRecord {
    pub(crate) v: u32,
    pub(crate) time: Timestamp,
    pub(crate) owners: Vec<(OwnerName, Consumption)>,
}
