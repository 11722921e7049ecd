//! A job's current attempt: it starts, fails, is lost, or turns up again.
//!
//! News of an attempt that is not the current one is stale, and is ignored where it comes in.

use plimsoll_protocol::{Attempt, JobChange, NodeName, RequeueReason};
use plimsoll_wire::{AttemptId, InventoryItem, Order, Seq, Session, StopReason};

use super::{endings, nodes, placing, records};
use crate::logic::{
    Distributor,
    jobs::{self, Job, Jobs, Outcome, Report, Verdict},
    model::{Assignee, Body, Call, Constraints, Effect},
    scheduler::{Node, Phase},
};

fn job(d: &mut Distributor, seq: Seq) -> &mut Job {
    d.jobs.open_mut(seq).expect("a job with an attempt is open")
}

pub(super) fn body(d: &Distributor, seq: Seq) -> &Body {
    d.jobs.body(seq).expect("the job is open and loaded")
}

/// Publishes `started`. With `may_repeat`, another leader may have done so.
pub(super) fn started(d: &mut Distributor, attempt: AttemptId, may_repeat: bool) {
    let Some(to) = d.jobs.current(attempt) else {
        return;
    };
    if to.number == 1 && !may_repeat && !body(d, attempt.job()).is_probe() {
        let wait = d.wall().since(body(d, attempt.job()).submitted);
        d.counters.waited(wait);
    }
    let started = JobChange::Started(Attempt::new(to.node.clone(), to.number));
    records::announce(d, attempt.job(), started, may_repeat);
}

/// Lets an attempt's end teach about its kind, and about its node.
pub(super) fn learn(d: &mut Distributor, (name, ended): Report) {
    let body = body(d, ended.attempt.job());
    let (kind, size, has_bundle) = (body.kind.clone(), body.size(), body.job.bundle.is_some());
    match body.call {
        Some(Call::Probe) => return,
        Some(Call::Primer) => d.estimator.primed(&kind.name, ended),
        _ => d.estimator.learn(&kind, size, ended),
    }
    let runs_on = |other: &NodeName| d.scheduler.slots_of_kind(other, &kind) > 0;
    if d.cluster
        .judge(d.now, name, &kind.name, ended, has_bundle, runs_on)
    {
        nodes::restricted(d, name);
    }
}

/// The current attempt has ended, and not in success.
pub(super) fn fail(d: &mut Distributor, report: Report) {
    let attempt = report.1.attempt;
    let seq = attempt.job();
    let wall = d.wall();
    let verdict = jobs::judge(job(d, seq), report, wall);
    let constraints = Constraints::of(body(d, seq));
    let evicted = matches!(
        verdict,
        Verdict::Requeue(RequeueReason::Overload) | Verdict::Outgrew { .. }
    );
    d.counters.evictions += u64::from(evicted);
    let message = report.1.checkpoint_fault.as_deref().map(jobs::shortened);
    let outcome = match verdict {
        Verdict::Requeue(reason) => return requeue(d, seq, Some(reason), message),
        Verdict::Lost => return lose(d, attempt),
        Verdict::TryElsewhere(_) if d.cluster.any_present(&constraints) => {
            return take_back(d, attempt);
        }
        Verdict::TryElsewhere(outcome) | Verdict::Finish(outcome) => outcome,
        Verdict::Outgrew {
            resource,
            used,
            limit,
        } => {
            let known = d.cluster.registry();
            if known.any_lately(d.now, &constraints.ignoring_refusals()) {
                return requeue(d, seq, Some(RequeueReason::Overload), message);
            }
            Outcome::too_large(
                resource,
                used,
                known.largest(&constraints, resource).max(limit),
            )
        }
    };
    endings::finish(d, seq, outcome, Some(report));
}

/// Ends the current attempt, and lets the job wait in its old place. A halted job ends here.
fn requeue(d: &mut Distributor, seq: Seq, reason: Option<RequeueReason>, message: Option<String>) {
    if let Some(halt) = job(d, seq).halt() {
        return endings::finish_halted(d, seq, halt, None);
    }
    let requeued = job(d, seq).unassign(reason, message);
    // What it went through may have changed its class.
    placing::track(d, seq, &body(d, seq).clone(), None);
    placing::enqueue(d, seq);
    d.journal.save(seq);
    if let Some(requeued) = requeued {
        records::announce(d, seq, JobChange::Requeued(requeued), false);
    }
}

/// Queues a job again whose attempt never started. That costs it nothing.
pub(super) fn take_back(d: &mut Distributor, attempt: AttemptId) {
    if d.jobs.current(attempt).is_some() {
        job(d, attempt.job()).refund_attempt();
        requeue(d, attempt.job(), None, None);
    }
}

/// Notes how an attempt stood on a node that has died under it.
pub(super) fn note_loss(jobs: &mut Jobs, node: &Node, attempt: AttemptId) {
    let is_current = jobs.current(attempt).is_some();
    let allocation = node.get(attempt).filter(|_| is_current);
    if let Some((one, job)) = allocation.zip(jobs.open_mut(attempt.job())) {
        job.note_loss(one.used(), node.has_followed(attempt.job()));
    }
}

