//! However an attempt ends, its processes go, and nobody else's do.

use std::{path::Path, process::Command};

use plimsoll_protocol::{FinalState, JobChange, JobId, LeaveReason, NodeChange, RequeueReason};
use plimsoll_tests::{Cluster, Signal, is_alive, is_allowed, until, warden_of};
use serde_json::{Value, json};

use crate::machine::{pids_in, until_gone};

/// A job whose first attempt writes four process ids to `file`, then does `last`. One of its
/// children has a new session, one has lost its parent, and one both. Later attempts just end.
fn escaping(file: &Path, last: &str) -> Value {
    let command = format!(
        "test $PLIMSOLL_ATTEMPT = 1 || exit 0
         exec 3>>\"$PIDS\"
         setsid sleep 300 & echo $! >&3
         (sleep 300 & echo $! >&3)
         (setsid sleep 300 & echo $! >&3)
         echo $$ >&3
         {last}"
    );
    json!({"command": command, "env": {"PIDS": file}})
}

async fn start_escaping(cluster: &Cluster, name: &str) -> (JobId, Vec<u32>) {
    let file = cluster.path(name);
    let id = cluster.submit(escaping(&file, "exec sleep 300")).await;
    cluster.started(&id, 1).await;
    (id, pids_in(&file, 4).await)
}

fn alive(pids: &[u32]) -> usize {
    pids.iter().filter(|pid| is_alive(**pid)).count()
}

fn send(pid: u32, signal: Signal) {
    let pid = rustix::process::Pid::from_raw(pid as i32).unwrap();
    rustix::process::kill_process(pid, signal).unwrap();
}

/// Neither gets to see the other die.
fn kill_agent_and_warden(cluster: &Cluster, node: &str) {
    let warden = warden_of(cluster.process(node).pid());
    cluster.suspend(node);
    send(warden, Signal::KILL);
    cluster.kill(node);
}

/// The process outside an agent's tree that reads a pipe of that agent's.
fn sentinel_of(agent: u32) -> Option<u32> {
    let open = std::fs::read_dir(format!("/proc/{agent}/fd"))
        .unwrap()
        .flatten();
    let open = open.flat_map(|entry| entry.path().read_link());
    let pipes: Vec<_> = open
        .filter(|file| file.to_string_lossy().starts_with("pipe:"))
        .collect();
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let mut pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.find(|pid| {
        let reads = std::fs::read_link(format!("/proc/{pid}/fd/3"));
        let line = std::fs::read_to_string(format!("/proc/{pid}/cmdline"));
        reads.is_ok_and(|pipe| pipes.contains(&pipe))
            && line.is_ok_and(|l| l.contains("kill-marked"))
    })
}

/// An exclusive job like [`escaping`], whose later attempts print the first one's living processes.
async fn start_exclusive(cluster: &Cluster) -> (JobId, Vec<u32>) {
    let file = cluster.path("pids");
    let mut job = escaping(&file, "exec sleep 300");
    let look = "test $PLIMSOLL_ATTEMPT = 1 || for pid in $(cat \"$PIDS\"); do
                    grep -s '(sleep) [^Z]' /proc/$pid/stat
                done";
    job["command"] = json!(format!("{look}\n{}", job["command"].as_str().unwrap()));
    job["exclusive"] = json!(true);
    let id = cluster.submit(job).await;
    // A start that its node never reported is not counted, so the next attempt would be the first.
    cluster.started(&id, 1).await;
    (id, pids_in(&file, 4).await)
}

async fn requeues(cluster: &Cluster, id: &JobId) -> Vec<RequeueReason> {
    let reason = |change| match change {
        JobChange::Requeued(requeued) => Some(requeued.reason),
        _ => None,
    };
    let changes = cluster.changes(id).await.into_iter();
    changes.filter_map(reason).collect()
}

