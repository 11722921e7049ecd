//! One job whose `finished` is not in the stream yet.

use plimsoll_protocol::{
    FinalState, Finished, JobId, JobSpec, NodeName,
    api::{self, About, JobState, Queued, Running},
};
use plimsoll_wire::{ClassId, Seq};

use crate::logic::{
    Distributor, Record,
    estimator::Estimator,
    jobs::{Job, State},
    model::{Body, Halt, call_id},
};

/// Whether every message up to `seq` has been read, and is a job or has had its answer stored.
pub(crate) fn has_taken_in(d: &Distributor, seq: Seq) -> bool {
    d.numbering.is_sound() && d.jobs.intake().has_taken_in(seq)
}

/// The last message that has been read in its turn, unless the jobs stream is being repaired.
pub fn last_read(d: &Distributor) -> Option<Seq> {
    d.numbering.is_sound().then(|| d.jobs.intake().latest())
}

/// Whether a message that has been read is still to be stored or answered.
pub(crate) fn is_arriving(d: &Distributor, seq: Seq) -> bool {
    d.jobs.intake().is_undecided(seq) || d.journal.is_unwritten(seq)
}

/// Whether a later message has taken `id` from the job with this number.
pub(crate) fn has_lost_id(d: &Distributor, id: &JobId, seq: Seq) -> bool {
    d.numbering.checkpoint().new_id(id, seq).is_some()
}

/// The names of the kind of a job that has yet to be read.
pub(crate) fn kind_names(job: &JobSpec) -> Vec<String> {
    Estimator::guess_name(job).names().map(Into::into).collect()
}

/// The job's place in the bucket, if its record is only there.
pub(crate) fn stored_at(d: &Distributor, id: &JobId) -> Option<Seq> {
    let seq = d.jobs.find(id)?;
    (!d.jobs.get(seq)?.is_loaded()).then_some(seq)
}

/// `stored` is the job's record from the bucket, for what memory lacks.
pub fn describe(d: &Distributor, id: &JobId, stored: Option<&Record>) -> Option<api::Job> {
    let own_call = || d.jobs.calls().find(id).find(|seq| call_id(*seq) == *id);
    describe_number(d, id, d.jobs.find(id).or_else(own_call)?, stored)
}

/// A call that is under way, by its own id or by its caller's.
pub fn describe_call(d: &Distributor, id: &JobId) -> Option<api::Job> {
    describe_number(d, id, d.jobs.calls().find(id).next()?, None)
}

fn describe_number(
    d: &Distributor,
    id: &JobId,
    seq: Seq,
    stored: Option<&Record>,
) -> Option<api::Job> {
    let job = d.jobs.get(seq)?;
    let stored = stored.and_then(Record::open).filter(|_| !job.is_loaded());
    let stored = stored.map(|open| open.body());
    let body = job.open().or(stored.as_ref());
    let mut about = About::default();
    if let Some(body) = body {
        (about.kind, about.batch) = (Some(body.kind.name.to_string()), body.job.batch.clone());
        about.owner = body.named_owner();
        (about.command, about.submitted) = (Some(body.job.command.summary()), Some(body.submitted));
        let is_named = id.seq() != Some(seq) && body.call.is_none();
        about.fingerprint = is_named.then(|| body.job.fingerprint());
    } else if let Some(done) = job.finished() {
        (about.kind, about.batch) = (Some(done.kind.clone()), done.batch.clone());
        about.owner = done.owner.clone();
        (about.command, about.submitted) = (done.command.clone(), done.submitted);
        about.fingerprint.clone_from(&done.fingerprint);
    }
    let state = match running(d, job) {
        Some(mut running) => {
            running.about = about;
            JobState::Running(running)
        }
        None => {
            let mut queued = why_waiting(d, seq, job, body.map(|body| &*body.job));
            queued.waiting.extend(body.and_then(last_refusal));
            queued.about = about;
            JobState::Queued(queued)
        }
    };
    let mut answer = api::Job::new(id.clone(), state);
    answer.meta = match body {
        Some(body) => body.job.meta.clone(),
        None => job.outcome().and_then(|event| event.meta.clone()),
    };
    Some(answer)
}

pub(super) fn running(d: &Distributor, job: &Job) -> Option<Running> {
    // Its outcome is told once it is in the stream, and not before.
    if let Some(done) = job.finished() {
        return Some(Running::new(done.node.clone()?, done.attempts));
    }
    let to = job.assignee()?;
    let allocation = d.scheduler.allocation(&to.node, to.attempt)?;
    let mut running = Running::new(to.node.clone(), to.number);
    running.usage = allocation.used();
    allocation.phase.has_started().then_some(running)
}

fn last_refusal(body: &Body) -> Option<String> {
    let (node, why) = (body.tally.refused_by.last()?, &body.tally.refusal);
    Some(format!("; it could not start on {node}: {why}"))
}

