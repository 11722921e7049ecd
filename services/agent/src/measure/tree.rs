//! Follows one attempt's processes and folders from sample to sample.
//!
//! A process whose CPU clock has not moved has changed nothing, and costs one system call.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    time::{Duration, Instant},
};

use plimsoll_flow::Moment;
use rustix::time::{ClockId, clock_gettime};

use super::{
    disk::{Space, Walk},
    holdings::{Holder, Holdings, Id, Surroundings},
    pages::{self, Pages},
    procfs::{self, Pid, Schedule, Stat, ticks_to_seconds},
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

pub(super) struct Tree {
    processes: HashMap<Pid, Process>,
    /// What has been observed of all its processes, living and dead.
    schedule: Schedule,
    /// Its times, and the memory that is its processes' own.
    pub(super) used: TreeUse,
    /// The most file pages that one process has had mapped.
    pub(super) peak_mapped: u64,
    pub(super) holdings: Holdings,
    holding: Costly,
    sharing: Costly,
    large_processes: usize,
    disk: Costly,
    /// The last count of its folders that was completed, and the one under way.
    walked: Walk,
    walk: Option<Walk>,
}

#[derive(Default)]
struct Process {
    stat: Stat,
    /// The id under which `/proc` shows its memory and its files.
    view: Pid,
    read_at: Option<Instant>,
    cpu_seconds: f64,
    schedule: Schedule,
    pages: Pages,
    /// The part of its anonymous pages that is counted for other processes.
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

    fn rest(&mut self, cost: Duration) {
        self.rest_until = Some(Instant::now() + cost * PAUSE_FACTOR);
    }
}

/// Unlike the wall clock, it does not make a reading seem costly because the node is busy.
fn own_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

impl Process {
    /// Returns whether it may have changed, or `None` if it has gone.
    fn update(&mut self, pid: Pid, now: Instant, interval: f64) -> Option<bool> {
        let cpu_seconds = procfs::cpu_seconds(pid)?;
        let ran = cpu_seconds - self.cpu_seconds;
        let fresh = self.read_at.is_some_and(|at| now < at + REREAD);
        if ran == 0.0 && fresh && self.stat.state == 'S' {
            return Some(false);
        }
        let is_new = self.read_at.replace(now).is_none();
        let (was_runnable, was_copy) = (is_new || self.stat.state == 'R', self.stat.is_copy);
        if is_new {
            let _ = std::fs::write(format!("/proc/{pid}/oom_score_adj"), OOM_SCORE);
        }
        (self.view, self.stat) = Stat::of_living_thread(pid)?;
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

        self.pages = Pages::of(self.view)?;
        if was_copy && !self.stat.is_copy {
            self.shared = 0;
        }
        Some(true)
    }

    fn is_large(&self) -> bool {
        self.pages.anonymous >= WORTH_SHARING
    }

    /// A process that is stuck on a mount may own the lock that a look at its mappings needs.
    fn is_stuck(&self) -> bool {
        self.stat.state == 'D'
    }

    fn own_memory(&self) -> u64 {
        self.pages.anonymous.saturating_sub(self.shared) + self.pages.tables
    }
}

impl Tree {
    pub(super) fn new(began: Moment) -> Self {
        Self {
            processes: HashMap::new(),
            schedule: Schedule::default(),
            used: TreeUse::default(),
            peak_mapped: 0,
            holdings: Holdings::new(began),
            holding: Costly::default(),
            sharing: Costly::default(),
            large_processes: 0,
            disk: Costly::default(),
            walked: Walk::default(),
            walk: None,
        }
    }

    pub(super) fn sample(&mut self, pids: &[Pid], wall_seconds: f64) {
        let now = Instant::now();
        let interval = wall_seconds - self.used.wall_seconds;
        let mut before = std::mem::take(&mut self.processes);
        let mut changed = before.len() != pids.len();
        let mut newcomers = Vec::new();
        for &pid in pids {
            let mut process = before.remove(&pid).unwrap_or_default();
            let (schedule, was_large) = (process.schedule, process.is_large());
            let Some(ran) = process.update(pid, now, interval) else {
                changed = true;
                continue;
            };
            changed |= ran;
            newcomers.extend((process.is_large() && !was_large).then_some(pid));
            self.peak_mapped = self.peak_mapped.max(process.pages.file);
            self.schedule.ran += process.schedule.ran - schedule.ran;
            self.schedule.waited += process.schedule.waited - schedule.waited;
            self.processes.insert(pid, process);
        }
        for reading in [&mut self.sharing, &mut self.holding, &mut self.disk] {
            reading.stale |= changed;
        }
        self.share_pages(now, &newcomers);

        let processes = self.processes.values();
        let cpu = processes.map(|p| p.cpu_seconds + ticks_to_seconds(p.stat.children_ticks));
        let cpu_seconds = cpu.sum::<f64>().max(self.used.cpu_seconds);
        let waited = self.schedule.waited_for(cpu_seconds);
        let own = self.processes.values().filter(|p| !self.borrows_memory(p));
        self.used = TreeUse {
            wall_seconds,
            cpu_seconds,
            waited_seconds: waited.max(self.used.waited_seconds),
            memory: own.map(Process::own_memory).sum(),
            disk: 0,
        };
    }

    /// The part of its memory that takes no RAM, at most.
    pub(super) fn swapped(&self) -> u64 {
        let swapped = |p: &Process| p.pages.swapped.min(p.own_memory());
        self.processes.values().map(swapped).sum()
    }

    /// Between `vfork` and `exec` a child shows its waiting parent's memory as its own.
    ///
    /// A true copy shares some pages with its parent, but so may the parent with its own. Then the
    /// file pages tell, which a true copy does not inherit.
    fn borrows_memory(&self, child: &Process) -> bool {
        self.processes
            .get(&child.stat.parent)
            .is_some_and(|parent| {
                let waits = parent.is_stuck() || parent.stat.threads > 1;
                let same = |p: &Process| (p.stat.address_space, p.pages.anonymous);
                let is_no_true_copy = child.shared == 0 || child.pages == parent.pages;
                waits && child.stat.is_copy && is_no_true_copy && same(parent) == same(child)
            })
    }

    /// Splits shared pages among those that share them. `newcomers` have just become large.
    ///
    /// Processes are read one after another. A page's share grows whenever one lets go of it, so
    /// the shares of those that exit together can add up to several pages. The shares of those
    /// that still have it afterwards cannot.
    fn share_pages(&mut self, now: Instant, newcomers: &[Pid]) {
        let large = self.processes.values().filter(|p| p.is_large()).count();
        let regrouped = std::mem::replace(&mut self.large_processes, large) != large;
        if !(regrouped || !newcomers.is_empty() || self.sharing.is_due(now)) {
            return;
        }
        let began = own_cpu_time();
        let (mut unread, mut most_shared) = (Vec::new(), 0);
        for (pid, process) in &mut self.processes {
            let found = match process.is_large() && large > 1 {
                false => Some(0),
                true if process.is_stuck() => None,
                true => pages::find_shared(process.view, large as u64 - 1),
            };
            match found {
                Some(shared) => (process.shared, most_shared) = (shared, most_shared.max(shared)),
                None => unread.push(*pid),
            }
        }
        self.sharing.stale = unread.iter().any(|pid| self.processes[pid].is_stuck());
        for pid in unread {
            let guess = self.guess_shared(pid, newcomers.contains(&pid), most_shared);
            (self.processes.entry(pid)).and_modify(|p| p.shared = p.shared.max(guess));
        }
        for process in (self.processes.values_mut()).filter(|p| p.is_large() && large > 1) {
            let after = Pages::of(process.view).unwrap_or_default();
            if after.anonymous < process.pages.anonymous {
                process.pages = after;
                self.sharing.stale = true;
            }
        }
        self.sharing.rest(own_cpu_time() - began);
    }

    /// For a process that cannot be read. A new copy is taken to share all that it can, and
    /// any other party to a fork as much as any process that could be read.
    fn guess_shared(&self, pid: Pid, is_new: bool, most_shared: u64) -> u64 {
        let process = &self.processes[&pid];
        let is_its_copy = |other: &Process| other.stat.is_copy && other.stat.parent == pid;
        match self.processes.get(&process.stat.parent) {
            Some(parent) if process.stat.is_copy && is_new => {
                parent.pages.anonymous.min(process.pages.anonymous)
            }
            _ if process.stat.is_copy || self.processes.values().any(is_its_copy) => most_shared,
            _ => 0,
        }
    }

    /// Brings the holdings up to date, if that is due.
    pub(super) fn look_at_holdings(&mut self, folders: &[PathBuf], node: &mut Surroundings) {
        if !self.holding.is_due(Instant::now()) {
            return;
        }
        let living = self.processes.iter().filter(|(_, p)| p.pages.tables > 0);
        let holder = |(&pid, process): (&Pid, &Process)| Holder {
            pid,
            view: process.view,
            stuck: process.is_stuck(),
            pages: process.pages,
        };
        let holders: Vec<_> = living.map(holder).collect();
        // What a dying attempt held is still its own.
        if !holders.is_empty() {
            let began = own_cpu_time();
            self.holdings.look(&holders, folders, node);
            self.holding.stale = holders.iter().any(|holder| holder.stuck);
            self.holding.rest(own_cpu_time() - began);
        }
    }

    /// Goes on counting what is in the folders, if that is due, until `until` at the latest.
    pub(super) fn count_files(&mut self, folders: &[PathBuf], until: Instant) {
        let now = Instant::now();
        if self.walk.is_none() && now < until && self.disk.is_due(now) {
            self.disk.stale = false;
            self.walk = Some(Walk::of(folders));
        }
        if let Some(walk) = self.walk.take_if(|walk| walk.advance(Some(until), |_| ())) {
            self.walked = walk;
            self.disk.rest(now.elapsed());
        }
    }

    /// `counted` has the files that older attempts were charged for.
    pub(super) fn disk(&self, counted: &mut HashSet<Id>) -> Space {
        let so_far = self.walk.as_ref().map(Walk::space).unwrap_or_default();
        let named = self.walked.space().combine(so_far, u64::max);
        named.combine(
            self.holdings.disk(&self.walked, counted),
            u64::saturating_add,
        )
    }
}
