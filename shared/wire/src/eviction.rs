//! Whom to evict. The agent and the distributor both ask here, so that they pick the same jobs.

use crate::AttemptId;

/// A running attempt, and how much of the scarce resource it uses.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Consumer {
    pub attempt: AttemptId,
    /// Seconds since it started.
    pub age: f64,
    pub amount: f64,
    /// An urgent attempt counts as older than any ordinary one.
    pub urgent: bool,
    /// One that is not `movable` counts as older than any other.
    pub pinned: bool,
}

/// A job has a real share if it uses at least this fraction of what the largest job uses. Stopping
/// a smaller one would waste its work and free next to nothing.
const REAL_SHARE: f64 = 0.1;

/// The youngest attempts with a real share, and just enough of them to free `excess`.
///
/// The oldest with a real share is always spared, so that the node makes progress.
pub fn victims(consumers: &[Consumer], excess: f64) -> Vec<AttemptId> {
    let mut candidates = youngest_first(consumers);
    candidates.pop();
    enough_of(candidates, excess)
}

/// As [`victims`], to make room for another job: none is spared, and none goes unless that is enough.
pub fn victims_for_room(consumers: &[Consumer], excess: f64) -> Vec<AttemptId> {
    let candidates = youngest_first(consumers);
    match candidates.iter().map(|c| c.amount).sum::<f64>() >= excess {
        true => enough_of(candidates, excess),
        false => Vec::new(),
    }
}

fn youngest_first(consumers: &[Consumer]) -> Vec<&Consumer> {
    let largest = consumers.iter().map(|c| c.amount).fold(0.0, f64::max);
    let real = |c: &&Consumer| c.amount > 0.0 && c.amount >= REAL_SHARE * largest;
    let mut candidates: Vec<&Consumer> = consumers.iter().filter(real).collect();
    candidates.sort_by(|a, b| {
        let by_age = a.age.total_cmp(&b.age).then(b.attempt.cmp(&a.attempt));
        (a.pinned, a.urgent).cmp(&(b.pinned, b.urgent)).then(by_age)
    });
    candidates
}

fn enough_of(candidates: Vec<&Consumer>, excess: f64) -> Vec<AttemptId> {
    let mut surplus = -excess;
    let mut chosen = Vec::new();
    for consumer in candidates {
        if surplus >= 0.0 {
            break;
        }
        surplus += consumer.amount;
        chosen.push(consumer);
    }
    // The last one taken may be so large that younger, smaller ones can stay.
    chosen.reverse();
    chosen.retain(|consumer| {
        let needed = consumer.amount > surplus;
        if !needed {
            surplus -= consumer.amount;
        }
        needed
    });
    chosen.iter().rev().map(|c| c.attempt).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Job `n` is the `n`th youngest.
    fn check(amounts: &[f64], excess: f64, expected: &[u64]) {
        let consumer = |(n, &amount)| Consumer {
            attempt: AttemptId(n, 1),
            age: n as f64,
            amount,
            urgent: false,
            pinned: false,
        };
        let consumers: Vec<_> = (0..).zip(amounts).map(consumer).collect();
        let jobs: Vec<_> = victims(&consumers, excess)
            .iter()
            .map(|a| a.job())
            .collect();
        assert_eq!(jobs, expected);
    }

    #[test]
    fn takes_the_youngest_and_no_more_than_needed() {
        check(&[100.0; 6], 60.0, &[0]);
        check(&[100.0; 6], 160.0, &[0, 1]);
        check(&[100.0; 6], 0.0, &[]);
    }

    #[test]
    fn passes_over_jobs_that_would_free_nothing() {
        check(&[1.0, 1.0, 100.0, 100.0], 50.0, &[2]);
        check(&[20.0, 100.0, 100.0], 50.0, &[1]);
    }

    #[test]
    fn an_urgent_job_outlasts_older_ones_and_room_for_it_spares_nobody() {
        let consumer = |n: u64, urgent| Consumer {
            attempt: AttemptId(n, 1),
            age: n as f64,
            amount: 100.0,
            urgent,
            pinned: false,
        };
        let (urgent, old) = (consumer(1, true), consumer(2, false));
        assert_eq!(victims(&[urgent, old], 50.0), [old.attempt]);
        assert_eq!(victims_for_room(&[old], 50.0), [old.attempt]);
        assert_eq!(victims_for_room(&[old], 150.0), []);
    }

    #[test]
    fn a_job_that_is_not_movable_goes_only_if_no_other_would_do() {
        let consumers = [true, true, false].map(|pinned| Consumer {
            attempt: AttemptId(u64::from(pinned), 1),
            age: if pinned { 1.0 } else { 100.0 },
            amount: 100.0,
            urgent: false,
            pinned,
        });
        assert_eq!(victims(&consumers, 50.0), [AttemptId(0, 1)]);
        assert_eq!(victims(&consumers, 150.0).len(), 2);
    }

    #[test]
    fn spares_the_oldest() {
        check(&[100.0], 50.0, &[]);
        check(&[100.0, 100.0], 500.0, &[0]);
    }
}
