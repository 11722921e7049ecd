//! Answers to queries, from memory and without changing it. Finished jobs are in the event stream.

mod batches;
mod depot;
mod job;
mod list;
mod owners;
mod stored;
mod summary;
mod workers;

pub(crate) use super::jobs::Place;
pub(crate) use batches::{batch, batch_names, id_in_log, rules_to_change};
pub(crate) use depot::{Access, Progress, access, named_bundles, progress, unfinished};
pub use job::{describe, describe_call, last_read};
pub(crate) use job::{
    describe_as_cancelled_call, describe_cancelled, has_lost_id, has_taken_in, is_arriving,
    kind_names, stored_at,
};
pub(crate) use list::{Listed, cancellable, has_history, has_loaded, list, list_batch};
pub(crate) use owners::{has_call, owners, owners_with_limits, resource_pools};
pub use owners::{owner, usage_pages};
pub(crate) use stored::{checkpoint, records, settings};
pub use summary::status;
pub(crate) use summary::{capped_kinds, counters, drained, kinds, knows_kind, queue};
pub(crate) use workers::{kept_workers, workers};
