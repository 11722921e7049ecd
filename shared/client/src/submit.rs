//! Submitting jobs: one, or many in a pipeline.

use std::{fmt, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesOrdered};
use plimsoll_protocol::{JobId, JobSpec, Size};

use crate::{
    Client, Error, ErrorKind,
    request::{ANSWER, StreamError, decode, encode, repeatable},
};

/// Jobs sent and not yet acknowledged: enough to keep a distant server busy.
const IN_FLIGHT: usize = 256;
/// A job without an id cannot be sent again, so a slow disk or an election must not lose its reply.
const ONLY_ANSWER: Duration = Duration::from_secs(15);

#[derive(serde::Deserialize)]
struct Acknowledgement {
    #[serde(default)]
    seq: u64,
    error: Option<StreamError>,
}

impl Client {
    /// Returns once the job is stored. It will then finish, whichever processes die.
    ///
    /// If the reply is lost, a job with an `id` is sent again. One without fails as
    /// [`ErrorKind::Unconfirmed`], since sending it again might run it twice.
    pub async fn submit(&self, job: &JobSpec) -> Result<JobId, Error> {
        let valid = job.validate();
        valid.map_err(|cause| Error::new(ErrorKind::Invalid, cause))?;
        let (payload, most) = (encode(job), self.nats.client().max_payload());
        if payload.len() > most {
            let (size, most) = (Size(payload.len() as u64), Size(most as u64));
            let message = format!("the job is {size}, and NATS carries at most {most}");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let has_id = job.id.is_some();
        let limit = if has_id { ANSWER } else { ONLY_ANSWER };
        let subject = self.nats.namespace().submit();
        let send = || async {
            let reply = self.request(subject.clone(), payload.clone(), limit, "the jobs stream");
            (reply.await).map_err(|error| if has_id { repeatable(error) } else { error })
        };
        let reply = self.persist(self.patience, send).await.map_err(|error| {
            if error.kind() == ErrorKind::Unconfirmed {
                let advice = "The job may have been accepted; one with an id is safe to send again";
                return Error::new(error.kind(), format_args!("{error}. {advice}"));
            }
            error
        })?;
        let Acknowledgement { seq, error } = decode(&reply)?;
        match error {
            None => Ok(job.id.clone().unwrap_or_else(|| JobId::from_seq(seq))),
            Some(StreamError { description, .. }) => {
                let message = format!(
                    "the job was refused ({description}): \
                     the queue or its store is full, so try again when jobs have finished"
                );
                Err(Error::new(ErrorKind::Refused, message))
            }
        }
    }

    /// Submits jobs in order, many at a time, as [`Submissions::next`] is called.
    pub fn submit_all<'a>(
        &'a self,
        jobs: impl IntoIterator<Item = JobSpec, IntoIter: Send + 'a>,
    ) -> Submissions<'a> {
        Submissions {
            client: self,
            unsent: Box::new(jobs.into_iter().fuse()),
            sent: FuturesOrdered::new(),
            window: 1,
        }
    }
}

/// The jobs of [`Client::submit_all`], on their way.
#[must_use = "nothing is submitted until `next` is called"]
pub struct Submissions<'a> {
    client: &'a Client,
    unsent: Box<dyn Iterator<Item = JobSpec> + Send + 'a>,
    sent: FuturesOrdered<BoxFuture<'a, Result<JobId, Error>>>,
    /// One at first, or tries at a cluster that is still starting would shuffle the jobs.
    window: usize,
}

impl Submissions<'_> {
    /// The outcome of the next job, in the order given. After an error no more are sent, but the
    /// outcomes of those already sent still follow. Cancel-safe.
    pub async fn next(&mut self) -> Option<Result<JobId, Error>> {
        let (client, room) = (self.client, self.window.saturating_sub(self.sent.len()));
        for job in self.unsent.by_ref().take(room) {
            let submit = async move { client.submit(&job).await };
            // Made to yield by tokio's fairness budget, a job would be overtaken by the next.
            self.sent
                .push_back(Box::pin(tokio::task::unconstrained(submit)));
        }
        let outcome = self.sent.next().await?;
        self.window = IN_FLIGHT;
        if outcome.is_err() {
            self.stop();
        }
        Some(outcome)
    }

    /// Sends no more jobs. The outcomes of those already sent still follow.
    pub fn stop(&mut self) {
        self.unsent = Box::new(std::iter::empty());
    }
}

impl fmt::Debug for Submissions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Submissions({} in flight)", self.sent.len())
    }
}
