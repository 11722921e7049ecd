//! The table of unfinished jobs: a few words for each, and whole bodies only for some.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use plimsoll_flow::Moment;
use plimsoll_protocol::JobId;
use plimsoll_wire::{ClassId, Seq, is_call};

use super::Job;
use crate::logic::model::{Body, Checked, SeqMap, ensure};

/// Roughly what a body takes beyond its message's bytes.
const BODY_OVERHEAD: u64 = 800;
/// The same for each id in its `after`.
const ID_OVERHEAD: u64 = 48;
/// Roughly what a job takes without its body, in all parts together.
const JOB_OVERHEAD: u64 = 256;

fn weight(body: Option<&Body>) -> u64 {
    body.map_or(0, |body| {
        u64::from(body.bytes) + BODY_OVERHEAD + ID_OVERHEAD * body.job.after.len() as u64
    })
}

#[derive(Debug, Default)]
pub(super) struct Table {
    all: SeqMap<Job>,
    /// The jobs whose id is not `j` and their number.
    names: BTreeMap<JobId, Seq>,
    /// Of the open jobs that have one, by time and by job.
    deadlines: BTreeSet<(Moment, Seq)>,
    deadline_of: SeqMap<Moment>,
    /// The open jobs' messages, added up.
    bytes: u64,
    /// The memory that the bodies take.
    cached: u64,
    with_body: SeqMap<()>,
}

impl Table {
    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn cached(&self) -> u64 {
        self.cached
    }

    /// The memory that the jobs take, with their bodies.
    pub(super) fn memory(&self) -> u64 {
        self.cached + JOB_OVERHEAD * self.len() as u64
    }

    /// The last job before `seq` whose body is in memory.
    pub(super) fn previous_with_body(&self, seq: Seq) -> Option<Seq> {
        self.with_body.range(..seq).next_back().map(|(seq, ())| seq)
    }

    pub(super) fn get(&self, seq: Seq) -> Option<&Job> {
        self.all.get(seq)
    }

    pub(super) fn get_mut(&mut self, seq: Seq) -> Option<&mut Job> {
        self.all.get_mut(seq)
    }

    pub(super) fn range(&self, seqs: Range<Seq>) -> impl DoubleEndedIterator<Item = (Seq, &Job)> {
        self.all.range(seqs)
    }

    pub(super) fn find(&self, id: &JobId) -> Option<Seq> {
        let is_unnamed =
            |seq: &Seq| !is_call(*seq) && self.get(*seq).is_some_and(|job| job.name.is_none());
        (id.seq().filter(is_unnamed)).or_else(|| self.names.get(id).copied())
    }

    pub(super) fn insert(&mut self, seq: Seq, job: Job) {
        debug_assert!(self.get(seq).is_none(), "job {seq} is entered twice");
        self.cached += weight(job.body.as_deref());
        if job.body.is_some() {
            self.with_body.insert(seq, ());
        }
        self.all.insert(seq, job);
        self.claim_id(seq);
    }

    /// Whether the job's id is, or now becomes, its own.
    pub(super) fn claim_id(&mut self, seq: Seq) -> bool {
        let name = self.get(seq).and_then(|job| job.name.clone());
        name.is_none_or(|name| *self.names.entry(name).or_insert(seq) == seq)
    }

    pub(super) fn set_body(&mut self, seq: Seq, body: Option<Body>) {
        if let Some(job) = self.all.get_mut(seq) {
            self.cached = self.cached + weight(body.as_ref()) - weight(job.body.as_deref());
            job.body = body.map(Box::new);
            match job.body {
                Some(_) => self.with_body.insert(seq, ()),
                None => _ = self.with_body.remove(seq),
            }
        }
    }

    pub(super) fn track(&mut self, seq: Seq, class: ClassId, bytes: u32, deadline: Option<Moment>) {
        let job = self.all.get_mut(seq).expect("a job is entered first");
        debug_assert!(job.class.is_none(), "job {seq} is in two classes");
        (job.class, job.bytes) = (Some(class), bytes);
        self.bytes += u64::from(bytes);
        if let Some(at) = deadline {
            self.deadlines.insert((at, seq));
            self.deadline_of.insert(seq, at);
        }
    }

    pub(super) fn untrack(&mut self, seq: Seq) -> Option<ClassId> {
        let job = self.all.get_mut(seq)?;
        let class = job.class.take()?;
        self.bytes -= u64::from(job.bytes);
        if let Some(deadline) = self.deadline_of.remove(seq) {
            self.deadlines.remove(&(deadline, seq));
        }
        Some(class)
    }

    pub(super) fn deadline(&self, seq: Seq) -> Option<Moment> {
        self.deadline_of.get(seq).copied()
    }

    pub(super) fn next_deadline(&self) -> Option<Moment> {
        self.deadlines.first().map(|(at, _)| *at)
    }

    pub(super) fn pop_overdue(&mut self, now: Moment) -> Option<Seq> {
        self.next_deadline().filter(|at| *at <= now)?;
        self.deadlines.pop_first().map(|(_, seq)| seq)
    }

    pub(super) fn remove(&mut self, seq: Seq) -> Option<Job> {
        let job = self.all.remove(seq)?;
        debug_assert!(job.class.is_none(), "job {seq} is still in its class");
        self.cached -= weight(job.body.as_deref());
        self.with_body.remove(seq);
        if let Some(name) = job
            .name
            .as_ref()
            .filter(|n| self.names.get(n) == Some(&seq))
        {
            self.names.remove(name);
        }
        Some(job)
    }

    pub(super) fn check_invariants(&self) -> Checked {
        let jobs = || self.all.iter().map(|(_, job)| job);
        let bytes = jobs()
            .filter(|job| job.class.is_some())
            .map(|job| u64::from(job.bytes));
        ensure!(
            self.bytes == bytes.sum::<u64>(),
            "the queue's bytes are miscounted"
        );
        let cached = jobs().map(|job| weight(job.body.as_deref()));
        ensure!(
            self.cached == cached.sum::<u64>(),
            "the bodies' memory is miscounted"
        );
        let with_body = self.all.iter().filter(|(_, job)| job.body.is_some());
        ensure!(
            with_body
                .map(|(seq, _)| (seq, &()))
                .eq(self.with_body.iter()),
            "the list of bodies is wrong"
        );
        for (name, seq) in &self.names {
            ensure!(
                self.get(*seq)
                    .is_some_and(|job| job.name.as_ref() == Some(name)),
                "{name} is no job's id"
            );
        }
        for (at, seq) in &self.deadlines {
            ensure!(
                self.get(*seq).is_some() && self.deadline_of.get(*seq) == Some(at),
                "job {seq} has left its deadline behind"
            );
        }
        Ok(())
    }
}
