//! `plimsoll server`: a head node with TLS and logins, for other machines to join.

mod address;
mod authority;
pub(crate) mod invite;
mod state;

use std::{
    env,
    fs::File,
    net::{SocketAddr, TcpListener, ToSocketAddrs},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use plimsoll_bus::Settings;
use plimsoll_client::{Client, Options};
use plimsoll_protocol::{Namespace, Seconds};
use tokio::time::sleep;

use self::{
    address::{Address, urls},
    state::{NATS_CONF, STORE, State},
};
use crate::{
    folders, join,
    nats_config::Holder,
    parts::{self, Part, Parts, USUAL_HTTP_PORT, USUAL_NATS_PORT},
    secrets, show, signals,
};

/// The file of the gateway's bearer token.
const HTTP_TOKEN: &str = "http-token";
/// Before a part that died is started again.
const RESTART: Duration = Duration::from_secs(1);
/// Between two looks at the clock, which may jump, and between two tries at a renewal.
const RENEWAL_CHECK: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
It uses an installed nats-server, or the one in PLIMSOLL_NATS_SERVER, or else gets one. It runs no \
jobs. --listen, --advertise and --namespace are kept for the next run.

Example:
  plimsoll server
  plimsoll invite node n1       # there: plimsoll agent --join TOKEN
  plimsoll invite user ann      # there: plimsoll run --join TOKEN -- echo hi")]
pub(crate) struct Args {
    /// Where nodes and users connect [default: 0.0.0.0:4222]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<Address>,
    /// The address for tokens, or "" to go back to the default [default: that of --listen; for
    /// 0.0.0.0, this machine's IP address and then its name]
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<Address>,
    /// Where the jobs, the logins and the authority are [default: ~/.local/share/plimsoll/server]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where the gateway listens, for plain HTTP. Callers need a key, or the token in DIR/http-token
    /// [default: 127.0.0.1:8480, or any free port if that of --listen is changed]
    #[arg(long, value_name = "IP:PORT")]
    http_listen: Option<SocketAddr>,
    /// Flags for the distributor, such as "--files-size 100GiB"
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true, value_parser = words)]
    distributor_flags: Option<Words>,
    /// Flags for the monitor
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true, value_parser = words)]
    monitor_flags: Option<Words>,
    /// Flags for the gateway, such as "--services services.toml"
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true, value_parser = words)]
    gateway_flags: Option<Words>,
    /// How long each certificate is valid. It is renewed after a third of that
    #[arg(long, value_name = "DURATION", default_value = "90d", hide = true)]
    certificate_life: Seconds,
}

type Words = Vec<String>;

fn words(text: &str) -> Result<Words, &'static str> {
    shlex::split(text).ok_or("a quote is not closed")
}

fn usual_folder() -> Option<PathBuf> {
    Some(folders::data()?.join("plimsoll/server"))
}

pub(crate) async fn run(namespace: Namespace, args: Args) -> Result<()> {
    let folder = args.data_dir.clone().or_else(usual_folder);
    let folder = std::path::absolute(folder.context("name a folder with --data-dir")?)?;
    secrets::create_folder(&folder.join(STORE))?;
    let invitations = secrets::lock(&folder)?;
    let _running = state::claim(&folder)?.with_context(|| {
        let shown = folder.display();
        format!("another `plimsoll server` uses {shown}: choose another with --data-dir")
    })?;
    let state = prepare(&folder, namespace, &args)?;
    let nats = std::path::absolute(plimsoll_nats_server::locate()?)?;
    let stop = signals::stop()?;

    let mut parts = Parts::default();
    let serve = async {
        let gateway = start(&mut parts, &nats, &folder, &state, &args, invitations).await?;
        announce(&folder, &state, gateway);
        parts.keep_running(RESTART).await
    };
    let outcome = tokio::select! {
        outcome = serve => outcome,
        () = keep_certified(&state, &folder, args.certificate_life.0) => Ok(()),
        _ = stop => Ok(()),
    };
    parts.stop().await;
    outcome
}

