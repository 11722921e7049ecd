//! One connection to NATS, set up so that an outage is noticed soon and blocks nobody.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use async_nats::{Client, ConnectErrorKind, connection::State};
use plimsoll_protocol::{Namespace, NodeName};
use tracing::warn;

use super::{Error, Settings, Troubles, notices::Notices, stranded::Silence, token::REFUSALS};

/// Before this, compare-and-set is unsafe with replicas, and a server could delete a stream.
pub const OLDEST_SERVER: (i64, i64, i64) = (2, 10, 23);

/// For one server, handshake included. A server that hangs delays the next by this much.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection that lets three of these pass unanswered is given up.
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// Short enough that a node is back before the monitor misses it.
const LONGEST_RETRY: Duration = Duration::from_millis(500);
/// Messages on their way to the socket: room for a few to each of a thousand nodes at once.
const OUTBOX: usize = 8192;
/// NATS's default `max_payload`, which Plimsoll's sizes are chosen for.
const USUAL_PAYLOAD: usize = 1 << 20;
/// Below this, an ordinary result or a list of a few nodes would not fit one message.
pub const LEAST_PAYLOAD: usize = 64_000;
/// A service's request that has been failing for this long is a trouble.
const SERVICE_PATIENCE: Duration = Duration::from_secs(3);
/// A command gives up by itself before this, unless it is one that waits.
const CLIENT_PATIENCE: Duration = Duration::from_secs(12);

/// Who is connecting. Each role has its own inboxes, so that NATS can keep replies private.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    Client,
    Service,
    Node(NodeName),
}

impl Role {
    pub fn inbox_prefix(&self, namespace: &Namespace) -> String {
        match self {
            Self::Client => "_INBOX".into(),
            Self::Service => format!("_INBOX_{namespace}.service"),
            Self::Node(node) => format!("_INBOX_{namespace}.node.{node}"),
        }
    }
}

/// A connection that comes back by itself for as long as it is kept. Clones share it.
#[derive(Clone)]
pub struct Connection(pub(super) Arc<Shared>);

pub(super) struct Shared {
    client: Client,
    settings: Settings,
    /// What stands for `$JS.API`, if JetStream is in another domain or account.
    api_prefix: Option<String>,
    notices: Arc<Notices>,
    address: String,
    name: String,
    silence: Silence,
}

impl Connection {
    /// Tries each server once. For commands, whose user is waiting.
    pub async fn connect(settings: &Settings, role: Role) -> Result<Self, Error> {
        let patience = match role {
            Role::Client => CLIENT_PATIENCE,
            _ => SERVICE_PATIENCE,
        };
        Self::open(settings, role, Troubles::new(patience)).await
    }

    /// A second connection for bulk data, which shares this one's troubles. Where NATS allows no
    /// more connections, it is this one.
    pub async fn second(&self) -> Result<Self, Error> {
        let Notices { role, troubles, .. } = self.notices();
        match Self::open(&self.0.settings, role.clone(), troubles.clone()).await {
            Err(Error::Unreachable { cause, .. }) if cause.contains("connections exceeded") => {
                warn!("files and output share one connection with all else: {cause}");
                Ok(self.clone())
            }
            settled => settled,
        }
    }

    async fn open(settings: &Settings, role: Role, troubles: Troubles) -> Result<Self, Error> {
        let mut tries = 1;
        loop {
            match Self::open_once(settings, role.clone(), troubles.clone()).await {
                Err(error) if tries < REFUSALS && may_be_a_reload(&error, settings) => tries += 1,
                settled => return settled,
            }
            tokio::time::sleep(retry_delay(tries)).await;
        }
    }

    async fn open_once(settings: &Settings, role: Role, troubles: Troubles) -> Result<Self, Error> {
        let (servers, options) = settings.options()?;
        let api_prefix = settings.api_prefix()?;
        let address = settings.address();
        let host = rustix::system::uname();
        let host = host.nodename().to_string_lossy();
        let name = format!("{host}-{}", std::process::id());
        let inbox_prefix = match (&role, &settings.inbox_prefix) {
            // The depot answers a node nowhere else.
            (Role::Node(_), _) | (_, None) => role.inbox_prefix(&settings.namespace),
            (_, Some(prefix)) => prefix.clone(),
        };
        let notices = Arc::new(Notices {
            role,
            troubles,
            connection: Default::default(),
            is_leaving: Default::default(),
            denial: Default::default(),
            joined: settings.joined.clone(),
        });
        let listener = notices.clone();
        let connected = options
            .name(format!("plimsoll {name}"))
            .custom_inbox_prefix(inbox_prefix)
            .connection_timeout(CONNECT_TIMEOUT)
            .ping_interval(PING_INTERVAL)
            .client_capacity(OUTBOX)
            .reconnect_delay_callback(retry_delay)
            .event_callback(move |event| {
                listener.on(event);
                async {}
            })
            .connect(servers)
            .await;
        let client = match (connected, address.split_once(',')) {
            // Only the last failure is reported, and a token's last address is a mere fallback.
            (Err(error), Some((first, _)))
                if error.kind() == ConnectErrorKind::Dns && settings.joined.is_some() =>
            {
                let mut settings = settings.clone();
                settings.server = Some(first.into());
                let (role, troubles) = (notices.role.clone(), notices.troubles.clone());
                return Box::pin(Self::open_once(&settings, role, troubles)).await;
            }
            (connected, _) => connected.map_err(|error| explain(&error, settings))?,
        };
        let (major, minor, patch) = OLDEST_SERVER;
        if !client.is_server_compatible(major, minor, patch) {
            let version = client.server_info().version;
            return Err(Error::OldServer { address, version });
        }
        let shared = Arc::new(Shared {
            client,
            settings: settings.clone(),
            api_prefix,
            notices,
            address,
            name,
            silence: Silence::default(),
        });
        let _ = shared.notices.connection.set(Arc::downgrade(&shared));
        Ok(Self(shared))
    }

