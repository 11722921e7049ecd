//! The console's pages, and other sites' pages, in a real browser.

use std::{fs, process::Command};

use plimsoll_protocol::JobSpec;
use plimsoll_tests::{Browser, Cluster, Port, Process, Web, has_tool, until};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use super::{EXAMPLES, access::token_flag, console_api::key, start, with_latched};
use crate::work::WORK;

const MARKUP: &str = "<img src=x onerror=alert(1)>";
/// One red pixel.
const GIF: &[u8] =
    b"GIF89a\x01\0\x01\0\x80\0\0\xff\0\0\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
const FRAME: &str = r#"
[services.frame]
command = ["sh", "-c", 'cp photo framed.gif; echo "$4" >notes.json; echo "$1 $2 $3"; cat', "sh",
  "{width}", "{style}", "{matte}", "{tags}"]
inputs.photo = { type = "binary", file = "photo" }
inputs.caption = { type = "string", stdin = true }
inputs.width = { type = "integer", minimum = 1, maximum = 9, default = 2 }
inputs.style = { type = "string", enum = ["oak", "steel"], default = "oak" }
inputs.matte = { type = "boolean", default = false }
inputs.tags = { type = "array", default = [] }
outputs.framed = { file = "framed.gif", media_type = "image/gif" }
outputs.notes = { file = "notes.json", media_type = "application/json" }
"#;

async fn open(web: &Web, page: &str) -> Browser {
    let mut browser = Browser::start().await;
    browser.open(&web.url(&format!("/ui/{page}"))).await;
    browser
}

#[tokio::test]
async fn a_form_runs_a_service_with_a_file_shows_its_image_and_gives_a_line_for_curl() {
    if !has_tool("chromium") || !has_tool("curl") {
        return;
    }
    let cluster = Cluster::start(1).await;
    let web = cluster.add_gateway("gateway", FRAME, &[]).await;
    let (photo, caption) = ("it's; a.gif", format!("@{MARKUP}\n'two'"));
    fs::write(cluster.path(photo), GIF).unwrap();
    let mut browser = open(&web, "#/services").await;
    browser.click("#catalog a").await;
    browser
        .until_it_shows("#versions", &["gateway's file"])
        .await;
    browser
        .choose_file("#input-photo", &cluster.path(photo))
        .await;
    browser.fill("#input-caption", &caption).await;
    browser.fill("#input-style", "steel").await;
    browser.click("#input-matte").await;

    browser.fill("#input-tags", "[1,").await;
    browser.click("#start").await;
    browser.until_it_shows("#refusal-tags", &["not JSON"]).await;
    let tags = r#"[{"id": 12345678901234567891}]"#;
    browser.fill("#input-tags", tags).await;
    browser.fill("#input-width", "10").await;
    browser.click("#start").await;
    browser
        .until_it_shows("#refusal-width", &["at most 9"])
        .await;
    assert_eq!(
        browser.eval("document.activeElement.id").await,
        "input-width"
    );

    browser.fill("#input-width", "3").await;
    browser.click("#start").await;
    let stdout = format!("3 steel true\n{caption}");
    browser.until_it_shows("#result pre", &[&stdout]).await;
    let indented = "[\n  {\n    \"id\": 12345678901234567891\n  }\n]";
    browser.until_it_shows("#result pre", &[indented]).await;
    let widths = "Promise.all([...result.querySelectorAll('img')]\
        .map(image => image.decode().then(() => image.naturalWidth)))";
    assert_eq!(browser.eval(widths).await, json!([1]));

    let mut shell = Command::new("sh");
    shell.args(["-c", &browser.text("#curl").await]);
    shell.current_dir(cluster.path("")).env("no_proxy", "*");
    let ran = Process::spawn(shell).wait().await.code(0);
    assert!(ran.stdout.contains(&stdout) && ran.stdout.contains("GIF89a"));

    browser.click("#run-state a").await;
    browser.until_it_shows("#job .inputs", &[&caption]).await;
    browser.click("#job-results button").await;
    browser.until_it_shows("#job-results img", &[]).await;
    assert!(browser.faults.is_empty(), "{:?}", browser.faults);
}

