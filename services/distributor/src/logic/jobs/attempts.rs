//! Which attempt is a job's current one: assigning it, taking it back, losing it, reinstating it.

use std::sync::Arc;

use plimsoll_protocol::{Attempt, JobChange, NodeName, RequeueReason, Requeued};
use plimsoll_wire::{AttemptId, InventoryItem, Order, Seq, Session, StopReason};

use crate::logic::{
    Distributor,
    nodes::{Phase, reservation},
    store::{Effect, Holder},
};

impl Distributor {
    /// The holder of a job, if `attempt` is its current one.
    pub(in crate::logic) fn holder_of(&self, attempt: AttemptId) -> Option<&Holder> {
        self.jobs
            .open(attempt.job())?
            .holder
            .as_ref()
            .filter(|h| h.attempt == attempt)
    }

    /// Turns the room that placement reserved into an assignment.
    pub(super) fn assign(&mut self, seq: Seq, name: &NodeName, session: Session) {
        let lane = self.jobs.get(seq).and_then(|job| job.lane);
        let open = self.jobs.open_mut(seq).filter(|open| open.holder.is_none());
        let node = self.nodes.in_session(name, session);
        let reserved = node.filter(|node| node.tenants.contains(reservation(seq)));
        let (Some(open), Some(lane)) = (open, lane) else {
            self.nodes.remove_tenant(name, reservation(seq));
            return;
        };
        let Some(node) = reserved else {
            return self.queue.push(lane, seq);
        };
        open.assignments += 1;
        open.attempts += 1;
        let attempt = AttemptId(seq, open.assignments);
        let incarnation = node.incarnation.clone();
        open.holder = Some(Holder {
            node: name.clone(),
            incarnation,
            attempt,
            number: open.attempts,
        });
        node.tenants.rename(reservation(seq), attempt, lane);
        // Loading may have put it back in the queue.
        self.queue.remove(lane, seq);
        self.counters.placements += 1;
        self.save(seq);
        self.once_durable(seq, Effect::Start(name.clone(), session, attempt));
    }

    pub(in crate::logic) fn on_started(&mut self, attempt: AttemptId, check: bool) {
        if let Some(holder) = self.holder_of(attempt) {
            let started = Attempt::new(holder.node.clone(), holder.number);
            self.announce(attempt.job(), JobChange::Started(started), check);
        }
    }

    /// Queues a job again whose attempt never started. That costs it nothing.
    pub(in crate::logic) fn take_back(&mut self, attempt: AttemptId) {
        if self.holder_of(attempt).is_some() {
            self.refund_attempt(attempt.job());
            self.requeue(attempt.job(), None);
        }
    }

    pub(super) fn refund_attempt(&mut self, seq: Seq) {
        let Some(open) = self.jobs.open_mut(seq) else {
            return;
        };
        if open
            .holder
            .as_ref()
            .is_some_and(|holder| holder.number == open.attempts)
        {
            open.attempts = open.attempts.saturating_sub(1);
        }
    }

    /// Ends the current attempt, and lets the job wait in its old place. A halted job ends here.
    pub(super) fn requeue(&mut self, seq: Seq, reason: Option<RequeueReason>) {
        let Some(open) = self.jobs.open_mut(seq) else {
            return;
        };
        if let Some(halt) = open.halt {
            return self.finish_halted(seq, halt, None);
        }
        let requeued = open
            .holder
            .take()
            .zip(reason)
            .map(|(h, why)| Requeued::new(h.node, h.number, why));
        if requeued.is_some() {
            Arc::make_mut(&mut open.tally)
                .last_requeue
                .clone_from(&requeued);
        }
        // What it went through may have changed its class.
        let open = open.clone();
        let before = self.jobs.untrack(seq);
        self.track(seq, &open);
        if let Some(lane) = before {
            self.queue.leave(lane, seq);
        }
        self.enqueue(seq);
        self.save(seq);
        if let Some(requeued) = requeued {
            self.announce(seq, JobChange::Requeued(requeued), false);
        }
    }

    /// The current attempt ended with its node, or with its lease.
    pub(in crate::logic) fn lose(&mut self, attempt: AttemptId, shutdown: bool) {
        let seq = attempt.job();
        if self.holder_of(attempt).is_none() {
            return;
        }
        if shutdown {
            return self.requeue(seq, Some(RequeueReason::Shutdown));
        }
        let Some(open) = self.jobs.open_mut(seq) else {
            return;
        };
        let tally = Arc::make_mut(&mut open.tally);
        tally.losses = tally.losses.saturating_add(1);
        if open.tally.losses > open.job.losses_allowed() && open.halt.is_none() {
            self.finish_lost(seq);
        } else {
            self.requeue(seq, Some(RequeueReason::NodeLeft));
        }
    }

    /// Decides about an attempt that a node's inventory lists.
    pub(super) fn on_held(&mut self, name: &NodeName, session: Session, held: &InventoryItem) {
        let (attempt, seq) = (held.attempt, held.attempt.job());
        let Some(node) = self.nodes.in_session(name, session) else {
            return;
        };
        let incarnation = node.incarnation.clone();
        let Some(tenant) = node.tenants.get(attempt) else {
            return;
        };
        let news = held.started && tenant.adopted;
        let ours = |h: &Holder| h.node == *name && h.incarnation == incarnation;

        if !self.holder_of(attempt).is_some_and(ours) {
            // An earlier assignment has run longer than its replacement, and so is worth more.
            let worth_more = self.jobs.open(seq).is_some_and(|open| {
                let earlier = open.holder.as_ref().is_none_or(|h| attempt < h.attempt);
                earlier && open.halt.is_none() && !open.job.is_exclusive()
            });
            if held.ending || !held.started || !worth_more {
                let stop = Order::Stop(attempt, StopReason::Superseded);
                return self.once_durable(seq, Effect::Order(name.clone(), session, stop));
            }
            self.reinstate(Holder {
                node: name.clone(),
                incarnation,
                attempt,
                number: held.number,
            });
        }
        let lane = self.jobs.get(seq).and_then(|job| job.lane);
        self.nodes.confirm_tenant(name, attempt, lane);
        if news {
            self.on_started(attempt, true);
        }
        if let Some(halt) = self.jobs.open(seq).and_then(|open| open.halt) {
            self.stop_halted(seq, halt);
        }
    }

    fn reinstate(&mut self, holder: Holder) {
        let seq = holder.attempt.job();
        self.save(seq);
        if self
            .supersede(seq)
            .is_some_and(|phase| !phase.has_started())
        {
            self.refund_attempt(seq);
        }
        if let Some(lane) = self.jobs.get(seq).and_then(|job| job.lane) {
            self.queue.remove(lane, seq);
        }
        let Some(open) = self.jobs.open_mut(seq) else {
            return;
        };
        let tally = Arc::make_mut(&mut open.tally);
        tally.losses = tally.losses.saturating_sub(1);
        open.attempts = open.attempts.max(holder.number);
        open.holder = Some(holder);
    }

    /// Has the current attempt stopped, if it is still on its node, once the job's change is durable.
    pub(super) fn supersede(&mut self, seq: Seq) -> Option<Phase> {
        let holder = self.jobs.open(seq)?.holder.clone()?;
        self.nodes.orphans.remove(&holder.attempt);
        let (session, phase) = self.nodes.disown_tenant(&holder.node, holder.attempt)?;
        let stop = Order::Stop(holder.attempt, StopReason::Superseded);
        self.once_durable(seq, Effect::Order(holder.node, session, stop));
        Some(phase)
    }
}
