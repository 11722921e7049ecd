//! `plimsoll submit`: queues jobs and prints their ids.

use std::{collections::HashMap, io, path::PathBuf, pin::pin, process::ExitCode, time::Duration};

use anyhow::{Context, ensure};
use plimsoll_bus::Settings;
use plimsoll_client::Client;
use plimsoll_protocol::{JobSpec, MAX_JOB_BYTES, Size};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    bashisms::Bashisms,
    batch,
    delay::Delays,
    flags::JobFlags,
    identity::{Repeats, Work},
    input::{self, Ending},
    many::{self, List},
    over_limit::OverLimit,
    results::{Format, Results, Tags},
    upload, wait, warnings,
};
use crate::{connect, show, signals};

/// After this long without a job being accepted, a user wonders why.
const QUIET: Duration = Duration::from_secs(3);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
A FILE of `-` is stdin. If one job is at fault, none is submitted. Many jobs form a batch, whose name \
is told on stderr.

Several sources make their product, and the last varies fastest. For a/b.txt, {NAME.} is a/b, {NAME/} is \
b.txt, {NAME//} is a and {NAME/.} is b. {#} is the job's number. These are filled in the command and in \
flags such as --input, --output, --id, --env and --stdin, but never after a `$`. Without a named source only \
`{}` is replaced. With --warm the command stays as it is, and the value is the job's stdin, or fills --stdin.

It exits 1 if jobs are rejected because their owner has too many. With --wait or --print it exits 1 unless every job succeeded, and with --print also if some stdout has \
expired.

Examples:
  plimsoll submit -- factor 91
  plimsoll submit --array 1-100 --print -- factor {}
  plimsoll submit --array 1-100 --batch sims -- simulate --seed {}
  plimsoll submit --after-batch sims -- report
  plimsoll submit --each lr=0.1,0.01 --each seed=1,2,3 --tag -- train --lr {lr} --seed {seed}
  plimsoll submit --each-row samples.csv -i {reads} -o {sample}.bam -- align {reads} {sample}.bam
  ls *.wav | plimsoll submit --here --each f=@- --dry-run -- lame {f} {f.}.mp3
  ls *.csv | plimsoll submit --here --each-line - -- gzip --keep {}
  ls *.csv | plimsoll submit --each-line - --input {} --output {}.gz -- gzip {}
  plimsoll submit --warm --each-line words.txt --print -- python3 /opt/worker.py
  plimsoll submit --file jobs.jsonl --retries 2 > ids.txt")]
pub(crate) struct Args {
    /// The program and its arguments. No shell reads them
    #[arg(trailing_var_arg = true, required_unless_present_any = ["file", "commands"])]
    command: Vec<String>,
    /// Submit JSON jobs, one a line or in an array. Job flags give what a job leaves out
    #[arg(long, group = "many", conflicts_with_all = ["command", "id"])]
    file: Option<PathBuf>,
    /// Submit each line as a shell command
    #[arg(long, group = "many", value_name = "FILE", conflicts_with = "command")]
    commands: Option<PathBuf>,
    /// The shell that runs the lines of --commands, such as bash. By default the node's sh
    #[arg(long, value_name = "PROGRAM", requires = "commands")]
    #[arg(conflicts_with_all = ["command", "file"], value_parser = program)]
    shell: Option<String>,
    /// Submit nothing, and print the jobs as JSON Lines, which --file takes back
    #[arg(long)]
    dry_run: bool,
    /// As --print, and begin each line with the job's values and a tab
    #[arg(long, conflicts_with_all = ["json", "file"])]
    tag: bool,
    #[command(flatten)]
    following: Following,
    #[command(flatten)]
    limits: super::update::Limits,
    #[command(flatten)]
    sources: many::Sources,
    #[command(flatten)]
    job: JobFlags,
}

#[derive(Debug, clap::Args)]
pub(super) struct Following {
    /// Wait for the jobs, and exit 1 unless all succeed
    #[arg(long)]
    wait: bool,
    /// Wait, and print the jobs' output in the order of the input, in place of their ids
    #[arg(long)]
    print: bool,
    /// Print a JSON object a line: each id, or with --wait or --print each result
    #[arg(long)]
    json: bool,
}

fn program(name: &str) -> Result<String, &'static str> {
    match name.is_empty() || name.contains(" -") {
        true => Err("name only the program: a line can set options, as in `set -o pipefail; …`"),
        false => Ok(name.into()),
    }
}

impl Args {
    fn is_many(&self) -> bool {
        self.file.is_some() || self.commands.is_some() || !self.sources.is_empty()
    }

