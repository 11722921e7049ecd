//! Where and when each job runs: the queue's order, owners' shares, each node's room, reservations
//! and caps.

mod allocation;
mod backlog;
mod caches;
mod caps;
mod checks;
mod counted;
mod eviction;
mod lines;
mod node;
mod open;
mod pass;
mod pools;
mod queue;
mod rank;
mod reservations;
mod room;
mod search;
mod shares;
mod turns;
mod visits;
mod waiting;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use plimsoll_flow::Moment;
use plimsoll_protocol::{Counts, NodeName, OwnerName, Resource, Timestamp, api::Limits};
use plimsoll_wire::{
    AttemptId, AttemptUse, Cached, ClassId, Estimate, InventoryItem, PoolUse, Seq, SourceId, Warm,
};

use super::model::{
    Body, Capped, Checked, ClassKey, Closed, Consumption, Forecast, KindName, Machine,
    SharesRecord, ensure,
};
pub(crate) use allocation::{Allocation, Phase};
use caches::Caches;
use caps::Caps;
use counted::Holders;
use eviction::Eviction;
use lines::LineKey;
pub(crate) use node::Node;
use open::{OpenNodes, Opening};
use pass::Pass;
use pools::Pools;
use queue::Queue;
use reservations::Reservations;
pub(crate) use shares::Occupancy;
use shares::{Shares, Stake};
use waiting::Waiting;

/// Nodes are tried from the emptiest. Once one fits, only this many are compared.
const NODES_COMPARED: usize = 8;
/// Urgent jobs have a window of their own. It is never smaller, whatever ordinary jobs do to theirs.
const LEAST_URGENT_WINDOW: usize = 64;
/// Making room for an urgent class visits every node, so only this many are tried at a time.
const URGENT_CLASSES_TRIED: usize = 8;

/// What the scheduler is told when it decides. It asks only about nodes that it has been given.
pub(crate) trait Facts {
    fn now(&self) -> Moment;

    fn machine(&self, name: &NodeName) -> Machine<'_>;

    /// The counted resources that the whole cluster shares.
    fn pools(&self) -> &Counts;

    fn forecast(&self, key: &ClassKey, machine: Machine) -> Forecast;

    /// The files and the bundle that a job names. None are known while its body is only in the bucket.
    fn sources(&self, seq: Seq) -> Vec<SourceId>;

    fn closed(&self, name: &NodeName) -> Option<Closed>;

    /// Whether a node drains or rests, and so will stay closed for a while.
    fn is_restricted(&self, name: &NodeName) -> bool;

    /// Set while a kind has been failing on a node: when its next job may be tried there.
    fn backs_off_until(&self, kind: &str, name: &NodeName) -> Option<Moment>;

    /// How many unstarted jobs a node may have.
    fn window(&self, name: &NodeName) -> usize;

    /// From a placement to the node's answer: the write, and the link there and back.
    fn round_trip(&self, name: &NodeName) -> Duration;

    /// Whether the store has so much to do that each further frame delays other jobs.
    fn is_congested(&self) -> bool;
}

/// What a node is told about the room that an attempt has.
#[derive(Debug)]
pub(crate) struct Terms {
    pub class: ClassId,
    pub estimate: Estimate,
    pub slots: u32,
    pub warm: Option<Warm>,
}

#[derive(Debug, Default)]
pub(crate) struct Scheduler {
    queue: Queue,
    nodes: BTreeMap<NodeName, Node>,
    /// Nodes whose room has to be worked out again.
    changed: BTreeSet<NodeName>,
    open: OpenNodes,
    /// Includes every node that has more allocations than slots.
    backlogged: BTreeSet<NodeName>,
    reservations: Reservations,
    caps: Caps,
    holders: Holders,
    shares: Shares,
    pools: Pools,
    caches: Caches,
    /// The class of the last job to be placed, and its node, if it got a slot.
    last_slot: Option<(ClassId, NodeName)>,
    /// For a node, the last attempt that was stopped on another so as to move to it.
    moves: BTreeMap<NodeName, (NodeName, AttemptId)>,
}

fn forecast(queue: &Queue, facts: &impl Facts, class: ClassId, machine: Machine) -> Forecast {
    let key = queue.key(class);
    key.map(|key| facts.forecast(key, machine))
        .unwrap_or_default()
}

