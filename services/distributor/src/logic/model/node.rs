//! What placement needs to be told about a node.

use plimsoll_protocol::{Counts, NodeState, Resource};
use plimsoll_wire::{FIRST_LEVEL, Gauge, Offer};

/// What a node offers, and its latest load.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Machine<'a> {
    pub offer: &'a Offer,
    pub gauge: &'a Gauge,
    /// The counted resources that it shares with all nodes.
    pub pools: &'a Counts,
}

impl Machine<'_> {
    /// Which job fields and orders its agent understands. Until it has told, only the first release's.
    pub(crate) fn level(&self) -> u32 {
        self.offer.level.max(FIRST_LEVEL)
    }
}

/// Why a node takes no job of any size now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Closed {
    /// It is paused or overloaded.
    Short(Resource),
    /// It has as many unstarted jobs as it may, or has just handed one back.
    Busy,
    /// It drains or rests.
    Restricted(NodeState),
    Silent,
}

/// A job that fails within this many seconds has failed "at once", which may be its node's fault.
pub(crate) const QUICK: f64 = 2.0;
