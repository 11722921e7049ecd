//! Holding room for a job that smaller ones keep passing.
//!
//! On the chosen node, later jobs start only if they will not delay it: they are expected to end
//! before the jobs in its way do, or they are so small that it fits beside them all.

use std::time::Duration;

use plimsoll_flow::Moment;
use plimsoll_protocol::NodeName;
use plimsoll_wire::ClassId;

use super::{Demand, demand::charge, queue::Rank, room::RESOURCES};
use crate::logic::{Distributor, estimator::Forecast, nodes::Node};

/// How long jobs of the same priority may pass one. Those of a lower priority may not.
const PASSING_TIME: Duration = Duration::from_secs(3);
/// Only the first few classes that did not fit are watched. The others' turn comes.
const CLASSES_WATCHED: usize = 4;
/// Room is held on at most one node in this many, and on one in any case.
const NODES_PER_HOLD: usize = 4;
/// What passing jobs may take, together, of a resource that the held job waits for.
const SMALL_SHARE: f64 = 0.05;
/// A job must be this many times shorter than the wait to slip in, since durations vary.
const SAFETY: f64 = 1.5;

#[derive(Debug)]
pub(in crate::logic) struct Hold {
    lane: ClassId,
    since: Moment,
    /// The held job's.
    demand: Demand,
    /// That of the jobs that were placed here since.
    passers: Demand,
    /// Seconds until the first of the jobs in the way is expected to end.
    wait: f64,
}

impl Hold {
    pub(super) fn add_passer(&mut self, job: &Demand) {
        self.passers = self.passers + *job;
    }
}

impl Distributor {
    /// Starts the clock for the refused classes that could have used the node.
    pub(super) fn note_passing(
        &mut self,
        name: &NodeName,
        passer: Rank,
        refused: &[(Rank, ClassId)],
    ) {
        let Some(node) = self.nodes.present.get(name) else {
            return;
        };
        let mut watched = 0;
        for (rank, lane) in refused.iter().take(super::REFUSALS_BEFORE_NARROWING) {
            let Some(class) = self.queue.class_mut(*lane) else {
                continue;
            };
            if watched < CLASSES_WATCHED
                && class.key.suits(name, &node.offer.labels, &node.gauge.total)
            {
                watched += 1;
                let at = if rank.priority < passer.priority {
                    self.now
                } else {
                    self.now + PASSING_TIME
                };
                class.starves_at = Some(class.starves_at.map_or(at, |earlier| earlier.min(at)));
            }
        }
    }

    pub(super) fn hold_room_if_starved(&mut self, lane: ClassId) {
        let Some(class) = self.queue.class_mut(lane) else {
            return;
        };
        if class.starves_at.is_none_or(|at| self.now < at) {
            return;
        }
        let (key, held_on) = (class.key.clone(), class.held_on.clone());
        let present = &self.nodes.present;
        let hold_of = |name: &NodeName| present.get(name).and_then(|node| node.hold.as_ref());
        if held_on
            .as_ref()
            .and_then(hold_of)
            .is_some_and(|hold| hold.lane == lane)
        {
            return;
        }
        self.queue.holds.retain(|name| hold_of(name).is_some());
        // Holds for later jobs do not count against this one, and may be taken over.
        let rank = self.queue.rank(lane);
        let is_earlier = |hold: &Hold| {
            self.queue
                .rank(hold.lane)
                .is_some_and(|other| Some(other) < rank)
        };
        let earlier = self
            .queue
            .holds
            .iter()
            .filter_map(hold_of)
            .filter(|hold| is_earlier(hold));
        if earlier.count() >= present.len().div_ceil(NODES_PER_HOLD) {
            return;
        }
        // A few nodes are compared, and the next hold begins with the ones after them.
        let start = self.queue.next_to_hold.clone();
        let later = start
            .iter()
            .flat_map(|start| present.range::<NodeName, _>(start..));
        let before = present
            .iter()
            .take_while(|(name, _)| start.as_ref().is_none_or(|start| *name < start));
        let mut usable = later.chain(before).filter(|(name, node)| {
            key.suits(name, &node.offer.labels, &node.gauge.total)
                && self.nodes.restriction(name, self.now).is_none()
                && !node.hold.as_ref().is_some_and(is_earlier)
        });
        let compared = usable.by_ref().take(super::NODES_COMPARED);
        let waits = compared.map(|(name, node)| (self.longest_wait(node), name));
        let best = waits.min_by(|a, b| a.0.total_cmp(&b.0));
        let name = best.map(|(_, name)| name.clone());
        self.queue.next_to_hold = usable.next().map(|(name, _)| name.clone());
        let Some(name) = name else {
            // It looks again only once another job has passed it.
            return self.release_hold(lane);
        };
        if let Some((class, node)) = self
            .queue
            .class_mut(lane)
            .zip(self.nodes.present.get_mut(&name))
        {
            let (demand, passers) = Default::default();
            node.hold = Some(Hold {
                lane,
                since: self.now,
                demand,
                passers,
                wait: 0.0,
            });
            class.held_on = Some(name.clone());
        }
        self.queue.holds.insert(name.clone());
        self.review_hold(&name);
    }

