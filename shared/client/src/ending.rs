//! Waiting for one job that is about to be submitted, by listening for its `finished` alone.

use std::{fmt, time::Duration};

use async_nats::Subscriber;
use futures_util::StreamExt;
use plimsoll_protocol::{
    JobId,
    api::{Job, JobRequest},
};
use tokio::time::sleep;

use crate::{Client, Error, finished, request::ANSWER};

/// An event can be lost unnoticed, so the job is also asked about, ever less often.
const CHECKS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(4));

/// The end of one job. Unlike a [`crate::Waiter`], it is sent no other job's result.
pub struct Ending {
    client: Client,
    request: JobRequest,
    finished: Subscriber,
}

impl Client {
    /// Starts listening for a job's end. Call it before submitting the job under this id.
    pub async fn ending(&self, id: &JobId) -> Result<Ending, Error> {
        let subject = self.nats.namespace().job_event(id, "finished");
        Ok(Ending {
            client: self.clone(),
            request: JobRequest::new(id.clone()),
            finished: self.subscribe(subject).await?,
        })
    }
}

impl Ending {
    /// As [`Client::wait`], but a job that ends within a second costs no query.
    pub async fn wait(mut self) -> Result<Job, Error> {
        let (client, request) = (&self.client, &self.request);
        let heard = async {
            let event = self.finished.next().await?;
            finished::read(&event.payload)
        };
        let asked = async {
            let mut pause = CHECKS.0;
            loop {
                sleep(pause).await;
                let ask = || client.query_once("job.get", request, ANSWER);
                let job: Job = client.persist(Duration::MAX, ask).await?;
                if job.has_ended() {
                    return Ok(job);
                }
                pause = (pause * 2).min(CHECKS.1);
            }
        };
        tokio::select! {
            Some(job) = heard => Ok(job),
            job = asked => job,
        }
    }
}

impl fmt::Debug for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ending({})", self.request.id)
    }
}
