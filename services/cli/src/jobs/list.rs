//! `plimsoll jobs`: waiting, running and finished jobs.

use std::io;

use anyhow::ensure;
use plimsoll_bus::Settings;
use plimsoll_client::Client;
use plimsoll_protocol::{
    OwnerName,
    api::{JobSummary, Jobs, ListRequest, State},
};

use super::when::{self, When};
use crate::{connect, show, spreadsheet};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The newest come first. A batch comes in the order of its input, each job by its latest run. \
OWNER is shown if the jobs have more than one. TIME, CPU and MEMORY are what the last attempt has \
used, so far if it still runs.

WHEN is how long ago, such as 2h or 7d; a day, such as 2027-01-31 or yesterday; or a time, such as \
'2027-01-31 14:30' or 14:30. It is local, unless it ends with Z or an offset.

Examples:
  plimsoll jobs --state running
  plimsoll jobs --batch photos --state failed
  plimsoll jobs --since yesterday --sort memory --limit 10
  plimsoll jobs --batch sims --all --csv > sims.csv
  plimsoll jobs --kind ffmpeg --state queued --all --ids | plimsoll cancel -")]
pub(crate) struct Args {
    /// queued, running, succeeded, failed, cancelled or timed_out
    #[arg(long)]
    state: Option<State>,
    /// Only jobs of this kind
    #[arg(long)]
    kind: Option<String>,
    /// Only jobs of this batch
    #[arg(long, value_name = "NAME")]
    batch: Option<String>,
    /// Only jobs of this owner
    #[arg(long, value_name = "NAME")]
    owner: Option<OwnerName>,
    /// Only jobs that were submitted then or later
    #[arg(long, value_name = "WHEN")]
    since: Option<When>,
    /// Only jobs that were submitted then or earlier
    #[arg(long, value_name = "WHEN")]
    until: Option<When>,
    /// Of all that match, put those first that have used the most
    #[arg(long, value_enum, value_name = "BY")]
    sort: Option<Sort>,
    /// List at most this many
    #[arg(long, value_name = "N", default_value = "100")]
    limit: std::num::NonZeroUsize,
    /// List every one
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Print only their ids, one a line
    #[arg(long, conflicts_with = "json")]
    ids: bool,
    /// Print them as CSV that is safe to open in a spreadsheet
    #[arg(long, conflicts_with_all = ["ids", "json"])]
    csv: bool,
    /// Print them as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Sort {
    Time,
    Cpu,
    Memory,
}

impl Sort {
    /// The largest first, and those that have not started last. Equals keep their order.
    fn apply(self, jobs: &mut [JobSummary]) {
        let used = |job: &JobSummary| {
            job.usage.map_or(-1.0, |usage| match self {
                Self::Time => usage.wall_seconds,
                Self::Cpu => usage.cpu_seconds,
                Self::Memory => usage.peak_memory.0 as f64,
            })
        };
        jobs.sort_by(|a, b| used(b).total_cmp(&used(a)));
    }
}

