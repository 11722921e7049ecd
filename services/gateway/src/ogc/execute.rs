//! Running a service: one call is one job.

use std::time::Duration;

use axum::{
    Extension,
    body::Body,
    extract::State,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use plimsoll_client::{Client, ErrorKind};
use plimsoll_protocol::{JobId, JobSpec};
use tokio::time::timeout;
use tracing::debug;

use super::{
    Named,
    body::Allowance,
    jobs::{self, Call},
    request::{self, Prefer},
    results,
};
use crate::{
    Gateway, Shared,
    access::Base,
    logic::{Order, Service, Ticket},
    problem::{Problem, reply},
};

/// Past its deadline a job is stopped, and killed 2 s later. Then its outcome has to come back.
const OVERTIME: Duration = Duration::from_secs(5);

pub(super) async fn execute(
    State(gateway): Shared,
    Extension(Base(base)): Extension<Base>,
    Named(name): Named<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let service = gateway.service(&name)?;
    let response = call(&gateway, &base, service, &headers, body).await;
    let response = response.into_response();
    gateway.calls.count(&name, response.status());
    Ok(response)
}

async fn call(
    gateway: &Gateway,
    base: &str,
    service: &Service,
    headers: &HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let mut allowance = Allowance::new(gateway);
    let read = request::read(gateway, base, service, (headers, body), &mut allowance);
    let (order, ticket) = read.await?;
    let (client, prefer) = (gateway.client()?, Prefer::read(headers));
    // Taken only now, so that a caller who sends slowly takes no place.
    let place = (!prefer.respond_async).then(|| gateway.waiting.try_acquire());
    let _place = place.transpose().map_err(|_| {
        let most = gateway.args.max_waiting;
        let advice = "try again, or send `Prefer: respond-async`";
        Problem::unavailable(format!(
            "{most} calls already wait (--max-waiting): {advice}"
        ))
    })?;

    let id = Ticket::id(&service.name, random()?);
    let mut leftovers = Leftovers {
        client: client.clone(),
        job: None,
        files: Vec::new(),
    };
    let mut job = store(order, &mut leftovers).await?;
    (job.id, job.meta) = (Some(id.clone()), Some(ticket.meta()));
    let wanted = ticket.wanted(service);
    job.outputs = wanted.filter_map(|(_, o, _)| o.file.clone()).collect();

    if prefer.respond_async {
        submit(&job, &mut leftovers).await?;
        (leftovers.job, leftovers.files) = (None, Vec::new());
        let headers = [
            (header::LOCATION.as_str(), format!("{base}/jobs/{id}")),
            ("preference-applied", "respond-async".into()),
        ];
        let status = jobs::accepted(base, &id, service);
        return Ok((StatusCode::CREATED, headers, reply(&status)).into_response());
    }

    let limits = [prefer.wait, job.deadline.map(|deadline| deadline.0)];
    let limit = (limits.into_iter().flatten()).fold(gateway.args.max_wait.0, Duration::min);
    job.deadline = Some(limit.into());
    let ending = client.ending(&id).await?;
    submit(&job, &mut leftovers).await?;
    drop((job, allowance));
    let silent = |_| {
        let detail = "the job was stored, but its outcome did not come in time";
        Problem::unavailable(detail).with("jobID", &id)
    };
    let job = timeout(limit + OVERTIME, ending.wait()).await;
    let job = job.map_err(silent)??;
    leftovers.job = None;
    let call = Call {
        service,
        ticket,
        job,
    };
    let mut response = results::respond(client, base, &call).await.into_response();
    if let Ok(link) = HeaderValue::try_from(format!("<{base}/jobs/{id}>; rel=\"monitor\"")) {
        response.headers_mut().append(header::LINK, link);
    }
    Ok(response)
}

/// From the system, since two gateways that chose one id would mix up their callers' results.
pub(super) fn random() -> Result<u128, Problem> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(Problem::unavailable)?;
    Ok(u128::from_le_bytes(bytes))
}

async fn store(order: Order, leftovers: &mut Leftovers) -> Result<JobSpec, Problem> {
    let Order { mut job, uploads } = order;
    for upload in uploads {
        let object = leftovers.client.upload(&upload.bytes[..]).await;
        let object = object.map_err(|error| Problem::from(error).of_input(&upload.input))?;
        leftovers.files.push(object.clone());
        match upload.file {
            Some(file) => job.inputs.insert(file, object),
            None => job.stdin_file.replace(object),
        };
    }
    Ok(job)
}

async fn submit(job: &JobSpec, leftovers: &mut Leftovers) -> Result<(), Problem> {
    // A job may be stored although its acknowledgement never comes.
    leftovers.job.clone_from(&job.id);
    let outcome = leftovers.client.submit(job).await;
    if outcome
        .as_ref()
        .is_err_and(|e| e.kind() != ErrorKind::Unavailable)
    {
        leftovers.job = None;
    }
    Ok(outcome.map(drop)?)
}

/// The job and the files to clean up when a call ends, however it ends: the server drops a call
/// whose caller has gone. If the clean-up fails, the job still ends at its deadline, and the files
/// expire.
struct Leftovers {
    client: Client,
    job: Option<JobId>,
    files: Vec<String>,
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        if self.job.is_none() && self.files.is_empty() {
            return;
        }
        let (job, files) = (self.job.take(), std::mem::take(&mut self.files));
        let client = self.client.clone();
        tokio::spawn(async move {
            if let Some(id) = job
                && let Err(cause) = client.cancel(&id).await
            {
                debug!("cannot cancel {id}, whose caller has gone: {cause}");
            }
            for object in files {
                if let Err(cause) = client.remove_file(&object).await {
                    debug!("cannot remove {object}: {cause}");
                }
            }
        });
    }
}
