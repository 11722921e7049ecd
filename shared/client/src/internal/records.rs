//! Single requests to JetStream, which fail soon and say what is known of the outcome.

use std::time::Duration;

use async_nats::{
    HeaderMap, Message, Request, RequestErrorKind,
    jetstream::{
        self, ErrorCode, message::StreamMessage, publish::PublishAck, response::Response,
        stream::RawMessage,
    },
};
use bytes::Bytes;
use plimsoll_protocol::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use super::{Connection, Store};

/// A write takes about a millisecond. One that takes this long has probably met an election.
const PATIENCE: Duration = Duration::from_secs(2);
const UNAVAILABLE: usize = 503;
const OFF: &str = "JetStream is off, as it is once NATS's disk has been full (free room, and restart \
    NATS), or it is in another domain (check --js-domain)";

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
    #[error("{}", explain_refusal(.0.error_code().0, &.0.to_string()))]
    Refused(jetstream::Error),
    /// A write may still land.
    #[error("no answer from JetStream: {0}")]
    NoAnswer(String),
}

impl StoreError {
    pub fn nobody_listens() -> Self {
        no_answer(format_args!(
            "the stream is gone or has no leader, or {OFF}"
        ))
    }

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

/// JetStream's own words, and the setting behind them.
pub fn explain_refusal(code: u64, words: &str) -> String {
    let cure = match code {
        10002 => "the account's storage (max_file) is used up: free some, or raise it",
        10023 | 10047 => "NATS's max_file_store, or the account's max_file, is too small",
        10026 => "raise the account's or the stream's max_consumers",
        10027 => "raise the account's max_streams",
        10039 | 10076 => OFF,
        10054 => "lift the stream's max_msg_size",
        10074 => "leave out --replicas",
        10099 => "delete the other consumer of the jobs stream",
        10120 => "the account has no tier for that many --replicas",
        10122 => "keep each size within the account's store_max_stream_bytes",
        _ if words.contains("no space left") => "NATS's disk is full: free room, and restart it",
        _ => return words.into(),
    };
    format!("{words}; {cure}")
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

    /// The message with a sequence, also from the leader.
    pub async fn read_at(&self, store: Store, seq: u64) -> Result<Option<Record>, StoreError> {
        self.read(store, json!({ "seq": seq })).await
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
        // Any server may describe a stream. Only its leader gets a message.
        let from_leader = api.starts_with("STREAM.MSG.GET.");
        let result = self.ask(self.api_subject(api), request, from_leader).await;
        match &result {
            Err(StoreError::Refused(e)) if e.error_code() == ErrorCode::NO_MESSAGE_FOUND => {}
            // Whoever creates or changes something tries out what NATS allows, and reports the rest.
            Err(_) if api == "INFO" || api.contains(".CREATE.") || api.contains(".UPDATE.") => {}
            Err(error) if api.starts_with("STREAM.INFO.") => {
                self.report("cannot look up a stream", error)
            }
            Err(error) => {
                let stream = api.split('.').find(|token| token.contains('_'));
                let verb = if api.contains(".PURGE.") {
                    "purge"
                } else {
                    "read"
                };
                self.report(
                    format_args!("cannot {verb} {}", stream.unwrap_or(api)),
                    error,
                );
            }
            Ok(_) => {}
        }
        result
    }

    /// Stores a message, and returns its sequence.
    pub async fn store(&self, subject: String, request: Request) -> Result<u64, StoreError> {
        let store = Store::of(self.namespace(), &subject);
        let stored = self.ask::<PublishAck>(self.route(subject), request, true);
        let stored = stored.await.map(|ack| ack.sequence);
        stored.inspect_err(|error| self.write_failed(store, error))
    }

    pub fn write_failed(&self, store: Store, error: &StoreError) {
        let name = store.stream(self.namespace());
        self.report(format_args!("cannot write to {name}"), error);
    }

    /// Notes a failure, unless its caller deals with it or the log has the lost connection already.
    pub fn report(&self, what: impl std::fmt::Display, error: &StoreError) {
        if self.is_connected() && !matches!(error, StoreError::Conflict | StoreError::Missing) {
            self.troubles().failed(what, error);
        }
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        subject: String,
        request: Request,
        from_leader: bool,
    ) -> Result<T, StoreError> {
        if !self.is_connected() {
            return Err(no_answer("not connected"));
        }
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
        reply.map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => StoreError::nobody_listens(),
            _ => no_answer(error),
        })
    }
}

fn no_answer(cause: impl ToString) -> StoreError {
    StoreError::NoAnswer(cause.to_string())
}
