//! The queries for dashboards. Their cost does not grow with the number of jobs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::extensible::{fields, words};

words! {
    /// Why jobs wait, for programs. `starting` is a job on its way to a node.
    WaitReason {
        NoNodes = "no_nodes",
        NoLabels = "no_labels",
        NoneSuits = "none_suits",
        NoRoom = "no_room",
        Capped = "capped",
        Dependency = "dependency",
        Starting = "starting",
        RetryDelay = "retry_delay",
    }
}

/// The reply of `queue`: the unfinished jobs, by kind.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Queue {
    /// The 100 kinds with the most jobs, the largest first.
    pub kinds: Vec<QueuedKind>,
    /// How many further kinds have jobs.
    pub other_kinds: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct QueuedKind {
    pub kind: String,
    pub running: u64,
    pub queued: u64,
    /// Its cap, if it has one.
    pub max_running: Option<u32>,
    /// The queued jobs, by reason, the largest group first.
    pub waiting: Vec<WaitingGroup>,
}

fields! {
    /// Jobs of one kind that wait for the same reason.
    WaitingGroup {
        reason: WaitReason,
        jobs: u64,
        /// A sentence about the first of them.
        waiting: String,
    }
}

/// The reply of `counters`: totals since the distributor became the active one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Counters {
    pub placements: u64,
    pub evictions: u64,
    /// Orders that were sent to a node again.
    pub retransmissions: u64,
    pub finished: FinishedCounts,
    /// From a job's submission to the start of its first attempt.
    pub waiting_seconds: Histogram,
    /// The jobs and calls of each of the gateways' services.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub services: BTreeMap<String, ServiceCounters>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ServiceCounters {
    pub finished: FinishedCounts,
    /// From a job's submission to its outcome.
    pub seconds: Histogram,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct FinishedCounts {
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub timed_out: u64,
}

/// As Prometheus has them: each bucket includes those before it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Histogram {
    pub buckets: Vec<Bucket>,
    /// All observations, also those beyond the last bucket.
    pub count: u64,
    pub sum: f64,
}

fields! {
    /// How many observations were at most `le`.
    Bucket {
        le: f64,
        count: u64,
    }
}
