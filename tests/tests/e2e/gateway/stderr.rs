//! What callers are told of a program's stderr: its progress, their own mistakes, or nothing.

use plimsoll_tests::{Cluster, until};
use serde_json::json;

#[tokio::test]
async fn the_last_line_is_the_message_and_its_percentage_the_progress() {
    let cluster = Cluster::start(1).await;
    let (first, second) = (cluster.latch("first"), cluster.latch("second"));
    let (one, two) = (first.command(), second.command());
    let script = format!(
        r"echo loading >&2; {one}; seq 99000 >&2; printf '10%%\rstep 7, 42.5%%\r' >&2; {two}"
    );
    let services = format!(
        "[services.s]\ncommand = ['sh', '-c', {}]\nprogress = true",
        json!(script)
    );
    let web = cluster.add_gateway("gateway", &services, &[]).await;
    let id = web.start("s", json!({})).await;
    let shows = async |expected: serde_json::Value| {
        let is_so = async || {
            let status = web.get(&format!("/jobs/{id}")).await.json();
            json!([status["message"], status["progress"]]) == expected
        };
        until(&expected.to_string(), is_so).await
    };
    shows(json!(["loading", null])).await;
    let shy = services + "\nhide_stderr = true";
    let shy = cluster.add_gateway("shy", &shy, &[]).await;
    let message = async || shy.get(&format!("/jobs/{id}")).await.json()["message"].take();
    assert!(message().await.is_null());
    first.open();
    shows(json!(["step 7, 42.5%", 42])).await;
    assert_eq!(message().await, "step 7, 42.5%");
    second.open();
    shows(json!([null, 100])).await;
}

#[tokio::test]
async fn a_callers_mistake_is_a_422_and_any_other_failure_can_be_hidden() {
    let services = r#"
        [services.s]
        command = ["sh", "-c", 'printf "private trace\nno such colour\n" >&2; exit "$1"', "sh", "{code}"]
        inputs.code = { type = "integer" }
        caller_errors = [2]
        hide_stderr = true

        [services.absent]
        command = ["/private/program"]
        hide_stderr = true"#;
    let cluster = Cluster::start(1).await;
    let web = cluster.add_gateway("gateway", services, &[]).await;
    for (service, inputs, status, detail) in [
        ("s", json!({"code": 2}), 422, "no such colour"),
        ("s", json!({"code": 1}), 500, "the job failed"),
        ("absent", json!({}), 500, "the job failed"),
    ] {
        let answer = web.call(service, inputs).await.is(status);
        assert_eq!(answer.json()["detail"], detail);
        let job = format!("/jobs/{}", answer.json()["jobID"].as_str().unwrap());
        assert_eq!(web.get(&job).await.json()["message"], detail);
        assert_eq!(
            web.get(&format!("{job}/results/stdout"))
                .await
                .is(status)
                .body,
            answer.body
        );
        assert!(!answer.text().contains("private"));
    }
    assert!(
        !web.get("/jobs")
            .await
            .says("no such colour")
            .text()
            .contains("private")
    );
}
