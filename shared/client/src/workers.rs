//! The queries about workers.

use plimsoll_protocol::{
    JobSpec,
    api::{KeepWorkers, KeptWorkers, Worker, Workers, WorkersRequest},
};

use crate::{Client, Error};

impl Client {
    /// Every worker, by node.
    pub async fn workers(&self) -> Result<Vec<Worker>, Error> {
        let (mut workers, mut request) = (Vec::new(), WorkersRequest::default());
        loop {
            let page: Workers = self.query("workers", &request).await?;
            workers.extend(page.workers);
            request.cursor = page.cursor;
            if request.cursor.is_none() {
                return Ok(workers);
            }
        }
    }

    /// Has `count` workers for jobs like this one started beforehand, and kept. It lapses after
    /// 30 s, so repeat it every few seconds.
    pub async fn keep_workers(&self, job: &JobSpec, count: u32) -> Result<KeptWorkers, Error> {
        let request = KeepWorkers::new(job.clone(), count);
        self.query("workers.keep", &request).await
    }
}
