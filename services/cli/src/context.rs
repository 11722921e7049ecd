//! The contexts of the `nats` tool: saved connection settings, of which one may be selected.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use encoding_rs::UTF_8;
use plimsoll_bus::Settings;
use serde::Deserialize;

use crate::folders;

#[derive(Debug, clap::Args)]
#[command(about = None, next_help_heading = "Connection")]
pub(crate) struct Flags {
    /// A context of the `nats` tool, or its .json file [default: the selected one]
    #[arg(
        long,
        global = true,
        env = "NATS_CONTEXT",
        value_name = "NAME",
        hide_short_help = true
    )]
    context: Option<String>,
    /// Use no context, and no token that `login` remembered
    #[arg(long, global = true, hide_short_help = true)]
    no_context: bool,
}

/// What is not set is empty.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Context {
    url: String,
    user: String,
    password: String,
    token: String,
    creds: String,
    nkey: String,
    cert: String,
    key: String,
    ca: String,
    tls_first: bool,
    jetstream_domain: String,
    jetstream_api_prefix: String,
    inbox_prefix: String,
    nsc: String,
    user_jwt: String,
    socks_proxy: String,
}

impl Flags {
    /// Whether a flag or a variable says which context to use, or to use none.
    pub(crate) fn is_given(&self) -> bool {
        self.no_context || self.context.clone().and_then(set).is_some()
    }

    /// The name of the context that applies.
    pub(crate) fn name(&self) -> Option<String> {
        let selected = || fs::read(folder()?.join("context.txt")).ok();
        let given = self.context.clone().and_then(set);
        let name = given.or_else(|| set(UTF_8.decode(&selected()?).0.trim().into()));
        name.filter(|_| !self.no_context)
    }

    /// Takes from the context what no flag or variable has set.
    pub(crate) fn complete(&self, mut settings: Settings) -> Result<Settings> {
        if let Some(name) = self.name() {
            let applied = read(&name).and_then(|context| context.apply(&mut settings));
            applied.with_context(|| {
                format!("cannot use the NATS context {name:?} (see --context and --no-context)")
            })?;
        }
        Ok(settings)
    }
}

fn folder() -> Option<PathBuf> {
    Some(folders::config()?.join("nats"))
}

/// Whether the settings have a login of any sort.
pub(crate) fn has_login(settings: &Settings) -> bool {
    settings.creds.is_some()
        || settings.nkey.is_some()
        || (settings.user.iter().chain(&settings.token)).any(|secret| !secret.expose().is_empty())
        || (settings.server.iter()).any(|urls| urls.expose().contains('@'))
}

fn read(name: &str) -> Result<Context> {
    let path = match name.to_ascii_lowercase().ends_with(".json") && Path::new(name).is_file() {
        true => name.into(),
        false => folder()
            .context("HOME is not set")?
            .join(format!("context/{name}.json")),
    };
    let json = fs::read(&path).with_context(|| path.display().to_string())?;
    let (json, encoding, is_malformed) = UTF_8.decode(&json);
    ensure!(
        !is_malformed,
        "{} is not {}",
        path.display(),
        encoding.name()
    );
    // The parser's own words could quote a secret.
    serde_json::from_str(&json).map_err(|error| {
        anyhow::anyhow!("{} has a mistake in line {}", path.display(), error.line())
    })
}

impl Context {
    fn apply(self, to: &mut Settings) -> Result<()> {
        ensure!(
            self.socks_proxy.is_empty(),
            "`socks_proxy` is not supported"
        );
        let secret = |text| set(text).map(Into::into);
        // Two logins do not mix.
        if !has_login(to) {
            let is_plain = self.nsc.is_empty() && self.user_jwt.is_empty();
            ensure!(
                is_plain,
                "`nsc` and `user_jwt` are not supported: give --creds"
            );
            (to.user, to.token) = (secret(self.user), secret(self.token));
            (to.creds, to.nkey) = (path(self.creds), path(self.nkey));
            to.password = to.password.take().or(secret(self.password));
        }
        to.server = to.server.take().or(secret(self.url));
        to.tlsca = to.tlsca.take().or(path(self.ca));
        to.tlscert = to.tlscert.take().or(path(self.cert));
        to.tlskey = to.tlskey.take().or(path(self.key));
        to.tlsfirst |= self.tls_first;
        to.inbox_prefix = to.inbox_prefix.take().or(set(self.inbox_prefix));
        if to.js_domain.is_none() && to.js_api_prefix.is_none() {
            (to.js_domain, to.js_api_prefix) =
                (set(self.jetstream_domain), set(self.jetstream_api_prefix));
        }
        Ok(())
    }
}

fn set(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

/// A path may begin with `~` or with a variable.
fn path(text: String) -> Option<PathBuf> {
    let text = set(text)?;
    let text = text.strip_prefix("file://").unwrap_or(&text);
    let expanded = text.split_once('/').and_then(|(first, rest)| {
        let root = match first.strip_prefix('$') {
            Some(name) => env::var_os(name.trim_matches(['{', '}']))?.into(),
            None => env::home_dir().filter(|_| first == "~")?,
        };
        Some(Path::join(&root, rest))
    });
    Some(expanded.unwrap_or_else(|| text.into()))
}
