//! Finding out whether a version of a service can start, before any caller meets it.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, anyhow, bail};
use plimsoll_client::{Client, ErrorKind};
use plimsoll_protocol::{
    FinalState, Finished, JobId, JobSpec,
    api::{Job, JobRequest, JobState, WaitReason},
};
use tokio::time::{Instant, sleep};

use crate::show;

/// A node allows a bundle half an hour to arrive and as long for its setup, and a worker ten minutes.
const DEADLINE: Duration = Duration::from_secs(75 * 60);
/// How long it waits for a node that suits, which may be restarting; and for room on one.
const FOR_A_NODE: Duration = Duration::from_secs(10);
const FOR_ROOM: Duration = Duration::from_secs(300);
/// For the other workers that are to be kept. Gateways go on asking for them.
const FOR_WORKERS: Duration = Duration::from_secs(10);
/// A shorter wait is not worth a remark.
const QUIET: Duration = Duration::from_secs(3);
const LOOK: Duration = Duration::from_millis(250);
/// Enough for a traceback.
const SHOWN_LINES: usize = 20;
const SHOWN_COLUMNS: usize = 300;

/// Returns once a node has set up the job's bundle and has its secrets, and there its worker is ready,
/// or its program could be run.
pub(super) async fn try_out(client: &Client, job: &JobSpec, keep_warm: u32) -> anyhow::Result<()> {
    let name = &job.service.as_ref().context("it names no service")?.name;
    let id: JobId = format!("probe-{:x}-{name}", UNIX_EPOCH.elapsed()?.as_nanos()).parse()?;
    let mut probe = job.clone();
    (probe.id, probe.deadline) = (Some(id.clone()), Some(DEADLINE.into()));
    let ended = tokio::select! {
        ended = client.probe(&probe) => ended?,
        error = until_hopeless(client, name, id) => return Err(error),
    };
    match ended.state {
        JobState::Finished(done) if done.state == FinalState::Succeeded => {}
        JobState::Finished(done) => bail!(explain(&done)),
        _ => bail!("the distributor did not say how it ended"),
    }
    if job.warm {
        keep_workers(client, name, job, keep_warm.max(1)).await?;
    }
    Ok(())
}

/// Meanwhile it says why the probe waits.
async fn until_hopeless(client: &Client, name: &str, id: JobId) -> anyhow::Error {
    let (request, began) = (JobRequest::new(id), Instant::now());
    let (mut state, mut since, mut is_told) = (None, began, false);
    loop {
        sleep(LOOK).await;
        let queued = match client
            .ask::<Job>("call.get", &request, Duration::ZERO)
            .await
        {
            Ok(Job {
                state: JobState::Queued(queued),
                ..
            }) => queued,
            Err(error) if error.kind() != ErrorKind::NotFound => return error.into(),
            _ => continue,
        };
        // The sentence about room has figures that keep changing.
        let now = Some(queued.reason.ok_or(queued.waiting.clone()));
        if now != state {
            (state, since, is_told) = (now, Instant::now(), false);
        }
        let patience = match queued.reason {
            None => DEADLINE,
            Some(WaitReason::NoNodes | WaitReason::NoLabels | WaitReason::NoneSuits) => FOR_A_NODE,
            Some(_) => FOR_ROOM,
        };
        let (why, seconds) = (show::plain(&queued.waiting), patience.as_secs());
        if since.elapsed() >= patience {
            return anyhow!("no node took it within {seconds} s: {why}");
        } else if !is_told && began.elapsed() >= QUIET {
            match queued.reason {
                Some(_) => show::remark(format!("{name} waits for up to {seconds} s: {why}")),
                None => show::remark(format!("{name}: {why}")),
            }
            is_told = true;
        }
    }
}

fn explain(done: &Finished) -> String {
    let message = done.message.clone().unwrap_or(done.state.to_string());
    // It goes on to quote the lines that follow here.
    let mut why = show::plain(message.split(", after: ").next().unwrap_or_default());
    if let Some(node) = &done.node {
        why = format!("on {node}, {why}");
    }
    let printed = String::from_utf8_lossy(&done.stderr.data);
    let lines = Vec::from_iter(printed.trim_end().lines());
    for line in &lines[lines.len().saturating_sub(SHOWN_LINES)..] {
        // A progress bar has overwritten what comes before its last return.
        let line = line
            .rsplit('\r')
            .next()
            .unwrap_or(line)
            .replace('\t', "    ");
        why += &format!("\n  | {}", show::cut(&show::plain(&line), SHOWN_COLUMNS));
    }
    why
}

async fn keep_workers(
    client: &Client,
    name: &str,
    job: &JobSpec,
    count: u32,
) -> anyhow::Result<()> {
    let began = Instant::now();
    loop {
        let ready = client.keep_workers(job, count).await?.ready.max(1);
        if ready >= count {
            return Ok(());
        } else if began.elapsed() >= FOR_WORKERS {
            show::remark(format!("{name} has {ready} of its {count} workers so far"));
            return Ok(());
        }
        sleep(LOOK).await;
    }
}
