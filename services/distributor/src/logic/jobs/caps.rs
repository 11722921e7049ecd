//! Caps on how many jobs of a kind run at once. Kinds without one cost nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use plimsoll_wire::{ClassId, Seq};

use crate::logic::Distributor;

#[derive(Debug)]
pub(in crate::logic) struct Cap {
    pub max_running: u32,
    /// Its jobs that have been given to a node. Each flush removes those that no longer are.
    placed: BTreeSet<Seq>,
}

impl Cap {
    fn is_reached(&self) -> bool {
        self.placed.len() >= self.max_running as usize
    }
}

pub(in crate::logic) type Caps = BTreeMap<Arc<str>, Cap>;

impl Distributor {
    /// Takes in the stored cap of a kind, or that it has none any more. Running jobs go on.
    pub fn set_cap(&mut self, kind: &str, max_running: Option<u32>) {
        self.queue.reconsider();
        let Some(max_running) = max_running else {
            return drop(self.caps.remove(kind));
        };
        let of_kind = |lane| self.queue.key(lane).is_some_and(|key| *key.kind == *kind);
        let tenants = self
            .nodes
            .present
            .values()
            .flat_map(|node| node.tenants.iter());
        let attempts = tenants
            .map(|(attempt, _)| attempt)
            .chain(self.nodes.orphans.keys().copied());
        let placed = attempts.map(|attempt| attempt.job());
        let placed = placed.filter(|seq| {
            self.jobs
                .get(*seq)
                .and_then(|job| job.lane)
                .is_some_and(of_kind)
        });
        self.caps.insert(
            kind.into(),
            Cap {
                max_running,
                placed: placed.collect(),
            },
        );
    }

    /// The kinds that have a cap.
    pub fn capped_kinds(&self) -> impl ExactSizeIterator<Item = &str> {
        self.caps.keys().map(|kind| &**kind)
    }

    /// The cap that keeps a class from being placed, if one does.
    pub(in crate::logic) fn cap_reached(&self, lane: ClassId) -> Option<u32> {
        self.caps.first_key_value()?;
        let cap = self.caps.get(&self.queue.key(lane)?.kind)?;
        cap.is_reached().then_some(cap.max_running)
    }

    pub(super) fn count_placed(&mut self, seq: Seq, kind: &str) {
        if let Some(cap) = self.caps.get_mut(kind) {
            cap.placed.insert(seq);
        }
    }

    pub(in crate::logic) fn review_caps(&mut self) {
        for cap in self.caps.values_mut() {
            let was_reached = cap.is_reached();
            cap.placed.retain(|seq| {
                self.jobs.get(*seq).is_some_and(|job| match job.lane {
                    Some(lane) => !self.queue.is_waiting(lane, *seq),
                    // Its record is still being loaded.
                    None => job.live().is_none(),
                })
            });
            if was_reached && !cap.is_reached() {
                self.queue.reconsider();
            }
        }
    }
}
