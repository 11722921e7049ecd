//! Submitting jobs: one, or many in a pipeline.

mod backpressure;

use std::{collections::VecDeque, fmt, iter::Peekable, time::Duration};

use backpressure::Backpressure;
use bytes::Bytes;
use futures_util::{StreamExt, future::BoxFuture, stream::FuturesOrdered};
use plimsoll_protocol::{JobId, JobSpec, Size};

use crate::{
    Client, Error, ErrorKind,
    request::{ANSWER, StreamError, decode, encode, repeatable},
};

/// A job without an id cannot be sent again, so its wait outlasts a slow disk or an election.
const ONLY_ANSWER: Duration = Duration::from_secs(15);
/// JetStream's code for a message that it did not store, as when the stream is full.
const NOT_STORED: u32 = 10077;

/// A valid job, ready to be sent.
struct Message {
    id: Option<JobId>,
    payload: Bytes,
}

enum Failure {
    /// The job was not stored, so it is safe to send again.
    Full(Message, Error),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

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
        let outcome = self.send(self.message(job)?).await;
        outcome.map_err(|(Failure::Full(_, error) | Failure::Other(error))| error)
    }

    fn message(&self, job: &JobSpec) -> Result<Message, Error> {
        let valid = job.validate();
        valid.map_err(|cause| Error::new(ErrorKind::Invalid, cause))?;
        let (id, payload) = (job.id.clone(), encode(job));
        self.check_size(&payload)?;
        Ok(Message { id, payload })
    }

    pub(crate) fn check_size(&self, job: &[u8]) -> Result<(), Error> {
        let most = (self.nats.client().max_payload()).saturating_sub(self.header_bytes());
        if job.len() > most {
            let (size, most) = (Size(job.len() as u64), Size(most as u64));
            let message = format!("the job is {size}, and NATS carries at most {most}");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(())
    }

    async fn send(&self, job: Message) -> Result<JobId, Failure> {
        let (has_id, payload) = (job.id.is_some(), &job.payload);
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
            None => Ok(job.id.unwrap_or_else(|| JobId::from_seq(seq))),
            Some(StreamError {
                description,
                err_code,
            }) => {
                let message = format!(
                    "the job was refused ({description}): \
                     the queue or its store is full, so try again when jobs have finished"
                );
                let error = Error::new(ErrorKind::Refused, message);
                Err(
                    match err_code == NOT_STORED && description.contains("maximum bytes") {
                        true => Failure::Full(job, error),
                        false => Failure::Other(error),
                    },
                )
            }
        }
    }

    /// Submits jobs in order, many at a time, as [`Submissions::next`] is called.
    ///
    /// While the submit buffer is full, this waits for the distributor to take jobs from it. If it
    /// takes none for [`Options::patience`](crate::Options::patience), the next job fails as
    /// [`ErrorKind::Refused`].
    pub fn submit_all<'a>(
        &'a self,
        jobs: impl IntoIterator<Item = JobSpec, IntoIter: Send + 'a>,
    ) -> Submissions<'a> {
        let unsent: Jobs<'a> = Box::new(jobs.into_iter().fuse());
        Submissions {
            client: self,
            unsent: unsent.peekable(),
            resend: VecDeque::new(),
            sent: FuturesOrdered::new(),
            refused: Vec::new(),
            outcomes: VecDeque::new(),
            backpressure: Backpressure::new(),
            is_stopped: false,
        }
    }
}

type Jobs<'a> = Box<dyn Iterator<Item = JobSpec> + Send + 'a>;

/// The jobs of [`Client::submit_all`], on their way.
#[must_use = "nothing is submitted until `next` is called"]
pub struct Submissions<'a> {
    client: &'a Client,
    unsent: Peekable<Jobs<'a>>,
    /// Jobs that were refused and now have room. They go before the unsent ones.
    resend: VecDeque<Message>,
    sent: FuturesOrdered<BoxFuture<'a, Result<JobId, Failure>>>,
    /// Jobs that met a full buffer. Nothing is sent while there are any.
    refused: Vec<(Message, Error)>,
    /// Outcomes that the caller has yet to get.
    outcomes: VecDeque<Result<JobId, Error>>,
    backpressure: Backpressure,
    is_stopped: bool,
}

impl Submissions<'_> {
    /// The outcome of the next job, in the order given. After an error no more are sent, but the
    /// outcomes of those already sent still follow. Cancel-safe.
    pub async fn next(&mut self) -> Option<Result<JobId, Error>> {
        while self.outcomes.is_empty() {
            self.send_more().await;
            match self.sent.next().await {
                Some(Ok(id)) => self.settle(Ok(id)),
                Some(Err(Failure::Other(error))) => self.settle(Err(error)),
                Some(Err(Failure::Full(job, error))) => self.refused.push((job, error)),
                None if self.is_stopped || self.refused.is_empty() => return None,
                None => self.wait_for_room().await,
            }
        }
        self.outcomes.pop_front()
    }

    /// Sends no more jobs, nor those that wait for room. The outcomes of the others that were
    /// already sent still follow.
    pub fn stop(&mut self) {
        self.is_stopped = true;
    }

    fn may_send(&mut self) -> bool {
        let is_blocked = self.is_stopped || !self.refused.is_empty();
        !is_blocked && (!self.resend.is_empty() || self.unsent.peek().is_some())
    }

    async fn send_more(&mut self) {
        let client = self.client;
        if self.may_send() && self.sent.is_empty() && self.backpressure.window() == 0 {
            self.backpressure.renew(client).await;
        }
        while self.may_send() && self.sent.len() < self.backpressure.window().max(1) {
            let resent = self.resend.pop_front().map(Ok);
            let Some(job) = resent.or_else(|| Some(client.message(&self.unsent.next()?))) else {
                break;
            };
            match &job {
                Ok(job) => self.backpressure.spend(job.payload.len()),
                Err(_) => self.stop(),
            }
            let submit = async move { client.send(job?).await };
            // If tokio's fairness budget made this job yield, the next would overtake it.
            self.sent
                .push_back(Box::pin(tokio::task::unconstrained(submit)));
        }
    }

    /// An earlier job that was refused fails now: sent again, it would be out of order.
    fn settle(&mut self, outcome: Result<JobId, Error>) {
        self.fail_refused();
        self.is_stopped |= outcome.is_err();
        self.outcomes.push_back(outcome);
    }

    async fn wait_for_room(&mut self) {
        let bytes = self.refused[0].0.payload.len();
        if !self.backpressure.wait_for_room(self.client, bytes).await {
            return self.fail_refused();
        }
        for (job, _) in self.refused.drain(..).rev() {
            self.resend.push_front(job);
        }
    }

    fn fail_refused(&mut self) {
        self.is_stopped |= !self.refused.is_empty();
        let errors = self.refused.drain(..).map(|(_, error)| Err(error));
        self.outcomes.extend(errors);
    }
}

impl fmt::Debug for Submissions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Submissions({} in flight)", self.sent.len())
    }
}
