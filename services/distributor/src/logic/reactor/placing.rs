//! From the queue to a node: place, assign, write, send.

use std::{sync::Arc, time::Duration};

use plimsoll_protocol::NodeName;
use plimsoll_wire::{
    Assignment, AttemptId, ClassId, Launch, Order, Seq, Session, StopReason, depot,
};

use super::{attempts, batches, nodes, records, shedding, weighing};
use crate::logic::{
    Distributor,
    jobs::{Awaited, State},
    model::{Body, Call, ClassKey, Effect, Operation},
    scheduler::Facts,
};

/// How long a node may keep a job that it cannot start, beyond a few round trips.
const PATIENCE: Duration = Duration::from_millis(500);

/// Gives an open job its class and its deadline.
///
/// One that has them keeps its deadline, whatever the wall clock has done since. It joins before it
/// leaves, so that a class which it stays in does not end in between.
pub(super) fn track(d: &mut Distributor, seq: Seq, body: &Body, awaited: Option<Awaited>) {
    let mut key = batches::class_key(d, seq, body);
    key.avoided = (body.avoided(d.now, d.wall()))
        .filter(|avoided| (d.cluster).any_present(&key.constraints.without(&avoided.node)));
    let (class, founds_class) = d.scheduler.join_class(key);
    let is_first = |batch: &String| d.jobs.batches().members(batch, seq).next().is_none();
    let founds_group = founds_class || body.job.batch.as_ref().is_some_and(is_first);
    let left = |limit: Duration| (body.submitted + limit).since(d.wall());
    let first = || body.job.deadline.map(|limit| d.now + left(limit.0));
    let deadline = d.jobs.deadline(seq).or_else(first);
    untrack(d, seq);
    d.scheduler.count_for_owner(seq, body, founds_group);
    d.jobs.note_bundle(d.wall(), &body.job);
    d.jobs.track(seq, class, body, deadline, awaited);
    if d.settings.weighs_inputs {
        d.jobs.scales_mut().note(seq, body);
    }
}

/// Moves a waiting job to another class, outside the queue. Its owner and its deadline stay.
pub(super) fn reclass(d: &mut Distributor, seq: Seq, from: ClassId, to: ClassKey) -> ClassId {
    let (class, _) = d.scheduler.join_class(to);
    d.scheduler.leave_class(from, seq);
    d.jobs.reclass(seq, class);
    class
}

pub(super) fn untrack(d: &mut Distributor, seq: Seq) {
    d.scheduler.leave(d.jobs.untrack(seq), seq);
}

/// Lets a job wait: for its retry's delay, for the jobs that it depends on, or else for a node.
pub(super) fn enqueue(d: &mut Distributor, seq: Seq) {
    batches::on_waiting(d, seq);
    if let Some(delay) = d.jobs.body(seq).and_then(|body| body.retry_in(d.wall())) {
        d.jobs.delay(seq, d.now + delay);
    } else if let Some(class) = d.jobs.enqueue(seq)
        && !weighing::delays(d, seq)
    {
        batches::queue(d, seq, class);
        shedding::stir(d, seq);
    }
}

/// Queues the held jobs whose conditions have been met, and the retries whose time has come.
pub(crate) fn release_held(d: &mut Distributor) {
    while let Some((seq, class)) = d.jobs.pop_released(d.now) {
        if !weighing::delays(d, seq) {
            batches::queue(d, seq, class);
        }
    }
}

/// Places every job that fits.
pub(crate) fn place(d: &mut Distributor) {
    d.scheduler.review_limits(|seq| {
        let state = d.jobs.get(seq).map(|job| job.state());
        !matches!(
            state,
            None | Some(State::Delayed(_) | State::Queued | State::Settled(_))
        )
    });
    let changed = d.cluster.take_changed();
    let (scheduler, facts) = d.scheduling();
    let Some(mut pass) = scheduler.begin_pass(changed, &facts) else {
        return;
    };
    loop {
        let (scheduler, facts) = d.scheduling();
        let Some((seq, name)) = pass.place_next(scheduler, &facts) else {
            break;
        };
        let session = d
            .cluster
            .links()
            .session(&name)
            .expect("an open node has a link");
        d.jobs.dequeue(seq);
        shedding::stir(d, seq);
        records::apply(d, seq, Operation::Assign(name, session));
    }
    let (scheduler, facts) = d.scheduling();
    for (name, attempt) in scheduler.end_pass(pass, &facts) {
        nodes::recall(d, &name, attempt);
    }
}

