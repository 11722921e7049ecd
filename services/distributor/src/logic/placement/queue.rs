//! The waiting jobs, by class, and the classes in the order of their first jobs.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use plimsoll_flow::Moment;
use plimsoll_protocol::NodeName;
use plimsoll_wire::{ClassId, Seq};

use super::{Candidates, ClassKey, Room};

/// A job's place in the queue: by priority, then arrival.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub priority: Reverse<i32>,
    pub seq: Seq,
}

#[derive(Debug)]
pub(super) struct Class {
    pub key: Arc<ClassKey>,
    waiting: BTreeSet<Seq>,
    /// Its open jobs, waiting or not. The class ends with the last of them.
    members: usize,
    /// It fitted on no node, as they were then.
    blocked: bool,
    /// From when on it is owed room, since later jobs have passed its first.
    pub starves_at: Option<Moment>,
    pub held_on: Option<NodeName>,
}

impl Class {
    fn rank(&self) -> Option<Rank> {
        self.waiting.first().map(|&seq| Rank {
            priority: Reverse(self.key.priority),
            seq,
        })
    }
}

#[derive(Debug, Default)]
pub(in crate::logic) struct Queue {
    classes: BTreeMap<ClassId, Class>,
    lanes: BTreeMap<Arc<ClassKey>, ClassId>,
    order: BTreeMap<Rank, ClassId>,
    choosy: BTreeSet<ClassId>,
    last_lane: u64,
    waiting: usize,
    /// A class has begun to wait, and has been tried on no node yet.
    pub(super) has_news: bool,
    /// The nodes that can be sent a job.
    pub(super) open: Candidates,
    /// The nodes that hold jobs beyond their slots.
    pub(super) backlogged: BTreeSet<NodeName>,
    /// The nodes on which room is held.
    pub(super) holds: BTreeSet<NodeName>,
    pub(super) next_to_hold: Option<NodeName>,
    /// The class of the last job to be placed, and its node, if it got a slot.
    pub(super) run: Option<(ClassId, NodeName)>,
}

impl Queue {
    pub(in crate::logic) fn len(&self) -> usize {
        self.waiting
    }

    pub(in crate::logic) fn classes(&self) -> usize {
        self.classes.len()
    }

    pub(in crate::logic) fn key(&self, lane: ClassId) -> Option<&ClassKey> {
        self.classes.get(&lane).map(|class| &*class.key)
    }

    pub(super) fn class_mut(&mut self, lane: ClassId) -> Option<&mut Class> {
        self.classes.get_mut(&lane)
    }

    /// Makes a job a member of its class.
    pub(in crate::logic) fn join(&mut self, key: ClassKey) -> ClassId {
        let lane = self
            .lanes
            .get(&key)
            .copied()
            .unwrap_or_else(|| self.found(Arc::new(key)));
        self.classes
            .entry(lane)
            .and_modify(|class| class.members += 1);
        lane
    }

    fn found(&mut self, key: Arc<ClassKey>) -> ClassId {
        self.last_lane += 1;
        let lane = ClassId(self.last_lane);
        if key.is_choosy() {
            self.choosy.insert(lane);
        }
        self.lanes.insert(key.clone(), lane);
        let waiting = BTreeSet::new();
        let class = Class {
            key,
            waiting,
            members: 0,
            blocked: false,
            starves_at: None,
            held_on: None,
        };
        self.classes.insert(lane, class);
        lane
    }

    pub(in crate::logic) fn leave(&mut self, lane: ClassId, seq: Seq) {
        self.remove(lane, seq);
        let Some(class) = self.classes.get_mut(&lane) else {
            return;
        };
        class.members -= 1;
        if class.members == 0 {
            self.lanes.remove(&class.key);
            self.classes.remove(&lane);
            self.choosy.remove(&lane);
        }
    }

    /// Lets a member wait.
    pub(in crate::logic) fn push(&mut self, lane: ClassId, seq: Seq) {
        self.edit(lane, |waiting| waiting.insert(seq));
    }

    pub(in crate::logic) fn remove(&mut self, lane: ClassId, seq: Seq) {
        self.edit(lane, |waiting| waiting.remove(&seq));
    }

    fn edit(&mut self, lane: ClassId, edit: impl FnOnce(&mut BTreeSet<Seq>) -> bool) {
        let Some(class) = self.classes.get_mut(&lane) else {
            return;
        };
        let (before, count) = (class.rank(), class.waiting.len());
        if !edit(&mut class.waiting) {
            return;
        }
        self.waiting = self.waiting + class.waiting.len() - count;
        let after = class.rank();
        if before != after {
            match before {
                Some(rank) => drop(self.order.remove(&rank)),
                None => (class.blocked, class.starves_at, self.has_news) = (false, None, true),
            }
            self.order.extend(after.map(|rank| (rank, lane)));
        }
    }

    pub(super) fn first(&self, lane: ClassId) -> Option<Seq> {
        self.rank(lane).map(|rank| rank.seq)
    }

    pub(super) fn rank(&self, lane: ClassId) -> Option<Rank> {
        self.classes.get(&lane)?.rank()
    }

    pub(super) fn next_after(&self, cursor: Option<Rank>) -> Option<(Rank, ClassId)> {
        let later = (cursor.map_or(Unbounded, Excluded), Unbounded);
        self.order
            .range(later)
            .next()
            .map(|(rank, lane)| (*rank, *lane))
    }

    pub(super) fn is_blocked(&self, lane: ClassId) -> bool {
        self.classes.get(&lane).is_some_and(|class| class.blocked)
    }

    pub(super) fn set_blocked(&mut self, lane: ClassId) {
        self.classes
            .entry(lane)
            .and_modify(|class| class.blocked = true);
    }

    /// Has a class tried on every node again, since it has missed their changes.
    pub(super) fn unblock(&mut self, lane: ClassId) {
        self.classes
            .entry(lane)
            .and_modify(|class| class.blocked = false);
    }

    /// Asks for a pass, although no class or node has changed.
    pub(in crate::logic) fn reconsider(&mut self) {
        self.has_news = true;
    }

    pub(in crate::logic) fn is_waiting(&self, lane: ClassId, seq: Seq) -> bool {
        self.classes
            .get(&lane)
            .is_some_and(|class| class.waiting.contains(&seq))
    }

    /// Each class in which jobs wait, with the first of them and their number.
    pub(in crate::logic) fn waiting_classes(&self) -> impl Iterator<Item = (ClassId, Seq, usize)> {
        let count = |lane| {
            self.classes
                .get(lane)
                .map_or(0, |class| class.waiting.len())
        };
        self.order
            .iter()
            .map(move |(rank, lane)| (*lane, rank.seq, count(lane)))
    }

    pub(super) fn choosy_lanes(&self) -> Vec<ClassId> {
        self.choosy
            .iter()
            .copied()
            .filter(|lane| self.first(*lane).is_some())
            .collect()
    }

    /// Takes a node off the list of open ones.
    pub(in crate::logic) fn close(&mut self, name: &NodeName, room: &Room) {
        if let Some(fullness) = room.listed {
            self.open.remove(&(fullness, name.clone()));
        }
    }
}