#[tokio::test]
async fn a_failure_that_is_5000_jobs_old_is_found_read_and_run_again() {
    if !has_tool("chromium") || !has_tool("python3") {
        return;
    }
    let cluster = Cluster::start(1).await;
    let model = cluster.path("model");
    let script = json!(format!(
        "import sys; print(open({model:?}).read(), sys.stdin.read())"
    ));
    let services = format!(
        "[services.guess]\ncommand = ['python3', '-c', {script}]\n\
         inputs.text = {{ type = 'string', stdin = true }}"
    );
    let web = cluster.add_gateway("gateway", &services, &[]).await;
    let failure = web.call("guess", json!({"text": MARKUP})).await.is(500);
    let id = failure.json()["jobID"].as_str().unwrap().to_owned();
    let later = json!({"command": [WORK, "serve"], "warm": true, "kind": "later"});
    let later = JobSpec::parse(later.to_string().as_bytes()).unwrap();
    let mut submissions = cluster.client().submit_all(vec![later; 5000]);
    while let Some(submitted) = submissions.next().await {
        submitted.unwrap();
    }
    until("5,000 later jobs to end", async || {
        cluster
            .client()
            .counters()
            .await
            .unwrap()
            .finished
            .succeeded
            == 5000
    })
    .await;

    let mut browser = open(&web, "#/jobs").await;
    let newest = browser.text("#found a").await;
    browser.click("#paging a").await;
    browser
        .until_it_shows("#paging", &["Newest", "Older"])
        .await;
    assert_ne!(browser.text("#found a").await, newest);
    browser.fill("#search [name=state]", "failed").await;
    browser
        .until_it_shows("#found tr", &[&id, "exit code 1"])
        .await;
    browser.click("#found a").await;
    browser
        .until_it_shows("#job .inputs", &["text", MARKUP])
        .await;
    let traceback = ["Traceback", "FileNotFoundError"];
    browser.until_it_shows("#job pre.stderr", &traceback).await;
    let bookmark = format!("#/jobs?state=failed&job={id}");
    assert_eq!(browser.eval("location.hash").await, bookmark);

    fs::write(model, "mended").unwrap();
    browser.click("#resubmit").await;
    browser
        .until_it_shows("#job pre.stdout", &["mended", MARKUP])
        .await;
    browser.open(&web.url("/ui/#/services/guess")).await;
    browser.until_it_shows("#failures tr", &[&id]).await;
    assert!(browser.faults.is_empty(), "{:?}", browser.faults);
}

#[tokio::test]
async fn a_key_sees_its_own_jobs_and_their_progress_and_cancels_them() {
    if !has_tool("chromium") {
        return;
    }
    let cluster = Cluster::start(1).await;
    let latch = cluster.latch("latch");
    let services = with_latched(&latch).replace("\"echo $P", "\"echo 40% done >&2; echo $P");
    let services = services + "\nprogress = true";
    let web = cluster
        .add_gateway("gateway", &services, &[&token_flag(&cluster)])
        .await;
    let (ours, theirs) = (key(&cluster, "acme").await, key(&cluster, "rival").await);
    let (request, bearer) = (json!({"inputs": {"n": 91}}), format!("Bearer {theirs}"));
    web.execute("factor", request, &[("authorization", &bearer)])
        .await
        .is(200);

    let mut browser = open(&web, "").await;
    browser.fill("#token", &ours).await;
    browser.click("#login button").await;
    browser
        .until_it_shows("#catalog", &["factor", "latched"])
        .await;
    assert_eq!(browser.text("#pages").await, "ServicesJobs");
    browser.click("#catalog a[href$=latched]").await;
    browser.click("#start").await;
    browser
        .until_it_shows("#run-state", &["running", "40% done"])
        .await;
    assert_eq!(browser.eval("progress.value").await, 40);
    assert!(!browser.text("#curl").await.contains(&ours));
    browser.click("#stop").await;
    browser.until_it_shows("#run-state", &["cancelled"]).await;

    browser.click("#start").await;
    latch.reached(2).await;
    browser.click("#pages a[href$=jobs]").await;
    browser
        .until_it_shows("#found", &[&latch.runs()[0], &latch.runs()[1]])
        .await;
    assert!(!browser.text("#found").await.contains("factor"));
    browser.click("#found a").await;
    browser.click("#cancel").await;
    browser.until_it_shows("#job dl", &["cancelled"]).await;
    assert!(browser.faults.is_empty(), "{:?}", browser.faults);

    cluster.cli(&["keys", "revoke", "acme"]).await.code(0);
    browser.until_it_shows("#login", &["wrong"]).await;
    assert!(!browser.text("body").await.contains("latched"));
}

