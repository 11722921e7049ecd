//! Caps on how many jobs of a kind run at once. Kinds without one cost nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use plimsoll_wire::Seq;

#[derive(Debug)]
struct Cap {
    max_running: u32,
    /// Its jobs that have been given to a node. Each flush removes those that no longer are.
    placed: BTreeSet<Seq>,
}

impl Cap {
    fn is_reached(&self) -> bool {
        self.placed.len() >= self.max_running as usize
    }
}

#[derive(Debug, Default)]
pub(crate) struct Caps(BTreeMap<Arc<str>, Cap>);

impl Caps {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, u32)> {
        self.0.iter().map(|(kind, cap)| (&**kind, cap.max_running))
    }

    pub(crate) fn get(&self, kind: &str) -> Option<u32> {
        self.0.get(kind).map(|cap| cap.max_running)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn set(&mut self, kind: &str, max_running: Option<u32>, placed: BTreeSet<Seq>) {
        match max_running {
            Some(max_running) => self.0.insert(
                kind.into(),
                Cap {
                    max_running,
                    placed,
                },
            ),
            None => self.0.remove(kind),
        };
    }

    /// The cap of a kind, if it keeps its next job from being placed.
    pub(super) fn reached(&self, kind: &str) -> Option<u32> {
        let cap = self.0.get(kind).filter(|cap| cap.is_reached())?;
        Some(cap.max_running)
    }

    pub(super) fn count(&mut self, seq: Seq, kind: &str) {
        if let Some(cap) = self.0.get_mut(kind) {
            cap.placed.insert(seq);
        }
    }

    /// Returns whether a cap that was reached no longer is.
    pub(super) fn review(&mut self, is_placed: impl Fn(Seq) -> bool) -> bool {
        let mut freed = false;
        for cap in self.0.values_mut() {
            let was_reached = cap.is_reached();
            cap.placed.retain(|seq| is_placed(*seq));
            freed |= was_reached && !cap.is_reached();
        }
        freed
    }

    /// Whether a job is counted against its kind's cap, or there is none.
    pub(super) fn counts(&self, seq: Seq, kind: &str) -> bool {
        self.0.get(kind).is_none_or(|cap| cap.placed.contains(&seq))
    }
}
