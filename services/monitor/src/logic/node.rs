//! One name: which incarnation owns it, and the next event that its record lacks.

use std::{collections::VecDeque, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_protocol::{
    Incarnation, Joined, LeaveReason, Left, NodeChange, NodeEvent, NodeName, NodeState, Resource,
    Size, StateChange, Timestamp,
};
use plimsoll_wire::{Heartbeat, Offer};

use super::{
    Write,
    agent::{Agent, Liveness},
    record::Record,
};

/// Dead incarnations whose late heartbeats are recognised.
const MAX_RETIRED: usize = 16;
/// If the owner is heard this long after a newcomer was, it is alive: that heartbeat was not just
/// late.
const PROOF_OF_LIFE: Duration = Duration::from_millis(750);
/// A newcomer that is silent for this long has given up.
const NEWCOMER_TIMEOUT: Duration = Duration::from_millis(1500);
const RETRY_WRITE_AFTER: Duration = Duration::from_secs(1);
/// A node may join or overload this often at once, and then once per [`FLAP_INTERVAL`], so that a
/// flapping one cannot push the others' events out of the stream.
const FLAP_BURST: u32 = 20;
const FLAP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Node {
    pub(super) record: Record,
    /// The incarnation that owns the name.
    pub(super) agent: Option<Agent>,
    /// Another that wants it.
    newcomer: Option<Agent>,
    /// Incarnations that are dead for certain, with their jobs.
    retired: VecDeque<(Incarnation, LeaveReason)>,
    /// The write in flight. It may land at any time, so no other is sent until the stream has moved
    /// on.
    writing: Option<Write>,
    /// When to write again, or to look again at an event that was rate-limited.
    due: Option<Moment>,
    /// When the whole of [`FLAP_BURST`] is available again.
    burst_refilled_at: Moment,
}

impl Node {
    /// Returns an incarnation that must be refused the name.
    pub(super) fn on_heartbeat(&mut self, now: Moment, beat: Heartbeat) -> Option<Incarnation> {
        let incarnation = beat.incarnation.clone();
        if let Some(old) = beat.replaces.clone().filter(|old| *old != incarnation) {
            self.retire(old, LeaveReason::Restarted);
        }
        if beat.goodbye {
            self.retire(incarnation.clone(), LeaveReason::Shutdown);
        }
        if self.retirement(&incarnation).is_some() {
            return None;
        }
        let is_owner = |agent: &Agent| agent.incarnation == incarnation;
        self.agent
            .take_if(|agent| !is_owner(agent) && !agent.is_live());
        let agent = self
            .agent
            .get_or_insert_with(|| Agent::unheard(now, incarnation.clone()));
        if is_owner(agent) {
            self.newcomer.take_if(|newcomer| is_owner(newcomer));
            agent.on_heartbeat(now, beat);
            return None;
        }

        self.newcomer
            .take_if(|n| now.since(n.last_heard) > NEWCOMER_TIMEOUT);
        let newcomer = self
            .newcomer
            .get_or_insert_with(|| Agent::unheard(now, incarnation.clone()));
        if newcomer.incarnation != incarnation {
            return None;
        }
        newcomer.on_heartbeat(now, beat);
        let taken = agent.last_heard.since(newcomer.first_heard) >= PROOF_OF_LIFE;
        self.newcomer.take_if(|_| taken).map(|n| n.incarnation)
    }

    /// The owner has been silent for too long. A newcomer gets the name.
    pub(super) fn time_out(&mut self, now: Moment) {
        let newcomer = self.newcomer.take();
        if let Some(newcomer) = newcomer.filter(|n| now.since(n.last_heard) <= NEWCOMER_TIMEOUT) {
            self.agent = Some(newcomer);
        } else if let Some(agent) = &mut self.agent {
            agent.liveness = Liveness::TimedOut;
            agent.load = None;
        }
    }

    pub(super) fn on_stored(&mut self, now: Moment, seq: u64, event: NodeEvent) {
        if let NodeChange::Left(left) = &event.change
            && left.jobs_stopped
        {
            self.retire(event.incarnation.clone(), left.reason);
        }
        self.record.apply(seq, event);
        (self.writing, self.due) = (None, None);
        if self
            .agent
            .as_ref()
            .is_none_or(|agent| agent.offer.is_none())
        {
            let present = self.record.present.clone();
            let present = present.filter(|incarnation| self.retirement(incarnation).is_none());
            self.agent = present.map(|incarnation| Agent::unheard(now, incarnation));
        }
    }

    pub(super) fn on_conflict(&mut self, write: &Write, last: u64) {
        if last != write.after && self.writing.take_if(|ours| ours == write).is_some() {
            self.record.subjects.insert(write.event.event_type(), last);
            self.due = None;
        }
    }

    pub(super) fn is_due(&self, now: Moment) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    pub(super) fn is_gone(&self) -> bool {
        self.record.present.is_none() && self.writing.is_none() && self.live().is_none()
    }

    /// Its agent and offer, if the record says that it is present and it has been heard.
    pub(super) fn listed(&self) -> Option<(&Agent, &Offer)> {
        let agent = self.agent.as_ref()?;
        let offer = agent.offer.as_ref()?;
        (self.record.present.as_ref() == Some(&agent.incarnation)).then_some((agent, offer))
    }

    /// `restriction` is `None` while nobody has said whether there is one.
    pub(super) fn next_write(
        &mut self,
        now: Moment,
        wall: Timestamp,
        name: &NodeName,
        restriction: Option<Option<&StateChange>>,
    ) -> Option<Write> {
        if self.writing.is_some() {
            if !self.is_due(now) {
                return None;
            }
        } else {
            self.due = None;
            let (incarnation, change) = self.next_change(restriction)?;
            if matches!(change, NodeChange::Joined(_) | NodeChange::Overloaded(_)) {
                if self.burst_refilled_at.since(now) >= FLAP_INTERVAL * FLAP_BURST {
                    self.due = Some(now);
                    return None;
                }
                self.burst_refilled_at = self.burst_refilled_at.max(now) + FLAP_INTERVAL;
            }
            let event = NodeEvent::new(wall, name.clone(), incarnation, change);
            let after = self
                .record
                .subjects
                .get(event.event_type())
                .copied()
                .unwrap_or(0);
            self.writing = Some(Write { event, after });
        }
        self.due = Some(now + RETRY_WRITE_AFTER);
        self.writing.clone()
    }

    fn next_change(
        &self,
        restriction: Option<Option<&StateChange>>,
    ) -> Option<(Incarnation, NodeChange)> {
        let Some(present) = &self.record.present else {
            let agent = self.live()?;
            let joined = joined(agent.offer.as_ref()?);
            return Some((agent.incarnation.clone(), NodeChange::Joined(joined)));
        };
        let left = |reason, jobs_stopped| NodeChange::Left(Left::new(reason, jobs_stopped));
        let change = match (self.retirement(present), self.live()) {
            (Some(reason), _) => left(reason, true),
            (None, None) => left(LeaveReason::Timeout, false),
            (None, Some(agent)) if agent.incarnation != *present => {
                left(LeaveReason::Restarted, false)
            }
            (None, Some(agent)) => {
                let overload = self.overload_change(agent);
                overload.or_else(|| self.restriction_change(restriction?))?
            }
        };
        Some((present.clone(), change))
    }

    fn overload_change(&self, agent: &Agent) -> Option<NodeChange> {
        let by_urgency = [Resource::Memory, Resource::Disk, Resource::Cpu];
        by_urgency.into_iter().find_map(|resource| {
            let overloaded = self.record.overloaded.contains(&resource);
            let pressure = agent.crossed(resource, overloaded)?;
            Some(match overloaded {
                true => NodeChange::Recovered(pressure),
                false => NodeChange::Overloaded(pressure),
            })
        })
    }

    fn restriction_change(&self, wanted: Option<&StateChange>) -> Option<NodeChange> {
        let recorded = self.record.restriction.unwrap_or(NodeState::Ready);
        if wanted.map_or(NodeState::Ready, |wanted| wanted.state) == recorded {
            return None;
        }
        let lifted = || StateChange::new(NodeState::Ready, format!("no longer {recorded}"));
        Some(NodeChange::Changed(wanted.cloned().unwrap_or_else(lifted)))
    }

    fn live(&self) -> Option<&Agent> {
        self.agent.as_ref().filter(|agent| agent.is_live())
    }

    fn retirement(&self, incarnation: &Incarnation) -> Option<LeaveReason> {
        let found = self.retired.iter().find(|(dead, _)| dead == incarnation);
        found.map(|(_, reason)| *reason)
    }

    fn retire(&mut self, incarnation: Incarnation, reason: LeaveReason) {
        if self.retirement(&incarnation).is_some() {
            return;
        }
        self.agent.take_if(|agent| agent.incarnation == incarnation);
        self.newcomer
            .take_if(|agent| agent.incarnation == incarnation);
        self.retired.truncate(MAX_RETIRED - 1);
        self.retired.push_front((incarnation, reason));
    }
}

pub(super) fn joined(offer: &Offer) -> Joined {
    let capacity = offer.capacity;
    let (memory, disk) = (Size(capacity.memory), Size(capacity.disk));
    let (labels, version) = (offer.labels.clone(), offer.version.clone());
    let mut joined = Joined::new(capacity.cpus, memory, disk, labels, version);
    joined.resources = offer.resources.clone();
    (joined.reserved, joined.logins_only) = (offer.reserved.clone(), offer.logins_only);
    joined
}
