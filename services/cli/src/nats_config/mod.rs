//! `nats-config`: writes a NATS configuration with a login for clients, services and each node.

mod accounts;

use std::{
    fs::{self, DirBuilder, File},
    io::{Read, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use plimsoll_bus::{Role, Settings};
use plimsoll_protocol::NodeName;

/// Of randomness in a password.
const PASSWORD_BYTES: usize = 24;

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
pub(crate) struct Args {
    /// Folder to write to. Logins that are already there are kept
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Nodes to add, separated by commas
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    nodes: Vec<NodeName>,
    /// Nodes whose logins to revoke
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    revoke: Vec<NodeName>,
}

struct Login {
    role: Role,
    password: String,
}

/// The name of a role's NATS user, and of its file.
fn user(role: &Role) -> String {
    match role {
        Role::Client => "client".into(),
        Role::Service => "service".into(),
        Role::Node(node) => format!("node-{node}"),
    }
}

/// The node that a user is for.
pub(crate) fn node_of_user(user: &str) -> Option<NodeName> {
    user.strip_prefix("node-")?.parse().ok()
}

pub(crate) fn run(connect: &Settings, args: Args) -> Result<()> {
    let folder = &args.folder;
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.with_context(|| format!("cannot create {}", folder.display()))?;
    let file = |role: &Role| folder.join(user(role) + ".env");

    let mut nodes = nodes_in(folder)?;
    if let Some(unknown) = args.revoke.iter().find(|node| !nodes.contains(node)) {
        bail!("{} has no login for the node {unknown}", folder.display());
    }
    nodes.extend(args.nodes);
    nodes.retain(|node| !args.revoke.contains(node));
    nodes.sort();
    nodes.dedup();

    let roles = [Role::Client, Role::Service].into_iter();
    let roles = roles.chain(nodes.into_iter().map(Role::Node));
    let logins = roles.map(|role| login(connect, &file(&role), role));
    let logins = logins.collect::<Result<Vec<_>>>()?;
    let accounts = accounts::render(&connect.namespace, &logins);
    write(&folder.join("accounts.conf"), &accounts)?;
    let server_conf = folder.join("nats.conf");
    if !server_conf.exists() {
        write(&server_conf, SERVER_CONF)?;
    }
    for node in args.revoke {
        let path = file(&Role::Node(node));
        if path.exists() {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
    }
    eprintln!(
        "Start `nats-server --config {}`, or reload it if it runs. Give each machine only its own \
         .env file.",
        server_conf.display()
    );
    Ok(())
}

fn nodes_in(folder: &Path) -> Result<Vec<NodeName>> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let node =
        |entry: fs::DirEntry| node_of_user(entry.file_name().to_str()?.strip_suffix(".env")?);
    Ok(entries.flatten().filter_map(node).collect())
}

/// Reads a role's file, or writes it with a new password.
fn login(connect: &Settings, path: &Path, role: Role) -> Result<Login> {
    let namespace = &connect.namespace;
    if !path.exists() {
        let (address, user, password) = (connect.address(), user(&role), new_password()?);
        if address.is_empty() {
            bail!("--server takes URLs such as tls://host:4222, separated by commas");
        }
        let text = format!(
            "NATS_URL={address}\nNATS_USER={user}\nNATS_PASSWORD={password}\n\
             PLIMSOLL_NAMESPACE={namespace}\n"
        );
        write(path, &text)?;
    }
    let shown = path.display();
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {shown}"))?;
    let value = |name| text.lines().find_map(|line| line.strip_prefix(name));
    if let Some(other) = value("PLIMSOLL_NAMESPACE=").filter(|n| *n != namespace.to_string()) {
        bail!("{shown} is for the namespace {other:?}: give --namespace, or another folder");
    }
    // Only these characters mean the same to a shell, to systemd and to NATS.
    let is_plain =
        |text: &&str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric());
    let Some(password) = value("NATS_PASSWORD=").filter(is_plain) else {
        bail!("{shown} has no NATS_PASSWORD of letters and digits: delete it to get a new one");
    };
    let password = password.into();
    Ok(Login { role, password })
}

fn new_password() -> Result<String> {
    let mut bytes = [0; PASSWORD_BYTES];
    let read = File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut bytes));
    read.context("cannot read /dev/urandom")?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Whole or not at all, and readable by its owner alone.
fn write(path: &Path, text: &str) -> Result<()> {
    let write = || -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().context("no folder")?)?;
        file.write_all(text.as_bytes())?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
