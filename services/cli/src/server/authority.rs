//! The server's own certificate authority. Tokens trust it, so they outlast each certificate.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};

/// A certificate is valid from this long before it was made, for machines whose clocks are behind.
const BACKDATED: Duration = Duration::from_secs(7 * 24 * 3600);

/// Both are PEM. The certificate does not expire.
#[derive(Serialize, Deserialize)]
pub(super) struct Authority {
    pub certificate: String,
    key: String,
}

impl Authority {
    pub(super) fn new() -> Result<Self> {
        let key = KeyPair::generate()?;
        Ok(Self {
            certificate: Self::describe().self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// Stored certificates have this name, so it cannot change.
    fn describe() -> CertificateParams {
        let mut own = CertificateParams::default();
        (own.distinguished_name).push(DnType::CommonName, "Plimsoll authority");
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        own
    }

    /// A new certificate and its key, as one text, so that NATS never reads half of a pair.
    pub(super) fn certify(&self, hosts: Vec<String>, life: Duration) -> Result<String> {
        let issuer = Issuer::new(Self::describe(), KeyPair::from_pem(&self.key)?);
        let (mut server, key) = (CertificateParams::new(hosts)?, KeyPair::generate()?);
        (server.distinguished_name).push(DnType::CommonName, "Plimsoll server");
        let now = SystemTime::now();
        (server.not_before, server.not_after) = ((now - BACKDATED).into(), (now + life).into());
        server.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python requires it from 3.13.
        server.use_authority_key_identifier_extension = true;
        Ok(server.signed_by(&key, &issuer)?.pem() + &key.serialize_pem())
    }
}
