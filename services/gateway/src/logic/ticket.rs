//! What a job carries in its id and `meta`, so that any gateway can answer for it.

use std::collections::BTreeMap;

use plimsoll_protocol::JobId;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::service::{Output, Service};

const VERSION: u32 = 1;

/// How results are returned: as they are, or in one JSON document.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Form {
    #[default]
    Raw,
    Document,
}

/// Whether a response contains an output, or a link to it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    #[default]
    Value,
    Reference,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ticket {
    v: u32,
    pub response: Form,
    /// Those that the caller asked for. None stands for all, by value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outputs: BTreeMap<String, Mode>,
}

impl Ticket {
    pub(crate) fn new(response: Form, outputs: BTreeMap<String, Mode>) -> Self {
        Self {
            v: VERSION,
            response,
            outputs,
        }
    }

    /// The outputs that a job of this service was asked for.
    pub(crate) fn wanted<'a>(
        &self,
        service: &'a Service,
    ) -> impl Iterator<Item = (&'a str, &'a Output, Mode)> {
        let all = self.outputs.is_empty().then_some(Mode::Value);
        service.outputs.iter().filter_map(move |(name, output)| {
            let mode = self.outputs.get(name).copied().or(all)?;
            Some((name.as_str(), output, mode))
        })
    }

    pub(crate) fn meta(&self) -> Value {
        json!({"gateway": self})
    }

    /// `None` for a job that no gateway made.
    pub(crate) fn read(meta: Option<&Value>) -> Option<Self> {
        Self::deserialize(meta?.get("gateway")?).ok()
    }

    /// The id names the service, so that other jobs are told apart without asking anyone.
    pub(crate) fn id(service: &str, random: u128) -> JobId {
        let id = format!("{service}-{:020x}", random >> 48);
        id.parse().expect("a service's name is short and plain")
    }

    /// The service that an id names, if it is one that [`Ticket::id`] could have made.
    pub(crate) fn service(id: &JobId) -> Option<&str> {
        let (service, random) = id.as_str().rsplit_once('-')?;
        (random.len() == 20 && random.bytes().all(|b| b.is_ascii_hexdigit())).then_some(service)
    }
}
