//! How full a node is expected to get, and whether one more job fits.

use plimsoll_protocol::Resource;

use plimsoll_wire::Resources;

use crate::logic::model::{Amount, Demand, Forecast, Machine, PerResource, RESOURCES};

/// Nodes are filled to this many times their CPUs, so that a job's idle moments are used.
const CPU_FILL: f64 = 1.25;
/// A small node gets nearly one CPU more, or a little other load would leave a whole CPU idle.
const SPARE_CPU: f64 = 0.9;
/// Spreads jobs that need next to nothing, which would otherwise all follow the noise in the load.
const CROWDING: f64 = 0.05;
/// What is taken off all guesses on a node for its first attempt of an unknown kind.
const FIRST_DISCOUNT: f64 = 0.5;
/// While a kind's jobs on a node want fewer CPUs than this, its urgent ones are let in up to so many
/// times the limit on CPUs, so that one flooded service does not shut out the others.
const MODEST_CPUS: f64 = 0.25;
const MODEST_FILL: f64 = 4.0;

/// How much of a resource a node is given work for, up to a watermark.
pub(super) fn limit(machine: Machine, resource: Resource, watermark: f64) -> f64 {
    let total = machine.gauge.total.get(resource);
    match resource {
        Resource::Cpu => (CPU_FILL * total).max(total + SPARE_CPU * total.min(1.0)),
        _ => (total * watermark).trunc(),
    }
}

/// A node's score in thousandths, by which the open nodes are ordered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fullness(u32);

impl Fullness {
    pub(super) fn is_mostly_empty(self) -> bool {
        self.0 < 500
    }
}

#[derive(Debug, Default)]
pub(super) struct Room {
    /// Of its slots, and of the load that is not ours. Urgent jobs' CPUs are left out.
    demand: Demand,
    /// Of its urgent slots alone.
    urgent: Demand,
    /// What an urgent job has to fit beside: ordinary jobs count only as what they use now.
    firm: PerResource<f64>,
    /// The memory of idle workers that ordinary jobs must leave alone, and that primers must.
    held: f64,
    kept: f64,
    /// The part of that which is not ours.
    foreign_cpus: f64,
    /// How far it may be filled.
    limit: PerResource<f64>,
    /// How far the margin on top of that may reach: to where jobs would be evicted.
    ceiling: PerResource<f64>,

    /// Slots, and attempts that are on their way out.
    jobs: u32,
}

impl Room {
    /// The room of a node that runs none of our jobs.
    pub(super) fn of(machine: Machine) -> Self {
        let marks = machine.offer.watermarks;
        let up_to = |mark| PerResource::from_fn(|resource| limit(machine, resource, mark));
        Self {
            demand: Demand::exactly(machine.gauge.foreign),
            foreign_cpus: machine.gauge.foreign.cpus,
            limit: up_to(marks.pause),
            ceiling: up_to(marks.overload),
            firm: PerResource::from_fn(|resource| machine.gauge.foreign.get(resource)),
            ..Self::default()
        }
    }

    pub(super) fn demand(&self) -> Demand {
        self.demand
    }

    pub(super) fn limit(&self, resource: Resource) -> f64 {
        self.limit[resource]
    }

    fn score(&self, demand: &Demand) -> f64 {
        let mut demand = *demand;
        demand[Resource::Cpu].mean += self.urgent.cpus();
        let share = |r| demand[r].with_margin() / self.limit[r].max(f64::MIN_POSITIVE);
        let crowding = CROWDING * f64::from(self.jobs) / self.limit[Resource::Cpu].max(1.0);
        RESOURCES.into_iter().map(share).fold(0.0, f64::max) + crowding
    }

    pub(super) fn jobs(&self) -> u32 {
        self.jobs
    }

    /// How full the node would be with one more job.
    pub(super) fn score_with(&self, job: &Demand) -> f64 {
        self.score(&(self.demand + *job))
    }

    pub(super) fn fullness(&self) -> Fullness {
        // An idle node takes any job, however much of it others use.
        let most = if self.jobs == 0 { 0.499 } else { f64::MAX };
        Fullness((self.score(&self.demand).min(most) * 1000.0) as u32)
    }

    /// The resource that `demand` alone would overfill.
    pub(super) fn exceeded_by(&self, demand: &Demand) -> Option<Resource> {
        // Equal shares must add up to the whole in spite of rounding.
        let over = |amount: f64, limit: f64| amount > limit * (1.0 + 1e-6);
        RESOURCES.into_iter().find(|&r| {
            over(demand[r].mean, self.limit[r]) || over(demand[r].with_margin(), self.ceiling[r])
        })
    }

