//! Telling someone who waits why their jobs do not start, and what to do about it.

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::join_all;
use plimsoll_client::Client;
use plimsoll_protocol::{
    JobId,
    api::{Job, JobState, WaitReason},
};
use tokio::time::timeout;

use crate::show;

/// How many jobs of a list are looked at, so that a long one costs no more.
const SAMPLE: usize = 32;
/// The wait itself is held up meanwhile.
const PATIENCE: Duration = Duration::from_secs(1);

/// Gives each reason once.
#[derive(Default)]
pub(super) struct Delays {
    sample: Vec<JobId>,
    told: BTreeSet<Option<WaitReason>>,
}

impl Delays {
    pub(super) fn of<'a>(ids: impl ExactSizeIterator<Item = &'a JobId>) -> Self {
        let step = ids.len().div_ceil(SAMPLE).max(1);
        Self {
            sample: ids.step_by(step).cloned().collect(),
            told: BTreeSet::new(),
        }
    }

    /// Why any of the jobs cannot start until someone acts. If nothing has been told yet, also why
    /// `next` waits its turn.
    pub(super) async fn news(&mut self, client: &Client, next: Option<&JobId>) -> Vec<String> {
        let ids = next
            .into_iter()
            .chain(self.sample.iter().filter(|id| Some(*id) != next));
        let jobs = join_all(ids.map(|id| timeout(PATIENCE, client.job(id)))).await;
        let mut news = Vec::new();
        for job in jobs.into_iter().flatten().flatten() {
            if job.has_ended() {
                self.sample.retain(|id| *id != job.id);
            }
            news.extend(self.explain(&job, next == Some(&job.id)));
        }
        news
    }

    fn explain(&mut self, job: &Job, is_next: bool) -> Option<String> {
        let JobState::Queued(queued) = &job.state else {
            return None;
        };
        let advice = queued.reason.and_then(advice);
        let is_wanted = advice.is_some() || is_next && self.told.is_empty();
        (is_wanted && self.told.insert(queued.reason)).then(|| {
            let why = show::plain(&queued.waiting);
            format!("{} waits: {why}{}", job.id, advice.unwrap_or_default())
        })
    }
}

/// `None` for a wait that ends by itself.
fn advice(reason: WaitReason) -> Option<&'static str> {
    match reason {
        // Its sentence has the advice.
        WaitReason::NoNodes => Some(""),
        WaitReason::NoLabels => {
            Some(". Check --requires against `plimsoll nodes`, or start an agent with that --label")
        }
        WaitReason::NoneSuits => Some(". Compare the job with `plimsoll nodes`, or add a node"),
        _ => None,
    }
}
