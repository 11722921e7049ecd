//! How full a node is expected to get, and whether one more job fits.

use std::collections::BTreeMap;

use plimsoll_protocol::{NodeName, Resource};
use plimsoll_wire::{ClassId, Resources};

use super::{
    ClassKey,
    demand::{Demand, charge},
};
use crate::logic::{Distributor, estimator::Forecast, nodes::Node};

/// Nodes are filled to this many times their CPUs, so that a job's idle moments are used.
const CPU_FILL: f64 = 1.25;
/// A small node gets nearly one CPU more, or a little other load would leave a whole CPU idle.
const SPARE_CPU: f64 = 0.9;
/// Spreads jobs that need next to nothing, which would otherwise all follow the noise in the load.
const CROWDING: f64 = 0.05;
/// What is taken off all guesses on a node for its first attempt of an unknown kind.
const FIRST_DISCOUNT: f64 = 0.5;

/// How many CPUs' worth of work a node is given.
pub(in crate::logic) fn cpu_limit(cpus: f64) -> f64 {
    (CPU_FILL * cpus).max(cpus + SPARE_CPU * cpus.min(1.0))
}

pub(super) const RESOURCES: [Resource; 3] = [Resource::Memory, Resource::Disk, Resource::Cpu];

/// A node's score in thousandths, by which the open nodes are ordered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::logic) struct Fullness(u32);

impl Fullness {
    pub(super) fn is_mostly_empty(self) -> bool {
        self.0 < 500
    }
}

/// Why a job does not fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Full {
    Short(Resource),
    MaxJobs,
}

#[derive(Debug, Default)]
pub(in crate::logic) struct Room {
    /// Of its slots, and of the load that is not ours.
    pub(super) demand: Demand,
    /// The part of that which is not ours.
    foreign_cpus: f64,
    /// How far it may be filled.
    pub(super) limit: Resources,
    /// How far the margin on top of that may reach: to where jobs would be evicted.
    ceiling: Resources,
    max_jobs: Option<u32>,
    /// Slots, and attempts that are on their way out.
    pub(super) jobs: u32,
    /// What the window counts.
    pub(super) unstarted: usize,
    /// The tenants of each lane.
    pub(super) held: BTreeMap<ClassId, u32>,
    /// Its key among the open nodes.
    pub(super) listed: Option<Fullness>,
}

impl Room {
    fn score(&self, demand: &Demand) -> f64 {
        let share = |r: Resource| demand.get(r) / self.limit.get(r).max(f64::MIN_POSITIVE);
        let crowding = CROWDING * f64::from(self.jobs) / self.limit.cpus.max(1.0);
        RESOURCES.into_iter().map(share).fold(0.0, f64::max) + crowding
    }

    pub(super) fn fullness(&self) -> Fullness {
        // An idle node takes any job, however much of it others use.
        let score = self
            .score(&self.demand)
            .min(if self.jobs == 0 { 0.499 } else { f64::MAX });
        Fullness((score * 1000.0) as u32)
    }

    /// The resource that `demand` alone would overfill.
    pub(super) fn exceeded_by(&self, demand: &Demand) -> Option<Resource> {
        // Equal shares must add up to the whole in spite of rounding.
        let over = |amount: f64, limit: f64| amount > limit * (1.0 + 1e-6);
        RESOURCES.into_iter().find(|&r| {
            let amount = demand.amount(r);
            over(amount.mean, self.limit.get(r)) || over(amount.with_margin(), self.ceiling.get(r))
        })
    }

    /// The resource that one more job would overfill.
    pub(super) fn shortage(&self, job: &Demand) -> Option<Resource> {
        self.exceeded_by(&(self.demand + *job))
    }

    /// How full the node would be with the job. An idle node takes one job, whatever the estimate.
    pub(super) fn fit(&self, job: &Demand) -> Result<f64, Full> {
        if self.max_jobs.is_some_and(|max| self.jobs >= max) {
            return Err(Full::MaxJobs);
        }
        // Others' work gives way to ours as ours does to it, so it cannot take the last CPU.
        let own_cpus = self.demand.cpus - self.foreign_cpus + job.cpus.min(1.0);
        match self.shortage(job) {
            Some(Resource::Cpu) if own_cpus <= CPU_FILL.min(self.limit.cpus) => {
                Ok(self.score(&(self.demand + *job)))
            }
            Some(resource) if self.jobs > 0 => Err(Full::Short(resource)),
            _ => Ok(self.score(&(self.demand + *job))),
        }
    }