    /// Whether its jobs have turned out to need more than it has, as jobs of this urgency count.
    pub(super) fn is_overfull(&self, urgent: bool) -> bool {
        let demand = if urgent { &self.urgent } else { &self.demand };
        self.jobs > 1 && self.exceeded_by(demand).is_some()
    }

    /// The resource that one more job would overfill.
    pub(super) fn shortage(&self, job: &Demand) -> Option<Resource> {
        self.exceeded_by(&(self.demand + *job))
    }

    /// Names the resource that is short. An idle node takes one job, whatever the estimate.
    pub(super) fn fit(&self, job: &Demand) -> Result<(), Resource> {
        // The kernel shares CPUs between our work and other people's, so we always count on one.
        let own_cpus = self.demand.cpus() - self.foreign_cpus + job.cpus().min(1.0);
        let is_first_cpu = own_cpus <= CPU_FILL.min(self.limit[Resource::Cpu]);
        let known = self.demand.known(Resource::Memory) + job.known(Resource::Memory);
        if self.held > 0.0 && known + self.held > self.limit[Resource::Memory] {
            return Err(Resource::Memory);
        }
        match self.shortage(job) {
            Some(Resource::Cpu) if is_first_cpu => Ok(()),
            Some(resource) if self.jobs > 0 => Err(resource),
            _ => Ok(()),
        }
    }

    /// As [`Self::fit`], for the node's first attempt of an unknown kind, which is let in more readily.
    ///
    /// Otherwise one unknown kind's guesses would keep every other from being measured. That
    /// several kinds all take what was guessed for them is unlikely.
    pub(super) fn fit_first(&self, job: &Demand) -> Result<(), Resource> {
        self.fit(&discounted(job, &self.demand))
    }

    /// As [`Self::fit`], for an urgent job that no other is to give way to.
    pub(super) fn fit_beside_urgent(&self, job: &Demand) -> Result<(), Resource> {
        let mut job = *job;
        job[Resource::Cpu].mean += self.urgent.cpus();
        let short = self.shortage(&job).filter(|_| self.jobs > 0);
        short.map_or(Ok(()), Err)
    }

    /// By how much an urgent job would overfill memory or disk. No guess counts.
    pub(super) fn urgent_excess(&self, job: &Demand, resource: Resource) -> f64 {
        self.firm[resource] + job.known(resource) - self.limit[resource]
    }

    /// As [`Self::fit`], for an urgent job. `of_kind` counts the slots that its kind has here.
    pub(super) fn fit_urgent(
        &self,
        job: &Demand,
        of_kind: impl Fn() -> u32,
    ) -> Result<(), Resource> {
        let is_short = |r: &Resource| self.jobs > 0 && self.urgent_excess(job, *r) > 0.0;
        if let Some(resource) = Resources::SPACE.into_iter().find(is_short) {
            return Err(resource);
        }
        let short = self.exceeded_by(&(self.urgent + *job));
        let Some(resource) = short.filter(|_| self.urgent.cpus() > 0.0) else {
            return Ok(());
        };
        let mut with_job = match of_kind() {
            0 => self.urgent + discounted(job, &self.urgent),
            slots if f64::from(slots) * job.cpus() < MODEST_CPUS => self.urgent + *job,
            _ => return Err(resource),
        };
        with_job[Resource::Cpu].mean /= MODEST_FILL;
        self.exceeded_by(&with_job).map_or(Ok(()), Err)
    }

    /// Whether a worker that nobody waits for can start without displacing a job or a kept worker.
    pub(super) fn has_free_memory(&self, job: &Demand) -> bool {
        let known = self.demand.known(Resource::Memory) + job.known(Resource::Memory);
        known + self.kept <= self.limit[Resource::Memory]
    }

    /// Counts a slot. `used` is what its attempt was last measured to use.
    pub(super) fn add(&mut self, job: &Forecast, used: Option<Resources>) {
        let mut demand = job.demand;
        let measured = used.filter(|_| !job.urgent);
        for resource in Resources::SPACE {
            self.firm[resource] += measured.map_or(demand.known(resource), |m| m.get(resource));
        }
        if job.urgent {
            self.urgent = self.urgent + demand;
            demand[Resource::Cpu] = Amount::default();
        }
        self.demand = self.demand + demand;
        self.jobs += 1;
    }

    /// Counts the memory of idle workers that are held, and of those that are kept.
    pub(super) fn add_idle(&mut self, held: f64, kept: f64) {
        (self.held, self.kept) = (self.held + held, self.kept + kept);
    }
}

/// A job with the discount on its own guess, and on those of the jobs `beside` it.
fn discounted(job: &Demand, beside: &Demand) -> Demand {
    let (mut job, discount) = (*job, FIRST_DISCOUNT * (beside.guessed + job.guessed));
    job[Resource::Memory].mean -= discount;
    job.guessed -= discount;
    job
}