#[tokio::test]
async fn charts_open_with_what_happened_before() {
    if !has_tool("chromium") {
        return;
    }
    let (_cluster, web) = start(1, &[]).await;
    let traffic = async || web.get("/ui/api/services/factor").await.json()["traffic"].take();
    until("two samples", async || !traffic().await.is_null()).await;
    web.call("factor", json!({"n": 91})).await.is(200);
    until("one more", async || {
        traffic().await["whole"]["requests"] == 1
    })
    .await;

    let mut browser = open(&web, "").await;
    browser.until_it_shows("#nodes svg", &[]).await;
    // A chart is 300 wide, and spans 30 s or more.
    let start = r"document.querySelector('#nodes .line').getAttribute('d').match(/[\d.]+/)";
    let before_opening = format!("(300 - {start}) / 10 - performance.now() / 1000");
    let seconds = browser.eval(&before_opening).await.as_f64().unwrap();
    assert!(seconds > 1.0, "{seconds}");

    browser.open(&web.url("/ui/#/services/factor")).await;
    browser.until_it_shows("#traffic div", &["Requests1"]).await;
    browser
        .until_it_shows("#traffic .second .line[d^=M]", &[])
        .await;
    assert!(browser.faults.is_empty(), "{:?}", browser.faults);
}

/// Serves an empty page.
async fn site() -> Port {
    let port = Port::free();
    let listener = TcpListener::bind(("127.0.0.1", port.number)).await.unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut lines = BufReader::new(stream).lines();
                while lines
                    .next_line()
                    .await?
                    .is_some_and(|line| !line.is_empty())
                {}
                let page = "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n";
                let port = lines.get_ref().get_ref().local_addr()?.port();
                lines
                    .get_mut()
                    .write_all(format!("{page}<p>{port}").as_bytes())
                    .await
            });
        }
    });
    port
}

#[tokio::test]
async fn only_a_page_of_an_allowed_origin_can_call_a_service() {
    if !has_tool("chromium") {
        return;
    }
    let (cluster, allowed, other) = (Cluster::start(1).await, site().await, site().await);
    let origin = format!("--allow-origin=http://127.0.0.1:{allowed}");
    let web = cluster
        .add_gateway("gateway", EXAMPLES, &[&origin, &token_flag(&cluster)])
        .await;
    let script = format!(
        "(async () => {{
            const headers = {{Authorization: 'Bearer {}', Prefer: 'respond-async'}};
            headers['Content-Type'] = 'application/json';
            const body = JSON.stringify({{inputs: {{n: 91}}}});
            const accepted = await fetch('{}', {{method: 'POST', headers, body}});
            const results = accepted.headers.get('Location') + '/results';
            for (;;) {{
                const answer = await fetch(results, {{headers}});
                if (answer.status != 404) return answer.text();
            }}
        }})().catch(error => error.name)",
        key(&cluster, "acme").await,
        web.url("/processes/factor/execution"),
    );
    let mut browser = Browser::start().await;
    for (site, outcome) in [(other, "TypeError"), (allowed, "91: 7 13\n")] {
        browser.open(&format!("http://127.0.0.1:{site}/")).await;
        browser.until_it_shows("p", &[&site.to_string()]).await;
        assert_eq!(browser.eval(&script).await, outcome);
    }
    let jobs = cluster.query("jobs.list", json!({})).await;
    assert_eq!(jobs["jobs"].as_array().unwrap().len(), 1, "{jobs}");
}
