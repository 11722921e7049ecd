//! Which unfinished jobs are in each batch.
//!
//! A batch's unfinished jobs are in the queue, and the others are in its log.

use std::{collections::BTreeMap, num::NonZeroU32, sync::Arc};

use plimsoll_protocol::{FinalState, Finished, JobSpec, Work};
use plimsoll_wire::{Seq, attach_job};

use crate::logic::model::{BatchEntry, Record, SeqMap};

/// Stands for a batch's name in each of its jobs.
pub(super) type BatchKey = NonZeroU32;

#[derive(Debug)]
struct Batch {
    name: Arc<str>,
    /// Each one's digest.
    members: SeqMap<u64>,
    /// The highest that a member has had.
    level: u32,
}

/// The batches that have unfinished jobs.
#[derive(Debug, Default)]
pub(crate) struct Batches {
    all: BTreeMap<BatchKey, Batch>,
    keys: BTreeMap<Arc<str>, BatchKey>,
    last_key: u32,
}

impl Batches {
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.keys.keys()
    }

    pub(super) fn has(&self, key: BatchKey, seq: Seq) -> bool {
        self.all
            .get(&key)
            .is_some_and(|batch| batch.members.get(seq).is_some())
    }

    pub(super) fn name(&self, key: BatchKey) -> &Arc<str> {
        &self.all[&key].name
    }

    /// A batch's first unfinished job from this one on.
    pub(crate) fn next_member(&self, name: &str, from: Seq) -> Option<Seq> {
        Some(self.named(name)?.members.range(from..).next()?.0)
    }

    fn named(&self, name: &str) -> Option<&Batch> {
        self.all.get(self.keys.get(name)?)
    }

    /// The unfinished jobs of a batch from before `before`, with their digests.
    pub(crate) fn members(
        &self,
        name: &str,
        before: Seq,
    ) -> impl DoubleEndedIterator<Item = (Seq, u64)> {
        let members = self
            .named(name)
            .into_iter()
            .flat_map(move |b| b.members.range(..before));
        members.map(|(seq, digest)| (seq, *digest))
    }

    fn key(&mut self, name: &str) -> BatchKey {
        if let Some(key) = self.keys.get(name) {
            return *key;
        }
        let key = loop {
            self.last_key = self.last_key.wrapping_add(1);
            if let Some(key) = BatchKey::new(self.last_key).filter(|k| !self.all.contains_key(k)) {
                break key;
            }
        };
        let name: Arc<str> = name.into();
        self.keys.insert(name.clone(), key);
        let (members, level) = Default::default();
        self.all.insert(
            key,
            Batch {
                name,
                members,
                level,
            },
        );
        key
    }

    /// Enters a job in its batch, where it stays until its outcome is in the stream.
    pub(super) fn join(&mut self, seq: Seq, name: &str, digest: u64, level: u32) -> BatchKey {
        let key = self.key(name);
        let batch = self.all.get_mut(&key).expect("a key has its batch");
        batch.members.insert(seq, digest);
        batch.level = batch.level.max(level);
        key
    }

    pub(super) fn level(&self, name: &str) -> Option<u32> {
        self.named(name).map(|batch| batch.level)
    }

    /// Returns the batch's name.
    pub(super) fn leave(&mut self, key: BatchKey, seq: Seq) -> Option<Arc<str>> {
        let batch = self.all.get_mut(&key)?;
        batch.members.remove(seq);
        let name = batch.name.clone();
        if batch.members.len() == 0 {
            self.keys.remove(&name);
            self.all.remove(&key);
        }
        Some(name)
    }
}

/// The batch that a stored job is in, and the job's digest.
pub(super) fn membership(record: &Record) -> Option<(&str, u64)> {
    match record.spec() {
        Some(job) => Some((job.batch.as_ref()?, job.digest())),
        None => BatchEntry::of(record.outcome()?).map(|(name, entry)| (name, entry.digest)),
    }
}

/// Adds to an outcome what its batch needs once the job's record is gone.
pub(super) fn annotate(finished: &mut Finished, job: &JobSpec, work: impl FnOnce() -> Work) {
    finished.batch.clone_from(&job.batch);
    if finished.batch.is_none() {
        return;
    }
    finished.work = Some(work());
    if finished.state != FinalState::Succeeded {
        attach_job(finished, job);
    }
}
