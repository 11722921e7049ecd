//! The queries about the cluster, its nodes and the kinds of job that it knows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Gpu, NodeWorkers, Trouble};
use crate::{Labels, NodeName, NodeState, Size, extensible::fields};

/// The reply of `status`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Status {
    pub queued: u64,
    pub running: u64,
    pub nodes: u64,
    /// The active distributor.
    pub leader: String,
    /// The active monitor, if one has answered lately.
    pub monitor: Option<String>,
    pub version: String,
    /// Whether the queue is at one of its limits, so that new jobs wait in the submit buffer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub full: bool,
    /// What the services cannot get NATS to do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub troubles: Vec<Trouble>,
}

/// The request of `nodes`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct NodesRequest {
    /// Include nodes that left.
    pub all: bool,
}

fields! {
    /// The reply of `nodes`.
    Nodes {
        nodes: Vec<Node>,
    }
}

/// What a node offers of one resource, and how much of it is measured to be in use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Capacity<T> {
    pub total: T,
    pub used: T,
}

impl<T> Capacity<T> {
    pub fn new(total: T, used: T) -> Self {
        Self { total, used }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Node {
    pub name: NodeName,
    pub state: NodeState,
    pub version: String,
    /// How many jobs run there.
    pub jobs: u64,
    pub cpus: Capacity<f64>,
    pub memory: Capacity<Size>,
    pub disk: Capacity<Size>,
    #[serde(default)]
    pub labels: Labels,
    /// Known once the monitor has heard the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watermarks: Option<Watermarks>,
    /// Set once it has started a worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workers: Option<NodeWorkers>,
    /// The counted resources that it offers, and how many its jobs and workers hold.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, Capacity<u32>>,
    /// The GPUs that it offers, if it can read them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<Gpu>,
    /// If any are listed, it takes only jobs that require such a label or hold such a resource.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reserved: Vec<String>,
}

fields! {
    /// The shares of its memory or disk at which a node is marked, paused and overloaded.
    Watermarks {
        mark: f64,
        pause: f64,
        overload: f64,
    }
}

impl Node {
    pub fn new(name: NodeName, state: NodeState) -> Self {
        Self {
            name,
            state,
            version: String::new(),
            jobs: 0,
            cpus: Capacity::default(),
            memory: Capacity::default(),
            disk: Capacity::default(),
            labels: Labels::new(),
            watermarks: None,
            workers: None,
            resources: BTreeMap::new(),
            gpus: Vec::new(),
            reserved: Vec::new(),
        }
    }
}

/// The request of `node.drain`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct DrainRequest {
    pub node: NodeName,
    /// Requeue its jobs at once, without letting them finish.
    #[serde(default)]
    pub now: bool,
    /// Let it take jobs again.
    #[serde(default)]
    pub undo: bool,
}

impl DrainRequest {
    pub fn new(node: NodeName) -> Self {
        Self {
            node,
            now: false,
            undo: false,
        }
    }
}

fields! {
    /// The reply of `node.drain`.
    Drained {
        node: NodeName,
        state: NodeState,
        /// Jobs that are still on the node.
        jobs: u64,
    }
}

/// The request of `kinds`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct KindsRequest {
    /// The `cursor` of the previous page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

fields! {
    /// The reply of `kinds`: one page, by name.
    Kinds {
        kinds: Vec<Kind>,
        /// Set if more follow.
        cursor: Option<String>,
    }
}

/// What has been learned about one kind of job. Memory and disk are peaks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Kind {
    pub kind: String,
    /// Attempts that ran to their end.
    pub finished: u64,
    pub cpus: f64,
    pub memory: Size,
    /// One standard deviation.
    pub memory_spread: Size,
    pub disk: Size,
    pub disk_spread: Size,
    pub seconds: f64,
    /// Whether its memory has been seen to grow with `size`.
    pub follows_size: bool,
    /// Its cap, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_running: Option<u32>,
}

fields! {
    /// The request of `kinds.forget`, and its reply.
    ForgetKind {
        kind: String,
    }
}

fields! {
    /// The request of `kinds.cap`, and its reply.
    Cap {
        kind: String,
        /// How many of its jobs may run at once, in the whole cluster. `null` lifts the cap.
        // Required, so that a mistyped name does not lift it.
        #[serde(deserialize_with = "Option::deserialize")]
        max_running: Option<u32>,
    }
}
