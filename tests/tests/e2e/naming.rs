//! The kinds that jobs get from their commands, and the released names that still reach them.

use std::{fs, os::unix::fs::PermissionsExt};

use plimsoll_protocol::{FinalState, JobId};
use plimsoll_tests::{Cluster, until};
use serde_json::json;

/// Writes a script that stands in for a program, and returns its path.
fn stand_in(cluster: &Cluster, name: &str, script: &str) -> String {
    let path = cluster.path(name);
    fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path.display().to_string()
}

async fn submit(cluster: &Cluster, words: &[&str]) -> JobId {
    cluster.submit(json!({"command": words})).await
}

async fn until_capped(cluster: &Cluster, id: &JobId) {
    until("a job to wait for its cap", async || {
        let job = cluster.query("job.get", json!({"id": id})).await;
        (job["waiting"].as_str()).is_some_and(|why| why.contains("cap of"))
    })
    .await;
}

#[tokio::test]
async fn needs_are_learned_by_subcommand_and_across_serial_numbers() {
    let cluster = Cluster::start(1).await;
    let [samtools, ten, eleven] = ["samtools", "step.map.10.sh", "step.map.11.sh"]
        .map(|name| stand_in(&cluster, name, "true"));
    let line = format!("{samtools} sort a.bam");
    for (words, kind) in [
        (&[&samtools, "sort", "a.bam"][..], "samtools sort"),
        (&[&samtools, "view", "a.bam"], "samtools view"),
        (&["bash", "-euo", "pipefail", "-c", &line], "samtools sort"),
        (&["sh", &ten], "step.map.N.sh"),
        (&["sh", &eleven], "step.map.N.sh"),
        (&["echo", "hi"], "echo"),
    ] {
        let done = cluster.run(json!({"command": words})).await;
        assert_eq!((done.state, &*done.kind), (FinalState::Succeeded, kind));
    }
    let kinds = cluster.client().kinds().await.unwrap();
    let mut learned: Vec<_> = kinds.iter().map(|k| (&*k.kind, k.finished)).collect();
    learned.sort();
    let expected = [
        ("echo", 1),
        ("samtools sort", 2),
        ("samtools view", 1),
        ("step.map.N.sh", 2),
    ];
    assert_eq!(learned, expected);
}

#[tokio::test]
async fn a_cap_on_a_program_counts_all_its_subcommands_also_after_a_restart() {
    let cluster = Cluster::start(2).await;
    let (latch, lock) = (cluster.latch("latch"), cluster.path("lock"));
    let (lock, wait) = (lock.display(), latch.command());
    let script = format!("mkdir {lock} || exit 1; {wait}; rmdir {lock}");
    let samtools = stand_in(&cluster, "samtools", &script);
    cluster.cli(&["cap", "samtools", "1"]).await.code(0);
    let sort = submit(&cluster, &[&samtools, "sort"]).await;
    latch.reached(1).await;
    let view = submit(&cluster, &[&samtools, "view"]).await;
    until_capped(&cluster, &view).await;
    cluster.restart("distributor");
    until_capped(&cluster, &view).await;

    let list = ["jobs", "--kind", "samtools", "--ids"];
    let both = format!("{view}\n{sort}\n");
    assert_eq!(cluster.cli(&list).await.code(0).stdout, both);
    latch.open();
    for id in [&sort, &view] {
        assert_eq!(cluster.finished(id).await.state, FinalState::Succeeded);
    }
    until("both to be listed as finished", async || {
        let finished = [&list[..], &["--state", "succeeded"]].concat();
        cluster.cli(&finished).await.code(0).stdout == both
    })
    .await;
}

#[tokio::test]
async fn a_cap_on_a_numbered_script_applies_to_that_script_alone() {
    let cluster = Cluster::start(1).await;
    let [ten, eleven] =
        ["step.map.10.sh", "step.map.11.sh"].map(|name| stand_in(&cluster, name, "true"));
    cluster.cli(&["cap", "step.map.10.sh", "0"]).await.code(0);
    let capped = submit(&cluster, &["sh", &ten]).await;
    let other = submit(&cluster, &["sh", &eleven]).await;
    assert_eq!(cluster.finished(&other).await.state, FinalState::Succeeded);
    until_capped(&cluster, &capped).await;
    let lift = ["cap", "step.map.10.sh", "--undo"];
    cluster.cli(&lift).await.code(0);
    assert_eq!(cluster.finished(&capped).await.state, FinalState::Succeeded);
}

#[tokio::test]
async fn a_cancel_by_a_released_name_takes_the_jobs_that_had_it() {
    let cluster = Cluster::start(0).await;
    let strict = submit(&cluster, &["bash", "-euo", "pipefail", "-c", "echo hi"]).await;
    let plain = submit(&cluster, &["echo", "hi"]).await;
    let queued = async || cluster.client().status().await.unwrap().queued;
    until("both to be queued", async || queued().await == 2).await;
    cluster.cli(&["cancel", "--kind", "pipefail"]).await.code(0);
    let done = cluster.finished(&strict).await;
    assert_eq!((done.state, &*done.kind), (FinalState::Cancelled, "echo"));
    cluster.add_node("n1", &[]).await;
    assert_eq!(cluster.finished(&plain).await.state, FinalState::Succeeded);
}
