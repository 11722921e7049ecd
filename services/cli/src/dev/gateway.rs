//! The development cluster's gateway: its port and its services.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::Context;

use crate::parts::{self, USUAL_HTTP_PORT};

#[derive(Debug, clap::Args)]
pub(super) struct Flags {
    /// The gateway's port, on 127.0.0.1 [default: 8480, or any free one if --port is changed]
    #[arg(long, value_name = "PORT")]
    http_port: Option<u16>,
    /// The gateway's services [default: a few examples]
    #[arg(long, value_name = "FILE")]
    services: Option<PathBuf>,
}

pub(super) struct Gateway {
    pub address: SocketAddr,
    services: PathBuf,
    examples: bool,
}

impl Gateway {
    /// The usual port is left to the usual cluster, so that no call reaches the wrong one.
    pub(super) fn plan(flags: Flags, usual: bool, data: &Path) -> anyhow::Result<Self> {
        let examples = flags.services.is_none();
        let services = flags.services.unwrap_or(data.join("examples.toml"));
        if examples {
            let written = fs::write(&services, plimsoll_gateway::EXAMPLE_SERVICES);
            written.with_context(|| format!("cannot write {}", services.display()))?;
        }
        plimsoll_gateway::check(&services)?;
        let port = flags.http_port.or(usual.then_some(USUAL_HTTP_PORT));
        Ok(Self {
            address: parts::gateway_address(port.unwrap_or(0))?,
            services,
            examples,
        })
    }

    pub(super) fn arguments(&self) -> Vec<String> {
        let services = format!("--services={}", self.services.display());
        vec![
            "gateway".into(),
            format!("--listen={}", self.address),
            services,
        ]
    }

    pub(super) fn hints(&self) -> Vec<String> {
        let address = self.address;
        let call = match self.examples {
            true => r#"/factor/execution --json '{"inputs": {"n": 91}}'"#,
            false => "",
        };
        vec![
            format!("the dashboard is at http://{address}/ui"),
            format!("try `curl {address}/processes{call}`"),
        ]
    }
}
