//! When NATS stops doing what it is asked, that is said; and what is deleted is made again.

use async_nats::jetstream::{self, Context, consumer::pull, stream};
use plimsoll_bus::{Bus, Role, Settings, Store};
use plimsoll_protocol::{FinalState, JobId};
use plimsoll_tests::{Cluster, until, until_some};
use serde_json::json;

use crate::{gateway::EXAMPLES, nats_limits::account};

fn jetstream(cluster: &Cluster) -> Context {
    jetstream::new(cluster.nats().clone())
}

async fn until_doctor(cluster: &Cluster, code: i32, text: &str) {
    until(&format!("doctor to say {text:?}"), async || {
        let report = cluster.cli(&["doctor"]).await;
        report.status.code() == Some(code) && report.stdout.contains(text)
    })
    .await;
}

async fn until_taken(cluster: &Cluster) {
    until("the jobs to be in the bucket", async || {
        let stream = jetstream(cluster).get_stream("PLIMSOLL_JOBS").await;
        stream.is_ok_and(|stream| stream.cached_info().state.messages == 0)
    })
    .await;
}

#[tokio::test]
async fn one_write_that_keeps_failing_is_logged_once_and_shows_everywhere_while_others_pass() {
    let cluster = Cluster::start(1).await;
    let web = cluster.add_gateway("gateway", EXAMPLES, &[]).await;
    let limit_events = async |bytes| {
        let stream = jetstream(&cluster).get_stream("PLIMSOLL_JOB_EVENTS").await;
        let mut config = stream.unwrap().cached_info().config.clone();
        config.max_message_size = bytes;
        jetstream(&cluster).update_stream(config).await.unwrap();
    };
    limit_events(2000).await;
    let stuck = cluster.submit(json!({"command": "seq 2000"})).await;
    let trouble = until_some("status to have the trouble", async || {
        cluster.run(json!({"command": "true"})).await;
        cluster.query("status", json!({})).await["troubles"]
            .get(0)
            .cloned()
    });
    assert_eq!(trouble.await["what"], "cannot write to PLIMSOLL_JOB_EVENTS");
    until_doctor(&cluster, 1, "max_msg_size").await;
    web.get("/metrics")
        .await
        .says("plimsoll_troubles{state=\"failing\"} 1");

    limit_events(-1).await;
    assert_eq!(cluster.finished(&stuck).await.state, FinalState::Succeeded);
    until_doctor(&cluster, 0, "NATS does all").await;
    assert_eq!(
        cluster
            .log("distributor")
            .matches("exceeds maximum")
            .count(),
        1
    );
}

#[tokio::test]
async fn a_node_whose_output_cannot_be_stored_says_so_through_the_monitor() {
    let cluster = Cluster::start(1).await;
    let latch = cluster.latch("latch");
    let command = format!("{}; seq 100000", latch.command());
    let id = cluster.submit(json!({"command": command})).await;
    latch.reached(1).await;
    cluster.terminate("distributor").await;
    latch.open();
    until_doctor(&cluster, 1, "node n1, for").await;
    cluster.restart("distributor");
    assert_eq!(cluster.finished(&id).await.state, FinalState::Succeeded);
    until_doctor(&cluster, 0, "NATS does all").await;
}

#[tokio::test]
async fn storage_that_others_have_used_up_is_named_although_nobody_can_lead() {
    let cluster = account("max_file: 40MB").nodes(1).start().await;
    let other = stream::Config {
        name: "other".into(),
        ..Default::default()
    };
    let jetstream = jetstream(&cluster);
    jetstream.create_stream(other).await.unwrap();
    let fill = async |bytes| {
        jetstream
            .publish("other", vec![0; bytes].into())
            .await
            .unwrap()
            .await
    };
    for bytes in [1 << 19, 1 << 12, 0] {
        while fill(bytes).await.is_ok() {}
    }
    until_doctor(&cluster, 1, "cannot write to KV_PLIMSOLL_STATE").await;
    cluster
        .process("distributor")
        .until_it_says("max_file")
        .await;
    until("status to name the cause", async || {
        let reply = cluster
            .nats()
            .request("plimsoll.api.status", "".into())
            .await;
        reply.is_ok_and(|reply| String::from_utf8_lossy(&reply.payload).contains("max_file"))
    })
    .await;

    jetstream.delete_stream("other").await.unwrap();
    assert_eq!(
        cluster.run(json!({"command": "true"})).await.exit_code,
        Some(0)
    );
}

