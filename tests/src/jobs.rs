//! Submitting jobs and asking queries in plain JSON, as any NATS client would.

use plimsoll_protocol::{Finished, JobChange, JobId};
use serde_json::Value;

use crate::{Cluster, until_some};

/// For [`crate::Builder::nats_conf`].
pub const LARGE_PAYLOADS: &str = "max_payload: 16MB";

impl Cluster {
    /// Submits a job and returns its id.
    pub async fn submit(&self, job: Value) -> JobId {
        let seq = self.submit_bytes(job.to_string()).await;
        let own = job["id"].as_str().and_then(|id| id.parse().ok());
        own.unwrap_or_else(|| JobId::from_seq(seq))
    }

    /// Submits any message, and returns its sequence.
    pub async fn submit_bytes(&self, message: impl Into<Vec<u8>>) -> u64 {
        let (subject, message) = (self.namespace().submit(), message.into());
        let send = async || self.try_request(&subject, message.clone()).await;
        let reply = until_some("the jobs stream", send).await;
        assert!(reply["error"].is_null(), "the submit was refused: {reply}");
        reply["seq"].as_u64().expect("a sequence")
    }

    /// Submits a job of 9 MiB, more than one pull of the distributor's brings. NATS needs
    /// [`LARGE_PAYLOADS`] in its configuration.
    pub async fn submit_oversized(&self) -> JobId {
        let job = serde_json::json!({"command": "true", "stdin": ""}).to_string();
        let job = job.replace(r#""""#, &format!(r#""{}""#, "x".repeat(9 << 20)));
        JobId::from_seq(self.submit_bytes(job).await)
    }

    /// Waits until a job's `finished` is in the stream.
    pub async fn finished(&self, id: &JobId) -> Finished {
        until_some(&format!("{id} to finish"), async || {
            let mut changes = self.changes(id).await.into_iter();
            changes.find_map(|change| match change {
                JobChange::Finished(finished) => Some(*finished),
                JobChange::Rejected(rejected) if id.seq().is_some() => panic!("{rejected:?}"),
                _ => None,
            })
        })
        .await
    }

    /// Submits a job and waits for its outcome.
    pub async fn run(&self, job: Value) -> Finished {
        self.finished(&self.submit(job).await).await
    }

    /// Asks a query, such as `job.get`, until someone answers with anything but `unavailable`.
    pub async fn query(&self, query: &str, request: Value) -> Value {
        let subject = self.namespace().api(query);
        until_some(&format!("an answer to {query}"), async || {
            let reply = self.try_request(&subject, request.to_string().into()).await;
            reply.filter(|reply| reply["error"]["code"] != "unavailable")
        })
        .await
    }

    pub(crate) async fn try_request(&self, subject: &str, payload: Vec<u8>) -> Option<Value> {
        let reply = self.nats().request(subject.to_owned(), payload.into());
        Some(serde_json::from_slice(&reply.await.ok()?.payload).expect("a reply in JSON"))
    }
}
