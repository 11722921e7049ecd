//! What operators set, as the state bucket stores it.

use serde::{Deserialize, Serialize};

use super::FORMAT;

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
