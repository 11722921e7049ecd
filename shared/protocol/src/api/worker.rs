//! The queries about workers, the processes that stay for the next warm job.

use serde::{Deserialize, Serialize};

use crate::{
    JobSpec, NodeName, Size,
    extensible::{fields, words},
};

words! {
    /// What a worker is doing.
    WorkerState {
        Starting = "starting",
        Busy = "busy",
        Idle = "idle",
    }
}

/// The request of `workers`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct WorkersRequest {
    /// The `cursor` of the previous page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

fields! {
    /// The reply of `workers`: one page, by node.
    Workers {
        workers: Vec<Worker>,
        /// Set if more follow.
        cursor: Option<String>,
    }
}

/// One worker, as its node last described it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Worker {
    pub node: NodeName,
    /// Counts the workers that its agent has started.
    pub number: u64,
    pub state: WorkerState,
    /// Of the last job that it, or a worker like it, was given.
    pub kind: String,
    /// The start of its command, for people.
    pub command: String,
    pub memory: Size,
    /// How many jobs it has answered.
    pub jobs: u64,
    /// Since it was started.
    pub seconds: f64,
    /// How long it took to get ready, once it has.
    pub start_seconds: Option<f64>,
    /// Whether `workers.keep` holds it.
    pub kept: bool,
}

impl Worker {
    pub fn new(node: NodeName, number: u64, state: WorkerState) -> Self {
        Self {
            node,
            number,
            state,
            kind: String::new(),
            command: String::new(),
            memory: Size(0),
            jobs: 0,
            seconds: 0.0,
            start_seconds: None,
            kept: false,
        }
    }
}

/// One node's workers, added up.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct NodeWorkers {
    pub starting: u64,
    pub busy: u64,
    pub idle: u64,
    /// Of those that have no job. Any job may take it, so it is no part of the node's `memory.used`.
    pub idle_memory: Size,
    /// How many its agent has started in all.
    pub starts: u64,
}

fields! {
    /// The request of `workers.keep`. It lapses after 30 s, so repeat it every few seconds.
    KeepWorkers {
        /// Any job that these workers would take.
        job: JobSpec,
        /// How many the cluster is to have, at least.
        count: u32,
    }
}

fields! {
    /// The reply of `workers.keep`.
    KeptWorkers {
        /// How many are ready. The others are being started, where memory is free.
        ready: u32,
    }
}
