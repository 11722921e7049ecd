//! `kill -9` and a restart of each part, with a thousand jobs under way.

use std::collections::BTreeSet;

use plimsoll_protocol::{Command, FinalState, JobSpec};
use plimsoll_tests::{Cluster, until, within};
use serde_json::json;

const JOBS: usize = 1000;

/// Kills a part while quick jobs flow and slow ones run. Returns how many runs were repeats.
async fn reruns_after_killing(part: &str) -> usize {
    let cluster = Cluster::start(2).await;
    let (slow, quick, last) = (
        cluster.latch("slow"),
        cluster.latch("quick"),
        cluster.latch("last"),
    );
    quick.open();
    let jobs = (0..JOBS).map(|number| {
        // The last jobs wait too, so the kill cannot come after the end on any machine.
        let (latch, kind) = match number {
            ..2 => (&slow, "slow"),
            2..900 => (&quick, "quick"),
            _ => (&last, "quick"),
        };
        let mut job = JobSpec::new(Command::shell(format!(
            "{}; echo $PLIMSOLL_JOB_ID",
            latch.command()
        )));
        job.kind = Some(kind.into());
        job
    });
    let mut waiter = cluster.client().waiter().await.unwrap();
    let mut submissions = cluster.client().submit_all(jobs);
    while let Some(id) = submissions.next().await {
        waiter.add_new(id.unwrap());
    }
    slow.reached(2).await;
    quick.reached(100).await;

    cluster.restart(part);
    cluster.query("status", json!({})).await;
    cluster.query("nodes", json!({})).await;
    slow.open();
    last.open();

    let mut ids = BTreeSet::new();
    while let Some((id, job)) = within("the next job to end", waiter.next()).await {
        let job = json!(job.unwrap());
        assert_eq!(job["state"], "succeeded", "{job}");
        assert_eq!(job["stdout"]["text"], format!("{id}\n"));
        assert!(ids.insert(id));
    }
    assert_eq!(ids.len(), JOBS);
    until("the queue to be empty", async || {
        let status = cluster.client().status().await.unwrap();
        status.queued + status.running == 0
    })
    .await;
    let settled = async || {
        let events = cluster.job_events().await.into_iter();
        let settling = events.filter(|event| event.settles().is_some());
        settling.map(|event| event.id).collect::<Vec<_>>()
    };
    until("every `finished`", async || settled().await.len() >= JOBS).await;
    let mut settled = settled().await;
    settled.sort();
    assert!(
        settled.iter().eq(&ids),
        "not exactly one ending for each job"
    );
    slow.runs().len() + quick.runs().len() + last.runs().len() - JOBS
}

#[tokio::test]
async fn killing_the_distributor_reruns_nothing() {
    assert_eq!(reruns_after_killing("distributor").await, 0);
}

#[tokio::test]
async fn killing_the_monitor_reruns_nothing() {
    assert_eq!(reruns_after_killing("monitor").await, 0);
}

#[tokio::test]
async fn killing_an_agent_loses_nothing() {
    reruns_after_killing("n1").await;
}

#[tokio::test]
async fn killing_nats_loses_nothing() {
    reruns_after_killing("nats").await;
}

#[tokio::test]
async fn a_job_submitted_after_nats_restarted_runs_without_a_restart_of_any_service() {
    let cluster = Cluster::start(1).await;
    cluster.run(json!({"command": "true"})).await;
    cluster.terminate("nats").await;
    let parts = ["monitor", "distributor", "n1"].map(|part| cluster.process(part));
    for part in &parts {
        part.until_it_says("lost the connection").await;
    }
    cluster.restart("nats");
    let done = cluster.run(json!({"command": "true"})).await;
    assert_eq!(done.state, FinalState::Succeeded);
    assert!(parts.iter().all(|part| part.status().is_none()));
}

/// After a crash, NATS can bring back the earlier values of keys that were purged.
#[tokio::test]
async fn records_that_a_crash_of_nats_brings_back_rerun_nothing() {
    let cluster = Cluster::start(1).await;
    // A clean stop leaves an index behind, which the crash then outdates.
    cluster.terminate("nats").await;
    cluster.restart("nats");
    let latch = cluster.latch("latch");
    latch.open();
    let stuck = json!({"id": "stuck", "command": "true", "requires": {"absent": "yes"}});
    cluster.submit(stuck).await;
    for _ in 0..20 {
        cluster.run(json!({"command": latch.command()})).await;
    }
    let jetstream = async_nats::jetstream::new(cluster.nats().clone());
    let is_swept = async || {
        let bucket = jetstream.get_stream("KV_PLIMSOLL_QUEUE").await;
        // The stuck job and the leader's epoch.
        bucket.is_ok_and(|bucket| bucket.cached_info().state.messages == 2)
    };
    until("the finished jobs to be swept away", is_swept).await;
    let runs = latch.runs();

    cluster.restart("nats");
    cluster.restart("distributor");
    cluster.run(json!({"command": "true"})).await;
    until("them to be swept away again", is_swept).await;
    assert_eq!(latch.runs(), runs);
}
