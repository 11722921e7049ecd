//! Writing to the file store for a user: each message says whose it is, and counts against its share.

use std::{sync::MutexGuard, time::Duration};

use async_nats::{
    HeaderMap, Request,
    header::{NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, NATS_ROLLUP},
};
use base64::{Engine, engine::general_purpose::URL_SAFE};
use bytes::Bytes;
use plimsoll_bus::{Object, Record, Store, StoreError, clock};
use plimsoll_protocol::OwnerName;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    Depot,
    quotas::{Amount, Holding, OverShare, Quotas},
};

/// Its value is a [`Holding`] as JSON: of a chunk's subject up to that chunk, or of a description's
/// chunks. A message without it is no user's.
const HEADER: &str = "Plimsoll-Holding";
const FORMAT: u32 = 1;
/// How long a measure of the store's free room is good for.
const MEASURE_EVERY: Duration = Duration::from_secs(1);
/// For this long a new leader holds back users' writes, until it has counted what they have. After
/// that a user whose files are not all counted yet can still take only half of what is free.
const COUNT_WAIT: Duration = Duration::from_secs(10);

/// Why a write for a user was not made.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    OverShare(#[from] OverShare),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Failure {
    /// For a sender who set no condition: if another write came first, it should ask again.
    pub(super) fn without_conflict(self) -> Self {
        match self {
            Self::Store(StoreError::Conflict) => StoreError::NoAnswer(self.to_string()).into(),
            other => other,
        }
    }

    pub(super) fn is_for_room(&self) -> bool {
        match self {
            Self::Forbidden(_) => false,
            Self::OverShare(_) => true,
            Self::Store(error) => error.is_full(),
        }
    }
}

pub(super) fn forbid<T>(why: impl Into<String>) -> Result<T, Failure> {
    Err(Failure::Forbidden(why.into()))
}

impl Holding {
    pub(super) fn of(message: &Record) -> Option<Self> {
        serde_json::from_str(message.headers.get(HEADER)?.as_str()).ok()
    }

    fn write(&self, headers: &mut HeaderMap) {
        let mut value = json!(self);
        value["v"] = FORMAT.into();
        headers.insert(HEADER, value.to_string());
    }
}

/// A description that is to be stored.
pub(super) struct Description {
    pub subject: String,
    pub json: Bytes,
    /// Its chunks, if they are a user's.
    pub chunks: Option<Holding>,
    /// The sequence of the description that it must replace; 0 for none.
    pub after: Option<u64>,
}

impl Description {
    /// The same again, which starts its object's life anew, unless it has been removed meanwhile.
    pub(super) fn renewal(found: &Record) -> Self {
        Self {
            subject: found.subject.clone(),
            json: found.payload.clone(),
            chunks: Holding::of(found),
            after: Some(found.seq),
        }
    }

    /// What the message itself takes up.
    pub(super) fn holding(&self) -> Option<Holding> {
        let amount = Amount::of(&self.subject, self.json.len() as u64, 1);
        Some(Holding::new(&self.chunks.as_ref()?.user, amount))
    }
}

