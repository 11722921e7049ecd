//! `plimsoll owners`: who has what share of the cluster, and within which limits.

use plimsoll_bus::Settings;
use plimsoll_protocol::{
    OwnerName,
    api::{Owner, OwnerChange},
};
use serde_json::json;

use crate::{connect, limit::Limit, show};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
SHARE is an owner's part of all recent use, and DUE the part that its weight earns among those who
have jobs. Give `none` to lift a limit.

Examples:
  plimsoll owners
  plimsoll owners imaging --weight 2 --max-running 100
  plimsoll owners imaging --max-running none")]
pub(crate) struct Args {
    /// The owner to show or to change
    name: Option<OwnerName>,
    /// Owners who all have work get the cluster in proportion to this [at first: 1]
    #[arg(long, value_name = "W", requires = "name", value_parser = finite)]
    weight: Option<f64>,
    /// How many of its jobs may run at once
    #[arg(long, value_name = "N", requires = "name")]
    max_running: Option<Limit<u32>>,
    /// How many unfinished jobs it may have; further ones are rejected
    #[arg(long, value_name = "N", requires = "name")]
    max_queued: Option<Limit<u32>>,
    /// A higher priority counts as this [at first: 0 for a user's login]
    #[arg(
        long,
        value_name = "P",
        requires = "name",
        allow_negative_numbers = true
    )]
    max_priority: Option<Limit<i32>>,
    /// Print them as JSON
    #[arg(long)]
    json: bool,
}

/// JSON has no other numbers, so the distributor would see no weight at all.
fn finite(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or("give a number, such as 2 or 0.5")
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<()> {
    let client = connect::client(connect).await?;
    let owners = match &args.name {
        None => client.owners().await?,
        Some(name) => {
            let mut change = OwnerChange::new(name.clone());
            change.weight = args.weight;
            change.max_running = args.max_running.map(|limit| limit.0);
            change.max_queued = args.max_queued.map(|limit| limit.0);
            change.max_priority = args.max_priority.map(|limit| limit.0);
            let owner = client.set_owner(&change).await?;
            let is_change = change != OwnerChange::new(name.clone());
            if is_change && owner.running + owner.queued == 0 && owner.share == 0.0 {
                show::remark(format!(
                    "{name} has no jobs and no recent use: check the name in `plimsoll usage`"
                ));
            }
            vec![owner]
        }
    };
    if args.json {
        return Ok(show::json(&json!({"owners": owners}))?);
    }
    if owners.is_empty() {
        show::remark("nobody has run a job lately");
        return Ok(());
    }
    let headings = [
        "OWNER",
        "WEIGHT",
        "SHARE",
        "DUE",
        "RUNNING",
        "QUEUED",
        "MAX-RUNNING",
        "MAX-QUEUED",
        "MAX-PRIORITY",
    ];
    Ok(show::line(show::table(headings, owners.iter().map(row)))?)
}

fn row(owner: &Owner) -> [String; 9] {
    let percent = |part: f64| format!("{:.0}%", 100.0 * part);
    let limit = |limit: Option<i64>| limit.map(|n| n.to_string()).unwrap_or_default();
    [
        owner.name.to_string(),
        owner.limits.weight.to_string(),
        percent(owner.share),
        percent(owner.due),
        owner.running.to_string(),
        owner.queued.to_string(),
        limit(owner.limits.max_running.map(Into::into)),
        limit(owner.limits.max_queued.map(Into::into)),
        limit(owner.limits.max_priority.map(Into::into)),
    ]
}
