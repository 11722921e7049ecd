//! Jobs that are requests to a service: whose workers, bundles and limits they have, what is kept of
//! them, their secrets, and the probes that come before a deploy.

use std::{fs, os::unix::fs::PermissionsExt};

use plimsoll_client::ErrorKind;
use plimsoll_protocol::{FinalState, FinishReason, Finished, JobSpec, api::JobState};
use plimsoll_tests::{Cluster, until};
use serde_json::{Value, json};

use crate::{
    bundles::{WORKER, bundle},
    files::assert_failed,
    machine::root_or_skip,
    running::stdout,
    work::{MANY_CPUS, WORK, at, one_node, succeeded, warm, with},
};

fn request(service: &str, owner: &str, job: Value) -> Value {
    with(job, json!({"service": {"name": service}, "owner": owner}))
}

fn spec(job: &Value) -> JobSpec {
    JobSpec::parse(job.to_string().as_bytes()).unwrap()
}

async fn probe(cluster: &Cluster, job: &Value) -> Finished {
    match cluster.client().probe(&spec(job)).await.unwrap().state {
        JobState::Finished(done) => *done,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_services_workers_and_bundle_are_its_own_whoever_calls() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let folder = bundle(&cluster, &[("worker", WORKER)], Some("echo -n $$ >word")).await;
    let job = json!({"command": ["./worker"], "warm": true, "bundle": folder});
    let keep = json!({"job": request("one", "default", job.clone()), "count": 1});
    let is_kept = async || cluster.query("workers.keep", keep.clone()).await["ready"] == 1;
    until("a worker to be kept", is_kept).await;
    let setup_and_worker = async |job: Value| {
        let done = cluster.call(job).await;
        let (setup, worker) = stdout(&done).split_once(' ').unwrap();
        (setup.to_owned(), worker.to_owned())
    };
    let anns = setup_and_worker(request("one", "ann", job.clone())).await;
    assert_eq!(
        setup_and_worker(request("one", "bob", job.clone())).await,
        anns
    );
    assert_eq!(cluster.workers().await.len(), 1);
    let other = setup_and_worker(request("two", "ann", job.clone())).await;
    assert!(other.0 == anns.0 && other.1 != anns.1);
    let plain = setup_and_worker(job).await;
    assert!(plain.0 != anns.0 && plain.1 != anns.1);

    let bobs = async || {
        let rows = cluster.query("usage", json!({"by": "owner"})).await["rows"].take();
        (rows.as_array().unwrap().iter()).any(|row| row["name"] == "bob" && row["jobs"] == 1)
    };
    until("the caller's usage", bobs).await;
}

#[tokio::test]
async fn a_bad_service_is_refused_and_so_is_a_users() {
    let cluster = Cluster::builder().logins(&["user-ann"]).start().await;
    let many = Vec::from_iter((0..33).map(|n| format!("S{n}")));
    for (service, why) in [
        (json!("s"), "an object with a `name`"),
        (json!({"name": "a.b"}), "`service.name`"),
        (json!({"name": "x".repeat(41)}), "`service.name`"),
        (json!({"name": "s", "secrets": many}), "over 32"),
        (
            json!({"name": "s", "secrets": ["../KEY"]}),
            "names of variables",
        ),
        (json!({"name": "s", "secrets": ["KEY"]}), "needs a `bundle`"),
    ] {
        let reply = cluster
            .try_call(json!({"command": "true", "service": service}))
            .await;
        assert!(
            reply["error"]["message"].as_str().unwrap().contains(why),
            "{reply}"
        );
    }
    let (ann, job) = (
        cluster.client_as("user-ann").await,
        json!({"command": "true"}),
    );
    let job = spec(&request("s", "ann", job));
    for error in [
        ann.call(&job).await.unwrap_err(),
        ann.probe(&job).await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(
            error.to_string().contains("may not set `service`"),
            "{error}"
        );
    }
    let forged = spec(&json!({"command": "true", "meta": {"gateway": {"caller": "acme"}}}));
    for job in [job, forged] {
        let id = ann.submit(&job).await.unwrap();
        let ended = cluster.query("job.wait", json!({"id": id})).await;
        assert_eq!(ended["state"], "rejected");
        assert!(ended.to_string().contains("may not set"), "{ended}");
    }
}

#[tokio::test]
async fn a_caller_with_a_key_gets_half_of_the_queue_and_is_known_in_the_buffer() {
    let cluster = Cluster::builder().flags("distributor", &["--max-queued=8"]);
    let cluster = cluster.start().await;
    let job = |owner| request("s", owner, json!({"command": "true"}));
    let submit = async |job| {
        cluster
            .query("job.get", json!({"id": cluster.submit(job).await}))
            .await
    };
    for _ in 0..4 {
        assert_eq!(submit(job("ann")).await["state"], "queued");
    }
    let past = submit(job("ann")).await;
    assert_eq!([&past["state"], &past["owner"]], ["rejected", "ann"]);
    let refused = cluster.client().call(&spec(&job("ann"))).await.unwrap_err();
    assert!(refused.kind() == ErrorKind::Refused && refused.is_over_limit());

    // Callers without a key have no such limit.
    for _ in 0..4 {
        assert_eq!(submit(job("default")).await["state"], "queued");
    }
    let buffered = submit(with(job("bob"), json!({"id": "late"}))).await;
    assert!(
        buffered["waiting"]
            .as_str()
            .unwrap()
            .contains("--max-queued")
    );
    assert_eq!(buffered["owner"], "bob");
}

#[tokio::test]
async fn a_failed_request_is_kept_without_its_env_and_every_one_is_counted() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let fields = json!({"kind": "plain", "env": {"HIDDEN": "1"}, "stdin": "input"});
    let job = |command: &str| with(json!({"command": command}), fields.clone());
    let ticketed = |command| with(job(command), json!({"meta": {"gateway": {}}}));

    let kept = cluster.run(ticketed("exit 1")).await.job.unwrap();
    assert!(kept.env.is_empty() && kept.stdin.0 == b"input");
    assert_eq!(cluster.run(ticketed("true")).await.job, None);
    assert_eq!(cluster.run(job("exit 1")).await.job, None);

    let reply = cluster
        .try_call(request("named", "ann", job("exit 1")))
        .await;
    assert!(reply["job"].is_null() && reply["spec"].is_null(), "{reply}");
    let id = reply["id"].as_str().unwrap().parse().unwrap();
    let kept = cluster.finished(&id).await.spec.unwrap();
    assert!(kept["env"].is_null() && kept["stdin"] == "input", "{kept}");
    cluster
        .call(request("named", "bob", job("sleep 0.3")))
        .await;

    let services = cluster.client().counters().await.unwrap().services;
    assert!(services.keys().eq(["named", "plain"]));
    for one in services.values() {
        let counts = (
            one.finished.succeeded,
            one.finished.failed,
            one.seconds.count,
        );
        assert_eq!(counts, (1, 1, 2));
    }
    let seconds = &services["named"].seconds;
    let quick = seconds.buckets.iter().find(|bucket| bucket.le == 0.25);
    assert!(
        seconds.sum >= 0.3 && quick.unwrap().count < 2,
        "{seconds:?}"
    );
}

