//! Fair shares: a newcomer beside a flood, owners of different weights, and the cost of many owners.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use futures_util::StreamExt;
use plimsoll_protocol::{JobChange, JobEvent, JobSpec, OwnerName, api::OwnerChange};
use plimsoll_tests::{Cluster, plimsoll_path, within};

use crate::{
    figures::{Spread, at_least, at_most},
    peers::default_node,
    swarm::{pretend_job, swarm},
    traffic::{Results, job, submit},
};

fn of(owner: &str, mut job: JobSpec) -> JobSpec {
    job.owner = Some(OwnerName::from_user_name(owner));
    job
}

async fn until_waiting(cluster: &Cluster, jobs: u64) {
    while cluster.client().status().await.unwrap().queued < jobs {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn next_event(events: &mut async_nats::Subscriber) -> JobEvent {
    let event = within("an event", events.next()).await.unwrap();
    serde_json::from_slice(&event.payload).unwrap()
}

/// Counts the flood's jobs that start between the moment that a newcomer's job waits, and its start.
pub(crate) async fn newcomer() -> bool {
    const FLOOD: usize = 100_000;
    let builder = Cluster::builder().nodes(1).flags("n1", &["--max-jobs=2"]);
    let cluster = builder.start().await;
    let flood = job(&["sleep", "0.25"]);
    submit(&cluster, &of("flood", flood.clone()), FLOOD + 1000).await;
    until_waiting(&cluster, FLOOD as u64).await;
    let (mut passers, mut waits) = (Spread::default(), Spread::default());
    for round in 0..20 {
        // Half of them are like the flood's jobs, and half are of another kind.
        let own = [flood.clone(), job(&["true"])][round % 2].clone();
        let began = Instant::now();
        let id = cluster
            .client()
            .submit(&of(&format!("new{round}"), own))
            .await
            .unwrap();
        let subject = format!("{}.events.job.*.started", cluster.namespace());
        let mut starts = cluster.subscribe(subject).await;
        let mut passed = 0.0;
        if cluster
            .query("job.get", serde_json::json!({"id": id}))
            .await["state"]
            == "queued"
        {
            while next_event(&mut starts).await.id != id {
                passed += 1.0;
            }
        }
        passers.add(passed);
        waits.add(began.elapsed().as_secs_f64() * 1e3);
        tokio::time::sleep(Duration::from_millis(fastrand::u64(300..550))).await;
    }
    println!("from a newcomer's submit to its start, beside jobs of 250 ms in 2 slots: {waits} ms");
    println!(
        "the flood's jobs that start meanwhile: {passers}, and {} in all",
        passers.sum()
    );
    // One may be on its way, or take the other slot at the same moment.
    at_most("the most in a round", passers.quantile(1.0), 1.0)
}

/// Each owner always has jobs waiting. Its share is that of the CPU time in the jobs' own `finished`.
pub(crate) async fn shares() -> bool {
    const LENGTH: Duration = Duration::from_secs(90);
    let work = plimsoll_path().with_file_name("work").display().to_string();
    let owners: [(&str, f64, &[&str], usize); 3] = [
        ("short", 1.0, &["compute=0.02"], 10_000),
        ("wide", 1.0, &["fork=2", "take=100", "compute=0.4"], 300),
        ("long", 2.0, &["compute=1.5"], 200),
    ];
    let cluster = default_node().await;
    let subject = format!("{}.events.job.*.finished", cluster.namespace());
    let mut events = cluster.subscribe(subject).await;
    for (name, weight, steps, count) in owners {
        let mut change = OwnerChange::new(name.parse().unwrap());
        change.weight = Some(weight);
        cluster.client().set_owner(&change).await.unwrap();
        let mut job = of(name, job(&[&[&*work], steps].concat()));
        job.kind = Some(name.into());
        submit(&cluster, &job, count).await;
    }
    let (began, mut used) = (Instant::now(), BTreeMap::<String, f64>::new());
    while began.elapsed() < LENGTH {
        if let JobChange::Finished(done) = next_event(&mut events).await.change {
            *used.entry(done.kind).or_default() += done.usage.cpu_seconds;
        }
    }
    let (all, weights): (f64, f64) = (used.values().sum(), owners.iter().map(|one| one.1).sum());
    println!("the jobs kept {:.2} CPUs busy", all / LENGTH.as_secs_f64());
    let errors = owners.map(|(name, weight, ..)| {
        let (share, due) = (
            100.0 * used.get(name).unwrap_or(&0.0) / all,
            100.0 * weight / weights,
        );
        println!("{name}: {share:.1} % of the CPU time, and is due {due} %");
        (share - due).abs()
    });
    at_most(
        "the largest error, in points",
        errors.into_iter().fold(0.0, f64::max),
        5.0,
    )
}

/// The same jobs as one owner's and as a hundred's, in turn: real ones, and then pretend ones, whose rate
/// only the distributor and NATS limit.
pub(crate) async fn many(rounds: usize) -> bool {
    let mut is_met = true;
    for (what, job, count) in [
        ("/bin/true", job(&["/bin/true"]), 10_000),
        ("pretend", pretend_job(0.0), 40_000),
    ] {
        let (mut rates, mut ratios) = ([Spread::default(), Spread::default()], Spread::default());
        for round in 0..rounds {
            let mut pair = [0.0; 2];
            for side in [round % 2, 1 - round % 2] {
                pair[side] = rate(&job, count, [1, 100][side], what == "pretend").await;
                rates[side].add(pair[side]);
            }
            ratios.add(pair[1] / pair[0]);
        }
        let [one, hundred] = rates;
        println!(
            "{what}: jobs a second of one owner {one}, of a hundred {hundred}; ratio {ratios:.2}"
        );
        is_met &= at_least("ratio", ratios.median(), 0.9);
    }
    is_met
}

async fn rate(job: &JobSpec, count: usize, owners: usize, is_pretend: bool) -> f64 {
    let cluster = match is_pretend {
        true => Cluster::start(0).await,
        false => default_node().await,
    };
    let _swarm = swarm_if(&cluster, is_pretend).await;
    let mut results = Results::listen(&cluster).await;
    let jobs = (0..count).map(|n| of(&format!("owner{:03}", n % owners), job.clone()));
    let (began, mut submissions) = (Instant::now(), cluster.client().submit_all(jobs));
    let submit = async {
        while let Some(id) = submissions.next().await {
            id.unwrap();
        }
    };
    tokio::join!(submit, results.take(count));
    count as f64 / began.elapsed().as_secs_f64()
}

async fn swarm_if(cluster: &Cluster, is_wanted: bool) -> Option<impl Sized> {
    match is_wanted {
        true => Some(swarm(cluster, 10).await),
        false => None,
    }
}
