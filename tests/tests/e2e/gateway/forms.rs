//! Forms, long uploads, and inputs that are arrays or objects.

use std::process::Command;

use base64::{Engine, engine::general_purpose::STANDARD};
use plimsoll_tests::{Cluster, Process, Web, has_tool, until};
use serde_json::json;
use tokio::io::AsyncWriteExt;

const SERVICES: &str = r#"
[services.copy]
command = ["sh", "-c", 'cp data copy; printf %s "$1"', "sh", "{n}"]
inputs.data = { type = "binary", file = "data" }
inputs.n = { type = "integer", default = 7 }
outputs.copy = { file = "copy" }

[services.converter]
command = ["cp", "data", "copy"]
inputs.data = { type = "binary", file = "data" }
outputs.copy = { file = "copy" }
returns = ["copy"]

[services.count]
command = ["wc", "-c"]
inputs.text = { type = "string", stdin = true }

[services.shapes]
command = ["sh", "-c", 'echo "$1 $2 $(cat)"', "sh", "{xs}", "{any}"]
inputs.xs = { type = "array", items = { type = "integer", minimum = 0 }, max_length = 3 }
inputs.settings = { type = "object", stdin = true, default = {} }
inputs.any = { default = "x", schema = '{"type": ["string", "null"]}' }
"#;

/// The status and the body.
async fn curl(cluster: &Cluster, web: &Web, service: &str, parts: &[&str]) -> (u16, Vec<u8>) {
    let mut curl = Command::new("curl");
    curl.current_dir(cluster.path("")).args([
        "-s",
        "--noproxy",
        "*",
        "-o",
        "body",
        "-w",
        "%{http_code}",
    ]);
    curl.args(parts.iter().flat_map(|part| ["-F", part]));
    curl.arg(web.url(&format!("/processes/{service}/execution")));
    let status = Process::spawn(curl).wait().await.stdout.parse().unwrap();
    (status, std::fs::read(cluster.path("body")).unwrap())
}

fn random(bytes: usize) -> Vec<u8> {
    let mut data = vec![0; bytes];
    fastrand::Rng::with_seed(1).fill(&mut data);
    data
}

