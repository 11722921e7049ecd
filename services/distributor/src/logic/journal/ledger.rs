//! Which revisions of the bucket are accounted for. A gap shows that another leader wrote.

use std::{collections::BTreeSet, mem};

use crate::logic::{Action, Actions};

#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// Every entry up to here is known.
    known: u64,
    /// The known revisions beyond a gap.
    ahead: BTreeSet<u64>,
    known_at_last_look: u64,
    reading: bool,
}

impl Ledger {
    pub(super) fn known(&self) -> u64 {
        self.known
    }

    pub(super) fn has(&self, revision: u64) -> bool {
        revision <= self.known || self.ahead.contains(&revision)
    }

    pub(super) fn saw(&mut self, revision: u64) {
        if revision == self.known + 1 {
            self.advance_to(revision);
        } else if revision > self.known {
            self.ahead.insert(revision);
        }
    }

    pub(super) fn advance_to(&mut self, revision: u64) {
        self.known = self.known.max(revision);
        while let Some(next) = self.ahead.first().copied().filter(|r| *r <= self.known + 1) {
            self.known = self.known.max(next);
            self.ahead.pop_first();
        }
    }

    /// Reads on from the last known revision, unless our own writes are moving it along.
    pub(super) fn look(&mut self, out: &mut Actions) {
        if mem::replace(&mut self.known_at_last_look, self.known) == self.known {
            self.read_next(out);
        }
    }

    fn read_next(&mut self, out: &mut Actions) {
        if !mem::replace(&mut self.reading, true) {
            let from = self.known + 1;
            out.push_back(Action::ReadNext { from });
        }
    }

    pub(super) fn answered(&mut self) {
        self.reading = false;
    }

    /// Reads on after a foreign entry, or if a gap is left that no write of ours is about to close.
    pub(super) fn pass(&mut self, revision: u64, idle: bool, out: &mut Actions) {
        let foreign = !self.has(revision);
        self.advance_to(revision);
        if foreign || idle && !self.ahead.is_empty() {
            self.read_next(out);
        }
    }
}
