//! What memory lacks about a job: a waiting one's record, and its past attempts.

use std::collections::BTreeMap;

use plimsoll_bus::Store;
use plimsoll_protocol::{
    JobChange, JobEvent, JobId,
    api::{ApiError, AttemptRecord, Job, JobState},
};

use super::Api;
use crate::logic::views;
use crate::{
    driver::{keys, requests::last_event},
    logic::Record,
};

const MAX_ATTEMPTS: usize = 100;
/// Bounds the reads for a job that is retried without end.
const MAX_EVENTS: usize = 2000;

impl Api {
    /// A job in the queue or finished, with its kind, batch and command.
    pub(super) async fn detailed(&self, id: &JobId) -> Result<Option<Job>, ApiError> {
        let key = id.clone();
        let look = self.visit(move |core| {
            (
                views::describe(&core.logic, &key, None),
                views::stored_at(&core.logic, &key),
            )
        });
        let job = match look.await? {
            (Some(_), Some(seq)) => {
                let key = Store::Queue.key(self.bus.namespace(), &keys::job(seq));
                let stored = self.read(self.bus.read_last(Store::Queue, &key)).await?;
                let record = stored.and_then(|stored| Record::decode(&stored.payload));
                // A new leader counts a finished job's leftover record until it has loaded it.
                if record
                    .as_ref()
                    .is_none_or(|record| record.outcome().is_some())
                    && let Some(job) = self.ended(id, "finished").await?
                {
                    return Ok(Some(job));
                }
                let key = id.clone();
                self.visit(move |core| views::describe(&core.logic, &key, record.as_ref()))
                    .await?
            }
            (job, _) => job,
        };
        match job {
            Some(job) => Ok(Some(job)),
            None => self.ended(id, "finished").await,
        }
    }

    /// A job as its `finished` or `rejected` leaves it, unless a later message has taken its id.
    pub(super) async fn ended(&self, id: &JobId, how: &str) -> Result<Option<Job>, ApiError> {
        let event = self.read(last_event(&self.bus, id, how)).await?;
        if let Some(seq) = id.seq().and(event.as_ref().and_then(JobEvent::settles)) {
            let id = id.clone();
            if self
                .visit(move |core| views::has_lost_id(&core.logic, &id, seq))
                .await?
            {
                return Ok(None);
            }
        }
        Ok(event.and_then(Job::from_event))
    }

    pub(super) async fn attempts(&self, job: &Job) -> Result<Vec<AttemptRecord>, ApiError> {
        let subject = self.bus.namespace().job_event(&job.id, "*");
        let (mut attempts, mut from) = (BTreeMap::new(), 1);
        for _ in 0..MAX_EVENTS {
            let next = self.bus.read_matching(Store::JobEvents, &subject, from);
            let Some(stored) = self.read(next).await? else {
                break;
            };
            from = stored.seq + 1;
            let Ok(JobEvent { time, change, .. }) = serde_json::from_slice(&stored.payload) else {
                continue;
            };
            match change {
                JobChange::Started(at) => {
                    let record = AttemptRecord::new(at.attempt, at.node, Some(time), None, None);
                    attempts.insert(at.attempt, record);
                }
                JobChange::Requeued(at) => {
                    let unseen = AttemptRecord::new(at.attempt, at.node, None, None, None);
                    let record = attempts.entry(at.attempt).or_insert(unseen);
                    (record.ended, record.requeued) = (Some(time), Some(at.reason));
                    (record.message, record.usage) = (at.message, at.usage);
                    (record.exit_code, record.signal) = (at.exit_code, at.signal);
                }
                JobChange::Finished(done) => match &job.state {
                    JobState::Finished(own) if own.seq == done.seq => break,
                    // So far, those were the attempts of an earlier job with this id.
                    _ => attempts.clear(),
                },
                _ => {}
            }
        }
        let (latest, usage) = match &job.state {
            JobState::Finished(done) => (done.attempt, Some(done.usage)),
            JobState::Running(at) => (Some(at.attempt), at.usage),
            _ => (None, None),
        };
        if let Some(record) = latest.and_then(|number| attempts.get_mut(&number)) {
            record.usage = usage;
        }
        let mut attempts: Vec<_> = attempts.into_values().collect();
        if let (JobState::Finished(_), Some(last)) = (&job.state, attempts.last_mut()) {
            last.ended = last.ended.or(job.time);
        }
        Ok(attempts.split_off(attempts.len().saturating_sub(MAX_ATTEMPTS)))
    }
}
