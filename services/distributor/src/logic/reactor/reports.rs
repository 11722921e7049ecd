//! What a node says over its link.

use std::time::Duration;

use plimsoll_protocol::NodeName;
use plimsoll_wire::{
    AttemptId, AttemptUse, Cause, FromNode, Gauge, LeaseGrant, Order, Report, ReturnReason, Session,
};

use super::{attempts, node_overloaded, nodes, records};
use crate::logic::{Distributor, model::Operation, scheduler::Phase};

/// How long a node is left alone after it found no room for a job.
const FULL_FOR: Duration = Duration::from_millis(200);

/// A node's jobs are never taken to get less than this part of the CPU time that they want.
const MOST_SLOWDOWN: f64 = 100.0;

pub(crate) fn on_frame(d: &mut Distributor, name: &NodeName, from: FromNode) {
    let sender = (&from.incarnation, from.session);
    if !d
        .cluster
        .links_mut()
        .on_frame(d.now, name, sender, from.frame)
    {
        return;
    }
    d.cluster.note_level(name, from.level);
    while let Some(report) = d.cluster.links_mut().receive(name) {
        on_report(d, name, from.session, report, from.gauge.serial);
    }
    if let Some(pools) = from.pools {
        d.scheduler.on_pools(d.now, name, from.gauge.serial, pools);
    }
    if let Some(cached) = from.cached {
        d.scheduler.on_cached(name, cached);
    }
    on_figures(d, name, from.gauge, from.usage.as_deref());
    if let Some(asked) = from.lease_asked {
        let length = d.settings.exclusive_lease;
        let goes_on = |attempt: &AttemptId| {
            let allocation = d.scheduler.allocation(name, *attempt);
            let is_here = d.jobs.current(*attempt).is_some_and(|to| to.node == *name);
            is_here && allocation.is_some_and(|one| one.class.is_some())
        };
        let resume = from.lapsed.into_iter().filter(goes_on).collect();
        (d.cluster).grant_lease(d.now, name, LeaseGrant { asked, length }, resume);
    }
}

/// `serial` is that of the gauge which came with the report.
fn on_report(d: &mut Distributor, name: &NodeName, session: Session, report: Report, serial: u64) {
    match report {
        Report::Inventory(inventory) => {
            d.cluster.links_mut().on_inventory(name);
            for (attempt, phase) in d.scheduler.reconcile(d.now, name, &inventory) {
                attempts::give_up(d, attempt, phase == Phase::Running);
            }
            for item in inventory {
                let seq = item.attempt.job();
                records::apply(d, seq, Operation::Listed(name.clone(), session, item));
            }
            nodes::enforce_restriction(d, name);
        }
        Report::Started(attempt) => {
            if d.scheduler.on_started(d.now, name, attempt) {
                attempts::started(d, attempt, false);
            }
        }
        Report::Ended(ended) => {
            let node = d.scheduler.node(name).filter(|_| !ended.lapsed);
            if let (Cause::Lost, Some(node)) = (&ended.cause, node) {
                attempts::note_loss(&mut d.jobs, node, ended.attempt);
            }
            // A node's word counts only for attempts that it was given, or has listed.
            let Some(allocation) = d.scheduler.release(name, ended.attempt) else {
                return nodes::order(d, name, Order::Release(ended.attempt));
            };
            if allocation.stopping {
                d.cluster.note_stopped(name, serial);
            }
            let key = allocation.class.and_then(|c| d.scheduler.queue().key(c));
            if let Some(key) = key.filter(|key| !key.is_probe()) {
                d.estimator
                    .learn_growth(&key.kind.name, allocation.growth, &ended);
            }
            let seq = ended.attempt.job();
            records::apply(d, seq, Operation::Ended(name.clone(), session, ended));
        }
        Report::Returned(attempt, reason) => {
            if matches!(reason, ReturnReason::NoRoom | ReturnReason::Leaving) {
                d.cluster.links_mut().set_busy_until(name, d.now + FULL_FOR);
            }
            if d.scheduler.release(name, attempt).is_some() {
                attempts::take_back(d, attempt);
            }
        }
    }
}

/// Takes in a node's figures, from its frame or from the roster.
pub(super) fn on_figures(
    d: &mut Distributor,
    name: &NodeName,
    gauge: Gauge,
    usage: Option<&[AttemptUse]>,
) {
    let (write_time, waiting) = (d.journal.write_time(), gauge.cpu_waiting);
    let Some(usage) = d.cluster.on_figures(d.now, name, gauge, usage, write_time) else {
        return;
    };
    let wanted: f64 = usage.iter().map(|used| used.now.cpus).sum();
    let slowdown = (wanted / (wanted - waiting).max(wanted / MOST_SLOWDOWN)).max(1.0);
    for used in usage {
        if let Some(key) = d.scheduler.observe(name, used, slowdown)
            && !key.is_probe()
        {
            d.estimator.sample(&key.kind.name, used);
        }
    }
    node_overloaded(d, name);
}
