//! The order in which a pass visits the classes, and the classes that it need not visit.
//!
//! Classes that wait for the same thing stand in one line. A pass merges the lines by rank, and can
//! leave out a whole line at the cost of one class.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use plimsoll_wire::ClassId;

use super::rank::Rank;
use crate::logic::model::{Capped, Checked, Constraints, ensure};

/// What a line's classes wait for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LineKey {
    /// Their first try.
    Untried,
    /// Room on a node that meets at least these constraints. Only nodes that change are tried.
    Blocked(Arc<Constraints>),
    /// Any node that meets these constraints.
    Unsuited(Arc<Constraints>),
    /// A place under the cap of this kind or batch.
    Capped(Capped),
    /// Enough from the cluster's pool of this resource.
    Pool(Arc<str>),
    /// A pool of this resource that is large enough at all.
    LargerPool(Arc<str>),
}

#[derive(Debug, Default)]
struct Line {
    classes: BTreeMap<Rank, ClassId>,
    /// Its entry in `heads`.
    head: Option<Rank>,
    /// No pass visits it until it is woken.
    parked: bool,
    /// The current pass is done with it.
    skipped: bool,
}

#[derive(Debug, Default)]
pub(super) struct Lines {
    all: BTreeMap<LineKey, Line>,
    /// For each line that is to be visited, its first class after the cursor.
    heads: BTreeMap<Rank, (ClassId, LineKey)>,
    /// How far the current pass has got.
    cursor: Option<Rank>,
    /// The lines whose head the current pass has moved on.
    advanced: BTreeSet<LineKey>,
}

impl Lines {
    /// Moves a class within a line: from one rank, or from outside, to another or out of it.
    pub(super) fn update(
        &mut self,
        key: &LineKey,
        class: ClassId,
        from: Option<Rank>,
        to: Option<Rank>,
    ) {
        let line = self.all.entry(key.clone()).or_default();
        from.map(|rank| line.classes.remove(&rank));
        line.classes.extend(to.map(|rank| (rank, class)));
        self.file(key, |_| {});
    }

    /// Changes a line, and brings its entry in `heads` up to date.
    fn file(&mut self, key: &LineKey, change: impl FnOnce(&mut Line)) {
        let Some(line) = self.all.get_mut(key) else {
            return;
        };
        change(line);
        let later = (self.cursor.map_or(Unbounded, Excluded), Unbounded);
        let next = line.classes.range(later).next();
        let next = next.filter(|_| !line.parked && !line.skipped);
        let head = next.map(|(rank, _)| *rank);
        if head != line.head {
            mem::replace(&mut line.head, head).map(|old| self.heads.remove(&old));
            (self.heads).extend(next.map(|(rank, class)| (*rank, (*class, key.clone()))));
        }
        if line.classes.is_empty() {
            self.all.remove(key);
        } else if self.cursor.is_some() {
            self.advanced.insert(key.clone());
        }
    }

    /// The next class of the current pass.
    pub(super) fn advance(&mut self) -> Option<(Rank, ClassId, LineKey)> {
        let (&rank, (class, key)) = self.heads.first_key_value()?;
        let (class, key) = (*class, key.clone());
        self.cursor = Some(rank);
        self.file(&key, |_| {});
        Some((rank, class, key))
    }

    pub(super) fn skip(&mut self, key: &LineKey) {
        self.file(key, |line| line.skipped = true);
    }

    /// Ends a pass.
    pub(super) fn rewind(&mut self) {
        self.cursor = None;
        for key in mem::take(&mut self.advanced) {
            self.file(&key, |line| line.skipped = false);
        }
    }

    pub(super) fn set_parked(&mut self, key: &LineKey, parked: bool) {
        self.file(key, |line| line.parked = parked);
    }

    pub(super) fn parked(&self) -> impl Iterator<Item = &LineKey> {
        self.all
            .iter()
            .filter(|(_, line)| line.parked)
            .map(|(key, _)| key)
    }

    /// Whether a line is parked with a class that is ahead of this rank.
    pub(super) fn has_parked_before(&self, key: &LineKey, rank: Rank) -> bool {
        let line = self.all.get(key).filter(|line| line.parked);
        line.is_some_and(|line| line.classes.range(..rank).next().is_some())
    }

    pub(super) fn contains(&self, key: &LineKey, rank: Rank, class: ClassId) -> bool {
        (self.all.get(key)).is_some_and(|line| line.classes.get(&rank) == Some(&class))
    }

    pub(super) fn check_invariants(&self) -> Checked {
        for (key, line) in &self.all {
            let first = line.classes.keys().next().filter(|_| !line.parked);
            let is_filed = first.is_none_or(|first| self.heads.contains_key(first));
            ensure!(
                line.head.as_ref() == first && is_filed,
                "the next pass would miss {key:?}"
            );
        }
        Ok(())
    }
}
