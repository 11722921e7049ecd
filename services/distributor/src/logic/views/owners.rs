//! Owners, what they have used, and the cluster's pools.

use plimsoll_protocol::{
    JobId, OwnerName,
    api::{self, Capacity},
};

use crate::logic::{Distributor, UsagePage};

/// Keeps a page within the smallest message.
const OWNERS_PER_PAGE: usize = 200;

pub(crate) fn owners(d: &Distributor, after: Option<&OwnerName>) -> api::Owners {
    let shares = d.scheduler.shares();
    let owners = shares.describe(shares.names_after(after).take(OWNERS_PER_PAGE));
    let last = owners.last().filter(|_| owners.len() == OWNERS_PER_PAGE);
    let cursor = last.map(|last| last.name.to_string());
    api::Owners::new(owners, cursor)
}

pub fn owner(d: &Distributor, name: &OwnerName) -> api::Owner {
    d.scheduler.shares().describe([name].into_iter()).remove(0)
}

pub(crate) fn owners_with_limits(d: &Distributor) -> usize {
    d.scheduler.shares().all_limits().count()
}

/// Whether one of the calls with this id is this owner's.
pub(crate) fn has_call(d: &Distributor, id: &JobId, owner: &OwnerName) -> bool {
    let mut calls = d.jobs.calls().find(id);
    calls.any(|seq| d.scheduler.shares().owner_name(seq) == Some(owner))
}

/// This leader's pages, which are at least as new as their stored copies.
pub fn usage_pages(d: &Distributor) -> Vec<UsagePage> {
    d.accounting.pages().cloned().collect()
}

pub(crate) fn resource_pools(d: &Distributor) -> api::ResourcePools {
    let pools = d.cluster.registry().pools().iter().map(|(name, total)| {
        let held = d.scheduler.holders().held(name).try_into();
        (
            name.clone(),
            Capacity::new(*total, held.unwrap_or(u32::MAX)),
        )
    });
    api::ResourcePools::new(pools.collect())
}