#[tokio::test]
async fn a_form_has_a_part_for_each_input_and_its_files_may_be_longer_than_a_body() {
    if !has_tool("curl") {
        return;
    }
    let cluster = Cluster::start(1).await;
    let web = cluster
        .add_gateway(
            "gateway",
            SERVICES,
            &["--max-body=64KiB", "--max-upload=4MiB"],
        )
        .await;
    let (data, text) = (random(3_000_000), "é".repeat(500_000));
    for (name, bytes) in [
        ("data", &data[..]),
        ("text", text.as_bytes()),
        ("huge", &random(5 << 20)),
        ("xs", b"\xef\xbb\xbf[1,\r\n2]\r\n"),
    ] {
        std::fs::write(cluster.path(name), bytes).unwrap();
    }
    let send = async |service, parts: &[&str]| curl(&cluster, &web, service, parts).await;
    let only = |output| format!(r#".request={{"outputs": {{"{output}": {{}}}}}}"#);
    assert!(send("copy", &["data=@data", &only("copy")]).await == (200, data));
    assert_eq!(
        send("copy", &[&only("stdout"), "n=12", "data=short"]).await,
        (200, b"12".into())
    );
    assert_eq!(
        send("count", &["text=@text"]).await,
        (200, b"1000000\n".into())
    );
    assert_eq!(
        send("shapes", &["xs=@xs"]).await,
        (200, b"[1,\r\n2] \"x\" {}\n".into())
    );
    assert_eq!(
        send("shapes", &["xs=1", "xs=2"]).await,
        (200, b"[1,2] \"x\" {}\n".into())
    );
    assert_eq!(send("converter", &["data=abc"]).await, (200, b"abc".into()));
    for (service, parts, status, cause) in [
        ("copy", &["data=@huge"][..], 413, "--max-upload"),
        ("copy", &["data=@data", "n=x"], 400, "`n` must be a whole"),
        ("copy", &["data=a", "data=b"], 400, "given twice"),
        ("copy", &["file=a"], 400, "`file` is unknown"),
        ("copy", &["n=1"], 400, "`data` is required"),
        ("count", &["text=@data"], 400, "UTF-8"),
        ("shapes", &["xs=[1 2]"], 400, "`xs` must be JSON"),
        ("shapes", &["xs=1", "xs=two"], 400, "at /1"),
        ("shapes", &["xs=@text"], 413, "--max-body"),
    ] {
        let (code, body) = send(service, parts).await;
        let body = String::from_utf8(body).unwrap();
        assert!(code == status && body.contains(cause), "{parts:?}: {body}");
    }
    let raw = async |headers: &[(&str, &str)], body: String| {
        web.send("POST", "/processes/copy/execution", headers, body)
            .await
    };
    let form = ("content-type", "Multipart/Form-Data; boundary=b");
    let cut = "--b\r\nContent-Disposition: form-data; name=data\r\n\r\nabc";
    raw(&[form], cut.into())
        .await
        .is(400)
        .says("cannot read the form");
    raw(&[("content-type", "multipart/form-data")], cut.into())
        .await
        .is(400)
        .says("boundary");
    raw(&[form, ("content-encoding", "gzip")], cut.into())
        .await
        .is(415);

    // Neither a refused upload nor a broken one leaves anything but the first job's output.
    let mut caller = tokio::net::TcpStream::connect(web.address()).await.unwrap();
    let head = "POST /processes/copy/execution HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4000000\r\n\
                Content-Type: multipart/form-data; boundary=b\r\n\r\n";
    let stored = async || {
        let store = async_nats::jetstream::new(cluster.nats().clone());
        store
            .get_stream("OBJ_PLIMSOLL_FILES")
            .await
            .unwrap()
            .cached_info()
            .state
            .bytes
    };
    until("the uploads to go", async || stored().await < 3_100_000).await;
    caller
        .write_all([head, cut, &text].concat().as_bytes())
        .await
        .unwrap();
    until("the upload to begin", async || stored().await > 3_500_000).await;
    drop(caller);
    until("the upload to go", async || stored().await < 3_100_000).await;
}

#[tokio::test]
async fn very_long_base64_is_passed_on_as_it_arrives() {
    let cluster = Cluster::start(1).await;
    let web = cluster
        .add_gateway("gateway", SERVICES, &["--max-body=32MiB"])
        .await;
    let data = random(13_000_000);
    let body = format!(
        r#"{{"outputs": {{"copy": {{}}}}, "inputs": {{"data": {{"value": "{}", "encoding": "base64"}}, "n": 1}}}}"#,
        STANDARD.encode(&data).replace('/', r"\/")
    );
    let answer = web.send(
        "POST",
        "/processes/copy/execution",
        &[("content-type", "application/json")],
        body,
    );
    assert!(answer.await.body == data);
}

#[tokio::test]
async fn arrays_and_objects_are_checked_and_reach_the_program_as_json() {
    let cluster = Cluster::start(1).await;
    let web = cluster.add_gateway("gateway", SERVICES, &[]).await;
    for (inputs, expected) in [
        (
            json!({"xs": [1, 2], "settings": {"a": [null]}}),
            r#"[1,2] "x" {"a":[null]}"#,
        ),
        (
            json!({"xs": {"value": []}, "any": null, "settings": {"value": {"value": 1}}}),
            r#"[] null {"value":1}"#,
        ),
        (
            json!({"xs": [], "any": {"value": null}, "settings": {"value": 1, "unit": "m"}}),
            r#"[] null {"unit":"m","value":1}"#,
        ),
    ] {
        assert_eq!(
            web.call("shapes", inputs).await.is(200).text().trim(),
            expected
        );
    }
    for (inputs, name, cause) in [
        (json!({"xs": [1, -2]}), "xs", "at /1"),
        (json!({"xs": [1, 2, 3, 4]}), "xs", "3 items"),
        (json!({"xs": "[1]"}), "xs", "want array"),
        (json!({"xs": [], "settings": []}), "settings", "want object"),
        (json!({"xs": [], "any": 1}), "any", "got number"),
    ] {
        assert_eq!(
            web.call("shapes", inputs).await.is(400).says(cause).json()["input"],
            name
        );
    }
}
