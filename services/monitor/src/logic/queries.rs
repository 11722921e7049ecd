//! Current load on request: the list of nodes for users, and the roster for the distributor.

use std::{collections::BTreeMap, ops::Bound};

use plimsoll_protocol::{
    NodeName, NodeState, Size,
    api::{self, Capacity, Nodes},
};
use plimsoll_wire::{Member, Roster, RosterCursor, RosterRequest, WIRE_VERSION};

use super::{
    Monitor,
    node::{Node, joined},
};

/// Half of NATS's default `max_payload`.
pub(super) const PAGE_BYTES: usize = 512 << 10;

/// Nodes in the order of their latest change, so that a page costs only what is on it.
#[derive(Debug, Default)]
pub(super) struct Changes {
    latest: u64,
    order: BTreeMap<u64, NodeName>,
    places: BTreeMap<NodeName, u64>,
}

impl Changes {
    pub(super) fn note(&mut self, name: &NodeName) {
        self.latest += 1;
        if let Some(old) = self.places.insert(name.clone(), self.latest) {
            self.order.remove(&old);
        }
        self.order.insert(self.latest, name.clone());
    }

    pub(super) fn forget(&mut self, name: &NodeName) {
        if let Some(old) = self.places.remove(name) {
            self.order.remove(&old);
        }
    }
}

impl Monitor {
    /// A node that is known from stored events alone joins the roster once it is heard, since only
    /// a heartbeat has its whole offer. Poll afterwards: the request may call for events.
    pub fn roster(&mut self, request: RosterRequest) -> Roster {
        if self.restricted.is_none() || request.stamp > self.restricted_stamp {
            self.restricted_stamp = request.stamp;
            if self.restricted.as_ref() != Some(&request.restricted) {
                self.restricted = Some(request.restricted);
                self.unsettled.extend(self.nodes.keys().cloned());
            }
        }
        let epoch = self.epoch;
        let since = Some(request.since).filter(|cursor| cursor.epoch == epoch);
        let change = since.map_or(0, |cursor| cursor.change);
        let mut page = Roster {
            v: WIRE_VERSION,
            monitor: self.name.clone(),
            members: Vec::new(),
            cursor: RosterCursor { epoch, change },
            more: false,
        };
        let mut bytes = 0;
        let unseen = (Bound::Excluded(change), Bound::Unbounded);
        for (change, name) in self.changes.order.range(unseen) {
            if let Some(member) = self.nodes.get(name).and_then(|node| member(name, node)) {
                bytes += largest_json(&member);
                if bytes > self.page_bytes && !page.members.is_empty() {
                    page.more = true;
                    break;
                }
                page.members.push(member);
            }
            page.cursor.change = *change;
        }
        page
    }

    /// The reply of `api.nodes`.
    pub fn nodes(&self, all: bool) -> Nodes {
        let shown = |node: &Node| node.record.present.is_some() || (all && node.record.seq > 0);
        let nodes = self.nodes.iter().filter(|(_, node)| shown(node));
        Nodes::new(nodes.map(|(name, node)| describe(name, node)).collect())
    }
}

fn member(name: &NodeName, node: &Node) -> Option<Member> {
    let (agent, offer) = node.listed()?;
    let mut load = agent.load.clone();
    // These are only for people.
    load.iter_mut().for_each(|load| load.gpus.clear());
    Some(Member {
        node: name.clone(),
        incarnation: agent.incarnation.clone(),
        event_seq: node.record.seq,
        offer: offer.clone(),
        overloaded: node.record.overloaded.clone(),
        load,
    })
}

/// An upper bound: every number at its longest, and every character escaped.
fn largest_json(member: &Member) -> usize {
    let labels = member.offer.labels.iter();
    let labels: usize = labels.map(|(k, v)| 6 * (k.len() + v.len() + 1)).sum();
    // A resource is named in the offer and in the load.
    let (resources, reserved) = (member.offer.resources.keys(), &member.offer.reserved);
    let names = resources.clone().chain(resources).chain(reserved);
    let names: usize = names.map(|name| 6 * name.len() + 16).sum();
    let attempts = member
        .load
        .as_ref()
        .map(|l| 280 * l.usage.len() + 34 * l.attempts.len());
    2000 + labels + names + attempts.unwrap_or(0)
}

fn describe(name: &NodeName, node: &Node) -> api::Node {
    let (record, listed) = (&node.record, node.listed());
    let load = listed.and_then(|(agent, _)| agent.load.as_ref());
    let gauge = load.map(|load| &load.gauge);
    let state = match record.restriction {
        _ if record.present.is_none() => NodeState::Left,
        Some(restriction) => restriction,
        None if !record.overloaded.is_empty() => NodeState::Overloaded,
        None if gauge.is_some_and(|gauge| gauge.paused.is_some()) => NodeState::Paused,
        None => NodeState::Ready,
    };
    let mut row = api::Node::new(name.clone(), state);
    let offered = listed.map(|(_, offer)| joined(offer));
    if let Some(offered) = offered.or_else(|| record.joined.clone()) {
        row.cpus.total = offered.cpus;
        row.memory.total = offered.memory;
        row.disk.total = offered.disk;
        row.version = offered.version;
        row.labels = offered.labels;
        row.reserved = offered.reserved;
        for (name, total) in offered.resources {
            let taken = load.and_then(|load| load.taken.get(&name).copied());
            (row.resources).insert(name, Capacity::new(total, taken.unwrap_or(0)));
        }
    }
    let marks = listed.map(|(_, offer)| offer.watermarks);
    row.watermarks = marks.map(|at| api::Watermarks::new(at.mark, at.pause, at.overload));
    row.workers = load.and_then(|load| load.workers.clone());
    row.gpus = load.map(|load| load.gpus.clone()).unwrap_or_default();
    if let Some(gauge) = gauge {
        let (total, used) = (gauge.total, gauge.used);
        row.jobs = gauge.running.into();
        row.cpus = Capacity::new(total.cpus, (used.cpus * 1000.0).round() / 1000.0);
        row.memory = Capacity::new(Size(total.memory), Size(used.memory));
        row.disk = Capacity::new(Size(total.disk), Size(used.disk));
    }
    row
}
