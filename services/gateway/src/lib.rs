//! Programs as web services, with a dashboard and metrics. It keeps no state, so any number can run.

mod access;
mod dashboard;
mod keep_warm;
mod logic;
mod metrics;
mod ogc;
mod problem;
mod routes;
mod server;
mod waiting;

use std::{
    fs, io,
    net::{SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use plimsoll_client::{Client, Options};
use plimsoll_protocol::{Seconds, Size};
use tokio::sync::Semaphore;

use crate::{
    access::{Access, Origin},
    logic::Catalog,
    problem::Problem,
    routes::Routes,
    waiting::Waiting,
};

/// The services that `plimsoll dev` offers.
pub const EXAMPLE_SERVICES: &str = concat!(
    include_str!("../../../examples/services.toml"),
    "\n",
    include_str!("../../../examples/shout.toml"),
);
/// Covers a reconnect. After that, a caller is better served by a 503 and another gateway.
const PATIENCE: Duration = Duration::from_secs(2);
/// Requests may together keep this many times `--max-body` in memory.
const BODIES: u64 = 16;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Example:
  plimsoll gateway --services services.toml
  curl localhost:8480/processes/factor/execution --json '{\"inputs\": {\"n\": 91}}'")]
pub struct Args {
    /// Any address but loopback needs a token, or --allow-anonymous
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8480", value_parser = address)]
    listen: SocketAddr,
    /// The TOML file of services. Without it there are only the dashboard and the metrics
    #[arg(long, value_name = "FILE")]
    services: Option<PathBuf>,
    /// Print the services' descriptions as JSON, or the file's mistake, and exit
    #[arg(long, requires = "services")]
    check: bool,
    /// A file with the bearer token that callers must send [or env: PLIMSOLL_HTTP_TOKEN]
    #[arg(long, value_name = "FILE")]
    http_token_file: Option<PathBuf>,
    /// Serve anyone who can reach --listen
    #[arg(long)]
    allow_anonymous: bool,
    /// A host name that callers without a token use, beside localhost and IP addresses
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// The address that callers see, behind a proxy
    #[arg(long, value_name = "URL")]
    public_url: Option<Origin>,
    /// A site that inputs may link to, such as https://data.example.org
    #[arg(long, value_name = "URL", value_parser = Origin::without_path)]
    fetch_from: Vec<Origin>,
    /// Leave out the dashboard, which shows every job of the cluster
    #[arg(long)]
    no_dashboard: bool,
    /// The deadline of a synchronous call
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = wait)]
    max_wait: Seconds,
    /// Calls that may wait at once; more get 503. Each service leaves an eighth to the others
    #[arg(long, value_name = "N", default_value_t = 4000, value_parser = clap::value_parser!(u32).range(1..))]
    max_waiting: u32,
    /// The largest request, with what its inputs link to
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = body_size)]
    max_body: Size,
}

fn address(text: &str) -> io::Result<SocketAddr> {
    let first = text.to_socket_addrs()?.next();
    first.ok_or_else(|| io::Error::other("that name has no address"))
}

fn wait(text: &str) -> Result<Seconds, String> {
    match text.parse::<Seconds>().map_err(|cause| cause.to_string())? {
        wait if wait.0.is_zero() => Err("it must be more than zero".into()),
        wait => Ok(wait),
    }
}

fn body_size(text: &str) -> Result<Size, String> {
    match text.parse::<Size>().map_err(|cause| cause.to_string())? {
        size if (1 << 10..=1 << 30).contains(&size.0) => Ok(size),
        _ => Err("it must be from 1KiB to 1GiB".into()),
    }
}

/// Why a gateway cannot run. The text says what to do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// What all requests share.
struct Gateway {
    args: Args,
    services: Catalog,
    access: Access,
    /// Empty until NATS is first reached.
    client: OnceLock<Client>,
    waiting: Waiting,
    /// A permit for each byte of input that is kept in memory.
    memory: Semaphore,
    fetcher: ogc::Fetcher,
    urgent_rejected: ogc::UrgentRejected,
    calls: metrics::Calls,
    overview: dashboard::Overview,
}

type Shared = axum::extract::State<Arc<Gateway>>;

impl Gateway {
    fn client(&self) -> Result<&Client, Problem> {
        let connected = self.client.get().filter(|client| client.is_connected());
        connected.ok_or_else(|| Problem::unavailable("the gateway has no connection to NATS"))
    }
}

fn load(path: &Path) -> Result<Catalog, Error> {
    let shown = path.display();
    let bytes = fs::read(path).map_err(|cause| Error(format!("cannot read {shown}: {cause}")))?;
    logic::parse(&bytes).map_err(|mistake| Error(format!("{shown}, {mistake}")))
}

/// Finds any mistake in a services file.
pub fn check(path: &Path) -> Result<(), Error> {
    load(path).map(drop)
}

/// Serves until `shutdown`, and answers 503 while there is no NATS.
pub async fn run(
    connect: Options,
    args: Args,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let services = args.services.as_deref().map(load).transpose()?;
    let services = services.unwrap_or_default();
    if args.check {
        let described = services.values().map(|s| ogc::describe(s, ""));
        return match serde_json::to_writer_pretty(io::stdout(), &described.collect::<Vec<_>>()) {
            Err(cause) if cause.io_error_kind() != Some(io::ErrorKind::BrokenPipe) => {
                Err(Error(cause.to_string()))
            }
            _ => Ok(()),
        };
    }
    let gateway = Arc::new(Gateway {
        access: Access::new(&args).map_err(Error)?,
        client: OnceLock::new(),
        waiting: Waiting::new(args.max_waiting as usize, services.keys()),
        memory: Semaphore::new((args.max_body.0 * BODIES) as usize),
        fetcher: ogc::Fetcher::new(&args.fetch_from).map_err(Error)?,
        urgent_rejected: Default::default(),
        calls: Default::default(),
        overview: Default::default(),
        services,
        args,
    });
    let listener = server::listen(gateway.args.listen).map_err(Error)?;
    let connecting = async {
        let client = match Client::connect_patiently(connect.patience(PATIENCE)).await {
            Ok(client) => gateway.client.get_or_init(|| client),
            Err(cause) => return Error(cause.to_string()),
        };
        match keep_warm::run(client, &gateway.services).await {}
    };
    let routes = Arc::new(Routes::new(gateway.clone()));
    let answer = move |request| routes.clone().answer(request);
    tokio::select! {
        error = connecting => Err(error),
        () = server::serve(listener, answer, shutdown) => Ok(()),
    }
}
