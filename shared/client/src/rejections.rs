//! Hearing of submits that were stored, and then turned down.

use std::fmt;

use async_nats::Subscriber;
use futures_util::StreamExt;
use plimsoll_protocol::{JobChange, JobEvent, JobId, Rejected};

use crate::{Client, Error};

/// Every client's `rejected` events, as they happen. Those during an outage are missed.
pub struct Rejections(Subscriber);

impl Client {
    /// Starts listening. Call it before submitting.
    #[doc(hidden)]
    pub async fn rejections(&self) -> Result<Rejections, Error> {
        let subject = format!("{}.events.job.*.rejected", self.nats.namespace());
        self.subscribe(subject).await.map(Rejections)
    }
}

impl Rejections {
    /// `None` once the connection is closed for good. Cancel-safe.
    pub async fn next(&mut self) -> Option<(JobId, Rejected)> {
        loop {
            let event = serde_json::from_slice(&self.0.next().await?.payload);
            if let Ok(JobEvent {
                id,
                change: JobChange::Rejected(rejected),
                ..
            }) = event
            {
                return Some((id, rejected));
            }
        }
    }
}

impl fmt::Debug for Rejections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejections").finish_non_exhaustive()
    }
}
