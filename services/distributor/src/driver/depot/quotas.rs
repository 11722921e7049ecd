//! What each user's login holds in the file store, and whether it may hold more.
//!
//! The store has the last word, in a [`Holding`] on each message. Each sweep recounts from those.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    ops::{Add, Sub},
};

use plimsoll_protocol::{OwnerName, Size};
use serde::{Deserialize, Serialize};

/// A message's headers and the server's framing, at most.
const MESSAGE_OVERHEAD: usize = 256;

/// The two things that the store can run out of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Amount {
    pub bytes: u64,
    pub messages: u64,
}

/// The messages of one subject, and the user who stored them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Holding {
    pub user: OwnerName,
    #[serde(flatten)]
    pub amount: Amount,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "{user} holds {held} of the file store, unfinished uploads included, and has reached the \
     maximum {unit} for one user, which is half of what the others leave: free room with \
     `plimsoll fetch --remove`, or ask an admin to raise --files-size"
)]
pub(super) struct OverShare {
    user: OwnerName,
    held: String,
    unit: &'static str,
}

#[derive(Debug, Default)]
pub(super) struct Quotas {
    /// By a hash of the subject, since there may be a million.
    entries: HashMap<u64, Entry>,
    hasher: RandomState,
    totals: HashMap<OwnerName, Amount>,
    /// What the store had left when it was last measured, less what users have added since.
    pub free: Amount,
    /// The number of the latest count.
    count: u32,
    has_refused: bool,
}

#[derive(Debug)]
struct Entry {
    holding: Holding,
    /// The latest count during which it was seen or changed.
    count: u32,
}

impl Amount {
    /// What messages with so many bytes in all take up on a subject.
    pub(super) fn of(subject: &str, bytes: u64, messages: u64) -> Self {
        let overhead = messages * (subject.len() + MESSAGE_OVERHEAD) as u64;
        let bytes = bytes + overhead;
        Self { bytes, messages }
    }

    fn exceeds(self, other: Self) -> bool {
        self.bytes > other.bytes || self.messages > other.messages
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            messages: self.messages.saturating_add(other.messages),
        }
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_sub(other.bytes),
            messages: self.messages.saturating_sub(other.messages),
        }
    }
}

impl Holding {
    pub(super) fn new(user: &OwnerName, amount: Amount) -> Self {
        let user = user.clone();
        Self { user, amount }
    }
}

impl Quotas {
    pub(super) fn get(&self, subject: &str) -> Option<&Holding> {
        let entry = self.entries.get(&self.hasher.hash_one(subject))?;
        Some(&entry.holding)
    }

    /// Sets what a subject holds. It may grow only while its user has no more than stays free,
    /// which is half of what the others leave.
    pub(super) fn hold(&mut self, subject: &str, holding: Holding) -> Result<(), OverShare> {
        let before = self.get(subject).filter(|old| old.user == holding.user);
        let before = before.map(|old| old.amount).unwrap_or_default();
        let (more, held) = (holding.amount - before, self.total(&holding.user));
        let (would_hold, would_leave) = (held + more, self.free - more);
        if more != Amount::default() && would_hold.exceeds(would_leave) {
            self.has_refused = true;
            let (held, unit) = match would_hold.bytes > would_leave.bytes {
                true => (Size(held.bytes).to_string(), "bytes"),
                false => (format!("{} messages", held.messages), "messages"),
            };
            let user = holding.user;
            return Err(OverShare { user, held, unit });
        }
        self.free = would_leave + (before - holding.amount);
        self.insert(subject, holding);
        Ok(())
    }

    /// Takes back what a write that failed was to add.
    pub(super) fn refund(&mut self, subject: &str, amount: Amount) {
        if let Some(mut holding) = self.remove(self.hasher.hash_one(subject)) {
            holding.amount = holding.amount - amount;
            self.free = self.free + amount;
            if holding.amount.messages > 0 {
                self.insert(subject, holding);
            }
        }
    }

    pub(super) fn release(&mut self, subject: &str) {
        if let Some(holding) = self.remove(self.hasher.hash_one(subject)) {
            self.free = self.free + holding.amount;
        }
    }

    /// Whether a user has over half of what it may hold.
    pub(super) fn is_crowded(&self, user: &OwnerName) -> bool {
        let held = self.total(user);
        (held + held + held).exceeds(self.free)
    }

