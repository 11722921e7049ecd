//! The node's counted resources, and which process tree holds each unit.
//!
//! Every start passes through here. One whose units a worker still holds waits until that has exited.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use plimsoll_protocol::{Counts, GPU};
use plimsoll_wire::{Assignment, AttemptId};

use super::{Command, Signal};

/// The names of each resource's units. A resource that is only a number has no entry.
pub type UnitNames = BTreeMap<String, Vec<String>>;

/// The variable in which a job gets its units of a resource, or their number.
pub fn resource_variable(resource: &str) -> String {
    let name = resource.to_ascii_uppercase().replace('-', "_");
    format!("PLIMSOLL_RESOURCE_{name}")
}

/// What the agent is to do.
#[derive(Debug)]
pub(super) enum Step {
    Start(Arc<Assignment>),
    /// It was stopped while it waited, so the host will never tell of its end.
    Stopped(AttemptId),
}

#[derive(Debug, Default)]
struct Holding {
    counts: Counts,
    names: UnitNames,
}

#[derive(Debug, Default)]
pub(super) struct Units {
    offered: Counts,
    names: UnitNames,
    holders: BTreeMap<AttemptId, Holding>,
    waiting: VecDeque<Arc<Assignment>>,
    stopped: Vec<AttemptId>,
}

/// Adds up several counts.
pub(super) fn sum<'a>(all: impl Iterator<Item = &'a Counts>) -> Counts {
    let mut sum = Counts::new();
    for (name, count) in all.flatten() {
        let total = sum.entry(name.clone()).or_default();
        *total = total.saturating_add(*count);
    }
    sum
}

/// Takes `part` from `counts`, and drops what has none left.
pub(super) fn subtract(counts: &mut Counts, part: &Counts) {
    counts.retain(|name, count| {
        *count = count.saturating_sub(part.get(name).copied().unwrap_or(0));
        *count > 0
    });
}

impl Units {
    /// GPUs without names are numbered from 0.
    pub(super) fn new(offered: Counts, mut names: UnitNames) -> Self {
        if let Some(count) = offered.get(GPU) {
            let numbered = || (0..*count).map(|index| index.to_string()).collect();
            names.entry(GPU.into()).or_insert_with(numbered);
        }
        Self {
            offered,
            names,
            ..Self::default()
        }
    }

    /// The part of a job's resources that this node counts.
    pub(super) fn counted(&self, wanted: &Counts) -> Counts {
        let mut counted = wanted.clone();
        counted.retain(|name, _| self.offered.contains_key(name));
        counted
    }

    /// Whether the node has `wanted` beside what is `taken`.
    pub(super) fn suffice(&self, wanted: &Counts, taken: &Counts) -> bool {
        wanted.iter().all(|(name, count)| {
            let taken = taken.get(name).copied().unwrap_or(0);
            (self.offered.get(name)).is_none_or(|total| *count <= total.saturating_sub(taken))
        })
    }

    pub(super) fn taken(&self) -> Counts {
        sum(self.holders.values().map(|holding| &holding.counts))
    }

    pub(super) fn held_by(&self, tree: AttemptId) -> Option<&Counts> {
        self.holders.get(&tree).map(|holding| &holding.counts)
    }

    pub(super) fn gpus_of(&self, tree: AttemptId) -> &[String] {
        let names = self.holders.get(&tree).and_then(|h| h.names.get(GPU));
        names.map_or(&[], Vec::as_slice)
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = AttemptId> {
        self.waiting.iter().map(|process| process.attempt)
    }

    /// What the starts that wait need, beyond what is free.
    pub(super) fn shortfall(&self) -> Counts {
        let wanted = self.waiting.iter().map(|p| &p.launch.resources);
        let held = self.holders.values().map(|holding| &holding.counts);
        let mut short = self.counted(&sum(wanted.chain(held)));
        subtract(&mut short, &self.offered);
        short
    }

    /// Returns the command as the host is to get it, unless it is not to get it now.
    pub(super) fn pass(&mut self, mut command: Command) -> Option<Command> {
        match &mut command {
            Command::Start(process) if !self.are_free_for(process) => {
                self.waiting.push_back(process.clone());
                return None;
            }
            Command::Start(process) => self.give(process),
            Command::Prepare(_, _, sponsor) => self.show_gpus(sponsor, &[]),
            Command::Signal(tree, Signal::Terminate | Signal::Kill) => {
                let place = self.waiting().position(|waiting| waiting == *tree);
                if place.and_then(|place| self.waiting.remove(place)).is_some() {
                    self.stopped.push(*tree);
                    return None;
                }
            }
            _ => {}
        }
        Some(command)
    }

    pub(super) fn next_step(&mut self) -> Option<Step> {
        if let Some(tree) = self.stopped.pop() {
            return Some(Step::Stopped(tree));
        }
        let place = self.waiting.iter().position(|p| self.are_free_for(p))?;
        self.waiting.remove(place).map(Step::Start)
    }

    fn are_free_for(&self, process: &Assignment) -> bool {
        let wanted = &process.launch.resources;
        wanted.is_empty() || self.suffice(wanted, &self.taken())
    }

    /// The variables go over the job's own `env`, which may be a copy of some other machine's.
    fn give(&mut self, process: &mut Arc<Assignment>) {
        let (tree, wanted) = (process.attempt, process.launch.resources.clone());
        let mut holding = Holding {
            counts: self.counted(&wanted),
            names: UnitNames::new(),
        };
        for (resource, count) in wanted {
            let units = self.free_names(&resource, count);
            let value = units.as_ref().map_or(count.to_string(), |u| u.join(","));
            let env = &mut Arc::make_mut(process).launch.env;
            env.insert(resource_variable(&resource), value);
            holding.names.extend(units.map(|units| (resource, units)));
        }
        if !holding.counts.is_empty() {
            self.holders.insert(tree, holding);
        }
        self.show_gpus(process, self.gpus_of(tree));
    }

    fn free_names(&self, resource: &str, count: u32) -> Option<Vec<String>> {
        let held = self.holders.values().filter_map(|h| h.names.get(resource));
        let held: BTreeSet<_> = held.flatten().collect();
        let free = (self.names.get(resource)?.iter()).filter(|name| !held.contains(name));
        Some(free.take(count as usize).cloned().collect())
    }

    fn show_gpus(&self, process: &mut Arc<Assignment>, gpus: &[String]) {
        if self.offered.contains_key(GPU) {
            let env = &mut Arc::make_mut(process).launch.env;
            env.insert("CUDA_VISIBLE_DEVICES".into(), gpus.join(","));
            // NVML numbers them so. CUDA would put the fastest first.
            env.insert("CUDA_DEVICE_ORDER".into(), "PCI_BUS_ID".into());
        }
    }

    /// A tree's processes are gone.
    pub(super) fn release(&mut self, tree: AttemptId) {
        self.holders.remove(&tree);
    }

    /// Every process has gone with the warden.
    pub(super) fn reset(&mut self) {
        (self.holders, self.waiting, self.stopped) = Default::default();
    }
}