#[tokio::test]
async fn a_full_disk_is_named_and_work_goes_on_once_nats_is_back() {
    let cluster = Cluster::start(1).await;
    // The next blocks of the state bucket are a device that is always full.
    let blocks = cluster.path("nats/jetstream/$G/streams/KV_PLIMSOLL_STATE/msgs");
    let devices: Vec<_> = (2..6).map(|n| blocks.join(format!("{n}.blk"))).collect();
    for path in &devices {
        std::os::unix::fs::symlink("/dev/full", path).unwrap();
    }
    until("the first block to be full", async || {
        let filler = vec![b' '; 1 << 19].into();
        let _ = cluster
            .nats()
            .request("$KV.PLIMSOLL_STATE.filler", filler)
            .await;
        cluster.log("nats").contains("no space left")
    })
    .await;
    until_doctor(&cluster, 1, "disk").await;
    cluster.process("distributor").until_it_says("disk").await;

    cluster.kill("nats");
    devices
        .iter()
        .for_each(|path| drop(std::fs::remove_file(path)));
    cluster.restart("nats");
    let job = json!({"id": "after", "command": "true"});
    assert_eq!(cluster.run(job).await.exit_code, Some(0));
}

#[tokio::test]
async fn a_consumer_that_is_deleted_comes_back_and_one_that_takes_its_place_is_named() {
    let cluster = Cluster::start(1).await;
    let stream = jetstream(&cluster)
        .get_stream("PLIMSOLL_JOBS")
        .await
        .unwrap();
    let delete_ours = async || {
        use futures_util::TryStreamExt;
        let names: Vec<_> = stream.consumer_names().try_collect().await.unwrap();
        for name in names {
            let _ = stream.delete_consumer(&name).await;
        }
    };
    cluster.run(json!({"command": "true"})).await;
    delete_ours().await;
    cluster.run(json!({"command": "true"})).await;

    let rival = pull::Config {
        durable_name: Some("rival".into()),
        ..Default::default()
    };
    until("a rival to take the stream", async || {
        delete_ours().await;
        stream.create_consumer(rival.clone()).await.is_ok()
    })
    .await;
    let stuck = cluster.submit(json!({"command": "true"})).await;
    until_doctor(&cluster, 1, "delete the other consumer").await;
    let report = cluster.cli(&["doctor", "flow"]).await.code(1).stdout;
    assert!(report.contains("none is being taken"), "{report}");
    stream.delete_consumer("rival").await.unwrap();
    assert_eq!(cluster.finished(&stuck).await.exit_code, Some(0));
}

#[tokio::test]
async fn doctor_warns_of_a_full_queue() {
    let cluster = Cluster::builder()
        .flags("distributor", &["--max-queued", "2"])
        .start()
        .await;
    for _ in 0..5 {
        cluster.submit(json!({"command": "true"})).await;
    }
    until_doctor(&cluster, 0, "the queue is full").await;
}

/// One job runs and ten wait, under a cap, when the stores go.
async fn no_job_is_lost_with(stores: &[Store]) {
    let cluster = Cluster::start(1).await;
    cluster.cli(&["cap", "k", "1"]).await.code(0);
    let latch = cluster.latch("latch");
    let mut ids: Vec<JobId> = Vec::new();
    for _ in 0..11 {
        ids.push(
            cluster
                .submit(json!({"command": latch.command(), "kind": "k"}))
                .await,
        );
    }
    latch.reached(1).await;
    until_taken(&cluster).await;
    // Several go at once, as the leader sees it. Were its term to end between two of them, the
    // second might go while no distributor is active.
    if stores.len() > 1 {
        cluster.suspend("distributor");
    }
    for store in stores {
        let name = store.stream(&cluster.namespace());
        jetstream(&cluster).delete_stream(name).await.unwrap();
    }
    cluster.resume("distributor");
    until("the next term", async || {
        cluster.log("distributor").matches("recovered").count() > 1
    })
    .await;
    for store in stores {
        let name = store.stream(&cluster.namespace());
        until_doctor(&cluster, 0, &format!("{name} was missing")).await;
    }
    assert!(cluster.cli(&["cap"]).await.code(0).stdout.contains('k'));
    latch.open();
    for id in &ids {
        let done = cluster.finished(id).await;
        assert_eq!((done.state, done.attempts), (FinalState::Succeeded, 1));
    }
    assert_eq!(latch.runs().len(), ids.len());
}

