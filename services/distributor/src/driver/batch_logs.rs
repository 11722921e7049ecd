//! The batches' logs, each a subject of one stream.

use plimsoll_bus::{Bus, Store, StoreError};

use super::encode;
use crate::logic::{BatchEntry, BatchPage, fnv};

/// A batch's name is the user's text, which a subject cannot contain.
fn subject(bus: &Bus, batch: &str) -> String {
    format!("{}.batches.{:016x}", bus.namespace(), fnv(batch.bytes()))
}

pub(super) async fn append(
    bus: &Bus,
    batch: &str,
    entries: Vec<BatchEntry>,
) -> Result<(), StoreError> {
    let subject = subject(bus, batch);
    let last = bus.read_last(Store::Batches, &subject).await?;
    let page = last.as_ref().map(|last| BatchPage::decode(&last.payload));
    let Some(page) = BatchPage::after(page.as_ref(), entries) else {
        return Ok(());
    };
    let after = last.map_or(0, |last| last.seq);
    let written = bus.write(subject, encode(&page), Some(after)).await;
    written.map(drop)
}

pub(super) async fn read(
    bus: &Bus,
    batch: &str,
    after: u64,
) -> Result<Option<(u64, BatchPage)>, StoreError> {
    let subject = subject(bus, batch);
    let found = (bus.read_matching(Store::Batches, &subject, after + 1)).await?;
    Ok(found.map(|found| (found.seq, BatchPage::decode(&found.payload))))
}
