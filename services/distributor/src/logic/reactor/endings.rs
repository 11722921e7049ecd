//! The ways in which a job ends: by its attempt, from outside, or because it can never run.

use std::time::Duration;

use plimsoll_protocol::{FinalState, FinishReason, JobChange, JobId, OwnerName, Resource};
use plimsoll_wire::{Order, Seq, StopReason, is_call};

use super::{
    attempts::{self, body},
    batches, calls, owners, placing, records,
};
use crate::logic::{
    Distributor, Ticket,
    jobs::{Outcome, Report, result_size},
    model::{Call, Constraints, Effect, Halt, Operation},
};

/// How long a halted job's outcome waits for its attempt's last output, beyond any `grace`. A kill
/// takes 2 s, but a process that is stuck in the kernel may never die.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn finish(d: &mut Distributor, seq: Seq, outcome: Outcome, report: Option<Report>) {
    let mut finished = d.jobs.finished(seq, outcome, report);
    result_size::fit(
        &mut finished,
        body(d, seq).bytes,
        d.settings.max_result_bytes,
    );
    if matches!(body(d, seq).call, None | Some(Call::Asked)) {
        count(d, seq, finished.state);
        owners::count_finished(d, seq);
    }
    if matches!(finished.state, FinalState::Failed | FinalState::TimedOut) {
        batches::count_failure(d, seq);
    }
    match is_call(seq) {
        true => calls::finish(d, seq, finished),
        false => settle(d, seq, JobChange::Finished(Box::new(finished))),
    }
}

fn count(d: &mut Distributor, seq: Seq, state: FinalState) {
    d.counters.ended(state);
    let body = d.jobs.body(seq).expect("the job is open and loaded");
    if let Some(service) = body.service() {
        // The wall clock has only milliseconds, and a call may take less than one.
        let took = match d.jobs.calls().opened(seq) {
            Some(opened) => d.now.since(opened),
            None => d.wall().since(body.submitted),
        };
        d.counters.served(d.now, service, state, took);
    }
}

/// Fixes an open job's outcome. The journal writes it, publishes it, and has the job forgotten.
pub(super) fn settle(d: &mut Distributor, seq: Seq, change: JobChange) {
    let may_repeat = matches!(change, JobChange::Duplicate(_));
    let event = records::event(d, seq, change);
    d.journal.save(seq);
    attempts::supersede(d, seq);
    placing::untrack(d, seq);
    d.jobs.settle(seq, event.clone());
    if let Some(publish) = d.journal.settle(seq, event, may_repeat) {
        records::carry_out(d, publish);
    }
}

/// With `only`, it spares the jobs of any other owner.
pub(crate) fn cancel(d: &mut Distributor, id: &JobId, only: Option<&OwnerName>, ticket: Ticket) {
    let may_cancel = |seq: &Seq| only.is_none() || d.scheduler.shares().owner_name(*seq) == only;
    match d.jobs.find(id).filter(may_cancel) {
        Some(seq) => records::apply(d, seq, Operation::Halt(Halt::Cancelled, Some(ticket))),
        None => {
            for seq in d
                .jobs
                .calls()
                .find(id)
                .filter(may_cancel)
                .collect::<Vec<_>>()
            {
                halt(d, seq, Halt::Cancelled, None);
            }
            records::carry_out(d, Effect::Cancelled(ticket));
        }
    }
}

/// While the store is busy, deadlines wait their turn.
pub(crate) fn enforce_deadlines(d: &mut Distributor) {
    while !d.journal.is_busy()
        && let Some(seq) = d.jobs.pop_past_deadline(d.now)
    {
        records::apply(d, seq, Operation::Halt(Halt::Deadline, None));
    }
}

