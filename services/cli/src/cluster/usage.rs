//! `plimsoll usage`: what owners, kinds or days have used.

use plimsoll_bus::Settings;
use plimsoll_protocol::{
    Seconds,
    api::{UsageBy, UsageRow},
};
use serde_json::json;

use crate::{connect, show};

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
        return Ok(show::line(csv(by, &rows)?.trim_end())?);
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

fn csv(by: UsageBy, rows: &[UsageRow]) -> anyhow::Result<String> {
    let mut table = csv::Writer::from_writer(Vec::new());
    table.write_record([
        &by.to_string(),
        "jobs",
        "cpu_hours",
        "gib_hours",
        "gpu_hours",
    ])?;
    for row in rows {
        let mut name = show::plain(&row.name);
        // A spreadsheet would take it for a formula.
        if name.trim_start().starts_with(['=', '+', '-', '@']) {
            name.insert(0, '\'');
        }
        let [cpu, gib, gpu] = hours(row).map(|hours| format!("{hours:.9}"));
        table.write_record([name, row.jobs.to_string(), cpu, gib, gpu])?;
    }
    Ok(String::from_utf8(table.into_inner()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text_in_a_spreadsheet() {
        let row = UsageRow::new("=SUM(1,\"2\")".into(), 3, 0.5, 0.0, 0.0);
        let text = csv(UsageBy::Kind, &[row]).unwrap();
        let row = text.lines().nth(1).unwrap();
        assert!(row.starts_with(r#""'=SUM(1,""2"")",3,0.5"#), "{row}");
    }
}
