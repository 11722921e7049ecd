//! Reading every node's load from the monitor, one request at a time.

use std::{collections::BTreeMap, mem, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_protocol::{NodeName, StateChange};
use plimsoll_wire::{Epoch, Roster, RosterCursor, RosterRequest, WIRE_VERSION};

/// The monitor counts as running for this long after its last answer.
const MONITOR_MEMORY: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct RosterReader {
    cursor: RosterCursor,
    requests: u64,
    asking: bool,
    monitor: Option<(String, Moment)>,
}

impl RosterReader {
    /// `None` while a request is out.
    pub(super) fn ask(
        &mut self,
        epoch: Epoch,
        restricted: impl FnOnce() -> BTreeMap<NodeName, StateChange>,
    ) -> Option<RosterRequest> {
        if mem::replace(&mut self.asking, true) {
            return None;
        }
        self.requests += 1;
        Some(RosterRequest {
            v: WIRE_VERSION,
            since: self.cursor,
            stamp: (epoch, self.requests),
            restricted: restricted(),
        })
    }

    pub(super) fn answered(&mut self, now: Moment, roster: Option<&Roster>) {
        self.asking = false;
        if let Some(roster) = roster {
            self.monitor = Some((roster.monitor.clone(), now));
            self.cursor = roster.cursor;
        }
    }

    pub(super) fn monitor(&self, now: Moment) -> Option<&str> {
        let (name, at) = self.monitor.as_ref()?;
        (now.since(*at) < MONITOR_MEMORY).then_some(name)
    }
}
