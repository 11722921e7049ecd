//! Warm services: their calls, their durable jobs and their workers.

use std::collections::BTreeSet;

use plimsoll_protocol::{JobChange, MAX_JOB_BYTES};
use plimsoll_tests::{Answer, Browser, Cluster, Web, has_tool, until};
use serde_json::{Value, json};

/// Runs the input `script` in a shell. Without one, it answers with its inputs as they came.
const WORKER: &str = r#"
import json, subprocess
with open(3, "rb") as requests, open(4, "w") as replies:
    print(json.dumps({"ready": True}), file=replies, flush=True)
    for line in requests:
        job = json.loads(line)
        stdin = open(job["stdin_file"]).read() if "stdin_file" in job else job["stdin"]
        reply, script = {"id": job["id"], "stdout": stdin}, json.loads(stdin).get("script")
        if script:
            ran = subprocess.run(script, shell=True, cwd=job.get("dir"), stdout=subprocess.PIPE)
            reply.update(stdout=ran.stdout.decode(), exit_code=ran.returncode)
        print(json.dumps(reply), file=replies, flush=True)
"#;
const SCRIPT: &str = "inputs.script = { type = 'string' }";

/// A warm service with these further keys.
fn service(name: &str, keys: &str) -> String {
    format!("[services.{name}]\ncommand = ['python3', '-c', '''{WORKER}''']\nwarm = true\n{keys}\n")
}

/// A node, and a gateway with the service `sh` and these others. `None` without Python.
async fn start(others: &[String], flags: &[&str]) -> Option<(Cluster, Web)> {
    has_tool("python3").then_some(())?;
    let (cluster, services) = (
        Cluster::start(1).await,
        service("sh", SCRIPT) + &others.concat(),
    );
    let web = cluster.add_gateway("gateway", &services, flags).await;
    Some((cluster, web))
}

async fn sh(web: &Web, script: &str) -> Answer {
    web.call("sh", json!({"script": script})).await
}

fn has_record(answer: &Answer) -> bool {
    let mut links = answer.headers.get_all("link").iter();
    links.any(|link| link.as_bytes().ends_with(b"rel=\"monitor\""))
}

async fn stored_messages(cluster: &Cluster, stream: &str) -> u64 {
    let jetstream = async_nats::jetstream::new(cluster.nats().clone());
    let stream = jetstream.get_stream(stream).await.unwrap();
    stream.cached_info().state.messages
}

#[tokio::test]
async fn calls_share_a_worker_and_only_a_failure_leaves_an_event() {
    let Some((cluster, web)) = start(&[], &[]).await else {
        return;
    };
    let mut workers = BTreeSet::new();
    for _ in 0..5 {
        let answer = sh(&web, "echo $PPID").await.is(200);
        assert_eq!(answer.header("content-type"), "text/plain; charset=utf-8");
        assert!(answer.headers.contains_key("content-security-policy") && !has_record(&answer));
        workers.insert(answer.text());
    }
    assert_eq!(workers.len(), 1, "{workers:?}");

    let failure = sh(&web, "echo out of paint >&2; exit 3").await.is(500);
    assert!(!has_record(&failure));
    let failure = failure.says("out of paint").json();
    assert_eq!(failure["exit_code"], 3);
    let id = failure["jobID"].as_str().unwrap();
    assert_eq!(cluster.finished(&id.parse().unwrap()).await.seq, 0);
    assert_eq!(cluster.job_events().await.len(), 1);
    let shown = cluster.cli(&["job", id]).await.code(0).stdout;
    assert!(
        shown.contains("only this outcome") && shown.contains("out of paint"),
        "{shown}"
    );
    until("`jobs` to list the call", async || {
        let listed = cluster.cli(&["jobs"]).await.code(0).stdout;
        listed.contains(id) && listed.contains("failed: exit 3")
    })
    .await;

    let crash = sh(&web, "kill -9 $PPID").await.is(500).json();
    assert_eq!(crash["reason"], "worker_failed");
    sh(&web, "echo again").await.is(200).says("again");
}

