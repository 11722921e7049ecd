//! Between the jobs and the journal: operations wait for a record to be read, and effects for it
//! to be written.
//!
//! A predecessor's records, a deposed leader's late write and a lost compare-and-set all take the
//! same path: fetch the record, check that the job has not finished, and act on what it says.

use std::sync::Arc;

use plimsoll_protocol::{Duplicate, JobChange, JobEvent, JobId};
use plimsoll_wire::{Seq, is_call};

use super::{attempt_ended, attempts, batches, endings, owners, placing, settings, weighing};
use crate::logic::{
    Action, Asker, Distributor, Entry, EventQuery, Failed, RecoveryInput,
    jobs::State,
    journal::{Chore, Foreign, Progress},
    model::{Effect, Operation, Stage, StoredEvent},
};

/// Applies an operation to a job, as soon as the job is loaded.
pub(super) fn apply(d: &mut Distributor, seq: Seq, operation: Operation) {
    match d.jobs.get(seq) {
        Some(job) if *job.state() == State::Unreadable => {
            // Its node keeps the attempt, for a release that can read the record.
            if matches!(operation, Operation::Listed(..) | Operation::Ended(..)) {
                return;
            }
        }
        Some(job) if !job.is_loaded() => {
            return d.journal.defer(seq, job.id(seq), operation, &mut d.actions);
        }
        _ => {}
    }
    match operation {
        Operation::Assign(name, session) => placing::assign(d, seq, &name, session),
        Operation::Halt(halt, ticket) => endings::halt(d, seq, halt, ticket),
        Operation::FailUnplaceable => endings::fail_unplaceable(d, seq),
        Operation::FailDependant(why) => endings::fail_dependant(d, seq, &why),
        Operation::HaltWithBatch => batches::halt(d, seq),
        Operation::Weighed(weight) => weighing::on_weighed(d, seq, weight),
        Operation::Rewrite if d.jobs.body(seq).is_some() => d.journal.save(seq),
        // A settled job is about to go, and must not have a write in flight when it does.
        Operation::Rewrite => {}
        Operation::Listed(name, session, item) => attempts::listed(d, &name, session, &item),
        Operation::Ended(name, session, ended) => attempt_ended(d, &name, session, &ended),
    }
}

/// Carries out an effect as soon as the job, as it is now, is durable.
pub(super) fn once_durable(d: &mut Distributor, seq: Seq, effect: Effect) {
    if let Some(effect) = d.journal.once_durable(seq, effect) {
        carry_out(d, effect);
    }
}

pub(crate) fn carry_out(d: &mut Distributor, effect: Effect) {
    match effect {
        Effect::Ack(number) => {
            let seq = d.numbering.checkpoint().sequence(number);
            // If the stream has gone back, `seq` is another message's. If not, this one comes again.
            let seq = d.numbering.may_take().then_some(seq);
            d.jobs.intake_mut().acknowledge(number, seq, &mut d.actions);
        }
        Effect::Start(name, session, attempt) => placing::send_start(d, &name, session, attempt),
        Effect::Order(name, session, order) => d.cluster.order(&name, session, order),
        Effect::Publish {
            event,
            may_repeat,
            then,
        } => {
            d.journal
                .publish(event, may_repeat, then.map(|then| *then), &mut d.actions);
        }
        Effect::Forget(seq) => {
            d.journal.discard(seq);
            remove(d, seq);
        }
        Effect::Cancelled(ticket) => d.actions.push_back(Action::Done {
            ticket,
            result: Ok(()),
        }),
    }
}

/// An event about an open job.
pub(super) fn event(d: &Distributor, seq: Seq, change: JobChange) -> Arc<JobEvent> {
    let meta = attempts::body(d, seq).job.meta.clone();
    Arc::new(JobEvent::new(d.wall(), id_of(d, seq), change, meta))
}

/// Publishes an event about an open job, once the change behind it is durable. A call has none.
pub(super) fn announce(d: &mut Distributor, seq: Seq, change: JobChange, may_repeat: bool) {
    if is_call(seq) {
        return;
    }
    let (event, then) = (event(d, seq, change), None);
    once_durable(
        d,
        seq,
        Effect::Publish {
            event,
            may_repeat,
            then,
        },
    );
}

/// Takes a job out of memory, and carries out what waited for its outcome to be published.
fn remove(d: &mut Distributor, seq: Seq) {
    placing::untrack(d, seq);
    d.jobs.remove(seq, !d.journal.has_recovered());
    for effect in d.journal.remove(seq) {
        carry_out(d, effect);
    }
}

