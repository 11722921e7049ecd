//! Every unfinished job, and what happens to one between its submission and its outcome.

mod attempts;
mod caps;
mod gates;
mod halting;
mod intake;
mod outcome;
mod table;

use std::{sync::Arc, time::Duration};

use plimsoll_protocol::{JobChange, JobEvent, NodeName};
use plimsoll_wire::{Ended, InventoryItem, Seq, Session};

use super::{
    Distributor, Ticket,
    placement::ClassKey,
    store::{Effect, Halt, Open, Record},
};
pub(super) use caps::Caps;
pub(super) use gates::Gates;
pub(super) use table::{Body, Job, Jobs};

/// Something to do to a job. It waits if the job's record has to be fetched first.
#[derive(Debug)]
pub(super) enum Wish {
    /// Give it the room that has been reserved for it.
    Assign(NodeName, Session),
    Halt(Halt, Option<Ticket>),
    /// No node is left on which it could run.
    GiveUp,
    /// A job that it waited for did not succeed.
    Fail(Arc<str>),
    /// Write it again as it is, which moves it out of a purge's way.
    Rewrite,
    /// An inventory lists one of its attempts.
    Held(NodeName, Session, InventoryItem),
    Ended(NodeName, Session, Arc<Ended>),
}

impl Distributor {
    pub(super) fn wish(&mut self, seq: Seq, wish: Wish) {
        if !self.caps.is_empty()
            && let Wish::Assign(..) | Wish::Held(..) = wish
            && let Some(key) = self.jobs.get(seq).and_then(|job| self.queue.key(job.lane?))
        {
            self.count_placed(seq, &key.kind.clone());
        }
        match self.jobs.get_mut(seq).map(|job| &mut job.body) {
            Some(Body::Loading(wishes)) => return wishes.push(wish),
            Some(body @ Body::Stored) => {
                *body = Body::Loading(Box::new(vec![wish]));
                return self.fetch(seq);
            }
            // Its node keeps it, for a release that can read its record.
            Some(Body::Unreadable) if matches!(wish, Wish::Held(..) | Wish::Ended(..)) => return,
            _ => {}
        }
        match wish {
            Wish::Assign(node, session) => self.assign(seq, &node, session),
            Wish::Halt(halt, ticket) => self.halt(seq, halt, ticket),
            Wish::GiveUp => self.give_up(seq),
            Wish::Fail(why) => self.fail_dependant(seq, &why),
            // A settled job is about to go, and must not have a write in flight when it does.
            Wish::Rewrite if self.jobs.open(seq).is_some() => self.save(seq),
            Wish::Rewrite => {}
            Wish::Held(node, session, held) => self.on_held(&node, session, &held),
            Wish::Ended(node, session, ended) => self.on_ended(&node, session, &ended),
        }
    }

    /// Enters a job that is new to the table in what must know of it even before it is loaded.
    pub(super) fn enrol(&mut self, seq: Seq, record: &Record) {
        self.join_batch(seq, record);
        if let Some(open) = record.open().filter(|open| open.holder.is_some()) {
            self.count_placed(seq, &open.kind);
        }
    }

    /// Enters an open job in the indexes that hold it whether or not its body is in memory.
    pub(super) fn track(&mut self, seq: Seq, open: &Open) {
        let lane = self.queue.join(ClassKey::of(open));
        let left = |limit: Duration| (open.submitted + limit).since(self.wall());
        let deadline = open.job.deadline.map(|limit| self.now + left(limit.0));
        self.jobs.track(seq, lane, open.bytes, deadline);
        self.gate(seq, lane, open);
    }

    pub(super) fn untrack(&mut self, seq: Seq) {
        if let Some(lane) = self.jobs.untrack(seq) {
            self.queue.leave(lane, seq);
        }
    }

    pub(super) fn enqueue(&mut self, seq: Seq) {
        if let Some(lane) = self.jobs.get(seq).and_then(|job| job.lane)
            && !self.gates.holds(seq)
        {
            self.queue.push(lane, seq);
        }
    }

    /// Removes a job from memory, and carries out what waited for its outcome to be stored.
    pub(super) fn drop_job(&mut self, seq: Seq) {
        self.untrack(seq);
        let Some(job) = self.jobs.get(seq) else {
            return;
        };
        let outcome = job.live().and_then(|live| live.record.outcome()).cloned();
        let state = job.outcome().map(|finished| finished.state);
        let id = outcome
            .as_ref()
            .map_or_else(|| job.id(seq), |event| event.id.clone());
        let batch = job.batch.and_then(|key| self.batches.leave(key, seq));
        if let Some(history) = &mut self.history {
            history.note(outcome.as_deref());
        }
        self.tell_arrivals(&id, state.map(|_| seq));
        self.open_gates(seq, &id, batch, state);
        for effect in self.jobs.remove(seq) {
            self.carry_out(effect);
        }
    }

    /// An event about an open job.
    fn event(&self, seq: Seq, change: JobChange) -> Option<Arc<JobEvent>> {
        let record = &self.jobs.get(seq)?.live()?.record;
        let meta = record.open()?.job.meta.clone();
        Some(Arc::new(JobEvent::new(
            self.wall(),
            record.id.clone(),
            change,
            meta,
        )))
    }

    /// Publishes an event about an open job, once the change behind it is durable.
    pub(super) fn announce(&mut self, seq: Seq, change: JobChange, check: bool) {
        if let (JobChange::Started(first), Some(open)) = (&change, self.jobs.open(seq))
            && first.attempt == 1
            && !check
        {
            self.counters.waited(self.wall().since(open.submitted));
        }
        if let Some(event) = self.event(seq, change) {
            self.once_durable(
                seq,
                Effect::Publish {
                    event,
                    check,
                    then: Vec::new(),
                },
            );
        }
    }
}
