//! Owners: fair shares, limits and usage.

use futures_util::{TryStreamExt, future::join_all};
use plimsoll_distributor::logic::UsagePage;
use plimsoll_protocol::{
    Finished, JobChange, JobId, JobSpec, RequeueReason,
    api::{UsageBy, UsageRow},
};
use plimsoll_tests::{Cluster, until};
use serde_json::{Value, json};

use crate::work::{MANY_CPUS, at, job, one_node, requeues, succeeded, warm, with};

fn of(owner: &str, job: Value) -> Value {
    with(job, json!({"owner": owner}))
}

async fn rejection(cluster: &Cluster, id: &JobId) -> String {
    let is_it = |event: &plimsoll_protocol::JobEvent| event.id == *id && event.settles().is_some();
    match cluster.job_event("an outcome", is_it).await.change {
        JobChange::Rejected(rejected) => rejected.message,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn the_next_free_room_goes_to_the_owner_who_has_used_least() {
    let cluster = one_node(&[MANY_CPUS, "--max-jobs=1"]).await;
    let latch = cluster.latch("latch");
    let first = cluster
        .submit(of("flood", job("held", &[&at(&latch)])))
        .await;
    latch.reached(1).await;
    let mut ids = Vec::new();
    for owner in ["flood", "flood", "flood", "ann.b@lab"] {
        ids.push(cluster.submit(of(owner, job("short", &[]))).await);
    }
    let owners = async || cluster.cli(&["owners", "--json"]).await.json()["owners"].take();
    until("both to wait", async || {
        owners().await[1]["queued"] == 3 && owners().await[0]["queued"] == 1
    })
    .await;
    let flood = &owners().await[1];
    assert_eq!(
        [&flood["running"], &flood["due"], &flood["share"]],
        [&json!(1), &json!(0.5), &json!(1.0)]
    );

    latch.open();
    succeeded(&cluster, &ids[2]).await;
    let events = cluster.job_events().await.into_iter();
    let starts = events.filter(|event| event.event_type() == "started");
    let starts: Vec<_> = starts.map(|event| event.id).collect();
    assert_eq!(starts[..2], [first, ids[3].clone()]);
    assert_eq!(
        succeeded(&cluster, &ids[3]).await.owner.unwrap().as_str(),
        "ann.b@lab"
    );
}

#[tokio::test]
async fn an_owners_limits_hold_across_a_failover_and_a_rejected_job_is_no_success_to_wait_for() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let set = async |flags: &[&str]| cluster.cli(&[&["owners", "ann"], flags].concat()).await;
    set(&["--max-running=1", "--max-priority", "-1"])
        .await
        .code(0);
    set(&["--max-queued=2"]).await.code(0);
    set(&["--weight=0"])
        .await
        .code(1)
        .says("from 0.001 to 1000");
    let latch = cluster.latch("latch");
    let held = || {
        of(
            "ann",
            with(
                job("held", &[&at(&latch)]),
                json!({"priority": 9, "batch": "b"}),
            ),
        )
    };
    let (first, second) = (cluster.submit(held()).await, cluster.submit(held()).await);
    latch.reached(1).await;
    until("both to be stored", async || {
        cluster.client().status().await.unwrap().queued == 1
    })
    .await;
    cluster.query("job.get", json!({"id": second})).await;
    cluster.restart("distributor");

    let third = cluster.submit(held()).await;
    let dependant = cluster
        .submit(json!({"command": "true", "after": [third]}))
        .await;
    assert!(
        rejection(&cluster, &third)
            .await
            .contains("ann has its limit of 2 unfinished jobs")
    );
    assert!(
        rejection(&cluster, &dependant)
            .await
            .contains("no earlier job has the id")
    );
    assert_eq!(
        cluster.query("job.wait", json!({"id": third})).await["state"],
        "rejected"
    );
    succeeded(
        &cluster,
        &cluster.submit(of("bob", job("other", &[]))).await,
    )
    .await;
    let waiting = cluster.query("job.get", json!({"id": second})).await;
    assert!(
        waiting["waiting"]
            .to_string()
            .contains("ann is at its limit of 1 running"),
        "{waiting}"
    );

    set(&["--max-running=none"]).await.code(0);
    latch.reached(2).await;
    cluster.client().cancel(&second).await.unwrap();
    let cancelled = cluster.finished(&second).await.submitted_job().unwrap();
    assert_eq!(cancelled.unwrap().priority, -1);
    latch.open();
    succeeded(&cluster, &first).await;
}

#[tokio::test]
async fn a_batch_fails_by_the_jobs_that_were_turned_away_and_only_their_owner_can_mend_it() {
    let people = ["user-ann", "user-bob", "admin-eve"];
    let cluster = Cluster::builder().nodes(1).logins(&people).start().await;
    let cli = async |login: usize, line: &str| {
        (cluster.cli_as(people[login], &Vec::from_iter(line.split(' ')))).await
    };
    let (ann, bob, eve) = (0, 1, 2);
    cli(eve, "owners ann --max-queued 0").await.code(0);
    cli(ann, "submit --wait --batch b --array 1-2 -- echo {}")
        .await
        .code(1);
    // So is a job that waits for one of those.
    let dependant = json!({"command": "true", "batch": "c", "after": ["j1"]});
    let as_ann = cluster.client_as(people[ann]).await;
    let dependant = as_ann
        .submit(&serde_json::from_value(dependant).unwrap())
        .await;
    rejection(&cluster, &dependant.unwrap()).await;
    cli(eve, "owners ann --max-queued none").await.code(0);
    cli(ann, "submit --wait --batch b -- echo 3").await.code(0);
    cluster.terminate("distributor").await;
    cluster.restart("distributor");

    cli(ann, "wait --batch b").await.code(1).says("1 of 3");
    cli(ann, "run --after-batch b -- true")
        .await
        .says("in which j1 failed");
    cli(ann, "wait --batch c").await.code(1);
    cli(bob, "resubmit b")
        .await
        .code(1)
        .says("j1, which is ann's");
    cli(bob, "submit --wait --batch b -- echo 1").await.code(0);
    cli(ann, "wait --batch b").await.code(1).says("2 of 4");

    cli(eve, "resubmit b --wait").await.code(0);
    cli(ann, "resubmit c --wait").await.code(0);
    assert_eq!(
        cli(ann, "wait --batch b --print").await.code(0).stdout,
        "1\n2\n3\n1\n"
    );
    assert_eq!(cli(ann, "job redo-1 --json").await.json()["owner"], "ann");
}

#[tokio::test]
async fn the_header_names_the_owner_unless_the_job_does_and_a_bad_one_is_rejected() {
    let cluster = Cluster::start(1).await;
    let submit = async |header: &str, job: Value| {
        let mut headers = async_nats::HeaderMap::new();
        headers.insert(plimsoll_protocol::OWNER_HEADER, header);
        let (subject, job) = (cluster.namespace().submit(), job.to_string().into());
        let reply = cluster
            .nats()
            .request_with_headers(subject, headers, job)
            .await;
        let reply: Value = serde_json::from_slice(&reply.unwrap().payload).unwrap();
        JobId::from_seq(reply["seq"].as_u64().unwrap())
    };
    let failing = json!({"command": "false", "batch": "b"});
    let by_header = cluster
        .finished(&submit("ann", failing.clone()).await)
        .await;
    assert_eq!(by_header.owner.unwrap().as_str(), "ann");
    assert!(
        by_header.job.is_some(),
        "the first release can still read it"
    );
    let by_field = cluster
        .finished(&submit("ann", of("bob", failing.clone())).await)
        .await;
    assert_eq!(by_field.owner.unwrap().as_str(), "bob");
    let message = rejection(&cluster, &submit("a b", failing).await).await;
    assert!(
        message.contains("Plimsoll-Owner") && message.contains("\"a b\""),
        "{message}"
    );
}

fn assert_near(what: &str, hours: f64, seconds: f64) {
    let error = (hours * 3600.0 / seconds - 1.0).abs();
    assert!(error < 0.02, "{what}: {hours} hours, against {seconds} s");
}

/// How many finished jobs the stored pages of usage have counted.
async fn stored_jobs(cluster: &Cluster) -> u64 {
    let jetstream = async_nats::jetstream::new(cluster.nats().clone());
    let bucket = plimsoll_bus::Store::State.name(&cluster.namespace());
    let state = jetstream.get_key_value(bucket).await.unwrap();
    let keys: Vec<String> = state.keys().await.unwrap().try_collect().await.unwrap();
    let mut jobs = 0;
    for key in keys.iter().filter(|key| key.starts_with("usage.")) {
        let page = state.get(key).await.unwrap().unwrap();
        let page: UsagePage = serde_json::from_slice(&page).unwrap();
        jobs += page.rows.iter().map(|(.., used)| used.jobs).sum::<u64>();
    }
    jobs
}

#[tokio::test]
async fn usage_agrees_with_the_jobs_own_figures_through_a_kill_of_the_leader() {
    const EVICTED_SECONDS: f64 = 1.0;
    let cluster = one_node(&[MANY_CPUS, "--memory=256MiB", "--resource=gpu=0,1"]).await;
    let tiny = json!({"needs": {"cpus": 0.01, "memory": "1MiB"}});

    // Only its first attempt computes, and is then evicted.
    let [grow, end] = ["grow", "end"].map(|name| cluster.latch(name));
    let older = job("older", &["take=122", &at(&end)]);
    let older = cluster.submit(of("cy", with(older, tiny.clone()))).await;
    end.reached(1).await;
    let steps = format!(
        "'{}' compute={EVICTED_SECONDS} \"{}\" take=122 sleep=600",
        crate::work::WORK,
        at(&grow)
    );
    let evicted =
        json!({"command": format!("[ $PLIMSOLL_ATTEMPT = 2 ] || exec {steps}"), "kind": "evicted"});
    let evicted = cluster.submit(of("cy", with(evicted, tiny.clone()))).await;
    grow.open();
    until("an eviction", async || {
        requeues(&cluster).await == [RequeueReason::Overload]
    })
    .await;
    end.open();
    let mut done = vec![
        succeeded(&cluster, &older).await,
        succeeded(&cluster, &evicted).await,
    ];

    // Half of the batch ends under the first leader. Two jobs end while there is none.
    let rest = cluster.latch("rest");
    let half = async |steps: &[&str]| {
        let batch = of(
            "ann",
            with(job("batch", steps), json!({"resources": {"gpu": 1}})),
        );
        join_all((0..12).map(|_| cluster.submit(batch.clone()))).await
    };
    let call: JobSpec = serde_json::from_value(of("bob", warm(&[], &["compute=0.06"]))).unwrap();
    let calls_beside = async |ids: Vec<JobId>, done: &mut Vec<Finished>| {
        for _ in 0..6 {
            let reply = cluster.client().call(&call).await.unwrap();
            done.push(serde_json::from_value(json!(reply)).unwrap());
        }
        for id in &ids {
            done.push(succeeded(&cluster, id).await);
        }
    };
    calls_beside(half(&["take=8", "compute=0.06"]).await, &mut done).await;
    let ids = half(&["take=8", "compute=0.06", &at(&rest)]).await;
    rest.reached(2).await;
    // A kill during a write of the totals may miscount: see docs/owners.md.
    until("the totals to be stored", async || {
        stored_jobs(&cluster).await == done.len() as u64
    })
    .await;
    cluster.restart("distributor");
    rest.open();
    calls_beside(ids, &mut done).await;
    // The next leader has only what was stored.
    cluster.terminate("distributor").await;
    cluster.restart("distributor");

    let sum = |kind: &str, each: fn(&Finished) -> f64| -> f64 {
        done.iter().filter(|done| done.kind == kind).map(each).sum()
    };
    let cpu = |done: &Finished| done.usage.cpu_seconds;
    let gib = |done: &Finished| {
        done.usage.peak_memory.0 as f64 / f64::from(1 << 30) * done.usage.wall_seconds
    };
    let kinds = cluster.client().usage(UsageBy::Kind, None).await.unwrap();
    let row = |kind: &str| kinds.iter().find(|row| row.name == kind).unwrap();
    for (kind, jobs) in [("batch", 24), ("warm", 12), ("older", 1)] {
        assert_eq!(row(kind).jobs, jobs, "{kind}");
        assert_near(kind, row(kind).cpu_hours, sum(kind, cpu));
        assert_near(kind, row(kind).gib_hours, sum(kind, gib));
    }
    assert_near(
        "GPUs",
        row("batch").gpu_hours,
        sum("batch", |done| done.usage.wall_seconds),
    );
    let lost = row("evicted").cpu_hours * 3600.0 - sum("evicted", cpu);
    assert!(
        (0.98 * EVICTED_SECONDS..2.0 * EVICTED_SECONDS).contains(&lost),
        "{lost}"
    );

    let jobs =
        |rows: Vec<UsageRow>| Vec::from_iter(rows.into_iter().map(|row| (row.name, row.jobs)));
    let owners = cluster.client().usage(UsageBy::Owner, None).await.unwrap();
    assert_eq!(
        jobs(owners),
        [("ann".into(), 24), ("bob".into(), 12), ("cy".into(), 2)]
    );
    let csv = cluster
        .cli(&["usage", "--by=day", "--since=2d", "--csv"])
        .await
        .code(0)
        .stdout;
    let days = csv
        .strip_prefix("day,jobs,cpu_hours,gib_hours,gpu_hours\n")
        .unwrap()
        .lines();
    let counts = days.map(|line| line.split(',').nth(1).unwrap().parse::<u64>().unwrap());
    assert_eq!(counts.sum::<u64>(), 38);
}
