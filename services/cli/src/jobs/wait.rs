//! `plimsoll wait`: follows jobs to their ends.

use std::{collections::HashMap, pin::pin, process::ExitCode, time::Duration};

use plimsoll_bus::Settings;
use plimsoll_client::{Client, Waiter};
use plimsoll_protocol::{
    Command, FinishReason, JobId,
    api::{Job, JobState, ListRequest, State},
};
use tokio::time::{Instant, sleep_until};

use super::{
    batch,
    delay::Delays,
    identity::Work,
    input, outcome, over_limit,
    progress::Progress,
    results::{Format, Results},
};
use crate::{connect, show, signals};

/// Enough of a failed job's last line of stderr to recognise the error.
const ERROR_LINE_CHARS: usize = 160;
/// So many jobs whose leftovers were killed are named. The rest are only counted.
const NAMED_LEFTOVERS: u64 = 10;
/// When no job has ended for this long, a user wonders why.
const QUIET: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Exits 1 unless every job succeeded, and with --print also if some stdout has expired. Ctrl-C \
leaves the jobs running.

Examples:
  plimsoll wait j41 j42
  plimsoll wait --batch photos
  plimsoll wait --batch sims --print > results.txt
  plimsoll wait --json - < ids.txt | jq .usage")]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub(crate) struct Args {
    /// The jobs; `-` reads ids from stdin
    #[arg(value_name = "ID", group = "which")]
    ids: Vec<JobId>,
    /// The jobs that this batch has now, each by its latest run
    #[arg(long, value_name = "NAME", group = "which")]
    batch: Option<String>,
    /// Print the jobs' output, in the order of the input
    #[arg(long)]
    print: bool,
    /// Print each result as a line of JSON; with --print, in the order of the input
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<ExitCode> {
    let mut ids = input::ids(args.ids)?;
    let client = connect::client(connect).await?;
    let mut known = Known::default();
    if let Some(name) = &args.batch {
        let mut request = ListRequest::default();
        (request.batch, request.limit) = (Some(name.clone()), Some(1));
        for job in batch::members(&client, name).await? {
            match job.forgotten {
                true => known.forgotten.push((job.id, job.state)),
                false => ids.push(job.id),
            }
        }
        known.unlisted = client.jobs(&request).await?.forgotten;
    }
    let mut waiter = client.waiter().await?;
    ids.retain(|id| {
        let before = waiter.remaining();
        waiter.add(id.clone());
        waiter.remaining() > before
    });
    known.delays = Delays::of(ids.iter());
    let format = match (args.json, args.print, args.batch) {
        (true, ..) => Format::Json,
        (_, true, _) => Format::Output,
        (.., Some(_)) => Format::Nothing,
        (.., None) => Format::State,
    };
    let results = Results::new(&client, format, args.print.then_some(ids));
    follow(&client, waiter, known, results, signals::stop()?).await
}

/// What is known before a wait begins.
#[derive(Default)]
pub(super) struct Known {
    /// What the jobs that were just submitted are to do.
    pub works: HashMap<JobId, Work>,
    /// The jobs of the batch whose results are gone, and how many more of those succeeded.
    pub forgotten: Vec<(JobId, State)>,
    pub unlisted: u64,
    pub delays: Delays,
}

