//! Running a service: one request is one job, which is a call if it needs no record.

use std::time::Duration;

use axum::{
    Extension,
    body::Body,
    extract::State,
    http::{HeaderMap, Method},
    response::{IntoResponse, Response},
};
use http_body_util::BodyExt;
use plimsoll_protocol::api::JobState;

use super::{
    Named,
    body::Allowance,
    durable,
    jobs::Execution,
    leftovers::Leftovers,
    request::{self, Asked, Prefer},
    results,
};
use crate::{
    Gateway, Shared,
    access::Base,
    logic::{Service, Urgency},
    problem::Problem,
};

/// The service that a request executes, if it is plain to see. Such a request skips the router.
pub(crate) fn executed<'a>(
    gateway: &'a Gateway,
    method: &Method,
    path: &str,
) -> Option<&'a Service> {
    let name = path
        .strip_prefix("/processes/")?
        .strip_suffix("/execution")?;
    gateway
        .services
        .get(name)
        .filter(|_| method == Method::POST)
}

/// For a name that is unknown, or is percent-encoded.
pub(super) async fn by_name(
    State(gateway): Shared,
    Extension(Base(base)): Extension<Base>,
    Named(name): Named<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    Ok(execute(&gateway, &base, gateway.service(&name)?, &headers, body).await)
}

pub(crate) async fn execute(
    gateway: &Gateway,
    base: &str,
    service: &Service,
    headers: &HeaderMap,
    body: Body,
) -> Response {
    let response = run(gateway, base, service, headers, body).await;
    let response = response.into_response();
    gateway.calls.count(&service.name, response.status());
    response
}

/// What a call does not need is boxed, so that each request does not carry its state.
async fn run(
    gateway: &Gateway,
    base: &str,
    service: &Service,
    headers: &HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let mut allowance = Allowance::new(gateway);
    let read = request::read(gateway, base, service, (headers, body), &mut allowance);
    let (mut asked, prefer) = (read.await?, Prefer::read(headers));
    if prefer.respond_async {
        return Box::pin(durable::start(gateway, base, service, asked)).await;
    }
    // Taken only now, so that a caller who sends slowly takes no place.
    let _place = gateway.waiting.enter(&service.name)?;
    let limits = [
        prefer.wait,
        service.base.deadline.map(|deadline| deadline.0),
    ];
    let limit = (limits.into_iter().flatten()).fold(gateway.args.max_wait.0, Duration::min);
    asked.order.job.deadline = Some(limit.into());
    let wants_record = asked.has_links || headers.contains_key("idempotency-key");
    match wants_record || service.needs_record(&asked.order, &asked.ticket) {
        true => Box::pin(durable::run(gateway, base, service, asked, allowance)).await,
        false => call(gateway, base, service, asked).await,
    }
}

async fn call(
    gateway: &Gateway,
    base: &str,
    service: &Service,
    mut asked: Asked,
) -> Result<Response, Problem> {
    // A call is urgent unless it says otherwise.
    asked.order.job.urgent = (service.urgency(true) == Urgency::None).then_some(false);
    let client = gateway.client()?;
    let job = client.call(&asked.order.job).await?;
    let stored = match &job.state {
        JobState::Finished(done) if !done.outputs.is_empty() => {
            let mut stored = Leftovers::new(client);
            stored.files = done.outputs.iter().map(|f| f.object.clone()).collect();
            Some(stored)
        }
        _ => None,
    };
    let execution = Execution {
        service,
        ticket: asked.ticket,
        job,
    };
    let response = results::respond(gateway, base, execution).await?;
    let Some(stored) = stored else {
        return Ok(response);
    };
    // The body owns the long stdout, which so goes once it has been sent, or its reader has gone.
    let owner = move |error| {
        let _ = &stored;
        error
    };
    Ok(response.map(|body| Body::new(body.map_err(owner))))
}
