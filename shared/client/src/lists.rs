//! The queries about many jobs: lists, batches, and the queue as a whole.

use std::{convert::Infallible, time::Duration};

use plimsoll_protocol::api::{
    Batch, BatchChange, Batches, BatchesRequest, CancelRequest, Cancelled, Counters, JobSummary,
    Jobs, ListRequest, Queue, Status,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Map;

use crate::{Client, Error, ErrorKind, request::ANSWER};

/// The first list in a while makes the distributor read a week of results.
const READING: Duration = Duration::from_secs(120);
const LARGEST_PAGE: usize = 1000;
/// Jobs cancelled by one request. If its reply is lost, they are not counted.
const CANCELS: u64 = 2000;
/// Long, so that a slow store is not mistaken for a lost reply.
const CANCEL_ANSWER: Duration = Duration::from_secs(30);
/// Meanwhile, the distributor is asked this often whether it still leads.
const STILL_THERE: Duration = Duration::from_secs(1);
/// How long a cancellation that has begun waits for the next leader.
const TAKEOVER: Duration = Duration::from_secs(120);

impl Client {
    /// One page of jobs, finished ones included.
    pub async fn jobs(&self, request: &ListRequest) -> Result<Jobs, Error> {
        self.look_back("jobs.list", request).await
    }

    /// One page of batches, with their counts.
    pub async fn batches(&self, request: &BatchesRequest) -> Result<Batches, Error> {
        self.look_back("batches", request).await
    }

    /// Changes a batch's priority or limits, durably. The batch need not have a job yet.
    pub async fn update_batch(&self, change: &BatchChange) -> Result<Batch, Error> {
        self.look_back("batch.update", change).await
    }

    /// A query for which the distributor may first have to read finished jobs.
    async fn look_back<T: DeserializeOwned>(
        &self,
        name: &str,
        request: &impl Serialize,
    ) -> Result<T, Error> {
        let ask = || self.query_once(name, request, 2 * ANSWER);
        match ask().await {
            // If the distributor answers `status`, it is still reading the results: wait for it.
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                self.status().await?;
                self.persist(self.patience.max(READING), ask).await
            }
            settled => settled,
        }
    }

    /// Every job that has been accepted into a batch, by its latest run and in the order of its
    /// first. While the queue is full, this waits until the others have entered it.
    ///
    /// Jobs that ended longer ago than results are kept are left out. If one of those did not
    /// succeed, this fails as [`ErrorKind::NotFound`].
    pub async fn batch(&self, name: &str) -> Result<Vec<JobSummary>, Error> {
        let mut request = ListRequest::default();
        (request.batch, request.limit) = (Some(name.into()), Some(LARGEST_PAGE));
        let mut jobs = Vec::new();
        loop {
            let page = self.jobs(&request).await?;
            if page.behind {
                tokio::time::sleep(Duration::from_millis(250)).await;
                continue;
            }
            if page.forgotten_failures > 0 {
                let (all, failed) = (page.forgotten, page.forgotten_failures);
                let message = format!(
                    "{all} jobs of the batch {name:?} are no longer remembered, \
                     and {failed} of those did not succeed: use a new batch"
                );
                return Err(Error::new(ErrorKind::NotFound, message));
            }
            jobs.extend(page.jobs);
            request.cursor = page.cursor;
            if request.cursor.is_none() {
                break;
            }
        }
        if jobs.is_empty() {
            let message = format!("no batch is named {name:?}, or it is no longer remembered");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        Ok(jobs)
    }

    /// Cancels a batch's unfinished jobs, durably, and counts them.
    pub async fn cancel_batch(&self, name: &str) -> Result<u64, Error> {
        let mut request = CancelRequest::default();
        request.batch = Some(name.into());
        self.cancel_all(request).await
    }

    /// Cancels a kind's unfinished jobs, durably, and counts them.
    pub async fn cancel_kind(&self, kind: &str) -> Result<u64, Error> {
        let mut request = CancelRequest::default();
        request.kind = Some(kind.into());
        self.cancel_all(request).await
    }

    async fn cancel_all(&self, mut request: CancelRequest) -> Result<u64, Error> {
        request.limit = Some(CANCELS);
        self.status().await?;
        let mut total = 0;
        loop {
            let ask = || async {
                tokio::select! {
                    reply = self.query_once("job.cancel", &request, CANCEL_ANSWER) => reply,
                    Err(error) = self.until_the_leader_changes() => Err(error),
                }
            };
            let Cancelled { count, .. } = self.persist(self.patience.max(TAKEOVER), ask).await?;
            total += count;
            if count < CANCELS {
                return Ok(total);
            }
        }
    }

    /// Nothing else tells a client that its request has died with the distributor.
    async fn until_the_leader_changes(&self) -> Result<Infallible, Error> {
        let mut first = None;
        loop {
            let status: Status = self.query_once("status", &Map::new(), ANSWER).await?;
            if *first.get_or_insert(status.leader.clone()) != status.leader {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    "the distributor has changed",
                ));
            }
            tokio::time::sleep(STILL_THERE).await;
        }
    }

    /// The unfinished jobs, by kind and by why they wait.
    pub async fn queue(&self) -> Result<Queue, Error> {
        self.query("queue", &Map::new()).await
    }

    /// Totals since the distributor became the active one.
    pub async fn counters(&self) -> Result<Counters, Error> {
        self.query("counters", &Map::new()).await
    }
}