#[tokio::test]
async fn jobs_are_listed_by_owner_and_by_time() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let mut times = Vec::new();
    for (id, owner) in [("a", "ann"), ("b", "bob"), ("c", "ann"), ("d", "default")] {
        let job = json!({"id": id, "command": "sleep 0.01", "owner": owner, "batch": "all"});
        times.push(cluster.run(job).await.submitted.unwrap());
    }
    for (id, owner) in [("e", "ann"), ("f", "bob")] {
        let job = json!({"id": id, "command": "true", "owner": owner, "requires": {"no": "such"}});
        cluster.submit(job).await;
    }
    for (filter, expected) in [
        (json!({"owner": "ann"}), "eca"),
        (json!({"owner": "default"}), "d"),
        (json!({"owner": "nobody"}), ""),
        (json!({"owner": "bob", "batch": "all"}), "b"),
        (json!({"since": times[2]}), "fedc"),
        (json!({"since": times[1], "until": times[2]}), "cb"),
        // A page that had to read the others would be empty.
        (
            json!({"owner": "bob", "state": "succeeded", "limit": 1}),
            "b",
        ),
        (json!({"owner": "ann", "limit": 1}), "e"),
        (json!({"until": times[0], "limit": 1}), "a"),
    ] {
        let page = cluster.query("jobs.list", filter.clone()).await;
        let ids = page["jobs"].as_array().unwrap().iter();
        let ids = String::from_iter(ids.map(|job| job["id"].as_str().unwrap()));
        assert_eq!(ids, expected, "{filter}");
    }
    let listed = cluster.cli(&["jobs", "--owner=bob", "--ids"]).await;
    assert_eq!(listed.code(0).stdout, "f\nb\n");
}

