//! What gateways need and do not keep: deployed services, keys, and callbacks that are owed.
//!
//! The distributor stores them. Each type's comment names its query on `<namespace>.api`. A user's
//! login may ask only `services.list`.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_protocol::{JobId, OwnerName, Timestamp};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// The longest that `gateway.watch` and `callbacks.take` wait before they answer.
pub const LONG_POLL: Duration = Duration::from_secs(2);
/// The longest that a [`Change`] waits for the gateways before it is answered.
pub const CONFIRM_WITHIN: Duration = Duration::from_secs(5);
/// Of a deployed `services.toml`. Its request must also fit one NATS message.
pub const MAX_FILE_BYTES: usize = 256 << 10;
/// How every key begins, which tells it from any other bearer token.
pub const KEY_PREFIX: &str = "plk_";
/// The key in a job's `meta` under which a gateway describes the request.
pub const TICKET: &str = "gateway";

/// Whether a job with this `meta` is a gateway's request.
pub fn has_ticket(meta: Option<&serde_json::Value>) -> bool {
    meta.is_some_and(|meta| meta.get(TICKET).is_some())
}

/// The request of `gateway.watch`, whose reply is the current [`Revisions`]: at once if they differ
/// from `has`, and otherwise after a change or [`LONG_POLL`].
///
/// A change is confirmed to whoever made it once each gateway that watches has it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Watch {
    /// Random, and new at each start.
    pub gateway: String,
    /// What the gateway is serving by.
    pub has: Revisions,
}

/// Each changes with what it stands for. They can only be compared, and none is ever empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revisions {
    pub services: String,
    pub keys: String,
}

/// The reply of `services.list`, `keys.list` and `callbacks.take`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct List<T> {
    pub items: Vec<T>,
}

/// A service that has been deployed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Deployed {
    pub name: String,
    /// The number of the version that takes requests. `None` once the service is removed.
    pub live: Option<u32>,
    /// That of the one which was live, while the service is removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removed: Option<u32>,
    /// The highest number that any version has had.
    pub latest: u32,
    /// The latest ones, the oldest first.
    pub versions: Vec<Version>,
}

impl Deployed {
    pub fn live_version(&self) -> Option<&Version> {
        self.versions.iter().find(|v| Some(v.number) == self.live)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Version {
    /// Counted from 1 for each service.
    pub number: u32,
    /// The service's own `version`, if its file gives one.
    pub label: Option<String>,
    /// The version that was live when this one was deployed, and so the one to roll back to.
    pub follows: Option<u32>,
    pub deployed: Timestamp,
    pub by: OwnerName,
    /// The folder's object in the file store, which is named by its content.
    pub bundle: String,
}

/// The request of `services.file`, whose reply is a [`ServicesFile`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileRequest {
    pub bundle: String,
}

/// A deployed folder's `services.toml`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ServicesFile {
    pub text: String,
}

/// A bearer token for the gateway, as it is stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Key {
    /// By [`hash_key`].
    pub hash: String,
    pub owner: OwnerName,
    pub created: Timestamp,
}

impl Key {
    /// Names the key in lists and logs.
    pub fn id(&self) -> &str {
        id_of(&self.hash)
    }
}

/// [`Key::id`], from a key's hash.
pub fn id_of(hash: &str) -> &str {
    hash.get(..12).unwrap_or_default()
}

/// A key is long and random, so a fast hash without salt is enough.
pub fn hash_key(key: &str) -> String {
    let hash = digest(&SHA256, key.as_bytes());
    hash.as_ref().iter().map(|b| format!("{b:02x}")).collect()
}

/// A request that changes the services or the keys, and whose reply is [`Changed`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Change<T> {
    /// Random letters and digits. A request that is repeated with it changes nothing more.
    pub id: String,
    #[serde(flatten)]
    pub what: T,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Changed {
    /// The gateways that had watched lately, and did not say in time that they have the change.
    pub unconfirmed: usize,
}

/// The [`Change`] of `services.deploy`: a folder's services become live, all at once.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Deploy {
    /// An admin's login overrides it.
    pub by: OwnerName,
    pub bundle: String,
    /// Its `services.toml`.
    pub text: String,
    pub services: Vec<Offer>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Offer {
    pub name: String,
    pub label: Option<String>,
}

/// The [`Change`] of `services.switch`: a kept version becomes live, or none does.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Switch {
    pub name: String,
    pub live: Option<u32>,
}

/// The [`Change`] of `services.forget`, which drops a service's versions that are not live.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Forget {
    pub name: String,
}

/// The [`Change`] of `keys.change`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyChange {
    Add {
        owner: OwnerName,
        hash: String,
    },
    /// The one with this [`Key::id`], or else all of the owner's.
    Revoke {
        owner: OwnerName,
        key: Option<String>,
    },
}

/// The point in a job's life at which its subscriber is called.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    Running,
    Succeeded,
    /// Any other end, a rejection too.
    Failed,
}

/// The request of `callbacks.add`, whose reply is `{}`. It comes before the job is submitted, and
/// is dropped if no job follows. Adding one again changes nothing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Subscriber {
    pub job: JobId,
    /// Tells apart requests that race for one job's id. Letters and digits.
    pub request: String,
    pub owner: OwnerName,
    /// The start of the links in what is sent.
    pub base: String,
    /// Each with its site.
    pub targets: BTreeMap<Occasion, Target>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub site: String,
    pub url: String,
}

/// The request of `callbacks.take`, whose reply is a [`List`] of one site's [`Callback`]s:
/// at once if some are due, and otherwise when one is, or after [`LONG_POLL`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Take {
    pub site: String,
    pub limit: usize,
}

/// How long a gateway has to make a callback and to report, before another may take it.
pub const CALLBACK_LEASE: Duration = Duration::from_secs(20);

/// One try at a callback.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Callback {
    pub job: JobId,
    pub request: String,
    pub occasion: Occasion,
    pub base: String,
    pub target: Target,
}

/// The request of `callbacks.report`, whose reply is `{}`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tried {
    pub job: JobId,
    pub request: String,
    pub occasion: Occasion,
    /// Whether it is to be tried again, after a pause.
    pub again: bool,
}

/// The request of `job.dismiss`, whose reply is `{}`. It removes a finished job's outputs and log,
/// and stores the event `dismissed` for it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Dismiss {
    pub id: JobId,
}
