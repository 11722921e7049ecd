//! Programs as web services, with a console and metrics. It keeps no state, so any number can run.

mod access;
mod access_log;
mod console;
mod cors;
mod deployment;
mod keep_warm;
mod logic;
mod metrics;
mod ogc;
mod problem;
mod registry;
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

use futures_util::future::join;
use plimsoll_client::{Client, Options};
use plimsoll_protocol::{Seconds, Size};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

pub use crate::deployment::{Deployment, Offered};
use crate::{
    access::{Access, Origin},
    access_log::AccessLog,
    logic::Catalog,
    problem::Problem,
    registry::Registry,
    routes::Routes,
    waiting::Waiting,
};

/// The services that `plimsoll dev` offers.
pub const EXAMPLE_SERVICES: &str = concat!(
    include_str!("../../../examples/services.toml"),
    "\n",
    include_str!("../../../examples/shout.toml"),
    "\n",
    include_str!("../../../examples/echo.toml"),
);
/// Covers a reconnect. After that, a caller is better served by a 503 and another gateway.
const PATIENCE: Duration = Duration::from_secs(2);
/// Requests may together keep this many times `--max-body` in memory.
const BODIES: u64 = 16;
const MAX_BODY: Size = Size(16 << 20);
/// The distributor's own default for one file.
const MAX_UPLOAD: Size = Size(1 << 30);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Example:
  plimsoll gateway --services services.toml
  curl localhost:8480/processes/factor/execution --json '{\"inputs\": {\"n\": 91}}'")]
pub struct Args {
    /// Any address but loopback needs a token, or --allow-anonymous
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8480", value_parser = address)]
    listen: SocketAddr,
    /// A TOML file of services, beside those of `plimsoll deploy`
    #[arg(long, value_name = "FILE")]
    services: Option<PathBuf>,
    /// Print the services' descriptions as JSON, or the file's mistake, and exit
    #[arg(long, requires = "services")]
    check: bool,
    /// A file with the operator's bearer token. Callers then need it or a key [or env: PLIMSOLL_HTTP_TOKEN]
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
    /// A site that a request's `subscriber` may name, to be called back
    #[arg(long, value_name = "SITE", value_parser = Origin::without_path)]
    callback_to: Vec<Origin>,
    /// A site whose pages may call the services, such as https://app.example.org. With a token, `*`
    /// allows any
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// Let DELETE remove a finished job's results, and delivered ones go first when the file store
    /// is short of room
    #[arg(long, overrides_with = "free_results")]
    free_results: bool,
    /// Append a line for each request to this file [default: stderr]
    #[arg(long, value_name = "FILE")]
    access_log: Option<PathBuf>,
    /// Leave out the console
    #[arg(long)]
    no_dashboard: bool,
    /// The deadline of a synchronous call
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = wait)]
    max_wait: Seconds,
    /// Calls that may wait at once; more get 503. Each service leaves an eighth to the others
    #[arg(long, value_name = "N", default_value_t = 4000, value_parser = clap::value_parser!(u32).range(1..))]
    max_waiting: u32,
    /// The largest request, with what its inputs link to [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = body_size)]
    max_body: Option<Size>,
    /// What a request's files may take, if they come in a form or by a link, and so are streamed
    /// [default: --max-body if that is given, and otherwise 1GiB]
    #[arg(long, value_name = "SIZE")]
    max_upload: Option<Size>,
}

impl Args {
    fn max_body(&self) -> Size {
        self.max_body.unwrap_or(MAX_BODY)
    }

    fn max_upload(&self) -> Size {
        self.max_upload.or(self.max_body).unwrap_or(MAX_UPLOAD)
    }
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
    registry: Registry,
    log: AccessLog,
    access: Access,
    /// Empty until NATS is first reached.
    client: OnceLock<Client>,
    waiting: Waiting,
    /// A permit for each byte of input that is kept in memory.
    memory: Semaphore,
    outbound: ogc::Outbound,
    urgent_rejected: ogc::UrgentRejected,
    calls: metrics::Calls,
    console: console::Console,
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
        let described = services.values().map(|s| ogc::describe(s, "", &args));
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
        waiting: Waiting::new(args.max_waiting as usize),
        memory: Semaphore::new((args.max_body().0 * BODIES) as usize),
        outbound: ogc::Outbound::new(&args).map_err(Error)?,
        urgent_rejected: Default::default(),
        calls: Default::default(),
        console: Default::default(),
        registry: Registry::new(services),
        log: AccessLog::open(args.access_log.as_deref()).map_err(Error)?,
        args,
    });
    let listener = server::listen(gateway.args.listen).map_err(Error)?;
    let (stopping, (connected, client)) = (CancellationToken::new(), oneshot::channel());
    let connecting = async {
        let client = match Client::connect_patiently(connect.patience(PATIENCE)).await {
            Ok(client) => gateway.client.get_or_init(|| client),
            Err(cause) => return Error(cause.to_string()),
        };
        let _ = connected.send(client);
        tokio::select! {
            never = gateway.registry.follow(client) => match never {},
            never = keep_warm::run(client, &gateway.registry) => match never {},
            never = console::sample(&gateway, client) => match never {},
        }
    };
    let routes = Arc::new(Routes::new(gateway.clone()));
    let answer = move |peer, request| routes.clone().answer(peer, request);
    let shutdown = async {
        shutdown.await;
        stopping.cancel();
    };
    let serving = server::serve(listener, answer, shutdown, gateway.args.max_wait.0);
    let calling = async {
        if let Some(Ok(client)) = stopping.run_until_cancelled(client).await {
            ogc::call_back(&gateway, client, &stopping).await;
        }
    };
    let outcome = tokio::select! {
        error = connecting => Err(error),
        _ = join(serving, calling) => Ok(()),
    };
    gateway.log.finish().await;
    outcome
}