/// Evicts ordinary jobs for an urgent one that their memory or disk keeps out.
pub(crate) fn make_room(d: &mut Distributor) {
    let (scheduler, facts) = d.scheduling();
    if let Some(eviction) = scheduler.make_room(&facts) {
        let reason = StopReason::Evicted(eviction.resource);
        nodes::stop_attempts(d, &eviction.node, eviction.victims, reason);
    }
}

/// Turns the room that a pass allocated into an assignment.
pub(super) fn assign(d: &mut Distributor, seq: Seq, name: &NodeName, session: Session) {
    let waiting = d.jobs.open_mut(seq).filter(|job| job.assignee().is_none());
    let Some((class, job)) = waiting.and_then(|job| Some((job.class()?, job))) else {
        // It ended, or an earlier attempt came back, while its record was being read.
        return d.scheduler.withdraw(name, seq);
    };
    let has_room = d.cluster.links().session(name) == Some(session)
        && d.scheduler.node(name).is_some_and(|node| node.expects(seq));
    let Some(incarnation) = d.cluster.incarnation(name).filter(|_| has_room) else {
        // The node has left, or is to list its attempts afresh.
        d.scheduler.withdraw(name, seq);
        return enqueue(d, seq);
    };
    let attempt = job.assign(seq, name, incarnation);
    d.scheduler.assign(name, attempt, class);
    d.counters.placements += 1;
    d.journal.save(seq);
    records::once_durable(d, seq, Effect::Start(name.clone(), session, attempt));
}

/// Sends an assignment that has become durable to its node.
pub(super) fn send_start(
    d: &mut Distributor,
    name: &NodeName,
    session: Session,
    attempt: AttemptId,
) {
    let seq = attempt.job();
    let in_session = d.cluster.links().session(name) == Some(session);
    if !in_session || d.scheduler.allocation(name, attempt).is_none() {
        return;
    }
    let number = d.jobs.current(attempt).map(|assignee| assignee.number);
    let (scheduler, facts) = d.scheduling();
    let round_trip = facts.round_trip(name);
    let terms = number.and_then(|_| scheduler.send(name, attempt, &facts));
    let (Some(number), Some(terms), Some(job)) = (number, terms, d.jobs.get(seq)) else {
        // It was cancelled, or an earlier attempt came back, while this was being written.
        d.scheduler.release(name, attempt);
        return attempts::take_back(d, attempt);
    };
    let body = job.open().expect("an assigned job is loaded");
    let mut launch = Launch::of(&body.job, &body.owner, terms.warm, d.settings.max_log_bytes);
    let object = |earlier| depot::output_object(&job.id(seq), earlier, depot::CHECKPOINT);
    launch.restore = body.tally.checkpoint.map(object);
    launch.probe = body.is_probe();
    match (body.call, &mut launch.warm) {
        // The worker stays, as the service's.
        (Some(Call::Probe), Some(warm)) => warm.kind = body.service().unwrap_or_default().into(),
        (Some(Call::Asked), Some(warm)) if launch.bundle.is_some() => {
            let pools = d.scheduler.pools();
            warm.impatient = pools.is_ready_only_elsewhere(warm.pool, name);
        }
        _ => {}
    }
    let assignment = Assignment {
        attempt,
        id: job.id(seq),
        number,
        launch,
        estimate: terms.estimate,
        class: terms.class,
        slots: terms.slots,
        patience: (PATIENCE + 4 * round_trip).into(),
    };
    let start = Order::Start(Arc::new(assignment));
    d.cluster.order(name, session, start);
}
