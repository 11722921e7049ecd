//! The highly available cluster under a steady flow of jobs and calls, and one fault after another.
//!
//! `CHAOS_FAULTS` and `CHAOS_SECONDS` set the least number of faults and the least length.
//! `CHAOS_SEED` repeats an order of faults.

mod calls;
mod faults;
mod files;
mod jobs;
mod memory;
mod workers;

use std::{cell::Cell, pin::pin, time::Duration};

use futures_util::{
    StreamExt,
    future::{Either, select},
};
use plimsoll_protocol::{JobChange, Namespace};
use plimsoll_tests::{PATIENCE, until, until_some, within};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until};

use self::{
    faults::{Deck, KINDS},
    memory::Readings,
};
use crate::{
    checker::History,
    servers::{self, SERVERS},
    site::{Site, ask},
};

const NODES: [&str; 3] = ["n1", "n2", "n3"];
/// Short, so that it runs out during a fault and the exclusive jobs really move.
const LEASE: Duration = Duration::from_secs(6);
/// In a run this long the first of each part is never killed, so that a leak would show in it.
const SOAK: Duration = Duration::from_secs(600);
const FAULTS_PER_READING: u64 = 6;
const FILE_USERS: u64 = 2;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[tokio::test(flavor = "multi_thread")]
async fn no_fault_loses_a_job_finishes_one_twice_or_overlaps_an_exclusive_one() {
    let faults = setting("CHAOS_FAULTS", KINDS);
    let length = Duration::from_secs(setting("CHAOS_SECONDS", 0));
    let seed = setting("CHAOS_SEED", 1);
    let site = start().await;
    let nats = site.connect(&SERVERS).await;
    until("the cluster to start", async || has_all_nodes(&nats).await).await;
    let outcomes = nats
        .subscribe("plimsoll.events.job.*.finished")
        .await
        .unwrap();

    let servers = site.addresses(&SERVERS).await.join(",");
    let (began, over) = (Instant::now(), Cell::new(false));
    let mut memory = Readings::default();
    let inflict = async {
        let mut deck = Deck::new(seed, length >= SOAK);
        for done in 1..=faults {
            let fault = deck.draw(&nats).await;
            println!("{} fault {done}: {fault}", now());
            fault.inflict(&site, &nats).await;
            sleep_until(began + length.mul_f64(done as f64 / faults as f64)).await;
            if done % FAULTS_PER_READING == 0 {
                memory.take(&site, began.elapsed()).await;
            }
        }
        over.set(true);
    };
    let faults_end = async || {
        while !over.get() {
            sleep(Duration::from_secs(1)).await;
        }
    };
    let overhear = outcomes.take_until(faults_end());
    let overhear = overhear.map(|message| serde_json::from_slice(&message.payload).unwrap());
    let carrying = files::carry_until(&servers, FILE_USERS, &over);
    let calling = calls::call_until(&servers, &over);
    let ((), acknowledged, with_files, calls, overheard) = tokio::join!(
        inflict,
        jobs::submit_until(&nats, &over),
        ends_after(faults_end(), "the last jobs with files", carrying),
        ends_after(faults_end(), "the last calls", calling),
        overhear.collect()
    );

    // If the queue never empties, the checker names the jobs that are stuck in it.
    let give_up = Instant::now() + 2 * PATIENCE;
    while !is_idle(&nats).await && Instant::now() < give_up {
        sleep(Duration::from_millis(500)).await;
    }
    let namespace = Namespace::default();
    let history = History {
        acknowledged: [&acknowledged[..], &with_files].concat(),
        overheard,
        job_events: read_all(&nats, namespace.job_events_stream()).await,
        node_events: read_all(&nats, namespace.node_events_stream()).await,
        overlaps: jobs::overlaps(site.shared()),
    };
    let requeued = history
        .job_events
        .iter()
        .filter(|e| matches!(e.change, JobChange::Requeued(_)));
    let (moved, exclusive) = requeued.fold((0, 0), |(all, exclusive), event| {
        (
            all + 1,
            exclusive + usize::from(jobs::is_exclusive(event.id.as_str())),
        )
    });
    println!(
        "seed {seed}: {faults} faults in {:.0?}, {} jobs, {} of them with files, {calls} calls, \
         {moved} requeues, {exclusive} of them exclusive",
        began.elapsed(),
        history.acknowledged.len(),
        with_files.len(),
    );
    assert_eq!(history.violations(), [""; 0]);
    for name in site.names() {
        assert!(site.is_running(name).await, "{name} exited");
        let (log, losses) = (site.log(name), ["was missing", "was deleted"]);
        let mut lines = log.lines().filter(|line| !line.contains("consumer"));
        let claim = lines.find(|line| losses.iter().any(|loss| line.contains(loss)));
        assert_eq!(claim, None, "{name} took a store for lost");
    }
    until("every node to be back", async || has_all_nodes(&nats).await).await;
    assert!(
        exclusive > 0 || faults < KINDS,
        "no fault touched an exclusive job"
    );
    if length >= SOAK {
        memory.assert_flat();
    }
}

