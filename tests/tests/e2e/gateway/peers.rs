//! The gateway as other people's tools see it.

use std::{fs, path::Path, process::Command, sync::OnceLock};

use plimsoll_tests::{Cluster, Process, has_packages, has_tool};
use serde_json::json;

use super::{access::token_flag, callbacks::Site, start};

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/gateway");

const TYPED: &str = include_str!("typed.toml");

/// Python with the peers' packages. `None` without pip.
fn python() -> Option<Command> {
    static INSTALLED: OnceLock<bool> = OnceLock::new();
    let packages = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers");
    let install = || has_packages(&Path::new(HERE).join("requirements.txt"), &packages);
    INSTALLED.get_or_init(install).then_some(())?;
    let mut python = Command::new("python3");
    python
        .env("PYTHONPATH", packages)
        .env("no_proxy", "127.0.0.1");
    Some(python)
}

#[tokio::test]
async fn owslib_runs_a_service_with_an_array_and_a_callback() {
    let Some(mut python) = python() else { return };
    let (cluster, site) = (Cluster::start(1).await, Site::open().await);
    let web = cluster
        .add_gateway("gateway", TYPED, &["--callback-to", &site.url("")])
        .await;
    python
        .arg(Path::new(HERE).join("ogc_subscriber.py"))
        .args([web.url("/"), site.url("/sum")]);
    let seen = Process::spawn(python).wait().await.code(0).json();
    let sum = |n| json!({"stdout": {"value": n, "mediaType": "application/json"}});
    assert_eq!(seen, sum(6));
    assert_eq!(site.answer("200 OK").await.1, sum(9));
}

#[tokio::test]
async fn schemathesis_finds_no_disagreement_with_the_api_document() {
    let Some(mut python) = python() else { return };
    let cluster = Cluster::start(1).await;
    let web = cluster
        .add_gateway("gateway", TYPED, &["--free-results", &token_flag(&cluster)])
        .await;
    python
        .current_dir(cluster.path(""))
        .args(["-m", "schemathesis.cli", "--config-file"]);
    python
        .arg(Path::new(HERE).join("schemathesis.toml"))
        .args(["run", &web.url("/api")]);
    python.args(["--seed=1", "--max-examples=5", "--phases=coverage,fuzzing"]);
    python.arg(format!(
        "--header=Authorization: {}",
        cluster.add_key("ann").await
    ));
    let ended = Process::spawn(python).wait_long().await;
    assert!(
        ended.status.success() && ended.stdout.contains("Tested: 13"),
        "{}",
        ended.stdout
    );
}

#[tokio::test]
async fn owslib_lists_describes_and_runs_a_service() {
    let Some(mut python) = python() else { return };
    let (_cluster, web) = start(1, &[]).await;
    python
        .arg(Path::new(HERE).join("ogc_client.py"))
        .arg(web.url("/"));
    let seen = Process::spawn(python).wait().await.code(0).json();

    assert_eq!(seen["listed"], json!(["factor", "gzip", "sort"]));
    let schema = &seen["described"]["inputs"]["n"]["schema"];
    assert_eq!(*schema, json!({"type": "integer", "minimum": 2}));
    assert_eq!(seen["result"], json!({"stdout": "91: 7 13\n"}));
    assert!(seen["conformance"].to_string().contains("/1.0/conf/core"));
    assert!(seen["paths"].to_string().contains("/factor/execution"));
    let id = seen["started"]["jobID"].as_str().unwrap();
    web.until_job_is(id, "successful").await;
}

#[tokio::test]
async fn promtool_accepts_the_metrics_of_a_cluster_that_is_up_or_down() {
    if !has_tool("promtool") {
        return;
    }
    let (cluster, web) = start(1, &[]).await;
    let check = async |lines: &[&str]| {
        let page = web.get("/metrics").await.is(200);
        fs::write(cluster.path("metrics"), &page.body).unwrap();
        let mut promtool = Command::new("promtool");
        promtool.args(["check", "metrics"]);
        let input = fs::File::open(cluster.path("metrics")).unwrap();
        Process::spawn_with_stdin(promtool, input)
            .wait()
            .await
            .code(0);
        lines.iter().fold(page, |page, line| page.says(line)).text()
    };
    web.call("factor", json!({"n": 91})).await.is(200);
    let odd = json!({"command": "true", "kind": "a\"b\\c\nd", "requires": {"gpu": "yes"}});
    let id = cluster.submit(odd).await;
    cluster.query("job.get", json!({"id": id})).await;
    check(&[
        "plimsoll_jobs{state=\"queued\"} 1\n",
        r#"plimsoll_kind_jobs_queued{kind="a\"b\\c\nd",reason="no_labels"} 1"#,
        "plimsoll_job_waiting_seconds_count 1\n",
        "plimsoll_placements_total 1\n",
        "plimsoll_evictions_total 0\n",
        "plimsoll_retransmissions_total ",
        "plimsoll_node_memory_bytes{node=\"n1\"} 1073741824\n",
        "plimsoll_gateway_calls_total{service=\"factor\",code=\"200\"} 1\n",
    ])
    .await;

    cluster.kill("distributor");
    let up = ["up{part=\"distributor\"} 0", "up{part=\"monitor\"} 1"];
    assert!(!check(&up).await.contains("plimsoll_jobs"));
}
