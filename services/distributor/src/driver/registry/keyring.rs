//! The keys that callers of the gateways may use.

use plimsoll_protocol::{OwnerName, Timestamp};
use plimsoll_wire::registry::Key;
use serde::{Deserialize, Serialize};

use super::Failure;

/// They all fit one record, whatever their owners' names.
const MAX_KEYS: usize = 2500;

/// The oldest first.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Keyring(Vec<Key>);

impl Keyring {
    pub(super) fn list(&self) -> Vec<Key> {
        self.0.clone()
    }

    pub(super) fn add(
        &mut self,
        owner: OwnerName,
        hash: String,
        created: Timestamp,
    ) -> Result<(), Failure> {
        let why = if hash.len() != 64 || !hash.bytes().all(|b| b.is_ascii_hexdigit()) {
            "`hash` must be a SHA-256 in hex".into()
        } else if self.0.iter().any(|key| key.hash == hash) {
            "that key exists already".into()
        } else if self.0.len() >= MAX_KEYS {
            format!("there are {MAX_KEYS} keys: revoke one first")
        } else {
            self.0.push(Key {
                hash,
                owner,
                created,
            });
            return Ok(());
        };
        Err(Failure::Refused(why))
    }

    /// One of an owner's keys, or all.
    pub(super) fn revoke(&mut self, owner: &OwnerName, id: Option<&str>) -> Result<(), Failure> {
        let before = self.0.len();
        (self.0).retain(|key| key.owner != *owner || id.is_some_and(|id| id != key.id()));
        if self.0.len() < before {
            return Ok(());
        }
        let which = id.map(|id| format!(" with the id {id:?}"));
        Err(Failure::NotFound(format!(
            "{owner} has no key{}: see `plimsoll keys list`",
            which.unwrap_or_default()
        )))
    }
}
