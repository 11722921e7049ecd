//! The table of unfinished jobs: a few words for each, and whole records only for some.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use plimsoll_flow::Moment;
use plimsoll_protocol::{Finished, JobChange, JobId};
use plimsoll_wire::{ClassId, Seq};

use super::{Wish, intake::Arrivals};
use crate::logic::{
    batches::BatchKey,
    seq_map::SeqMap,
    store::{Effect, Open, Record, Stage, Tally, Writing},
};

#[derive(Debug)]
pub(in crate::logic) struct Job {
    /// Of its last confirmed write; 0 before the first.
    pub revision: u64,
    /// Its id, unless that is `j<seq>`.
    name: Option<JobId>,
    /// Its class, while it is open.
    pub lane: Option<ClassId>,
    pub batch: Option<BatchKey>,
    deadline: Option<Moment>,
    bytes: u32,
    /// Whether it is known not to have finished. A late write can bring a finished job's record back.
    pub verified: bool,
    pub body: Body,
}

#[derive(Debug)]
pub(in crate::logic) enum Body {
    /// It waits, and its record is only in the bucket.
    Stored,
    #[expect(
        clippy::box_collection,
        reason = "a million jobs each have room for this"
    )]
    Loading(Box<Vec<Wish>>),
    Live(Box<Live>),
    /// Its record is from a later release.
    Unreadable,
}

#[derive(Debug)]
pub(in crate::logic) struct Live {
    /// May be ahead of the bucket.
    pub record: Record,
    /// Whether it is ahead of `writing` too.
    pub changed: bool,
    /// Wait for the next write.
    pub effects: Vec<Effect>,
    pub writing: Option<Box<Writing>>,
    /// Wait for the outcome to be in the stream.
    pub last_effects: Vec<Effect>,
    /// What it counts against the cache.
    weight: u32,
}

/// Roughly what a parsed record takes beyond its message's bytes.
const RECORD_OVERHEAD: u32 = 800;

impl Body {
    pub(in crate::logic) fn live(record: Record) -> Self {
        Self::Live(Box::new(Live {
            weight: record
                .open()
                .map_or(0, |open| open.bytes.saturating_add(RECORD_OVERHEAD)),
            record,
            changed: false,
            effects: Vec::new(),
            writing: None,
            last_effects: Vec::new(),
        }))
    }

    fn weight(&self) -> u64 {
        match self {
            Self::Live(live) => live.weight.into(),
            _ => 0,
        }
    }
}

impl Job {
    pub(in crate::logic) fn new(revision: u64, id: Option<&JobId>, body: Body) -> Self {
        Self {
            revision,
            name: id.filter(|id| id.seq().is_none()).cloned(),
            lane: None,
            batch: None,
            deadline: None,
            bytes: 0,
            verified: revision == 0,
            body,
        }
    }

    pub(in crate::logic) fn id(&self, seq: Seq) -> JobId {
        self.name.clone().unwrap_or_else(|| JobId::from_seq(seq))
    }

    pub(in crate::logic) fn live(&self) -> Option<&Live> {
        match &self.body {
            Body::Live(live) => Some(live),
            _ => None,
        }
    }

    pub(in crate::logic) fn live_mut(&mut self) -> Option<&mut Live> {
        match &mut self.body {
            Body::Live(live) => Some(live),
            _ => None,
        }
    }

    /// Its outcome, once that is fixed.
    pub(in crate::logic) fn outcome(&self) -> Option<&Finished> {
        match &self.live()?.record.outcome()?.change {
            JobChange::Finished(finished) => Some(finished),
            _ => None,
        }
    }

    pub(in crate::logic) fn is_readable(&self) -> bool {
        !matches!(self.body, Body::Unreadable)
    }

    /// Whether a write, a fetch or its outcome's publication is under way.
    pub(in crate::logic) fn awaits_store(&self) -> bool {
        match &self.body {
            Body::Loading(_) => true,
            Body::Live(live) => {
                live.changed || live.writing.is_some() || live.record.open().is_none()
            }
            Body::Stored | Body::Unreadable => false,
        }
    }
}

#[derive(Debug, Default)]
pub(in crate::logic) struct Jobs {
    all: SeqMap<Job>,
    /// The jobs that brought an id of their own.
    names: BTreeMap<JobId, Seq>,
    pub(super) deadlines: BTreeSet<(Moment, Seq)>,
    /// Halted jobs whose attempt is being stopped, and until when to wait for that.
    pub(super) stopping: BTreeMap<Seq, Moment>,
    pub(super) arrivals: Arrivals,
    /// The open jobs' messages, added up.
    pub(super) bytes: u64,
    cached: u64,
    /// Whether the inherited records have been seen to be loaded.
    pub loaded: bool,
    /// Shared by all jobs to which nothing has happened.
    pub(super) clean_tally: Arc<Tally>,
}

