//! How soon jobs run again after a `kill -9` of the leader or of a server, with default settings.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use plimsoll_protocol::{Command, JobChange, JobSpec};
use plimsoll_tests::{Cluster, FORMING, SERVERS, until, within};
use serde_json::json;

const RUNS: u32 = 10;
const RUNNING: usize = 4;
/// The standby has to read all of these from the bucket first.
const WAITING: usize = 10_000;
/// The deaths are spread evenly over the time between two renewals of the lease.
const RENEWAL: Duration = Duration::from_millis(500);

pub(crate) async fn run() -> bool {
    let cluster = Cluster::builder().nodes(2).flags("agent", &["--cpus", "8"]);
    let cluster = cluster.start().await;
    let latch = cluster.latch("latch");
    for _ in 0..RUNNING {
        cluster.submit(json!({"command": latch.command()})).await;
    }
    latch.reached(RUNNING).await;
    let mut waiting = JobSpec::new(Command::shell("true"));
    waiting.requires.insert("absent".into(), "yes".into());
    let mut submissions = cluster.client().submit_all(vec![waiting; WAITING]);
    while let Some(submitted) = submissions.next().await {
        submitted.unwrap();
    }
    until("the queue to fill", async || {
        cluster.query("status", json!({})).await["queued"] == WAITING
    })
    .await;

    let (mut leader, mut seconds) = ("distributor".to_owned(), Vec::new());
    for run in 0..RUNS {
        let standby = format!("standby{run}");
        cluster.add(&standby, &["distributor"]);
        cluster.process(&standby).until_it_says("standing by").await;
        let started = format!("plimsoll.events.job.probe{run}.started");
        let mut started = cluster.subscribe(started).await;
        tokio::time::sleep(RENEWAL * run / RUNS).await;

        let death = Instant::now();
        cluster.kill(&std::mem::replace(&mut leader, standby));
        let probe = json!({"id": format!("probe{run}"), "command": ["true"]});
        let probe = cluster.submit(probe).await;
        within("the standby to place a job", started.next()).await;
        seconds.push(death.elapsed().as_secs_f64());
        cluster.finished(&probe).await;
    }
    let events = cluster.job_events().await.into_iter();
    let requeued = events.filter(|event| matches!(event.change, JobChange::Requeued(_)));
    let restarts = requeued.count().max(latch.runs().len() - RUNNING);
    println!("{RUNNING} jobs running and {WAITING} waiting; restarted: {restarts}");
    crate::report("kill -9 to a new job's `started`", seconds, 5.0) && restarts == 0
}

pub(crate) async fn server_loss() -> bool {
    let replicas = ["--replicas", "3"];
    let cluster = Cluster::builder().three_servers().nodes(1);
    let cluster = cluster
        .flags("monitor", &replicas)
        .flags("distributor", &replicas)
        .start()
        .await;
    let latch = cluster.latch("latch");
    cluster.submit(json!({"command": latch.command()})).await;
    latch.reached(1).await;

    let mut seconds = crate::figures::Spread::default();
    for (run, server) in SERVERS.repeat(2).into_iter().enumerate() {
        let death = Instant::now();
        cluster.kill(server);
        let probe = json!({"id": format!("probe{run}"), "command": ["true"]});
        cluster.run(probe).await;
        seconds.add(death.elapsed().as_secs_f64());
        let is_current = async || {
            let report = cluster.cli(&["doctor", "stores"]).await;
            report.status.success() && !report.stdout.contains("warn")
        };
        // It may start mute.
        until("a restart that brings the server back", async || {
            cluster.restart(server);
            let caught_up = until("the replicas to catch up", is_current);
            tokio::time::timeout(FORMING, caught_up).await.is_ok()
        })
        .await;
    }
    println!("seconds from kill -9 to a new job's `finished`: {seconds:.1}");
    crate::figures::at_most("restarted", latch.runs().len() as f64 - 1.0, 0.0)
}
