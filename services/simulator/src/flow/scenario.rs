//! The situations that each design is put in.

use std::time::Duration;

use serde::Serialize;

/// The time that a link takes to send one packet.
pub(super) type Tick = u64;

/// 100,000 packets a second, so that Plimsoll's real timers meet round trips like its real ones.
const TICK: Duration = Duration::from_micros(10);

const LONG_HAUL: Duration = Duration::from_millis(50);

/// The window of a local network, whose switches a long haul has to use as well.
const LOCAL_WINDOW: u64 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Scenario {
    /// One flow, with random loss
    Loss,
    /// One receiver is slow; a bystander's flow shares only an upstream port with it
    Victim,
    /// One receiver of four hangs
    Storm,
    /// Sixteen senders burst at one receiver for less than a round trip
    Incast,
    /// One flow over a round trip of 50 ms, with slight loss
    LongHaul,
}

/// What each sender has to send.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Demand {
    /// This share of a link, for ever.
    Steady(f64),
    /// This many packets, at once.
    Burst(u64),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Setup {
    pub(super) senders: usize,
    /// Sender `i` sends to receiver `i % receivers`.
    pub(super) receivers: usize,
    pub(super) demand: Demand,
    /// The share of a link that receiver 0 can take, once the warm-up is over.
    pub(super) fault: Option<f64>,
    /// The chance that the trunk loses a packet.
    pub(super) loss: f64,
    /// The empty path's round trip, and so its bandwidth-delay product in packets.
    pub(super) round_trip: Tick,
    /// The packets that a port has room for.
    pub(super) buffer: u64,
    pub(super) tick: Duration,
    pub(super) warm_up: Tick,
    pub(super) length: Tick,
    pub(super) seed: u64,
}

impl Scenario {
    pub(super) fn setup(self, loss: Option<f64>, window: Option<u64>, seed: u64) -> Setup {
        let round_trip = window.unwrap_or(match self {
            Self::LongHaul => LONG_HAUL.div_duration_f64(TICK).round() as u64,
            _ => LOCAL_WINDOW,
        });
        // Enough packets for hundreds of losses, and enough round trips for a controller to settle.
        let length = (1000 * round_trip).clamp(100_000, 300_000);
        let base = Setup {
            senders: 1,
            receivers: 1,
            demand: Demand::Steady(1.0),
            fault: None,
            loss: 0.0,
            round_trip,
            buffer: round_trip,
            tick: TICK,
            warm_up: length / 10,
            length,
            seed,
        };
        // Together the flows fill nine tenths of the trunk, so only a fault can slow one down.
        let shared = |flows: usize, fault: f64| Setup {
            senders: flows,
            receivers: flows,
            demand: Demand::Steady(0.9 / flows as f64),
            fault: Some(fault),
            length: length / 2,
            ..base
        };
        let setup = match self {
            Self::Loss => Setup { loss: 0.01, ..base },
            Self::Victim => shared(2, 0.1),
            Self::Storm => shared(4, 0.0),
            Self::Incast => Setup {
                senders: 16,
                demand: Demand::Burst(round_trip * 4 / 5),
                warm_up: 0,
                ..base
            },
            Self::LongHaul => Setup {
                loss: 0.001,
                buffer: round_trip.min(LOCAL_WINDOW),
                tick: LONG_HAUL / round_trip as u32,
                ..base
            },
        };
        Setup {
            loss: loss.unwrap_or(setup.loss),
            ..setup
        }
    }
}

impl Setup {
    /// The delay between a host and its switch.
    pub(super) fn edge_delay(&self) -> Tick {
        (self.buffer / 6).max(1)
    }

    pub(super) fn trunk_delay(&self) -> Tick {
        (self.round_trip / 2)
            .saturating_sub(2 * self.edge_delay())
            .max(1)
    }

    pub(super) fn forward_delay(&self) -> Tick {
        2 * self.edge_delay() + self.trunk_delay()
    }
}

impl Demand {
    /// The packets that the application has handed over by `now`.
    pub(super) fn offered(self, now: Tick) -> u64 {
        match self {
            Self::Steady(share) => ((now + 1) as f64 * share) as u64,
            Self::Burst(packets) => packets,
        }
    }
}
