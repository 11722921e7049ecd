//! Takes one sample of the whole node.

use std::{
    collections::HashMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use plimsoll_flow::Moment;
use plimsoll_wire::AttemptId;

use super::{
    Census, Machine,
    procfs::{Pid, Stat, cpu_seconds, ticks_to_seconds},
    tree::Tree,
};
use crate::logic::{Sample, TreeUse};

/// The time that one sample may spend on counting files, so that memory is never left unwatched.
const DISK_TIME: Duration = Duration::from_millis(15);

/// An attempt to measure.
pub(crate) struct Root {
    pub(crate) attempt: AttemptId,
    /// Its first process; `None` while its start hangs.
    pub(crate) pid: Option<Pid>,
    pub(crate) began: Moment,
    pub(crate) scratch: Option<PathBuf>,
}

pub(crate) struct Reading {
    pub(crate) sample: Sample,
    /// For each of the sample's trees, the most file pages that one of its processes has mapped.
    pub(crate) mapped: Vec<u64>,
    pub(crate) oom_kills: u64,
}

/// Lives in the warden, whose descendants the jobs are.
pub(crate) struct Meter {
    machine: Machine,
    census: Census,
    trees: HashMap<AttemptId, Tree>,
}

impl Meter {
    pub(crate) fn new(machine: Machine) -> Self {
        Self {
            machine,
            census: Census::new(),
            trees: HashMap::new(),
        }
    }

    pub(crate) fn read(&mut self, mut roots: Vec<Root>) -> Reading {
        let mut members: HashMap<Pid, Vec<Pid>> = HashMap::new();
        if !roots.is_empty() {
            for (pid, owner) in self.census.take() {
                members.entry(owner).or_default().push(pid);
            }
        }
        // The last attempts may find the time for counting files used up.
        fastrand::shuffle(&mut roots);
        let mut disk_time = DISK_TIME;
        let mut before = std::mem::take(&mut self.trees);
        let (mut trees, mut mapped) = (Vec::new(), Vec::new());
        for root in roots {
            let mut tree = before.remove(&root.attempt).unwrap_or_default();
            let pids = root.pid.and_then(|pid| members.remove(&pid));
            let age = plimsoll_bus::clock::now().since(root.began).as_secs_f64();
            let mut used = tree.sample(&pids.unwrap_or_default(), age);
            if let Some(folder) = &root.scratch {
                let began = Instant::now();
                used.disk = tree.weigh(folder, began + disk_time);
                disk_time = disk_time.saturating_sub(began.elapsed());
            }
            trees.push((root.attempt, used));
            mapped.push(tree.peak_mapped);
            self.trees.insert(root.attempt, tree);
        }
        Reading {
            sample: self.sample(trees),
            mapped,
            oom_kills: self.machine.cgroups.oom_kills(),
        }
    }

    fn sample(&mut self, trees: Vec<(AttemptId, TreeUse)>) -> Sample {
        let each = || trees.iter().map(|(_, used)| used);
        // The agent's and the warden's own work is part of what jobs cost, not foreign load.
        let warden = std::process::id() as Pid;
        let stat = Stat::of(warden).unwrap_or_default();
        let ours = [warden, stat.parent].into_iter().filter_map(cpu_seconds);
        let living = each().map(|used| used.cpu_seconds);
        let ours = ours.chain(living).sum::<f64>() + ticks_to_seconds(stat.children_ticks);
        let busy_cpus = self.machine.follow_cpus(Instant::now(), ours);
        let memory = each().map(|used| used.memory).sum();
        let (total, foreign) = self
            .machine
            .weigh(memory, each().map(|used| used.disk).sum());
        Sample {
            total,
            foreign,
            busy_cpus,
            trees,
        }
    }
}
