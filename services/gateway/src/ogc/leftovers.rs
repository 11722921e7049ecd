//! The job and the files to clean up when a request ends, however it ends.
//!
//! The server drops a request whose caller has gone. If the clean-up fails, the job still ends at
//! its deadline, and the files expire.

use plimsoll_client::Client;
use plimsoll_protocol::JobId;
use tracing::debug;

pub(super) struct Leftovers {
    pub client: Client,
    pub job: Option<JobId>,
    pub files: Vec<String>,
}

impl Leftovers {
    pub(super) fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            job: None,
            files: Vec::new(),
        }
    }
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        if self.job.is_none() && self.files.is_empty() {
            return;
        }
        let (job, files) = (self.job.take(), std::mem::take(&mut self.files));
        let client = self.client.clone();
        tokio::spawn(async move {
            if let Some(id) = job
                && let Err(cause) = client.cancel(&id).await
            {
                debug!("cannot cancel {id}, whose caller has gone: {cause}");
            }
            for object in files {
                if let Err(cause) = client.remove_file(&object).await {
                    debug!("cannot remove {object}: {cause}");
                }
            }
        });
    }
}