impl Depot {
    pub(super) fn quotas(&self) -> MutexGuard<'_, Quotas> {
        self.quotas.lock().expect("no holder panics")
    }

    /// Brings the quotas up to date, as they should be before they are asked for room.
    pub(super) async fn prepare_quotas(&self) -> Result<(), StoreError> {
        if !*self.counted.borrow() {
            self.count_wanted.notify_one();
            let mut counted = self.counted.subscribe();
            let _ = timeout_at(self.opened + COUNT_WAIT, counted.wait_for(|done| *done)).await;
        }
        self.measure_free_room().await
    }

    pub(super) async fn measure_free_room(&self) -> Result<(), StoreError> {
        let mut measured = self.measured.lock().await;
        if measured.is_some_and(|at| at.elapsed() < MEASURE_EVERY) {
            return Ok(());
        }
        let api = format!("STREAM.INFO.{}", Store::Files.stream(self.bus.namespace()));
        let info: Value = self.bus.api(&api, json!({})).await?;
        let left = |limit: &str, used: &str| {
            let limit = info["config"][limit].as_u64().unwrap_or(u64::MAX);
            limit.saturating_sub(info["state"][used].as_u64().unwrap_or(0))
        };
        self.quotas().free = Amount {
            bytes: left("max_bytes", "bytes"),
            messages: left("max_msgs", "messages"),
        };
        *measured = Some(Instant::now());
        Ok(())
    }

    /// What a user has on a subject of chunks, unless somebody else has them.
    pub(super) async fn own_chunks(
        &self,
        user: &OwnerName,
        subject: &str,
    ) -> Result<Holding, Failure> {
        let mut is_taken = false;
        if self.quotas().get(subject).is_none()
            && let Some(last) = self.bus.read_last(Store::Files, subject).await?
        {
            is_taken = true;
            if let Some(holding) = Holding::of(&last) {
                self.quotas().found(subject, holding);
            }
        }
        match self.quotas().get(subject) {
            Some(holding) if holding.user == *user => Ok(holding.clone()),
            None if !is_taken => Ok(Holding::new(user, Amount::default())),
            _ => forbid(format!("those chunks are not {user}'s")),
        }
    }

    /// Counts a chunk on top of `held`, which it brings up to date, and returns the write.
    pub(super) fn add_chunk(
        &self,
        subject: &str,
        held: &mut Holding,
        mut headers: HeaderMap,
        bytes: Bytes,
    ) -> Result<impl Future<Output = Result<u64, Failure>> + use<'_>, Failure> {
        let (subject, amount) = (
            subject.to_owned(),
            Amount::of(subject, bytes.len() as u64, 1),
        );
        held.amount = held.amount + amount;
        self.quotas().hold(&subject, held.clone())?;
        held.write(&mut headers);
        let request = Request::new().headers(headers).payload(bytes);
        Ok(async move {
            let stored = self.bus.store(subject.clone(), request).await;
            // Without an answer, it may still land.
            if !matches!(stored, Ok(_) | Err(StoreError::NoAnswer(_))) {
                self.quotas().refund(&subject, amount);
            }
            Ok(stored?)
        })
    }

    pub(super) fn description_subject(&self, name: &str) -> String {
        self.bus.all_objects().replace('>', &URL_SAFE.encode(name))
    }

    /// For an object that the depot itself has put together.
    pub(super) fn description_of(&self, object: &Object, chunks: Holding) -> Description {
        let mut json = json!(object);
        json["bucket"] = Store::Files.name(self.bus.namespace()).into();
        json["mtime"] = json!(clock::wall());
        Description {
            subject: self.description_subject(&object.name),
            json: json.to_string().into(),
            chunks: Some(chunks),
            after: None,
        }
    }

    /// Stores a description that counts against its user's share.
    pub(super) async fn add_description(&self, description: Description) -> Result<u64, Failure> {
        let subject = description.subject.clone();
        let is_new = self.quotas().get(&subject).is_none();
        let holding = description.holding();
        if let Some(holding) = &holding {
            self.quotas().hold(&subject, holding.clone())?;
        }
        let stored = self.store_description(description).await;
        let mut quotas = self.quotas();
        match (&stored, holding) {
            // A rival for the name may have changed the entry meanwhile.
            (Ok(_), Some(holding)) => quotas.found(&subject, holding),
            (Err(_), _) if is_new => quotas.release(&subject),
            _ => {}
        }
        Ok(stored?)
    }

    pub(super) async fn store_description(&self, new: Description) -> Result<u64, StoreError> {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_ROLLUP, "sub");
        if let Some(after) = new.after {
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, after.to_string());
        }
        if let Some(chunks) = &new.chunks {
            chunks.write(&mut headers);
        }
        let request = Request::new().headers(headers).payload(new.json);
        self.bus.store(new.subject, request).await
    }

    /// Removes a subject's messages, whoever holds them.
    pub(super) async fn purge(&self, subject: &str) -> Result<(), StoreError> {
        self.purge_chunks(subject, 0).await
    }

    /// For a subject that may have very many messages: about `chunks`.
    pub(super) async fn purge_chunks(&self, subject: &str, chunks: u64) -> Result<(), StoreError> {
        self.bus.purge_chunks(subject, chunks).await?;
        self.quotas().release(subject);
        Ok(())
    }

    pub(super) async fn remove(&self, object: &Object) -> Result<(), StoreError> {
        self.purge(&self.description_subject(&object.name)).await?;
        self.purge_chunks(&self.bus.chunks_of(&object.nuid), object.chunks)
            .await
    }
}
