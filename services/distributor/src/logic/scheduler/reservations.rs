//! Reserving room for a job that smaller ones keep passing.
//!
//! On the chosen node, later jobs start only if they will not delay it: they are expected to end
//! before the jobs in its way do, or they are so small that it fits beside them all.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_protocol::NodeName;
use plimsoll_wire::ClassId;

use super::{Facts, NODES_COMPARED, node::Node, queue::Queue, rank::Rank};
use crate::logic::model::{Demand, Forecast, Machine, RESOURCES};

/// How long later jobs may pass one, unless it outranks them.
const PASSING_TIME: Duration = Duration::from_secs(3);
/// Room is reserved on at most one node in this many, and on one in any case.
const NODES_PER_RESERVATION: usize = 4;
/// What passing jobs may take, together, of a resource that the reserved job waits for.
const SMALL_SHARE: f64 = 0.05;
/// A job must be this many times shorter than the wait to pass, since durations vary.
const SAFETY: f64 = 1.5;

#[derive(Debug)]
pub(super) struct Reservation {
    pub class: ClassId,
    since: Moment,
    /// The demand of the job that the node is reserved for.
    demand: Demand,
    /// The demand of the jobs that were placed on the node after it was reserved.
    passers: Demand,
    /// Seconds until the first of the jobs in the way is expected to end.
    wait: f64,
    /// Whether ordinary jobs may pass. They take no CPU from an urgent job, only memory and disk.
    spares_ordinary: bool,
}

/// A class whose first job has been passed by later ones.
#[derive(Debug, Default)]
struct Passed {
    /// From then on it is owed a reservation.
    starves_at: Option<Moment>,
    node: Option<NodeName>,
}

#[derive(Debug, Default)]
pub(super) struct Reservations {
    by_node: BTreeMap<NodeName, Reservation>,
    passed: BTreeMap<ClassId, Passed>,
    /// A few nodes are compared for each reservation, and the next begins where that left off.
    next_node: Option<NodeName>,
}

impl Reservations {
    pub(super) fn nodes(&self) -> impl Iterator<Item = &NodeName> {
        self.by_node.keys()
    }

    pub(super) fn remove_node(&mut self, name: &NodeName) {
        self.by_node.remove(name);
    }

    /// A class that had no waiting job has one again, which nothing has passed yet.
    pub(super) fn restart_clock(&mut self, class: ClassId) {
        self.passed.entry(class).and_modify(|p| p.starves_at = None);
    }

    pub(super) fn forget_class(&mut self, class: ClassId) {
        self.passed.remove(&class);
    }

    /// A later job has been placed on a node that would suit the first of this class.
    pub(super) fn note_passed(&mut self, now: Moment, class: ClassId, rank: Rank, passer: Rank) {
        let at = match rank.outranks(passer) {
            true => now,
            false => now + PASSING_TIME,
        };
        let starves_at = &mut self.passed.entry(class).or_default().starves_at;
        *starves_at = Some(starves_at.map_or(at, |earlier| earlier.min(at)));
    }

    pub(super) fn add_passer(&mut self, name: &NodeName, job: &Demand) {
        if let Some(reservation) = self.by_node.get_mut(name) {
            reservation.passers = reservation.passers + *job;
        }
    }

    /// Ends a class's reservation, and its claim to one.
    pub(super) fn release(&mut self, class: ClassId) {
        let node = self.passed.remove(&class).and_then(|passed| passed.node);
        if let Some(name) = node.filter(|name| self.is_for(name, class)) {
            self.by_node.remove(&name);
        }
    }

    fn is_for(&self, name: &NodeName, class: ClassId) -> bool {
        self.by_node.get(name).is_some_and(|r| r.class == class)
    }

    /// Reserves the node that should be free soonest, if the class has been passed for long enough.
    pub(super) fn reserve_if_starved(
        &mut self,
        class: ClassId,
        queue: &Queue,
        nodes: &BTreeMap<NodeName, Node>,
        facts: &impl Facts,
    ) {
        let (now, passed) = (facts.now(), self.passed.get(&class));
        let starved = passed.filter(|p| p.starves_at.is_some_and(|at| at <= now));
        let unserved = starved.filter(|p| !p.node.iter().any(|name| self.is_for(name, class)));
        let (Some(_), Some(key)) = (unserved, queue.key(class)) else {
            return;
        };
        // Reservations for later jobs do not count against this one, and may be taken over.
        let rank = queue.rank(class);
        let is_earlier = |r: &Reservation| queue.rank(r.class).is_some_and(|r| Some(r) < rank);
        let earlier = self.by_node.values().filter(|r| is_earlier(r));
        if earlier.count() >= nodes.len().div_ceil(NODES_PER_RESERVATION) {
            return;
        }
        let start = self.next_node.take();
        let later = start
            .iter()
            .flat_map(|start| nodes.range::<NodeName, _>(start..));
        let before =
            (nodes.iter()).take_while(|(name, _)| start.as_ref().is_none_or(|s| *name < s));
        let mut usable = later.chain(before).filter(|(name, _)| {
            key.constraints.suit(name, facts.machine(name))
                && !facts.is_restricted(name)
                && !self.by_node.get(name).is_some_and(is_earlier)
        });
        let compared = usable.by_ref().take(NODES_COMPARED);
        let waits = compared.map(|(name, node)| (time_to_empty(name, node, queue, facts), name));
        let best = waits.min_by(|a, b| a.0.total_cmp(&b.0));
        self.next_node = usable.next().map(|(name, _)| name.clone());
        let Some((_, name)) = best else {
            // It looks again only once another job has passed it.
            return self.release(class);
        };
        self.reserve(now, class, name, key.urgent);
        self.review(name, &nodes[name], queue, facts);
    }

