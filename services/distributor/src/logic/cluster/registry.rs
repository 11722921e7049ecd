//! What is known of each node's name. It outlasts the node's incarnations.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_protocol::{
    Counts, Incarnation, LeaveReason, Left, NodeName, NodeState, Resource, StateChange, Timestamp,
};
use plimsoll_wire::{Offer, Resources};

use super::health::Health;
use crate::logic::{Drain, model::Constraints};

/// How long jobs wait for a node that has left, if it is the only one that suits them.
const REMEMBERED: Duration = Duration::from_secs(3600);
/// The same for a job that could not start on the other nodes.
const REMEMBERED_FOR_A_START: Duration = Duration::from_secs(60);
/// How long to wait for the roster to name a node whose events have aged out of their stream.
const ROSTER_PATIENCE: Duration = Duration::from_secs(15);
/// Reviews, one a second, in which the monitor answers and does not list a node, before it is given
/// up. A monitor that finds no event of a dead node can never say that it has left.
const UNLISTED_REVIEWS: u32 = 60;
/// After so many such reviews, the monitor has heard from every node that runs.
const FIRST_REVIEWS: u32 = 10;
/// The drain of an absent node is forgotten this long after its last event, or sooner if there are
/// more such nodes than this. A machine that is away for repair still comes back drained.
const DRAIN_KEPT: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_ABSENT_DRAINS: usize = 1000;
/// Forgetting a drain takes one write, and a user's new drain or cap waits behind those writes.
const FORGOTTEN_AT_ONCE: usize = 128;
/// Keeps a roster request within one message. Further nodes are restricted without being shown so.
const MAX_RESTRICTED_SHOWN: usize = 4096;
/// Added to a lease, for the kill itself and for clocks that run at different rates.
const LEASE_MARGIN: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
struct Registration {
    /// The stream sequence of its latest event.
    event_seq: u64,
    /// The time of its latest event. Without an event, when it was first found to be absent.
    last_heard: Option<Timestamp>,
    /// Whether the state bucket has a drain for it, or the lifting of one.
    has_stored_drain: bool,
    present: bool,
    offer: Offer,
    left: Option<Departure>,
    /// When it was last granted a lease.
    granted: Moment,
    /// Reviews since the roster last listed it, or it asked for a lease.
    unlisted: u32,
    health: Health,
}

#[derive(Debug)]
struct Departure {
    at: Moment,
    incarnation: Incarnation,
    left: Left,
}

impl Registration {
    /// Whether it has been seen to join or to leave.
    fn is_known(&self) -> bool {
        self.present || self.left.is_some()
    }

    fn was_present_within(&self, time: Duration, now: Moment) -> bool {
        self.present || (self.left.iter()).any(|departure| now.since(departure.at) < time)
    }
}

/// What to make of an attempt whose node is absent.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Absence {
    /// Until then the attempt must be taken to run.
    pub until: Moment,
    /// The node shut down in order, which costs its jobs nothing.
    pub shutdown: bool,
}

#[derive(Debug)]
pub(crate) struct Registry {
    all: BTreeMap<NodeName, Registration>,
    pools: Counts,
    /// When this leader took office. A predecessor may have granted leases until then.
    since: Moment,
    /// Those in which the monitor has answered.
    reviews: u32,
}

impl Registry {
    pub(super) fn new(now: Moment) -> Self {
        Self {
            all: BTreeMap::new(),
            pools: Counts::new(),
            since: now,
            reviews: 0,
        }
    }

    fn entry(&mut self, name: &NodeName) -> &mut Registration {
        self.all.entry(name.clone()).or_default()
    }

    pub(crate) fn contains(&self, name: &NodeName) -> bool {
        self.all.contains_key(name)
    }

    pub(super) fn present(&self) -> impl Iterator<Item = &NodeName> {
        self.all
            .iter()
            .filter(|(_, node)| node.present)
            .map(|(name, _)| name)
    }

    /// Returns whether the event is news, and not a repeat.
    pub(super) fn note_event(&mut self, name: &NodeName, seq: u64, time: Timestamp) -> bool {
        let node = self.entry(name);
        let is_news = seq > node.event_seq;
        if is_news {
            (node.event_seq, node.last_heard) = (seq, Some(time));
        }
        is_news
    }

