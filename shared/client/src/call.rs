//! Calls: jobs that are sent as requests, and whose replies are their results.

use std::time::Duration;

use bytes::Bytes;
use plimsoll_protocol::{
    JobId, JobSpec,
    api::{CALL_DEADLINE, CancelRequest, Job, JobRequest},
};
use tokio::{
    runtime::Handle,
    time::{Instant, sleep},
};

use crate::{
    Client, Error, ErrorKind, finished,
    queries::interpret,
    request::{ANSWER, PAUSES, encode, repeatable},
};

/// A killed leader never answers, so a call is asked about after this long, and then after one to
/// two times as long, which spreads the checks of calls that began together.
const CHECK: Duration = Duration::from_secs(1);
/// Past its deadline a job is stopped, and killed 2 s later. Then its reply has to come back.
const OVERTIME: Duration = Duration::from_secs(8);
/// Holds most calls, so that encoding one allocates once.
const USUAL_BYTES: usize = 1024;

impl Client {
    /// Runs a job without a record, and returns it once it has finished, well or badly. Dropping the
    /// future cancels it.
    ///
    /// A call that its distributor has forgotten is sent again until its `deadline`, so it may run
    /// twice. If too many calls wait, this fails at once as [`ErrorKind::Refused`]. A long stdout is
    /// the stored file [`STDOUT_FILE`](plimsoll_protocol::api::STDOUT_FILE) in `outputs`. The
    /// result's id is the job's own, unless the call failed and is remembered under another.
    pub async fn call(&self, job: &JobSpec) -> Result<Job, Error> {
        self.call_by("call", job).await
    }

    /// As [`Self::call`], but it only finds out whether the job of a service could start.
    #[doc(hidden)]
    pub async fn probe(&self, job: &JobSpec) -> Result<Job, Error> {
        self.call_by("call.probe", job).await
    }

    async fn call_by(&self, query: &str, job: &JobSpec) -> Result<Job, Error> {
        let valid = job.validate();
        valid.map_err(|cause| Error::new(ErrorKind::Invalid, cause))?;
        let id = job.id.clone().unwrap_or_else(random_id);
        let mut unanswered = Unanswered(Some((self, &id)));
        let outcome = self.call_until_its_deadline(query, job, &id).await;
        unanswered.0 = None;
        outcome
    }

    async fn call_until_its_deadline(
        &self,
        query: &str,
        job: &JobSpec,
        id: &JobId,
    ) -> Result<Job, Error> {
        let deadline = Instant::now() + job.deadline.map_or(CALL_DEADLINE, |limit| limit.0);
        let (mut payload, mut pause) = (with_id(job, id), PAUSES.0);
        loop {
            self.check_size(&payload)?;
            // The reply first: a distributor sends it before it forgets the call.
            let outcome = tokio::select! {
                biased;
                outcome = self.call_once(query, payload) => outcome,
                error = self.until_forgotten(id, deadline + OVERTIME) => Err(error),
            };
            let error = match outcome {
                Err(error) if error.kind() == ErrorKind::Unavailable => error,
                settled => return settled,
            };
            sleep(pause).await;
            pause = (pause * 2).min(PAUSES.1);
            let left = deadline.saturating_duration_since(Instant::now());
            if left < PAUSES.0 {
                return Err(error);
            }
            let mut again = job.clone();
            (again.id, again.deadline) = (Some(id.clone()), Some(left.into()));
            payload = encode(&again);
        }
    }

    async fn call_once(&self, query: &str, payload: Bytes) -> Result<Job, Error> {
        let subject = self.nats.namespace().api(query);
        let reply = self.request_without_limit(subject, payload, "the distributor");
        let reply = reply.await.map_err(repeatable)?;
        finished::read(&reply).map_or_else(|| interpret(&reply), Ok)
    }

    /// Returns once no reply can be expected.
    async fn until_forgotten(&self, id: &JobId, end: Instant) -> Error {
        sleep(CHECK).await;
        let request = JobRequest::new(id.clone());
        while Instant::now() < end {
            // Boxed, since few calls last so long, and each would carry this state.
            let known = Box::pin(self.query_once::<Job>("call.get", &request, ANSWER)).await;
            if known.is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                let message = "the distributor has changed, and has forgotten the call";
                return Error::new(ErrorKind::Unavailable, message);
            }
            sleep(CHECK.mul_f64(1.0 + fastrand::f64())).await;
        }
        let message = "the call's deadline has passed without a reply: is the distributor down?";
        Error::new(ErrorKind::Unconfirmed, message)
    }
}

fn random_id() -> JobId {
    let id = format!("c{:016x}", fastrand::u64(..));
    id.parse().expect("letters and digits")
}

/// Adds the id to the JSON, which saves a copy of the job.
fn with_id(job: &JobSpec, id: &JobId) -> Bytes {
    let mut json = Vec::with_capacity(USUAL_BYTES + job.stdin.0.len());
    serde_json::to_writer(&mut json, job).expect("the protocol's maps have text keys");
    if job.id.is_none() {
        json.pop();
        for part in [r#","id":""#, id.as_str(), r#""}"#] {
            json.extend_from_slice(part.as_bytes());
        }
    }
    json.into()
}

/// Cancels a call whose caller has gone. If that fails, the call still ends at its deadline.
struct Unanswered<'a>(Option<(&'a Client, &'a JobId)>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some((client, id)) = self.0
            && let Ok(runtime) = Handle::try_current()
        {
            let (client, mut request) = (client.clone(), CancelRequest::default());
            request.id = Some(id.clone());
            runtime.spawn(async move { client.reply_to("job.cancel", &request, ANSWER).await });
        }
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_protocol::Command;

    use super::*;

    #[test]
    fn a_call_is_sent_with_one_id() {
        let (mut job, id) = (JobSpec::new(Command::shell("echo }")), random_id());
        let sent = JobSpec::parse(&with_id(&job, &id)).unwrap();
        job.id = Some(id.clone());
        assert_eq!(sent, job);
        assert_eq!(JobSpec::parse(&with_id(&job, &id)).unwrap(), job);
    }
}
