//! One request and its reply, and asking again through an outage.

use std::time::Duration;

use async_nats::{HeaderMap, Request, RequestErrorKind, Subscriber};
use bytes::Bytes;
use plimsoll_protocol::OWNER_HEADER;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep, timeout};

use crate::{Client, Error, ErrorKind};

/// A query whose reply takes longer is taken as lost, and is asked again.
pub(crate) const ANSWER: Duration = Duration::from_secs(3);
/// Between tries: doubling from the first, so that a blip is short and an outage is quiet.
pub(crate) const PAUSES: (Duration, Duration) =
    (Duration::from_millis(20), Duration::from_millis(500));
const SILENT: &str = "it may be down, or these credentials may not be a client's";
/// How the subjects end whose requests are jobs, and so have an owner.
const OWNED: [&str; 3] = [".jobs.submit", ".api.call", ".api.workers.keep"];

impl Client {
    /// Fails as `Unavailable` if nobody can have acted on the request, else as `Unconfirmed`.
    pub(crate) async fn request(
        &self,
        subject: String,
        payload: Bytes,
        limit: Duration,
        responder: &str,
    ) -> Result<Bytes, Error> {
        let reply = timeout(
            limit,
            self.request_without_limit(subject, payload, responder),
        )
        .await;
        reply.unwrap_or_else(|_| Err(self.no_answer(ErrorKind::Unconfirmed, responder, SILENT)))
    }

    /// As [`Client::request`], but it waits for ever for a responder that has died.
    pub(crate) async fn request_without_limit(
        &self,
        subject: String,
        payload: Bytes,
        responder: &str,
    ) -> Result<Bytes, Error> {
        // A request queued now would be sent after the reconnect, when its caller has given up.
        if !self.nats.is_connected() {
            let message = format!("lost the connection to NATS at {}", self.nats.address());
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        let advice = match subject.starts_with('$') {
            true => "start the services, or check --namespace and --js-domain",
            false => "start the services, or check --namespace",
        };
        let mut request = Request::new().payload(payload).timeout(None);
        if let Some(owner) = &self.owner
            && OWNED.iter().any(|end| subject.ends_with(end))
        {
            let mut headers = HeaderMap::new();
            headers.insert(OWNER_HEADER, owner.as_str());
            request = request.headers(headers);
        }
        match self.nats.client().send_request(subject, request).await {
            Ok(reply) => Ok(reply.payload),
            Err(error) if error.kind() == RequestErrorKind::NoResponders => {
                Err(self.no_answer(ErrorKind::Unavailable, responder, advice))
            }
            Err(_) => Err(self.no_answer(ErrorKind::Unconfirmed, responder, SILENT)),
        }
    }

    /// What the headers of a job take of NATS's `max_payload`.
    pub(crate) fn header_bytes(&self) -> usize {
        let frame = "NATS/1.0\r\n: \r\n\r\n".len() + OWNER_HEADER.len();
        (self.owner.as_ref()).map_or(0, |owner| frame + owner.as_str().len())
    }

    fn no_answer(&self, kind: ErrorKind, responder: &str, advice: &str) -> Error {
        let (namespace, address) = (self.nats.namespace(), self.nats.address());
        let message = format!("no answer from {responder} of `{namespace}` at {address}: {advice}");
        Error::new(kind, message)
    }

    /// Repeats `attempt` while it is `Unavailable`, until `patience` has passed.
    pub(crate) async fn persist<T, F: Future<Output = Result<T, Error>>>(
        &self,
        patience: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<T, Error> {
        let (start, mut pause) = (Instant::now(), PAUSES.0);
        loop {
            match attempt().await {
                Err(e) if e.kind() == ErrorKind::Unavailable && start.elapsed() < patience => {
                    if self.nats.is_connected() {
                        self.nats.troubles().failed("still trying", e);
                    }
                }
                settled => return settled,
            }
            sleep(pause).await;
            pause = (pause * 2).min(PAUSES.1);
        }
    }

    pub(crate) async fn subscribe(&self, subject: String) -> Result<Subscriber, Error> {
        match timeout(
            self.patience.max(ANSWER),
            self.nats.client().subscribe(subject),
        )
        .await
        {
            Ok(Ok(subscriber)) => Ok(subscriber),
            _ => {
                let message = format!("lost the connection to NATS at {}", self.nats.address());
                Err(Error::new(ErrorKind::Unavailable, message))
            }
        }
    }
}

/// For a request that does no harm if it arrives twice.
pub(crate) fn repeatable(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unconfirmed => Error::new(ErrorKind::Unavailable, error),
        _ => error,
    }
}

pub(crate) fn encode(request: &impl Serialize) -> Bytes {
    let json = serde_json::to_vec(request);
    json.expect("the protocol's maps have text keys").into()
}

pub(crate) fn decode<T: DeserializeOwned>(reply: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(reply).map_err(|cause| {
        let message = format!("cannot read the reply ({cause}): is the cluster much newer?");
        Error::new(ErrorKind::Unexpected, message)
    })
}

/// A reply that may be a failure.
#[derive(serde::Deserialize)]
pub(crate) struct Failure<E> {
    pub(crate) error: Option<E>,
}

/// A failure as JetStream reports it.
#[derive(serde::Deserialize)]
pub(crate) struct StreamError {
    #[serde(default)]
    pub(crate) err_code: u32,
    #[serde(default)]
    pub(crate) description: String,
}
