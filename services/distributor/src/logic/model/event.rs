//! The little that decisions need of a stored event.
//!
//! Only these fields are read, so an event is never taken for absent because of what else it has.

use plimsoll_protocol::{FinalState, JobChange, JobEvent};
use plimsoll_wire::Seq;
use serde::Deserialize;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct StoredEvent {
    /// Its sequence in the event stream.
    #[serde(skip)]
    pub(crate) position: u64,
    /// The message that it answers; 0 if none.
    pub(crate) seq: Seq,
    pub(crate) attempt: Option<u32>,
    state: Option<FinalState>,
}

impl StoredEvent {
    pub fn decode(position: u64, json: &[u8]) -> Self {
        let event = serde_json::from_slice(json).unwrap_or_default();
        Self { position, ..event }
    }

    pub fn of(position: u64, event: &JobEvent) -> Self {
        let (attempt, state) = match &event.change {
            JobChange::Started(started) => (Some(started.attempt), None),
            JobChange::Requeued(requeued) => (Some(requeued.attempt), None),
            JobChange::Finished(finished) => (finished.attempt, Some(finished.state)),
            _ => (None, None),
        };
        Self {
            position,
            seq: event.settles().unwrap_or(0),
            attempt,
            state,
        }
    }

    /// Of a `finished`. One that cannot be read is no success.
    pub(crate) fn ending(self) -> Ending {
        Ending {
            seq: self.seq,
            state: self.state.unwrap_or(FinalState::Failed),
        }
    }
}

/// Which message's job has ended under an id, and how.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ending {
    pub seq: Seq,
    pub state: FinalState,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finished_from_a_later_release_is_read_and_junk_is_no_success() {
        let later =
            br#"{"v": 2, "seq": 7, "state": "succeeded", "job": {"warm": true}, "usage": 1}"#;
        let event = StoredEvent::decode(3, later);
        assert_eq!(
            (event.position, event.seq, event.ending().state),
            (3, 7, FinalState::Succeeded)
        );
        assert_eq!(
            StoredEvent::decode(3, b"junk").ending().state,
            FinalState::Failed
        );
    }
}
