//! `nats-config`: writes a NATS configuration with a login for clients, services, each node and
//! each person.

pub(crate) mod accounts;
mod holder;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::UTF_8;
use plimsoll_bus::Settings;
use plimsoll_protocol::{Namespace, NodeName, OwnerName};
use plimsoll_wire::Login;
use serde::{Deserialize, Serialize};

pub(crate) use self::holder::Holder;
use crate::{secrets, show};

const ACCOUNTS_CONF: &str = "accounts.conf";
const SERVER_CONF: &str = r#"# Yours to edit: `plimsoll nats-config` writes this file only if it is missing.

# Passwords cross the network in the clear, so set up TLS before listening on more than loopback.
listen: "127.0.0.1:4222"
# tls {
#   cert_file: "/etc/nats/server.pem"
#   key_file: "/etc/nats/server-key.pem"
# }

jetstream {
  store_dir: "/var/lib/nats"
}

include "accounts.conf"
"#;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
New logins get the --server and --tlsca that were last given for this folder.

Example:
  plimsoll nats-config /etc/nats/plimsoll --server tls://head:4222 --nodes n1,n2 --users ann,bob")]
pub(crate) struct Args {
    /// Folder to write to. Logins that are already there are kept
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Nodes to add, separated by commas
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    nodes: Vec<NodeName>,
    /// Users to add, who may change only their own jobs and files
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    users: Vec<OwnerName>,
    /// Admins to add, who may change anyone's, drain nodes and set limits
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    admins: Vec<OwnerName>,
    /// Nodes whose logins to revoke
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    revoke: Vec<NodeName>,
    /// Users whose logins to revoke
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    revoke_users: Vec<OwnerName>,
    /// Admins whose logins to revoke
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    revoke_admins: Vec<OwnerName>,
}

pub(crate) fn run(connect: &Settings, args: Args) -> Result<()> {
    let folder = &args.folder;
    secrets::create_folder(folder)?;
    let _lock = secrets::lock(folder)?;
    let file = |holder: &Holder| folder.join(format!("{holder}.env"));

    let mut wanted = holders_in(folder)?;
    let revoked = holders(args.revoke, args.revoke_users, args.revoke_admins);
    if let Some(unknown) = revoked.difference(&wanted).next() {
        bail!("{} has no login for {}", folder.display(), unknown.title());
    }
    wanted.extend(holders(args.nodes, args.users, args.admins));
    wanted.extend([Holder::Client, Holder::Service]);
    let kept = &wanted - &revoked;
    for holder in &kept {
        let revoke = |role: &str| format!("give it in --revoke-{role}s");
        holder.check_name(|other| kept.contains(other), revoke)?;
    }
    let dropped = &holders_of(&folder.join(ACCOUNTS_CONF)) - &wanted;

    let server = Server::settle(folder, connect)?;
    let mut passwords = BTreeMap::new();
    for holder in &kept {
        let path = file(holder);
        if !path.exists() {
            secrets::write(&path, &server.new_login(holder, &connect.namespace)?)?;
        }
        passwords.insert(holder.clone(), password_in(&path, &connect.namespace)?);
    }
    let accounts = accounts::describe(&connect.namespace, &passwords);
    let accounts =
        format!("# `plimsoll nats-config` rewrites this file.\naccounts: {accounts:#}\n");
    secrets::write(&folder.join(ACCOUNTS_CONF), &accounts)?;
    secrets::write(&folder.join(Server::FILE), &serde_json::to_string(&server)?)?;
    let server_conf = folder.join("nats.conf");
    if !server_conf.exists() {
        secrets::write(&server_conf, SERVER_CONF)?;
    }
    for path in revoked.iter().map(file) {
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    for holder in dropped {
        show::remark(format!(
            "the login of {} is revoked, since {holder}.env is gone: to keep it, put the file back \
             and run this again",
            holder.title()
        ));
    }
    eprintln!(
        "Start `nats-server --config {}`, or reload it if it runs: twice, for a new person's \
         login to work. Give each machine and each person a copy of only their own .env file.",
        server_conf.display()
    );
    Ok(())
}

fn holders(
    nodes: Vec<NodeName>,
    users: Vec<OwnerName>,
    admins: Vec<OwnerName>,
) -> BTreeSet<Holder> {
    let users = users.into_iter().map(Login::User);
    let people = users.chain(admins.into_iter().map(Login::Admin));
    let nodes = nodes.into_iter().map(Holder::Node);
    nodes.chain(people.map(Holder::Person)).collect()
}

fn holders_in(folder: &Path) -> Result<BTreeSet<Holder>> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let holder =
        |entry: fs::DirEntry| Holder::of_user(entry.file_name().to_str()?.strip_suffix(".env")?);
    Ok(entries.flatten().filter_map(holder).collect())
}

