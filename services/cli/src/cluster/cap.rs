//! `plimsoll cap`: limits how many jobs of a kind run at once.

use plimsoll_bus::Settings;
use plimsoll_client::Client;
use plimsoll_protocol::api::{Cap, Kind, QueuedKind};
use serde_json::json;

use crate::{connect, show};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
A cap applies to the whole cluster and lasts across restarts. Jobs that already run go on.

Examples:
  plimsoll cap import 4
  plimsoll cap import --undo
  plimsoll cap")]
#[command(group = clap::ArgGroup::new("change").requires("kind"))]
pub(crate) struct Args {
    /// The kind, as in `plimsoll kinds` or `submit --kind`. Without one, the caps are listed
    #[arg(requires = "change")]
    kind: Option<String>,
    /// How many of its jobs may run at once; 0 lets none start
    #[arg(value_name = "N", group = "change")]
    max_running: Option<u32>,
    /// Lift the cap
    #[arg(long, group = "change")]
    undo: bool,
    /// Print the caps as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<()> {
    let client = connect::client(connect).await?;
    if let Some(kind) = args.kind {
        let cap = client.cap_kind(&kind, args.max_running).await?;
        if cap.max_running.is_some() && !is_known(&client, &kind).await? {
            show::remark("no job of this kind is known yet: see `plimsoll kinds`");
        }
        return Ok(match (args.json, cap.max_running, show::plain(&kind)) {
            (true, ..) => show::json(&cap),
            (_, Some(max), kind) => show::line(format!("{kind}: at most {max} running")),
            (_, None, kind) => show::line(format!("{kind}: no cap")),
        }?);
    }
    let capped = client
        .kinds()
        .await?
        .into_iter()
        .filter(|kind| kind.max_running.is_some());
    let caps: Vec<_> = capped
        .map(|kind| Cap::new(kind.kind, kind.max_running))
        .collect();
    if args.json {
        show::json(&json!({"caps": caps}))?;
    } else if caps.is_empty() {
        show::remark("no kind has a cap: set one with `plimsoll cap KIND N`");
    } else {
        let rows = caps
            .into_iter()
            .map(|cap| [cap.max_running.unwrap_or(0).to_string(), cap.kind]);
        show::line(show::table(["CAP", "KIND"], rows))?;
    }
    Ok(())
}

async fn is_known(client: &Client, name: &str) -> anyhow::Result<bool> {
    let (learned, queue) = (client.kinds().await?, client.queue().await?);
    let has_run = |kind: &Kind| kind.kind == name && kind.finished > 0;
    let has_jobs = |kind: &QueuedKind| kind.kind == name && kind.queued + kind.running > 0;
    Ok(learned.iter().any(has_run) || queue.kinds.iter().any(has_jobs))
}
