//! The queries that wait for a job's end.

use std::{collections::HashMap, sync::Arc};

use plimsoll_protocol::{JobEvent, JobId};
use tokio::sync::oneshot;

/// Those that have given up are cleared out no more often than this.
const LEAST_ADDED: usize = 1024;

#[derive(Default)]
pub(super) struct Waiters {
    all: HashMap<JobId, Vec<oneshot::Sender<Arc<JobEvent>>>>,
    /// How many may be added until the next clearing.
    allowance: usize,
}

impl Waiters {
    pub(super) fn add(&mut self, id: JobId, waiter: oneshot::Sender<Arc<JobEvent>>) {
        if self.allowance == 0 {
            self.all.retain(|_, waiters| {
                waiters.retain(|waiter| !waiter.is_closed());
                !waiters.is_empty()
            });
            self.allowance = LEAST_ADDED.max(self.all.values().map(Vec::len).sum());
        }
        self.allowance -= 1;
        self.all.entry(id).or_default().push(waiter);
    }

    pub(super) fn wake(&mut self, event: &Arc<JobEvent>) {
        for waiter in self.all.remove(&event.id).unwrap_or_default() {
            let _ = waiter.send(event.clone());
        }
    }
}
