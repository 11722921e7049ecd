//! Drops what one subject sends beyond its rate limit, before it costs any parsing.

use std::{collections::BTreeMap, time::Duration};

use async_nats::{Message, Subject};
use plimsoll_flow::Moment;

use crate::logic::MAX_NODES;

const PERIOD: Duration = Duration::from_millis(250);
/// Per period. An agent sends two a second, and a few more around a watermark.
const MESSAGES: usize = 16;
const BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct RateLimiter {
    since: Moment,
    spent: BTreeMap<Subject, usize>,
}

impl RateLimiter {
    pub(crate) fn admit(&mut self, now: Moment, message: &Message) -> bool {
        if now.since(self.since) >= PERIOD || self.spent.len() >= 2 * MAX_NODES {
            self.since = now;
            self.spent.clear();
        }
        let spent = self.spent.entry(message.subject.clone()).or_default();
        let admitted = *spent < BYTES;
        *spent = spent.saturating_add(message.payload.len().max(BYTES / MESSAGES));
        admitted
    }
}