impl Jobs {
    pub(in crate::logic) fn len(&self) -> usize {
        self.all.len()
    }

    pub(in crate::logic) fn get(&self, seq: Seq) -> Option<&Job> {
        self.all.get(seq)
    }

    pub(in crate::logic) fn get_mut(&mut self, seq: Seq) -> Option<&mut Job> {
        self.all.get_mut(seq)
    }

    pub(in crate::logic) fn live_mut(&mut self, seq: Seq) -> Option<&mut Live> {
        self.get_mut(seq)?.live_mut()
    }

    /// The job's record, if it is in memory and has no outcome yet.
    pub(in crate::logic) fn open(&self, seq: Seq) -> Option<&Open> {
        self.get(seq)?.live()?.record.open()
    }

    pub(super) fn open_mut(&mut self, seq: Seq) -> Option<&mut Open> {
        match &mut self.live_mut(seq)?.record.stage {
            Stage::Open(open) => Some(open),
            Stage::Settled(_) => None,
        }
    }

    pub(in crate::logic) fn range(
        &self,
        seqs: Range<Seq>,
    ) -> impl DoubleEndedIterator<Item = (Seq, &Job)> {
        self.all.range(seqs)
    }

    /// The last message that is known to have been read.
    pub(in crate::logic) fn last_seq(&self) -> Seq {
        let newest = self.all.iter().next_back().map_or(0, |(seq, _)| seq);
        newest.max(self.arrivals.latest)
    }

    pub(in crate::logic) fn to_load(&self) -> Vec<Seq> {
        let loading = self
            .all
            .iter()
            .filter(|(_, job)| matches!(job.body, Body::Loading(_)));
        loading.map(|(seq, _)| seq).collect()
    }

    pub(in crate::logic) fn find(&self, id: &JobId) -> Option<Seq> {
        match id.seq() {
            Some(seq) => self.get(seq).filter(|job| job.name.is_none()).map(|_| seq),
            None => self.names.get(id).copied(),
        }
    }

    pub(in crate::logic) fn insert(&mut self, seq: Seq, job: Job) {
        self.cached += job.body.weight();
        self.all.insert(seq, job);
        self.claim_id(seq);
    }

    /// Whether the job's id is, or now becomes, its own.
    pub(in crate::logic) fn claim_id(&mut self, seq: Seq) -> bool {
        let name = self.get(seq).and_then(|job| job.name.clone());
        name.is_none_or(|name| *self.names.entry(name).or_insert(seq) == seq)
    }

    pub(in crate::logic) fn set_body(&mut self, seq: Seq, body: Body) {
        if let Some(job) = self.all.get_mut(seq) {
            self.cached = self.cached + body.weight() - job.body.weight();
            job.body = body;
        }
    }

    /// Leaves a waiting job's record to the bucket alone if the cache is over its limit.
    pub(in crate::logic) fn shed_body(&mut self, seq: Seq, limit: u64) {
        if self.cached > limit
            && self.open(seq).is_some_and(|open| open.holder.is_none())
            && self.get(seq).is_some_and(|job| !job.awaits_store())
        {
            self.set_body(seq, Body::Stored);
        }
    }

    pub(super) fn track(&mut self, seq: Seq, lane: ClassId, bytes: u32, deadline: Option<Moment>) {
        let Some(job) = self.all.get_mut(seq) else {
            return;
        };
        (job.lane, job.bytes, job.deadline) = (Some(lane), bytes, deadline);
        self.bytes += u64::from(bytes);
        self.deadlines
            .extend(deadline.map(|deadline| (deadline, seq)));
    }

    pub(super) fn untrack(&mut self, seq: Seq) -> Option<ClassId> {
        let job = self.all.get_mut(seq)?;
        let lane = job.lane.take()?;
        self.bytes -= u64::from(job.bytes);
        if let Some(deadline) = job.deadline.take() {
            self.deadlines.remove(&(deadline, seq));
        }
        self.stopping.remove(&seq);
        Some(lane)
    }

    /// Returns the effects that waited for the job's end.
    pub(super) fn remove(&mut self, seq: Seq) -> Vec<Effect> {
        let Some(job) = self.all.remove(seq) else {
            return Vec::new();
        };
        self.cached -= job.body.weight();
        if let Some(name) = job.name.filter(|name| self.names.get(name) == Some(&seq)) {
            self.names.remove(&name);
        }
        match job.body {
            Body::Live(live) => live.last_effects,
            _ => Vec::new(),
        }
    }
}
