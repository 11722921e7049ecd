//! A job's status, with its progress, and its dismissal.

use std::time::Duration;

use axum::{
    http::{HeaderValue, StatusCode},
    response::Response,
};
use plimsoll_client::Client;
use plimsoll_protocol::{
    JobId, Timestamp,
    api::{self, JobState, JobSummary, LogPiece, LogRequest, Stream},
};
use plimsoll_wire::registry::Dismiss;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    Named, RELATIONS,
    jobs::{Execution, failure},
    link,
};
use crate::{
    logic::{Ticket, last_line, percentage},
    problem::{Problem, reply},
    routes::Visit,
};

/// The standard's word for each of our states.
pub(super) const STATUSES: [(api::State, &str); 6] = [
    (api::State::Queued, "accepted"),
    (api::State::Running, "running"),
    (api::State::Succeeded, "successful"),
    (api::State::Failed, "failed"),
    (api::State::TimedOut, "failed"),
    (api::State::Cancelled, "dismissed"),
];
/// Removing a job's files takes a few requests for each.
const REMOVING: Duration = Duration::from_secs(10);

/// The `Link` header that leads to a job.
pub(super) fn monitor(base: &str, id: &JobId) -> HeaderValue {
    let link = HeaderValue::try_from(format!("<{base}/jobs/{id}>; rel=\"monitor\""));
    link.unwrap_or(HeaderValue::from_static(""))
}

pub(super) fn outline(base: &str, id: &JobId, status: &str) -> Value {
    let own = format!("{base}/jobs/{id}");
    let mut links = vec![link("self", own.clone())];
    match status {
        "successful" => {
            links.push(json!({"rel": format!("{RELATIONS}/results"), "href": own + "/results"}))
        }
        "accepted" | "running" => links.push(link("monitor", own)),
        _ => {}
    }
    json!({"type": "process", "jobID": id, "processID": Ticket::service(id), "status": status, "links": links})
}

/// When its last attempt began. A status does without it, should the distributor not answer.
async fn started(client: Option<&Client>, job: &JobSummary) -> Option<Timestamp> {
    if job.state == api::State::Running {
        return client?
            .job_with_history(&job.id)
            .await
            .ok()?
            .history
            .last()?
            .started;
    }
    let millis = (job.usage?.wall_seconds * 1000.0) as u64;
    let started = Timestamp::from_unix_millis(job.time?.unix_millis().saturating_sub(millis));
    Some(started).max(job.about.submitted)
}

async fn last_words(client: Option<&Client>, id: &JobId) -> Option<String> {
    let mut request = LogRequest::new(id.clone(), Stream::Stderr);
    request.tail = true;
    let piece: LogPiece = client?
        .ask("job.logs", &request, Duration::ZERO)
        .await
        .ok()?;
    // That of a job which has just ended may be of its failure.
    last_line(&piece.data.0).filter(|_| !piece.end)
}

pub(super) async fn of_summary(visit: &Visit, job: &JobSummary, ticket: &Ticket) -> Value {
    let word = STATUSES.iter().find(|(state, _)| *state == job.state);
    let mut status = outline(&visit.base, &job.id, word.map_or("accepted", |(_, w)| w));
    let (client, shows_progress) = (visit.gateway.client().ok(), ticket.conduct.progress);
    let (message, progress) = match job.state {
        // The sentence may quote a setup's output, and tells of the cluster.
        api::State::Queued if ticket.conduct.hide_stderr || ticket.caller.is_some() => {
            (Some("the job waits for its turn".into()), None)
        }
        api::State::Queued => (job.waiting.clone(), None),
        api::State::Running if shows_progress => {
            let line = last_words(client, &job.id).await;
            let progress = line.as_deref().and_then(percentage);
            // Any other line may be a traceback's, of a program that is slow to exit.
            let may_show = progress.is_some() || !ticket.conduct.hide_stderr;
            (line.filter(|_| may_show), progress)
        }
        api::State::Succeeded => (None, shows_progress.then_some(100)),
        _ => (failure(job, ticket), None),
    };
    let known = [
        ("created", json!(job.about.submitted)),
        ("started", json!(started(client, job).await)),
        ("finished", json!(job.time)),
        ("message", json!(message)),
        ("progress", json!(progress)),
    ];
    for (field, value) in known.into_iter().filter(|(_, value)| !value.is_null()) {
        status[field] = value;
    }
    status
}

pub(super) async fn describe(visit: &Visit, execution: &Execution<'_>) -> Value {
    let mut status = match JobSummary::of(execution.job.clone()) {
        Some(summary) => of_summary(visit, &summary, &execution.ticket).await,
        None => outline(&visit.base, &execution.job.id, "failed"),
    };
    if let Some(why) = execution.failure() {
        status["message"] = why.into();
    }
    status
}

pub(super) async fn one(visit: Visit, Named(id): Named<String>) -> Result<Response, Problem> {
    Ok(reply(
        &describe(&visit, &Execution::find(&visit, &id).await?).await,
    ))
}

pub(super) async fn dismiss(visit: Visit, Named(id): Named<String>) -> Result<Response, Problem> {
    let (mut execution, client) = (Execution::find(&visit, &id).await?, visit.gateway.client()?);
    let id = execution.job.id.clone();
    if !execution.job.has_ended() {
        execution.job = client.cancel(&id).await?;
    }
    let dismissed = || Ok(reply(&outline(&visit.base, &id, "dismissed")));
    if !execution.job.has_ended() {
        // The cancellation is stored, and its node is still stopping it.
        return dismissed();
    }
    let status = describe(&visit, &execution).await;
    if status["status"] == "dismissed" {
        return Ok(reply(&status));
    } else if !visit.gateway.args.free_results {
        let detail = "the job has already ended, and keeps its outcome";
        return Err(Problem::new(StatusCode::CONFLICT, detail).with("job", status));
    } else if matches!(execution.job.state, JobState::Finished(_)) {
        let request = Dismiss { id: id.clone() };
        client
            .ask::<IgnoredAny>("job.dismiss", &request, REMOVING)
            .await?;
    }
    dismissed()
}
