//! The commands, as users type them.

use std::{fs, io::Write};

use plimsoll_protocol::{FinalState, JobId};
use plimsoll_tests::{Cluster, Port, Process, Signal, plimsoll, plimsoll_path, until};
use serde_json::json;

use crate::guide::script;

#[tokio::test]
async fn run_passes_on_output_and_says_how_the_job_ended_in_its_exit_code() {
    let cluster = Cluster::start(1).await;
    let sh = async |script| cluster.cli(&["run", "--", "sh", "-c", script]).await;
    let ended = sh("echo out; echo err >&2; exit 3").await.code(3);
    assert_eq!((&*ended.stdout, &*ended.stderr), ("out\n", "err\n"));
    sh("kill -TERM $$").await.code(143).says("signal 15");
    sh("touch result").await.code(0).says("scratch folder");
    assert_eq!(sh("seq 100000").await.code(0).stdout.len(), 588_895);
    cluster
        .cli(&["run", "--timeout=0.1", "sleep", "600"])
        .await
        .code(124);
    cluster
        .cli(&["run", "no-such-program"])
        .await
        .code(127)
        .says("no-such-program");
    cluster
        .cli(&["run", "--cwd=relative", "true"])
        .await
        .code(125)
        .says("absolute");
    let result = cluster
        .cli(&["run", "--json", "echo", "$HOME; *"])
        .await
        .code(0)
        .json();
    assert_eq!(result["stdout"]["text"], "$HOME; *\n");
}

#[tokio::test]
async fn run_takes_piped_bytes_and_the_callers_folder() {
    let cluster = Cluster::start(1).await;
    let bytes: Vec<u8> = (0..=255).collect();
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&bytes).unwrap();
    drop(writer);
    let mut command = cluster.command(&["run", "--here", "--", "tee", "copy"]);
    command.current_dir(cluster.path(""));
    let run = Process::spawn_with_stdin(command, reader);
    run.wait().await.code(0);
    assert_eq!(run.stdout_bytes(), bytes);
    assert_eq!(fs::read(cluster.path("copy")).unwrap(), bytes);
}

#[tokio::test]
async fn ctrl_c_cancels_the_job_of_run_but_not_of_wait() {
    let cluster = Cluster::start(1).await;
    let id: JobId = "long".parse().unwrap();
    let submit =
        Process::spawn(cluster.command(&["submit", "--wait", "--id=long", "sleep", "600"]));
    until("the id", async || submit.stdout() == "long\n").await;
    cluster.started(&id, 1).await;
    submit.signal(Signal::INT);
    submit.wait().await.code(130);
    assert!(
        cluster
            .cli(&["job", "long"])
            .await
            .stdout
            .contains("running on n1")
    );
    cluster.cli(&["cancel", "long"]).await.code(0);
    assert_eq!(cluster.finished(&id).await.state, FinalState::Cancelled);

    let id: JobId = "mine".parse().unwrap();
    let run = Process::spawn(cluster.command(&["run", "--id=mine", "sleep", "600"]));
    cluster.started(&id, 1).await;
    run.signal(Signal::INT);
    run.wait().await.code(130).says("cancelled mine");
    assert_eq!(cluster.finished(&id).await.state, FinalState::Cancelled);
}

#[tokio::test]
async fn submit_takes_many_jobs_and_waiting_lists_the_failures() {
    let cluster = Cluster::start(2).await;
    let script = "[ {} != 7 ] || { printf 'un\\033lucky' >&2; exit 2; }";
    let array = [
        "submit",
        "--wait",
        "--array=1-20",
        "--id=a{}",
        "sh",
        "-c",
        script,
    ];
    let ended = cluster.cli(&array).await.code(1).says("a7 failed on n");
    let ended = ended
        .says("exit code 2: un\\u{1b}lucky")
        .says("19 of 20 jobs");
    assert!(ended.stdout.lines().eq((1..=20).map(|n| format!("a{n}"))));
    assert_eq!(
        cluster.cli(&["wait", "a1", "a1"]).await.code(0).stdout,
        "a1 succeeded\n"
    );
    cluster
        .cli(&["wait", "a1", "a99"])
        .await
        .code(1)
        .says("a99");

    let list = cluster.path("list").display().to_string();
    fs::write(&list, "\u{feff}it's $(é); x\r\n\r\n").unwrap();
    let each = [
        "submit",
        "--wait",
        "--json",
        "--each-line",
        &list,
        "echo",
        "<{}>",
    ];
    let result = cluster.cli(&each).await.code(0).json();
    assert_eq!(result["stdout"]["text"], "<it's $(é); x>\n");

    fs::write(
        &list,
        "{\"id\": \"good\", \"command\": \"true\"}\n{\"command\": 7}",
    )
    .unwrap();
    cluster
        .cli(&["submit", "--file", &list])
        .await
        .code(1)
        .says("line 2: `command`");
    cluster.cli(&["job", "good"]).await.code(1);
}