pub(super) fn halt(d: &mut Distributor, seq: Seq, halt: Halt, ticket: Option<Ticket>) {
    if let Some(job) = d.jobs.open_mut(seq).filter(|job| job.halt().is_none()) {
        job.begin_stopping(halt);
        d.journal.save(seq);
        stop_halted(d, seq, halt);
    }
    if let Some(ticket) = ticket {
        records::once_durable(d, seq, Effect::Cancelled(ticket));
    }
}

/// Stops a halted job's attempt, or ends the job at once if no node could answer.
pub(super) fn stop_halted(d: &mut Distributor, seq: Seq, halt: Halt) {
    let assignee = d.jobs.get(seq).and_then(|job| job.assignee()).cloned();
    let on_node = assignee.filter(|to| d.scheduler.stop(&to.node, to.attempt));
    let session = (on_node.as_ref()).and_then(|to| d.cluster.links().session(&to.node));
    let (Some(to), Some(session)) = (on_node, session) else {
        return finish_halted(d, seq, halt, None);
    };
    let reason = match halt {
        Halt::Cancelled => StopReason::Cancelled,
        Halt::Deadline => StopReason::Deadline,
    };
    let grace = body(d, seq)
        .job
        .grace
        .map_or(Duration::ZERO, |grace| grace.0);
    d.jobs.stop_by(seq, d.now + grace + STOP_PATIENCE);
    let stop = Order::Stop(to.attempt, reason);
    records::once_durable(d, seq, Effect::Order(to.node, session, stop));
}

pub(super) fn finish_halted(d: &mut Distributor, seq: Seq, halt: Halt, report: Option<Report>) {
    finish(d, seq, Outcome::halted(body(d, seq), halt), report);
}

pub(crate) fn give_up_on_stops(d: &mut Distributor) {
    for (seq, halt) in d.jobs.overdue_stops(d.now) {
        finish_halted(d, seq, halt, None);
    }
}

/// Fails the held jobs that waited for a job or a batch that did not succeed.
pub(crate) fn fail_dependants(d: &mut Distributor) {
    while !d.journal.is_busy()
        && let Some((seq, why)) = d.jobs.pop_failed()
    {
        records::apply(d, seq, Operation::FailDependant(why));
    }
}

pub(super) fn fail_dependant(d: &mut Distributor, seq: Seq, why: &str) {
    if d.jobs.lift_hold(seq) && d.jobs.body(seq).is_some() {
        let outcome = Outcome::failed(FinishReason::DependencyFailed, why.into());
        finish(d, seq, outcome, None);
    }
}

/// Fails the waiting jobs that have outgrown, or could not start on, every node seen lately.
pub(crate) fn fail_unplaceable_jobs(d: &mut Distributor) {
    if d.cluster.len() == 0 {
        return;
    }
    for class in d.scheduler.queue().constrained_classes() {
        let key = d.scheduler.queue().key(class);
        if key.is_some_and(|key| d.cluster.registry().any_lately(d.now, &key.constraints)) {
            continue;
        }
        while let Some(seq) = d
            .scheduler
            .queue()
            .first(class)
            .filter(|_| !d.journal.is_busy())
        {
            d.scheduler.dequeue(class, seq);
            d.jobs.dequeue(seq);
            records::apply(d, seq, Operation::FailUnplaceable);
        }
    }
}

pub(super) fn fail_unplaceable(d: &mut Distributor, seq: Seq) {
    let waiting = d.jobs.get(seq).filter(|job| job.assignee().is_none());
    let Some(body) = waiting.and_then(|job| job.open()) else {
        return;
    };
    let (constraints, known) = (Constraints::of(body), d.cluster.registry());
    let outcome = if known.any_lately(d.now, &constraints.ignoring_refusals()) {
        Outcome::failed(FinishReason::CannotStart, body.tally.refusal.clone())
    } else {
        let resource = match body.tally.outgrew.memory {
            0 => Resource::Disk,
            _ => Resource::Memory,
        };
        let used = body.tally.outgrew.get(resource);
        Outcome::too_large(resource, used, known.largest(&constraints, resource))
    };
    finish(d, seq, outcome, None);
}
