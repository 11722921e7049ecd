//! What the buckets should hold, for filling one that was deleted.

use plimsoll_wire::{FIRST_CALL, Seq};

use crate::logic::{Checkpoint, Distributor, Record, Setting};

/// Every unfinished job but the calls. One without a record is only in the bucket.
pub(crate) fn records(d: &Distributor) -> impl Iterator<Item = (Seq, Option<Record>)> {
    let jobs = d.jobs.range(0..FIRST_CALL);
    jobs.map(|(seq, job)| (seq, job.record(seq)))
}

pub(crate) fn checkpoint(d: &Distributor) -> &Checkpoint {
    d.numbering.checkpoint()
}

/// The caps, pools, owners' limits and batches' rules, and the drains of the nodes that are present.
pub(crate) fn settings(d: &Distributor) -> impl Iterator<Item = Setting> {
    let caps = d.scheduler.caps().of_kinds();
    let drain = |name| Some((name, d.cluster.registry().drain(name)?));
    let drains = d.cluster.names().filter_map(drain);
    let (pools, owners) = (
        d.cluster.registry().pools(),
        d.scheduler.shares().all_limits(),
    );
    caps.map(|(kind, most)| Setting::Cap(kind.into(), Some(most)))
        .chain(
            pools
                .iter()
                .map(|(name, total)| Setting::Pool(name.clone(), Some(*total))),
        )
        .chain(owners.map(|(name, limits)| Setting::Owner(name.clone(), limits)))
        .chain(d.jobs.rules().iter().cloned().map(Setting::Batch))
        .chain(drains.map(|(name, drain)| Setting::Drain(name.clone(), Some(drain))))
}
