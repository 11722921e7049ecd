//! The five events, and what the parts have to tell each other about them.
//!
//! This is the only code that changes several parts. It keeps no state of its own.

pub(super) mod attempts;
pub(super) mod batches;
pub(super) mod calls;
pub(super) mod checkpoints;
pub(super) mod endings;
pub(super) mod invariants;
pub(super) mod nodes;
pub(super) mod owners;
pub(super) mod placing;
pub(super) mod records;
pub(super) mod reports;
pub(super) mod settings;
pub(super) mod shedding;
pub(super) mod weighing;

use std::sync::Arc;

use plimsoll_protocol::{FinalState, Incarnation, JobEvent, LeaveReason, Left, NodeName, Rejected};
use plimsoll_wire::{Ended, Levels, Offer, Order, Seq, Session, StopReason};

use super::{
    Distributor, Submission,
    jobs::{Arrival, Decision, Message, Outcome, has_dependencies},
    model::{Body, Effect, Halt, Prerequisites},
    settings::RECORD_OVERHEAD,
};

/// Jobs that take less than this many seconds move through the queue fast.
const SHORT: f64 = 0.05;

/// Gives a message its number, and hands it to intake. With `halt`, it comes ahead of its turn.
pub(super) fn receive(d: &mut Distributor, mut submission: Submission, halt: Option<Halt>) {
    let time = submission.time;
    let seq = d.numbering.checkpoint().number(submission.seq, time);
    // Another leader may have ended it ahead of its turn, without a delivery.
    submission.again |= seq <= d.numbering.checkpoint().marked();
    d.numbering.saw(seq, Some(time));
    let message = Message {
        seq,
        submission,
        halt,
    };
    if let Some(decision) = d.jobs.receive(message) {
        job_submitted(d, decision);
    }
}

/// A job is submitted: queue it, and acknowledge its message once its record is stored.
fn job_submitted(d: &mut Distributor, decision: Decision) {
    match decision {
        Decision::Admit(
            Arrival {
                seq,
                id,
                time,
                bytes,
                mut job,
                owner,
                halt,
                ..
            },
            awaited,
        ) => {
            owners::confine(d, &owner, &mut job);
            if let (Err(why), None) = (owners::admit(d, &owner, bytes), halt) {
                return owners::turn_away(d, id, Rejected::new(seq, why), (job, owner), bytes);
            }
            let kind = d.estimator.name(&job);
            let level = Levels::of(&job).job;
            let prerequisites = Prerequisites {
                jobs: awaited.unfinished.clone(),
                all_earlier: job.awaited_batches().next().is_some(),
            };
            let body = Body::new(job, owner, kind, time, bytes);
            d.jobs.admit(seq, &id, body.clone(), level, &awaited);
            placing::track(d, seq, &body, Some(awaited));
            placing::enqueue(d, seq);
            d.journal.create(seq, prerequisites);
            if is_soon_assigned(d, seq, &body) {
                let (bytes, most) = (
                    u64::from(bytes) + RECORD_OVERHEAD,
                    d.settings.max_postponed_bytes,
                );
                d.journal.postpone(d.now, seq, bytes, most);
            }
            records::once_durable(d, seq, Effect::Ack(seq));
            if let Some(halt) = halt {
                endings::halt(d, seq, halt, None);
            }
        }
        // What it waits for may have been turned away, so it must not go missing from its batch.
        Decision::Dangling(arrival, why)
            if owners::may_turn_away(d, &arrival.owner) && arrival.job.batch.is_some() =>
        {
            let Arrival {
                seq,
                id,
                bytes,
                mut job,
                owner,
                ..
            } = arrival;
            owners::confine(d, &owner, &mut job);
            owners::turn_away(d, id, Rejected::new(seq, why), (job, owner), bytes);
        }
        Decision::Dangling(arrival, why) => job_submitted(d, arrival.refusal(why)),
        Decision::Refuse {
            seq,
            id,
            change,
            meta,
            may_repeat,
        } => {
            let event = Arc::new(JobEvent::new(d.wall(), id, change, meta));
            d.journal
                .publish(event, may_repeat, Some(Effect::Ack(seq)), &mut d.actions);
        }
        Decision::Repeat(seq) if d.journal.is_unwritten(seq) => {}
        Decision::Repeat(seq) => records::carry_out(d, Effect::Ack(seq)),
    }
}

