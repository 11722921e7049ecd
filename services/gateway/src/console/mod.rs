//! The console at `/ui`: its files, and the JSON that it polls.

mod actions;
mod files;
mod history;
mod job;
mod overview;
mod search;
mod services;
mod traffic;
mod view;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    http::StatusCode,
    response::Response,
    routing::{get, post},
};
pub(crate) use files::is_static;
pub(crate) use history::sample;
use plimsoll_protocol::api::Worker;
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    Gateway,
    access::Caller,
    problem::{Problem, reply},
    routes::Visit,
};

/// However many people watch, the cluster is asked no more often than this.
const FRESH: Duration = Duration::from_millis(800);

/// What the console remembers. All of it is a cache.
#[derive(Default)]
pub(crate) struct Console {
    /// For anyone, and for an operator.
    overviews: [Latest<Value>; 2],
    workers: Latest<Option<Vec<Worker>>>,
    history: history::History,
    /// Held for each of the long queries with which a key finds its page again. The gateway's other
    /// queries share its turns at the distributor with those.
    skipping: Mutex<()>,
}

/// An answer, and when it came.
#[derive(Default)]
struct Latest<T>(Mutex<Option<(Instant, Arc<T>)>>);

impl<T> Latest<T> {
    async fn or(&self, ask: impl Future<Output = T>) -> Arc<T> {
        let mut latest = self.0.lock().await;
        if let Some((_, answer)) = latest.as_ref().filter(|(came, _)| came.elapsed() < FRESH) {
            return answer.clone();
        }
        let answer = Arc::new(ask.await);
        *latest = Some((Instant::now(), answer.clone()));
        answer
    }
}

pub(crate) fn routes() -> Router<Arc<Gateway>> {
    files::routes()
        .route("/ui/api/caller", get(caller))
        .route("/ui/api/overview", get(overview::show))
        .route("/ui/api/history", get(history::show))
        .route("/ui/api/services", get(services::list))
        .route("/ui/api/services/{name}", get(services::one))
        .route("/ui/api/jobs", get(search::page))
        .route("/ui/api/jobs/{id}", get(job::show))
        .route("/ui/api/jobs/{id}/inputs/{name}", get(job::input))
        .route("/ui/api/jobs/{id}/cancel", post(actions::cancel))
        .route("/ui/api/jobs/{id}/resubmit", post(actions::resubmit))
}

async fn caller(Visit { caller, .. }: Visit) -> Response {
    reply(&match caller {
        Caller::Operator => json!({"role": "operator"}),
        Caller::Anyone => json!({"role": "anyone"}),
        Caller::Key { owner, .. } => json!({"role": "key", "owner": owner}),
    })
}

/// A key's holder sees the services and its own jobs, and nothing of the cluster.
fn is_stranger(caller: &Caller) -> bool {
    matches!(caller, Caller::Key { .. })
}

fn is_operator(caller: &Caller) -> bool {
    matches!(caller, Caller::Operator)
}

pub(crate) fn refuse_strangers(caller: &Caller) -> Result<(), Problem> {
    let detail = "a key shows only the services and its own jobs: this is for an operator";
    match is_stranger(caller) {
        true => Err(Problem::new(StatusCode::FORBIDDEN, detail)),
        false => Ok(()),
    }
}
