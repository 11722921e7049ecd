//! The services' jobs: their status, their list and their cancellation. Other jobs do not show.

use std::{collections::BTreeSet, time::Duration};

use axum::{
    Extension,
    extract::{RawQuery, State},
    http::StatusCode,
    response::Response,
};
use plimsoll_client::{Client, ErrorKind};
use plimsoll_protocol::{
    JobId,
    api::{self, Job, JobState, JobSummary, ListRequest},
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Named, Parameters, RELATIONS, link};
use crate::{
    Gateway, Shared,
    access::Base,
    logic::{Service, Ticket},
    problem::{Problem, reply},
};

/// The standard's word for each of our states.
const STATUSES: [(api::State, &str); 6] = [
    (api::State::Queued, "accepted"),
    (api::State::Running, "running"),
    (api::State::Succeeded, "successful"),
    (api::State::Failed, "failed"),
    (api::State::TimedOut, "failed"),
    (api::State::Cancelled, "dismissed"),
];
/// The most queries for one page of a list. After them the page is returned, even if it is short.
const MAX_QUERIES: usize = 100;
/// The first list in a while has to wait for the distributor to read its history.
const LISTING: Duration = Duration::from_secs(20);
/// Longer than it takes to publish an outcome.
const PUBLISHING: Duration = Duration::from_secs(1);

/// A job that a request to one of this gateway's services made.
pub(super) struct Execution<'a> {
    pub service: &'a Service,
    pub ticket: Ticket,
    pub job: Job,
}

impl<'a> Execution<'a> {
    pub(super) async fn find(gateway: &'a Gateway, id: &str) -> Result<Self, Problem> {
        let unknown = || {
            let detail = format!("no job has the id {id:?}, or it is no longer remembered");
            Problem::missing("no-such-job", detail)
        };
        let id: JobId = id.parse().map_err(|_| unknown())?;
        let service = Ticket::service(&id).and_then(|name| gateway.services.get(name));
        let service = service.ok_or_else(unknown)?;
        let job = match with_meta(gateway.client()?, &id).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(unknown()),
            other => other?,
        };
        // Without its fields, nobody can tell whose job it is.
        if let JobState::Queued(queued) = &job.state
            && queued.about.kind.is_none()
        {
            return Err(Problem::unavailable(&queued.waiting));
        }
        Ok(Self {
            ticket: Ticket::read(job.meta.as_ref()).ok_or_else(unknown)?,
            service,
            job,
        })
    }

    fn status(self, base: &str) -> Value {
        if let JobState::Rejected(rejected) = &self.job.state {
            let mut status = outline(base, &self.job.id, self.service, "failed");
            status["message"] = json!(rejected.message);
            return status;
        }
        let summary = JobSummary::of(self.job).expect("only a rejected job has no summary");
        describe(base, self.service, &summary)
    }
}

/// An older distributor leaves out a job's `meta` from its end until its outcome is published.
async fn with_meta(client: &Client, id: &JobId) -> Result<Job, plimsoll_client::Error> {
    let job = client.job(id).await?;
    if job.meta.is_some() || job.has_ended() {
        return Ok(job);
    }
    match timeout(PUBLISHING, client.wait(id)).await {
        Ok(ended) => ended,
        Err(_) => client.job(id).await,
    }
}

fn outline(base: &str, id: &JobId, service: &Service, status: &str) -> Value {
    let own = format!("{base}/jobs/{id}");
    let mut links = vec![link("self", own.clone())];
    if status == "successful" {
        links.push(json!({"rel": format!("{RELATIONS}/results"), "href": own + "/results"}));
    }
    json!({"type": "process", "jobID": id, "processID": service.name, "status": status, "links": links})
}

pub(super) fn accepted(base: &str, id: &JobId, service: &Service) -> Value {
    outline(base, id, service, "accepted")
}

fn describe(base: &str, service: &Service, job: &JobSummary) -> Value {
    let word = STATUSES.iter().find(|(state, _)| *state == job.state);
    let mut status = outline(base, &job.id, service, word.map_or("accepted", |(_, w)| w));
    let message = job.waiting.clone().or_else(|| failure(job));
    let known = [
        ("created", json!(job.about.submitted)),
        ("finished", json!(job.time)),
        ("message", json!(message)),
    ];
    for (field, value) in known.into_iter().filter(|(_, value)| !value.is_null()) {
        status[field] = value;
    }
    status
}

