//! The best seat for one job, among the nodes that a pass may try.

use std::cmp::Reverse;

use plimsoll_protocol::NodeName;
use plimsoll_wire::{ClassId, SourceId};

use super::{
    Facts, NODES_COMPARED, Scheduler, backlog,
    checks::{Candidate, Refusal, Warmth},
    open::OpenNodes,
    rank::Rank,
    room::Fullness,
    visits::Visits,
};
use crate::logic::model::ClassKey;

/// What a node can do for a job.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Seat {
    /// Run it now, or as soon as its worker has started.
    Slot(Warmth),
    /// Keep it until another job of its class ends.
    Backlog,
}

/// Of the nodes with room, the lowest is the best: by its workers, by how many of the job's bytes it
/// has, and then by how full it would be.
type Merit = (Warmth, Reverse<u64>, f64);

pub(super) struct Search<'a, F> {
    scheduler: &'a Scheduler,
    facts: &'a F,
    visits: &'a mut Visits,
    rank: Rank,
    class: ClassId,
    key: &'a ClassKey,
    sources: Vec<SourceId>,
    slot: Option<(Merit, &'a NodeName)>,
    backlog: Option<&'a NodeName>,
    refusers: Vec<&'a NodeName>,
}

impl<'a, F: Facts> Search<'a, F> {
    pub(super) fn new(
        scheduler: &'a Scheduler,
        facts: &'a F,
        visits: &'a mut Visits,
        (rank, class): (Rank, ClassId),
    ) -> Self {
        Self {
            scheduler,
            facts,
            visits,
            rank,
            class,
            key: scheduler.queue.key(class).expect("a waiting class exists"),
            sources: match scheduler.caches.is_empty() {
                true => Vec::new(),
                false => facts.sources(rank.seq),
            },
            slot: None,
            backlog: None,
            refusers: Vec::new(),
        }
    }

    /// Seeks an idle worker first, on the nodes that have any of its pool, however full they are.
    /// Then come the nodes that have its files.
    pub(super) fn among_all(mut self) -> Option<(NodeName, Seat)> {
        let Scheduler {
            open,
            pools,
            caches,
            ..
        } = self.scheduler;
        let (pool, urgent) = (self.key.served_by(), self.key.urgent);
        let hosts = pool.into_iter().flat_map(|pool| pools.hosts(pool));
        let hosts = hosts.filter_map(|(name, ..)| Some((open.get(name, urgent)?, name)));
        let is_warm = |search: &Self| matches!(search.slot, Some(((Warmth::Ready, ..), _)));
        self.compare(hosts, is_warm);
        if is_warm(&self) {
            return self.seat();
        }
        let hosts = caches.hosts(&self.sources);
        let hosts = hosts.filter_map(|name| Some((open.get(name, urgent)?, name)));
        self.compare(hosts, |search| search.slot.is_some());
        self.among(open)
    }

    pub(super) fn among(mut self, nodes: &'a OpenNodes) -> Option<(NodeName, Seat)> {
        let has_seat = |search: &Self| search.slot.is_some() || search.backlog.is_some();
        self.refusers.clear();
        self.compare(nodes.iter(self.key.urgent), has_seat);
        self.seat()
    }

    /// Tries a few nodes, and then more until it is satisfied.
    fn compare(
        &mut self,
        nodes: impl Iterator<Item = (Fullness, &'a NodeName)>,
        is_satisfied: impl Fn(&Self) -> bool,
    ) {
        for (seen, (fullness, name)) in nodes.enumerate() {
            if seen >= NODES_COMPARED && is_satisfied(self) {
                break;
            }
            if self.visits.is_worth_trying(name, fullness) {
                self.try_node(name);
            }
        }
    }

    fn try_node(&mut self, name: &'a NodeName) {
        let candidate = Candidate::new(self.scheduler, self.facts, self.class, self.rank.seq, name);
        let cached = || Reverse(self.scheduler.caches.bytes_on(name, &self.sources));
        match (candidate.check()).map(|(warmth, fullness)| (warmth, cached(), fullness)) {
            Ok(score) if self.slot.is_some_and(|(best, _)| best <= score) => {}
            Ok(score) => self.slot = Some((score, name)),
            Err(Refusal::Unsuitable(_)) => {}
            Err(why) => {
                let lacks_room = matches!(
                    why,
                    Refusal::Short(_) | Refusal::Counted | Refusal::MaxJobs | Refusal::Workers
                );
                if lacks_room && self.backlog.is_none() && self.may_wait_on(name, &candidate) {
                    self.backlog = Some(name);
                }
                self.refusers.push(name);
            }
        }
    }

    /// A backlog would keep its slots from a job that outranks this one, and its workers from an
    /// earlier job that needs them.
    fn may_wait_on(&mut self, name: &NodeName, candidate: &Candidate<F>) -> bool {
        let (queue, pool) = (&self.scheduler.queue, self.key.served_by());
        let is_owed = |(rank, class): &(Rank, ClassId)| {
            let shares_workers = || queue.key(*class).is_some_and(|key| key.served_by() == pool);
            rank.outranks(self.rank) || pool.is_some() && shares_workers()
        };
        let round_trip = self.facts.round_trip(name);
        backlog::has_room(candidate.node, self.class, candidate.forecast(), round_trip)
            && !(self
                .visits
                .waiting_for(name, candidate.machine, queue)
                .iter())
            .any(is_owed)
    }

    fn seat(self) -> Option<(NodeName, Seat)> {
        let slot = (self.slot).map(|((warmth, ..), name)| (name.clone(), Seat::Slot(warmth)));
        let seat = slot.or_else(|| Some((self.backlog?.clone(), Seat::Backlog)));
        if seat.is_none() {
            (self.refusers.into_iter()).for_each(|name| self.visits.note_refusal(name));
        }
        seat
    }
}
