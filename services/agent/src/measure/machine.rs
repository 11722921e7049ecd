//! What the node has, and how much of it other work has taken.
//!
//! A budget is a part of the machine. Other work counts against it only when our own use plus the
//! machine's free room is less than the budget. So agents that share a machine are separate nodes.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use plimsoll_wire::Resources;
use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

use super::{
    cgroup::{Cgroups, MemoryLimit},
    disk,
    procfs::{field, idle_ticks, read, ticks_to_seconds},
};

/// The kernel counts idle time in ticks, so a shorter interval would be mostly noise.
const CPU_INTERVAL: Duration = Duration::from_millis(200);
/// As other programs fill the disk, the node's total shrinks to this. Beyond that, their files
/// count as used.
const SMALLEST_DISK: u64 = 1 << 30;
/// The same, for a disk that had next to nothing left at the start.
const SMALLEST_FULL_DISK: u64 = 64 << 20;

/// The flags that make a node smaller than its machine.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Budget {
    pub(crate) cpus: Option<f64>,
    pub(crate) memory: Option<u64>,
    pub(crate) disk: Option<u64>,
}

pub(crate) struct Machine {
    pub(crate) capacity: Resources,
    pub(super) cgroups: Cgroups,
    budget: Budget,
    work_folder: PathBuf,
    memory_limits: Vec<MemoryLimit>,
    affinity: Option<CpuSet>,
    quota: Option<(f64, usize)>,
    smallest_disk: u64,
    clocks: Option<Clocks>,
    busy_cpus: f64,
    foreign_cpus: f64,
}

/// Totals, in seconds.
struct Clocks {
    at: Instant,
    ours: f64,
    idle: f64,
    group: Option<f64>,
}

fn host_memory(name: &str) -> Option<u64> {
    field(&read("/proc/meminfo")?, name)
}

impl Machine {
    pub(crate) fn new(budget: Budget, work_folder: PathBuf) -> Self {
        let cgroups = Cgroups::of_this_process();
        let host = host_memory("MemTotal").unwrap_or(0);
        let memory_limits: Vec<_> = cgroups.memory_limits().filter(|l| l.bytes < host).collect();
        let limits = memory_limits.iter().map(|limit| limit.bytes);
        let memory = limits.chain(budget.memory).fold(host, u64::min);

        let affinity = sched_getaffinity(None).ok();
        let online = || std::thread::available_parallelism().map_or(1, |n| n.get() as u32);
        let cores = f64::from(affinity.map_or_else(online, |set| set.count()));
        let quota = cgroups.cpu_quota().filter(|(cpus, _)| *cpus < cores);
        // A budget may have more CPUs than the machine, which does no harm, but not more memory.
        let cpus = budget.cpus.or(quota.map(|q| q.0)).unwrap_or(cores);

        let (size, available) = disk::space(&work_folder).unwrap_or_default();
        let smallest_disk = available.clamp(SMALLEST_FULL_DISK, SMALLEST_DISK).min(size);
        let disk = available
            .max(smallest_disk)
            .min(budget.disk.unwrap_or(u64::MAX));
        Self {
            capacity: Resources { cpus, memory, disk },
            cgroups,
            budget,
            work_folder,
            memory_limits,
            affinity,
            quota,
            smallest_disk,
            clocks: None,
            busy_cpus: 0.0,
            foreign_cpus: 0.0,
        }
    }

    /// The node's total and its foreign load, given that our jobs use this memory and disk.
    pub(super) fn weigh(&self, memory: u64, disk: u64) -> (Resources, Resources) {
        let groups = self.memory_limits.iter().filter_map(MemoryLimit::available);
        let free_memory = groups.chain(host_memory("MemAvailable")).min();
        let within_reach = memory.saturating_add(free_memory.unwrap_or(u64::MAX));
        let free_disk = disk::space(&self.work_folder).map_or(0, |(_, available)| available);
        let disk = disk.saturating_add(free_disk);
        let budget = self.budget.disk.unwrap_or(u64::MAX);
        let total = Resources {
            disk: disk.max(self.smallest_disk).min(budget),
            ..self.capacity
        };
        let foreign = Resources {
            cpus: self.foreign_cpus,
            memory: total.memory.saturating_sub(within_reach),
            disk: total.disk.saturating_sub(disk),
        };
        (total, foreign)
    }

    /// Takes all the CPU time that we have ever used, and returns how many CPUs we keep busy.
    pub(super) fn follow_cpus(&mut self, at: Instant, ours: f64) -> f64 {
        if self
            .clocks
            .as_ref()
            .is_some_and(|c| at < c.at + CPU_INTERVAL)
        {
            return self.busy_cpus;
        }
        let usable = |cpu| cpu < CpuSet::MAX_CPU && self.affinity.is_none_or(|set| set.is_set(cpu));
        let now = Clocks {
            at,
            ours,
            idle: ticks_to_seconds(idle_ticks(&read("/proc/stat").unwrap_or_default(), usable)),
            group: self.quota.and_then(|q| self.cgroups.cpu_seconds(q.1)),
        };
        if let Some(before) = &self.clocks {
            let interval = (now.at - before.at).as_secs_f64();
            let rate = |now: f64, before: f64| (now - before).max(0.0) / interval;
            let busy = rate(now.ours, before.ours);
            let mut free = rate(now.idle, before.idle);
            let mut most = self.affinity.map_or(f64::MAX, |set| f64::from(set.count()));
            if let Some((quota, _)) = self.quota {
                let used = now
                    .group
                    .zip(before.group)
                    .map_or(busy, |(n, b)| rate(n, b));
                free = free.min(quota - used).max(0.0);
                most = quota;
            }
            let foreign = (self.capacity.cpus.min(most) - busy - free).max(0.0);
            let weight = interval.min(1.0);
            self.busy_cpus += weight * (busy - self.busy_cpus);
            self.foreign_cpus += weight * (foreign - self.foreign_cpus);
        }
        self.clocks = Some(now);
        self.busy_cpus
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_work_does_not_count_against_a_budget_that_it_leaves_room_for() {
        let budget = Budget {
            cpus: Some(0.5),
            memory: Some(1 << 20),
            disk: Some(2 << 20),
        };
        let (total, foreign) = Machine::new(budget, std::env::temp_dir()).weigh(0, 0);
        assert_eq!(
            (total.cpus, total.memory, total.disk),
            (0.5, 1 << 20, 2 << 20)
        );
        assert_eq!((foreign.memory, foreign.disk), (0, 0));
    }

    #[test]
    fn without_a_budget_all_other_memory_is_foreign() {
        let (total, foreign) = Machine::new(Budget::default(), std::env::temp_dir()).weigh(0, 0);
        assert!((1..total.memory).contains(&foreign.memory));
    }
}
