//! `plimsoll drain`: empties a node for maintenance.

use std::time::Duration;

use plimsoll_bus::Settings;
use plimsoll_client::ErrorKind;
use plimsoll_protocol::{NodeName, api::DrainRequest};

use crate::{connect, show};

const POLL: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
A drain lasts across restarts, until --undo.

Example:
  plimsoll drain n1 --wait && ssh n1 systemctl restart plimsoll-agent && plimsoll drain n1 --undo")]
pub(crate) struct Args {
    /// A name from `plimsoll nodes`
    node: NodeName,
    /// Return only when the node has no job
    #[arg(long)]
    wait: bool,
    /// Stop its jobs and queue them again, where otherwise they would finish
    #[arg(long)]
    now: bool,
    /// Let it take jobs again
    #[arg(long, conflicts_with_all = ["wait", "now"])]
    undo: bool,
    /// Print the node's state as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<()> {
    let client = connect::client(connect).await?;
    let mut request = DrainRequest::new(args.node);
    (request.now, request.undo) = (args.now, args.undo);
    let mut drained = client.drain(&request).await?;
    if args.wait && drained.jobs > 0 {
        let jobs = show::count(drained.jobs, "job");
        show::remark(format!("waiting for {jobs} on {}", drained.node));
    }
    while args.wait && drained.jobs > 0 {
        tokio::time::sleep(POLL).await;
        match client.drain(&request).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => {}
            reply => drained = reply?,
        }
    }
    let jobs = show::count(drained.jobs, "job");
    Ok(match args.json {
        true => show::json(&drained),
        false => show::line(format!("{}: {}, with {jobs}", drained.node, drained.state)),
    }?)
}