/// Writes all that the parts read. Flags that cannot work are not kept.
fn prepare(folder: &Path, namespace: Namespace, args: &Args) -> Result<State> {
    let mut state = match State::load(folder)? {
        Some(state) => state,
        None => State::new(&namespace)?,
    };
    ensure!(
        namespace.to_string() == state.namespace || namespace == Namespace::default(),
        "{} is for the namespace {}: give that, or another --data-dir",
        folder.display(),
        state.namespace
    );
    state.listen = args.listen.clone().unwrap_or(state.listen);
    let advertise = args.advertise.clone().or(state.advertise);
    state.advertise = advertise.filter(|address| !address.is_everywhere());
    let listen = state.listen.to_string();
    TcpListener::bind(&listen)
        .with_context(|| format!("cannot listen on {listen}: change --listen"))?;
    let before = state.public.clone();
    state.locate();
    let first = state.public[0].to_string();
    if (first.to_socket_addrs()).is_ok_and(|mut all| all.all(|one| one.ip().is_loopback())) {
        show::remark(format!(
            "tokens will name {first}, which here is a loopback address: for other machines, see \
             --listen and --advertise"
        ));
    }
    if !before.is_empty() && !before.iter().any(|old| state.public.contains(old)) {
        show::remark(format!(
            "earlier tokens name {}, and work only while that leads here. To replace one, invite \
             its name again",
            urls(&before)
        ));
    }
    state.certify(folder, args.certificate_life.0)?;
    state.save(folder)?;
    if !folder.join(HTTP_TOKEN).exists() {
        secrets::write(&folder.join(HTTP_TOKEN), &(secrets::new_password()? + "\n"))?;
    }
    Ok(state)
}

/// Returns the gateway's address once every part answers. `invite` waits for the lock `invitations`
/// until NATS has read its configuration.
async fn start(
    parts: &mut Parts,
    nats: &Path,
    folder: &Path,
    state: &State,
    args: &Args,
    invitations: File,
) -> Result<SocketAddr> {
    let mut nats = parts::command(nats);
    nats.current_dir(folder).args(["--config", NATS_CONF]);
    parts.add_stage(vec![Part::start("nats", nats)?]);
    let options = Options::from(Settings::join(state.local_token(&Holder::Client))?);
    let options = options.patience(Duration::ZERO);
    let connect = async || Client::connect(options.clone()).await.ok();
    let client = parts.until(connect).await?;
    drop(invitations);

    let part = |name: &str, login, flags: &Option<Words>| {
        let mut command = parts::command(env::current_exe()?);
        command.env(join::VARIABLE, state.local_token(&login).encode());
        command.arg(name).args(flags.iter().flatten());
        anyhow::Ok(command)
    };
    let monitor = part("monitor", Holder::Service, &args.monitor_flags)?;
    let distributor = part("distributor", Holder::Service, &args.distributor_flags)?;
    parts.add_stage(vec![
        Part::start("monitor", monitor)?,
        Part::start("distributor", distributor)?,
    ]);
    let lead = async || client.status().await.and(client.nodes().await).ok();
    parts.until(lead).await?;

    // The usual port is left to the usual cluster, so that no call reaches the wrong one.
    let is_usual = state.listen.port() == USUAL_NATS_PORT;
    let address = match args.http_listen {
        Some(given) => (TcpListener::bind(given).and_then(|listener| listener.local_addr()))
            .with_context(|| format!("cannot listen on {given}: change --http-listen"))?,
        None => parts::gateway_address(if is_usual { USUAL_HTTP_PORT } else { 0 })?,
    };
    let mut gateway = part("gateway", Holder::Client, &args.gateway_flags)?;
    // It acts with the `client` login, so being on this machine is not enough to use it.
    gateway
        .arg("--http-token-file")
        .arg(folder.join(HTTP_TOKEN));
    gateway.args([&format!("--listen={address}"), "--free-results"]);
    let mut gateway = Part::start("gateway", gateway)?;
    // It answers its callers first, and sets its own limit on that.
    gateway.grace = Duration::MAX;
    parts.add_stage(vec![gateway]);
    let serves = async || parts::is_healthy(address).await.then_some(address);
    parts.until(serves).await
}

fn announce(folder: &Path, state: &State, gateway: SocketAddr) {
    let (urls, shown) = (urls(&state.public), folder.display().to_string());
    let flag = match shlex::try_quote(&shown) {
        Ok(quoted) if usual_folder().as_deref() != Some(folder) => format!(" --data-dir {quoted}"),
        _ => String::new(),
    };
    show::remark(format!("ready at {urls}, with data in {shown}"));
    show::remark(format!(
        "the dashboard is at http://{gateway}/ui, and its token is in {shown}/{HTTP_TOKEN}"
    ));
    show::remark(format!(
        "add a machine with `plimsoll invite{flag} node NAME`, and a person with `user` or `admin`"
    ));
}

/// Never returns. A failed renewal has two thirds of the certificate's life to be tried again.
async fn keep_certified(state: &State, folder: &Path, life: Duration) {
    let mut issued = SystemTime::now();
    loop {
        sleep(RENEWAL_CHECK.min(life / 6)).await;
        // A clock that was set back may be before the certificate's start.
        if issued.elapsed().is_ok_and(|age| age < life / 3) {
            continue;
        }
        let renew = async {
            state.certify(folder, life)?;
            state.reload_nats(false).await
        };
        match renew.await {
            Ok(()) => {
                issued = SystemTime::now();
                show::remark("the certificate is renewed");
            }
            Err(cause) => show::remark(format!("cannot renew the certificate yet: {cause:#}")),
        }
    }
}
