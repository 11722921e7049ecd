//! The queries about owners: their shares, their limits and what they have used.

use serde::{Deserialize, Serialize};

use crate::{
    OwnerName, Seconds,
    extensible::{fields, words},
};

/// What an admin has set for an owner.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Limits {
    /// Owners who all have work get the cluster in proportion to this.
    pub weight: f64,
    pub max_running: Option<u32>,
    /// Of its unfinished jobs. Past this, a job is rejected.
    pub max_queued: Option<u32>,
    /// A higher priority counts as this. If unset, 0 for a user's login and no limit for others.
    pub max_priority: Option<i32>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            weight: 1.0,
            max_running: None,
            max_queued: None,
            max_priority: None,
        }
    }
}

/// An owner that has jobs, has used the cluster lately, or has limits. The reply of `owners.set`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Owner {
    pub name: OwnerName,
    #[serde(flatten)]
    pub limits: Limits,
    /// Its jobs that are on a node, and its other unfinished jobs.
    pub running: u64,
    pub queued: u64,
    /// Its part of all recent use, from 0 to 1.
    pub share: f64,
    /// The part that its weight is due among the owners who have jobs.
    pub due: f64,
}

/// The request of `owners`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct OwnersRequest {
    /// The `cursor` of the previous page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

fields! {
    /// The reply of `owners`: one page, by name.
    Owners {
        owners: Vec<Owner>,
        /// Set if more follow.
        cursor: Option<String>,
    }
}

/// The request of `owners.set`. What it leaves out stays as it is, and `null` lifts a limit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct OwnerChange {
    pub name: OwnerName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<f64>,
    #[serde(
        default,
        deserialize_with = "given",
        skip_serializing_if = "Option::is_none"
    )]
    pub max_running: Option<Option<u32>>,
    #[serde(
        default,
        deserialize_with = "given",
        skip_serializing_if = "Option::is_none"
    )]
    pub max_queued: Option<Option<u32>>,
    #[serde(
        default,
        deserialize_with = "given",
        skip_serializing_if = "Option::is_none"
    )]
    pub max_priority: Option<Option<i32>>,
}

/// Tells a field that is `null` from one that is left out.
pub(super) fn given<'de, T: Deserialize<'de>, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

impl OwnerChange {
    pub fn new(name: OwnerName) -> Self {
        Self {
            name,
            weight: None,
            max_running: None,
            max_queued: None,
            max_priority: None,
        }
    }
}

words! {
    /// What the rows of `usage` are.
    UsageBy {
        Owner = "owner",
        Kind = "kind",
        Day = "day",
    }
}

/// The request of `usage`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct UsageRequest {
    /// How far back to go, to the start of that day in UTC. If unset, as far as is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Seconds>,
    /// `owner` if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<UsageBy>,
    /// The `cursor` of the previous page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

fields! {
    /// The reply of `usage`: one page, by name.
    UsageReport {
        rows: Vec<UsageRow>,
        /// Set if more follow.
        cursor: Option<String>,
    }
}

fields! {
    /// What the attempts of one owner, kind or day have used, whether or not they succeeded.
    UsageRow {
        /// A day is written as `2027-01-31`.
        name: String,
        /// Jobs and calls that have finished.
        jobs: u64,
        cpu_hours: f64,
        /// Each attempt's peak memory, times its duration.
        gib_hours: f64,
        /// Each attempt's GPUs, times its duration.
        gpu_hours: f64,
    }
}
