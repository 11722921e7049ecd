//! Jobs' whole output.

use plimsoll_protocol::{FinalState, JobId, api::Stream};
use plimsoll_tests::{Cluster, until, within};
use serde_json::json;

/// Bytes that are no text, and in which no block is like another.
pub(crate) fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

/// What is there now, and how much is missing after it.
pub(crate) async fn read(cluster: &Cluster, id: &JobId, stream: Stream) -> (Vec<u8>, u64) {
    let (mut logs, mut all) = (cluster.client().logs(id, stream), (Vec::new(), 0));
    while let Some(piece) = logs.next().await.unwrap() {
        assert_eq!(piece.offset, all.0.len() as u64);
        all.0.extend(piece.data.0);
        all.1 = piece.missing;
    }
    all
}

async fn until_it_has(cluster: &Cluster, id: &JobId, expected: &[u8]) {
    let is_stored = async || read(cluster, id, Stream::Stdout).await.0 == expected;
    until("the output to be stored", is_stored).await;
}

#[tokio::test]
async fn output_of_any_length_is_whole_once_its_job_has_finished() {
    let cluster = Cluster::builder().nodes(1);
    let cluster = cluster.flags("distributor", &["--max-log-size", "1000000"]);
    let cluster = cluster.start().await;
    let (all, file) = (noise(1_200_000), cluster.path("noise"));
    std::fs::write(&file, &all).unwrap();
    for length in [
        0, 1, 65_535, 65_536, 65_537, 262_144, 262_145, 1_000_000, 1_200_000,
    ] {
        let command = format!("head -c {length} $F; head -c {} $F >&2", length / 2);
        let id = cluster.submit(json!({"command": command, "env": {"F": file}}));
        let id = id.await;
        assert_eq!(cluster.finished(&id).await.stdout.bytes, length as u64);
        for (stream, length) in [(Stream::Stdout, length), (Stream::Stderr, length / 2)] {
            let kept = length.min(1_000_000);
            let expected = (all[..kept].to_vec(), (length - kept) as u64);
            assert!(read(&cluster, &id, stream).await == expected, "{length}");
        }
    }
}

#[tokio::test]
async fn the_query_gives_any_offset_of_output_that_trickled() {
    let cluster = Cluster::start(1).await;
    let latch = cluster.latch("latch");
    let lines = "for n in $(seq 100); do echo $n; sleep 0.03; done";
    let id = cluster.submit(json!({"command": format!("{lines}; {}", latch.command())}));
    let id = id.await;
    let expected: String = (1..=100).map(|n| format!("{n}\n")).collect();
    until_it_has(&cluster, &id, expected.as_bytes()).await;
    let ask = async |offset: u64| {
        let reply = cluster.query("job.logs", json!({"id": id, "offset": offset}));
        let reply = reply.await;
        json!([reply["text"], reply["next"], reply["end"]])
    };
    for offset in [1, 150, 291, 292] {
        assert_eq!(
            ask(offset as u64).await,
            json!([expected[offset..], 292, false])
        );
    }
    assert_eq!(ask(u64::MAX).await, json!(["", u64::MAX, false]));
    latch.open();
    cluster.finished(&id).await;
    assert_eq!(ask(288).await, json!(["100\n", 292, true]));

    for (request, code) in [
        (json!({"id": "nobody"}), "not_found"),
        (json!({"id": id, "stream": "stdin"}), "bad_request"),
    ] {
        assert_eq!(
            cluster.query("job.logs", request).await["error"]["code"],
            code
        );
    }
}

#[tokio::test]
async fn output_outlives_its_node_until_another_attempt_has_its_own() {
    let cluster = Cluster::start(1).await;
    let latch = cluster.latch("latch");
    let command = format!("echo attempt $PLIMSOLL_ATTEMPT; {}", latch.command());
    let id = cluster.submit(json!({"command": command})).await;
    let doomed = cluster.submit(json!({"command": command, "max_losses": 0}));
    let doomed = doomed.await;
    let mut follower = cluster.client().logs(&id, Stream::Stdout).follow();
    let mut next = async || {
        let piece = within("a piece", follower.next()).await.unwrap().unwrap();
        (piece.offset, String::from_utf8(piece.data.0).unwrap())
    };
    assert_eq!(next().await, (0, "attempt 1\n".into()));
    until_it_has(&cluster, &doomed, b"attempt 1\n").await;

    cluster.kill("n1");
    assert_eq!(cluster.finished(&doomed).await.state, FinalState::Failed);
    for id in [&id, &doomed] {
        assert_eq!(read(&cluster, id, Stream::Stdout).await.0, b"attempt 1\n");
    }
    cluster.add_node("n2", &[]).await;
    assert_eq!(next().await, (0, "attempt 2\n".into()));
}

#[tokio::test]
async fn a_job_prints_on_while_nothing_can_be_stored() {
    let cluster = Cluster::start(1).await;
    let (before, after) = (cluster.latch("before"), cluster.latch("after"));
    let (all, file) = (noise(5 << 20), cluster.path("noise"));
    std::fs::write(&file, &all).unwrap();
    let (first, second) = (before.command(), after.command());
    let command = format!("head -c 300000 $F; {first}; tail -c +300001 $F; {second}");
    let id = cluster.submit(json!({"command": command, "env": {"F": file}}));
    let id = id.await;
    until_it_has(&cluster, &id, &all[..300_000]).await;

    // What the node sends now is lost, and the leader that it knew is gone.
    cluster.suspend("nats");
    before.open();
    after.reached(1).await;
    after.open();
    cluster.restart("distributor");
    cluster.restart("nats");
    assert_eq!(cluster.finished(&id).await.attempts, 1);
    assert!(read(&cluster, &id, Stream::Stdout).await == (all, 0));
}

#[tokio::test]
async fn logs_tells_a_job_that_never_ran_from_one_that_printed_nothing() {
    let cluster = Cluster::start(1).await;
    cluster.run(json!({"id": "quiet", "command": "true"})).await;
    let absent = json!({"id": "absent", "command": ["no-such-program"]});
    cluster.run(absent).await;
    cluster.submit(json!({"id": "typo", "comand": "ls"})).await;
    let logs = async |id| cluster.cli(&["logs", "--follow", id]).await;
    assert_eq!(logs("quiet").await.code(0).stderr, "");
    logs("absent").await.code(0).says("no-such-program");
    logs("typo").await.code(1).says("rejected").says("comand");
}
