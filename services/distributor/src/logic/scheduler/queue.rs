//! The waiting jobs, by class.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use plimsoll_wire::{ClassId, FIRST_CALL, Seq, is_call};

use super::lines::{LineKey, Lines};
use crate::logic::model::{Checked, ClassKey, ensure};

/// A job's place in the queue: urgent ones first, then by priority, then by arrival. The order is
/// defined here and nowhere else.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    urgent: Reverse<bool>,
    priority: Reverse<i32>,
    /// Its own number, or for a call, that of the last durable job before it.
    arrival: Seq,
    pub seq: Seq,
}

impl Rank {
    /// Urgent and ordinary jobs do not count against each other's CPUs, so neither passes the other.
    pub(super) fn competes_with(self, other: Self) -> bool {
        self.urgent == other.urgent
    }

    /// Whether it is ahead by more than its arrival, so that the other must not pass it at all.
    pub(super) fn outranks(self, other: Self) -> bool {
        self.competes_with(other) && self.priority < other.priority
    }
}

/// When the waiting calls came, as the durable jobs count time.
#[derive(Debug, Default)]
struct Arrivals {
    newest_job: Seq,
    /// Each call that was the first after a new job, and that job.
    steps: BTreeMap<Seq, Seq>,
}

impl Arrivals {
    /// Beyond this many, the oldest are merged, which only lets their calls come sooner.
    const MAX_STEPS: usize = 4096;

    fn note(&mut self, seq: Seq) {
        let last = self.steps.last_key_value();
        if !is_call(seq) {
            self.newest_job = self.newest_job.max(seq);
        } else if last.is_none_or(|(call, job)| *call < seq && *job < self.newest_job) {
            self.steps.insert(seq, self.newest_job);
            if self.steps.len() > Self::MAX_STEPS {
                self.steps.pop_first();
            }
        }
    }

    fn rank(&self, key: &ClassKey, seq: Seq) -> Rank {
        let before_call = || {
            self.steps
                .range(..=seq)
                .next_back()
                .map_or(0, |step| *step.1)
        };
        Rank {
            urgent: Reverse(key.urgent),
            priority: Reverse(key.priority),
            arrival: if is_call(seq) { before_call() } else { seq },
            seq,
        }
    }
}

#[derive(Debug)]
struct Class {
    key: Arc<ClassKey>,
    waiting: BTreeSet<Seq>,
    /// Its open jobs, waiting or not. The class ends with the last of them.
    members: usize,
    /// Where it stands while it has waiting jobs.
    line: LineKey,
    /// Of the first of them.
    rank: Option<Rank>,
    /// Where [`Queue::take_new_calls`] goes on.
    new_calls: Seq,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    classes: BTreeMap<ClassId, Class>,
    ids: BTreeMap<Arc<ClassKey>, ClassId>,
    lines: Lines,
    /// The classes whose constraints were learned from their jobs' own attempts.
    constrained: BTreeSet<ClassId>,
    urgent: BTreeSet<ClassId>,
    arrivals: Arrivals,
    last_id: u64,
    waiting: usize,
    /// Some class is to be tried although no node has changed.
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

    pub(crate) fn contains(&self, id: ClassId, seq: Seq) -> bool {
        (self.classes.get(&id)).is_some_and(|class| class.waiting.contains(&seq))
    }

    pub(crate) fn waiting_in(&self, id: ClassId) -> usize {
        self.classes.get(&id).map_or(0, |class| class.waiting.len())
    }

    /// The first call that waits in a class, if another waits behind it.
    pub(crate) fn first_of_several_calls(&self, id: ClassId) -> Option<Seq> {
        let mut calls = self.classes.get(&id)?.waiting.range(FIRST_CALL..);
        calls.next().copied().filter(|_| calls.next().is_some())
    }

    pub(super) fn take_new_calls(&mut self, id: ClassId) -> Vec<Seq> {
        let Some(class) = self.classes.get_mut(&id) else {
            return Vec::new();
        };
        let new: Vec<_> = class.waiting.range(class.new_calls..).copied().collect();
        class.new_calls = new.last().map_or(class.new_calls, |last| last + 1);
        new
    }

    /// How many of its open jobs do not wait here: they are on a node, or held.
    pub(crate) fn placed_of(&self, id: ClassId) -> usize {
        (self.classes.get(&id)).map_or(0, |class| class.members - class.waiting.len())
    }

    /// The urgent classes in which jobs wait, with the first of them.
    pub(super) fn waiting_urgently(&self) -> impl Iterator<Item = (ClassId, Seq)> {
        (self.urgent.iter()).filter_map(|id| Some((*id, self.first(*id)?)))
    }

    pub(super) fn rank_of(&self, key: &ClassKey, seq: Seq) -> Rank {
        self.arrivals.rank(key, seq)
    }

    pub(crate) fn first(&self, id: ClassId) -> Option<Seq> {
        self.rank(id).map(|rank| rank.seq)
    }

    pub(super) fn rank(&self, id: ClassId) -> Option<Rank> {
        self.classes.get(&id)?.rank
    }

