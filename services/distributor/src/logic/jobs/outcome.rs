//! What the end of an attempt means for its job, and the `finished` that says so.

use plimsoll_protocol::{
    FinalState, FinishReason, Finished, JobSpec, NodeName, OutputFile, RequeueReason, Resource,
    Size, Timestamp, Usage,
};
use plimsoll_wire::{
    Cause, Ended, Measured, Seq, StopReason, WorkerEnd, attach_job,
    depot::{KeptFile, output_object},
};

use serde_json::{Value, json};

use super::Job;
use crate::logic::model::{Body, Halt, LastWords};

/// A job that cannot start on this many nodes is taken to be at fault itself.
const MAX_REFUSALS: usize = 3;
/// A node's message may quote the names of a file and of an object.
const MAX_MESSAGE_CHARS: usize = 2500;
/// An evicted job had not reached its peak. Its estimate becomes this many times what it used.
const RAISE: f64 = 1.5;

/// A longer stdin is not repeated in the outcome, where it would push out other jobs' results. The
/// clients send such input as a file.
const MAX_REPEATED_STDIN: usize = 32 << 10;

/// How a job ends.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Outcome {
    state: FinalState,
    reason: Option<(FinishReason, String)>,
}

/// The end of an attempt, and where it ran.
pub(crate) type Report<'a> = (&'a NodeName, &'a Ended);

/// What follows when a job's current attempt ends without success.
#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Requeue(RequeueReason),
    Finish(Outcome),
    /// Another node may be able to start it. If there is none, it ends so.
    TryElsewhere(Outcome),
    /// It needs a node with more than `limit`.
    Outgrew {
        resource: Resource,
        used: u64,
        limit: u64,
    },
    Lost,
}

impl Outcome {
    pub(crate) fn new(state: FinalState) -> Self {
        let reason = None;
        Self { state, reason }
    }

    pub(crate) fn failed(reason: FinishReason, message: String) -> Self {
        Self {
            state: FinalState::Failed,
            reason: Some((reason, message)),
        }
    }

    pub(crate) fn halted(body: &Body, halt: Halt) -> Self {
        match (halt, body.job.deadline) {
            (Halt::Deadline, Some(limit)) => Self {
                state: FinalState::TimedOut,
                reason: Some((
                    FinishReason::Deadline,
                    format!("its deadline of {limit} passed"),
                )),
            },
            _ => Self::new(FinalState::Cancelled),
        }
    }

    pub(crate) fn batch_halted(batch: &str, failures: u32) -> Self {
        let noun = if failures == 1 { "failure" } else { "failures" };
        let message = format!("the batch {batch} was halted after {failures} {noun}");
        Self {
            state: FinalState::Cancelled,
            reason: Some((FinishReason::BatchHalted, message)),
        }
    }

    pub(crate) fn lost(body: &Body) -> Self {
        let (losses, allowed) = (body.tally.losses, body.job.losses_allowed());
        let message = format!("its node was lost {losses} times, and `max_losses` is {allowed}");
        Self::failed(FinishReason::LostTooOften, message)
    }

    pub(crate) fn too_large(resource: Resource, used: u64, largest: u64) -> Self {
        let (used, largest) = (Size(used), Size(largest));
        let message = format!(
            "it needs at least {used} of {resource}, and the largest suitable node has {largest}"
        );
        Self::failed(FinishReason::TooLarge, message)
    }
}

/// A node's message, at a length that any event has room for.
pub(crate) fn shortened(message: &str) -> String {
    message.chars().take(MAX_MESSAGE_CHARS).collect()
}

