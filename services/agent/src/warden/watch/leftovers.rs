//! The processes that outlive a job's first one: whose they are, and when they are killed.

use std::collections::{HashMap, HashSet};

use plimsoll_flow::Moment;
use plimsoll_wire::AttemptId;

use super::Watch;
use crate::{
    measure::{Pid, is_zombie},
    warden::reaper,
};

impl Watch {
    /// Kills what ended jobs have left behind, unless it still has time to end by itself. Returns
    /// the jobs that still have processes, with those processes' owners.
    pub(super) fn sweep(&mut self, now: Moment) -> HashMap<AttemptId, HashSet<Pid>> {
        let mut left = HashMap::<_, HashSet<_>>::new();
        if !reaper::has_orphans() {
            return left;
        }
        let jobs = self.jobs.iter();
        let jobs = jobs.filter_map(|(id, job)| Some((job.startup.pid()?, *id)));
        let mut jobs: HashMap<_, _> = jobs.collect();
        let runs = |owner| {
            jobs.get(&owner)
                .is_some_and(|id| self.jobs[id].exit.is_none())
        };
        let is_wanted = |pid: &Pid| self.census.marked_owner(*pid).is_some_and(runs);
        // So that one job's daemon does not cost a census at the end of every other job.
        if (self.census.orphans()).is_some_and(|orphans| orphans.iter().all(is_wanted)) {
            return left;
        }

        let census = self.census.take();
        let owners: HashSet<Pid> = census.iter().map(|(_, owner)| *owner).collect();
        self.abandoned.retain(|owner| owners.contains(owner));
        self.unclaimed.retain(|owner, _| owners.contains(owner));
        for owner in owners.difference(&self.abandoned) {
            if !jobs.contains_key(owner) {
                let seen = *self.unclaimed.entry(*owner).or_insert(now);
                jobs.extend(self.last_that_could_own(seen).map(|id| (*owner, id)));
            }
        }
        let (mut doomed, mut lingering) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for (pid, owner) in census {
            let id = jobs.get(&owner);
            let Some((id, job)) = id.and_then(|id| Some((*id, self.jobs.get_mut(id)?))) else {
                doomed.push(pid);
                continue;
            };
            if job.exit.is_none() {
                continue;
            }
            left.entry(id).or_default().insert(owner);
            if job.is_killed(now) {
                doomed.push(pid);
                if !job.stopped && !is_zombie(pid) {
                    job.killed_leftovers.insert(pid);
                }
            } else if job.last_look.is_none() {
                lingering.entry(id).or_default().push(pid);
            }
        }
        doomed.into_iter().for_each(reaper::kill_with_group);
        self.take_last_looks(now, lingering);
        left
    }

    /// A process without a mark could be that of any job which had begun when it was first seen.
    /// So it lives as long as any of those does.
    fn last_that_could_own(&self, seen: Moment) -> Option<AttemptId> {
        let begun = self.jobs.iter().filter(|(_, job)| job.ordered <= seen);
        let last = begun.max_by_key(|(_, job)| (job.exit.is_none(), job.kill_at));
        last.map(|(id, _)| *id)
    }
}
