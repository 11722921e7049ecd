//! Every harm to every kind of part, shuffled, over and over.

use std::{fmt, time::Duration};

use plimsoll_protocol::Namespace;
use plimsoll_tests::{until, until_some};

use super::{LEASE, NODES, SERVERS, workers};
use crate::site::{Site, ask};

/// The cards in a deck.
pub(super) const KINDS: u64 = 14;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Harm {
    Kill,
    /// Of an agent alone, where `Kill` takes its machine too.
    Crash,
    Suspend,
    CutOff,
    /// From the other servers, and not from its clients.
    Isolate,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Part {
    Agent,
    Monitor,
    Distributor,
    Server,
}

pub(super) struct Fault {
    harm: Harm,
    part: Part,
    name: String,
    length: Duration,
}

pub(super) struct Deck {
    cards: Vec<(Harm, Part)>,
    random: fastrand::Rng,
    spare_the_first: bool,
}

impl Deck {
    pub(super) fn new(seed: u64, spare_the_first: bool) -> Self {
        Self {
            cards: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
            spare_the_first,
        }
    }

    pub(super) async fn draw(&mut self, nats: &async_nats::Client) -> Fault {
        if self.cards.is_empty() {
            for part in [Part::Agent, Part::Monitor, Part::Distributor, Part::Server] {
                self.cards
                    .extend([Harm::Kill, Harm::Suspend, Harm::CutOff].map(|h| (h, part)));
            }
            self.cards.push((Harm::Isolate, Part::Server));
            self.cards.push((Harm::Crash, Part::Agent));
            self.random.shuffle(&mut self.cards);
        }
        let (mut harm, part) = self.cards.pop().unwrap();
        let name: String = match part {
            Part::Agent if harm == Harm::Crash => workers::NODE.into(),
            Part::Agent => self.random.choice(NODES).unwrap().into(),
            Part::Server => self.random.choice(SERVERS).unwrap().into(),
            Part::Monitor => leader(nats, "monitor").await,
            Part::Distributor => leader(nats, "distributor").await,
        };
        if self.spare_the_first && harm == Harm::Kill && name.ends_with('1') {
            harm = Harm::Suspend;
        }
        // From too short to be noticed to long enough for every timeout.
        let lease = LEASE.as_secs();
        let (shortest, longest) = match (part, harm) {
            (Part::Agent, Harm::Kill | Harm::Crash) => (1, 2 * lease),
            (Part::Agent, _) => (lease, 2 * lease + 2),
            (Part::Server, Harm::Isolate) => (5, 30),
            (Part::Server, _) => (1, 15),
            _ => (1, 9),
        };
        let length = Duration::from_millis(self.random.u64(1000 * shortest..1000 * longest));
        Fault {
            harm,
            part,
            name,
            length,
        }
    }
}

/// The host of the process that owns a service's lease.
async fn leader(nats: &async_nats::Client, service: &str) -> String {
    let field = if service == "monitor" {
        "monitor"
    } else {
        "leader"
    };
    until_some(&format!("an active {service}"), async || {
        let status = ask(nats, "status").await?;
        Some(status[field].as_str()?.rsplit_once('-')?.0.into())
    })
    .await
}

impl Fault {
    /// Returns once the harm is undone. The next fault may hit while the cluster still recovers.
    pub(super) async fn inflict(&self, site: &Site, nats: &async_nats::Client) {
        let name = &self.name;
        let signal = async |signal| match name.as_str() {
            workers::NODE => workers::signal_agent(site, signal).await,
            _ => site.signal(name, signal).await,
        };
        match self.harm {
            Harm::Kill => site.signal(name, "KILL").await,
            Harm::Crash => {
                workers::crash_agent(site).await;
                site.signal(name, "KILL").await;
            }
            Harm::Suspend => signal("STOP").await,
            Harm::CutOff => site.cut_off(name).await,
            Harm::Isolate => {}
        }
        let loses_peers =
            self.part == Part::Server && matches!(self.harm, Harm::CutOff | Harm::Isolate);
        if loses_peers {
            site.leave_peers(name).await;
        }
        tokio::time::sleep(self.length).await;
        match self.harm {
            Harm::Kill | Harm::Crash => site.restart(name).await,
            Harm::Suspend => signal("CONT").await,
            Harm::CutOff => site.reconnect(name).await,
            Harm::Isolate => {}
        }
        if loses_peers {
            site.join_peers(name).await;
        }
        // Three replicas promise nothing if a second server fails before the first has caught up.
        if self.part == Part::Server {
            until("the replicas to catch up", async || are_current(nats).await).await;
        }
    }
}

async fn are_current(nats: &async_nats::Client) -> bool {
    let jetstream = async_nats::jetstream::new(nats.clone());
    for store in plimsoll_bus::Store::ALL {
        let stream = jetstream
            .get_stream(store.stream(&Namespace::default()))
            .await;
        let cluster = stream
            .ok()
            .and_then(|stream| stream.cached_info().cluster.clone());
        let current = cluster
            .iter()
            .flat_map(|c| &c.replicas)
            .filter(|r| r.current && !r.offline);
        if current.count() < SERVERS.len() - 1 {
            return false;
        }
    }
    true
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {} for {:.1?}", self.harm, self.name, self.length)
    }
}
