//! The nodes: who is present, how each is doing, and the link to each.

mod health;
mod links;
mod node;
mod registry;
mod roster;
mod suspects;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use plimsoll_flow::{Control, Moment};
use plimsoll_protocol::{Incarnation, Left, NodeName, Resource, Timestamp};
use plimsoll_wire::{
    AttemptId, AttemptUse, Cause, Ended, Epoch, Gauge, LeaseGrant, Member, Offer, Order, Roster,
    Session,
};

use super::{
    Action, Actions, Drain,
    model::{Checked, Closed, Constraints, QUICK, ensure},
};
use links::Links;
use node::Node;
use registry::Registry;
use roster::RosterReader;
use suspects::{Finding, Suspects};

/// A new node is sent nothing until its `--max-jobs` and watermarks are known, or for this long.
const OFFER_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Cluster {
    epoch: Epoch,
    control: Control,
    present: BTreeMap<NodeName, Node>,
    /// Nodes that have changed since the last [`Self::take_changed`].
    changed: BTreeSet<NodeName>,
    registry: Registry,
    links: Links,
    roster: RosterReader,
    suspects: Suspects,
}

impl Cluster {
    pub(crate) fn new(now: Moment, epoch: Epoch, control: Control) -> Self {
        Self {
            epoch,
            control,
            present: BTreeMap::new(),
            changed: BTreeSet::new(),
            registry: Registry::new(now),
            links: Links::new(epoch),
            roster: RosterReader::default(),
            suspects: Suspects::default(),
        }
    }

