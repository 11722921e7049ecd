//! `plimsoll nodes`: each node's state and load.

use plimsoll_bus::Settings;
use plimsoll_protocol::api::{Node, Nodes};

use super::workers::Column;
use crate::{connect, show};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Each figure is what is measured to be in use, out of what the node offers. WORKERS, if there \
are any, is the busy ones out of all, and RESOURCES the counted ones that are held. GPUs follow, if \
their nodes can read them.

Examples:
  plimsoll nodes
  plimsoll nodes --json | jq -r '.nodes[] | select(.state != \"ready\").name'")]
pub(crate) struct Args {
    /// Include nodes that have left
    #[arg(long)]
    all: bool,
    /// Print them as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<()> {
    let client = connect::client(connect).await?;
    let nodes = match args.all {
        true => client.all_nodes().await?,
        false => client.nodes().await?,
    };
    if args.json {
        return Ok(show::json(&Nodes::new(nodes))?);
    }
    if nodes.is_empty() {
        show::remark("there are no nodes: start one with `plimsoll agent`");
        return Ok(());
    }
    let workers = Column::of(&nodes);
    let rows = nodes.iter().map(|node| {
        let labels = node.labels.iter().map(|(k, v)| format!("{k}={v}"));
        [
            node.name.to_string(),
            node.state.to_string(),
            node.jobs.to_string(),
            workers.cell(node),
            format!("{:.1} / {:.1}", node.cpus.used, node.cpus.total),
            format!("{} / {}", node.memory.used, node.memory.total),
            format!("{} / {}", node.disk.used, node.disk.total),
            resources(node),
            node.reserved.join(" "),
            labels.collect::<Vec<_>>().join(" "),
        ]
    });
    let if_any = |has: fn(&Node) -> bool, text| if nodes.iter().any(has) { text } else { "" };
    let headings = [
        "NODE",
        "STATE",
        "JOBS",
        workers.heading(),
        "CPUS",
        "MEMORY",
        "DISK",
        if_any(|node| !node.resources.is_empty(), "RESOURCES"),
        if_any(|node| !node.reserved.is_empty(), "RESERVED FOR"),
        "LABELS",
    ];
    show::line(show::table(headings, rows))?;
    if nodes.iter().any(|node| !node.gpus.is_empty()) {
        show::line(format_args!("\n{}", gpus(&nodes)))?;
    }
    Ok(())
}

fn resources(node: &Node) -> String {
    let all = node.resources.iter();
    let all = all.map(|(name, it)| format!("{name} {} / {}", it.used, it.total));
    all.collect::<Vec<_>>().join(", ")
}

fn gpus(nodes: &[Node]) -> String {
    let rows = nodes.iter().flat_map(|node| {
        node.gpus.iter().map(|gpu| {
            [
                node.name.to_string(),
                gpu.unit.clone(),
                format!("{:.0}%", gpu.busy * 100.0),
                format!("{} / {}", gpu.memory.used, gpu.memory.total),
                gpu.model.clone(),
            ]
        })
    });
    show::table(["NODE", "GPU", "BUSY", "MEMORY", "MODEL"], rows)
}
