//! A service's connection to NATS.

use std::{
    collections::HashMap,
    ops::Deref,
    sync::{Arc, Mutex, MutexGuard},
};

use async_nats::{Message, Subject, SubscribeError, Subscriber, subject::ToSubject};
use bytes::Bytes;
use futures_util::{
    FutureExt,
    stream::{Select, select},
};
use plimsoll_client::internal::Connection;

use plimsoll_protocol::api::{ApiError, ErrorCode};
use plimsoll_wire::Login;
use serde_json::json;

use crate::{Error, Role, Settings, stores::Sighting, troubles::Told};

/// The client's [`Connection`], with what only the services do. Clones share it.
#[derive(Clone)]
pub struct Bus(Connection, Arc<Known>);

/// The requests of [`Bus::subscribe_to_query`].
pub type Queries = Select<Subscriber, Subscriber>;

#[derive(Default)]
struct Known {
    told: Mutex<Told>,
    /// Each stream that any term has seen, as this term knows it.
    sightings: Mutex<HashMap<String, Option<Sighting>>>,
}

impl Deref for Bus {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl Bus {
    fn new(connection: Connection) -> Self {
        Self(connection, Arc::default())
    }

    /// See [`Connection::connect`].
    pub async fn connect(settings: &Settings, role: Role) -> Result<Self, Error> {
        Connection::connect(settings, role).await.map(Self::new)
    }

    /// See [`Connection::connect_patiently`].
    pub async fn connect_patiently(settings: &Settings, role: Role) -> Result<Self, Error> {
        let connected = Connection::connect_patiently(settings, role).await;
        connected.map(Self::new)
    }

    /// See [`Connection::second`].
    pub async fn second(&self) -> Result<Self, Error> {
        Ok(Self(self.0.second().await?, self.1.clone()))
    }

    pub(crate) fn told(&self) -> MutexGuard<'_, Told> {
        self.1.told.lock().expect("no holder panics")
    }

    pub(crate) fn sightings(&self) -> MutexGuard<'_, HashMap<String, Option<Sighting>>> {
        self.1.sightings.lock().expect("no holder panics")
    }

    /// Subscribes to a query, or with `>` to all, whether or not it comes by a person's login.
    pub async fn subscribe_to_query(&self, query: &str) -> Result<Queries, SubscribeError> {
        let [direct, by_login] = self.subjects_of_query(query);
        let direct = self.client().subscribe(direct).await?;
        Ok(select(direct, self.client().subscribe(by_login).await?))
    }

    pub(crate) fn subjects_of_query(&self, query: &str) -> [String; 2] {
        let by_login = Login::any_subject(self.namespace(), &format!("api.{query}"));
        [self.namespace().api(query), by_login]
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
        (request.reply.clone()).is_some_and(|inbox| self.reply_to(inbox, payload))
    }

    /// As [`Bus::reply`], given the request's reply subject.
    pub fn reply_to(&self, inbox: Subject, payload: impl Into<Bytes>) -> bool {
        let (mut payload, most) = (payload.into(), self.client().max_payload());
        if payload.len() > most {
            let bytes = payload.len();
            let cause = format!("a reply of {bytes} bytes is over NATS's max_payload: raise it");
            self.troubles().failed("cannot answer a query", &cause);
            let error = ApiError::new(ErrorCode::BadRequest, cause);
            payload = json!({ "error": error }).to_string().into();
        }
        !is_reserved(&inbox) && self.publish_lossy(inbox, payload)
    }
}

/// Whether a subject belongs to NATS itself, or to Plimsoll in any namespace.
fn is_reserved(subject: &str) -> bool {
    let area = subject.split('.').nth(1);
    subject.starts_with('$')
        || matches!(
            area,
            Some("events" | "jobs" | "logs" | "nodes" | "api" | "monitor" | "logins" | "batches")
        )
}
