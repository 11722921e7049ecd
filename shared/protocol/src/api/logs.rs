//! `job.logs`: a job's whole output, a piece at a time.

use serde::{Deserialize, Serialize};

use crate::{Data, JobId, Seconds};

/// One of a job's two outputs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    #[default]
    Stdout,
    Stderr,
}

impl Stream {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];
}

impl std::fmt::Display for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        })
    }
}

/// The request of `job.logs`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct LogRequest {
    pub id: JobId,
    #[serde(default)]
    pub stream: Stream,
    #[serde(default)]
    pub offset: u64,
    /// The `log` of the last piece. If another attempt has taken over, the reply starts at 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    /// How long to wait while there is nothing new; by default, not at all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Seconds>,
    /// Reply with a line of JSON whose `text` is empty, followed by the bytes as they are.
    #[serde(default)]
    pub raw: bool,
    /// While the job is unfinished, begin near the end of what it has written, and not at `offset`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tail: bool,
}

impl LogRequest {
    pub fn new(id: JobId, stream: Stream) -> Self {
        Self {
            id,
            stream,
            offset: 0,
            log: None,
            timeout: None,
            raw: false,
            tail: false,
        }
    }
}

/// The reply of `job.logs`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct LogPiece {
    /// Tells one attempt's output from another's.
    #[serde(default)]
    pub log: Option<String>,
    /// Where `data` begins.
    pub offset: u64,
    /// Empty when there is nothing more for now.
    #[serde(flatten, with = "crate::output::text_or_base64")]
    #[cfg_attr(feature = "schema", schemars(with = "crate::schema::TextOrBase64"))]
    pub data: Data,
    /// The `offset` to ask for next.
    pub next: u64,
    /// The job has ended, and nothing follows this piece.
    pub end: bool,
    /// With `end`: how many more bytes the job wrote, which were not kept.
    #[serde(default)]
    pub missing: u64,
}
