//! What the console's JSON and the metrics tell each kind of caller, and let it do.

use std::fs;

use plimsoll_protocol::FinalState;
use plimsoll_tests::{Answer, Cluster, Web, until, until_some};
use serde_json::{Value, json};

use super::{
    access::{TOKEN, token_flag},
    start,
};
use crate::work::WORK;

const SERVICES: &str = r#"
[services.sh]
command = ["sh", "-c", 'eval "$1"', "the-command", "{script}"]
env.PASSWORD = "the-password"
inputs.script = { type = "string" }

[services.shy]
command = ["sh", "-c", 'echo out-$0; echo err-$0 >&2; exit 1', "private"]
hide_stderr = true
"#;

pub(super) async fn key(cluster: &Cluster, owner: &str) -> String {
    cluster.add_key(owner).await["Bearer ".len()..].into()
}

/// Somebody with this token or key, or with none.
struct Visitor<'a>(&'a Web, Option<String>);

impl<'a> Visitor<'a> {
    fn with(web: &'a Web, secret: &str) -> Self {
        Self(web, Some(format!("Bearer {secret}")))
    }

    fn headers(&self) -> Vec<(&str, &str)> {
        Vec::from_iter(self.1.iter().map(|it| ("authorization", it.as_str())))
    }

    async fn send(&self, method: &str, path: &str) -> Answer {
        let (path, headers) = (format!("/ui/api/{path}"), self.headers());
        self.0.send(method, &path, &headers, String::new()).await
    }

    async fn get(&self, path: &str) -> Answer {
        self.send("GET", path).await
    }

    /// The ids on one page of a search, and its cursor.
    async fn find(&self, query: &str) -> (Vec<String>, Value) {
        let mut page = self.get(&format!("jobs?{query}")).await.is(200).json();
        let ids = page["jobs"].as_array().unwrap().iter();
        let ids = ids.map(|job| job["id"].as_str().unwrap().into()).collect();
        (ids, page["cursor"].take())
    }

    /// Returns the id of a request that fails.
    async fn fail(&self, service: &str, inputs: Value) -> String {
        let (request, headers) = (json!({"inputs": inputs}), self.headers());
        let answer = self.0.execute(service, request, &headers).await.is(500);
        answer.json()["jobID"].as_str().unwrap().into()
    }

    /// Asserts that every route answers for a job as it does for one that never was.
    async fn cannot_tell(&self, id: &str) {
        let unknown = format!("sh-{:020}", 0);
        for (method, route) in [
            ("GET", ""),
            ("GET", "/inputs/script"),
            ("POST", "/cancel"),
            ("POST", "/resubmit"),
        ] {
            let real = self.send(method, &format!("jobs/{id}{route}")).await;
            let none = self.send(method, &format!("jobs/{unknown}{route}")).await;
            assert!([403, 404].contains(&real.status), "{real:?}");
            assert_eq!(real.text().replace(id, &unknown), none.text());
        }
    }
}

#[track_caller]
fn lacks(answer: Answer, texts: &[&str]) {
    let all = answer.is(200).text();
    for text in texts {
        assert!(!all.contains(text), "{text:?} is in {all}");
    }
}

