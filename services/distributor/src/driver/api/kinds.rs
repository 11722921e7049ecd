//! The queries that cap a kind or a resource, or forget a kind.

use plimsoll_protocol::{
    api::{ApiError, Cap, ErrorCode, ForgetKind, ResourceCap},
    check_resource_name,
};

use super::{Api, bad_request, check_name};
use crate::logic::views;
use crate::logic::{Input, Setting};

/// Every flush visits each cap.
const MAX_CAPS: usize = 1000;
/// They must all fit one reply.
const MAX_POOLS: usize = 500;

impl Api {
    pub(super) async fn cap(&self, cap: Cap) -> Result<Cap, ApiError> {
        check_name("kind", &cap.kind)?;
        let _turn = self.storing.lock().await;
        let kind = cap.kind.clone();
        let others = self.visit(move |core| {
            views::capped_kinds(&core.logic)
                .filter(|k| *k != kind)
                .count()
        });
        if others.await? >= MAX_CAPS && cap.max_running.is_some() {
            return Err(bad_request(format!(
                "{MAX_CAPS} kinds have a cap: lift one first"
            )));
        }
        self.set(Setting::Cap(cap.kind.clone(), cap.max_running))
            .await?;
        Ok(cap)
    }

    pub(super) async fn cap_resource(&self, cap: ResourceCap) -> Result<ResourceCap, ApiError> {
        check_resource_name(&cap.resource).map_err(bad_request)?;
        let _turn = self.storing.lock().await;
        let pools = self
            .visit(|core| views::resource_pools(&core.logic))
            .await?
            .pools;
        if pools.len() >= MAX_POOLS && !pools.contains_key(&cap.resource) {
            return Err(bad_request(format!(
                "there are {MAX_POOLS} pools: remove one first"
            )));
        }
        self.set(Setting::Pool(cap.resource.clone(), cap.total))
            .await?;
        Ok(cap)
    }

    pub(super) async fn forget_kind(&self, request: ForgetKind) -> Result<ForgetKind, ApiError> {
        let kind = request.kind.clone();
        if self
            .visit(move |core| {
                let known = views::knows_kind(&core.logic, &kind);
                core.handle(Input::ForgetKind(kind));
                known
            })
            .await?
        {
            return Ok(request);
        }
        let message = format!("nothing is known about a kind named {:?}", request.kind);
        Err(ApiError::new(ErrorCode::NotFound, message))
    }
}
