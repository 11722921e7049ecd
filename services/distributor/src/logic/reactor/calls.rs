//! Calls, which are jobs like any other between their arrival and their answer; and kept workers.

use std::{sync::Arc, time::Duration};

use plimsoll_protocol::{
    FinalState, Finished, JobChange, JobEvent, JobId, JobSpec, NodeName, Output,
    api::{self, ApiError, ErrorCode, JobState},
};
use plimsoll_wire::{MAX_WORKERS, Order, Owner, PoolId, Sender, Seq};

use super::{attempts, endings, nodes, owners, placing, shedding::busy};
use crate::logic::{
    Action, Distributor, Ticket,
    jobs::{Caller, attach_request, parse_call, result_size},
    model::{Body, Call, Halt, call_id},
};

/// What a failure's `finished` keeps of stdout, of which its reply may have far more.
const STDOUT_IN_EVENT: usize = 32 << 10;
/// A worker has ten minutes to get ready, and a primer may have to wait for room before.
const PRIMER_DEADLINE: Duration = Duration::from_secs(900);
/// A probe may take an hour and hold a GPU, so it lapses once its caller no longer asks about it.
const PROBE_WANTED: Duration = Duration::from_secs(10);
/// As long as a request to keep workers holds.
const PRIMER_WANTED: Duration = Duration::from_secs(30);

pub(crate) fn on_call(d: &mut Distributor, ticket: Ticket, sender: &Sender, payload: &[u8]) {
    receive(d, Call::Asked, ticket, sender, payload);
}

pub(crate) fn on_probe(d: &mut Distributor, ticket: Ticket, sender: &Sender, payload: &[u8]) {
    receive(d, Call::Probe, ticket, sender, payload);
}

fn receive(d: &mut Distributor, call: Call, ticket: Ticket, sender: &Sender, payload: &[u8]) {
    if let Err(error) = admit(d, call, ticket, sender, payload) {
        let reply = Err(error);
        d.actions.push_back(Action::Answer { ticket, reply });
    }
}

fn admit(
    d: &mut Distributor,
    call: Call,
    ticket: Ticket,
    sender: &Sender,
    payload: &[u8],
) -> Result<(), ApiError> {
    let bad = |why| ApiError::new(ErrorCode::BadRequest, format!("bad request: {why}"));
    let over_limit = |why| {
        let mut error = busy(why);
        error.over_limit = true;
        error
    };
    let mut job = parse_call(payload, d.settings.max_job_bytes).map_err(bad)?;
    let owner = sender.owner_of(&job).map_err(bad)?;
    let (caller, bytes) = (Caller::Client(ticket, job.id.take()), payload.len() as u32);
    if call == Call::Probe {
        job = probe_of(job).ok_or_else(|| bad("a probe needs a `service`".into()))?;
    }
    owners::confine(d, &owner, &mut job);
    owners::admit(d, &owner, bytes)
        .map_err(|_| over_limit("its owner has too many unfinished jobs"))?;
    let has_own_room = owner.has_default_limits();
    match open(d, call, caller, job, owner, bytes) {
        Some(seq) => placing::enqueue(d, seq),
        None if has_own_room => return Err(over_limit("too many calls of its owner wait")),
        None => return Err(busy("too many calls of its kind wait")),
    }
    Ok(())
}

/// Enters a call in its class, if there is room for it.
fn open(
    d: &mut Distributor,
    call: Call,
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
    body.call = Some(call);
    let seq = d.jobs.open_call(d.now, caller, body.clone());
    placing::track(d, seq, &body, Some(Default::default()));
    renew(d, seq);
    Some(seq)
}

fn renew(d: &mut Distributor, seq: Seq) {
    let wanted = match attempts::body(d, seq).call {
        Some(Call::Probe) => PROBE_WANTED,
        Some(Call::Primer) => PRIMER_WANTED,
        _ => return,
    };
    d.jobs.calls_mut().want_until(seq, d.now + wanted);
}

pub(crate) fn on_asked_about(d: &mut Distributor, id: &JobId) {
    for seq in Vec::from_iter(d.jobs.calls().find(id)) {
        renew(d, seq);
    }
}

/// A primer that is on a node goes on, as its worker would anyway.
pub(crate) fn cancel_lapsed(d: &mut Distributor) {
    for seq in d.jobs.calls().lapsed(d.now) {
        let is_placed = d.jobs.get(seq).is_some_and(|job| job.assignee().is_some());
        if !is_placed || attempts::body(d, seq).is_probe() {
            endings::halt(d, seq, Halt::Cancelled, None);
        }
    }
}

/// What decides where a call's process starts, and how. The rest is one request's.
fn process_of(job: JobSpec) -> JobSpec {
    let mut process = JobSpec::new(job.command);
    (process.env, process.cwd, process.needs) = (job.env, job.cwd, job.needs);
    (process.kind, process.requires, process.bundle) = (job.kind, job.requires, job.bundle);
    (process.warm, process.exclusive, process.service) = (job.warm, job.exclusive, job.service);
    (process.resources, process.grace, process.movable) = (job.resources, job.grace, job.movable);
    process
}

/// A setup may take minutes, in which the live version's calls must go on. So a probe is not urgent, and
/// has a kind of its own, which is not under the service's cap.
fn probe_of(job: JobSpec) -> Option<JobSpec> {
    let (kind, deadline) = (
        format!("{} (probe)", job.service.as_ref()?.name),
        job.deadline,
    );
    let mut probe = process_of(job);
    (probe.kind, probe.deadline, probe.priority) = (Some(kind), deadline, i32::MAX);
    Some(probe)
}

/// Answers a call, and forgets it. Only a failure leaves an event.
pub(super) fn finish(d: &mut Distributor, seq: Seq, finished: Finished) {
    let (time, body) = (d.wall(), attempts::body(d, seq));
    let has_failed = matches!(finished.state, FinalState::Failed | FinalState::TimedOut);
    let failed = (has_failed && !body.is_probe()).then(|| body.clone());
    let meta = body.job.meta.clone();
    attempts::supersede(d, seq);
    placing::untrack(d, seq);
    let caller = d.jobs.close_call(seq);
    let calls = d.jobs.calls_mut();
    let may_tell = |caller| !d.journal.is_busy() && calls.may_tell_failure(d.now, caller);
    let told = failed.filter(|_| caller.as_ref().is_some_and(may_tell));
    if let Some(body) = &told {
        let mut kept = shortened(finished.clone());
        if body.call == Some(Call::Asked) {
            attach_request(&mut kept, body);
            result_size::fit(&mut kept, body.bytes, d.settings.max_result_bytes);
        }
        let change = JobChange::Finished(Box::new(kept));
        let event = Arc::new(JobEvent::new(time, call_id(seq), change, meta.clone()));
        d.journal.publish(event, false, None, &mut d.actions);
    }
    if let Some(Caller::Client(ticket, given)) = caller {
        let id = given
            .filter(|_| told.is_none())
            .unwrap_or_else(|| call_id(seq));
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
    job.exclusive = Some(false);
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
    let primers = Vec::from_iter(d.jobs.calls().primers(pool));
    if !primers.is_empty() {
        return primers.into_iter().for_each(|seq| renew(d, seq));
    }
    let mut primer = process_of(job);
    (primer.urgent, primer.deadline) = (Some(true), Some(PRIMER_DEADLINE.into()));
    for _ in 0..missing {
        let (caller, job) = (Caller::Primer(pool), primer.clone());
        if let Some(seq) = open(d, Call::Primer, caller, job, owner.clone(), 0) {
            placing::enqueue(d, seq);
        }
    }
}
