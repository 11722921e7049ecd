//! `plimsoll run`: one job, as if it were a local command.

use std::{
    io::{self, IsTerminal},
    path::Path,
    pin::pin,
    process::ExitCode,
    time::Duration,
};

use anyhow::ensure;
use futures_util::future::try_join_all;
use plimsoll_bus::Settings;
use plimsoll_client::Client;
use plimsoll_protocol::{
    FinalState, Finished, JobId, JobSpec,
    api::{Job, JobState, Stream},
};
use plimsoll_wire::paths::Selector;
use tokio::time::sleep;

use super::{
    batch,
    delay::Delays,
    files::LOCAL,
    flags::JobFlags,
    identity::Work,
    outcome,
    relay::Relay,
    save::{self, Destination},
    upload,
};
use crate::{connect, show, signals};

/// After this long without progress, a user wonders why.
const QUIET: Duration = Duration::from_secs(3);
/// Between looks at a long job, of which a script may run thousands at once.
const SELDOM: Duration = Duration::from_secs(60);
/// No output is stored sooner, so a shorter job costs no query for it.
const SHORT: Duration = Duration::from_millis(50);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The exit code is the job's own, or 128 plus the signal that ended it, 124 for a timeout, 127 if it \
could not start, or 125 for any other failure, as when the job succeeded but some of its stdout has \
expired. Ctrl-C cancels the job. Its outputs are put in the current folder.

Examples:
  plimsoll run -- factor 91
  sort names.txt | plimsoll run -- uniq -c
  plimsoll run --input a.wav --output a.mp3 -- lame a.wav
  plimsoll run --warm --stdin hello -- python3 /opt/worker.py
  plimsoll run --here --timeout 10m -- sh -c 'make && make check'")]
