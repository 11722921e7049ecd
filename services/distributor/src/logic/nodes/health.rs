//! Whether a node should be given jobs: drains, rests, pauses and silence.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use plimsoll_flow::Moment;
use plimsoll_protocol::{NodeName, NodeState, StateChange};
use plimsoll_wire::{Cause, ClassId, Ended, StopReason};
use serde::{Deserialize, Serialize};

use super::{Node, Nodes, Phase, Sync, suspects::Finding};
use crate::logic::{Distributor, FORMAT, placement::Closed};

/// A pause lapses after this long unless a fresh gauge repeats it.
const PAUSE_LAPSE: Duration = Duration::from_secs(2);
/// A node that owes an acknowledgement for this long gets no more jobs until it answers.
const SILENCE: Duration = Duration::from_millis(750);
/// A failure within this many seconds is one "at once".
const QUICK: f64 = 2.0;
/// So many drop-outs within the time are flapping.
const FLAPS: usize = 4;
const FLAP_TIME: Duration = Duration::from_secs(60);
/// A rest doubles each time, up to the longest, and starts afresh after that long without one.
const FIRST_REST: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_secs(600);

/// An operator's wish that a node start nothing new, as it is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    v: u32,
    /// Requeue its jobs, where otherwise they would finish.
    now: bool,
}

impl Drain {
    pub fn new(now: bool) -> Self {
        Self { v: FORMAT, now }
    }
}

#[derive(Debug, Default)]
pub(in crate::logic) struct Health {
    pub(super) drain: Option<Drain>,
    rest: Option<Rest>,
    drop_outs: VecDeque<Moment>,
}

#[derive(Debug, Clone, Copy)]
struct Rest {
    until: Moment,
    length: Duration,
    reason: &'static str,
}

impl Health {
    pub(super) fn note_drop_out(&mut self, now: Moment) {
        self.drop_outs.push_back(now);
        if self.drop_outs.len() > FLAPS {
            self.drop_outs.pop_front();
        }
    }

    fn restriction(&self, now: Moment) -> Option<(NodeState, &'static str)> {
        let resting = self
            .rest
            .filter(|rest| now < rest.until)
            .map(|rest| (NodeState::Resting, rest.reason));
        self.drain
            .map(|_| (NodeState::Draining, "it was asked to drain"))
            .or(resting)
    }
}

impl Nodes {
    pub(super) fn is_draining(&self, name: &NodeName) -> bool {
        self.standing
            .get(name)
            .is_some_and(|standing| standing.health.drain.is_some())
    }

    pub(in crate::logic) fn restriction(&self, name: &NodeName, now: Moment) -> Option<NodeState> {
        self.standing
            .get(name)?
            .health
            .restriction(now)
            .map(|(state, _)| state)
    }

    pub(super) fn restricted(&self, now: Moment) -> BTreeMap<NodeName, StateChange> {
        let restricted = self.standing.iter().filter_map(|(name, standing)| {
            let (state, reason) = standing.health.restriction(now)?;
            Some((name.clone(), StateChange::new(state, reason.into())))
        });
        restricted.collect()
    }

    /// Why a node takes no job of any size now.
    pub(in crate::logic) fn closed(
        &self,
        name: &NodeName,
        node: &Node,
        now: Moment,
    ) -> Option<Closed> {
        let paused = node
            .gauge
            .paused
            .filter(|_| now.since(node.gauge_at) < PAUSE_LAPSE);
        let silent = node
            .silent_since
            .is_some_and(|since| now.since(since) > SILENCE + 4 * node.link.round_trip());
        if let Some(state) = self.restriction(name, now) {
            Some(Closed::Restricted(state))
        } else if node.gauge.leaving {
            Some(Closed::Restricted(NodeState::Draining))
        } else if let Some(resource) = node.overloaded.first().copied().or(paused) {
            Some(Closed::Short(resource))
        } else if node.sync != Sync::Done || silent {
            Some(Closed::Silent)
        } else {
            (now < node.full_until).then_some(Closed::Busy)
        }
    }
}

impl Distributor {
    pub(in crate::logic) fn on_drain(&mut self, name: NodeName, drain: Option<Drain>) {
        self.nodes
            .standing
            .entry(name.clone())
            .or_default()
            .health
            .drain = drain;
        self.restrict(&name);
    }

