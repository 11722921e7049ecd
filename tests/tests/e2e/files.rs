//! Jobs' input and output files, through the object store.

use plimsoll_protocol::{FinalState, FinishReason, Finished, OutputFile};
use plimsoll_tests::{Cluster, until};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::logs::noise;

pub(crate) async fn contents(cluster: &Cluster, file: &OutputFile) -> Vec<u8> {
    let mut download = cluster.client().download(&file.object).await.unwrap();
    let mut bytes = Vec::new();
    while let Some(chunk) = download.next().await.unwrap() {
        bytes.extend(chunk);
    }
    bytes
}

#[track_caller]
pub(crate) fn assert_failed(done: &Finished, reason: FinishReason, text: &str) {
    let found = (done.state, done.reason);
    assert_eq!(found, (FinalState::Failed, Some(reason)), "{done:?}");
    assert!(done.message.as_ref().unwrap().contains(text), "{done:?}");
}

#[tokio::test]
async fn a_plain_nats_client_brings_inputs_and_takes_outputs() {
    let cluster = Cluster::start(1).await;
    let jetstream = async_nats::jetstream::new(cluster.nats().clone());
    let store = jetstream.get_object_store("PLIMSOLL_FILES").await.unwrap();
    let data = noise(700_000);
    store.put("my/data", &mut &data[..]).await.unwrap();
    store.put("empty", &mut &b""[..]).await.unwrap();
    let job = json!({
        "id": "first", "inputs": {"in/it's é": "my/data", "nothing": "empty"},
        "command": "mkdir -p out/sub; cat in/* in/* >out/sub/twice; cp nothing out; touch junk",
        "outputs": ["out"],
    });
    let done = cluster.run(job).await;
    let kept: Vec<_> = done.outputs.iter().map(|f| (&*f.name, f.bytes.0)).collect();
    assert_eq!(kept, [("out/nothing", 0), ("out/sub/twice", 1_400_000)]);
    assert_eq!(done.discarded_files, 1);
    let mut twice = Vec::new();
    let mut object = store.get(&done.outputs[1].object).await.unwrap();
    object.read_to_end(&mut twice).await.unwrap();
    assert!(twice == data.repeat(2));
    assert!(contents(&cluster, &done.outputs[0]).await.is_empty());

    let next = json!({"command": "wc -c <x", "inputs": {"x": "job:first/out/sub/twice"}});
    assert_eq!(cluster.run(next).await.stdout.text(), Some("1400000\n"));
}

#[tokio::test]
async fn a_file_that_cannot_travel_fails_its_job_and_says_why() {
    let limits = ["--max-file-size", "3MiB", "--files-size", "4MiB"];
    let cluster = Cluster::builder().nodes(1).flags("distributor", &limits);
    let cluster = cluster.start().await;
    let job = json!({"command": "true", "inputs": {"a": "nowhere"}, "retries": 2});
    let done = cluster.run(job).await;
    assert_failed(&done, FinishReason::InputFailed, "no object \"nowhere\"");
    assert_eq!(done.attempts, 1);

    let secret = cluster.path("secret");
    std::fs::write(&secret, "not the job's").unwrap();
    let leave = async |command: &str| {
        let job = json!({"command": command, "outputs": ["d/a"], "env": {"SECRET": secret}});
        cluster.run(job).await
    };
    for (command, why) in [
        ("true", "did not write the output \"d/a\""),
        ("mkdir d; ln -s $SECRET d/a", "symbolic link"),
        ("mkdir d; truncate -s 4M d/a", "--max-file-size is 3.0 MiB"),
    ] {
        let done = leave(command).await;
        assert_failed(&done, FinishReason::OutputFailed, why);
        assert_eq!(done.outputs, []);
    }
    let failed = leave("mkdir d; truncate -s 3M d/a; exit 3").await;
    assert_eq!((failed.reason, failed.outputs.len()), (None, 1));
    let full = leave("mkdir d; truncate -s 3M d/a").await;
    assert_failed(&full, FinishReason::OutputFailed, "the store is full");
    let client = cluster.client();
    client.remove_file(&failed.outputs[0].object).await.unwrap();
    let fits = leave("mkdir d; truncate -s 3M d/a").await;
    assert_eq!(fits.state, FinalState::Succeeded);

    let refused = client.upload(&vec![0; 2 << 20][..]).await.unwrap_err();
    assert!(refused.to_string().contains("is full"), "{refused}");
}

#[tokio::test]
async fn files_expire_only_when_no_unfinished_job_names_them() {
    let cluster = Cluster::builder().flags("distributor", &["--files-age", "2s"]);
    let cluster = cluster.start().await;
    let client = cluster.client();
    let needed = client.upload(&b"needed"[..]).await.unwrap();
    let job = json!({"command": "cp a b", "inputs": {"a": needed}, "outputs": ["b"]});
    let id = cluster.submit(job).await;
    let unused = client.upload(&b"unused"[..]).await.unwrap();
    let is_gone = async |name: &str| client.download(name).await.is_err();
    until("the younger upload to expire", async || {
        is_gone(&unused).await
    })
    .await;

    // Half an upload, which nobody completes.
    let chunk = cluster
        .nats()
        .request("$O.PLIMSOLL_FILES.C.half", "x".into());
    chunk.await.unwrap();
    cluster.add_node("late", &[]).await;
    assert_eq!(cluster.finished(&id).await.state, FinalState::Succeeded);
    let jetstream = async_nats::jetstream::new(cluster.nats().clone());
    let stream = jetstream.get_stream("OBJ_PLIMSOLL_FILES").await.unwrap();
    let is_empty = async || stream.get_info().await.unwrap().state.messages == 0;
    until("every file to expire", is_empty).await;
}