    fn jobs(&self) -> anyhow::Result<List<'_>> {
        let (flags, words, ending) = (&self.job, &self.command, self.sources.ending);
        ensure!(
            ending == Ending::Line || self.commands.is_some() || self.sources.have_a_list_file(),
            "--null is for the lists of --each NAME=@FILE, --each-line and --commands"
        );
        ensure!(
            !self.tag || self.is_many(),
            "--tag tells many jobs apart: for one, give --print"
        );
        if let Some(path) = &self.file {
            many::file(flags, input::text(path)?).with_context(|| input::name(path))
        } else if let Some(path) = &self.commands {
            ensure!(
                !flags.warm,
                "--commands with --warm would give each line a worker of its own: \
                 use --each-line FILE -- WORKER, which has the line as its stdin"
            );
            let text = ending.read(path)?;
            let jobs = many::commands(flags, self.shell.as_deref(), &text, ending);
            let (mut jobs, mut found) = (
                jobs.with_context(|| input::name(path))?,
                Bashisms::default(),
            );
            if self.shell.is_none() {
                let lines = many::command_lines(&text, ending).zip(jobs.iter());
                lines.for_each(|((number, _), job)| found.add(number, &job));
            }
            jobs.remarks
                .extend(found.warning(ending.unit(), "give `--shell bash`"));
            Ok(jobs)
        } else if self.sources.is_empty() {
            Ok(List::from_iter([flags.single(words)?]))
        } else {
            many::sweep(flags, words, &self.sources)
        }
    }
}

/// What must be known of all the jobs before the first is sent, gathered in one pass.
#[derive(Default)]
struct Survey {
    /// The number of the first job that is over the default limit.
    too_large: Option<usize>,
    needs_batch: bool,
    bashisms: Bashisms,
    dependencies: batch::Dependencies,
    files: upload::Files,
}

impl Survey {
    fn of(jobs: &List) -> Self {
        let (mut survey, mut worker) = (Self::default(), None);
        for (number, job) in (1..).zip(jobs.iter()) {
            if serde_json::to_vec(&job).is_ok_and(|json| json.len() > MAX_JOB_BYTES) {
                survey.too_large.get_or_insert(number);
            }
            survey.needs_batch |= job.batch.is_none();
            survey.dependencies.add(&job);
            survey.files.add(&job);
            // Warm jobs share their command, which may be a long script.
            if worker.as_ref() != Some(&job.command) {
                survey.bashisms.add(number, &job);
                worker = job.warm.then_some(job.command);
            }
        }
        survey
    }
}

pub(crate) async fn run(connect: Settings, mut args: Args) -> anyhow::Result<ExitCode> {
    args.following.print |= args.tag;
    let mut jobs = args.jobs()?;
    let tags = jobs.tags.take().filter(|_| args.tag);
    warnings::check_program(&args.command, args.sources.have_values())?;
    let misplaced = warnings::flag_for_the_job(&args.command);
    misplaced.iter().chain(&jobs.remarks).for_each(show::remark);
    let survey = Survey::of(&jobs);
    if let Some(number) = survey.too_large {
        let limit = Size(MAX_JOB_BYTES as u64);
        show::remark(format!(
            "job {number} is over {limit}, which by default is rejected"
        ));
    }
    if args.commands.is_none()
        && let Some(warning) = survey.bashisms.warning("job", "run it with `bash -c`")
    {
        show::remark(warning);
    }
    if jobs.is_empty() {
        show::remark("the input has no jobs");
    }
    if args.dry_run {
        if args.limits.are_given() {
            show::remark(
                "--max-running and --halt-after are in no job: give them again with --file",
            );
        }
        jobs.iter().try_for_each(|job| show::json(&job))?;
        return Ok(ExitCode::SUCCESS);
    }
    let client = connect::client(connect).await?;
    let mut batches = survey.dependencies.own_batches();
    survey.dependencies.check(&client).await?;
    let is_batch = args.is_many() || args.limits.are_given();
    let new_batch = (is_batch && survey.needs_batch).then(batch::new_name);
    if let Some(name) = &new_batch {
        show::remark(format!("the batch is {name}"));
    }
    let uploaded = survey.files.upload(&client).await?;
    batches.extend(new_batch.clone());
    args.limits.store(&client, &batches).await?;
    let mut copies = batch::Copies::default();
    let ready = jobs.iter().map(|mut job| {
        job.batch = job.batch.or_else(|| new_batch.clone());
        copies.number(&mut job);
        uploaded.apply(&mut job);
        job
    });
    send(&client, ready, &args.following, tags).await
}

