//! Reading every node's load from the monitor.

use std::{collections::BTreeSet, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_protocol::NodeName;
use plimsoll_wire::{AttemptId, Member, Roster, RosterCursor, RosterRequest, WIRE_VERSION};

use super::{Nodes, Phase, Sync};
use crate::logic::{Action, Distributor, Failed};

/// A load sample is older than the link's news, so only a lasting difference means anything.
const ODDITY_PATIENCE: Duration = Duration::from_secs(5);
/// `status` names the monitor for this long after its last answer.
const MONITOR_MEMORY: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Reader {
    cursor: RosterCursor,
    requests: u64,
    asking: bool,
    monitor: Option<(String, Moment)>,
}

impl Nodes {
    pub(in crate::logic) fn monitor(&self, now: Moment) -> Option<String> {
        let answered = self
            .roster
            .monitor
            .as_ref()
            .filter(|(_, at)| now.since(*at) < MONITOR_MEMORY);
        answered.map(|(name, _)| name.clone())
    }
}

impl Distributor {
    pub(in crate::logic) fn ask_roster(&mut self) {
        if self.nodes.roster.asking {
            return;
        }
        let restricted = self.nodes.restricted(self.now);
        let reader = &mut self.nodes.roster;
        reader.asking = true;
        reader.requests += 1;
        let (since, stamp) = (reader.cursor, (self.epoch, reader.requests));
        self.actions.push_back(Action::AskRoster(RosterRequest {
            v: WIRE_VERSION,
            since,
            stamp,
            restricted,
        }));
    }

    pub(in crate::logic) fn on_roster(&mut self, roster: Result<Roster, Failed>) {
        self.nodes.roster.asking = false;
        let Ok(Roster {
            monitor,
            members,
            cursor,
            more,
            ..
        }) = roster
        else {
            return;
        };
        self.nodes.roster.monitor = Some((monitor, self.now));
        self.nodes.roster.cursor = cursor;
        for member in members {
            self.on_member(member);
        }
        if more {
            self.ask_roster();
        }
    }

    fn on_member(&mut self, member: Member) {
        let Member {
            node: name,
            incarnation,
            event_seq,
            offer,
            overloaded,
            load,
        } = member;
        // Events decide who is present. The roster stands in for a `joined` that has aged out, or
        // that will not come again since it was this leader who gave the node up.
        let absent = !self.nodes.present.contains_key(&name);
        let standing = self.nodes.standing.entry(name.clone()).or_default();
        standing.unlisted = 0;
        if !standing.known || absent && standing.event_seq == event_seq {
            standing.event_seq = standing.event_seq.max(event_seq);
            self.join(&name, incarnation.clone(), offer.clone());
        }
        let Some(node) = self
            .nodes
            .changing(&name)
            .filter(|n| n.incarnation == incarnation)
        else {
            return;
        };
        node.offer = offer;
        if !std::mem::replace(&mut node.has_whole_offer, true) {
            node.full_until = Moment::ZERO;
        }
        if event_seq >= node.overload_seq {
            (node.overloaded, node.overload_seq) = (overloaded, event_seq);
        }
        let Some(load) = load else { return };
        if let Some(standing) = self.nodes.standing.get_mut(&name) {
            standing.capacity = load.gauge.total;
        }
        self.compare_books(&name, &load.attempts);
        self.on_figures(&name, load.gauge, Some(&load.usage));
    }

    /// Opens a new session if the node keeps listing an attempt that we have forgotten, or keeps
    /// leaving out one that we believe to run. The link should allow neither.
    fn compare_books(&mut self, name: &NodeName, held: &[AttemptId]) {
        let Some(node) = self
            .nodes
            .present
            .get_mut(name)
            .filter(|n| n.sync == Sync::Done)
        else {
            return;
        };
        let held: BTreeSet<AttemptId> = held.iter().copied().collect();
        let being_stored =
            |a: &AttemptId| self.jobs.get(a.job()).is_some_and(|job| job.awaits_store());
        let unknown = held
            .iter()
            .copied()
            .find(|a| !node.tenants.contains(*a) && !being_stored(a));
        let missing = node
            .tenants
            .iter()
            .find(|(a, t)| t.phase == Phase::Running && !held.contains(a));
        match (unknown.or(missing.map(|(attempt, _)| attempt)), node.oddity) {
            (Some(odd), Some((same, since))) if odd == same => {
                if self.now.since(since) >= ODDITY_PATIENCE {
                    node.oddity = None;
                    self.nodes.resync(name);
                }
            }
            (odd, _) => node.oddity = odd.map(|attempt| (attempt, self.now)),
        }
    }
}