#[tokio::test]
async fn files_wait_for_a_successor_and_a_job_can_be_cancelled_meanwhile() {
    let cluster = Cluster::start(1).await;
    let (latch, data) = (cluster.latch("latch"), noise(3 << 20));
    let input = cluster.client().upload(&data[..]).await.unwrap();
    let command = format!("{}; mv a b", latch.command());
    let job = json!({"command": command, "inputs": {"a": input}, "outputs": ["b"]});
    let id = cluster.submit(job).await;
    latch.reached(1).await;
    cluster.kill("distributor");
    latch.open();
    cluster.restart("distributor");
    let done = cluster.finished(&id).await;
    assert_eq!((done.attempts, latch.runs().len()), (1, 1));
    assert!(contents(&cluster, &done.outputs[0]).await == data);

    let inputs: serde_json::Map<_, _> = (0..200).map(|n| (n.to_string(), json!(input))).collect();
    let id = cluster
        .submit(json!({"command": "sleep 300", "inputs": inputs}))
        .await;
    let work = cluster.path("n1/plimsoll.n1");
    let folders = || {
        let wardens = std::fs::read_dir(&work).unwrap().flatten();
        let wardens = wardens.filter(|entry| entry.file_name() != "cache");
        let wardens = wardens.flat_map(|warden| std::fs::read_dir(warden.path()));
        wardens.flatten().count()
    };
    until("the inputs to be under way", async || folders() > 0).await;
    cluster.client().cancel(&id).await.unwrap();
    assert_eq!(cluster.finished(&id).await.state, FinalState::Cancelled);
    until("the folder to be removed", async || folders() == 0).await;
}

/// Asks as a node does, for a job's first attempt.
async fn ask_depot(cluster: &Cluster, node: &str, seq: u64, transfer: &Value) -> String {
    let message = json!({"v": 1, "attempt": [seq, 1], "errand": transfer});
    let inbox = format!("_INBOX_plimsoll.node.{node}.{}", fastrand::u64(..));
    let request = async_nats::Request::new()
        .inbox(inbox)
        .payload(format!("{message}\nx").into());
    let reply = cluster
        .nats()
        .send_request(format!("plimsoll.nodes.{node}.depot"), request);
    String::from_utf8(reply.await.unwrap().payload.into()).unwrap()
}

#[tokio::test]
async fn a_node_is_served_only_for_the_attempts_that_it_has() {
    let cluster = Cluster::start(1).await;
    let (latch, client) = (cluster.latch("latch"), cluster.client());
    let own = client.upload(&b"own"[..]).await.unwrap();
    let other = client.upload(&b"other"[..]).await.unwrap();
    let job = json!({"command": latch.command(), "inputs": {"a": own}});
    let seq = cluster.submit(job).await.seq().unwrap();
    latch.reached(1).await;
    let ask = async |node, seq, transfer: &Value| ask_depot(&cluster, node, seq, transfer).await;
    let input = |source| json!({"input": {"source": source, "after": 0}});
    let log = json!({"log": {"stream": "stdout", "offset": 0, "after": 0}});
    let file = json!({"size": 1, "executable": false});
    let output = json!({"output": {"index": 0, "file": file, "offset": 0, "after": 0}});
    assert!(ask("n1", seq, &input(&own)).await.ends_with("\nown"));
    assert!(ask("n1", seq, &input(&other)).await.contains("not among"));
    assert!(ask("n1", seq, &output).await.contains("not among"));
    for transfer in [&input(&own), &log, &output] {
        assert_eq!(ask("n2", seq, transfer).await, "\"later\"\n");
        assert_eq!(ask("n1", seq + 1, transfer).await, "\"over\"\n");
    }
    // As after a lost answer.
    let stored = ask("n1", seq, &log).await;
    assert!(stored.contains("stored"), "{stored}");
    assert_eq!(ask("n1", seq, &log).await, stored);
}

#[tokio::test]
async fn an_input_waits_while_a_new_leader_has_not_read_its_jobs_record() {
    let cluster = Cluster::start(1).await;
    let latch = cluster.latch("latch");
    let source = cluster.client().upload(&b"own"[..]).await.unwrap();
    let job = json!({"command": latch.command(), "inputs": {"a": source}});
    let id = cluster.submit(job).await;
    latch.reached(1).await;
    cluster.terminate("distributor").await;
    // A record of a later release keeps that moment from passing.
    let seq = id.seq().unwrap();
    let record = json!({"v": 200, "id": id}).to_string();
    let key = format!("$KV.PLIMSOLL_QUEUE.0.{seq}");
    cluster.nats().request(key, record.into()).await.unwrap();
    cluster.restart("distributor");
    cluster
        .finished(&cluster.submit(json!({"command": ["true"]})).await)
        .await;

    let log = json!({"log": {"stream": "stdout", "offset": 0, "after": 0}});
    assert!(
        ask_depot(&cluster, "n1", seq, &log)
            .await
            .contains("stored")
    );
    let input = json!({"input": {"source": source, "after": 0}});
    assert_eq!(ask_depot(&cluster, "n1", seq, &input).await, "\"later\"\n");
}
