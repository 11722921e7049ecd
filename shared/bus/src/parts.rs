//! Messages between Plimsoll's own processes, which go in parts where `max_payload` is small.
//!
//! A message that fits is sent as it is. If a part is lost, so is its message.

use std::{collections::HashMap, future::ready, pin::Pin};

use async_nats::{HeaderMap, Message, Request, RequestError, Subject, SubscribeError};
use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt};

use crate::Bus;

/// Its value is the message's id, the part's offset and the message's length.
const HEADER: &str = "Plimsoll-Part";
/// What that header may add to a part.
const HEADER_BYTES: usize = 128;
/// No message of ours is larger.
const MAX_MESSAGE_BYTES: usize = 2 << 20;
/// Beyond either, the unfinished messages of a subscription are dropped. Most have lost a part.
const MAX_UNFINISHED: usize = 4096;
const MAX_UNFINISHED_BYTES: usize = 32 << 20;

/// The whole messages of a subscription.
pub type Messages = Pin<Box<dyn Stream<Item = Message> + Send>>;

impl Bus {
    /// As [`Bus::publish_lossy`], to one who uses [`Bus::subscribe_whole`].
    pub fn publish_in_parts(&self, subject: impl Into<Subject>, payload: impl Into<Bytes>) {
        let (subject, payload) = (subject.into(), payload.into());
        if payload.len() <= self.client().max_payload() {
            self.publish_lossy(subject, payload);
        } else if self.is_connected() {
            for (headers, part) in split(&payload, self.client().max_payload()) {
                let send = self
                    .client()
                    .publish_with_headers(subject.clone(), headers, part);
                let _ = tokio::task::unconstrained(send).now_or_never();
            }
        }
    }

    /// Sends a request to one who uses [`Bus::subscribe_whole`]. The caller sets the timeout.
    pub async fn request_in_parts(
        &self,
        subject: impl Into<Subject>,
        payload: Bytes,
    ) -> Result<Message, RequestError> {
        let (subject, client) = (subject.into(), self.client());
        let mut request = Request::new().timeout(None).payload(payload.clone());
        if payload.len() > client.max_payload() {
            let mut parts = split(&payload, client.max_payload());
            let (headers, last) = parts.pop().expect("it is not empty");
            request = request.headers(headers).payload(last);
            for (headers, part) in parts {
                let _ = client
                    .publish_with_headers(subject.clone(), headers, part)
                    .await;
            }
        }
        client.send_request(subject, request).await
    }

    pub async fn subscribe_whole(&self, subject: String) -> Result<Messages, SubscribeError> {
        let (messages, mut unfinished) = (
            self.client().subscribe(subject).await?,
            Unfinished::default(),
        );
        Ok(Box::pin(
            messages.filter_map(move |message| ready(unfinished.add(message))),
        ))
    }
}

fn split(payload: &Bytes, max_payload: usize) -> Vec<(HeaderMap, Bytes)> {
    let (id, length) = (fastrand::u64(..), payload.len());
    let most = max_payload.saturating_sub(HEADER_BYTES).max(1);
    let part = |offset: usize| {
        let mut headers = HeaderMap::new();
        headers.insert(HEADER, format!("{id} {offset} {length}"));
        (headers, payload.slice(offset..length.min(offset + most)))
    };
    (0..length).step_by(most).map(part).collect()
}

#[derive(Default)]
struct Unfinished {
    /// By subject too, so that no node can add to another's message.
    messages: HashMap<(String, u64), Vec<u8>>,
    bytes: usize,
}

impl Unfinished {
    /// Gives a message back once it is whole.
    fn add(&mut self, mut message: Message) -> Option<Message> {
        let Some(header) = message.headers.as_ref().and_then(|all| all.get(HEADER)) else {
            return Some(message);
        };
        let mut numbers = header.as_str().split(' ').map(|n| n.parse::<u64>().ok());
        let (id, offset, length) = (numbers.next()??, numbers.next()??, numbers.next()??);
        let key = (message.subject.to_string(), id);
        let mut whole = self.messages.remove(&key).unwrap_or_default();
        self.bytes -= whole.len();
        (offset == whole.len() as u64 && length <= MAX_MESSAGE_BYTES as u64).then_some(())?;
        whole.extend_from_slice(&message.payload);
        if whole.len() as u64 >= length {
            message.payload = whole.into();
            return Some(message);
        }
        if self.messages.len() >= MAX_UNFINISHED || self.bytes >= MAX_UNFINISHED_BYTES {
            *self = Self::default();
        }
        self.bytes += whole.len();
        self.messages.insert(key, whole);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_arrives_whole_or_not_at_all() {
        let payload: Bytes = (0..1000).map(|_| fastrand::u8(..)).collect();
        let mut unfinished = Unfinished::default();
        for lost in [Some(0), Some(1), Some(3), None] {
            let parts = split(&payload, HEADER_BYTES + 300).into_iter().enumerate();
            let parts = parts.filter(|(index, _)| Some(*index) != lost);
            let arrived = parts.filter_map(|(_, (headers, payload))| {
                unfinished.add(Message {
                    subject: "a".into(),
                    reply: None,
                    payload,
                    headers: Some(headers),
                    status: None,
                    description: None,
                    length: 0,
                })
            });
            let arrived: Vec<_> = arrived.map(|message| message.payload).collect();
            assert_eq!(
                arrived,
                Vec::from_iter(lost.is_none().then(|| payload.clone()))
            );
        }
    }
}
