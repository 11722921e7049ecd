//! Submit Plimsoll jobs, wait for them and watch the cluster.
//!
//! ```no_run
//! use plimsoll_client::{Client, Options, protocol::{Command, JobSpec}};
//!
//! # async fn example() -> Result<(), plimsoll_client::Error> {
//! let client = Client::connect(Options::new("nats://127.0.0.1:4222")).await?;
//! let id = client.submit(&JobSpec::new(Command::argv(["factor", "91"]))).await?;
//! assert!(client.wait(&id).await?.succeeded());
//! # Ok(())
//! # }
//! ```
//!
//! Its methods need a tokio runtime. Those that wait or follow outlast any outage; the others try for
//! [`Options::patience`].

mod call;
mod duplicates;
mod ending;
mod error;
mod events;
mod files;
mod finished;
#[doc(hidden)]
pub mod internal;
mod lists;
mod logs;
mod options;
mod owners;
mod queries;
mod rejections;
mod request;
mod services;
mod submit;
mod waiter;
mod workers;

use std::{fmt, time::Duration};

pub use duplicates::Duplicates;
pub use ending::Ending;
pub use error::{Error, ErrorKind};
pub use events::{Events, Since};
pub use files::Download;
use internal::{Connection, Role};
pub use logs::Logs;
pub use options::Options;
pub use plimsoll_protocol as protocol;
#[doc(hidden)]
pub use rejections::Rejections;
pub use submit::Submissions;
pub use waiter::Waiter;

/// A connection to one cluster. It reconnects by itself, and clones share it.
#[derive(Clone)]
pub struct Client {
    nats: Connection,
    patience: Duration,
    owner: Option<protocol::OwnerName>,
}

impl Client {
    /// Tries each server once.
    pub async fn connect(options: Options) -> Result<Self, Error> {
        let nats = Connection::connect(&options.settings, Role::Client).await;
        Self::new(nats, &options)
    }

    /// Waits for NATS for as long as it takes. What waiting cannot mend, such as a wrong password,
    /// fails at once.
    pub async fn connect_patiently(options: Options) -> Result<Self, Error> {
        let nats = Connection::connect_patiently(&options.settings, Role::Client).await;
        Self::new(nats, &options)
    }

    fn new(nats: Result<Connection, internal::Error>, options: &Options) -> Result<Self, Error> {
        Ok(Self {
            nats: nats.map_err(|cause| Error::new(ErrorKind::Connect, cause))?,
            patience: options.patience,
            owner: options.owner.clone(),
        })
    }

    /// False while it is reconnecting.
    pub fn is_connected(&self) -> bool {
        self.nats.is_connected()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (namespace, address) = (self.nats.namespace(), self.nats.address());
        write!(f, "Client({namespace} at {address})")
    }
}
