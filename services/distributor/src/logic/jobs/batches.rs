//! Which unfinished jobs are in each batch.
//!
//! Nothing is stored for a batch. Its unfinished jobs are in the queue, and the others' `finished`
//! events name it.

use std::{
    collections::{BTreeMap, VecDeque},
    num::NonZeroU32,
    sync::Arc,
};

use plimsoll_protocol::{FinalState, Finished, JobChange, JobSpec, Work};
use plimsoll_wire::Seq;

use crate::logic::model::{Record, SeqMap};

/// With the job in it, an event must still fit one NATS message, inside a record.
const MAX_EVENT_BYTES: usize = 900 << 10;

/// Stands for a batch's name in each of its jobs.
pub(super) type BatchKey = NonZeroU32;

#[derive(Debug)]
struct Batch {
    name: Arc<str>,
    /// Each one's digest.
    members: SeqMap<u64>,
    /// Includes every member whose first write is still to be confirmed.
    unwritten: VecDeque<Seq>,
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

    pub(super) fn has(&self, key: BatchKey, seq: Seq) -> bool {
        self.all
            .get(&key)
            .is_some_and(|batch| batch.members.get(seq).is_some())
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
        let (members, unwritten) = Default::default();
        self.all.insert(
            key,
            Batch {
                name,
                members,
                unwritten,
            },
        );
        key
    }

    /// Enters a job in its batch, if it has one. It stays until its outcome is in the stream.
    pub(super) fn join(&mut self, seq: Seq, record: &Record, is_new: bool) -> Option<BatchKey> {
        let (name, digest) = match (record.spec(), record.outcome().map(|event| &event.change)) {
            (Some(job), _) => (job.batch.as_ref()?, job.digest()),
            (_, Some(JobChange::Finished(done))) => (done.batch.as_ref()?, read_digest(done)?),
            _ => return None,
        };
        let key = self.key(name);
        let batch = self.all.get_mut(&key)?;
        batch.members.insert(seq, digest);
        batch.unwritten.extend(is_new.then_some(seq));
        Some(key)
    }

    /// Whether a successor would find every job that is in the batch so far.
    pub(super) fn is_written(&mut self, name: &str, is_unwritten: impl Fn(Seq) -> bool) -> bool {
        let Some(batch) = self.keys.get(name).and_then(|key| self.all.get_mut(key)) else {
            return true;
        };
        while (batch.unwritten.pop_front_if(|seq| !is_unwritten(*seq))).is_some() {}
        batch.unwritten.is_empty()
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

pub(super) fn read_digest(finished: &Finished) -> Option<u64> {
    u64::from_str_radix(&finished.work.as_ref()?.digest, 16).ok()
}

/// Adds to an outcome what its batch needs once the job's record is gone.
///
/// `last_seq` is the last message that has been read.
pub(super) fn annotate(finished: &mut Finished, job: &JobSpec, last_seq: Seq) {
    finished.batch.clone_from(&job.batch);
    if finished.batch.is_none() {
        return;
    }
    finished.work = Some(Work::new(format!("{:016x}", job.digest()), last_seq));
    if finished.state != FinalState::Succeeded {
        finished.job = Some(Box::new(job.clone()));
        if !serde_json::to_vec(finished).is_ok_and(|json| json.len() <= MAX_EVENT_BYTES) {
            finished.job = None;
        }
    }
}
