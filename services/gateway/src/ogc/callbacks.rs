//! Calling a job's subscriber. The distributor keeps what is owed, and any gateway may make the call.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    body::Body,
    http::{Request, StatusCode, header},
    response::IntoResponse,
};
use futures_util::{FutureExt, StreamExt, future::join_all, stream::FuturesUnordered};
use plimsoll_client::Client;
use plimsoll_wire::registry::{
    CALLBACK_LEASE, Callback, LONG_POLL, List, Occasion, Take, Target, Tried,
};
use serde::{Deserialize, de::IgnoredAny};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info};

use super::{jobs::Execution, outbound::site_of, results, status};
use crate::{
    Args, Gateway,
    access::Caller,
    logic::Form,
    problem::{Problem, reply},
    routes::Visit,
};

/// Each is stored until its job has ended.
pub(super) const MAX_URI: usize = 1024;
/// Calls to one site at once.
const AT_ONCE: usize = 16;
/// How long a site has to answer.
const ANSWER: Duration = Duration::from_secs(10);

pub(super) type Targets = BTreeMap<Occasion, Target>;

/// A request's `subscriber`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Named {
    /// The standard's schema has both spellings.
    #[serde(alias = "successUrl")]
    success_uri: Option<String>,
    in_progress_uri: Option<String>,
    failed_uri: Option<String>,
}

impl Named {
    pub(super) fn check(self, args: &Args) -> Result<Targets, Problem> {
        let refuse = |why: &str| Problem::bad_request(format!("the `subscriber`: {why}"));
        if args.callback_to.is_empty() {
            return Err(refuse(
                "this gateway has no --callback-to, so ask /jobs/{id} for the status",
            ));
        }
        let named = [
            (Occasion::Running, self.in_progress_uri),
            (Occasion::Succeeded, self.success_uri),
            (Occasion::Failed, self.failed_uri),
        ];
        let mut targets = Targets::new();
        for (occasion, url) in named.into_iter().filter_map(|(at, url)| Some((at, url?))) {
            let (site, is_allowed) = site_of(&url, &args.callback_to).map_err(refuse)?;
            if !is_allowed {
                let detail = format!("the `subscriber`: {site} is not a site of --callback-to");
                return Err(Problem::new(StatusCode::FORBIDDEN, detail));
            } else if url.len() > MAX_URI {
                return Err(refuse(&format!("a URI may have {MAX_URI} bytes")));
            }
            targets.insert(occasion, Target { site, url });
        }
        match targets.is_empty() {
            true => Err(refuse(
                "give a `successUri`, a `failedUri` or an `inProgressUri`",
            )),
            false => Ok(targets),
        }
    }
}

/// Each site has a loop of its own, so that one which hangs delays no other.
///
/// At a stop it waits for the answer to its last request, and makes the calls that it has taken:
/// no other gateway would get them until their lease is over.
pub(crate) async fn call_back(gateway: &Arc<Gateway>, client: &Client, stop: &CancellationToken) {
    let sites = gateway.args.callback_to.iter();
    let too_late = stop.cancelled().then(|()| sleep(LONG_POLL + ANSWER));
    tokio::select! {
        _ = join_all(sites.map(|origin| serve(gateway, client, &origin.site, stop))) => {}
        () = too_late => {}
    }
}

async fn serve(gateway: &Arc<Gateway>, client: &Client, site: &str, stop: &CancellationToken) {
    let mut calls = FuturesUnordered::new();
    while !stop.is_cancelled() {
        if calls.len() >= AT_ONCE {
            calls.next().await;
            continue;
        }
        let request = Take {
            site: site.into(),
            limit: AT_ONCE - calls.len(),
        };
        let mut take = std::pin::pin!(async {
            let due = client
                .ask::<List<Callback>>("callbacks.take", &request, LONG_POLL)
                .await;
            if let Err(cause) = &due {
                debug!("cannot ask for callbacks: {cause}");
                stop.run_until_cancelled(sleep(LONG_POLL)).await;
            }
            due.map_or_else(|_| Vec::new(), |list| list.items)
        });
        let due = loop {
            tokio::select! {
                due = &mut take => break due,
                Some(()) = calls.next() => {}
            }
        };
        calls.extend(
            due.into_iter()
                .map(|callback| try_once(gateway, client, callback)),
        );
    }
    calls.count().await;
}

async fn try_once(gateway: &Arc<Gateway>, client: &Client, callback: Callback) {
    let outcome = timeout(CALLBACK_LEASE, call(gateway, &callback)).await;
    let outcome = outcome.unwrap_or_else(|_| Err("it took too long".into()));
    let Callback {
        job,
        request,
        occasion,
        ..
    } = callback;
    if let Err(cause) = &outcome {
        info!("the callback for {job} has failed, and may be tried again: {cause}");
    }
    let again = outcome.is_err();
    let tried = Tried {
        job,
        request,
        occasion,
        again,
    };
    if let Err(cause) = client
        .ask::<IgnoredAny>("callbacks.report", &tried, Duration::ZERO)
        .await
    {
        debug!("cannot report a callback, so it will be repeated: {cause}");
    }
}

async fn call(gateway: &Arc<Gateway>, callback: &Callback) -> Result<(), String> {
    let visit = Visit {
        gateway: gateway.clone(),
        base: callback.base.as_str().into(),
        caller: Caller::Operator,
    };
    let mut execution = match Execution::read(gateway, &callback.job)
        .await
        .map_err(|e| e.to_string())?
    {
        Some(execution) if execution.ticket.request.as_ref() == Some(&callback.request) => {
            execution
        }
        // Its results were removed, or another request made the job.
        _ => return Ok(()),
    };
    execution.ticket.response = Form::Document;
    let message = match callback.occasion {
        Occasion::Running => Ok(reply(&status::describe(&visit, &execution).await)),
        _ => results::assemble(&visit, &execution, false).await,
    };
    let (head, body) = match message {
        Err(problem) if problem.status() == StatusCode::SERVICE_UNAVAILABLE => {
            return Err(problem.to_string());
        }
        // Its caller has had them, and they have made way. The job has still succeeded.
        Err(_) if execution.job.succeeded() => results::links(&visit, &execution).into_parts(),
        message => message.into_response().into_parts(),
    };
    let Target { site, url } = &callback.target;
    let request = Request::post(url)
        .header(header::CONTENT_TYPE, &head.headers[header::CONTENT_TYPE])
        .header(header::LINK, status::monitor(&visit.base, &callback.job))
        .body::<Body>(body);
    let sent = gateway
        .outbound
        .send(request.map_err(|e| e.to_string())?, ANSWER)
        .await;
    sent.map(drop)
        .map_err(|failure| format!("{site} {failure}"))
}