/// Whether a new job waits only behind short ones like it, which are being worked off.
fn is_soon_assigned(d: &Distributor, seq: Seq, body: &Body) -> bool {
    let is_free = !has_dependencies(&body.job);
    let queue = d.scheduler.queue();
    let class = d
        .jobs
        .class(seq)
        .filter(|c| is_free && queue.placed_of(*c) > 0);
    let seconds = class.and_then(|class| d.estimator.seconds(queue.key(class)?));
    seconds.is_some_and(|seconds| seconds < SHORT)
}

/// Decides about the messages that have waited in intake, as far as the store and one flush allow.
pub(super) fn run_intake(d: &mut Distributor) {
    d.jobs.intake_mut().begin_flush(d.now);
    while !d.journal.is_busy()
        && let Some(decision) = d
            .jobs
            .next_decision(|seq| d.journal.is_unwritten(seq), &mut d.actions)
    {
        job_submitted(d, decision);
    }
}

/// An attempt ends: learn from it, finish or requeue its job, and then release its result.
///
/// An attempt that was superseded changes nothing, except that its success finishes the job.
fn attempt_ended(d: &mut Distributor, name: &NodeName, session: Session, ended: &Ended) {
    let (seq, report) = (ended.attempt.job(), (name, ended));
    // If the report had to wait for the job's record, that has put the attempt back on its node.
    d.scheduler.release(name, ended.attempt);
    let current = (d.jobs.current(ended.attempt)).is_some_and(|to| to.node == *name);
    if (current || ended.succeeded()) && d.jobs.body(seq).is_some() {
        attempts::learn(d, report);
        if current || d.jobs.get(seq).is_some_and(|job| job.halt().is_none()) {
            owners::charge(d, seq, &ended.measured);
        }
        match d.jobs.get(seq).and_then(|job| job.halt()) {
            Some(halt) if current => endings::finish_halted(d, seq, halt, Some(report)),
            Some(_) => {}
            None if ended.succeeded() => {
                endings::finish(d, seq, Outcome::new(FinalState::Succeeded), Some(report));
            }
            None => attempts::fail(d, report),
        }
    }
    if ended.attempt.is_call() {
        return;
    }
    let release = Effect::Order(name.clone(), session, Order::Release(ended.attempt));
    if let Some(release) = d.journal.once_published(seq, release) {
        records::carry_out(d, release);
    }
}

/// A node joins: take back what it ran if it was only cut off. The next pass fills it.
fn node_joined(d: &mut Distributor, name: &NodeName, incarnation: Incarnation, offer: Offer) {
    match d.cluster.incarnation(name).cloned() {
        Some(present) if present == incarnation => return,
        Some(earlier) => node_left(d, name, earlier, Left::new(LeaveReason::Restarted, false)),
        None => {}
    }
    d.scheduler.add_node(name);
    for attempt in d.jobs.reclaim_orphans(name, &incarnation) {
        let class = d
            .jobs
            .class(attempt.job())
            .expect("an orphan's job is open");
        d.scheduler.presume(d.now, name, attempt, class);
    }
    if d.cluster.join(d.now, name, incarnation, offer) {
        nodes::restricted(d, name);
    }
}

/// A node leaves: requeue its jobs, each as soon as its attempt cannot be running any more.
fn node_left(d: &mut Distributor, name: &NodeName, incarnation: Incarnation, left: Left) {
    let died = left.reason != LeaveReason::Shutdown;
    d.cluster.leave(d.now, name, incarnation, left);
    let node = d.scheduler.remove_node(d.now, name).unwrap_or_default();
    for (attempt, allocation) in node.iter() {
        if let Some(assignee) = d.jobs.current(attempt).filter(|to| to.node == *name) {
            let (assignee, started) = (assignee.clone(), allocation.phase.has_started());
            if died && started {
                attempts::note_loss(&mut d.jobs, &node, attempt);
            }
            attempts::orphan(d, &assignee, started);
        }
    }
}

/// A node is overloaded: evict for the most pressing resource for which that helps.
fn node_overloaded(d: &mut Distributor, name: &NodeName) {
    let overloads = d.cluster.node(name).into_iter().flat_map(|n| n.overloads());
    for resource in overloads.collect::<Vec<_>>() {
        let (scheduler, facts) = d.scheduling();
        let victims = scheduler.evict(name, resource, &facts);
        if !victims.is_empty() {
            return nodes::stop_attempts(d, name, victims, StopReason::Evicted(resource));
        }
    }
}
