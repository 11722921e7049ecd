//! The queries that list batches, and change one.

use serde::{Deserialize, Serialize};

use super::owner::given;
use crate::{OwnerName, Timestamp};

/// The request of `batches`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct BatchesRequest {
    /// Only this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<String>,
    /// 20 if unset, and at most 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<usize>,
    /// The `cursor` of the previous page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

/// The reply of `batches`: one page. The batch with the newest job comes first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Batches {
    pub batches: Vec<Batch>,
    /// Set if more follow.
    pub cursor: Option<String>,
}

/// A batch, in which each job counts by its latest run. The reply of `batch.update`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Batch {
    pub name: String,
    /// Of one of its jobs.
    pub owner: Option<OwnerName>,
    /// When its first job was submitted, if that is still known.
    pub submitted: Option<Timestamp>,
    pub queued: u64,
    pub running: u64,
    pub succeeded: u64,
    /// Those that timed out count too.
    pub failed: u64,
    pub cancelled: u64,
    /// Until its last job ends, at the present pace. Unset while that cannot be told.
    pub seconds_left: Option<f64>,
    pub max_running: Option<u32>,
    pub halt_after: Option<u32>,
    /// The last that `batch.update` gave.
    pub priority: Option<i32>,
    /// It has had `halt_after` failures, so its waiting jobs are cancelled.
    pub halted: bool,
}

impl Batch {
    pub fn jobs(&self) -> u64 {
        self.queued + self.running + self.succeeded + self.failed + self.cancelled
    }
}

/// The request of `batch.update`. What is left out stays, and null lifts a limit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct BatchChange {
    pub batch: String,
    /// For the jobs that it has so far.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// How many of its jobs may run at once.
    #[serde(
        default,
        deserialize_with = "given",
        skip_serializing_if = "Option::is_none"
    )]
    pub max_running: Option<Option<u32>>,
    /// After so many failures from now on, its waiting jobs are cancelled.
    #[serde(
        default,
        deserialize_with = "given",
        skip_serializing_if = "Option::is_none"
    )]
    pub halt_after: Option<Option<u32>>,
}

impl BatchChange {
    pub fn new(batch: String) -> Self {
        Self {
            batch,
            priority: None,
            max_running: None,
            halt_after: None,
        }
    }
}
