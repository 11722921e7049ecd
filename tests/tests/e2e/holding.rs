//! Each way in which a process can hold memory or disk counts, and counts once.

use plimsoll_protocol::{FinalState, FinishReason, Finished};
use plimsoll_tests::{Cluster, until};
use serde_json::json;
use tempfile::{NamedTempFile, TempDir};

use crate::{
    machine::{node_with_mount, root_or_skip},
    work::{MANY_CPUS, at, job, succeeded},
};

/// What each job here holds.
const HELD: u64 = 48 << 20;
/// Allows for approximate counts below, and for the program itself above.
const ONCE: std::ops::Range<u64> = HELD * 9 / 10..HELD * 14 / 10;

async fn until_used(cluster: &Cluster, resource: &str, least: u64) -> u64 {
    let mut used = 0;
    until(&format!("the node to count the {resource}"), async || {
        let nodes = cluster.query("nodes", json!({})).await;
        used = nodes["nodes"][0][resource]["used"].as_u64().unwrap_or(0);
        used >= least
    })
    .await;
    used
}

/// The peak of the one job that has finished.
async fn learned(cluster: &Cluster, resource: &str) -> u64 {
    let kinds = cluster.query("kinds", json!({})).await;
    kinds["kinds"][0][resource].as_u64().unwrap()
}

async fn counts_on(cluster: &Cluster, resource: &str, steps: &str) -> Finished {
    let end = cluster.latch("end");
    let wait = at(&end);
    let steps = Vec::from_iter(steps.split(' ').chain([wait.as_str()]));
    let id = cluster.submit(job("holder", &steps)).await;
    end.reached(1).await;
    let used = until_used(cluster, resource, ONCE.start).await;
    end.open();
    let done = succeeded(cluster, &id).await;
    let peak = learned(cluster, resource).await;
    assert!(
        ONCE.contains(&used) && ONCE.contains(&peak),
        "{used} {done:?}"
    );
    done
}

async fn counts(resource: &str, steps: &str) -> Finished {
    counts_on(&Cluster::start(1).await, resource, steps).await
}

/// With `@` for a file in `/dev/shm` that does not exist yet.
async fn counts_in_shared_memory(steps: &str) {
    let folder = TempDir::new_in("/dev/shm").unwrap();
    let file = folder.path().join("file");
    counts("memory", &steps.replace('@', file.to_str().unwrap())).await;
}

#[tokio::test]
async fn a_memfd_is_memory() {
    counts("memory", "memfd fill=48").await;
}

#[tokio::test]
async fn a_memfd_that_several_processes_have_open_and_mapped_counts_once() {
    counts("memory", "memfd fill=24 map fork=4 touch memfd fill=6").await;
}

#[tokio::test]
async fn an_open_file_of_a_tmpfs_is_memory() {
    counts_in_shared_memory("open=@ fill=48").await;
    counts_in_shared_memory("open=@ unlink reserve=48").await;
}

#[tokio::test]
async fn a_file_of_a_tmpfs_that_is_mapped_and_never_touched_is_memory() {
    counts_in_shared_memory("open=@ fill=48 map close").await;
}

#[tokio::test]
async fn a_file_of_a_tmpfs_goes_on_counting_when_the_job_has_closed_it() {
    let (cluster, folder) = (
        Cluster::start(1).await,
        TempDir::new_in("/dev/shm").unwrap(),
    );
    let [close, end] = ["close", "end"].map(|name| cluster.latch(name));
    let open = format!("open={}/file", folder.path().display());
    let steps = [&open, "fill=24", &at(&close), "close", "memfd", "fill=24"];
    (cluster.submit(job("holder", &[&steps[..], &[&at(&end)]].concat()))).await;
    until_used(&cluster, "memory", ONCE.start / 2).await;
    close.open();
    until_used(&cluster, "memory", ONCE.start).await;
}

#[tokio::test]
async fn of_a_file_that_was_in_memory_before_only_what_the_job_maps_or_adds_is_its_own() {
    let [unmapped, mapped] = [(); 2].map(|()| NamedTempFile::new_in("/dev/shm").unwrap());
    std::fs::write(&unmapped, vec![1; 2 * HELD as usize]).unwrap();
    std::fs::write(&mapped, vec![1; HELD as usize / 2]).unwrap();
    let (unmapped, mapped) = (unmapped.path().display(), mapped.path().display());
    let steps = format!("open={unmapped} read={mapped} map memfd fill=24 fork=3 touch");
    counts("memory", &steps).await;
}

