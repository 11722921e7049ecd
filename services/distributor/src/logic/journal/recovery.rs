//! Taking office: the order in which the stores are read.
//!
//! A replay cannot tell when it has caught up, unless there is a known last entry to wait for. So a
//! new leader writes the epoch key, and replays the bucket up to that write. A deposed leader's late
//! write can move a record past that point before it is read. So the new leader writes the key
//! again, and replays on until two of its writes have nothing between them.
//!
//! Nodes, drains and caps come before the jobs, whose attempts are judged by them.

use plimsoll_wire::Epoch;

use crate::logic::{Action, Actions, RecoveryInput, RecoveryStep};

#[derive(Debug)]
pub(super) struct Recovery {
    /// `None` once it is over.
    step: Option<RecoveryStep>,
    /// The revision of its last write of the epoch key.
    mark: Option<u64>,
    pub predecessor: Option<Epoch>,
}

impl Recovery {
    pub(super) fn begin(out: &mut Actions) -> Self {
        let step = RecoveryStep::WriteEpoch;
        out.push_back(Action::Recover(step));
        Self {
            step: Some(step),
            mark: None,
            predecessor: None,
        }
    }

    /// Once it is over, the revision up to which every entry has been replayed.
    pub(super) fn replayed(&self) -> Option<u64> {
        self.mark.filter(|_| self.step.is_none())
    }

    /// Returns whether the input belongs to the current step. One that does not is to be ignored.
    pub(super) fn accept(&mut self, input: &RecoveryInput, out: &mut Actions) -> bool {
        use {RecoveryInput as Input, RecoveryStep as Step};
        self.step = match (self.step, input) {
            (Some(Step::WriteEpoch), &Input::EpochWritten(revision)) => {
                Some(match self.mark.replace(revision) {
                    None => Step::ReplayNodeEvents,
                    Some(earlier) if earlier + 1 == revision => Step::ReadRoom,
                    Some(earlier) => Step::ReplayQueue { from: earlier + 1 },
                })
            }
            (Some(Step::ReplayNodeEvents), Input::CaughtUp) => Some(Step::ReplayState),
            (Some(Step::WriteEpoch), &Input::Predecessor(epoch)) if self.mark.is_none() => {
                self.predecessor = Some(epoch);
                return true;
            }
            (
                Some(Step::ReplayState),
                Input::Kind(_)
                | Input::Setting(_)
                | Input::Checkpoint(..)
                | Input::Shares(_)
                | Input::Usage(_),
            ) => return true,
            (Some(Step::ReplayState), Input::CaughtUp) => Some(Step::ReplayQueue { from: 1 }),
            (Some(Step::ReplayQueue { .. }), Input::Entry(entry)) => {
                if Some(entry.revision) < self.mark {
                    return true;
                }
                Some(Step::WriteEpoch)
            }
            (Some(Step::ReadRoom), Input::Room(_)) => None,
            _ => return false,
        };
        out.extend(self.step.map(Action::Recover));
        true
    }
}
