//! Decides that a node joined, left, is overloaded or has recovered, and answers load queries.

mod driver;
mod journal;
pub mod logic;
mod rate_limit;

use std::time::Duration;

pub use plimsoll_bus::Error;
use plimsoll_bus::{Bus, Role, Service, Settings, StoreSettings};
use plimsoll_protocol::Seconds;

/// Agents beat twice a second, so anything shorter would not survive one lost heartbeat.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(1000);

#[derive(Debug, Clone, clap::Args)]
pub struct Args {
    /// Silence after which a node has left
    #[arg(long, value_name = "DURATION", default_value = "2.5", value_parser = node_timeout)]
    pub node_timeout: Seconds,
    #[command(flatten)]
    pub stores: StoreSettings,
}

impl Default for Args {
    fn default() -> Self {
        Self {
            node_timeout: logic::NODE_TIMEOUT.into(),
            stores: StoreSettings::default(),
        }
    }
}

fn node_timeout(text: &str) -> Result<Seconds, String> {
    match text.parse::<Seconds>() {
        Ok(timeout) if timeout.0 >= SHORTEST_TIMEOUT => Ok(timeout),
        Ok(_) => Err("agents beat twice a second, so it must be at least 1s".into()),
        Err(error) => Err(error.to_string()),
    }
}

/// Stands by, leads, and stands by again when deposed, until `shutdown`.
pub async fn run(
    connect: Settings,
    args: Args,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let mut shutdown = std::pin::pin!(shutdown);
    let bus = tokio::select! {
        bus = Bus::connect_patiently(&connect, Role::Service) => bus?,
        () = &mut shutdown => return Ok(()),
    };
    bus.take_turns(
        Service::Monitor,
        &args.stores,
        shutdown,
        async |lead, shutdown| {
            tokio::select! {
                why = driver::serve(&bus, lead, args.node_timeout.0) => Err(why),
                ended = lead.ended() => Err(driver::Restart::Ended(ended)),
                () = shutdown => Ok(()),
            }
        },
    )
    .await
}
