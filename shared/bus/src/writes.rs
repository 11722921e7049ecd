//! Storing one message, safely even if the write is repeated or lands late.

use async_nats::{
    HeaderMap, Request,
    header::{NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, NATS_MESSAGE_ID},
};
use bytes::Bytes;

use crate::{Bus, StoreError};

/// What keeps a write that lands late from doing harm.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Guard {
    /// Only if this is the sequence of the subject's last message; 0 stands for none.
    After(u64),
    /// Unless the stream has stored a message with this id in the last two minutes.
    Once(String),
}

impl Guard {
    pub fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        match self {
            Self::After(seq) => {
                headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, seq.to_string())
            }
            Self::Once(id) => headers.insert(NATS_MESSAGE_ID, id.as_str()),
        }
        headers
    }
}

impl Bus {
    /// Stores a message and returns its sequence. With `after`, only if that is the sequence of the
    /// subject's last message; 0 stands for none.
    pub async fn write(
        &self,
        subject: String,
        payload: Bytes,
        after: Option<u64>,
    ) -> Result<u64, StoreError> {
        self.write_guarded(subject, payload, after.map(Guard::After))
            .await
    }

    pub async fn write_guarded(
        &self,
        subject: String,
        payload: Bytes,
        guard: Option<Guard>,
    ) -> Result<u64, StoreError> {
        let mut request = Request::new().payload(payload);
        if let Some(guard) = guard {
            request = request.headers(guard.headers());
        }
        match self.store(subject, request).await? {
            // A repeat of a message that the replicas have yet to agree on.
            0 => Err(StoreError::Conflict),
            sequence => Ok(sequence),
        }
    }
}
