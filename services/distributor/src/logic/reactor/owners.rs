//! What an owner may add to the queue, and what it is charged.

use std::sync::Arc;

use plimsoll_protocol::{GPU, JobChange, JobEvent, JobId, JobSpec, OwnerName, Rejected, Size};
use plimsoll_wire::{Measured, Owner, Proof, Seq};

use super::records;
use crate::logic::{
    Action, Distributor, MAX_GROUPS,
    model::{Consumption, Day, Effect, Prerequisites, Totals},
    scheduler::Occupancy,
};

const GIB: f64 = (1u64 << 30) as f64;
/// A larger job is left out of its `rejected`, whose record counts against no limit.
const MAX_KEPT_BYTES: u32 = 8 << 10;

/// Lowers a new job's priority to what its owner may have. And names a user's work as that user's, so
/// that it takes the place of nobody else's failed job in a batch.
pub(super) fn confine(d: &Distributor, owner: &Owner, job: &mut JobSpec) {
    let (limits, is_user) = (
        d.scheduler.shares().limits(&owner.name),
        owner.proof == Proof::User,
    );
    if let Some(most) = limits.max_priority.or(is_user.then_some(0)) {
        job.priority = job.priority.min(most);
    }
    if is_user && job.batch.is_some() {
        let prefix = format!("{}/", owner.name);
        if !job.work.iter().any(|work| work.starts_with(&prefix)) {
            job.work = Some(format!("{prefix}{:016x}", job.digest()));
        }
    }
}

pub(super) fn may_turn_away(d: &Distributor, owner: &Owner) -> bool {
    owner.has_default_limits()
        || d.scheduler
            .shares()
            .limits(&owner.name)
            .max_queued
            .is_some()
}

/// Rejects a valid job, which counts as a failure of its batch. Another leader might decide otherwise
/// about the same message, so this takes a record, which only one of them can create.
pub(super) fn turn_away(
    d: &mut Distributor,
    id: JobId,
    mut rejected: Rejected,
    (job, owner): (JobSpec, Owner),
    bytes: u32,
) {
    let seq = rejected.seq;
    rejected.owner = Some(owner.name).filter(|name| *name != OwnerName::default());
    if job.batch.is_some() {
        rejected.work = Some(d.jobs.work_of(&job));
        rejected.spec = (bytes <= MAX_KEPT_BYTES).then(|| serde_json::json!(job));
    }
    rejected.batch = job.batch;
    let event = Arc::new(JobEvent::new(
        d.wall(),
        id,
        JobChange::Rejected(rejected),
        job.meta,
    ));
    d.jobs.turn_away(seq, event.clone());
    d.journal.create(seq, Prerequisites::default());
    let publish = d.journal.settle(seq, event, false);
    let ack = d.journal.once_published(seq, Effect::Ack(seq));
    for effect in publish.into_iter().chain(ack) {
        records::carry_out(d, effect);
    }
}

/// The error says why an owner may not have one more job. A user, or a caller with a key, may take
/// half of what the others leave, so there is always room for one more.
pub(super) fn admit(d: &Distributor, owner: &Owner, bytes: u32) -> Result<(), String> {
    let (shares, name) = (d.scheduler.shares(), &owner.name);
    let (limits, own) = (shares.limits(name), shares.occupancy(name));
    let all = shares.total_occupancy();
    let takes_half = |of: fn(Occupancy) -> u64, more: u64, limit: u64| {
        let left = limit.saturating_sub(of(all) - of(own));
        owner.has_default_limits() && own.jobs > 0 && 2 * (of(own) + more) > left
    };
    let part = |what| format!("{what}, its part of the queue");
    let why = match limits.max_queued {
        Some(most) if own.jobs >= most.into() => format!("its limit of {most} unfinished jobs"),
        None if takes_half(|o| o.jobs, 1, d.settings.max_queued as u64) => {
            part(format!("{} unfinished jobs", own.jobs))
        }
        _ if takes_half(|o| o.bytes, bytes.into(), d.settings.max_queued_bytes) => {
            part(format!("{} of unfinished jobs", Size(own.bytes)))
        }
        _ if takes_half(|o| o.groups, 1, MAX_GROUPS as u64) => {
            part(format!("{} batches and sorts of job", own.groups))
        }
        _ => return Ok(()),
    };
    // `plimsoll submit` knows such a message by its first words.
    Err(format!(
        "the owner {name} has {why}: submit it again when some have ended"
    ))
}

/// Counts an attempt that has ended. Once its job's record is written, no leader counts it again.
pub(super) fn charge(d: &mut Distributor, seq: Seq, used: &Measured) {
    let today = Day::of(d.wall());
    let body = d.jobs.body(seq).expect("the job is open and loaded");
    if body.is_probe() {
        return;
    }
    let gpus = body.job.resources.get(GPU).copied().unwrap_or(0);
    let totals = Totals {
        jobs: 0,
        cpu_seconds: used.cpu_seconds,
        gib_seconds: used.peak_memory as f64 / GIB * used.wall_seconds,
        gpu_seconds: f64::from(gpus) * used.wall_seconds,
    };
    let owner = &body.owner.name;
    (d.accounting).add(
        (d.now, today),
        owner,
        &body.kind.name,
        totals,
        used.wall_seconds,
    );
    (d.scheduler).charge(owner, Consumption::of_attempt(&body.job, used));
}

pub(super) fn count_finished(d: &mut Distributor, seq: Seq) {
    let (today, body) = (
        Day::of(d.wall()),
        d.jobs.body(seq).expect("the job is open and loaded"),
    );
    let one = Totals {
        jobs: 1,
        ..Totals::default()
    };
    (d.accounting).add((d.now, today), &body.owner.name, &body.kind.name, one, 0.0);
}

/// Lets so many seconds pass.
pub(crate) fn review(d: &mut Distributor, seconds: f64) {
    let (scheduler, facts) = d.scheduling();
    scheduler.review_shares(&facts, seconds);
    d.accounting
        .review((d.now, Day::of(d.wall())), &mut d.actions);
}

pub(crate) fn save_shares(d: &mut Distributor) {
    let record = d.scheduler.take_shares_record(d.wall());
    d.actions
        .extend(record.map(Box::new).map(Action::SaveShares));
}
