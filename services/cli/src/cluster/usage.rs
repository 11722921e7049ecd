//! `plimsoll usage`: what owners, kinds or days have used.

use std::io;

use plimsoll_bus::Settings;
use plimsoll_protocol::{
    Seconds,
    api::{UsageBy, UsageRow},
};
use serde_json::json;

use crate::{connect, show, spreadsheet};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Every attempt counts once it has ended, also one that failed or was evicted. Days are in UTC, and are
kept for 400 days.

Examples:
  plimsoll usage --since 30d
  plimsoll usage --by day --csv > usage.csv")]
pub(crate) struct Args {
    /// How far back to go, to the start of that day [default: as far as is kept]
    #[arg(long, value_name = "DURATION")]
    since: Option<Seconds>,
    /// What each row is
    #[arg(long, value_enum, default_value = "owner")]
    by: By,
    /// Print the rows as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print them as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum By {
    Owner,
    Kind,
    Day,
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<()> {
    let by = match args.by {
        By::Owner => UsageBy::Owner,
        By::Kind => UsageBy::Kind,
        By::Day => UsageBy::Day,
    };
    let client = connect::client(connect).await?;
    let rows = client.usage(by, args.since.map(|since| since.0)).await?;
    if args.json {
        return Ok(show::json(&json!({"rows": rows}))?);
    }
    if args.csv {
        let headings = [
            &by.to_string(),
            "jobs",
            "cpu_hours",
            "gib_hours",
            "gpu_hours",
        ];
        return Ok(spreadsheet::write(
            io::stdout(),
            headings,
            rows.into_iter().map(cells),
        )?);
    }
    if rows.is_empty() {
        show::remark("no job has ended in that time");
        return Ok(());
    }
    let row = |row: UsageRow| {
        let [cpu, gib, gpu] = hours(&row).map(|hours| format!("{hours:.3}"));
        [row.jobs.to_string(), cpu, gib, gpu, row.name]
    };
    let name = by.to_string().to_uppercase();
    let headings = ["JOBS", "CPU-HOURS", "GIB-HOURS", "GPU-HOURS", &name];
    Ok(show::line(show::table(
        headings,
        rows.into_iter().map(row),
    ))?)
}

fn hours(row: &UsageRow) -> [f64; 3] {
    [row.cpu_hours, row.gib_hours, row.gpu_hours]
}

fn cells(row: UsageRow) -> [String; 5] {
    let [cpu, gib, gpu] = hours(&row).map(|hours| format!("{hours:.9}"));
    [row.name, row.jobs.to_string(), cpu, gib, gpu]
}