#[tokio::test]
async fn inputs_arrive_as_one_object_however_large() {
    let inputs = "inputs.text = { type = 'string' }\n\
                  inputs.n = { type = 'integer', default = 7 }\n\
                  inputs.on = { type = 'boolean', default = true }\n\
                  inputs.data = { type = 'binary', default = '/w==' }";
    let Some((_cluster, web)) = start(&[service("echo", inputs)], &[]).await else {
        return;
    };
    let cases = [
        ("é\"\n".to_owned(), false),
        ("a".repeat(MAX_JOB_BYTES - 4096), false),
        ("a".repeat(MAX_JOB_BYTES), true),
        ("\"".repeat(MAX_JOB_BYTES / 4), true),
    ];
    for (text, is_file) in cases {
        let answer = web.call("echo", json!({"text": text})).await.is(200);
        let expected = json!({"text": text, "n": 7, "on": true, "data": {"base64": "/w=="}});
        assert!(answer.json() == expected, "{}", text.len());
        assert_eq!(has_record(&answer), is_file, "{}", text.len());
    }
    let wrong = web.call("echo", json!({"text": "", "n": 0.5})).await;
    wrong.is(400).says("`n` must be a whole number");
}

#[tokio::test]
async fn a_request_is_a_durable_job_if_anything_of_it_must_be_kept() {
    let others = [
        service("recorded", &format!("{SCRIPT}\nrecord = true")),
        service(
            "reads",
            &format!("{SCRIPT}\ninputs.data = {{ type = 'string', file = 'data' }}"),
        ),
        service(
            "writes",
            &format!("{SCRIPT}\noutputs.plot = {{ file = 'plot.txt' }}"),
        ),
    ];
    let Some((_cluster, web)) = start(&others, &[]).await else {
        return;
    };
    let inputs = json!({"script": "echo echo hi"});
    let id = web.start("sh", json!({"inputs": inputs})).await;
    web.until_job_is(&id, "successful").await;
    let earlier = json!({"script": {"href": format!("/jobs/{id}/results/stdout")}});
    let key = [("idempotency-key", "k")];
    let draw = json!({"script": "echo hi >plot.txt"});
    for answer in [
        web.call("sh", earlier).await,
        web.call("recorded", inputs.clone()).await,
        web.call("reads", json!({"script": "cat data", "data": "hi\n"}))
            .await,
        web.execute(
            "writes",
            json!({"inputs": draw, "outputs": {"plot": {}}}),
            &[],
        )
        .await,
        web.execute("sh", json!({"inputs": inputs}), &key).await,
    ] {
        let answer = answer.is(200).says("hi\n");
        let job = answer.header("link").split(['<', '>']).nth(1).unwrap();
        assert_eq!(web.get(job).await.is(200).json()["status"], "successful");
    }
    let outputs = json!({"stdout": {"transmissionMode": "reference"}});
    let request = json!({"inputs": inputs, "outputs": outputs, "response": "document"});
    let document = web.execute("sh", request, &[]).await.is(200).json();
    let linked = web.get(document["stdout"]["href"].as_str().unwrap()).await;
    linked.is(200).says("echo hi");

    let no_file = json!({"inputs": inputs, "outputs": {"stdout": {}}});
    assert!(!has_record(
        &web.execute("writes", no_file, &[]).await.is(200)
    ));
}

#[tokio::test]
async fn a_long_stdout_comes_whole_and_is_then_removed() {
    let Some((cluster, web)) = start(&[], &["--max-body", "2MiB"]).await else {
        return;
    };
    let ask = async |response: &str, lines: u32, code: u8| {
        let inputs = json!({"script": format!("seq {lines}; exit {code}")});
        web.execute("sh", json!({"inputs": inputs, "response": response}), &[])
            .await
    };
    for lines in [2, 50_000, 250_000] {
        let expected: String = (1..=lines).map(|n| format!("{n}\n")).collect();
        assert!(
            ask("raw", lines, 0).await.is(200).text() == expected,
            "{lines}"
        );
        let document = ask("document", lines, 0).await.is(200).json();
        assert!(document == json!({"stdout": expected}), "{lines}");
    }
    ask("document", 400_000, 0)
        .await
        .is(406)
        .says("ask for it raw");
    ask("raw", 250_000, 1).await.is(500);
    until("the stored output to be removed", async || {
        stored_messages(&cluster, "OBJ_PLIMSOLL_FILES").await == 0
    })
    .await;
}