async fn why_it_left(cluster: &Cluster, node: &str) -> LeaveReason {
    match cluster.node_event(node, "left").await.change {
        NodeChange::Left(left) => left.reason,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn exit_timeout_and_cancel_each_take_the_whole_tree_and_no_other() {
    let cluster = Cluster::start(1).await;
    let (bystander, its_pids) = start_escaping(&cluster, "bystander").await;

    let file = cluster.path("exits");
    let done = cluster.run(escaping(&file, "echo bye")).await;
    assert_eq!(
        (done.state, done.stdout.text()),
        (FinalState::Succeeded, Some("bye\n"))
    );
    assert_eq!(alive(&pids_in(&file, 4).await), 0);

    let file = cluster.path("times-out");
    let mut job = escaping(&file, "sleep 300");
    job["timeout"] = json!(3);
    assert_eq!(cluster.run(job).await.state, FinalState::TimedOut);
    assert_eq!(alive(&pids_in(&file, 4).await), 0);

    assert_eq!(alive(&its_pids), 4);
    cluster.query("job.cancel", json!({"id": bystander})).await;
    assert_eq!(
        cluster.finished(&bystander).await.state,
        FinalState::Cancelled
    );
    until_gone(&its_pids).await;
}

#[tokio::test]
async fn a_killed_agents_jobs_die_and_restart_elsewhere() {
    let cluster = Cluster::start(2).await;
    let (id, mut pids) = start_escaping(&cluster, "pids").await;
    let node = cluster.started(&id, 1).await;
    pids.push(warden_of(cluster.process(&node).pid()));
    cluster.kill(&node);
    until_gone(&pids).await;
    assert_eq!(cluster.finished(&id).await.state, FinalState::Succeeded);
    assert_ne!(cluster.started(&id, 2).await, node);
}

#[tokio::test]
async fn a_restarted_agent_vouches_that_its_predecessors_jobs_are_dead() {
    let cluster = Cluster::builder()
        .nodes(1)
        .flags("monitor", &["--node-timeout", "5m"]);
    let cluster = cluster.start().await;
    let (id, pids) = start_escaping(&cluster, "pids").await;
    cluster.restart("n1");
    assert_eq!(why_it_left(&cluster, "n1").await, LeaveReason::Restarted);
    assert_eq!(alive(&pids), 0);
    assert_eq!(cluster.finished(&id).await.attempts, 2);

    let work = cluster.path("n1");
    let twin = [
        "agent",
        "--name",
        "n1",
        "--work-dir",
        work.to_str().unwrap(),
    ];
    cluster.cli(&twin).await.code(1).says("n1 is taken");
}

#[tokio::test]
async fn jobs_die_when_the_agent_and_its_warden_are_killed_together() {
    let cluster = Cluster::builder().nodes(2);
    let cluster = cluster
        .flags("distributor", &["--exclusive-lease", "4s"])
        .start()
        .await;
    let (id, _) = start_exclusive(&cluster).await;
    kill_agent_and_warden(&cluster, &cluster.started(&id, 1).await);
    let done = cluster.finished(&id).await;
    assert_eq!(
        (done.state, done.stdout.text()),
        (FinalState::Succeeded, Some(""))
    );
}

#[tokio::test]
async fn a_restarted_agent_kills_what_nobody_was_left_to_kill() {
    let cluster = Cluster::start(2).await;
    cluster.query("node.drain", json!({"node": "n1"})).await;
    let (_, neighbours) = start_escaping(&cluster, "neighbour").await;
    cluster.query("node.drain", json!({"node": "n2"})).await;
    cluster.cli(&["drain", "--undo", "n1"]).await.code(0);
    let (id, pids) = start_exclusive(&cluster).await;
    if let Some(sentinel) = sentinel_of(cluster.process("n1").pid()) {
        send(sentinel, Signal::KILL);
    }
    kill_agent_and_warden(&cluster, "n1");
    assert!(alive(&pids) >= 3);
    cluster.restart("n1");
    let done = cluster.finished(&id).await;
    assert_eq!(
        (done.state, done.stdout.text()),
        (FinalState::Succeeded, Some(""))
    );
    assert_eq!(alive(&neighbours), 4);
}

#[tokio::test]
async fn a_work_folder_that_is_cleaned_away_is_made_again_with_its_lock() {
    let cluster = Cluster::builder().nodes(1);
    let cluster = cluster
        .flags("monitor", &["--node-timeout", "5m"])
        .start()
        .await;
    // In one step, since the agent may make it again while it is being removed.
    std::fs::rename(cluster.path("n1"), cluster.path("gone")).unwrap();
    std::fs::remove_dir_all(cluster.path("gone")).unwrap();
    let lock = cluster.path("n1/plimsoll.n1/lock");
    let is_signed = async || lock.metadata().is_ok_and(|found| found.len() > 0);
    until("the lock to be made again", is_signed).await;

    let (id, pids) = start_exclusive(&cluster).await;
    cluster.restart("n1");
    assert_eq!(why_it_left(&cluster, "n1").await, LeaveReason::Restarted);
    assert_eq!(alive(&pids), 0);
    assert_eq!(cluster.finished(&id).await.attempts, 2);
    let mut events = cluster.node_events().await.into_iter();
    assert!(!events.any(|event| event.event_type() == "overloaded"));
}

#[tokio::test]
async fn whoever_waits_is_told_that_leftovers_were_killed() {
    let cluster = Cluster::start(1).await;
    let line = "(sleep 300; exit 3) >log & exit 0";
    let told = "running, which w";
    cluster
        .cli(&["run", "--id=x", "--", "sh", "-c", line])
        .await
        .code(0)
        .says(told);
    cluster.cli(&["wait", "x"]).await.code(0).says(told);
    assert!(cluster.cli(&["job", "x"]).await.stdout.contains(told));

    let done = cluster
        .run(json!({"command": "setsid sleep 300 & exit 1"}))
        .await;
    assert_eq!((done.exit_code, done.killed_leftovers), (Some(1), 1));
    let done = cluster.run(json!({"command": "true & wait"})).await;
    assert!(json!(done).get("killed_leftovers").is_none());
}

/// A process that has lowered its limit on file locks has lost the mark that says whose it is.
#[tokio::test]
async fn a_detached_process_without_a_mark_lives_as_long_as_its_job() {
    let cluster = Cluster::start(1).await;
    let (latch, file) = (cluster.latch("latch"), cluster.path("pids"));
    let detach = "bash -c 'ulimit -x 9; setsid sleep 300 & echo $! >\"$PIDS\"'";
    let command = format!("{detach}; {}", latch.command());
    let id = cluster
        .submit(json!({"command": command, "env": {"PIDS": file}}))
        .await;
    latch.reached(1).await;
    let pids = pids_in(&file, 1).await;
    let other = cluster.run(json!({"command": "sleep 300 &"})).await;
    assert_eq!((alive(&pids), other.killed_leftovers), (1, 1));
    latch.open();
    assert_eq!(cluster.finished(&id).await.killed_leftovers, 1);
    assert_eq!(alive(&pids), 0);
}

#[tokio::test]
async fn an_agent_outlives_its_warden_and_cleans_up_after_it() {
    let cluster = Cluster::start(1).await;
    let (id, pids) = start_escaping(&cluster, "pids").await;
    send(warden_of(cluster.process("n1").pid()), Signal::KILL);
    let done = cluster.finished(&id).await;
    assert_eq!((done.state, done.attempts), (FinalState::Succeeded, 2));
    assert_eq!(alive(&pids), 0);
    assert!(cluster.process("n1").status().is_none());
}

/// Under an init that starts no session, or in a new PID namespace, both ids are zero.
#[tokio::test]
async fn so_does_an_agent_that_has_no_session_and_no_process_group() {
    const UNSHARE: [&str; 4] = ["--map-root-user", "--pid", "--mount-proc", "--kill-child"];
    if !is_allowed(Command::new("unshare").args(UNSHARE).arg("true")) {
        return;
    }
    let cluster = Cluster::start(0).await;
    let agent = cluster.agent("n1", &[]);
    cluster.add_command("n1", move || {
        let (agent, mut unshare) = (agent(), Command::new("unshare"));
        let env = agent.get_envs().filter_map(|(k, v)| Some((k, v?)));
        unshare.envs(env).args(UNSHARE).arg(agent.get_program());
        unshare.args(agent.get_args());
        unshare
    });
    let command = "test $PLIMSOLL_ATTEMPT != 1 || { setsid sleep 300 & kill -9 $PPID; wait; }
                   cat /proc/[0-9]*/comm";
    let done = cluster.run(json!({"command": command})).await;
    assert_eq!((done.state, done.attempts), (FinalState::Succeeded, 2));
    assert!(!done.stdout.text().unwrap().contains("sleep"), "{done:?}");
}

#[tokio::test]
async fn sigterm_hands_jobs_back_at_no_cost_to_them() {
    let cluster = Cluster::start(2).await;
    let file = cluster.path("pids");
    let mut job = escaping(&file, "sleep 300");
    job["max_losses"] = json!(0);
    let id = cluster.submit(job).await;
    let (node, pids) = (cluster.started(&id, 1).await, pids_in(&file, 4).await);
    cluster.terminate(&node).await.code(0);
    assert_eq!(alive(&pids), 0);
    assert_eq!(cluster.finished(&id).await.state, FinalState::Succeeded);
    assert_eq!(requeues(&cluster, &id).await, [RequeueReason::Shutdown]);
    assert_eq!(why_it_left(&cluster, &node).await, LeaveReason::Shutdown);
}

#[tokio::test]
async fn the_warden_ends_an_exclusive_job_while_its_agent_hangs() {
    let cluster = Cluster::builder()
        .nodes(1)
        .flags("distributor", &["--exclusive-lease", "4s"]);
    let cluster = cluster.start().await;
    let (_, ordinary) = start_escaping(&cluster, "ordinary").await;
    let file = cluster.path("exclusive");
    let mut job = escaping(&file, "sleep 300");
    job["exclusive"] = json!(true);
    cluster.submit(job).await;
    let exclusive = pids_in(&file, 4).await;
    cluster.suspend("n1");
    until_gone(&exclusive).await;
    assert_eq!(alive(&ordinary), 4);
}

/// A job dies with the thread that started it, and thread pools retire threads after 10 s or so.
#[tokio::test]
async fn a_long_job_survives_on_an_idle_agent() {
    let cluster = Cluster::start(1).await;
    let done = cluster.run(json!({"command": ["sleep", "30"]})).await;
    assert_eq!((done.state, done.attempts), (FinalState::Succeeded, 1));
}
