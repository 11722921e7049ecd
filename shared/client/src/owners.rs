//! The queries about owners, their usage, and the cluster's pools of counted resources.

use std::time::Duration;

use plimsoll_protocol::api::{
    Owner, OwnerChange, Owners, ResourceCap, ResourcePools, UsageBy, UsageReport, UsageRow,
};
use serde_json::json;

use crate::{Client, Error};

impl Client {
    /// The owners that have jobs, have used the cluster lately, or have limits.
    pub async fn owners(&self) -> Result<Vec<Owner>, Error> {
        let open = |page: Owners| (page.owners, page.cursor);
        self.all_pages("owners", json!({}), open).await
    }

    /// Changes an owner's weight or limits, durably. With no change, it only describes the owner.
    pub async fn set_owner(&self, change: &OwnerChange) -> Result<Owner, Error> {
        self.query("owners.set", change).await
    }

    /// What has been used, from the start of the day that was `since` ago.
    pub async fn usage(
        &self,
        by: UsageBy,
        since: Option<Duration>,
    ) -> Result<Vec<UsageRow>, Error> {
        let request = json!({"by": by, "since": since.map(|since| since.as_secs())});
        let open = |page: UsageReport| (page.rows, page.cursor);
        self.all_pages("usage", request, open).await
    }

    /// The pools that the whole cluster shares.
    pub async fn resource_pools(&self) -> Result<ResourcePools, Error> {
        self.query("resources", &json!({})).await
    }

    /// Makes a pool of a resource for the whole cluster, durably. `None` removes it.
    pub async fn cap_resource(
        &self,
        resource: &str,
        total: Option<u32>,
    ) -> Result<ResourceCap, Error> {
        self.query("resources.cap", &ResourceCap::new(resource.into(), total))
            .await
    }
}
