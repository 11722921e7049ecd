//! Jobs that cannot run and nodes that never return stop nothing else.

use futures_util::StreamExt;
use plimsoll_bus::Store;
use plimsoll_protocol::{Command, FinalState, JobId, JobSpec};
use plimsoll_tests::{Cluster, until, within};
use plimsoll_wire::{RosterRequest, subjects};
use serde_json::json;

/// No node has the label that it requires.
fn stuck() -> JobSpec {
    let mut job = JobSpec::new(Command::argv(["true"]));
    job.requires.insert("absent".into(), "yes".into());
    job
}

async fn submit_all(cluster: &Cluster, jobs: impl Iterator<Item = JobSpec>) -> Vec<JobId> {
    let mut submissions = cluster.client().submit_all(jobs.collect::<Vec<_>>());
    let mut ids = Vec::new();
    while let Some(id) = submissions.next().await {
        ids.push(id.unwrap());
    }
    ids
}

async fn until_queued(cluster: &Cluster, jobs: usize) {
    until("the jobs to be queued", async || {
        let status = cluster.client().status().await;
        status.is_ok_and(|status| status.queued == jobs as u64)
    })
    .await;
}

#[tokio::test]
async fn a_node_is_filled_behind_51_000_kinds_that_suit_no_node() {
    const KINDS: usize = 51_000;
    let builder = Cluster::builder().nodes(1);
    let cluster = builder.flags("n1", &["--max-jobs=2"]).start().await;
    let of_kind = |number| {
        let mut job = stuck();
        job.kind = Some(format!("kind-{number}"));
        job
    };
    let ids = submit_all(&cluster, (0..KINDS).map(of_kind)).await;
    until_queued(&cluster, KINDS).await;

    let (latch, mut last) = (cluster.latch("latch"), None);
    for _ in 0..3 {
        last = Some(cluster.submit(json!({"command": latch.command()})).await);
    }
    latch.reached(2).await;
    let why = async |id| cluster.query("job.get", json!({"id": id})).await["waiting"].to_string();
    assert!(why(&ids[KINDS - 1]).await.contains("labels"));
    let last = last.unwrap();
    let waiting = why(&last).await;
    assert!(waiting.contains("--max-jobs"), "{waiting}");
    latch.open();
    assert_eq!(cluster.finished(&last).await.state, FinalState::Succeeded);
}

#[tokio::test]
async fn drains_of_nodes_that_never_return_drop_out_of_the_roster_request() {
    let cluster = Cluster::start(1).await;
    let (nats, namespace) = (cluster.nats(), cluster.namespace());
    cluster.query("node.drain", json!({"node": "n1"})).await;
    cluster.terminate("distributor").await;
    for number in 0..10_000 {
        let key = Store::State.key(&namespace, &format!("drain.gone-{number}"));
        let drain = json!({"v": 1, "now": false}).to_string();
        nats.request(key, drain.into()).await.unwrap();
    }
    let mut requests = cluster.subscribe(subjects::roster(&namespace)).await;
    cluster.restart("distributor");
    // At first the new leader cannot tell who is absent, and names as many as fit.
    let names_only_n1 = async {
        loop {
            let payload = requests.next().await.unwrap().payload;
            assert!(payload.len() < 1 << 19);
            let request: RosterRequest = serde_json::from_slice(&payload).unwrap();
            assert!(request.restricted.keys().any(|name| name.as_str() == "n1"));
            if request.restricted.len() == 1 {
                break;
            }
        }
    };
    within("a roster request without the absent", names_only_n1).await;
}