    /// Notes that the roster lists a node. Returns whether that is to count as its `joined`.
    ///
    /// Events decide who is present. The roster stands in for a `joined` that has aged out, or that
    /// will not come again because it was this leader who gave the node up.
    pub(super) fn note_listed(&mut self, name: &NodeName, event_seq: u64) -> bool {
        let node = self.entry(name);
        node.unlisted = 0;
        let joins = !node.is_known() || !node.present && node.event_seq == event_seq;
        if joins {
            node.event_seq = node.event_seq.max(event_seq);
        }
        joins
    }

    pub(super) fn note_grant(&mut self, now: Moment, name: &NodeName) {
        let node = self.entry(name);
        (node.granted, node.unlisted) = (now, 0);
    }

    pub(super) fn note_capacity(&mut self, name: &NodeName, capacity: Resources) {
        self.entry(name).offer.capacity = capacity;
    }

    /// The counted resources that the whole cluster shares.
    pub(crate) fn pools(&self) -> &Counts {
        &self.pools
    }

    pub(super) fn set_pool(&mut self, resource: String, total: Option<u32>) {
        match total {
            Some(total) => self.pools.insert(resource, total),
            None => self.pools.remove(&resource),
        };
    }

    pub(super) fn join(&mut self, name: &NodeName, offer: &Offer) {
        let node = self.entry(name);
        (node.present, node.unlisted) = (true, 0);
        node.offer = offer.clone();
    }

    pub(super) fn leave(
        &mut self,
        at: Moment,
        name: &NodeName,
        incarnation: Incarnation,
        left: Left,
    ) {
        let node = self.entry(name);
        if left.reason != LeaveReason::Shutdown {
            node.health.note_drop_out(at);
        }
        node.present = false;
        node.left = Some(Departure {
            at,
            incarnation,
            left,
        });
    }

    /// `lease` is set for an exclusive attempt, which may run for that long after the last grant.
    pub(crate) fn absence(
        &self,
        now: Moment,
        name: &NodeName,
        incarnation: &Incarnation,
        lease: Option<Duration>,
    ) -> Absence {
        let node = self.all.get(name);
        let departure = node.and_then(|node| node.left.as_ref());
        let left = departure.filter(|d| d.incarnation == *incarnation);
        let shutdown = left.is_some_and(|d| d.left.reason == LeaveReason::Shutdown);
        let dead = shutdown || left.is_some_and(|d| d.left.jobs_stopped);

        let mut until = now;
        if let Some(lease) = lease.filter(|_| !dead) {
            let granted = node.map_or(Moment::ZERO, |node| node.granted);
            until = granted.max(self.since) + lease + LEASE_MARGIN;
        }
        if !node.is_some_and(Registration::is_known) {
            until = until.max(now + ROSTER_PATIENCE);
        }
        Absence { until, shutdown }
    }

    /// Whether a node's absence means anything. If no event of it is left, only a monitor can tell.
    pub(crate) fn can_tell_of(&self, name: &NodeName) -> bool {
        self.reviews >= FIRST_REVIEWS || self.all.get(name).is_some_and(Registration::is_known)
    }

    /// Counts a review against each present node. Returns those that have been unlisted too long.
    pub(super) fn count_unlisted(&mut self) -> Vec<NodeName> {
        self.reviews = self.reviews.saturating_add(1);
        let present = self.all.iter_mut().filter(|(_, node)| node.present);
        let overdue = present.filter_map(|(name, node)| {
            node.unlisted += 1;
            (node.unlisted >= UNLISTED_REVIEWS).then(|| name.clone())
        });
        overdue.collect()
    }

    pub(super) fn forget_absent(&mut self, now: Moment) {
        self.all
            .retain(|_, node| node.has_stored_drain || node.was_present_within(REMEMBERED, now));
    }

    pub(super) fn set_drain(&mut self, name: &NodeName, drain: Option<Drain>) {
        let node = self.entry(name);
        (node.health.drain, node.has_stored_drain) = (drain, true);
    }

