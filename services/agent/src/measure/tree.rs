//! Follows one attempt's processes and scratch folder from sample to sample.
//!
//! A process whose CPU clock has not moved has changed nothing, and costs one system call.

use std::{
    collections::HashMap,
    path::Path,
    time::{Duration, Instant},
};

use super::{
    disk::Walk,
    procfs::{self, Pid, Schedule, Stat, field, read, ticks_to_seconds},
};
use crate::logic::TreeUse;

/// Below this, a process's shared pages are not worth finding.
const WORTH_SHARING: u64 = 2 << 20;
/// After a costly reading comes a pause of this many times its length, so it takes at most 5 % of a
/// CPU.
const PAUSE_FACTOR: u32 = 20;
/// A sleeping process is still read this often: the kernel may have swapped it out.
const REREAD: Duration = Duration::from_secs(10);
/// Makes the kernel pick a job before the agent, or anyone else's work, when memory runs out.
const OOM_SCORE: &str = "500";

#[derive(Default)]
pub(super) struct Tree {
    processes: HashMap<Pid, Process>,
    /// What has been observed of all its processes, living and dead.
    schedule: Schedule,
    used: TreeUse,
    /// The most file pages that one process has had mapped.
    pub(super) peak_mapped: u64,
    sharing: Costly,
    large_processes: usize,
    disk: Costly,
    walk: Option<Walk>,
}

#[derive(Default)]
struct Process {
    stat: Stat,
    read_at: Option<Instant>,
    cpu_seconds: f64,
    schedule: Schedule,
    /// Anonymous and shared memory that is resident.
    memory: u64,
    shmem: u64,
    /// The part of `memory` that is counted for other processes.
    shared: u64,
}

/// A reading that is repeated only after the tree has run, and after a pause.
#[derive(Default)]
struct Costly {
    stale: bool,
    rest_until: Option<Instant>,
}

impl Costly {
    fn is_due(&self, now: Instant) -> bool {
        self.stale && self.rest_until.is_none_or(|until| until <= now)
    }

    fn rest(&mut self, began: Instant) {
        self.rest_until = Some(Instant::now() + began.elapsed() * PAUSE_FACTOR);
    }
}

impl Process {
    /// Returns whether it may have changed, or `None` if it has gone.
    fn update(&mut self, pid: Pid, now: Instant, interval: f64, mapped: &mut u64) -> Option<bool> {
        let cpu_seconds = procfs::cpu_seconds(pid)?;
        let ran = cpu_seconds - self.cpu_seconds;
        let fresh = self.read_at.is_some_and(|at| now < at + REREAD);
        if ran == 0.0 && fresh && self.stat.state == 'S' {
            return Some(false);
        }
        let was_runnable = self.read_at.is_none() || self.stat.state == 'R';
        if self.read_at.replace(now).is_none() {
            let _ = std::fs::write(format!("/proc/{pid}/oom_score_adj"), OOM_SCORE);
        }
        self.stat = Stat::of(pid)?;
        self.cpu_seconds = cpu_seconds;

        let schedule = match self.stat.threads {
            1 => Schedule::of_main_thread(pid),
            _ => Schedule::of_all_threads(pid),
        };
        let schedule = schedule.unwrap_or_default();
        // The kernel counts a wait only once it is over, and a starved process must not look idle.
        let starved = was_runnable && self.stat.state == 'R' && ran == 0.0;
        let at_least = self.schedule.waited + if starved { interval } else { 0.0 };
        self.schedule = Schedule {
            ran: schedule.ran.max(self.schedule.ran),
            waited: schedule.waited.max(at_least),
        };

        let status = read(format!("/proc/{pid}/status"))?;
        let bytes = |name| field(&status, name).unwrap_or(0);
        self.shmem = bytes("RssShmem");
        self.memory = field(&status, "RssAnon").unwrap_or_else(|| bytes("VmRSS")) + self.shmem;
        *mapped = bytes("RssFile").max(*mapped);
        Some(true)
    }

