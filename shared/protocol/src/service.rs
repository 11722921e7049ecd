//! What ties a job to a service of the gateway.

use serde::{Deserialize, Serialize};

/// Both are kept in memory while a job waits, and go to its node with each attempt.
const MAX_SECRETS: usize = 32;
const MAX_SECRET_NAME: usize = 128;

/// The service that a job is a request to. Only the `client` login and admins may name one.
///
/// A service's workers and bundle are its own, whoever owns the job.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "an object with a `name`")]
#[non_exhaustive]
pub struct ServiceRef {
    pub name: String,
    /// Files in the agent's `--secrets-dir`, which the job gets as variables. They need a `bundle`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
}

impl ServiceRef {
    /// The longest name.
    pub const MAX_NAME: usize = 40;

    pub fn new(name: String) -> Self {
        let secrets = Vec::new();
        Self { name, secrets }
    }

    pub(crate) fn check(&self, has_bundle: bool) -> Result<(), String> {
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let is_variable = |name: &str| {
            (1..=MAX_SECRET_NAME).contains(&name.len())
                && name.chars().all(is_word)
                && !name.starts_with(|c: char| c.is_ascii_digit())
        };
        let is_plain = self.name.chars().all(|c| is_word(c) || c == '-');
        if !is_plain || !(1..=Self::MAX_NAME).contains(&self.name.len()) {
            Err("`service.name` must be 1 to 40 letters, digits, `_` or `-`".into())
        } else if self.secrets.len() > MAX_SECRETS {
            Err(format!(
                "`service.secrets` names over {MAX_SECRETS} secrets"
            ))
        } else if let Some(name) = self.secrets.iter().find(|name| !is_variable(name)) {
            Err(format!(
                "`service.secrets` must be names of variables, with up to {MAX_SECRET_NAME} \
                 letters, digits or `_` and no digit first, but has {name:?}"
            ))
        } else if !self.secrets.is_empty() && !has_bundle {
            Err("`service.secrets` needs a `bundle`: only a deployed service gets secrets".into())
        } else {
            Ok(())
        }
    }
}
