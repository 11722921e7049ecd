//! Single requests to JetStream, which fail soon and say what is known of the outcome.

use std::time::Duration;

use async_nats::{
    HeaderMap, Message, Request,
    jetstream::{self, ErrorCode, message::StreamMessage, response::Response, stream::RawMessage},
};
use bytes::Bytes;
use plimsoll_protocol::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use super::{Connection, Store};

/// A write takes about a millisecond. One that takes this long has probably met an election.
const PATIENCE: Duration = Duration::from_secs(2);
const UNAVAILABLE: usize = 503;

/// A message in a stream, or a value in a bucket.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// Its sequence in the stream, which is its revision in a bucket.
    pub seq: u64,
    pub subject: String,
    pub headers: HeaderMap,
    pub payload: Bytes,
    /// When the stream stored it.
    pub time: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// Also while another write to the subject is in flight.
    #[error("another write came first")]
    Conflict,
    #[error("the store does not exist")]
    Missing,
    #[error("{0}")]
    Refused(jetstream::Error),
    /// A write may still land.
    #[error("no answer from JetStream: {0}")]
    NoAnswer(String),
}

impl StoreError {
    /// Whether the stream, or the server, has no room for the message.
    pub fn is_full(&self) -> bool {
        let Self::Refused(error) = self else {
            return false;
        };
        let text = error.to_string();
        let signs = ["maximum bytes", "maximum messages", "resource"];
        signs.iter().any(|sign| text.contains(sign))
    }
}

impl From<jetstream::Error> for StoreError {
    fn from(error: jetstream::Error) -> Self {
        match error.error_code() {
            ErrorCode::STREAM_WRONG_LAST_SEQUENCE | ErrorCode(10164) => Self::Conflict,
            ErrorCode::STREAM_NOT_FOUND => Self::Missing,
            _ => Self::Refused(error),
        }
    }
}

impl Connection {
    /// The last message that matches a subject, from the stream's leader and so never stale.
    pub async fn read_last(
        &self,
        store: Store,
        subject: &str,
    ) -> Result<Option<Record>, StoreError> {
        self.read(store, json!({ "last_by_subj": subject })).await
    }

    /// The first message at or after a sequence, also from the leader.
    pub async fn read_from(&self, store: Store, seq: u64) -> Result<Option<Record>, StoreError> {
        self.read_matching(store, ">", seq).await
    }

    /// The same, among the messages that match a subject.
    pub async fn read_matching(
        &self,
        store: Store,
        subject: &str,
        seq: u64,
    ) -> Result<Option<Record>, StoreError> {
        self.read(store, json!({ "seq": seq, "next_by_subj": subject }))
            .await
    }

    async fn read(
        &self,
        store: Store,
        query: serde_json::Value,
    ) -> Result<Option<Record>, StoreError> {
        #[derive(Deserialize)]
        struct Found {
            message: RawMessage,
        }
        let api = format!("STREAM.MSG.GET.{}", store.stream(self.namespace()));
        let found = match self.api(&api, query).await {
            Ok(Found { message }) => StreamMessage::try_from(message),
            Err(StoreError::Refused(e)) if e.error_code() == ErrorCode::NO_MESSAGE_FOUND => {
                return Ok(None);
            }
            Err(error) => return Err(error),
        };
        let found = found.map_err(no_answer)?;
        Ok(Some(Record {
            seq: found.sequence,
            subject: found.subject.to_string(),
            headers: found.headers,
            payload: found.payload,
            time: std::time::SystemTime::from(found.time).into(),
        }))
    }

    /// Calls JetStream's API, at a subject such as `STREAM.INFO.<name>`.
    pub async fn api<T: DeserializeOwned>(
        &self,
        api: &str,
        body: serde_json::Value,
    ) -> Result<T, StoreError> {
        // Some calls refuse any body at all.
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let request = Request::new().payload(body.into());
        self.ask(format!("$JS.API.{api}"), request).await
    }

    /// Sends a request to JetStream, and reads its reply.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        subject: String,
        request: Request,
    ) -> Result<T, StoreError> {
        if !self.is_connected() {
            return Err(no_answer("not connected"));
        }
        // Any server may describe a stream. Only its leader stores a message or gets one.
        let from_leader = !subject.starts_with("$JS.API.") || subject.contains(".MSG.GET.");
        let result = async {
            let reply = self.exchange(subject, request).await?;
            match serde_json::from_slice(&reply.payload).map_err(no_answer)? {
                Response::Ok(value) => Ok(value),
                Response::Err { error } => Err(error.into()),
            }
        };
        let result = result.await;
        match &result {
            Err(StoreError::NoAnswer(_)) => self.expecting(),
            Err(StoreError::Refused(error)) if error.code() == UNAVAILABLE => self.expecting(),
            _ if from_leader => self.heard(),
            _ => {}
        }
        result
    }

    pub(super) async fn exchange(
        &self,
        subject: String,
        request: Request,
    ) -> Result<Message, StoreError> {
        // The client's own timeout starts only once the request is queued.
        let reply = tokio::time::timeout(PATIENCE, self.client().send_request(subject, request));
        let reply = reply.await.map_err(|_| no_answer("timed out"))?;
        reply.map_err(no_answer)
    }
}

fn no_answer(cause: impl ToString) -> StoreError {
    StoreError::NoAnswer(cause.to_string())
}
