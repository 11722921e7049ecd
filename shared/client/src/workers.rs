//! The queries about workers.

use plimsoll_protocol::{
    JobSpec,
    api::{KeepWorkers, KeptWorkers, Worker, Workers},
};

use crate::{Client, Error, request::encode};

impl Client {
    /// Every worker, by node.
    pub async fn workers(&self) -> Result<Vec<Worker>, Error> {
        let open = |page: Workers| (page.workers, page.cursor);
        self.all_pages("workers", serde_json::json!({}), open).await
    }

    /// Has `count` workers for jobs like this one started beforehand, and kept. It lapses after
    /// 30 s, so repeat it every few seconds.
    pub async fn keep_workers(&self, job: &JobSpec, count: u32) -> Result<KeptWorkers, Error> {
        let request = KeepWorkers::new(job.clone(), count);
        self.check_size(&encode(&request))?;
        self.query("workers.keep", &request).await
    }
}
