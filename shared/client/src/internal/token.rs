//! What `plimsoll invite` prints: an address, the authority that vouches for it, and a login.

use std::{path::PathBuf, str::FromStr};

use async_nats::{
    ConnectOptions,
    rustls::{
        ClientConfig, RootCertStore,
        crypto::ring,
        pki_types::{CertificateDer, pem::PemObject},
    },
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Error;

/// The digit is the format's version.
const PREFIX: &str = "plimsoll1_";
/// So many refusals in a row, which take about 2 s, mean that the login is gone. Fewer do not: when
/// NATS takes up an invitation, it refuses everyone who is just logging in.
pub(super) const REFUSALS: usize = 10;

/// It has no `Debug` and no `Display`, since it is a secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    /// One server, under one address or several with commas between.
    pub url: String,
    /// The authority's certificate, as PEM.
    pub ca: String,
    pub user: String,
    pub password: String,
    pub namespace: String,
}

impl Token {
    pub fn encode(&self) -> String {
        let json = serde_json::to_vec(self).expect("it is plain data");
        format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(json))
    }
}

impl FromStr for Token {
    type Err = Error;

    /// Mail and terminals break a long line, so all white space is ignored.
    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.replace(|c: char| c.is_whitespace() || c == '\u{feff}', "");
        let Some(encoded) = text.strip_prefix(PREFIX) else {
            let version = text
                .strip_prefix("plimsoll")
                .and_then(|t| t.split_once('_'));
            return Err(Error::Token(match version {
                Some((v, _)) if v.parse::<u32>().is_ok() => {
                    "is of a later release: upgrade Plimsoll"
                }
                _ => "does not begin with `plimsoll1_`, as those of `plimsoll invite` do",
            }));
        };
        let json = URL_SAFE_NO_PAD.decode(encoded).ok();
        (json.and_then(|json| serde_json::from_slice(&json).ok())).ok_or(DAMAGED)
    }
}

pub(super) const DAMAGED: Error = Error::Token("is cut off or damaged: copy all of it again");

/// What the connections that were made with one token share.
#[derive(Debug)]
pub struct Joined {
    authority: RootCertStore,
    /// The same, in a file that exists only in memory.
    file: Option<(std::fs::File, PathBuf)>,
    refusals: watch::Sender<usize>,
}

impl Joined {
    pub(super) fn new(ca: &str) -> Result<Self, Error> {
        let mut authority = RootCertStore::empty();
        authority
            .add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
        if authority.is_empty() {
            return Err(DAMAGED);
        }
        Ok(Self {
            authority,
            file: in_memory(ca),
            refusals: watch::Sender::new(0),
        })
    }

    /// Trusts the token's authority and no other.
    pub(super) fn secure(&self, options: ConnectOptions) -> ConnectOptions {
        let options = options.require_tls(true).retain_servers_order();
        match &self.file {
            // Unless it is given a file, async-nats reads the system's certificates too, and fails
            // if one of them is unreadable.
            Some((_, path)) => options.add_root_certificates(path.clone()),
            #[allow(
                deprecated,
                reason = "ring is the provider that async-nats is built with"
            )]
            None => {
                let config = ClientConfig::builder_with_provider(ring::default_provider().into())
                    .with_safe_default_protocol_versions()
                    .expect("ring has them")
                    .with_root_certificates(self.authority.clone());
                options.tls_client_config(config.with_no_client_auth())
            }
        }
    }

    /// Notes how a try to connect again has ended.
    pub(super) fn tried(&self, was_refused: bool) {
        (self.refusals).send_modify(|count| *count = if was_refused { *count + 1 } else { 0 });
    }

    /// Resolves once the server, which has proved who it is, no longer knows the login.
    pub async fn revoked(&self) {
        let _ = self.refusals.subscribe().wait_for(|n| *n >= REFUSALS).await;
    }
}

#[cfg(target_os = "linux")]
fn in_memory(text: &str) -> Option<(std::fs::File, PathBuf)> {
    use std::{io::Write, os::fd::AsRawFd};

    let file = rustix::fs::memfd_create("authority", rustix::fs::MemfdFlags::CLOEXEC).ok()?;
    let path = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    let mut file = std::fs::File::from(file);
    file.write_all(text.as_bytes()).ok()?;
    path.exists().then_some((file, path))
}

#[cfg(not(target_os = "linux"))]
fn in_memory(_: &str) -> Option<(std::fs::File, PathBuf)> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_may_be_broken_into_lines_but_not_cut_off() {
        let token = Token {
            url: "tls://head:4222".into(),
            ca: "-----\n".into(),
            user: "user-ann".into(),
            password: "s3cret".into(),
            namespace: "plimsoll".into(),
        };
        let text = token.encode();
        for at in 0..text.len() {
            let (start, end) = text.split_at(at);
            let pasted: Token = format!("\u{feff} {start}\r\n\t{end}\n").parse().unwrap();
            assert_eq!(pasted.encode(), text);
            let error = start.parse::<Token>().err().unwrap().to_string();
            assert_eq!(error.contains("cut off"), at >= PREFIX.len(), "{error}");
        }
        let later = text.replace(PREFIX, "plimsoll2_").parse::<Token>();
        assert!(later.err().unwrap().to_string().contains("upgrade"));
    }
}