    pub(super) fn add_slot(&mut self, job: &Demand) {
        self.demand = self.demand + *job;
        self.jobs += 1;
    }

    pub(super) fn add_unstarted(&mut self, lane: ClassId) {
        self.unstarted += 1;
        *self.held.entry(lane).or_default() += 1;
    }
}

/// One lane's tenants on one node.
#[derive(Debug)]
struct Tally {
    forecast: Forecast,
    held: u32,
    started: u32,
}

impl Distributor {
    /// As [`Room::fit`], but a node's first attempt of an unknown kind is let in more readily.
    ///
    /// Otherwise one unknown kind's guesses would keep every other from being found out. That
    /// several kinds all take what was guessed for them is unlikely.
    pub(super) fn fit(&self, node: &Node, key: &ClassKey, job: &Forecast) -> Result<f64, Full> {
        let (room, fit) = (&node.room, node.room.fit(&job.demand));
        let is_akin = |lane: &ClassId| self.queue.key(*lane).is_some_and(|k| k.kind == key.kind);
        let is_unknown = job.seconds.is_none() && job.demand.guessed > 0.0;
        if fit.is_ok() || !is_unknown || room.held.keys().any(is_akin) {
            return fit;
        }
        let mut discounted = job.demand;
        discounted.memory.mean -= FIRST_DISCOUNT * (room.demand.guessed + job.demand.guessed);
        room.fit(&discounted)
            .map(|_| room.score(&(room.demand + job.demand)))
    }

    /// Works out a node's room afresh, and gives up the slots that no job is there to use.
    pub(super) fn measure_room(&mut self, name: &NodeName) {
        let Some(node) = self.nodes.present.get(name) else {
            return;
        };
        let (total, marks) = (node.gauge.total, node.offer.watermarks);
        let up_to = |mark: f64| Resources {
            cpus: cpu_limit(total.cpus),
            memory: (total.memory as f64 * mark) as u64,
            disk: (total.disk as f64 * mark) as u64,
        };
        let mut room = Room {
            demand: Demand::exactly(node.gauge.foreign),
            foreign_cpus: node.gauge.foreign.cpus,
            limit: up_to(marks.pause),
            ceiling: up_to(marks.overload),
            max_jobs: node.offer.max_jobs,
            listed: node.room.listed,
            ..Room::default()
        };

        let mut lanes: BTreeMap<ClassId, Tally> = BTreeMap::new();
        for (_, tenant) in node.tenants.iter() {
            // Its node has measured it, yet its program has not started: a mount hangs, say.
            let hangs =
                !tenant.phase.has_started() && tenant.usage.is_some_and(|u| u.now.memory == 0);
            room.unstarted += usize::from(!tenant.phase.has_started() && !hangs);
            let Some(lane) = tenant.lane else {
                room.add_slot(
                    &tenant
                        .usage
                        .map(|used| Demand::exactly(used.now))
                        .unwrap_or_default(),
                );
                continue;
            };
            let new = || Tally {
                forecast: self.forecast(lane, node),
                held: 0,
                started: 0,
            };
            let tally = lanes.entry(lane).or_insert_with(new);
            tally.held += 1;
            if hangs {
                tally.started += 1;
                room.add_slot(&Demand::default());
            } else if tenant.phase.has_started() {
                tally.started += 1;
                room.add_slot(&charge(tenant, &tally.forecast, node));
            }
        }
        let mut slots = BTreeMap::new();
        for (
            lane,
            Tally {
                forecast,
                held,
                started,
            },
        ) in lanes
        {
            let before = node.tenants.slots.get(&lane).copied().unwrap_or(0);
            let count = before.clamp(started.max(1), held);
            (started..count).for_each(|_| room.add_slot(&forecast.demand));
            slots.insert(lane, count);
            room.held.insert(lane, held);
        }

        if slots != room.held {
            self.queue.backlogged.insert(name.clone());
        }
        if let Some(node) = self.nodes.present.get_mut(name) {
            (node.room, node.tenants.slots) = (room, slots);
        }
        self.review_hold(name);
    }
}
