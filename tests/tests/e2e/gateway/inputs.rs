//! What callers send arrives as text, or is refused by name.

use plimsoll_tests::{Cluster, Process, plimsoll};
use serde_json::json;

use super::{EXAMPLES, start};

const ECHOES: &str = r#"
[services.argument]
command = ["printf", "[%s][%s]", "{x}", "{n}"]
inputs.x = { type = "string" }
inputs.n = { type = "integer", default = 7 }

[services.script]
command = ["sh", "-c", 'printf %s "$1"', "sh", "{x}"]
inputs.x = { type = "string" }

[services.stdin]
command = ["cat"]
inputs.x = { type = "string", stdin = true }
"#;

#[tokio::test]
async fn text_that_looks_like_code_arrives_as_text_or_is_refused_by_its_type() {
    let (cluster, services) = (Cluster::start(1).await, format!("{EXAMPLES}{ECHOES}"));
    let web = cluster.add_gateway("gateway", &services, &[]).await;
    let texts = [
        "; rm x",
        "$(id)",
        "`id`",
        "../x",
        "{n}",
        "<script>",
        "a b\n'\"*",
        "é",
        "",
    ];
    for text in texts {
        let answer = web.call("argument", json!({"x": text})).await.is(200);
        assert_eq!(answer.text(), format!("[{text}][7]"));
        assert_eq!(answer.header("content-type"), "text/plain; charset=utf-8");
        assert_eq!(answer.header("x-content-type-options"), "nosniff");
        assert!(answer.header("content-security-policy").contains("sandbox"));
        for service in ["script", "stdin"] {
            assert_eq!(web.call(service, json!({"x": text})).await.text(), text);
        }
        let refusal = web.call("factor", json!({"n": text})).await.is(400);
        assert_eq!(refusal.says("whole number").json()["input"], "n");
    }
    let option = web.call("argument", json!({"x": "--help"})).await;
    option.is(400).says("`x` must not begin with `-`");
}

#[tokio::test]
async fn a_bad_request_names_its_cause_and_starts_nothing() {
    let (cluster, web) = start(1, &[]).await;
    let post = async |body: &str| {
        let json = [("content-type", "application/json; charset=utf-8")];
        let path = "/processes/factor/execution";
        web.send("POST", path, &json, body.into()).await
    };
    for (body, cause) in [
        ("{}", "`n` is required"),
        (r#"{"inputs": {"n": 1}}"#, "`n` must be at least 2"),
        (r#"{"inputs": {"n": [4, 6]}}"#, "`n` must be a whole"),
        (r#"{"inputs": {"n": {}}}"#, "`n` must be a plain value"),
        (r#"{"inputs": {"n": 4, "m": 1}}"#, "`m` is unknown"),
        (r#"{"n": 4}"#, "unknown field `n`"),
        (r#"{"command": "id"}"#, "unknown field `command`"),
        (r#"{"outputs": {"plot": {}}}"#, "`plot` is unknown"),
        (r#"{"response": "html"}"#, "`raw` or `document`"),
        (r#"{"subscriber": {}}"#, "`subscriber`"),
        (r#"{"inputs": "#, "EOF"),
        (r#"[{"n": 4}]"#, "JSON object"),
        ("", "JSON object"),
    ] {
        post(body).await.is(400).says(cause);
    }
    let unknown = web.call("nothing", json!({})).await;
    unknown.is(404).says("/no-such-process");
    web.get("/processes/factor/execution").await.is(405);
    web.get("/processes/%ff").await.is(400);
    web.get("/processes?limit=0").await.is(400).says("`limit`");
    web.get("/jobs?datetime=2026")
        .await
        .is(400)
        .says("`datetime`");
    web.get("/nothing").await.is(404);
    assert!(cluster.job_events().await.is_empty());

    // Neither a float nor 64 bits could represent it.
    let long = post(r#"{"inputs": {"n": {"value": 18446744073709551617}}}"#).await;
    long.is(200)
        .says("18446744073709551617: 274177 67280421310721");
}

#[tokio::test]
async fn a_mistake_in_the_services_file_names_its_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[services.a]\ncommand = ['true']\n\ntimeot = 3").unwrap();
    let mut gateway = plimsoll();
    gateway
        .args(["gateway", "--check", "--services"])
        .arg(file.path());
    let ended = Process::spawn(gateway).wait().await;
    ended.code(1).says("line 4: unknown field `timeot`");
}
