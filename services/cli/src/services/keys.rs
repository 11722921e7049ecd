//! `plimsoll keys`: the bearer tokens of the gateways' callers.

use plimsoll_bus::Settings;
use plimsoll_client::Client;
use plimsoll_protocol::OwnerName;
use plimsoll_wire::registry::{KEY_PREFIX, Key, KeyChange, hash_key, id_of};
use serde_json::json;

use super::change;
use crate::{connect, secrets, show};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
A caller with a key sees only its owner's jobs, and has that owner's share and limits.

Examples:
  key=$(plimsoll keys add acme)
  curl -H \"Authorization: Bearer $key\" localhost:8480/processes
  plimsoll keys revoke acme")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Make a key, and print it this once
    Add { owner: OwnerName },
    /// List the keys by their ids
    List {
        /// Only this owner's
        owner: Option<OwnerName>,
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Revoke all of an owner's keys
    Revoke {
        owner: OwnerName,
        /// Only the key that has this id in `keys list`
        #[arg(long)]
        id: Option<String>,
    },
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<()> {
    let client = connect::client(connect).await?;
    match args.action {
        Action::Add { owner } => {
            let key = format!("{KEY_PREFIX}{}", secrets::new_password()?);
            let hash = hash_key(&key);
            change(&client, "keys.change", KeyChange::Add { owner, hash }).await?;
            Ok(show::line(key)?)
        }
        Action::List { owner, json } => list(&client, owner, json).await,
        Action::Revoke { owner, id } => {
            // A whole key may have been pasted for its id, and must not leave this machine.
            let key = id.map(|id| match id.starts_with(KEY_PREFIX) {
                true => id_of(&hash_key(&id)).to_owned(),
                false => id,
            });
            let done = match &key {
                Some(id) => format!("revoked the key {id} of {owner}"),
                None => format!("revoked every key of {owner}"),
            };
            change(&client, "keys.change", KeyChange::Revoke { owner, key }).await?;
            Ok(show::line(done)?)
        }
    }
}

async fn list(client: &Client, owner: Option<OwnerName>, json: bool) -> anyhow::Result<()> {
    let mut keys: Vec<Key> = client.ask_list("keys.list").await?;
    keys.retain(|key| owner.as_ref().is_none_or(|owner| key.owner == *owner));
    keys.sort_by(|a, b| a.owner.cmp(&b.owner));
    if json {
        let row = |key: &Key| json!({"id": key.id(), "owner": key.owner, "created": key.created});
        let keys = Vec::from_iter(keys.iter().map(row));
        return Ok(show::json(&json!({"keys": keys}))?);
    }
    if keys.is_empty() {
        let whose = owner.map_or("there are".into(), |owner| format!("{owner} has"));
        show::remark(format_args!("{whose} no keys: see `plimsoll keys add`"));
        return Ok(());
    }
    let row = |key: &Key| {
        [
            key.owner.to_string(),
            key.id().into(),
            key.created.to_string(),
        ]
    };
    let table = show::table(["OWNER", "ID", "CREATED"], keys.iter().map(row));
    Ok(show::line(table)?)
}
