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
    let mut chosen = plimsoll_wire::victims(&consumers, used - limit);
    if resource == Resource::Cpu {
        // A slow job is better than a stopped one. Each move takes up room, so one at a time.
        chosen.retain(|attempt| has_room_elsewhere(scheduler, facts, name, *attempt));
        chosen.truncate(1);
    }
    chosen
}

/// Whether a running attempt could move to another node, and be better off there.
fn has_room_elsewhere(
    scheduler: &Scheduler,
    facts: &impl Facts,
    from: &NodeName,
    attempt: AttemptId,
) -> bool {
    let Some(one) = scheduler.nodes[from].get(attempt) else {
        return false;
    };
    let Some(class) = one
        .class
        .filter(|class| scheduler.queue.key(*class).is_some())
    else {
        return false;
    };
    scheduler
        .open
        .iter()
        .filter(|(_, name)| *name != from)
        .any(|(_, name)| {
            let candidate = Candidate::new(scheduler, facts, class, attempt.job(), name);
            let mut demand = candidate.forecast().demand;
            let cpus = one.usage.map_or(demand.cpus(), |used| used.now.cpus);
            demand[Resource::Cpu].mean = cpus.min(candidate.machine.gauge.total.cpus);
            candidate.suits()
                && !scheduler.reservations.is_on(name)
                && candidate.node.room().shortage(&demand).is_none()
        })
}
