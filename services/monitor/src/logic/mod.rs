//! The monitor's decisions.
//!
//! Each node has a *record*, which is what its stored events say, and an *agent*, which is what is
//! heard from it. Where the two differ, the monitor writes the one event that brings the record
//! closer, by compare-and-set on that event's subject, until it reads an event of that node back.
//! So a crash, a lost acknowledgement or a deposed monitor can repeat nothing.
//!
//! A driver first hands over the whole stream as [`Input::Stored`], and goes on doing so. It calls
//! [`Monitor::poll`], [`Monitor::roster`] and [`Monitor::nodes`] only while its lease is valid.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod agent;
mod node;
mod queries;
mod record;
mod silence;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use plimsoll_flow::Moment;
use plimsoll_protocol::{Incarnation, NodeEvent, NodeName, StateChange, Timestamp};
use plimsoll_wire::{Epoch, Heartbeat, Load, NameTaken, WIRE_VERSION};

use self::{node::Node, queries::Changes};

/// Five heartbeats.
pub const NODE_TIMEOUT: Duration = Duration::from_millis(2500);
/// Names tracked at once. A further one is ignored until others have left.
pub const MAX_NODES: usize = 10_000;
/// Nodes that are still listed after they left. Beyond it the earliest to leave are forgotten.
const MAX_LEFT: usize = 1000;
/// The time between probes, which is also how late a `left` may be.
const PROBE_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, PartialEq)]
pub enum Input {
    Heartbeat(NodeName, Heartbeat),
    Load(NodeName, Load),
    /// The next message of the node-event stream, whoever wrote it; `None` if it is no event.
    Stored {
        seq: u64,
        event: Option<NodeEvent>,
    },
    /// A write was refused, and this is its subject's last sequence, or 0.
    Conflict {
        write: Write,
        last: u64,
    },
    /// A probe is back, and the heartbeats that arrived before it have been handled.
    Echo(Moment),
    Reconnected,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// May be lost or fail without a word: it is asked for again.
    Store(Write),
    Refuse(NodeName, NameTaken),
    /// Send this to ourselves through NATS. Silence counts only up to the last probe that came
    /// back, so a monitor that is cut off, suspended or behind times out no node.
    Probe(Moment),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Write {
    pub event: NodeEvent,
    /// Store it only if this is the last sequence on the event's subject; 0 stands for none.
    pub after: u64,
}

#[derive(Debug)]
pub struct Monitor {
    name: String,
    epoch: Epoch,
    node_timeout: Duration,
    nodes: BTreeMap<NodeName, Node>,
    read_up_to: u64,
    /// Nodes that may have an event to write.
    unsettled: BTreeSet<NodeName>,
    refusals: BTreeMap<NodeName, Incarnation>,
    next_probe: Moment,
    last_echo: Option<Moment>,
    changes: Changes,
    /// A page of the roster is about this large at most, or else has a single member.
    pub(crate) page_bytes: usize,
    /// Unknown until a distributor has asked for the roster.
    restricted: Option<BTreeMap<NodeName, StateChange>>,
    restricted_stamp: (Epoch, u64),
}

impl Monitor {
    pub fn new(name: String, epoch: Epoch, node_timeout: Duration) -> Self {
        Self {
            name,
            epoch,
            node_timeout,
            nodes: BTreeMap::new(),
            read_up_to: 0,
            unsettled: BTreeSet::new(),
            refusals: BTreeMap::new(),
            next_probe: Moment::ZERO,
            last_echo: None,
            changes: Changes::default(),
            page_bytes: queries::PAGE_BYTES,
            restricted: None,
            restricted_stamp: Default::default(),
        }
    }

    /// The sequence of the last [`Input::Stored`].
    pub fn read_up_to(&self) -> u64 {
        self.read_up_to
    }

    pub fn next_timeout(&self) -> Moment {
        self.next_probe
    }

    pub fn handle(&mut self, now: Moment, input: Input) {
        match input {
            Input::Heartbeat(name, beat) => self.on_heartbeat(now, name, beat),
            Input::Load(name, load) => {
                let agent = self.nodes.get_mut(&name).and_then(|n| n.agent.as_mut());
                if agent.is_some_and(|agent| agent.on_load(now, load)) {
                    self.touch(name);
                }
            }
            Input::Stored { seq, event } if seq > self.read_up_to => {
                self.read_up_to = seq;
                if let Some(event) = event {
                    let name = event.node.clone();
                    let node = self.nodes.entry(name.clone()).or_default();
                    node.on_stored(now, seq, event);
                    self.touch(name);
                }
            }
            // A later sequence is on its way as `Stored`. An earlier one means that the subject's
            // last event has aged out, or belongs to a node that was forgotten.
            Input::Conflict { write, last } if last <= self.read_up_to => {
                if let Some(node) = self.nodes.get_mut(&write.event.node) {
                    node.on_conflict(&write, last);
                    self.unsettled.insert(write.event.node);
                }
            }
            Input::Echo(sent) if sent <= now => {
                self.judge_silence(now, sent);
                self.forget_left();
                let waiting = self.nodes.iter().filter(|(_, node)| node.is_due(now));
                self.unsettled.extend(waiting.map(|(name, _)| name.clone()));
            }
            Input::Reconnected => self.grant_grace(now),
            Input::Stored { .. } | Input::Conflict { .. } | Input::Echo(_) => {}
        }
    }

    /// The next thing to do. `wall` is the time for new events.
    pub fn poll(&mut self, now: Moment, wall: Timestamp) -> Option<Action> {
        if now >= self.next_probe {
            self.next_probe = now + PROBE_EVERY;
            return Some(Action::Probe(now));
        }
        if let Some((name, incarnation)) = self.refusals.pop_first() {
            let v = WIRE_VERSION;
            return Some(Action::Refuse(name, NameTaken { v, incarnation }));
        }
        while let Some(name) = self.unsettled.pop_first() {
            let restriction = self.restricted.as_ref().map(|all| all.get(&name));
            if let Some(node) = self.nodes.get_mut(&name)
                && let Some(write) = node.next_write(now, wall, &name, restriction)
            {
                return Some(Action::Store(write));
            }
        }
        None
    }

    fn on_heartbeat(&mut self, now: Moment, name: NodeName, beat: Heartbeat) {
        if self.nodes.len() >= MAX_NODES && !self.nodes.contains_key(&name) {
            return;
        }
        let node = self.nodes.entry(name.clone()).or_default();
        let was_listed = node.listed().is_some();
        if let Some(refused) = node.on_heartbeat(now, beat) {
            self.refusals.insert(name.clone(), refused);
        }
        if !was_listed {
            self.changes.note(&name);
        }
        self.unsettled.insert(name);
    }

    fn touch(&mut self, name: NodeName) {
        self.changes.note(&name);
        self.unsettled.insert(name);
    }

    fn forget_left(&mut self) {
        let left = self.nodes.iter().filter(|(_, node)| node.is_gone());
        let excess = left.clone().count().saturating_sub(MAX_LEFT);
        if excess == 0 {
            return;
        }
        let mut left: Vec<_> = left.map(|(name, n)| (n.record.seq, name.clone())).collect();
        left.sort();
        for (_, name) in &left[..excess] {
            self.nodes.remove(name);
            self.changes.forget(name);
        }
    }
}
