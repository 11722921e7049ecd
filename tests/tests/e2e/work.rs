//! Jobs with known needs, made of the steps of the `work` program.

use plimsoll_protocol::{FinalState, Finished, JobId};
use plimsoll_tests::{Cluster, Latch};
use serde_json::{Value, json};

pub(crate) const WORK: &str = env!("CARGO_BIN_EXE_work");
/// So many CPUs that other tests' load leaves room, and only memory or disk decides.
pub(crate) const MANY_CPUS: &str = "--cpus=16";

pub(crate) fn job(kind: &str, steps: &[&str]) -> Value {
    let command = [&[WORK], steps].concat();
    json!({"kind": kind, "command": command})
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
