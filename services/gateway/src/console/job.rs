//! One job: its request, its outcome and its output.

use axum::{extract::RawQuery, response::Response};
use plimsoll_client::{Error, Logs};
use plimsoll_protocol::{
    JobId,
    api::{self, JobState, JobSummary, Stream},
};
use serde_json::{Value, json};

use super::{actions, is_operator, view};
use crate::{
    Gateway,
    logic::{Output, Ticket},
    metrics::soon,
    ogc::{Named, Parameters, kept},
    problem::{Problem, reply},
    routes::Visit,
};

/// What is shown of a running job's output, and how many pieces one poll reads to get there.
const TAIL_BYTES: usize = 64 << 10;
const TAIL_READS: usize = 16;

/// The query names where the last view of a running job's `stdout` and `stderr` began.
pub(super) async fn show(
    Visit {
        gateway, caller, ..
    }: Visit,
    Named(id): Named<JobId>,
    RawQuery(query): RawQuery,
) -> Result<Response, Problem> {
    let asked = Parameters::parse(query.as_deref(), &["stdout", "stderr"])?;
    let client = gateway.client()?;
    let (job, summary) = view::find(&gateway, &caller, &id).await?;
    let mut shown = json!(job);
    if matches!(job.state, JobState::Running(_)) {
        for (name, stream) in [("stdout", Stream::Stdout), ("stderr", Stream::Stderr)] {
            let from = asked.one(name).and_then(|from| from.parse().ok());
            shown[name] = json!(soon(tail(client.logs(&id, stream), from.unwrap_or(0))).await);
        }
    }
    view::withhold(&gateway, &caller, &summary, &mut shown);
    if let Some(inputs) = kept::shown(&job) {
        shown["service"] = json!(summary.about.kind);
        shown["version"] = json!(Ticket::read(job.meta.as_ref()).and_then(|it| it.version));
        shown["inputs"] = inputs;
        shown["results"] = results(&gateway, &summary).unwrap_or_default().into();
    }
    shown["may_cancel"] = json!(!job.has_ended() && actions::may_cancel(&caller));
    if is_operator(&caller) && job.has_ended() {
        match actions::plan(&job) {
            Ok(_) => shown["may_resubmit"] = true.into(),
            Err(why) if !job.succeeded() => shown["no_resubmit"] = why.into(),
            Err(_) => {}
        }
    }
    Ok(reply(&shown))
}

/// The outputs that are worth fetching: a `stdout` of plain text comes with the job.
fn results(gateway: &Gateway, job: &JobSummary) -> Option<Vec<String>> {
    let name = Ticket::service(&job.id).filter(|_| job.state == api::State::Succeeded)?;
    let ticket = Ticket::read(job.meta.as_ref())?;
    let (made, registry) = (ticket.made(), gateway.registry.now());
    let live = registry.services.get(name).map(|service| &service.outputs);
    let is_at_hand = |output: &Output| output.file.is_none() && output.essence() == "text/plain";
    let wanted = ticket.wanted(made.as_ref().or(live)?);
    let others = wanted.filter(|(_, output, _)| !is_at_hand(output));
    Some(others.map(|(name, ..)| name.to_owned()).collect())
}

pub(super) async fn input(
    Visit {
        gateway, caller, ..
    }: Visit,
    Named((id, name)): Named<(JobId, String)>,
) -> Result<Response, Problem> {
    let (job, _) = view::find(&gateway, &caller, &id).await?;
    kept::open(&gateway, &job, &name).await
}

/// The end of what a running job has written, or as near to it as a few reads get.
async fn tail(mut logs: Logs, mut end: u64) -> Result<Value, Error> {
    let mut data = Vec::new();
    logs.seek(end);
    for _ in 0..TAIL_READS {
        let Some(piece) = logs.next().await? else {
            break;
        };
        if piece.offset != end {
            data.clear();
        }
        data.extend(piece.data.0);
        data.drain(..data.len().saturating_sub(TAIL_BYTES));
        end = piece.next;
    }
    let from = end.saturating_sub(data.len() as u64);
    let text = String::from_utf8_lossy(&data);
    Ok(json!({"text": text, "bytes": end, "truncated": from > 0, "from": from}))
}
