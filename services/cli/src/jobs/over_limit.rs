//! Telling, once, of the jobs that were rejected because their owner has too many.

use std::{
    convert::Infallible,
    hash::{BuildHasher, RandomState},
    rc::Rc,
    time::Duration,
};

use anyhow::bail;
use plimsoll_client::{Client, Rejections};
use plimsoll_protocol::{
    JobId, Rejected,
    api::{ListRequest, State},
};
use tokio::time::{sleep, timeout};

use crate::show;

/// How long to wait for the distributor's word on one job, and on many. None may be running.
const CHECK_ONE: Duration = Duration::from_millis(300);
const CHECK_MANY: Duration = Duration::from_millis(1500);
/// Once some were rejected, how much longer to wait for their number.
const COUNT: Duration = Duration::from_secs(10);
const ASK_AGAIN: Duration = Duration::from_millis(50);

/// Whether a job was sound, and only came at a bad time.
pub(super) fn is_cause(rejected: &Rejected) -> bool {
    rejected.message.starts_with("the owner ")
}

/// Listens while jobs are submitted and not waited for.
pub(super) struct OverLimit {
    events: Rejections,
    hasher: RandomState,
    /// Hashes of the ids that were sent.
    sent: Vec<u64>,
    /// Anybody's. Those in a row share their message.
    heard: Vec<(JobId, Rc<str>)>,
}

impl OverLimit {
    pub(super) async fn listen(client: &Client) -> anyhow::Result<Self> {
        Ok(Self {
            events: client.rejections().await?,
            hasher: RandomState::new(),
            sent: Vec::new(),
            heard: Vec::new(),
        })
    }

    pub(super) fn sent(&mut self, id: &JobId) {
        self.sent.push(self.hasher.hash_one(id));
    }

    /// Cancel-safe.
    pub(super) async fn hear(&mut self) -> Infallible {
        while let Some((id, rejected)) = self.events.next().await {
            if is_cause(&rejected) {
                let last = self.heard.last().map(|(_, why)| why.clone());
                let same = last.filter(|why| **why == rejected.message);
                let why = same.unwrap_or_else(|| rejected.message.into());
                self.heard.push((id, why));
            }
        }
        std::future::pending().await
    }

    /// Says whether the distributor has answered every job that was accepted, in that time.
    async fn hear_all(&mut self, client: &Client, patience: Duration) -> bool {
        // A list says whether it has.
        let mut request = ListRequest::default();
        (request.state, request.limit) = (Some(State::Queued), Some(1));
        let caught_up = async {
            while client.jobs(&request).await.ok()?.behind {
                sleep(ASK_AGAIN).await;
            }
            Some(())
        };
        tokio::select! {
            biased;
            never = self.hear() => match never {},
            caught_up = timeout(patience, caught_up) => caught_up == Ok(Some(())),
        }
    }

    /// Fails if some of the jobs that were sent are known to have been rejected.
    pub(super) async fn check(mut self, client: &Client) -> anyhow::Result<()> {
        let patience = match self.sent.len() {
            0 => return Ok(()),
            1 => CHECK_ONE,
            _ => CHECK_MANY,
        };
        let mut is_all = self.hear_all(client, patience).await;
        if !is_all && !self.heard.is_empty() {
            is_all = self.hear_all(client, COUNT).await;
        }
        self.sent.sort_unstable();
        let is_ours = |id: &JobId| self.sent.binary_search(&self.hasher.hash_one(id)).is_ok();
        let mut ours = self.heard.iter().filter(|(id, _)| is_ours(id));
        let Some((id, why)) = ours.next() else {
            return Ok(());
        };
        let (why, at_least) = (show::plain(why), if is_all { "" } else { "at least " });
        match (1 + ours.count(), self.sent.len()) {
            (_, 1) => bail!("{id} was rejected: {why}"),
            (count, all) => {
                bail!("{at_least}{count} of {all} jobs were rejected, first {id}: {why}")
            }
        }
    }
}
