//! Real messages against the schemas that `plimsoll schema` prints.

use std::collections::BTreeSet;

use plimsoll_tests::{Cluster, until};
use serde_json::{Value, json};

fn check(schemas: &Value, name: &str, message: &Value) -> Result<(), String> {
    let (mut compiler, mut compiled) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.enable_format_assertions();
    compiler
        .add_resource("urn:schema", schemas[name].clone())
        .unwrap();
    let schema = compiler.compile("urn:schema", &mut compiled).unwrap();
    compiled
        .validate(message, schema)
        .map_err(|error| format!("{name}: {message}: {error:#}"))
}

#[tokio::test]
async fn every_schema_fits_real_messages_and_refuses_wrong_ones() {
    let cluster = Cluster::start(1).await;
    let schemas = cluster.cli(&["schema", "--json"]).await.code(0).json();
    let mut used = BTreeSet::new();
    let mut fits = |name: &str, message: &Value| {
        check(&schemas, name, message).unwrap();
        used.insert(name.to_owned());
    };
    for job in [
        json!({"id": "runs", "command": ["sleep", "600"], "timeout": "1h", "meta": [1]}),
        json!({"id": "waits", "command": "true", "after": ["runs"], "needs": {"memory": "1MiB"}}),
        json!({"id": "fails", "command": "cat; false", "stdin": {"base64": "/w=="}, "retries": 1, "batch": "b", "kind": "cat"}),
        json!({"id": "fails", "command": "true"}),
        json!({"id": "rejected", "command": "true", "after": ["nothing"]}),
    ] {
        fits("job", &job);
        cluster.submit(job).await;
    }
    cluster.started(&"runs".parse().unwrap(), 1).await;
    cluster.finished(&"fails".parse().unwrap()).await;
    cluster.run(json!({"command": "true", "kind": "cat"})).await;
    let worker = r#"echo '{"ready": true}' >&4; sed --unbuffered 's/"stdin":/"stdout":/' <&3 >&4"#;
    let warm = json!({"command": worker, "warm": true, "urgent": true, "stdin": "x"});
    let reply = cluster.query("call", warm.clone()).await;
    assert_eq!(reply["stdout"]["text"], "x", "{reply}");
    // Its reply goes nowhere, and it waits for such a node.
    let waiting =
        json!({"id": "called", "command": "true", "requires": {"gpu": "yes"}, "deadline": "1h"});
    let sent = (cluster.nats()).publish("plimsoll.api.call", waiting.to_string().into());
    sent.await.unwrap();
    until("the call and the worker to be known", async || {
        cluster.query("call.get", json!({"id": "called"})).await["state"] == "queued"
            && cluster.query("workers", json!({})).await["workers"][0].is_object()
    })
    .await;
    for (query, request) in [
        ("call", warm.clone()),
        ("call", json!({"command": "false"})),
        ("call.get", json!({"id": "called"})),
        ("workers", json!({})),
        ("workers.keep", json!({"job": warm, "count": 1})),
        ("status", json!({})),
        ("troubles", json!({})),
        ("queue", json!({})),
        ("counters", json!({})),
        ("nodes", json!({"all": true})),
        ("job.get", json!({"id": "runs"})),
        ("job.get", json!({"id": "waits"})),
        ("job.get", json!({"id": "fails", "history": true})),
        ("job.wait", json!({"id": "rejected", "timeout": "5s"})),
        ("job.logs", json!({"id": "fails", "stream": "stdout"})),
        ("jobs.list", json!({"limit": 10})),
        ("kinds.cap", json!({"kind": "cat", "max_running": 2})),
        ("kinds", json!({})),
        (
            "batch.update",
            json!({"batch": "b", "priority": 1, "halt_after": null}),
        ),
        ("batches", json!({"limit": 5})),
        (
            "owners.set",
            json!({"name": "ann", "weight": 2, "max_running": 3, "max_queued": null}),
        ),
        ("owners", json!({})),
        ("usage", json!({"since": "2d", "by": "kind"})),
        ("resources.cap", json!({"resource": "seat", "total": 3})),
        ("resources", json!({})),
        ("resources.cap", json!({"resource": "seat", "total": null})),
        ("kinds.forget", json!({"kind": "cat"})),
        ("job.cancel", json!({"id": "runs"})),
        ("job.cancel", json!({"batch": "b"})),
        ("node.drain", json!({"node": "n1"})),
    ] {
        fits(&format!("{query}.request"), &request);
        fits(
            &format!("{query}.reply"),
            &cluster.query(query, request).await,
        );
    }
    fits(
        "error",
        &cluster.query("job.get", json!({"id": "nothing"})).await,
    );
    for event in cluster.job_events().await {
        fits("job-event", &json!(event));
    }
    for event in cluster.node_events().await {
        fits("node-event", &json!(event));
    }
    assert!(
        used.iter().eq(schemas.as_object().unwrap().keys()),
        "{used:?}"
    );

    for (name, wrong) in [
        ("job", json!({"command": "true", "comand": "true"})),
        ("job", json!({"command": 7})),
        ("job", json!({"command": "true", "id": "a.b"})),
        ("job.get.reply", json!({"id": "a", "state": "running"})),
        (
            "job-event",
            json!({"v": 1, "type": "finished", "time": "2026-01-01T00:00:00Z", "id": "a"}),
        ),
    ] {
        assert!(check(&schemas, name, &wrong).is_err(), "{wrong}");
    }
}
