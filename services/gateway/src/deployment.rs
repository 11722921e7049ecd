//! A folder's services, as `plimsoll deploy` needs to know them.

use plimsoll_protocol::JobSpec;

use crate::{Error, logic};

pub struct Deployment {
    /// The folder's `services.toml`.
    pub text: String,
    pub services: Vec<Offered>,
}

pub struct Offered {
    pub name: String,
    /// Its own `version`.
    pub label: Option<String>,
    /// What all its jobs share.
    pub job: JobSpec,
    pub keep_warm: u32,
}

impl Deployment {
    /// Reads a `services.toml`, given its folder's object in the file store.
    pub fn read(bytes: &[u8], bundle: &str) -> Result<Self, Error> {
        let catalog = logic::parse_in(bytes, Some(bundle));
        let catalog = catalog.map_err(|mistake| Error(mistake.to_string()))?;
        let services = catalog.into_iter().map(|(name, service)| Offered {
            name,
            label: service.label.clone(),
            job: service.base.clone(),
            keep_warm: service.keep_warm,
        });
        Ok(Self {
            text: encoding_rs::UTF_8.decode(bytes).0.into_owned(),
            services: services.collect(),
        })
    }
}
