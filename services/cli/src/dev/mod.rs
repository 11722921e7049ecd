//! `plimsoll dev`: a whole cluster on this machine, as child processes on loopback.

mod gateway;

use std::{
    env,
    fs::{self, File},
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use plimsoll_client::{Client, Options};
use plimsoll_protocol::{Namespace, Size};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tokio::time::sleep;

use self::gateway::Gateway;
use crate::{
    context, folders, join,
    parts::{self, POLL, Part, Parts, USUAL_NATS_PORT as DEFAULT_PORT},
    show, signals,
};

/// Before a part that died is started again. Killing one is a fair way to get to know Plimsoll.
const RESTART: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
It uses an installed nats-server, or the one in PLIMSOLL_NATS_SERVER, or else gets one. The queue \
is kept from one run to the next. Any user of this machine can submit jobs, which run as you.

Example:
  plimsoll dev --nodes 3")]
pub(crate) struct Args {
    /// How many nodes share this machine
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(..=256))]
    nodes: u16,
    /// The port of NATS, on 127.0.0.1
    #[arg(long, default_value_t = DEFAULT_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Where the queue and the nodes' folders are [default: ~/.local/share/plimsoll/dev-PORT]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Room for jobs' input and output files, which is kept from one run to the next [at first: 4GiB]
    #[arg(long, value_name = "SIZE")]
    files_size: Option<Size>,
    #[command(flatten)]
    gateway: gateway::Flags,
}

/// `join` and `context` say where the user's next command would go.
pub(crate) async fn run(
    namespace: Namespace,
    join: &join::Flags,
    context: &context::Flags,
    args: Args,
) -> anyhow::Result<()> {
    let port = args.port;
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on port {port}: choose another with --port"))?;
    let (data, _lock) = claim_folder(args.data_dir, port)?;
    let gateway = Gateway::plan(args.gateway, port == DEFAULT_PORT, &data)?;
    let server = plimsoll_nats_server::locate()?;
    let stop = signals::stop()?;

    let mut cluster = Cluster {
        url: format!("nats://127.0.0.1:{port}"),
        namespace,
        parts: Parts::default(),
    };
    let serve = async {
        cluster
            .start(&server, port, &data, args.nodes, args.files_size)
            .await?;
        let hints = cluster.start_gateway(&gateway).await?;
        let (url, nodes) = (&cluster.url, show::count(args.nodes.into(), "node"));
        let mut flags = String::new();
        if join.given().is_some() {
            flags += " --join=";
        }
        if context.name().is_some() || join::remembered().is_some() {
            flags += " --no-context";
        }
        if port != DEFAULT_PORT {
            flags += &format!(" --server {url}");
        }
        if cluster.namespace != Namespace::default() {
            flags += &format!(" --namespace {}", cluster.namespace);
        }
        show::remark(format!(
            "ready: {nodes} at {url}, with data in {}",
            data.display()
        ));
        hints.into_iter().for_each(show::remark);
        show::remark(format!(
            "try `plimsoll{flags} run -- echo hi`; Ctrl-C stops"
        ));
        cluster.parts.keep_running(RESTART).await
    };
    let outcome = tokio::select! {
        outcome = serve => outcome,
        _ = stop => Ok(()),
    };
    cluster.parts.stop().await;
    outcome
}

/// Two servers on one store would ruin it.
fn claim_folder(given: Option<PathBuf>, port: u16) -> anyhow::Result<(PathBuf, File)> {
    let usual = folders::data().map(|root| root.join(format!("plimsoll/dev-{port}")));
    let folder = std::path::absolute(given.or(usual).context("name a folder with --data-dir")?)?;
    let shown = folder.display();
    let lock = fs::create_dir_all(&folder).and_then(|()| File::create(folder.join("dev.lock")));
    let lock =
        lock.with_context(|| format!("cannot use {shown}: choose another with --data-dir"))?;
    let free = lock.try_lock().is_ok();
    ensure!(
        free,
        "another `plimsoll dev` uses {shown}: choose another with --data-dir"
    );
    Ok((folder, lock))
}

struct Cluster {
    url: String,
    namespace: Namespace,
    /// NATS, the services, the nodes, the gateway.
    parts: Parts,
}

impl Cluster {
    async fn start(
        &mut self,
        server: &Path,
        port: u16,
        data: &Path,
        nodes: u16,
        files_size: Option<Size>,
    ) -> anyhow::Result<()> {
        let (store, log) = (data.join("nats"), data.join("nats.log"));
        let mut nats = parts::command(server);
        nats.args(["--addr=127.0.0.1", &format!("--port={port}"), "--jetstream"]);
        nats.arg("--store_dir").arg(store).arg("--log").arg(&log);
        self.parts.add_stage(vec![Part::start("nats", nats)?]);
        let options = Options::new(&self.url).namespace(self.namespace.clone());
        let options = options.patience(Duration::ZERO);
        let connect = async || Client::connect(options.clone()).await.ok();
        let client = self.parts.until(connect).await;
        let client = client.with_context(|| format!("see {}", log.display()))?;

        let room = files_size.map(|size| format!("--files-size={}", size.0));
        let services = [("monitor", None), ("distributor", room)]
            .map(|(name, flag)| self.part(name, [name.into()].into_iter().chain(flag).collect()));
        self.parts
            .add_stage(services.into_iter().collect::<Result<_, _>>()?);
        let budget = budget(nodes, data)?;
        let agents = (1..=nodes).map(|number| {
            let name = format!("n{number}");
            let work = format!("--work-dir={}", data.join(&name).display());
            let own = ["agent".into(), format!("--name={name}"), work];
            self.part(&name, [&own[..], &budget].concat())
        });
        self.parts.add_stage(agents.collect::<Result<_, _>>()?);
        let joined = async || (client.status().await.ok()?.nodes >= nodes.into()).then_some(());
        self.parts.until(joined).await
    }

    /// Returns what to tell the user. The cluster is of use without it, so it may fail to start.
    async fn start_gateway(&mut self, gateway: &Gateway) -> anyhow::Result<Vec<String>> {
        let mut part = self.part("gateway", gateway.arguments())?;
        while !parts::is_healthy(gateway.address).await && part.status().is_none() {
            sleep(POLL).await;
        }
        let hints = part.status().is_none().then(|| gateway.hints());
        self.parts.add_stage(vec![part]);
        Ok(hints.unwrap_or_default())
    }

    fn part(&self, name: &str, mut arguments: Vec<String>) -> anyhow::Result<Part> {
        arguments.push("--no-context".into());
        arguments.push(format!("--server={}", self.url));
        arguments.push(format!("--namespace={}", self.namespace));
        let mut command = parts::command(env::current_exe()?);
        command.args(arguments);
        Part::start(name, command)
    }
}

/// One node offers the whole machine. Several take equal shares, so as not to overload it together.
fn budget(nodes: u16, data: &Path) -> anyhow::Result<Vec<String>> {
    if nodes <= 1 {
        return Ok(Vec::new());
    }
    let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(ram)?;
    let limit = system.cgroup_limits().map_or(u64::MAX, |l| l.total_memory);
    let disk = rustix::fs::statvfs(data)?;
    let cpus = std::thread::available_parallelism()?.get() as f64;
    Ok(vec![
        format!("--cpus={:.2}", (cpus / f64::from(nodes)).max(0.1)),
        format!(
            "--memory={}",
            system.available_memory().min(limit) / u64::from(nodes)
        ),
        format!(
            "--disk={}",
            disk.f_bavail * disk.f_frsize / u64::from(nodes)
        ),
    ])
}
