//! Telling a job that kills its node from those that die with it.
//!
//! They all reach `max_losses` together. So each one's last attempt begins with a trial, during
//! which its node starts nothing else. One that outlasts it is not charged for what a later job does.

use serde::{Deserialize, Serialize};

use super::Body;

/// After fewer losses, the cause is more likely the nodes, and trials would only hold them up.
const LEAST_LOSSES: u32 = 2;
/// A trial is this many times as long as the last lost attempt, plus the lag of a node's figures.
const MARGIN: f64 = 1.5;
const LAG_SECONDS: f64 = 2.0;
/// Each loss that is not counted makes the next trial this many times as long, so they are few.
const GROWTH: f64 = 1.25;
/// No node is held up for longer. A job that would need more has no trial.
const LONGEST_SECONDS: f64 = 60.0;

/// Its length in milliseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Trial(u32);

impl Trial {
    fn new(seconds: f64) -> Option<Self> {
        (seconds <= LONGEST_SECONDS).then_some(Self((seconds * 1e3) as u32))
    }

    pub(crate) fn seconds(self) -> f64 {
        f64::from(self.0) / 1e3
    }
}

impl Body {
    /// Set if its current or next attempt is its last one.
    pub(crate) fn trial(&self) -> Option<Trial> {
        let losses = self.tally.losses;
        let is_last = losses >= LEAST_LOSSES && losses == self.job.losses_allowed();
        self.tally.trial.filter(|_| is_last)
    }

    /// Notes that its attempt died with its node, before the loss is counted. `followed` says that
    /// the node had been given another job since.
    pub(crate) fn note_loss(&mut self, age: f64, followed: bool) {
        let passed = self.trial().filter(|_| followed);
        let tally = self.tally_mut();
        tally.losses -= u32::from(passed.is_some());
        tally.trial = Trial::new(match passed {
            Some(trial) => GROWTH * trial.seconds(),
            None => MARGIN * age + LAG_SECONDS,
        });
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_protocol::{Command, JobSpec, Timestamp};

    use super::*;
    use crate::logic::model::KindName;

    fn attempts_until_it_fails(age: f64, followed: bool) -> usize {
        let spec = JobSpec::new(Command::argv(["true"]));
        let mut body = Body::new(
            spec,
            Default::default(),
            KindName::plain("k"),
            Timestamp::default(),
            0,
        );
        let fails = |_: &usize| {
            body.note_loss(age, followed);
            body.tally_mut().losses += 1;
            body.tally.losses > body.job.losses_allowed()
        };
        (1..100).find(fails).unwrap()
    }

    #[test]
    fn only_a_job_that_passed_its_trial_is_spared_and_not_for_ever() {
        assert_eq!(attempts_until_it_fails(1.0, false), 6);
        assert_eq!(attempts_until_it_fails(100.0, true), 6);
        assert_eq!(attempts_until_it_fails(0.0, true), 22);
    }
}
