//! The keys of the two buckets.

use plimsoll_protocol::{JobId, NodeName, OwnerName};
use plimsoll_wire::Seq;

use crate::logic::{BLOCK, Day, Entry, PageId, Purge, fnv};

/// In the queue bucket. Each leader writes it, and replays the bucket up to that write.
pub(super) const EPOCH: &str = "epoch";

/// In the state bucket.
pub(super) const CHECKPOINT: &str = "checkpoint.jobs";

pub(super) const SHARES: &str = "shares.owners";
pub(super) const ALL_USAGE: &str = "usage.>";

/// Those that a takeover reads, beside the usage. It skips the longer keys, which are for gateways.
pub(super) const ALL_SHORT: &str = "*.*";

pub(super) const SERVICES: &str = "gateway.list.services";
pub(super) const GATEWAY_KEYS: &str = "gateway.list.keys";
pub(super) const ALL_SERVICES_FILES: &str = "gateway.file.*";
pub(super) const ALL_SUBSCRIBERS: &str = "gateway.subscriber.*.*";

pub(super) fn subscriber(job: &JobId, request: &str) -> String {
    format!("gateway.subscriber.{job}.{request}")
}

pub(super) fn services_file(bundle: &str) -> String {
    format!("gateway.file.{:016x}", fnv(bundle.bytes()))
}

pub(super) fn job(seq: Seq) -> String {
    format!("{}.{seq}", seq / BLOCK)
}

pub(super) fn purged(purge: &Purge) -> String {
    purge.only.map_or_else(|| format!("{}.*", purge.block), job)
}

/// A kind's name is the user's text, which a subject cannot contain.
pub(super) fn kind(name: &str) -> String {
    format!("kind.{:016x}", fnv(name.bytes()))
}

pub(super) fn cap(kind: &str) -> String {
    format!("cap.{:016x}", fnv(kind.bytes()))
}

pub(super) fn batch(name: &str) -> String {
    format!("batch.{:016x}", fnv(name.bytes()))
}

pub(super) fn drain(node: &NodeName) -> String {
    format!("drain.{node}")
}

pub(super) fn pool(resource: &str) -> String {
    format!("pool.{resource}")
}

pub(super) fn owner(name: &OwnerName) -> String {
    format!("owner.{:016x}", fnv(name.as_str().bytes()))
}

pub(super) fn usage(PageId { day, epoch, number }: PageId) -> String {
    format!("usage.{}.{}.{number}", day.0, epoch.0)
}

pub(super) fn usage_of(day: Day) -> String {
    format!("usage.{}.>", day.0)
}

/// The two tokens of a key, from its subject `$KV.<bucket>.<key>`.
pub(super) fn split(subject: &str) -> Option<(&str, &str)> {
    subject.splitn(3, '.').nth(2)?.split_once('.')
}

/// A message of the queue bucket, as the logic takes it.
pub(super) fn entry(revision: u64, subject: &str, payload: &[u8]) -> Entry {
    let seq = split(subject).and_then(|(block, number)| {
        let seq: Seq = number.parse().ok()?;
        (job(seq).split_once('.') == Some((block, number))).then_some(seq)
    });
    let entry = Entry::decode(revision, seq, payload);
    if seq.is_some() && entry.record.is_none() {
        tracing::warn!("leaving {subject} alone: this release cannot read it");
    }
    entry
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_job_has_one_key_and_a_key_one_job(seq: Seq, other in "[0-9+.]{1,5}|[a-z.]{1,9}") {
            let seq_of = |key: &str| entry(1, &format!("$KV.B.{key}"), b"").seq;
            prop_assert_eq!(seq_of(&job(seq)), Some(seq));
            prop_assert!(seq_of(&other).is_none_or(|seq| job(seq) == other));
        }
    }
}
