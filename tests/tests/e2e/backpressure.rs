//! Many jobs meet a full submit buffer: `submit` waits while it drains, and fails if it does not.

use plimsoll_protocol::JobId;
use plimsoll_tests::{Cluster, Process, Signal, until};
use serde_json::json;

const WAITING: &str = "waiting for the cluster";

/// There is no node, so that jobs stay queued.
async fn start(buffer: &str, has_distributor: bool) -> Cluster {
    let builder = Cluster::builder().flags("monitor", &["--submit-buffer", buffer]);
    match has_distributor {
        true => builder.start().await,
        false => builder.without("distributor").start().await,
    }
}

/// Submits jobs that each follow the one before. Every other one is small, so it would fit where
/// the one before it was refused.
fn submit_chain(cluster: &Cluster, name: &str, jobs: usize, bytes: usize) -> Process {
    let job = |n: usize| {
        let after = Vec::from_iter(n.checked_sub(1).map(|before| format!("{name}-{before}")));
        let (id, stdin) = (format!("{name}-{n}"), "x".repeat(n % 2 * bytes));
        let job = json!({"id": id, "command": "true", "after": after, "stdin": stdin});
        format!("{job}\n")
    };
    let file = cluster.path(name);
    std::fs::write(&file, String::from_iter((0..jobs).map(job))).unwrap();
    Process::spawn(cluster.command(&["submit", "--file", file.to_str().unwrap()]))
}

/// How many messages the buffer has ever accepted.
async fn accepted(cluster: &Cluster) -> usize {
    let jetstream = async_nats::jetstream::new(cluster.nats().clone());
    let stream = jetstream.get_stream(cluster.namespace().jobs_stream());
    stream.await.unwrap().cached_info().state.last_sequence as usize
}

/// A job that came before the one that it follows would have been rejected.
async fn assert_each_is_queued_once(cluster: &Cluster, jobs: usize) {
    assert_eq!(accepted(cluster).await, jobs);
    let queued = async || cluster.client().status().await.unwrap().queued as usize;
    until("all jobs to be queued", async || queued().await == jobs).await;
}

#[tokio::test]
async fn submit_waits_at_a_full_buffer_and_goes_on_in_order() {
    // Large enough that jobs overlap at first.
    let cluster = start("12MiB", false).await;
    let submit = submit_chain(&cluster, "a", 200, 200_000);
    until("half of the jobs", async || accepted(&cluster).await > 100).await;
    cluster.restart("distributor");
    let ids = submit.wait().await.code(0).stdout;
    assert!(ids.lines().eq((0..200).map(|n| format!("a-{n}"))), "{ids}");
    assert_each_is_queued_once(&cluster, 200).await;
}

#[tokio::test]
async fn a_job_that_was_refused_is_sent_again_before_any_other() {
    let cluster = start("64KiB", false).await;
    let submit = submit_chain(&cluster, "a", 40, 20_000);
    submit.until_it_says(WAITING).await;
    assert_eq!(accepted(&cluster).await, 7);
    cluster.restart("distributor");
    submit.wait().await.code(0);
    assert_each_is_queued_once(&cluster, 40).await;
}

#[tokio::test]
async fn several_submits_share_a_small_buffer() {
    let cluster = start("32KiB", true).await;
    let submits = ["a", "b", "c"].map(|name| submit_chain(&cluster, name, 200, 12_000));
    for submit in submits {
        submit.wait().await.code(0);
    }
    assert_each_is_queued_once(&cluster, 600).await;
}

#[tokio::test]
async fn jobs_without_ids_are_neither_lost_nor_doubled() {
    let cluster = start("4KiB", true).await;
    let submit = ["submit", "--array", "1-1000", "--", "echo", "{}"];
    let ids = cluster.cli(&submit).await.code(0).stdout;
    let expected = (1..=1000).map(|seq| JobId::from_seq(seq).to_string());
    assert!(ids.lines().eq(expected), "{ids}");
    assert_each_is_queued_once(&cluster, 1000).await;
}

#[tokio::test]
async fn submit_fails_if_nothing_drains_and_can_be_interrupted_before() {
    let cluster = start("64KiB", false).await;
    let failed = submit_chain(&cluster, "a", 40, 20_000).wait().await;
    let failed = failed.code(1).says("7 of 40 jobs were submitted; job 8");
    assert_eq!(failed.says("is full").stdout.lines().count(), 7);
    assert_eq!(accepted(&cluster).await, 7);

    let submit = submit_chain(&cluster, "b", 40, 20_000);
    submit.until_it_says(WAITING).await;
    submit.signal(Signal::INT);
    submit.wait().await.code(130).says("interrupted: 1 of 40");
}

#[tokio::test]
async fn a_job_that_is_larger_than_the_buffer_fails() {
    let cluster = start("4KiB", true).await;
    let failed = submit_chain(&cluster, "a", 3, 20_000).wait().await;
    failed.code(1).says("job 2 was the first to fail");
    assert_each_is_queued_once(&cluster, 1).await;
}
