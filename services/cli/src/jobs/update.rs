//! `plimsoll update`, and the limits that `submit` stores with a batch.

use std::num::NonZeroU32;

use anyhow::{Context, ensure};
use plimsoll_bus::Settings;
use plimsoll_client::{Client, ErrorKind};
use plimsoll_protocol::api::{BatchChange, BatchesRequest};

use super::{batch, batches};
use crate::{connect, limit::Limit, show};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Jobs that run go on. `none` lifts a limit. A user's login changes only its own jobs.

Examples:
  plimsoll update --batch sims --priority -1
  plimsoll update --batch sims --max-running 0
  plimsoll update --batch sims --max-running none")]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
#[command(mut_arg("max_running", |it| it.group("change")), mut_arg("halt_after", |it| it.group("change")))]
pub(crate) struct Args {
    /// The batch to change
    #[arg(long, value_name = "NAME")]
    batch: String,
    /// Give its waiting jobs this priority; higher goes first
    #[arg(
        long,
        value_name = "N",
        allow_negative_numbers = true,
        group = "change"
    )]
    priority: Option<i32>,
    #[command(flatten)]
    limits: Limits,
    /// Print the batch as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, clap::Args)]
#[command(about = None)]
pub(super) struct Limits {
    /// Run at most this many of the batch's jobs at once; 0 holds them
    #[arg(long, value_name = "N")]
    max_running: Option<Limit<u32>>,
    /// Cancel the batch's waiting jobs once this many more have failed
    #[arg(long, value_name = "N")]
    halt_after: Option<Limit<NonZeroU32>>,
}

impl Limits {
    pub(super) fn are_given(&self) -> bool {
        self.max_running.is_some() || self.halt_after.is_some()
    }

    fn change(&self, batch: &str) -> BatchChange {
        let mut change = BatchChange::new(batch.into());
        change.max_running = self.max_running.map(|limit| limit.0);
        change.halt_after = self.halt_after.map(|limit| limit.0.map(u32::from));
        change
    }

    /// It comes before the batch's first job, which could otherwise start without them.
    pub(super) async fn store(&self, client: &Client, batches: &[String]) -> anyhow::Result<()> {
        for batch in batches.iter().filter(|_| self.are_given()) {
            let stored = client.update_batch(&self.change(batch)).await;
            stored.context("cannot store the batch's limits, so no job was submitted")?;
        }
        Ok(())
    }
}

/// Has a batch count its failures anew, or it would cancel the jobs that are run again.
pub(super) async fn resume(client: &Client, batch: &str) -> anyhow::Result<()> {
    let mut request = BatchesRequest::default();
    request.batch = Some(batch.into());
    let page = match client.batches(&request).await {
        // A distributor of the first release has no such query, and halts nothing.
        Err(error) if error.kind() == ErrorKind::Unexpected => return Ok(()),
        reply => reply?,
    };
    if let Some(found) = page.batches.first().filter(|found| found.halted) {
        let mut change = BatchChange::new(batch.into());
        change.halt_after = Some(found.halt_after);
        client.update_batch(&change).await?;
    }
    Ok(())
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<()> {
    let client = connect::client(connect).await?;
    let name = &args.batch;
    ensure!(
        batch::may_exist(&client, name).await?,
        "no batch is named {name:?}: see `plimsoll batches`"
    );
    let mut change = args.limits.change(name);
    change.priority = args.priority;
    let batch = client.update_batch(&change).await?;
    if batch.queued == 0 {
        show::remark("none of its jobs is waiting");
    }
    Ok(match args.json {
        true => show::json(&batch),
        false => show::line(batches::table(&[batch])),
    }?)
}