pub(crate) struct Args {
    /// The program and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
    /// Do not read stdin, as in a `while read` loop
    #[arg(long, short, conflicts_with = "input")]
    no_stdin: bool,
    /// Print the result as JSON, in place of the job's output
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    job: JobFlags,
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<ExitCode> {
    let mut job = [args.job.single(&args.command)?];
    let client = connect::client(connect).await?;
    if !(args.no_stdin || args.job.has_stdin() || io::stdin().is_terminal()) {
        job[0].stdin_file = Some(format!("{LOCAL}-"));
    }
    batch::warn_of_failed_sources(&client, batch::unguarded_sources(&job[0]).collect()).await;
    let uploads = upload::all(&client, &mut job).await?;
    let [job] = job;
    // From here on a job may exist, so a signal must not just end this process.
    let mut stop = pin!(signals::stop()?);
    let id = client.submit(&job).await?;
    let streams = Stream::BOTH.into_iter().filter(|_| !args.json);
    let relay = |stream| Relay::new(&client, &id, stream, stream).follow();
    let mut relays: Vec<_> = streams.map(relay).collect();
    let work = Work::of(&job);
    let ending = async {
        // Another job under this id is neither shown nor cancelled.
        if job.id.is_some()
            && let Err(error) = work.verify(&client, &id).await
        {
            upload::remove(&client, &uploads).await;
            return Err(error);
        }
        tokio::select! {
            job = client.wait(&id) => Ok(Ok(job?)),
            // Like a local command, the job ends when its output has nowhere to go.
            Err(error) = follow(&mut relays) => Ok(Err(Err(error))),
        }
    };
    let ended = tokio::select! {
        ended = ending => ended?,
        never = explain_waiting(&client, &id) => match never {},
        signal = &mut stop => Err(Ok(ExitCode::from(128 + signal))),
    };
    let outcome = match ended {
        Ok(ended) => tokio::select! {
            code = report(&client, &ended, relays, &job) => code.map(ExitCode::from),
            signal = &mut stop => return Ok(ExitCode::from(128 + signal)),
        },
        Err(outcome) => {
            if !cancel(&client, &id, outcome.is_ok()).await? {
                return outcome;
            }
            outcome
        }
    };
    // A batch's job may be resubmitted, and needs its inputs then.
    if job.batch.is_none() {
        upload::remove(&client, &uploads).await;
    }
    outcome
}

/// Returns once the job has ended and its output has been passed on.
async fn follow(relays: &mut [Relay]) -> anyhow::Result<()> {
    sleep(SHORT).await;
    try_join_all(relays.iter_mut().map(Relay::run)).await?;
    Ok(())
}

/// In a script stderr is the job's, so there it tells only of a wait that will not end by itself.
async fn explain_waiting(client: &Client, id: &JobId) -> std::convert::Infallible {
    let mut delays = Delays::of([id].into_iter());
    let next = io::stderr().is_terminal().then_some(id);
    sleep(QUIET).await;
    if next.is_some()
        && let Err(error) = client.job(id).await
    {
        show::remark(format!("{id} is stored, and waits: {error}"));
    }
    // A job that runs may yet lose the only node that suits it.
    let mut pause = QUIET;
    loop {
        delays
            .news(client, next)
            .await
            .into_iter()
            .for_each(show::remark);
        sleep(pause).await;
        pause = (pause * 2).min(SELDOM);
    }
}

async fn cancel(client: &Client, id: &JobId, confirm: bool) -> io::Result<bool> {
    let again = signals::stop()?;
    let cancelled = tokio::select! {
        reply = client.cancel(id) => reply.is_ok(),
        _ = again => false,
    };
    if !cancelled {
        show::remark(format!("{id} may still run: try `plimsoll cancel {id}`"));
    } else if confirm {
        show::remark(format!("cancelled {id}"));
    }
    Ok(cancelled)
}

/// Returns whether all of them were saved.
async fn save_outputs(
    client: &Client,
    id: &JobId,
    done: &Finished,
    spec: &JobSpec,
) -> anyhow::Result<bool> {
    let as_either = |name| [true, false].map(|exists| Selector::new(name, exists));
    let asked_for = Vec::from_iter(spec.outputs.iter().map(String::as_str).flat_map(as_either));
    // A node must not choose what is written here.
    let check = |name: &str| {
        let is_asked_for = asked_for.iter().any(|output| output.covers(name));
        ensure!(is_asked_for, "{name:?} is not among the outputs");
        Ok(())
    };
    let (folder, sync, mut kept) = (Path::new("."), false, Vec::new());
    for name in &done.empty_folders {
        check(name)?;
        save::empty_folder(folder, name)?;
    }
    for file in &done.outputs {
        let admit = |name: &str, path: &Path| {
            let stays = done.state != FinalState::Succeeded && path.exists();
            kept.extend(stays.then(|| name.to_owned()));
            check(name).map(|()| !stays)
        };
        let to = Destination {
            client,
            folder,
            sync,
        };
        to.save(file, admit).await?;
    }
    if let Some(name) = kept.first() {
        let (more, them) = match kept.len() - 1 {
            0 => (String::new(), "it"),
            others => (format!(" and {others} more"), "them"),
        };
        show::remark(format!(
            "kept your {name:?}{more}, since the job failed: `plimsoll fetch {id}` replaces {them}"
        ));
    }
    Ok(kept.is_empty())
}

async fn report(
    client: &Client,
    job: &Job,
    relays: Vec<Relay>,
    spec: &JobSpec,
) -> anyhow::Result<u8> {
    let explain = || show::remark(format!("{} {}", job.id, outcome::describe(job)));
    Work::of(spec).check(job)?;
    let json = relays.is_empty();
    if json {
        show::json(job)?;
    }
    let JobState::Finished(done) = &job.state else {
        explain();
        return Ok(outcome::OTHER_FAILURE);
    };
    let mut has_gap = false;
    for relay in relays {
        has_gap |= relay.finish(done).await?;
    }
    let all_saved = save_outputs(client, &job.id, done, spec).await?;
    // Files stay in the store if the job has a name by which to find them again.
    if all_saved && !json && spec.id.is_none() && spec.batch.is_none() {
        let objects: Vec<_> = done
            .outputs
            .iter()
            .map(|file| file.object.clone())
            .collect();
        upload::remove(client, &objects).await;
    }
    let warnings = [
        outcome::leftovers(job),
        outcome::discarded(done.discarded_files),
    ];
    warnings.into_iter().flatten().for_each(show::remark);
    let by_itself = matches!(done.state, FinalState::Succeeded | FinalState::Failed);
    if !by_itself || done.reason.is_some() || done.message.is_some() || done.exit_code.is_none() {
        explain();
    }
    Ok(match outcome::exit_code(done) {
        0 if has_gap => outcome::OTHER_FAILURE,
        code => code,
    })
}
