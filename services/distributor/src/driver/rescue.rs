//! Storing again what a leader still knows, after the bucket that held it was deleted.
//!
//! The next term then recovers from the buckets as usual. It checks each record against its job's
//! `finished`, so a leader that has slept for long brings back no job that has ended.

use futures_util::{StreamExt, stream};
use plimsoll_bus::{Bus, Store, StoreError, StoreSettings};
use tracing::info;

use super::{
    encode, keys,
    registry::Registry,
    requests::{RETRY_AFTER, save_setting},
};
use crate::logic::{Checkpoint, Distributor, views};

const WRITES_AT_ONCE: usize = 256;

pub(super) async fn run(
    bus: &Bus,
    stores: &StoreSettings,
    logic: &Distributor,
    registry: &Registry,
) {
    let queue = insist(|| bus.is_replaced(Store::Queue)).await;
    let state = insist(|| bus.is_replaced(Store::State)).await;
    let batches = insist(|| bus.is_replaced(Store::Batches)).await;
    // If the stores are of a later release, the next term says so.
    if !(queue || state || batches) || bus.restore_stores(stores).await.is_err() {
        return;
    }
    insist_on_write(bus, stores, || store_checkpoint(bus, logic)).await;
    if state {
        insist_on_write(bus, stores, || registry.rescue()).await;
        for setting in views::settings(logic) {
            insist_on_write(bus, stores, || save_setting(bus, &setting)).await;
        }
    }
    if queue {
        store_jobs(bus, stores, logic).await;
    }
}

async fn store_checkpoint(bus: &Bus, logic: &Distributor) -> Result<u64, StoreError> {
    let key = Store::State.key(bus.namespace(), keys::CHECKPOINT);
    let (revision, checkpoint) = match bus.read_last(Store::State, &key).await? {
        Some(found) => (found.seq, Checkpoint::decode(&found.payload)),
        None => (0, views::checkpoint(logic).clone()),
    };
    let checkpoint = encode(&checkpoint.with_logs_in_doubt());
    bus.write(key, checkpoint, Some(revision)).await
}

async fn store_jobs(bus: &Bus, stores: &StoreSettings, logic: &Distributor) {
    let (mut stored, mut lost) = (0, 0);
    let records = views::records(logic).filter_map(|(seq, record)| {
        *(if record.is_some() {
            &mut stored
        } else {
            &mut lost
        }) += 1;
        Some((
            Store::Queue.key(bus.namespace(), &keys::job(seq)),
            encode(&record?),
        ))
    });
    let write = async |(key, record): (String, bytes::Bytes)| {
        insist_on_write(bus, stores, || {
            bus.write(key.clone(), record.clone(), Some(0))
        })
        .await;
    };
    stream::iter(records)
        .for_each_concurrent(WRITES_AT_ONCE, write)
        .await;
    info!("stored {stored} unfinished jobs again");
    if lost > 0 {
        let what = format_args!("{lost} waiting jobs are lost");
        bus.troubles().lost(
            what,
            "they were only in the deleted bucket: submit them again",
        );
    }
}

/// The connection reports a request that keeps failing.
async fn insist<T, F: Future<Output = Result<T, StoreError>>>(request: impl Fn() -> F) -> T {
    loop {
        match request().await {
            Ok(value) => return value,
            Err(_) => tokio::time::sleep(RETRY_AFTER).await,
        }
    }
}

/// A conflict means that the new bucket has the key already.
async fn insist_on_write<T, F: Future<Output = Result<T, StoreError>>>(
    bus: &Bus,
    stores: &StoreSettings,
    write: impl Fn() -> F,
) {
    while let Err(StoreError::Refused(_) | StoreError::NoAnswer(_)) = write().await {
        tokio::time::sleep(RETRY_AFTER).await;
        // The bucket may have been deleted once more.
        let _ = bus.restore_stores(stores).await;
    }
}
