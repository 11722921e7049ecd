//! Results after their job: read by its own version, in parts, and freed.

use std::time::SystemTime;

use plimsoll_protocol::{JobChange, JobEvent, JobId};
use plimsoll_tests::{Cluster, Web};
use serde_json::json;

const DRAW: &str = "[services.draw]
command = ['sh', '-c', 'seq 200000 >old.txt']
outputs.plot = { file = 'old.txt', media_type = 'text/x-old' }";

async fn drawn(web: &Web) -> String {
    let id = web.start("draw", json!({"outputs": {"plot": {}}})).await;
    web.until_job_is(&id, "successful").await;
    format!("/jobs/{id}")
}

#[tokio::test]
async fn a_job_is_read_by_the_version_that_ran_it() {
    let cluster = Cluster::start(1).await;
    let job = drawn(&cluster.add_gateway("old", DRAW, &[]).await).await;
    let renamed = "[services.draw]\ncommand = ['true']\noutputs.picture = { file = 'new.png' }";
    let web = cluster.add_gateway("new", renamed, &[]).await;
    for rest in ["results", "results/plot"] {
        let answer = web.get(&format!("{job}/{rest}")).await.is(200);
        assert_eq!(answer.header("content-type"), "text/x-old");
        assert_eq!(
            answer.header("content-disposition"),
            "inline; filename=\"old.txt\""
        );
        assert!(answer.text().ends_with("\n200000\n"));
    }
}

#[tokio::test]
async fn a_broken_download_goes_on_with_a_range() {
    let cluster = Cluster::start(1).await;
    let web = cluster.add_gateway("gateway", DRAW, &[]).await;
    let path = drawn(&web).await + "/results/plot";
    let get = async |headers: &[(&str, &str)]| web.send("GET", &path, headers, String::new()).await;
    let whole = get(&[]).await.is(200);
    let (tag, size) = (whole.header("etag"), whole.body.len());
    for (range, part) in [
        ("600000-", 600_000..size),
        ("5-300000", 5..300_001),
        ("-7", size - 7..size),
    ] {
        let answer = get(&[("range", &format!("bytes={range}")), ("if-range", tag)])
            .await
            .is(206);
        assert_eq!(
            answer.header("content-range"),
            format!("bytes {}-{}/{size}", part.start, part.end - 1)
        );
        assert!(answer.body == whole.body[part]);
    }
    for (headers, status) in [
        (&[("range", "bytes=9999999-")][..], 416),
        (&[("range", "bytes=0-1,5-6")], 200),
        (&[("range", "bytes=5-"), ("if-range", "\"other\"")], 200),
        (&[("if-none-match", tag)], 304),
        (&[("if-match", "\"other\"")], 412),
    ] {
        get(headers).await.is(status);
    }
    let head = web.send("HEAD", &path, &[], String::new()).await.is(200);
    assert_eq!(
        (head.header("content-length"), head.body.len()),
        (&*size.to_string(), 0)
    );
    let put = web.send("PUT", &path, &[], String::new()).await.is(405);
    assert_eq!(put.header("allow"), "GET,HEAD");
}

#[tokio::test]
async fn delivered_results_make_way_and_delete_removes_any() {
    let cluster = Cluster::builder()
        .nodes(1)
        .flags("distributor", &["--files-size", "12MiB"]);
    let cluster = cluster.start().await;
    let web = cluster
        .add_gateway("gateway", DRAW, &["--free-results"])
        .await;
    let (unread, removed) = (drawn(&web).await, drawn(&web).await);
    for _ in 0..40 {
        let answer = web
            .execute("draw", json!({"outputs": {"plot": {}}}), &[])
            .await;
        assert!(
            answer.status == 200 && answer.body.len() > 1 << 20,
            "{}",
            answer.text()
        );
    }
    web.get(&format!("{unread}/results")).await.is(200);

    let id = removed.strip_prefix("/jobs/").unwrap();
    let object = cluster.finished(&id.parse().unwrap()).await.outputs[0]
        .object
        .clone();
    let answer = web.send("DELETE", &removed, &[], String::new()).await;
    assert_eq!(answer.is(200).json()["status"], "dismissed");
    assert!(cluster.client().download(&object).await.is_err());
    let other = cluster.add_gateway("other", DRAW, &[]).await;
    for rest in ["", "/results", "/results/stdout"] {
        other
            .get(&format!("{removed}{rest}"))
            .await
            .is(404)
            .says("no-such-job");
    }
    let listed = other.get("/jobs?limit=100").await.is(200);
    assert!(listed.text().contains(&unread) && !listed.text().contains(id));

    let repeat = async || {
        web.execute("draw", json!({}), &[("idempotency-key", "k")])
            .await
    };
    let first = repeat().await.is(200);
    let job = first.header("link").split(['<', '>']).nth(1).unwrap();
    // A dismissal outlasts its job, and says nothing of the next one with that id.
    let id: JobId = job.rsplit('/').next().unwrap().parse().unwrap();
    let stale = JobEvent::new(
        SystemTime::now().into(),
        id,
        JobChange::Dismissed,
        Some(json!({})),
    );
    let (subject, stale) = (
        stale.subject(&cluster.namespace()),
        json!(stale).to_string(),
    );
    cluster.nats().request(subject, stale.into()).await.unwrap();
    repeat().await.is(200);
    web.send("DELETE", job, &[], String::new()).await.is(200);
    repeat().await.is(409).says("use a new key");
}
