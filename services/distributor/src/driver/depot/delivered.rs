//! Removing outputs early: those that were delivered when room is short, and a dismissed job's.

use std::sync::Arc;

use plimsoll_bus::{FileLimits, Object, Store, StoreError};
use tokio::time::{Instant, sleep};
use tracing::{debug, info};

use super::{
    Depot,
    expiry::{Due, is_crowded, maker, surplus},
    quotas::Amount,
};

/// After a refusal this part of the store is freed at least. It may have been refused for a user's
/// share or for the account's storage, while the store is not crowded.
const LEAST_DIVISOR: u64 = 16;
/// Outputs that one round removes, or finds that jobs still name.
const MAX_DUE: usize = 4096;

/// How far the descriptions have been read. Marking an output as delivered stores its description
/// anew, so they come in the order of their delivery, and none needs reading twice.
#[derive(Default)]
pub(super) struct Delivered {
    read: u64,
    connects: u64,
    /// Read, and named by an unfinished job then.
    spared: Vec<Due>,
    /// When the last round that removed any ended.
    freed: Option<Instant>,
}

/// Keeps half of the store free, for writers that would not ask for room.
pub(super) async fn run(depot: Arc<Depot>) {
    loop {
        depot.crowded.notified().await;
        let began = Instant::now();
        if let Err(error) = depot.remove_delivered(false).await {
            debug!("could not remove delivered outputs: {error}");
        }
        // As sweeps do, it takes a tenth of the time at most.
        sleep(10 * began.elapsed()).await;
    }
}

fn amount(due: &Due) -> Amount {
    Amount {
        bytes: due.object.size,
        messages: due.object.chunks + 1,
    }
}

impl Depot {
    /// For a write that the store has refused, and that is then tried once more.
    pub(in crate::driver) async fn make_room(&self) -> Result<(), StoreError> {
        if !self.remove_delivered(true).await? || is_crowded(&self.bus.file_limits().await?) {
            self.sweep_if_quick().await?;
        }
        Ok(())
    }

    pub(super) fn note_use(&self, limits: &FileLimits) {
        if is_crowded(limits) {
            self.crowded.notify_one();
        }
    }

    /// Removes the oldest until the store is not crowded. Returns whether any went since the call.
    pub(super) async fn remove_delivered(&self, was_refused: bool) -> Result<bool, StoreError> {
        let asked = Instant::now();
        let mut delivered = self.delivered.lock().await;
        let limits = self.bus.file_limits().await?;
        let mut wanted = surplus(&limits);
        if was_refused && delivered.freed < Some(asked) {
            wanted.bytes = wanted.bytes.max(limits.room / LEAST_DIVISOR);
        }
        // These are the oldest, so each round asks about them again.
        let mut due = Vec::new();
        if wanted != Amount::default() {
            due.append(&mut delivered.spared);
        }
        let (all, mut removed) = (self.bus.all_objects(), 0);
        // Should this fail half-way, it starts again at the beginning. So it does after a restart
        // of NATS, which may give out sequences again.
        let mut read = std::mem::take(&mut delivered.read);
        if std::mem::replace(&mut delivered.connects, self.bus.connects()) != delivered.connects {
            read = 0;
        }
        while wanted != Amount::default() {
            let mut lacking = due.iter().fold(wanted, |left, due| left - amount(due));
            while lacking != Amount::default()
                && due.len() < MAX_DUE
                && let Some(found) = self.bus.read_matching(Store::Files, &all, read + 1).await?
            {
                read = found.seq;
                let object = Object::decode(&found.payload);
                if let Some(object) = object.filter(|it| it.is_delivered() && maker(it).is_some()) {
                    let (subject, seq) = (found.subject, found.seq);
                    due.push(Due {
                        object,
                        subject,
                        seq,
                    });
                    lacking = lacking - amount(&due[due.len() - 1]);
                }
            }
            if due.is_empty() {
                break;
            }
            let spared = self.spare_the_needed(&mut due).await?;
            delivered.spared.extend(spared);
            for due in due.drain(..) {
                if wanted == Amount::default() {
                    delivered.spared.push(due);
                } else if self.remove_unless_renewed(&due).await? {
                    (wanted, removed) = (wanted - amount(&due), removed + 1);
                }
            }
        }
        // With more to remember than that, the next round reads them again.
        match delivered.spared.len() > MAX_DUE {
            true => delivered.spared.clear(),
            false => delivered.read = read,
        }
        if removed > 0 {
            info!("removed {removed} delivered outputs, for room");
            delivered.freed = Some(Instant::now());
            *self.measured.lock().await = None;
        }
        Ok(delivered.freed >= Some(asked))
    }

    /// Removes a job's outputs, and those of its uploads that no unfinished job names.
    pub(in crate::driver) async fn give_up(
        &self,
        outputs: &[&str],
        uploads: &[&str],
    ) -> Result<(), StoreError> {
        for name in outputs {
            if let Some(object) = self.bus.object(name).await? {
                self.remove(&object).await?;
            }
        }
        let mut due = Vec::new();
        for name in uploads {
            let subject = self.description_subject(name);
            if let Some(found) = self.bus.read_last(Store::Files, &subject).await?
                && let Some(object) = Object::decode(&found.payload)
            {
                let seq = found.seq;
                due.push(Due {
                    object,
                    subject,
                    seq,
                });
            }
        }
        self.spare_the_needed(&mut due).await?;
        for due in &due {
            self.remove_unless_renewed(due).await?;
        }
        Ok(())
    }
}
