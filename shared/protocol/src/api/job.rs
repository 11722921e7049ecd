//! The queries about one job.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    FinalState, Finished, JobChange, JobEvent, JobId, NodeName, OwnerName, Rejected, RequeueReason,
    Seconds, Timestamp, Usage, extensible::fields,
};

/// A call's `deadline`, unless it has one.
pub const CALL_DEADLINE: std::time::Duration = std::time::Duration::from_secs(60);
/// The name in a call's `outputs` of a stdout that is too long for its reply.
pub const STDOUT_FILE: &str = "stdout";

/// The request of `job.get`, and of `call.get`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct JobRequest {
    pub id: JobId,
    /// Also list its attempts.
    #[serde(default)]
    pub history: bool,
}

impl JobRequest {
    pub fn new(id: JobId) -> Self {
        Self { id, history: false }
    }
}

fields! {
    /// The request of `job.wait`.
    WaitRequest {
        id: JobId,
        /// 30 s if unset.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        timeout: Option<Seconds>,
    }
}

/// The request of `job.cancel`. Set exactly one of `id`, `batch` and `kind`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CancelRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<JobId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// With `batch` or `kind`: stop after this many, the newest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u64>,
}

fields! {
    /// The reply of `job.cancel` by batch or kind.
    Cancelled {
        /// Jobs that this request cancelled.
        count: u64,
    }
}

/// The reply of `job.get`, `job.wait`, `call`, `call.get`, and `job.cancel` by id.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Job {
    pub id: JobId,
    #[serde(flatten)]
    pub state: JobState,
    /// When it ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<Value>,
    /// Its latest attempts, up to 100, if they were asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<AttemptRecord>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "state", rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobState {
    Queued(Queued),
    Running(Running),
    Rejected(Rejected),
    /// `state` is the outcome's own.
    #[serde(untagged)]
    Finished(Box<Finished>),
}

/// A job that has not started, or waits to start again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Queued {
    /// A sentence that says why.
    pub waiting: String,
    /// The same for programs, if it waits for a node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<super::WaitReason>,
    #[serde(flatten)]
    pub about: About,
}

impl Queued {
    pub fn new(waiting: String) -> Self {
        Self {
            waiting,
            reason: None,
            about: About::default(),
        }
    }
}

/// A job's current attempt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Running {
    pub node: NodeName,
    /// Counted from 1.
    pub attempt: u32,
    /// What it has used so far, once its node has measured it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(flatten)]
    pub about: About,
}

impl Running {
    pub fn new(node: NodeName, attempt: u32) -> Self {
        let about = About::default();
        Self {
            node,
            attempt,
            usage: None,
            about,
        }
    }
}

/// Describes a job. It is empty for one that the distributor has not read yet.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct About {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<String>,
    /// Absent for the owner `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<OwnerName>,
    /// The start of its command, for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submitted: Option<Timestamp>,
    /// Of its work, for a job with an id of its own: see [`crate::JobSpec::fingerprint`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
}

fields! {
    /// One attempt, as far as its events are remembered.
    AttemptRecord {
        attempt: u32,
        node: NodeName,
        started: Option<Timestamp>,
        ended: Option<Timestamp>,
        /// Why the job then waited again. The last attempt has the job's own outcome.
        requeued: Option<RequeueReason>,
    }
    added {
        /// For people: why its checkpoint was not kept, or may be half written.
        message: Option<String>,
        /// What it used, or has used so far.
        usage: Option<Usage>,
        /// How its process ended, if it did so by itself.
        exit_code: Option<i32>,
        signal: Option<i32>,
    }
}

impl Job {
    pub fn new(id: JobId, state: JobState) -> Self {
        Self {
            id,
            state,
            time: None,
            meta: None,
            history: Vec::new(),
        }
    }

    /// The job as its `finished` or `rejected` event leaves it.
    pub fn from_event(event: JobEvent) -> Option<Self> {
        let state = match event.change {
            JobChange::Finished(finished) => JobState::Finished(finished),
            JobChange::Rejected(rejected) => JobState::Rejected(rejected),
            _ => return None,
        };
        Some(Self {
            id: event.id,
            state,
            time: Some(event.time),
            meta: event.meta,
            history: Vec::new(),
        })
    }

    /// Whether it finished or was rejected.
    pub fn has_ended(&self) -> bool {
        matches!(self.state, JobState::Finished(_) | JobState::Rejected(_))
    }

    pub fn succeeded(&self) -> bool {
        matches!(&self.state, JobState::Finished(f) if f.state == FinalState::Succeeded)
    }
}
