//! Node overloaded: the youngest job moves, no more jobs than needed, and none for ever.

use std::process::Command;

use plimsoll_protocol::{
    FinalState, FinishReason, JobChange, JobId, NodeChange, RequeueReason, Resource,
};
use plimsoll_tests::{Cluster, Process, plimsoll_path, until_some};
use rustix::thread::{CpuSet, sched_getaffinity};
use serde_json::json;

use crate::work::{MANY_CPUS, WORK, at, job, one_node, succeeded};

/// Two jobs share `n1` and each take a step there, the younger only once `n2` has joined.
async fn the_younger_job_moves(
    cluster: &Cluster,
    resource: Resource,
    [older_step, younger_step]: [&str; 2],
    add_n2: impl AsyncFnOnce(),
) {
    let [first, grow, end] = ["first", "grow", "end"].map(|name| cluster.latch(name));
    let submit = async |steps: &[&str]| {
        let mut job = job("two", steps);
        // Both claim to need next to nothing, and so share the node however busy the machine is.
        job["needs"] = json!({"cpus": 0.01, "memory": "1MiB"});
        cluster.submit(job).await
    };
    let older = submit(&[&at(&first), older_step, &at(&end)]).await;
    first.reached(1).await;
    let younger = submit(&[&at(&grow), younger_step, &at(&end)]).await;
    grow.reached(1).await;
    first.open();
    end.reached(1).await;
    add_n2().await;
    grow.open();

    assert_eq!(cluster.started(&younger, 2).await, "n2");
    let changes = cluster.changes(&younger).await;
    let evicted = matches!(&changes[1], JobChange::Requeued(r)
        if r.reason == RequeueReason::Overload && r.node.as_str() == "n1");
    assert!(evicted, "{changes:?}");
    let overloaded = cluster.node_event("n1", "overloaded").await.change;
    assert!(matches!(overloaded, NodeChange::Overloaded(p) if p.resource == resource));
    end.open();
    let done = succeeded(cluster, &younger).await;
    assert_eq!((done.node.unwrap().as_str(), done.attempts), ("n2", 2));
    assert_eq!(succeeded(cluster, &older).await.attempts, 1);
    let recovered = cluster.node_event("n1", "recovered").await.change;
    assert!(matches!(recovered, NodeChange::Recovered(p) if p.resource == resource));
}

#[tokio::test]
async fn short_of_memory_the_younger_job_moves() {
    let flags = [MANY_CPUS, "--memory=256MiB"];
    let cluster = one_node(&flags).await;
    let add_n2 = async || cluster.add_node("n2", &flags).await;
    the_younger_job_moves(&cluster, Resource::Memory, ["take=122"; 2], add_n2).await;
}

#[tokio::test]
async fn short_of_disk_the_younger_job_moves() {
    let flags = [MANY_CPUS, "--disk=64MiB"];
    let cluster = one_node(&flags).await;
    let add_n2 = async || cluster.add_node("n2", &flags).await;
    the_younger_job_moves(&cluster, Resource::Disk, ["write=31"; 2], add_n2).await;
}

fn two_cores() -> [String; 2] {
    let allowed = sched_getaffinity(None).unwrap();
    let mut cores = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core));
    [(); 2].map(|()| cores.next().expect("two cores").to_string())
}

async fn add_pinned_node(cluster: &Cluster, name: &'static str, cores: &str, cpus: &'static str) {
    let (cores, url, folder) = (cores.to_owned(), cluster.url(), cluster.path(name));
    cluster.add_command(name, move || {
        let mut agent = Command::new("taskset");
        agent
            .env_clear()
            .envs(std::env::vars().find(|v| v.0 == "PATH"));
        agent.args(["-c", &cores]).arg(plimsoll_path());
        agent.args(["agent", "--server", &url, "--name", name, "--cpus", cpus]);
        agent.args(["--memory=1GiB", "--work-dir"]).arg(&folder);
        agent
    });
    cluster.node_event(name, "joined").await;
}

#[tokio::test]
async fn short_of_cpu_the_younger_job_moves_to_a_node_with_room() {
    let (cluster, [first, second]) = (Cluster::start(0).await, two_cores());
    add_pinned_node(&cluster, "n1", &first, "1").await;
    // It offers more than its core, so that it has room even while other tests keep that busy.
    let add_n2 = async || add_pinned_node(&cluster, "n2", &second, "4").await;
    the_younger_job_moves(&cluster, Resource::Cpu, ["spin=1", "spin=2"], add_n2).await;
}

#[tokio::test]
async fn a_node_that_is_busy_with_other_work_gets_fewer_jobs() {
    let (cluster, [own, shared]) = (Cluster::start(0).await, two_cores());
    let mut other_work = Command::new("taskset");
    other_work.args(["-c", &own, WORK, "compute=600"]);
    let _other_work = Process::spawn(other_work);
    // Both see whatever other tests do on the shared core. Only one sees the other work.
    add_pinned_node(&cluster, "busy", &format!("{own},{shared}"), "2").await;
    add_pinned_node(&cluster, "idle", &shared, "2").await;
    until_some("the other work to show", async || {
        let nodes = cluster.query("nodes", json!({})).await;
        let used = |index: usize| nodes["nodes"][index]["cpus"]["used"].as_f64();
        (used(0)? - used(1)? > 0.8).then_some(())
    })
    .await;

    let latch = cluster.latch("latch");
    let mut job = job("quarter", &[&at(&latch)]);
    job["needs"] = json!({"cpus": 0.25, "memory": "1MiB"});
    let mut nodes = Vec::new();
    for _ in 0..6 {
        let id = cluster.submit(job.clone()).await;
        nodes.push(cluster.started(&id, 1).await);
    }
    let on_busy = nodes.iter().filter(|node| *node == "busy").count();
    assert!(on_busy < nodes.len() - on_busy, "{nodes:?}");
}

#[tokio::test]
async fn one_job_of_six_is_evicted_if_that_is_enough() {
    let cluster = one_node(&[MANY_CPUS, "--memory=256MiB"]).await;
    let [grow, end] = ["grow", "end"].map(|name| cluster.latch(name));
    let mut ids: Vec<JobId> = Vec::new();
    for _ in 0..6 {
        let steps = ["take=25", &at(&grow), "take=15", &at(&end)];
        let mut job = job("sixth", &steps);
        job["needs"] = json!({"memory": "1MiB"});
        ids.push(cluster.submit(job).await);
        grow.reached(ids.len()).await;
    }
    grow.open();
    cluster.node_event("n1", "recovered").await;
    end.open();
    let mut attempts = Vec::new();
    for id in &ids {
        attempts.push(succeeded(&cluster, id).await.attempts);
    }
    assert_eq!(attempts, [1, 1, 1, 1, 1, 2]);
}

#[tokio::test]
async fn a_job_that_outgrows_every_node_fails_with_both_sizes() {
    let cluster = one_node(&["--memory=64MiB"]).await;
    cluster.add_node("n2", &["--memory=128MiB"]).await;
    let done = cluster.run(job("giant", &["take=200", "sleep=600"])).await;
    assert_eq!(
        (done.state, done.reason),
        (FinalState::Failed, Some(FinishReason::TooLarge))
    );
    assert!(done.attempts <= 2, "{done:?}");
    let message = done.message.unwrap();
    assert_eq!(message.matches("MiB").count(), 2, "{message}");
    assert!(
        message.contains("largest suitable node has 128"),
        "{message}"
    );
}
