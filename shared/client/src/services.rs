//! For Plimsoll's own gateway and commands. None of it is part of this crate's API.

use std::time::Duration;

use plimsoll_protocol::{JobEvent, JobId};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Client, Error, ErrorKind,
    internal::Store,
    request::{ANSWER, encode},
};

#[doc(hidden)]
impl Client {
    /// A query that is safe to repeat, and that may wait for so long before it answers.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        query: &str,
        request: &impl Serialize,
        waits: Duration,
    ) -> Result<T, Error> {
        // What is stored of a request is a little longer.
        let (bytes, most) = (encode(request).len(), self.nats.client().max_payload());
        if bytes + 1024 > most {
            let why =
                format!("{bytes} bytes are too many for NATS's max_payload of {most}: raise it");
            return Err(Error::new(ErrorKind::Invalid, why));
        }
        let ask = || self.query_once(query, request, waits + ANSWER);
        self.persist(self.patience, ask).await
    }

    /// The `items` of a query that takes no arguments.
    pub async fn ask_list<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<T>, Error> {
        #[derive(Deserialize)]
        struct List<T> {
            items: Vec<T>,
        }
        let list: List<T> = self.ask(query, &json!({}), Duration::ZERO).await?;
        Ok(list.items)
    }

    /// Whether a finished job was dismissed. Its `meta` tells it from an earlier job with its id.
    pub async fn is_dismissed(&self, id: &JobId, meta: &Option<Value>) -> Result<bool, Error> {
        let subject = self.nats.namespace().job_event(id, "dismissed");
        let read = || async {
            let found = self.nats.read_last(Store::JobEvents, &subject).await;
            found.map_err(|cause| Error::new(ErrorKind::Unavailable, cause))
        };
        let found = self.persist(self.patience, read).await?;
        let event = found.and_then(|it| serde_json::from_slice::<JobEvent>(&it.payload).ok());
        Ok(event.is_some_and(|event| event.meta == *meta))
    }

    /// Lets an output make way when the file store is short of room.
    pub async fn mark_delivered(&self, object: &str) -> Result<(), Error> {
        let found = self.in_store(|| self.nats.object(object)).await?;
        let Some(found) = found.filter(|found| !found.is_delivered()) else {
            return Ok(());
        };
        let delivered = found.delivered();
        self.in_store(|| self.nats.seal(&delivered)).await
    }
}
