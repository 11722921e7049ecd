//! What has been set on a batch, as the state bucket stores it.

use std::sync::Arc;

use plimsoll_protocol::{OwnerName, Timestamp, api::BatchChange};
use plimsoll_wire::Seq;
use serde::{Deserialize, Serialize};

use super::{ClassKey, FORMAT};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BatchRules {
    v: u32,
    pub batch: Arc<str>,
    /// Set if a user's login made them. They then leave other owners' jobs alone.
    pub(crate) only: Option<OwnerName>,
    pub max_running: Option<u32>,
    /// With the last job that it is for.
    pub(crate) priority: Option<(i32, Seq)>,
    pub halt: Option<HaltAfter>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct HaltAfter {
    pub(crate) limit: u32,
    /// Tells this count from an earlier one.
    pub(crate) since: Timestamp,
    pub(crate) failures: u32,
}

impl BatchRules {
    pub fn new(batch: &str) -> Self {
        Self {
            v: FORMAT,
            batch: batch.into(),
            only: None,
            max_running: None,
            priority: None,
            halt: None,
        }
    }

    /// `accepted` is the last job so far.
    pub fn changed(mut self, change: &BatchChange, accepted: Seq, since: Timestamp) -> Self {
        self.max_running = change.max_running.unwrap_or(self.max_running);
        self.priority = (change.priority.map(|new| (new, accepted))).or(self.priority);
        if let Some(limit) = change.halt_after {
            self.halt = limit.map(|limit| HaltAfter {
                limit,
                since,
                failures: 0,
            });
        }
        self
    }

    pub(crate) fn cover(&self, owner: &OwnerName) -> bool {
        self.only.as_ref().is_none_or(|only| only == owner)
    }

    pub(crate) fn is_halted(&self) -> bool {
        self.halt.is_some_and(|halt| halt.failures >= halt.limit)
    }

    /// A batch that may halt has one from the start, so that the halt stops all its jobs at once.
    pub(crate) fn cap(&self) -> Option<u32> {
        match self.is_halted() {
            true => Some(0),
            false => self.max_running.or(self.halt.map(|_| u32::MAX)),
        }
    }

    /// Makes a job's class say what they ask of it.
    pub(crate) fn shape(&self, seq: Seq, key: &mut ClassKey) {
        key.capped_batch = self.cap().map(|_| self.batch.clone());
        if let Some((priority, _)) = self.priority.filter(|(_, last)| seq <= *last) {
            key.priority = priority;
        }
    }
}
