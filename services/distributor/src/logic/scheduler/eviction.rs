//! Relieving an overloaded node: stop its youngest jobs, and no more than it takes.

use plimsoll_protocol::{NodeName, Resource};
use plimsoll_wire::{AttemptId, Consumer};

use super::{Facts, Scheduler, checks::Candidate, room};

/// The attempts to be stopped. None while an earlier eviction has yet to free anything.
pub(super) fn victims(
    scheduler: &Scheduler,
    facts: &impl Facts,
    name: &NodeName,
    resource: Resource,
) -> Vec<AttemptId> {
    let (node, machine) = (&scheduler.nodes[name], facts.machine(name));
    if node
        .iter()
        .any(|(_, one)| one.stopping && one.usage.is_some())
    {
        return Vec::new();
    }
    let consumers: Vec<_> = (node.iter().filter_map(|(_, one)| one.usage))
        .map(|used| Consumer {
            attempt: used.attempt,
            age: used.age,
            amount: used.now.get(resource),
        })
        .collect();
    // Added up from the attempts that are still there, since the gauge may count one that is gone.
    let used =
        machine.gauge.foreign.get(resource) + consumers.iter().map(|c| c.amount).sum::<f64>();
    let limit = room::limit(machine, resource, machine.offer.watermarks.pause);
    plimsoll_wire::victims(&consumers, used - limit)
}

/// A node that would take a running attempt's job, and on which it would have the CPUs that it uses.
pub(super) fn destination<'a>(
    scheduler: &'a Scheduler,
    facts: &impl Facts,
    from: &NodeName,
    attempt: AttemptId,
) -> Option<&'a NodeName> {
    let allocation = scheduler.allocation(from, attempt)?;
    let (class, used) = (allocation.class?, allocation.usage?);
    if scheduler
        .caps
        .are_exceeded(&scheduler.queue.key(class)?.kind)
    {
        return None;
    }
    let is_promised = |name| {
        scheduler
            .moves
            .get(name)
            .is_some_and(|(from, attempt)| scheduler.allocation(from, *attempt).is_some())
    };
    let mut others = scheduler.open.iter().map(|(_, name)| name);
    others.find(|name| {
        let candidate = Candidate::new(scheduler, facts, class, attempt.job(), name);
        let mut demand = candidate.forecast().demand;
        demand[Resource::Cpu].mean = used.now.cpus.min(candidate.machine.gauge.total.cpus);
        *name != from
            && !is_promised(*name)
            && candidate.check().is_ok()
            && candidate.node.room().shortage(&demand).is_none()
    })
}
