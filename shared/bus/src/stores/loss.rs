//! Noticing that a store is gone, and saying what went with it.

use std::time::Duration;

use futures_util::future::select_all;
use plimsoll_client::internal::StreamInfo;
use plimsoll_protocol::Timestamp;
use serde_json::json;

use super::ID_KEY;
use crate::{Bus, Store, StoreError};

const LOOK_EVERY: Duration = Duration::from_secs(2);

fn consequence(store: Store) -> &'static str {
    match store {
        Store::Jobs => "jobs that the distributor had yet to take are lost: submit them again",
        Store::JobEvents => "finished jobs are forgotten, with their results",
        Store::NodeEvents => "the nodes' history is lost",
        Store::Queue => "unfinished jobs are lost, but for those that a distributor stores again",
        Store::State => {
            "kinds are learned anew; check the caps, the drains, the services and the keys"
        }
        Store::Batches => "batches forget the jobs whose events are gone",
        Store::Logs => "jobs' whole output is lost",
        Store::Files => "inputs and outputs are lost, and jobs that need one will fail",
    }
}

/// What tells a stream from another of its name.
#[derive(Clone)]
pub(crate) struct Sighting {
    id: Option<String>,
    created: String,
    /// When it was last seen, by NATS's clock.
    time: Option<Timestamp>,
}

impl Sighting {
    fn of(info: StreamInfo) -> Self {
        Self {
            id: info.config["metadata"][ID_KEY].as_str().map(String::from),
            created: info.created,
            time: info.ts,
        }
    }

    /// Whether `now` shows the same stream.
    ///
    /// A stream that is made from a copy of the settings has the old id. And `created` differs between
    /// replicas and changes with restarts, so it counts only if it is after the last look.
    fn recognise(&mut self, now: Self) -> bool {
        let is_younger = now.created != self.created && now.created.parse().ok() >= self.time;
        let is_same = now.id == self.id && !is_younger;
        if is_same {
            self.time = self.time.max(now.time);
        }
        is_same
    }
}

impl Bus {
    /// Whether a store is missing, or is another than when this term first looked at it.
    pub async fn is_replaced(&self, store: Store) -> Result<bool, StoreError> {
        let name = store.stream(self.namespace());
        let info = self
            .api::<StreamInfo>(&format!("STREAM.INFO.{name}"), json!({}))
            .await;
        match info.and_then(StreamInfo::if_current) {
            Ok(info) => {
                let (now, mut all) = (Sighting::of(info), self.sightings());
                let first = all.entry(name).or_default().get_or_insert(now.clone());
                Ok(!first.recognise(now))
            }
            Err(StoreError::Missing) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Someone may delete a store. And a server that restarts with less storage leaves out the
    /// streams that no longer fit; creating one again brings its data back.
    pub(crate) async fn until_a_store_is_replaced(&self) -> Store {
        let watch = async |store| {
            while !self.is_replaced(store).await.unwrap_or(false) {
                tokio::time::sleep(LOOK_EVERY).await;
            }
            store
        };
        select_all(Store::ALL.map(|store| Box::pin(watch(store))))
            .await
            .0
    }

    pub(super) fn report_loss(&self, store: Store) {
        let name = store.stream(self.namespace());
        let what = format_args!("{name} was missing, and has been made again");
        self.troubles().lost(what, consequence(store));
    }
}
