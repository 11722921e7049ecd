//! What the monitor says about the nodes, and what operators do to them.

use std::collections::BTreeSet;

use plimsoll_protocol::{LeaveReason, Left, NodeChange, NodeEvent, NodeName};
use plimsoll_wire::{AttemptId, Member, Offer, Order, Resources, Roster, StopReason};

use super::{node_joined, node_left, node_overloaded, reports};
use crate::logic::{Distributor, Setting, scheduler::Phase};

pub(crate) fn on_event(d: &mut Distributor, seq: u64, event: NodeEvent) {
    let (name, incarnation) = (&event.node, event.incarnation);
    if !d.cluster.note_event(name, seq, event.time) {
        return;
    }
    match event.change {
        NodeChange::Joined(joined) => {
            let capacity = Resources {
                cpus: joined.cpus,
                memory: joined.memory.0,
                disk: joined.disk.0,
            };
            // The roster will bring the rest of the offer.
            let offer = Offer {
                capacity,
                labels: joined.labels,
                resources: joined.resources,
                reserved: joined.reserved,
                logins_only: joined.logins_only,
                ..Offer::default()
            };
            node_joined(d, name, incarnation, offer);
            ask_roster(d);
        }
        // A deposed monitor's last word may be about an earlier incarnation.
        NodeChange::Left(left)
            if d.cluster
                .incarnation(name)
                .is_none_or(|i| *i == incarnation) =>
        {
            node_left(d, name, incarnation, left);
        }
        NodeChange::Overloaded(use_of) => {
            let is_news = d
                .cluster
                .set_overloaded(name, &incarnation, seq, use_of.resource, true);
            if is_news {
                node_overloaded(d, name);
            }
        }
        NodeChange::Recovered(use_of) => {
            d.cluster
                .set_overloaded(name, &incarnation, seq, use_of.resource, false);
        }
        _ => {}
    }
}

pub(crate) fn ask_roster(d: &mut Distributor) {
    if d.journal.has_recovered() {
        d.cluster.ask_roster(d.now, &mut d.actions);
    }
}

pub(crate) fn on_roster(d: &mut Distributor, roster: Option<Roster>) {
    d.cluster.on_roster(d.now, roster.as_ref());
    let Some(roster) = roster else { return };
    for member in roster.members {
        on_member(d, member);
    }
    if roster.more {
        ask_roster(d);
    }
}

fn on_member(d: &mut Distributor, mut member: Member) {
    if d.cluster.note_listed(&member) {
        node_joined(
            d,
            &member.node,
            member.incarnation.clone(),
            member.offer.clone(),
        );
    }
    if d.cluster.on_member(&mut member)
        && let Some(load) = member.load
    {
        let mismatch = mismatch(d, &member.node, &load.attempts);
        d.cluster
            .links_mut()
            .note_mismatch(d.now, &member.node, mismatch);
        reports::on_figures(d, &member.node, load.gauge, Some(&load.usage));
    }
}

/// An attempt that a node lists and we have forgotten, or that we believe to run and it leaves out.
fn mismatch(d: &Distributor, name: &NodeName, listed: &[AttemptId]) -> Option<AttemptId> {
    let (node, listed) = (
        d.scheduler.node(name)?,
        BTreeSet::from_iter(listed.iter().copied()),
    );
    let is_unknown = |a: &AttemptId| node.get(*a).is_none() && !d.journal.awaits_store(a.job());
    let mut running = node.iter().filter(|(_, one)| one.phase == Phase::Running);
    let missing = || running.find(|(a, _)| !listed.contains(a)).map(|(a, _)| a);
    listed.iter().copied().find(is_unknown).or_else(missing)
}

/// Gives up the nodes that the monitor has forgotten, and catches up on what lapses.
pub(crate) fn review(d: &mut Distributor) {
    for (name, incarnation) in d.cluster.count_unlisted(d.now) {
        node_left(
            d,
            &name,
            incarnation,
            Left::new(LeaveReason::Timeout, false),
        );
    }
    d.cluster.review(d.now);
    if d.journal.settings().is_idle() {
        for name in d.cluster.stale_drains(d.now, d.wall()) {
            d.journal
                .settings_mut()
                .push(Setting::Forget(name), None, &mut d.actions);
        }
    }
}

/// A node's drain or rest has begun or ended. The roster request tells the monitor.
pub(super) fn restricted(d: &mut Distributor, name: &NodeName) {
    enforce_restriction(d, name);
    ask_roster(d);
}

/// Takes back what a restricted node has not started, and after `drain --now` the rest too.
pub(super) fn enforce_restriction(d: &mut Distributor, name: &NodeName) {
    let known = d.cluster.registry();
    let Some(node) = known.restriction(d.now, name).and(d.scheduler.node(name)) else {
        return;
    };
    if known.drain(name).is_some_and(|drain| drain.now) {
        let all = node
            .iter()
            .filter(|(a, one)| !one.stopping && d.jobs.current(*a).is_some());
        let all = all.map(|(attempt, _)| attempt).collect();
        return stop_attempts(d, name, all, StopReason::Drain);
    }
    for attempt in node.iter().map(|(a, _)| a).collect::<Vec<_>>() {
        recall(d, name, attempt);
    }
}

pub(super) fn recall(d: &mut Distributor, name: &NodeName, attempt: AttemptId) {
    if d.scheduler.recall(name, attempt) {
        order(d, name, Order::Recall(attempt));
    }
}

pub(super) fn stop_attempts(
    d: &mut Distributor,
    name: &NodeName,
    attempts: Vec<AttemptId>,
    reason: StopReason,
) {
    for attempt in attempts {
        if d.scheduler.stop(name, attempt) {
            order(d, name, Order::Stop(attempt, reason));
        }
    }
}

/// Sends an order that waits for no write.
pub(super) fn order(d: &mut Distributor, name: &NodeName, order: Order) {
    if let Some(session) = d.cluster.links().session(name) {
        d.cluster.order(name, session, order);
    }
}
