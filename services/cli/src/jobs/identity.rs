//! Seeing to it that the job under an id is the one that was submitted.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    time::Duration,
};

use anyhow::{anyhow, bail};
use futures_util::{StreamExt, future::join_all, stream};
use plimsoll_client::{Client, Duplicates, ErrorKind};
use plimsoll_protocol::{
    JobId, JobSpec,
    api::{Job, JobState, ListRequest, State},
};
use tokio::time::timeout;

use crate::show;

/// Jobs can be submitted while no distributor runs, so the wait for its word is soon given up.
const CHECK: Duration = Duration::from_millis(1500);
const CHECKS_AT_ONCE: usize = 32;

/// What a job was submitted to do, as hashes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Work {
    fingerprint: u64,
    /// All that the first release's distributor tells.
    command: u64,
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

impl Work {
    pub(super) fn of(job: &JobSpec) -> Self {
        Self {
            fingerprint: hash(job.fingerprint()),
            command: hash(job.command.summary()),
        }
    }

    pub(super) fn check(self, job: &Job) -> anyhow::Result<()> {
        let differs = match about(job) {
            (Some(fingerprint), _) => hash(fingerprint) != self.fingerprint,
            (None, command) => command.is_some_and(|command| hash(command) != self.command),
        };
        if differs { Err(taken(job)) } else { Ok(()) }
    }

    /// Waits until the job under `id` is known, and checks it.
    pub(super) async fn verify(self, client: &Client, id: &JobId) -> anyhow::Result<()> {
        loop {
            match client.job(id).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => {}
                job => return self.check(&job?),
            }
        }
    }
}

/// A job's fingerprint and command.
fn about(job: &Job) -> (Option<&String>, Option<&String>) {
    let about = match &job.state {
        JobState::Finished(done) => return (done.fingerprint.as_ref(), done.command.as_ref()),
        JobState::Queued(queued) => &queued.about,
        JobState::Running(running) => &running.about,
        _ => return (None, None),
    };
    (about.fingerprint.as_ref(), about.command.as_ref())
}

fn taken(job: &Job) -> anyhow::Error {
    let (id, command) = (&job.id, about(job).1.map_or("", |command| command));
    let advice = match id.seq() {
        None => "Its command, folder, variables, stdin or files are not these: use a new id".into(),
        Some(_) => format!("NATS has lost data: ask for {id}-old"),
    };
    let command = show::plain(command);
    anyhow!("the id {id} was taken by another command, and the work differs: {command}. {advice}")
}

/// Finds out which of many jobs were not taken because their ids were.
pub(super) struct Repeats {
    events: Duplicates,
    /// Ids with their fingerprints: the hashes of those that were sent, and all that were heard of.
    sent: Vec<u64>,
    heard: Vec<(JobId, String)>,
    /// The first that were sent, to be asked for if the distributor has yet to read them.
    sample: Vec<(JobId, Work)>,
}

impl Repeats {
    pub(super) async fn listen(client: &Client) -> anyhow::Result<Self> {
        Ok(Self {
            events: client.duplicates().await?,
            sent: Vec::new(),
            heard: Vec::new(),
            sample: Vec::new(),
        })
    }

    pub(super) fn sent(&mut self, id: &JobId, work: Work) {
        if id.seq().is_none() {
            self.sent.push(hash((id, work.fingerprint)));
            if self.sample.len() < CHECKS_AT_ONCE {
                self.sample.push((id.clone(), work));
            }
        }
    }

    /// Cancel-safe.
    pub(super) async fn hear(&mut self) -> std::convert::Infallible {
        while let Some((id, duplicate)) = self.events.next().await {
            self.heard.extend(duplicate.fingerprint.map(|f| (id, f)));
        }
        std::future::pending().await
    }

    /// Remarks on the same jobs submitted again, and fails for other work under an old id.
    pub(super) async fn check(mut self, client: &Client) -> anyhow::Result<()> {
        if self.sent.is_empty() {
            return Ok(());
        }
        // A list is answered once the jobs that were accepted before it have been read.
        let mut request = ListRequest::default();
        (request.state, request.limit) = (Some(State::Queued), Some(1));
        let list = tokio::select! {
            biased;
            never = self.hear() => match never {},
            list = timeout(CHECK, client.jobs(&request)) => list,
        };
        if matches!(list, Ok(Ok(page)) if page.behind) {
            self.check_sample(client).await?;
        }
        self.sent.sort_unstable();
        let is_ours =
            |id: &JobId, f: &String| self.sent.binary_search(&hash((id, hash(f)))).is_ok();
        let mut ours: Vec<_> = self.heard.iter().filter(|(id, f)| is_ours(id, f)).collect();
        ours.sort();
        ours.dedup();
        let asked = stream::iter(&ours).map(async |(id, f)| (client.job(id).await, f));
        let (mut asked, mut others) = (asked.buffered(CHECKS_AT_ONCE), (None, 0));
        while let Some((job, ours)) = asked.next().await {
            let job = job?;
            if about(&job).0.is_some_and(|its| its != ours) {
                others = (others.0.or(Some(job)), others.1 + 1);
            }
        }
        if let Some((id, _)) = ours.first().filter(|_| ours.len() > others.1) {
            show::remark(format!(
                "{} had been submitted before, such as {id}: each runs once, with its first batch and settings",
                show::count((ours.len() - others.1) as u64, "job")
            ));
        }
        match others {
            (None, _) => Ok(()),
            (Some(job), 1) => Err(taken(&job)),
            (Some(job), count) => bail!("{count} jobs will not run. For one, {}", taken(&job)),
        }
    }

    async fn check_sample(&self, client: &Client) -> anyhow::Result<()> {
        let asked = self
            .sample
            .iter()
            .map(|(id, _)| timeout(CHECK, client.job(id)));
        let mut unchecked = self.sent.len();
        for (job, (_, work)) in join_all(asked).await.into_iter().zip(&self.sample) {
            if let Ok(Ok(job)) = job {
                work.check(&job)?;
                unchecked -= 1;
            }
        }
        if unchecked > 0 {
            show::remark(format!(
                "the queue is busy or full, so {} went unchecked: a job whose id is taken will \
                 not run, and --wait would tell",
                show::count(unchecked as u64, "id")
            ));
        }
        Ok(())
    }
}
