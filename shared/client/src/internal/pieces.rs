//! Bytes that are stored as a run of messages on one subject: a file, or a block of a job's output.
//!
//! Each message says where it begins, and is written by compare-and-set. So a writer may repeat a
//! piece at any time, also through another service, and keeps no state but the last sequence.

use async_nats::{
    HeaderMap, Request,
    header::{NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, NATS_ROLLUP, NATS_SEQUENCE},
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
    /// The most that one stored message carries. It divides [`PIECE_BYTES`].
    pub fn chunk_bytes(&self) -> usize {
        self.fit(PIECE_BYTES)
    }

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
        let (end, most) = (offset + bytes.len() as u64, self.chunk_bytes() as u64);
        let write = async |at: u64, after: u64| {
            let next = end.min(at + most);
            let mut headers = HeaderMap::new();
            headers.insert(OFFSET, at.to_string());
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, after.to_string());
            if at == 0 && after > 0 {
                headers.insert(NATS_ROLLUP, "sub");
            }
            let chunk = bytes.slice((at - offset) as usize..(next - offset) as usize);
            let request = Request::new().headers(headers).payload(chunk);
            Ok((next, self.store(subject.to_owned(), request).await?))
        };
        let (mut at, mut after) = (offset, after);
        while at < end {
            (at, after) = match write(at, after).await {
                Err(StoreError::Conflict) => match self.read_last(store, subject).await? {
                    Some(last) if last.span().end >= end => (end, last.seq),
                    last if at == 0 => write(0, last.map_or(0, |last| last.seq)).await?,
                    Some(last) if last.span().end > at => (last.span().end, last.seq),
                    Some(_) => return Err(StoreError::Conflict),
                    None => return Err(StoreError::Missing),
                },
                settled => settled?,
            };
        }
        Ok(after)
    }

    /// The payload and sequence of a subject's first message at or after `seq`, without the cost of
    /// JSON. Any replica answers, so `None` proves nothing: ask [`Connection::read_matching`] then.
    pub async fn peek(&self, store: Store, subject: &str, seq: u64) -> Option<(Bytes, u64)> {
        let query = json!({"seq": seq, "next_by_subj": subject});
        self.get_direct(store, query).await
    }

    /// The same for a subject's last message, as far as that replica knows.
    pub async fn peek_last(&self, store: Store, subject: &str) -> Option<(Bytes, u64)> {
        self.get_direct(store, json!({ "last_by_subj": subject }))
            .await
    }

    async fn get_direct(&self, store: Store, query: serde_json::Value) -> Option<(Bytes, u64)> {
        self.is_connected().then_some(())?;
        let api = self.api_subject(&format!("DIRECT.GET.{}", store.stream(self.namespace())));
        let reply = self.exchange(api, Request::new().payload(query.to_string().into()));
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