/// The first `limit` jobs, and whether more may match. Sorting reads every page, and holds at most
/// one beyond the limit.
async fn read(
    client: &Client,
    mut request: ListRequest,
    sort: Option<Sort>,
    limit: usize,
) -> anyhow::Result<(Jobs, bool)> {
    let (mut list, mut is_cut) = (Jobs::default(), false);
    loop {
        request.limit = Some(sort.map_or_else(|| limit - list.jobs.len(), |_| usize::MAX));
        let page = client.jobs(&request).await?;
        // The first release's distributor does not filter by time.
        let is_covered = |job: &JobSummary| request.covers(job.about.submitted.or(job.time));
        list.jobs.extend(page.jobs.into_iter().filter(is_covered));
        list.behind |= page.behind;
        list.forgotten = list.forgotten.max(page.forgotten);
        list.forgotten_failures = list.forgotten_failures.max(page.forgotten_failures);
        request.cursor = page.cursor;
        let is_last = request.cursor.is_none();
        if let Some(sort) = sort.filter(|_| is_last || list.jobs.len() > limit) {
            sort.apply(&mut list.jobs);
            is_cut |= list.jobs.len() > limit;
            list.jobs.truncate(limit);
        }
        if is_last || sort.is_none() && list.jobs.len() >= limit {
            list.cursor = request.cursor;
            return Ok((list, is_cut || !is_last));
        }
    }
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<()> {
    let mut request = ListRequest::default();
    (request.state, request.kind, request.batch) = (args.state, args.kind, args.batch);
    request.owner = args.owner;
    request.since = args.since.map(|when| when.first);
    request.until = args.until.map(|when| when.last);
    if let Some((since, until)) = request.since.zip(request.until) {
        let [from, to] = [since, until].map(when::local);
        ensure!(
            since <= until,
            "--since is {from}, and --until is before it: {to}"
        );
    }
    let limit = if args.all {
        usize::MAX
    } else {
        args.limit.get()
    };
    let client = connect::client(connect).await?;
    let (list, has_more) = read(&client, request, args.sort, limit).await?;
    if args.json {
        return Ok(show::json(&list)?);
    } else if args.ids {
        list.jobs.iter().try_for_each(|job| show::line(&job.id))?;
    } else if args.csv {
        spreadsheet::write(io::stdout(), COLUMNS, list.jobs.into_iter().map(cells))?;
    } else if list.jobs.is_empty() {
        show::remark("no job matches");
    } else {
        let first = &list.jobs[0].about.owner;
        let owners_differ = list.jobs.iter().any(|job| job.about.owner != *first);
        let owner = if owners_differ { "OWNER" } else { "" };
        let is_dated = args.since.or(args.until).is_some();
        let date = if is_dated { "SUBMITTED" } else { "" };
        let headings = [
            "ID", date, owner, "STATE", "NODE", "TIME", "CPU", "MEMORY", "BATCH", "COMMAND",
        ];
        let rows = list
            .jobs
            .into_iter()
            .map(|job| row(job, is_dated, owners_differ));
        show::line(show::fit(&show::table(headings, rows)))?;
    }
    if has_more {
        show::remark(format!("stopped at {limit}: --all lists every one"));
    }
    if list.forgotten > 0 {
        let (all, failed) = (list.forgotten, list.forgotten_failures);
        show::remark(format!(
            "{all} earlier jobs are no longer remembered, of which {failed} did not succeed"
        ));
    }
    if list.behind {
        show::remark("more jobs have been accepted, and have yet to enter the queue");
    }
    Ok(())
}

fn row(job: JobSummary, with_date: bool, with_owner: bool) -> [String; 10] {
    let state = match (job.state, job.reason, job.exit_code, job.signal) {
        (state, ..) if job.forgotten => format!("{state}: forgotten"),
        (state, Some(reason), ..) => format!("{state}: {reason}"),
        (State::Failed, _, Some(code), _) => format!("failed: exit {code}"),
        (State::Failed, _, _, Some(signal)) => format!("failed: signal {signal}"),
        (state, ..) => state.to_string(),
    };
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
    let owner = match job.about.owner {
        _ if !with_owner => String::new(),
        None if job.forgotten => "-".into(),
        owner => owner.unwrap_or_default().to_string(),
    };
    let date = job.about.submitted.or(job.time).filter(|_| with_date);
    [
        job.id.to_string(),
        date.map(when::local).unwrap_or_default(),
        owner,
        state,
        or_dash(job.node.map(|node| node.to_string())),
        or_dash(job.usage.map(|usage| show::seconds(usage.wall_seconds))),
        or_dash(job.usage.map(|usage| show::seconds(usage.cpu_seconds))),
        or_dash(job.usage.map(|usage| usage.peak_memory.to_string())),
        or_dash(job.about.batch),
        or_dash(job.about.command),
    ]
}

const COLUMNS: [&str; 15] = [
    "id",
    "owner",
    "state",
    "reason",
    "exit_code",
    "signal",
    "node",
    "kind",
    "batch",
    "submitted",
    "ended",
    "wall_seconds",
    "cpu_seconds",
    "peak_memory",
    "command",
];

/// Numbers have no units, and what is not known is empty.
fn cells(job: JobSummary) -> [String; COLUMNS.len()] {
    fn cell(value: Option<impl ToString>) -> String {
        value.map(|value| value.to_string()).unwrap_or_default()
    }
    let (about, usage) = (job.about, job.usage);
    [
        job.id.to_string(),
        cell((!job.forgotten).then(|| about.owner.unwrap_or_default())),
        job.state.to_string(),
        cell(job.reason),
        cell(job.exit_code),
        cell(job.signal),
        cell(job.node),
        cell(about.kind),
        cell(about.batch),
        cell(about.submitted),
        cell(job.time.filter(|_| job.state.has_ended())),
        cell(usage.map(|usage| format!("{:.3}", usage.wall_seconds))),
        cell(usage.map(|usage| format!("{:.3}", usage.cpu_seconds))),
        cell(usage.map(|usage| usage.peak_memory.0)),
        cell(about.command),
    ]
}
