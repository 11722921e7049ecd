//! When each bundle was last named. The store keeps such a bundle, also between two short jobs.

use std::collections::BTreeMap;

use plimsoll_protocol::Timestamp;

/// Far more than are in use at once. One that is forgotten only ages as any file does.
const MAX_BUNDLES: usize = 4096;

#[derive(Debug, Clone, Default)]
pub(crate) struct NamedBundles(BTreeMap<String, Timestamp>);

impl NamedBundles {
    pub(super) fn note(&mut self, now: Timestamp, object: &str) {
        if let Some(time) = self.0.get_mut(object) {
            return *time = now;
        }
        if self.0.len() >= MAX_BUNDLES {
            let mut all = Vec::from_iter(std::mem::take(&mut self.0));
            all.sort_by_key(|(_, time)| *time);
            self.0.extend(all.drain(MAX_BUNDLES / 2..));
        }
        self.0.insert(object.into(), now);
    }

    pub(crate) fn last_named(&self, object: &str) -> Option<Timestamp> {
        self.0.get(object).copied()
    }
}
