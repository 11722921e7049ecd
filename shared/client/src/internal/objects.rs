//! The object store of jobs' files, in the layout that every NATS client knows.
//!
//! The NATS crate's own code reads through a consumer, which neither a client nor a node may
//! create, and cannot resume a write. So the few steps are taken here, one message at a time.

use std::{collections::BTreeMap, time::SystemTime};

use async_nats::{HeaderMap, Request, header::NATS_ROLLUP};
use base64::{Engine, engine::general_purpose::URL_SAFE};
use bytes::Bytes;
use plimsoll_protocol::Timestamp;
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Connection, Store, StoreError};

/// In an object's metadata: the file's permissions, in octal. Only whether it may be run counts.
const MODE: &str = "mode";
const EXECUTABLE: &str = "755";
/// In an output's metadata: its caller has received it, so it may make way.
const DELIVERED: &str = "plimsoll.delivered";

/// NATS answers nothing else of JetStream's during a purge, and one of 20 GB takes several seconds.
const PURGE_SLICE: u64 = 512;

/// What the store says of one object.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub name: String,
    /// Names the subject of its chunks.
    #[serde(default)]
    pub nuid: String,
    #[serde(default)]
    pub size: u64,
    #[serde(default)]
    pub chunks: u64,
    #[serde(default)]
    pub digest: Option<String>,
    #[serde(default)]
    metadata: Option<BTreeMap<String, String>>,
    #[serde(default, skip_serializing)]
    deleted: Option<bool>,
}

impl Object {
    /// An empty object, whose chunks are to be stored under `nuid`.
    pub fn new(name: String, nuid: String, executable: bool) -> Self {
        let mode = executable.then(|| (MODE.into(), EXECUTABLE.into()));
        Self {
            name,
            nuid,
            metadata: Some(mode.into_iter().collect()),
            ..Self::default()
        }
    }

    /// `None` for a deleted object, a link, or a malformed description.
    pub fn decode(json: &[u8]) -> Option<Self> {
        let object: Self = serde_json::from_slice(json).ok()?;
        // The nuid goes into subjects that are read and purged, so it must be one plain token.
        let is_token = |b: u8| b.is_ascii_alphanumeric() || b"-_".contains(&b);
        let sound = (1..=64).contains(&object.nuid.len()) && object.nuid.bytes().all(is_token);
        let is_link = object.size == 0 && object.digest.as_ref().is_none_or(String::is_empty);
        (sound && !is_link && object.deleted != Some(true)).then_some(object)
    }

    pub fn renamed(self, name: String) -> Self {
        Self { name, ..self }
    }

    pub fn delivered(mut self) -> Self {
        let metadata = self.metadata.get_or_insert_default();
        metadata.insert(DELIVERED.into(), "true".into());
        self
    }

    pub fn is_delivered(&self) -> bool {
        self.metadata.iter().any(|all| all.contains_key(DELIVERED))
    }

    pub fn is_executable(&self) -> bool {
        let mode = self.metadata.as_ref().and_then(|all| all.get(MODE));
        mode.is_some_and(|mode| u32::from_str_radix(mode, 8).is_ok_and(|mode| mode & 0o100 != 0))
    }
}

/// The checksum of an object's bytes.
#[derive(Clone)]
pub struct Digest(Context);

impl Default for Digest {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl Digest {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// The checksum of the bytes so far, in the form of [`Object::digest`].
    pub fn text(&self) -> String {
        format!("SHA-256={}", URL_SAFE.encode(self.0.clone().finish()))
    }

    pub fn hex(&self) -> String {
        let hash = self.0.clone().finish();
        hash.as_ref().iter().map(|b| format!("{b:02x}")).collect()
    }

    /// Some clients store no digest, and some leave out the padding.
    pub fn matches(&self, stored: Option<&str>) -> bool {
        let stored = stored.unwrap_or_default().trim_end_matches('=');
        stored.is_empty() || stored == self.text().trim_end_matches('=')
    }
}

impl Connection {
    /// The subject of an object's chunks; with `*`, of every object's.
    pub fn chunks_of(&self, nuid: &str) -> String {
        format!("$O.{}.C.{nuid}", Store::Files.name(self.namespace()))
    }

    /// Matches the description of every object.
    pub fn all_objects(&self) -> String {
        format!("$O.{}.M.>", Store::Files.name(self.namespace()))
    }

    fn description_of(&self, name: &str) -> String {
        self.all_objects().replace('>', &URL_SAFE.encode(name))
    }

    pub async fn object(&self, name: &str) -> Result<Option<Object>, StoreError> {
        if name.is_empty() {
            return Ok(None);
        }
        let subject = self.description_of(name);
        let found = self.read_last(Store::Files, &subject).await?;
        Ok(found.and_then(|found| Object::decode(&found.payload)))
    }

    /// The chunk that follows the sequence `after`, with its own. The first follows 0.
    pub async fn chunk(&self, nuid: &str, after: u64) -> Result<Option<(Bytes, u64)>, StoreError> {
        let (subject, from) = (self.chunks_of(nuid), after.saturating_add(1));
        if let Some(found) = self.peek(Store::Files, &subject, from).await {
            return Ok(Some(found));
        }
        let found = self.read_matching(Store::Files, &subject, from).await?;
        Ok(found.map(|found| (found.payload, found.seq)))
    }

    /// Makes an object exist, once its chunks have been appended.
    pub async fn seal(&self, object: &Object) -> Result<(), StoreError> {
        #[derive(Serialize)]
        struct Stored<'a> {
            #[serde(flatten)]
            object: &'a Object,
            bucket: String,
            mtime: Timestamp,
        }
        let stored = Stored {
            object,
            bucket: Store::Files.name(self.namespace()),
            mtime: SystemTime::now().into(),
        };
        let json = serde_json::to_vec(&stored).expect("it is plain data");
        let mut headers = HeaderMap::new();
        headers.insert(NATS_ROLLUP, "sub");
        let request = Request::new().headers(headers).payload(json.into());
        let stored = self.store(self.description_of(&object.name), request);
        stored.await.map(drop)
    }

    /// Removes it by purging, which works in a full store and leaves no marker.
    pub async fn remove_object(&self, object: &Object) -> Result<(), StoreError> {
        let description = self.description_of(&object.name);
        self.purge(Store::Files, &description).await?;
        self.purge_chunks(&self.chunks_of(&object.nuid), object.chunks)
            .await
    }

    /// Removes a subject's chunks, of which there are about so many, a slice at a time.
    pub async fn purge_chunks(&self, subject: &str, chunks: u64) -> Result<(), StoreError> {
        let api = format!("STREAM.PURGE.{}", Store::Files.stream(self.namespace()));
        let mut keep = chunks;
        while keep > PURGE_SLICE {
            keep -= PURGE_SLICE;
            let slice = json!({"filter": subject, "keep": keep});
            // A user may only purge all, which the distributor then does in slices.
            let reply = self.api::<Map<_, _>>(&api, slice).await;
            if !reply.is_ok_and(|reply| reply.get("purged").and_then(Value::as_u64) > Some(0)) {
                break;
            }
        }
        self.purge(Store::Files, subject).await
    }
}