#[tokio::test]
async fn a_store_that_nats_dates_anew_is_not_taken_for_a_new_one() {
    let cluster = Cluster::start(0).await;
    let bus = Bus::connect(
        &Settings::new(cluster.url(), cluster.namespace()),
        Role::Service,
    )
    .await
    .unwrap();
    let is_replaced = async || {
        until_some("an answer", async || {
            bus.is_replaced(Store::Logs).await.ok()
        })
        .await
    };
    let logs = async || {
        until_some("the stream", async || {
            jetstream(&cluster).get_stream("PLIMSOLL_LOGS").await.ok()
        })
        .await
    };
    assert!(!is_replaced().await);
    // An update stores the time of the last restart as that of the stream's creation.
    for age in [1, 2] {
        let mut config = logs().await.cached_info().config.clone();
        config.max_age *= age;
        jetstream(&cluster).update_stream(config).await.unwrap();
        cluster.restart("nats");
        assert!(!is_replaced().await);
    }
    logs().await;
    jetstream(&cluster)
        .delete_stream("PLIMSOLL_LOGS")
        .await
        .unwrap();
    logs().await;
    assert!(is_replaced().await);
}

#[tokio::test]
async fn the_queue_bucket_is_deleted() {
    no_job_is_lost_with(&[Store::Queue]).await;
}

#[tokio::test]
async fn the_event_stream_is_deleted() {
    no_job_is_lost_with(&[Store::JobEvents]).await;
}

#[tokio::test]
async fn every_store_is_deleted() {
    no_job_is_lost_with(&Store::ALL).await;
}

#[tokio::test]
async fn a_batch_keeps_its_failure_when_the_logs_are_deleted() {
    let cluster = Cluster::start(1).await;
    let submit = ["submit", "--wait", "--batch", "b", "false"];
    cluster.cli(&submit).await.code(1);
    let name = Store::Batches.stream(&cluster.namespace());
    until("the batch's log", async || {
        let stream = jetstream(&cluster).get_stream(&name).await.unwrap();
        stream.cached_info().state.messages > 0
    })
    .await;
    jetstream(&cluster).delete_stream(&name).await.unwrap();
    until("the next term", async || {
        cluster.log("distributor").matches("recovered").count() > 1
    })
    .await;
    let dependant = json!({"command": "true", "after_batch": "b"});
    let id = cluster.submit(dependant).await;
    assert_ne!(cluster.finished(&id).await.state, FinalState::Succeeded);
    let waited = cluster.cli(&["wait", "--batch", "b"]).await;
    waited.code(1).says("j1 failed");
}

#[tokio::test]
async fn a_job_that_ends_just_after_the_bucket_was_replaced_keeps_its_result() {
    let cluster = Cluster::start(1).await;
    let latch = cluster.latch("latch");
    let id = cluster.submit(json!({"command": latch.command()})).await;
    latch.reached(1).await;
    let bucket = jetstream(&cluster)
        .get_stream("KV_PLIMSOLL_QUEUE")
        .await
        .unwrap();
    let config = bucket.cached_info().config.clone();
    jetstream(&cluster)
        .delete_stream(&config.name)
        .await
        .unwrap();
    jetstream(&cluster)
        .get_or_create_stream(config)
        .await
        .unwrap();
    latch.open();
    assert_eq!(cluster.finished(&id).await.state, FinalState::Succeeded);
    assert_eq!(latch.runs().len(), 1);
}
