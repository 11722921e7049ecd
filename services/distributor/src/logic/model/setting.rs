//! What operators set, as the state bucket stores it.

use std::sync::Arc;

use plimsoll_protocol::{NodeName, OwnerName, api::Limits};
use serde::{Deserialize, Serialize};

use super::{BatchRules, FORMAT};

/// `None` lifts a drain or a cap, and removes a pool.
#[derive(Debug, Clone, PartialEq)]
pub enum Setting {
    Drain(NodeName, Option<Drain>),
    /// How many jobs of a kind may run at once.
    Cap(String, Option<u32>),
    /// How many of a counted resource the whole cluster has.
    Pool(String, Option<u32>),
    Owner(OwnerName, Limits),
    /// Removes what is stored about the drain of a node that is gone.
    Forget(NodeName),
    Batch(BatchRules),
    /// Removes the rules of a batch that has long been over.
    ForgetBatch(Arc<str>),
}

/// An operator's order that a node start nothing new.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    v: u32,
    /// Requeue its jobs, where otherwise they would finish.
    pub(crate) now: bool,
}

impl Drain {
    pub fn new(now: bool) -> Self {
        Self { v: FORMAT, now }
    }
}
