//! One connection to NATS, set up so that an outage is noticed soon and blocks nobody.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use async_nats::{Client, ConnectErrorKind, Event, connection::State, jetstream};
use plimsoll_protocol::{Namespace, NodeName};
use tracing::{info, warn};

use super::{Error, Settings, stranded::Silence};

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
/// While waiting for NATS, one try in this many is logged.
const TRIES_PER_WARNING: usize = 60;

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
pub struct Connection(Arc<Shared>);

struct Shared {
    client: Client,
    jetstream: jetstream::Context,
    namespace: Namespace,
    address: String,
    name: String,
    silence: Silence,
}

impl Connection {
    /// Tries each server once. For commands, whose user is waiting.
    pub async fn connect(settings: &Settings, role: Role) -> Result<Self, Error> {
        let (servers, options) = settings.options()?;
        let address = settings.address();
        let host = rustix::system::uname();
        let host = host.nodename().to_string_lossy();
        let name = format!("{host}-{}", std::process::id());
        let is_command = role == Role::Client;
        let connected = options
            .name(format!("plimsoll {name}"))
            .custom_inbox_prefix(role.inbox_prefix(&settings.namespace))
            .connection_timeout(CONNECT_TIMEOUT)
            .ping_interval(PING_INTERVAL)
            .client_capacity(OUTBOX)
            .reconnect_delay_callback(retry_delay)
            .event_callback(move |event| async move { log(event, is_command) })
            .connect(servers)
            .await;
        let client = connected.map_err(|error| explain(&error, address.clone()))?;
        let (major, minor, patch) = OLDEST_SERVER;
        if !client.is_server_compatible(major, minor, patch) {
            let version = client.server_info().version;
            return Err(Error::OldServer { address, version });
        }
        Ok(Self(Arc::new(Shared {
            jetstream: jetstream::new(client.clone()),
            client,
            namespace: settings.namespace.clone(),
            address,
            name,
            silence: Silence::default(),
        })))
    }

    /// Waits for NATS for as long as it takes. What waiting cannot mend, such as a wrong password,
    /// fails at once.
    pub async fn connect_patiently(settings: &Settings, role: Role) -> Result<Self, Error> {
        let mut tries = 0;
        loop {
            match Self::connect(settings, role.clone()).await {
                Err(Error::Unreachable { address, cause }) => {
                    if tries % TRIES_PER_WARNING == 0 {
                        warn!("waiting for NATS at {address}: {cause}");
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

    pub fn jetstream(&self) -> &jetstream::Context {
        &self.0.jetstream
    }

    pub fn namespace(&self) -> &Namespace {
        &self.0.namespace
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

fn explain(error: &async_nats::ConnectError, address: String) -> Error {
    let source = std::error::Error::source(error);
    let cause = source.map_or_else(|| error.to_string(), ToString::to_string);
    match error.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            Error::Refused { address }
        }
        ConnectErrorKind::ServerParse | ConnectErrorKind::Configuration => Error::Settings(cause),
        ConnectErrorKind::Tls => Error::Tls { address, cause },
        // A refused certificate, ours or the server's, comes as an error of the socket.
        _ if cause.to_lowercase().contains("certificate") => Error::Tls { address, cause },
        _ => Error::Unreachable { address, cause },
    }
}

fn log(event: Event, is_command: bool) {
    match event {
        Event::Connected if !is_command => info!("connected to NATS"),
        Event::Disconnected => warn!("lost the connection to NATS; trying again"),
        Event::ServerError(error) => warn!("NATS says: {error}"),
        _ => {}
    }
}
