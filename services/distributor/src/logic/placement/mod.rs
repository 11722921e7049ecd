//! Where and when each job runs: by priority, then arrival, on the node with the best room for it.
//!
//! Placement looks at the first job of each class, never at all jobs. A class that fitted nowhere is
//! tried again only on nodes that have changed since, never on all nodes.

mod backlog;
mod class;
mod demand;
mod hold;
mod queue;
mod room;
mod strain;
mod waiting;

use std::{collections::BTreeSet, mem};

use plimsoll_protocol::NodeName;
use plimsoll_wire::{AttemptId, ClassId};

use super::{
    Distributor,
    estimator::Forecast,
    jobs::Wish,
    nodes::{Node, Phase, Tenant, reservation},
};
pub(super) use class::ClassKey;
pub(super) use demand::{Amount, Demand};
pub(super) use hold::Hold;
pub(super) use queue::Queue;
use queue::Rank;
use room::Fullness;
pub(super) use room::{Room, cpu_limit};
pub(super) use waiting::{Closed, Waiting};

/// Nodes are tried from the emptiest. Once one fits, only this many are compared.
const NODES_COMPARED: usize = 8;
/// After this many classes have not fitted, only nodes that are mostly empty are worth going on for.
const REFUSALS_BEFORE_NARROWING: usize = 64;
/// Bounds the fruitless work of one pass, however many classes wait.
const MAX_MISSES: usize = 50_000;

/// Open nodes, the emptiest first.
type Candidates = BTreeSet<(Fullness, NodeName)>;

/// One walk through the waiting classes.
#[derive(Debug, Default)]
struct Pass {
    /// The open nodes that changed since the last pass.
    changed: Candidates,
    /// The classes that did not fit, in order.
    refused: Vec<(Rank, ClassId)>,
    misses: usize,
}

/// What a node can do for a job.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Seat {
    /// Run it now.
    Slot,
    /// Hold it until another job of its lane ends.
    Backlog,
}

impl Distributor {
    pub(super) fn forecast(&self, lane: ClassId, node: &Node) -> Forecast {
        self.queue
            .key(lane)
            .map(|key| self.kinds.forecast(key, node))
            .unwrap_or_default()
    }

    pub(super) fn place(&mut self) {
        let mut pass = Pass::default();
        for name in mem::take(&mut self.nodes.changed) {
            self.measure_room(&name);
            pass.changed
                .extend(self.relist(&name).map(|fullness| (fullness, name)));
        }
        if !mem::take(&mut self.queue.has_news) && pass.changed.is_empty() {
            return;
        }
        let mut cursor = None;
        while let Some((rank, lane)) = self.queue.next_after(cursor) {
            cursor = Some(rank);
            if self.cap_reached(lane).is_some() {
                self.release_hold(lane);
                self.queue.unblock(lane);
                continue;
            }
            let in_run = self.continue_run(lane);
            match in_run.or_else(|| self.find_seat(rank, lane, &mut pass)) {
                Some((name, seat)) => self.seat(rank, lane, name, seat, &mut pass),
                None => {
                    self.queue.set_blocked(lane);
                    self.hold_room_if_starved(lane);
                    pass.refused.push((rank, lane));
                    pass.misses += 1;
                    let roomy = self
                        .queue
                        .open
                        .first()
                        .is_some_and(|(f, _)| f.is_mostly_empty());
                    if pass.misses > MAX_MISSES || pass.is_narrow() && !roomy {
                        break;
                    }
                }
            }
        }
        self.recall_backlogs(&pass.changed);
    }

    fn find_seat(&self, rank: Rank, lane: ClassId, pass: &mut Pass) -> Option<(NodeName, Seat)> {
        let key = self.queue.key(lane)?;
        let candidates = if self.queue.is_blocked(lane) {
            &pass.changed
        } else {
            &self.queue.open
        };
        let narrow = pass.is_narrow();
        let mut best: Option<(f64, &NodeName)> = None;
        let mut backlog = None;
        let mut seen = 0;
        for (_, name) in candidates
            .iter()
            .take_while(|(f, _)| !narrow || f.is_mostly_empty())
        {
            seen += 1;
            let Some(node) = self.nodes.present.get(name) else {
                continue;
            };
            if !key.suits(name, &node.offer.labels, &node.gauge.total)
                || self.holds_back(lane, name, node)
            {
                continue;
            }
            let forecast = self.kinds.forecast(key, node);
            if !self.may_pass_hold(node, rank, &forecast) {
                continue;
            }
            if let Ok(score) = self.fit(node, key, &forecast) {
                best = best
                    .filter(|(best, _)| *best <= score)
                    .or(Some((score, name)));
            } else if backlog.is_none()
                && self.takes_backlog(name, node, lane, &forecast, rank, pass)
            {
                backlog = Some(name);
            }
            if seen >= NODES_COMPARED && (best.is_some() || backlog.is_some()) {
                break;
            }
        }
        let slot = best.map(|(_, name)| (name.clone(), Seat::Slot));
        let seat = slot.or_else(|| Some((backlog?.clone(), Seat::Backlog)));
        pass.misses += if seat.is_none() { seen } else { 0 };
        seat
    }

