//! Owns the queue and decides where each job runs.

mod driver;
pub mod logic;

use std::time::Duration;

pub use plimsoll_bus::Error;
use plimsoll_bus::{Bus, Role, Service, StoreSettings};
use plimsoll_flow::Control;
use plimsoll_protocol::{Seconds, Size};

/// A record or an order holds the whole job, and must fit one NATS message even after escaping.
const LARGEST_JOB: u64 = 512 << 10;
/// A lease is renewed four times in its length, and each renewal takes a round trip.
const SHORTEST_LEASE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, clap::Args)]
pub struct Args {
    /// How each node's window is steered: hpcc or dcqcn
    #[arg(long, value_name = "NAME", default_value_t)]
    control: Control,
    /// How long an exclusive job may run on a node that hears no distributor
    #[arg(long, value_name = "DURATION", default_value_t = defaults().exclusive_lease.into(), value_parser = lease)]
    exclusive_lease: Seconds,
    /// The largest job message; a larger one is rejected
    #[arg(long, value_name = "SIZE", default_value_t = Size(defaults().max_job_bytes as u64), value_parser = job_size)]
    max_job_size: Size,
    /// How much is kept of a job's stdout, and again of its stderr
    #[arg(long, value_name = "SIZE", default_value_t = Size(defaults().max_log_bytes))]
    max_log_size: Size,
    /// Jobs that may wait; then submits fill --submit-buffer, and fail
    #[arg(long, value_name = "N", default_value_t = defaults().max_queued, value_parser = at_least_one)]
    max_queued: usize,
    /// The same limit, on the unfinished jobs' messages added up
    #[arg(long, value_name = "SIZE", default_value_t = Size(defaults().max_queued_bytes))]
    max_queued_size: Size,
    /// Kinds to remember; the one used longest ago makes way
    #[arg(long, value_name = "N", default_value_t = defaults().max_kinds, value_parser = at_least_one)]
    max_kinds: usize,
    #[command(flatten)]
    stores: StoreSettings,
}

fn defaults() -> logic::Settings {
    logic::Settings::default()
}

fn lease(text: &str) -> Result<Seconds, String> {
    let length: Seconds = text.parse().map_err(|error| format!("{error}"))?;
    (length.0 >= SHORTEST_LEASE)
        .then_some(length)
        .ok_or("it must be at least 1s".into())
}

fn job_size(text: &str) -> Result<Size, String> {
    let size: Size = text.parse().map_err(|error| format!("{error}"))?;
    (size.0 <= LARGEST_JOB)
        .then_some(size)
        .ok_or(format!("it can be at most {}", Size(LARGEST_JOB)))
}

fn at_least_one(text: &str) -> Result<usize, String> {
    text.parse()
        .ok()
        .filter(|n| *n > 0)
        .ok_or("it must be a whole number, at least 1".into())
}

impl Args {
    fn settings(&self) -> logic::Settings {
        logic::Settings {
            control: self.control,
            exclusive_lease: self.exclusive_lease.0,
            max_job_bytes: self.max_job_size.0 as usize,
            max_log_bytes: self.max_log_size.0,
            max_queued: self.max_queued,
            max_queued_bytes: self.max_queued_size.0.max(1),
            max_kinds: self.max_kinds,
            weighs_inputs: true,
            ..defaults()
        }
    }
}

/// Stands by, leads, and stands by again when deposed, until `shutdown`.
pub async fn run(
    connect: plimsoll_bus::Settings,
    args: Args,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let mut shutdown = std::pin::pin!(shutdown);
    let bus = tokio::select! {
        bus = Bus::connect_patiently(&connect, Role::Service) => bus?,
        () = &mut shutdown => return Ok(()),
    };
    let depot = tokio::select! {
        depot = driver::depot::Site::connect(&bus) => depot?,
        () = &mut shutdown => return Ok(()),
    };
    bus.take_turns(
        Service::Distributor,
        &args.stores,
        shutdown,
        async |lead, shutdown| {
            driver::serve(&bus, lead, &depot, args.settings(), &args.stores, shutdown).await
        },
    )
    .await
}