fn urgent_window(facts: &impl Facts, name: &NodeName) -> usize {
    facts.window(name).max(LEAST_URGENT_WINDOW)
}

impl Scheduler {
    pub(crate) fn pools(&self) -> &Pools {
        &self.pools
    }

    /// Takes in a node's workers, which came with the gauge of this serial.
    pub(crate) fn on_pools(&mut self, now: Moment, name: &NodeName, serial: u64, to: Vec<PoolUse>) {
        if let Some(from) = self.changing(name).and_then(|n| n.set_pools(serial, to)) {
            (self.pools).rehost(now, name, &from, self.nodes[name].pools());
        }
    }

    pub(crate) fn on_cached(&mut self, name: &NodeName, cached: Vec<Cached>) {
        if self.nodes.contains_key(name) {
            self.caches.set(name, cached);
        }
    }

    /// Whether a job of a class is on a node, or any job that shares its workers.
    fn is_served(&self, class: ClassId) -> bool {
        match self.queue.key(class).and_then(ClassKey::served_by) {
            Some(pool) => self.pools.slots(pool) > 0,
            None => self.queue.placed_of(class) > 0,
        }
    }

    /// How many jobs of a class may run at once, on all nodes. A backlog does not count.
    pub(crate) fn slots_of(&self, class: ClassId) -> u32 {
        let shares = self.nodes.values().filter_map(|node| node.share(class));
        shares.map(|share| share.slots).sum()
    }

    /// Evicts for the first urgent job that only ordinary jobs keep out, and reserves it their room.
    ///
    /// One that is like a job that runs waits for that one, so a flood evicts nothing.
    pub(crate) fn make_room(&mut self, facts: &impl Facts) -> Option<Eviction> {
        let may_evict = |(class, _): &(ClassId, Seq)| {
            let is_primer = self.queue.key(*class).is_some_and(ClassKey::is_primer);
            !is_primer && !self.is_served(*class) && self.limit_on(*class, facts).is_none()
        };
        let waiting = self.queue.waiting_urgently().filter(may_evict);
        let (class, eviction) = (waiting.take(URGENT_CLASSES_TRIED)).find_map(|(class, seq)| {
            Some((class, eviction::for_urgent(self, facts, class, seq)?))
        })?;
        self.reservations.release(class);
        (self.reservations).reserve(facts.now(), class, &eviction.node, false);
        self.changed.insert(eviction.node.clone());
        Some(eviction)
    }

    pub(crate) fn queue(&self) -> &Queue {
        &self.queue
    }

    pub(crate) fn caps(&self) -> &Caps {
        &self.caps
    }

    pub(crate) fn holders(&self) -> &Holders {
        &self.holders
    }

    pub(crate) fn shares(&self) -> &Shares {
        &self.shares
    }

    pub(crate) fn set_limits(&mut self, owner: &OwnerName, limits: Limits) {
        self.shares.set_limits(owner, limits);
    }

    pub(crate) fn charge(&mut self, owner: &OwnerName, used: Consumption) {
        self.shares.charge(owner, used);
    }

    /// Lets so many seconds pass for the owners' shares.
    pub(crate) fn review_shares(&mut self, facts: &impl Facts, seconds: f64) {
        turns::review(self, facts, seconds);
        // The job that the others of its line waited behind may have gone.
        (self.queue).wake_all(|line| matches!(line, LineKey::Pool(_)));
    }

    pub(crate) fn take_shares_record(&mut self, now: Timestamp) -> Option<SharesRecord> {
        self.shares.take_record(now)
    }

