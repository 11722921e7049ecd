//! A job's state, in words and as an exit code.

use plimsoll_protocol::{
    FinalState, FinishReason, Finished,
    api::{Job, JobState},
};

use crate::show;

/// `run`'s own exit codes are those of `timeout` and `env`.
pub(crate) const OTHER_FAILURE: u8 = 125;
const TIMED_OUT: u8 = 124;
const CANNOT_START: u8 = 127;

pub(super) fn exit_code(done: &Finished) -> u8 {
    let code = match (done.state, done.reason, done.exit_code, done.signal) {
        (FinalState::Succeeded, ..) => return 0,
        (FinalState::TimedOut, ..) => return TIMED_OUT,
        (_, Some(FinishReason::CannotStart), ..) => return CANNOT_START,
        (FinalState::Failed, None, Some(code @ 1..), _) => code,
        (FinalState::Failed, None, _, Some(signal)) => signal.saturating_add(128),
        _ => return OTHER_FAILURE,
    };
    code.try_into().unwrap_or(OTHER_FAILURE)
}

/// The `state` of the protocol.
pub(super) fn state(job: &Job) -> String {
    match &job.state {
        JobState::Queued(_) => "queued".into(),
        JobState::Running(_) => "running".into(),
        JobState::Rejected(_) => "rejected".into(),
        JobState::Finished(done) => done.state.to_string(),
        _ => "unknown".into(),
    }
}

/// The state and its cause, on one line that is safe to print.
pub(super) fn describe(job: &Job) -> String {
    show::plain(&match &job.state {
        JobState::Queued(queued) => format!("queued: {}", queued.waiting),
        JobState::Running(at) => format!("running on {}, attempt {}", at.node, at.attempt),
        JobState::Rejected(rejected) => format!("rejected: {}", rejected.message),
        JobState::Finished(done) => format!("{}{}", done.state, details(done)),
        _ => state(job),
    })
}

/// What follows a final state: where, and why.
pub(crate) fn details(done: &Finished) -> String {
    let place = done.node.as_ref().map(|node| format!(" on {node}"));
    let failed = done.state == FinalState::Failed;
    let cause = match (&done.message, done.reason, done.exit_code, done.signal) {
        (Some(message), ..) => format!(": {message}"),
        (_, Some(reason), ..) => format!(": {reason}"),
        (_, _, Some(code), _) if failed => format!(": exit code {code}"),
        (_, _, _, Some(signal)) if failed => format!(": signal {signal}"),
        _ => String::new(),
    };
    place.unwrap_or_default() + &cause
}

/// A warning that a job's work may have been cut short, whatever its state says.
pub(super) fn leftovers(job: &Job) -> Option<String> {
    let JobState::Finished(done) = &job.state else {
        return None;
    };
    let killed = match done.killed_leftovers {
        0 => return None,
        1 => "a process running, which was".into(),
        count => format!("{count} processes running, which were"),
    };
    let advice = "a job ends with its first process, so `wait` for what it puts in the background";
    Some(format!("{} left {killed} killed: {advice}", job.id))
}

/// A warning that files were lost with the scratch folder.
pub(super) fn discarded(files: u64) -> Option<String> {
    let advice = "to keep files, name them with --output, or use a shared folder with --here";
    let files = (files > 0).then(|| show::count(files, "file"))?;
    Some(format!("{files} went with the scratch folder: {advice}"))
}
