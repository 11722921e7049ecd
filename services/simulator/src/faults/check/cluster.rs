//! The rules on leaders and on node events.

use std::{collections::BTreeMap, mem, time::Duration};

use plimsoll_protocol::{Incarnation, NodeChange, NodeEvent, NodeState, Resource};
use plimsoll_wire::{AttemptId, Resources, Session};

use super::{
    Checker, LOCAL, NODE_EVENTS, ONE_LEADER, Verdict, limits::Gpus, require, workers::Processes,
};
use crate::faults::{
    message::{Part, Role, node_index},
    plan::{Fault, NodeSetup},
};

#[derive(Debug, Clone, Copy)]
pub(super) struct Leader {
    part: Part,
    epoch: u64,
    until: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Node {
    pub capacity: Resources,
    /// The latest that each incarnation has heard of.
    pub sessions: BTreeMap<Incarnation, Session>,
    /// It fails at once jobs that other nodes can run.
    pub broken: bool,
    pub processes: Processes,
    pub gpus: Gpus,
    /// The last job that each worker was given.
    pub given: BTreeMap<AttemptId, AttemptId>,
    struck: bool,
    /// As the stream has it.
    present: Option<Incarnation>,
    overloaded: Vec<Resource>,
    /// The overloads that ended with a `left`.
    cut_short: Vec<Resource>,
}

impl Node {
    pub(super) fn new(setup: &NodeSetup) -> Self {
        Self {
            capacity: setup.offer.capacity,
            broken: setup.broken,
            ..Self::default()
        }
    }
}

impl Checker {
    pub(in crate::faults) fn struck(&mut self, Part(role, index): Part, fault: Fault) {
        match (role, fault) {
            (_, Fault::WallClockStep | Fault::Crowd(_)) => {}
            (Role::Agent, _) => self.nodes[index].struck = true,
            (Role::Monitor, Fault::Noise(_)) => self.monitor_misled = true,
            _ => {}
        }
    }

    /// Whether anyone has had reason to think that a node lost its jobs.
    pub(super) fn is_suspect(&self, node: usize) -> bool {
        self.nodes[node].struck || self.monitor_misled
    }

    pub(in crate::faults) fn leader(&self, role: Role) -> Option<Part> {
        self.leaders[role as usize].map(|leader| leader.part)
    }

    pub(in crate::faults) fn aged_out(&mut self) {
        self.aged_out = true;
    }

    pub(in crate::faults) fn leads(
        &mut self,
        now: Duration,
        part: Part,
        epoch: u64,
        until: Duration,
    ) -> Verdict {
        if until <= now {
            return Ok(());
        }
        let last = self.leaders[part.0 as usize].replace(Leader { part, epoch, until });
        if let Some(last) = last.filter(|last| (last.part, last.epoch) != (part, epoch)) {
            require!(
                last.until <= now,
                ONE_LEADER,
                "{part} leads while {} may",
                last.part
            );
            require!(
                last.epoch < epoch,
                ONE_LEADER,
                "{part} has epoch {epoch}, after {}",
                last.epoch
            );
        }
        Ok(())
    }

    pub(super) fn resigns(&mut self, now: Duration, part: Part) {
        if let Some(leader) = self.leaders[part.0 as usize]
            .as_mut()
            .filter(|l| l.part == part)
        {
            leader.until = now;
        }
    }

    pub(super) fn node_changed(&mut self, epoch: u64, event: &NodeEvent) -> Verdict {
        let is_deposed = self.leaders[Role::Monitor as usize].is_some_and(|l| l.epoch > epoch);
        let (name, what) = (&event.node, event.event_type());
        let healthy = !self.is_suspect(node_index(name));
        let node = &mut self.nodes[node_index(name)];
        let current = node.present.as_ref() == Some(&event.incarnation);
        let in_order = match &event.change {
            NodeChange::Joined(_) => {
                node.cut_short.append(&mut node.overloaded);
                node.present.replace(event.incarnation.clone()).is_none()
            }
            NodeChange::Left(_) => {
                require!(
                    !healthy,
                    LOCAL,
                    "{name} is said to have left, and no fault touched it"
                );
                node.present.take_if(|_| current).is_some()
            }
            // A deposed monitor's last word may be about an incarnation that has left.
            _ if !current => true,
            NodeChange::Overloaded(pressure) => {
                node.overloaded.push(pressure.resource);
                node.overloaded
                    .iter()
                    .filter(|r| **r == pressure.resource)
                    .count()
                    == 1
            }
            NodeChange::Recovered(pressure) => {
                // Or about such an overload. NATS 2.10 cannot guard a write by another subject.
                let is_late = mem::take(&mut node.cut_short).contains(&pressure.resource);
                let ended = node.overloaded.extract_if(.., |r| *r == pressure.resource);
                ended.count() == 1 || is_late && is_deposed
            }
            NodeChange::Changed(change) if change.state == NodeState::Resting => {
                require!(
                    !healthy || node.broken,
                    LOCAL,
                    "{name} is rested, and nothing is wrong with it"
                );
                true
            }
            _ => true,
        };
        // A monitor that finds no trace of a node starts its story afresh.
        require!(
            in_order || self.aged_out,
            NODE_EVENTS,
            "`{what}` of {name} is out of turn"
        );
        Ok(())
    }
}
