//! Bytes that are stored as a run of messages on one subject: a file, or a block of a job's output.
//!
//! Each message says where it begins, and is written by compare-and-set. So a writer may repeat a
//! piece at any time, also through another service, and keeps no state but the last sequence.

use async_nats::{
    HeaderMap, Request,
    header::{NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, NATS_ROLLUP, NATS_SEQUENCE},
    jetstream::publish::PublishAck,
};
use bytes::Bytes;
use serde_json::json;

use super::{Connection, Record, Store, StoreError};

/// The size of the largest piece. Even as JSON it fits one NATS message.
pub const PIECE_BYTES: usize = 256 << 10;
const OFFSET: &str = "Plimsoll-Offset";

impl Record {
    /// The range of its subject's bytes that this message carries.
    pub fn span(&self) -> std::ops::Range<u64> {
        let offset = self.headers.get(OFFSET);
        let start = offset.and_then(|o| o.as_str().parse().ok()).unwrap_or(0u64);
        start..start.saturating_add(self.payload.len() as u64)
    }
}

impl Connection {
    /// Stores bytes at an offset, and returns the `after` of the next piece; the first has 0.
    /// A piece at offset 0 replaces the subject's earlier pieces, if it is longer than they are.
    /// [`StoreError::Missing`] says that the earlier pieces are gone.
    pub async fn append(
        &self,
        store: Store,
        subject: &str,
        offset: u64,
        bytes: Bytes,
        after: u64,
    ) -> Result<u64, StoreError> {
        let write = async |after: u64| {
            let mut headers = HeaderMap::new();
            headers.insert(OFFSET, offset.to_string());
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, after.to_string());
            if offset == 0 && after > 0 {
                headers.insert(NATS_ROLLUP, "sub");
            }
            let request = Request::new().headers(headers).payload(bytes.clone());
            let ack: PublishAck = self.ask(subject.to_owned(), request).await?;
            Ok(ack.sequence)
        };
        match write(after).await {
            Err(StoreError::Conflict) => {}
            settled => return settled,
        }
        match self.read_last(store, subject).await? {
            Some(last) if last.span().end >= offset + bytes.len() as u64 => Ok(last.seq),
            last if offset == 0 => write(last.map_or(0, |last| last.seq)).await,
            Some(_) => Err(StoreError::Conflict),
            None => Err(StoreError::Missing),
        }
    }

    /// The payload and sequence of a subject's first message at or after `seq`, without the cost of
    /// JSON. Any replica answers, so `None` proves nothing: ask [`Connection::read_matching`] then.
    pub async fn peek(&self, store: Store, subject: &str, seq: u64) -> Option<(Bytes, u64)> {
        self.is_connected().then_some(())?;
        let api = format!("$JS.API.DIRECT.GET.{}", store.stream(self.namespace()));
        let query = json!({"seq": seq, "next_by_subj": subject}).to_string();
        let reply = self.exchange(api, Request::new().payload(query.into()));
        let reply = reply.await.ok().filter(|reply| reply.status.is_none())?;
        let seq = reply.headers?.get_last(NATS_SEQUENCE)?.as_str().parse();
        Some((reply.payload, seq.ok()?))
    }

    /// Removes every message that matches a subject.
    pub async fn purge(&self, store: Store, subject: &str) -> Result<(), StoreError> {
        let api = format!("STREAM.PURGE.{}", store.stream(self.namespace()));
        let purged = self.api::<serde_json::Map<_, _>>(&api, json!({ "filter": subject }));
        purged.await.map(drop)
    }
}
