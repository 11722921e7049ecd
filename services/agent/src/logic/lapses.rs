//! Exclusive attempts that are not movable: frozen when their lease runs out, until they may go on.

use plimsoll_flow::Moment;
use plimsoll_wire::{AttemptId, Cause};

use super::{
    Agent, Signal, WorkerId,
    attempt::{Freeze, State},
};

impl Agent {
    /// The lease has run out, by the agent's clock or the warden's, under an attempt or a worker.
    pub(super) fn on_lapse(&mut self, now: Moment, tree: AttemptId) {
        let id = match WorkerId::of(tree) {
            Some(worker) => self.workers.on_lapse(worker),
            None => Some(tree),
        };
        let Some((id, attempt)) = id.and_then(|id| Some((id, self.running.get_mut(&id)?))) else {
            return;
        };
        match attempt.state {
            State::Frozen(_, Freeze::Lease) => {}
            State::Running | State::Frozen(..) if attempt.pinned => {
                attempt.enter(now, State::Frozen(now, Freeze::Lease));
                self.signal(id, Signal::Freeze);
                self.lease.ask_soon();
            }
            _ => self.stop(now, id, Cause::Lost),
        }
    }

    pub(super) fn lapsed(&self) -> Vec<AttemptId> {
        let lapsed = self.running.iter().filter(|(_, a)| a.has_lapsed());
        lapsed.map(|(id, _)| *id).collect()
    }

    /// The distributor has not replaced the attempt, and has given a lease that still holds.
    pub(super) fn resume(&mut self, now: Moment, id: AttemptId) {
        if let Some(attempt) = self.running.get_mut(&id).filter(|a| a.has_lapsed()) {
            attempt.enter(now, State::Running);
            self.signal(id, Signal::Resume);
        }
    }
}
