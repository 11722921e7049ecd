//! The workers, as their nodes last described them.

use plimsoll_protocol::{
    JobSpec, NodeName, Size,
    api::{KeptWorkers, Worker, WorkerState, Workers},
};
use plimsoll_wire::{PoolId, PoolUse, WorkerUse};

use crate::logic::Distributor;

/// The most that a worker's row takes as JSON, apart from its command and its kind.
const ROW_BYTES: usize = 350;

/// The workers after a node's worker of some number, as many as surely fit so many bytes.
pub(crate) fn workers(d: &Distributor, after: Option<(NodeName, u64)>, mut room: usize) -> Workers {
    let mut page = Vec::<Worker>::new();
    let later = |name: &&NodeName| after.as_ref().is_none_or(|(last, _)| *name >= last);
    for name in d.scheduler.names().filter(later) {
        let pools = d.scheduler.node(name).into_iter().flat_map(|n| n.pools());
        let rows = pools.flat_map(|pool| pool.workers.iter().map(|one| row(name, pool, one)));
        let mut rows: Vec<_> = rows.collect();
        rows.retain(|row| {
            after
                .as_ref()
                .is_none_or(|(n, last)| (name, row.number) > (n, *last))
        });
        rows.sort_by_key(|row| row.number);
        for row in rows {
            let bytes = ROW_BYTES + 6 * (row.command.len() + row.kind.len());
            if let Some(last) = page.last().filter(|_| bytes > room) {
                let cursor = format!("{}.{}", last.node, last.number);
                return Workers::new(page, Some(cursor));
            }
            room = room.saturating_sub(bytes);
            page.push(row);
        }
    }
    Workers::new(page, None)
}

fn row(name: &NodeName, pool: &PoolUse, one: &WorkerUse) -> Worker {
    let mut row = Worker::new(name.clone(), one.number.into(), one.state);
    (row.kind, row.command) = (pool.kind.to_string(), pool.command.to_string());
    (row.memory, row.jobs, row.seconds, row.kept) = (Size(one.memory), one.jobs, one.age, one.kept);
    row.start_seconds = (one.state != WorkerState::Starting).then_some(one.start);
    row
}

/// How many workers are ready for a call like this one.
pub(crate) fn kept_workers(
    d: &Distributor,
    mut job: JobSpec,
    owner: &plimsoll_wire::Owner,
) -> KeptWorkers {
    job.exclusive = Some(false);
    let hosts =
        (PoolId::of(&job, owner).into_iter()).flat_map(|pool| d.scheduler.pools().hosts(pool));
    KeptWorkers::new(hosts.map(|(.., ready)| ready).sum())
}
