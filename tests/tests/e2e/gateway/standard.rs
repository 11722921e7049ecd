//! What OGC's schemas and its test suite ask of the replies, and the filters of `job-list`.

use plimsoll_tests::{Cluster, Web};
use serde_json::{Value, json};

use super::EXAMPLES;

const ECHO: &str = include_str!("../../../../examples/echo.toml");
const JSON: &str = r##"
[services.json]
command = ["cat"]
inputs.x = { stdin = true, schema = { "$defs".n = { const = 1 }, anyOf = [{ type = "null" }, { "$ref" = "#/$defs/n" }], if = {} } }
outputs.stdout.media_type = "application/json"
"##;

async fn start(flags: &[&str]) -> (Cluster, Web) {
    let cluster = Cluster::start(1).await;
    let web = cluster
        .add_gateway("gateway", &[EXAMPLES, ECHO, JSON].concat(), flags)
        .await;
    (cluster, web)
}

fn relations(status: &Value) -> Vec<&str> {
    let links = status["links"].as_array().unwrap().iter();
    links
        .map(|link| link["rel"].as_str().unwrap().rsplit('/').next().unwrap())
        .collect()
}

#[tokio::test]
async fn replies_are_as_the_schemas_and_the_suite_have_them() {
    let (cluster, web) = start(&[]).await;
    let request = |mode, pause| json!({"inputs": {"text": "hi", "pause": pause}, "mode": mode, "response": "document"});
    assert_eq!(
        web.execute("echo", request("sync", 0), &[])
            .await
            .is(200)
            .json(),
        json!({"stdout": "hi"})
    );
    let accepted = web
        .execute("echo", request("async", 60), &[])
        .await
        .is(201)
        .json();
    let id = accepted["jobID"].as_str().unwrap();
    web.until_job_is(id, "running").await;
    for status in [
        web.get(&format!("/jobs/{id}")).await.json(),
        accepted.clone(),
    ] {
        assert_eq!(relations(&status), ["self", "monitor"]);
        assert_eq!(
            (&status["type"], &status["processID"]),
            (&json!("process"), &json!("echo"))
        );
        assert!(
            status
                .as_object()
                .unwrap()
                .values()
                .all(|value| !value.is_null())
        );
    }

    // `results.yaml` has no place for null, and `schema.yaml` none for a later draft's keywords.
    let output = async |x| {
        let request = json!({"inputs": {"x": x}, "response": "document"});
        web.execute("json", request, &[]).await.is(200).json()["stdout"].take()
    };
    assert_eq!(
        output(json!(1)).await,
        json!({"value": 1, "mediaType": "application/json"})
    );
    assert_eq!(
        output(json!(null)).await,
        json!({"value": "bnVsbA==", "encoding": "base64", "mediaType": "application/json"})
    );
    let input = web.get("/processes/json").await.json()["inputs"]["x"].take();
    let shown = input["schema"].to_string();
    assert!(
        ["$", "const", "\"if\"", "\"null\""]
            .iter()
            .all(|word| !shown.contains(word)),
        "{shown}"
    );
    assert_eq!(input["jsonSchema"]["anyOf"][0], json!({"type": "null"}));

    let classes = async |web: &Web| {
        let all = web.get("/conformance").await.text();
        ["job-list", "dismiss", "callback"].map(|class| all.contains(&format!("/conf/{class}")))
    };
    let flags = ["--free-results", "--callback-to=http://127.0.0.1:1"];
    assert_eq!(classes(&web).await, [true, false, false]);
    assert_eq!(
        classes(&cluster.add_gateway("other", ECHO, &flags).await).await,
        [true; 3]
    );
}

#[tokio::test]
async fn jobs_are_listed_by_their_time_and_their_duration() {
    let (_cluster, web) = start(&[]).await;
    web.call("echo", json!({"text": "", "pause": 0}))
        .await
        .is(200);
    web.call("echo", json!({"text": "", "pause": 1}))
        .await
        .is(200);
    let list =
        async |query: &str| web.get(&format!("/jobs?{query}")).await.is(200).json()["jobs"].take();
    let Value::Array(all) = list("").await else {
        panic!()
    };
    let [slow, quick] = &all[..] else {
        panic!("{all:?}")
    };
    assert!(
        slow["created"].as_str() <= slow["started"].as_str() && slow["started"] != slow["finished"]
    );
    let (early, late) = (
        quick["created"].as_str().unwrap(),
        slow["created"].as_str().unwrap(),
    );
    // The same clock time, an hour further west, is an hour later.
    let (later, earlier) = (early.replace('Z', "-01:00"), late.replace('Z', "+01:00"));
    for (query, expected) in [
        (format!("datetime={early}"), json!([quick])),
        (format!("datetime={late}/.."), json!([slow])),
        (format!("datetime=/{early}"), json!([quick])),
        (format!("datetime={earlier}/{later}"), json!(all)),
        (format!("datetime={later}/"), json!([])),
        (
            format!("datetime={late}&minDuration=1&maxDuration=600"),
            json!([slow]),
        ),
        (format!("datetime={late}&maxDuration=0"), json!([])),
        ("minDuration=600".into(), json!([])),
    ] {
        assert_eq!(list(&query).await, expected, "{query}");
    }
    web.get("/jobs?minDuration=soon")
        .await
        .is(400)
        .says("`minDuration`");
}
