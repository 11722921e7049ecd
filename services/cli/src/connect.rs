//! From the connection flags to a client.

use std::env;

use plimsoll_bus::Settings;
use plimsoll_client::{Client, Error, Options};
use plimsoll_protocol::OwnerName;

use crate::nats_config::Holder;

pub(crate) async fn client(flags: Settings) -> Result<Client, Error> {
    let owner = owner(&flags);
    Client::connect(Options::from(flags).owner(owner)).await
}

/// Who is typing.
pub(crate) fn owner(flags: &Settings) -> OwnerName {
    match Holder::of(flags) {
        Some(Holder::Person(login)) => login.name().clone(),
        _ => OwnerName::from_user_name(&user_name()),
    }
}

/// An account that has no name, as in many containers, goes by its number.
fn user_name() -> String {
    let set = |variable| env::var_os(variable).filter(|name| !name.is_empty());
    let name = (set("USER").or_else(|| set("LOGNAME"))).or_else(uzers::get_current_username);
    name.map_or_else(
        || uzers::get_current_uid().to_string(),
        |name| name.to_string_lossy().into(),
    )
}
