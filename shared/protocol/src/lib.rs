//! Plimsoll's public subjects, messages, ids and units. No I/O.
//!
//! Later releases may add fields, event types, reasons and node states. Types are therefore
//! `#[non_exhaustive]`: build one with its constructor, then set the fields that you need.

pub mod api;
mod command;
mod counted;
mod event;
mod extensible;
mod files;
mod ids;
mod job;
mod lenient;
mod outcome;
mod output;
#[cfg(feature = "schema")]
pub mod schema;
mod service;
mod subjects;
mod units;

pub use command::Command;
pub use counted::{Counts, GPU, check_resource_name};
pub use event::{
    Attempt, Duplicate, JobChange, JobEvent, Joined, LeaveReason, Left, NodeChange, NodeEvent,
    NodeState, Pressure, Rejected, RequeueReason, Requeued, Resource, StateChange,
};
pub use files::{
    Bundle, MAX_FILE_NAMES_BYTES, MAX_FILES, OUTPUT_ARCHIVE, OutputFile, archive_named_by,
    batch_named_by, check_file_name, output_named_by,
};
pub use ids::{Incarnation, InvalidName, JobId, NodeName, OwnerName};
pub use job::{InvalidJob, JobSpec, MAX_JOB_BYTES, Needs};
pub use outcome::{FinalState, FinishReason, Finished, Usage, Work};
pub use output::{Data, Output};
pub use service::ServiceRef;
pub use subjects::Namespace;
pub use units::{InvalidUnit, Seconds, Size, Timestamp};

/// The `v` of every public message.
pub const PROTOCOL_VERSION: u32 = 1;

/// The header of a submit or a call that says whose job it is, unless the job does.
pub const OWNER_HEADER: &str = "Plimsoll-Owner";

/// A node's labels, or the ones that a job requires.
pub type Labels = std::collections::BTreeMap<String, String>;
