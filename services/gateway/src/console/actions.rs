//! Cancelling a job, and running one again.

use axum::{http::StatusCode, response::Response};
use plimsoll_protocol::{
    JobId, JobSpec,
    api::{Job, JobState},
    batch_named_by, output_named_by,
};
use plimsoll_wire::resubmitted_id;
use serde_json::json;

use super::{is_operator, view};
use crate::{
    access::Caller,
    ogc::{Named, kept},
    problem::{Problem, reply},
    routes::Visit,
};

/// How a job is run again.
pub(super) enum Plan {
    /// As a new request to its service.
    Request,
    Job(Box<JobSpec>),
}

pub(super) fn may_cancel(caller: &Caller) -> bool {
    !matches!(caller, Caller::Anyone)
}

/// A job that has ended keeps its outcome and its results.
pub(super) async fn cancel(
    Visit {
        gateway, caller, ..
    }: Visit,
    Named(id): Named<JobId>,
) -> Result<Response, Problem> {
    if !may_cancel(&caller) {
        let detail = "the console cancels jobs only for an operator, or for their key";
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    view::find(&gateway, &caller, &id).await?;
    gateway.client()?.cancel(&id).await?;
    Ok(reply(&json!({"id": id})))
}

pub(super) async fn resubmit(
    Visit {
        gateway, caller, ..
    }: Visit,
    Named(id): Named<JobId>,
) -> Result<Response, Problem> {
    if !is_operator(&caller) {
        let detail = "only an operator may resubmit a job";
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    let (job, _) = view::find(&gateway, &caller, &id).await?;
    let id = match plan(&job).map_err(|why| Problem::new(StatusCode::CONFLICT, why))? {
        Plan::Request => kept::resubmit(&gateway, &job).await?,
        Plan::Job(job) => gateway.client()?.submit(&job).await?,
    };
    Ok(reply(&json!({"id": id})))
}

/// A job of a batch takes its old place there, under the id that `plimsoll resubmit` would give it.
pub(super) fn plan(old: &Job) -> Result<Plan, &'static str> {
    let done = match &old.state {
        JobState::Finished(done) => done,
        JobState::Rejected(_) => return Err("it was rejected, so submit it anew"),
        _ => return Err("it has not ended"),
    };
    if let Some(inputs) = kept::shown(old) {
        let mut inputs = inputs.as_object().into_iter().flatten();
        return match inputs.any(|(_, input)| input["whole"] == false) {
            true => Err("not all of its inputs were kept"),
            false => Ok(Plan::Request),
        };
    }
    let job = done.submitted_job();
    let job = job.or(Err("it uses features of a later release"))?;
    let mut job = job.ok_or(match &done.batch {
        Some(_) if !old.succeeded() => "it was too large to be kept",
        _ => "only a request to a service is kept, or a batch's job that did not succeed",
    })?;
    let is_from_others = |from| output_named_by(from).is_some() || batch_named_by(from).is_some();
    if !job.after.is_empty() || job.sources().any(is_from_others) {
        return Err("it depends on other jobs, so give its batch to `plimsoll resubmit`");
    }
    job.work = Some(job.work_name());
    job.id = Some(resubmitted_id(&old.id, done.seq));
    job.owner = done.owner.clone();
    Ok(Plan::Job(Box::new(job)))
}