/// The current attempt has ended with its node, or with its lease.
fn lose(d: &mut Distributor, attempt: AttemptId) {
    let seq = attempt.job();
    match job(d, seq).count_loss() || job(d, seq).halt().is_some() {
        true => requeue(d, seq, Some(RequeueReason::NodeLeft), None),
        false => endings::finish(d, seq, Outcome::lost(body(d, seq)), None),
    }
}

/// Stops waiting for an attempt that its node no longer has.
pub(super) fn give_up(d: &mut Distributor, attempt: AttemptId, started: bool) {
    match started && d.jobs.current(attempt).is_some() {
        true => lose(d, attempt),
        false => take_back(d, attempt),
    }
}

/// Deals with a current attempt whose node is absent.
pub(super) fn orphan(d: &mut Distributor, to: &Assignee, started: bool) {
    let seq = to.attempt.job();
    let lease = (body(d, seq).job.is_exclusive()).then_some(d.settings.exclusive_lease);
    let absence = (d.cluster.registry()).absence(d.now, &to.node, &to.incarnation, lease);
    if absence.until > d.now && job(d, seq).halt().is_none() {
        d.jobs.orphan(seq, started, absence.until);
    } else if started && absence.shutdown {
        requeue(d, seq, Some(RequeueReason::Shutdown), None);
    } else {
        give_up(d, to.attempt, started);
    }
}

pub(crate) fn give_up_on_orphans(d: &mut Distributor) {
    let can_tell = |node: &NodeName| d.cluster.registry().can_tell_of(node);
    for (attempt, started) in d.jobs.overdue_orphans(d.now, can_tell) {
        give_up(d, attempt, started);
    }
}

/// Takes over an attempt from a stored record.
pub(super) fn adopt(d: &mut Distributor, to: &Assignee) {
    let seq = to.attempt.job();
    let class = d
        .jobs
        .class(seq)
        .expect("a job is in its class before it is adopted");
    d.scheduler.count_against_limits(seq, class);
    if d.cluster.incarnation(&to.node) != Some(&to.incarnation) {
        return orphan(d, to, true);
    }
    if d.scheduler.presume(d.now, &to.node, to.attempt, class)
        && d.cluster.links().is_synced(&to.node)
    {
        d.cluster.links_mut().resync(&to.node);
    }
}

/// Decides about an attempt that a node's inventory lists: it goes on, or is stopped.
pub(super) fn listed(d: &mut Distributor, name: &NodeName, session: Session, item: &InventoryItem) {
    let (attempt, seq) = (item.attempt, item.attempt.job());
    let in_session = d.cluster.links().session(name) == Some(session);
    let allocation = d.scheduler.allocation(name, attempt).filter(|_| in_session);
    let (Some(allocation), Some(incarnation)) = (allocation, d.cluster.incarnation(name)) else {
        // A later session has brought a later inventory.
        return;
    };
    let is_news = item.started && allocation.adopted;
    let is_here = |to: &Assignee| to.node == *name && to.incarnation == *incarnation;
    if !d.jobs.current(attempt).is_some_and(is_here) {
        let preferred = d.jobs.get(seq).is_some_and(|job| job.prefers(attempt));
        if item.ending || !item.started || !preferred {
            let stop = Order::Stop(attempt, StopReason::Superseded);
            return records::once_durable(d, seq, Effect::Order(name.clone(), session, stop));
        }
        let assignee = Assignee {
            node: name.clone(),
            incarnation: incarnation.clone(),
            attempt,
            number: item.number,
        };
        reinstate(d, assignee);
    }
    let class = d.jobs.class(seq).expect("an open job has a class");
    d.scheduler.accept(name, attempt, class);
    if is_news {
        started(d, attempt, true);
    }
    if let Some(halt) = job(d, seq).halt() {
        endings::stop_halted(d, seq, halt);
    }
}

fn reinstate(d: &mut Distributor, assignee: Assignee) {
    let seq = assignee.attempt.job();
    d.journal.save(seq);
    if supersede(d, seq).is_some_and(|phase| !phase.has_started()) {
        job(d, seq).refund_attempt();
    }
    if let Some(class) = d.jobs.class(seq) {
        d.scheduler.dequeue(class, seq);
    }
    job(d, seq).reinstate(assignee);
}

/// Has the current attempt stopped, if it is still on its node, once the job's change is durable.
pub(super) fn supersede(d: &mut Distributor, seq: Seq) -> Option<Phase> {
    let Assignee { node, attempt, .. } = job(d, seq).assignee()?.clone();
    let phase = d.scheduler.supersede(&node, attempt)?;
    let session = d.cluster.links().session(&node)?;
    let stop = Order::Stop(attempt, StopReason::Superseded);
    records::once_durable(d, seq, Effect::Order(node, session, stop));
    Some(phase)
}
