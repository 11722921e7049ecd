//! What a job's message may say, and what becomes of one that is no job.

use plimsoll_protocol::{FinalState, FinishReason, JobChange};
use plimsoll_tests::Cluster;
use serde_json::json;

#[tokio::test]
async fn bad_input_is_rejected_with_its_cause_and_delays_nothing() {
    let cluster = Cluster::start(1).await;
    let oversized = json!({"command": "true", "stdin": "x".repeat(300_000)}).to_string();
    for (message, cause) in [
        (r#"{"command": ["#, "not valid JSON"),
        ("", "JSON object"),
        (r#"{"command": "true", "retries": "two"}"#, "`retries`"),
        (
            r#"{"command": "true", "timout": 5}"#,
            "unknown field `timout`",
        ),
        (r#"{"command": []}"#, "`command` is empty"),
        (r#"{"command": "true", "id": "a.b"}"#, "not a valid job id"),
        (r#"{"command": "true", "id": ">"}"#, "not a valid job id"),
        (&oversized, "256"),
    ] {
        let seq = cluster.submit_bytes(message).await;
        let next = cluster.run(json!({"command": "true"})).await;
        assert_eq!(next.state, FinalState::Succeeded);
        let event = cluster.job_event(cause, |e| e.settles() == Some(seq)).await;
        assert_eq!(event.id.seq(), Some(seq));
        let named = matches!(&event.change, JobChange::Rejected(r) if r.message.contains(cause));
        assert!(named, "no {cause:?} in {event:?}");
        assert_eq!(
            cluster.query("job.get", json!({"id": event.id})).await["state"],
            "rejected"
        );
    }
    let missing = cluster.run(json!({"command": ["no-such-program"]})).await;
    assert_eq!(missing.reason, Some(FinishReason::CannotStart));
    assert!(missing.message.unwrap().contains("no-such-program"));
    let unknown = cluster.query("job.get", json!({"id": "never"})).await;
    assert_eq!(unknown["error"]["code"], "not_found");
}

#[tokio::test]
async fn an_id_is_taken_by_its_first_valid_job() {
    let cluster = Cluster::start(1).await;
    let latch = cluster.latch("latch");
    let job = |command: &str| json!({"id": "once", "command": command});
    let settled = async |job: serde_json::Value| {
        let seq = cluster.submit_bytes(job.to_string()).await;
        let event = cluster.job_event("an ending", |e| e.settles() == Some(seq));
        event.await.event_type()
    };
    assert_eq!(settled(job("")).await, "rejected");
    let id = cluster
        .submit(job(&format!("{}; echo first", latch.command())))
        .await;
    assert_eq!(settled(job("echo second")).await, "duplicate");
    latch.open();
    assert!(cluster.client().wait(&id).await.unwrap().succeeded());
    assert_eq!(settled(job("echo third")).await, "duplicate");
    assert_eq!(cluster.finished(&id).await.stdout.text(), Some("first\n"));
    assert_eq!(latch.runs(), ["once"]);
}

#[tokio::test]
async fn retries_follow_failures_and_meta_is_in_every_event() {
    let cluster = Cluster::start(1).await;
    let meta = json!({"user": [7, "é"]});
    let job =
        |retries| json!({"command": "[ $PLIMSOLL_ATTEMPT = 3 ]", "retries": retries, "meta": meta});
    let enough = cluster.run(job(5)).await;
    assert_eq!((enough.state, enough.attempts), (FinalState::Succeeded, 3));
    let too_few = cluster.run(job(1)).await;
    assert_eq!((too_few.state, too_few.attempts), (FinalState::Failed, 2));
    let events = cluster.job_events().await;
    assert!(
        events
            .iter()
            .all(|event| event.meta.as_ref() == Some(&meta))
    );
    assert_eq!(
        events
            .iter()
            .filter(|e| json!(e)["reason"] == "retry")
            .count(),
        3
    );
}

#[tokio::test]
async fn a_deadline_ends_a_job_that_waits_and_one_that_runs() {
    let cluster = Cluster::start(1).await;
    for requires in [json!({}), json!({"nowhere": "yes"})] {
        let job =
            json!({"command": "sleep 600", "deadline": 1, "retries": 3, "requires": requires});
        let done = cluster.run(job).await;
        assert_eq!(
            (done.state, done.reason),
            (FinalState::TimedOut, Some(FinishReason::Deadline))
        );
    }
}

#[tokio::test]
async fn only_a_nodes_death_counts_against_max_losses() {
    let cluster = Cluster::start(2).await;
    let id = cluster
        .submit(json!({"command": "sleep 600", "max_losses": 0}))
        .await;
    cluster
        .terminate(&cluster.started(&id, 1).await)
        .await
        .code(0);
    cluster.kill(&cluster.started(&id, 2).await);
    let done = cluster.finished(&id).await;
    assert_eq!(
        (done.state, done.reason),
        (FinalState::Failed, Some(FinishReason::LostTooOften))
    );
}

#[tokio::test]
async fn cancelling_ends_a_job_that_waits_or_runs_and_leaves_an_ended_one_alone() {
    let cluster = Cluster::start(1).await;
    let ended = cluster.submit(json!({"command": "true"})).await;
    cluster.finished(&ended).await;
    let running = cluster
        .submit(json!({"command": "sleep 600", "retries": 3}))
        .await;
    cluster.started(&running, 1).await;
    let waiting = cluster
        .submit(json!({"command": "true", "requires": {"a": "b"}}))
        .await;
    for id in [&ended, &running, &waiting] {
        cluster.client().cancel(id).await.unwrap();
    }
    // A cancellation that was confirmed is durable.
    cluster.restart("distributor");
    for id in [&running, &waiting] {
        assert_eq!(cluster.finished(id).await.state, FinalState::Cancelled);
    }
    assert!(cluster.client().job(&ended).await.unwrap().succeeded());
}
