//! One walk through the queue: in order of rank, each job to the node with the best room.
//!
//! A pass looks at the first job of each class, never at all jobs. A class that fitted nowhere is
//! tried again only on nodes that have changed since, never on all nodes. Its work is bounded for
//! each node, so that jobs which wait for one node use up no other node's share.

use std::sync::Arc;

use plimsoll_protocol::NodeName;
use plimsoll_wire::{ClassId, Seq};

use super::{
    Facts, Scheduler,
    checks::{Candidate, Warmth},
    lines::LineKey,
    open::OpenNodes,
    queue::Queue,
    rank::Rank,
    search::{Search, Seat},
    turns,
    visits::Visits,
};

/// A job shorter than this many seconds gains more from sharing frames than from an emptier node.
const SHORT: f64 = 1.0;

#[derive(Debug, Default)]
pub(crate) struct Pass {
    /// The open nodes that changed since the last pass.
    changed: OpenNodes,
    visits: Visits,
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
        self.visits.jobs_refused(queue)
    }

    /// Takes the next job that fits out of the queue, and allocates room for it on a node.
    pub(crate) fn place_next(
        &mut self,
        scheduler: &mut Scheduler,
        facts: &impl Facts,
    ) -> Option<(Seq, NodeName)> {
        while let Some((rank, class, line)) = scheduler.queue.lines_mut().advance() {
            if turns::send_back(scheduler, class, rank) {
                continue;
            }
            if let Some(line) = scheduler.limit_on(class, facts) {
                scheduler.reservations.release(class);
                scheduler.queue.park(class, &line);
                continue;
            }
            self.visits.turn_to(rank);
            let seat = follow(scheduler, facts, rank, class).or_else(|| {
                let search = Search::new(scheduler, facts, &mut self.visits, (rank, class));
                match line {
                    LineKey::Blocked(_) => search.among(&self.changed),
                    _ => search.among_all(),
                }
            });
            if let Some((name, seat)) = seat {
                self.take_seat(scheduler, facts, rank, class, &name, seat);
                return Some((rank.seq, name));
            }
            self.refuse(scheduler, facts, rank, class, &line);
        }
        None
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
        let is_served = scheduler.is_served(class);
        let Scheduler {
            queue,
            nodes,
            reservations,
            pools,
            ..
        } = scheduler;
        let key = queue.key(class).expect("a waiting class exists");
        let (constraints, urgent) = (&key.constraints, key.urgent);
        let only_primes = key.only_primes();
        if let Some(pool) = key.served_by() {
            pools.note_line(facts.now(), pool, queue.waiting_in(class), false);
        }
        if let LineKey::Blocked(least) = line {
            let may_take = |(fullness, name)| {
                self.visits.is_worth_trying(name, fullness) && least.suit(name, facts.machine(name))
            };
            // What urgent jobs have used up of a node's tries does not count for ordinary ones.
            let suits = |(_, name)| urgent && least.suit(name, facts.machine(name));
            if !(self.changed.iter(urgent)).any(|node| may_take(node) || suits(node)) {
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
        // A flooded service is always passed, and must not hold up the others for that.
        if !(urgent && is_served || only_primes) {
            reservations.reserve_if_starved(class, queue, nodes, facts);
        }
        self.visits.note_refused(rank, class);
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
            pools,
            ..
        } = scheduler;
        let (now, machine) = (facts.now(), facts.machine(name));
        for &(earlier, passed) in self.visits.waiting_for(name, machine, queue) {
            reservations.note_passed(now, passed, earlier, rank);
        }
        reservations.release(class);
        queue.remove(class, rank.owner, rank.seq);
        let (job, is_slot) = (
            super::forecast(queue, facts, class, machine),
            seat != Seat::Backlog,
        );
        let node = nodes.get_mut(name).expect("an open node is present");
        pools.add(now, node.allocate(now, rank.seq, class, &job, is_slot));
        if let Some(pool) = job.pool {
            let starts = seat == Seat::Slot(Warmth::Cold);
            pools.note_line(now, pool, queue.waiting_in(class), starts);
        }
        let key = queue.key(class).expect("a job's class exists");
        node.tried = key.trial.map(|trial| (rank.seq, trial));
        let stake = turns::stake(key, &job, is_slot);
        if is_slot {
            reservations.add_passer(name, &job.demand);
        }
        turns::count_placed(scheduler, now, rank, stake);
        scheduler.count_against_limits(rank.seq, class);
        scheduler.last_slot = (is_slot && job.pool.is_none()).then(|| (class, name.clone()));
        let opening = scheduler.refile(name, facts);
        if self.changed.get(name, true).is_some() {
            self.changed.set(name, opening);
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
    (job.seconds? < SHORT && !job.urgent && has_idle_cpu && candidate.check().is_ok())
        .then(|| (name.clone(), Seat::Slot(Warmth::Ready)))
}
