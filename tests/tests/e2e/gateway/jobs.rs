//! Jobs that outlive their call, their node and their gateway.

use plimsoll_protocol::FinalState;
use plimsoll_tests::{Cluster, Web};
use serde_json::{Value, json};

use super::{EXAMPLES, start, with_latched};

#[tokio::test]
async fn a_second_gateway_has_the_result_after_the_node_and_the_first_are_killed() {
    let cluster = Cluster::start(2).await;
    let latch = cluster.latch("latch");
    let first = cluster
        .add_gateway("first", &with_latched(&latch), &[])
        .await;
    let id = first
        .start("latched", json!({"response": "document"}))
        .await;
    let node = cluster.started(&id.parse().unwrap(), 1).await;
    latch.reached(1).await;
    first.until_job_is(&id, "running").await;
    let results = format!("/jobs/{id}/results");
    first.get(&results).await.is(404).says("/result-not-ready");
    cluster.kill("first");
    cluster.kill(&node);

    let second = cluster
        .add_gateway("second", &with_latched(&latch), &[])
        .await;
    latch.reached(2).await;
    latch.open();
    second.until_job_is(&id, "successful").await;
    let other = if node == "n1" { "n2\n" } else { "n1\n" };
    let result = second.get(&results).await.is(200);
    assert_eq!(result.json(), json!({"stdout": other}));
    let done = cluster.finished(&id.parse().unwrap()).await;
    assert_eq!((done.kind.as_str(), done.attempts), ("latched", 2));
}

#[tokio::test]
async fn an_acknowledged_job_is_known_to_every_gateway_at_every_moment() {
    let (cluster, first) = start(1, &[]).await;
    let second = cluster.add_gateway("second", EXAMPLES, &[]).await;
    let follow = async |web: &Web, method, rest, last: &[u16]| {
        for _ in 0..40 {
            let id = first.start("factor", json!({"inputs": {"n": 4}})).await;
            let path = format!("/jobs/{id}{rest}");
            loop {
                let answer = web.send(method, &path, &[], String::new()).await;
                assert!(!answer.text().contains("no-such-job"), "{answer:?}");
                assert!(answer.status < 500, "{answer:?}");
                if last.contains(&answer.status) || answer.text().contains("successful") {
                    break;
                }
            }
        }
    };
    tokio::join!(
        follow(&first, "GET", "", &[]),
        follow(&second, "GET", "", &[]),
        follow(&second, "GET", "/results", &[200]),
        follow(&second, "GET", "/results/stdout", &[200]),
        follow(&second, "DELETE", "", &[200, 409]),
    );
}

#[tokio::test]
async fn a_job_in_the_submit_buffer_is_accepted_and_can_be_dismissed() {
    let cluster = Cluster::builder()
        .nodes(0)
        .flags("distributor", &["--max-queued", "1"]);
    let cluster = cluster.start().await;
    let web = cluster.add_gateway("gateway", EXAMPLES, &[]).await;
    let request = json!({"inputs": {"n": 4}});
    let first = web.start("factor", request.clone()).await;
    web.until_job_is(&first, "accepted").await;
    for _ in 0..10 {
        web.start("factor", request.clone()).await;
    }
    let path = format!("/jobs/{}", web.start("factor", request).await);
    web.get(&path)
        .await
        .is(200)
        .says("accepted")
        .says("enter the queue");
    let results = web.get(&format!("{path}/results")).await;
    results.is(404).says("/result-not-ready");
    let dismissed = web.send("DELETE", &path, &[], String::new()).await;
    dismissed.is(200).says("dismissed");
    web.get(&path).await.is(200).says("dismissed");
}

