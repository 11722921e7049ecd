//! Takes one sample of the whole node.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    time::{Duration, Instant},
};

use plimsoll_flow::Moment;
use plimsoll_wire::{AttemptId, Resources};

use super::{
    Census, Machine, Made,
    holdings::Surroundings,
    procfs::{Pid, Stat, cpu_seconds, ticks_to_seconds},
    tree::Tree,
};
use crate::logic::{Sample, TreeUse};

/// The time that one sample may spend on files, so that memory is never left unwatched.
const FILE_TIME: Duration = Duration::from_millis(20);
/// A younger attempt's descriptors and mappings are not looked at: it cannot hold much yet, and
/// most likely is about to end.
const HOLDINGS_FROM: Duration = Duration::from_millis(25);

/// An attempt to measure.
pub(crate) struct Root {
    pub(crate) attempt: AttemptId,
    /// Its first process; `None` while its start hangs.
    pub(crate) pid: Option<Pid>,
    pub(crate) began: Moment,
    pub(crate) folders: Vec<PathBuf>,
}

pub(crate) struct Reading {
    pub(crate) sample: Sample,
    /// For each of the sample's trees, the most file pages that one of its processes has mapped.
    pub(crate) mapped: Vec<u64>,
    /// For each attempt that has any, what would outlast it if it were killed now.
    pub(crate) made: Vec<(AttemptId, Vec<Made>)>,
    pub(crate) oom_kills: u64,
}

/// Lives in the warden, whose descendants the jobs are.
pub(crate) struct Meter {
    machine: Machine,
    census: Census,
    surroundings: Surroundings,
    trees: HashMap<AttemptId, Tree>,
}

impl Meter {
    pub(crate) fn new(machine: Machine) -> Self {
        Self {
            machine,
            census: Census::new(),
            surroundings: Surroundings::new(),
            trees: HashMap::new(),
        }
    }

    pub(crate) fn read(&mut self, roots: Vec<Root>) -> Reading {
        self.machine.follow_limits(Instant::now());
        let mut by_age: Vec<_> = roots.iter().map(|r| (r.began, r.attempt)).collect();
        by_age.sort();
        let attempts: Vec<_> = by_age.into_iter().map(|(_, attempt)| attempt).collect();
        self.follow_trees(roots);
        let trees = || attempts.iter().map(|id| (*id, &self.trees[id]));
        let made = trees().map(|(id, tree)| (id, tree.holdings.made()));
        Reading {
            mapped: trees().map(|(_, tree)| tree.peak_mapped).collect(),
            made: made.filter(|(_, made)| !made.is_empty()).collect(),
            sample: self.sample(&attempts),
            oom_kills: self.machine.cgroups.oom_kills(),
        }
    }

    fn follow_trees(&mut self, mut roots: Vec<Root>) {
        let mut members: HashMap<Pid, Vec<Pid>> = HashMap::new();
        if !roots.is_empty() {
            for (pid, owner) in self.census.take() {
                members.entry(owner).or_default().push(pid);
            }
        }
        self.surroundings.begin_sample(&self.machine.disk.folder);
        // The last attempts may find the time for files used up.
        fastrand::shuffle(&mut roots);
        let mut file_time = FILE_TIME;
        let mut before = std::mem::take(&mut self.trees);
        for root in roots {
            let known = before.remove(&root.attempt);
            let mut tree = known.unwrap_or_else(|| Tree::new(root.began));
            let pids = root.pid.and_then(|pid| members.remove(&pid));
            let age = plimsoll_bus::clock::now().since(root.began);
            tree.sample(&pids.unwrap_or_default(), age.as_secs_f64());
            let (folders, began) = (root.folders.as_slice(), Instant::now());
            if age >= HOLDINGS_FROM && !file_time.is_zero() {
                tree.look_at_holdings(folders, &mut self.surroundings);
            }
            tree.count_files(folders, Instant::now() + file_time);
            file_time = file_time.saturating_sub(began.elapsed());
            self.trees.insert(root.attempt, tree);
        }
    }

    /// What several attempts hold is charged to the first of them.
    fn sample(&mut self, attempts: &[AttemptId]) -> Sample {
        let warden = std::process::id() as Pid;
        let node = &mut self.surroundings;
        let disk_is_memory = (node.work_device).is_some_and(|d| node.devices.is_memory(d, warden));
        let mut counted = HashSet::new();
        let each = || attempts.iter().map(|id| &self.trees[id]);
        let disks: Vec<_> = each().map(|tree| tree.disk(&mut counted)).collect();
        let disk = self.machine.disk.scale(disks.iter().copied().sum());
        let used = each().zip(disks).map(|(tree, space)| TreeUse {
            memory: tree.used.memory
                + tree.holdings.memory(&mut counted)
                + if disk_is_memory { space.bytes } else { 0 },
            disk: disk.weigh(space),
            ..tree.used
        });
        let trees: Vec<_> = attempts.iter().copied().zip(used).collect();
        let memory: u64 = trees.iter().map(|(_, used)| used.memory).sum();
        let resident = memory.saturating_sub(each().map(Tree::swapped).sum());

        // The agent's and the warden's own work is part of what jobs cost, not foreign load.
        let stat = Stat::of(warden).unwrap_or_default();
        let ours = [warden, stat.parent].into_iter().filter_map(cpu_seconds);
        let living = each().map(|tree| tree.used.cpu_seconds);
        let ours = ours.chain(living).sum::<f64>() + ticks_to_seconds(stat.children_ticks);
        Sample {
            busy_cpus: self.machine.follow_cpus(Instant::now(), ours),
            total: Resources {
                disk: disk.total,
                ..self.machine.capacity
            },
            foreign: Resources {
                cpus: self.machine.foreign_cpus,
                memory: self.machine.foreign_memory(resident),
                disk: disk.foreign,
            },
            trees,
        }
    }
}
