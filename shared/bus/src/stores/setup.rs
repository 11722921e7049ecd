//! Creating and updating the stores. Whichever service starts first creates them all.

use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use futures_util::future::join_all;
use plimsoll_client::internal::{Described, LEAST_PAYLOAD};
use plimsoll_protocol::Size;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::{FORMAT_KEY, ID_KEY, StoreSettings, batches_age, default_size, defaults, smallest};
use crate::{Bus, Error, STORE_FORMAT, Service, Store, StoreError};

const RETRY: Duration = Duration::from_millis(250);
/// Another service may have reserved extra room while it tries out sizes.
const TRIES_FOR_ROOM: u32 = 8;
/// Another service created it first; the cluster has no leader yet; some servers are down.
const TRANSIENT: [u64; 5] = [10058, 10008, 10004, 10005, 10118];

impl Bus {
    /// Creates what is missing and applies the settings. Waits while JetStream is not ready, or has
    /// no room.
    pub async fn ensure_stores(&self, settings: &StoreSettings) -> Result<(), Error> {
        let were_complete = self.were_stores_complete().await;
        for store in Store::ALL {
            let payload = self.client().max_payload();
            if payload < LEAST_PAYLOAD {
                return Err(Error::SmallPayload(payload));
            }
            // An earlier release made all but this one.
            let was_there = were_complete && store != Store::Batches;
            let config = self.insist(store, settings, was_there).await?;
            let format = config["metadata"][FORMAT_KEY].as_str();
            if let Some(format) = format.and_then(|f| f.parse().ok())
                && format > STORE_FORMAT
            {
                let store = store.name(self.namespace());
                return Err(Error::LaterFormat { store, format });
            }
        }
        Ok(())
    }