#[tokio::test]
async fn only_the_jobs_of_its_services_are_shown_and_cancelled() {
    let (cluster, web) = start(0, &[]).await;
    let ours = web.start("factor", json!({"inputs": {"n": 4}})).await;
    let elsewhere = "[services.other]\ncommand = ['true']";
    let elsewhere = cluster.add_gateway("other", elsewhere, &[]).await;
    let lookalike = format!("factor-{}", "0".repeat(20));
    let job = json!({"command": "true", "kind": "factor", "id": lookalike});
    let foreign = [
        elsewhere.start("other", json!({})).await,
        cluster.submit(job).await.to_string(),
        cluster
            .submit(json!({"command": "factor 4"}))
            .await
            .to_string(),
    ];
    for id in foreign.iter().map(String::as_str).chain(["a.b", "*"]) {
        for (method, rest) in [("GET", ""), ("GET", "/results"), ("DELETE", "")] {
            let path = format!("/jobs/{id}{rest}");
            let answer = web.send(method, &path, &[], String::new()).await;
            answer.is(404).says("/no-such-job");
        }
    }
    let listed = web.get("/jobs").await.is(200).json()["jobs"].take();
    assert_eq!(
        listed,
        json!([web.get(&format!("/jobs/{ours}")).await.json()])
    );
    assert_eq!(listed[0]["status"], "accepted");
    assert!(listed[0]["message"].as_str().unwrap().contains("node"));

    let path = format!("/jobs/{ours}");
    for _ in 0..2 {
        let answer = web.send("DELETE", &path, &[], String::new()).await;
        assert_eq!(answer.is(200).json()["status"], "dismissed");
    }
    let done = cluster.finished(&ours.parse().unwrap()).await;
    assert_eq!(done.state, FinalState::Cancelled);
    web.get(&format!("{path}/results")).await.is(410);
    assert_eq!(cluster.client().status().await.unwrap().queued, 3);
}

#[tokio::test]
async fn lists_come_in_pages_and_can_be_filtered() {
    let (_cluster, web) = start(1, &[]).await;
    for n in 2..7 {
        web.call("factor", json!({"n": n})).await.is(200);
    }
    let sorted = web
        .call("sort", json!({"text": "10\n9\n", "numeric": true}))
        .await;
    assert_eq!(sorted.text(), "9\n10\n");
    let all = async |path: &str, list: &str| {
        let (mut items, mut next) = (Vec::<Value>::new(), Some(path.to_owned()));
        while let Some(path) = next {
            let page = web.get(&path).await.is(200).json();
            let (rows, links) = (page[list].as_array().unwrap(), page["links"].as_array());
            assert!(rows.len() <= 2 && rows.iter().all(|row| !items.contains(row)));
            items.extend(rows.clone());
            let link = links.unwrap().iter().find(|link| link["rel"] == "next");
            next = link.map(|link| link["href"].as_str().unwrap().into());
        }
        items.len()
    };
    let services = EXAMPLES.matches("\n[services.").count();
    assert_eq!(all("/processes?limit=2", "processes").await, services);
    for (filter, jobs) in [
        ("type=process", 6),
        ("processID=sort,gzip", 1),
        ("processID=factor&status=failed&status=successful", 5),
        ("status=running", 0),
    ] {
        assert_eq!(all(&format!("/jobs?limit=2&{filter}"), "jobs").await, jobs);
    }

    let monitor = sorted.header("link").split(['<', '>']).nth(1).unwrap();
    assert_eq!(web.get(monitor).await.json()["status"], "successful");
    web.send("DELETE", monitor, &[], String::new())
        .await
        .is(409);
    assert_eq!(
        web.get(&format!("{monitor}/results")).await.body,
        sorted.body
    );
}

#[tokio::test]
async fn a_failure_says_what_went_wrong() {
    let services = "
        services.fails.command = ['sh', '-c', 'echo no good >&2; exit 3']
        services.absent.command = ['no-such-program']
        services.slow = { command = ['sleep', '600'], timeout = 0.1 }";
    let cluster = Cluster::start(1).await;
    let web = cluster.add_gateway("gateway", services, &[]).await;
    let failed = web.call("fails", json!({})).await.is(500).json();
    assert_eq!(
        (&failed["exit_code"], &failed["stderr"]),
        (&json!(3), &json!("no good\n"))
    );
    let status = web
        .get(&format!("/jobs/{}", failed["jobID"].as_str().unwrap()))
        .await;
    assert_eq!(status.says("code 3").json()["status"], "failed");
    web.call("absent", json!({}))
        .await
        .is(500)
        .says("no-such-program");
    web.call("slow", json!({})).await.is(504).says("timeout");
}
