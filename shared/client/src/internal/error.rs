//! Why NATS cannot be used, and what to do about it. No message contains a secret.

use std::path::PathBuf;

use super::{LEAST_PAYLOAD, OLDEST_SERVER, STORE_FORMAT};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the NATS settings: {0}")]
    Settings(String),
    #[error("cannot use {path} for --{flag}: {cause}")]
    File {
        flag: &'static str,
        path: PathBuf,
        cause: String,
    },
    #[error("the token {0}")]
    Token(&'static str),
    #[error("cannot reach NATS at {address}: {cause}. {advice}")]
    Unreachable {
        address: String,
        cause: String,
        advice: &'static str,
    },
    #[error(
        "the server at {address} refused the token: it was revoked, so ask for a new one from \
         `plimsoll invite`"
    )]
    Revoked { address: String },
    #[error(
        "NATS at {address} refused the credentials: check --user and --password, --token, --nkey \
         or --creds"
    )]
    Refused { address: String },
    #[error("TLS with NATS at {address} failed: {cause}. {advice}")]
    Tls {
        address: String,
        cause: String,
        advice: &'static str,
    },
    #[error(
        "NATS at {address} is version {version}, which can lose data: upgrade it to \
         {}.{}.{} or later", OLDEST_SERVER.0, OLDEST_SERVER.1, OLDEST_SERVER.2
    )]
    OldServer { address: String, version: String },
    #[error(
        "NATS at {address} has no JetStream for this account: start it with --jetstream, or on a \
         leaf node name the hub's domain with --js-domain"
    )]
    NoJetStream { address: String },
    #[error(
        "NATS's max_payload is {0} bytes for this login: raise it to {LEAST_PAYLOAD} at least, and \
         better to 1MB"
    )]
    SmallPayload(usize),
    #[error("NATS refused to set up {store}: {cause}")]
    Store { store: String, cause: String },
    #[error(
        "{store} is in format {format}, and this release reads up to {STORE_FORMAT}: upgrade Plimsoll"
    )]
    LaterFormat { store: String, format: u32 },
}