#[tokio::test]
async fn a_call_outlasts_its_leader() {
    let Some((cluster, web)) = start(&[], &[]).await else {
        return;
    };
    let latch = cluster.latch("latch");
    let fail_over = async {
        latch.reached(1).await;
        cluster.restart("distributor");
        latch.reached(2).await;
        latch.open();
    };
    let script = format!("{}; echo done", latch.command());
    let (answer, ()) = tokio::join!(sh(&web, &script), fail_over);
    answer.is(200).says("done");
}

#[tokio::test]
async fn a_call_ends_with_its_caller_or_at_its_deadline() {
    let Some((cluster, web)) = start(&[], &["--max-wait", "1h"]).await else {
        return;
    };
    let latch = cluster.latch("latch");
    let request = json!({"inputs": {"script": latch.command()}});
    tokio::select! {
        answer = web.execute("sh", request.clone(), &[]) => panic!("{answer:?}"),
        () = latch.reached(1) => {}
    }
    until("the call to be cancelled", async || {
        cluster.query("counters", json!({})).await["finished"]["cancelled"] == 1
    })
    .await;
    web.execute("sh", request, &[("prefer", "wait=1")])
        .await
        .is(504);
    let events = cluster.job_events().await;
    assert!(
        events
            .iter()
            .all(|e| matches!(e.change, JobChange::Finished(_)))
    );
}

#[tokio::test]
async fn a_flooded_service_leaves_a_place_to_the_others() {
    let others = [service("other", SCRIPT)];
    let Some((cluster, web)) = start(&others, &["--max-waiting", "8"]).await else {
        return;
    };
    // With no node, every call waits.
    cluster.terminate("n1").await.code(0);
    let until_waiting = async |calls: usize| {
        let line = format!("gateway_calls_waiting {calls}\n");
        until(&line, async || {
            web.get("/metrics").await.text().contains(&line)
        })
        .await;
    };
    let flood = futures_util::future::join_all((0..7).map(|_| sh(&web, "true")));
    let other = async {
        until_waiting(7).await;
        sh(&web, "true").await.is(503).says("its whole share");
        web.call("other", json!({"script": "true"})).await
    };
    let mend = async {
        until_waiting(8).await;
        cluster.restart("n1");
    };
    let (flood, other, ()) = tokio::join!(flood, other, mend);
    for answer in flood.into_iter().chain([other]) {
        answer.is(200);
    }
}

#[tokio::test]
async fn kept_workers_start_beforehand_and_show_everywhere() {
    let others = [service("kept", "keep_warm = 2")];
    let Some((cluster, web)) = start(&others, &[]).await else {
        return;
    };
    until("two workers to be kept", async || {
        let listed = cluster.cli(&["workers", "--json"]).await.code(0).json();
        let is_kept = |w: &&Value| w["kept"] == true && w["state"] == "idle" && w["kind"] == "kept";
        listed["workers"]
            .as_array()
            .unwrap()
            .iter()
            .filter(is_kept)
            .count()
            == 2
    })
    .await;
    let table = cluster.cli(&["workers"]).await.code(0).stdout;
    assert!(
        table.contains("idle, kept") && table.contains("python3 -c"),
        "{table}"
    );
    web.call("kept", json!({})).await.is(200);
    until("the metrics to have the workers", async || {
        let idle = "plimsoll_node_workers{node=\"n1\",state=\"idle\"} 2\n";
        web.get("/metrics").await.text().contains(idle)
    })
    .await;
    let metrics = web.get("/metrics").await;
    let metrics = metrics.says("plimsoll_node_worker_starts_total{node=\"n1\"} 2\n");
    metrics.says("plimsoll_node_idle_worker_memory_bytes{node=\"n1\"} ");
    for command in ["nodes", "top"] {
        let shown = cluster.cli(&[command]).await.code(0).stdout;
        assert!(
            shown.contains("WORKERS") && shown.contains(" / 2 "),
            "{shown}"
        );
    }
    if has_tool("chromium") {
        let mut browser = Browser::start().await;
        browser.open(&web.url("/ui")).await;
        browser
            .until_it_shows("#nodes article", &["n1", "2 idle in"])
            .await;
        browser
            .until_it_shows("#warm:not([hidden]) tr", &["kept"])
            .await;
        assert!(browser.faults.is_empty(), "{:?}", browser.faults);
    }
}
