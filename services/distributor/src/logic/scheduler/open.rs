//! The nodes that can be sent a job, the emptiest first.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_protocol::NodeName;

use super::room::Fullness;

#[derive(Debug, Default)]
pub(super) struct OpenNodes {
    order: BTreeSet<(Fullness, NodeName)>,
    fullness: BTreeMap<NodeName, Fullness>,
}

impl OpenNodes {
    pub(super) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub(super) fn contains(&self, name: &NodeName) -> bool {
        self.fullness.contains_key(name)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Fullness, &NodeName)> {
        self.order.iter().map(|(fullness, name)| (*fullness, name))
    }

    /// Files a node by how full it is, or with `None`, takes it off.
    pub(super) fn set(&mut self, name: &NodeName, fullness: Option<Fullness>) {
        let before = match fullness {
            Some(fullness) => self.fullness.insert(name.clone(), fullness),
            None => self.fullness.remove(name),
        };
        if before != fullness {
            before.map(|before| self.order.remove(&(before, name.clone())));
            self.order.extend(fullness.map(|now| (now, name.clone())));
        }
    }
}