    /// How many nodes are present.
    pub(crate) fn len(&self) -> usize {
        self.present.len()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &NodeName> {
        self.present.keys()
    }

    pub(crate) fn node(&self, name: &NodeName) -> Option<&Node> {
        self.present.get(name)
    }

    pub(crate) fn incarnation(&self, name: &NodeName) -> Option<&Incarnation> {
        self.node(name).map(Node::incarnation)
    }

    pub(crate) fn registry(&self) -> &Registry {
        &self.registry
    }

    pub(crate) fn links(&self) -> &Links {
        &self.links
    }

    pub(crate) fn links_mut(&mut self) -> &mut Links {
        &mut self.links
    }

    fn changing(&mut self, name: &NodeName) -> Option<&mut Node> {
        let node = self.present.get_mut(name)?;
        self.changed.insert(name.clone());
        Some(node)
    }

    pub(crate) fn take_changed(&mut self) -> impl Iterator<Item = NodeName> + use<> {
        (mem::take(&mut self.changed).into_iter()).chain(self.links.take_changed())
    }

    /// Why a node takes no job of any size now.
    pub(crate) fn closed(&self, now: Moment, name: &NodeName) -> Option<Closed> {
        let restriction = self.registry.restriction(now, name);
        match (restriction.map(Closed::Restricted)).or_else(|| self.node(name)?.closed(now)) {
            // Urgent jobs pass a shortage of CPUs, so that must not hide another reason.
            closed @ (None | Some(Closed::Short(Resource::Cpu))) => {
                self.links.closed(now, name).or(closed)
            }
            closed => closed,
        }
    }

    /// Whether a node that suits a job is present and not draining.
    pub(crate) fn any_present(&self, constraints: &Constraints) -> bool {
        self.present.iter().any(|(name, node)| {
            constraints.suit(name, node.machine(self.registry.pools()))
                && self.registry.drain(name).is_none()
        })
    }

    /// Returns whether the event is news, and not a repeat.
    pub(crate) fn note_event(&mut self, name: &NodeName, seq: u64, time: Timestamp) -> bool {
        self.registry.note_event(name, seq, time)
    }

    /// Returns whether the node has to rest at once, because it keeps dropping out.
    pub(crate) fn join(
        &mut self,
        now: Moment,
        name: &NodeName,
        incarnation: Incarnation,
        offer: Offer,
    ) -> bool {
        debug_assert!(self.node(name).is_none(), "{name} joins without leaving");
        self.registry.join(name, &offer);
        self.links
            .open(name, incarnation.clone(), now + OFFER_PATIENCE);
        let node = Node::new(now, incarnation, offer, self.control);
        self.present.insert(name.clone(), node);
        self.registry.is_flapping(now, name) && self.rest(now, name, "it keeps dropping out")
    }

    pub(crate) fn leave(
        &mut self,
        now: Moment,
        name: &NodeName,
        incarnation: Incarnation,
        left: Left,
    ) {
        self.registry.leave(now, name, incarnation, left);
        self.links.close(name);
        self.present.remove(name);
    }

    /// Returns whether the event is news about the node's present incarnation.
    pub(crate) fn set_overloaded(
        &mut self,
        name: &NodeName,
        incarnation: &Incarnation,
        seq: u64,
        resource: Resource,
        overloaded: bool,
    ) -> bool {
        self.changing(name).is_some_and(|node| {
            node.incarnation() == incarnation && node.set_overloaded(seq, resource, overloaded)
        })
    }

    /// An attempt that was being stopped has ended, as of the gauge with this serial.
    pub(crate) fn note_stopped(&mut self, name: &NodeName, serial: u64) {
        if let Some(node) = self.present.get_mut(name) {
            node.note_stopped(serial);
        }
    }

    /// Takes in the level that a node's own frame gives.
    pub(crate) fn note_level(&mut self, name: &NodeName, level: u32) {
        if (self.present.get_mut(name)).is_some_and(|node| node.raise_level(level)) {
            self.changed.insert(name.clone());
        }
    }

    /// Takes in a node's gauge. Returns the usage that came with it, unless that is stale.
    pub(crate) fn on_figures<'a>(
        &mut self,
        now: Moment,
        name: &NodeName,
        gauge: Gauge,
        usage: Option<&'a [AttemptUse]>,
        write_time: Duration,
    ) -> Option<&'a [AttemptUse]> {
        let round_trip = self.links.round_trip(name) + write_time;
        let node = self.changing(name)?;
        let usage = usage.filter(|usage| node.accept_usage(gauge.serial, usage.is_empty()));
        node.on_gauge(now, gauge, round_trip);
        usage
    }

    /// Queues an order, unless its session has ended.
    pub(crate) fn order(&mut self, name: &NodeName, session: Session, order: Order) {
        // An agent cannot read a frame that has an order it does not know, so its link would stall.
        let is_known = |node: &Node| order.level() <= node.machine(self.registry.pools()).level();
        debug_assert!(
            self.node(name).is_none_or(is_known),
            "{name} does not know {order:?}"
        );
        if self.node(name).is_some_and(is_known) {
            self.links.order(name, session, order);
        }
    }

    pub(crate) fn grant_lease(
        &mut self,
        now: Moment,
        name: &NodeName,
        grant: LeaseGrant,
        resume: Vec<AttemptId>,
    ) {
        if self.links.grant(name, grant, resume) {
            self.registry.note_grant(now, name);
        }
    }

    pub(crate) fn set_pool(&mut self, resource: String, total: Option<u32>) {
        self.registry.set_pool(resource, total);
    }

    pub(crate) fn ask_roster(&mut self, now: Moment, out: &mut Actions) {
        let request = (self.roster).ask(self.epoch, || self.registry.restricted(now));
        out.extend(request.map(Action::AskRoster));
    }

    pub(crate) fn on_roster(&mut self, now: Moment, roster: Option<&Roster>) {
        self.roster.answered(now, roster);
    }

    /// Returns whether the roster's entry is to count as the node's `joined`.
    pub(crate) fn note_listed(&mut self, member: &Member) -> bool {
        self.registry.note_listed(&member.node, member.event_seq)
    }

    /// Takes in the roster's entry. Returns whether it is about the node's present incarnation.
    pub(crate) fn on_member(&mut self, member: &mut Member) -> bool {
        let name = &member.node;
        let current = |node: &&mut Node| *node.incarnation() == member.incarnation;
        let Some(node) = self.changing(name).filter(current) else {
            return false;
        };
        let (offer, overloaded) = (
            mem::take(&mut member.offer),
            mem::take(&mut member.overloaded),
        );
        if node.on_listed(offer, member.event_seq, overloaded) {
            self.links.set_busy_until(name, Moment::ZERO);
        }
        if let Some(load) = &member.load {
            self.registry.note_capacity(name, load.gauge.total);
        }
        true
    }

    /// The monitor's name, if it has answered lately.
    pub(crate) fn monitor(&self, now: Moment) -> Option<&str> {
        self.roster.monitor(now)
    }

    /// Returns the nodes to be given up, because the monitor has not listed them for too long.
    pub(crate) fn count_unlisted(&mut self, now: Moment) -> Vec<(NodeName, Incarnation)> {
        if self.monitor(now).is_none() {
            return Vec::new();
        }
        let unlisted = self.registry.count_unlisted().into_iter();
        let with_incarnation = |name| Some((self.incarnation(&name)?.clone(), name));
        (unlisted
            .filter_map(with_incarnation)
            .map(|(i, name)| (name, i)))
        .collect()
    }

    /// Catches up on whatever lapses without an event: pauses, rests, and absent nodes.
    pub(crate) fn review(&mut self, now: Moment) {
        self.changed.extend(self.present.keys().cloned());
        self.registry.forget_absent(now);
    }

    pub(crate) fn set_drain(&mut self, name: &NodeName, drain: Option<Drain>) {
        self.registry.set_drain(name, drain);
        self.changing(name);
    }

    pub(crate) fn forget_drain(&mut self, name: &NodeName) {
        self.registry.forget_drain(name);
        self.changing(name);
    }

    /// Some absent nodes whose drains are to be forgotten. Only the monitor can tell who is absent.
    pub(crate) fn stale_drains(&mut self, now: Moment, wall: Timestamp) -> Vec<NodeName> {
        match self.monitor(now) {
            Some(_) => self.registry.stale_drains(now, wall),
            None => Vec::new(),
        }
    }

    fn rest(&mut self, now: Moment, name: &NodeName, reason: &'static str) -> bool {
        self.registry.rest(now, name, reason) && self.changing(name).is_some()
    }

    /// Weighs the end of an attempt as evidence about its node. Returns whether the node has to rest.
    ///
    /// `runs_on` says whether a node is running jobs of the kind. A failed start of a job that
    /// `has_bundle` may be its setup's, which says nothing about anybody else's jobs.
    pub(crate) fn judge(
        &mut self,
        now: Moment,
        name: &NodeName,
        kind: &Arc<str>,
        ended: &Ended,
        has_bundle: bool,
        runs_on: impl Fn(&NodeName) -> bool,
    ) -> bool {
        if ended.succeeded() {
            self.suspects.succeeded(kind, name);
            return false;
        }
        let at_once = match ended.cause {
            Cause::CannotStart(_) => true,
            Cause::Exited => ended.measured.wall_seconds < QUICK,
            _ => false,
        };
        match at_once.then(|| self.suspects.failed(now, kind, name)) {
            Some(Finding::Blame) if !has_bundle || matches!(ended.cause, Cause::Exited) => {
                return self.rest(now, name, "jobs that succeed elsewhere fail there at once");
            }
            Some(Finding::Doubt | Finding::Blame) => {
                let does_better = |other| runs_on(other) && !self.suspects.contains(kind, other);
                let better_elsewhere = self.present.keys().any(does_better);
                self.suspects.doubt(now, kind, name, better_elsewhere);
            }
            Some(Finding::Nothing) | None => {}
        }
        false
    }

    /// Set while a node is in doubt for a kind: until then it gets no job of that kind.
    pub(crate) fn backs_off_until(&self, kind: &str, name: &NodeName) -> Option<Moment> {
        self.suspects.backs_off_until(kind, name)
    }

    pub(crate) fn check_invariants(&self) -> Checked {
        ensure!(
            self.names().eq(self.registry.present()),
            "the registry has other nodes present"
        );
        let incarnations = self
            .present
            .iter()
            .map(|(name, node)| (name, node.incarnation()));
        self.links.check_invariants(incarnations)
    }
}

#[cfg(test)]
mod tests;
