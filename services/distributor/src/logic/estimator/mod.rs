//! What each kind of job has been seen to need, and so what its next job is expected to.

mod growth;
mod kind;
mod naming;
mod trend;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use plimsoll_protocol::api;
use plimsoll_wire::{AttemptUse, Cause, Ended};

use super::{
    Action,
    nodes::Node,
    placement::{Amount, ClassKey, Demand},
};
pub(super) use growth::Growth;
pub use kind::KindRecord;
use kind::{Guess, Kind};
pub(super) use naming::default_kind;
pub(crate) use naming::fnv;

/// No job counts as less, which bounds a node's jobs at several hundred for each CPU.
const LEAST_CPUS: f64 = 0.002;
/// Bounds the writes of one save. The rest wait for the next.
const MAX_SAVES: usize = 64;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Forecast {
    pub demand: Demand,
    /// What it counts as even while it is measured to use less.
    pub least_cpus: f64,
    pub least_memory: f64,
    /// What it takes beyond its first plateau, if its kind has shown that.
    pub late_growth: Option<Amount>,
    /// How long it runs, once one of its kind has finished.
    pub seconds: Option<f64>,
}

#[derive(Debug)]
pub(super) struct Kinds {
    all: BTreeMap<Arc<str>, Kind>,
    unsaved: BTreeSet<Arc<str>>,
    /// Counts uses, to tell which kind was used longest ago.
    clock: u64,
    limit: usize,
    needs_are_exact: bool,
}

impl Kinds {
    pub(super) fn new(limit: usize, needs_are_exact: bool) -> Self {
        Self {
            all: BTreeMap::new(),
            unsaved: BTreeSet::new(),
            clock: 0,
            limit,
            needs_are_exact,
        }
    }

    pub(super) fn forecast(&self, key: &ClassKey, node: &Node) -> Forecast {
        let unknown = Kind::default();
        let kind = self.all.get(&key.kind).unwrap_or(&unknown);
        let (total, needs) = (node.gauge.total, key.needs());
        // As if each CPU ran one such job.
        let below_pause = total.memory as f64 * node.offer.watermarks.pause;
        let ours = (below_pause - node.gauge.foreign.memory as f64).max(0.0);
        let share = ours / total.cpus.max(1.0).ceil();
        // What a user declares is a better first guess than ours.
        let guess = Guess {
            cpus: if needs.cpus > 0.0 { needs.cpus } else { 1.0 },
            memory: if needs.memory > 0 { 0.0 } else { share },
        };
        let learned = match self.needs_are_exact {
            true => Demand::default(),
            false => kind.demand(key.size(), guess),
        };
        let least_cpus = needs.cpus.max(LEAST_CPUS);
        let least_memory = needs.memory.max(key.raised.memory) as f64;
        let memory = learned.memory.at_least(least_memory);
        let known = (learned.memory.mean - learned.guessed).max(least_memory);
        let demand = Demand {
            guessed: memory.mean - known,
            cpus: learned.cpus.min(total.cpus).max(least_cpus),
            memory,
            disk: learned
                .disk
                .at_least(needs.disk.max(key.raised.disk) as f64),
        };
        Forecast {
            demand,
            least_cpus,
            least_memory,
            late_growth: kind.late_growth(),
            seconds: kind.seconds(key.size()),
        }
    }

    /// Learns from an attempt that is still running.
    pub(super) fn glimpse(&mut self, name: &Arc<str>, used: &AttemptUse) {
        self.touch(name).glimpse(used);
    }

    /// Learns how much an attempt that did its work took after it had looked settled.
    pub(super) fn learn_growth(&mut self, name: &Arc<str>, growth: Growth, ended: &Ended) {
        if let Some(plateau) = growth.plateau.filter(|_| ended.succeeded()) {
            let late = (ended.measured.peak_memory as f64 - plateau).max(0.0);
            self.touch(name).grew_late(late);
        }
    }

    /// Learns from an attempt that has ended.
    pub(super) fn learn(&mut self, name: &Arc<str>, size: Option<f64>, ended: &Ended) {
        match ended.cause {
            Cause::CannotStart(_) | Cause::InputFailed(_) => return,
            Cause::Exited | Cause::TimedOut | Cause::OutputFailed(_) => {
                self.touch(name)
                    .learn(size, &ended.measured, ended.succeeded())
            }
            _ => return self.touch(name).cut_short(ended),
        }
        if !self.unsaved.contains(name) {
            self.unsaved.insert(name.clone());
        }
    }

    fn touch(&mut self, name: &Arc<str>) -> &mut Kind {
        if self.all.len() >= self.limit && !self.all.contains_key(name) {
            self.forget_the_stalest();
        }
        self.clock += 1;
        let kind = self.all.entry(name.clone()).or_default();
        kind.used = self.clock;
        kind
    }

    /// An eighth at a time, so that a stream of new kinds does not sort the table for each.
    fn forget_the_stalest(&mut self) {
        let mut by_use: Vec<_> = self
            .all
            .iter()
            .map(|(name, kind)| (kind.used, name.clone()))
            .collect();
        by_use.sort_unstable();
        for (_, name) in by_use.into_iter().take(self.all.len().div_ceil(8)) {
            self.forget(&name);
        }
    }

    /// Returns whether anything was known.
    pub(super) fn forget(&mut self, name: &str) -> bool {
        let Some((name, kind)) = self.all.remove_entry(name) else {
            return false;
        };
        match kind.stored {
            true => self.unsaved.insert(name),
            false => self.unsaved.remove(&name),
        };
        true
    }

    pub(super) fn restore(&mut self, record: KindRecord) {
        let name = record.name.clone();
        if let Some(restored) = Kind::restore(record) {
            let kind = self.touch(&name);
            let used = kind.used;
            *kind = restored;
            kind.used = used;
        }
    }

    pub(super) fn take_changes(&mut self) -> Vec<Action> {
        let names: Vec<_> = std::iter::from_fn(|| self.unsaved.pop_first())
            .take(MAX_SAVES)
            .collect();
        let save = |name: Arc<str>| {
            let record = self
                .all
                .get_mut(&name)
                .map(|kind| Box::new(kind.store(name.clone())));
            Action::SaveKind { name, record }
        };
        names.into_iter().map(save).collect()
    }

    pub(super) fn list(&self, after: Option<&str>) -> impl Iterator<Item = api::Kind> {
        let later = self
            .all
            .range::<str, _>((after.map_or(Unbounded, Excluded), Unbounded));
        later.map(|(name, kind)| kind.describe(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_the_kinds_that_were_used_longest_ago_are_forgotten() {
        let mut kinds = Kinds::new(16, false);
        for number in 0..100 {
            kinds.touch(&"regular".into());
            kinds.touch(&format!("once-{number}").into());
            assert!(kinds.all.len() <= 16);
        }
        let knows = |name| kinds.all.contains_key(name);
        assert!(knows("regular") && knows("once-99") && !knows("once-50"));
    }
}
