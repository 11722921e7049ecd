//! Whether a running attempt's memory has stopped growing.
//!
//! That alone proves nothing, since many programs allocate late. So each kind also learns how much
//! its attempts went on to take after they had looked settled.

use plimsoll_wire::AttemptUse;

/// A smaller rise is noise.
const STEP: f64 = 1.02;
/// It has settled after a rest of this share of its age, and of at least this many seconds.
const REST_SHARE: f64 = 0.1;
const LEAST_REST: f64 = 0.2;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Growth {
    /// Its peak after the last rise, and its age then.
    level: f64,
    rose_at: f64,
    resting: bool,
    /// Its peak when it first looked settled.
    plateau: Option<f64>,
}

impl Growth {
    pub(crate) fn observe(&mut self, used: &AttemptUse) {
        let peak = used.peak_memory as f64;
        if peak > self.level * STEP {
            (self.level, self.rose_at) = (peak, used.age);
        }
        self.resting = used.age - self.rose_at >= LEAST_REST.max(REST_SHARE * used.age);
        if self.resting {
            self.plateau.get_or_insert(peak);
        }
    }

    pub(crate) fn plateau(&self) -> Option<f64> {
        self.plateau
    }

    /// Its first plateau, unless it is growing again.
    pub(crate) fn settled(&self) -> Option<f64> {
        self.plateau.filter(|_| self.resting)
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_wire::{AttemptId, Resources};

    use super::*;

    /// What it is taken to have settled at, after each of some peaks that are a second apart.
    fn settled(peaks: &[u64]) -> Vec<Option<f64>> {
        let mut growth = Growth::default();
        let observe = |(&peak_memory, age): (&u64, u32)| {
            growth.observe(&AttemptUse {
                attempt: AttemptId(1, 1),
                cpu_seconds: 0.0,
                age: age.into(),
                now: Resources::default(),
                mean_cpus: 0.0,
                peak_memory,
                peak_disk: 0,
            });
            growth.settled()
        };
        peaks.iter().zip(1..).map(observe).collect()
    }

    #[test]
    fn a_slow_and_steady_rise_is_never_a_rest() {
        let peaks: Vec<u64> = (1..1000).collect();
        assert!(settled(&peaks).iter().all(Option::is_none));
    }

    #[test]
    fn late_growth_counts_from_the_first_plateau() {
        let expected = [None, Some(10.0), None, Some(10.0)];
        assert_eq!(settled(&[10, 10, 200, 200]), expected);
    }
}
