//! One walk through the queue: in order of rank, each job to the node with the best room.
//!
//! A pass looks at the first job of each class, never at all jobs. A class that fitted nowhere is
//! tried again only on nodes that have changed since, never on all nodes. Its work is bounded for
//! each node, so that jobs which wait for one node use up no other node's share.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_protocol::NodeName;
use plimsoll_wire::{ClassId, Seq};

use super::{
    Facts, NODES_COMPARED, Scheduler, backlog,
    checks::{Candidate, Refusal},
    lines::LineKey,
    open::OpenNodes,
    queue::{Queue, Rank},
    room::Fullness,
};
use crate::logic::model::Machine;

/// A node that has had no room for this many classes is tried for no more, unless it is mostly empty.
const REFUSALS_PER_NODE: usize = 64;
/// After this many refusals in all, each node is tried only until its next.
const MAX_REFUSALS: usize = 50_000;
/// Only the first few classes that a node refused can earn a reservation. The others' turn comes.
const CLASSES_WATCHED: usize = 4;
/// A job shorter than this many seconds gains more from sharing frames than from an emptier node.
const SHORT: f64 = 1.0;

#[derive(Debug, Default)]
pub(crate) struct Pass {
    /// The open nodes that changed since the last pass.
    changed: OpenNodes,
    /// The classes that did not fit, in order.
    refused: Vec<(Rank, ClassId)>,
    visits: Visits,
}

#[derive(Debug, Default)]
struct Visits {
    by_node: BTreeMap<NodeName, Visit>,
    refusals: usize,
}

/// What a pass has found out about one node.
#[derive(Debug, Default)]
struct Visit {
    refusals: usize,
    /// The first refused classes that the node would suit, among the first `searched`.
    suited: Vec<(Rank, ClassId)>,
    searched: usize,
}

/// What a node can do for a job.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Seat {
    /// Run it now.
    Slot,
    /// Keep it until another job of its class ends.
    Backlog,
}

impl Visits {
    fn is_worth_trying(&self, name: &NodeName, fullness: Fullness) -> bool {
        let refusals = self.by_node.get(name).map_or(0, |visit| visit.refusals);
        let has_tries = refusals < REFUSALS_PER_NODE || fullness.is_mostly_empty();
        refusals == 0 || has_tries && self.refusals < MAX_REFUSALS
    }

    fn note_refusal(&mut self, name: &NodeName) {
        self.by_node.entry(name.clone()).or_default().refusals += 1;
        self.refusals += 1;
    }

    /// The jobs that any further job on this node would pass.
    fn waiting_for(
        &mut self,
        name: &NodeName,
        machine: Machine,
        refused: &[(Rank, ClassId)],
        queue: &Queue,
    ) -> &[(Rank, ClassId)] {
        if refused.is_empty() {
            return &[];
        }
        let visit = self.by_node.entry(name.clone()).or_default();
        let suits = |class| {
            queue
                .key(class)
                .is_some_and(|key| key.constraints.suit(name, machine))
        };
        let suited = refused[visit.searched..]
            .iter()
            .filter(|(_, class)| suits(*class));
        visit
            .suited
            .extend(suited.take(CLASSES_WATCHED - visit.suited.len()));
        visit.searched = refused.len();
        &visit.suited
    }
}

impl Pass {
    pub(super) fn new(changed: OpenNodes) -> Self {
        Self {
            changed,
            ..Self::default()
        }
    }

    pub(super) fn changed(&self) -> &OpenNodes {
        &self.changed
    }

    /// How many jobs wait in the classes for which some node had no room.
    pub(super) fn jobs_refused(&self, queue: &Queue) -> usize {
        self.refused
            .iter()
            .map(|(_, class)| queue.waiting_in(*class))
            .sum()
    }

    /// Takes the next job that fits out of the queue, and allocates room for it on a node.
    pub(crate) fn place_next(
        &mut self,
        scheduler: &mut Scheduler,
        facts: &impl Facts,
    ) -> Option<(Seq, NodeName)> {
        while let Some((rank, class, line)) = scheduler.queue.lines_mut().advance() {
            if let Some((kind, _)) = scheduler.cap_reached(class) {
                scheduler.reservations.release(class);
                scheduler.queue.park(class, &LineKey::Capped(kind.clone()));
                continue;
            }
            let seat = follow(scheduler, facts, rank, class)
                .or_else(|| self.find_seat(scheduler, facts, rank, class, &line));
            if let Some((name, seat)) = seat {
                self.take_seat(scheduler, facts, rank, class, &name, seat);
                return Some((rank.seq, name));
            }
            self.refuse(scheduler, facts, rank, class, &line);
        }
        None
    }

