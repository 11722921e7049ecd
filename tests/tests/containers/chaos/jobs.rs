//! The flow of jobs: mostly instant, some long enough to be hit, and some exclusive, warm or urgent.

use std::{cell::Cell, path::Path, time::Duration};

use plimsoll_protocol::Namespace;
use plimsoll_tests::until;
use serde_json::{Value, json};

use super::{LEASE, workers};

const SUBMIT_EVERY: Duration = Duration::from_millis(200);

fn job(number: u64) -> Value {
    let (id, kind, work) = match number % 10 {
        // The kernel keeps the lock for exactly as long as the attempt's processes live. Early
        // attempts outlast the lease, so one that is not killed in time meets its replacement.
        0 => {
            let long = 3 * LEASE.as_secs();
            let work = format!(
                "exec 9>/shared/$PLIMSOLL_JOB_ID.lock; \
                 flock -n 9 || echo $PLIMSOLL_JOB_ID >>/shared/overlaps; \
                 [ $PLIMSOLL_ATTEMPT -gt 2 ] || sleep {long}"
            );
            (format!("x{number}"), "exclusive", work)
        }
        2 | 3 | 8 => return warm_job(number),
        5 => (format!("s{number}"), "slow", "sleep 5".into()),
        7 => (format!("u{number}"), "urgent", "sleep 1".into()),
        _ => (format!("q{number}"), "quick", "true".into()),
    };
    json!({
        "command": format!("{work}; echo $PLIMSOLL_JOB_ID"),
        "kind": kind,
        "exclusive": is_exclusive(&id),
        "urgent": kind == "urgent",
        "max_losses": 100,
        "id": id,
    })
}

fn warm_job(number: u64) -> Value {
    let (id, kind) = match number % 20 {
        3 => (format!("v{number}"), "warm-slow"),
        _ => (format!("w{number}"), "warm"),
    };
    let mut job = workers::job(&id);
    job["id"] = json!(id);
    job["kind"] = json!(kind);
    job["urgent"] = json!(number % 10 == 8);
    job["max_losses"] = json!(100);
    // So that the agent which crashes has a worker.
    if number % 20 == 2 {
        job["requires"] = workers::label();
    }
    job
}

pub(super) fn is_exclusive(id: &str) -> bool {
    id.starts_with('x')
}

pub(super) fn overlaps(shared: &Path) -> Vec<String> {
    let noted = std::fs::read_to_string(shared.join("overlaps")).unwrap_or_default();
    noted.lines().map(String::from).collect()
}

/// Sends each job until it is acknowledged, as a careful client would, and returns the ids.
pub(super) async fn submit_until(nats: &async_nats::Client, over: &Cell<bool>) -> Vec<String> {
    let mut acknowledged = Vec::new();
    while !over.get() {
        let job = job(acknowledged.len() as u64);
        until("a submit to be acknowledged", async || {
            let reply = nats
                .request(Namespace::default().submit(), job.to_string().into())
                .await;
            let reply = reply.map(|reply| serde_json::from_slice::<Value>(&reply.payload).unwrap());
            reply.is_ok_and(|reply| reply["error"].is_null())
        })
        .await;
        acknowledged.push(job["id"].as_str().unwrap().into());
        tokio::time::sleep(SUBMIT_EVERY).await;
    }
    acknowledged
}