    fn find_shared(&mut self, pid: Pid) -> Option<()> {
        let pages = read(format!("/proc/{pid}/smaps_rollup"))?;
        let bytes = |name| field(&pages, name);
        // Both figures come from one reading where they can, as the process may be growing.
        self.shared = match bytes("Pss_Anon").zip(bytes("Pss_Shmem")) {
            Some((anon, shmem)) => {
                bytes("Anonymous")?.saturating_sub(anon) + self.shmem.saturating_sub(shmem)
            }
            None => self.memory.saturating_sub(bytes("Pss")?),
        };
        Some(())
    }
}

impl Tree {
    pub(super) fn sample(&mut self, pids: &[Pid], wall_seconds: f64) -> TreeUse {
        let now = Instant::now();
        let interval = wall_seconds - self.used.wall_seconds;
        let mut before = std::mem::take(&mut self.processes);
        let mut changed = false;
        let mut large_newcomer = false;
        for &pid in pids {
            let mut process = before.remove(&pid).unwrap_or_default();
            let (schedule, was_small) = (process.schedule, process.memory < WORTH_SHARING);
            let Some(ran) = process.update(pid, now, interval, &mut self.peak_mapped) else {
                continue;
            };
            changed |= ran;
            large_newcomer |= was_small && process.memory >= WORTH_SHARING;
            self.schedule.ran += process.schedule.ran - schedule.ran;
            self.schedule.waited += process.schedule.waited - schedule.waited;
            self.processes.insert(pid, process);
        }
        self.sharing.stale |= changed;
        self.disk.stale |= changed;
        self.share_pages(now, large_newcomer);

        let processes = self.processes.values();
        let cpu = processes.map(|p| p.cpu_seconds + ticks_to_seconds(p.stat.children_ticks));
        let cpu_seconds = cpu.sum::<f64>().max(self.used.cpu_seconds);
        let waited = self.schedule.waited_for(cpu_seconds);
        let own = self.processes.values().filter(|p| !self.borrows_memory(p));
        self.used = TreeUse {
            wall_seconds,
            cpu_seconds,
            waited_seconds: waited.max(self.used.waited_seconds),
            memory: own.map(|p| p.memory.saturating_sub(p.shared)).sum(),
            disk: self.used.disk,
        };
        self.used
    }

    /// Between `vfork` and `exec` a child shows its waiting parent's memory as its own.
    fn borrows_memory(&self, child: &Process) -> bool {
        self.processes
            .get(&child.stat.parent)
            .is_some_and(|parent| {
                let waits = parent.stat.state == 'D' || parent.stat.threads > 1;
                let same = |p: &Process| (p.stat.address_space, p.memory);
                waits && child.shared == 0 && same(parent) == same(child)
            })
    }

    /// Splits shared pages among those that share them. It takes a walk of their page tables.
    fn share_pages(&mut self, now: Instant, large_newcomer: bool) {
        let is_large = |process: &Process| process.memory >= WORTH_SHARING;
        let large = self.processes.values().filter(|p| is_large(p)).count();
        let regrouped = std::mem::replace(&mut self.large_processes, large) != large;
        if !(regrouped || large_newcomer || self.sharing.is_due(now)) {
            return;
        }
        for (pid, process) in &mut self.processes {
            if !is_large(process) || (large == 1 && process.shmem == 0) {
                process.shared = 0;
            } else if process.stat.state != 'D' {
                // A process that is stuck on a mount may own the lock that this reading needs.
                process.find_shared(*pid);
            }
        }
        self.sharing.stale = false;
        self.sharing.rest(now);
    }

    /// The size of the scratch folder, as far as it can be found out by `until`.
    pub(super) fn weigh(&mut self, folder: &Path, until: Instant) -> u64 {
        let now = Instant::now();
        if self.walk.is_none() && now < until && self.disk.is_due(now) {
            self.disk.stale = false;
            self.walk = Some(Walk::new(folder));
        }
        if let Some(walk) = &mut self.walk {
            self.used.disk = self.used.disk.max(walk.bytes);
            if walk.advance(Some(until), |_| ()) {
                self.used.disk = walk.bytes;
                self.walk = None;
                self.disk.rest(now);
            }
        }
        self.used.disk
    }
}