#[tokio::test]
async fn a_secret_is_read_at_each_start_and_reaches_only_the_job_that_names_it() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let folder = bundle(&cluster, &[], Some("echo -n ${KEY-none} >setup")).await;
    let plain = json!({"command": "cat setup; printf '[%s]' \"$KEY\"", "bundle": folder});
    let service = json!({"service": {"name": "s", "secrets": ["KEY"]}});
    let job = with(plain.clone(), service.clone());
    let refused = cluster.call(job.clone()).await;
    assert_failed(
        &refused,
        FinishReason::CannotStart,
        "the secret KEY, and this node's agent has no --secrets-dir",
    );

    let (secrets, key) = (cluster.path("secrets"), cluster.path("secrets/KEY"));
    fs::create_dir(&secrets).unwrap();
    fs::set_permissions(&secrets, fs::Permissions::from_mode(0o700)).unwrap();
    let flag = format!("--secrets-dir={}", secrets.display());
    let mut flags = vec![MANY_CPUS, &flag];
    if root_or_skip("secrets that the job's user cannot read") {
        fs::set_permissions(cluster.path(""), fs::Permissions::from_mode(0o711)).unwrap();
        flags.push("--job-user=nobody");
    }
    cluster.terminate("n1").await;
    cluster.add_node("n2", &flags).await;
    let mut traffic = cluster.subscribe(">".into()).await;
    let refused = cluster.call(job.clone()).await;
    assert_failed(
        &refused,
        FinishReason::CannotStart,
        "cannot read the secret KEY",
    );

    fs::write(&key, "h\0u\0s\0h\0").unwrap();
    assert_failed(
        &cluster.call(job.clone()).await,
        FinishReason::CannotStart,
        "UTF-8",
    );
    fs::write(&key, "hush-hush\n").unwrap();
    let worker = json!({"command": format!("echo -n ${{#KEY}} >word; {WORKER}"), "warm": true, "bundle": folder});
    assert!(stdout(&cluster.call(with(worker, service)).await).starts_with("9 "));
    for other in [request("s", "ann", plain.clone()), plain] {
        assert_eq!(stdout(&cluster.call(other).await), "none[]");
    }
    cluster.nats().publish("enough", "".into()).await.unwrap();
    while let Some(message) = futures_util::StreamExt::next(&mut traffic).await
        && message.subject.as_str() != "enough"
    {
        assert!(!String::from_utf8_lossy(&message.payload).contains("hush"));
    }
    assert!(!cluster.log("n2").contains("hush"));

    for (text, value) in [
        ("\u{feff}a b\r\n", "a b"),
        ("a\nb\n\n", "a\nb\n"),
        ("=", "="),
    ] {
        fs::write(&key, text).unwrap();
        assert_eq!(
            stdout(&cluster.call(job.clone()).await),
            format!("none[{value}]")
        );
    }
}

#[tokio::test]
async fn a_probe_runs_no_program_but_finds_what_would_keep_one_from_starting() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let ran = cluster.path("ran");
    let good = format!("#!/usr/bin/env sh\ntouch {}", ran.display());
    let files = [
        ("good", &*good),
        ("windows", "#!/bin/sh\r\ntrue"),
        ("lonely", "#!/usr/bin/env no-such-language\n"),
        ("foreign", "MZ\0\0"),
    ];
    let folder = bundle(&cluster, &files, Some("touch data")).await;
    let job = |words: &[&str]| {
        request(
            "s",
            "default",
            json!({"command": words, "bundle": folder, "kind": "s"}),
        )
    };
    for words in [
        &["./good", "{input}"][..],
        &["touch", ran.to_str().unwrap()],
    ] {
        assert_eq!(
            probe(&cluster, &job(words)).await.state,
            FinalState::Succeeded
        );
    }
    for (words, why) in [
        (&["./absent"][..], "its bundle has no such file"),
        (&["good"], "write ./ before"),
        (&["./data"], "chmod +x"),
        (&["nice", "./data"], "chmod +x"),
        (&["./windows"], "its interpreter cannot be run"),
        (&["./lonely"], "its interpreter cannot be run"),
        (&["./foreign"], "neither a script nor a program"),
    ] {
        assert_failed(
            &probe(&cluster, &job(words)).await,
            FinishReason::CannotStart,
            why,
        );
    }
    let broken = bundle(&cluster, &files, Some("echo no wheel; exit 3")).await;
    let refused = probe(&cluster, &with(job(&["./good"]), json!({"bundle": broken}))).await;
    assert_eq!(refused.stderr.text(), Some("no wheel\n"));

    assert!(!ran.exists());
    assert_eq!(cluster.job_events().await, []);
    assert_eq!(cluster.query("kinds", json!({})).await["kinds"], json!([]));
    let counters = cluster.client().counters().await.unwrap();
    assert!(counters.services.is_empty() && counters.finished == Default::default());
}