fn why_waiting(d: &Distributor, seq: Seq, job: &Job, spec: Option<&JobSpec>) -> Queued {
    Queued::new(match (job.state(), job.assignee(), job.class()) {
        (State::Unreadable, ..) => {
            "its record is from a later release: upgrade the distributor".into()
        }
        (State::Held, ..) => why_held(d, seq, spec),
        (State::Delayed(_), ..) if job.is_being_weighed() => {
            "the size of its inputs is being looked up".into()
        }
        (State::Delayed(until), ..) => {
            let seconds = until.since(d.now).as_secs() + 1;
            let mut queued = Queued::new(format!("it has failed, and is retried in {seconds} s"));
            queued.reason = Some(api::WaitReason::RetryDelay);
            return queued;
        }
        (State::Queued, _, Some(class)) => {
            let why = d.scheduler.explain(class, seq, &d.facts());
            let mut queued = Queued::new(why.to_string());
            queued.reason = Some(why.reason());
            return queued;
        }
        (State::Orphaned(orphan), ..) => {
            let (node, seconds) = (
                &orphan.assignee.node,
                orphan.until.since(d.now).as_secs() + 1,
            );
            format!(
                "its attempt may still run on {node}, which has left; it restarts in {seconds} s, when that one's lease is over"
            )
        }
        (_, Some(to), class)
            if spec.is_some_and(|job| job.bundle.is_some()) && !has_worker(d, class, &to.node) =>
        {
            format!(
                "it starts on {} once its bundle is unpacked and set up",
                to.node
            )
        }
        (_, Some(to), _) if spec.is_some_and(|job| job.warm) => format!(
            r#"it starts on {} once a worker is free, or has written {{"ready": true}} to descriptor 4, for which it has 10 min"#,
            to.node
        ),
        (_, Some(to), _) => format!("it is about to start on {}", to.node),
        _ => "its record is being read or written".into(),
    })
}

/// Whether a node has a worker of a class, ready or not, and so has its bundle.
fn has_worker(d: &Distributor, class: Option<ClassId>, node: &NodeName) -> bool {
    let pool = class.and_then(|class| d.scheduler.queue().key(class)?.pool);
    pool.is_some_and(|pool| {
        d.scheduler
            .pools()
            .hosts(pool)
            .any(|(name, ..)| name == node)
    })
}

/// Why a held job waits. Without its fields, less can be said.
pub(super) fn why_held(d: &Distributor, seq: Seq, spec: Option<&JobSpec>) -> String {
    let Some(job) = spec else {
        return "it waits for other jobs to succeed".into();
    };
    let mut unfinished = job.after.iter().filter(|id| d.jobs.find(id).is_some());
    let awaits =
        |name: &&str| (d.jobs.dependencies().waiting_for(name)).is_some_and(|s| s.contains(&seq));
    let batch = job.awaited_batches().find(awaits);
    let end = if job.always { "end" } else { "succeed" };
    match (unfinished.next(), unfinished.count(), batch) {
        (Some(id), 0, _) => format!("it waits for {id} to {end}"),
        (Some(id), others, _) => format!("it waits for {id} and {others} more to {end}"),
        (None, _, Some(name)) => format!("it waits for the batch {name} to {end}"),
        (None, _, None) => "the outcomes of the jobs that it waits for are being read".into(),
    }
}

/// How a call ends that is cancelled now. `None` if there is none, or a durable job has the id too.
pub(crate) fn describe_as_cancelled_call(d: &Distributor, id: &JobId) -> Option<api::Job> {
    let mut calls = d.jobs.calls().find(id);
    cancelled(id, 0, d.jobs.get(calls.next()?)?).filter(|_| d.jobs.find(id).is_none())
}

/// What is certain about a cancelled job while its attempt is still being stopped.
pub(crate) fn describe_cancelled(d: &Distributor, id: &JobId) -> Option<api::Job> {
    let seq = d.jobs.find(id)?;
    let job = d
        .jobs
        .get(seq)
        .filter(|job| job.halt() == Some(Halt::Cancelled))?;
    cancelled(id, seq, job)
}

fn cancelled(id: &JobId, seq: Seq, job: &Job) -> Option<api::Job> {
    let body = job.open()?;
    let mut finished = Finished::new(seq, body.kind.name.to_string(), FinalState::Cancelled);
    finished.message = (seq > 0).then(|| "it is being stopped: `job.wait` gives its output".into());
    (finished.attempts, finished.owner) = (body.attempts, body.named_owner());
    finished.node = job.assignee().map(|to| to.node.clone());
    let mut answer = api::Job::new(id.clone(), JobState::Finished(Box::new(finished)));
    answer.meta = body.job.meta.clone();
    Some(answer)
}
