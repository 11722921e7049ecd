//! Where the cluster is, and how to log in.

use std::{path::PathBuf, time::Duration};

use plimsoll_protocol::{Namespace, OwnerName};

use crate::{
    Error, ErrorKind,
    internal::{DEFAULT_SERVER, Settings},
};

/// Outlasts a failover, and the election of a stream's leader, which takes up to 9 s.
const PATIENCE: Duration = Duration::from_secs(10);

/// How to connect. The default is `nats://127.0.0.1:4222`. `Debug` shows no secret.
#[derive(Debug, Clone)]
pub struct Options {
    pub(crate) settings: Settings,
    pub(crate) patience: Duration,
    pub(crate) owner: Option<OwnerName>,
}

impl Default for Options {
    fn default() -> Self {
        Self::new(DEFAULT_SERVER)
    }
}

impl Options {
    /// `servers` is one or more NATS URLs, separated by commas.
    pub fn new(servers: impl Into<String>) -> Self {
        Settings::new(servers, Namespace::default()).into()
    }

    /// Takes the address, the authority, the login and the namespace from a token that
    /// `plimsoll invite` printed. Fails as [`ErrorKind::Invalid`] if that is not whole.
    pub fn join(token: &str) -> Result<Self, Error> {
        let settings = token.parse().and_then(Settings::join);
        (settings.map(Self::from)).map_err(|cause| Error::new(ErrorKind::Invalid, cause))
    }

    /// The owner of the jobs that name none. A user's login overrides it.
    pub fn owner(mut self, owner: OwnerName) -> Self {
        self.owner = Some(owner);
        self
    }

    pub fn namespace(mut self, namespace: Namespace) -> Self {
        self.settings.namespace = namespace;
        self
    }

    /// How long a submit or a query keeps trying while nobody answers. The default is 10 s.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// A user without a password is taken as a token, as the NATS tools take it.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.settings.user = Some(user.into().into());
        self
    }

    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.settings.password = Some(password.into().into());
        self
    }

    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.settings.token = Some(token.into().into());
        self
    }

    /// A file with an NKey seed.
    pub fn nkey_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.nkey = Some(path.into());
        self
    }

    /// A NATS `.creds` file.
    pub fn creds_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.creds = Some(path.into());
        self
    }

    /// The certificate of the authority that signed the servers' certificates.
    pub fn tls_ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.tlsca = Some(path.into());
        self
    }

    /// The client's certificate. It needs [`Options::tls_key`].
    pub fn tls_cert(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.tlscert = Some(path.into());
        self
    }

    pub fn tls_key(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.tlskey = Some(path.into());
        self
    }

    /// Begins with TLS, for a server that has `handshake_first`.
    pub fn tls_first(mut self) -> Self {
        self.settings.tlsfirst = true;
        self
    }

    /// JetStream's domain, when it is behind a leaf node.
    pub fn js_domain(mut self, domain: impl Into<String>) -> Self {
        self.settings.js_domain = Some(domain.into());
        self
    }
}

#[doc(hidden)]
impl From<Settings> for Options {
    fn from(settings: Settings) -> Self {
        Self {
            settings,
            patience: PATIENCE,
            owner: None,
        }
    }
}
