//! What a node's cache knows its files and bundles by, and what it tells of them.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use plimsoll_protocol::{Bundle, Command, JobSpec, archive_named_by};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::{Launch, depot::upload_checksum};

/// The most entries of its cache that a node tells the distributor of.
pub const MAX_LISTED: usize = 128;

/// The first half of a SHA-256. A whole one would make a bundle's path too long for a `#!` line.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ContentId([u8; 16]);

impl ContentId {
    fn of(json: &impl Serialize) -> Self {
        let hash = digest(
            &SHA256,
            &serde_json::to_vec(json).expect("it is plain data"),
        );
        Self(*hash.as_ref().first_chunk().expect("a hash has 32 bytes"))
    }

    /// From an object's checksum, as the store writes it.
    pub fn of_checksum(text: &str) -> Option<Self> {
        let hash = URL_SAFE_NO_PAD.decode(text.strip_prefix("SHA-256=")?.trim_end_matches('='));
        Some(Self(*hash.ok()?.first_chunk()?))
    }

    /// For an object that is named by its content, as `sha256/<hex>`.
    pub fn named_by(object: &str) -> Option<Self> {
        let hex = object.strip_prefix("sha256/")?;
        let is_hash = hex.len() == 64 && hex.bytes().all(|b| b.is_ascii_hexdigit());
        is_hash.then(|| hex[..32].parse().ok())?
    }

    /// Names the bundle that comes of this archive for a job. Who only claims an owner's name gets
    /// another one. Services share theirs, and with nobody else.
    pub fn bundle_for(self, job: &Launch) -> Self {
        let setup = job.bundle.as_ref().and_then(|bundle| bundle.setup.as_ref());
        match job.service {
            Some(_) => Self::of(&(self, setup)),
            None => Self::of(&(self, setup, &job.owner.name, job.owner.is_vouched())),
        }
    }
}

impl fmt::Display for ContentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl FromStr for ContentId {
    type Err = std::num::ParseIntError;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        Ok(Self(u128::from_str_radix(hex, 16)?.to_be_bytes()))
    }
}

/// A hash of what a job calls a file or a bundle. It is only a hint, since a name can be used again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceId(pub u64);

impl SourceId {
    pub fn of_file(source: &str) -> Self {
        Self::of(source, None)
    }

    pub fn of_bundle(bundle: &Bundle) -> Self {
        Self::of(&bundle.object, bundle.setup.as_ref())
    }

    /// All that a job would get from a cache.
    pub fn all_of(job: &JobSpec) -> impl Iterator<Item = Self> {
        let files = job.inputs.values().chain(&job.stdin_file);
        let files = files.map(|source| Self::of_file(archive_named_by(source).unwrap_or(source)));
        files.chain(job.bundle.as_deref().map(Self::of_bundle))
    }

    fn of(source: &str, setup: Option<&Command>) -> Self {
        let ContentId(hash) = ContentId::of(&(upload_checksum(source).unwrap_or(source), setup));
        Self(u128::from_be_bytes(hash) as u64)
    }
}

/// Something in a node's cache, and its bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cached(pub SourceId, pub u64);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_and_a_checksum_of_the_same_bytes_agree() {
        let name = "sha256/e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
        let checksum = "SHA-256=47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU=";
        let id = ContentId::named_by(name).unwrap();
        assert_eq!(ContentId::of_checksum(checksum), Some(id));
        assert_eq!(id.to_string(), name[7..39]);
        for other in [&name[..70], &name[1..], &name.replace("e3", "é")] {
            assert_eq!(ContentId::named_by(other), None);
        }
    }
}
