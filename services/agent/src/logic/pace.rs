//! When to sample: seldom while nothing can go wrong soon, often while something can.

use std::time::Duration;

use plimsoll_flow::Moment;

/// Bytes a second that a job may begin to take without warning: about what one core can fault in.
const SUDDEN_GROWTH: f64 = 2.0 * (1u64 << 30) as f64;
/// Samples are at least this far apart, plus a little for each attempt, to bound their cost.
const SHORTEST_GAP: Duration = Duration::from_millis(15);
const GAP_PER_ATTEMPT: Duration = Duration::from_micros(100);
/// A request that goes unanswered for this long is made again.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// The request that has not been answered yet.
    asked: Option<Moment>,
    sampled: Moment,
    used: u64,
    /// Bytes a second, between the last two samples.
    growth: f64,
}

impl Pace {
    pub(super) fn ask(&mut self, now: Moment) {
        self.asked = Some(now);
    }

    /// When the sample that is awaited was asked for.
    pub(super) fn asked(&self) -> Moment {
        self.asked.unwrap_or(self.sampled)
    }

    /// `used` is the memory and disk of all attempts and workers together.
    pub(super) fn sampled(&mut self, now: Moment, used: u64) {
        let interval = now.since(self.sampled).max(SHORTEST_GAP);
        *self = Self {
            asked: None,
            sampled: now,
            used,
            growth: used.saturating_sub(self.used) as f64 / interval.as_secs_f64(),
        };
    }

    /// The soonest that `headroom` bytes could be gone.
    pub(super) fn could_fill(&self, headroom: f64) -> Moment {
        let seconds = headroom.max(0.0) / SUDDEN_GROWTH.max(2.0 * self.growth);
        self.sampled + Duration::from_secs_f64(seconds.min(60.0))
    }

    /// When to ask for a sample that is wanted at `wanted`.
    pub(super) fn allow(&self, wanted: Moment, attempts: usize) -> Moment {
        wanted.max(match self.asked {
            Some(asked) => asked + PATIENCE,
            None => self.sampled + SHORTEST_GAP + GAP_PER_ATTEMPT * attempts as u32,
        })
    }
}