    /// The same for a service that has been running: it reports what NATS refuses, and goes on.
    pub async fn restore_stores(&self, settings: &StoreSettings) -> Result<(), Error> {
        loop {
            match self.ensure_stores(settings).await {
                settled @ (Ok(()) | Err(Error::LaterFormat { .. })) => return settled,
                Err(error) => self.troubles().failed("cannot set up the stores", error),
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// The bytes that NATS has reserved for a store, if it has a size.
    pub async fn room_in(&self, store: Store) -> Result<Option<u64>, StoreError> {
        Ok(self.describe(store).await?.config["max_bytes"].as_u64())
    }

    /// A lease is taken only once there are all the stores, of which that of files comes last.
    async fn were_stores_complete(&self) -> bool {
        let (lease, files) = tokio::join!(
            self.read_lease(Service::Distributor),
            self.describe(Store::Files)
        );
        matches!(lease, Ok(Some(_))) || files.is_ok()
    }

    async fn insist(
        &self,
        store: Store,
        settings: &StoreSettings,
        was_there: bool,
    ) -> Result<Value, Error> {
        let (name, mut tries_for_room) = (store.name(self.namespace()), 0);
        loop {
            let error = match self.ensure(store, settings, was_there).await {
                Ok(config) => return Ok(config),
                Err(error) => error,
            };
            let is_final = match &error {
                StoreError::Refused(refusal) if lacks_room(refusal) => {
                    tries_for_room += 1;
                    let (is_sure, is_given) = (
                        tries_for_room > TRIES_FOR_ROOM,
                        settings.limits(store).0.is_some(),
                    );
                    if is_sure && !is_given && self.shrink_a_store(settings).await {
                        continue;
                    }
                    is_sure && is_given
                }
                StoreError::Refused(e) => !TRANSIENT.map(ErrorCode).contains(&e.error_code()),
                _ if self.lacks_jetstream() => {
                    let address = self.address().into();
                    return Err(Error::NoJetStream { address });
                }
                _ => false,
            };
            if is_final {
                let cause = error.to_string();
                return Err(Error::Store { store: name, cause });
            }
            self.report("cannot set up the stores", &error);
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn ensure(
        &self,
        store: Store,
        settings: &StoreSettings,
        was_there: bool,
    ) -> Result<Value, StoreError> {
        let stream = store.stream(self.namespace());
        let (existing, used) = match self.describe(store).await {
            Ok(Described { config, state }) => (config, state.bytes),
            Err(StoreError::Missing) => {
                let Described { config, state } = self.create(store, settings).await?;
                if (was_there || self.sightings().contains_key(&stream)) && state.bytes == 0 {
                    self.report_loss(store);
                }
                return Ok(config);
            }
            Err(error) => return Err(error),
        };
        let mut wanted = existing.clone();
        settings.apply(store, &mut wanted);
        // As the first release made it. One that is closed for a repair has another subject.
        if existing["subjects"] == json!([self.namespace().submit()]) {
            wanted["subjects"] = json!(super::submit_subjects(self.namespace()));
        }
        if store == Store::Queue && size_of(&wanted) < size_of(&existing).min(2 * used) {
            let used = Size(used.unsigned_abs());
            warn!("--queue-size is not applied: {stream} contains {used}, and needs twice that");
            wanted["max_bytes"] = existing["max_bytes"].clone();
        }
        if wanted != existing {
            let update = format!("STREAM.UPDATE.{stream}");
            self.api::<Described>(&update, wanted).await?;
            info!("changed the settings of {stream}");
        }
        Ok(existing)
    }

    /// A new store's settings: those that were given, and for the rest what the account allows.
    async fn plan(&self, store: Store, settings: &StoreSettings) -> Value {
        let first = self.describe(Store::State).await.ok();
        let of_others =
            first.and_then(|first| first.config["num_replicas"].as_u64()?.try_into().ok());
        let replicas = settings.replicas.or(of_others);
        // A login may be forbidden to ask.
        let account = self.account(replicas).await.unwrap_or_default();
        let replicas = account.tier.or(replicas).unwrap_or(1);
        let mut config = json!(defaults(store, self.namespace()));
        config["num_replicas"] = replicas.into();
        config["metadata"][ID_KEY] = format!("{:016x}", fastrand::u64(..)).into();
        // A full bucket would refuse the leases, so it has a size only where it must.
        if store != Store::State || account.limits.max_bytes_required {
            config["max_bytes"] = account.size_for(store, replicas).into();
        }
        if store == Store::Batches
            && let Ok(events) = self.describe(Store::JobEvents).await
            && let Some(age) = events.config["max_age"].as_u64()
        {
            config["max_age"] = (batches_age(Duration::from_nanos(age)).as_nanos() as u64).into();
        }
        settings.apply(store, &mut config);
        config
    }

    /// NATS reserves a stream's whole size at once. Where a default does not fit, the stream gets
    /// a quarter of a size that does, which leaves room for the next stream or namespace.
    async fn create(
        &self,
        store: Store,
        settings: &StoreSettings,
    ) -> Result<Described, StoreError> {
        let stream = store.stream(self.namespace());
        let create = format!("STREAM.CREATE.{stream}");
        let mut config = self.plan(store, settings).await;
        let may_shrink = settings.limits(store).0.is_none();
        let planned = size_of(&config);
        let (mut size, smallest) = (planned, smallest(store));
        loop {
            match self.api::<Described>(&create, config.clone()).await {
                Ok(made) if size == planned => {
                    if may_shrink && (1..default_size(store)).contains(&size) {
                        let size = Size(size.unsigned_abs());
                        info!("the account's storage is limited, so {stream} gets {size}");
                    }
                    return Ok(made);
                }
                Ok(Described { config, state }) => {
                    let needed = smallest.max(2 * state.bytes).min(size);
                    return self.resize(store, config, (size / 4).max(needed)).await;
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

    /// Halves the largest store that can spare it, since one that was made first may have taken all
    /// the room. Not the queue, whose leader relies on its size.
    async fn shrink_a_store(&self, settings: &StoreSettings) -> bool {
        let spare = async |store: Store| {
            let Described { config, state } = self.describe(store).await.ok()?;
            let half = size_of(&config) / 2;
            let is_free = store != Store::Queue && settings.limits(store).0.is_none();
            (is_free && half >= smallest(store).max(2 * state.bytes))
                .then_some((store, config, half))
        };
        let candidates = join_all(Store::ALL.map(spare)).await.into_iter().flatten();
        match candidates.max_by_key(|(.., half)| *half) {
            Some((store, config, half)) => self.resize(store, config, half).await.is_ok(),
            None => false,
        }
    }

    async fn resize(
        &self,
        store: Store,
        mut config: Value,
        size: i64,
    ) -> Result<Described, StoreError> {
        let stream = store.stream(self.namespace());
        config["max_bytes"] = size.into();
        let resized = self.api(&format!("STREAM.UPDATE.{stream}"), config).await?;
        let size = Size(size.unsigned_abs());
        warn!("NATS is short of storage, so {stream} is limited to {size}");
        Ok(resized)
    }
}

fn size_of(config: &Value) -> i64 {
    config["max_bytes"].as_i64().unwrap_or_default()
}

/// A cluster reports it as a lack of suitable peers, so the code alone does not tell.
fn lacks_room(error: &async_nats::jetstream::Error) -> bool {
    error.to_string().contains("insufficient storage")
}
