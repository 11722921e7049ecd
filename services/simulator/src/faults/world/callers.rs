//! The users who make calls. Like the client crate, each asks again if no leader knows its call.

use std::{sync::Arc, time::Duration};

use plimsoll_protocol::JobSpec;

use super::{Happening, World};
use crate::faults::{
    line::Direction,
    message::{Call, Message, Part, Role},
};

/// As in the client.
const CHECK_EVERY: Duration = Duration::from_secs(1);

impl World<'_> {
    pub(super) fn call(&mut self, job: JobSpec) {
        self.tally.calls += 1;
        let call = Arc::new(Call {
            number: self.tally.calls,
            asked: self.now,
            job,
        });
        self.callers.insert(call.number);
        self.ask(call, Message::Call);
    }

    pub(super) fn ask(&mut self, call: Arc<Call>, message: fn(Arc<Call>) -> Message) {
        if self.callers.contains(&call.number) {
            self.broadcast(Role::Distributor, self.now, message(call.clone()));
            (self.agenda).push(self.now + CHECK_EVERY, Happening::CheckCall(call));
        }
    }

    pub(super) fn answer_caller(&mut self, from: Part, number: u64) {
        if self.cross(from, self.now, Direction::Out).is_some() {
            self.callers.remove(&number);
        }
    }
}
