//! One walk through the queue: by priority, then arrival, each job to the node with the best room.
//!
//! A pass looks at the first job of each class, never at all jobs. A class that fitted nowhere is
//! tried again only on nodes that have changed since, never on all nodes.

use plimsoll_protocol::NodeName;
use plimsoll_wire::{ClassId, Seq};

use super::{
    Facts, NODES_COMPARED, Scheduler, backlog, checks::Candidate, open::OpenNodes, queue::Rank,
};

/// After this many classes have not fitted, only nodes that are mostly empty are worth going on for.
const REFUSALS_BEFORE_NARROWING: usize = 64;
/// Bounds the fruitless work of one pass, however many classes wait.
const MAX_MISSES: usize = 50_000;
/// Only the first few classes that did not fit can earn a reservation. The others' turn comes.
const CLASSES_WATCHED: usize = 4;
/// Seconds under which a job gains less from an emptier node than its own frames would cost.
const SHORT: f64 = 1.0;

#[derive(Debug, Default)]
pub(crate) struct Pass {
    /// The open nodes that changed since the last pass.
    changed: OpenNodes,
    /// The classes that did not fit, in order.
    refused: Vec<(Rank, ClassId)>,
    misses: usize,
    cursor: Option<Rank>,
}

/// What a node can do for a job.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Seat {
    /// Run it now.
    Slot,
    /// Keep it until another job of its class ends.
    Backlog,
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

    fn is_narrow(&self) -> bool {
        self.refused.len() >= REFUSALS_BEFORE_NARROWING
    }

    /// Takes the next job that fits out of the queue, and allocates room for it on a node.
    pub(crate) fn place_next(
        &mut self,
        scheduler: &mut Scheduler,
        facts: &impl Facts,
    ) -> Option<(Seq, NodeName)> {
        while let Some((rank, class)) = scheduler.queue.next_after(self.cursor) {
            self.cursor = Some(rank);
            if scheduler.cap_reached(class).is_some() {
                scheduler.reservations.release(class);
                scheduler.queue.unblock(class);
                continue;
            }
            let follows = follow(scheduler, facts, rank, class);
            if let Some((name, seat)) =
                follows.or_else(|| self.find_seat(scheduler, facts, rank, class))
            {
                self.take_seat(scheduler, facts, rank, class, &name, seat);
                return Some((rank.seq, name));
            }
            scheduler.queue.set_blocked(class);
            (scheduler.reservations).reserve_if_starved(
                class,
                &scheduler.queue,
                &scheduler.nodes,
                facts,
            );
            self.refused.push((rank, class));
            self.misses += 1;
            let roomy = scheduler
                .open
                .iter()
                .next()
                .is_some_and(|(f, _)| f.is_mostly_empty());
            if self.misses > MAX_MISSES || self.is_narrow() && !roomy {
                break;
            }
        }
        None
    }

    fn find_seat(
        &mut self,
        scheduler: &Scheduler,
        facts: &impl Facts,
        rank: Rank,
        class: ClassId,
    ) -> Option<(NodeName, Seat)> {
        let candidates = match scheduler.queue.is_blocked(class) {
            true => &self.changed,
            false => &scheduler.open,
        };
        let narrow = self.is_narrow();
        let (mut best, mut backlog, mut seen) = (None::<(f64, &NodeName)>, None, 0);
        for (_, name) in candidates
            .iter()
            .take_while(|(f, _)| !narrow || f.is_mostly_empty())
        {
            seen += 1;
            let candidate = Candidate::new(scheduler, facts, class, rank.seq, name);
            if !candidate.suits() || candidate.backs_off() || !candidate.may_pass() {
                continue;
            }
            let outranked = || {
                let higher = self
                    .refused
                    .iter()
                    .take_while(|(r, _)| r.priority < rank.priority);
                higher
                    .filter_map(|(_, other)| scheduler.queue.key(*other))
                    .any(|key| key.constraints.suit(name, candidate.machine))
            };
            if let Ok(score) = candidate.fit() {
                best = best
                    .filter(|(best, _)| *best <= score)
                    .or(Some((score, name)));
            } else if backlog.is_none()
                && backlog::has_room(
                    candidate.node,
                    class,
                    candidate.forecast(),
                    facts.round_trip(name),
                )
                && !outranked()
            {
                backlog = Some(name);
            }
            if seen >= NODES_COMPARED && (best.is_some() || backlog.is_some()) {
                break;
            }
        }
        let slot = best.map(|(_, name)| (name.clone(), Seat::Slot));
        let seat = slot.or_else(|| Some((backlog?.clone(), Seat::Backlog)));
        self.misses += if seat.is_none() { seen } else { 0 };
        seat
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
        let passed = self.refused.iter().take(REFUSALS_BEFORE_NARROWING);
        let passed = passed.filter(|(_, other)| {
            queue
                .key(*other)
                .is_some_and(|key| key.constraints.suit(name, machine))
        });
        for (earlier, other) in passed.take(CLASSES_WATCHED) {
            reservations.note_passed(facts.now(), *other, *earlier, rank);
        }
        reservations.release(class);
        queue.remove(class, rank.seq);
        let slot =
            (seat == Seat::Slot).then(|| super::forecast(queue, facts, class, machine).demand);
        let node = nodes.get_mut(name).expect("an open node is present");
        node.allocate(facts.now(), rank.seq, class, slot.as_ref());
        if let Some(demand) = &slot {
            reservations.add_passer(name, demand);
        }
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
    (*last == class && facts.is_congested() && scheduler.open.contains(name)).then_some(())?;
    let candidate = Candidate::new(scheduler, facts, class, rank.seq, name);
    let (room, job) = (candidate.node.room(), candidate.forecast());
    let follows = job.seconds? < SHORT
        && candidate.suits()
        && !scheduler.reservations.is_on(name)
        && !candidate.backs_off()
        && room.demand().cpus() + job.demand.cpus() <= candidate.machine.gauge.total.cpus
        && room.fit(&job.demand).is_ok();
    follows.then(|| (name.clone(), Seat::Slot))
}
