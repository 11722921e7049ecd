//! A node as its stored events leave it.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_protocol::{Incarnation, Joined, NodeChange, NodeEvent, NodeState, Resource};

#[derive(Debug, Default)]
pub(super) struct Record {
    pub(super) present: Option<Incarnation>,
    /// Kept after the node leaves, for listing it.
    pub(super) joined: Option<Joined>,
    pub(super) overloaded: BTreeSet<Resource>,
    /// Whether the node is draining or backed off. A `joined` clears it.
    pub(super) restriction: Option<NodeState>,
    /// Of the latest event.
    pub(super) seq: u64,
    /// The last sequence on the subject of each type of event.
    pub(super) subjects: BTreeMap<&'static str, u64>,
}

impl Record {
    pub(super) fn apply(&mut self, seq: u64, event: NodeEvent) {
        self.subjects.insert(event.event_type(), seq);
        // If the first event is no `joined`, that has aged out of the stream.
        if self.seq == 0 || matches!(event.change, NodeChange::Joined(_)) {
            self.reset(Some(event.incarnation.clone()));
        }
        self.seq = seq;
        if self.present.as_ref() != Some(&event.incarnation) {
            // A deposed monitor's last event, about an incarnation that has since left.
            return;
        }
        match event.change {
            NodeChange::Joined(joined) => self.joined = Some(joined),
            NodeChange::Left(_) => self.reset(None),
            NodeChange::Overloaded(pressure) => {
                self.overloaded.insert(pressure.resource);
            }
            NodeChange::Recovered(pressure) => {
                self.overloaded.remove(&pressure.resource);
            }
            NodeChange::Changed(change) => {
                self.restriction = Some(change.state).filter(|state| *state != NodeState::Ready);
            }
            _ => {}
        }
    }

    fn reset(&mut self, present: Option<Incarnation>) {
        self.present = present;
        self.overloaded.clear();
        self.restriction = None;
    }
}
