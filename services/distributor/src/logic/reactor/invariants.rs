//! What must be true between the parts after a flush. Each part checks its own state.

use std::collections::BTreeMap;

use plimsoll_wire::Seq;

use crate::logic::{
    Distributor,
    jobs::State,
    model::{Checked, ensure},
};

pub(crate) fn check(d: &Distributor) -> Checked {
    let queue = d.scheduler.queue();
    let (mut members, mut queued) = (BTreeMap::new(), 0);
    ensure!(
        d.jobs.len() == d.journal.len() + d.jobs.calls().len(),
        "the table and the journal have different jobs"
    );
    for (seq, job) in d.jobs.range(0..Seq::MAX) {
        let state = job.state();
        let agreed = match state {
            State::Loading | State::Dequeued | State::Settled(_) => d.journal.awaits_store(seq),
            State::Queued => job.class().is_some_and(|class| queue.contains(class, seq)),
            State::Assigned(_) | State::Stopping(_) => job.assignee().is_some_and(|to| {
                let allocation = d.scheduler.allocation(&to.node, to.attempt);
                allocation.is_some_and(|one| one.class == job.class())
            }),
            State::Orphaned(orphan) => {
                d.cluster.incarnation(&orphan.assignee.node) != Some(&orphan.assignee.incarnation)
            }
            State::Held | State::Delayed(_) | State::Unreadable => true,
        };
        ensure!(
            agreed,
            "job {seq} is {state:?}, and the other parts disagree"
        );
        queued += usize::from(*state == State::Queued);
        if let Some(class) = job.class() {
            *members.entry(class).or_insert(0) += 1;
        }
    }
    ensure!(
        queued == queue.len(),
        "the queue has a job that is not `Queued`"
    );
    ensure!(queue.members().eq(members), "a class miscounts its jobs");
    for (attempt, allocation) in d.scheduler.allocations() {
        let is_wanted = d.jobs.current(attempt).is_some() || d.journal.awaits_store(attempt.job());
        ensure!(
            allocation.class.is_none() || is_wanted,
            "{attempt} keeps its room for no job"
        );
    }
    ensure!(
        d.cluster.names().eq(d.scheduler.names()),
        "the scheduler has other nodes than the cluster"
    );
    Ok(())
}
