//! `plimsoll dev`.

use std::{fs, path::Path};

use plimsoll_tests::{Ended, Port, Process, Signal, Web, descendants, is_alive, plimsoll, until};

fn dev(port: &Port, data: &Path, nodes: &str) -> Process {
    let mut command = plimsoll();
    command.args(["dev", "--nodes", nodes, "--port", &port.to_string()]);
    command.arg("--data-dir").arg(data);
    // It is for some other cluster, and no part may get it.
    command.env("PLIMSOLL_JOIN", "plimsoll1_other");
    Process::spawn(command)
}

async fn cli(port: &Port, arguments: &[&str]) -> Ended {
    let mut command = plimsoll();
    command.env("NATS_URL", port.url()).args(arguments);
    Process::spawn(command).wait().await
}

#[tokio::test]
async fn the_queue_is_kept_and_no_way_of_stopping_leaves_a_process() {
    let (port, data) = (Port::free(), tempfile::tempdir().unwrap());
    let first = dev(&port, data.path(), "0");
    first.until_it_says("ready: 0 nodes").await;
    cli(&port, &["submit", "--id=kept", "echo", "hi"])
        .await
        .code(0);
    cli(&port, &["submit", "--id=long", "sleep", "600"])
        .await
        .code(0);
    dev(&port, data.path(), "0")
        .wait()
        .await
        .code(1)
        .says("--port");
    dev(&Port::free(), data.path(), "0")
        .wait()
        .await
        .code(1)
        .says("--data-dir");
    first.signal(Signal::TERM);
    first.wait().await.code(0);

    for (nodes, signal) in [("2", Signal::INT), ("1", Signal::KILL)] {
        let dev = dev(&port, data.path(), nodes);
        dev.until_it_says("ready: ").await;
        let kept = cli(&port, &["wait", "--json", "kept"]).await.code(0).json();
        assert_eq!(kept["stdout"]["text"], "hi\n");
        let is_the_job = |pid| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|c| c == b"sleep\n");
        until("the long job", async || {
            descendants(dev.pid()).into_iter().any(is_the_job)
        })
        .await;

        let processes = descendants(dev.pid());
        dev.signal(signal);
        let ended = dev.wait().await;
        assert_eq!(ended.status.success(), signal == Signal::INT, "{ended:?}");
        until("every process to end", async || {
            !processes.iter().copied().any(is_alive)
        })
        .await;
    }
}

#[tokio::test]
async fn each_has_a_gateway_even_if_its_port_is_taken() {
    let wanted = Port::free();
    let mut running = Vec::new();
    for _ in 0..2 {
        let (port, data) = (Port::free(), tempfile::tempdir().unwrap());
        let mut command = plimsoll();
        command.args([
            "dev",
            &format!("--port={port}"),
            &format!("--http-port={wanted}"),
        ]);
        command.arg("--data-dir").arg(data.path());
        let dev = Process::spawn(command);
        dev.until_it_says("Ctrl-C").await;
        let log = dev.stderr();
        let (_, rest) = log.split_once("dashboard is at http://127.0.0.1:").unwrap();
        let mut http = Port::free();
        http.number = rest.split('/').next().unwrap().parse().unwrap();
        assert_eq!(http.number == wanted.number, running.is_empty(), "{log}");
        let web = Web::on(http);
        web.call("factor", serde_json::json!({"n": 91}))
            .await
            .says("7 13");
        running.push((dev, port, data));
    }
}