    pub(super) fn forget_drain(&mut self, name: &NodeName) {
        let node = self.entry(name);
        (node.health.drain, node.has_stored_drain) = (None, false);
    }

    /// Whether the roster may yet name a node of which no event is left.
    fn is_starting(&self, now: Moment) -> bool {
        now.since(self.since) < ROSTER_PATIENCE
    }

    /// Some absent nodes whose drains are to be forgotten, the longest gone first.
    pub(super) fn stale_drains(&mut self, now: Moment, wall: Timestamp) -> Vec<NodeName> {
        if self.is_starting(now) {
            return Vec::new();
        }
        let absent = self
            .all
            .iter_mut()
            .filter(|(_, node)| node.has_stored_drain && !node.present);
        let mut absent: Vec<_> = absent
            .map(|(name, node)| (*node.last_heard.get_or_insert(wall), name, &*node))
            .collect();
        absent.sort_by_key(|(heard, ..)| *heard);
        let excess = absent.len().saturating_sub(MAX_ABSENT_DRAINS);
        let stale = absent
            .into_iter()
            .enumerate()
            .filter(|(index, (heard, _, node))| {
                *index < excess
                    || wall.since(*heard) > DRAIN_KEPT && !node.was_present_within(REMEMBERED, now)
            });
        stale
            .take(FORGOTTEN_AT_ONCE)
            .map(|(_, (_, name, _))| name.clone())
            .collect()
    }

    pub(crate) fn drain(&self, name: &NodeName) -> Option<Drain> {
        self.all.get(name)?.health.drain
    }

    pub(super) fn is_flapping(&self, now: Moment, name: &NodeName) -> bool {
        (self.all.get(name)).is_some_and(|node| node.health.is_flapping(now))
    }

    /// Returns whether a rest began. The last usable node never rests: a poor one beats none.
    pub(super) fn rest(&mut self, now: Moment, name: &NodeName, reason: &'static str) -> bool {
        let stands_in = |(other, node): (&NodeName, &Registration)| {
            other != name && node.present && node.health.restriction(now).is_none()
        };
        self.all.iter().any(stands_in) && self.entry(name).health.rest(now, reason)
    }

    /// Whether a node drains or rests.
    pub(crate) fn restriction(&self, now: Moment, name: &NodeName) -> Option<NodeState> {
        let (state, _) = self.all.get(name)?.health.restriction(now)?;
        Some(state)
    }

    /// The nodes that drain or rest, among those that are or may be present.
    pub(super) fn restricted(&self, now: Moment) -> BTreeMap<NodeName, StateChange> {
        let present = self.all.iter().filter(|(_, node)| node.present);
        let unknown = self
            .all
            .iter()
            .take_while(|_| self.is_starting(now))
            .filter(|(_, node)| !node.is_known());
        let restricted = present.chain(unknown).filter_map(|(name, node)| {
            let (state, reason) = node.health.restriction(now)?;
            Some((name.clone(), StateChange::new(state, reason.into())))
        });
        restricted.take(MAX_RESTRICTED_SHOWN).collect()
    }

    /// Whether a node that suits a job is present, or left so recently that it may return.
    pub(crate) fn any_lately(&self, now: Moment, constraints: &Constraints) -> bool {
        let time = match constraints.avoid_nodes() {
            true => REMEMBERED_FOR_A_START,
            false => REMEMBERED,
        };
        self.all.iter().any(|(name, node)| {
            node.was_present_within(time, now)
                && constraints
                    .check_outline(name, &node.offer, &self.pools, &node.offer.capacity)
                    .is_ok()
        })
    }

    /// The most of a resource that any known node of the right sort has.
    pub(crate) fn largest(&self, constraints: &Constraints, resource: Resource) -> u64 {
        let offers = self.all.values().map(|node| &node.offer);
        let suitable = offers.filter(|offer| constraints.check_offer(offer, &self.pools).is_ok());
        let capacities = suitable.map(|offer| offer.capacity.get(resource) as u64);
        capacities.max().unwrap_or(0)
    }
}