    fn restrict(&mut self, name: &NodeName) {
        self.nodes.changing(name);
        self.enforce_drain(name);
        if self.recovered {
            self.ask_roster();
        }
    }

    /// Takes back what a restricted node has not started, and with `--now` the rest too.
    pub(super) fn enforce_drain(&mut self, name: &NodeName) {
        let Some(node) = self.nodes.present.get(name) else {
            return;
        };
        let Some(health) = self
            .nodes
            .standing
            .get(name)
            .map(|standing| &standing.health)
        else {
            return;
        };
        if health.drain.is_some_and(|drain| drain.now) {
            let all = node
                .tenants
                .select(|attempt, t| !t.stopping && self.holder_of(attempt).is_some());
            self.stop_attempts(name, all, StopReason::Drain);
        } else if health.restriction(self.now).is_some() {
            for attempt in node.tenants.select(|_, tenant| tenant.phase == Phase::Sent) {
                self.nodes.recall(name, attempt);
            }
        }
    }

    /// Weighs the end of an attempt as evidence about its node.
    pub(in crate::logic) fn judge_node(&mut self, name: &NodeName, kind: &Arc<str>, ended: &Ended) {
        let at_once = match ended.cause {
            Cause::CannotStart(_) => true,
            Cause::Exited => ended.measured.wall_seconds < QUICK,
            _ => false,
        };
        if ended.succeeded() {
            self.nodes.suspects.succeeded(kind, name);
        } else if at_once {
            match self.nodes.suspects.failed(self.now, kind, name) {
                Finding::Nothing => {}
                Finding::Doubt => {
                    let better = self.runs_unsuspected(kind);
                    self.nodes.suspects.doubt(self.now, kind, name, better);
                }
                Finding::Blame => self.rest(name, "jobs that succeed elsewhere fail there at once"),
            }
        }
    }

    /// Whether a node gets no more jobs of a class now, because they have been failing there.
    pub(in crate::logic) fn holds_back(&self, lane: ClassId, name: &NodeName, node: &Node) -> bool {
        let kind = self.queue.key(lane).map(|key| &key.kind);
        let Some(until) = kind.and_then(|kind| self.nodes.suspects.held_until(kind, name)) else {
            return false;
        };
        // One at a time, until one has lasted.
        let trials = node
            .tenants
            .iter()
            .filter(|(_, tenant)| tenant.lane == Some(lane));
        match trials
            .map(|(_, tenant)| tenant.age(self.now))
            .reduce(f64::max)
        {
            Some(oldest) => oldest < QUICK,
            None => self.now < until,
        }
    }

    /// Whether a kind runs on some node where it has not been failing.
    fn runs_unsuspected(&self, kind: &str) -> bool {
        let of_kind = |lane| self.queue.key(lane).is_some_and(|key| *key.kind == *kind);
        self.nodes.present.iter().any(|(name, node)| {
            node.tenants.slots.keys().copied().any(of_kind)
                && !self.nodes.suspects.contains(kind, name)
        })
    }

    pub(super) fn rest_if_flapping(&mut self, name: &NodeName) {
        let Some(standing) = self.nodes.standing.get(name) else {
            return;
        };
        let recent = standing
            .health
            .drop_outs
            .iter()
            .filter(|at| self.now.since(**at) < FLAP_TIME);
        if recent.count() >= FLAPS {
            self.rest(name, "it keeps dropping out");
        }
    }

    fn rest(&mut self, name: &NodeName, reason: &'static str) {
        let now = self.now;
        // A poor node is better than none.
        let mut others = self.nodes.present.keys().filter(|other| *other != name);
        if !others.any(|other| self.nodes.restriction(other, now).is_none()) {
            return;
        }
        let health = &mut self.nodes.standing.entry(name.clone()).or_default().health;
        let length = match health.rest {
            Some(rest) if now < rest.until => return,
            Some(rest) if now.since(rest.until) < LONGEST_REST => {
                (2 * rest.length).min(LONGEST_REST)
            }
            _ => FIRST_REST,
        };
        health.rest = Some(Rest {
            until: now + length,
            length,
            reason,
        });
        self.restrict(name);
    }
}
