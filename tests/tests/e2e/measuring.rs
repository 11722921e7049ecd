//! What counts as a node's load, and how a node fares when its disks misbehave.

use plimsoll_protocol::{FinalState, FinishReason, NodeChange, Resource};
use plimsoll_tests::Cluster;
use serde_json::json;

use crate::{
    machine::node_with_mount,
    work::{at, job, succeeded},
};

async fn one_node(flags: &[&str]) -> Cluster {
    Cluster::builder().nodes(1).flags("n1", flags).start().await
}

async fn node_events(cluster: &Cluster) -> Vec<String> {
    let events = cluster.node_events().await;
    events.iter().map(|e| e.event_type().to_owned()).collect()
}

#[tokio::test]
async fn page_cache_is_not_memory_in_use() {
    // The usual temporary folder may be a tmpfs, whose files are memory.
    let on_disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let work_dir = format!("--work-dir={}", on_disk.path().display());
    let cluster = one_node(&["--memory=256MiB", "--disk=2GiB", &work_dir]).await;
    let command = "head -c 1G /dev/zero >big && cat big >/dev/null && sleep 1";
    let done = cluster.run(json!({"command": command})).await;
    assert_eq!(
        (done.state, done.attempts),
        (FinalState::Succeeded, 1),
        "{done:?}"
    );
    assert!(done.usage.peak_memory.0 < 32 << 20);
    assert_eq!(node_events(&cluster).await, ["joined"]);
}

#[tokio::test]
async fn pages_that_processes_share_count_once() {
    let cluster = one_node(&["--memory=128MiB"]).await;
    // Each subshell is a fork that shares the shell's 16 MiB, or a small multiple of it.
    let command = "big=$(head -c 16M /dev/zero | tr '\\0' x)
                   for n in $(seq 12); do (sleep 2; :) & done; wait";
    let done = cluster.run(json!({"command": command})).await;
    assert_eq!(
        (done.state, done.attempts),
        (FinalState::Succeeded, 1),
        "{done:?}"
    );
    assert!((16 << 20..100 << 20).contains(&done.usage.peak_memory.0));
}

#[tokio::test]
async fn a_full_disk_overloads_its_node_until_there_is_room_again() {
    let cluster = Cluster::start(0).await;
    let mount = "mount -t tmpfs -o size=32m small \"$0\"";
    if !node_with_mount(
        &cluster,
        "small",
        mount,
        "--work-dir \"$0\" --label small=yes",
    )
    .await
    {
        return;
    }
    let (agent, filler) = (cluster.process("small").pid(), cluster.path("mount/filler"));
    let filler = format!("/proc/{agent}/root{}", filler.display());
    std::fs::write(&filler, vec![1; 32 << 20]).unwrap_err();
    let overloaded = cluster.node_event("small", "overloaded").await.change;
    assert!(matches!(overloaded, NodeChange::Overloaded(p) if p.resource == Resource::Disk));

    let job = json!({"command": "echo data >file"});
    let waiting = cluster.submit(job.clone()).await;
    cluster.add_node("roomy", &[]).await;
    let done = cluster.finished(&waiting).await;
    assert_eq!((done.node.unwrap().as_str(), done.attempts), ("roomy", 1));

    std::fs::remove_file(filler).unwrap();
    cluster.node_event("small", "recovered").await;
    let job = json!({"command": job["command"], "requires": {"small": "yes"}});
    assert_eq!(cluster.run(job).await.state, FinalState::Succeeded);
}

/// A node whose work folder has room for 2,000 files.
async fn node_with_few_inodes(cluster: &Cluster) -> bool {
    let mount = "mount -t tmpfs -o size=256m,nr_inodes=2000 few \"$0\"";
    node_with_mount(cluster, "few", mount, "--work-dir \"$0\"").await
}

#[tokio::test]
async fn a_disk_without_inodes_overloads_its_node_until_there_are_some_again() {
    let cluster = Cluster::start(0).await;
    if !node_with_few_inodes(&cluster).await {
        return;
    }
    let (agent, filler) = (cluster.process("few").pid(), cluster.path("mount/filler"));
    let filler = format!("/proc/{agent}/root{}", filler.display());
    std::fs::create_dir(&filler).unwrap();
    (0..).find(|n| std::fs::write(format!("{filler}/{n}"), "").is_err());
    let waiting = cluster.submit(json!({"command": "touch a b c"})).await;
    let overloaded = cluster.node_event("few", "overloaded").await.change;
    assert!(matches!(overloaded, NodeChange::Overloaded(p) if p.resource == Resource::Disk));
    std::fs::remove_dir_all(filler).unwrap();
    succeeded(&cluster, &waiting).await;
}

#[tokio::test]
async fn a_job_that_uses_up_the_inodes_is_too_large_and_its_neighbour_succeeds() {
    let cluster = Cluster::start(0).await;
    if !node_with_few_inodes(&cluster).await {
        return;
    }
    let [go, give_up] = ["go", "give-up"].map(|name| cluster.latch(name));
    let small = |mut job: serde_json::Value| {
        job["needs"] = json!({"cpus": 0.01, "memory": "1MiB"});
        job
    };
    let neighbour = small(job("neighbour", &[&at(&go), "files=20"]));
    let neighbour = cluster.submit(neighbour).await;
    go.reached(1).await;
    let fill = "n=0; while true >$n; do n=$((n + 1)); done";
    let hog = json!({"command": format!("{fill}; {}; exit 1", give_up.command())});
    let hog = cluster.submit(small(hog)).await;
    cluster.node_event("few", "overloaded").await;
    give_up.reached(1).await;
    go.open();
    let has_failed = async || cluster.changes(&neighbour).await.len() > 1;
    plimsoll_tests::until("the neighbour to run out", has_failed).await;
    give_up.open();
    let done = cluster.finished(&hog).await;
    assert_eq!(done.reason, Some(FinishReason::TooLarge), "{done:?}");
    succeeded(&cluster, &neighbour).await;

    // Too quick for any sample.
    let done = cluster.run(job("sudden", &["files=3000"])).await;
    assert_eq!(done.reason, Some(FinishReason::TooLarge), "{done:?}");
}

#[tokio::test]
async fn a_mount_that_hangs_delays_only_the_jobs_that_use_it() {
    let cluster = Cluster::start(0).await;
    // A file system whose server never answers.
    let mount = "exec 9<>/dev/fuse
                 mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 hung \"$0\"";
    if !node_with_mount(&cluster, "n1", mount, "--work-dir \"$0-work\"").await {
        return;
    }
    let mut hung = Vec::new();
    for _ in 0..4 {
        let in_folder = json!({"command": ["ls"], "cwd": cluster.path("mount/folder")});
        let as_program = json!({"command": [cluster.path("mount/program")]});
        hung.extend([
            cluster.submit(in_folder).await,
            cluster.submit(as_program).await,
        ]);
    }
    let limited = json!({"command": [cluster.path("mount/program")], "timeout": 3});
    let limited = cluster.submit(limited).await;

    let done = cluster
        .run(json!({"command": ["cat"], "stdin": "fine"}))
        .await;
    assert_eq!(done.stdout.text(), Some("fine"));
    assert_eq!(cluster.finished(&limited).await.state, FinalState::TimedOut);
    for id in hung {
        cluster.query("job.cancel", json!({"id": id})).await;
        assert_eq!(cluster.finished(&id).await.state, FinalState::Cancelled);
    }
    assert_eq!(node_events(&cluster).await, ["joined"]);
}
