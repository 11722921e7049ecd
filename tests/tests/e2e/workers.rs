//! Workers that behave: what their jobs get and give, how many run, and when they go.

use std::{fs, os::unix::fs::PermissionsExt};

use plimsoll_protocol::{
    FinalState,
    api::{Stream, Worker, WorkerState},
};
use plimsoll_tests::{Cluster, Signal, is_alive, until, until_some, warden_of};
use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};

use crate::{
    files::contents,
    logs::{noise, read},
    machine::root_or_skip,
    running::stdout,
    work::{
        MANY_CPUS, assert_never_overloaded, at, job, one_node, requeues, sign, signed, succeeded,
        warm, with,
    },
};

/// The process that takes a job with these fields.
async fn worker_for(cluster: &Cluster, start: &[&str], fields: Value) -> u32 {
    let done = cluster.run(with(warm(start, &["pid"]), fields)).await;
    stdout(&done).parse().unwrap()
}

async fn until_gone(pid: u32) {
    until("a worker to go", async || !is_alive(pid)).await;
}

#[tokio::test]
async fn jobs_share_a_worker_unless_they_differ_in_what_a_process_keeps() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let first = worker_for(&cluster, &[], json!({})).await;
    let other_fields = json!({"id": "own", "timeout": 60, "retries": 1, "priority": 3});
    assert_eq!(worker_for(&cluster, &[], other_fields).await, first);
    let failed = cluster.run(warm(&[], &["say=no", "code=3"])).await;
    assert_eq!((failed.state, failed.reason), (FinalState::Failed, None));
    assert_eq!(
        (failed.exit_code, failed.stdout.text()),
        (Some(3), Some("no"))
    );
    let listed = until_some("the worker to be listed with its jobs", async || {
        let is_done = |worker: &Worker| worker.jobs == 3 && worker.state == WorkerState::Idle;
        cluster.workers().await.into_iter().find(is_done)
    });
    let listed = listed.await;
    assert_eq!((listed.node.as_str(), &*listed.kind), ("n1", "warm"));
    assert!(listed.memory.0 > 0 && listed.start_seconds.is_some());

    let mut pids = vec![first];
    for fields in [
        json!({"env": {"VERSION": "2"}}),
        json!({"cwd": cluster.path("")}),
        json!({"exclusive": true}),
        json!({"needs": {"cpus": 0.5}}),
        json!({"needs": {"memory": "20MiB"}}),
    ] {
        let pid = worker_for(&cluster, &[], fields.clone()).await;
        assert!(!pids.contains(&pid), "{fields}");
        pids.push(pid);
    }
    assert_eq!(worker_for(&cluster, &[], json!({})).await, first);
}

#[tokio::test]
async fn a_request_has_its_jobs_id_attempt_and_stdin() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let job = with(
        warm(&[], &["request", "code=1"]),
        json!({"id": "a", "retries": 1}),
    );
    let done = cluster.run(job).await;
    let request: Value = serde_json::from_slice(&done.stdout.data).unwrap();
    assert_eq!(
        request,
        json!({"id": "a", "attempt": 2, "stdin": "request\ncode=1"})
    );
    let binary = with(warm(&[], &[]), json!({"stdin": {"base64": "/wD+"}}));
    assert_eq!(cluster.run(binary).await.stdout.data, [255, 0, 254]);
}

#[tokio::test]
async fn what_a_worker_prints_is_the_stderr_of_the_job_that_it_has() {
    let cluster = one_node(&[MANY_CPUS, "--max-jobs=2"]).await;
    let mut ids = Vec::new();
    for n in 0..40 {
        let print = format!("sh=echo {n} >&{}", 1 + n % 2);
        ids.push(cluster.submit(warm(&["sh=echo loading"], &[&print])).await);
    }
    for (n, id) in ids.iter().enumerate() {
        let done = succeeded(&cluster, id).await;
        assert_eq!(done.stderr.text(), Some(&*format!("{n}\n")));
        assert_eq!(done.stdout.bytes, 0);
    }
}

#[tokio::test]
async fn a_warm_jobs_long_output_is_whole_in_its_logs() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let (all, file) = (noise(700_000), cluster.path("noise"));
    fs::write(&file, &all).unwrap();
    let print = format!("sh=cat {}", file.display());
    let copy = format!("stdout_file={}", file.display());
    for (step, expected) in [
        ("letters=900000", vec![b'x'; 900_000]),
        (&copy, all.clone()),
    ] {
        let id = cluster.submit(warm(&[], &[&print, step])).await;
        assert_eq!(
            succeeded(&cluster, &id).await.stdout.bytes,
            expected.len() as u64
        );
        assert!(read(&cluster, &id, Stream::Stdout).await == (expected, 0));
        assert!(read(&cluster, &id, Stream::Stderr).await == (all.clone(), 0));
    }

    let latch = cluster.latch("latch");
    let id = cluster
        .submit(warm(&[], &["sh=echo early", &at(&latch)]))
        .await;
    let is_stored = async || read(&cluster, &id, Stream::Stderr).await.0 == b"early\n";
    until("a running job's output to be stored", is_stored).await;
}

