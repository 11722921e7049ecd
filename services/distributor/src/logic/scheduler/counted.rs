//! Who holds the counted resources, so that no pool of the cluster is overdrawn.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_protocol::Counts;
use plimsoll_wire::Seq;

#[derive(Debug, Default)]
pub(crate) struct Holders {
    jobs: BTreeMap<Seq, Counts>,
    /// Of all jobs, whether or not a resource has a pool.
    held: BTreeMap<String, u64>,
    /// Jobs that have given up their attempt, which may still be running.
    leaving: BTreeSet<Seq>,
}

impl Holders {
    pub(crate) fn held(&self, resource: &str) -> u64 {
        self.held.get(resource).copied().unwrap_or(0)
    }

    pub(super) fn counts(&self, seq: Seq) -> bool {
        self.jobs.contains_key(&seq) && !self.leaving.contains(&seq)
    }

    /// The pool that has too little left for a job, and its size.
    pub(super) fn lacking<'a>(&self, wanted: &Counts, pools: &'a Counts) -> Option<(&'a str, u32)> {
        wanted.iter().find_map(|(name, count)| {
            let (name, total) = pools.get_key_value(name)?;
            (self.held(name) + u64::from(*count) > u64::from(*total)).then_some((&**name, *total))
        })
    }

    /// Whether a job that stopped now could not start again, because a pool has been made smaller.
    pub(super) fn is_overdrawn(&self, wanted: &Counts, pools: &Counts) -> bool {
        let exceeds = |name: &String| {
            pools
                .get(name)
                .is_some_and(|all| self.held(name) > u64::from(*all))
        };
        wanted.keys().any(exceeds)
    }

    pub(super) fn hold(&mut self, seq: Seq, counts: &Counts) {
        if counts.is_empty() {
            return;
        }
        self.leaving.remove(&seq);
        if self.jobs.insert(seq, counts.clone()).is_none() {
            for (name, count) in counts {
                *self.held.entry(name.clone()).or_default() += u64::from(*count);
            }
        }
    }

    pub(super) fn let_go(&mut self, seq: Seq) {
        if self.jobs.contains_key(&seq) {
            self.leaving.insert(seq);
        }
    }

    /// Frees what the jobs held whose attempts are gone. Returns the resources.
    pub(super) fn review(&mut self, may_run: impl Fn(Seq) -> bool) -> BTreeSet<String> {
        let mut freed = BTreeSet::new();
        for seq in self.leaving.extract_if(.., |seq| !may_run(*seq)) {
            for (name, count) in self.jobs.remove(&seq).unwrap_or_default() {
                match self.held.get_mut(&name) {
                    Some(held) if *held > u64::from(count) => *held -= u64::from(count),
                    _ => drop(self.held.remove(&name)),
                }
                freed.insert(name);
            }
        }
        freed
    }
}
