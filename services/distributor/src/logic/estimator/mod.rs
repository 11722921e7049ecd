//! What each kind of job has been seen to need, and so what its next job is expected to.

mod kind;
mod naming;
mod trend;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use plimsoll_protocol::{JobSpec, Resource, api};
use plimsoll_wire::{AttemptUse, Cause, Ended};

use super::{
    Action,
    model::{
        Checked, ClassKey, Demand, Forecast, Growth, KindName, Machine, PerResource, RESOURCES,
        ensure,
    },
};
pub use kind::KindRecord;
use kind::{Guess, Kind};
use naming::Namer;

/// No job counts as less, which bounds a node's jobs at several hundred for each CPU.
const LEAST_CPUS: f64 = 0.002;
/// Bounds the writes of one save. The rest wait for the next.
const MAX_SAVES: usize = 64;

#[derive(Debug)]
pub(super) struct Estimator {
    all: BTreeMap<Arc<str>, Kind>,
    namer: Namer,
    unsaved: BTreeSet<Arc<str>>,
    /// Counts uses, to tell which kind was used longest ago.
    clock: u64,
    limit: usize,
    needs_are_exact: bool,
}

impl Estimator {
    pub(super) fn new(limit: usize, needs_are_exact: bool) -> Self {
        Self {
            all: BTreeMap::new(),
            namer: Namer::default(),
            unsaved: BTreeSet::new(),
            clock: 0,
            limit,
            needs_are_exact,
        }
    }

    /// The kind of a new job.
    pub(super) fn name(&mut self, job: &JobSpec) -> KindName {
        match &job.kind {
            Some(name) => KindName::plain(name),
            None => self.namer.name(&job.command),
        }
    }

    /// What a job's kind would be called if it were the first.
    pub(super) fn guess_name(job: &JobSpec) -> KindName {
        Self::new(1, false).name(job)
    }

    pub(super) fn forecast(&self, key: &ClassKey, machine: Machine) -> Forecast {
        use Resource::{Cpu, Memory};
        let unknown = Kind::default();
        let kind = self.all.get(&key.kind.name).unwrap_or(&unknown);
        let total = machine.gauge.total;
        // As if each CPU ran one such job.
        let below_pause = total.memory as f64 * machine.offer.watermarks.pause;
        let ours = (below_pause - machine.gauge.foreign.memory as f64).max(0.0);
        let share = ours / total.cpus.max(1.0).ceil();
        // What a user declares is a better first guess than ours.
        let declared = |resource| Some(key.constraints.needs(resource)).filter(|n| *n > 0.0);
        let guess = Guess {
            cpus: declared(Cpu).unwrap_or(1.0),
            memory: declared(Memory).map_or(share, |_| 0.0),
        };
        let mut learned = match self.needs_are_exact || key.is_probe() {
            true => Demand::default(),
            false => kind.demand(key.size(), guess),
        };
        learned[Cpu].mean = learned.cpus().min(total.cpus);
        let mut floor = PerResource::from_fn(|resource| key.floor(resource));
        floor[Cpu] = floor[Cpu].max(LEAST_CPUS);
        let amounts = PerResource::from_fn(|resource| learned[resource].at_least(floor[resource]));
        let known = (learned[Memory].mean - learned.guessed).max(floor[Memory]);
        let guessed = amounts[Memory].mean - known;
        Forecast {
            demand: Demand { amounts, guessed },
            floor,
            late_growth: kind.late_growth(),
            seconds: kind.seconds(key.size()).filter(|_| !key.is_primer()),
            start_seconds: kind.start_seconds(),
            urgent: key.urgent,
            pool: key.served_by(),
        }
    }

    /// How long a job of a class runs, once one of its kind has finished.
    pub(super) fn seconds(&self, key: &ClassKey) -> Option<f64> {
        self.all.get(&key.kind.name)?.seconds(key.size())
    }

    /// Learns from a worker that was started with no job.
    pub(super) fn primed(&mut self, name: &Arc<str>, ended: &Ended) {
        self.touch(name).primed(&ended.measured);
    }

    /// Learns from an attempt that is still running.
    pub(super) fn sample(&mut self, name: &Arc<str>, used: &AttemptUse) {
        self.touch(name).sample(used);
    }

    /// Learns how much an attempt that did its work took after it had looked settled.
    pub(super) fn learn_growth(&mut self, name: &Arc<str>, growth: Growth, ended: &Ended) {
        if let Some(plateau) = growth.plateau().filter(|_| ended.succeeded()) {
            let late = (ended.measured.peak_memory as f64 - plateau).max(0.0);
            self.touch(name).grew_late(late);
        }
    }

    /// Learns from an attempt that has ended.
    pub(super) fn learn(&mut self, kind: &KindName, size: Option<f64>, ended: &Ended) {
        let name = &kind.name;
        match ended.cause {
            Cause::CannotStart(_) | Cause::InputFailed(_) => return,
            Cause::Exited | Cause::TimedOut | Cause::OutputFailed(_) => {
                self.touch(name)
                    .learn(size, &ended.measured, ended.succeeded())
            }
            _ => return self.touch(name).cut_short(ended),
        }
        self.touch(name).alias.clone_from(&kind.alias);
        if !self.unsaved.contains(name) {
            self.unsaved.insert(name.clone());
        }
    }

    fn touch(&mut self, name: &Arc<str>) -> &mut Kind {
        if self.all.len() >= self.limit && !self.all.contains_key(name) {
            self.forget_the_stalest();
        }
        self.clock += 1;
        let kind = self.all.entry(name.clone()).or_insert_with(|| {
            // If it was forgotten and that is not saved yet, its old record is still in the store.
            let mut kind = Kind::default();
            kind.stored = self.unsaved.contains(name);
            kind
        });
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
            self.remove(&name);
        }
    }

    /// The kinds that go by a name, as their own or as their last job's alias.
    fn called(&self, name: &str) -> impl Iterator<Item = &Arc<str>> {
        let called = move |(own, kind): &(&Arc<str>, &Kind)| {
            ***own == *name || kind.alias.as_deref() == Some(name)
        };
        self.all.iter().filter(called).map(|(own, _)| own)
    }

    pub(super) fn knows(&self, name: &str) -> bool {
        self.called(name).next().is_some()
    }

    pub(super) fn forget(&mut self, name: &str) {
        for name in self.called(name).cloned().collect::<Vec<_>>() {
            self.remove(&name);
        }
    }

    fn remove(&mut self, name: &Arc<str>) {
        match self.all.remove(name).is_some_and(|kind| kind.stored) {
            true => self.unsaved.insert(name.clone()),
            false => self.unsaved.remove(name),
        };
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

    pub(super) fn check_invariants(&self) -> Checked {
        ensure!(
            self.all.len() <= self.limit,
            "too many kinds are remembered"
        );
        for (name, kind) in &self.all {
            let demand = kind.demand(None, Guess::default());
            let is_amount =
                |resource| (0.0..f64::INFINITY).contains(&demand[resource].with_margin());
            ensure!(
                RESOURCES.into_iter().all(is_amount),
                "{name} is expected to use {demand:?}"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
