//! A standby distributor takes over, and the leader that it replaced can do no harm.

use plimsoll_bus::{Bus, Guard, Role, Settings};
use plimsoll_protocol::{FinalState, JobChange, JobId};
use plimsoll_tests::{Cluster, Latch, until};
use serde_json::json;

/// Two jobs that run, one of them exclusive, and a standby.
async fn start() -> (Cluster, Latch, Vec<JobId>) {
    let cluster = Cluster::start(2).await;
    let latch = cluster.latch("latch");
    let mut ids = Vec::new();
    for exclusive in [false, true] {
        let job = json!({"command": latch.command(), "exclusive": exclusive});
        ids.push(cluster.submit(job).await);
    }
    cluster.add("standby", &["distributor"]);
    let standby = cluster.process("standby");
    standby.until_it_says("standing by").await;
    latch.reached(2).await;
    (cluster, latch, ids)
}

async fn until_it_leads(cluster: &Cluster, part: &str) {
    let ending = format!("-{}", cluster.process(part).pid());
    until(&format!("{part} to lead"), async || {
        let status = cluster.query("status", json!({})).await;
        status["leader"].as_str().unwrap().ends_with(&ending)
    })
    .await;
}

async fn assert_each_ran_once(cluster: &Cluster, latch: &Latch, ids: &[JobId]) {
    latch.open();
    for id in ids {
        let finished = cluster.finished(id).await;
        let outcome = (finished.state, finished.attempts);
        assert_eq!(outcome, (FinalState::Succeeded, 1), "{id}");
    }
    let events = cluster.job_events().await.into_iter();
    let others = events.filter(|event| !matches!(event.change, JobChange::Started(_)));
    assert_eq!((others.count(), latch.runs().len()), (ids.len(), ids.len()));
}

#[tokio::test]
async fn a_standby_adopts_the_running_jobs_and_places_new_ones() {
    let (cluster, latch, mut ids) = start().await;
    cluster.kill("distributor");
    ids.push(cluster.submit(json!({"command": latch.command()})).await);
    until_it_leads(&cluster, "standby").await;
    latch.reached(3).await;
    assert_each_ran_once(&cluster, &latch, &ids).await;
}

/// It wakes with submits in its socket that its successor has long since run.
#[tokio::test]
async fn a_leader_that_was_suspended_wakes_harmlessly_and_can_lead_again() {
    let (cluster, latch, mut ids) = start().await;
    let job = json!({"command": latch.command()});
    for (sleeper, successor) in [("distributor", "standby"), ("standby", "distributor")] {
        let stand_bys = || cluster.log(sleeper).matches("standing by").count();
        let before = stand_bys();
        cluster.suspend(sleeper);
        for _ in 0..10 {
            ids.push(cluster.submit(job.clone()).await);
        }
        until_it_leads(&cluster, successor).await;
        if sleeper == "standby" {
            assert_each_ran_once(&cluster, &latch, &ids).await;
        }
        cluster.resume(sleeper);
        for _ in 0..10 {
            ids.push(cluster.submit(job.clone()).await);
        }
        until("the sleeper to stand by", async || stand_bys() > before).await;
    }
    assert_each_ran_once(&cluster, &latch, &ids).await;
}

#[tokio::test]
async fn an_exclusive_job_on_a_silent_node_restarts_only_once_it_is_dead() {
    let cluster = Cluster::builder().nodes(2);
    let cluster = cluster.flags("distributor", &["--exclusive-lease", "8s"]);
    let cluster = cluster.start().await;
    // The kernel keeps the lock for as long as the first attempt has a process.
    let command = format!(
        "exec 9>>{}; flock -n 9 || exit 1; echo >&9; [ $PLIMSOLL_ATTEMPT != 1 ] || sleep 600",
        cluster.path("lock").display()
    );
    let job = json!({"command": command, "exclusive": true});
    let id = cluster.submit(job).await;
    let node = cluster.started(&id, 1).await;
    let is_locked = async || std::fs::metadata(cluster.path("lock")).is_ok_and(|m| m.len() > 0);
    until("the first attempt to take its lock", is_locked).await;
    cluster.suspend(&node);
    // The successor knows nothing of when the lease was last granted.
    cluster.restart("distributor");
    let finished = cluster.finished(&id).await;
    let outcome = (finished.state, finished.attempts);
    assert_eq!(outcome, (FinalState::Succeeded, 2));
}

/// A `rejected` or `duplicate` whose first try lands after its second must not be stored twice.
#[tokio::test]
async fn the_stream_keeps_one_of_two_events_with_the_same_id() {
    let cluster = Cluster::start(0).await;
    let connect = Settings::new(cluster.url(), cluster.namespace());
    let bus = Bus::connect(&connect, Role::Service).await.unwrap();
    let subject = cluster
        .namespace()
        .job_event(&"twin".parse().unwrap(), "duplicate");
    let write = async |id: &str| {
        let guard = Some(Guard::Once(id.into()));
        bus.write_guarded(subject.clone(), "{}".into(), guard)
            .await
            .unwrap()
    };
    let stored = [
        write("twin.7").await,
        write("twin.8").await,
        write("twin.7").await,
    ];
    assert_eq!(stored, [1, 2, 1]);
}
