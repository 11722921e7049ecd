//! Running a service: one request is one job, which is a call if it needs no record.

use std::time::{Duration, Instant};

use axum::{
    body::Body,
    http::{HeaderMap, Method},
    response::{IntoResponse, Response},
};
use http_body_util::BodyExt;
use plimsoll_protocol::api::JobState;

use super::{
    Named,
    body::Intake,
    durable,
    jobs::Execution,
    leftovers::Leftovers,
    prefer::Prefer,
    request::{self, Asked},
    results,
};
use crate::{
    logic::{Service, Urgency},
    problem::Problem,
    registry::Snapshot,
    routes::Visit,
};

/// The service that a request executes, if it is plain to see. Such a request skips the router.
pub(crate) fn executed<'a>(
    known: &'a Snapshot,
    method: &Method,
    path: &str,
) -> Option<&'a Service> {
    let name = path
        .strip_prefix("/processes/")?
        .strip_suffix("/execution")?;
    Some(
        known
            .services
            .get(name)
            .filter(|_| method == Method::POST)?,
    )
}

/// For a name that is unknown, or is percent-encoded.
pub(super) async fn by_name(
    visit: Visit,
    Named(name): Named<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let known = visit.gateway.registry.now();
    Ok(execute(&visit, known.service(&name)?, &headers, body).await)
}

/// `service` is one version, which the request keeps whatever is deployed meanwhile.
pub(crate) async fn execute(
    visit: &Visit,
    service: &Service,
    headers: &HeaderMap,
    body: Body,
) -> Response {
    let began = Instant::now();
    let response = run(visit, service, headers, body).await.into_response();
    visit
        .gateway
        .calls
        .count(&service.name, response.status(), began.elapsed());
    response
}

/// What a call does not need is boxed, so that each request does not carry its state.
async fn run(
    visit: &Visit,
    service: &Service,
    headers: &HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let (gateway, mut intake) = (&*visit.gateway, Intake::new(&visit.gateway));
    let mut asked = request::read(visit, service, headers, body, &mut intake).await?;
    let mut prefer = Prefer::read(headers);
    prefer.respond_async |= asked.wants_async;
    // Taken only now, so that a caller who sends slowly takes no place.
    let place = || {
        let has_others = gateway.registry.now().services.len() > 1;
        (gateway.waiting).enter(&service.name, has_others, visit.caller.owner())
    };
    let limited = |wait: Duration| wait.min(gateway.args.max_wait.0);
    if prefer.respond_async {
        // Without a place it is answered at once, which it has allowed.
        let patience = prefer
            .wait
            .and_then(|wait| Some((limited(wait), place().ok()?)));
        let wait = patience.as_ref().map(|(wait, _)| *wait);
        return Box::pin(durable::start(visit, service, asked, intake, wait)).await;
    }
    let _place = place()?;
    let limits = [
        prefer.wait,
        service.base.deadline.map(|deadline| deadline.0),
    ];
    let limit = limited(limits.into_iter().flatten().min().unwrap_or(Duration::MAX));
    asked.order.job.deadline = Some(limit.into());
    let mut response = match asked.wants_record || service.needs_record(&asked.order, &asked.ticket)
    {
        true => Box::pin(durable::run(visit, service, asked, intake)).await,
        false => call(visit, service, asked).await,
    }?;
    if prefer.wait == Some(limit) {
        Prefer::applied(&mut response, &format!("wait={}", limit.as_secs()));
    }
    Ok(response)
}

async fn call(visit: &Visit, service: &Service, mut asked: Asked) -> Result<Response, Problem> {
    // A call is urgent unless it says otherwise.
    asked.order.job.urgent = (service.urgency(true) == Urgency::None).then_some(false);
    // Only a failure is remembered, and the console must know whose it is, of which version, and what to hide.
    if asked.ticket.caller.is_some()
        || service.deployed.is_some()
        || asked.ticket.conduct.hide_stderr
    {
        asked.order.job.meta = Some(asked.ticket.meta());
    }
    let client = visit.gateway.client()?;
    let job = client.call(&asked.order.job).await?;
    let stored = match &job.state {
        JobState::Finished(done) if !done.outputs.is_empty() => {
            let mut stored = Leftovers::new(client);
            stored.files = done.outputs.iter().map(|f| f.object.clone()).collect();
            Some(stored)
        }
        _ => None,
    };
    let response = results::respond(visit, Execution::new(service, asked.ticket, job)).await?;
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
