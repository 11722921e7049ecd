//! The queries about deployed services and keys.

use async_nats::Message;
use bytes::Bytes;
use plimsoll_protocol::api::ApiError;
use plimsoll_wire::{
    Login,
    registry::{Change, Deploy, FileRequest, List, ServicesFile},
};

use super::{Api, encode, parse};

impl Api {
    pub(super) async fn ask_registry(
        &self,
        query: &str,
        message: &Message,
        login: Option<&Login>,
    ) -> Result<Bytes, ApiError> {
        let (registry, in_office) = (&self.registry, async { self.check_office().await.is_ok() });
        Ok(match query {
            "gateway.watch" => encode(&registry.watch(parse(message)?).await?),
            "services.list" => {
                let is_user = login.is_some_and(|login| login.confined_to().is_some());
                let items = registry.services(is_user).await?;
                encode(&List { items })
            }
            "keys.list" => {
                let items = registry.keys().await?;
                encode(&List { items })
            }
            "services.file" => {
                let FileRequest { bundle } = parse(message)?;
                let text = registry.file(&bundle).await?;
                encode(&ServicesFile { text })
            }
            "services.deploy" => {
                let mut change: Change<Deploy> = parse(message)?;
                if let Some(login) = login {
                    change.what.by = login.name().clone();
                }
                encode(&registry.deploy(change, in_office).await?)
            }
            "services.switch" => encode(&registry.switch(parse(message)?, in_office).await?),
            "services.forget" => encode(&registry.forget(parse(message)?, in_office).await?),
            "keys.change" => encode(&registry.change_keys(parse(message)?, in_office).await?),
            _ => return Err(super::no_such_query(query)),
        })
    }
}
