//! The node's cache: an input crosses the network once, and is disk that can be had back.

use std::{fs, io::Cursor, path::PathBuf};

use futures_util::{FutureExt, StreamExt, future::join_all};
use plimsoll_protocol::{FinishReason, Finished};
use plimsoll_tests::{Cluster, until};
use serde_json::{Value, json};
use tokio::task::unconstrained;

use crate::{
    files::assert_failed,
    logs::noise,
    running::stdout,
    work::{assert_never_overloaded, one_node, requeues},
};

/// Counts the bytes that the depot sends to nodes.
pub(crate) struct Traffic(pub async_nats::Subscriber);

impl Traffic {
    pub(crate) async fn watch(cluster: &Cluster) -> Self {
        Self(cluster.subscribe("_INBOX_plimsoll.node.>".into()).await)
    }

    /// Since this was last asked.
    pub(crate) async fn bytes(&mut self, cluster: &Cluster) -> usize {
        cluster.subscribe("round.trip".into()).await;
        let arrived = std::iter::from_fn(|| unconstrained(self.0.next()).now_or_never().flatten());
        arrived.map(|message| message.payload.len()).sum()
    }
}

pub(crate) fn cache_of(cluster: &Cluster, node: &str) -> PathBuf {
    cluster.path(format!("{node}/plimsoll.{node}/cache"))
}

async fn run_all(cluster: &Cluster, jobs: impl Iterator<Item = Value>) -> Vec<Finished> {
    join_all(jobs.map(|job| cluster.run(job))).await
}

fn written_by(cluster: &Cluster, node: &str) -> usize {
    let io = fs::read_to_string(format!("/proc/{}/io", cluster.process(node).pid())).unwrap();
    let line = io.lines().find_map(|line| line.strip_prefix("wchar: "));
    line.unwrap().parse().unwrap()
}

#[tokio::test]
async fn fifty_jobs_move_their_input_to_each_node_once_and_none_spoils_anothers() {
    const SIZE: usize = 50_000_000;
    let nodes = Cluster::builder().nodes(2);
    let cluster = nodes.flags("agent", &["--max-jobs", "2"]).start().await;
    let data = noise(SIZE);
    fs::write(cluster.path("original"), &data).unwrap();
    let object = cluster.client().upload(&data[..]).await.unwrap();
    let mut traffic = Traffic::watch(&cluster).await;
    let harm = [
        "echo oops >in",
        "touch -r in t; printf oops | dd of=in bs=1 seek=999 conv=notrunc; touch -r t in",
        "ln in $KEPT/$PLIMSOLL_JOB_ID",
        "rm in; ln -s /dev/null in",
        "chmod 0 in",
    ];
    let job = |number: usize| {
        let then = harm.get(number / 10).filter(|_| number % 10 == 4);
        json!({
            "command": format!("cmp in $KEPT/original && echo same; {}", then.unwrap_or(&"")),
            "kind": "read", "inputs": {"in": object}, "env": {"KEPT": cluster.path("")},
        })
    };
    let done = run_all(&cluster, (0..50).map(job)).await;
    assert!(done.iter().all(|done| stdout(done) == "same\n"), "{done:?}");
    let used = |node: &&str| {
        done.iter()
            .any(|d| d.node.as_ref().unwrap().as_str() == *node)
    };
    let nodes = Vec::from_iter(["n1", "n2"].into_iter().filter(used));
    assert_eq!(traffic.bytes(&cluster).await / SIZE, nodes.len());
    // Each node writes the file, a copy for each of its two slots, and one more that nobody came back for.
    let written: usize = nodes.iter().map(|node| written_by(&cluster, node)).sum();
    assert!(written / SIZE <= 4 * nodes.len() + harm.len(), "{written}");
}

