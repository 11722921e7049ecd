//! The queries that list, count, cap and cancel many jobs.

use plimsoll_protocol::{Command, FinalState, JobId, JobSpec};
use plimsoll_tests::{Cluster, until};
use serde_json::{Value, json};

/// The ids on every page.
async fn list(cluster: &Cluster, mut request: Value) -> Vec<String> {
    let mut ids = Vec::new();
    loop {
        let mut page = cluster.query("jobs.list", request.clone()).await;
        let jobs = page["jobs"].as_array().unwrap();
        assert!(jobs.len() <= 100 && jobs.iter().all(|job| job.get("stdout").is_none()));
        ids.extend(
            jobs.iter()
                .map(|job| job["id"].as_str().unwrap().to_owned()),
        );
        request["cursor"] = page["cursor"].take();
        if request["cursor"].is_null() {
            return ids;
        }
    }
}

fn ids(seqs: impl Iterator<Item = u64>) -> Vec<String> {
    seqs.map(|seq| format!("j{seq}")).collect()
}

#[tokio::test]
async fn lists_page_through_waiting_and_finished_jobs_and_cancel_takes_a_batch_or_a_kind() {
    let cluster = Cluster::start(0).await;
    let client = cluster.client();
    let mut submissions = client.submit_all((1..=2400).map(|n| {
        let mut job = JobSpec::new(Command::argv([["even", "odd"][n % 2], &n.to_string()]));
        job.batch = (n > 250).then(|| "big".into());
        job
    }));
    for seq in 1..=2400 {
        assert_eq!(submissions.next().await.unwrap().unwrap().seq(), Some(seq));
    }
    assert_eq!(client.cancel_batch("big").await.unwrap(), 2150);
    let reply = cluster.query("job.cancel", json!({"kind": "odd"})).await;
    assert_eq!(reply, json!({"count": 125}));
    until("the outcomes", async || {
        client.status().await.unwrap().queued == 125
    })
    .await;
    assert_eq!(client.counters().await.unwrap().finished.cancelled, 2275);

    cluster.restart("distributor");
    let queued = list(&cluster, json!({"state": "queued"})).await;
    assert_eq!(queued, ids((2..=250).rev().step_by(2)));
    assert_eq!(
        list(&cluster, json!({"batch": "big"})).await,
        ids(251..=2400)
    );
    let even = list(&cluster, json!({"kind": "even"})).await;
    assert_eq!(even, ids((2..=2400).rev().step_by(2)));
    assert!(list(&cluster, json!({"state": "failed"})).await.is_empty());
    let page = cluster
        .query("jobs.list", json!({"state": "queued", "limit": 1}))
        .await;
    assert_eq!(page["jobs"][0]["command"], "even 250");

    let queue = cluster.query("queue", json!({})).await;
    let group = &queue["kinds"][0]["waiting"][0];
    assert_eq!(
        (&group["reason"], &group["jobs"]),
        (&json!("no_nodes"), &json!(125))
    );
    for (query, request) in [
        ("jobs.list", json!({"state": "done"})),
        ("jobs.list", json!({"cursor": "x"})),
        ("job.cancel", json!({"kind": "even", "batch": "big"})),
        ("job.cancel", json!({})),
    ] {
        assert_eq!(
            cluster.query(query, request).await["error"]["code"],
            "bad_request"
        );
    }
}

#[tokio::test]
async fn a_cap_applies_across_nodes_and_a_restart_and_stops_no_other_kind() {
    let cluster = Cluster::start(2).await;
    let (client, latch, lock) = (
        cluster.client(),
        cluster.latch("latch"),
        cluster.path("lock"),
    );
    client.cap_kind("db", Some(1)).await.unwrap();
    let (lock, wait) = (lock.display(), latch.command());
    let command = format!("mkdir {lock} || exit 1; {wait}; rmdir {lock}");
    let mut jobs = Vec::new();
    for n in 0..20 {
        jobs.push(
            cluster
                .submit(json!({"kind": "db", "command": command, "size": n % 3}))
                .await,
        );
    }
    cluster.started(&jobs[0], 1).await;
    cluster.restart("distributor");
    assert_eq!(
        cluster.run(json!({"command": "true"})).await.state,
        FinalState::Succeeded
    );
    let db = client.queue().await.unwrap().kinds.remove(0);
    assert_eq!((db.running, db.queued, db.max_running), (1, 19, Some(1)));
    assert_eq!(json!(db.waiting[0])["reason"], "capped");
    latch.open();
    for id in &jobs {
        assert_eq!(cluster.finished(id).await.state, FinalState::Succeeded);
    }

    client.cap_kind("db", Some(0)).await.unwrap();
    let capped = cluster
        .submit(json!({"kind": "db", "command": "true"}))
        .await;
    let job = cluster.query("job.get", json!({"id": capped})).await;
    assert!(
        job["waiting"].as_str().unwrap().contains("cap of 0"),
        "{job}"
    );
    client.cap_kind("db", None).await.unwrap();
    cluster.finished(&capped).await;
}

#[tokio::test]
async fn a_job_tells_its_attempts_and_the_counters_add_up() {
    let cluster = Cluster::start(1).await;
    let id: JobId = cluster
        .submit(json!({"command": "[ $PLIMSOLL_ATTEMPT = 3 ]", "retries": 5}))
        .await;
    cluster.finished(&id).await;
    let history = cluster
        .client()
        .job_with_history(&id)
        .await
        .unwrap()
        .history;
    let ends: Vec<_> = history.iter().map(|at| (at.attempt, at.requeued)).collect();
    assert_eq!(json!(ends), json!([[1, "retry"], [2, "retry"], [3, null]]));
    assert!(
        history
            .iter()
            .all(|at| at.started.is_some() && at.started <= at.ended)
    );

    let counters = cluster.client().counters().await.unwrap();
    assert!(counters.placements >= 3);
    assert_eq!(
        (counters.finished.succeeded, counters.finished.failed),
        (1, 0)
    );
    let waits = counters.waiting_seconds;
    assert_eq!((waits.count, waits.buckets.last().unwrap().count), (1, 1));
}

#[tokio::test]
async fn a_drain_or_cap_that_was_lifted_stays_so_when_nats_crashes() {
    let cluster = Cluster::start(1).await;
    let set_and_lift = async || {
        for number in 1..4 {
            cluster.query("node.drain", json!({"node": "n1"})).await;
            cluster.client().cap_kind("k", Some(number)).await.unwrap();
        }
        let typo = cluster.query("kinds.cap", json!({"kind": "k", "max": 5}));
        assert_eq!(typo.await["error"]["code"], "bad_request");
        cluster.cli(&["drain", "n1", "--undo"]).await.code(0);
        cluster.client().cap_kind("k", None).await.unwrap();
    };
    // A clean stop leaves an index behind, which the crash then outdates.
    set_and_lift().await;
    cluster.terminate("nats").await;
    cluster.restart("nats");
    set_and_lift().await;
    cluster.restart("nats");
    cluster.restart("distributor");
    let done = cluster.run(json!({"command": "true", "kind": "k"})).await;
    assert_eq!(done.state, FinalState::Succeeded);
    let kinds = cluster.client().kinds().await.unwrap();
    assert!(kinds.iter().all(|kind| kind.max_running.is_none()));
}