#[tokio::test]
async fn each_job_has_a_folder_for_its_files_and_the_worker_keeps_its_own() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let data = noise(100_000);
    let object = cluster.client().upload(&data[..]).await.unwrap();
    let files = json!({"inputs": {"in": object}, "outputs": ["out"]});
    let step = r#"sh=cat "$DIR/in" >>own; cat own >>$TMPDIR/t; cp $TMPDIR/t "$DIR/out"; echo $DIR"#;
    for copies in [1, 3] {
        let done = cluster.run(with(warm(&[], &[step]), files.clone())).await;
        assert_eq!(done.state, FinalState::Succeeded, "{done:?}");
        assert!(contents(&cluster, &done.outputs[0]).await == data.repeat(copies));
        let folder = done.stderr.text().unwrap().trim();
        until("a job's folder to go", async || {
            !fs::exists(folder).unwrap()
        })
        .await;
    }
    let mut echo = with(warm(&[], &[]), json!({"stdin_file": object}));
    echo.as_object_mut().unwrap().remove("stdin");
    let id = cluster.submit(echo).await;
    succeeded(&cluster, &id).await;
    assert!(read(&cluster, &id, Stream::Stdout).await == (data, 0));
}

#[tokio::test]
async fn a_worker_that_knows_of_no_stdin_file_gets_a_long_input_whole_or_fails() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let command = ["python3", "-c", include_str!("../../../examples/shout.py")];
    let submit = async |letters| {
        let object = cluster.client().upload(&b"a".repeat(letters)[..]).await;
        let job = json!({"command": command, "warm": true, "stdin_file": object.unwrap()});
        cluster.submit(job).await
    };
    let id = submit(1 << 20).await;
    succeeded(&cluster, &id).await;
    let shouted = [b"A".repeat(1 << 20), b"\n".into()].concat();
    assert!(read(&cluster, &id, Stream::Stdout).await == (shouted, 0));

    let id = submit((1 << 20) + 1).await;
    assert_eq!(cluster.finished(&id).await.state, FinalState::Failed);
}

#[tokio::test]
async fn what_python_prints_without_a_flush_belongs_to_the_job_that_it_has() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let program = include_str!("../../../examples/shout.py");
    let program = program.replace("json.loads(line)", "json.loads(line); print(job['stdin'])");
    for word in ["one", "two"] {
        let job = json!({"command": ["python3", "-c", program], "warm": true, "stdin": word});
        let done = cluster.run(job).await;
        assert_eq!(done.stderr.text().map(str::trim), Some(word));
    }
}

#[tokio::test]
async fn a_worker_runs_as_the_job_user_and_gets_no_file_that_is_not_that_users() {
    if !root_or_skip("--job-user") {
        return;
    }
    let cluster = one_node(&[MANY_CPUS, "--job-user=nobody"]).await;
    let set_mode =
        |name, mode| fs::set_permissions(cluster.path(name), PermissionsExt::from_mode(mode));
    fs::write(cluster.path("private"), "root's").unwrap();
    set_mode("private", 0o600).unwrap();
    set_mode("", 0o711).unwrap();
    // The `work` program may lie where that user cannot reach it.
    let script = r#"echo '{"ready": true}' >/dev/fd/4
        while read -r request; do
            id -un >"$TMPDIR/name"
            printf '{"id": "%s", "stdout_file": "%s"}\n' "$ID" "${FILE:-$TMPDIR/name}" >/dev/fd/4
        done </dev/fd/3"#;
    let job = |id, file| json!({"id": id, "command": script, "warm": true, "env": {"ID": id, "FILE": file}});
    assert_eq!(
        stdout(&cluster.run(job("own", "".into())).await),
        "nobody\n"
    );
    let refused = cluster.run(job("private", cluster.path("private"))).await;
    assert_eq!(
        (refused.state, refused.stdout.bytes),
        (FinalState::Failed, 0)
    );
    assert!(refused.message.unwrap().contains("stdout_file"));
}

#[tokio::test]
async fn a_timeout_or_a_cancel_stops_a_worker_that_is_quick_to_replace() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let (latch, pids) = (cluster.latch("latch"), cluster.path("pids"));
    let hang = warm(&[&sign(&pids)], &[&at(&latch)]);
    let id = cluster.submit(hang.clone()).await;
    latch.reached(1).await;
    cluster.client().cancel(&id).await.unwrap();
    assert_eq!(cluster.finished(&id).await.state, FinalState::Cancelled);
    until_gone(signed(&pids)[0]).await;

    let done = cluster.run(with(hang, json!({"timeout": 0.2}))).await;
    assert_eq!(done.state, FinalState::TimedOut);
    until_gone(signed(&pids)[1]).await;
    let next = cluster.run(warm(&[&sign(&pids)], &["say=next"])).await;
    assert_eq!(stdout(&next), "next");
}

