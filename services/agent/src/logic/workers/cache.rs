//! Spare workers as a cache: which of them are given up first, by Greedy-Dual.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_protocol::Resource;

use super::worker::{State, Worker};
use crate::logic::WorkerId;

#[derive(Debug, Default)]
pub(super) struct Cache {
    /// The worth of the last worker that had to make room. Later uses build on it.
    floor: f64,
}

impl Cache {
    pub(super) fn floor(&self) -> f64 {
        self.floor
    }

    /// The spare workers that must go to free so much of a resource.
    pub(super) fn evict(
        &mut self,
        all: &BTreeMap<WorkerId, Worker>,
        kept: &BTreeSet<WorkerId>,
        resource: Resource,
        mut excess: f64,
    ) -> Vec<WorkerId> {
        let mut victims = Vec::new();
        for id in by_worth(all, kept) {
            let worker = &all[&id];
            if excess > 0.0 && worker.uses(resource) > 0.0 {
                excess -= worker.uses(resource);
                if worker.state == State::Ready {
                    self.floor = self.floor.max(worth(worker));
                }
                victims.push(id);
            }
        }
        victims
    }
}

/// The spare workers, in the order in which they are given up.
pub(super) fn by_worth(
    all: &BTreeMap<WorkerId, Worker>,
    kept: &BTreeSet<WorkerId>,
) -> Vec<WorkerId> {
    let spare = all.iter().filter(|(_, worker)| worker.is_spare());
    let rank = |(id, worker): (&WorkerId, &Worker)| {
        let stays = !matches!(worker.state, State::Leaving(_));
        ((stays, kept.contains(id)), worth(worker), *id)
    };
    let mut spare: Vec<_> = spare.map(rank).collect();
    spare.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    spare.into_iter().map(|(.., id)| id).collect()
}

/// What keeping a worker saves, for its size.
fn worth(worker: &Worker) -> f64 {
    let saved = worker.jobs as f64 * worker.start.as_secs_f64();
    worker.floor + saved / worker.tree.memory.max(1) as f64
}
