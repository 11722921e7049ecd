//! Whether a job that was killed was killed by the kernel, for lack of memory.

use std::time::Duration;

use plimsoll_flow::Moment;

/// A victim takes up to this long to free its pages, and its shell to exit.
const DYING: Duration = Duration::from_secs(5);

/// The kernel only counts its kills, so a kill and a death are matched by their times.
pub(super) struct OomKills {
    count: u64,
    last_rise: Option<Moment>,
}

impl OomKills {
    pub(super) fn new(count: u64) -> Self {
        let last_rise = None;
        Self { count, last_rise }
    }

    pub(super) fn note(&mut self, now: Moment, count: u64) {
        if count > self.count {
            (self.count, self.last_rise) = (count, Some(now));
        }
    }

    pub(super) fn explain_a_death(&self, now: Moment, began: Moment) -> bool {
        (self.last_rise).is_some_and(|rise| began <= rise && now <= rise + DYING)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_explains_a_slow_death_but_not_a_late_one_or_a_later_jobs() {
        let at = |seconds| Moment::ZERO + Duration::from_secs(seconds);
        let mut kills = OomKills::new(7);
        assert!(!kills.explain_a_death(at(1), at(0)));
        (10..14).for_each(|sample| kills.note(at(sample), 8));
        assert!(kills.explain_a_death(at(14), at(0)));
        assert!(!kills.explain_a_death(at(14), at(11)));
        assert!(!kills.explain_a_death(at(16), at(0)));
    }
}
