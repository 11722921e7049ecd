//! The sending half of a link: keeps each message until it is acknowledged, and finds what was lost.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::{Bound, Range},
};

use crate::{
    frame::{MAX_RANGES, MAX_SPAN, Stamp},
    grant::{Ask, MAX_GRANT_BYTES},
};

/// A frame carries this much, or one larger message. It leaves room for sizes that are only rough.
const FRAME_BYTES: usize = 256 << 10;

/// What a message's number and brackets add to it.
const MESSAGE_OVERHEAD: usize = 16;

/// The most that a timeout sends again. Silence more often means a busy peer than a loss, and the
/// answer to even an empty probe tells exactly what is missing.
const PROBE_BYTES: usize = 4 << 10;

/// IRN's `N`: with no more frames than this in flight, the short timeout applies.
const FEW_FRAMES: usize = 3;

#[derive(Debug, Clone)]
struct Sent<T> {
    message: T,
    bytes: usize,
    /// Whether it counts against the allowance, rather than a grant.
    ungranted: bool,
    /// The frame that last carried it.
    stamp: Stamp,
}

#[derive(Debug, Clone)]
pub(crate) struct Sender<T> {
    queue: VecDeque<(T, usize)>,
    /// The number of the first message in `queue`.
    next: u64,
    flight: BTreeMap<u64, Sent<T>>,
    /// Each message of `flight` is in one of these two.
    travelling: BTreeSet<(Stamp, u64)>,
    lost: BTreeSet<u64>,
    /// Bytes that may be in flight without a grant, and how many are.
    allowance: usize,
    ungranted_bytes: usize,
    ask: Option<Ask>,
    granted: u64,
    retransmissions: u64,
}

impl<T: Clone> Sender<T> {
    pub(crate) fn new(allowance: usize) -> Self {
        Self {
            queue: VecDeque::new(),
            next: 0,
            flight: BTreeMap::new(),
            travelling: BTreeSet::new(),
            lost: BTreeSet::new(),
            allowance,
            ungranted_bytes: 0,
            ask: None,
            granted: 0,
            retransmissions: 0,
        }
    }

    pub(crate) fn push(&mut self, message: T, bytes: usize) {
        let bytes = bytes.saturating_add(MESSAGE_OVERHEAD).min(MAX_GRANT_BYTES);
        self.queue.push_back((message, bytes));
    }

    pub(crate) fn queued(&self) -> usize {
        self.queue.len()
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.flight.len()
    }

    pub(crate) fn retransmissions(&self) -> u64 {
        self.retransmissions
    }

    pub(crate) fn little_in_flight(&self) -> bool {
        let frame_after = |&(stamp, _): &(Stamp, u64)| {
            let later = (Bound::Excluded((stamp, u64::MAX)), Bound::Unbounded);
            self.travelling.range(later).next().copied()
        };
        std::iter::successors(self.travelling.first().copied(), frame_after)
            .nth(FEW_FRAMES)
            .is_none()
    }

    /// Whether a peer could honestly have sent this ack.
    pub(crate) fn is_plausible(&self, ack: u64, ranges: &[(u64, u64)]) -> bool {
        ack <= self.next
            && ranges.len() <= MAX_RANGES
            && ranges
                .iter()
                .all(|&(start, end)| start < end && end <= self.next)
    }

    pub(crate) fn on_ack(&mut self, ack: u64, ranges: &[(u64, u64)], echo: Stamp) {
        self.forget(0..ack);
        for &(start, end) in ranges {
            self.forget(start..end);
        }
        // NATS keeps one publisher's order, so what left no later than the echoed frame and has not
        // arrived is lost. If it was only overtaken, the price is one repeat.
        while let Some(&(stamp, number)) = self.travelling.first()
            && stamp <= echo
        {
            self.travelling.pop_first();
            self.lost.insert(number);
        }
    }

    fn forget(&mut self, numbers: Range<u64>) {
        for (number, sent) in self.flight.extract_if(numbers, |_, _| true) {
            self.travelling.remove(&(sent.stamp, number));
            self.lost.remove(&number);
            if sent.ungranted {
                self.ungranted_bytes -= sent.bytes;
            }
        }
    }

    /// Gives up on the oldest messages, as many as fit in a probe.
    pub(crate) fn on_timeout(&mut self) {
        let mut bytes = 0;
        for (&number, sent) in &self.flight {
            bytes += sent.bytes;
            if bytes > PROBE_BYTES {
                break;
            }
            self.travelling.remove(&(sent.stamp, number));
            self.lost.insert(number);
        }
    }

    /// At most `count` messages for the frame `stamp`: lost ones, then new ones while fewer than
    /// `limit` are in flight.
    pub(crate) fn fill(&mut self, stamp: Stamp, count: usize, limit: usize) -> Vec<(u64, T)> {
        let mut messages = Vec::new();
        let mut frame_bytes = 0;
        while messages.len() < count
            && let Some((number, bytes)) = self.candidate(limit)
            && (messages.is_empty() || frame_bytes + bytes <= FRAME_BYTES)
        {
            frame_bytes += bytes;
            messages.extend(
                self.transmit(number, stamp)
                    .map(|message| (number, message)),
            );
        }
        messages
    }

    /// The number and size of the message that may go next.
    fn candidate(&self, limit: usize) -> Option<(u64, usize)> {
        if let Some(number) = self.lost.first() {
            return Some((*number, self.flight[number].bytes));
        }
        let &(_, bytes) = self.queue.front()?;
        let oldest = self.flight.keys().next().unwrap_or(&self.next);
        let allowed =
            self.flight.len() < limit && self.next - oldest < MAX_SPAN && !self.needs_grant();
        allowed.then_some((self.next, bytes))
    }

    fn transmit(&mut self, number: u64, stamp: Stamp) -> Option<T> {
        if self.lost.remove(&number) {
            self.retransmissions += 1;
        } else {
            let (message, bytes) = self.queue.pop_front()?;
            let ungranted = number >= self.granted;
            if ungranted {
                self.ungranted_bytes += bytes;
            }
            self.flight.insert(
                number,
                Sent {
                    message,
                    bytes,
                    ungranted,
                    stamp,
                },
            );
            self.next += 1;
        }
        self.travelling.insert((stamp, number));
        let sent = self.flight.get_mut(&number)?;
        sent.stamp = stamp;
        Some(sent.message.clone())
    }

    fn needs_grant(&self) -> bool {
        let too_large = |&(_, bytes): &(T, usize)| self.ungranted_bytes + bytes > self.allowance;
        self.next >= self.granted && self.queue.front().is_some_and(too_large)
    }

    /// Asks for a grant if the next message needs one. Returns whether the ask is new.
    pub(crate) fn renew_ask(&mut self) -> bool {
        if self.ask().is_some() || !self.needs_grant() {
            return false;
        }
        let mut ask = Ask {
            end: self.next,
            bytes: 0,
        };
        for &(_, bytes) in self.queue.iter().take(MAX_SPAN as usize) {
            if ask.bytes as usize + bytes > MAX_GRANT_BYTES {
                break;
            }
            ask.end += 1;
            ask.bytes += bytes as u64;
        }
        self.ask = Some(ask);
        true
    }

    /// The ask, until it is granted or its messages have left within the allowance.
    pub(crate) fn ask(&self) -> Option<Ask> {
        self.ask.filter(|ask| ask.end > self.next.max(self.granted))
    }

    pub(crate) fn on_grant(&mut self, end: u64) {
        if self.ask.is_some_and(|ask| end <= ask.end) {
            self.granted = self.granted.max(end);
        }
    }
}