    /// Whether a sweep might give a user room. Others remove files too, which only a count shows.
    pub(super) fn wants_sweep(&self) -> bool {
        self.has_refused || self.totals.keys().any(|user| self.is_crowded(user))
    }

    pub(super) fn begin_count(&mut self) {
        (self.count, self.has_refused) = (self.count.wrapping_add(1), false);
    }

    /// The subject has messages still.
    pub(super) fn seen(&mut self, subject: &str) {
        if let Some(entry) = self.entries.get_mut(&self.hasher.hash_one(subject)) {
            entry.count = self.count;
        }
    }

    /// The store says so. What is known already may be newer.
    pub(super) fn found(&mut self, subject: &str, holding: Holding) {
        match self.get(subject) {
            Some(known) if known.user == holding.user => self.seen(subject),
            _ => self.insert(subject, holding),
        }
    }

    /// Forgets the subjects that were neither seen nor written since the count began.
    pub(super) fn end_count(&mut self) {
        let gone = self.entries.iter().filter(|(_, e)| e.count != self.count);
        for key in Vec::from_iter(gone.map(|(key, _)| *key)) {
            self.remove(key);
        }
    }

    fn total(&self, user: &OwnerName) -> Amount {
        self.totals.get(user).copied().unwrap_or_default()
    }

    fn insert(&mut self, subject: &str, mut holding: Holding) {
        let (key, count) = (self.hasher.hash_one(subject), self.count);
        self.remove(key);
        let total = self.totals.entry(holding.user);
        // One copy of the name serves all of a user's entries.
        holding.user = total.key().clone();
        let total = total.or_default();
        *total = *total + holding.amount;
        self.entries.insert(key, Entry { holding, count });
    }

    fn remove(&mut self, key: u64) -> Option<Holding> {
        let holding = self.entries.remove(&key)?.holding;
        if let Some(total) = self.totals.get_mut(&holding.user) {
            *total = *total - holding.amount;
        }
        Some(holding)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(user: &str, bytes: u64, messages: u64) -> Holding {
        Holding::new(&user.parse().unwrap(), Amount { bytes, messages })
    }

    fn with_room(bytes: u64, messages: u64) -> Quotas {
        let free = Amount { bytes, messages };
        Quotas {
            free,
            ..Quotas::default()
        }
    }

    /// How many subjects of that size the user gets.
    fn fill(quotas: &mut Quotas, user: &str, bytes: u64) -> usize {
        let fits = |n: &u32| (quotas.hold(&format!("{user}{n}"), holding(user, bytes, 1))).is_ok();
        (0..).take_while(fits).count()
    }

    #[test]
    fn each_user_gets_half_of_what_the_others_leave_in_bytes_and_in_messages() {
        for (mut quotas, bytes, unit) in [
            (with_room(800, 1000), 10, "maximum bytes"),
            (with_room(1000, 80), 1, "maximum messages"),
        ] {
            let got = ["a", "b", "c"].map(|user| fill(&mut quotas, user, bytes));
            assert_eq!(got, [40, 20, 10]);
            let refused = quotas.hold("more", holding("a", bytes, 1)).unwrap_err();
            assert!(refused.to_string().contains(unit), "{refused}");
            // A repeat adds nothing.
            assert_eq!(quotas.hold("a0", holding("a", bytes, 1)), Ok(()));
        }
    }

    #[test]
    fn room_comes_back_by_a_release_a_refund_or_a_count() {
        let mut quotas = with_room(100, 100);
        assert_eq!(fill(&mut quotas, "a", 10), 5);
        let a = "a".parse().unwrap();
        assert!(quotas.is_crowded(&a));
        quotas.release("a0");
        quotas.refund("a1", holding("a", 10, 1).amount);
        assert_eq!((quotas.total(&a).bytes, quotas.free.bytes), (30, 70));
        assert_eq!(quotas.get("a1"), None);

        quotas.begin_count();
        quotas.seen("a2");
        quotas.found("of a predecessor", holding("a", 2, 1));
        quotas.hold("meanwhile", holding("a", 1, 1)).unwrap();
        quotas.end_count();
        assert_eq!(quotas.total(&a).bytes, 13);
        assert!(!quotas.wants_sweep());
    }
}
