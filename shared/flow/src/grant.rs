//! Permission to send more than a node's allowance: the request, and the granting end's record of
//! it.

use serde::{Deserialize, Serialize};

use crate::frame::MAX_SPAN;

/// The most that one grant covers, which is NATS's limit on one message.
pub(crate) const MAX_GRANT_BYTES: usize = 1 << 20;

/// A request to send the messages numbered below `end`, which come to `bytes`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ask {
    pub(crate) end: u64,
    pub(crate) bytes: u64,
}

/// What the peer has asked for and been granted. `ack` is always the first message not yet here.
#[derive(Debug, Clone, Default)]
pub(crate) struct Grants {
    asked: Option<Ask>,
    granted: u64,
}

impl Grants {
    pub(crate) fn on_ask(&mut self, ask: Ask, ack: u64) {
        let plausible = ask.end <= ack + 2 * MAX_SPAN;
        if plausible && self.asked.is_none_or(|earlier| earlier.end < ask.end) {
            self.asked = Some(ask);
        }
    }

    /// The bytes that the peer waits to send. It gets no grant until it has used the last one.
    pub(crate) fn wanted(&self, ack: u64) -> Option<usize> {
        let ask = self
            .asked
            .filter(|ask| ask.end > ack && self.open(ack).is_none())?;
        Some(ask.bytes.min(MAX_GRANT_BYTES as u64) as usize)
    }

    pub(crate) fn grant(&mut self) {
        self.granted = self.asked.map_or(self.granted, |ask| ask.end);
    }

    /// The grant, until all its messages have arrived.
    pub(crate) fn open(&self, ack: u64) -> Option<u64> {
        (self.granted > ack).then_some(self.granted)
    }
}