    /// Whether two classes stand in the same line.
    pub(crate) fn wait_alike(&self, one: ClassId, other: ClassId) -> bool {
        let line = |id| self.classes.get(&id).map(|class| &class.line);
        line(one) == line(other)
    }

    /// How many open jobs each class has.
    pub(crate) fn members(&self) -> impl Iterator<Item = (ClassId, usize)> {
        self.classes.iter().map(|(id, class)| (*id, class.members))
    }

    /// Each class in which jobs wait, with the first of them and their number.
    pub(crate) fn waiting_classes(&self) -> impl Iterator<Item = (ClassId, Seq, usize)> {
        let classes = self.classes.iter();
        classes.filter_map(|(id, class)| Some((*id, *class.waiting.first()?, class.waiting.len())))
    }

    /// The waiting classes that fail if no node is left for them.
    pub(crate) fn constrained_classes(&self) -> Vec<ClassId> {
        let waits = |id: &ClassId| self.first(*id).is_some();
        self.constrained.iter().copied().filter(waits).collect()
    }

    /// Makes a job a member of its class.
    pub(super) fn join(&mut self, key: ClassKey) -> ClassId {
        let known = self.ids.get(&key).copied();
        let id = known.unwrap_or_else(|| self.create(Arc::new(key)));
        class_mut(&mut self.classes, id).members += 1;
        id
    }

    fn create(&mut self, key: Arc<ClassKey>) -> ClassId {
        self.last_id += 1;
        let id = ClassId(self.last_id);
        if key.constraints.are_learned() {
            self.constrained.insert(id);
        }
        if key.urgent {
            self.urgent.insert(id);
        }
        self.ids.insert(key.clone(), id);
        let class = Class {
            key,
            waiting: BTreeSet::new(),
            members: 0,
            line: LineKey::Untried,
            rank: None,
            new_calls: FIRST_CALL,
        };
        self.classes.insert(id, class);
        id
    }

    pub(super) fn leave(&mut self, id: ClassId, seq: Seq) {
        self.remove(id, seq);
        let class = class_mut(&mut self.classes, id);
        class.members -= 1;
        if class.members == 0 {
            self.ids.remove(&class.key);
            self.classes.remove(&id);
            self.constrained.remove(&id);
            self.urgent.remove(&id);
        }
    }

    /// Lets a member wait.
    pub(super) fn push(&mut self, id: ClassId, seq: Seq) {
        self.arrivals.note(seq);
        self.edit(id, |waiting| waiting.insert(seq));
    }

    pub(super) fn remove(&mut self, id: ClassId, seq: Seq) {
        self.edit(id, |waiting| waiting.remove(&seq));
    }

    fn edit(&mut self, id: ClassId, edit: impl FnOnce(&mut BTreeSet<Seq>) -> bool) {
        let class = class_mut(&mut self.classes, id);
        let (before, count) = (class.rank, class.waiting.len());
        edit(&mut class.waiting);
        self.waiting = self.waiting + class.waiting.len() - count;
        let first = class.waiting.first().copied();
        if before.map(|rank| rank.seq) == first {
            return;
        }
        class.rank = first.map(|seq| self.arrivals.rank(&class.key, seq));
        if before.is_none() {
            (class.line, self.has_news) = (LineKey::Untried, true);
        }
        self.lines.update(&class.line, id, before, class.rank);
    }

    /// Moves a waiting class to another line.
    pub(super) fn move_to(&mut self, id: ClassId, line: &LineKey) {
        let class = class_mut(&mut self.classes, id);
        let before = mem::replace(&mut class.line, line.clone());
        self.lines.update(&before, id, class.rank, None);
        self.lines.update(line, id, None, class.rank);
    }

    /// Moves a waiting class to a line that no pass visits until [`Self::wake`].
    pub(super) fn park(&mut self, id: ClassId, line: &LineKey) {
        self.move_to(id, line);
        self.lines.set_parked(line, true);
    }

    pub(super) fn wake(&mut self, line: &LineKey) {
        self.lines.set_parked(line, false);
        self.has_news = true;
    }

    pub(super) fn lines(&self) -> &Lines {
        &self.lines
    }

    pub(super) fn lines_mut(&mut self) -> &mut Lines {
        &mut self.lines
    }

    pub(super) fn take_news(&mut self) -> bool {
        mem::take(&mut self.has_news)
    }

    pub(super) fn check_invariants(&self) -> Checked {
        let waiting = self.classes.values().map(|class| class.waiting.len());
        ensure!(
            self.waiting == waiting.sum::<usize>(),
            "waiting jobs are miscounted"
        );
        for (id, class) in &self.classes {
            let in_line = |rank| self.lines.contains(&class.line, rank, *id);
            ensure!(
                class.rank.is_none_or(in_line),
                "{id:?} is missing from its line"
            );
        }
        self.lines.check_invariants()
    }
}

fn class_mut(classes: &mut BTreeMap<ClassId, Class>, id: ClassId) -> &mut Class {
    classes
        .get_mut(&id)
        .expect("a class lasts while it has members")
}
