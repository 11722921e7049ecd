//! When and where a job runs again after it has failed.

use std::time::Duration;

use plimsoll_flow::Moment;
use plimsoll_protocol::{NodeName, RequeueReason, Timestamp};

use super::Body;

/// In seconds, before each retry. The last repeats. A chance failure costs no time, and five retries
/// outlast an outage of ten seconds.
const DEFAULT_DELAYS: [u64; 4] = [0, 1, 2, 4];
/// How long a retry waits for room on another node, before its own will do.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same if someone waits for it, or if another node may have to start a worker.
const SHORT_PATIENCE: Duration = Duration::from_secs(1);

/// The node on which a job has just failed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Avoided {
    pub node: NodeName,
    /// A whole second, so that jobs which fail together share a class.
    pub until: Moment,
}

impl Body {
    /// How much is left of its retry's delay, and of so much more.
    fn time_left(&self, wall: Timestamp, more: Duration) -> Option<Duration> {
        let failed = self.tally.failed_at?;
        let earlier = (self.tally.failures as usize).clamp(1, DEFAULT_DELAYS.len()) - 1;
        let default = Duration::from_secs(DEFAULT_DELAYS[earlier]);
        let delay = self.job.retry_delay.map_or(default, |delay| delay.0);
        Some((delay + more).saturating_sub(wall.since(failed))).filter(|left| !left.is_zero())
    }

    pub(crate) fn retry_in(&self, wall: Timestamp) -> Option<Duration> {
        self.time_left(wall, Duration::ZERO)
    }

    pub(crate) fn avoided(&self, now: Moment, wall: Timestamp) -> Option<Avoided> {
        let last = self.tally.last_requeue.as_ref();
        let last = last.filter(|last| last.reason == RequeueReason::Retry)?;
        let left = match self.job.warm || self.job.urgent == Some(true) {
            true => self.time_left(wall, SHORT_PATIENCE)?,
            false => self.time_left(wall, PATIENCE)?,
        };
        let second = (now + left).since(Moment::ZERO).as_secs() + 1;
        Some(Avoided {
            node: last.node.clone(),
            until: Moment::ZERO + Duration::from_secs(second),
        })
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_protocol::{Command, JobSpec};

    use super::*;
    use crate::logic::model::KindName;

    #[test]
    fn delays_grow_unless_the_job_names_one_and_a_slow_clock_adds_nothing() {
        let at = |seconds: u64| Timestamp::from_unix_millis(seconds * 1000);
        let left = |delay: Option<u64>, failures, now| {
            let mut job = JobSpec::new(Command::shell("false"));
            job.retry_delay = delay.map(|seconds| Duration::from_secs(seconds).into());
            let mut body = Body::new(job, Default::default(), KindName::plain("x"), at(0), 0);
            (body.tally_mut().failures, body.tally_mut().failed_at) = (failures, Some(at(100)));
            body.retry_in(at(now)).map_or(0, |left| left.as_secs())
        };
        assert_eq!([1, 2, 3, 4, 9].map(|n| left(None, n, 100)), [0, 1, 2, 4, 4]);
        assert_eq!([1, 9].map(|n| left(Some(60), n, 100)), [60, 60]);
        assert_eq!([0, 130, 999].map(|now| left(Some(60), 1, now)), [60, 30, 0]);
    }
}
