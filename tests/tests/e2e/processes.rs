//! A program behaves as under a shell, and what is wrong with one job stays with that job.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use plimsoll_protocol::{FinalState, FinishReason, Finished};
use plimsoll_tests::{Cluster, has_tool, is_alive, warden_of};
use serde_json::json;

use crate::{
    machine::{peak_resident, pids_in},
    running::stdout,
    work::{self, succeeded},
};

fn file(cluster: &Cluster, name: &str, mode: u32, contents: &str) -> PathBuf {
    let path = cluster.path(name);
    // By way of another process: one that a parallel test forks would keep ours open for writing.
    let mut write = std::process::Command::new("sh");
    write
        .args(["-c", "printf \"$0\" >\"$1\"", contents])
        .arg(&path);
    assert!(write.status().unwrap().success());
    fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
    path
}

fn why_not(done: Finished) -> String {
    assert_eq!(done.reason, Some(FinishReason::CannotStart), "{done:?}");
    done.message.unwrap()
}

#[tokio::test]
async fn a_script_without_an_interpreter_line_is_run_by_the_shell() {
    let cluster = Cluster::start(1).await;
    let script = file(&cluster, "script", 0o755, r#"echo "${0##*/}" "$#" "$1""#);
    let by_name = json!({"command": ["script", "a b"], "env": {"PATH": cluster.path("")}});
    for job in [json!({"command": [script, "a b"]}), by_name] {
        assert_eq!(stdout(&cluster.run(job).await), "script 1 a b\n");
    }
}

#[tokio::test]
async fn a_line_that_is_too_long_for_one_argument_runs() {
    let cluster = Cluster::start(1).await;
    let line = format!(
        "a='{}'\necho $# $0 \"${{#a}}\"; cat; exit 3",
        "$\"x".repeat(50_000)
    );
    for (command, shell) in [(json!(line), "sh"), (json!(["bash", "-c", line]), "bash")] {
        let done = cluster
            .run(json!({"command": command, "stdin": "in"}))
            .await;
        let expected = format!("0 {shell} 150000\nin");
        assert_eq!(
            (done.exit_code, done.stdout.text()),
            (Some(3), Some(&*expected))
        );
    }
}

#[tokio::test]
async fn what_a_shell_could_not_run_either_names_the_cure() {
    let cluster = Cluster::start(1).await;
    let long = "x".repeat(150_000);
    let program = |name, mode, contents| json!({"command": [file(&cluster, name, mode, contents)]});
    for (job, cure) in [
        (program("plain", 0o644, "echo"), "chmod +x"),
        (program("lost", 0o755, r"#!/no/such\n"), "#! line"),
        (program("windows", 0o755, r"#!/bin/sh\r\n"), "Windows"),
        (
            program("foreign", 0o755, r"\177ELF\2\1\1\0"),
            "build it for",
        ),
        (json!({"command": ["/etc"]}), "is a folder"),
        (json!({"command": ["./mine"]}), "--input"),
        (json!({"command": ["echo a | wc"]}), "sh -c"),
        (json!({"command": [&long]}), "separate words"),
        (json!({"command": ["echo", &long]}), "on stdin"),
        (json!({"command": "true", "env": {"A": &long}}), "on stdin"),
    ] {
        let message = why_not(cluster.run(job).await);
        assert!(message.contains(cure), "{message}");
    }
}

#[tokio::test]
async fn a_long_name_in_a_long_path_costs_the_node_nothing() {
    let cluster = Cluster::start(1).await;
    let latch = cluster.latch("latch");
    let bystander = cluster.submit(json!({"command": latch.command()})).await;
    latch.reached(1).await;
    let warden = warden_of(cluster.process("n1").pid());
    let before = peak_resident(warden);
    // The shortest comes first, which spares the machine if this test fails.
    for length in [1000, 120_000] {
        let (name, env) = ("x".repeat(length), json!({"PATH": ":".repeat(120_000)}));
        for command in [json!([name]), json!(name), json!(["nice", name])] {
            why_not(cluster.run(json!({"command": command, "env": env})).await);
            assert!(peak_resident(warden) < before + (16 << 20));
        }
    }
    latch.open();
    assert_eq!(succeeded(&cluster, &bystander).await.attempts, 1);
}

#[tokio::test]
async fn a_detached_grandchild_is_no_child_of_the_job_and_lives_until_its_end() {
    if !has_tool("perl") {
        return;
    }
    let cluster = Cluster::start(1).await;
    let (latch, file) = (cluster.latch("latch"), cluster.path("pids"));
    let script = r#"system 'env -i setsid sleep 300 & echo $! >"$PIDS"';
                    print waitpid(-1, 1); system $ARGV[0]"#;
    let job = json!({"command": ["perl", "-e", script, latch.command()], "env": {"PIDS": file}});
    let id = cluster.submit(job).await;
    let daemon = pids_in(&file, 1).await[0];
    cluster.run(json!({"command": "setsid sleep 300 &"})).await;
    assert!(is_alive(daemon));
    latch.open();
    // It has no children, not even ones that still run.
    assert_eq!(stdout(&cluster.finished(&id).await), "-1");
    assert!(!is_alive(daemon));
}

#[tokio::test]
async fn a_detached_process_counts_as_its_jobs() {
    let cluster = Cluster::builder()
        .nodes(1)
        .flags("n1", &["--memory", "64MiB"]);
    let cluster = cluster.start().await;
    let command = format!("(setsid {} take=100 sleep=300 &); sleep 300", work::WORK);
    let done = cluster.run(json!({"command": command})).await;
    assert_eq!(done.reason, Some(FinishReason::TooLarge), "{done:?}");
}

#[tokio::test]
async fn a_killed_jobs_shared_memory_is_removed_unless_it_is_also_anothers() {
    let cluster = Cluster::start(1).await;
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let [own, older, shared, result] = ["a", "b", "c", "d"].map(|name| folder.path().join(name));
    let open = |path: &Path| format!("open={}", path.display());
    fs::write(&older, "").unwrap();
    let done = cluster
        .run(work::job("ends", &[&open(&result), "sleep=0.2"]))
        .await;
    assert_eq!(done.state, FinalState::Succeeded);

    let latch = cluster.latch("latch");
    let steps = [
        open(&older),
        open(&shared),
        open(&own),
        "segment=1".into(),
        work::at(&latch),
    ];
    let id = cluster
        .submit(work::job("killed", &steps.each_ref().map(String::as_str)))
        .await;
    latch.reached(1).await;
    let _held = fs::File::open(&shared).unwrap();
    cluster.query("job.cancel", json!({"id": id})).await;
    let done = cluster.finished(&id).await;
    assert_eq!(
        [own, older, shared, result].map(|path| path.exists()),
        [false, true, true, true]
    );
    let segments = fs::read_to_string("/proc/sysvipc/shm").unwrap();
    let mut ids = segments.lines().map(|line| line.split_whitespace().nth(1));
    assert!(!ids.any(|id| id == done.stdout.text().map(str::trim)));
}

#[tokio::test]
async fn so_is_that_of_a_job_that_outgrew_its_node() {
    let cluster = Cluster::builder()
        .nodes(1)
        .flags("n1", &["--memory", "64MiB"]);
    let cluster = cluster.start().await;
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let file = folder.path().join("file");
    let steps = [
        &format!("open={}", file.display()),
        "fill=40",
        "take=100",
        "sleep=300",
    ];
    let done = cluster.run(work::job("large", &steps)).await;
    assert_eq!(done.reason, Some(FinishReason::TooLarge), "{done:?}");
    assert!(!file.exists());
}

/// `victim` is a shell word for the process to kill. The agent is restarted, as systemd would.
async fn only_the_killer_fails(victim: &str) {
    let cluster = Cluster::builder().nodes(1).flags("n1", &[work::MANY_CPUS]);
    let cluster = cluster.start().await;
    let latch = cluster.latch("latch");
    let bystander = json!({"command": latch.command(), "max_losses": 2});
    let first = cluster.submit(bystander.clone()).await;
    latch.reached(1).await;
    let command = format!("sleep 0.3; kill -9 {victim}; sleep 300");
    let killer = cluster
        .submit(json!({"command": command, "max_losses": 2}))
        .await;
    let second = cluster.submit(bystander).await;
    let restart = async {
        loop {
            cluster.process("n1").wait().await;
            cluster.restart("n1");
        }
    };
    let done = tokio::select! {
        done = cluster.finished(&killer) => done,
        never = restart => never,
    };
    assert_eq!(done.reason, Some(FinishReason::LostTooOften));
    latch.open();
    for id in [first, second] {
        succeeded(&cluster, &id).await;
    }
}

#[tokio::test]
async fn a_job_that_kills_the_warden_fails_alone() {
    only_the_killer_fails("$PPID").await;
}

#[tokio::test]
async fn a_job_that_kills_the_agent_fails_alone() {
    only_the_killer_fails("$(cut -d ' ' -f 4 /proc/$PPID/stat)").await;
}

#[tokio::test]
async fn an_agent_outlives_a_job_that_kills_each_new_warden_at_once() {
    let cluster = Cluster::start(1).await;
    let done = cluster
        .run(json!({"command": "kill -9 $PPID; sleep 300"}))
        .await;
    assert_eq!(
        (done.reason, done.attempts),
        (Some(FinishReason::LostTooOften), 6)
    );
    assert_eq!(stdout(&cluster.run(json!({"command": "true"})).await), "");
}
