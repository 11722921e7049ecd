//! Assignments that wait for a slot in their class.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use plimsoll_flow::Moment;
use plimsoll_wire::{Assignment, AttemptId, ClassId};

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// Only classes in which something waits or runs.
    classes: BTreeMap<ClassId, Queue>,
    /// Each waiting attempt's class, and when its patience ends.
    waiting: BTreeMap<AttemptId, (ClassId, Moment)>,
    arrivals: u64,
}

#[derive(Debug, Default)]
struct Queue {
    slots: u32,
    running: u32,
    /// With the order of arrival, which decides between classes.
    waiting: VecDeque<(u64, Arc<Assignment>)>,
}

impl Backlog {
    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.waiting.keys().copied()
    }

    pub(super) fn contains(&self, attempt: AttemptId) -> bool {
        self.waiting.contains_key(&attempt)
    }

    pub(super) fn push(&mut self, now: Moment, assignment: Arc<Assignment>) {
        let entry = (assignment.class, now + assignment.patience.0);
        self.waiting.insert(assignment.attempt, entry);
        self.arrivals += 1;
        let queue = self.classes.entry(assignment.class).or_default();
        queue.slots = assignment.slots;
        queue.waiting.push_back((self.arrivals, assignment));
    }

    /// The earliest arrival that has a free slot, and `may_start`.
    pub(super) fn next(&self, may_start: impl Fn(&Assignment) -> bool) -> Option<Arc<Assignment>> {
        let open = self.classes.values().filter(|q| q.running < q.slots);
        let heads = open.filter_map(|q| {
            let mut waiting = q.waiting.iter();
            waiting.find(|(_, assignment)| may_start(assignment))
        });
        let (_, first) = heads.min_by_key(|(arrival, _)| *arrival)?;
        Some(first.clone())
    }

    /// Moves a waiting assignment into a slot, and returns how long it has waited.
    pub(super) fn occupy(&mut self, now: Moment, assignment: &Assignment) -> Duration {
        let (_, patience_ends) = self.waiting[&assignment.attempt];
        self.change(assignment.class, |queue| queue.running += 1);
        self.remove(assignment.attempt);
        (now + assignment.patience.0).since(patience_ends)
    }

    pub(super) fn vacate(&mut self, class: ClassId) {
        self.change(class, |queue| queue.running -= 1);
    }

    /// Returns whether the attempt was waiting.
    pub(super) fn remove(&mut self, attempt: AttemptId) -> bool {
        let Some((class, _)) = self.waiting.remove(&attempt) else {
            return false;
        };
        self.change(class, |queue| {
            let place = queue.waiting.iter().position(|(_, a)| a.attempt == attempt);
            place.and_then(|place| queue.waiting.remove(place));
        });
        true
    }

    fn change(&mut self, class: ClassId, change: impl FnOnce(&mut Queue)) {
        if let Some(queue) = self.classes.get_mut(&class) {
            change(queue);
            if queue.running == 0 && queue.waiting.is_empty() {
                self.classes.remove(&class);
            }
        }
    }

    pub(super) fn out_of_patience(&self, now: Moment) -> Vec<AttemptId> {
        let expired = self.waiting.iter().filter(|(_, (_, end))| *end <= now);
        expired.map(|(attempt, _)| *attempt).collect()
    }

    pub(super) fn next_timeout(&self) -> Option<Moment> {
        self.waiting.values().map(|(_, end)| *end).min()
    }
}
