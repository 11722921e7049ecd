//! Fitting the distributor's settings to what NATS allows.

use plimsoll_bus::{Bus, Store};
use plimsoll_protocol::Size;
use tracing::warn;

use crate::{LARGEST_JOB, logic::Settings};

/// What a kind takes of the state bucket, with as much again left for the rest.
const BYTES_PER_KIND: u64 = 2048;
/// Usage may take this part of it.
const USAGE_DIVISOR: u64 = 4;

/// Jobs whose first write is put off stay in the submit buffer, of which they may take this part.
const POSTPONED_DIVISOR: u64 = 4;

pub(super) async fn fit(bus: &Bus, mut settings: Settings) -> Settings {
    if let Ok(Some(room)) = bus.room_in(Store::Jobs).await {
        settings.max_postponed_bytes = settings.max_postponed_bytes.min(room / POSTPONED_DIVISOR);
    }
    settings.max_result_bytes = bus.fit(settings.max_result_bytes);
    let largest = bus.fit(LARGEST_JOB as usize);
    if largest < settings.max_job_bytes {
        settings.max_job_bytes = largest;
        warn!(
            "NATS's max_payload limits a job to {}",
            Size(largest as u64)
        );
    }
    let room = bus
        .room_in(Store::State)
        .await
        .ok()
        .flatten()
        .unwrap_or(u64::MAX);
    settings.max_usage_bytes = settings.max_usage_bytes.min(room / USAGE_DIVISOR);
    let kinds = (room / BYTES_PER_KIND).max(1) as usize;
    if kinds < settings.max_kinds {
        settings.max_kinds = kinds;
        let name = Store::State.name(bus.namespace());
        warn!("the size of {name} limits --max-kinds to {kinds}");
    }
    settings
}
