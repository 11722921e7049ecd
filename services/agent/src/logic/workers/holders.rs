//! Workers as the holders of counted resources and of a lease, which they keep while they live.

use plimsoll_flow::Moment;
use plimsoll_protocol::Counts;
use plimsoll_wire::AttemptId;

use super::{
    KEEP, Workers, cache,
    pool::Pool,
    worker::{State, Worker},
};
use crate::logic::{
    Signal, WorkerId,
    units::{Units, subtract, sum},
};

impl Workers {
    /// The processes that work on an attempt: its worker's, or its own.
    pub(in crate::logic) fn tree_of(&self, attempt: AttemptId) -> AttemptId {
        self.server_of(attempt).map_or(attempt, WorkerId::tree)
    }

    fn server_of(&self, attempt: AttemptId) -> Option<WorkerId> {
        let task = self.tasks.get(&attempt)?;
        task.worker.filter(|_| task.served.is_some())
    }

    /// Whether an attempt's end is to wait for its worker's.
    pub(in crate::logic) fn is_parting(&self, attempt: AttemptId) -> bool {
        self.parting.contains_key(&attempt)
    }

    /// A pool's workers whose units no primer gets: those that are kept, or were used lately. One
    /// that starts for an attempt is left out, since that attempt's claim stands for it.
    pub(super) fn pinned(&self, now: Moment, pool: &Pool) -> impl Iterator<Item = &Worker> {
        let kept = pool.kept(now).count();
        let members = pool.members.iter().map(|id| &self.all[id]).enumerate();
        let is_pinned = move |(place, worker): &(usize, &Worker)| match worker.job {
            Some(_) => !worker.is_starting(),
            None => *place < kept || now < worker.last_used + KEEP,
        };
        members.filter(is_pinned).map(|(_, worker)| worker)
    }

    /// What such workers hold while they have no job.
    pub(in crate::logic) fn pinned_idle(&self, now: Moment) -> Counts {
        sum(self.pools.values().flat_map(|pool| {
            let idle = self.pinned(now, pool).filter(|worker| worker.job.is_none());
            idle.map(|_| &pool.resources)
        }))
    }

    /// Sends away one worker without a job, if that helps the starts that wait for units. Returns
    /// whether it did.
    pub(in crate::logic) fn make_way(&mut self, now: Moment, units: &Units) -> bool {
        let is_unwanted = |id: &WorkerId| self.all.get(id).is_some_and(|w| w.is_spare());
        if let Some(id) = units.waiting().filter_map(WorkerId::of).find(is_unwanted) {
            self.stop(id, Signal::Kill);
            return true;
        }
        let is_going =
            |id: &WorkerId| matches!(self.all[id].state, State::Leaving(_) | State::Killed);
        let mut short = units.shortfall();
        for (id, _) in (self.all.iter()).filter(|(id, w)| w.job.is_none() && is_going(id)) {
            (units.held_by(id.tree())).inspect(|held| subtract(&mut short, held));
        }
        let helps = |id: &WorkerId| {
            let held = units.held_by(id.tree()).filter(|_| !is_going(id));
            held.is_some_and(|held| held.keys().any(|name| short.contains_key(name)))
        };
        match cache::by_worth(&self.all, &self.kept(now))
            .into_iter()
            .find(helps)
        {
            Some(id) if self.all[&id].is_starting() => self.stop(id, Signal::Kill),
            Some(id) => self.dismiss(now, id),
            None => return false,
        }
        true
    }

    /// A worker is frozen because the lease ran out. Returns the attempt that it serves. Without one
    /// it has nothing to lose, and is killed.
    pub(in crate::logic) fn on_lapse(&mut self, id: WorkerId) -> Option<AttemptId> {
        let job = self.all.get(&id)?.job;
        let served = job.filter(|job| self.server_of(*job).is_some());
        if served.is_none() {
            self.stop(id, Signal::Kill);
        }
        served
    }
}
