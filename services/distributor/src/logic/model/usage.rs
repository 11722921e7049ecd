//! What owners have used, as the state bucket stores it.

use std::{ops::AddAssign, sync::Arc};

use plimsoll_protocol::{OwnerName, Timestamp};
use plimsoll_wire::Epoch;
use serde::{Deserialize, Serialize};

/// Days since 1970, in UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Day(pub u64);

impl Day {
    const MILLIS: u64 = 24 * 3600 * 1000;

    pub(crate) fn of(time: Timestamp) -> Self {
        Self(time.unix_millis() / Self::MILLIS)
    }

    pub(crate) fn before(time: Timestamp, span: std::time::Duration) -> Self {
        let millis = u128::from(time.unix_millis()).saturating_sub(span.as_millis());
        Self(millis as u64 / Self::MILLIS)
    }

    /// As `2027-01-31`.
    pub(crate) fn date(self) -> String {
        let start = Timestamp::default() + std::time::Duration::from_millis(self.0 * Self::MILLIS);
        start
            .to_string()
            .chars()
            .take_while(|c| *c != 'T')
            .collect()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub jobs: u64,
    pub cpu_seconds: f64,
    pub gib_seconds: f64,
    pub gpu_seconds: f64,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.jobs += other.jobs;
        self.cpu_seconds += other.cpu_seconds;
        self.gib_seconds += other.gib_seconds;
        self.gpu_seconds += other.gpu_seconds;
    }
}

/// Each leader writes only pages of its own, so none can undo another's, and all of them add up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PageId {
    pub day: Day,
    pub epoch: Epoch,
    pub number: u32,
}

/// Some of the totals that one leader counted on one day, by owner and kind.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UsagePage {
    pub(crate) v: u32,
    pub id: PageId,
    pub rows: Vec<(OwnerName, Arc<str>, Totals)>,
}

impl UsagePage {
    /// About what a row takes in the bucket, beside its names.
    const ROW_BYTES: usize = 130;

    pub(crate) fn row_bytes(owner: &OwnerName, kind: &str) -> u64 {
        (Self::ROW_BYTES + owner.as_str().len() + kind.len()) as u64
    }

    pub(crate) fn bytes(&self) -> u64 {
        let rows = self.rows.iter();
        rows.map(|(owner, kind, _)| Self::row_bytes(owner, kind))
            .sum()
    }
}
