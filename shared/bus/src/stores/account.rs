//! What the NATS account allows, and how the stores share it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{MIB, default_size, smallest};
use crate::{Bus, Store, StoreError};

/// The share of the account's storage that the default sizes take together. The rest is for other
/// streams, and for raising a size.
const SHARE: f64 = 0.75;
/// Where even the smallest sizes are too much, a store still holds the largest message.
const LEAST: i64 = MIB;

/// One tier of an account, or all of one that has no tiers. A limit that is not positive is none.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Account {
    /// How many streams it has.
    pub streams: i64,
    /// The bytes that they hold.
    pub storage: u64,
    pub limits: AccountLimits,
    /// The number of replicas that the tier is for.
    #[serde(skip)]
    pub tier: Option<u8>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct AccountLimits {
    pub max_storage: i64,
    pub max_streams: i64,
    pub storage_max_stream_bytes: i64,
    pub max_bytes_required: bool,
}

impl Bus {
    /// The account's tier for so many replicas, or else its lowest.
    pub async fn account(&self, replicas: Option<u8>) -> Result<Account, StoreError> {
        #[derive(Deserialize)]
        struct Info {
            #[serde(flatten)]
            whole: Account,
            #[serde(default)]
            tiers: BTreeMap<String, Account>,
        }
        let Info { whole, tiers } = self.api("INFO", Value::Null).await?;
        // A tier that the account has lost is listed for as long as it has streams.
        let offered = tiers.into_iter().filter(|(_, t)| t.limits.max_storage != 0);
        let numbered = offered.filter_map(|(name, account)| {
            let tier = Some(name.strip_prefix('R')?.parse().ok()?);
            Some(Account { tier, ..account })
        });
        let best = numbered.min_by_key(|account| (account.tier != replicas, account.tier));
        Ok(best.unwrap_or(whole))
    }
}

impl Account {
    /// The bytes that all streams may hold together, counting every replica unless it is a tier.
    ///
    /// Servers from before 2026 hold the whole account to the limit that is meant for one stream.
    pub fn storage_limit(&self) -> Option<i64> {
        let limits = [
            self.limits.max_storage,
            self.limits.storage_max_stream_bytes,
        ];
        limits.into_iter().filter(|limit| *limit > 0).min()
    }

    /// Whether it could hold the stores at all.
    pub fn has_least_storage(&self) -> bool {
        let least = LEAST * Store::ALL.len() as i64;
        let (all, each) = (
            self.limits.max_storage,
            self.limits.storage_max_stream_bytes,
        );
        (all <= 0 || all >= least) && (each <= 0 || each >= LEAST)
    }

    /// A store's default size, made smaller in step with the others until they all fit.
    pub(super) fn size_for(&self, store: Store, replicas: u8) -> i64 {
        let (least, most) = (smallest(store) as f64, default_size(store) as f64);
        let Some(limit) = self.storage_limit() else {
            return most as i64;
        };
        let copies = if self.tier.is_some() { 1 } else { replicas };
        let room = SHARE * limit as f64 / f64::from(copies);
        let sum = |size: fn(Store) -> i64| Store::ALL.map(size).iter().sum::<i64>() as f64;
        let (all_least, all_most) = (sum(smallest), sum(default_size));
        let size = match room < all_least {
            true => least * room / all_least,
            false => {
                least + (most - least) * ((room - all_least) / (all_most - all_least)).min(1.0)
            }
        };
        (size as i64 / LEAST * LEAST).max(LEAST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stores_fit_any_account_that_can_hold_them() {
        for (mib, replicas) in [(12, 1), (40, 1), (100, 3), (1024, 1), (1 << 20, 5)] {
            let mut account = Account::default();
            account.limits.max_storage = mib * MIB;
            let sizes = Store::ALL.map(|store| account.size_for(store, replicas));
            assert!(sizes.iter().sum::<i64>() * i64::from(replicas) <= mib * MIB);
            assert_eq!(sizes == Store::ALL.map(default_size), mib == 1 << 20);
        }
    }
}