    /// Reserves a seat for the first job of a class, and has the job assigned to it.
    fn seat(&mut self, rank: Rank, lane: ClassId, name: NodeName, seat: Seat, pass: &mut Pass) {
        let seq = rank.seq;
        self.note_passing(&name, rank, &pass.refused);
        self.release_hold(lane);
        self.queue.remove(lane, seq);
        let Some(node) = self.nodes.present.get(&name) else {
            return;
        };
        let demand = self.forecast(lane, node).demand;
        let Some(node) = self.nodes.present.get_mut(&name) else {
            return;
        };
        node.tenants.insert(
            reservation(seq),
            Tenant::new(Some(lane), Phase::Writing, self.now),
        );
        node.room.add_unstarted(lane);
        self.queue.run = (seat == Seat::Slot).then(|| (lane, name.clone()));
        if seat == Seat::Slot {
            *node.tenants.slots.entry(lane).or_default() += 1;
            node.room.add_slot(&demand);
            if let Some(hold) = &mut node.hold {
                hold.add_passer(&demand);
            }
        }
        let (session, listed) = (node.session(), node.room.listed);
        let was_changed =
            listed.is_some_and(|fullness| pass.changed.remove(&(fullness, name.clone())));
        if let Some(fullness) = self.relist(&name).filter(|_| was_changed) {
            pass.changed.insert((fullness, name.clone()));
        }
        self.wish(seq, Wish::Assign(name, session));
    }

    /// Files a node among the open ones by how full it is, if it can be sent a job at all.
    fn relist(&mut self, name: &NodeName) -> Option<Fullness> {
        let node = self.nodes.present.get(name)?;
        let open = self.nodes.closed(name, node, self.now).is_none()
            && node.room.unstarted < self.window(node);
        let node = self.nodes.present.get_mut(name)?;
        let listed = open.then(|| node.room.fullness());
        if listed != node.room.listed {
            self.queue.close(name, &node.room);
            node.room.listed = listed;
            self.queue
                .open
                .extend(listed.map(|fullness| (fullness, name.clone())));
        }
        listed
    }

    /// Whether a running attempt could move to another node, and be better off there.
    pub(super) fn has_room_elsewhere(
        &self,
        from: &NodeName,
        node: &Node,
        attempt: AttemptId,
    ) -> bool {
        let Some(tenant) = node.tenants.get(attempt) else {
            return false;
        };
        let Some(key) = tenant.lane.and_then(|lane| self.queue.key(lane)) else {
            return false;
        };
        self.queue
            .open
            .iter()
            .filter(|(_, name)| name != from)
            .any(|(_, name)| {
                self.nodes.present.get(name).is_some_and(|other| {
                    let mut demand = self.kinds.forecast(key, other).demand;
                    demand.cpus = tenant.usage.map_or(demand.cpus, |used| used.now.cpus);
                    demand.cpus = demand.cpus.min(other.gauge.total.cpus);
                    key.suits(name, &other.offer.labels, &other.gauge.total)
                        && other.hold.is_none()
                        && other.room.shortage(&demand).is_none()
                })
            })
    }

    /// Ends the wait of jobs that outgrew, or could not start on, every node that is still around.
    pub(super) fn fail_hopeless_jobs(&mut self) {
        if self.nodes.present.is_empty() {
            return;
        }
        for lane in self.queue.choosy_lanes() {
            if self
                .queue
                .key(lane)
                .is_some_and(|key| self.nodes.any_lately(key, self.now))
            {
                continue;
            }
            while let Some(seq) = self.queue.first(lane).filter(|_| !self.store.is_busy()) {
                self.queue.remove(lane, seq);
                self.wish(seq, Wish::GiveUp);
            }
        }
    }
}

impl Pass {
    fn is_narrow(&self) -> bool {
        self.refused.len() >= REFUSALS_BEFORE_NARROWING
    }
}
