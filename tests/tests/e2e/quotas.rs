//! Users' logins in the file store: what each may change, and how much of the cluster it can take.

use std::{
    io::Cursor,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use async_nats::{Client as Nats, HeaderMap, jetstream};
use base64::{Engine, engine::general_purpose::URL_SAFE};
use futures_util::future::join_all;
use plimsoll_client::{Client, ErrorKind};
use plimsoll_protocol::{FinalState, FinishReason, Finished, JobChange, JobSpec};
use plimsoll_tests::{Cluster, until};
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::sleep};

use crate::{files::assert_failed, logs::noise};

const USERS: [&str; 2] = ["user-ann", "user-bob"];
const STREAM: &str = "OBJ_PLIMSOLL_FILES";
const PURGE: &str = "$JS.API.STREAM.PURGE.OBJ_PLIMSOLL_FILES";

fn chunks(nuid: &str) -> String {
    format!("$O.PLIMSOLL_FILES.C.{nuid}")
}

fn description(name: &str) -> String {
    format!("$O.PLIMSOLL_FILES.M.{}", URL_SAFE.encode(name))
}

async fn send(nats: &Nats, subject: &str, headers: &[(&str, &str)], body: impl ToString) -> Value {
    let mut all = HeaderMap::new();
    headers.iter().for_each(|(name, it)| all.insert(*name, *it));
    let reply = nats.request_with_headers(subject.to_owned(), all, body.to_string().into());
    serde_json::from_slice(&reply.await.unwrap().payload).unwrap()
}

async fn read(client: &Client, object: &str) -> Vec<u8> {
    let (mut download, mut bytes) = (client.download(object).await.unwrap(), Vec::new());
    while let Some(chunk) = download.next().await.unwrap() {
        bytes.extend(chunk);
    }
    bytes
}

async fn run(cluster: &Cluster, client: &Client, job: Value) -> Finished {
    let job = JobSpec::parse(job.to_string().as_bytes()).unwrap();
    cluster.finished(&client.submit(&job).await.unwrap()).await
}

/// The subjects in the store that match, each with its number of messages.
async fn stored(cluster: &Cluster, filter: &str) -> serde_json::Map<String, Value> {
    let (api, filter) = (
        format!("$JS.API.STREAM.INFO.{STREAM}"),
        json!({"subjects_filter": filter}),
    );
    let info = send(cluster.nats(), &api, &[], filter).await;
    let subjects = info["state"]["subjects"].as_object();
    subjects.cloned().unwrap_or_default()
}

