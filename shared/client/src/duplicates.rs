//! Hearing of submits whose id was taken.

use std::fmt;

use async_nats::Subscriber;
use futures_util::StreamExt;
use plimsoll_protocol::{Duplicate, JobChange, JobEvent, JobId};

use crate::{Client, Error};

/// Every client's `duplicate` events, as they happen. Those during an outage are missed.
pub struct Duplicates(Subscriber);

impl Client {
    /// Starts listening. Call it before submitting.
    pub async fn duplicates(&self) -> Result<Duplicates, Error> {
        let subject = format!("{}.events.job.*.duplicate", self.nats.namespace());
        self.subscribe(subject).await.map(Duplicates)
    }
}

impl Duplicates {
    /// `None` once the connection is closed for good. Cancel-safe.
    pub async fn next(&mut self) -> Option<(JobId, Duplicate)> {
        loop {
            let event = serde_json::from_slice(&self.0.next().await?.payload);
            if let Ok(JobEvent {
                id,
                change: JobChange::Duplicate(duplicate),
                ..
            }) = event
            {
                return Some((id, duplicate));
            }
        }
    }
}

impl fmt::Debug for Duplicates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Duplicates").finish_non_exhaustive()
    }
}
