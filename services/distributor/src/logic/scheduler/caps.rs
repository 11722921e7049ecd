//! Caps on how many jobs of a kind or of a batch run at once. Jobs without one cost nothing.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_wire::Seq;

use crate::logic::model::{Capped, ClassKey};

#[derive(Debug, Default)]
pub(crate) struct Caps {
    limits: BTreeMap<Capped, u32>,
    /// The jobs under each that have been given to a node. Each flush removes those that no longer are.
    placed: BTreeMap<Capped, BTreeSet<Seq>>,
}

impl Caps {
    pub(crate) fn of_kinds(&self) -> impl Iterator<Item = (&str, u32)> {
        self.limits.iter().map_while(|(capped, most)| match capped {
            Capped::Kind(name) => Some((&**name, *most)),
            Capped::Batch(_) => None,
        })
    }

    pub(crate) fn get(&self, capped: &Capped) -> Option<u32> {
        self.limits.get(capped).copied()
    }

    fn taken(&self, capped: &Capped) -> usize {
        self.placed.get(capped).map_or(0, BTreeSet::len)
    }

    pub(super) fn is_reached(&self, capped: &Capped) -> bool {
        (self.get(capped)).is_some_and(|most| self.taken(capped) >= most as usize)
    }

    fn on(&self, key: &ClassKey) -> impl Iterator<Item = (Capped, u32)> {
        let all = (!self.limits.is_empty()).then(|| key.caps());
        (all.into_iter().flatten()).filter_map(|one| self.get(&one).map(|most| (one, most)))
    }

    /// The cap that keeps the next job of a class from being placed, if one does.
    pub(super) fn reached(&self, key: &ClassKey) -> Option<(Capped, u32)> {
        self.on(key).find(|(capped, _)| self.is_reached(capped))
    }

    /// Whether a job that stopped now could not start again, because a cap has been lowered.
    pub(super) fn are_exceeded(&self, seq: Seq) -> bool {
        self.placed.iter().any(|(capped, placed)| {
            placed.contains(&seq) && placed.len() > self.limits[capped] as usize
        })
    }

    pub(super) fn counts(&self, seq: Seq, key: &ClassKey) -> bool {
        let has_it = |placed: &BTreeSet<Seq>| placed.contains(&seq);
        (self.on(key)).all(|(capped, _)| self.placed.get(&capped).is_some_and(has_it))
    }

    pub(super) fn set(&mut self, capped: Capped, most: Option<u32>, placed: BTreeSet<Seq>) {
        let Some(most) = most else {
            self.placed.remove(&capped);
            self.limits.remove(&capped);
            return;
        };
        self.limits.insert(capped.clone(), most);
        self.placed.entry(capped).or_default().extend(placed);
    }

    pub(super) fn count(&mut self, seq: Seq, key: &ClassKey) {
        for (capped, _) in self.on(key).collect::<Vec<_>>() {
            self.placed.entry(capped).or_default().insert(seq);
        }
    }

    /// Returns the caps that were reached, and no longer are.
    pub(super) fn review(&mut self, is_placed: impl Fn(Seq) -> bool) -> Vec<Capped> {
        let mut freed = Vec::new();
        self.placed.retain(|capped, placed| {
            let (before, most) = (placed.len(), self.limits[capped] as usize);
            placed.retain(|seq| is_placed(*seq));
            freed.extend((placed.len() < most && most <= before).then(|| capped.clone()));
            !placed.is_empty()
        });
        freed
    }
}