#[tokio::test]
async fn a_key_learns_nothing_of_the_cluster_or_of_others_jobs() {
    let cluster = Cluster::start(1).await;
    let web = cluster
        .add_gateway("gateway", SERVICES, &[&token_flag(&cluster)])
        .await;
    let operator = Visitor::with(&web, TOKEN);
    let acme = Visitor::with(&web, &key(&cluster, "acme").await);
    let rival = Visitor::with(&web, &key(&cluster, "rival").await);
    let (script, latch) = (
        json!({"script": "echo mine >&2; exit 3"}),
        cluster.latch("latch"),
    );
    let oldest = rival.fail("sh", script.clone()).await;
    let first = acme.fail("sh", script.clone()).await;
    let operators = operator.fail("sh", script).await;
    let second = acme.fail("shy", json!({})).await;
    // A job of the same owner that came by no key.
    let plain = json!({"id": "plain", "command": latch.command(), "owner": "acme"});
    cluster.started(&cluster.submit(plain).await, 1).await;

    for path in [
        "caller",
        "services",
        "services/sh",
        "jobs",
        "history",
        "jobs/plain",
    ] {
        Visitor(&web, None).get(path).await.is(401);
    }
    let role = json!({"role": "key", "owner": "acme"});
    assert_eq!(acme.get("caller").await.json(), role);
    acme.get("overview").await.is(403);
    acme.get("history?node=n1").await.is(403);
    web.send("GET", "/metrics", &acme.headers(), String::new())
        .await
        .is(403);
    for id in [&oldest, &operators, "plain"] {
        acme.cannot_tell(id).await;
    }
    operator.get("jobs/plain").await.is(200).says("running");

    assert_eq!(
        acme.find("").await,
        (vec![second.clone(), first.clone()], Value::Null)
    );
    assert_eq!(
        acme.find("limit=1").await,
        (vec![second.clone()], json!(second))
    );
    let last = acme.find(&format!("limit=1&cursor={second}")).await;
    assert_eq!(last, (vec![first.clone()], Value::Null));
    for query in ["owner=rival", "owner=default", "state=running&limit=1"] {
        assert_eq!(acme.find(query).await, (vec![], Value::Null));
    }
    for cursor in [&oldest, "plain", "2"] {
        acme.get(&format!("jobs?cursor={cursor}"))
            .await
            .is(400)
            .says("gone");
    }

    let own = format!("jobs/{first}");
    let hidden = [
        "n1",
        "the-command",
        "the-password",
        "\"seq\"",
        "traffic",
        "private",
    ];
    for path in [
        "services",
        "services/sh",
        "jobs",
        &own,
        &format!("jobs/{second}"),
    ] {
        lacks(acme.get(path).await, &hidden);
    }
    acme.get(&own).await.says("\"mine\\n\"");
    acme.get(&format!("{own}/inputs/script"))
        .await
        .is(200)
        .says("exit 3");
    acme.send("POST", &format!("{own}/resubmit")).await.is(403);
    operator
        .get(&format!("jobs/{second}"))
        .await
        .says("err-private");
    lacks(operator.get(&own).await, &["the-password"]);

    let again = operator
        .send("POST", &format!("{own}/resubmit"))
        .await
        .is(200);
    let again = again.json()["id"].as_str().unwrap().to_owned();
    cluster.finished(&again.parse().unwrap()).await;
    acme.get(&format!("jobs/{again}"))
        .await
        .is(200)
        .says("exit 3");
    rival.cannot_tell(&again).await;
}

#[tokio::test]
async fn an_open_gateway_shows_anyone_the_cluster_but_no_keys_jobs_and_changes_nothing() {
    let cluster = Cluster::start(1).await;
    let warm = format!(
        "{SERVICES}[services.warm]\ncommand = [{WORK:?}, 'serve']\nwarm = true\n\
         owner = 'lab'\nhide_stderr = true\n\
         inputs.steps = {{ type = 'string' }}"
    );
    let web = cluster
        .add_gateway("gateway", &warm, &["--allow-anonymous", "--free-results"])
        .await;
    let (anyone, acme) = (
        Visitor(&web, None),
        Visitor::with(&web, &key(&cluster, "acme").await),
    );
    let job = acme.fail("sh", json!({"script": "exit 3"})).await;
    let call = acme.fail("warm", json!({"steps": "code=4"})).await;
    cluster.finished(&call.parse().unwrap()).await;
    let removed = acme.fail("sh", json!({"script": "exit 3"})).await;
    let path = format!("/jobs/{removed}");
    web.send("DELETE", &path, &acme.headers(), String::new())
        .await
        .is(200);
    let open = anyone.fail("shy", json!({})).await;

    acme.get(&format!("jobs/{call}"))
        .await
        .is(200)
        .says("code=4");
    // A call is its key's by its ticket, and not by its owner. It keeps what its version hides.
    let keyless = anyone.fail("warm", json!({"steps": "code=5"})).await;
    cluster.finished(&keyless.parse().unwrap()).await;
    let lab = Visitor::with(&web, &key(&cluster, "lab").await);
    lab.cannot_tell(&keyless).await;
    let other = cluster.add_gateway("other", SERVICES, &[]).await;
    let elsewhere = Visitor(&other, acme.1.clone());
    lacks(elsewhere.get(&format!("jobs/{call}")).await, &["stderr"]);
    lacks(acme.get("services/warm").await, &["workers"]);
    until("the worker to be listed", async || {
        anyone.get("services/warm").await.json()["workers"][0]["node"] == "n1"
    })
    .await;
    assert_eq!(anyone.find("").await.0, [keyless, open.clone()]);
    let overview = anyone.get("overview").await.says(&open);
    lacks(overview, &[&job, &call, &removed, "acme"]);
    anyone.cannot_tell(&job).await;
    anyone.cannot_tell(&call).await;
    lacks(anyone.get(&format!("jobs/{open}")).await, &["-private"]);
    for action in ["cancel", "resubmit"] {
        anyone
            .send("POST", &format!("jobs/{open}/{action}"))
            .await
            .is(403);
    }
    (web.get("/metrics").await.is(200))
        .says("plimsoll_service_jobs_finished_total{service=\"warm\",state=\"failed\"} 2\n")
        .says("plimsoll_service_job_seconds_bucket{service=\"sh\",le=\"+Inf\"} 2\n")
        .says("plimsoll_gateway_call_seconds_bucket{service=\"sh\",le=\"0.001\"} 0\n")
        .says("plimsoll_gateway_call_seconds_bucket{service=\"sh\",le=\"120\"} 2\n")
        .says("plimsoll_gateway_call_seconds_count{service=\"sh\"} 2\n");
}

