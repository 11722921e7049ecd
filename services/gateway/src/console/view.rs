//! Which jobs a caller is shown, and how much of each.

use axum::http::StatusCode;
use plimsoll_client::ErrorKind;
use plimsoll_protocol::{
    FinalState, JobId,
    api::{Job, JobSummary},
};
use serde_json::Value;

use super::is_stranger;
use crate::{Gateway, access::Caller, logic::Ticket, ogc, problem::Problem};

/// All that a key's holder is shown of its job. A field that is added later stays hidden.
const FOR_STRANGERS: [&str; 15] = [
    "id",
    "state",
    "kind",
    "owner",
    "submitted",
    "time",
    "attempt",
    "exit_code",
    "signal",
    "reason",
    "message",
    "usage",
    "stdout",
    "stderr",
    "history",
];

/// A job with its attempts. One that is not the caller's to see is answered as one that never was.
pub(super) async fn find(
    gateway: &Gateway,
    caller: &Caller,
    id: &JobId,
) -> Result<(Job, JobSummary), Problem> {
    let unknown = || {
        let detail = format!("no job has the id {id}, or it is no longer remembered");
        Problem::new(StatusCode::NOT_FOUND, detail)
    };
    // Other ids can be guessed, so not even the time that an answer takes may depend on them.
    if is_stranger(caller) && Ticket::service(id).is_none() && !id.as_str().starts_with("call-") {
        return Err(unknown());
    }
    let job = match gateway.client()?.job_with_history(id).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(unknown()),
        other => other?,
    };
    let summary = JobSummary::of(job.clone()).unwrap_or_else(|| outline(id, &job.meta));
    match is_shown(gateway, caller, &summary).await? {
        true => Ok((job, summary)),
        false => Err(unknown()),
    }
}

/// Enough to tell whose a job is, from an event or a rejection.
pub(super) fn outline(id: &JobId, meta: &Option<Value>) -> JobSummary {
    let mut job = JobSummary::forgotten(id.clone(), FinalState::Failed, String::new());
    job.meta = meta.clone();
    job
}

pub(super) async fn is_shown(
    gateway: &Gateway,
    caller: &Caller,
    job: &JobSummary,
) -> Result<bool, Problem> {
    Ok(caller.may_see(job) && !(is_stranger(caller) && ogc::is_dismissed(gateway, job).await?))
}

/// Takes from a job, a row or an event what this caller must not read.
pub(super) fn withhold(gateway: &Gateway, caller: &Caller, job: &JobSummary, shown: &mut Value) {
    // The whole job, which a failed one in a batch keeps, may have secrets in its `env`.
    remove(shown, &["job", "spec"]);
    let is_hidden = ogc::hides_stderr(gateway, caller, job);
    if is_hidden {
        remove(shown, &["stderr", "message"]);
        if shown["state"] != "succeeded" {
            remove(shown, &["stdout"]);
        }
    }
    if let Some(fields) = shown.as_object_mut().filter(|_| is_stranger(caller)) {
        fields.retain(|name, _| FOR_STRANGERS.contains(&&**name));
    }
    let attempts = shown.get_mut("history").and_then(Value::as_array_mut);
    for attempt in attempts.into_iter().flatten() {
        if is_stranger(caller) {
            remove(attempt, &["node", "message"]);
        } else if is_hidden {
            remove(attempt, &["message"]);
        }
    }
}

pub(super) fn remove(object: &mut Value, names: &[&str]) {
    if let Value::Object(fields) = object {
        fields.retain(|name, _| !names.contains(&&**name));
    }
}