    /// Waits for NATS for as long as it takes. What waiting cannot mend, such as a wrong password,
    /// fails at once.
    pub async fn connect_patiently(settings: &Settings, role: Role) -> Result<Self, Error> {
        let (mut tries, mut logged) = (0, String::new());
        loop {
            match Self::connect(settings, role.clone()).await {
                Err(Error::Unreachable { address, cause, .. }) => {
                    if cause != logged {
                        warn!("waiting for NATS at {address}: {cause}");
                        logged = cause;
                    }
                }
                settled => return settled,
            }
            tries += 1;
            tokio::time::sleep(retry_delay(tries + 1)).await;
        }
    }

    pub fn client(&self) -> &Client {
        &self.0.client
    }

    pub fn troubles(&self) -> &Troubles {
        &self.0.notices.troubles
    }

    /// The subject of a call to JetStream's API, such as `STREAM.INFO.<name>`.
    pub fn api_subject(&self, call: &str) -> String {
        let prefix = self.0.api_prefix.as_deref().unwrap_or("$JS.API");
        format!("{prefix}.{call}")
    }

    /// Where to publish a message that is to be stored under a subject. A bucket's subjects do not
    /// cross a leaf node, other than behind the domain's prefix.
    pub fn route(&self, subject: String) -> String {
        match self.has_remote_jetstream() && subject.starts_with("$KV.") {
            true => self.api_subject(&subject),
            false => subject,
        }
    }

    /// Whether JetStream is reached through a domain or a prefix.
    pub fn has_remote_jetstream(&self) -> bool {
        self.0.api_prefix.is_some()
    }

    /// Whether it is certain that no server will answer for JetStream. One of a cluster may leave
    /// it to its peers.
    pub fn lacks_jetstream(&self) -> bool {
        let server = self.client().server_info();
        !server.jetstream && server.cluster.is_none() && !self.has_remote_jetstream()
    }

    /// Halves a size that suits NATS's default `max_payload`, until it suits this server's.
    pub fn fit(&self, bytes: usize) -> usize {
        let payload = self.client().max_payload().max(LEAST_PAYLOAD / 2);
        bytes / USUAL_PAYLOAD.div_ceil(payload).next_power_of_two()
    }

    pub(super) fn notices(&self) -> &Notices {
        &self.0.notices
    }

    pub fn namespace(&self) -> &Namespace {
        &self.0.settings.namespace
    }

    /// The servers, without credentials.
    pub fn address(&self) -> &str {
        &self.0.address
    }

    /// This process, as `<host>-<pid>`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(super) fn silence(&self) -> &Silence {
        &self.0.silence
    }

    pub fn is_connected(&self) -> bool {
        self.0.client.connection_state() == State::Connected
            && !self.0.notices.is_leaving.load(Ordering::Relaxed)
    }

    /// Rises with each reconnect. Messages may have been missed whenever it does.
    pub fn connects(&self) -> u64 {
        self.0.client.statistics().connects.load(Ordering::Relaxed)
    }
}

/// The first try is immediate. Jitter keeps a thousand nodes from reconnecting at once.
fn retry_delay(tries: usize) -> Duration {
    let longest = Duration::from_millis(50) * tries.saturating_sub(1).min(100) as u32;
    longest
        .min(LONGEST_RETRY)
        .mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// When NATS takes up an invitation, it refuses and drops everyone who is just logging in.
fn may_be_a_reload(error: &Error, settings: &Settings) -> bool {
    const DROPPED: [&str; 2] = ["broken pipe", "reset by peer"];
    match error {
        Error::Unreachable { cause, .. } if settings.joined.is_some() => {
            (DROPPED.iter()).any(|words| cause.to_lowercase().contains(words))
        }
        _ => matches!(error, Error::Revoked { .. }),
    }
}

fn explain(error: &async_nats::ConnectError, settings: &Settings) -> Error {
    let source = std::error::Error::source(error);
    let mut cause = source.map_or_else(|| error.to_string(), ToString::to_string);
    let (address, has_token) = (settings.address(), settings.joined.is_some());
    let [if_unreachable, if_untrusted] = match has_token {
        true => [
            "Check that `plimsoll server` runs there. If `plimsoll login` remembered this token, \
             `plimsoll login --forget` drops it",
            "Check this machine's clock, and that the token is this server's",
        ],
        false => [
            "Start one with `plimsoll dev`, or name yours with --server or NATS_URL",
            "Check --tlsca, --tlscert and --tlskey",
        ],
    };
    match error.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            match has_token {
                true => Error::Revoked { address },
                false => Error::Refused { address },
            }
        }
        ConnectErrorKind::ServerParse | ConnectErrorKind::Configuration => Error::Settings(cause),
        // A refused certificate, ours or the server's, comes as an error of the socket.
        kind if kind == ConnectErrorKind::Tls || cause.to_lowercase().contains("certificate") => {
            Error::Tls {
                address,
                cause,
                advice: if_untrusted,
            }
        }
        kind => {
            // Such a server accepts the connection, and then says nothing.
            if !has_token && (kind == ConnectErrorKind::TimedOut || cause.contains("got nothing")) {
                cause += " (if its TLS has `handshake_first`, give --tlsfirst)";
            }
            Error::Unreachable {
                address,
                cause,
                advice: if_unreachable,
            }
        }
    }
}
