//! The cluster at a glance.

use std::collections::{BTreeMap, BTreeSet};

use axum::response::Response;
use plimsoll_client::{Client, Error, Events, Since};
use plimsoll_protocol::{
    JobEvent,
    api::{self, Job, JobSummary, ListRequest, Worker, WorkerState},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{is_operator, refuse_strangers, view};
use crate::{
    Gateway,
    access::Caller,
    metrics::soon,
    problem::{Problem, reply},
    routes::Visit,
};

/// Of each stream of events, and of the running jobs.
const ROWS: usize = 20;
/// Kinds shown: those that ran most.
const KINDS: usize = 50;

pub(super) async fn show(
    Visit {
        gateway, caller, ..
    }: Visit,
) -> Result<Response, Problem> {
    refuse_strangers(&caller)?;
    let latest = &gateway.console.overviews[usize::from(is_operator(&caller))];
    let overview = latest.or(survey(&gateway, gateway.client()?, &caller));
    Ok(reply(&*overview.await))
}

/// A part that does not answer is null, and the rest still shows.
async fn survey(gateway: &Gateway, client: &Client, caller: &Caller) -> Value {
    let mut running = ListRequest::default();
    (running.state, running.limit) = (Some(api::State::Running), Some(ROWS));
    let since = Since::Latest(ROWS as u64);
    let (status, nodes, queue, counters, mut kinds, running, job_events, node_events) = tokio::join!(
        soon(client.status()),
        soon(client.nodes()),
        soon(client.queue()),
        soon(client.counters()),
        soon(client.kinds()),
        soon(client.jobs(&running)),
        soon(past(client.job_events(since))),
        soon(past(client.node_events(since))),
    );
    if let Some(kinds) = &mut kinds {
        kinds.sort_by_key(|kind| std::cmp::Reverse(kind.finished));
        kinds.truncate(KINDS);
    }
    // An older distributor does not know the query, and has no workers.
    let workers = match nodes.iter().flatten().any(|node| node.workers.is_some()) {
        true => soon(client.workers()).await,
        false => Some(Vec::new()),
    };
    let running = running.map(|page| {
        let shown = page.jobs.into_iter().filter(|job| caller.may_see(job));
        shown.collect::<Vec<_>>()
    });
    let job_events = job_events.map(|events| {
        let shown = events.iter().filter_map(|event| {
            let job = Job::from_event(event.clone()).and_then(JobSummary::of);
            let job = job.unwrap_or_else(|| view::outline(&event.id, &event.meta));
            let mut event = caller.may_see(&job).then(|| brief(event))?;
            view::withhold(gateway, caller, &job, &mut event);
            Some(event)
        });
        shown.collect::<Vec<_>>()
    });
    json!({
        "workers": workers.as_deref().map(by_kind),
        "status": status, "nodes": nodes, "queue": queue, "counters": counters, "kinds": kinds,
        "running": running, "job_events": job_events, "node_events": node_events,
    })
}

/// The workers of one kind, added up.
#[derive(Default, Serialize)]
struct KindWorkers<'a> {
    kind: &'a str,
    starting: u64,
    busy: u64,
    idle: u64,
    nodes: usize,
    memory: u64,
    jobs: u64,
}

/// The kinds with the most workers come first.
fn by_kind(workers: &[Worker]) -> Vec<KindWorkers<'_>> {
    let mut kinds = BTreeMap::<_, (KindWorkers, BTreeSet<_>)>::new();
    for worker in workers {
        let (sum, nodes) = kinds.entry(&worker.kind).or_default();
        nodes.insert(&worker.node);
        (sum.kind, sum.nodes) = (&worker.kind, nodes.len());
        sum.memory += worker.memory.0;
        sum.jobs += worker.jobs;
        match worker.state {
            WorkerState::Starting => sum.starting += 1,
            WorkerState::Busy => sum.busy += 1,
            _ => sum.idle += 1,
        }
    }
    let mut kinds: Vec<_> = kinds.into_values().map(|(sum, _)| sum).collect();
    kinds.sort_by_key(|sum| std::cmp::Reverse(sum.starting + sum.busy + sum.idle));
    kinds.truncate(KINDS);
    kinds
}

async fn past<T: Serialize>(
    events: impl Future<Output = Result<Events<T>, Error>>,
) -> Result<Vec<T>, Error> {
    let (mut events, mut past) = (events.await?, Vec::new());
    while let Some(event) = events.next_past().await {
        past.push(event);
    }
    Ok(past)
}

fn brief(event: &JobEvent) -> Value {
    let mut event = json!(event);
    view::remove(&mut event, &["stdout", "stderr", "job", "spec", "meta"]);
    event
}
