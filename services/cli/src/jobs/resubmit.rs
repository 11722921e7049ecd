//! `plimsoll resubmit`: runs again what did not succeed in a batch.

use std::{collections::HashMap, process::ExitCode};

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, stream};
use plimsoll_bus::Settings;
use plimsoll_client::{Client, ErrorKind};
use plimsoll_protocol::{
    FinalState, Finished, JobId, JobSpec, Seconds, Size,
    api::{JobState, JobSummary, State},
    output_named_by,
};
use plimsoll_wire::resubmitted_id;

use super::{
    batch,
    files::{self, LOCAL},
    submit::{self, Following},
    upload,
};
use crate::{connect, nats_config::Holder, show};

const READS_AT_ONCE: usize = 32;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Jobs that failed, timed out, were cancelled or were past their owner's limit are submitted again \
under new ids, and take their old places in the batch. They start without a checkpoint. A user's \
login takes only its own, and an admin's leaves each its owner.

Examples:
  plimsoll resubmit photos --wait
  plimsoll resubmit photos --timeout 1h --retries 2")]
pub(crate) struct Args {
    /// The batch's name
    batch: String,
    #[command(flatten)]
    following: Following,
    /// Take their inputs anew from the files of the same names in the current folder
    #[arg(long)]
    reupload: bool,
    /// Give the jobs that have a bundle this folder in its place, with the same setup
    #[arg(long, value_name = "DIR")]
    bundle: Option<String>,
    /// Give the jobs this timeout in place of their own
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Seconds>,
    /// Give them this deadline in place of their own
    #[arg(long, value_name = "DURATION")]
    deadline: Option<Seconds>,
    /// Give them this many retries in place of their own
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Count on at least this much memory for each
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<ExitCode> {
    let login = Holder::of(&connect);
    let person = login.as_ref().and_then(Holder::person);
    let user = person.and_then(|login| login.confined_to());
    let client = connect::client(connect).await?;
    let mut batch = batch::members(&client, &args.batch).await?;
    let is_anothers = |job: &mut JobSummary| {
        !job.forgotten && user.is_some_and(|user| job.about.owner.as_ref() != Some(user))
    };
    let others: Vec<_> = batch.extract_if(.., is_anothers).collect();
    let left = others
        .iter()
        .find(|job| job.state.has_ended() && job.state != State::Succeeded);
    if let Some(JobSummary { id, about, .. }) = left {
        let owner = about.owner.clone().unwrap_or_default();
        show::remark(format!(
            "others' jobs are left as they are, such as {id}, which is {owner}'s"
        ));
    }
    let failed = batch
        .iter()
        .filter(|job| job.state.has_ended() && job.state != State::Succeeded);
    let (forgotten, failed): (Vec<_>, Vec<_>) = failed.partition(|job| job.forgotten);
    let mut failed = stream::iter(failed)
        .map(|job| client.job(&job.id))
        .buffered(READS_AT_ONCE);
    let (mut jobs, uploads) = (Vec::new(), args.reupload || args.bundle.is_some());
    let mut origins = files::Origins::default();
    let mut latest = LatestRuns {
        client: &client,
        known: HashMap::new(),
    };
    while let Some(old) = failed.next().await.transpose()? {
        let Some(done) = ending(old.state) else {
            continue;
        };
        let mut job = job_of(&old.id, &done)?;
        // An admin runs another's job again on their behalf.
        if person.is_some_and(|login| done.owner.as_ref() != Some(login.name())) {
            job.owner = Some(done.owner.clone().unwrap_or_default());
        }
        job.work = Some(job.work_name());
        let mut after = Vec::new();
        for id in &job.after {
            match latest.of(id).await? {
                Run::Open(id) => after.push(id),
                Run::Succeeded(_) => {}
                Run::Failed => bail!(
                    "some of these jobs wait for {id}, which did not succeed: resubmit its batch first"
                ),
                Run::Forgotten => {
                    bail!("some of these jobs wait for {id}, which is not remembered")
                }
            }
        }
        for source in job.sources_mut() {
            if let Some((id, name)) = output_named_by(source)
                && let Run::Open(id) | Run::Succeeded(id) = latest.of(&id).await?
            {
                *source = format!("job:{id}/{name}");
            }
        }
        let id = resubmitted_id(&old.id, done.seq);
        latest.known.insert(old.id, Run::Open(id.clone()));
        (job.id, job.after) = (Some(id), after);
        job.timeout = args.timeout.or(job.timeout);
        job.deadline = args.deadline.or(job.deadline);
        job.retries = args.retries.unwrap_or(job.retries);
        job.needs.memory = args.memory.or(job.needs.memory);
        // Whoever submitted it must not choose what is read on this machine.
        let foreign = uploads && job.sources().any(files::is_local);
        ensure!(!foreign, "a job names a file that was never uploaded");
        if args.reupload {
            origins.check(&job)?;
            files::renew(&mut job)?;
        }
        if let Some((bundle, folder)) = job.bundle.as_mut().zip(args.bundle.as_ref()) {
            bundle.object = LOCAL.to_owned() + folder;
        }
        job.validate()?;
        jobs.push(job);
    }
    let (count, all) = (jobs.len(), show::count(batch.len() as u64, "job"));
    show::remark(format!("resubmitting {count} of {all}"));
    if batch.iter().any(|job| !job.state.has_ended()) {
        show::remark("others have yet to end, and only `plimsoll wait --batch` waits for those");
    }
    if let Some(first) = forgotten.first() {
        show::remark(format!(
            "{} cannot be resubmitted, such as {}: they are no longer remembered. \
             Submit them to the batch again",
            show::count(forgotten.len() as u64, "job"),
            first.id
        ));
    }
    let partial = (!forgotten.is_empty() || left.is_some()).then_some(ExitCode::FAILURE);
    if jobs.is_empty() {
        return Ok(partial.unwrap_or(ExitCode::SUCCESS));
    }
    super::update::resume(&client, &args.batch).await?;
    if uploads {
        upload::all(&client, &mut jobs).await?;
    }
    let code = submit::send(&client, jobs.into_iter(), &args.following, None).await?;
    Ok(partial
        .filter(|_| code == ExitCode::SUCCESS)
        .unwrap_or(code))
}

/// How a job has ended. One that was rejected from its batch has failed.
fn ending(state: JobState) -> Option<Finished> {
    match state {
        JobState::Finished(done) => Some(*done),
        JobState::Rejected(rejected) => {
            let mut done = Finished::new(rejected.seq, String::new(), FinalState::Failed);
            (done.owner, done.spec) = (rejected.owner, rejected.spec);
            Some(done)
        }
        _ => None,
    }
}

/// A job with unknown fields is refused and not passed on as it is: those fields may name jobs or
/// files, which a resubmission has to bring up to date.
fn job_of(id: &JobId, done: &Finished) -> anyhow::Result<JobSpec> {
    let job = done.submitted_job().with_context(|| {
        format!("{id} uses features of a later release: resubmit with a newer plimsoll")
    })?;
    job.with_context(|| format!("{id} was too large to be kept: submit it again with --batch"))
}

#[derive(Clone)]
enum Run {
    Open(JobId),
    Succeeded(JobId),
    Failed,
    Forgotten,
}

/// Follows a job through its resubmissions, those that are about to be made included.
struct LatestRuns<'a> {
    client: &'a Client,
    known: HashMap<JobId, Run>,
}

impl LatestRuns<'_> {
    async fn of(&mut self, first: &JobId) -> anyhow::Result<Run> {
        let mut id = first.clone();
        let run = loop {
            if let Some(run) = self.known.get(&id) {
                break run.clone();
            }
            match self.client.job(&id).await.map(|job| ending(job.state)) {
                Ok(Some(done)) if done.state == FinalState::Succeeded => {
                    break Run::Succeeded(id);
                }
                Ok(Some(done)) => id = resubmitted_id(&id, done.seq),
                Ok(_) => break Run::Open(id),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
                Err(_) if id == *first => break Run::Forgotten,
                Err(_) => break Run::Failed,
            }
        };
        self.known.insert(first.clone(), run.clone());
        Ok(run)
    }
}
