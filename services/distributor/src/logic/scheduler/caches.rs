//! Which nodes have which files and bundles, as far as they have said.

use std::collections::BTreeMap;

use plimsoll_protocol::NodeName;
use plimsoll_wire::{Cached, MAX_LISTED, SourceId};

#[derive(Debug, Default)]
pub(super) struct Caches {
    of_node: BTreeMap<NodeName, Vec<Cached>>,
    /// With the bytes that each has.
    hosts: BTreeMap<SourceId, BTreeMap<NodeName, u64>>,
}

impl Caches {
    pub(super) fn is_empty(&self) -> bool {
        self.hosts.is_empty()
    }

    /// Replaces what a node was known to have.
    pub(super) fn set(&mut self, name: &NodeName, mut cached: Vec<Cached>) {
        for Cached(source, _) in self.of_node.remove(name).unwrap_or_default() {
            let hosts = self.hosts.entry(source).or_default();
            hosts.remove(name);
            if hosts.is_empty() {
                self.hosts.remove(&source);
            }
        }
        cached.truncate(MAX_LISTED);
        for Cached(source, bytes) in &cached {
            let hosts = self.hosts.entry(*source).or_default();
            hosts.insert(name.clone(), *bytes);
        }
        if !cached.is_empty() {
            self.of_node.insert(name.clone(), cached);
        }
    }

    /// How much of these a node has.
    pub(super) fn bytes_on(&self, name: &NodeName, sources: &[SourceId]) -> u64 {
        let each = sources.iter().filter_map(|s| self.hosts.get(s)?.get(name));
        each.copied().fold(0, u64::saturating_add)
    }

    /// The nodes that have the largest of these.
    pub(super) fn hosts(&self, sources: &[SourceId]) -> impl Iterator<Item = &NodeName> + use<'_> {
        let known = sources.iter().filter_map(|source| self.hosts.get(source));
        let largest = known.max_by_key(|hosts| hosts.values().next());
        largest.into_iter().flat_map(BTreeMap::keys)
    }
}
