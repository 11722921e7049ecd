//! Where NATS is and how to log in, under the names that the NATS tools use.

use std::{
    convert::Infallible,
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;
use plimsoll_protocol::Namespace;

use super::{Error, Joined, Token, token::DAMAGED};

pub const DEFAULT_SERVER: &str = "nats://127.0.0.1:4222";

/// Text that `Debug` does not show. Parsing cannot fail, so no usage error repeats it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl FromStr for Secret {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

#[derive(Debug, Clone)]
#[cfg_attr(feature = "_clap", derive(clap::Args))]
#[cfg_attr(feature = "_clap", command(about = None, next_help_heading = "Connection"))]
#[rustfmt::skip]
pub struct Settings {
    /// NATS servers, separated by commas [default: the context's, or nats://127.0.0.1:4222]
    #[cfg_attr(feature = "_clap", arg(long, global = true, env = "NATS_URL", hide_env_values = true))]
    #[cfg_attr(feature = "_clap", arg(value_name = "URL"))]
    pub server: Option<Secret>,
    /// Keeps this cluster apart from others on the same servers
    #[cfg_attr(feature = "_clap", arg(long, global = true, env = "PLIMSOLL_NAMESPACE"))]
    #[cfg_attr(feature = "_clap", arg(value_name = "NAME", default_value_t))]
    pub namespace: Namespace,
    /// NATS user; without a password it is taken as a token
    #[cfg_attr(feature = "_clap", arg(long, global = true, env = "NATS_USER", hide_env_values = true, hide_short_help = true))]
    pub user: Option<Secret>,
    /// NATS password. Prefer the variable: other users of a machine can see flags
    #[cfg_attr(feature = "_clap", arg(long, global = true, env = "NATS_PASSWORD", hide_env_values = true, hide_short_help = true))]
    pub password: Option<Secret>,
    /// NATS token
    #[cfg_attr(feature = "_clap", arg(long, global = true, env = "NATS_TOKEN", hide_env_values = true, hide_short_help = true))]
    pub token: Option<Secret>,
    /// File with an NKey seed
    #[cfg_attr(feature = "_clap", arg(long, global = true, env = "NATS_NKEY", hide_env_values = true, value_name = "FILE", hide_short_help = true))]
    pub nkey: Option<PathBuf>,
    /// NATS .creds file
    #[cfg_attr(feature = "_clap", arg(long, global = true, env = "NATS_CREDS", hide_env_values = true, value_name = "FILE", hide_short_help = true))]
    pub creds: Option<PathBuf>,
    /// Certificate of the authority that signed the servers' certificates
    #[cfg_attr(feature = "_clap", arg(long, global = true, env = "NATS_CA", value_name = "FILE", hide_short_help = true))]
    pub tlsca: Option<PathBuf>,
    /// Client certificate
    #[cfg_attr(feature = "_clap", arg(long, global = true, env = "NATS_CERT", value_name = "FILE", hide_short_help = true))]
    pub tlscert: Option<PathBuf>,
    /// Private key of the client certificate
    #[cfg_attr(feature = "_clap", arg(long, global = true, env = "NATS_KEY", hide_env_values = true, value_name = "FILE", hide_short_help = true))]
    pub tlskey: Option<PathBuf>,
    /// Begin with TLS, for a server that has `handshake_first`
    #[cfg_attr(feature = "_clap", arg(long, global = true, alias = "tls-first", hide_short_help = true))]
    pub tlsfirst: bool,
    /// JetStream's domain, when it is behind a leaf node
    #[cfg_attr(feature = "_clap", arg(long, global = true, alias = "domain", value_name = "DOMAIN", hide_short_help = true))]
    pub js_domain: Option<String>,
    /// The prefix under which JetStream's API is imported from another account
    #[cfg_attr(feature = "_clap", arg(long, global = true, value_name = "PREFIX", hide_short_help = true))]
    pub js_api_prefix: Option<String>,
    /// Where replies go, for a login that may not use the usual inboxes. An agent ignores it
    #[cfg_attr(feature = "_clap", arg(long, global = true, value_name = "PREFIX", hide_short_help = true))]
    pub inbox_prefix: Option<String>,
    /// Set if these settings are a token's.
    #[cfg_attr(feature = "_clap", arg(skip))]
    pub joined: Option<Arc<Joined>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self::new(DEFAULT_SERVER, Namespace::default())
    }
}

