//! The names of the streams and buckets, and what NATS says of one.

use std::time::Duration;

use plimsoll_protocol::{Namespace, Size};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Connection, StoreError};

/// Rises when a release stores something that earlier ones would misread.
pub const STORE_FORMAT: u32 = 1;

/// Limits on files that NATS cannot enforce are kept with their stream, for all to read.
pub const LARGEST_FILE_KEY: &str = "plimsoll.max_file_bytes";
pub const FILES_AGE_KEY: &str = "plimsoll.max_age_seconds";
/// The age where that key is not set. Without the other, only the store's room limits a file.
const FILES_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Store {
    /// Submitted jobs that the distributor has yet to take.
    Jobs,
    JobEvents,
    NodeEvents,
    /// The bucket of unfinished jobs. It has a size so that NATS reserves the room. The distributor
    /// stays well below that size, because no job could finish in a full bucket.
    Queue,
    /// The bucket of leases, learned kinds and drains. Its writers cap their keys.
    State,
    /// How each batch's jobs ended, in far less room than their events take.
    Batches,
    /// Jobs' whole output.
    Logs,
    /// The object store of jobs' inputs and outputs. The distributor removes what has expired.
    Files,
}

impl Store {
    /// The largest last, so that on a small disk it does not crowd out the others.
    pub const ALL: [Self; 8] = [
        Self::State,
        Self::NodeEvents,
        Self::Jobs,
        Self::JobEvents,
        Self::Batches,
        Self::Queue,
        Self::Logs,
        Self::Files,
    ];

    /// The name of the stream or of the bucket.
    pub fn name(self, namespace: &Namespace) -> String {
        match self {
            Self::Jobs => namespace.jobs_stream(),
            Self::JobEvents => namespace.job_events_stream(),
            Self::NodeEvents => namespace.node_events_stream(),
            Self::Queue => namespace.queue_bucket(),
            Self::State => namespace.store("STATE"),
            Self::Batches => namespace.store("BATCHES"),
            Self::Logs => namespace.store("LOGS"),
            Self::Files => namespace.store("FILES"),
        }
    }

    /// The name of the stream, which for a bucket is the one behind it.
    pub fn stream(self, namespace: &Namespace) -> String {
        match self {
            Self::Queue | Self::State => format!("KV_{}", self.name(namespace)),
            Self::Files => format!("OBJ_{}", self.name(namespace)),
            _ => self.name(namespace),
        }
    }

    /// The store that keeps one of Plimsoll's subjects.
    pub fn of(namespace: &Namespace, subject: &str) -> Self {
        let mut tokens = subject.split('.');
        match [(); 3].map(|()| tokens.next().unwrap_or_default()) {
            ["$KV", bucket, _] if bucket == Self::State.name(namespace) => Self::State,
            ["$KV", ..] => Self::Queue,
            ["$O", ..] => Self::Files,
            [_, "batches", _] => Self::Batches,
            [_, "logs", _] => Self::Logs,
            [_, "events", "node"] => Self::NodeEvents,
            [_, "events", _] => Self::JobEvents,
            _ => Self::Jobs,
        }
    }

    /// The subject of a key in this bucket.
    pub fn key(self, namespace: &Namespace, key: &str) -> String {
        format!("$KV.{}.{key}", self.name(namespace))
    }
}

/// A store's settings, as JSON, and its use.
#[derive(Deserialize)]
pub struct Described {
    pub config: Value,
    pub state: Used,
}

#[derive(Deserialize)]
pub struct Used {
    pub bytes: i64,
    pub messages: u64,
}

/// The object store's limits, and its use.
#[derive(Debug, Clone, Copy)]
pub struct FileLimits {
    pub largest: u64,
    pub age: Duration,
    pub room: u64,
    pub used: u64,
    pub max_messages: u64,
    pub messages: u64,
}

impl FileLimits {
    /// Whether a file could be stored, were the store empty. The error names each flag to raise.
    pub fn check(&self, size: u64) -> Result<(), String> {
        let limits = [
            ("--max-file-size", self.largest),
            ("--files-size", self.room),
        ];
        let passed = limits.iter().filter(|(_, limit)| size > *limit);
        let passed = passed.map(|(flag, limit)| format!("{flag} is {}", Size(*limit)));
        match Vec::from_iter(passed).join(" and its ") {
            none if none.is_empty() => Ok(()),
            passed => Err(format!(
                "it is {}, and the distributor's {passed}: raise that",
                Size(size)
            )),
        }
    }
}

impl Connection {
    pub async fn describe(&self, store: Store) -> Result<Described, StoreError> {
        let info = format!("STREAM.INFO.{}", store.stream(self.namespace()));
        self.api(&info, json!({})).await
    }

    pub async fn file_limits(&self) -> Result<FileLimits, StoreError> {
        let Described { config, state } = self.describe(Store::Files).await?;
        let set = |key: &str| config["metadata"][key].as_str()?.parse().ok();
        Ok(FileLimits {
            largest: set(LARGEST_FILE_KEY).unwrap_or(u64::MAX),
            age: set(FILES_AGE_KEY).map_or(FILES_AGE, Duration::from_secs),
            room: config["max_bytes"].as_u64().unwrap_or(u64::MAX),
            used: state.bytes.unsigned_abs(),
            max_messages: config["max_msgs"].as_u64().unwrap_or(u64::MAX),
            messages: state.messages,
        })
    }
}
