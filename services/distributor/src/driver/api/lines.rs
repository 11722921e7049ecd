//! Queries that have yet to be started, in a line for each client, so that a flood delays only its sender.

use std::collections::{HashMap, VecDeque};

/// A longer line is a flood.
const FLOOD: usize = 256;
/// How much of a flood is started in one round. Each step of any other work waits for that much.
const RATION: usize = 4;
/// In all lines. Past this, queries are left in their subscription.
const MOST: usize = 65_536;

pub(super) struct Lines<T> {
    by_client: HashMap<String, VecDeque<T>>,
    waiting: usize,
}

impl<T> Lines<T> {
    pub(super) fn new() -> Self {
        Self {
            by_client: HashMap::new(),
            waiting: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting == 0
    }

    pub(super) fn has_room(&self) -> bool {
        self.waiting < MOST
    }

    /// Whether a client has so many here that it alone could soon fill the lines.
    pub(super) fn is_crowded_by(&self, client: &str) -> bool {
        let own = self.by_client.get(client).map_or(0, VecDeque::len);
        2 * own >= MOST.saturating_sub(self.waiting - own)
    }

    pub(super) fn add(&mut self, client: String, query: T) {
        self.by_client.entry(client).or_default().push_back(query);
        self.waiting += 1;
    }

    /// Takes every short line whole, and a ration of each flood.
    pub(super) fn take_round(&mut self, mut start: impl FnMut(T)) {
        self.by_client.retain(|_, line| {
            let count = if line.len() > FLOOD {
                RATION
            } else {
                line.len()
            };
            line.drain(..count).for_each(&mut start);
            self.waiting -= count;
            !line.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_overtakes_a_flood_which_keeps_its_order() {
        let (mut lines, mut started) = (Lines::new(), Vec::new());
        (1..=1000).for_each(|n| lines.add("flood".into(), n));
        lines.add("other".into(), 0);
        lines.take_round(|n| started.push(n));
        assert!(started.contains(&0) && started.len() == RATION + 1);
        while !lines.is_empty() {
            lines.take_round(|n| started.push(n));
        }
        started.retain(|n| *n > 0);
        assert_eq!(started, Vec::from_iter(1..=1000));
    }
}
