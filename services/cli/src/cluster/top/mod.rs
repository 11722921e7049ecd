//! `plimsoll top`: the nodes, the queue and the latest events, live.

mod screen;
mod view;

use std::{
    io::{self, IsTerminal},
    pin::pin,
    time::{Duration, Instant},
};

use plimsoll_bus::Settings;
use plimsoll_client::{Client, Error, ErrorKind, Events, Since};
use plimsoll_protocol::{
    JobEvent, NodeEvent,
    api::{Counters, Node, Owner, Queue, Status},
};
use serde::Serialize;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

use crate::{connect, show, signals};
use screen::Screen;

const REFRESH: Duration = Duration::from_secs(1);
/// After this long without an answer, the view says that it is stale.
const PATIENCE: Duration = Duration::from_secs(3);
/// Of each stream. Reading only the latest keeps a busy cluster as cheap to watch as an idle one.
const EVENTS: u64 = 24;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
q or Ctrl-C quits. Into a pipe or a file, it prints one view and exits. Owners are listed while \
more than one has jobs.

Examples:
  plimsoll top
  plimsoll top --json | jq .queue")]
pub(crate) struct Args {
    /// Print one view as JSON, and exit
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Default, Serialize)]
struct Snapshot {
    status: Status,
    nodes: Vec<Node>,
    queue: Queue,
    /// Those that have jobs.
    owners: Vec<Owner>,
    counters: Counters,
    node_events: Vec<NodeEvent>,
    job_events: Vec<JobEvent>,
    /// Jobs finished a second, since the snapshot before.
    #[serde(skip)]
    rate: Option<f64>,
}

impl Snapshot {
    async fn take(client: &Client) -> Result<Self, Error> {
        let (status, nodes, queue, owners, counters, node_events, job_events) = tokio::try_join!(
            client.status(),
            client.nodes(),
            client.queue(),
            busy_owners(client),
            client.counters(),
            past(client.node_events(Since::Latest(EVENTS))),
            past(client.job_events(Since::Latest(EVENTS))),
        )?;
        Ok(Self {
            status,
            nodes,
            queue,
            owners,
            counters,
            node_events,
            job_events,
            rate: None,
        })
    }

    fn finished(&self) -> u64 {
        let ended = self.counters.finished;
        ended.succeeded + ended.failed + ended.cancelled + ended.timed_out
    }
}

async fn busy_owners(client: &Client) -> Result<Vec<Owner>, Error> {
    let mut owners = match client.owners().await {
        // A distributor of the first release knows of none.
        Err(error) if error.kind() == ErrorKind::Unexpected => Vec::new(),
        owners => owners?,
    };
    owners.retain(|owner| owner.running + owner.queued > 0);
    Ok(owners)
}

async fn past<T>(events: impl Future<Output = Result<Events<T>, Error>>) -> Result<Vec<T>, Error> {
    let (mut events, mut past) = (events.await?, Vec::new());
    while let Some(event) = events.next_past().await {
        past.push(event);
    }
    Ok(past)
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<()> {
    let client = connect::client(connect).await?;
    let (mut snapshot, mut taken) = (Snapshot::take(&client).await?, Instant::now());
    if args.json {
        return Ok(show::json(&snapshot)?);
    }
    if !io::stdout().is_terminal() || std::env::var_os("TERM").is_some_and(|term| term == "dumb") {
        let lines = view::lines(&snapshot, None, usize::MAX, usize::MAX);
        return Ok(lines.iter().try_for_each(|line| show::line(&line.text))?);
    }
    let (mut stop, mut resized) = (pin!(signals::stop()?), signal(SignalKind::window_change())?);
    let (screen, mut quit) = Screen::open()?;
    let refresh = async || {
        sleep(REFRESH).await;
        timeout(PATIENCE, Snapshot::take(&client)).await
    };
    let (mut next, mut stale) = (Box::pin(refresh()), None);
    loop {
        let (width, height) = show::window().unwrap_or((80, 24));
        screen.draw(&view::lines(&snapshot, stale, width, height))?;
        tokio::select! {
            _ = &mut stop => return Ok(()),
            Some(()) = quit.recv() => return Ok(()),
            _ = resized.recv() => {}
            fresh = &mut next => {
                next = Box::pin(refresh());
                stale = Some(taken.elapsed());
                if let Ok(Ok(mut fresh)) = fresh {
                    let ended = fresh.finished().checked_sub(snapshot.finished());
                    fresh.rate = ended.map(|jobs| jobs as f64 / taken.elapsed().as_secs_f64());
                    (snapshot, taken, stale) = (fresh, Instant::now(), None);
                }
            }
        }
    }
}
