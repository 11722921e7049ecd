//! What the end of the lease does to exclusive jobs, whether or not the agent is awake.

use std::time::Duration;

use plimsoll_flow::Moment;
use plimsoll_wire::AttemptId;

use super::Watch;
use crate::{
    logic::{Event, Signal},
    warden::Notice,
};

/// A freeze is repeated, since a process that has left its group may have forked during the last.
const REFREEZE: Duration = Duration::from_secs(1);

impl Watch {
    /// Returns the signals to send.
    pub(super) fn enforce_lease(&mut self, now: Moment) -> Vec<(AttemptId, Signal)> {
        let mut signals = Vec::new();
        for (id, job) in &mut self.jobs {
            let is_unleased = job.assignment.launch.exclusive && self.lease <= now;
            if !(is_unleased || job.lapsed.is_some()) || job.is_killed(now) {
                continue;
            }
            if !job.outlasts_lease() {
                signals.push((*id, Signal::Kill));
            } else if job.lapsed.is_none_or(|frozen| frozen + REFREEZE <= now) {
                if job.lapsed.replace(now).is_none() {
                    self.lines.push(&Notice::Event(Event::Lapsed(*id)));
                }
                signals.push((*id, Signal::Freeze));
            }
        }
        signals
    }

    /// Lets the next thaw through, unless the lease that it came with has run out too.
    pub(super) fn resume(&mut self, now: Moment, id: AttemptId) {
        match self.jobs.get_mut(&id) {
            Some(job) if now < self.lease => job.lapsed = None,
            Some(_) => self.lines.push(&Notice::Event(Event::Lapsed(id))),
            None => {}
        }
    }
}
