//! From the connection flags to a client.

use plimsoll_bus::Settings;
use plimsoll_client::{Client, Error};

pub(crate) async fn client(flags: Settings) -> Result<Client, Error> {
    Client::connect(flags.into()).await
}
