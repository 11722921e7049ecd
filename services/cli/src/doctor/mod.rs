//! `doctor`: checks a cluster from the outside, and says what to do about each finding.

mod flow;
mod limits;
mod permissions;
mod services;
mod stores;

use std::{process::ExitCode, time::Duration};

use clap::ValueEnum;
use plimsoll_bus::{Bus, Role, Settings};
use plimsoll_protocol::NodeName;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::nats_config::Holder;

/// For one answer. A healthy service takes milliseconds.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// What to check [default: everything]
    #[arg(value_name = "CHECK")]
    checks: Vec<Check>,
    /// Fail unless this node is present
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
enum Check {
    Server,
    Permissions,
    Limits,
    Stores,
    Monitor,
    Distributor,
    Flow,
    Nodes,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Ok,
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
struct Finding {
    level: Level,
    message: String,
    advice: Option<String>,
}

impl Finding {
    fn ok(message: impl Into<String>) -> Self {
        Self {
            level: Level::Ok,
            message: message.into(),
            advice: None,
        }
    }

    fn warn(message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            level: Level::Warn,
            message: message.into(),
            advice: Some(advice.into()),
        }
    }

    fn fail(message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            level: Level::Fail,
            ..Self::warn(message, advice)
        }
    }
}

#[derive(Serialize)]
struct Row {
    check: Check,
    #[serde(flatten)]
    finding: Finding,
}

/// Exits 1 if any check fails. Warnings do not count, so that it can serve as a health check.
pub(crate) async fn run(connect: &Settings, args: Args) -> anyhow::Result<ExitCode> {
    let rows = examine(connect, &args).await;
    let healthy = rows.iter().all(|row| row.finding.level != Level::Fail);
    let report = match args.json {
        true => format!("{}\n", json!({"healthy": healthy, "findings": rows})),
        false => rows.iter().map(render).collect(),
    };
    std::io::Write::write_all(&mut std::io::stdout(), report.as_bytes())?;
    Ok(ExitCode::from(u8::from(!healthy)))
}

async fn examine(connect: &Settings, args: &Args) -> Vec<Row> {
    let of_server = |finding| Row {
        check: Check::Server,
        finding,
    };
    let node = match Holder::of(connect) {
        Some(Holder::Node(node)) => Some(node),
        _ => None,
    };
    let bus = match Bus::connect(connect, node.clone().map_or(Role::Client, Role::Node)).await {
        Ok(bus) => bus,
        Err(error) => {
            let advice = "nothing else can be checked until this is put right";
            return vec![of_server(Finding::fail(error.to_string(), advice))];
        }
    };
    if let Some(node) = node {
        let message = format!("this is the login of the node {node}, which may ask nothing");
        let limited = Finding::warn(
            message,
            "use a person's or a client's login to check the rest",
        );
        return vec![of_server(server(&bus)), of_server(limited)];
    }
    let wanted = |check: &&Check| {
        let implied = **check == Check::Nodes && args.node.is_some();
        args.checks.is_empty() || args.checks.contains(check) || implied
    };
    let checks = Check::value_variants()
        .iter()
        .filter(wanted)
        .map(async |&check| {
            let findings = match check {
                Check::Server => vec![server(&bus)],
                Check::Permissions => vec![permissions::check(&bus, Holder::of(connect)).await],
                Check::Limits => limits::check(&bus).await,
                Check::Flow => flow::check(&bus).await,
                Check::Stores => stores::check(&bus).await,
                Check::Monitor => vec![services::monitor(&bus).await],
                Check::Distributor => vec![services::distributor(&bus).await],
                Check::Nodes => services::nodes(&bus, args.node.as_ref()).await,
            };
            findings
                .into_iter()
                .map(move |finding| Row { check, finding })
        });
    futures_util::future::join_all(checks)
        .await
        .into_iter()
        .flatten()
        .collect()
}

fn server(bus: &Bus) -> Finding {
    let info = bus.client().server_info();
    let server = format!("NATS {} at {}", info.version, bus.address());
    if bus.lacks_jetstream() {
        Finding::fail(
            format!("{server} has no JetStream"),
            "start it with --jetstream, or on a leaf node name the hub's domain with --js-domain",
        )
    } else {
        Finding::ok(server)
    }
}

/// `None` if no answer of this type comes in time.
async fn ask<T: DeserializeOwned>(bus: &Bus, subject: String) -> Option<T> {
    let reply = tokio::time::timeout(PATIENCE, bus.client().request(subject, "".into()));
    serde_json::from_slice(&reply.await.ok()?.ok()?.payload).ok()
}

fn render(Row { check, finding }: &Row) -> String {
    let word = |value: &dyn std::fmt::Debug| format!("{value:?}").to_lowercase();
    // Versions and names come from other machines.
    let message = finding.message.replace(char::is_control, " ");
    let mut text = format!(
        "{:<5} {:<12} {message}\n",
        word(&finding.level),
        word(check)
    );
    if let Some(advice) = &finding.advice {
        text += &format!("{:19}-> {}\n", "", advice.replace(char::is_control, " "));
    }
    text
}
