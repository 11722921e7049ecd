//! `plimsoll workers`: the processes that stay for the next warm job.

use plimsoll_bus::Settings;
use plimsoll_protocol::api::{Node, Worker};
use serde_json::json;

use crate::{connect, show};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
START is how long a worker took to get ready. One that is kept is held by a service's keep_warm.

Examples:
  plimsoll workers
  plimsoll workers --json | jq '[.workers[].memory] | add'")]
pub(crate) struct Args {
    /// Print them as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<()> {
    let workers = connect::client(connect).await?.workers().await?;
    if args.json {
        return Ok(show::json(&json!({"workers": workers}))?);
    }
    if workers.is_empty() {
        show::remark("there are no workers: a job with --warm starts one");
        return Ok(());
    }
    let headings = [
        "NODE", "WORKER", "STATE", "JOBS", "MEMORY", "START", "AGE", "KIND", "COMMAND",
    ];
    let table = show::table(headings, workers.into_iter().map(row));
    Ok(show::line(show::fit(&table))?)
}

fn row(worker: Worker) -> [String; 9] {
    [
        worker.node.to_string(),
        worker.number.to_string(),
        format!(
            "{}{}",
            worker.state,
            if worker.kept { ", kept" } else { "" }
        ),
        worker.jobs.to_string(),
        worker.memory.to_string(),
        worker.start_seconds.map_or("-".into(), show::seconds),
        show::seconds(worker.seconds),
        worker.kind,
        worker.command,
    ]
}

/// The workers in a table of nodes: the busy ones, out of all. It is blank if no node has any.
pub(super) struct Column {
    is_shown: bool,
}

impl Column {
    pub(super) fn of(nodes: &[Node]) -> Self {
        let is_shown = nodes.iter().any(|node| busy_and_all(node).1 > 0);
        Self { is_shown }
    }

    pub(super) fn heading(&self) -> &'static str {
        if self.is_shown { "WORKERS" } else { "" }
    }

    pub(super) fn cell(&self, node: &Node) -> String {
        match busy_and_all(node) {
            (busy, all) if self.is_shown => format!("{busy} / {all}"),
            _ => String::new(),
        }
    }
}

fn busy_and_all(node: &Node) -> (u64, u64) {
    let workers = node.workers.as_ref();
    workers.map_or((0, 0), |its| (its.busy, its.starting + its.busy + its.idle))
}
