//! `plimsoll jobs`: waiting, running and finished jobs.

use plimsoll_bus::Settings;
use plimsoll_protocol::{
    OwnerName,
    api::{JobSummary, Jobs, ListRequest, State},
};

use crate::{connect, show};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The newest come first. A batch comes in the order of its input, each job by its latest run. \
OWNER is shown if the jobs have more than one.

Examples:
  plimsoll jobs --state running
  plimsoll jobs --batch photos --state failed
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
    /// List at most this many
    #[arg(long, value_name = "N", default_value = "100")]
    limit: std::num::NonZeroUsize,
    /// List every one
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Print only their ids, one a line
    #[arg(long, conflicts_with = "json")]
    ids: bool,
    /// Print them as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<()> {
    let client = connect::client(connect).await?;
    let limit = if args.all {
        usize::MAX
    } else {
        args.limit.get()
    };
    let (mut request, mut list) = (ListRequest::default(), Jobs::default());
    (request.state, request.kind, request.batch) = (args.state, args.kind, args.batch);
    request.owner = args.owner;
    loop {
        request.limit = Some(limit - list.jobs.len());
        let page = client.jobs(&request).await?;
        list.jobs.extend(page.jobs);
        list.behind |= page.behind;
        list.forgotten = list.forgotten.max(page.forgotten);
        list.forgotten_failures = list.forgotten_failures.max(page.forgotten_failures);
        request.cursor = page.cursor;
        if request.cursor.is_none() || list.jobs.len() >= limit {
            break;
        }
    }
    list.cursor = request.cursor;
    if args.json {
        return Ok(show::json(&list)?);
    } else if args.ids {
        list.jobs.iter().try_for_each(|job| show::line(&job.id))?;
    } else if list.jobs.is_empty() {
        show::remark("no job matches");
    } else {
        let first = &list.jobs[0].about.owner;
        let owners_differ = list.jobs.iter().any(|job| job.about.owner != *first);
        let owner = if owners_differ { "OWNER" } else { "" };
        let headings = ["ID", owner, "STATE", "NODE", "TIME", "BATCH", "COMMAND"];
        let rows = list.jobs.into_iter().map(|job| row(job, owners_differ));
        show::line(show::fit(&show::table(headings, rows)))?;
    }
    if list.cursor.is_some() {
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

fn row(job: JobSummary, with_owner: bool) -> [String; 7] {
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
    [
        job.id.to_string(),
        owner,
        state,
        or_dash(job.node.map(|node| node.to_string())),
        or_dash(job.usage.map(|usage| show::seconds(usage.wall_seconds))),
        or_dash(job.about.batch),
        or_dash(job.about.command),
    ]
}