    pub(crate) fn restore_shares(&mut self, record: SharesRecord, now: Timestamp) {
        self.shares.restore(record, now);
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &NodeName> {
        self.nodes.keys()
    }

    pub(crate) fn node(&self, name: &NodeName) -> Option<&Node> {
        self.nodes.get(name)
    }

    pub(crate) fn allocation(&self, name: &NodeName, attempt: AttemptId) -> Option<&Allocation> {
        self.node(name)?.get(attempt)
    }

    pub(crate) fn allocations(&self) -> impl Iterator<Item = (AttemptId, &Allocation)> {
        self.nodes.values().flat_map(Node::iter)
    }

    /// How many slots a node has for a kind.
    pub(crate) fn slots_of_kind(&self, name: &NodeName, kind: &KindName) -> u32 {
        let of_kind = |(class, _): &(ClassId, u32)| {
            (self.queue.key(*class)).is_some_and(|key| key.kind.name == kind.name)
        };
        let slots = self.node(name).into_iter().flat_map(Node::slots);
        slots.filter(of_kind).map(|(_, slots)| slots).sum()
    }

    /// The waiting calls of a class that have come since this was last asked.
    pub(crate) fn take_new_calls(&mut self, class: ClassId) -> Vec<Seq> {
        self.queue.take_new_calls(class)
    }

    /// How many of a class's waiting jobs should start before this one, at most.
    pub(crate) fn most_ahead(&self, class: ClassId, seq: Seq) -> Option<usize> {
        self.queue.most_ahead(class, self.shares.owner(seq)?)
    }

    /// Makes a job a member of its class, which lasts for as long as it has members. Returns that, and
    /// whether the job is its first. Follow it with [`Self::count_for_owner`].
    pub(crate) fn join_class(&mut self, key: ClassKey) -> (ClassId, bool) {
        self.queue.join(key)
    }

    pub(crate) fn count_for_owner(&mut self, seq: Seq, body: &Body, founds_group: bool) {
        (self.shares).enter(seq, &body.owner.name, body.bytes, founds_group);
    }

    /// A job no longer counts for its owner, nor for the class that it may have had.
    pub(crate) fn leave(&mut self, class: Option<ClassId>, seq: Seq) {
        if let Some(class) = class {
            self.leave_class(class, seq);
        }
        self.shares.leave(seq);
        self.holders.let_go(seq);
    }

    pub(crate) fn leave_class(&mut self, class: ClassId, seq: Seq) {
        self.dequeue(class, seq);
        self.queue.leave(class);
        if self.queue.key(class).is_none() {
            self.reservations.forget_class(class);
        }
    }

    pub(crate) fn enqueue(&mut self, class: ClassId, seq: Seq) {
        if self.queue.rank(class).is_none() {
            self.reservations.restart_clock(class);
        }
        self.holders.let_go(seq);
        self.shares.set_stake(seq, None);
        let owner = self
            .shares
            .owner(seq)
            .expect("a job in a class has an owner");
        (self.queue).push(class, owner, seq, || self.shares.standing(owner, false));
    }

    pub(crate) fn dequeue(&mut self, class: ClassId, seq: Seq) {
        if let Some(owner) = self.shares.owner(seq) {
            self.queue.remove(class, owner, seq);
        }
    }

    /// A pool has been made, changed or removed, so any node may suit other jobs.
    pub(crate) fn on_pools_changed(&mut self) {
        self.queue
            .wake_all(|line| !matches!(line, LineKey::Capped(_)));
        self.changed.extend(self.nodes.keys().cloned());
    }

    /// Running jobs go on. `placed` is the jobs under the cap that are on a node.
    pub(crate) fn set_cap(&mut self, capped: Capped, most: Option<u32>, placed: BTreeSet<Seq>) {
        self.caps.set(capped.clone(), most, placed);
        self.queue.wake(&LineKey::Capped(capped));
    }

    /// Counts a job that is on a node against its caps, the pools and its owner's limit.
    pub(crate) fn count_against_limits(&mut self, seq: Seq, class: ClassId) {
        if let Some(key) = self.queue.key(class) {
            self.caps.count(seq, key);
            self.holders.hold(seq, &key.constraints.resources);
            self.shares.presume(seq);
        }
    }

    /// The same, for a stored job that is in no class until it has been loaded.
    pub(crate) fn count_inherited(&mut self, seq: Seq, body: &Body, key: &ClassKey) {
        self.caps.count(seq, key);
        self.holders.hold(seq, &body.job.held());
        self.count_for_owner(seq, body, false);
        self.shares.presume(seq);
    }

    /// Frees what the jobs that are no longer on a node took of their caps and pools.
    pub(crate) fn review_limits(&mut self, is_placed: impl Fn(Seq) -> bool) {
        let is_on_a_node = |seq| self.nodes.values().any(|node| node.has_attempt_of(seq));
        for resource in self
            .holders
            .review(|seq| is_placed(seq) || is_on_a_node(seq))
        {
            self.queue.wake(&LineKey::Pool(resource.into()));
        }
        for capped in self.caps.review(is_placed) {
            self.queue.wake(&LineKey::Capped(capped));
        }
    }

    /// The line in which a class must wait, if a cap or a pool keeps its next job from any node.
    ///
    /// Nothing passes a job that waits for a pool, or one that needs much of it would never start.
    fn limit_on(&self, class: ClassId, facts: &impl Facts) -> Option<LineKey> {
        if let Some((capped, _)) = self.cap_reached(class) {
            return Some(LineKey::Capped(capped));
        }
        let wanted = &self.queue.key(class)?.constraints.resources;
        if let Some((name, total)) = self.holders.lacking(wanted, facts.pools()) {
            return Some(match wanted[name] > total {
                true => LineKey::LargerPool(name.into()),
                false => LineKey::Pool(name.into()),
            });
        }
        let mut lines = wanted
            .keys()
            .map(|name| LineKey::Pool(name.as_str().into()));
        let is_behind = |line: &LineKey, rank| self.queue.lines().has_parked_before(line, rank);
        lines.find(|line| {
            self.queue
                .rank(class)
                .is_some_and(|rank| is_behind(line, rank))
        })
    }

    fn cap_reached(&self, class: ClassId) -> Option<(Capped, u32)> {
        self.caps.reached(self.queue.key(class)?)
    }

    pub(crate) fn add_node(&mut self, name: &NodeName) {
        self.nodes.insert(name.clone(), Node::default());
        self.changed.insert(name.clone());
    }

    pub(crate) fn remove_node(&mut self, now: Moment, name: &NodeName) -> Option<Node> {
        self.open.set(name, None);
        self.backlogged.remove(name);
        self.moves.remove(name);
        self.caches.set(name, Vec::new());
        self.last_slot.take_if(|(_, last)| last == name);
        self.reservations.remove_node(name);
        let node = self.nodes.remove(name)?;
        node.shares()
            .for_each(|share| self.pools.subtract(now, share));
        self.pools.rehost(now, name, node.pools(), &[]);
        Some(node)
    }

    fn changing(&mut self, name: &NodeName) -> Option<&mut Node> {
        let node = self.nodes.get_mut(name)?;
        self.changed.insert(name.clone());
        Some(node)
    }

    /// Measures the nodes that have changed. Returns a pass, if any job might fit that did not before.
    pub(crate) fn begin_pass(
        &mut self,
        changed: impl Iterator<Item = NodeName>,
        facts: &impl Facts,
    ) -> Option<Pass> {
        if !self.shares.knows_cluster() && !self.nodes.is_empty() {
            turns::review(self, facts, 0.0);
        }
        turns::catch_up(self, facts.now());
        let mut open = OpenNodes::default();
        self.changed.extend(changed);
        for name in mem::take(&mut self.changed) {
            let Some(node) = self.nodes.get_mut(&name) else {
                continue;
            };
            let (now, machine) = (facts.now(), facts.machine(&name));
            node.shares()
                .for_each(|share| self.pools.subtract(now, share));
            node.measure(machine, |class| {
                forecast(&self.queue, facts, class, machine)
            });
            node.shares().for_each(|share| self.pools.add(now, share));
            if node.has_grown(machine) {
                node.note_size(machine);
                let suits = |line: &LineKey| matches!(line, LineKey::Unsuited(wanted) if wanted.suit(&name, machine));
                self.queue.wake_all(suits);
            }
            if node.has_backlog() {
                self.backlogged.insert(name.clone());
            }
            self.reservations.review(&name, node, &self.queue, facts);
            open.set(&name, self.refile(&name, facts));
        }
        (self.queue.take_news() || !open.is_empty()).then(|| Pass::new(open))
    }

    /// Files a node among the open ones by how full it is, if it can be sent a job at all.
    fn refile(&mut self, name: &NodeName, facts: &impl Facts) -> Option<Opening> {
        let (node, closed) = (&self.nodes[name], facts.closed(name));
        let opening =
            matches!(closed, None | Some(Closed::Short(Resource::Cpu))).then(|| Opening {
                urgent_only: closed.is_some() || node.unstarted(false) >= facts.window(name),
                fullness: node.room().fullness(),
            });
        self.open.set(name, opening);
        opening
    }

    /// Returns the attempts to be asked back, because they wait in a backlog while a node has room.
    pub(crate) fn end_pass(
        &mut self,
        pass: Pass,
        facts: &impl Facts,
    ) -> Vec<(NodeName, AttemptId)> {
        self.queue.lines_mut().rewind();
        // While many jobs wait for room, a slot is about to be free where each backlog is.
        if pass.changed().is_empty() || pass.jobs_refused(&self.queue) > self.nodes.len() {
            return Vec::new();
        }
        self.backlogged
            .retain(|name| self.nodes[name].has_backlog());
        backlog::stuck(self, facts, pass.changed())
    }

    /// Gives the room that a pass allocated for a job to its attempt.
    pub(crate) fn assign(&mut self, name: &NodeName, attempt: AttemptId, class: ClassId) {
        let node = self
            .nodes
            .get_mut(name)
            .expect("a job is assigned to a present node");
        node.confirm(attempt, class);
        // Loading the job may have put it back in the queue.
        self.dequeue(class, attempt.job());
        self.count_against_limits(attempt.job(), class);
    }

    /// Frees the room that a pass allocated for a job which is not to be assigned after all.
    pub(crate) fn withdraw(&mut self, name: &NodeName, seq: Seq) {
        self.release(name, allocation::provisional(seq));
    }

    /// Notes that an attempt is being sent to its node. `None` if it is no longer wanted there.
    pub(crate) fn send(
        &mut self,
        name: &NodeName,
        attempt: AttemptId,
        facts: &impl Facts,
    ) -> Option<Terms> {
        let node = self.nodes.get_mut(name)?;
        let class = node.get(attempt).filter(|one| !one.stopping)?.class?;
        node.set_phase(facts.now(), attempt, Phase::Sent);
        let forecast = forecast(&self.queue, facts, class, facts.machine(name));
        Some(Terms {
            class,
            estimate: forecast.demand.estimate(),
            slots: node.share(class).map_or(1, |share| share.slots),
            warm: self
                .queue
                .key(class)
                .and_then(|key| key.warm(facts.pools())),
        })
    }

    /// Returns whether that is news.
    pub(crate) fn on_started(&mut self, now: Moment, name: &NodeName, attempt: AttemptId) -> bool {
        if let Some(stake) = self
            .shares
            .stake(attempt.job())
            .filter(|stake| !stake.has_slot)
        {
            let has_slot = true;
            (self.shares).set_stake(attempt.job(), Some(Stake { has_slot, ..stake }));
        }
        (self.changing(name)).is_some_and(|node| node.set_phase(now, attempt, Phase::Running))
    }

    /// Takes in a sample, and how many times as long the node's work takes for lack of CPUs. Returns
    /// the attempt's class, if its kind may learn from the sample.
    pub(crate) fn observe(
        &mut self,
        name: &NodeName,
        used: &AttemptUse,
        slowdown: f64,
    ) -> Option<&ClassKey> {
        let class = self.nodes.get_mut(name)?.observe(used, slowdown)?;
        self.queue.key(class)
    }

    /// Returns whether the node is to be asked for the attempt back.
    pub(crate) fn recall(&mut self, name: &NodeName, attempt: AttemptId) -> bool {
        self.nodes
            .get_mut(name)
            .is_some_and(|node| node.recall(attempt))
    }

    /// Notes that an attempt is being stopped. Returns whether the node has it.
    pub(crate) fn stop(&mut self, name: &NodeName, attempt: AttemptId) -> bool {
        let allocation = self.changing(name).and_then(|node| node.get_mut(attempt));
        allocation.map(|one| one.stopping = true).is_some()
    }

    /// As [`Self::stop`], for an attempt that is no longer its job's current one.
    pub(crate) fn supersede(&mut self, name: &NodeName, attempt: AttemptId) -> Option<Phase> {
        let allocation = self.changing(name)?.get_mut(attempt)?;
        (allocation.class, allocation.stopping) = (None, true);
        Some(allocation.phase)
    }

    pub(crate) fn release(&mut self, name: &NodeName, attempt: AttemptId) -> Option<Allocation> {
        self.changing(name)?.remove(attempt)
    }

    /// Drops a job's allocations on every node.
    pub(crate) fn release_job(&mut self, seq: Seq) {
        self.nodes
            .values_mut()
            .for_each(|node| node.remove_job(seq));
        self.changed.extend(self.nodes.keys().cloned());
    }

    /// Enters an attempt that a stored record puts on a node. Returns whether it is new.
    pub(crate) fn presume(
        &mut self,
        now: Moment,
        name: &NodeName,
        attempt: AttemptId,
        class: ClassId,
    ) -> bool {
        (self.changing(name)).is_some_and(|node| node.presume(now, attempt, class))
    }

    /// Makes a node's allocations match its inventory. Returns those that it does not list.
    pub(crate) fn reconcile(
        &mut self,
        now: Moment,
        name: &NodeName,
        inventory: &[InventoryItem],
    ) -> Vec<(AttemptId, Phase)> {
        let node = self.changing(name);
        node.map(|node| node.reconcile(now, inventory))
            .unwrap_or_default()
    }

    /// Accepts an attempt from an inventory as its job's current one.
    pub(crate) fn accept(&mut self, name: &NodeName, attempt: AttemptId, class: ClassId) {
        self.count_against_limits(attempt.job(), class);
        if let Some(allocation) = self.changing(name).and_then(|node| node.get_mut(attempt)) {
            (allocation.class, allocation.adopted) = (Some(class), false);
        }
    }

    /// The attempts to stop on a node that is overloaded with a resource.
    pub(crate) fn evict(
        &mut self,
        name: &NodeName,
        resource: Resource,
        facts: &impl Facts,
    ) -> Vec<AttemptId> {
        let victims = eviction::victims(self, facts, name, resource);
        if resource != Resource::Cpu {
            return victims;
        }
        // A slow job is better than a stopped one. Each move takes up room, so one at a time.
        let with_destination = |attempt| {
            Some((
                attempt,
                eviction::destination(self, facts, name, attempt)?.clone(),
            ))
        };
        let Some((attempt, to)) = victims.into_iter().find_map(with_destination) else {
            return Vec::new();
        };
        self.moves.insert(to, (name.clone(), attempt));
        vec![attempt]
    }

    /// Why a job of this class has not been placed.
    pub(crate) fn explain(&self, class: ClassId, seq: Seq, facts: &impl Facts) -> Waiting {
        waiting::explain(self, facts, class, seq)
    }

    pub(crate) fn check_invariants(&self, facts: &impl Facts) -> Checked {
        let listed = self
            .open
            .iter(true)
            .map(|(_, name)| name)
            .chain(&self.backlogged);
        for name in listed.chain(self.reservations.nodes()) {
            ensure!(
                self.nodes.contains_key(name),
                "{name} has left, and is still listed"
            );
        }
        for (attempt, allocation) in self.allocations() {
            let key = allocation.class.and_then(|class| self.queue.key(class));
            ensure!(
                key.is_none_or(|key| self.caps.counts(attempt.job(), key)),
                "{attempt} escapes its cap"
            );
            let is_counted = |key: &ClassKey| {
                let holds =
                    key.constraints.resources.is_empty() || self.holders.counts(attempt.job());
                holds && self.shares.stake(attempt.job()).is_some()
            };
            ensure!(key.is_none_or(is_counted), "{attempt} escapes its limits");
        }
        for line in self.queue.lines().parked() {
            let still_waits = match line {
                LineKey::Capped(capped) => self.caps.is_reached(capped),
                LineKey::Pool(name) | LineKey::LargerPool(name) => {
                    facts.pools().contains_key(&**name)
                }
                LineKey::Unsuited(wanted) => !self.nodes.keys().any(|name| {
                    !self.changed.contains(name)
                        && self.open.get(name, true).is_some()
                        && wanted.suit(name, facts.machine(name))
                }),
                LineKey::Untried | LineKey::Blocked(_) => false,
            };
            ensure!(still_waits, "{line:?} is parked for nothing");
        }
        let shares = self.nodes.values().flat_map(Node::shares);
        let warm = shares.filter(|share| share.pool.is_some());
        let totals = warm.fold((0, 0), |sum, s| (sum.0 + s.slots, sum.1 + s.allocations));
        ensure!(
            self.pools.totals() == totals,
            "the pools miscount their jobs"
        );
        self.shares.check_invariants()?;
        self.queue.check_invariants()
    }
}

#[cfg(test)]
mod tests;
