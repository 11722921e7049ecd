//! Jobs with known needs, made of the steps of the `work` program.

use std::path::Path;

use plimsoll_protocol::{FinalState, Finished, JobChange, JobId, RequeueReason};
use plimsoll_tests::{Cluster, Latch};
use serde_json::{Value, json};

pub(crate) const WORK: &str = env!("CARGO_BIN_EXE_work");
/// So many CPUs that other tests' load leaves room, and only memory or disk decides.
pub(crate) const MANY_CPUS: &str = "--cpus=16";

pub(crate) fn job(kind: &str, steps: &[&str]) -> Value {
    let command = [&[WORK], steps].concat();
    json!({"kind": kind, "command": command})
}

/// A warm job. Its worker takes the steps of `start` before it is ready, and `steps` for this job.
pub(crate) fn warm(start: &[&str], steps: &[&str]) -> Value {
    let command = [&[WORK], start, &["serve"]].concat();
    json!({"kind": "warm", "command": command, "warm": true, "stdin": steps.join("\n")})
}

/// A job with further fields.
pub(crate) fn with(mut job: Value, mut fields: Value) -> Value {
    let fields = fields.as_object_mut().unwrap();
    job.as_object_mut().unwrap().append(fields);
    job
}

pub(crate) async fn one_node(flags: &[&str]) -> Cluster {
    Cluster::builder().nodes(1).flags("n1", flags).start().await
}

/// The step that adds the id of its process to a file.
pub(crate) fn sign(file: &Path) -> String {
    format!("sh=echo $PPID >>'{}'", file.display())
}

/// The processes that have taken that step by now.
pub(crate) fn signed(file: &Path) -> Vec<u32> {
    let pids = std::fs::read_to_string(file).unwrap_or_default();
    pids.lines().map(|pid| pid.parse().unwrap()).collect()
}

/// Why jobs have been requeued so far.
pub(crate) async fn requeues(cluster: &Cluster) -> Vec<RequeueReason> {
    let events = cluster.job_events().await.into_iter();
    let reasons = events.filter_map(|event| match event.change {
        JobChange::Requeued(requeued) => Some(requeued.reason),
        _ => None,
    });
    reasons.collect()
}

pub(crate) async fn assert_never_overloaded(cluster: &Cluster) {
    for event in cluster.node_events().await {
        assert_ne!(event.event_type(), "overloaded", "{event:?}");
    }
}

/// The step that waits at a latch.
pub(crate) fn at(latch: &Latch) -> String {
    format!("sh={}", latch.command())
}

pub(crate) async fn succeeded(cluster: &Cluster, id: &JobId) -> Finished {
    let done = cluster.finished(id).await;
    assert_eq!(done.state, FinalState::Succeeded, "{done:?}");
    done
}
