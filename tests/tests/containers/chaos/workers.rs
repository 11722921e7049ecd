//! The worker, and the node on which it is seen to die with its agent.
//!
//! On the other nodes the agent is its container's first process, so the kernel ends all with it.

use std::process::Command;

use plimsoll_tests::{Process, until};
use serde_json::{Value, json};

use crate::site::Site;

/// Its agent runs under a shell, which outlives it.
pub(super) const NODE: &str = "n3";
const SHELL: &str = r#""$@"; sleep infinity"#;

/// Puts the scripts where every container finds them.
pub(super) fn install(site: &Site) {
    std::fs::write(site.shared().join("worker.sh"), include_str!("worker.sh")).unwrap();
    std::fs::write(site.shared().join("node.sh"), SHELL).unwrap();
}

pub(super) fn under_a_shell(agent: &str) -> String {
    format!("sh /shared/node.sh {agent} --label shell=yes")
}

/// What a job `requires` to run on [`NODE`].
pub(super) fn label() -> Value {
    json!({"shell": "yes"})
}

/// A warm job that prints this word.
pub(super) fn job(word: &str) -> Value {
    json!({"command": ["sh", "/shared/worker.sh"], "warm": true, "stdin": word})
}

pub(super) async fn signal_agent(site: &Site, signal: &str) {
    let script = format!("set -- $(cat /proc/1/task/1/children); kill -{signal} $1");
    let sent = async || exit_code(site, &script).await == Some(0);
    until("the agent to be signalled", sent).await;
}

/// Kills only the agent, while it has a worker, and waits until no process of a worker is left.
pub(super) async fn crash_agent(site: &Site) {
    const HELD: i32 = 77;
    let probe = format!("flock --nonblock --conflict-exit-code {HELD} /tmp/workers.lock true");
    let probe_gives = async |code| exit_code(site, &probe).await == Some(code);
    until("a worker on the node", async || probe_gives(HELD).await).await;
    signal_agent(site, "KILL").await;
    let gone = async || probe_gives(0).await;
    until("the workers' processes to die with their agent", gone).await;
}

async fn exit_code(site: &Site, script: &str) -> Option<i32> {
    let mut docker = Command::new("docker");
    docker.args(["exec", &site.host(NODE), "sh", "-c", script]);
    Process::spawn(docker).wait().await.status.code()
}
