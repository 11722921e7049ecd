//! The monitors and distributors tell each other their troubles, so that any can list them all.
//!
//! This needs neither JetStream nor a leader, since the trouble may be that there is none.

use std::{collections::BTreeMap, time::Duration};

use async_nats::SubscribeError;
use futures_util::StreamExt;
use plimsoll_protocol::{
    NodeName,
    api::{Trouble, Troubles},
};
use tokio::time::{Instant, interval};

use crate::{Bus, Service};

const TELL_EVERY: Duration = Duration::from_millis(500);
/// A process that has told nothing for this long has no trouble left, or has gone.
const STALE: Duration = Duration::from_secs(2);
/// So many fit the smallest message.
const MAX_LISTED: usize = 32;
/// No agent's own words are longer.
const MAX_NODE_BYTES: usize = 1000;

/// What each process has told last, and when.
pub(crate) type Told = BTreeMap<String, (Instant, Vec<Trouble>)>;

fn encode(list: Vec<Trouble>) -> Vec<u8> {
    serde_json::to_vec(&Troubles::new(list)).expect("it is plain data")
}

impl Bus {
    /// Every service's troubles, those that are not mended first.
    pub fn all_troubles(&self) -> Vec<Trouble> {
        let mut told = self.told();
        told.retain(|_, (at, _)| at.elapsed() < STALE);
        let mut all: Vec<_> = told.values().flat_map(|(_, list)| list.clone()).collect();
        all.sort_by_key(|trouble| trouble.mended);
        all.truncate(MAX_LISTED);
        all
    }

    /// Passes on a node's trouble. Nodes cannot crowd out the services, or speak for them.
    pub fn tell_for(&self, node: &NodeName, mut trouble: Trouble) {
        trouble.process = format!("node {node}");
        let mut told = self.told();
        told.retain(|_, (at, _)| at.elapsed() < STALE);
        let has_room = told.len() < MAX_LISTED / 4 || told.contains_key(&trouble.process);
        if has_room && trouble.what.len() + trouble.cause.len() <= MAX_NODE_BYTES {
            told.insert(
                trouble.process.clone(),
                (Instant::now(), vec![trouble.clone()]),
            );
            self.publish_lossy(self.troubles_subject(), encode(vec![trouble]));
        }
    }

    fn troubles_subject(&self) -> String {
        format!("{}.monitor.troubles", self.namespace())
    }

    /// Tells, listens, and answers the query `troubles`, for as long as it is polled.
    pub(crate) async fn share_troubles(self, service: Service) -> Result<(), SubscribeError> {
        let (client, subject) = (self.client(), self.troubles_subject());
        let mut news = client.subscribe(subject.clone()).await?;
        let subjects = self.subjects_of_query("troubles");
        let [direct, by_login] = subjects.map(|s| client.queue_subscribe(s, "services".into()));
        let mut queries = futures_util::stream::select(direct.await?, by_login.await?);
        let note = |list: Vec<Trouble>| {
            if let Some(process) = list.first().map(|trouble| trouble.process.clone()) {
                self.told().insert(process, (Instant::now(), list));
            }
        };
        let (process, mut ticks) = (format!("{service} {}", self.name()), interval(TELL_EVERY));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => {
                    let own = self.troubles().list(&process);
                    if !own.is_empty() {
                        self.publish_lossy(subject.clone(), encode(own.clone()));
                        note(own);
                    }
                }
                Some(message) = news.next() => {
                    if let Ok(Troubles { troubles, .. }) = serde_json::from_slice(&message.payload) {
                        note(troubles);
                    }
                }
                Some(query) = queries.next() => drop(self.reply(&query, encode(self.all_troubles()))),
            }
        }
    }
}
