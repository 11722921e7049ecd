//! A request as a durable job, which any gateway can answer for later.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use plimsoll_client::ErrorKind;
use plimsoll_protocol::{
    JobId, JobSpec,
    api::{Job, JobState},
};
use tokio::time::{Instant, timeout};

use super::{
    body::Allowance,
    jobs::{self, Execution},
    leftovers::Leftovers,
    random,
    request::Asked,
    results,
};
use crate::{
    Gateway,
    logic::{Order, Service, Ticket, Urgency},
    problem::{Problem, reply},
};

/// Past its deadline a job is stopped, and killed 2 s later. Then its outcome has to come back.
const OVERTIME: Duration = Duration::from_secs(5);
/// How long `urgent` is left out after a rejection. Each new try delays a request by a second.
const WITHOUT_URGENT: Duration = Duration::from_secs(60);

/// When a distributor of the first release last rejected a job for its field `urgent`.
#[derive(Default)]
pub(crate) struct UrgentRejected(Mutex<Option<Instant>>);

impl UrgentRejected {
    fn when(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lately(&self) -> bool {
        self.when().is_some_and(|at| at.elapsed() < WITHOUT_URGENT)
    }

    /// Whether that is how this job ended.
    fn note(&self, job: &Job) -> bool {
        let is_so = matches!(&job.state, JobState::Rejected(rejected)
            if rejected.message.contains("unknown field `urgent`"));
        if is_so {
            *self.when() = Some(Instant::now());
        }
        is_so
    }
}

/// Submits the job, and answers with where to find it.
pub(super) async fn start(
    gateway: &Gateway,
    base: &str,
    service: &Service,
    asked: Asked,
) -> Result<Response, Problem> {
    let mut leftovers = Leftovers::new(gateway.client()?);
    let mut job = prepare(service, asked.order, &asked.ticket, &mut leftovers).await?;
    let id = Ticket::id(&service.name, random()?);
    job.urgent = (service.urgency(false) == Urgency::Asked).then_some(true);
    submit(&mut job, &id, &mut leftovers).await?;
    (leftovers.job, leftovers.files) = (None, Vec::new());
    let headers = [
        (header::LOCATION.as_str(), format!("{base}/jobs/{id}")),
        ("preference-applied", "respond-async".into()),
    ];
    let status = jobs::accepted(base, &id, service);
    Ok((StatusCode::CREATED, headers, reply(&status)).into_response())
}

/// Submits the job, which has a deadline, and answers with its results.
pub(super) async fn run(
    gateway: &Gateway,
    base: &str,
    service: &Service,
    Asked { order, ticket, .. }: Asked,
    mut allowance: Allowance<'_>,
) -> Result<Response, Problem> {
    let (mut leftovers, inline) = (Leftovers::new(gateway.client()?), order.inline_bytes());
    let mut spec = prepare(service, order, &ticket, &mut leftovers).await?;
    allowance.shrink_to(inline);
    let urgency = service.urgency(true);
    let assumed = urgency == Urgency::Assumed && !gateway.urgent_rejected.lately();
    spec.urgent = (assumed || urgency == Urgency::Asked).then_some(true);
    let mut job = submit_and_wait(service, &mut spec, &mut leftovers).await?;
    if assumed && gateway.urgent_rejected.note(&job) {
        spec.urgent = None;
        job = submit_and_wait(service, &mut spec, &mut leftovers).await?;
    }
    let monitor = format!("<{base}/jobs/{}>; rel=\"monitor\"", job.id);
    let execution = Execution {
        service,
        ticket,
        job,
    };
    let response = results::respond(gateway, base, execution).await;
    let mut response = response.into_response();
    if let Ok(link) = HeaderValue::try_from(monitor) {
        response.headers_mut().append(header::LINK, link);
    }
    Ok(response)
}

/// Stores the inputs, and completes the job but for its id.
async fn prepare(
    service: &Service,
    Order { mut job, uploads }: Order,
    ticket: &Ticket,
    leftovers: &mut Leftovers,
) -> Result<JobSpec, Problem> {
    for upload in uploads {
        let object = leftovers.client.upload(&upload.bytes[..]).await;
        let object = object.map_err(|error| match &upload.input {
            Some(input) => Problem::from(error).of_input(input),
            None => error.into(),
        })?;
        leftovers.files.push(object.clone());
        match upload.file {
            Some(file) => job.inputs.insert(file, object),
            None => job.stdin_file.replace(object),
        };
    }
    job.meta = Some(ticket.meta());
    let wanted = ticket.wanted(service);
    job.outputs = wanted.filter_map(|(_, o, _)| o.file.clone()).collect();
    Ok(job)
}

/// Each try has an id of its own, or it could be given an earlier one's rejection.
async fn submit_and_wait(
    service: &Service,
    job: &mut JobSpec,
    leftovers: &mut Leftovers,
) -> Result<Job, Problem> {
    let id = Ticket::id(&service.name, random()?);
    let ending = leftovers.client.ending(&id).await?;
    submit(job, &id, leftovers).await?;
    let silent = |_| {
        let detail = "the job was stored, but its outcome did not come in time";
        Problem::unavailable(detail).with("jobID", &id)
    };
    let ended = timeout(job.deadline.unwrap_or_default().0 + OVERTIME, ending.wait()).await;
    let ended = ended.map_err(silent)??;
    leftovers.job = None;
    Ok(ended)
}

async fn submit(job: &mut JobSpec, id: &JobId, leftovers: &mut Leftovers) -> Result<(), Problem> {
    // A job may be stored although its acknowledgement never comes.
    (job.id, leftovers.job) = (Some(id.clone()), Some(id.clone()));
    let outcome = leftovers.client.submit(job).await;
    if outcome
        .as_ref()
        .is_err_and(|e| e.kind() != ErrorKind::Unavailable)
    {
        leftovers.job = None;
    }
    Ok(outcome.map(drop)?)
}
