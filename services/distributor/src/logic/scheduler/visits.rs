//! What one pass has found out: which classes did not fit, and which nodes had no room for them.

use std::collections::BTreeMap;

use plimsoll_protocol::NodeName;
use plimsoll_wire::ClassId;

use super::{queue::Queue, rank::Rank, room::Fullness};
use crate::logic::model::Machine;

/// A node that has had no room for this many classes is tried for no more, unless it is mostly empty.
const REFUSALS_PER_NODE: usize = 64;
/// After this many refusals in all, each node is tried only until its next.
const MAX_REFUSALS: usize = 50_000;
/// Only the first few classes that a node refused can earn a reservation. The others' turn comes.
const CLASSES_WATCHED: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Visits {
    /// The classes that did not fit, in order.
    refused: Vec<(Rank, ClassId)>,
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

impl Visits {
    /// Urgent jobs come first in a pass, and what kept them out says nothing about ordinary ones.
    pub(super) fn turn_to(&mut self, rank: Rank) {
        if (self.refused.last()).is_some_and(|(last, _)| !last.competes_with(rank)) {
            *self = Self::default();
        }
    }

    pub(super) fn is_worth_trying(&self, name: &NodeName, fullness: Fullness) -> bool {
        let refusals = self.by_node.get(name).map_or(0, |visit| visit.refusals);
        let has_tries = refusals < REFUSALS_PER_NODE || fullness.is_mostly_empty();
        refusals == 0 || has_tries && self.refusals < MAX_REFUSALS
    }

    pub(super) fn note_refusal(&mut self, name: &NodeName) {
        self.by_node.entry(name.clone()).or_default().refusals += 1;
        self.refusals += 1;
    }

    pub(super) fn note_refused(&mut self, rank: Rank, class: ClassId) {
        self.refused.push((rank, class));
    }

    /// How many jobs wait in the classes for which some node had no room.
    pub(super) fn jobs_refused(&self, queue: &Queue) -> usize {
        let classes = self.refused.iter();
        classes.map(|(_, class)| queue.waiting_in(*class)).sum()
    }

    /// The jobs that any further job on this node would pass.
    pub(super) fn waiting_for(
        &mut self,
        name: &NodeName,
        machine: Machine,
        queue: &Queue,
    ) -> &[(Rank, ClassId)] {
        if self.refused.is_empty() {
            return &[];
        }
        let visit = self.by_node.entry(name.clone()).or_default();
        let suits =
            |class| (queue.key(class)).is_some_and(|key| key.constraints.suit(name, machine));
        let unsearched = self.refused[visit.searched..].iter();
        let suited = unsearched.filter(|(_, class)| suits(*class));
        (visit.suited).extend(suited.take(CLASSES_WATCHED - visit.suited.len()));
        visit.searched = self.refused.len();
        &visit.suited
    }
}
