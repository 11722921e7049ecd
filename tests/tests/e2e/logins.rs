//! A user's login changes only what is its own, whatever it sends. `client` and admins change anything.

use async_nats::{Client, ConnectOptions, Event, HeaderMap};
use base64::{Engine, engine::general_purpose::URL_SAFE};
use futures_util::StreamExt;
use plimsoll_client::{ErrorKind, Options};
use plimsoll_protocol::{JobId, JobSpec, OWNER_HEADER};
use plimsoll_tests::{Cluster, Process, until, within};
use serde_json::{Value, json};

const ANN: &str = "user-ann";
/// With a dot, which a subject cannot carry as it is.
const BOB: &str = "user-bob.b";
const ROOT: &str = "admin-root";
const SUBMIT: &str = "plimsoll.jobs.submit";

async fn start() -> Cluster {
    let cluster = Cluster::builder().nodes(1).logins(&[ANN, BOB, ROOT]);
    cluster.start().await
}

async fn send(nats: &Client, subject: &str, headers: &[(&str, &str)], body: Value) -> Value {
    let mut all = HeaderMap::new();
    headers
        .iter()
        .for_each(|(name, value)| all.insert(*name, *value));
    let reply = nats.request_with_headers(subject.to_owned(), all, body.to_string().into());
    serde_json::from_slice(&reply.await.unwrap().payload).unwrap()
}

async fn ask(nats: &Client, query: &str, request: Value) -> Value {
    send(nats, &format!("plimsoll.api.{query}"), &[], request).await
}