/// The lines that name accepted jobs. Those that come together are printed in one write.
#[derive(Default)]
struct Ids {
    unprinted: Vec<String>,
    /// Kept for the end: `| head` must not decide how many jobs are submitted.
    failure: Option<io::Error>,
}

impl Ids {
    fn print(&mut self) {
        if self.failure.is_none() && !self.unprinted.is_empty() {
            self.failure = show::line(self.unprinted.join("\n")).err();
        }
        self.unprinted.clear();
    }
}

pub(super) async fn send(
    client: &Client,
    jobs: impl ExactSizeIterator<Item = JobSpec> + Send,
    following: &Following,
    tags: Option<Tags>,
) -> anyhow::Result<ExitCode> {
    let &Following { wait, print, json } = following;
    let (total, mut order) = (jobs.len(), print.then(Vec::new));
    let mut waiter = match wait || print {
        true => Some(client.waiter().await?),
        false => None,
    };
    let (mut repeats, mut works) = (Repeats::listen(client).await?, HashMap::new());
    let mut over_limit = OverLimit::listen(client).await?;
    // Each job has one outcome, in the same order.
    let (sender, unanswered) = std::sync::mpsc::channel();
    let jobs = jobs.inspect(move |job| _ = sender.send(Work::of(job)));
    let mut stop = pin!(signals::stop()?);
    let mut submissions = client.submit_all(jobs);
    let (mut accepted, mut failure, mut signal, mut ids) = (0, None, None, Ids::default());
    let (mut quiet, mut accepted_before, mut explained) = (pin!(sleep(QUIET)), 0, false);
    loop {
        let outcome = tokio::select! {
            biased;
            never = repeats.hear() => match never {},
            never = over_limit.hear() => match never {},
            // The ids of the jobs that are already on their way must still be printed.
            number = &mut stop, if signal.is_none() => {
                signal = Some(number);
                submissions.stop();
                continue;
            }
            () = &mut quiet, if !explained && total > 1 => {
                explained = accepted == accepted_before;
                if explained {
                    show::remark(format!("waiting for the cluster to take job {}", accepted + 1));
                }
                accepted_before = accepted;
                quiet.as_mut().reset(Instant::now() + QUIET);
                continue;
            }
            outcome = submissions.next() => outcome,
            () = async {}, if !ids.unprinted.is_empty() => {
                ids.print();
                continue;
            }
        };
        match outcome.zip(unanswered.try_recv().ok()) {
            None => break,
            Some((Err(error), _)) => failure = failure.or(Some((accepted + 1, error))),
            Some((Ok(id), work)) => {
                accepted += 1;
                match (json, wait) {
                    _ if print => {}
                    (false, _) => ids.unprinted.push(id.to_string()),
                    (true, false) => ids.unprinted.push(json!({"id": id}).to_string()),
                    (true, true) => {}
                }
                order.iter_mut().for_each(|order| order.push(id.clone()));
                repeats.sent(&id, work);
                over_limit.sent(&id);
                if let Some(waiter) = &mut waiter {
                    works.entry(id.clone()).or_insert(work);
                    waiter.add_new(id);
                }
            }
        }
    }
    drop(submissions);
    ids.print();
    let tally = format!("{accepted} of {total} jobs were submitted");
    if let Some((number, error)) = failure {
        ensure!(total > 1, error);
        return Err(error).context(format!("{tally}; job {number} was the first to fail"));
    }
    if let Some(signal) = signal {
        show::remark(format!("interrupted: {tally}"));
        return Ok(ExitCode::from(128 + signal));
    }
    ids.failure.map_or(Ok(()), Err)?;
    let Some(waiter) = waiter else {
        let (repeats, over_limit) = tokio::join!(repeats.check(client), over_limit.check(client));
        return repeats.and(over_limit).map(|()| ExitCode::SUCCESS);
    };
    // The wait tells of each job.
    drop(over_limit);
    // Or this would wait for another job, only to say that it is another.
    if total == 1 {
        repeats.check(client).await?;
    }
    let format = match (json, print) {
        (true, _) => Format::Json,
        (false, true) => Format::Output,
        (false, false) => Format::Nothing,
    };
    let results = Results::new(client, format, order).tagged(tags);
    let known = wait::Known {
        delays: Delays::of(works.keys()),
        works,
        ..Default::default()
    };
    wait::follow(client, waiter, known, results, stop).await
}