    /// Seconds until a node is expected to be empty. A job of unknown length lasts as long again.
    fn longest_wait(&self, node: &Node) -> f64 {
        let remaining = node.tenants.iter().map(|(_, tenant)| {
            let age = tenant.age(self.now);
            let seconds = tenant
                .lane
                .and_then(|lane| self.forecast(lane, node).seconds);
            seconds
                .filter(|seconds| *seconds > age)
                .map_or(age, |seconds| seconds - age)
        });
        remaining.fold(0.0, f64::max)
    }

    /// The class has placed a job, and so starves no more.
    pub(super) fn release_hold(&mut self, lane: ClassId) {
        let Some(class) = self.queue.class_mut(lane) else {
            return;
        };
        class.starves_at = None;
        let Some(name) = class.held_on.take() else {
            return;
        };
        if let Some(node) = self.nodes.present.get_mut(&name) {
            node.hold.take_if(|hold| hold.lane == lane);
        }
    }

    /// Brings a node's hold up to date with its room, or drops it if it is of no use any more.
    pub(super) fn review_hold(&mut self, name: &NodeName) {
        let Some(node) = self.nodes.present.get(name) else {
            return;
        };
        let Some(&Hold { lane, since, .. }) = node.hold.as_ref() else {
            return;
        };
        let useful =
            self.queue.rank(lane).is_some() && self.nodes.restriction(name, self.now).is_none();
        let demand = self.forecast(lane, node).demand;
        let scarce = node.room.shortage(&demand);

        let mut passers = Demand::default();
        let mut wait: Option<f64> = None;
        for (_, tenant) in node.tenants.iter() {
            let forecast = tenant
                .lane
                .map(|lane| self.forecast(lane, node))
                .unwrap_or_default();
            let charge = charge(tenant, &forecast, node);
            if tenant.placed >= since {
                passers = passers + charge;
            } else if scarce.is_some_and(|r| charge.get(r) > SMALL_SHARE * node.room.limit.get(r)) {
                let age = tenant.age(self.now);
                // One that has outlasted its forecast is unlikely to end in the very next moment.
                let remaining = (forecast.seconds.unwrap_or(0.0) - age).max(age / 10.0);
                wait = Some(wait.map_or(remaining, |wait| wait.min(remaining)));
            }
        }
        let hold = useful.then(|| Hold {
            lane,
            since,
            demand,
            passers,
            wait: wait.unwrap_or(0.0),
        });
        if let Some(node) = self.nodes.present.get_mut(name) {
            node.hold = hold;
        }
    }

    /// Whether the node's hold, if it has one, lets a job of this rank start.
    pub(super) fn may_pass_hold(&self, node: &Node, rank: Rank, job: &Forecast) -> bool {
        let Some(hold) = &node.hold else { return true };
        if self.queue.rank(hold.lane).is_none_or(|held| rank <= held) {
            return true;
        }
        let ends_in_time = job
            .seconds
            .is_some_and(|seconds| seconds * SAFETY < hold.wait);
        let passers = hold.passers + job.demand;
        let beside = Demand::exactly(node.gauge.foreign) + passers + hold.demand;
        let all = node.room.demand + job.demand + hold.demand;
        let small = RESOURCES.into_iter().all(|resource| {
            let limit = node.room.limit.get(resource);
            all.get(resource) <= limit || passers.get(resource) <= SMALL_SHARE * limit
        });
        ends_in_time
            || small && node.offer.max_jobs.is_none() && node.room.exceeded_by(&beside).is_none()
    }
}