/// The logins that the last run wrote.
fn holders_of(accounts: &Path) -> BTreeSet<Holder> {
    let text = read(accounts).unwrap_or_default();
    let users = text.split(r#""user": ""#).skip(1);
    let holders = users.filter_map(|rest| Holder::of_user(rest.split_once('"')?.0));
    holders.collect()
}

/// How new logins reach NATS. It is kept from one run to the next.
#[derive(Serialize, Deserialize)]
struct Server {
    v: u32,
    url: String,
    /// The authority's file, as the logins' machines will have it.
    ca: Option<String>,
}

impl Server {
    const FILE: &str = "address.json";

    /// The flags, and for those that were left out, what was last given.
    fn settle(folder: &Path, flags: &Settings) -> Result<Self> {
        let path = folder.join(Self::FILE);
        let mut server: Self = match fs::read(&path) {
            Ok(json) => serde_json::from_str(&UTF_8.decode(&json).0).map_err(io::Error::from),
            // An earlier release left only the logins.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                let client = read(&folder.join("client.env")).unwrap_or_default();
                Ok(Self {
                    v: 1,
                    url: value(&client, "NATS_URL").map_or_else(|| flags.address(), Into::into),
                    ca: value(&client, "NATS_CA").map(Into::into),
                })
            }
            Err(cause) => Err(cause),
        }
        .with_context(|| format!("cannot read {}", path.display()))?;
        if flags.server.is_some() {
            server.url = flags.address();
        }
        ensure!(
            !server.url.is_empty(),
            "--server takes URLs such as tls://host:4222, separated by commas"
        );
        if let Some(ca) = &flags.tlsca {
            let ca = std::path::absolute(ca)?;
            let is_plain = |c: char| c.is_alphanumeric() || "/._-+@".contains(c);
            // Quotes mean the same to a shell and to systemd, but escapes do not.
            server.ca = Some(match ca.to_str() {
                Some(ca) if ca.chars().all(is_plain) => ca.into(),
                Some(ca) if !ca.contains(['\'', '\\', '\n', '\r']) => format!("'{ca}'"),
                _ => bail!("--tlsca takes a path without quotes, backslashes or line breaks"),
            });
        }
        Ok(server)
    }

    /// The text of a login's file, with a new password.
    fn new_login(&self, holder: &Holder, namespace: &Namespace) -> Result<String> {
        let (url, password) = (&self.url, secrets::new_password()?);
        let ca = self.ca.as_ref().map(|ca| format!("NATS_CA={ca}\n"));
        Ok(format!(
            "NATS_URL={url}\nNATS_USER={holder}\nNATS_PASSWORD={password}\n\
             PLIMSOLL_NAMESPACE={namespace}\n{}",
            ca.unwrap_or_default()
        ))
    }
}

fn read(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(UTF_8.decode(&bytes).0.into())
}

fn value<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    (text.lines()).find_map(|line| line.trim().strip_prefix(name)?.strip_prefix('='))
}

fn password_in(path: &Path, namespace: &Namespace) -> Result<String> {
    let (text, shown) = (read(path)?, path.display());
    let given = value(&text, "PLIMSOLL_NAMESPACE");
    if let Some(other) = given.filter(|given| *given != namespace.to_string()) {
        bail!("{shown} is for the namespace {other:?}: give --namespace, or another folder");
    }
    // Only these characters mean the same to a shell, to systemd and to NATS.
    let is_plain =
        |text: &&str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric());
    let Some(password) = value(&text, "NATS_PASSWORD").filter(is_plain) else {
        bail!("{shown} has no NATS_PASSWORD of letters and digits: delete it to get a new one");
    };
    Ok(password.into())
}
