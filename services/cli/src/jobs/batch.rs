//! Getting many jobs ready to go out together.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    time::{Duration, SystemTime},
};

use anyhow::{bail, ensure};
use futures_util::{StreamExt, stream};
use plimsoll_client::{Client, ErrorKind};
use plimsoll_protocol::{
    JobSpec, Timestamp,
    api::{JobState, ListRequest},
};
use tokio::time::timeout;

/// Jobs can be submitted while no distributor runs, so a check of them is soon given up.
const CHECK: Duration = Duration::from_secs(3);
const CHECKS_AT_ONCE: usize = 32;

/// Puts the jobs that are in no batch into a new one, and returns its name.
pub(super) fn name(jobs: &mut [JobSpec]) -> Option<String> {
    let now = Timestamp::from(SystemTime::now()).to_string();
    let day = now[5..10].replace('-', "");
    let name = format!("b{day}-{:08x}", RandomState::new().hash_one(&now) as u32);
    let unnamed = jobs.iter_mut().filter(|job| job.batch.is_none());
    let named = unnamed.map(|job| job.batch = Some(name.clone())).count();
    (named > 0).then_some(name)
}

/// Numbers the jobs that are alike, or a later one could pass for a second run of one that failed.
pub(super) fn number_copies(jobs: &mut [JobSpec]) {
    let mut seen = HashMap::new();
    for job in jobs {
        let copies = seen
            .entry((job.batch.clone(), job.digest()))
            .or_insert(0_u64);
        *copies += 1;
        if *copies > 1 {
            job.work = Some(format!("{:016x}-{copies}", job.digest()));
        }
    }
}

/// Catches a mistyped `after` or `after_batch` now, where otherwise only the jobs' ends would tell.
pub(super) async fn check_dependencies(client: &Client, jobs: &[JobSpec]) -> anyhow::Result<()> {
    let (mut ids, mut batches) = (BTreeSet::new(), BTreeSet::new());
    let (mut own_ids, mut own_batches) = (HashSet::new(), HashSet::new());
    for job in jobs {
        ids.extend(job.after.iter().filter(|id| !own_ids.contains(id)));
        batches.extend(
            job.after_batch
                .iter()
                .filter(|name| !own_batches.contains(name)),
        );
        own_ids.extend(&job.id);
        own_batches.extend(&job.batch);
    }
    let ask = async |id| (id, timeout(CHECK, client.job(id)).await);
    let mut replies = stream::iter(ids).map(ask).buffered(CHECKS_AT_ONCE);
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
    for name in batches {
        let mut request = ListRequest::default();
        (request.batch, request.limit) = (Some(name.clone()), Some(1));
        match timeout(CHECK, client.jobs(&request)).await {
            Ok(Ok(page)) if page.jobs.is_empty() && page.cursor.is_none() && !page.behind => {
                bail!("`after_batch`: no earlier job is in the batch {name:?}: see `plimsoll jobs`")
            }
            Ok(_) => {}
            Err(_) => break,
        }
    }
    Ok(())
}