#[tokio::test]
async fn a_user_changes_only_its_own_files_also_under_the_next_leader() {
    let cluster = Cluster::builder().nodes(1).logins(&USERS).start().await;
    let (ann, bob) = (
        cluster.client_as(USERS[0]).await,
        cluster.client_as(USERS[1]).await,
    );
    let (anns_nats, bobs_nats) = (
        cluster.nats_as(USERS[0]).await,
        cluster.nats_as(USERS[1]).await,
    );
    let open = async |nats: &Nats| {
        let jetstream = jetstream::new(nats.clone());
        jetstream.get_object_store("PLIMSOLL_FILES").await.unwrap()
    };
    let (data, store) = (noise(600_000), open(&anns_nats).await);
    store.put("plain", &mut &b"replaced"[..]).await.unwrap();
    store.put("plain", &mut &data[..]).await.unwrap();
    let upload = ann.upload(&data[..]).await.unwrap();
    let shared = ann.upload_shared(Cursor::new(&data)).await.unwrap();
    assert_eq!(bob.upload_shared(Cursor::new(&data)).await.unwrap(), shared);
    let nobodys = cluster.client().upload(&data[..]).await.unwrap();
    let inputs = json!({"a": upload, "b": shared, "c": "plain"});
    let job =
        json!({"command": "cmp a b && cmp b c && cp a d", "inputs": inputs, "outputs": ["d"]});
    let output = run(&cluster, &ann, job).await.outputs.remove(0).object;
    let first = [("Nats-Expected-Last-Subject-Sequence", "0")];
    let half = send(&anns_nats, &chunks("half"), &first, "a").await;
    assert_eq!(half["stream"], STREAM);

    cluster.kill("distributor");
    cluster.restart("distributor");
    let bobs = bob.upload(&b"bob's"[..]).await.unwrap();
    let before = stored(&cluster, ">").await;
    let refused = async |nats: &Nats, subject: &str, body: Value| {
        let reply = send(nats, subject, &[("Nats-Rollup", "sub")], &body).await;
        assert_eq!(reply["error"]["code"], 403, "{subject} {body}: {reply}");
    };
    let nuid_of = async |name: &str| store.info(name).await.unwrap().nuid;
    let own = nuid_of(&bobs).await;
    let object =
        |name: &str, nuid: &str| json!({"name": name, "nuid": nuid, "size": 5, "chunks": 1});
    for name in ["plain", &upload, &output, &nobodys, &shared] {
        let (nuid, subject) = (nuid_of(name).await, description(name));
        let is_shared = name == shared;
        for nats in [&bobs_nats, &anns_nats]
            .into_iter()
            .take(1 + usize::from(is_shared))
        {
            refused(nats, &chunks(&nuid), json!("more")).await;
            refused(nats, PURGE, json!({"filter": chunks(&nuid)})).await;
            refused(nats, PURGE, json!({"filter": subject})).await;
            refused(nats, &subject, json!({"name": name, "deleted": true})).await;
            refused(nats, &description("alias"), object("alias", &nuid)).await;
            refused(nats, &description("alias"), object(name, &own)).await;
        }
        if !is_shared {
            refused(&bobs_nats, &subject, object(name, &own)).await;
        }
    }
    for name in ["out/j9/9-1/0", &format!("sha256/{:064}", 0), "sha256/x"] {
        refused(&bobs_nats, &description(name), object(name, &own)).await;
    }
    for nuid in ["half", "out-99-1-0", "a.b"] {
        refused(&bobs_nats, &chunks(nuid), json!("x")).await;
    }
    for purge in [
        json!({}),
        json!({"filter": chunks("*")}),
        json!({"filter": ">"}),
    ] {
        refused(&bobs_nats, PURGE, purge).await;
    }
    let refusal = bob.remove_file(&output).await.unwrap_err();
    assert!(refusal.to_string().contains("is ann's"), "{refusal}");
    assert_eq!(stored(&cluster, ">").await, before);

    // Only the headers that concern the user's own subject count.
    let forged = json!({"v": 1, "user": "ann", "bytes": 0, "messages": 0}).to_string();
    let headers = [
        ("Nats-Rollup", "all"),
        ("Plimsoll-Holding", &forged),
        ("Nats-Msg-Id", "1"),
    ];
    for _ in 0..2 {
        send(&bobs_nats, &chunks("two"), &headers, "x").await;
    }
    assert_eq!(stored(&cluster, &chunks("two")).await[&chunks("two")], 2);
    refused(&anns_nats, &chunks("two"), json!("x")).await;
    let repeat = send(&anns_nats, &chunks("half"), &first, "a").await;
    assert_eq!(repeat["error"]["err_code"], 10071);
    // A rival's description of shared content only renews it.
    send(
        &bobs_nats,
        &description(&shared),
        &[],
        object(&shared, "two"),
    )
    .await;

    // As `nats object put` does it: nothing waits for an answer.
    let many = noise(6 << 20);
    for chunk in many.chunks(128 << 10) {
        (anns_nats
            .publish(chunks("burst"), chunk.to_vec().into())
            .await)
            .unwrap();
    }
    let burst = json!({"name": "burst", "nuid": "burst", "size": many.len(), "chunks": 48});
    send(&anns_nats, &description("burst"), &[], burst).await;
    assert!(read(&bob, "burst").await == many);
    for name in ["plain", &upload, &output, &nobodys, &shared] {
        assert!(read(&bob, name).await == data, "{name}");
    }

    store.delete("plain").await.unwrap();
    for name in [&upload, &output, "burst"] {
        ann.remove_file(name).await.unwrap();
    }
    // Three objects, and the half upload.
    assert_eq!(stored(&cluster, ">").await.len(), 7);
}

