//! Calling a job's subscriber back.

use plimsoll_tests::{Cluster, Port, Signal, until, within};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use super::with_latched;
use crate::subscribers::is_stored;

/// A site whose part the test plays.
pub(super) struct Site(TcpListener, Port);

impl Site {
    pub(super) async fn open() -> Self {
        let port = Port::free();
        Self(
            TcpListener::bind(("127.0.0.1", port.number)).await.unwrap(),
            port,
        )
    }

    pub(super) fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.1)
    }

    /// Gives the next request this status and these headers, and returns its head and its JSON.
    pub(super) async fn answer(&self, with: &str) -> (String, Value) {
        self.answer_after(async {}, with).await
    }

    async fn answer_after(&self, meanwhile: impl Future, with: &str) -> (String, Value) {
        let (stream, _) = within("a callback", self.0.accept()).await.unwrap();
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while stream.read_line(&mut head).await.unwrap() > 2 {}
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap().parse().unwrap()];
        stream.read_exact(&mut body).await.unwrap();
        meanwhile.await;
        let response = format!("HTTP/1.1 {with}\r\nContent-Length: 0\r\n\r\n");
        stream.write_all(response.as_bytes()).await.unwrap();
        (head, serde_json::from_slice(&body).unwrap())
    }
}

#[tokio::test]
async fn a_callback_outlasts_its_gateway_and_its_distributor_and_follows_no_redirect() {
    let (cluster, site, elsewhere) = (
        Cluster::start(1).await,
        Site::open().await,
        Site::open().await,
    );
    let latch = cluster.latch("latch");
    let (services, flags) = (
        with_latched(&latch) + "\n[services.fails]\ncommand = ['false']",
        ["--callback-to", &site.url("")],
    );
    let first = cluster.add_gateway("first", &services, &flags).await;
    let subscriber = json!({"successUri": site.url("/done?a=1"), "inProgressUri": site.url("/runs"), "failedUri": site.url("/failed")});
    let id = first
        .start("latched", json!({"subscriber": subscriber}))
        .await;
    let (head, status) = site.answer("204 No Content").await;
    assert!(
        head.starts_with("POST /runs ") && status["status"] == "running",
        "{head}{status}"
    );

    cluster.kill("first");
    cluster.restart("distributor");
    latch.open();
    cluster.finished(&id.parse().unwrap()).await;
    let second = cluster.add_gateway("second", &services, &flags).await;
    for answer in [
        &format!("307 Moved\r\nLocation: {}", elsewhere.url("/")),
        "200 OK",
    ] {
        let (head, results) = site.answer(answer).await;
        assert!(
            head.starts_with("POST /done?a=1 ") && head.contains(&id),
            "{head}"
        );
        assert_eq!(results, json!({"stdout": "n1\n"}));
    }

    let failing =
        json!({"subscriber": {"successUri": site.url("/done"), "failedUri": site.url("/failed")}});
    let failed = second.execute("fails", failing, &[]).await.is(500);
    let (head, problem) = site.answer("200 OK").await;
    assert!(
        head.starts_with("POST /failed ") && problem == failed.json(),
        "{head}{problem}"
    );

    for (uri, status) in [
        (elsewhere.url("/"), 403),
        (site.url("@other.test/"), 400),
        ("/done".into(), 400),
    ] {
        let request = json!({"subscriber": {"successUri": uri}});
        second
            .execute("fails", request, &[])
            .await
            .is(status)
            .says("`subscriber`");
    }
    assert!(
        elsewhere.0.into_std().unwrap().accept().is_err(),
        "the gateway connected"
    );
}

#[tokio::test]
async fn a_success_is_told_with_links_once_its_outputs_have_gone() {
    let (cluster, site) = (Cluster::start(1).await, Site::open().await);
    let services = "[services.s]\ncommand = ['touch', 'a']\noutputs.a.file = 'a'";
    let flags = ["--callback-to", &site.url("")];
    let web = cluster.add_gateway("gateway", services, &flags).await;
    let request = json!({"subscriber": {"successUri": site.url("/")}});
    let id = web.start("s", request).await;
    let object = &cluster.finished(&id.parse().unwrap()).await.outputs[0].object;
    cluster.client().remove_file(object).await.unwrap();
    site.answer("503 Busy").await;
    let link = web.url(&format!("/jobs/{id}/results/a"));
    assert_eq!(site.answer("200 OK").await.1["a"]["href"], link);
}

#[tokio::test]
async fn a_gateway_that_stops_finishes_its_callbacks_and_is_lent_no_more() {
    let (cluster, site) = (Cluster::start(1).await, Site::open().await);
    let (services, flags) = (
        "[services.s]\ncommand = ['true']",
        ["--callback-to", &site.url("")],
    );
    let web = cluster.add_gateway("gateway", services, &flags).await;
    let request = json!({"subscriber": {"successUri": site.url("/")}});
    let (id, gateway) = (web.start("s", request).await, cluster.process("gateway"));
    let stop = async {
        gateway.signal(Signal::TERM);
        let address = web.url("").replace("http://", "");
        let is_closed = async || TcpStream::connect(&address).await.is_err();
        until("the port to close", is_closed).await;
    };
    site.answer_after(stop, "200 OK").await;
    gateway.wait().await.code(0);
    assert!(!is_stored(&cluster, &id).await);

    let targets = json!({"succeeded": {"site": site.url(""), "url": site.url("/")}});
    let new =
        json!({"job": "next", "request": "r", "owner": "ann", "base": "", "targets": targets});
    cluster.query("callbacks.add", new).await;
    cluster.run(json!({"id": "next", "command": "true"})).await;
    let take = json!({"site": site.url(""), "limit": 1});
    assert_eq!(
        cluster.query("callbacks.take", take).await["items"][0]["job"],
        "next"
    );
}