    /// Follow it with [`Self::review`].
    pub(super) fn reserve(
        &mut self,
        now: Moment,
        class: ClassId,
        name: &NodeName,
        spares_ordinary: bool,
    ) {
        let reservation = Reservation {
            class,
            since: now,
            demand: Demand::default(),
            passers: Demand::default(),
            wait: 0.0,
            spares_ordinary,
        };
        self.by_node.insert(name.clone(), reservation);
        self.passed.entry(class).or_default().node = Some(name.clone());
    }

    /// Brings a node's reservation up to date with its room, or drops it if it is of no use any more.
    pub(super) fn review(
        &mut self,
        name: &NodeName,
        node: &Node,
        queue: &Queue,
        facts: &impl Facts,
    ) {
        let Some(reservation) = self.by_node.get_mut(name) else {
            return;
        };
        if queue.rank(reservation.class).is_none() || facts.is_restricted(name) {
            return self.remove_node(name);
        }
        let (machine, room) = (facts.machine(name), node.room());
        let forecast = |class| super::forecast(queue, facts, class, machine);
        reservation.demand = forecast(reservation.class).demand;
        let scarce = room.shortage(&reservation.demand);

        reservation.passers = Demand::default();
        let mut wait: Option<f64> = None;
        for (_, allocation) in node.iter() {
            let forecast = allocation.class.map(forecast).unwrap_or_default();
            let charge = allocation.charge(&forecast, machine);
            if allocation.placed >= reservation.since {
                reservation.passers = reservation.passers + charge;
            } else if scarce.is_some_and(|r| charge[r].with_margin() > SMALL_SHARE * room.limit(r))
            {
                let age = allocation.age(facts.now());
                // One that has outlasted its forecast is unlikely to end in the very next moment.
                let remaining = (forecast.seconds.unwrap_or(0.0) - age).max(age / 10.0);
                wait = Some(wait.map_or(remaining, |wait| wait.min(remaining)));
            }
        }
        reservation.wait = wait.unwrap_or(0.0);
    }

    /// The node's reservation, if it is for a job that is ahead of this rank.
    pub(super) fn ahead_of(
        &self,
        name: &NodeName,
        rank: Rank,
        queue: &Queue,
    ) -> Option<&Reservation> {
        let is_ahead = |r: &&Reservation| queue.rank(r.class).is_some_and(|first| first < rank);
        self.by_node.get(name).filter(is_ahead)
    }
}

impl Reservation {
    /// Whether a later job can start on the node without delaying the one that it is reserved for.
    pub(super) fn lets_pass(&self, node: &Node, machine: Machine, job: &Forecast) -> bool {
        if self.spares_ordinary && !job.urgent {
            return true;
        }
        let ends_in_time = (job.seconds).is_some_and(|seconds| seconds * SAFETY < self.wait);
        let (room, passers) = (node.room(), self.passers + job.demand);
        let beside = Demand::exactly(machine.gauge.foreign) + passers + self.demand;
        let all = room.demand() + job.demand + self.demand;
        let small = RESOURCES.into_iter().all(|r| {
            all[r].with_margin() <= room.limit(r)
                || passers[r].with_margin() <= SMALL_SHARE * room.limit(r)
        });
        ends_in_time
            || small && machine.offer.max_jobs.is_none() && room.exceeded_by(&beside).is_none()
    }
}

/// Seconds until a node is expected to be empty. A job of unknown length lasts as long again.
fn time_to_empty(name: &NodeName, node: &Node, queue: &Queue, facts: &impl Facts) -> f64 {
    let seconds = |class| super::forecast(queue, facts, class, facts.machine(name)).seconds;
    let remaining = node.iter().map(|(_, allocation)| {
        let age = allocation.age(facts.now());
        let expected = allocation.class.and_then(seconds).filter(|all| *all > age);
        expected.map_or(age, |all| all - age)
    });
    remaining.fold(0.0, f64::max)
}
