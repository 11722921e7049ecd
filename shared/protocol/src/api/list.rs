//! The query that lists jobs.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{About, Job, JobState};
use crate::{
    FinalState, FinishReason, InvalidName, JobId, NodeName, OwnerName, Timestamp, Usage,
    extensible::is_default,
};

/// Where a job stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    TimedOut,
}

impl State {
    const WORDS: [(Self, &str); 6] = [
        (Self::Queued, "queued"),
        (Self::Running, "running"),
        (Self::Succeeded, "succeeded"),
        (Self::Failed, "failed"),
        (Self::Cancelled, "cancelled"),
        (Self::TimedOut, "timed_out"),
    ];

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

impl From<FinalState> for State {
    fn from(state: FinalState) -> Self {
        match state {
            FinalState::Succeeded => Self::Succeeded,
            FinalState::Failed => Self::Failed,
            FinalState::Cancelled => Self::Cancelled,
            FinalState::TimedOut => Self::TimedOut,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::WORDS[*self as usize].1)
    }
}

impl FromStr for State {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let rule = "queued, running, succeeded, failed, cancelled or timed_out";
        let found = Self::WORDS.into_iter().find(|(_, word)| *word == text);
        found
            .map(|(state, _)| state)
            .ok_or_else(|| InvalidName::new(text, "state", rule))
    }
}

/// The request of `jobs.list`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ListRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Lists each job's latest run, in the order of the first. Otherwise the newest come first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<String>,
    /// 100 if unset, and at most 1,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<usize>,
    /// The `cursor` of the previous page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
    /// The first release ignores this filter, and the next two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<OwnerName>,
    /// Only jobs that were submitted at this time or later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// Only jobs that were submitted at this time or earlier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

impl ListRequest {
    /// Whether a job that was submitted then passes `since` and `until`.
    #[doc(hidden)]
    pub fn covers(&self, submitted: Option<Timestamp>) -> bool {
        self.since <= submitted
            && (self.until).is_none_or(|end| submitted.is_some_and(|at| at <= end))
    }
}

/// The reply of `jobs.list`: one page.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Jobs {
    pub jobs: Vec<JobSummary>,
    /// Set if more may follow, even after a short or empty page.
    pub cursor: Option<String>,
    /// Whether accepted jobs have yet to enter the queue, and so may be missing. First page only.
    #[serde(default)]
    pub behind: bool,
    /// With `batch`, on the first page: how many more of its jobs ended too long ago to be listed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forgotten: u64,
    /// How many of those did not succeed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forgotten_failures: u64,
}

/// A job without its output.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct JobSummary {
    pub id: JobId,
    pub state: State,
    #[serde(flatten)]
    pub about: About,
    /// While it is queued, a sentence that says why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    /// Where it runs, or last ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<FinishReason>,
    /// For people: the `reason`, or else which output a failed job could not keep.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta: Option<Value>,
    /// Set if its result is gone, and only its batch's log tells how it ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forgotten: bool,
}

impl JobSummary {
    fn new(id: JobId) -> Self {
        Self {
            id,
            state: State::Queued,
            about: About::default(),
            waiting: None,
            node: None,
            exit_code: None,
            signal: None,
            reason: None,
            message: None,
            usage: None,
            time: None,
            meta: None,
            forgotten: false,
        }
    }

    /// A job of a batch, of which no more is known.
    pub fn forgotten(id: JobId, state: FinalState, batch: String) -> Self {
        let mut row = Self::new(id);
        (row.state, row.about.batch, row.forgotten) = (state.into(), Some(batch), true);
        row
    }

    /// `None` for a message that was rejected, which is no job.
    pub fn of(job: Job) -> Option<Self> {
        let mut row = Self::new(job.id);
        (row.time, row.meta) = (job.time, job.meta);
        match job.state {
            JobState::Queued(queued) => {
                (row.about, row.waiting) = (queued.about, Some(queued.waiting));
            }
            JobState::Running(running) => {
                (row.state, row.usage) = (State::Running, running.usage);
                (row.about, row.node) = (running.about, Some(running.node));
            }
            JobState::Finished(done) => {
                row.state = done.state.into();
                row.about = About {
                    kind: Some(done.kind),
                    batch: done.batch,
                    owner: done.owner,
                    command: done.command,
                    submitted: done.submitted,
                    fingerprint: done.fingerprint,
                };
                (row.exit_code, row.signal) = (done.exit_code, done.signal);
                (row.reason, row.message) = (done.reason, done.message);
                (row.node, row.usage) = (done.node, (done.attempts > 0).then_some(done.usage));
            }
            JobState::Rejected(_) => return None,
        }
        Some(row)
    }
}
