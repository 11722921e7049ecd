//! What tells a call from a durable job, beside its number.

use plimsoll_protocol::JobId;
use plimsoll_wire::{FIRST_CALL, Seq, is_call};

const PREFIX: &str = "call-";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Call {
    /// Someone waits for its result.
    Asked,
    /// It only starts a worker that is to be kept.
    Primer,
    /// It only finds out whether a service's jobs could start. It teaches nothing, and counts nowhere.
    Probe,
}

/// A call's own id. The caller's could be that of a durable job, whose `finished` it must not take.
pub(crate) fn call_id(seq: Seq) -> JobId {
    let id = format!("{PREFIX}{:x}", seq - FIRST_CALL);
    id.parse().expect("hex digits make a name")
}

/// The number behind an id that [`call_id`] made.
pub(crate) fn call_number(id: &JobId) -> Option<Seq> {
    let offset = Seq::from_str_radix(id.as_str().strip_prefix(PREFIX)?, 16).ok()?;
    FIRST_CALL.checked_add(offset)
}

/// The id of a job that has none of its own.
pub(crate) fn default_id(seq: Seq) -> JobId {
    match is_call(seq) {
        true => call_id(seq),
        false => JobId::from_seq(seq),
    }
}
