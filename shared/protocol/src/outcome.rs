//! How a job ended.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::{
    InvalidJob, JobSpec, NodeName, Output, OutputFile, OwnerName, Size, Timestamp,
    extensible::{fields, is_default, words},
};

/// The four ways in which a job can end. No release adds one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum FinalState {
    Succeeded,
    Failed,
    Cancelled,
    TimedOut,
}

impl std::fmt::Display for FinalState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::TimedOut => "timed_out",
        })
    }
}

words! {
    /// Why a job ended, where its exit code does not tell the story.
    FinishReason {
        TooLarge = "too_large",
        LostTooOften = "lost_too_often",
        DependencyFailed = "dependency_failed",
        Deadline = "deadline",
        CannotStart = "cannot_start",
        InputFailed = "input_failed",
        OutputFailed = "output_failed",
        WorkerFailed = "worker_failed",
        BatchHalted = "batch_halted",
    }
}

/// What an attempt used, over its whole process tree.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Usage {
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    pub peak_memory: Size,
    /// The most that was in use on its GPUs together, if its node can read them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_gpu_memory: Option<Size>,
    /// How long its GPUs were computing, added up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_busy_seconds: Option<f64>,
}

impl Usage {
    pub fn new(wall_seconds: f64, cpu_seconds: f64, peak_memory: Size) -> Self {
        Self {
            wall_seconds,
            cpu_seconds,
            peak_memory,
            ..Self::default()
        }
    }
}

/// A job's one outcome.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Finished {
    /// The sequence of the message that submitted the job; 0 for a call.
    pub seq: u64,
    pub kind: String,
    /// The name that the first release gave the job's kind, where that differs from `kind`. Caps,
    /// cancels and lists accept both names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind_alias: Option<String>,
    pub state: FinalState,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub reason: Option<FinishReason>,
    /// `reason`, for people. Without one, why a job that failed anyway has not kept an output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Where `attempt` ran. If that is unset, where the last attempt ran.
    pub node: Option<NodeName>,
    pub attempts: u32,
    /// The attempt that gave this result. It is the last, unless a node that was thought lost
    /// reported an earlier one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    pub stdout: Output,
    pub stderr: Output,
    /// Set if output was stored beside this event: the `log` of its pieces in `job.logs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    /// The files that were kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<OutputFile>,
    /// The folders among its outputs that had nothing in them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub empty_folders: Vec<String>,
    pub usage: Usage,
    /// Files that were removed with the scratch folder.
    #[serde(default)]
    pub discarded_files: u64,
    /// Processes that still ran after the job's first one had ended, and were killed. Whatever they
    /// were doing is unfinished, even if the job succeeded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub killed_leftovers: u64,
    /// The start of its command, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub submitted: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<String>,
    /// Absent for the owner `default`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<OwnerName>,
    /// Of its work, for a job with an id of its own: see [`JobSpec::fingerprint`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// Set for a job in a batch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<Work>,
    /// The job as it was submitted, if it is in a batch and did not succeed, and fits the event.
    #[serde(
        default,
        deserialize_with = "job_if_readable",
        skip_serializing_if = "Option::is_none"
    )]
    pub job: Option<Box<JobSpec>>,
    /// Takes the place of `job` if the job has a field that the first release did not know. It
    /// stays JSON, so that fields from a later release are kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec: Option<Value>,
    /// The job's fields, however it ended, for repeating it. Each value of `env` is null. A call and a
    /// gateway's request have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub submitted_as: Option<Value>,
}

/// An outcome must stay readable even if the job in it is not.
fn job_if_readable<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Box<JobSpec>>, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(from)?).ok())
}

fields! {
    /// Tells a resubmission of a job from an identical job that was already in the batch.
    Work {
        /// The same for jobs that do the same work.
        digest: String,
        /// The sequence of the last job that had been read when this one ended. A resubmission
        /// has a higher one.
        last_seq: u64,
    }
}

impl Finished {
    /// The outcome of a job that never ran.
    pub fn new(seq: u64, kind: String, state: FinalState) -> Self {
        Self {
            seq,
            kind,
            kind_alias: None,
            state,
            exit_code: None,
            signal: None,
            reason: None,
            message: None,
            node: None,
            attempts: 0,
            attempt: None,
            stdout: Output::default(),
            stderr: Output::default(),
            log: None,
            outputs: Vec::new(),
            empty_folders: Vec::new(),
            usage: Usage::default(),
            discarded_files: 0,
            killed_leftovers: 0,
            command: None,
            submitted: None,
            batch: None,
            owner: None,
            fingerprint: None,
            work: None,
            job: None,
            spec: None,
            submitted_as: None,
        }
    }

    /// The job as it was submitted, from `job` or `spec`. `None` if the outcome has neither.
    ///
    /// Fails if the job has a field that this release does not know: no field is ever dropped.
    pub fn submitted_job(&self) -> Result<Option<JobSpec>, InvalidJob> {
        match &self.spec {
            Some(spec) => JobSpec::parse(spec.to_string().as_bytes()).map(Some),
            None => Ok(self.job.as_deref().cloned()),
        }
    }
}
