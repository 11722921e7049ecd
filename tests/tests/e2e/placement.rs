//! The distributor's events: a new job, a job completed, a node joined and a node left.

use plimsoll_protocol::{FinalState, JobChange, LeaveReason, NodeChange, RequeueReason};
use plimsoll_tests::{Cluster, until};
use serde_json::json;

#[tokio::test]
async fn a_new_job_runs_on_a_node_and_its_result_is_published() {
    let cluster = Cluster::start(1).await;
    let id = cluster.submit(json!({"command": ["factor", "91"]})).await;
    let done = cluster.finished(&id).await;
    assert_eq!(
        (done.state, done.exit_code),
        (FinalState::Succeeded, Some(0))
    );
    assert_eq!(
        (done.stdout.text(), &*done.kind),
        (Some("91: 7 13\n"), "factor")
    );
    assert_eq!((Some(done.seq), done.attempts), (id.seq(), 1));
    assert_eq!(cluster.started(&id, 1).await, "n1");

    let job = cluster.query("job.get", json!({"id": id})).await;
    assert_eq!(job["state"], "succeeded");
    assert_eq!(
        job["stdout"],
        json!({"text": "91: 7 13\n", "bytes": 9, "truncated": false})
    );
}

#[tokio::test]
async fn a_completed_job_makes_room_for_the_queue_in_order_of_priority() {
    let one_at_a_time = Cluster::builder().nodes(1).flags("n1", &["--max-jobs=1"]);
    let cluster = one_at_a_time.without("n1").start().await;
    let latch = cluster.latch("latch");
    for (id, priority) in [("last", -1), ("second", 0), ("third", 0), ("first", 5)] {
        let job = json!({"id": id, "priority": priority, "command": latch.command()});
        cluster.submit(job).await;
    }
    until("four jobs to wait", async || {
        cluster.client().status().await.unwrap().queued == 4
    })
    .await;
    cluster.restart("n1");
    latch.reached(1).await;
    assert_eq!(
        cluster.query("job.get", json!({"id": "last"})).await["state"],
        "queued"
    );
    latch.open();
    cluster.finished(&"last".parse().unwrap()).await;
    assert_eq!(latch.runs(), ["first", "second", "third", "last"]);
}

#[tokio::test]
async fn a_node_that_joins_is_given_the_jobs_that_waited_for_it() {
    let cluster = Cluster::start(1).await;
    let job = json!({"command": "echo $PLIMSOLL_NODE", "requires": {"gpu": "yes"}});
    let id = cluster.submit(job).await;
    cluster.run(json!({"command": "true"})).await;
    let job = cluster.query("job.get", json!({"id": id})).await;
    assert_eq!(job["state"], "queued");
    assert!(job["waiting"].as_str().unwrap().contains("label"), "{job}");

    cluster.add_node("big", &["--label", "gpu=yes"]).await;
    cluster.node_event("big", "joined").await;
    assert_eq!(cluster.finished(&id).await.stdout.text(), Some("big\n"));
}

#[tokio::test]
async fn the_job_of_a_node_that_left_restarts_on_another() {
    let cluster = Cluster::start(2).await;
    let latch = cluster.latch("latch");
    let id = cluster.submit(json!({"command": latch.command()})).await;
    let first = cluster.started(&id, 1).await;
    cluster.kill(&first);
    let left = cluster.node_event(&first, "left").await.change;
    assert!(matches!(left, NodeChange::Left(l) if l.reason == LeaveReason::Timeout));
    assert_ne!(cluster.started(&id, 2).await, first);
    latch.open();
    let done = cluster.finished(&id).await;
    assert_eq!((done.state, done.attempts), (FinalState::Succeeded, 2));
    let changes = cluster.changes(&id).await;
    let requeued =
        matches!(&changes[1], JobChange::Requeued(r) if r.reason == RequeueReason::NodeLeft);
    assert!(requeued, "{changes:?}");
}

#[tokio::test]
async fn jobs_submitted_while_no_distributor_or_node_runs_finish_later() {
    let nothing = Cluster::builder()
        .nodes(1)
        .without("distributor")
        .without("n1");
    let cluster = nothing.start().await;
    let early = cluster.submit(json!({"command": "echo early"})).await;
    cluster.restart("distributor");
    let late = cluster.submit(json!({"command": "echo late"})).await;
    assert_eq!(
        cluster.query("job.get", json!({"id": late})).await["state"],
        "queued"
    );
    cluster.restart("n1");
    assert_eq!(
        cluster.finished(&early).await.stdout.text(),
        Some("early\n")
    );
    assert_eq!(cluster.finished(&late).await.stdout.text(), Some("late\n"));
}
