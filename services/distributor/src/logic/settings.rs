//! The limits and choices that an operator can set.

use std::time::Duration;

use plimsoll_flow::Control;
use plimsoll_protocol::MAX_JOB_BYTES;

/// What a stored record takes beyond its job's message, generously.
pub(super) const RECORD_OVERHEAD: u64 = 512;

#[derive(Debug, Clone)]
pub struct Settings {
    pub control: Control,
    /// How long a node's exclusive attempts may run without word from a distributor.
    pub exclusive_lease: Duration,
    pub max_job_bytes: usize,
    /// A `finished` must fit one NATS message, inside a record.
    pub max_result_bytes: usize,
    /// What is kept of an attempt's stdout, and again of its stderr.
    pub max_log_bytes: u64,
    /// At either of these the distributor stops reading the jobs stream.
    pub max_queued: usize,
    pub max_queued_bytes: u64,
    /// Once the jobs take this much memory, waiting ones' bodies stay in the bucket until their turn.
    pub cache_bytes: u64,
    /// What the jobs whose first write is put off may take, each with the overhead of a record.
    pub max_postponed_bytes: u64,
    /// Past this, the kind that was used longest ago is forgotten.
    pub max_kinds: usize,
    /// Past this, the oldest days of usage are removed. Each takeover reads them all.
    pub max_usage_bytes: u64,
    /// Take a job's `needs` as the whole truth. The simulator's oracle places this way.
    pub needs_are_exact: bool,
    /// Whether the driver has a store of files, and answers with [`super::Input::Weighed`].
    pub weighs_inputs: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            control: Control::default(),
            exclusive_lease: Duration::from_secs(60),
            max_job_bytes: MAX_JOB_BYTES,
            max_result_bytes: 900 << 10,
            max_log_bytes: plimsoll_wire::depot::MAX_LOG_BYTES,
            max_queued: 1_000_000,
            max_queued_bytes: 1 << 30,
            cache_bytes: 96 << 20,
            max_postponed_bytes: 24 << 20,
            max_kinds: 4096,
            max_usage_bytes: 64 << 20,
            needs_are_exact: false,
            weighs_inputs: false,
        }
    }
}

impl Settings {
    /// Leaves to other jobs half of the messages that may be unacknowledged.
    pub(super) fn fit_to_reader(&mut self, unacknowledged: u64) {
        let half = unacknowledged.saturating_mul(RECORD_OVERHEAD) / 2;
        self.max_postponed_bytes = self.max_postponed_bytes.min(half);
    }

    /// Lowers the queue's limits to suit a bucket of this size.
    ///
    /// Messages may take a half of it, and their records' overhead a quarter. The rest is for
    /// outcomes, since a full bucket could finish no job.
    pub(super) fn fit_to(&mut self, bucket: u64) {
        self.max_queued = self.max_queued.min((bucket / 4 / RECORD_OVERHEAD) as usize);
        self.max_queued_bytes = self.max_queued_bytes.min(bucket / 2);
    }
}
