//! The queries that the distributor and the monitor answer.

use std::time::Duration;

use bytes::Bytes;
use plimsoll_protocol::{
    JobId,
    api::{
        ApiError, CancelRequest, Cap, DrainRequest, Drained, ErrorCode, ForgetKind, Job,
        JobRequest, Kind, Kinds, Node, Nodes, NodesRequest, Status, Trouble, Troubles, WaitRequest,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    Client, Error, ErrorKind,
    request::{ANSWER, Failure, decode, encode, repeatable},
};

/// How long one `job.wait` lasts. Short, since a request lost in a failover is noticed only then.
pub(crate) const LONG_POLL: Duration = Duration::from_secs(2);
/// How every release begins its answer to a query of a later one.
const UNKNOWN_QUERY: &str = "bad request: there is no query";

impl Client {
    /// A job as it is now.
    pub async fn job(&self, id: &JobId) -> Result<Job, Error> {
        self.query("job.get", &JobRequest::new(id.clone())).await
    }

    /// As [`Client::job`], with its attempts.
    pub async fn job_with_history(&self, id: &JobId) -> Result<Job, Error> {
        let mut request = JobRequest::new(id.clone());
        request.history = true;
        self.query("job.get", &request).await
    }

    /// A job once it has finished or been rejected, which may be long ago. This outlasts any
    /// outage; drop the future to give up. For many jobs, use a [`crate::Waiter`].
    pub async fn wait(&self, id: &JobId) -> Result<Job, Error> {
        let request = WaitRequest::new(id.clone(), Some(LONG_POLL.into()));
        loop {
            let ask = || self.query_once("job.wait", &request, LONG_POLL + ANSWER);
            let job: Job = self.persist(Duration::MAX, ask).await?;
            if job.has_ended() {
                return Ok(job);
            }
        }
    }

    /// Cancels a job, durably. One that has already ended keeps its outcome.
    pub async fn cancel(&self, id: &JobId) -> Result<Job, Error> {
        let mut request = CancelRequest::default();
        request.id = Some(id.clone());
        self.query("job.cancel", &request).await
    }

    pub async fn status(&self) -> Result<Status, Error> {
        self.query("status", &serde_json::Map::new()).await
    }

    /// What the services cannot get NATS to do. Unlike [`Client::status`], it needs no leader.
    pub async fn troubles(&self) -> Result<Vec<Trouble>, Error> {
        let reply: Troubles = self.query("troubles", &serde_json::Map::new()).await?;
        Ok(reply.troubles)
    }

    /// The nodes that are present, with their measured load.
    pub async fn nodes(&self) -> Result<Vec<Node>, Error> {
        let reply: Nodes = self.query("nodes", &NodesRequest::default()).await?;
        Ok(reply.nodes)
    }

    /// As [`Client::nodes`], with those that have left.
    pub async fn all_nodes(&self) -> Result<Vec<Node>, Error> {
        let mut request = NodesRequest::default();
        request.all = true;
        Ok(self.query::<Nodes>("nodes", &request).await?.nodes)
    }

    /// Starts or ends the draining of a node. Ask again to learn how many jobs it still has.
    pub async fn drain(&self, request: &DrainRequest) -> Result<Drained, Error> {
        self.query("node.drain", request).await
    }

    /// What has been learned about each kind of job.
    pub async fn kinds(&self) -> Result<Vec<Kind>, Error> {
        let open = |page: Kinds| (page.kinds, page.cursor);
        self.all_pages("kinds", json!({}), open).await
    }

    /// Drops what has been learned about a kind, as after a change to its program.
    pub async fn forget_kind(&self, kind: &str) -> Result<(), Error> {
        let request = ForgetKind::new(kind.into());
        let reply = self.query::<ForgetKind>("kinds.forget", &request).await;
        reply.map(drop)
    }

    /// Limits how many jobs of a kind run at once, durably. `None` lifts the cap.
    pub async fn cap_kind(&self, kind: &str, max_running: Option<u32>) -> Result<Cap, Error> {
        self.query("kinds.cap", &Cap::new(kind.into(), max_running))
            .await
    }

    /// For a query that takes a `cursor`. `open` gives a page's items, and its cursor.
    pub(crate) async fn all_pages<Page: DeserializeOwned, T>(
        &self,
        name: &str,
        mut request: serde_json::Value,
        open: fn(Page) -> (Vec<T>, Option<String>),
    ) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        loop {
            let (items, cursor) = open(self.query(name, &request).await?);
            all.extend(items);
            match cursor {
                Some(cursor) => request["cursor"] = cursor.into(),
                None => return Ok(all),
            }
        }
    }

    pub(crate) async fn query<T: DeserializeOwned>(
        &self,
        name: &str,
        request: &impl Serialize,
    ) -> Result<T, Error> {
        let ask = || self.query_once(name, request, ANSWER);
        self.persist(self.patience, ask).await
    }

    pub(crate) async fn query_once<T: DeserializeOwned>(
        &self,
        name: &str,
        request: &impl Serialize,
        limit: Duration,
    ) -> Result<T, Error> {
        interpret(&self.reply_to(name, request, limit).await?)
    }

    pub(crate) async fn reply_to(
        &self,
        name: &str,
        request: &impl Serialize,
        limit: Duration,
    ) -> Result<Bytes, Error> {
        let responder = match name {
            "nodes" => "the monitor",
            _ => "the distributor",
        };
        let subject = self.nats.namespace().api(name);
        let reply = self.request(subject, encode(request), limit, responder);
        reply.await.map_err(repeatable)
    }
}

/// The value in a reply, or its error.
pub(crate) fn interpret<T: DeserializeOwned>(reply: &[u8]) -> Result<T, Error> {
    let Some(error) = decode::<Failure<ApiError>>(reply)?.error else {
        return decode(reply);
    };
    let kind = match error.code {
        ErrorCode::NotFound => ErrorKind::NotFound,
        ErrorCode::BadRequest if error.message.starts_with(UNKNOWN_QUERY) => {
            let message = format!("the distributor is too old, and must be upgraded: {error}");
            return Err(Error::new(ErrorKind::Unexpected, message));
        }
        ErrorCode::BadRequest => ErrorKind::Invalid,
        ErrorCode::Unavailable if error.busy => ErrorKind::Refused,
        ErrorCode::Unavailable => ErrorKind::Unavailable,
        _ => ErrorKind::Unexpected,
    };
    let mut failure = Error::new(kind, &error);
    failure.over_limit = error.over_limit;
    Err(failure)
}
