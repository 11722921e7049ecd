//! The commands that change what the gateways serve, and to whom.

pub(crate) mod deploy;
pub(crate) mod keys;
pub(crate) mod list;
mod trial;

use anyhow::Context;
use plimsoll_client::Client;
use plimsoll_gateway::Offered;
use plimsoll_wire::registry::{CONFIRM_WITHIN, Change, Changed, Deployed};
use serde::Serialize;

use crate::{secrets, show};

/// Returns once the gateways have the change.
async fn change(client: &Client, query: &str, what: impl Serialize) -> anyhow::Result<()> {
    let id = secrets::new_password()?;
    let request = Change { id, what };
    let Changed { unconfirmed } = client.ask(query, &request, CONFIRM_WITHIN).await?;
    if unconfirmed > 0 {
        show::remark(format_args!(
            "the change is stored, but {} did not confirm it: one that has stopped gets it at its \
             next start",
            show::count(unconfirmed as u64, "gateway")
        ));
    }
    Ok(())
}

async fn deployed(client: &Client) -> anyhow::Result<Vec<Deployed>> {
    Ok(client.ask_list("services.list").await?)
}

async fn try_out(client: &Client, service: &Offered) -> anyhow::Result<()> {
    let name = &service.name;
    show::remark(format_args!("trying {name} on a node"));
    let tried = trial::try_out(client, &service.job, service.keep_warm).await;
    tried.with_context(|| format!("nothing is changed, since {name} cannot start"))
}