/// A user or token, and a password.
type Login = (Option<String>, Option<String>);

impl Settings {
    /// Settings without credentials, unless the URL has some.
    pub fn new(server: impl Into<String>, namespace: Namespace) -> Self {
        Self {
            server: Some(Secret(server.into())),
            namespace,
            user: None,
            password: None,
            token: None,
            nkey: None,
            creds: None,
            tlsca: None,
            tlscert: None,
            tlskey: None,
            tlsfirst: false,
            js_domain: None,
            js_api_prefix: None,
            inbox_prefix: None,
            joined: None,
        }
    }

    /// The settings that a token stands for.
    pub fn join(token: Token) -> Result<Self, Error> {
        Ok(Self {
            user: Some(Secret(token.user)),
            password: Some(Secret(token.password)),
            joined: Some(Arc::new(Joined::new(&token.ca)?)),
            ..Self::new(token.url, token.namespace.parse().or(Err(DAMAGED))?)
        })
    }

    pub(super) fn api_prefix(&self) -> Result<Option<String>, Error> {
        let names = [
            ("js-domain", &self.js_domain),
            ("js-api-prefix", &self.js_api_prefix),
            ("inbox-prefix", &self.inbox_prefix),
        ];
        let is_odd = |c: char| c.is_whitespace() || c.is_control() || "*>".contains(c);
        let is_bad = |name: &str| name.contains(is_odd) || name.split('.').any(str::is_empty);
        if let Some((flag, _)) = names.iter().find(|(_, n)| n.as_deref().is_some_and(is_bad)) {
            let advice = format!("--{flag} takes a name without spaces, wildcards or stray dots");
            return Err(Error::Settings(advice));
        }
        // As in the `nats` tool, a domain wins.
        let of_domain = self
            .js_domain
            .as_ref()
            .map(|name| format!("$JS.{name}.API"));
        Ok(of_domain.or(self.js_api_prefix.clone()))
    }

    /// The servers without their credentials, for messages.
    pub fn address(&self) -> String {
        let (servers, _) = self.servers().unwrap_or_default();
        let urls: Vec<_> = servers.iter().map(ServerAddr::as_url_str).collect();
        urls.join(",")
    }

    /// The servers, and the login that was taken out of their URLs.
    fn servers(&self) -> Result<(Vec<ServerAddr>, Login), Error> {
        let invalid = || {
            let advice = "--server takes URLs such as nats://host:4222, separated by commas; \
                          percent-encode any punctuation in a password";
            Error::Settings(advice.into())
        };
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (mut servers, mut login) = (Vec::new(), (None, None));
        let urls = self.server.as_ref().map_or(DEFAULT_SERVER, Secret::expose);
        let written = urls.split(',').map(|text| text.trim().parse());
        let written: Vec<ServerAddr> = written.collect::<Result<_, _>>().map_err(|_| invalid())?;
        // A comma in a password would cut its URL in two, of which only the second has the `@`.
        let parts = urls.split(',').map(str::trim);
        let is_cut = |part: &str| part.contains('@') && !part.contains("://");
        if parts.skip(1).any(is_cut) {
            return Err(invalid());
        }
        for server in &written {
            if server.has_user_pass() {
                login = (server.username().map(decode), server.password().map(decode));
            }
            let mut url = server.clone().into_inner();
            // A `/`, `?` or `#` in a password would leave the rest of it in these parts.
            let tail = url.path().len() > 1 || url.query().or(url.fragment()).is_some();
            if tail || url.set_password(None).and(url.set_username("")).is_err() {
                return Err(invalid());
            }
            servers.push(ServerAddr::from_url(url).map_err(|_| invalid())?);
        }
        Ok((servers, login))
    }

