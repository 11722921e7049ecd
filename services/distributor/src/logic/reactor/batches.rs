//! A batch's rules: its priority, its cap, and its halt after too many failures.
//!
//! They change no record. A job's class says what they ask of it, so a successor simply applies them again.

use std::sync::Arc;

use plimsoll_wire::{ClassId, Seq};

use super::{endings, placing, records, settings};
use crate::logic::{
    Distributor,
    jobs::{Outcome, State},
    model::{BatchRules, Body, Capped, ClassKey, Operation},
};

/// Jobs that one flush brings in line with their batch's rules: a few milliseconds' work.
const AT_ONCE: usize = 2048;

/// The rules that an open job is under.
pub(crate) fn rules_of(d: &Distributor, seq: Seq) -> Option<&BatchRules> {
    (d.jobs.rules().len() > 0).then_some(())?;
    let rules = d.jobs.rules().get(d.jobs.batch_of(seq)?)?;
    (rules.cover(d.scheduler.shares().owner_name(seq)?)).then_some(rules)
}

pub(super) fn class_key(d: &Distributor, seq: Seq, body: &Body) -> ClassKey {
    let mut key = ClassKey::of(body);
    let rules = body
        .job
        .batch
        .as_ref()
        .and_then(|name| d.jobs.rules().get(name));
    if let Some(rules) = rules.filter(|rules| rules.cover(&body.owner.name)) {
        rules.shape(seq, &mut key);
    }
    key
}

/// Puts a `Queued` job in the queue, in the class that its batch's rules now give it.
pub(super) fn queue(d: &mut Distributor, seq: Seq, mut class: ClassId) {
    if let Some((rules, old)) = rules_of(d, seq).zip(d.scheduler.queue().key(class)) {
        let mut key = old.clone();
        rules.shape(seq, &mut key);
        if key != *old {
            class = placing::reclass(d, seq, class, key);
        }
    }
    d.scheduler.enqueue(class, seq);
}

pub(super) fn set_rules(d: &mut Distributor, rules: BatchRules) {
    let batch = rules.batch.clone();
    if d.jobs.rules_mut().set(d.now, rules) {
        set_cap(d, batch);
    }
}

pub(super) fn forget_rules(d: &mut Distributor, batch: Arc<str>) {
    d.jobs.rules_mut().forget(&batch);
    set_cap(d, batch);
}

fn set_cap(d: &mut Distributor, batch: Arc<str>) {
    let most = d.jobs.rules().get(&batch).and_then(BatchRules::cap);
    let is_under = |seq: &Seq| rules_of(d, *seq).is_some_and(|rules| rules.batch == batch);
    let placed = settings::placed(d).filter(is_under).collect();
    d.scheduler.set_cap(Capped::Batch(batch), most, placed);
}

/// The halt takes effect before the failed job's room is given to another.
pub(super) fn count_failure(d: &mut Distributor, seq: Seq) {
    if let Some(batch) = rules_of(d, seq).map(|rules| rules.batch.clone())
        && d.jobs.rules_mut().count_failure(&batch)
    {
        d.jobs.rules_mut().review_from(batch.clone(), 0);
        set_cap(d, batch);
    }
}

/// A job begins to wait, which in a halted batch is its end.
pub(super) fn on_waiting(d: &mut Distributor, seq: Seq) {
    if let Some(rules) = rules_of(d, seq).filter(|rules| rules.is_halted()) {
        let batch = rules.batch.clone();
        d.jobs.rules_mut().review_from(batch, seq);
    }
}

/// Brings some waiting jobs in line with rules that have changed.
pub(crate) fn enforce(d: &mut Distributor) {
    let mut budget = AT_ONCE;
    for (batch, mut from) in d.jobs.rules_mut().take_due() {
        let is_halted = d
            .jobs
            .rules()
            .get(&batch)
            .is_some_and(BatchRules::is_halted);
        while let Some(seq) = d.jobs.batches().next_member(&batch, from) {
            if budget == 0 || is_halted && d.journal.is_busy() {
                d.jobs.rules_mut().review_from(batch, seq);
                break;
            }
            (budget, from) = (budget - 1, seq + 1);
            let job = d.jobs.get(seq).filter(|_| rules_of(d, seq).is_some());
            match job.and_then(|job| Some((job.state(), job.class()?))) {
                Some((State::Held | State::Delayed(_) | State::Queued, _)) if is_halted => {
                    records::apply(d, seq, Operation::HaltWithBatch);
                }
                Some((State::Queued, class)) => queue(d, seq, class),
                _ => {}
            }
        }
    }
}

pub(super) fn halt(d: &mut Distributor, seq: Seq) {
    let waits =
        (d.jobs.get(seq)).is_some_and(|job| job.open().is_some() && job.assignee().is_none());
    let rules = rules_of(d, seq).filter(|rules| waits && rules.is_halted());
    if let Some(outcome) =
        rules.and_then(|it| Some(Outcome::batch_halted(&it.batch, it.halt?.limit)))
    {
        endings::finish(d, seq, outcome, None);
    }
}

/// Stores the counts of failures, and with `expire` removes old rules. It waits while other settings are
/// being written, or it could overwrite one of those with what they replace.
pub(crate) fn save_rules(d: &mut Distributor, expire: bool) {
    if d.journal.settings_mut().is_idle() {
        let mut changes = d.jobs.rules_mut().take_unsaved();
        if expire {
            changes.extend(d.jobs.expired_rules(d.now));
        }
        for setting in changes {
            d.journal.settings_mut().push(setting, None, &mut d.actions);
        }
    }
}
