//! Removing the checkpoints that no attempt will start from. Their age does not count.

use std::{collections::BTreeMap, sync::MutexGuard};

use plimsoll_bus::{Object, Store, StoreError};
use plimsoll_wire::{AttemptId, depot::CHECKPOINT};

use super::Depot;
use crate::{
    driver::keys,
    logic::{Distributor, Record, views},
};

/// Those in the store. A sweep finds the ones that an earlier leader stored.
pub(super) type Checkpoints = BTreeMap<AttemptId, Object>;

/// The attempt whose checkpoint an object is.
fn maker(object: &Object) -> Option<AttemptId> {
    let path = object.name.strip_prefix("out/")?;
    let [_, attempt, index] = Vec::from_iter(path.split('/'))[..] else {
        return None;
    };
    super::attempt_of(attempt).filter(|_| index.parse() == Ok(CHECKPOINT))
}

/// Of the attempts that have stored one, in order: all but each unfinished job's latest.
fn doubtful(logic: &Distributor, stored: &[AttemptId]) -> Vec<AttemptId> {
    let by_job = stored.chunk_by(|a, b| a.job() == b.job());
    let doubtful = by_job.flat_map(|attempts| {
        let job = attempts[0].job();
        let is_unfinished = (views::unfinished(logic, job, 1).iter()).any(|(seq, _)| *seq == job);
        &attempts[..attempts.len() - usize::from(is_unfinished)]
    });
    doubtful.copied().collect()
}

impl Depot {
    fn checkpoints(&self) -> MutexGuard<'_, Checkpoints> {
        self.checkpoints.lock().expect("no holder panics")
    }

    /// Says whether a stored object is a checkpoint, which is then looked after here.
    pub(super) fn note_checkpoint(&self, object: &Object) -> bool {
        let noted = maker(object).map(|attempt| self.checkpoints().insert(attempt, object.clone()));
        noted.is_some()
    }

    pub(super) async fn remove_spent_checkpoints(&self) -> Result<(), StoreError> {
        let all = Vec::from_iter(self.checkpoints().keys().copied());
        if all.is_empty() {
            return Ok(());
        }
        let doubtful = self.consult(move |logic| doubtful(logic, &all));
        for attempt in doubtful.await? {
            // The record decides, since a successor would go by that.
            let key = Store::Queue.key(self.bus.namespace(), &keys::job(attempt.job()));
            let stored = self.bus.read_last(Store::Queue, &key).await?;
            let is_needed = stored.is_some_and(|stored| {
                let record = Record::decode(&stored.payload);
                record.is_none_or(|record| record.may_restore(attempt))
            });
            let spent = self.checkpoints().get(&attempt).cloned();
            if let Some(spent) = spent.filter(|_| !is_needed) {
                self.remove(&spent).await?;
                self.checkpoints().remove(&attempt);
            }
        }
        Ok(())
    }
}