#[tokio::test]
async fn a_user_holds_half_of_what_the_others_leave_of_the_store() {
    let cluster = Cluster::builder().nodes(1).logins(&USERS);
    let cluster = cluster
        .flags("distributor", &["--files-size", "8MiB"])
        .start()
        .await;
    let (ann, bob) = (
        cluster.client_as(USERS[0]).await,
        cluster.client_as(USERS[1]).await,
    );
    let file = noise(900_000);
    let leave = json!({"command": "truncate -s 900000 out", "outputs": ["out"]});

    // An unfinished upload, an output and two inputs come to nearly half.
    send(
        &cluster.nats_as(USERS[0]).await,
        &chunks("half"),
        &[],
        "x".repeat(900_000),
    )
    .await;
    let output = run(&cluster, &ann, leave.clone()).await.outputs.remove(0);
    let input = ann.upload(&file[..]).await.unwrap();
    ann.upload(&file[..]).await.unwrap();
    for has_failed_over in [false, true] {
        if has_failed_over {
            cluster.kill("distributor");
            cluster.restart("distributor");
        }
        let refusal = ann.upload(&file[..]).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Refused);
        assert!(refusal.to_string().contains("ann holds"), "{refusal}");
        let done = run(&cluster, &ann, leave.clone()).await;
        assert_failed(&done, FinishReason::OutputFailed, "fetch --remove");
    }
    let bobs = bob.upload(&file[..]).await.unwrap();
    bob.remove_file(&bobs).await.unwrap();

    // Her spent input goes early, though the store is under half full.
    let done = run(
        &cluster,
        &ann,
        json!({"command": "true", "inputs": {"a": input}}),
    )
    .await;
    assert_eq!(done.state, FinalState::Succeeded);
    until("the input to go", async || {
        ann.download(&input).await.is_err()
    })
    .await;
    until("its room", async || ann.upload(&file[..]).await.is_ok()).await;
    // So does what another login has removed for her.
    cluster.client().remove_file(&output.object).await.unwrap();
    until("a recount", async || ann.upload(&file[..]).await.is_ok()).await;
    // That login has no share.
    cluster.client().upload(&noise(4 << 20)[..]).await.unwrap();
}

#[tokio::test]
async fn what_is_past_a_users_share_leaves_nothing_behind_and_is_named() {
    let cluster = Cluster::builder().nodes(1).logins(&USERS);
    let cluster = cluster.flags("distributor", &["--files-size", "8MiB"]);
    let cluster = cluster.start().await;
    let mut arguments = vec!["submit".to_owned()];
    for name in ["a", "b", "c", "d", "e", "f"] {
        std::fs::write(cluster.path(name), noise(5 << 18)).unwrap();
        arguments.push(format!("--input={}", cluster.path(name).display()));
    }
    let arguments = Vec::from_iter(arguments.iter().map(String::as_str).chain(["true"]));
    let refused = cluster.cli_as(USERS[0], &arguments).await;
    refused.code(1).says("ann holds");
    assert_eq!(stored(&cluster, "$O.>").await, serde_json::Map::new());

    let script = "echo >small; truncate -s 5M large; exit 2";
    let outputs = ["-o", "small", "-o", "missing", "-o", "large"];
    let arguments = [&["submit", "--wait"][..], &outputs, &["sh", "-c", script]].concat();
    let failed = cluster.cli_as(USERS[0], &arguments).await.code(1);
    let said = failed.stdout + &failed.stderr;
    let why = "exit code 2, and cannot keep the output \"large\": ann holds";
    assert!(said.contains(why), "{said}");
}

#[tokio::test]
async fn only_the_checkpoint_that_a_job_would_start_from_is_kept() {
    let cluster = Cluster::builder().nodes(1);
    let cluster = cluster
        .flags("distributor", &["--files-age", "1s"])
        .start()
        .await;
    let latch = cluster.latch("latch");
    let command = format!(
        "echo >>state; n=$(wc -l <state); [ $n = 3 ] && {{ {}; }}; echo $n; [ $n = 4 ]",
        latch.command()
    );
    let job = json!({"command": command, "checkpoint": "state", "retries": 3});
    let id = cluster.submit(job).await;
    latch.reached(1).await;
    cluster.kill("distributor");
    cluster.restart("distributor");
    let marker = cluster.client().upload(&b"younger"[..]).await.unwrap();
    until("a younger file to expire", async || {
        cluster.client().download(&marker).await.is_err()
    })
    .await;
    let kept = async || Vec::from_iter(stored(&cluster, &chunks("*")).await.keys().cloned());
    let second = chunks(&format!("out-{}-2-256", id.seq().unwrap()));
    until("the first to go", async || kept().await == [second.clone()]).await;
    latch.open();
    assert_eq!(cluster.finished(&id).await.stdout.text(), Some("4\n"));
    until("the rest to go", async || {
        stored(&cluster, ">").await.is_empty()
    })
    .await;
}

/// Sends requests until the set is dropped, and counts the answers that have a text.
fn flood(
    floods: &mut JoinSet<()>,
    nats: &Nats,
    text: &'static str,
    request: impl Fn(usize) -> (String, String) + Send + 'static,
) -> Arc<AtomicUsize> {
    const AT_ONCE: usize = 20;
    let (nats, count) = (nats.clone(), Arc::new(AtomicUsize::new(0)));
    let counted = count.clone();
    floods.spawn(async move {
        for first in (0..).step_by(AT_ONCE) {
            let requests = Vec::from_iter((first..first + AT_ONCE).map(&request));
            let sent = (requests.into_iter()).map(|(to, body)| nats.request(to, body.into()));
            let answers = join_all(sent).await.into_iter().flatten();
            let has_text = answers.filter(|it| String::from_utf8_lossy(&it.payload).contains(text));
            counted.fetch_add(has_text.count(), Relaxed);
            // Other tests share the machine, and all users the submit buffer.
            sleep(std::time::Duration::from_millis(100)).await;
        }
    });
    count
}

