//! `plimsoll batches`: how far each batch has got.

use plimsoll_bus::Settings;
use plimsoll_protocol::api::{Batch, BatchesRequest};
use serde_json::json;

use crate::{connect, show};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Each job counts by its latest run. LEFT is the time until the last job ends, at the present pace.

Examples:
  plimsoll batches
  plimsoll batches sims --json")]
pub(crate) struct Args {
    /// Only this batch
    name: Option<String>,
    /// Show at most this many, the newest first
    #[arg(long, value_name = "N", default_value = "20")]
    limit: std::num::NonZeroUsize,
    /// Show them all
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Print them as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<()> {
    let client = connect::client(connect).await?;
    let most = if args.all {
        usize::MAX
    } else {
        args.limit.get()
    };
    let (mut request, mut batches) = (BatchesRequest::default(), Vec::new());
    request.batch.clone_from(&args.name);
    loop {
        request.limit = Some(most - batches.len());
        let page = client.batches(&request).await?;
        batches.extend(page.batches);
        request.cursor = page.cursor;
        if request.cursor.is_none() || batches.len() >= most {
            break;
        }
    }
    if let Some(name) = args.name.filter(|_| batches.is_empty()) {
        anyhow::bail!("no batch is named {name:?}, or it is no longer remembered");
    }
    match (args.json, batches.is_empty()) {
        (true, _) => show::json(&json!({"batches": batches}))?,
        (false, true) => show::remark("there are no batches: many jobs from one `submit` form one"),
        (false, false) => show::line(table(&batches))?,
    }
    if request.cursor.is_some() {
        show::remark("there are more: use --limit or --all");
    }
    Ok(())
}

pub(super) fn table(batches: &[Batch]) -> String {
    let has_owners = batches.iter().any(|batch| batch.owner != batches[0].owner);
    let has_limits = batches.iter().any(|batch| !limits(batch).is_empty());
    let headings = [
        "BATCH",
        if has_owners { "OWNER" } else { "" },
        "JOBS",
        "QUEUED",
        "RUNNING",
        "SUCCEEDED",
        "FAILED",
        "CANCELLED",
        "LEFT",
        if has_limits { "LIMITS" } else { "" },
    ];
    let row = |batch: &Batch| {
        let owner = batch.owner.as_ref().filter(|_| has_owners);
        let left = match batch.seconds_left {
            _ if batch.queued + batch.running == 0 => "-".into(),
            Some(seconds) => show::seconds(seconds.max(1.0)),
            None => "?".into(),
        };
        [
            batch.name.clone(),
            owner.map(ToString::to_string).unwrap_or_default(),
            batch.jobs().to_string(),
            batch.queued.to_string(),
            batch.running.to_string(),
            batch.succeeded.to_string(),
            batch.failed.to_string(),
            batch.cancelled.to_string(),
            left,
            limits(batch),
        ]
    };
    show::table(headings, batches.iter().map(row))
}

fn limits(batch: &Batch) -> String {
    let running = batch.max_running.map(|most| match most {
        0 => "on hold".into(),
        _ => format!("{most} at once"),
    });
    let verb = if batch.halted { "halted" } else { "halts" };
    let failures = batch.halt_after.map(|n| show::count(n.into(), "failure"));
    let halt = failures.map(|failures| format!("{verb} after {failures}"));
    let priority = batch
        .priority
        .map(|priority| format!("priority {priority}"));
    let all: Vec<_> = [running, halt, priority].into_iter().flatten().collect();
    all.join(", ")
}
