//! Callers with keys, who are strangers to each other.

use plimsoll_tests::{Answer, Cluster, Web, until, until_some};
use serde_json::{Value, json};

use super::{
    access::{TOKEN, token_flag},
    with_latched,
};

const ASYNC: (&str, &str) = ("prefer", "respond-async");
const WARM: &str = r#"
[services.pid]
command = ["sh", "-c", '''echo '{"ready": true}' >&4; jq -c --unbuffered "{id, stdout: \"$$\"}" <&3 >&4''']
warm = true
"#;

async fn ask(web: &Web, key: &str, method: &str, path: &str) -> Answer {
    web.send(method, path, &[("authorization", key)], String::new())
        .await
}

async fn start(web: &Web, key: &str, service: &str, inputs: Value) -> Answer {
    web.execute(
        service,
        json!({"inputs": inputs}),
        &[("authorization", key), ASYNC],
    )
    .await
}

fn id_of(answer: Answer) -> String {
    answer.is(201).json()["jobID"].as_str().unwrap().into()
}

#[tokio::test]
async fn no_route_tells_a_key_anything_of_another_owners_jobs() {
    let cluster = Cluster::start(1).await;
    let (latch, flags) = (
        cluster.latch("latch"),
        [&token_flag(&cluster), "--free-results"],
    );
    let web = cluster
        .add_gateway("gateway", &with_latched(&latch), &flags)
        .await;
    let (ann, bob) = (cluster.add_key("ann").await, cluster.add_key("bob").await);
    let (operator, once) = (format!("Bearer {TOKEN}"), ("idempotency-key", "k"));
    let request = |text| json!({"inputs": {"text": text}});
    let headers = [("authorization", &*ann), once, ASYNC];
    let done = id_of(web.execute("sort", request("ann's own"), &headers).await);
    let running = id_of(start(&web, &ann, "latched", json!({})).await);
    let operators = id_of(start(&web, &operator, "factor", json!({"n": 4})).await);
    cluster.started(&running.parse().unwrap(), 1).await;
    let finished = cluster.finished(&done.parse().unwrap()).await;
    assert_eq!(finished.owner.unwrap().as_str(), "ann");

    // Every route that the gateway describes, and the console's.
    let api = ask(&web, &bob, "GET", "/api").await.json();
    let paths = api["paths"].as_object().unwrap().iter();
    let described = paths.flat_map(|(path, of)| {
        of.as_object()
            .unwrap()
            .keys()
            .map(move |m| (m.to_uppercase(), &**path))
    });
    let mut routes: Vec<_> = described
        .filter(|(method, _)| method != "PARAMETERS")
        .collect();
    let others = [
        "/metrics",
        "/healthz",
        "/ui/api/overview",
        "/ui/api/jobs/{jobID}",
        "/jobs?processID=sort&limit=1",
    ];
    routes.extend(others.map(|path| ("GET".into(), path)));
    routes.push(("HEAD".into(), "/jobs/{jobID}/results/{outputID}"));
    assert!(routes.len() > 15, "{routes:?}");
    for id in [&done, &running, &operators] {
        let unknown = format!("{}{}", &id[..id.len() - 20], "0".repeat(20));
        for (method, route) in &routes {
            let path = |id| {
                route
                    .replace("{jobID}", id)
                    .replace("{outputID}", "stdout")
                    .replace("{processID}", "sort")
            };
            let answer = ask(&web, &bob, method, &path(id)).await;
            let text = answer.text().replace(id, &unknown);
            if route.contains("{jobID}") {
                let nothing = ask(&web, &bob, method, &path(&unknown)).await;
                assert_eq!(
                    (answer.status, &text),
                    (404, &nothing.text()),
                    "{method} {route}"
                );
            } else {
                assert!(
                    !text.contains(&unknown) && !text.contains("\"ann"),
                    "{route}: {text}"
                );
            }
        }
    }
    let link = json!({"text": {"href": format!("/jobs/{done}/results/stdout")}});
    start(&web, &bob, "sort", link.clone()).await.is(404);
    start(&web, &ann, "sort", link).await.is(201);
    let same_key = web
        .execute("sort", request("bob's"), &[("authorization", &bob), once])
        .await;
    assert_eq!(same_key.is(200).text(), "bob's\n");

    let listed = async |key| {
        ask(&web, key, "GET", "/jobs").await.is(200).json()["jobs"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(
        (
            listed(&ann).await,
            listed(&bob).await,
            listed(&operator).await
        ),
        (3, 1, 5)
    );
    for key in [&ann, &operator] {
        ask(&web, key, "GET", &format!("/jobs/{running}"))
            .await
            .is(200)
            .says("running");
        ask(&web, key, "GET", &format!("/jobs/{done}/results"))
            .await
            .is(200)
            .says("ann's own");
    }
    let open = cluster
        .add_gateway("open", &with_latched(&latch), &["--allow-anonymous"])
        .await;
    open.get(&format!("/jobs/{done}")).await.is(404);
    open.send("DELETE", &format!("/jobs/{running}"), &[], String::new())
        .await
        .is(404);
    ask(&web, &ann, "DELETE", &format!("/jobs/{running}"))
        .await
        .is(200);
}

#[tokio::test]
async fn callers_share_a_worker_and_each_has_its_own_limits_and_lines_in_the_log() {
    let cluster = Cluster::start(1).await;
    let (latch, log) = (cluster.latch("latch"), cluster.path("access.log"));
    let flags = [&token_flag(&cluster), "--access-log", log.to_str().unwrap()];
    let web = cluster
        .add_gateway("gateway", &(with_latched(&latch) + WARM), &flags)
        .await;
    let (ann, bob) = (cluster.add_key("ann").await, cluster.add_key("bob").await);
    let call = async |key: &str, service| {
        web.execute(service, json!({}), &[("authorization", key)])
            .await
    };
    assert_eq!(
        call(&ann, "pid").await.is(200).text(),
        call(&bob, "pid").await.is(200).text()
    );

    cluster
        .cli(&["owners", "ann", "--max-queued", "1"])
        .await
        .code(0);
    let id = id_of(start(&web, &ann, "latched", json!({})).await);
    start(&web, &ann, "latched", json!({})).await.is(429);
    for service in ["pid", "latched"] {
        call(&ann, service).await.is(429).says("owner");
    }
    call(&bob, "pid").await.is(200);
    latch.open();
    until("her job to end", async || {
        call(&ann, "pid").await.status == 200
    })
    .await;

    cluster.cli(&["keys", "revoke", "bob"]).await.code(0);
    call(&bob, "pid").await.is(401).says("revoked");
    let text = until_some("the last line", async || {
        Some(std::fs::read_to_string(&log).unwrap()).filter(|text| text.contains("\"status\":401"))
    });
    let text = text.await;
    assert!(!text.contains(&ann["Bearer ".len()..]));
    let mut lines = text
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert!(lines.next_back().unwrap()["key"].is_string());
    let line = lines.find(|line| line["job"] == id.as_str()).unwrap();
    assert_eq!(
        json!([
            line["owner"],
            line["peer"],
            line["method"],
            line["path"],
            line["status"]
        ]),
        json!([
            "ann",
            "127.0.0.1",
            "POST",
            "/processes/latched/execution",
            201
        ])
    );
}

#[tokio::test]
async fn an_allowed_origin_may_call_the_services_but_not_the_console() {
    let (_cluster, web) = super::start(1, &["--allow-origin", "https://App.test:443/"]).await;
    let (path, allowed) = ("/processes/factor/execution", "access-control-allow-origin");
    let from = |origin| {
        [
            ("origin", origin),
            ("sec-fetch-site", "cross-site"),
            ("access-control-request-headers", "prefer"),
        ]
    };
    let own = from("https://app.test");
    let preflight = web.send("OPTIONS", path, &own, String::new()).await.is(204);
    assert_eq!(preflight.header("access-control-allow-headers"), "prefer");
    for (n, status) in [(4, 200), (1, 400)] {
        let answer = web
            .execute("factor", json!({"inputs": {"n": n}}), &own)
            .await;
        assert_eq!(answer.is(status).header(allowed), "https://app.test");
    }
    let other = web
        .execute(
            "factor",
            json!({"inputs": {"n": 4}}),
            &from("https://app.test.evil.test"),
        )
        .await;
    let console = web
        .send("GET", "/ui/api/overview", &own, String::new())
        .await;
    assert!(!other.is(403).headers.contains_key(allowed) && !console.headers.contains_key(allowed));
}
