//! Caps on how many jobs of a kind run at once. Kinds without one cost nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use plimsoll_wire::Seq;

use crate::logic::model::KindName;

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

/// A job is under the caps of both its kind's names.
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

    pub(super) fn is_reached(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(Cap::is_reached)
    }

    fn on(&self, kind: &KindName) -> impl Iterator<Item = (&Arc<str>, &Cap)> {
        kind.names().filter_map(|name| self.0.get_key_value(name))
    }

    /// The cap that keeps the next job of a kind from being placed, if one does.
    pub(super) fn reached(&self, kind: &KindName) -> Option<(Arc<str>, u32)> {
        let (name, cap) = self.on(kind).find(|(_, cap)| cap.is_reached())?;
        Some((name.clone(), cap.max_running))
    }

    /// Whether a job that stopped now could not start again, because a cap has been lowered.
    pub(super) fn are_exceeded(&self, kind: &KindName) -> bool {
        (self.on(kind)).any(|(_, cap)| cap.placed.len() > cap.max_running as usize)
    }

    pub(super) fn counts(&self, seq: Seq, kind: &KindName) -> bool {
        self.on(kind).all(|(_, cap)| cap.placed.contains(&seq))
    }

    pub(super) fn set(&mut self, name: &str, max_running: Option<u32>, placed: BTreeSet<Seq>) {
        match max_running {
            Some(max_running) => self.0.insert(
                name.into(),
                Cap {
                    max_running,
                    placed,
                },
            ),
            None => self.0.remove(name),
        };
    }

    pub(super) fn count(&mut self, seq: Seq, kind: &KindName) {
        for name in kind.names() {
            if let Some(cap) = self.0.get_mut(name) {
                cap.placed.insert(seq);
            }
        }
    }

    /// Returns the caps that were reached, and no longer are.
    pub(super) fn review(&mut self, is_placed: impl Fn(Seq) -> bool) -> Vec<Arc<str>> {
        let freed = self.0.iter_mut().filter_map(|(name, cap)| {
            let was_reached = cap.is_reached();
            cap.placed.retain(|seq| is_placed(*seq));
            (was_reached && !cap.is_reached()).then(|| name.clone())
        });
        freed.collect()
    }
}