#[tokio::test]
async fn beside_a_flood_of_jobs_queries_and_files_another_user_gets_its_share() {
    let limits = ["--max-queued", "200", "--files-size", "8MiB"];
    let cluster = Cluster::builder().nodes(1).logins(&USERS);
    let cluster = cluster
        .flags("distributor", &limits)
        .flags("agent", &["--max-jobs", "1"]);
    let cluster = cluster.start().await;
    let (latch, highest) = (cluster.latch("latch"), i32::MAX.to_string());
    let work = format!("{}; sleep 0.1", latch.command());
    let submit = async |flags: &[&str]| {
        let start = [
            "submit",
            "--array",
            "1-300",
            "--urgent",
            "--priority",
            &highest,
        ];
        let end = ["--", "sh", "-c", &work, "{}"];
        let ended = cluster
            .cli_as(USERS[0], &[&start, flags, &end].concat())
            .await;
        assert_eq!(
            ended.stderr.matches("ann has 100").count(),
            1,
            "{}",
            ended.stderr
        );
        ended.code(1)
    };
    submit(&[])
        .await
        .says("200 of 300 jobs were rejected, first j101");
    submit(&["--wait"])
        .await
        .says("in all, 300 jobs were rejected");
    latch.reached(1).await;

    let (nats, mut floods) = (cluster.nats_as(USERS[0]).await, JoinSet::new());
    // Its readers of output wait, and would take up every place.
    let follow = json!({"id": "j100", "timeout": 60}).to_string();
    for _ in 0..4200 {
        let (subject, inbox) = ("plimsoll.api.job.logs", nats.new_inbox());
        (nats
            .publish_with_reply(subject, inbox, follow.clone().into())
            .await)
            .unwrap();
    }
    let job = json!({"command": ["sh", "-c", work], "priority": i32::MAX, "urgent": true});
    let ask = |query: &str, body: String| {
        let subject = format!("plimsoll.{query}");
        move |_| (subject.clone(), body.clone())
    };
    let counts = [
        flood(
            &mut floods,
            &nats,
            "seq",
            ask("jobs.submit", job.to_string()),
        ),
        flood(
            &mut floods,
            &nats,
            "queued",
            ask("api.jobs.list", "{}".into()),
        ),
        flood(&mut floods, &nats, "its share", ask("api.job.logs", follow)),
        flood(&mut floods, &nats, "ann holds", |n| {
            (chunks(&n.to_string()), "x".repeat(50_000))
        }),
    ];
    let all_run = async || counts.iter().all(|count| count.load(Relaxed) > 0);
    until("the floods to reach their limits", all_run).await;

    let (input, into) = (cluster.path("input"), cluster.path("fetched"));
    std::fs::write(&input, noise(100_000)).unwrap();
    let (input, into) = (input.to_str().unwrap(), into.to_str().unwrap());
    let bob = async |words: &[&str]| cluster.cli_as(USERS[1], words).await.code(0).stdout;
    let flags = [
        "submit", "--array", "1-8", "--batch", "b", "--input", input, "--output", "{}",
    ];
    let ids = bob(&[
        &flags[..],
        &["--", "sh", "-c", "sleep 0.1; cp input $0; echo $0", "{}"],
    ]
    .concat())
    .await;
    let ids = Vec::from_iter(ids.lines());
    bob(&["job", ids[7]]).await;
    latch.open();
    assert_eq!(
        bob(&["wait", "--batch", "b", "--print"])
            .await
            .lines()
            .count(),
        8
    );
    assert_eq!(bob(&["logs", ids[7]]).await, "8\n");
    bob(&["fetch", "--batch", "b", "--into", into]).await;
    assert!(std::fs::read(format!("{into}/8")).unwrap() == noise(100_000));
    drop(floods);

    let events = cluster.job_events().await.into_iter();
    let started = events.filter(|event| matches!(event.change, JobChange::Started(_)));
    let is_bobs = Vec::from_iter(started.map(|event| ids.contains(&event.id.as_str())));
    let until_his_last = is_bobs.iter().rposition(|is| *is).unwrap() + 1;
    // An even share would make it 16. By arrival or priority it would be over 100.
    assert!(until_his_last <= 24, "{is_bobs:?}");
}