pub(crate) fn write_changes(d: &mut Distributor) {
    let record = |seq| d.jobs.get(seq).and_then(|job| job.record(seq));
    let record = |seq| record(seq).expect("a job that has changed is loaded");
    d.journal.flush(d.now, record, &mut d.actions);
}

pub(crate) fn sweep(d: &mut Distributor) {
    for chore in d.journal.sweep(d.now) {
        match chore {
            Chore::Purge(purge) => d.actions.push_back(Action::Purge(purge)),
            Chore::Rewrite(seq) => apply(d, seq, Operation::Rewrite),
        }
    }
}

pub(crate) fn on_progress(d: &mut Distributor, seq: Seq, progress: Option<Progress>) {
    match progress {
        Some(Progress::Durable(effects)) => {
            effects.into_iter().for_each(|effect| carry_out(d, effect));
            d.jobs.shed_bodies(seq, |seq| !d.journal.awaits_store(seq));
        }
        Some(Progress::Overwritten) => reload(d, seq),
        Some(Progress::Loaded {
            entry,
            finished,
            unchanged,
            operations,
        }) => {
            load(d, seq, entry, finished, unchanged);
            operations.into_iter().for_each(|one| apply(d, seq, one));
        }
        None => {}
    }
}

pub(crate) fn on_event_read(
    d: &mut Distributor,
    query: EventQuery,
    result: Result<Option<StoredEvent>, Failed>,
) {
    let Ok(found) = result else {
        return d.actions.push_back(Action::ReadEvent(query));
    };
    let (last, checkpoint) = (found, d.numbering.checkpoint());
    let found = found.filter(|event| checkpoint.new_id(&query.id, event.seq).is_none());
    match query.asker {
        Asker::Outbox(ticket) => {
            if let Some(effect) = d.journal.on_event_read(ticket, last, &mut d.actions) {
                carry_out(d, effect);
            }
        }
        Asker::Journal(seq) if found.is_none() && may_be_turned_away(d, seq) => {
            (d.actions).push_back(query.asker.look_for_rejection(query.id, seq));
        }
        Asker::Rejection { seq, .. } | Asker::TurnedAway(seq)
            if last.is_some_and(|event| event.seq != seq) =>
        {
            let from = last.map(|event| event.position + 1);
            (d.actions).push_back(Action::ReadEvent(EventQuery { from, ..query }));
        }
        Asker::Journal(seq) | Asker::TurnedAway(seq) => {
            let progress = d.journal.on_verified(seq, found);
            on_progress(d, seq, progress);
        }
        Asker::Rejection { seq, is_named } => {
            (d.jobs.intake_mut()).on_rejection_read(is_named, seq, last.is_some());
        }
        Asker::Named | Asker::Dependent => {
            let ending = found.map(StoredEvent::ending);
            d.jobs
                .intake_mut()
                .on_looked_up(query.asker, &query.id, ending);
        }
        Asker::Dependencies => d.jobs.on_outcome(&query.id, found.map(StoredEvent::ending)),
    }
}

/// A deposed leader may store a job that its successor has rejected, once that record has been purged.
fn may_be_turned_away(d: &Distributor, seq: Seq) -> bool {
    let open = d.journal.unverified(seq).and_then(|record| record.open());
    open.is_some_and(|open| owners::may_turn_away(d, &open.body().owner))
}

pub(crate) fn on_recovery(d: &mut Distributor, input: RecoveryInput) {
    if !d.journal.on_recovery(&input, &mut d.actions) {
        return;
    }
    match input {
        RecoveryInput::Kind(record) => d.estimator.restore(*record),
        RecoveryInput::Shares(record) => d.scheduler.restore_shares(*record, d.wall()),
        RecoveryInput::Usage(page) => d.accounting.note_stored(&page),
        RecoveryInput::Setting(setting) => settings::apply(d, setting),
        RecoveryInput::Checkpoint(revision, stored) => d.numbering.restore(revision, *stored),
        RecoveryInput::Entry(entry @ Entry { seq: Some(seq), .. }) => {
            // A key that was overwritten during the replay comes twice.
            remove(d, seq);
            inherit(d, seq, entry);
        }
        RecoveryInput::Room(room) => {
            room.into_iter().for_each(|bytes| d.settings.fit_to(bytes));
            match d.journal.predecessor() == d.numbering.checkpoint().epoch {
                true => d.numbering.save(Some(d.journal.epoch())),
                false => d.jobs.logs_mut().set_imports(true),
            }
        }
        _ => {}
    }
}

