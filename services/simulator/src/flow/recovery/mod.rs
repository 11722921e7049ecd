//! Ways to repair loss. Each has both ends of one flow, which talk only through the network.

mod go_back_n;
mod production;
mod selective;

pub(super) use go_back_n::GoBackN;
pub(super) use production::Production;
pub(super) use selective::Selective;

use super::scenario::Tick;

/// The models' long timeout, in round trips: the path, two buffers' worth of queue, and a margin.
const LONG_TIMEOUT: u64 = 4;

/// What the application and the window let a sender do.
#[derive(Debug, Clone, Copy)]
pub(super) struct Permit {
    /// Packets that exist so far.
    pub(super) offered: u64,
    /// The most that may be in flight.
    pub(super) window: u64,
}

pub(super) trait Recovery {
    type Data;
    type Ack;

    /// The sender's next packet, when the link can take one.
    fn transmit(&mut self, now: Tick, permit: Permit) -> Option<Self::Data>;

    /// The receiver's answer to a packet.
    fn on_data(&mut self, now: Tick, data: Self::Data) -> Option<Self::Ack>;

    fn on_ack(&mut self, now: Tick, ack: Self::Ack);

    /// Packets that the sender knows the receiver has kept. A count in order would jump by a whole
    /// window with each repair, which blurs a run of few round trips.
    fn delivered(&self) -> u64;

    fn retransmitted(&self) -> u64;
}
