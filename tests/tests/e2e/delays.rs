//! Whoever waits for a job that cannot start is told why, once, and what to do.

use plimsoll_tests::{Cluster, Process};
use serde_json::json;

#[tokio::test]
async fn run_says_why_no_node_will_take_its_job_also_in_a_script() {
    let cluster = Cluster::start(1).await;
    let run = |flag| Process::spawn(cluster.command(&["run", "-n", flag, "echo", "ran"]));
    let (mistyped, huge) = (run("--requires=gpu=a10O"), run("--memory=900TiB"));
    mistyped.until_it_says("gpu=a10O. Check --requires").await;
    huge.until_it_says("large enough").await;
    // By the time that a later one has spoken, the first has looked again.
    let later = run("--requires=gpu=other");
    later.until_it_says("gpu=other").await;
    cluster.add_node("gpu", &["--label", "gpu=a10O"]).await;
    let ended = mistyped.wait().await.code(0);
    assert_eq!((&*ended.stdout, ended.stderr.lines().count()), ("ran\n", 1));
}

#[tokio::test]
async fn a_job_that_runs_for_long_does_not_hide_one_that_cannot_start() {
    let cluster = Cluster::start(1).await;
    let latch = cluster.latch("latch");
    let long = json!({"id": "a", "command": latch.command()});
    let stuck = json!({"id": "stuck", "command": "true", "requires": {"zone": "eats"}});
    let file = cluster.path("jobs");
    std::fs::write(&file, format!("{long}\n{stuck}")).unwrap();
    let submit = cluster.command(&["submit", "--wait", "--file", file.to_str().unwrap()]);
    let submit = Process::spawn(submit);
    cluster.started(&"a".parse().unwrap(), 1).await;
    let wait = Process::spawn(cluster.command(&["wait", "a", "stuck"]));
    for process in [submit, wait] {
        process
            .until_it_says("stuck waits: no node has the labels")
            .await;
        process.until_it_says("`plimsoll nodes`").await;
    }
}
