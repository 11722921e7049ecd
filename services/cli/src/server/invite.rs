//! `plimsoll invite`: makes or revokes a login of the server on this machine.

use std::{
    fs,
    io::{self, IsTerminal},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use plimsoll_wire::Login;
use rustix::{
    process::{Gid, Uid, geteuid},
    thread,
};
use tokio::time::{Instant, sleep};

use super::{
    state::{self, STATE, State},
    usual_folder,
};
use crate::{nats_config::Holder, parts::POLL, secrets, show};

/// Where the systemd unit keeps its server.
const UNITS_FOLDER: &str = "/var/lib/plimsoll-server";
/// A script may invite just after it has started a server, which has yet to make its folder.
const FIRST_START: Duration = Duration::from_secs(3);
/// NATS may be between a crash and its restart.
const RESTART: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Inviting a name again prints the same login. To change its password or a person's role, revoke it first.

Examples:
  plimsoll invite node n1       # there: plimsoll agent --join TOKEN
  plimsoll invite user ann      # there: plimsoll login TOKEN
  plimsoll invite node n1 --revoke")]
pub(crate) struct Args {
    role: Role,
    /// The node's name, or the owner of the person's jobs
    name: String,
    /// The server's folder [default: ~/.local/share/plimsoll/server, or else that of the systemd unit]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// End this login, and close its connections
    #[arg(long)]
    revoke: bool,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Role {
    /// A machine that runs jobs
    Node,
    /// A person who may change only their own jobs and files
    User,
    /// A person who may change anyone's, drain nodes and set limits
    Admin,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let holder = match args.role {
        Role::Node => Holder::Node(args.name.parse()?),
        Role::User => Holder::Person(Login::User(args.name.parse()?)),
        Role::Admin => Holder::Person(Login::Admin(args.name.parse()?)),
    };
    let folder = find(args.data_dir).await?;
    act_as_owner_of(&folder.join(STATE))?;
    let _lock = secrets::lock(&folder)?;
    let mut state = State::load(&folder)?.context("the server's folder was removed")?;
    if !args.revoke {
        let revoke =
            |role: &str| format!("first run `plimsoll invite {role} {} --revoke`", args.name);
        holder.check_name(|other| state.knows(other), revoke)?;
    }
    let is_known = match args.revoke {
        true => state.revoke(&holder),
        false => state.admit(&holder).map(|()| true)?,
    };
    // Also if nothing changed, so that running this again completes a run that was cut short.
    state.save(&folder)?;
    put_into_effect(&state, &folder, holder.person().is_some() && !args.revoke).await?;
    let who = holder.title();
    ensure!(is_known, "{} has no login for {who}", folder.display());
    match args.revoke {
        true => show::remark(format!("the login of {who} is revoked")),
        false => show::line(state.token(&holder).encode())?,
    }
    if args.revoke && holder.person().is_some() {
        show::remark("their jobs stay until an admin cancels them: see `plimsoll jobs`");
    }
    if !args.revoke && io::stdout().is_terminal() {
        let command = holder.person().map_or("agent --join", |_| "login");
        show::remark(format!(
            "keep it secret; {who} runs `plimsoll {command} TOKEN`"
        ));
    }
    Ok(())
}

async fn find(given: Option<PathBuf>) -> Result<PathBuf> {
    let usual = || usual_folder().into_iter().chain([UNITS_FOLDER.into()]);
    let folders = given.map_or_else(|| usual().collect(), |given| vec![given]);
    let began = Instant::now();
    while began.elapsed() < FIRST_START {
        for folder in &folders {
            let (found, shown) = (folder.join(STATE).try_exists(), folder.display());
            let advice =
                || format!("cannot look in {shown}: run this as the server's user, or root");
            if found.with_context(advice)? {
                return Ok(folder.clone());
            }
        }
        sleep(POLL).await;
    }
    bail!(
        "no server has its data in {}: run this where `plimsoll server` runs, with its --data-dir",
        folders[0].display()
    )
}

/// Files that root wrote would be closed to a server that runs as another user.
fn act_as_owner_of(file: &Path) -> Result<()> {
    let file = fs::metadata(file)?;
    if geteuid().is_root() && file.uid() != 0 {
        // This is the only thread so far, and later ones inherit from it.
        thread::set_thread_groups(&[])
            .and_then(|()| thread::set_thread_gid(Gid::from_raw(file.gid())))
            .and_then(|()| thread::set_thread_uid(Uid::from_raw(file.uid())))
            .context("cannot become the server's user")?;
    }
    Ok(())
}

async fn put_into_effect(state: &State, folder: &Path, has_new_account: bool) -> Result<()> {
    let began = Instant::now();
    while state::claim(folder)?.is_none() {
        match state.reload_nats(has_new_account).await {
            Err(_) if began.elapsed() < RESTART => sleep(10 * POLL).await,
            outcome => {
                let advice = "this is saved, but the server has not taken it up: run this again";
                return outcome.context(advice);
            }
        }
    }
    show::remark("the server is not running: this takes effect when it starts");
    Ok(())
}
