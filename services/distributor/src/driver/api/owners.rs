//! The queries about owners and their usage.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_bus::{Store, clock};
use plimsoll_protocol::{
    OwnerName,
    api::{
        ApiError, Owner, OwnerChange, Owners, OwnersRequest, UsageBy, UsageReport, UsageRequest,
        UsageRow,
    },
};

use super::{Api, bad_request};
use crate::{
    driver::keys,
    logic::{Day, FORMAT, Setting, Totals, UsagePage, views},
};

/// Each is a record that every takeover reads.
const MAX_WITH_LIMITS: usize = 10_000;
/// Beyond these, an owner's turns would be too coarse or too many to count.
const WEIGHTS: std::ops::RangeInclusive<f64> = 0.001..=1000.0;
const HOUR: f64 = 3600.0;

impl Api {
    pub(super) async fn owners(&self, request: OwnersRequest) -> Result<Owners, ApiError> {
        let after = request.cursor.map(OwnerName::try_from).transpose();
        let after = after.map_err(|_| bad_request("`cursor` is not one that a page gave"))?;
        (self.visit(move |core| views::owners(&core.logic, after.as_ref()))).await
    }

    /// `user` is set if that one asks, who may only look.
    pub(super) async fn set_owner(
        &self,
        change: OwnerChange,
        user: Option<&OwnerName>,
    ) -> Result<Owner, ApiError> {
        let describe = || {
            let name = change.name.clone();
            self.visit(move |core| views::owner(&core.logic, &name))
        };
        if change == OwnerChange::new(change.name.clone()) {
            return describe().await;
        }
        super::require_admin(user, "change an owner's limits")?;
        if change
            .weight
            .is_some_and(|weight| !WEIGHTS.contains(&weight))
        {
            return Err(bad_request("`weight` must be from 0.001 to 1000"));
        }
        let _turn = self.storing.lock().await;
        let mut limits = describe().await?.limits;
        let others = self.visit(|core| views::owners_with_limits(&core.logic));
        if others.await? >= MAX_WITH_LIMITS && limits == Default::default() {
            return Err(bad_request(format!(
                "{MAX_WITH_LIMITS} owners have limits: lift one's first"
            )));
        }
        limits.weight = change.weight.unwrap_or(limits.weight);
        limits.max_running = change.max_running.unwrap_or(limits.max_running);
        limits.max_queued = change.max_queued.unwrap_or(limits.max_queued);
        limits.max_priority = change.max_priority.unwrap_or(limits.max_priority);
        self.set(Setting::Owner(change.name.clone(), limits))
            .await?;
        describe().await
    }

    pub(super) async fn usage(&self, request: UsageRequest) -> Result<UsageReport, ApiError> {
        let by = request.by.unwrap_or(UsageBy::Owner);
        if by == UsageBy::Unknown {
            return Err(bad_request("`by` must be `owner`, `kind` or `day`"));
        }
        let first = request
            .since
            .map_or(Day(0), |since| Day::before(clock::wall(), since.0));
        let _turn = self.summing.lock().await;
        let mut sums: BTreeMap<String, Totals> = BTreeMap::new();
        let mut add = |page: UsagePage| {
            for (owner, kind, totals) in page.rows.into_iter().filter(|_| page.id.day >= first) {
                let name = match by {
                    UsageBy::Kind => kind.to_string(),
                    UsageBy::Day => page.id.day.date(),
                    _ => owner.to_string(),
                };
                if request.cursor.as_ref().is_none_or(|cursor| name > *cursor) {
                    *sums.entry(name).or_default() += totals;
                }
            }
        };
        let own = self.visit(|core| views::usage_pages(&core.logic)).await?;
        // A page that is written meanwhile would come twice.
        let mut seen: BTreeSet<_> = own.iter().map(|page| page.id).collect();
        own.into_iter().for_each(&mut add);
        let (all, mut from) = (Store::State.key(self.bus.namespace(), keys::ALL_USAGE), 1);
        while let Some(found) = self
            .read(self.bus.read_matching(Store::State, &all, from))
            .await?
        {
            from = found.seq + 1;
            let page = serde_json::from_slice::<UsagePage>(&found.payload).ok();
            page.filter(|page| page.v == FORMAT && seen.insert(page.id))
                .map(&mut add);
        }
        let row = |(name, sum): (String, Totals)| {
            let [cpu, gib, gpu] =
                [sum.cpu_seconds, sum.gib_seconds, sum.gpu_seconds].map(|s| s / HOUR);
            UsageRow::new(name, sum.jobs, cpu, gib, gpu)
        };
        let mut rows: Vec<_> = sums.into_iter().map(row).collect();
        let is_cut = self.cut(&mut rows) > 0;
        let cursor = rows.last().filter(|_| is_cut).map(|last| last.name.clone());
        Ok(UsageReport::new(rows, cursor))
    }
}
