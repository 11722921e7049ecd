//! What the depot asks: who has an attempt, whose output is a job's, and which files are needed.

use std::sync::Arc;

use plimsoll_protocol::{JobEvent, JobId, JobSpec, NodeName};
use plimsoll_wire::{AttemptId, Owner, Seq};

use crate::logic::{
    Distributor, Record,
    jobs::{Job, NamedBundles},
};

/// Whether a node may read and write for an attempt.
#[derive(Debug)]
pub(crate) enum Access {
    /// With the job's fields, if they are in memory and it has no outcome yet.
    Granted(JobId, Option<Grant>),
    Denied,
    /// The job has ended, or never was.
    NoJob,
}

/// What decides which files an attempt may read and write.
#[derive(Debug)]
pub(crate) struct Grant {
    pub spec: Arc<JobSpec>,
    pub owner: Owner,
}

/// A job whose `finished` is not in the stream yet.
#[derive(Debug, PartialEq)]
pub(crate) enum Progress {
    Waiting(Seq),
    Assigned(AttemptId),
    Settled(Arc<JobEvent>),
}

/// A superseded attempt has access while it is on its node, since its success may finish the job.
pub(crate) fn access(d: &Distributor, name: &NodeName, attempt: AttemptId) -> Access {
    let Some(job) = d.jobs.get(attempt.job()) else {
        return Access::NoJob;
    };
    let is_current = d.jobs.current(attempt).is_some_and(|to| to.node == *name);
    let grant = job.open().map(|body| Grant {
        spec: body.job.clone(),
        owner: body.owner.clone(),
    });
    match is_current || d.scheduler.allocation(name, attempt).is_some() {
        true => Access::Granted(job.id(attempt.job()), grant),
        false => Access::Denied,
    }
}

pub(crate) fn progress(d: &Distributor, id: &JobId) -> Option<Progress> {
    let seq = d.jobs.find(id)?;
    let job = d.jobs.get(seq)?;
    Some(match (job.finished().and(job.outcome()), job.assignee()) {
        (Some(event), _) => Progress::Settled(event.clone()),
        (None, Some(to)) => Progress::Assigned(to.attempt),
        (None, None) => Progress::Waiting(seq),
    })
}

/// Some unfinished jobs, from a sequence on. Without its fields, a job is only in the bucket.
pub(crate) fn unfinished(
    d: &Distributor,
    from: Seq,
    most: usize,
) -> Vec<(Seq, Option<Arc<JobSpec>>)> {
    let jobs = d.jobs.range(from..Seq::MAX).take(most);
    jobs.map(|(seq, job)| (seq, spec(job))).collect()
}

impl Record {
    /// Whether its job may yet start from an attempt's checkpoint. One that is later than the
    /// record's may still be reported.
    pub(crate) fn may_restore(&self, attempt: AttemptId) -> bool {
        let is_assigned = self.assignment().is_some_and(|(_, to)| to == attempt);
        let named = self.open().map(|open| open.tally.checkpoint);
        is_assigned || named.is_some_and(|named| named <= Some(attempt))
    }
}

pub(crate) fn named_bundles(d: &Distributor) -> NamedBundles {
    d.jobs.bundles().clone()
}

fn spec(job: &Job) -> Option<Arc<JobSpec>> {
    job.open().map(|body| body.job.clone())
}
