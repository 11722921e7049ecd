//! `plimsoll services`: what is deployed, and going back to an earlier version.

use std::time::Duration;

use anyhow::Context;
use plimsoll_bus::Settings;
use plimsoll_client::Client;
use plimsoll_gateway::Deployment;
use plimsoll_wire::registry::{Deployed, FileRequest, Forget, ServicesFile, Switch, Version};
use serde_json::json;

use super::{change, deployed, try_out};
use crate::{connect, show};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  plimsoll services
  plimsoll services --rollback embed")]
pub(crate) struct Args {
    /// Go back to the version that was live before, or bring a removed service back
    #[arg(long, value_name = "NAME", conflicts_with_all = ["remove", "forget", "json"])]
    rollback: Option<String>,
    /// Go back to this version instead
    #[arg(long, value_name = "VERSION", requires = "rollback")]
    to: Option<u32>,
    /// Take no more requests for a service. Its versions are kept
    #[arg(long, value_name = "NAME", conflicts_with_all = ["forget", "json"])]
    remove: Option<String>,
    /// Drop the versions that are not live, so that their bundles can leave the file store
    #[arg(long, value_name = "NAME", conflicts_with = "json")]
    forget: Option<String>,
    /// Print them as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<()> {
    let client = connect::client(connect).await?;
    let services = deployed(&client).await?;
    let find = |name: &str| {
        let service = services.iter().find(|service| service.name == name);
        service.with_context(|| {
            format!("no service named {name:?} is deployed: see `plimsoll services`")
        })
    };
    if let Some(name) = &args.rollback {
        return roll_back(&client, find(name)?, args.to).await;
    }
    if let Some(name) = &args.remove {
        let (name, live) = (find(name)?.name.clone(), None);
        let done = format!("{} is removed", show::plain(&name));
        change(&client, "services.switch", Switch { name, live }).await?;
        return Ok(show::line(done)?);
    }
    if let Some(name) = &args.forget {
        let (service, shown) = (find(name)?, show::plain(name));
        change(&client, "services.forget", Forget { name: name.clone() }).await?;
        return Ok(show::line(match service.live {
            Some(live) => format!("{shown}: only version {live} is kept"),
            None => format!("{shown} is forgotten"),
        })?);
    }
    if args.json {
        return Ok(show::json(&json!({"services": services}))?);
    }
    if services.is_empty() {
        show::remark("no service is deployed: see `plimsoll deploy --help`");
        return Ok(());
    }
    let rows = services.iter().flat_map(|service| {
        let versions = service.versions.iter().rev();
        versions.map(move |version| row(service, version))
    });
    let headings = ["SERVICE", "VERSION", "STATE", "LABEL", "DEPLOYED", "BY"];
    Ok(show::line(show::table(headings, rows))?)
}

fn row(service: &Deployed, version: &Version) -> [String; 6] {
    let state = match service.live {
        Some(live) if live == version.number => "live",
        Some(_) => "kept",
        None => "removed",
    };
    [
        service.name.clone(),
        version.number.to_string(),
        state.into(),
        version.label.clone().unwrap_or("-".into()),
        version.deployed.to_string(),
        version.by.to_string(),
    ]
}

async fn roll_back(client: &Client, service: &Deployed, to: Option<u32>) -> anyhow::Result<()> {
    let name = show::plain(&service.name);
    let before = service.live_version().and_then(|live| live.follows);
    let wanted = to.or(before).or(service.removed);
    let wanted = wanted.with_context(|| format!("{name} has no version before the live one"))?;
    let Version { number, bundle, .. } = (service.versions.iter().find(|it| it.number == wanted))
        .with_context(|| {
        format!("version {wanted} of {name} is not kept: name another with --to")
    })?;
    let request = FileRequest {
        bundle: bundle.clone(),
    };
    let ServicesFile { text } = client
        .ask("services.file", &request, Duration::ZERO)
        .await?;
    let unreadable = || format!("cannot read the services.toml of {name}'s version {number}");
    let folder = Deployment::read(text.as_bytes(), bundle).with_context(unreadable)?;
    let offered = folder.services.iter().find(|it| it.name == service.name);
    try_out(client, offered.with_context(unreadable)?).await?;
    let switch = Switch {
        name: service.name.clone(),
        live: Some(*number),
    };
    change(client, "services.switch", switch).await?;
    Ok(show::line(format_args!(
        "{name}: version {number} is live again"
    ))?)
}
