//! The dashboard, in a real browser.

use plimsoll_tests::{Browser, Cluster, has_tool};
use serde_json::json;

use super::{
    EXAMPLES,
    access::{TOKEN, token_flag},
};

const MARKUP: &str = "<script>document.title='run'</script><img src=x onerror=alert(1)>";

#[tokio::test]
async fn it_shows_a_node_join_a_job_finish_and_a_node_leave_and_output_as_text() {
    if !has_tool("chromium") {
        return;
    }
    let cluster = Cluster::start(0).await;
    let web = cluster
        .add_gateway("gateway", EXAMPLES, &[&token_flag(&cluster)])
        .await;
    let mut browser = Browser::start().await;
    browser.open(&web.url("/ui")).await;
    let log_in =
        |token| format!("token.value = '{token}'; document.querySelector('#login button').click()");
    browser.until_it_shows("#login", &["token"]).await;
    browser.eval(&log_in("another")).await;
    browser.until_it_shows("#login", &["wrong"]).await;
    browser.eval(&log_in(TOKEN)).await;
    browser.until_it_shows("#nodes", &["No nodes"]).await;

    let latch = cluster.latch("latch");
    let command = format!("cat; {}", latch.command());
    let job = json!({"id": "shown", "command": command, "stdin": MARKUP, "kind": MARKUP});
    cluster.submit(job).await;
    browser.until_it_shows("#queue tr", &[MARKUP, "node"]).await;
    cluster.add_node("n7", &[]).await;
    browser
        .until_it_shows("#nodes article", &["n7", "of 1.0 GiB"])
        .await;
    browser
        .until_it_shows("#nodes svg:has(.rule.overload)", &[])
        .await;
    browser
        .until_it_shows("#events tr", &["joined", "n7"])
        .await;

    browser.until_it_shows("#running a", &["shown"]).await;
    browser
        .eval("document.querySelector('#running a').click()")
        .await;
    browser.until_it_shows("#job pre.stdout", &[MARKUP]).await;
    latch.open();
    browser
        .until_it_shows("#job tr", &["n7", "succeeded"])
        .await;
    browser.until_it_shows("#job pre.stdout", &[MARKUP]).await;
    browser
        .until_it_shows("#events tr", &["succeeded", "shown"])
        .await;
    browser.until_it_shows("#kinds tr", &[MARKUP]).await;
    let traces = "[document.title, document.scripts.length, document.images.length]";
    assert_eq!(browser.eval(traces).await, json!(["Plimsoll", 1, 1]));

    cluster.kill("n7");
    browser
        .until_it_shows("#events tr", &["left", "n7", "timeout"])
        .await;
    browser.until_it_shows("#nodes", &["No nodes"]).await;
    cluster.kill("gateway");
    browser.until_it_shows("#pulse", &["does not answer"]).await;
    assert!(browser.faults.is_empty(), "{:?}", browser.faults);

    // Should a later change parse a job's text as HTML, the policy stops it.
    let parse = "try { document.body.innerHTML = '<b>'; false } catch { true }";
    assert_eq!(browser.eval(parse).await, true);
}
