//! The waiting jobs, by class, and the classes in the order of their first jobs.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use plimsoll_wire::{ClassId, Seq};

use crate::logic::model::{Checked, ClassKey, ensure};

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
pub(crate) struct Queue {
    classes: BTreeMap<ClassId, Class>,
    ids: BTreeMap<Arc<ClassKey>, ClassId>,
    order: BTreeMap<Rank, ClassId>,
    constrained: BTreeSet<ClassId>,
    last_id: u64,
    waiting: usize,
    /// A class has begun to wait, and has been tried on no node yet.
    has_news: bool,
}

impl Queue {
    pub(crate) fn len(&self) -> usize {
        self.waiting
    }

    pub(crate) fn classes(&self) -> usize {
        self.classes.len()
    }

    pub(crate) fn key(&self, id: ClassId) -> Option<&ClassKey> {
        self.classes.get(&id).map(|class| &*class.key)
    }

    /// Makes a job a member of its class.
    pub(crate) fn join(&mut self, key: ClassKey) -> ClassId {
        let id = self
            .ids
            .get(&key)
            .copied()
            .unwrap_or_else(|| self.found(Arc::new(key)));
        self.classes
            .entry(id)
            .and_modify(|class| class.members += 1);
        id
    }

    fn found(&mut self, key: Arc<ClassKey>) -> ClassId {
        self.last_id += 1;
        let id = ClassId(self.last_id);
        if key.constraints.are_learned() {
            self.constrained.insert(id);
        }
        self.ids.insert(key.clone(), id);
        let waiting = BTreeSet::new();
        let class = Class {
            key,
            waiting,
            members: 0,
            blocked: false,
        };
        self.classes.insert(id, class);
        id
    }

    pub(crate) fn leave(&mut self, id: ClassId, seq: Seq) {
        self.remove(id, seq);
        let Some(class) = self.classes.get_mut(&id) else {
            return;
        };
        class.members -= 1;
        if class.members == 0 {
            self.ids.remove(&class.key);
            self.classes.remove(&id);
            self.constrained.remove(&id);
        }
    }

    /// Lets a member wait.
    pub(crate) fn push(&mut self, id: ClassId, seq: Seq) {
        self.edit(id, |waiting| waiting.insert(seq));
    }

    pub(crate) fn remove(&mut self, id: ClassId, seq: Seq) {
        self.edit(id, |waiting| waiting.remove(&seq));
    }

    fn edit(&mut self, id: ClassId, edit: impl FnOnce(&mut BTreeSet<Seq>) -> bool) {
        let Some(class) = self.classes.get_mut(&id) else {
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
                None => (class.blocked, self.has_news) = (false, true),
            }
            self.order.extend(after.map(|rank| (rank, id)));
        }
    }

    pub(crate) fn first(&self, id: ClassId) -> Option<Seq> {
        self.rank(id).map(|rank| rank.seq)
    }

    pub(super) fn rank(&self, id: ClassId) -> Option<Rank> {
        self.classes.get(&id)?.rank()
    }

    pub(super) fn next_after(&self, cursor: Option<Rank>) -> Option<(Rank, ClassId)> {
        let later = (cursor.map_or(Unbounded, Excluded), Unbounded);
        self.order
            .range(later)
            .next()
            .map(|(rank, id)| (*rank, *id))
    }

    pub(super) fn is_blocked(&self, id: ClassId) -> bool {
        self.classes.get(&id).is_some_and(|class| class.blocked)
    }

    pub(super) fn set_blocked(&mut self, id: ClassId) {
        self.classes
            .entry(id)
            .and_modify(|class| class.blocked = true);
    }

    /// Has a class tried on every node again, since it has missed their changes.
    pub(super) fn unblock(&mut self, id: ClassId) {
        self.classes
            .entry(id)
            .and_modify(|class| class.blocked = false);
    }

    pub(super) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Asks for a pass, although no class or node has changed.
    pub(crate) fn reconsider(&mut self) {
        self.has_news = true;
    }

    /// Each class in which jobs wait, with the first of them and their number.
    pub(crate) fn waiting_classes(&self) -> impl Iterator<Item = (ClassId, Seq, usize)> {
        let count = |id| self.classes.get(id).map_or(0, |class| class.waiting.len());
        self.order
            .iter()
            .map(move |(rank, id)| (*id, rank.seq, count(id)))
    }

    pub(crate) fn constrained_classes(&self) -> Vec<ClassId> {
        self.constrained
            .iter()
            .copied()
            .filter(|id| self.first(*id).is_some())
            .collect()
    }

    pub(crate) fn contains(&self, id: ClassId, seq: Seq) -> bool {
        self.classes
            .get(&id)
            .is_some_and(|class| class.waiting.contains(&seq))
    }

    /// How many open jobs each class has.
    pub(crate) fn members(&self) -> impl Iterator<Item = (ClassId, usize)> {
        self.classes.iter().map(|(id, class)| (*id, class.members))
    }

    pub(super) fn check_invariants(&self) -> Checked {
        let waiting = self.classes.values().map(|class| class.waiting.len());
        ensure!(
            self.waiting == waiting.sum::<usize>(),
            "waiting jobs are miscounted"
        );
        for (id, class) in &self.classes {
            ensure!(
                class
                    .rank()
                    .is_none_or(|rank| self.order.get(&rank) == Some(id)),
                "{id:?} has lost its place"
            );
        }
        Ok(())
    }
}
