//! Relieving an overloaded node, or making room for an urgent job: stop the youngest jobs, and no
//! more than it takes.

use plimsoll_protocol::{NodeName, Resource};
use plimsoll_wire::{AttemptId, ClassId, Consumer, Seq, victims_for_room};

use super::{
    Allocation, Facts, Node, Scheduler,
    checks::{Candidate, Refusal},
    room,
};
use crate::logic::model::{Closed, Mobility};

/// A node stays paused until its use is this share of it below the pause mark.
const UNPAUSE: f64 = 0.03;

/// A job moves for CPU if it should then end in this share of the time, since both are estimates.
const SOONER: f64 = 0.8;
/// What a move costs a job that keeps its state, in seconds.
const HANDOVER: f64 = 2.0;

/// The attempts to be stopped on one node, for want of one resource.
#[derive(Debug, PartialEq)]
pub(crate) struct Eviction {
    pub node: NodeName,
    pub resource: Resource,
    pub victims: Vec<AttemptId>,
}

fn consumers(scheduler: &Scheduler, node: &Node, resource: Resource) -> Vec<Consumer> {
    let measured = node
        .iter()
        .filter_map(|(_, one)| Some((one.usage?, one.class.and_then(|c| scheduler.queue.key(c)))));
    measured
        .map(|(used, key)| Consumer {
            attempt: used.attempt,
            age: used.age,
            amount: used.now.get(resource),
            urgent: key.is_some_and(|key| key.urgent),
            pinned: key.is_some_and(|key| key.mobility == Mobility::Pinned),
        })
        .collect()
}

fn is_being_relieved(node: &Node) -> bool {
    (node.iter()).any(|(_, one)| one.stopping && one.usage.is_some())
}

/// What lets an urgent job in that measured memory or disk keeps out: the least work lost on any node.
pub(super) fn for_urgent(
    scheduler: &Scheduler,
    facts: &impl Facts,
    class: ClassId,
    seq: Seq,
) -> Option<Eviction> {
    let mut best: Option<(f64, Eviction)> = None;
    for (name, node) in &scheduler.nodes {
        let candidate = Candidate::new(scheduler, facts, class, seq, name);
        let (resource, paused) = match candidate.check() {
            Ok(_) => return None,
            Err(Refusal::Short(resource)) => (resource, false),
            Err(Refusal::Closed(Closed::Short(resource))) => (resource, true),
            Err(_) => continue,
        };
        if resource == Resource::Cpu {
            continue;
        } else if is_being_relieved(node) {
            return None;
        }
        let (room, total) = (node.room(), candidate.machine.gauge.total.get(resource));
        let mut excess = room.urgent_excess(&candidate.forecast().demand, resource);
        if paused {
            let used = candidate.machine.gauge.used.get(resource);
            excess = excess.max(used + UNPAUSE * total - room.limit(resource));
        }
        let mut ordinary = consumers(scheduler, node, resource);
        ordinary.retain(|consumer| !consumer.urgent);
        let victims = victims_for_room(&ordinary, excess);
        let lost = ordinary.iter().filter(|c| victims.contains(&c.attempt));
        let lost: f64 = lost.map(|consumer| consumer.age).sum();
        if !victims.is_empty() && best.as_ref().is_none_or(|(least, _)| lost < *least) {
            let eviction = Eviction {
                node: name.clone(),
                resource,
                victims,
            };
            best = Some((lost, eviction));
        }
    }
    best.map(|(_, eviction)| eviction)
}

/// The attempts to be stopped. None while an earlier eviction has yet to free anything.
pub(super) fn victims(
    scheduler: &Scheduler,
    facts: &impl Facts,
    name: &NodeName,
    resource: Resource,
) -> Vec<AttemptId> {
    let (node, machine) = (&scheduler.nodes[name], facts.machine(name));
    if is_being_relieved(node) {
        return Vec::new();
    }
    let mut consumers = consumers(scheduler, node, resource);
    // Urgent jobs get their CPUs wherever they are.
    consumers.retain(|consumer| resource != Resource::Cpu || !consumer.urgent);
    // Added up from the attempts that are still there, since the gauge may count one that is gone.
    let used =
        machine.gauge.foreign.get(resource) + consumers.iter().map(|c| c.amount).sum::<f64>();
    let limit = room::limit(machine, resource, machine.offer.watermarks.pause);
    plimsoll_wire::victims(&consumers, used - limit)
}

/// A node that would take a running attempt's job, and on which that should end sooner.
pub(super) fn destination<'a>(
    scheduler: &'a Scheduler,
    facts: &impl Facts,
    from: &NodeName,
    attempt: AttemptId,
) -> Option<&'a NodeName> {
    let allocation = scheduler.allocation(from, attempt)?;
    let (class, used) = (allocation.class?, allocation.usage?);
    let key = scheduler.queue.key(class)?;
    let is_overdrawn = (scheduler
        .holders
        .is_overdrawn(&key.constraints.resources, facts.pools()))
        || scheduler.caps.are_exceeded(attempt.job())
        || scheduler.shares.is_exceeded(attempt.job());
    if is_overdrawn || key.mobility == Mobility::Pinned {
        return None;
    }
    let is_promised = |name| {
        scheduler
            .moves
            .get(name)
            .is_some_and(|(from, attempt)| scheduler.allocation(from, *attempt).is_some())
    };
    let mut others = scheduler.open.iter(false).map(|(_, name)| name);
    others.find(|name| {
        let candidate = Candidate::new(scheduler, facts, class, attempt.job(), name);
        let mut demand = candidate.forecast().demand;
        demand[Resource::Cpu].mean = used.now.cpus.min(candidate.machine.gauge.total.cpus);
        *name != from
            && !is_promised(*name)
            && candidate.check().is_ok()
            && candidate.node.room().shortage(&demand).is_none()
            && ends_sooner(
                allocation,
                key.mobility,
                candidate.forecast().seconds,
                (used.now.cpus / candidate.machine.gauge.total.cpus).max(1.0),
            )
    })
}

/// `usual` is how long its kind takes, and `there` its slowdown on the other node.
fn ends_sooner(attempt: &Allocation, mobility: Mobility, usual: Option<f64>, there: f64) -> bool {
    let left = match usual.filter(|usual| *usual > attempt.progress) {
        Some(usual) => usual - attempt.progress,
        // Where it is, it would last as long again.
        None => attempt.measured_age() / attempt.slowdown,
    };
    let lost = match mobility {
        Mobility::Resumes => HANDOVER,
        _ => attempt.progress,
    };
    (lost + left) * there < SOONER * left * attempt.slowdown
}
