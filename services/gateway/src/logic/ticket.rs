//! What a job carries in its id and `meta`, so that any gateway can answer for it.

use std::collections::BTreeMap;

use plimsoll_protocol::{JobId, OwnerName};
use plimsoll_wire::registry::TICKET;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    file::usual_media_type,
    kept::Kept,
    service::{Conduct, Output, Outputs, Service},
};

const VERSION: u32 = 1;
/// The protocol's limit.
const MAX_META_BYTES: usize = 1024;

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

/// An output's file, and its media type unless that is the usual one.
type Made = (Option<String>, Option<String>);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ticket {
    v: u32,
    pub response: Form,
    /// Those that the caller asked for. None stands for all, by value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outputs: BTreeMap<String, Mode>,
    /// The owner of the key that the request came with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<OwnerName>,
    /// Of a request with an `Idempotency-Key`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// Tells which of several requests made the job, and so whose files and subscriber count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// The number of the deployed version that ran it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<u32>,
    #[serde(flatten)]
    pub conduct: Conduct,
    /// That version's outputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    made: Option<BTreeMap<String, Made>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, Kept>,
}

impl Ticket {
    pub(crate) fn new(response: Form, outputs: BTreeMap<String, Mode>) -> Self {
        Self {
            v: VERSION,
            response,
            outputs,
            ..Self::default()
        }
    }

    /// Those of a service's outputs that the job was asked for.
    pub(crate) fn wanted<'a>(
        &self,
        outputs: &'a Outputs,
    ) -> impl Iterator<Item = (&'a str, &'a Output, Mode)> {
        let all = self.outputs.is_empty().then_some(Mode::Value);
        outputs.iter().filter_map(move |(name, output)| {
            let mode = self.outputs.get(name).copied().or(all)?;
            Some((name.as_str(), output, mode))
        })
    }

    /// Adds what a later version of the service could not tell, as far as `meta` has room: first
    /// the outputs, and then as much of each input as fits.
    pub(crate) fn complete(&mut self, service: &Service, inputs: BTreeMap<String, Kept>) -> Value {
        let is_made = |(name, output): &(&String, &Output)| {
            output.file.is_none() || self.outputs.is_empty() || self.outputs.contains_key(*name)
        };
        let made = service
            .outputs
            .iter()
            .filter(is_made)
            .map(|(name, output)| {
                let is_usual = output.media_type == usual_media_type(output.file.as_deref());
                let media_type = (!is_usual).then(|| output.media_type.clone());
                (name.clone(), (output.file.clone(), media_type))
            });
        self.made = Some(made.collect());
        let fits = |meta: &Value| meta.to_string().len() <= MAX_META_BYTES;
        for most in Kept::LENGTHS {
            let cut = inputs
                .iter()
                .map(|(name, kept)| (name.clone(), kept.cut(most)));
            self.inputs = cut.collect();
            if let Some(meta) = Some(self.meta()).filter(fits) {
                return meta;
            }
        }
        self.inputs.clear();
        if !fits(&self.meta()) {
            self.made = None;
        }
        self.meta()
    }

    /// The outputs of the version that ran the job. A ticket of the first release lacks them.
    pub(crate) fn made(&self) -> Option<Outputs> {
        let outputs = self
            .made
            .clone()?
            .into_iter()
            .map(|(name, (file, media_type))| {
                let output = Output {
                    media_type: media_type
                        .unwrap_or_else(|| usual_media_type(file.as_deref()).into()),
                    description: None,
                    file,
                };
                (name, output)
            });
        Some(outputs.collect())
    }

    pub(crate) fn meta(&self) -> Value {
        json!({TICKET: self})
    }

    /// `None` for a job that no gateway made.
    pub(crate) fn read(meta: Option<&Value>) -> Option<Self> {
        Self::deserialize(meta?.get(TICKET)?).ok()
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
