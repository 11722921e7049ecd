//! An attempt that takes room on a node, or is about to.

use plimsoll_flow::Moment;
use plimsoll_protocol::{Resource, Size, Usage};
use plimsoll_wire::{AttemptId, AttemptUse, ClassId, Seq};

use crate::logic::model::{Amount, Demand, Forecast, Growth, Machine};

/// At this age, in seconds, an attempt's own CPU use weighs as much as its kind's.
const OWN_CPU_AGE: f64 = 1.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Placed here. The node hears of it once that is durable.
    Writing,
    Sent,
    /// Asked back, unless it has started.
    Recalled,
    Running,
    /// A stored record puts it here, and the node has not said yet whether it started.
    Presumed,
}

impl Phase {
    pub(crate) fn has_started(self) -> bool {
        matches!(self, Self::Running | Self::Presumed)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Allocation {
    /// Set for a job's current attempt. Any other counts only as what it is measured to use.
    pub class: Option<ClassId>,
    pub phase: Phase,
    pub(super) placed: Moment,
    /// When it entered its phase.
    pub(super) since: Moment,
    pub stopping: bool,
    /// Another leader may have seen it start, so its `started` may or may not be in the stream.
    pub adopted: bool,
    pub(super) usage: Option<AttemptUse>,
    pub growth: Growth,
    /// The seconds that its work so far would have taken with CPUs to spare.
    pub(super) progress: f64,
    /// How many times as long its work takes now.
    pub(super) slowdown: f64,
}

/// Names a job's allocation until the job has been assigned. Assignments count from 1.
pub(super) fn provisional(seq: Seq) -> AttemptId {
    AttemptId(seq, 0)
}

impl Allocation {
    pub(super) fn new(now: Moment, class: Option<ClassId>, phase: Phase) -> Self {
        Self {
            class,
            phase,
            placed: now,
            since: now,
            stopping: false,
            adopted: phase.has_started(),
            usage: None,
            growth: Growth::default(),
            progress: 0.0,
            slowdown: 1.0,
        }
    }

    /// Seconds that it had run when its node last told.
    pub(crate) fn measured_age(&self) -> f64 {
        self.usage.map_or(0.0, |used| used.age)
    }

    /// What it had used by then.
    pub(crate) fn used(&self) -> Option<Usage> {
        (self.usage).map(|used| Usage::new(used.age, used.cpu_seconds, Size(used.peak_memory)))
    }

    /// Seconds that it has run.
    pub(super) fn age(&self, now: Moment) -> f64 {
        let measured = self.measured_age();
        match self.phase.has_started() {
            true => now.since(self.since).as_secs_f64().max(measured),
            false => 0.0,
        }
    }

    /// Its node has measured it, yet its program has not started: a mount hangs, say.
    pub(super) fn hangs(&self) -> bool {
        !self.phase.has_started() && self.usage.is_some_and(|used| used.now.memory == 0)
    }

    /// What it counts as while it runs: its class's forecast, corrected by its own measurements.
    pub(super) fn charge(&self, forecast: &Forecast, machine: Machine) -> Demand {
        use Resource::{Cpu, Disk, Memory};
        let (mut demand, floor) = (forecast.demand, forecast.floor);
        let Some(used) = self.usage else {
            return demand;
        };
        let weight = used.age / (used.age + OWN_CPU_AGE);
        // A burst that is over, as at a start, must not keep a CPU from other jobs.
        let own = used.now.cpus.min((used.now.cpus + used.mean_cpus) / 2.0);
        let cpus = demand.cpus() * (1.0 - weight) + own * weight;
        demand[Cpu].mean = cpus.max(floor[Cpu]).min(machine.gauge.total.cpus);

        let known = demand[Memory].mean - demand.guessed;
        if let Some((plateau, late)) = self.growth.settled().zip(forecast.late_growth) {
            let own = (Amount::exactly(plateau) + late).at_least(floor[Memory]);
            if own.with_margin() <= demand[Memory].with_margin() {
                demand[Memory] = own;
            }
        }
        for resource in [Memory, Disk] {
            demand[resource] = demand[resource].at_least(used.now.get(resource));
        }
        demand.guessed = (demand[Memory].mean - known.max(used.now.memory as f64)).max(0.0);
        demand
    }
}
