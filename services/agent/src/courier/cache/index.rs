//! What the cache has, and what goes first when room is needed. It does no I/O.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use plimsoll_wire::{Cached, ContentId, MAX_LISTED, SourceId};
use tokio::sync::{Mutex, OwnedMutexGuard};

/// As long as the store keeps a file by default.
const LONGEST_UNUSED: Duration = Duration::from_secs(7 * 24 * 3600);
/// Of files, and again of bundles. Each sample of the node looks at all of them.
const MAX_ENTRIES: usize = 4096;
/// A bundle that has just been found is about to be held.
const SPARED: Duration = Duration::from_secs(1);
/// A smaller file is no reason to prefer a node. A bundle always is, and counts as at least this.
const WORTH_LISTING: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::courier) enum Key {
    File(ContentId),
    Bundle(ContentId),
}

impl Key {
    fn is_bundle(self) -> bool {
        matches!(self, Self::Bundle(_))
    }
}

pub(super) struct Entry {
    /// Whoever holds the entry shares this, and whoever changes its files has locked it.
    pub lock: Arc<Mutex<()>>,
    /// On the disk or about to be, without its copies.
    pub bytes: u64,
    pub is_ready: bool,
    /// What the last job called it.
    pub known_as: Option<SourceId>,
    pub used: Instant,
    /// How many jobs have had a copy, and the copies that they have left.
    pub uses: u64,
    pub copies: Vec<PathBuf>,
}

impl Entry {
    fn is_held(&self) -> bool {
        Arc::strong_count(&self.lock) > 1
    }
}

/// What is to be removed from the disk. An entry stays locked until it has been.
#[derive(Default)]
pub(super) struct Waste {
    pub entries: Vec<(Key, OwnedMutexGuard<()>)>,
    pub copies: Vec<PathBuf>,
}

/// The cache's bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Stock {
    pub all: u64,
    /// Of the bundles that processes use. Everything else can be had back.
    pub pinned: u64,
}

#[derive(Default)]
pub(super) struct Index(HashMap<Key, Entry>);

impl Index {
    pub(super) fn entry(&mut self, key: Key) -> &mut Entry {
        self.0.entry(key).or_insert_with(|| Entry {
            lock: Arc::default(),
            bytes: 0,
            is_ready: false,
            known_as: None,
            used: Instant::now(),
            uses: 0,
            copies: Vec::new(),
        })
    }

    pub(super) fn get_mut(&mut self, key: Key) -> Option<&mut Entry> {
        self.0.get_mut(&key)
    }

    pub(super) fn stock(&self) -> Stock {
        let mut stock = Stock::default();
        for (key, entry) in &self.0 {
            stock.all += entry.bytes * (1 + entry.copies.len() as u64);
            if key.is_bundle() && entry.is_ready && entry.is_held() {
                stock.pinned += entry.bytes;
            }
        }
        stock
    }

    /// Gives up what is old or half made, and then copies and entries until no more than `room` is left, if that
    /// can be done: each time what was used longest ago.
    pub(super) fn trim(&mut self, now: Instant, room: u64) -> Waste {
        self.0
            .retain(|_, e| e.is_ready || e.bytes > 0 || e.is_held());
        let (mut waste, mut bytes) = (Waste::default(), self.stock().all);
        let bundles = self.0.keys().filter(|key| key.is_bundle()).count();
        // Apart, so that a run of small files costs no setup.
        let mut counts = [self.0.len() - bundles, bundles];
        let is_useless = |entry: &Entry| match entry.is_ready {
            true => now.duration_since(entry.used) > LONGEST_UNUSED,
            false => !entry.is_held(),
        };
        if bytes <= room && self.0.len() <= MAX_ENTRIES && !self.0.values().any(is_useless) {
            return waste;
        }
        let mut entries = Vec::from_iter(&mut self.0);
        entries.sort_by_key(|(_, entry)| entry.used);
        for (_, entry) in &mut entries {
            while let Some(copy) = entry.copies.pop_if(|_| bytes > room) {
                bytes -= entry.bytes;
                waste.copies.push(copy);
            }
        }
        for (key, entry) in entries {
            let is_spared = key.is_bundle() && now < entry.used + SPARED;
            let count = &mut counts[usize::from(key.is_bundle())];
            if (bytes > room || *count > MAX_ENTRIES || is_useless(entry))
                && !(is_spared || entry.is_held())
                && let Ok(lock) = entry.lock.clone().try_lock_owned()
            {
                bytes -= entry.bytes * (1 + entry.copies.len() as u64);
                (entry.bytes, entry.is_ready, *count) = (0, false, *count - 1);
                waste.copies.append(&mut entry.copies);
                waste.entries.push((*key, lock));
            }
        }
        waste
    }

    /// The entries that were used last, in an order that using them does not change.
    pub(super) fn list(&self) -> Vec<Cached> {
        let worthwhile = self.0.iter().filter(|(key, entry)| {
            entry.is_ready && (entry.bytes >= WORTH_LISTING || key.is_bundle())
        });
        let describe = |e: &Entry| Some((e.used, Cached(e.known_as?, e.bytes.max(WORTH_LISTING))));
        let mut all = Vec::from_iter(worthwhile.filter_map(|(_, entry)| describe(entry)));
        all.sort_by_key(|(used, _)| std::cmp::Reverse(*used));
        let mut last = Vec::from_iter(all.into_iter().take(MAX_LISTED).map(|(_, one)| one));
        last.sort_by_key(|Cached(source, _)| *source);
        last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: u8) -> ContentId {
        number.to_string().parse().unwrap()
    }

    #[test]
    fn copies_go_first_then_what_was_used_longest_ago_and_never_what_is_held() {
        let (mut index, began) = (Index::default(), Instant::now());
        let keys = [Key::Bundle(id(1)), Key::File(id(2)), Key::File(id(3))];
        for (seconds, key) in (0..).zip(keys) {
            let entry = index.entry(key);
            (entry.bytes, entry.is_ready) = (10, true);
            entry.used = began + Duration::from_secs(seconds);
        }
        index.entry(keys[2]).copies.push("copy".into());
        let held = index.entry(keys[0]).lock.clone();
        assert_eq!(
            index.stock(),
            Stock {
                all: 40,
                pinned: 10
            }
        );
        let half_made = Key::File(id(4));
        index.entry(half_made).bytes = 10;
        let mut trim = |after, room| {
            let waste = index.trim(began + after, room);
            let gone = Vec::from_iter(waste.entries.iter().map(|(key, _)| *key));
            (waste.copies.len(), gone)
        };
        let soon = Duration::from_secs(60);
        assert_eq!(trim(soon, 99), (0, vec![half_made]));
        assert_eq!(trim(soon, 40), (0, vec![]));
        assert_eq!(trim(soon, 39), (1, vec![]));
        assert_eq!(trim(soon, 29), (0, vec![keys[1]]));
        assert_eq!(trim(soon, 0), (0, vec![keys[2]]));
        drop(held);
        assert_eq!(trim(soon, 10), (0, vec![]));
        assert_eq!(trim(soon + LONGEST_UNUSED, 10), (0, vec![keys[0]]));
    }
}
