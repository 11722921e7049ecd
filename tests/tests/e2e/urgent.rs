//! Urgent jobs: ordinary ones give way to them, and still keep a share.

use std::cell::Cell;

use futures_util::{StreamExt, future::join_all, stream};
use plimsoll_protocol::{FinalState, JobId, RequeueReason};
use plimsoll_tests::{Cluster, Latch, cpu_seconds_of, is_frozen, until};
use serde_json::{Value, json};

use crate::{
    running::stdout,
    work::{MANY_CPUS, at, job, one_node, requeues, sign, signed, succeeded, warm, with},
};

fn urgent(job: Value) -> Value {
    with(job, json!({"urgent": true}))
}

/// Submits jobs that each keep a CPU busy until the latch opens. Gives the first one's process too.
async fn start_batch(cluster: &Cluster, latch: &Latch, count: usize) -> (Vec<JobId>, u32) {
    let (pids, mut ids) = (cluster.path("pids"), Vec::new());
    let busy = job("batch", &[&sign(&pids), "spin=1", &at(latch)]);
    for _ in 0..count {
        ids.push(
            cluster
                .submit(with(busy.clone(), json!({"needs": {"cpus": 1}})))
                .await,
        );
    }
    latch.reached(1).await;
    (ids, signed(&pids)[0])
}

#[tokio::test]
async fn an_urgent_job_runs_while_a_batch_fills_the_node_and_nothing_restarts() {
    let cluster = one_node(&["--cpus=1"]).await;
    let [end, hold] = ["end", "hold"].map(|name| cluster.latch(name));
    let (mut ids, pid) = start_batch(&cluster, &end, 3).await;
    let fields = json!({"priority": 9, "needs": {"cpus": 1}});
    let first_in_line = cluster.submit(with(job("first", &[]), fields)).await;

    let id = cluster
        .submit(urgent(job("urgent", &["spin=1", &at(&hold)])))
        .await;
    hold.reached(1).await;
    until("the batch to be frozen", async || is_frozen(pid)).await;
    hold.open();
    succeeded(&cluster, &id).await;
    assert_eq!(stdout(&cluster.call(warm(&[], &["say=now"])).await), "now");
    assert_eq!(cluster.changes(&first_in_line).await, []);

    end.open();
    ids.push(first_in_line);
    for id in &ids {
        succeeded(&cluster, id).await;
    }
    assert_eq!(requeues(&cluster).await, []);
}

#[tokio::test]
async fn a_flooded_service_leaves_ordinary_jobs_a_tenth_and_refuses_what_it_cannot_hold() {
    const SECONDS: f64 = 0.02;
    let cluster = one_node(&["--cpus=1"]).await;
    let latch = cluster.latch("latch");
    let (ids, pid) = start_batch(&cluster, &latch, 1).await;
    let call = warm(&[], &[&format!("compute={SECONDS}")]);
    let (answers, is_over) = (Cell::new(0), Cell::new(false));
    let caller = async |_| {
        while !is_over.get() {
            assert_eq!(
                cluster.call(call.clone()).await.state,
                FinalState::Succeeded
            );
            answers.set(answers.get() + 1);
        }
    };
    tokio::join!(join_all((0..8).map(caller)), async {
        until("the flood to tell", async || {
            answers.get() > 10 && is_frozen(pid)
        })
        .await;
        let before = (answers.get(), cpu_seconds_of(pid));
        until("more answers", async || answers.get() >= before.0 + 150).await;
        let service = f64::from(answers.get() - before.0) * SECONDS;
        let ordinary = cpu_seconds_of(pid) - before.1;
        // Other tests take their part of the machine from both, though not quite evenly.
        assert!(
            ordinary / (ordinary + service) > 0.07,
            "{ordinary} s beside {service} s"
        );
        is_over.set(true);
    });

    // Ten times what fits their deadline. A refusal must not wait for the line to move.
    let hasty = with(call, json!({"deadline": 1}));
    let replies = stream::iter(0..500).map(|_| cluster.try_call(hasty.clone()));
    let replies: Vec<_> = replies.buffer_unordered(500).collect().await;
    let is_refused = |reply: &&Value| reply["error"]["busy"] == true;
    assert!(replies.iter().filter(is_refused).count() > 250);
    let first = replies.iter().find(|reply| reply["state"] != "succeeded");
    assert_eq!(first.unwrap()["error"]["code"], "unavailable");
    latch.open();
    assert_eq!(succeeded(&cluster, &ids[0]).await.attempts, 1);
}

#[tokio::test]
async fn urgent_jobs_that_fill_a_node_do_not_shut_out_another_kind() {
    let cluster = one_node(&["--cpus=1"]).await;
    let latch = cluster.latch("latch");
    let whole = |job| urgent(with(job, json!({"needs": {"cpus": 1}})));
    for _ in 0..5 {
        cluster.submit(whole(job("flood", &[&at(&latch)]))).await;
    }
    latch.reached(1).await;
    let other = cluster.run(whole(job("other", &[]))).await;
    assert_eq!(
        (other.state, latch.runs().len()),
        (FinalState::Succeeded, 1)
    );
}

/// Starts a job that claims to need next to nothing, and waits until it is at its latch.
async fn start_modest(cluster: &Cluster, job: Value, latch: &Latch) -> JobId {
    let before = latch.runs().len();
    let id = cluster.submit(with(
        job,
        json!({"needs": {"cpus": 0.01, "memory": "1MiB"}}),
    ));
    let id = id.await;
    latch.reached(before + 1).await;
    id
}

#[tokio::test]
async fn the_youngest_ordinary_job_is_evicted_for_an_urgent_jobs_memory() {
    let cluster = one_node(&[MANY_CPUS, "--memory=256MiB"]).await;
    let end = cluster.latch("end");
    let older = start_modest(&cluster, job("older", &["take=60", &at(&end)]), &end).await;
    let younger = start_modest(&cluster, job("younger", &["take=100", &at(&end)]), &end).await;
    let is_measured = async || cluster.client().nodes().await.unwrap()[0].memory.used.0 > 160 << 20;
    until("both to be measured", is_measured).await;

    let needy = with(
        job("needy", &["take=100"]),
        json!({"needs": {"memory": "110MiB"}}),
    );
    let done = cluster.run(urgent(needy)).await;
    assert_eq!((done.state, done.attempts), (FinalState::Succeeded, 1));
    end.open();
    assert_eq!(succeeded(&cluster, &older).await.attempts, 1);
    assert_eq!(succeeded(&cluster, &younger).await.attempts, 2);
}

#[tokio::test]
async fn in_an_overload_an_ordinary_job_goes_before_a_younger_urgent_one() {
    let cluster = one_node(&[MANY_CPUS, "--memory=256MiB"]).await;
    let [grow, end] = ["grow", "end"].map(|name| cluster.latch(name));
    let steps = [&at(&grow), "take=122", &at(&end)];
    let ordinary = start_modest(&cluster, job("ordinary", &steps), &grow).await;
    let younger = start_modest(&cluster, urgent(job("urgent", &steps)), &grow).await;
    grow.open();
    until("an eviction", async || {
        requeues(&cluster).await == [RequeueReason::Overload]
    })
    .await;
    end.open();
    assert_eq!(succeeded(&cluster, &younger).await.attempts, 1);
    assert_eq!(succeeded(&cluster, &ordinary).await.attempts, 2);
}
