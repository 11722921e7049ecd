//! Workers: which jobs may share one, and what a node tells of those that it has.

use std::sync::Arc;

use plimsoll_protocol::{Counts, JobSpec, api::WorkerState};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::{Owner, bounded};

/// The most that one node has, so that their description fits one message.
pub const MAX_WORKERS: usize = 2048;
pub const MAX_POOLS: usize = 256;

/// Names the workers that are alike: a hash of all that a process is started with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PoolId(pub u64);

impl PoolId {
    /// `None` unless the job is warm.
    pub fn of(job: &JobSpec, owner: &Owner) -> Option<Self> {
        job.warm.then_some(())?;
        let needs = (job.needs.cpus, job.needs.memory);
        let folder = (&job.cwd, &job.bundle);
        let terms = (job.is_exclusive(), job.is_movable(), job.grace, job.held());
        // A service's workers are its own, whoever calls.
        let whose = (&job.service, job.service.is_none().then_some(owner));
        let process = (&job.command, &job.env, folder, needs, terms, whose);
        // With a weak hash, one user could craft a worker that gets another's jobs.
        let hash = digest(&SHA256, &serde_json::to_vec(&process).ok()?);
        Some(Self(u64::from_le_bytes(*hash.as_ref().first_chunk()?)))
    }
}

/// What a node needs to know of a warm job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Warm {
    pub pool: PoolId,
    /// For people.
    pub kind: Arc<str>,
    /// It only starts one more worker, and succeeds once that is ready.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub primer: bool,
    /// It holds from a pool of the cluster, which an idle worker must not. So its worker has exited
    /// before its end is reported.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub last: bool,
    /// It is a call, and another node has a worker for it. So it is handed back rather than wait out a setup.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub impatient: bool,
}

/// How a worker spoiled an attempt. It refines a [`crate::Cause`] that the first release can read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerEnd {
    /// It died or broke the protocol during the attempt. With a message for people.
    Failed(String),
    /// It went after an earlier job, which is no fault of this one.
    Left,
}

/// One pool's workers on one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PoolUse {
    pub pool: PoolId,
    pub kind: Arc<str>,
    /// The start of its command.
    pub command: Arc<str>,
    pub workers: Vec<WorkerUse>,
    /// The units that a primer must leave to them.
    #[serde(default, skip_serializing_if = "Counts::is_empty")]
    pub pinned: Counts,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct WorkerUse {
    pub number: u32,
    pub state: WorkerState,
    #[serde(deserialize_with = "bounded::bytes")]
    pub memory: u64,
    pub jobs: u64,
    /// Seconds since it was started, and how many of them it took to get ready.
    #[serde(deserialize_with = "bounded::amount")]
    pub age: f64,
    #[serde(deserialize_with = "bounded::amount")]
    pub start: f64,
    /// By [`crate::Order::Keep`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept: bool,
    /// It has just had an urgent job, so ordinary jobs must leave it its memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
}
