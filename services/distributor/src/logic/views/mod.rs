//! Answers to queries, from memory and without changing it. Finished jobs are in the event stream.

mod depot;
mod job;
mod list;
mod stored;
mod summary;

pub(crate) use depot::{Access, Progress, access, progress, unfinished};
pub use job::{describe, last_read};
pub(crate) use job::{
    describe_cancelled, has_lost_id, has_taken_in, is_arriving, kind_names, stored_at,
};
pub(crate) use list::{Listed, cancellable, has_history, has_loaded, list, list_batch};
pub(crate) use stored::{checkpoint, records, settings};
pub use summary::status;
pub(crate) use summary::{capped_kinds, counters, drained, kinds, knows_kind, queue};
