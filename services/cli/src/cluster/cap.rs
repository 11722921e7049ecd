//! `plimsoll cap`: limits how many jobs of a kind run at once, or how much of a resource they hold.

use plimsoll_bus::Settings;
use plimsoll_client::{Client, ErrorKind};
use plimsoll_protocol::{
    GPU,
    api::{Cap, Kind, Node, QueuedKind},
    check_resource_name,
};
use serde_json::json;

use crate::{connect, show};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
A cap applies to the whole cluster and lasts across restarts. Jobs that already run go on.

Examples:
  plimsoll cap import 4
  plimsoll cap import --undo
  plimsoll cap --resource licence 3
  plimsoll cap --resource licence --undo
  plimsoll cap")]
#[command(group = clap::ArgGroup::new("change").requires("kind"))]
pub(crate) struct Args {
    /// The kind, as in `plimsoll kinds` or `submit --kind`. Without one, caps and pools are listed
    #[arg(value_name = "NAME", requires = "change")]
    kind: Option<String>,
    /// How many of its jobs may run at once; 0 lets none start
    #[arg(value_name = "N", group = "change")]
    max_running: Option<u32>,
    /// NAME is a counted resource, of which the whole cluster has a pool of N
    #[arg(long, requires = "kind")]
    resource: bool,
    /// Lift the cap, or remove the pool
    #[arg(long, group = "change")]
    undo: bool,
    /// Print the caps as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<()> {
    let client = connect::client(connect).await?;
    if let Some(name) = args.kind.as_ref().filter(|_| args.resource) {
        check_resource_name(name)?;
        let pool = client.cap_resource(name, args.max_running).await?;
        let offers = |node: &Node| node.resources.contains_key(name);
        if pool.total.is_some() && name != GPU && client.nodes().await?.iter().any(offers) {
            show::remark(format!(
                "jobs that hold {name} may now also run on nodes that do not offer it"
            ));
        }
        return Ok(match (args.json, pool.total) {
            (true, _) => show::json(&pool),
            (_, Some(total)) => show::line(format!("{name}: a pool of {total}")),
            (_, None) => show::line(format!("{name}: no pool")),
        }?);
    }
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
    let pools = match client.resource_pools().await {
        // A distributor of the first release has none.
        Err(error) if error.kind() == ErrorKind::Unexpected => Default::default(),
        reply => reply?.pools,
    };
    if args.json {
        return Ok(show::json(&match pools.is_empty() {
            true => json!({"caps": caps}),
            false => json!({"caps": caps, "pools": pools}),
        })?);
    }
    let mut tables = Vec::new();
    if !caps.is_empty() {
        let row = |cap: Cap| [cap.max_running.unwrap_or(0).to_string(), cap.kind];
        tables.push(show::table(["CAP", "KIND"], caps.into_iter().map(row)));
    }
    if !pools.is_empty() {
        let rows = (pools.into_iter())
            .map(|(name, pool)| [pool.total.to_string(), pool.used.to_string(), name]);
        tables.push(show::table(["POOL", "HELD", "RESOURCE"], rows));
    }
    match tables.is_empty() {
        true => show::remark("no kind has a cap: set one with `plimsoll cap KIND N`"),
        false => show::line(tables.join("\n\n"))?,
    }
    Ok(())
}

async fn is_known(client: &Client, name: &str) -> anyhow::Result<bool> {
    let (learned, queue) = (client.kinds().await?, client.queue().await?);
    let has_run = |kind: &Kind| kind.kind == name && kind.finished > 0;
    let has_jobs = |kind: &QueuedKind| kind.kind == name && kind.queued + kind.running > 0;
    Ok(learned.iter().any(has_run) || queue.kinds.iter().any(has_jobs))
}