/// Awaits some work, which may take any time until `moment`, and only a limited time from then on.
async fn ends_after<T>(moment: impl Future, what: &str, work: impl Future<Output = T>) -> T {
    match select(pin!(work), pin!(moment)).await {
        Either::Left((outcome, _)) => outcome,
        Either::Right((_, rest)) => within(what, rest).await,
    }
}

async fn start() -> Site {
    let mut site = Site::new().await;
    let servers = servers::start(&mut site, servers::Advertise::Nothing).await;
    workers::install(&site);
    let distributor = format!(
        "distributor --replicas 3 --logs-size 256MiB --exclusive-lease {}",
        LEASE.as_secs()
    );
    let agent = "agent --cpus 4 --memory 1GiB --disk 1GiB --work-dir /data/work";
    let services = [
        ("monitor1", "monitor --replicas 3"),
        ("monitor2", "monitor --replicas 3"),
        ("distributor1", &distributor),
        ("distributor2", &distributor),
    ];
    for (name, command) in services.into_iter().chain(NODES.map(|name| (name, agent))) {
        let mut command = format!("plimsoll {command} --server {servers}");
        if name == workers::NODE {
            command = workers::under_a_shell(&command);
        }
        site.start(name, &command, |_| {}).await;
    }
    site
}

fn now() -> plimsoll_protocol::Timestamp {
    std::time::SystemTime::now().into()
}

async fn has_all_nodes(nats: &async_nats::Client) -> bool {
    ask(nats, "status")
        .await
        .is_some_and(|status| status["nodes"] == NODES.len())
}

async fn is_idle(nats: &async_nats::Client) -> bool {
    let jetstream = async_nats::jetstream::new(nats.clone());
    let submitted = jetstream
        .get_stream(Namespace::default().jobs_stream())
        .await;
    submitted.is_ok_and(|stream| stream.cached_info().state.messages == 0)
        && ask(nats, "status")
            .await
            .is_some_and(|s| s["queued"] == 0 && s["running"] == 0)
}

async fn read_all<T: DeserializeOwned>(nats: &async_nats::Client, name: String) -> Vec<T> {
    let jetstream = async_nats::jetstream::new(nats.clone());
    until_some(&format!("the stream {name}"), async || {
        let stream = jetstream.get_stream(&name).await.ok()?;
        let all = futures_util::stream::iter(1..=stream.cached_info().state.last_sequence);
        let mut reads = all.map(|seq| stream.get_raw_message(seq)).buffered(64);
        let mut events = Vec::new();
        while let Some(read) = reads.next().await {
            events.push(serde_json::from_slice(&read.ok()?.payload).unwrap());
        }
        Some(events)
    })
    .await
}
