//! Calls, which are jobs like any other between their arrival and their answer; and kept workers.

use std::sync::Arc;

use plimsoll_protocol::{
    FinalState, Finished, JobChange, JobEvent, JobSpec, NodeName, Output,
    api::{self, ApiError, ErrorCode, JobState},
};
use plimsoll_wire::{MAX_WORKERS, Order, Owner, PoolId, Sender, Seq};

use super::{attempts, nodes, owners, placing, shedding::busy};
use crate::logic::{
    Action, Distributor, Ticket,
    jobs::{Caller, parse_call},
    model::{Body, Call, call_id},
};

/// What a failure's `finished` keeps of stdout, of which its reply may have far more.
const STDOUT_IN_EVENT: usize = 32 << 10;
/// A worker has ten minutes to get ready, and a primer may have to wait for room before.
const PRIMER_DEADLINE: std::time::Duration = std::time::Duration::from_secs(900);

pub(crate) fn on_call(d: &mut Distributor, ticket: Ticket, sender: &Sender, payload: &[u8]) {
    if let Err(error) = admit(d, ticket, sender, payload) {
        let reply = Err(error);
        d.actions.push_back(Action::Answer { ticket, reply });
    }
}

fn admit(
    d: &mut Distributor,
    ticket: Ticket,
    sender: &Sender,
    payload: &[u8],
) -> Result<(), ApiError> {
    let bad = |why| ApiError::new(ErrorCode::BadRequest, format!("bad request: {why}"));
    let mut job = parse_call(payload, d.settings.max_job_bytes).map_err(bad)?;
    let owner = sender.owner(job.owner.as_ref()).map_err(bad)?;
    owners::confine(d, &owner, &mut job);
    owners::admit(d, &owner, payload.len() as u32)
        .map_err(|_| busy("its owner has too many unfinished jobs"))?;
    let caller = Caller::Client(ticket, job.id.take());
    let Some(seq) = open(d, caller, job, owner, payload.len() as u32) else {
        return Err(busy("too many calls of its kind wait"));
    };
    placing::enqueue(d, seq);
    Ok(())
}

/// Enters a call in its class, if there is room for it.
fn open(
    d: &mut Distributor,
    caller: Caller,
    job: JobSpec,
    owner: Owner,
    bytes: u32,
) -> Option<Seq> {
    let kind = d.estimator.name(&job);
    let mut body = Body::new(job, owner, kind, d.wall(), bytes);
    d.jobs
        .calls()
        .has_room(&body.call_group(), bytes)
        .then_some(())?;
    body.call = Some(match caller {
        Caller::Client(..) => Call::Asked,
        Caller::Primer(_) => Call::Primer,
    });
    let seq = d.jobs.open_call(caller, body.clone());
    placing::track(d, seq, &body, Some(Default::default()));
    Some(seq)
}

/// Answers a call, and forgets it. Only a failure leaves an event.
pub(super) fn finish(d: &mut Distributor, seq: Seq, finished: Finished) {
    let (time, meta) = (d.wall(), attempts::body(d, seq).job.meta.clone());
    attempts::supersede(d, seq);
    placing::untrack(d, seq);
    let caller = d.jobs.close_call(seq);
    let has_failed = matches!(finished.state, FinalState::Failed | FinalState::TimedOut);
    let calls = d.jobs.calls_mut();
    let may_tell = |caller| !d.journal.is_busy() && calls.may_tell_failure(d.now, caller);
    let is_told = has_failed && caller.as_ref().is_some_and(may_tell);
    if is_told {
        let change = JobChange::Finished(Box::new(shortened(finished.clone())));
        let event = Arc::new(JobEvent::new(time, call_id(seq), change, meta.clone()));
        d.journal.publish(event, false, None, &mut d.actions);
    }
    if let Some(Caller::Client(ticket, given)) = caller {
        let id = given.filter(|_| !is_told).unwrap_or_else(|| call_id(seq));
        let mut job = api::Job::new(id, JobState::Finished(Box::new(finished)));
        (job.time, job.meta) = (Some(time), meta);
        let reply = Ok(Box::new(job));
        d.actions.push_back(Action::Answer { ticket, reply });
    }
}

fn shortened(mut finished: Finished) -> Finished {
    let stdout = &finished.stdout;
    let most = STDOUT_IN_EVENT.min(stdout.data.len());
    let end = stdout.text().map_or(most, |t| t.floor_char_boundary(most));
    finished.stdout = Output::new(stdout.data[..end].into(), stdout.bytes);
    finished
}

/// Has so many of a job's workers kept, and starts those that are missing.
pub(crate) fn on_keep(d: &mut Distributor, mut job: JobSpec, owner: &Owner, count: u32) {
    // A call's worker is never exclusive.
    (job.exclusive, job.urgent) = (Some(false), Some(true));
    let Some(pool) = PoolId::of(&job, owner) else {
        return;
    };
    d.jobs.note_bundle(d.wall(), &job);
    let (mut missing, mut kept) = (count.min(MAX_WORKERS as u32), Vec::<(NodeName, u32)>::new());
    for (name, workers, _) in d.scheduler.pools().hosts(pool) {
        if missing > 0 && d.cluster.registry().restriction(d.now, name).is_none() {
            kept.push((name.clone(), workers.min(missing)));
            missing -= workers.min(missing);
        }
    }
    for (name, count) in kept {
        nodes::order(d, &name, Order::Keep(pool, count));
    }
    if d.jobs.calls().is_priming(pool) {
        return;
    }
    let mut primer = JobSpec::new(job.command);
    (primer.env, primer.cwd, primer.needs) = (job.env, job.cwd, job.needs);
    (primer.kind, primer.requires, primer.bundle) = (job.kind, job.requires, job.bundle);
    (primer.warm, primer.exclusive, primer.urgent) = (true, job.exclusive, job.urgent);
    (primer.resources, primer.grace, primer.movable) = (job.resources, job.grace, job.movable);
    primer.deadline = Some(PRIMER_DEADLINE.into());
    for _ in 0..missing {
        if let Some(seq) = open(d, Caller::Primer(pool), primer.clone(), owner.clone(), 0) {
            placing::enqueue(d, seq);
        }
    }
}
