//! `after`, `after_batch`, and which run of a job counts in its batch.

use plimsoll_protocol::{FinalState, FinishReason, Finished, JobId};
use plimsoll_tests::{Cluster, until};
use serde_json::{Value, json};

async fn waiting(cluster: &Cluster, id: &JobId) -> Value {
    cluster.query("job.get", json!({"id": id})).await["waiting"].take()
}

async fn until_it_waits(cluster: &Cluster, id: &JobId, why: &str) {
    until(why, async || waiting(cluster, id).await == why).await;
}

#[track_caller]
fn assert_passed_down(done: &Finished, why: &str) {
    let outcome = (done.state, done.reason, done.attempts);
    assert_eq!(
        outcome,
        (FinalState::Failed, Some(FinishReason::DependencyFailed), 0)
    );
    assert_eq!(done.message.as_deref(), Some(why));
}

#[tokio::test]
async fn a_job_waits_for_running_and_finished_jobs_across_a_restart() {
    let cluster = Cluster::start(1).await;
    let (latch, mark) = (cluster.latch("latch"), cluster.path("mark"));
    cluster.run(json!({"id": "old", "command": "true"})).await;
    let command = format!("{}; touch {}", latch.command(), mark.display());
    let slow = cluster.submit(json!({"command": command})).await;
    let check = json!({"command": ["cat", mark], "after": ["old", slow, "old"]});
    let last = cluster.submit(check).await;
    let why = format!("it waits for {slow} to succeed");
    until_it_waits(&cluster, &last, &why).await;
    cluster.restart("distributor");
    until_it_waits(&cluster, &last, &why).await;
    let queue = cluster.client().queue().await.unwrap();
    let cat = queue.kinds.iter().find(|kind| kind.kind == "cat").unwrap();
    assert_eq!(json!(cat.waiting[0])["reason"], "dependency");
    latch.open();
    assert_eq!(cluster.finished(&last).await.state, FinalState::Succeeded);
}

#[tokio::test]
async fn a_chain_runs_in_order_and_a_failure_is_passed_all_the_way_down() {
    let cluster = Cluster::builder()
        .nodes(2)
        .without("distributor")
        .start()
        .await;
    let log = cluster.path("log");
    for n in 0..300 {
        let command = format!("echo {n} >> {}; [ {n} != 20 ]", log.display());
        let after = Vec::from_iter((n > 0).then(|| format!("c{}", n - 1)));
        cluster
            .submit(json!({"id": format!("c{n}"), "command": command, "after": after}))
            .await;
    }
    cluster.restart("distributor");
    cluster.finished(&"c21".parse().unwrap()).await;
    cluster.restart("distributor");
    let last = cluster.finished(&"c299".parse().unwrap()).await;
    assert_passed_down(&last, "it waited for c298, which failed");
    let ran = std::fs::read_to_string(log).unwrap();
    assert!(ran.lines().eq((0..=20).map(|n| n.to_string())), "{ran}");

    let late = cluster
        .run(json!({"command": "true", "after": ["c0", "c20"]}))
        .await;
    assert_passed_down(&late, "it waited for c20, which failed");
}

#[tokio::test]
async fn an_unknown_id_is_rejected_and_a_cancellation_is_passed_down() {
    let cluster = Cluster::start(0).await;
    for unknown in ["typo", "j1", "j999"] {
        let id = cluster
            .submit(json!({"command": "true", "after": [unknown]}))
            .await;
        let job = cluster.query("job.wait", json!({"id": id})).await;
        assert_eq!(job["state"], "rejected");
        assert!(job["message"].as_str().unwrap().contains(unknown), "{job}");
    }
    cluster
        .submit(json!({"id": "b", "command": "true", "after": ["a"]}))
        .await;
    let a = cluster.submit(json!({"id": "a", "command": "true"})).await;
    let b = cluster
        .submit(json!({"id": "b", "command": "true", "after": ["a"]}))
        .await;
    let late = cluster
        .run(json!({"command": "true", "after": ["a"], "deadline": 0.05}))
        .await;
    assert_eq!(late.reason, Some(FinishReason::Deadline));
    cluster.client().cancel(&a).await.unwrap();
    assert_passed_down(
        &cluster.finished(&b).await,
        "it waited for a, which was cancelled",
    );
}

#[tokio::test]
async fn a_batch_counts_each_job_by_its_latest_run_across_a_restart() {
    let cluster = Cluster::start(1).await;
    let (latch, mark) = (cluster.latch("latch"), cluster.path("mark"));
    let flaky = json!({"batch": "b 1", "command": ["cat", mark]});
    let closing = json!({"command": "true", "after_batch": "b 1"});
    let first = cluster.submit(flaky.clone()).await;
    let good = cluster
        .submit(json!({"batch": "b 1", "command": "true"}))
        .await;
    let why = format!("it waited for the batch b 1, in which {first} failed");
    assert_passed_down(&cluster.run(closing.clone()).await, &why);
    cluster.restart("distributor");
    assert_passed_down(&cluster.run(closing.clone()).await, &why);

    // Resubmitted after the closing job, while that still waits for another.
    let slow = cluster
        .submit(json!({"batch": "b 1", "command": latch.command()}))
        .await;
    let last = cluster.submit(closing).await;
    std::fs::write(mark, "").unwrap();
    let second = cluster.submit(flaky).await;
    cluster.finished(&second).await;
    cluster.restart("distributor");
    until_it_waits(&cluster, &last, "it waits for the batch b 1 to succeed").await;
    latch.open();
    assert_eq!(cluster.finished(&last).await.state, FinalState::Succeeded);
    let listed = cluster.client().batch("b 1").await.unwrap();
    assert!(
        listed
            .into_iter()
            .map(|job| job.id)
            .eq([second, good, slow])
    );

    let typo = cluster
        .run(json!({"command": "true", "after_batch": "b1"}))
        .await;
    assert_passed_down(&typo, "no earlier job is known in the batch b1");
}

#[tokio::test]
async fn a_twin_that_succeeds_does_not_hide_a_failure() {
    let cluster = Cluster::builder()
        .nodes(1)
        .without("n1")
        .flags("n1", &["--max-jobs", "1"])
        .start()
        .await;
    let mark = cluster.path("mark").display().to_string();
    let twin = json!({"batch": "b", "command": format!("[ -e {mark} ] || ! touch {mark}")});
    let first = cluster.submit(twin.clone()).await;
    cluster.submit(twin).await;
    let last = cluster
        .submit(json!({"command": "true", "batch": "b", "after_batch": "b"}))
        .await;
    until_it_waits(&cluster, &last, "it waits for the batch b to succeed").await;
    cluster.restart("n1");
    let why = format!("it waited for the batch b, in which {first} failed");
    assert_passed_down(&cluster.finished(&last).await, &why);
}
