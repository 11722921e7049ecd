//! What the node has, and how much of it other work has taken.
//!
//! A budget is a part of the machine. Other work counts against it only when our own use plus the
//! machine's free room is less than the budget. So agents that share a machine are separate nodes.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use plimsoll_wire::Resources;
use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

use super::{
    cgroup::{Cgroups, MemoryLimit},
    disk::{Disk, Space},
    procfs::{field, idle_ticks, read, ticks_to_seconds},
};

/// The kernel counts idle time in ticks, so a shorter interval would be mostly noise.
const CPU_INTERVAL: Duration = Duration::from_millis(200);
/// How soon a change to the container's limits is noticed.
const LIMITS_INTERVAL: Duration = Duration::from_millis(900);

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
    pub(crate) disk: Arc<Disk>,
    budget: Budget,
    limits_read: Instant,
    memory_limits: Vec<MemoryLimit>,
    affinity: Option<CpuSet>,
    quota: Option<(f64, usize)>,
    clocks: Option<Clocks>,
    busy_cpus: f64,
    pub(super) foreign_cpus: f64,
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
        let disk = Arc::new(Disk::new(work_folder, budget.disk));
        let mut machine = Self {
            capacity: Resources {
                disk: disk.scale(Space::default()).total,
                ..Resources::default()
            },
            cgroups: Cgroups::of_this_process(),
            disk,
            budget,
            limits_read: Instant::now(),
            memory_limits: Vec::new(),
            affinity: None,
            quota: None,
            clocks: None,
            busy_cpus: 0.0,
            foreign_cpus: 0.0,
        };
        machine.read_limits();
        machine
    }

    /// A container can be resized, and a service moved to another group, while the agent runs.
    pub(super) fn follow_limits(&mut self, now: Instant) {
        if now >= self.limits_read + LIMITS_INTERVAL {
            self.limits_read = now;
            self.cgroups.follow_this_process();
            self.read_limits();
        }
    }

    fn read_limits(&mut self) {
        // A reading can fail for lack of descriptors, which says nothing about the limits.
        let Some(host) = host_memory("MemTotal") else {
            return;
        };
        let limits = self.cgroups.memory_limits();
        self.memory_limits = limits.filter(|limit| limit.bytes < host).collect();
        let limits = self.memory_limits.iter().map(|limit| limit.bytes);
        self.capacity.memory = limits.chain(self.budget.memory).fold(host, u64::min);

        let affinity = sched_getaffinity(None).ok();
        let online = || std::thread::available_parallelism().map_or(1, |n| n.get() as u32);
        let cores = f64::from(affinity.map_or_else(online, |set| set.count()));
        let quota = self.cgroups.cpu_quota().filter(|(cpus, _)| *cpus < cores);
        // A budget may have more CPUs than the machine, which does no harm, but not more memory.
        self.capacity.cpus = self.budget.cpus.or(quota.map(|q| q.0)).unwrap_or(cores);
        if (affinity, quota) != (self.affinity, self.quota) {
            // The totals so far are those of other CPUs.
            (self.affinity, self.quota, self.clocks) = (affinity, quota, None);
        }
    }

    /// The memory that other work has taken from the node, given that our jobs have this much in RAM.
    pub(super) fn foreign_memory(&self, resident: u64) -> u64 {
        let groups = self.memory_limits.iter().filter_map(MemoryLimit::available);
        let free = groups.chain(host_memory("MemAvailable")).min();
        let within_reach = resident.saturating_add(free.unwrap_or(u64::MAX));
        self.capacity.memory.saturating_sub(within_reach)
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
        let machine = Machine::new(budget, std::env::temp_dir());
        let total = machine.capacity;
        assert_eq!(
            (total.cpus, total.memory, total.disk),
            (0.5, 1 << 20, 2 << 20)
        );
        assert_eq!(machine.foreign_memory(0), 0);
        assert_eq!(machine.disk.scale(Space::default()).foreign, 0);
    }

    #[test]
    fn without_a_budget_all_other_memory_is_foreign() {
        let machine = Machine::new(Budget::default(), std::env::temp_dir());
        assert!((1..machine.capacity.memory).contains(&machine.foreign_memory(0)));
    }
}