#[tokio::test]
async fn a_worker_that_keeps_an_input_open_does_not_share_it_with_the_next_job() {
    let cluster = one_node(&[]).await;
    let object = cluster.client().upload(&noise(2 << 20)[..]).await.unwrap();
    let worker = r#"echo '{"ready": true}' >&4
        while read -r line <&3; do
            id=${line#*\"id\":\"} dir=${line#*\"dir\":\"}
            printf oops >&5
            sum=$(cksum <"${dir%%\"*}/in")
            exec 5<>"${dir%%\"*}/in"
            echo "{\"id\": \"${id%%\"*}\", \"stdout\": \"$sum\"}" >&4
        done"#;
    let job = json!({"command": worker, "warm": true, "inputs": {"in": object}});
    let first = cluster.run(job.clone()).await;
    for _ in 0..3 {
        assert_eq!(stdout(&cluster.run(job.clone()).await), stdout(&first));
    }
}

#[tokio::test]
async fn a_file_is_known_by_its_content_and_not_by_its_name() {
    let cluster = one_node(&[]).await;
    let jetstream = async_nats::jetstream::new(cluster.nats().clone());
    let store = jetstream.get_object_store("PLIMSOLL_FILES").await.unwrap();
    let mut traffic = Traffic::watch(&cluster).await;
    let first_byte = async |name: &str| {
        let job =
            json!({"command": "head -c 1; head -c 1 f", "stdin_file": name, "inputs": {"f": name}});
        cluster.run(job).await
    };
    for (name, byte, moved) in [("x", "a", 1), ("x", "b", 1), ("y", "a", 0)] {
        let data = byte.repeat(500_000);
        store.put(name, &mut data.as_bytes()).await.unwrap();
        assert_eq!(stdout(&first_byte(name).await), byte.repeat(2));
        assert_eq!(traffic.bytes(&cluster).await / data.len(), moved);
    }
    cluster.terminate("n1").await.code(0);
    cluster.restart("n1");
    assert_eq!(stdout(&first_byte("y").await), "aa");
    assert!(traffic.bytes(&cluster).await < 10_000);
    fs::remove_dir_all(cache_of(&cluster, "n1")).unwrap();
    assert_eq!(stdout(&first_byte("y").await), "aa");

    let small = cluster
        .client()
        .upload_shared(Cursor::new("c"))
        .await
        .unwrap();
    let forged = small.replace("sha256/2", "sha256/3");
    store.put(&*forged, &mut &b"c"[..]).await.unwrap();
    assert_eq!(stdout(&first_byte(&small).await), "cc");
    let refused = first_byte(&forged).await;
    assert_failed(&refused, FinishReason::InputFailed, "another SHA-256");
}

#[tokio::test]
async fn a_small_upload_that_many_jobs_name_is_soon_fetched_no_more_and_may_still_be_run() {
    let cluster = one_node(&[]).await;
    let object = cluster.client().upload_executable(&b"echo hi"[..]).await;
    let job = json!({"command": ["./tool"], "inputs": {"tool": object.unwrap()}});
    let mut traffic = Traffic::watch(&cluster).await;
    for is_fetched in [true, true, false, false] {
        assert_eq!(stdout(&cluster.run(job.clone()).await), "hi\n");
        assert_eq!(traffic.bytes(&cluster).await > 0, is_fetched);
    }
}

#[tokio::test]
async fn what_was_used_longest_ago_makes_room_and_no_job_pays_for_that() {
    const SIZE: usize = 12 << 20;
    let cluster = one_node(&["--disk=64MiB"]).await;
    let (mut objects, mut traffic) = (Vec::new(), Traffic::watch(&cluster).await);
    for byte in 0..2 {
        objects.push(
            cluster
                .client()
                .upload(&vec![byte; SIZE][..])
                .await
                .unwrap(),
        );
    }
    let mut moved = async |index: usize| {
        let job = json!({"command": "true", "inputs": {"in": objects[index]}});
        assert_eq!(cluster.run(job).await.exit_code, Some(0));
        traffic.bytes(&cluster).await / SIZE
    };
    let kept = || {
        let files = fs::read_dir(cache_of(&cluster, "n1").join("files")).unwrap();
        let sizes = files.flatten().flat_map(|file| file.metadata());
        sizes.map(|found| found.len() as usize).sum::<usize>() / SIZE
    };
    assert_eq!([moved(0).await, moved(1).await, moved(0).await], [1, 1, 0]);

    // With this job's files there is room for one.
    let latch = cluster.latch("latch");
    let fill = format!("head -c 30M /dev/zero >f; {}", latch.command());
    let filler = cluster.submit(json!({"command": fill})).await;
    until("the cache to make room", async || kept() <= 1).await;
    latch.open();
    assert_eq!(cluster.finished(&filler).await.exit_code, Some(0));
    assert_eq!([moved(0).await, moved(1).await], [0, 1]);
    assert_eq!(requeues(&cluster).await, []);
    assert_never_overloaded(&cluster).await;
}

#[tokio::test]
async fn of_several_nodes_with_room_a_job_goes_to_the_one_that_has_its_input() {
    let cluster = Cluster::start(2).await;
    cluster.add_node("n3", &["--label", "first=yes"]).await;
    let mut frames = cluster.subscribe("plimsoll.nodes.n3.reports".into()).await;
    let data = noise(2 << 20);
    let job = async || {
        let object = cluster.client().upload(&data[..]).await.unwrap();
        json!({"command": "true", "inputs": {"in": object}})
    };
    let mut first = job().await;
    first["requires"] = json!({"first": "yes"});
    cluster.run(first).await;
    let tells = |frame: async_nats::Message| {
        serde_json::from_slice::<Value>(&frame.payload).unwrap()["cached"].is_array()
    };
    let told = (&mut frames).any(async |frame| tells(frame));
    plimsoll_tests::within("the node to tell of its cache", told).await;
    for _ in 0..5 {
        let done = cluster.run(job().await).await;
        assert_eq!(done.node.unwrap().as_str(), "n3");
    }
}