pub(super) async fn follow(
    client: &Client,
    mut waiter: Waiter,
    known: Known,
    mut results: Results<'_>,
    stop: impl Future<Output = u8>,
) -> anyhow::Result<ExitCode> {
    let forgotten = known.forgotten.len() + known.unlisted as usize;
    let mut progress = Progress::new(waiter.remaining() + forgotten, results.allows_a_bar());
    (0..known.unlisted).for_each(|_| progress.ended(None));
    for (id, state) in known.forgotten {
        let complaint = || format!("{id} {state}, and its result is no longer remembered");
        progress.ended((state != State::Succeeded).then(complaint));
    }
    let (mut stop, mut discarded) = (pin!(stop), 0);
    let (mut with_leftovers, mut past_limit, mut halted) = (0, 0, 0);
    // A batch in which something can be run again.
    let mut batch = None;
    let (mut news, mut delays) = (Instant::now(), known.delays);
    loop {
        let ended = tokio::select! {
            ended = waiter.next() => ended,
            () = progress.keep_showing() => continue,
            () = sleep_until(news + QUIET) => {
                for why in delays.news(client, waiter.oldest()).await {
                    progress.suspend(|| show::remark(why));
                }
                news = Instant::now();
                continue;
            }
            signal = &mut stop => return Ok(give_up(progress, signal)),
        };
        let Some((id, reply)) = ended else { break };
        news = Instant::now();
        let reply = reply.map_err(anyhow::Error::from).and_then(|job| {
            known
                .works
                .get(&id)
                .map_or(Ok(()), |work| work.check(&job))?;
            Ok(job)
        });
        if let Some(warning) = reply.as_ref().ok().and_then(outcome::leftovers) {
            with_leftovers += 1;
            if with_leftovers <= NAMED_LEFTOVERS {
                progress.suspend(|| show::remark(warning));
            }
        }
        let complaint = match &reply {
            Ok(job) if job.succeeded() => None,
            Ok(job) => Some(format!(
                "{id} {}{}{}",
                outcome::describe(job),
                last_error_line(job),
                command(job),
            )),
            Err(error) => Some(format!("{id}: {}", show::plain(&error.to_string()))),
        };
        let state = reply.as_ref().map(|job| &job.state);
        let is_past_limit = matches!(state, Ok(JobState::Rejected(r)) if over_limit::is_cause(r));
        past_limit += u64::from(is_past_limit);
        let is_halted = matches!(state, Ok(JobState::Finished(done)) if done.reason == Some(FinishReason::BatchHalted));
        halted += u64::from(is_halted);
        match is_past_limit && past_limit > 1 || is_halted && halted > 1 {
            true => progress.failed_likewise(),
            false => progress.ended(complaint),
        }
        if let Ok(JobState::Finished(done)) = reply.as_ref().map(|job| &job.state) {
            discarded += done.discarded_files;
            if batch.is_none() && (done.job.is_some() || done.spec.is_some()) {
                batch = done
                    .batch
                    .clone()
                    .or_else(|| done.job.as_ref()?.batch.clone());
            }
        }
        tokio::select! {
            printed = results.ended(id, reply.ok(), &progress) => printed?,
            signal = &mut stop => return Ok(give_up(progress, signal)),
        }
    }
    let failed = progress.finish();
    if past_limit > 1 {
        show::remark(format!(
            "in all, {past_limit} jobs were rejected for their owner's limit"
        ));
    }
    if halted > 1 {
        show::remark(format!("in all, {halted} jobs were cancelled by the halt"));
    }
    if with_leftovers > NAMED_LEFTOVERS {
        show::remark(format!(
            "in all, {with_leftovers} jobs left processes running, which were killed"
        ));
    }
    if let Some(warning) = outcome::discarded(discarded) {
        show::remark(warning);
    }
    if let Some(batch) = batch {
        let batch = show::plain(&Command::argv([batch]).summary());
        show::remark(format!(
            "`plimsoll job ID` tells more, and `plimsoll resubmit {batch}` tries them again"
        ));
    }
    if forgotten > 0 {
        show::remark(format!(
            "the results of {} are no longer remembered, and so none of their output is printed: \
             see the distributor's --job-events-size and --job-events-age",
            show::count(forgotten as u64, "job")
        ));
    }
    let lacks_output = forgotten > 0 && results.prints() || results.has_gap();
    Ok(ExitCode::from(u8::from(failed > 0 || lacks_output)))
}

fn give_up(progress: Progress, signal: u8) -> ExitCode {
    progress.finish();
    show::remark("stopped waiting; the jobs go on");
    ExitCode::from(128 + signal)
}

/// Tells which of many inputs it was: by its command, or since warm jobs share that, by its stdin.
fn command(job: &Job) -> String {
    match &job.state {
        JobState::Finished(done) if done.batch.is_some() => {
            let warm = done.spec.as_ref().filter(|spec| spec["warm"] == true);
            let text = match warm.and_then(|spec| spec["stdin"].as_str()) {
                Some(stdin) => &show::cut(stdin, ERROR_LINE_CHARS),
                None => done.command.as_deref().unwrap_or_default(),
            };
            format!(" [{}]", show::plain(text))
        }
        _ => String::new(),
    }
}

fn last_error_line(job: &Job) -> String {
    let JobState::Finished(done) = &job.state else {
        return String::new();
    };
    let stderr = String::from_utf8_lossy(&done.stderr.data);
    let line = stderr.lines().map(str::trim).rfind(|line| !line.is_empty());
    let start = line.map(|line| line.chars().take(ERROR_LINE_CHARS).collect::<String>());
    start.map_or_else(String::new, |words| format!(": {}", show::plain(&words)))
}