/// Why a job has no results, if it never will.
pub(super) fn failure(job: &JobSummary) -> Option<String> {
    Some(match (job.state, &job.message, job.exit_code, job.signal) {
        (api::State::Queued | api::State::Running | api::State::Succeeded, ..) => return None,
        (api::State::Cancelled, ..) => "the job was cancelled".into(),
        (_, Some(message), ..) => message.clone(),
        (api::State::TimedOut, ..) => "the program ran past its timeout".into(),
        (_, _, Some(code), _) => format!("the program exited with code {code}"),
        (_, _, _, Some(signal)) => format!("the program was killed by signal {signal}"),
        _ => "the job failed".into(),
    })
}

pub(super) async fn status(
    State(gateway): Shared,
    Extension(Base(base)): Extension<Base>,
    Named(id): Named<String>,
) -> Result<Response, Problem> {
    Ok(reply(&Execution::find(&gateway, &id).await?.status(&base)))
}

pub(super) async fn dismiss(
    State(gateway): Shared,
    Extension(Base(base)): Extension<Base>,
    Named(id): Named<String>,
) -> Result<Response, Problem> {
    let mut execution = Execution::find(&gateway, &id).await?;
    if !execution.job.has_ended() {
        execution.job = gateway.client()?.cancel(&execution.job.id).await?;
    }
    let (id, service, ended) = (
        execution.job.id.clone(),
        execution.service,
        execution.job.has_ended(),
    );
    let status = match ended {
        true => execution.status(&base),
        // The cancellation is stored, and its node is still stopping it.
        false => outline(&base, &id, service, "dismissed"),
    };
    if status["status"] == "dismissed" {
        return Ok(reply(&status));
    }
    let detail = "the job has already ended, and keeps its outcome";
    Err(Problem::new(StatusCode::CONFLICT, detail).with("job", status))
}

/// The distributor lists one kind and one state at a time, so a list is a series of such parts.
fn parts<'a>(
    gateway: &'a Gateway,
    asked: &Parameters,
) -> Result<Vec<(&'a Service, Option<api::State>)>, Problem> {
    let (names, words) = (asked.all("processID"), asked.all("status"));
    let mut states = BTreeSet::new();
    for word in &words {
        let meant = STATUSES.iter().filter(|(_, known)| known == word);
        if meant.clone().count() == 0 {
            let rule = "`status` must be accepted, running, successful, failed or dismissed";
            return Err(Problem::bad_request(rule));
        }
        states.extend(meant.map(|(state, _)| Some(*state)));
    }
    states.extend(words.is_empty().then_some(None));
    let types = asked.all("type");
    let any = types.is_empty() || types.contains(&"process");
    let wanted = |service: &&Service| any && (names.is_empty() || names.contains(&&*service.name));
    let services = gateway.services.values().filter(wanted);
    let parts = services.flat_map(|service| states.iter().map(move |state| (service, *state)));
    Ok(parts.collect())
}

pub(super) async fn list(
    State(gateway): Shared,
    Extension(Base(base)): Extension<Base>,
    RawQuery(query): RawQuery,
) -> Result<Response, Problem> {
    let known = ["processID", "status", "type", "limit", "cursor"];
    let asked = Parameters::parse(query.as_deref(), &known)?;
    let (parts, limit) = (parts(&gateway, &asked)?, asked.limit()?);
    let place = asked.one("cursor").unwrap_or("0.").split_once('.');
    let place = place.and_then(|(part, cursor)| Some((part.parse::<usize>().ok()?, cursor)));
    let (mut part, cursor) =
        place.ok_or_else(|| Problem::bad_request("`cursor` is not one that a page gave"))?;

    let (mut jobs, mut request) = (Vec::new(), ListRequest::default());
    request.cursor = Some(cursor.to_owned()).filter(|cursor| !cursor.is_empty());
    for _ in 0..MAX_QUERIES {
        let Some((service, state)) = parts.get(part).filter(|_| jobs.len() < limit) else {
            break;
        };
        (request.kind, request.state) = (Some(service.name.clone()), *state);
        request.limit = Some(limit - jobs.len());
        let page = timeout(LISTING, gateway.client()?.jobs(&request)).await;
        let page = page.map_err(|_| Problem::unavailable("the list is not ready yet"))??;
        let ours = page.jobs.iter().filter(|job| {
            let named = Ticket::service(&job.id) == Some(&service.name);
            named && Ticket::read(job.meta.as_ref()).is_some()
        });
        jobs.extend(ours.map(|job| describe(&base, service, job)));
        part += usize::from(page.cursor.is_none());
        request.cursor = page.cursor;
    }
    let next = format!("{part}.{}", request.cursor.unwrap_or_default());
    let links = asked.links(
        &format!("{base}/jobs"),
        (part < parts.len()).then_some(&next),
    );
    Ok(reply(&json!({"jobs": jobs, "links": links})))
}
