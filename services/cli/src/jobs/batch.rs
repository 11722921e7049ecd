//! Getting many jobs ready to go out together, and finding them again.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    pin::pin,
    time::{Duration, SystemTime},
};

use anyhow::{bail, ensure};
use futures_util::{StreamExt, stream};
use plimsoll_client::{Client, ErrorKind};
use plimsoll_protocol::{
    JobId, JobSpec, Timestamp,
    api::{JobState, JobSummary, ListRequest},
};
use tokio::time::timeout;

use crate::show;

/// Jobs can be submitted while no distributor runs, so a check of them is soon given up.
const CHECK: Duration = Duration::from_secs(3);
const CHECKS_AT_ONCE: usize = 32;

/// A name for the jobs that are in no batch.
pub(super) fn new_name() -> String {
    let now = Timestamp::from(SystemTime::now()).to_string();
    let day = now[5..10].replace('-', "");
    format!("b{day}-{:08x}", RandomState::new().hash_one(&now) as u32)
}

/// A batch's jobs, each by its latest run. Says why, if that takes long.
pub(super) async fn members(client: &Client, name: &str) -> anyhow::Result<Vec<JobSummary>> {
    let mut members = pin!(client.batch(name));
    if let Ok(members) = timeout(CHECK, &mut members).await {
        return Ok(members?);
    }
    let mut request = ListRequest::default();
    (request.batch, request.limit) = (Some(name.into()), Some(1));
    if client.jobs(&request).await?.behind {
        show::remark("waiting for jobs to enter the queue, which is busy or at --max-queued");
    }
    Ok(members.await?)
}

/// Whether a batch has a job, or may have one that the distributor has yet to read.
pub(super) async fn may_exist(client: &Client, name: &str) -> anyhow::Result<bool> {
    let mut request = ListRequest::default();
    (request.batch, request.limit) = (Some(name.into()), Some(1));
    let page = client.jobs(&request).await?;
    Ok(!page.jobs.is_empty() || page.cursor.is_some() || page.behind)
}

/// How many jobs each batch has had with each digest.
#[derive(Default)]
pub(super) struct Copies(HashMap<Option<String>, HashMap<u64, u64>>);

impl Copies {
    /// Numbers a job that is like an earlier one, or it could pass for a second run of that one.
    pub(super) fn number(&mut self, job: &mut JobSpec) {
        let (batch, digest) = (self.0.entry(job.batch.clone()).or_default(), job.digest());
        let copies = batch.entry(digest).or_default();
        *copies += 1;
        if *copies > 1 {
            job.work = Some(format!("{digest:016x}-{copies}"));
        }
    }
}

/// The jobs and batches that a list waits for and does not bring itself.
#[derive(Default)]
pub(super) struct Dependencies {
    ids: BTreeSet<JobId>,
    /// Jobs whose outputs are taken, and that no `after` names.
    sources: BTreeSet<JobId>,
    batches: BTreeSet<String>,
    own_ids: HashSet<JobId>,
    own_batches: HashSet<String>,
}

impl Dependencies {
    pub(super) fn add(&mut self, job: &JobSpec) {
        let ids = job.after.iter().filter(|id| !self.own_ids.contains(*id));
        self.ids.extend(ids.cloned());
        self.sources
            .extend(unguarded_sources(job).filter(|id| !self.own_ids.contains(id)));
        let batches = job
            .awaited_batches()
            .filter(|name| !self.own_batches.contains(*name));
        self.batches.extend(batches.map(String::from));
        self.own_ids.extend(job.id.clone());
        self.own_batches.extend(job.batch.clone());
    }

    /// The batches that the list's jobs are in.
    pub(super) fn own_batches(&self) -> Vec<String> {
        self.own_batches.iter().cloned().collect()
    }

    /// Catches a mistyped job or batch now, where otherwise only the jobs' ends would tell.
    pub(super) async fn check(self, client: &Client) -> anyhow::Result<()> {
        let ask = async |id| (id, timeout(CHECK, client.job(id)).await);
        let mut replies = stream::iter(&self.ids).map(ask).buffered(CHECKS_AT_ONCE);
        while let Some((id, Ok(reply))) = replies.next().await {
            let unknown = match reply {
                Ok(job) => matches!(job.state, JobState::Rejected(_)),
                Err(error) => error.kind() == ErrorKind::NotFound,
            };
            ensure!(
                !unknown,
                "`after`: no earlier job has the id {id}: see `plimsoll jobs`"
            );
        }
        warn_of_failed_sources(client, self.sources).await;
        for name in &self.batches {
            match timeout(CHECK, may_exist(client, name)).await {
                Ok(Ok(false)) => {
                    bail!("no earlier job is in the batch {name:?}: see `plimsoll jobs`")
                }
                Ok(_) => {}
                Err(_) => break,
            }
        }
        Ok(())
    }
}

/// The jobs whose outputs a job would take even if they have already failed.
pub(super) fn unguarded_sources(job: &JobSpec) -> impl Iterator<Item = JobId> {
    (job.source_jobs()).filter(|id| !job.always && !job.after.contains(id))
}

pub(super) async fn warn_of_failed_sources(client: &Client, ids: BTreeSet<JobId>) {
    let ask = async |id| timeout(CHECK, client.job(id)).await;
    let mut replies = stream::iter(&ids).map(ask).buffered(CHECKS_AT_ONCE);
    while let Some(Ok(reply)) = replies.next().await {
        if let Some(job) = reply.ok().filter(|job| job.has_ended() && !job.succeeded()) {
            let id = job.id;
            return show::remark(format!(
                "{id} did not succeed, so the input from it may be incomplete: `--after {id}` would refuse it"
            ));
        }
    }
}
