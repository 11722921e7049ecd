//! Making calls and listing workers in plain JSON, as any NATS client would.

use async_nats::Request;
use plimsoll_protocol::{Finished, api::Worker};
use serde_json::{Value, json};

use crate::{Cluster, within};

impl Cluster {
    /// Asks once, and gives the reply, which may be an error.
    pub async fn try_call(&self, job: Value) -> Value {
        let request = Request::new().timeout(None).payload(job.to_string().into());
        let reply = (self.nats()).send_request(self.namespace().api("call"), request);
        let reply = within("the reply to a call", reply).await.unwrap();
        serde_json::from_slice(&reply.payload).expect("a reply in JSON")
    }

    /// Asks once, and gives the outcome.
    pub async fn call(&self, job: Value) -> Finished {
        let reply = self.try_call(job).await;
        assert!(reply["error"].is_null(), "the call was refused: {reply}");
        serde_json::from_value(reply).expect("an outcome")
    }

    /// The first page of workers, as their nodes last described them.
    pub async fn workers(&self) -> Vec<Worker> {
        let mut page = self.query("workers", json!({})).await;
        serde_json::from_value(page["workers"].take()).expect("a list of workers")
    }
}
