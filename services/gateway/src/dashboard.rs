//! The dashboard at `/ui`: its files, and the JSON that it polls. It only reads.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    extract::{RawQuery, State},
    http::header,
    response::{Redirect, Response},
    routing::get,
};
use plimsoll_client::{Client, Error, Events, Logs, Since};
use plimsoll_protocol::{
    JobId,
    api::{self, JobState, ListRequest, Stream, Worker, WorkerState},
};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    Gateway, Shared,
    metrics::soon,
    ogc::{Named, Parameters},
    problem::{Problem, reply},
};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 10] = [
    (
        "/ui/",
        "text/html; charset=utf-8",
        include_str!("../ui/index.html"),
    ),
    ("/ui/style.css", "text/css", include_str!("../ui/style.css")),
    (
        "/ui/mark.svg",
        "image/svg+xml",
        include_str!("../ui/mark.svg"),
    ),
    ("/ui/main.js", SCRIPT, include_str!("../ui/main.js")),
    ("/ui/dom.js", SCRIPT, include_str!("../ui/dom.js")),
    ("/ui/format.js", SCRIPT, include_str!("../ui/format.js")),
    ("/ui/chart.js", SCRIPT, include_str!("../ui/chart.js")),
    ("/ui/nodes.js", SCRIPT, include_str!("../ui/nodes.js")),
    ("/ui/panels.js", SCRIPT, include_str!("../ui/panels.js")),
    ("/ui/job.js", SCRIPT, include_str!("../ui/job.js")),
];
/// However many people watch, the cluster is asked no more often than this.
const FRESH: Duration = Duration::from_millis(800);
/// Of each stream of events, and of the running jobs.
const ROWS: usize = 20;
/// Kinds shown: those that ran most.
const KINDS: usize = 50;
/// What is shown of a running job's output, and how many pieces one poll reads to get there.
const TAIL_BYTES: usize = 64 << 10;
const TAIL_READS: usize = 16;

/// The latest overview, and when it was made.
pub(crate) type Overview = Mutex<Option<(Instant, Value)>>;

/// These show nothing of the cluster, so they need no token: the page asks for it.
pub(crate) fn is_static(path: &str) -> bool {
    path == "/ui" || FILES.iter().any(|(file, ..)| *file == path)
}

pub(crate) fn routes() -> Router<Arc<Gateway>> {
    let mut routes = Router::new()
        .route("/ui", get(async || Redirect::temporary("ui/")))
        .route("/ui/api/overview", get(overview))
        .route("/ui/api/jobs/{id}", get(job));
    for (path, media_type, text) in FILES {
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
        ];
        routes = routes.route(path, get(async move || (headers, text)));
    }
    routes
}

async fn overview(State(gateway): Shared) -> Result<Response, Problem> {
    let mut latest = gateway.overview.lock().await;
    if let Some((_, overview)) = latest.as_ref().filter(|(made, _)| made.elapsed() < FRESH) {
        return Ok(reply(overview));
    }
    let overview = survey(gateway.client()?).await;
    Ok(reply(&latest.insert((Instant::now(), overview)).1))
}

/// A part that does not answer is null, and the rest still shows.
async fn survey(client: &Client) -> Value {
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
    json!({
        "workers": workers.as_deref().map(by_kind),
        "status": status, "nodes": nodes, "queue": queue, "counters": counters, "kinds": kinds,
        "running": running.map(|page| page.jobs),
        "job_events": job_events, "node_events": node_events,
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
) -> Result<Vec<Value>, Error> {
    let (mut events, mut past) = (events.await?, Vec::new());
    while let Some(event) = events.next_past().await {
        let mut event = json!(event);
        if let Value::Object(fields) = &mut event {
            fields
                .retain(|name, _| !["stdout", "stderr", "job", "spec", "meta"].contains(&&**name));
        }
        past.push(event);
    }
    Ok(past)
}

/// The query names where the last view of a running job's `stdout` and `stderr` began.
async fn job(
    State(gateway): Shared,
    Named(id): Named<JobId>,
    RawQuery(query): RawQuery,
) -> Result<Response, Problem> {
    let asked = Parameters::parse(query.as_deref(), &["stdout", "stderr"])?;
    let client = gateway.client()?;
    let job = client.job_with_history(&id).await?;
    let mut shown = json!(job);
    if let Value::Object(fields) = &mut shown {
        // The whole job, which a failed one in a batch keeps, may have secrets in its `env`.
        fields.retain(|name, _| name != "job" && name != "spec");
    }
    if matches!(job.state, JobState::Running(_)) {
        for (name, stream) in [("stdout", Stream::Stdout), ("stderr", Stream::Stderr)] {
            let from = asked.one(name).and_then(|from| from.parse().ok());
            shown[name] = json!(soon(tail(client.logs(&id, stream), from.unwrap_or(0))).await);
        }
    }
    Ok(reply(&shown))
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
