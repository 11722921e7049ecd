//! Creating and updating the stores. Whichever service starts first creates them all.

use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use plimsoll_client::internal::Described;
use plimsoll_protocol::Size;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::{FORMAT_KEY, StoreSettings, defaults, smallest};
use crate::{Bus, Error, STORE_FORMAT, Store, StoreError};

const RETRY: Duration = Duration::from_millis(250);
const TRIES_FOR_ROOM: u32 = 8;
/// While waiting for JetStream, one try in this many is logged.
const TRIES_PER_WARNING: u32 = 20;

impl Bus {
    /// Creates what is missing and applies the settings. Waits while JetStream is not ready.
    pub async fn ensure_stores(&self, settings: &StoreSettings) -> Result<(), Error> {
        for store in Store::ALL {
            let name = store.name(self.namespace());
            let mut tries = 0;
            let config = loop {
                match self.ensure(store, settings).await {
                    Ok(config) => break config,
                    // Another service may have reserved extra room while it tries out sizes.
                    Err(StoreError::Refused(e)) if lacks_room(&e) && tries < TRIES_FOR_ROOM => {}
                    Err(error) => {
                        self.fail_unless_transient(&name, &error)?;
                        if tries % TRIES_PER_WARNING == 1 {
                            warn!("waiting to set up {name}: {error}");
                        }
                    }
                }
                tries += 1;
                tokio::time::sleep(RETRY).await;
            };
            let format = config["metadata"][FORMAT_KEY].as_str();
            if let Some(format) = format.and_then(|f| f.parse().ok())
                && format > STORE_FORMAT
            {
                return Err(Error::LaterFormat {
                    store: name,
                    format,
                });
            }
        }
        Ok(())
    }

    /// The bytes that NATS has reserved for a store, if it has a size.
    pub async fn room_in(&self, store: Store) -> Result<Option<u64>, StoreError> {
        Ok(self.describe(store).await?.config["max_bytes"].as_u64())
    }

    /// Returns once a store is found missing after a reconnect. A server that restarts with less
    /// storage leaves out the streams that no longer fit. Creating one again brings its data back.
    pub(crate) async fn until_a_store_is_missing(&self) -> Store {
        let mut checked = self.connects();
        loop {
            tokio::time::sleep(4 * RETRY).await;
            let connects = self.connects();
            if connects == checked {
                continue;
            }
            let mut all_there = true;
            for store in Store::ALL {
                match self.describe(store).await {
                    Err(StoreError::Missing) => return store,
                    described => all_there &= described.is_ok(),
                }
            }
            if all_there {
                checked = connects;
            }
        }
    }

    fn fail_unless_transient(&self, store: &str, error: &StoreError) -> Result<(), Error> {
        let StoreError::Refused(refusal) = error else {
            // A server of a cluster may leave JetStream to its peers.
            let server = self.client().server_info();
            if !server.jetstream && server.cluster.is_none() {
                let address = self.address().into();
                return Err(Error::NoJetStream { address });
            }
            return Ok(());
        };
        // Another service created it first; the cluster has no leader yet; some servers are down.
        const TRANSIENT: [u64; 5] = [10058, 10008, 10004, 10005, 10118];
        if TRANSIENT.map(ErrorCode).contains(&refusal.error_code()) {
            return Ok(());
        }
        Err(Error::Store {
            store: store.into(),
            cause: refusal.to_string(),
        })
    }

    async fn ensure(&self, store: Store, settings: &StoreSettings) -> Result<Value, StoreError> {
        let stream = store.stream(self.namespace());
        let (existing, used) = match self.describe(store).await {
            Ok(Described { config, state }) => (config, state.bytes),
            Err(StoreError::Missing) => return self.create(store, settings).await,
            Err(error) => return Err(error),
        };
        let mut wanted = existing.clone();
        settings.apply(store, &mut wanted);
        let size = |config: &Value| config["max_bytes"].as_i64().unwrap_or_default();
        if store == Store::Queue && size(&wanted) < size(&existing).min(2 * used) {
            let used = Size(used.unsigned_abs());
            warn!("--queue-size is not applied: {stream} contains {used}, and needs twice that");
            wanted["max_bytes"] = existing["max_bytes"].clone();
        }
        if wanted != existing {
            let update = format!("STREAM.UPDATE.{stream}");
            self.api::<Described>(&update, wanted).await?;
            info!("changed the replicas or limits of {stream}");
        }
        Ok(existing)
    }

    /// NATS reserves a stream's whole size at once. Where a default does not fit, the stream gets
    /// a quarter of a size that does, which leaves room for the next stream or namespace.
    async fn create(&self, store: Store, settings: &StoreSettings) -> Result<Value, StoreError> {
        let stream = store.stream(self.namespace());
        let create = format!("STREAM.CREATE.{stream}");
        let mut config = json!(defaults(store, self.namespace()));
        settings.apply(store, &mut config);
        let may_shrink = settings.limits(store).0.is_none();
        let wanted = config["max_bytes"].as_i64().unwrap_or_default();
        let (mut size, smallest) = (wanted, smallest(store));
        loop {
            match self.api(&create, config.clone()).await {
                Ok(Described { config, .. }) if size == wanted => return Ok(config),
                Ok(Described { mut config, state }) => {
                    let needed = smallest.max(2 * state.bytes).min(size);
                    let size = Size((size / 4).max(needed).unsigned_abs());
                    config["max_bytes"] = size.0.into();
                    let update = format!("STREAM.UPDATE.{stream}");
                    let Described { config, .. } = self.api(&update, config).await?;
                    warn!("NATS is short of storage, so {stream} is limited to {size}");
                    return Ok(config);
                }
                Err(StoreError::Refused(error))
                    if may_shrink && size > smallest && lacks_room(&error) =>
                {
                    size = (size / 4).max(smallest);
                    config["max_bytes"] = size.into();
                }
                Err(error) => return Err(error),
            }
        }
    }
}

/// A cluster reports it as a lack of suitable peers, so the code alone does not tell.
fn lacks_room(error: &async_nats::jetstream::Error) -> bool {
    error.to_string().contains("insufficient storage")
}
