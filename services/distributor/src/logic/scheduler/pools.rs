//! Which nodes have workers of each pool, and whether one more would be worth its start.

use std::collections::BTreeMap;

use plimsoll_flow::Moment;
use plimsoll_protocol::{NodeName, api::WorkerState};
use plimsoll_wire::{PoolId, PoolUse};

use super::node::Share;
use crate::logic::model::Forecast;

/// A line that is this short on average never adds up to a start.
const NEGLIGIBLE_LINE: f64 = 0.05;

/// One pool's workers on one node, busy or not.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Crew {
    /// With those that are still starting.
    pub all: u32,
    pub ready: u32,
}

#[derive(Debug, Default)]
struct Pool {
    hosts: BTreeMap<NodeName, Crew>,
    /// These three are sums over the nodes.
    ready: u32,
    slots: u32,
    allocations: u32,
    /// Its jobs in the queue, as the last pass left them.
    queued: usize,
    /// The seconds that its jobs would have waited with the workers that it has now, up to `at`.
    waited: f64,
    at: Moment,
}

impl Pool {
    fn backlog(&self) -> f64 {
        f64::from(self.allocations - self.slots)
    }

    fn waited_by(&self, now: Moment) -> f64 {
        // While as many workers start as are ready, the line is theirs to shorten.
        let line = match (1..2 * self.ready).contains(&self.slots) {
            true => self.queued as f64 + self.backlog(),
            false => 0.0,
        };
        (self.waited + (line - NEGLIGIBLE_LINE) * now.since(self.at).as_secs_f64()).max(0.0)
    }
}

/// Only pools that have a worker, or a job on a node.
#[derive(Debug, Default)]
pub(crate) struct Pools(BTreeMap<PoolId, Pool>);

impl Pools {
    pub(super) fn crew(&self, pool: PoolId, name: &NodeName) -> Crew {
        let host = self.0.get(&pool).and_then(|pool| pool.hosts.get(name));
        host.copied().unwrap_or_default()
    }

    /// The nodes that have workers of a pool, with how many each has and how many of those are ready.
    pub(crate) fn hosts(&self, pool: PoolId) -> impl Iterator<Item = (&NodeName, u32, u32)> {
        let hosts = self.0.get(&pool).into_iter().flat_map(|pool| &pool.hosts);
        hosts.map(|(name, crew)| (name, crew.all, crew.ready))
    }

    pub(crate) fn is_ready_only_elsewhere(&self, pool: PoolId, name: &NodeName) -> bool {
        self.crew(pool, name).ready == 0 && self.0.get(&pool).is_some_and(|pool| pool.ready > 0)
    }

    /// How many of a pool's jobs run, or wait for their worker to start.
    pub(super) fn slots(&self, pool: PoolId) -> u32 {
        self.0.get(&pool).map_or(0, |pool| pool.slots)
    }

    fn change(&mut self, now: Moment, id: PoolId, change: impl FnOnce(&mut Pool)) {
        let pool = self.0.entry(id).or_default();
        (pool.waited, pool.at) = (pool.waited_by(now), now);
        change(pool);
        if pool.allocations == 0 && pool.hosts.is_empty() {
            self.0.remove(&id);
        }
    }

    /// Replaces what a node was known to have.
    pub(super) fn rehost(
        &mut self,
        now: Moment,
        name: &NodeName,
        from: &[PoolUse],
        to: &[PoolUse],
    ) {
        for listed in to {
            let all = listed.workers.iter();
            let ready = all.clone().filter(|w| w.state != WorkerState::Starting);
            let (all, ready) = (all.count() as u32, ready.count() as u32);
            self.change(now, listed.pool, |pool| {
                let before = pool.hosts.insert(name.clone(), Crew { all, ready });
                pool.ready = pool.ready + ready - before.map_or(0, |crew| crew.ready);
            });
        }
        for gone in from.iter().filter(|p| to.iter().all(|q| q.pool != p.pool)) {
            self.change(now, gone.pool, |pool| {
                pool.ready -= pool.hosts.remove(name).map_or(0, |crew| crew.ready);
            });
        }
    }

    pub(super) fn add(&mut self, now: Moment, share: Share) {
        if let Some(id) = share.pool {
            self.change(now, id, |pool| {
                pool.slots += share.slots;
                pool.allocations += share.allocations;
            });
        }
    }

    pub(super) fn subtract(&mut self, now: Moment, share: Share) {
        if let Some(id) = share.pool {
            self.change(now, id, |pool| {
                pool.slots -= share.slots;
                pool.allocations -= share.allocations;
            });
        }
    }

    /// Notes how many jobs are left in the queue, and whether the last one placed starts a worker.
    pub(super) fn note_line(&mut self, now: Moment, id: PoolId, queued: usize, starts: bool) {
        self.change(now, id, |pool| {
            pool.queued = queued;
            if starts {
                // With this worker the line would have been one shorter. What is left may pay for more.
                let line = queued as f64 + pool.backlog();
                pool.waited *= line / (line + 1.0);
            }
        });
    }

    /// Whether the last job in line would wait longer than a start takes, or one more worker would
    /// by now have saved that much waiting. The first suits a burst, and the second a steady load.
    pub(super) fn is_start_worthwhile(&self, now: Moment, job: &Forecast, queued: usize) -> bool {
        let pool = job.pool.and_then(|id| self.0.get(&id));
        let busy = pool.filter(|pool| pool.slots > 0);
        let (Some(pool), Some(seconds), Some(start)) = (busy, job.seconds, job.start_seconds)
        else {
            return true;
        };
        let slots = f64::from(pool.slots);
        (queued as f64 + pool.backlog()) * seconds / slots > start
            || pool.waited_by(now) / (slots + 1.0) > start
    }

    /// The slots and the allocations of all pools, added up.
    pub(super) fn totals(&self) -> (u32, u32) {
        let add = |sum: (u32, u32), pool: &Pool| (sum.0 + pool.slots, sum.1 + pool.allocations);
        self.0.values().fold((0, 0), add)
    }
}