#[tokio::test]
async fn wait_and_events_miss_nothing_while_they_are_away_from_a_restarted_nats() {
    let cluster = Cluster::start(1).await;
    let latch = cluster.latch("latch");
    let events = Process::spawn(cluster.command(&["events", "--jobs", "--json"]));
    events.until_it_says("following").await;
    let array = [
        "submit",
        "--wait",
        "--array=1-100",
        "sh",
        "-c",
        &latch.command(),
    ];
    let submit = Process::spawn(cluster.command(&array));
    until("the ids", async || submit.stdout().lines().count() == 100).await;

    events.signal(Signal::STOP);
    submit.signal(Signal::STOP);
    cluster.restart("nats");
    latch.open();
    for id in submit.stdout().lines() {
        cluster.finished(&id.parse().unwrap()).await;
    }
    events.signal(Signal::CONT);
    submit.signal(Signal::CONT);

    submit.wait().await.code(0).says("100 of 100");
    let stored = cluster.job_events().await;
    let stored: String = stored
        .iter()
        .map(|e| serde_json::to_string(e).unwrap() + "\n")
        .collect();
    until("every event", async || {
        events.stdout().len() >= stored.len()
    })
    .await;
    assert!(events.stdout().starts_with(&stored));
}

#[tokio::test]
async fn the_cluster_can_be_looked_at_and_drained() {
    let cluster = Cluster::start(1).await;
    let shown = async |arguments: &[&str]| cluster.cli(arguments).await.code(0).stdout;
    cluster
        .run(json!({"command": "true", "kind": "red\u{1b}[31m"}))
        .await;
    assert!(shown(&["kinds"]).await.ends_with("  red\\u{1b}[31m\n"));
    shown(&["kinds", "--forget", "red\u{1b}[31m"]).await;
    assert_eq!(shown(&["kinds", "--json"]).await, "{\"kinds\":[]}\n");
    assert!(shown(&["nodes"]).await.contains("\nn1    ready"));
    assert!(
        shown(&["events", "--no-follow"])
            .await
            .contains("succeeded on n1")
    );

    let latch = cluster.latch("latch");
    let id = cluster.submit(json!({"command": latch.command()})).await;
    cluster.started(&id, 1).await;
    let drain = Process::spawn(cluster.command(&["drain", "n1", "--wait"]));
    drain.until_it_says("waiting for 1 job on n1").await;
    latch.open();
    assert_eq!(
        drain.wait().await.code(0).stdout,
        "n1: draining, with 0 jobs\n"
    );
    assert_eq!(cluster.finished(&id).await.attempts, 1);
    shown(&["drain", "n1", "--undo"]).await;
    shown(&["run", "true"]).await;
}

#[tokio::test]
async fn a_command_that_cannot_reach_nats_names_the_address() {
    let port = Port::free();
    for (arguments, code) in [(&["nodes"][..], 1), (&["run", "true"], 125)] {
        let mut command = plimsoll();
        command.args(["--server", &port.url()]).args(arguments);
        Process::spawn(command)
            .wait()
            .await
            .code(code)
            .says(&port.url());
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = std::process::Command::new(plimsoll_path());
    let ended = command
        .args(["completions", "bash"])
        .stdout(writer)
        .output()
        .unwrap();
    assert_eq!(ended.stderr, b"");
}

#[tokio::test]
async fn a_line_that_reaches_its_job_another_way_is_no_argument() {
    let cluster = Cluster::start(1).await;
    for (rest, printed) in [
        ("--input {} -- wc -c", "3 a\n"),
        ("--input in={} -- wc -c in", "3 in\n"),
        ("--stdin-file {} -- wc -c", "3\n"),
        ("--env LINE={} -- printenv LINE", "a\n"),
    ] {
        let line = format!("echo hi >a; echo a | plimsoll submit --print --each-line - {rest}");
        assert_eq!(script(&cluster, &line).wait().await.code(0).stdout, printed);
    }
}

#[tokio::test]
async fn what_is_valid_but_seldom_meant_gets_a_remark() {
    let cluster = Cluster::start(1).await;
    let typed = async |line: &str| cluster.cli(&Vec::from_iter(line.split(' '))).await.code(0);
    assert_eq!(typed("submit --id a -- echo --wait").await.stderr, "");
    assert_eq!(typed("run --id a -- echo --wait").await.stderr, "");
    for (line, remark) in [
        ("submit echo --wait", "--wait goes to the program"),
        ("submit --array 1-2 echo {.}", "only {} is replaced"),
        ("submit --array 1-2 true", "all alike"),
        (
            "submit --each f=*.txt -- echo {f}",
            "pipe `ls` to --each f=@-",
        ),
        ("cap typo 1", "no job of this kind"),
    ] {
        typed(line).await.says(remark);
    }
    let stuck = cluster.command(&["submit", "--wait", "--requires=gpu=1", "true"]);
    Process::spawn(stuck)
        .until_it_says("waits: no node has the labels")
        .await;
}

#[tokio::test]
async fn a_hangup_cancels_the_job_of_run_unless_it_is_ignored() {
    let cluster = Cluster::start(1).await;
    for (prefix, state) in [
        ("", FinalState::Cancelled),
        ("nohup", FinalState::Succeeded),
    ] {
        let (id, latch) = (
            format!("job{prefix}"),
            cluster.latch(&format!("latch{prefix}")),
        );
        let mut command = std::process::Command::new("env");
        command
            .arg("--default-signal=HUP")
            .args(prefix.split_whitespace());
        command
            .arg(plimsoll_path())
            .args(["--server", &cluster.url()]);
        command.args(["run", "--id", &id, "sh", "-c", &latch.command()]);
        let run = Process::spawn(command);
        latch.reached(1).await;
        run.signal(Signal::HUP);
        if state == FinalState::Succeeded {
            latch.open();
        }
        run.wait()
            .await
            .code(if prefix.is_empty() { 129 } else { 0 });
        assert_eq!(cluster.finished(&id.parse().unwrap()).await.state, state);
    }
}