#[tokio::test]
async fn an_operator_searches_cancels_and_resubmits_any_job() {
    let (cluster, web) = start(1, &[]).await;
    let (operator, latch, flag) = (
        Visitor(&web, None),
        cluster.latch("latch"),
        cluster.path("ok"),
    );
    let test = json!(["test", "-e", flag]);
    for job in [
        json!({"id": "alone", "command": test, "kind": "a,b"}),
        json!({"id": "member", "command": test, "batch": "b", "owner": "lab", "env": {"A": "hush"}}),
        json!({"id": "next", "command": "true", "batch": "b", "after": ["member"]}),
    ] {
        cluster.run(job).await;
    }
    let held = cluster
        .submit(json!({"id": "held", "command": latch.command()}))
        .await;
    latch.reached(1).await;

    let shown = operator.get("jobs/member").await.json();
    let time = shown["submitted"].as_str().unwrap();
    for (query, ids) in [
        ("state=failed&kind=a,b", &["alone"][..]),
        ("owner=lab", &["member"]),
        ("owner=default", &["held", "next", "alone"]),
        (&format!("since={time}"), &["held", "next", "member"]),
        (&format!("until={time}"), &["member", "alone"]),
    ] {
        assert_eq!(operator.find(query).await.0, ids, "{query}");
    }
    let cursor = operator.find("limit=3").await.1;
    let rest = format!("cursor={}", cursor.as_str().unwrap());
    assert_eq!(operator.find(&rest).await.0, ["alone"]);
    for name in ["state", "since", "limit", "cursor", "colour"] {
        operator
            .get(&format!("jobs?{name}=red"))
            .await
            .is(400)
            .says(name);
    }
    lacks(operator.get("jobs/member").await, &["hush"]);

    for (id, why) in [
        ("alone", "batch's job"),
        ("next", "depends"),
        ("held", "not ended"),
    ] {
        operator
            .send("POST", &format!("jobs/{id}/resubmit"))
            .await
            .is(409)
            .says(why);
    }
    fs::write(flag, "").unwrap();
    let resubmit = async || {
        operator
            .send("POST", "jobs/member/resubmit")
            .await
            .is(200)
            .json()
    };
    let again = resubmit().await;
    assert_eq!(resubmit().await, again);
    let done = cluster
        .finished(&again["id"].as_str().unwrap().parse().unwrap())
        .await;
    assert_eq!(
        (done.state, done.owner),
        (FinalState::Succeeded, "lab".parse().ok())
    );
    assert_eq!(cluster.client().batch("b").await.unwrap().len(), 2);

    let foreign = [("origin", "http://other.test")];
    web.send("POST", "/ui/api/jobs/held/cancel", &foreign, String::new())
        .await
        .is(403);
    operator.send("POST", "jobs/held/cancel").await.is(200);
    assert_eq!(cluster.finished(&held).await.state, FinalState::Cancelled);
}

#[tokio::test]
async fn a_services_versions_name_their_authors_only_to_an_operator() {
    let (cluster, web) = start(1, &[]).await;
    let folder = cluster.path("hello");
    fs::create_dir(&folder).unwrap();
    for label in ["1.0", "1.1"] {
        let file = format!("[services.hello]\ncommand = ['echo']\nversion = '{label}'");
        fs::write(folder.join("services.toml"), file).unwrap();
        cluster
            .cli(&["deploy", folder.to_str().unwrap()])
            .await
            .code(0);
    }
    let acme = Visitor::with(&web, &key(&cluster, "acme").await);
    let shown = until_some("the second version", async || {
        Some(web.get("/ui/api/services/hello").await.json()).filter(|shown| shown["live"] == 2)
    })
    .await;
    assert_eq!(shown["versions"][0]["label"], "1.0");
    assert!(shown["versions"][1]["by"].is_string(), "{shown}");
    lacks(
        acme.get("services/hello").await.says("1.1"),
        &["\"by\"", "bundle"],
    );
    acme.get("services/none").await.is(404);
}
