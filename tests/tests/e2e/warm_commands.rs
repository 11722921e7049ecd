//! `run --warm` and `submit --warm`.

use std::fs::{self, File};

use plimsoll_tests::{Cluster, Process, has_tool};

/// Answers with its input in capitals, and fails on `bad`. Given the file `in`, it copies that to `out`.
const WORKER: &str = r#"
import json, os, shutil
with open(3, "rb") as requests, open(4, "w") as replies:
    print(json.dumps({"ready": True}), file=replies, flush=True)
    for line in requests:
        job, reply = json.loads(line), {}
        text = open(job["stdin_file"]).read() if "stdin_file" in job else job["stdin"]
        if os.path.exists(job.get("dir", "/nowhere") + "/in"):
            shutil.copy(job["dir"] + "/in", job["dir"] + "/out")
        reply.update(id=job["id"], stdout=text.upper() + "\n", exit_code=3 * (text == "bad"))
        print(json.dumps(reply), file=replies, flush=True)
"#;

fn spawn(cluster: &Cluster, line: &str, stdin: &str) -> Process {
    let words = line
        .split(' ')
        .chain(["--warm", "--", "python3", "-c", WORKER]);
    let mut command = cluster.command(&Vec::from_iter(words));
    command.current_dir(cluster.path(""));
    fs::write(cluster.path("stdin"), stdin).unwrap();
    Process::spawn_with_stdin(command, File::open(cluster.path("stdin")).unwrap())
}

#[tokio::test]
async fn run_gives_a_worker_its_stdin_and_its_files() {
    if !has_tool("python3") {
        return;
    }
    let cluster = Cluster::start(1).await;
    let run = async |line, stdin: &str| spawn(&cluster, line, stdin).wait().await;
    assert_eq!(
        run("run --urgent --stdin {}", "").await.code(0).stdout,
        "{}\n"
    );
    assert_eq!(run("run", "bad").await.code(3).stdout, "BAD\n");
    let long = "line\n".repeat(100_000);
    assert!(run("run", &long).await.code(0).stdout == long.to_uppercase() + "\n");
    fs::write(cluster.path("in"), "letters").unwrap();
    assert_eq!(run("run -i in -o out", "x").await.code(0).stdout, "X\n");
    assert_eq!(fs::read_to_string(cluster.path("out")).unwrap(), "letters");
}

#[tokio::test]
async fn submit_gives_each_line_or_number_as_stdin() {
    if !has_tool("python3") {
        return;
    }
    let cluster = Cluster::start(1).await;
    let submit = async |line, stdin| spawn(&cluster, line, stdin).wait().await;
    let lines = submit("submit --each-line - --print", "a b\n$(id) {}\n").await;
    assert_eq!(lines.code(0).stdout, "A B\n$(ID) {}\n");
    let numbers = submit("submit --array 1-3 --stdin n={} --print", "").await;
    assert_eq!(numbers.code(0).stdout, "N=1\nN=2\nN=3\n");
    let alike = submit("submit --array 1-2 --stdin n --wait", "").await;
    alike.code(0).says("write {} in --stdin");

    let failed = submit("submit --each-line - --batch b --wait", "good\nbad\n").await;
    failed
        .code(1)
        .says("exit code 3 [bad]")
        .says("plimsoll resubmit b");
    let again = cluster.cli(&["resubmit", "b", "--print"]).await;
    assert_eq!(again.code(1).stdout, "BAD\n");
}

#[tokio::test]
async fn a_list_that_would_give_each_job_its_own_worker_is_refused() {
    let cluster = Cluster::start(0).await;
    for line in [
        "submit --warm --commands -",
        "submit --warm --array 1-2 -- worker {}",
        "submit --warm --array 1-2 --env N={} -- worker",
    ] {
        let refused = cluster.cli(&Vec::from_iter(line.split(' '))).await;
        refused.code(1).says("a worker of its own");
    }
    cluster.cli(&["workers"]).await.code(0).says("no workers");
}
