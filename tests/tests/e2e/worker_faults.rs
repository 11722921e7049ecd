//! A worker that misbehaves fails at most its own job, with a message that names the cause.

use plimsoll_protocol::{FinalState, FinishReason, RequeueReason};
use plimsoll_tests::{is_alive, until};
use serde_json::json;

use crate::{
    files::assert_failed,
    running::stdout,
    work::{MANY_CPUS, at, one_node, requeues, sign, signed, succeeded, warm, with},
};

#[tokio::test]
async fn a_worker_that_breaks_the_protocol_is_killed_and_its_neighbour_goes_on() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let latch = cluster.latch("latch");
    let neighbour = with(
        warm(&[], &[&at(&latch), "say=mine"]),
        json!({"id": "neighbour"}),
    );
    let neighbour = cluster.submit(neighbour).await;
    latch.reached(1).await;
    for (n, (step, cause)) in [
        ("send=some junk", "some junk"),
        (
            r#"send={"id": "neighbour", "stdout": "not mine"}"#,
            "neighbour",
        ),
        (r#"send={"ready": true}"#, "ready"),
        ("code=256", "256"),
        ("endless", "8.0 MiB"),
        ("hang_up", "descriptor 4"),
        ("exit=7", "7"),
        ("exit=0", "exit"),
        ("sh=kill -9 $PPID", "signal"),
    ]
    .into_iter()
    .enumerate()
    {
        let pids = cluster.path(format!("pids-{n}"));
        let done = cluster.run(warm(&[], &[&sign(&pids), "sh=echo last words", step]));
        let done = done.await;
        assert_failed(&done, FinishReason::WorkerFailed, cause);
        assert_eq!(
            (done.attempts, done.stderr.text()),
            (1, Some("last words\n"))
        );
        until("the worker to go", async || !is_alive(signed(&pids)[0])).await;
        assert_eq!(stdout(&cluster.run(warm(&[], &["say=next"])).await), "next");
    }
    latch.open();
    let done = succeeded(&cluster, &neighbour).await;
    assert_eq!((stdout(&done), done.attempts), ("mine", 1));
}

#[tokio::test]
async fn a_job_whose_worker_crashes_has_its_retries() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let once = format!(
        "sh=! mkdir {} || kill -9 $PPID",
        cluster.path("once").display()
    );
    let done = cluster.run(with(warm(&[], &[&once, "say=ok"]), json!({"retries": 1})));
    assert_eq!(stdout(&done.await), "ok");
    assert_eq!(requeues(&cluster).await, [RequeueReason::Retry]);
}

#[tokio::test]
async fn a_reply_stands_and_costs_the_next_job_nothing_whatever_follows_it() {
    let cluster = one_node(&[MANY_CPUS, "--max-jobs=2"]).await;
    let mut ids = Vec::new();
    // Some misbehave at once, and some once the next job is on its way.
    for after in [
        &["reply", "exit=0"][..],
        &["reply", "sleep=0.02", "exit=1"],
        &["reply", "say=again"],
        &["reply", "sleep=0.02", "say=again"],
    ] {
        for _ in 0..10 {
            let say = format!("say={}", ids.len());
            let job = warm(&[], &[&[&*say], after].concat());
            ids.push(cluster.submit(with(job, json!({"max_losses": 0}))).await);
        }
    }
    for (n, id) in ids.iter().enumerate() {
        assert_eq!(stdout(&cluster.finished(id).await), n.to_string());
    }
    for reason in requeues(&cluster).await {
        assert_eq!(reason, RequeueReason::WorkerLeft);
    }
}

#[tokio::test]
async fn a_worker_that_does_not_get_ready_fails_its_job_with_what_it_printed() {
    let cluster = one_node(&[MANY_CPUS]).await;
    for (command, cause) in [
        (json!("echo no model here >&2; exit 3"), "no model here"),
        (json!("echo hello >&4; sleep 600"), "hello"),
        (json!(["no-such-program"]), "no-such-program"),
    ] {
        let done = cluster.run(json!({"command": command, "warm": true})).await;
        assert_failed(&done, FinishReason::CannotStart, cause);
    }
}

#[tokio::test]
async fn a_worker_that_cannot_start_is_not_tried_for_each_job_and_may_be_mended() {
    const JOBS: usize = 100;
    let cluster = one_node(&[]).await;
    let (pids, model) = (cluster.path("pids"), cluster.path("model"));
    let job = warm(&[&sign(&pids), &format!("sh=cat {}", model.display())], &[]);
    let mut ids = Vec::new();
    for _ in 0..JOBS {
        ids.push(cluster.submit(job.clone()).await);
    }
    for id in &ids {
        assert_failed(
            &cluster.finished(id).await,
            FinishReason::CannotStart,
            "before it was ready",
        );
    }
    assert!(signed(&pids).len() < JOBS / 4, "{:?}", signed(&pids));

    std::fs::write(&model, "").unwrap();
    let succeeds = async || cluster.run(job.clone()).await.state == FinalState::Succeeded;
    until("a new try", succeeds).await;
}

#[tokio::test]
async fn what_a_worker_answers_as_it_is_stopped_is_no_success() {
    let cluster = one_node(&[MANY_CPUS]).await;
    for (id, answer) in [
        ("partial", r#"trap 'echo "$REPLY" >&4; exit' TERM"#),
        ("unended", r#"read -r _ <&3; printf %s "$REPLY" >&4"#),
    ] {
        let command = format!(r#"echo '{{"ready": true}}' >&4; {answer}; sleep 600 & wait"#);
        let env = json!({"REPLY": json!({"id": id, "stdout": "half"}).to_string()});
        let job = json!({"id": id, "command": command, "env": env, "warm": true, "timeout": 1});
        let done = cluster.run(job).await;
        assert_eq!((done.state, done.stdout.bytes), (FinalState::TimedOut, 0));
    }
}

#[tokio::test]
async fn a_job_can_be_cancelled_while_its_worker_never_gets_ready() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let latch = cluster.latch("latch");
    let stuck = warm(&[&at(&latch)], &[]);
    let id = cluster.submit(stuck.clone()).await;
    latch.reached(1).await;
    let late = cluster.run(with(stuck, json!({"deadline": 0.3}))).await;
    assert_eq!(late.reason, Some(FinishReason::Deadline));
    assert_eq!(
        stdout(&cluster.run(warm(&[], &["say=other"])).await),
        "other"
    );
    cluster.client().cancel(&id).await.unwrap();
    assert_eq!(cluster.finished(&id).await.state, FinalState::Cancelled);
}