#[tokio::test]
async fn a_job_runs_out_if_its_worker_is_slow_to_replace() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let (latch, start) = (cluster.latch("latch"), ["sleep=6"]);
    // Every job takes a second, so the node expects that. The start does not count towards the timeout.
    let usual = with(warm(&start, &["sleep=1", "pid"]), json!({"timeout": 5}));
    let worker = async || stdout(&cluster.run(usual.clone()).await).to_owned();
    let pid = worker().await;

    let late = with(
        warm(&start, &["sleep=1", "say=late"]),
        json!({"timeout": 0.05}),
    );
    let done = cluster.run(late).await;
    assert_eq!((done.state, done.stdout.bytes), (FinalState::TimedOut, 0));
    assert_eq!(worker().await, pid);

    let id = cluster
        .submit(warm(&start, &[&at(&latch), "say=late"]))
        .await;
    latch.reached(1).await;
    cluster.client().cancel(&id).await.unwrap();
    latch.open();
    assert_eq!(cluster.finished(&id).await.state, FinalState::Cancelled);
    assert_eq!(worker().await, pid);
}

#[tokio::test]
async fn jobs_that_wait_get_more_workers_than_there_are_cpus() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let (latch, mut ids) = (cluster.latch("latch"), Vec::new());
    // Or its memory would be guessed, until the first of them ends.
    let job = with(
        warm(&[], &[&at(&latch)]),
        json!({"needs": {"memory": "1MiB"}}),
    );
    for _ in 0..24 {
        ids.push(cluster.submit(job.clone()).await);
    }
    latch.reached(ids.len()).await;
    latch.open();
    for id in &ids {
        assert_eq!(succeeded(&cluster, id).await.attempts, 1);
    }
}

#[tokio::test]
async fn kept_workers_are_started_beforehand() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let pids = cluster.path("pids");
    let keep = json!({"job": warm(&[&sign(&pids)], &[]), "count": 2});
    let are_ready = async || cluster.query("workers.keep", keep.clone()).await["ready"] == 2;
    until("two workers to be ready", are_ready).await;
    let pid = worker_for(&cluster, &[&sign(&pids)], json!({})).await;
    assert!(signed(&pids).contains(&pid) && signed(&pids).len() == 2);
    let are_kept = async || {
        cluster.query("workers.keep", keep.clone()).await;
        cluster.workers().await.iter().all(|worker| worker.kept)
    };
    until("both to show as kept", are_kept).await;
}

#[tokio::test]
async fn an_idle_worker_gives_its_memory_to_a_job_at_no_cost() {
    let cluster = one_node(&[MANY_CPUS, "--memory=256MiB"]).await;
    // One job says what it needs, and the other just takes it.
    for (kind, needs) in [("said", json!({"memory": "160MiB"})), ("unsaid", json!({}))] {
        let pid = worker_for(&cluster, &["take=120"], json!({})).await;
        let wait = format!("sh=while [ -e /proc/{pid} ]; do sleep 0.05; done");
        let done = cluster.run(with(
            job(kind, &["take=150", &wait]),
            json!({"needs": needs}),
        ));
        let done = done.await;
        assert_eq!((done.state, done.attempts), (FinalState::Succeeded, 1));
    }
    assert_eq!(requeues(&cluster).await, []);
    assert_never_overloaded(&cluster).await;
}

#[tokio::test]
async fn a_worker_that_leaks_a_mebibyte_a_job_serves_5000_on_a_small_node() {
    let cluster = one_node(&["--memory=512MiB"]).await;
    let jobs = format!("{}\n", warm(&[], &["take=1"])).repeat(1000);
    let file = cluster.path("jobs");
    fs::write(&file, jobs).unwrap();
    let submit = ["submit", "--wait", "--file", file.to_str().unwrap()];
    // In parts, so that on a busy machine none outlasts the harness's patience.
    for _ in 0..5 {
        cluster.cli(&submit).await.code(0);
    }
    assert_never_overloaded(&cluster).await;
}

#[tokio::test]
async fn no_worker_outlives_its_agent_or_its_warden() {
    let cluster = one_node(&[MANY_CPUS]).await;
    // It does not exit when its requests end.
    let stubborn = with(
        job("stubborn", &["serve", "sleep=600"]),
        json!({"warm": true, "stdin": "pid"}),
    );
    let start = async || {
        stdout(&cluster.run(stubborn.clone()).await)
            .parse()
            .unwrap()
    };

    let pid = start().await;
    let warden = warden_of(cluster.process("n1").pid());
    kill_process(Pid::from_raw(warden as i32).unwrap(), Signal::KILL).unwrap();
    until_gone(pid).await;

    let pid = start().await;
    cluster.terminate("n1").await.code(0);
    until_gone(pid).await;

    cluster.restart("n1");
    let pid = start().await;
    cluster.kill("n1");
    until_gone(pid).await;
}