async fn get(cluster: &Cluster, id: &str) -> Value {
    cluster.query("job.get", json!({"id": id})).await
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[tokio::test]
async fn a_user_cannot_pose_as_another_or_raise_its_priority() {
    let cluster = start().await;
    let owner_of = async |id: &str| {
        let id: JobId = id.parse().unwrap();
        cluster.finished(&id).await;
        get(&cluster, id.as_str()).await["owner"].clone()
    };
    let as_bob = [
        (OWNER_HEADER, "bob.b"),
        ("Nats-Request-Info", r#"{"acc":"PLIMSOLL_user-bob~b"}"#),
        ("Nats-Subject", "plimsoll.logins.user.bob~b.jobs.submit"),
    ];
    for (login, owner) in [(ANN, "ann"), (ROOT, "bob.b"), ("client", "bob.b")] {
        let nats = cluster.nats_as(login).await;
        let [field, header, flag] = ["field", "header", "flag"].map(|way| format!("{login}-{way}"));
        let job = json!({"id": field, "command": "true", "owner": "bob.b"});
        send(&nats, SUBMIT, &[], job).await;
        send(
            &nats,
            SUBMIT,
            &as_bob,
            json!({"id": header, "command": "true"}),
        )
        .await;
        let submit = ["submit", "--id", &flag, "--owner=bob.b", "true"];
        cluster.cli_as(login, &submit).await.code(0);
        for id in [field, header, flag] {
            assert_eq!(owner_of(&id).await, owner, "{id}");
        }
        let call = send(
            &nats,
            "plimsoll.api.call",
            &as_bob,
            json!({"command": "true"}),
        )
        .await;
        assert_eq!(call["owner"], owner, "{call}");
    }

    // The CLI names its caller, unless the login does.
    for (login, owner) in [(BOB, "bob.b"), (ROOT, "root"), ("client", "Eve_Adams")] {
        let id = format!("own-{}", login.replace('.', "-"));
        let mut submit = cluster.command_as(login, &["submit", "--id", &id, "true"]);
        submit.env("USER", "Eve Adams");
        Process::spawn(submit).wait().await.code(0);
        assert_eq!(owner_of(&id).await, owner);
    }

    for (login, order) in [(ANN, [0, 1, 2]), (ROOT, [2, 1, 0])] {
        let (latch, nats) = (cluster.latch(login), cluster.nats_as(login).await);
        latch.open();
        let cap = |most| cluster.query("kinds.cap", json!({"kind": login, "max_running": most}));
        cap(0).await;
        let (ids, command) = ([0, 1, 2].map(|n| format!("{login}-{n}")), latch.command());
        for n in [0, 1] {
            let job = json!({"id": ids[n], "kind": login, "command": command, "priority": n});
            send(&nats, SUBMIT, &[], job).await;
        }
        let flags = ["submit", "--id", &ids[2], "--kind", login, "--priority=2"];
        let submit = [&flags[..], &["--", "sh", "-c", &command]].concat();
        cluster.cli_as(login, &submit).await.code(0);
        let is_queued = async || get(&cluster, &ids[2]).await["state"] == "queued";
        until("the last to be queued", is_queued).await;
        cap(1).await;
        latch.reached(3).await;
        assert_eq!(latch.runs(), order.map(|n| ids[n].clone()));
    }
}

#[tokio::test]
async fn a_user_cancels_only_its_own_jobs_and_calls() {
    let cluster = start().await;
    let (ann, bob) = tokio::join!(cluster.nats_as(ANN), cluster.nats_as(BOB));
    let queue = async |nats: &Client, id: &str| {
        let job = json!({"id": id, "command": "true", "kind": "k", "batch": "b"});
        send(nats, SUBMIT, &[], job).await;
        until(id, async || get(&cluster, id).await["state"] == "queued").await;
    };
    let hold = json!({"kind": "k", "max_running": 0});
    cluster.query("kinds.cap", hold).await;
    for id in ["bob1", "bob2"] {
        queue(&bob, id).await;
    }
    let call = json!({"id": "call", "command": "true", "kind": "k", "deadline": 600});
    let call = tokio::spawn(async move { ask(&bob, "call", call).await });
    let call_waits =
        async || cluster.query("call.get", json!({"id": "call"})).await["state"] == "queued";
    until("the call", call_waits).await;

    for id in ["bob1", "call"] {
        let as_bob = [(OWNER_HEADER, "bob.b")];
        let request = json!({"id": id, "owner": "bob.b"});
        let reply = send(&ann, "plimsoll.api.job.cancel", &as_bob, request).await;
        assert_eq!(reply["error"]["code"], "bad_request", "{reply}");
        cluster
            .cli_as(ANN, &["cancel", id])
            .await
            .code(1)
            .says("may not cancel");
    }
    for (by, name) in [("batch", "b"), ("kind", "k")] {
        queue(&ann, &format!("{by}1")).await;
        assert_eq!(ask(&ann, "job.cancel", json!({by: name})).await["count"], 1);
        queue(&ann, &format!("{by}2")).await;
        let cancel = ["cancel", "--json", &format!("--{by}"), name];
        assert_eq!(
            cluster.cli_as(ANN, &cancel).await.code(0).json()["count"],
            1
        );
    }
    let again = cluster.cli_as(ANN, &["cancel", "--batch=b"]).await;
    again.code(0).says("none of your");
    queue(&ann, "own").await;
    cluster.cli_as(ANN, &["cancel", "own"]).await.code(0);
    // Nor does a job or a call of the same id take the place of another's.
    send(&ann, SUBMIT, &[], json!({"id": "bob1", "command": "true"})).await;
    let is_duplicate = |event: &plimsoll_protocol::JobEvent| event.event_type() == "duplicate";
    cluster.job_event("a duplicate", is_duplicate).await;
    let rival = ask(&ann, "call", json!({"id": "call", "command": "true"})).await;
    assert!(rival["owner"] != "bob.b" && call_waits().await, "{rival}");

    for (login, id) in [(ROOT, "bob1"), ("client", "bob2")] {
        let job = get(&cluster, id).await;
        assert!(job["state"] == "queued" && job["owner"] == "bob.b", "{job}");
        cluster.cli_as(login, &["cancel", id]).await.code(0);
        assert_eq!(get(&cluster, id).await["state"], "cancelled");
    }
    cluster.cli_as(ROOT, &["cancel", "call"]).await.code(0);
    assert_eq!(call.await.unwrap()["state"], "cancelled");
}

#[tokio::test]
async fn a_users_limits_on_a_batch_cover_only_its_own_jobs() {
    let cluster = start().await;
    let cli = async |login, line: &str| cluster.cli_as(login, &words(line)).await;
    cli(
        ANN,
        "submit --batch b --max-running 0 --halt-after 1 --id ann true",
    )
    .await
    .code(0);
    cli(BOB, "submit --batch b --wait false")
        .await
        .code(1)
        .says("exit code 1");
    cli(BOB, "update --batch b --max-running none")
        .await
        .code(1)
        .says("ann has set");
    cli(ANN, "update --batch b --priority 1")
        .await
        .code(1)
        .says("no priority above 0");
    cli(ANN, "update --batch b --priority -1").await.code(0);
    cli(ROOT, "update --batch b --priority 5").await.code(0);
    cli(ANN, "update --batch b --max-running 1")
        .await
        .code(1)
        .says("an admin has set");
    assert_eq!(get(&cluster, "ann").await["reason"], "capped");
    cli(ROOT, "update --batch b --max-running 1").await.code(0);
    cli(ANN, "wait ann").await.code(0);
}

#[tokio::test]
async fn a_user_changes_nothing_of_the_cluster() {
    let cluster = start().await;
    let set_up = async || {
        for line in [
            "cap k 3",
            "cap --resource seat 3",
            "run --kind learned true",
        ] {
            cluster.cli(&words(line)).await.code(0);
        }
    };
    let describe = async || {
        let ann = cluster
            .cli(&words("owners ann --json"))
            .await
            .code(0)
            .stdout;
        let caps = cluster.cli(&words("cap --json")).await.code(0).stdout;
        let kinds = cluster.query("kinds", json!({})).await.to_string();
        let mut nodes = cluster.query("nodes", json!({})).await;
        let is_draining = nodes["nodes"][0]["state"].take() == "draining";
        (ann, caps, kinds.contains("learned"), is_draining)
    };
    let worker = json!({"command": ["sleep", "600"], "warm": true});
    #[rustfmt::skip]
    let changes = [
        ("drain n1", "node.drain", json!({"node": "n1"})),
        ("drain n1 --undo", "node.drain", json!({"node": "n1", "undo": true})),
        ("cap k 9", "kinds.cap", json!({"kind": "k", "max_running": 9})),
        ("cap k --undo", "kinds.cap", json!({"kind": "k", "max_running": null})),
        ("cap --resource seat 9", "resources.cap", json!({"resource": "seat", "total": 9})),
        ("cap --resource seat --undo", "resources.cap", json!({"resource": "seat", "total": null})),
        ("owners ann --weight 9", "owners.set", json!({"name": "ann", "max_priority": 9})),
        ("", "kinds.forget", json!({"kind": "learned"})),
        ("kinds --forget learned", "", json!({})),
        ("", "workers.keep", json!({"job": worker, "count": 1})),
    ];
    set_up().await;
    let before = describe().await;
    for (login, may) in [(ANN, false), (ROOT, true), ("client", true)] {
        let nats = cluster.nats_as(login).await;
        for (line, query, request) in &changes {
            if !line.is_empty() {
                if may && line.starts_with("kinds") {
                    set_up().await;
                }
                let ended = cluster.cli_as(login, &words(line)).await;
                let ended = ended.code(i32::from(!may));
                assert_eq!(ended.stderr.contains("admin"), !may, "{ended:?}");
            }
            if !query.is_empty() {
                let reply = ask(&nats, query, request.clone()).await;
                let code = if may { None } else { Some("bad_request") };
                assert_eq!(reply["error"]["code"].as_str(), code, "{query}: {reply}");
            }
        }
        assert_eq!(describe().await == before, !may);
        set_up().await;
    }
    let report = cluster.cli_as(ANN, &["doctor"]).await.code(0).stdout;
    assert!(
        report.contains("the user ann may") && !report.contains("warn"),
        "{report}"
    );
}

#[tokio::test]
async fn a_user_changes_and_removes_only_its_own_files() {
    let cluster = start().await;
    let (ann, bob) = tokio::join!(cluster.client_as(ANN), cluster.client_as(BOB));
    let input = bob.upload(&b"bob's"[..]).await.unwrap();
    let job = [
        "submit",
        "--wait",
        "--id=out",
        "-o=f",
        "--",
        "sh",
        "-c",
        "printf \"bob's\" >f",
    ];
    cluster.cli_as(BOB, &job).await.code(0);
    let output = get(&cluster, "out").await["outputs"][0]["object"].take();
    let output = output.as_str().unwrap();

    let (nats, stream) = (cluster.nats_as(ANN).await, "OBJ_PLIMSOLL_FILES");
    let (purge, read) = (
        format!("$JS.API.STREAM.PURGE.{stream}"),
        format!("$JS.API.STREAM.MSG.GET.{stream}"),
    );
    let assert_refused = async |subject: &str, headers: &[_], body: Value| {
        let reply = send(&nats, subject, headers, body.clone()).await;
        assert!(reply["error"].is_object(), "{subject} {body}: {reply}");
    };
    let described = |name: &str| format!("$O.PLIMSOLL_FILES.M.{}", URL_SAFE.encode(name));
    for name in [&input, output] {
        assert!(ann.remove_file(name).await.is_err());
        let mut stored = send(&nats, &read, &[], json!({"last_by_subj": described(name)})).await;
        let stored = stored["message"]["data"].take();
        let stored = base64::prelude::BASE64_STANDARD.decode(stored.as_str().unwrap());
        let mut stored: Value = serde_json::from_slice(&stored.unwrap()).unwrap();
        let chunks = format!("$O.PLIMSOLL_FILES.C.{}", stored["nuid"].as_str().unwrap());
        for subject in [&chunks, &described(name)] {
            assert_refused(&purge, &[], json!({"filter": subject})).await;
        }
        assert_refused(&chunks, &[("Nats-Rollup", "sub")], json!("ann's")).await;
        stored["deleted"] = true.into();
        assert_refused(&described(name), &[("Nats-Rollup", "sub")], stored.clone()).await;
        // Nor through a name of its own for the same chunks.
        (stored["name"], stored["deleted"]) = ("in/alias".into(), false.into());
        assert_refused(&described("in/alias"), &[], stored).await;
    }
    for all in [
        json!({}),
        json!({"filter": "$O.PLIMSOLL_FILES.>"}),
        json!({"keep": 1}),
    ] {
        assert_refused(&purge, &[], all).await;
    }
    // Whatever the answers, these must erase nothing.
    let erase = [("Nats-Rollup", "all")];
    send(&nats, "$O.PLIMSOLL_FILES.C.mine", &erase, json!("x")).await;
    send(&nats, &read, &erase, json!({"seq": 1, "no_erase": false})).await;
    assert_refused(SUBMIT, &erase, json!({"command": "true"})).await;
    let into = format!("--into={}", cluster.path("fetched").display());
    let fetch = ["fetch", "out", "--remove", &into];
    let fetched = cluster.cli_as(ANN, &fetch).await.code(1);
    fetched.says("but not removed").says("fetched 1 file");

    for name in [&input, output] {
        let mut download = ann.download(name).await.unwrap();
        assert_eq!(download.next().await.unwrap().unwrap(), "bob's");
        assert_eq!(download.next().await.unwrap(), None);
    }
    cluster.cli_as(BOB, &fetch).await.code(0);
    assert!(bob.download(output).await.is_err());
    for login in [BOB, ROOT, "client"] {
        let name = bob.upload(&b"bob's"[..]).await.unwrap();
        cluster
            .client_as(login)
            .await
            .remove_file(&name)
            .await
            .unwrap();
        assert!(bob.download(&name).await.is_err());
    }
}

#[tokio::test]
async fn no_login_reaches_the_subjects_of_another_or_of_the_services() {
    let cluster = start().await;
    let others = [
        "plimsoll.logins.user.bob~b.jobs.submit",
        "plimsoll.logins.user.bob~b.files.put.C.forged",
        "plimsoll.logins.admin.root.api.node.drain",
        "plimsoll.events.job.forged.finished",
        "plimsoll.nodes.n2.orders",
        "$KV.PLIMSOLL_QUEUE.forged",
        "$KV.PLIMSOLL_STATE.forged",
        "$JS.API.STREAM.PURGE.PLIMSOLL_JOBS",
        "$JS.API.STREAM.UPDATE.PLIMSOLL_JOBS",
        "$JS.API.STREAM.MSG.DELETE.OBJ_PLIMSOLL_FILES",
        "$JS.API.STREAM.MSG.GET.KV_PLIMSOLL_QUEUE",
        "$JS.API.CONSUMER.CREATE.PLIMSOLL_JOB_EVENTS",
        "$SYS.REQ.ACCOUNT.PING.CONNZ",
    ];
    let mut arrivals = Vec::new();
    for subject in others {
        arrivals.push(cluster.subscribe(subject.into()).await);
    }
    for login in [ANN, ROOT, "client", "node-n1"] {
        let (tell, mut complaints) = tokio::sync::mpsc::unbounded_channel();
        let options = ConnectOptions::new().event_callback(move |event| {
            if let Event::ServerError(error) = event {
                tell.send(error.to_string().to_lowercase()).ok();
            }
            async {}
        });
        let options = options.user_and_password(login.into(), cluster.password_of(login));
        let nats = options.connect(cluster.url()).await.unwrap();
        let mut assert_denied = async |subject: &str| {
            let complaint = within(subject, complaints.recv()).await.unwrap();
            assert!(complaint.contains("permissions violation"), "{complaint}");
            assert!(complaint.contains(&subject.to_lowercase()), "{complaint}");
        };
        for subject in others {
            nats.publish(subject, "{}".into()).await.unwrap();
            assert_denied(subject).await;
        }
        for subject in ["plimsoll.logins.>", "plimsoll.nodes.>", "$KV.>", "_R_.>"] {
            let _subscription = nats.subscribe(subject).await.unwrap();
            assert_denied(subject).await;
        }
    }

    // Nor by naming one as the place for an answer, from a service or from JetStream.
    let ann = cluster.nats_as(ANN).await;
    let requests = [
        (SUBMIT, r#"{"command": "true"}"#),
        ("plimsoll.api.status", "{}"),
        ("$O.PLIMSOLL_FILES.C.mine", r#"{"command": "true"}"#),
        ("$JS.API.STREAM.INFO.PLIMSOLL_JOBS", ""),
        ("$JS.API.STREAM.MSG.GET.OBJ_PLIMSOLL_FILES", r#"{"seq": 1}"#),
        ("$JS.API.DIRECT.GET.OBJ_PLIMSOLL_FILES", r#"{"seq": 1}"#),
        ("$SYS.REQ.USER.INFO", ""),
    ];
    for (subject, body) in requests {
        for reply in others {
            let sent = ann.publish_with_reply(subject, reply, body.into());
            sent.await.unwrap();
        }
        // Once this is answered, so are those.
        ann.request(subject, body.into()).await.unwrap();
    }
    for (subject, arrivals) in others.into_iter().zip(&mut arrivals) {
        arrivals.drain().await.unwrap();
        while let Some(arrived) = arrivals.next().await {
            // The services use some of these themselves, as a leader does when it takes office.
            let inbox = arrived.reply.as_deref().unwrap_or_default();
            assert!(
                inbox.starts_with("_INBOX_plimsoll.service."),
                "{subject}: {arrived:?}"
            );
        }
    }
}

#[tokio::test]
async fn the_owners_header_counts_against_the_largest_message() {
    const MOST: usize = 128 << 10;
    let cluster = Cluster::builder().nats_conf(format!("max_payload: {MOST}"));
    let cluster = cluster.start().await;
    let options = Options::new(cluster.url()).owner("ann".parse().unwrap());
    let client = plimsoll_client::Client::connect(options).await.unwrap();
    let job = |bytes: usize| {
        let with = |stdin| json!({"command": "true", "stdin": stdin}).to_string();
        let frame = serde_json::to_vec(&JobSpec::parse(with("x".into()).as_bytes()).unwrap());
        let stdin = "x".repeat(bytes + 1 - frame.unwrap().len());
        JobSpec::parse(with(stdin).as_bytes()).unwrap()
    };
    let header = format!("NATS/1.0\r\n{OWNER_HEADER}: ann\r\n\r\n").len();
    let refused = client.submit(&job(MOST - header + 1)).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Invalid, "{refused}");
    client.submit(&job(MOST - header)).await.unwrap();
}