#[tokio::test]
async fn a_file_that_two_jobs_hold_counts_once() {
    let cluster = Cluster::builder().nodes(1).flags("n1", &[MANY_CPUS]);
    let (cluster, folder) = (cluster.start().await, TempDir::new_in("/dev/shm").unwrap());
    let [go, end] = ["go", "end"].map(|name| cluster.latch(name));
    let open = format!("open={}/file", folder.path().display());
    let mut ids = Vec::new();
    for _ in 0..2 {
        let steps = [&at(&go), &open, "fill=48", "memfd", "fill=48", &at(&end)];
        ids.push(cluster.submit(job("holder", &steps)).await);
    }
    go.reached(2).await;
    go.open();
    end.reached(2).await;
    let used = until_used(&cluster, "memory", 3 * ONCE.start).await;
    assert!(used < 2 * HELD + ONCE.end, "{used}");
}

#[tokio::test]
async fn shared_anonymous_memory_counts_once() {
    counts("memory", "share=48 fork=6 touch").await;
}

#[tokio::test]
async fn a_system_v_segment_is_memory_whether_it_is_attached_or_not() {
    for steps in ["segment=48 fork=3 touch", "segment=48 touch detach"] {
        let done = counts("memory", steps).await;
        let id = done.stdout.text().unwrap().trim().parse().unwrap();
        // SAFETY: this command does not use the pointer.
        unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) };
    }
}

#[tokio::test]
async fn page_tables_are_memory() {
    counts("memory", "tables=48").await;
}

#[tokio::test]
async fn locked_page_cache_is_memory() {
    if root_or_skip("locking 48 MiB") {
        counts("memory", "open=data fill=48 map lock").await;
    }
}

#[tokio::test]
async fn a_process_whose_main_thread_has_ended_is_still_seen() {
    counts("memory", "behead take=24 memfd fill=24").await;
}

#[tokio::test]
async fn a_child_that_has_yet_to_exec_does_not_count_its_parents_memory_again() {
    tokio::join!(
        counts("memory", "take=48 vfork=1"),
        counts("memory", "behead take=48 vfork=1"),
        counts("memory", "fork=2 take=24 vfork=1"),
        counts("memory", "take=24 fork=2 take=12 vfork=1"),
    );
}

#[tokio::test]
async fn a_work_folder_on_a_tmpfs_takes_memory_too() {
    let cluster = Cluster::start(0).await;
    let mount = "mount -t tmpfs -o size=256m work \"$0\"";
    if node_with_mount(&cluster, "n1", mount, "--work-dir \"$0\"").await {
        let steps = "open=data fill=24 map touch tmpfile fill=24";
        counts_on(&cluster, "memory", steps).await;
        assert!(ONCE.contains(&learned(&cluster, "disk").await));
    }
}

#[tokio::test]
async fn an_open_file_without_a_name_is_disk() {
    counts("disk", "open=data unlink fill=48 fork=3").await;
    counts("disk", "tmpfile fill=48").await;
}

#[tokio::test]
async fn a_file_that_loses_its_name_counts_once() {
    counts("disk", "open=data fill=48 sleep=0.2 unlink sleep=0.2").await;
}

#[tokio::test]
async fn a_file_without_a_name_that_is_only_mapped_is_disk() {
    counts("disk", "open=data unlink fill=48 map close touch").await;
}

#[tokio::test]
async fn preallocated_space_is_disk() {
    counts("disk", "open=named reserve=24 tmpfile reserve=24").await;
}

#[tokio::test]
async fn a_job_that_hides_more_than_its_node_has_is_too_large() {
    let flags = ["--memory=128MiB", "--disk=64MiB"];
    let cluster = Cluster::builder()
        .nodes(1)
        .flags("n1", &flags)
        .start()
        .await;
    for (steps, resource) in [
        ("memfd fill=150 sleep=600", "memory"),
        ("open=data unlink fill=100 sleep=600", "disk"),
    ] {
        let steps = Vec::from_iter(steps.split(' '));
        let done = cluster.run(job(resource, &steps)).await;
        assert_eq!(done.reason, Some(FinishReason::TooLarge), "{done:?}");
        assert!(done.message.unwrap().contains(resource));
    }
}

#[tokio::test]
async fn processes_that_share_memory_and_exit_together_never_seem_to_have_more() {
    // So nearly full, the node is sampled as often as it can be.
    let flags = ["--memory=64MiB", "--max-jobs=1"];
    let cluster = Cluster::builder()
        .nodes(1)
        .flags("n1", &flags)
        .start()
        .await;
    for round in 0..60 {
        let hold = [["take=48", "sleep=0"], ["share=48", "touch"]][round % 2];
        let sleep = format!("sleep=0.0{}", 30 + round);
        let steps = [hold[0], hold[1], "fork=12", "touch", &sleep];
        let done = cluster.run(job("forks", &steps)).await;
        let outcome = (done.state, done.attempts);
        assert_eq!(outcome, (FinalState::Succeeded, 1), "{done:?}");
        assert!(done.usage.peak_memory.0 < ONCE.end, "{done:?}");
    }
}
