//! `job.dismiss`: giving up what a finished job has left.

use plimsoll_bus::{Store, StoreError, clock};
use plimsoll_protocol::{
    JobChange, JobEvent,
    api::{ApiError, JobState},
};
use plimsoll_wire::registry::{Dismiss, has_ticket};
use serde_json::{Value, json};

use super::{Api, bad_request, encode, jobs::Place, unavailable};

impl Api {
    pub(super) async fn dismiss(&self, Dismiss { id }: Dismiss) -> Result<Value, ApiError> {
        let unfinished = || bad_request(format!("{id} has not finished"));
        let Place::Known(job) = self.find(&id).await? else {
            return Err(unfinished());
        };
        let JobState::Finished(done) = job.state else {
            return Err(unfinished());
        };
        // First, so that whoever misses a file can learn why.
        let event = JobEvent::new(clock::wall(), id, JobChange::Dismissed, job.meta.clone());
        let subject = event.subject(self.bus.namespace());
        // One with another `meta` is left of an earlier job that had this id.
        let last = self
            .read(self.bus.read_last(Store::JobEvents, &subject))
            .await?;
        let told =
            (last.as_ref()).and_then(|it| serde_json::from_slice::<JobEvent>(&it.payload).ok());
        if told.is_none_or(|told| told.meta != event.meta) {
            let after = last.map_or(0, |last| last.seq);
            match self.bus.write(subject, encode(&event), Some(after)).await {
                Ok(_) | Err(StoreError::Conflict) => {}
                Err(error) => return Err(unavailable(error)),
            }
        }
        let log = format!("{}.logs.{}.>", self.bus.namespace(), done.seq);
        (self.bus.purge(Store::Logs, &log).await).map_err(unavailable)?;

        // A gateway uploads each request's inputs for that job alone.
        let is_a_request = has_ticket(job.meta.as_ref());
        let spec = done.submitted_job().ok().flatten().filter(|_| is_a_request);
        let uploads = spec.iter().flat_map(|spec| spec.sources());
        let uploads = Vec::from_iter(uploads.filter(|source| source.starts_with("in/")));
        let outputs = Vec::from_iter(done.outputs.iter().map(|file| file.object.as_str()));
        (self.depot.give_up(&outputs, &uploads).await).map_err(unavailable)?;
        Ok(json!({}))
    }
}
