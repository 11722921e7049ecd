//! The nodes that can be sent a job, the emptiest first.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_protocol::NodeName;

use super::room::Fullness;

/// Which jobs a node takes, and how full it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Opening {
    /// Its ordinary jobs fill its window, or overload its CPUs.
    pub urgent_only: bool,
    pub fullness: Fullness,
}

#[derive(Debug, Default)]
pub(super) struct OpenNodes {
    order: BTreeSet<(Opening, NodeName)>,
    openings: BTreeMap<NodeName, Opening>,
}

impl OpenNodes {
    pub(super) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// How full a node is, if it is open to jobs of this urgency.
    pub(super) fn get(&self, name: &NodeName, urgent: bool) -> Option<Fullness> {
        let opening = self.openings.get(name)?;
        (urgent || !opening.urgent_only).then_some(opening.fullness)
    }

    /// Those that are open to jobs of this urgency.
    pub(super) fn iter(&self, urgent: bool) -> impl Iterator<Item = (Fullness, &NodeName)> {
        let all = self.order.iter();
        all.take_while(move |(opening, _)| urgent || !opening.urgent_only)
            .map(|(opening, name)| (opening.fullness, name))
    }

    /// Files a node, or with `None`, takes it off.
    pub(super) fn set(&mut self, name: &NodeName, opening: Option<Opening>) {
        let before = match opening {
            Some(opening) => self.openings.insert(name.clone(), opening),
            None => self.openings.remove(name),
        };
        if before != opening {
            before.map(|before| self.order.remove(&(before, name.clone())));
            self.order.extend(opening.map(|now| (now, name.clone())));
        }
    }
}
