//! `job.cancel`: of one job, or of a whole batch or kind.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use plimsoll_bus::Store;
use plimsoll_protocol::{
    JobId, OwnerName,
    api::{ApiError, CancelRequest, Cancelled, Job, JobRequest, JobState, WaitRequest},
};
use plimsoll_wire::Seq;
use tokio::{sync::oneshot, time::timeout};

use super::{
    Api, bad_request,
    jobs::{Place, behind, unknown},
    reply, unavailable,
};
use crate::logic::views;
use crate::{
    driver::Core,
    logic::{Failed, Input},
};

/// How long the reply to a cancellation waits for the whole outcome, output included.
const OUTCOME: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(5);
/// Long, since a request that is asked again does not count what the failed one cancelled.
const STORING: Duration = Duration::from_secs(60);
/// Cancellations that are written at once, which leaves room for the other jobs' writes.
const AT_ONCE: u64 = 500;

/// Hears when a cancellation is durable.
type Confirmation = oneshot::Receiver<Result<(), Failed>>;

/// Set if a user asks, who may cancel only its own jobs.
pub(super) type Only<'a> = Option<&'a OwnerName>;

fn cancel(core: &mut Core, ids: impl IntoIterator<Item = JobId>, only: Only) -> Vec<Confirmation> {
    core.requests.retain(|_, query| !query.is_closed());
    let cancel = |id| {
        core.request(|ticket| Input::Cancel {
            id,
            only: only.cloned(),
            ticket,
        })
    };
    ids.into_iter().map(cancel).collect()
}

/// Refuses a user an unfinished job that is known to be another's.
fn check_owner(job: &Job, only: Only) -> Result<(), ApiError> {
    let owner = match &job.state {
        JobState::Queued(queued) => &queued.about.owner,
        JobState::Running(running) => &running.about.owner,
        _ => return Ok(()),
    };
    let owner = owner.clone().unwrap_or_default();
    let what = format!("cancel {}, whose owner is {owner}", job.id);
    super::require_admin(only.filter(|user| **user != owner), &what)
}

async fn durable(cancels: Vec<Confirmation>) -> Result<(), ApiError> {
    match timeout(STORING, try_join_all(cancels)).await {
        Ok(Ok(_)) => Ok(()),
        _ => Err(unavailable("the cancellation could not be stored in time")),
    }
}

impl Api {
    pub(super) async fn cancel(
        &self,
        request: CancelRequest,
        only: Only<'_>,
    ) -> Result<Bytes, ApiError> {
        match (&request.id, &request.batch, &request.kind) {
            (Some(id), None, None) => reply(self.cancel_one(&request, id, only).await),
            (None, Some(_), None) | (None, None, Some(_)) => {
                reply(self.cancel_many(&request, only).await)
            }
            _ => Err(bad_request("give exactly one of `id`, `batch` and `kind`")),
        }
    }

    async fn cancel_one(
        &self,
        request: &CancelRequest,
        id: &JobId,
        only: Only<'_>,
    ) -> Result<Job, ApiError> {
        let (key, user) = (id.clone(), only.cloned());
        let call = self.visit(move |core| {
            let call = views::describe_as_cancelled_call(&core.logic, &key)?;
            let stranger = user
                .as_ref()
                .filter(|user| !views::has_call(&core.logic, &key, user));
            let may = super::require_admin(stranger, "cancel another's call");
            cancel(core, [key], user.as_ref());
            Some(may.map(|()| call))
        });
        if let Some(call) = call.await? {
            return call;
        }
        match self.find(id).await? {
            Place::Known(job) if job.has_ended() => return Ok(job),
            Place::Known(_) => {}
            Place::Unread { .. } => {
                let accepted = self.read(self.bus.extent(Store::Jobs)).await?.last_seq;
                self.cancel_buffered(request, only, accepted, 1)
                    .await?
                    .ok_or_else(behind)?;
                if self.detailed(id).await?.is_none() {
                    super::require_admin(only, "cancel a job that is not its own")?;
                    return Err(unknown(id));
                }
            }
        }
        if only.is_some() {
            // Until an inherited job is loaded, its owner is not known.
            self.loaded().await?;
            check_owner(&self.get(JobRequest::new(id.clone())).await?, only)?;
        }
        let (key, user) = (id.clone(), only.cloned());
        durable(
            self.visit(move |core| cancel(core, [key], user.as_ref()))
                .await?,
        )
        .await?;

        let wait = |limit: Duration| self.wait(WaitRequest::new(id.clone(), Some(limit.into())));
        let job = wait(OUTCOME).await?;
        if job.has_ended() {
            return Ok(job);
        }
        let key = id.clone();
        match self
            .visit(move |core| views::describe_cancelled(&core.logic, &key))
            .await?
        {
            Some(job) => Ok(job),
            None => wait(PATIENCE).await,
        }
    }

    /// Covers every job that was accepted before the request, also those still to enter the queue.
    async fn cancel_many(
        &self,
        request: &CancelRequest,
        only: Only<'_>,
    ) -> Result<Cancelled, ApiError> {
        self.loaded().await?;
        let accepted = self.read(self.bus.extent(Store::Jobs)).await?.last_seq;
        let (limit, mut count) = (request.limit.unwrap_or(u64::MAX), 0);
        loop {
            let unread = self.catch_up(Some(accepted)).await?;
            let buffered = match unread {
                true => {
                    self.cancel_buffered(request, only, accepted, limit - count)
                        .await?
                }
                false => Some(0),
            };
            count += buffered.unwrap_or(0);
            count += self
                .cancel_queued(request, only, accepted + 1, limit - count)
                .await?;
            if buffered.is_some() || count == limit {
                return Ok(Cancelled::new(count));
            }
        }
    }

    async fn cancel_queued(
        &self,
        request: &CancelRequest,
        only: Only<'_>,
        mut before: Seq,
        limit: u64,
    ) -> Result<u64, ApiError> {
        let mut count = 0;
        loop {
            let (request, most) = (request.clone(), AT_ONCE.min(limit - count) as usize);
            let user = only.cloned();
            let step = self.visit(move |core| {
                let (batch, kind) = (request.batch.as_deref(), request.kind.as_deref());
                let jobs =
                    views::cancellable(&core.logic, batch, kind, user.as_ref(), before, most);
                Some((
                    jobs.last()?.place.0,
                    cancel(core, jobs.into_iter().map(|job| job.id), None),
                ))
            });
            let Some((last, cancels)) = step.await? else {
                return Ok(count);
            };
            (count, before) = (count + cancels.len() as u64, last);
            durable(cancels).await?;
        }
    }
}
