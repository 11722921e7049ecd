//! Placing by what was learned: a careful start, `size`, `needs`, and no job left waiting for ever.

use plimsoll_protocol::{JobChange, JobId};
use plimsoll_tests::{Cluster, until, until_some};
use serde_json::{Value, json};

use crate::work::{MANY_CPUS, at, job, succeeded};

async fn kind(cluster: &Cluster, name: &str) -> Option<Value> {
    let listed = cluster.cli(&["kinds", "--json"]).await.code(0).json();
    let mut kinds = listed["kinds"].as_array().unwrap().iter();
    kinds.find(|kind| kind["kind"] == name).cloned()
}

async fn waits_because(cluster: &Cluster, id: &JobId, reason: &str) {
    until(reason, async || {
        let job = cluster.query("job.get", json!({"id": id})).await;
        job["waiting"].as_str().is_some_and(|w| w.contains(reason))
    })
    .await;
}

#[tokio::test]
async fn a_node_that_joins_is_not_flooded_with_jobs_that_allocate_late() {
    let cluster = Cluster::builder().nodes(1).without("n1").start().await;
    for _ in 0..200 {
        let late = job("late", &["sleep=2", "take=200", "sleep=0.5"]);
        cluster.submit(late).await;
    }
    cluster.restart("n1");
    let events = until_some("eight jobs to finish", async || {
        let events = cluster.job_events().await;
        let finished = events.iter().filter(|e| e.event_type() == "finished");
        (finished.count() >= 8).then_some(events)
    })
    .await;
    let mut running = 0;
    for event in events {
        match event.change {
            JobChange::Started(_) => running += 1,
            JobChange::Finished(_) => running -= 1,
            other => panic!("{other:?}"),
        }
        // Four fit. A `started` can be stored just ahead of the `finished` that made room for it.
        assert!(running <= 8, "{running} jobs at once");
    }
}

async fn run_jobs_that_vary_fifty_fold(give_size: bool) -> Value {
    let flags = [MANY_CPUS, "--memory=160MiB"];
    let cluster = Cluster::builder()
        .nodes(1)
        .flags("n1", &flags)
        .start()
        .await;
    let mut ids = Vec::new();
    for mebibytes in [2, 100, 6, 2, 40, 4, 100, 14].repeat(3) {
        let mut job = job("varied", &[&format!("take={mebibytes}"), "sleep=0.3"]);
        if give_size {
            job["size"] = json!(mebibytes * 1000);
        }
        ids.push(cluster.submit(job).await);
    }
    for id in &ids {
        succeeded(&cluster, id).await;
    }
    kind(&cluster, "varied").await.unwrap()
}

#[tokio::test]
async fn jobs_whose_memory_varies_fifty_fold_all_finish() {
    let learned = run_jobs_that_vary_fifty_fold(false).await;
    assert_eq!(learned["follows_size"], false);
}

#[tokio::test]
async fn estimates_follow_the_size_that_jobs_give() {
    let learned = run_jobs_that_vary_fifty_fold(true).await;
    assert_eq!(learned["follows_size"], true);
}

#[tokio::test]
async fn a_job_that_needs_a_whole_node_runs_among_an_endless_stream_of_small_ones() {
    let cluster = Cluster::builder().nodes(1).flags("n1", &[MANY_CPUS]);
    let cluster = cluster.start().await;
    let keep_the_queue_full = async || {
        while cluster.client().status().await.unwrap().queued < 30 {
            let mut small = job("small", &[&format!("sleep=0.{}", fastrand::u8(2..9))]);
            small["needs"] = json!({"memory": "100MiB"});
            cluster.submit(small).await;
        }
    };
    keep_the_queue_full().await;
    let mut whole = job("whole", &[]);
    whole["needs"] = json!({"memory": "1GiB"});
    let whole = cluster.submit(whole).await;
    until("the large job to run", async || {
        keep_the_queue_full().await;
        cluster.query("job.get", json!({"id": whole})).await["state"] == "succeeded"
    })
    .await;
}

#[tokio::test]
async fn needs_are_a_floor_and_a_job_says_why_it_waits() {
    let cluster = Cluster::builder().nodes(1).flags("n1", &[MANY_CPUS]);
    let cluster = cluster.start().await;
    let latch = cluster.latch("latch");
    let needing = async |memory: &str| {
        let mut job = job("modest", &[&at(&latch)]);
        job["needs"] = json!({"memory": memory});
        cluster.submit(job).await
    };
    needing("600MiB").await;
    latch.reached(1).await;
    let (second, huge) = (needing("600MiB").await, needing("2GiB").await);
    waits_because(&cluster, &second, "1 is short of memory").await;
    waits_because(&cluster, &huge, "no node is large enough").await;

    latch.open();
    succeeded(&cluster, &second).await;
    cluster.add_node("large", &["--memory=2GiB"]).await;
    assert_eq!(cluster.started(&huge, 1).await, "large");
}

#[tokio::test]
async fn what_was_learned_outlasts_a_distributor_until_it_is_forgotten() {
    let cluster = Cluster::start(1).await;
    for name in ["kept", "dropped"] {
        cluster.run(job(name, &["take=50", "sleep=0.2"])).await;
    }
    let learned = kind(&cluster, "kept").await.unwrap();
    assert_eq!(learned["finished"], 1);
    let mebibytes = learned["memory"].as_u64().unwrap() >> 20;
    assert!((50..60).contains(&mebibytes), "{learned}");
    assert!(kind(&cluster, "dropped").await.is_some());
    cluster.cli(&["kinds", "--forget", "dropped"]).await.code(0);

    cluster.terminate("distributor").await;
    cluster.restart("distributor");
    cluster.query("status", json!({})).await;
    assert_eq!(kind(&cluster, "kept").await, Some(learned));
    assert_eq!(kind(&cluster, "dropped").await, None);
}