    pub(super) fn options(&self) -> Result<(Vec<ServerAddr>, ConnectOptions), Error> {
        let (servers, (url_user, url_password)) = self.servers()?;
        // Compose and systemd pass an unset variable on as an empty one.
        let given = |secret: &Option<Secret>| secret.clone().map(|s| s.0).filter(|s| !s.is_empty());
        let user = given(&self.user).or(url_user);
        let mut options = match (user, given(&self.password).or(url_password)) {
            (Some(user), Some(password)) => ConnectOptions::with_user_and_password(user, password),
            (Some(token), None) => ConnectOptions::with_token(token),
            (None, Some(_)) => return Err(Error::Settings("--password needs --user".into())),
            (None, None) => ConnectOptions::new(),
        };
        if let Some(token) = given(&self.token) {
            options = options.token(token);
        }
        if let Some(path) = &self.nkey {
            let text = read("nkey", path)?;
            let seed = text.lines().map(str::trim).find(|l| l.starts_with("SU"));
            let seed = seed.ok_or_else(|| unusable("nkey", path, "it contains no user's seed"))?;
            options = options.nkey(seed.into());
        }
        if let Some(path) = &self.creds {
            let parsed = options.credentials(&read("creds", path)?);
            options = parsed.map_err(|_| unusable("creds", path, "it contains no JWT and seed"))?;
        }
        if let Some(path) = &self.tlsca {
            read("tlsca", path)?;
            options = options.add_root_certificates(path.clone());
        }
        match (&self.tlscert, &self.tlskey) {
            (Some(cert), Some(key)) => {
                read("tlscert", cert).and(read("tlskey", key))?;
                options = options.add_client_certificate(cert.clone(), key.clone());
            }
            (None, None) => {}
            _ => return Err(Error::Settings("--tlscert and --tlskey go together".into())),
        }
        if let Some(joined) = &self.joined {
            options = joined.secure(options);
        }
        if self.tlsfirst {
            options = options.tls_first();
        }
        Ok((servers, options))
    }
}

fn read(flag: &'static str, path: &Path) -> Result<String, Error> {
    let bytes = std::fs::read(path).map_err(|error| unusable(flag, path, error))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into()),
        _ => Err(unusable(flag, path, "it is not text")),
    }
}

fn unusable(flag: &'static str, path: &Path, cause: impl ToString) -> Error {
    // A seed or a key is easily given in place of its file's name.
    let text = path.to_string_lossy();
    let is_secret = text.contains("-----") || (text.starts_with("SU") && text.len() == 58);
    Error::File {
        flag,
        path: if is_secret {
            "the value".into()
        } else {
            path.into()
        },
        cause: cause.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_server(server: &str) -> Settings {
        Settings::new(server, Namespace::default())
    }

    #[test]
    fn a_login_is_taken_out_of_the_urls() {
        let settings = with_server("nats://ann:p%40ss@a:1, tls://b:2");
        assert_eq!(settings.address(), "nats://a:1,tls://b:2");
        let login = (Some("ann".into()), Some("p@ss".into()));
        assert_eq!(settings.servers().unwrap().1, login);
    }

    #[test]
    fn no_punctuation_in_a_password_gets_the_rest_of_it_shown() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut noise = || -> String {
                let chars =
                    (0..random.usize(..4)).map(|_| random.choice(*b"1a:/@?#%,[] \\").unwrap());
                chars.map(char::from).collect()
            };
            let server = format!("nats://u:{}hunter2{}@a:1", noise(), noise());
            let settings = with_server(&server);
            let shown = format!("{} {:?}", settings.address(), settings.options().err());
            assert!(!shown.contains("hunter2"), "{server} shows {shown}");
        }
    }

    #[test]
    fn no_message_repeats_a_secret() {
        for server in [
            "nats://u:12/hunter2@a",
            "http://u:hunter2@a",
            "u:hunter2@a:x",
            "",
        ] {
            let settings = with_server(server);
            let error = settings.options().expect_err(server);
            let shown = format!("{error} {error:?} {settings:?} {}", settings.address());
            assert!(!shown.contains("hunter2"), "{shown}");
        }
        let seed = format!("SU{}", "A".repeat(56));
        let settings = Settings {
            nkey: Some(seed.clone().into()),
            ..Settings::default()
        };
        assert!(!settings.options().unwrap_err().to_string().contains(&seed));
    }
}
