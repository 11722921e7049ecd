//! Junk on every subject that a service reads harms no service.

use async_nats::HeaderMap;
use plimsoll_protocol::FinalState;
use plimsoll_tests::{Cluster, until_some};
use serde_json::json;

const SUBJECTS: &str = "jobs.submit monitor.roster \
    nodes.n1.heartbeat nodes.n1.load nodes.n1.reports nodes.n1.orders nodes.n1.refusal nodes.n1.depot nodes.no/name.depot logs.1.1.stdout.0 \
    api.queue api.counters api.kinds.cap \
    nodes.no/name.heartbeat nodes.no/name.load nodes.no/name.reports nodes.stranger.reports \
    api.nodes api.status api.job.get api.job.wait api.job.logs api.job.cancel api.jobs.list \
    api.node.drain api.kinds api.kinds.forget api.unheard.of \
    events.node.n1.left events.node.n2.joined events.node.short events.job.a.finished";
const KEYS: &str = "QUEUE.epoch QUEUE.word QUEUE.0.x QUEUE.9.36864 QUEUE.1.2.3 \
    STATE.word STATE.cap.0 STATE.kind.0 STATE.drain.n1 STATE.drain.no/name";
const OBJECTS: [&str; 2] = ["$O.PLIMSOLL_FILES.M.YQ==", "$O.PLIMSOLL_FILES.C.a"];

fn junk() -> Vec<Vec<u8>> {
    let texts = [
        "",
        "{",
        "null",
        "[]",
        "1e999",
        r#"{"v": 1}"#,
        "{\"v\": 1, \"attempt\": [1, 1], \"errand\": {\"log\": {\"stream\": \"stdout\", \
         \"offset\": 18446744073709551615, \"after\": 18446744073709551615}}}\nx",
        r#"{"v": 2, "type": "left", "id": "..", "node": "*", "timeout": 1e300, "limit": -1}"#,
        r#"{"id": "j18446744073709551615", "timeout": 0, "offset": 18446744073709551615}"#,
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let noise = (0..4096).map(|_| random.u8(..)).collect();
    let texts = texts.into_iter().map(Vec::from);
    texts.chain([noise, vec![b'['; 200_000]]).collect()
}

/// A job runs on `n1` throughout `abuse`, and no part needs a restart.
async fn survives(abuse: impl AsyncFnOnce(&Cluster)) {
    let cluster = Cluster::builder().nodes(1);
    let cluster = cluster.flags("n1", &["--label", "sane=yes"]).start().await;
    let latch = cluster.latch("latch");
    let job = json!({"command": latch.command(), "requires": {"sane": "yes"}});
    let running = cluster.submit(job.clone()).await;
    latch.reached(1).await;

    abuse(&cluster).await;
    latch.open();
    // Not from the stream, which now has junk.
    let succeeds = async |id| {
        let request = json!({"id": id, "timeout": 4});
        let job = until_some("a job to end", async || {
            let job = cluster.query("job.wait", request.clone()).await;
            job["attempts"]
                .as_u64()
                .and(job.get("exit_code").cloned())?;
            Some(job)
        });
        let job = job.await;
        assert_eq!(job["state"], json!(FinalState::Succeeded), "{job}");
        assert_eq!(job["attempts"], 1, "{job}");
    };
    succeeds(running).await;
    succeeds(cluster.submit(job.clone()).await).await;
    for part in ["monitor", "distributor", "n1"] {
        assert!(!cluster.log(part).contains("panicked"), "{part}");
        assert_eq!(cluster.process(part).status(), None, "{part}");
    }
    // Nor does what was stored trouble their successors.
    for part in ["monitor", "distributor"] {
        cluster.terminate(part).await.code(0);
        cluster.restart(part);
    }
    succeeds(cluster.submit(job).await).await;
}

#[tokio::test]
async fn junk_on_every_subject_harms_no_service() {
    survives(async |cluster| {
        let subjects = SUBJECTS.split(' ').map(|s| format!("plimsoll.{s}"));
        let keys = KEYS.split(' ').map(|key| format!("$KV.PLIMSOLL_{key}"));
        let (nats, mut headers) = (cluster.nats(), HeaderMap::new());
        headers.insert("Unheard-Of", "é");
        for subject in subjects.chain(keys).chain(OBJECTS.map(String::from)) {
            for junk in junk() {
                let (subject, reply) = (subject.clone(), "_INBOX_plimsoll.node.n1.junk");
                let headers = headers.clone();
                let sent =
                    nats.publish_with_reply_and_headers(subject, reply, headers, junk.into());
                sent.await.unwrap();
            }
        }
        // An acknowledgement shows that the server has passed all of it on.
        cluster.submit_bytes("").await;
    })
    .await;
}
