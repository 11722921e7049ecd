//! May this job go to this node? [`Candidate::check`] is the only answer.
//!
//! Placing a job, moving one, recalling one from a backlog and explaining a wait all ask it.

use std::{cell::OnceCell, fmt};

use plimsoll_protocol::{NodeName, NodeState, Resource};
use plimsoll_wire::{ClassId, PoolId, Seq};

use super::{Facts, Scheduler, node::Node, rank::Rank, turns, urgent_window};
use crate::logic::model::{Avoided, ClassKey, Closed, Forecast, Machine, QUICK, Unsuitable};

/// Why a node does not take a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Refusal {
    /// It never will, however empty it gets.
    Unsuitable(Unsuitable),
    Closed(Closed),
    BackOff,
    Avoided,
    Trial,
    Reserved,
    /// These four mean that only room is lacking.
    Short(Resource),
    Counted,
    MaxJobs,
    /// It has no free worker for the job, and waiting for a busy one beats starting another.
    Workers,
}

/// What a node has for a warm job, the best first. It outweighs how full the node is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Warmth {
    /// An idle worker, or the job needs none.
    Ready,
    Starting,
    Cold,
}

/// How well a node suits a job. The lower is the better.
pub(super) type Score = (Warmth, f64);

/// One job, and one node that it might go to.
pub(super) struct Candidate<'a, F> {
    scheduler: &'a Scheduler,
    facts: &'a F,
    class: ClassId,
    key: &'a ClassKey,
    rank: Rank,
    name: &'a NodeName,
    pub node: &'a Node,
    pub machine: Machine<'a>,
    forecast: OnceCell<Forecast>,
}

impl<'a, F: Facts> Candidate<'a, F> {
    pub(super) fn new(
        scheduler: &'a Scheduler,
        facts: &'a F,
        class: ClassId,
        seq: Seq,
        name: &'a NodeName,
    ) -> Self {
        let key = scheduler.queue.key(class).expect("a job's class exists");
        Self {
            scheduler,
            facts,
            class,
            key,
            rank: turns::rank_of(scheduler, key, seq),
            name,
            node: &scheduler.nodes[name],
            machine: facts.machine(name),
            forecast: OnceCell::new(),
        }
    }

    /// The first check that fails, or else how well the node suits the job.
    pub(super) fn check(&self) -> Result<Score, Refusal> {
        let checks = [
            Self::meets_constraints,
            Self::is_open,
            Self::does_not_back_off,
            Self::is_not_avoided,
            Self::holds_no_trial,
            Self::respects_reservation,
            Self::is_below_max_jobs,
            Self::has_counted_resources,
            Self::has_room,
            Self::has_worker,
        ];
        checks.iter().try_for_each(|check| check(self))?;
        let fullness = self.node.room().score_with(&self.forecast().demand);
        Ok((self.warmth(), fullness))
    }

    pub(super) fn warmth(&self) -> Warmth {
        let Some(pool) = self.key.served_by() else {
            return Warmth::Ready;
        };
        let crew = self.scheduler.pools.crew(pool, self.name);
        match self.node.slots_of(pool) {
            busy if busy < crew.ready => Warmth::Ready,
            busy if busy < crew.all => Warmth::Starting,
            _ => Warmth::Cold,
        }
    }

    pub(super) fn forecast(&self) -> &Forecast {
        (self.forecast).get_or_init(|| self.facts.forecast(self.key, self.machine))
    }

    fn meets_constraints(&self) -> Result<(), Refusal> {
        (self.key.constraints.check(self.name, self.machine)).map_err(Refusal::Unsuitable)
    }

    fn is_open(&self) -> Result<(), Refusal> {
        let urgent = self.key.urgent;
        let has_window = || self.node.unstarted(true) < urgent_window(self.facts, self.name);
        if self.scheduler.open.get(self.name, urgent).is_some() && (!urgent || has_window()) {
            return Ok(());
        }
        // If nothing else is wrong with it, its window is full.
        Err(Refusal::Closed(
            self.facts.closed(self.name).unwrap_or(Closed::Busy),
        ))
    }

    /// A node on which a kind has been failing gets one such job at a time, until one has lasted.
    fn does_not_back_off(&self) -> Result<(), Refusal> {
        let Some(until) = self.facts.backs_off_until(&self.key.kind.name, self.name) else {
            return Ok(());
        };
        let now = self.facts.now();
        let trials = self
            .node
            .iter()
            .filter(|(_, one)| one.class == Some(self.class));
        let oldest = trials.map(|(_, one)| one.age(now)).reduce(f64::max);
        require(
            oldest.map_or(now >= until, |oldest| oldest >= QUICK),
            Refusal::BackOff,
        )
    }

    fn is_not_avoided(&self) -> Result<(), Refusal> {
        let allows = |it: &Avoided| it.node != *self.name || it.until <= self.facts.now();
        require(self.key.avoided.iter().all(allows), Refusal::Avoided)
    }

    fn holds_no_trial(&self) -> Result<(), Refusal> {
        require(!self.node.holds_trial(), Refusal::Trial)
    }