/// Enters the end of the job's current attempt in its tally.
pub(crate) fn judge(job: &mut Job, (node, ended): Report, wall: Timestamp) -> Verdict {
    let body = job.body_mut();
    let retries = body.job.retries;
    let tally = body.tally_mut();
    let has_exited = ended.cause == Cause::Exited;
    tally.last_words = Some(LastWords {
        usage: Some(usage(&ended.measured)),
        exit_code: ended.exit_code.filter(|_| has_exited),
        signal: ended.signal.filter(|_| has_exited),
    });
    if ended.checkpointed {
        tally.checkpoint = Some(ended.attempt);
    }
    let failed = |reason, why: &str| Verdict::Finish(Outcome::failed(reason, shortened(why)));
    match &ended.cause {
        _ if ended.worker == Some(WorkerEnd::Left) => Verdict::Requeue(RequeueReason::WorkerLeft),
        Cause::Exited | Cause::TimedOut | Cause::OutputFailed(_) if tally.failures < retries => {
            (tally.failures, tally.failed_at) = (tally.failures + 1, Some(wall));
            Verdict::Requeue(RequeueReason::Retry)
        }
        Cause::Exited => match &ended.worker {
            Some(WorkerEnd::Failed(why)) => failed(FinishReason::WorkerFailed, why),
            _ => Verdict::Finish(Outcome::new(FinalState::Failed)),
        },
        Cause::TimedOut => Verdict::Finish(Outcome::new(FinalState::TimedOut)),
        Cause::InputFailed(why) => failed(FinishReason::InputFailed, why),
        Cause::OutputFailed(why) => failed(FinishReason::OutputFailed, why),
        Cause::CannotStart(why) => {
            tally.refused_by.push(node.clone());
            tally.refusal.clone_from(why);
            let outcome = Outcome::failed(FinishReason::CannotStart, why.clone());
            match tally.refused_by.len() < MAX_REFUSALS {
                true => Verdict::TryElsewhere(outcome),
                false => Verdict::Finish(outcome),
            }
        }
        &Cause::Stopped(StopReason::Evicted(resource)) => {
            let peak = match resource {
                Resource::Disk => ended.measured.peak_disk,
                _ => ended.measured.peak_memory,
            };
            tally.raised.raise(resource, (peak as f64 * RAISE) as u64);
            Verdict::Requeue(RequeueReason::Overload)
        }
        &Cause::Outgrew {
            resource,
            used,
            limit,
        } => {
            tally.outgrew.raise(resource, used.max(limit));
            // Enough to be given the largest node there is, and to be alone on it.
            let alone = used.max(limit).saturating_mul(2);
            tally.raised.raise(resource, alone);
            Verdict::Outgrew {
                resource,
                used,
                limit,
            }
        }
        Cause::Stopped(StopReason::Drain) => Verdict::Requeue(RequeueReason::Drain),
        // Another leader ordered the stop, for a reason that never reached the record.
        Cause::Stopped(_) => Verdict::Requeue(RequeueReason::NodeLeft),
        Cause::Shutdown => Verdict::Requeue(RequeueReason::Shutdown),
        Cause::Lost if ended.lapsed => Verdict::Requeue(RequeueReason::LeaseLapsed),
        Cause::Lost => Verdict::Lost,
    }
}

fn usage(used: &Measured) -> Usage {
    let mut usage = Usage::new(used.wall_seconds, used.cpu_seconds, Size(used.peak_memory));
    usage.peak_gpu_memory = used.gpu.map(|gpu| Size(gpu.peak_memory));
    usage.gpu_busy_seconds = used.gpu.map(|gpu| gpu.busy_seconds);
    usage
}

pub(super) fn finished(seq: Seq, job: &Job, outcome: Outcome, report: Option<Report>) -> Finished {
    let body = job.open().expect("only an open job finishes");
    let message = body.call.map_or(seq, |_| 0);
    let mut finished = Finished::new(message, body.kind.name.to_string(), outcome.state);
    finished.kind_alias = body.kind.alias.as_deref().map(String::from);
    (finished.reason, finished.message) = outcome.reason.unzip();
    finished.attempts = body.attempts;
    finished.node = job.assignee().map(|assignee| assignee.node.clone());
    finished.command = Some(body.job.command.summary());
    finished.submitted = Some(body.submitted);
    finished.owner = body.named_owner();
    finished.fingerprint = job.name.as_ref().map(|_| body.job.fingerprint());
    let Some((node, ended)) = report else {
        return finished;
    };
    finished.node = Some(node.clone());
    finished.attempts = body.attempts.max(ended.number);
    finished.attempt = Some(ended.number);
    finished.exit_code = ended.exit_code;
    finished.signal = ended.signal;
    finished.stdout = ended.stdout.clone();
    finished.stderr = ended.stderr.clone();
    finished.usage = usage(&ended.measured);
    finished.discarded_files = ended.discarded_files;
    finished.killed_leftovers = ended.killed_leftovers;
    finished.log = ended.logged.then(|| ended.attempt.to_string());
    let file = |(index, kept): (usize, &KeptFile)| {
        let object = output_object(&job.id(seq), ended.attempt, index);
        OutputFile::new(kept.name.clone(), object, Size(kept.bytes))
    };
    finished.outputs = ended.outputs.iter().enumerate().map(file).collect();
    finished.empty_folders.clone_from(&ended.empty_folders);
    if let (Some(fault), None) = (&ended.output_fault, &finished.message) {
        // Readers show a message in place of the exit code.
        let code = ended.exit_code.map(|code| format!("exit code {code}"));
        let how = code.or(ended.signal.map(|signal| format!("signal {signal}")));
        finished.message = how.map(|how| shortened(&format!("{how}, and {fault}")));
    }
    finished
}

/// Puts a gateway's request that did not succeed in its outcome, to be shown and sent again. Its `env` is
/// the service's, and none of a caller's business. A batch has its own rule.
pub(crate) fn attach_request(finished: &mut Finished, body: &Body) {
    let is_wanted = finished.state != FinalState::Succeeded && body.job.batch.is_none();
    if is_wanted && body.service().is_some() {
        let mut job = JobSpec::clone(&body.job);
        job.env.clear();
        attach_job(finished, &job);
    }
}

/// What it takes to repeat a job, without the secrets that its `env` may have. Its events have its `meta`.
pub(super) fn submitted_as(job: &JobSpec) -> Value {
    let mut fields = json!(job);
    fields.as_object_mut().map(|all| all.remove("meta"));
    for name in job.env.keys() {
        fields["env"][name] = Value::Null;
    }
    if job.stdin.0.len() > MAX_REPEATED_STDIN {
        fields["stdin"] = json!({"omitted_bytes": job.stdin.0.len()});
    }
    fields
}