/// Takes in the entry of the bucket that follows the last known one.
pub(crate) fn on_next(d: &mut Distributor, entry: Option<Entry>) {
    let foreign = d.journal.on_next(entry.as_ref());
    let Some(entry) = entry else { return };
    let revision = entry.revision;
    match foreign {
        // The answer that the job waits for will show this entry.
        Some(Foreign::Overwritten(seq)) if d.journal.awaits_store(seq) => return,
        Some(Foreign::Overwritten(seq)) => return reload(d, seq),
        Some(Foreign::NewJob(seq)) => {
            inherit(d, seq, entry);
            if d.journal.awaits_store(seq) {
                d.journal.fetch(seq, &mut d.actions);
            }
        }
        None => {}
    }
    d.journal.pass(revision, &mut d.actions);
}

/// Enters a job that another leader stored.
fn inherit(d: &mut Distributor, seq: Seq, mut entry: Entry) {
    rename(d, seq, &mut entry);
    let submitted = entry.record.as_ref().and_then(|record| record.submitted());
    d.numbering.saw(seq, submitted);
    d.journal.inherit(seq, entry.revision);
    if let Some(body) = d.jobs.inherit(seq, &entry) {
        placing::track(d, seq, &body, None);
        return placing::enqueue(d, seq);
    }
    d.journal.distrust(seq, id_of(d, seq));
    let open = entry.record.as_ref().and_then(|record| record.open());
    if let Some(open) = open.filter(|open| open.assignee.is_some()) {
        let body = open.body();
        let key = batches::class_key(d, seq, &body);
        d.scheduler.count_inherited(seq, &body, &key);
    }
}

fn rename(d: &Distributor, seq: Seq, entry: &mut Entry) {
    if let Some(record) = &mut entry.record {
        d.numbering.checkpoint().rename(seq, record);
    }
}

fn id_of(d: &Distributor, seq: Seq) -> JobId {
    d.jobs.get(seq).expect("the job is in the table").id(seq)
}

/// Drops what this leader believed about a job, and reads it again.
fn reload(d: &mut Distributor, seq: Seq) {
    // The other leader's record answers the message, and intake would ignore it if it came again.
    if d.journal.withholds_ack(seq) {
        carry_out(d, Effect::Ack(seq));
    }
    placing::untrack(d, seq);
    d.jobs.unload(seq);
    d.scheduler.release_job(seq);
    // A dropped effect may have been an order. That is rare enough to simply resync every node.
    d.cluster.links_mut().resync_all();
    d.journal.distrust(seq, id_of(d, seq));
    d.journal.fetch(seq, &mut d.actions);
}

/// Acts on a record that has been read. If it is `unchanged`, a waiting job only gains its body.
fn load(
    d: &mut Distributor,
    seq: Seq,
    entry: Option<Entry>,
    finished: Option<Seq>,
    unchanged: bool,
) {
    let Some(mut entry) = entry else {
        return remove(d, seq);
    };
    rename(d, seq, &mut entry);
    if finished == Some(seq) {
        // Its batch's log and its dependants may not have heard of its end.
        if let Some(event) = entry.record.as_ref().and_then(|record| record.outcome()) {
            placing::untrack(d, seq);
            d.jobs.settle(seq, event.clone());
        }
        return carry_out(d, Effect::Forget(seq));
    }
    let is_tracked = unchanged && d.jobs.class(seq).is_some();
    if !is_tracked {
        placing::untrack(d, seq);
    }
    d.jobs.load(seq, entry.record.as_deref());
    let Some(record) = entry.record else { return };
    let id_taken = finished.is_some() || !d.jobs.claim_id(seq);
    match record.stage {
        Stage::Settled(event) => {
            if let Some(publish) = d.journal.settle(seq, event, true) {
                carry_out(d, publish);
            }
        }
        Stage::Open(_) if id_taken => {
            endings::settle(d, seq, JobChange::Duplicate(Duplicate::new(seq)));
        }
        Stage::Open(_) if is_tracked => {}
        Stage::Open(open) => {
            placing::track(d, seq, &open.body(), None);
            if let Some(requeued) = open.tally.last_requeue.clone() {
                announce(d, seq, JobChange::Requeued(requeued), true);
            }
            match &open.assignee {
                Some(assignee) => attempts::adopt(d, assignee),
                None => placing::enqueue(d, seq),
            }
        }
    }
}