    fn respects_reservation(&self) -> Result<(), Refusal> {
        let Scheduler {
            reservations,
            queue,
            ..
        } = self.scheduler;
        let reservation = reservations.ahead_of(self.name, self.rank, queue);
        let wanted = &self.key.constraints.resources;
        let is_rival = |key: &ClassKey| {
            let mut own = wanted
                .keys()
                .filter(|name| self.machine.offer.resources.contains_key(*name));
            own.any(|name| key.constraints.resources.contains_key(name))
        };
        let may_pass = reservation.is_none_or(|r| {
            !queue.key(r.class).is_some_and(is_rival)
                && r.lets_pass(self.node, self.machine, self.forecast())
        });
        require(may_pass, Refusal::Reserved)
    }

    fn is_below_max_jobs(&self) -> Result<(), Refusal> {
        let max_jobs = self.machine.offer.max_jobs;
        require(
            max_jobs.is_none_or(|max| self.node.room().jobs() < max),
            Refusal::MaxJobs,
        )
    }

    /// The agent gives out the units, and takes back those of an idle worker. For a primer it takes
    /// back none that are pinned.
    fn has_counted_resources(&self) -> Result<(), Refusal> {
        let is_left = |(name, wanted): (&String, &u32)| {
            let held_in = |pool: Option<PoolId>| {
                let held = self.node.slots().filter_map(|(class, slots)| {
                    let key = self.scheduler.queue.key(class)?;
                    let each = key.constraints.resources.get(name)?;
                    (pool.is_none() || pool == key.served_by())
                        .then(|| u64::from(slots) * u64::from(*each))
                });
                held.sum::<u64>()
            };
            let mut held = held_in(None);
            if self.key.only_primes() {
                let idle = self.node.pools().iter().filter_map(|listed| {
                    let pinned = u64::from(*listed.pinned.get(name)?);
                    Some(pinned.saturating_sub(held_in(Some(listed.pool))))
                });
                held += idle.sum::<u64>();
            }
            let offered = self.machine.offer.resources.get(name);
            offered.is_none_or(|all| held + u64::from(*wanted) <= u64::from(*all))
        };
        require(
            self.key.constraints.resources.iter().all(is_left),
            Refusal::Counted,
        )
    }

    fn has_room(&self) -> Result<(), Refusal> {
        let (room, job) = (self.node.room(), self.forecast());
        let of_kind = || self.scheduler.slots_of_kind(self.name, &self.key.kind);
        let is_unknown = job.seconds.is_none() && job.demand.guessed > 0.0;
        let fit = if self.key.is_probe() {
            // A deploy does not wait for a batch job to end.
            let short = room.fit(&job.demand).err();
            short.filter(|r| *r != Resource::Cpu).map_or(Ok(()), Err)
        } else if self.key.is_primer() && !room.has_free_memory(&job.demand) {
            Err(Resource::Memory)
        } else if job.urgent && !self.rank.is_urgent() {
            room.fit_beside_urgent(&job.demand)
        } else if job.urgent {
            room.fit_urgent(&job.demand, of_kind)
        } else {
            match room.fit(&job.demand) {
                Err(_) if is_unknown && of_kind() == 0 => room.fit_first(&job.demand),
                fit => fit,
            }
        };
        fit.map_err(Refusal::Short)
    }

    fn has_worker(&self) -> Result<(), Refusal> {
        let Scheduler { pools, queue, .. } = self.scheduler;
        let (now, queued) = (self.facts.now(), || queue.waiting_in(self.class));
        require(
            self.warmth() != Warmth::Cold
                || pools.is_start_worthwhile(now, self.forecast(), queued()),
            Refusal::Workers,
        )
    }
}

fn require(condition: bool, otherwise: Refusal) -> Result<(), Refusal> {
    condition.then_some(()).ok_or(otherwise)
}

/// Follows "the node is".
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsuitable(_) => f.write_str("unsuitable"),
            Self::Short(Resource::Cpu) => f.write_str("short of CPU"),
            Self::Short(resource) => write!(f, "short of {resource}"),
            Self::Closed(Closed::Short(resource)) => Self::Short(*resource).fmt(f),
            Self::Closed(Closed::Busy) => f.write_str("busy with jobs that are ahead of it"),
            Self::Closed(Closed::Restricted(state)) => NodeState::fmt(state, f),
            Self::Closed(Closed::Silent) => f.write_str("not answering"),
            Self::BackOff => f.write_str("failing this kind at once, and tried only now and then"),
            Self::Avoided => f.write_str("where it has just failed"),
            Self::Trial => f.write_str("finding out whether a job that it runs kills nodes"),
            Self::Reserved => f.write_str("reserved for a job that is ahead of it"),
            Self::Counted => f.write_str("short of the counted resources that it asks for"),
            Self::MaxJobs => f.write_str("at --max-jobs"),
            Self::Workers => {
                f.write_str("without a free worker, and a busy one will be free sooner")
            }
        }
    }
}
