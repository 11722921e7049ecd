//! The distributor's room for large reports, shared among nodes in the order that they ask.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use serde::Serialize;

use crate::{Link, Moment};

/// Granted bytes that may be on their way at once, from all nodes together.
const POOL_BYTES: usize = 16 << 20;

/// After this a grant no longer counts against the pool, so that a hung node cannot block it. The
/// node may still use it, and gets no other until it has.
const GRANT_LIFE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
struct Share {
    bytes: usize,
    lapses: Moment,
    /// Whether the node's link has been given the grant.
    issued: bool,
}

/// A pool of bytes that nodes must ask for when their reports exceed their own small allowance.
#[derive(Debug, Clone)]
pub struct Intake<K> {
    free: usize,
    shares: BTreeMap<K, Share>,
    lapses: BTreeSet<(Moment, K)>,
    /// The nodes that wait, in order, and what each wants.
    line: VecDeque<K>,
    wants: BTreeMap<K, usize>,
}

impl<K: Ord + Clone> Default for Intake<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Ord + Clone> Intake<K> {
    pub fn new() -> Self {
        Self {
            free: POOL_BYTES,
            shares: BTreeMap::new(),
            lapses: BTreeSet::new(),
            line: VecDeque::new(),
            wants: BTreeMap::new(),
        }
    }

    /// Call after [`Link::on_frame`], and for each key from [`poll`](Self::poll). The link may then
    /// have a frame to send.
    pub fn serve<Out: Clone, In: Serialize>(
        &mut self,
        now: Moment,
        key: &K,
        link: &mut Link<Out, In>,
    ) {
        if link.grant_is_open() {
            return;
        }
        let its_turn = self.release(key).is_some_and(|share| !share.issued);
        let Some(bytes) = link.wanted() else {
            return self.leave_line(key);
        };
        if (its_turn || self.line.is_empty()) && bytes <= self.free {
            self.reserve(now, key, bytes, true);
            link.grant();
        } else if self.wants.insert(key.clone(), bytes).is_none() {
            self.line.push_back(key.clone());
        }
    }

    /// A node whose turn has come, and that must be served again. Call until it gives nothing.
    pub fn poll(&mut self, now: Moment) -> Option<K> {
        while let Some((_, key)) = self.lapses.first().filter(|(at, _)| *at <= now).cloned() {
            self.release(&key);
        }
        let bytes = self.wants[self.line.front()?];
        if bytes > self.free {
            return None;
        }
        let key = self.line.pop_front()?;
        self.wants.remove(&key);
        self.reserve(now, &key, bytes, false);
        Some(key)
    }

    /// When to poll again if nothing happens before.
    pub fn next_timeout(&self) -> Option<Moment> {
        self.line
            .front()
            .and(self.lapses.first())
            .map(|&(at, _)| at)
    }

    /// Forgets a node that has left, or whose link is replaced.
    pub fn remove(&mut self, key: &K) {
        self.release(key);
        self.leave_line(key);
    }

    fn reserve(&mut self, now: Moment, key: &K, bytes: usize, issued: bool) {
        let lapses = now + GRANT_LIFE;
        self.free -= bytes;
        self.shares.insert(
            key.clone(),
            Share {
                bytes,
                lapses,
                issued,
            },
        );
        self.lapses.insert((lapses, key.clone()));
    }

    fn release(&mut self, key: &K) -> Option<Share> {
        let (key, share) = self.shares.remove_entry(key)?;
        self.lapses.remove(&(share.lapses, key));
        self.free += share.bytes;
        Some(share)
    }

    fn leave_line(&mut self, key: &K) {
        if self.wants.remove(key).is_some() {
            self.line.retain(|waiting| waiting != key);
        }
    }
}
