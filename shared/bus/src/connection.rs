//! A service's connection to NATS.

use std::ops::Deref;

use async_nats::{Message, subject::ToSubject};
use bytes::Bytes;
use futures_util::FutureExt;
use plimsoll_client::internal::Connection;

use crate::{Error, Role, Settings};

/// The client's [`Connection`], with what only the services do. Clones share it.
#[derive(Clone)]
pub struct Bus(Connection);

impl Deref for Bus {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl Bus {
    /// See [`Connection::connect`].
    pub async fn connect(settings: &Settings, role: Role) -> Result<Self, Error> {
        Connection::connect(settings, role).await.map(Self)
    }

    /// See [`Connection::connect_patiently`].
    pub async fn connect_patiently(settings: &Settings, role: Role) -> Result<Self, Error> {
        let connected = Connection::connect_patiently(settings, role).await;
        connected.map(Self)
    }

    /// Publishes without waiting, and says whether the message was taken. While disconnected it is
    /// dropped, since it would be stale by the time it could be sent.
    pub fn publish_lossy(&self, subject: impl ToSubject, payload: impl Into<Bytes>) -> bool {
        // Unconstrained, so that a yield for tokio's fairness is not mistaken for a full outbox.
        let send = tokio::task::unconstrained(self.client().publish(subject, payload.into()));
        self.is_connected() && matches!(send.now_or_never(), Some(Ok(())))
    }

    /// Answers a request. The answer may be dropped, as by [`Bus::publish_lossy`].
    ///
    /// NATS lets a requester name any reply subject, so Plimsoll's own subjects are refused: the
    /// answer would be published there with a service's permissions.
    pub fn reply(&self, request: &Message, payload: impl Into<Bytes>) -> bool {
        let inbox = request.reply.as_ref().filter(|to| !is_reserved(to));
        inbox.is_some_and(|inbox| self.publish_lossy(inbox.clone(), payload))
    }
}

/// Whether a subject belongs to NATS itself, or to Plimsoll in any namespace.
fn is_reserved(subject: &str) -> bool {
    let area = subject.split('.').nth(1);
    subject.starts_with('$')
        || matches!(
            area,
            Some("events" | "jobs" | "logs" | "nodes" | "api" | "monitor")
        )
}