    fn find_seat(
        &mut self,
        scheduler: &Scheduler,
        facts: &impl Facts,
        rank: Rank,
        class: ClassId,
        line: &LineKey,
    ) -> Option<(NodeName, Seat)> {
        let nodes = match line {
            LineKey::Blocked(_) => &self.changed,
            _ => &scheduler.open,
        };
        let (mut best, mut backlog, mut refusers) = (None::<(f64, &NodeName)>, None, Vec::new());
        for (seen, (fullness, name)) in nodes.iter().enumerate() {
            if seen >= NODES_COMPARED && (best.is_some() || backlog.is_some()) {
                break;
            }
            if !self.visits.is_worth_trying(name, fullness) {
                continue;
            }
            let candidate = Candidate::new(scheduler, facts, class, rank.seq, name);
            match candidate.check() {
                Ok(score) => {
                    best = best
                        .filter(|(best, _)| *best <= score)
                        .or(Some((score, name)))
                }
                Err(Refusal::Unsuitable(_)) => {}
                Err(Refusal::Short(_) | Refusal::MaxJobs)
                    if backlog.is_none()
                        && backlog::has_room(
                            candidate.node,
                            class,
                            candidate.forecast(),
                            facts.round_trip(name),
                        ) =>
                {
                    // A backlog would keep its slots from a job that outranks this one.
                    let waiting = (self.visits).waiting_for(
                        name,
                        candidate.machine,
                        &self.refused,
                        &scheduler.queue,
                    );
                    backlog = Some(name)
                        .filter(|_| !waiting.iter().any(|(other, _)| other.outranks(rank)));
                    refusers.push(name);
                }
                Err(_) => refusers.push(name),
            }
        }
        let slot = best.map(|(_, name)| (name.clone(), Seat::Slot));
        let seat = slot.or_else(|| Some((backlog?.clone(), Seat::Backlog)));
        if seat.is_none() {
            refusers
                .into_iter()
                .for_each(|name| self.visits.note_refusal(name));
        }
        seat
    }

    /// Files a class that no node takes now by what it waits for.
    fn refuse(
        &mut self,
        scheduler: &mut Scheduler,
        facts: &impl Facts,
        rank: Rank,
        class: ClassId,
        line: &LineKey,
    ) {
        let Scheduler {
            queue,
            nodes,
            reservations,
            ..
        } = scheduler;
        let constraints = &queue
            .key(class)
            .expect("a waiting class exists")
            .constraints;
        if let LineKey::Blocked(least) = line {
            let may_take = |(fullness, name)| {
                self.visits.is_worth_trying(name, fullness) && least.suit(name, facts.machine(name))
            };
            if !self.changed.iter().any(may_take) {
                queue.lines_mut().skip(line);
            }
        } else if nodes
            .keys()
            .any(|name| constraints.suit(name, facts.machine(name)))
        {
            queue.move_to(
                class,
                &LineKey::Blocked(Arc::new(constraints.rounded_down())),
            );
        } else {
            (nodes.iter_mut()).for_each(|(name, node)| node.note_size(facts.machine(name)));
            reservations.release(class);
            return queue.park(class, &LineKey::Unsuited(Arc::new(constraints.clone())));
        }
        reservations.reserve_if_starved(class, queue, nodes, facts);
        self.refused.push((rank, class));
    }

    fn take_seat(
        &mut self,
        scheduler: &mut Scheduler,
        facts: &impl Facts,
        rank: Rank,
        class: ClassId,
        name: &NodeName,
        seat: Seat,
    ) {
        let Scheduler {
            queue,
            reservations,
            nodes,
            ..
        } = scheduler;
        let machine = facts.machine(name);
        for &(earlier, passed) in self.visits.waiting_for(name, machine, &self.refused, queue) {
            reservations.note_passed(facts.now(), passed, earlier, rank);
        }
        reservations.release(class);
        queue.remove(class, rank.seq);
        let slot =
            (seat == Seat::Slot).then(|| super::forecast(queue, facts, class, machine).demand);
        let node = nodes.get_mut(name).expect("an open node is present");
        node.allocate(facts.now(), rank.seq, class, slot.as_ref());
        node.tried = queue
            .key(class)
            .and_then(|key| Some((rank.seq, key.trial?)));
        if let Some(demand) = &slot {
            reservations.add_passer(name, demand);
        }
        scheduler.count_against_caps(rank.seq, class);
        scheduler.last_slot = slot.map(|_| (class, name.clone()));
        let fullness = scheduler.refile(name, facts);
        if self.changed.contains(name) {
            self.changed.set(name, fullness);
        }
    }
}

/// While the store is congested, lets a short job follow the last of its class to a node that has
/// an idle CPU for it. They then share frames both ways.
fn follow(
    scheduler: &Scheduler,
    facts: &impl Facts,
    rank: Rank,
    class: ClassId,
) -> Option<(NodeName, Seat)> {
    let (last, name) = scheduler.last_slot.as_ref()?;
    (*last == class && facts.is_congested()).then_some(())?;
    let candidate = Candidate::new(scheduler, facts, class, rank.seq, name);
    let (job, used) = (candidate.forecast(), candidate.node.room().demand());
    let has_idle_cpu = used.cpus() + job.demand.cpus() <= candidate.machine.gauge.total.cpus;
    (job.seconds? < SHORT && has_idle_cpu && candidate.check().is_ok())
        .then(|| (name.clone(), Seat::Slot))
}
