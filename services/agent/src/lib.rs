//! The agent: runs jobs on a node, measures the node and protects it.
//!
//! [`logic`] decides, [`drive`] connects it to NATS, and the [`warden`] runs and measures jobs.
//! The courier carries files and output.

mod accounts;
mod args;
mod courier;
mod driver;
mod folder;
pub mod logic;
mod measure;
mod resources;
mod user;
pub mod warden;

use std::{collections::BTreeMap, io, path::PathBuf, pin::pin};

use plimsoll_bus::{Bus, Role, Settings, allocator};
use plimsoll_protocol::{Incarnation, NodeName, Size};
use plimsoll_wire::{LEVEL, Offer};
use tracing::{info, warn};

use self::{
    accounts::Accounts,
    courier::{Cache, Courier, Line},
    folder::NodeFolder,
    logic::{Agent, MAX_RUNNING},
    measure::Machine,
    resources::{Stock, WithGpus},
    warden::{Places, Setup, Supervisor},
};
pub use self::{
    args::Args,
    driver::{Host, drive},
    resources::Offered,
};

/// For jobs, if the agent itself has no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Bus(#[from] plimsoll_bus::Error),
    #[error("cannot subscribe to the node's subjects")]
    Subscribe(#[from] async_nats::SubscribeError),
    #[error("the connection to NATS was closed for good")]
    Disconnected,
    #[error(
        "the name {0} is taken: another agent is already running with it; choose another with \
         --name, or give this node a token of its own from `plimsoll invite node NAME`"
    )]
    NameTaken(NodeName),
    #[error(
        "this login is not for the node {0}, or not for this --namespace (NATS says: {1}); give \
         the --name that it is for, or make one for this node with `plimsoll nats-config DIR --nodes {0}`"
    )]
    NotItsLogin(NodeName, String),
    #[error("cannot use the work folder {0}: {1}; choose another with --work-dir")]
    WorkDir(PathBuf, io::Error),
    #[error("--job-user: there is no user {0:?} on this machine")]
    UnknownUser(String),
    #[error("{0} needs the agent to run as root")]
    NotRoot(&'static str),
    #[error("--resource {0}: {1}")]
    Resource(String, String),
    #[error("--mark-at, --pause-at and --overload-at must rise in that order, but are {0:?}")]
    Watermarks([f64; 3]),
    #[error("cannot keep a warden process running: {0}")]
    Warden(io::Error),
}

/// Makes this machine a node until `shutdown`, then hands its jobs back.
///
/// The program must have called [`warden::run_if_asked`], and runs one agent at most.
pub async fn run(
    connect: Settings,
    args: Args,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    allocator::return_large_buffers();
    allocator::share_one_heap();
    let host_name =
        || NodeName::from_host_name(&rustix::system::uname().nodename().to_string_lossy());
    let name = args.name.clone().unwrap_or_else(host_name);
    let watermarks = args.watermarks()?;
    let accounts = Accounts::new(args.job_user.as_deref(), args.job_user_from_login)?;
    let mut folder = NodeFolder::claim(args.work_dir.as_deref(), &connect, &name).await?;

    let mut shutdown = pin!(shutdown);
    let stock = tokio::select! {
        stock = Stock::take(&args.resources) => stock?,
        () = &mut shutdown => return Ok(()),
    };
    let bus = tokio::select! {
        bus = Bus::connect_patiently(&connect, Role::Node(name.clone())) => bus?,
        () = &mut shutdown => return Ok(()),
    };
    driver::learn_limits(&bus, &name).await;

    let capacity = Machine::new(args.budget(), folder.paths.jobs.clone()).capacity;
    let (memory, disk) = (Size(capacity.memory), Size(capacity.disk));
    for (flag, asked, found) in [
        ("--memory", args.memory, memory),
        ("--disk", args.disk, disk),
    ] {
        if asked > Some(found) {
            warn!("{flag} is more than there is: offering {found}");
        }
    }
    let ceiling = warden::most_attempts().min(MAX_RUNNING.into()) as u32;
    let offer = Offer {
        capacity,
        labels: args.labels.iter().cloned().collect(),
        watermarks,
        max_jobs: Some(args.max_jobs.map_or(ceiling, |most| most.min(ceiling))),
        version: env!("CARGO_PKG_VERSION").into(),
        level: LEVEL,
        resources: stock.counts.clone(),
        reserved: args.reserved.clone(),
        logins_only: accounts.takes_only_logins(),
    };
    let is_own = |key: &&String| offer.labels.contains_key(*key) || stock.counts.contains_key(*key);
    for key in offer.reserved.iter().filter(|key| !is_own(key)) {
        warn!(
            "--reserved {key:?} is none of this node's labels or resources: only a job that holds from a pool of that name meets it"
        );
    }
    let incarnation = format!("{:016x}", fastrand::u64(..));
    let incarnation: Incarnation = incarnation.parse().expect("hex digits make a name");
    let replaces = folder.succeed(&incarnation);
    let setup = Setup {
        incarnation: incarnation.clone(),
        places: Places::new(&folder.paths.jobs),
        folders: folder.paths,
        budget: args.budget(),
        env: job_environment(&name),
        secrets: args.secrets_dir.clone(),
        kept_output: bus.fit(warden::KEPT_OUTPUT),
        open_files: warden::raise_open_files(),
    };
    let cache = Cache::open(&setup, &offer, &accounts);
    let warden = Supervisor::start(setup, folder.lock).map_err(Error::Warden)?;
    let courier = Courier::new(
        warden,
        Line::new(bus.clone(), name.clone()),
        cache,
        accounts,
    );
    info!(
        "node {name} offers {} CPUs, {memory} of memory and {disk} of disk",
        capacity.cpus
    );
    stock.log();
    let agent = Agent::new(incarnation, replaces, offer).with_units(stock.names.clone());
    let mut host = WithGpus::new(courier, stock);
    let outcome = drive(&bus, &name, agent, &mut host, shutdown).await;
    host.host.close().await;
    outcome
}

/// All that jobs inherit. The agent's credentials are not among it.
fn job_environment(name: &NodeName) -> BTreeMap<String, String> {
    let own = |name| std::env::var(name).ok();
    let variables = [
        ("PATH", own("PATH").or(Some(DEFAULT_PATH.into()))),
        ("HOME", own("HOME")),
        ("LANG", own("LANG")),
        ("PLIMSOLL_NODE", Some(name.to_string())),
    ];
    let set = variables.into_iter();
    set.filter_map(|(name, value)| Some((name.into(), value?)))
        .collect()
}