#[tokio::test]
async fn a_probe_leaves_its_worker_and_neither_waits_for_other_jobs_nor_holds_up_calls() {
    let cluster = one_node(&["--cpus=1", "--resource=seat=1"]).await;
    let (batch, setup) = (cluster.latch("batch"), cluster.latch("setup"));
    let long = cluster
        .submit(json!({"command": batch.command(), "needs": {"cpus": 1}}))
        .await;
    batch.reached(1).await;
    cluster
        .query("kinds.cap", json!({"kind": "warm", "max_running": 1}))
        .await;
    let old = with(
        request("s", "ann", warm(&[], &["pid"])),
        json!({"needs": {"cpus": 1}}),
    );
    let folder = bundle(&cluster, &[], Some(&setup.command())).await;
    let new = with(
        old.clone(),
        json!({"bundle": folder, "resources": {"seat": 1}}),
    );
    let (done, ()) = tokio::join!(probe(&cluster, &new), async {
        setup.reached(1).await;
        assert_eq!(cluster.call(old.clone()).await.state, FinalState::Succeeded);
        setup.open();
    });
    assert_eq!(done.state, FinalState::Succeeded);
    let workers = async || cluster.workers().await;
    until("its worker to be listed", async || {
        workers().await.iter().any(|w| w.kind == "s")
    })
    .await;
    cluster
        .call(with(new.clone(), json!({"owner": "bob"})))
        .await;
    let have_served = async || workers().await.iter().map(|w| w.jobs).eq([1, 1]);
    until("that worker to have had the call", have_served).await;

    // It takes the seat from the idle worker.
    let crashes = with(new, json!({"command": "echo no model; exit 1"}));
    let refused = probe(&cluster, &crashes).await;
    assert_eq!(refused.reason, Some(FinishReason::CannotStart));
    assert_eq!(refused.stderr.text(), Some("no model\n"));
    batch.open();
    succeeded(&cluster, &long).await;
}

#[tokio::test]
async fn a_call_does_not_wait_out_a_setup_while_another_node_has_a_worker() {
    let cluster = one_node(&[MANY_CPUS, "--max-jobs=1"]).await;
    let (busy, setup) = (cluster.latch("busy"), cluster.latch("setup"));
    let slow = format!("test $PLIMSOLL_NODE = n1 || {{ {}; }}", setup.command());
    let folder = json!({"bundle": bundle(&cluster, &[], Some(&slow)).await});
    let job = |steps: &[&str]| request("s", "ann", with(warm(&[], steps), folder.clone()));
    assert_eq!(
        probe(&cluster, &job(&[])).await.state,
        FinalState::Succeeded
    );
    cluster.add_node("n2", &[MANY_CPUS]).await;
    tokio::join!(cluster.call(job(&[&at(&busy)])), async {
        busy.reached(1).await;
        let (done, ()) = tokio::join!(cluster.call(job(&[])), async {
            setup.reached(1).await;
            busy.open();
        });
        assert_eq!(done.state, FinalState::Succeeded);
        assert_eq!(done.node.unwrap().as_str(), "n1");
    });
    assert_eq!(setup.runs().len(), 1);
}

#[tokio::test]
async fn a_deploy_says_why_it_waits_and_why_it_fails_and_leaves_its_workers() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let deploy = async |name: &str, keys: &str| {
        let folder = cluster.path(name);
        fs::create_dir(&folder).unwrap();
        fs::write(
            folder.join("services.toml"),
            format!("[services.{name}]\n{keys}"),
        )
        .unwrap();
        cluster.cli(&["deploy", folder.to_str().unwrap()]).await
    };
    let noisy = r"command = ['sh', '-c', 'seq 30; printf \\033[2Jbroken; exit 1']";
    let (noisy, kept) = (
        format!("{noisy}\nwarm = true"),
        format!("command = ['{WORK}', 'serve']\nwarm = true\nkeep_warm = 2"),
    );
    let (lonely, noisy, kept) = tokio::join!(
        deploy("lonely", "command = ['true']\nrequires.gpu = 'a100'"),
        deploy("noisy", &noisy),
        deploy("kept", &kept),
    );
    let lonely = lonely.code(1).says("lonely waits for up to 10 s");
    lonely.says("no node took it within 10 s: no node has the labels");
    let noisy = noisy.code(1).says("  | 30\n  | \\u{1b}[2Jbroken");
    assert!(!noisy.stderr.contains(['\x1b']) && !noisy.stderr.contains("| 11\n"));
    kept.code(0);
    let workers = cluster.workers().await;
    assert!(
        workers.len() == 2 && workers.iter().all(|w| w.kind == "kept"),
        "{workers:?}"
    );
}
