//! The queries about one job, which may be unread in the jobs stream, in the queue, or finished.

use std::{sync::Arc, time::Duration};

use plimsoll_bus::Store;
use plimsoll_protocol::{
    JobChange, JobEvent, JobId, OwnerName,
    api::{ApiError, ErrorCode, Job, JobRequest, JobState, Queued, WaitRequest},
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout_at},
};

use super::{Api, unavailable};
use crate::logic::views;

const DEFAULT_WAIT: Duration = Duration::from_secs(30);
/// Nothing says when a caller has gone, so a wait lets go of its memory after this long.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// How long a query waits for the distributor to read the jobs that were accepted before it.
const CATCH_UP: Duration = Duration::from_millis(1000);
const CATCH_UP_STEP: Duration = Duration::from_millis(10);

#[expect(clippy::large_enum_variant, reason = "it is only ever returned")]
pub(in crate::driver) enum Place {
    Known(Job),
    /// Surely in the jobs stream, or perhaps: a message's own id shows only once it is read.
    Unread {
        surely: bool,
    },
}

impl Api {
    pub(super) async fn get(&self, request: JobRequest) -> Result<Job, ApiError> {
        let place = self.find(&request.id).await?;
        let mut job = self.answer(request.id, place).await?;
        if request.history && !matches!(job.state, JobState::Rejected(_)) {
            job.history = self.attempts(&job).await?;
        }
        Ok(job)
    }

    pub(super) async fn wait(
        &self,
        WaitRequest { id, timeout, .. }: WaitRequest,
    ) -> Result<Job, ApiError> {
        let until = Instant::now()
            + timeout
                .map_or(DEFAULT_WAIT, |limit| limit.0)
                .min(LONGEST_WAIT);
        let place = self.find_ended(&id, until).await?;
        self.answer(id, place).await
    }

    async fn answer(&self, id: JobId, place: Place) -> Result<Job, ApiError> {
        let why = "it is accepted, and waits its turn to enter the queue, which is busy or at \
                   --max-queued";
        let (mut queued, mut meta) = (Queued::new(why.into()), None);
        match place {
            Place::Known(job) => return Ok(job),
            Place::Unread { surely: true } => {}
            Place::Unread { surely: false } => {
                let (job, owner, submitted) = self.buffered(&id).await?.ok_or_else(behind)?;
                let about = &mut queued.about;
                (about.command, about.submitted) = (Some(job.command.summary()), Some(submitted));
                about.fingerprint = Some(job.fingerprint());
                about.owner = Some(owner).filter(|name| *name != OwnerName::default());
                (about.kind, about.batch, meta) = (job.kind, job.batch, job.meta);
            }
        }
        let mut job = Job::new(id, JobState::Queued(queued));
        job.meta = meta;
        Ok(job)
    }

    async fn find_ended(&self, id: &JobId, until: Instant) -> Result<Place, ApiError> {
        loop {
            let (waiter, ended) = oneshot::channel::<Arc<JobEvent>>();
            let key = id.clone();
            self.visit(move |core| core.waiters.add(key, waiter))
                .await?;
            let place = self.find(id).await?;
            if matches!(&place, Place::Known(job) if job.has_ended()) || Instant::now() >= until {
                return Ok(place);
            }
            // A `rejected` may be another message's, under the same id.
            if let Ok(Ok(event)) = timeout_at(until, ended).await
                && matches!(event.change, JobChange::Finished(_))
                && let Some(job) = Job::from_event(Arc::unwrap_or_clone(event))
            {
                return Ok(Place::Known(job));
            }
        }
    }

    /// A job moves from the stream to the queue to its `finished`, so it is sought in that order.
    pub(super) async fn find(&self, id: &JobId) -> Result<Place, ApiError> {
        if let Some(place) = self.known(id).await? {
            return Ok(place);
        }
        let unread = tokio::select! {
            unread = self.catch_up(id.seq()) => unread?,
            // It may overtake messages that have dependencies.
            place = self.until_known(id) => return place,
        };
        if let Some(place) = self.known(id).await? {
            return Ok(place);
        }
        if unread {
            return Ok(Place::Unread {
                surely: id.seq().is_some(),
            });
        }
        let rejected = self.ended(id, "rejected").await?;
        rejected.map(Place::Known).ok_or_else(|| unknown(id))
    }

    /// As [`Self::detailed`], but not the result of an earlier job whose `j<seq>` the jobs stream
    /// has given to another message, after it went back.
    async fn known(&self, id: &JobId) -> Result<Option<Place>, ApiError> {
        let job = self.detailed(id).await?;
        let (Some(seq), Some(JobState::Finished(done))) =
            (id.seq(), job.as_ref().map(|j| &j.state))
        else {
            return Ok(job.map(Place::Known));
        };
        // That message stays in the stream for as long as this time in office lasts.
        let later = self.read(self.bus.read_at(Store::Jobs, seq)).await?;
        let is_reused = later.is_some_and(|m| done.submitted < Some(m.time));
        Ok(match is_reused {
            true => Some(Place::Unread { surely: true }),
            false => job.map(Place::Known),
        })
    }

    async fn until_known(&self, id: &JobId) -> Result<Place, ApiError> {
        loop {
            sleep(CATCH_UP_STEP).await;
            if let Some(place) = self.known(id).await? {
                return Ok(place);
            }
        }
    }

    /// Waits a little for the messages up to `seq`, or for all accepted so far, to be taken in.
    /// Returns whether some may still be unread.
    pub(super) async fn catch_up(&self, seq: Option<u64>) -> Result<bool, ApiError> {
        let until = Instant::now() + CATCH_UP;
        let mut stream = self.read(self.bus.extent(Store::Jobs)).await?;
        let wanted = seq.unwrap_or(stream.last_seq);
        while stream.messages > 0 && (stream.first_seq..=stream.last_seq).contains(&wanted) {
            let (taken, full) = self
                .visit(move |core| {
                    (
                        views::has_taken_in(&core.logic, wanted),
                        core.logic.is_full(),
                    )
                })
                .await?;
            if taken {
                break;
            }
            if full || Instant::now() >= until {
                return Ok(true);
            }
            sleep(CATCH_UP_STEP).await;
            stream = self.read(self.bus.extent(Store::Jobs)).await?;
        }
        Ok(false)
    }
}

pub(super) fn unknown(id: &JobId) -> ApiError {
    let message = format!("no job has the id {id}, or it is no longer remembered");
    ApiError::new(ErrorCode::NotFound, message)
}

pub(super) fn behind() -> ApiError {
    unavailable("the job may have yet to enter the queue, which is busy or at --max-queued")
}
