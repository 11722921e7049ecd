//! `batches` and `batch.update`.

use futures_util::{StreamExt, TryStreamExt, stream};
use plimsoll_bus::{Store, clock};
use plimsoll_protocol::{
    OwnerName,
    api::{ApiError, Batch, BatchChange, Batches, BatchesRequest},
};
use plimsoll_wire::Seq;

use super::{Api, bad_request, check_name};
use crate::logic::{Setting, views};

/// Each batch's whole log is read to count it.
const DEFAULT_PAGE: usize = 20;
const LARGEST_PAGE: usize = 100;
const READS_AT_ONCE: usize = 8;

pub(super) async fn list(api: &Api, request: BatchesRequest) -> Result<Batches, ApiError> {
    let limit = request.limit.unwrap_or(DEFAULT_PAGE).clamp(1, LARGEST_PAGE);
    let before = request.cursor.map_or(Ok(Seq::MAX), |text| text.parse());
    let before = before.map_err(|_| bad_request("`cursor` is not one that a page gave"))?;
    api.loaded().await?;
    api.catch_up(None).await?;
    api.read_history().await?;
    let mut page = Batches::default();
    let mut names = match request.batch {
        Some(name) => vec![(0, name.into())],
        None => {
            api.visit(move |core| views::batch_names(&core.logic, before, limit + 1))
                .await?
        }
    };
    if names.len() > limit {
        names.truncate(limit);
        page.cursor = names.last().map(|(newest, _)| newest.to_string());
    }
    let rows =
        stream::iter(names).map(async |(_, name)| api.visitor.with_log(&name, views::batch).await);
    page.batches = rows.buffered(READS_AT_ONCE).try_collect().await?;
    page.batches.retain(|batch| batch.jobs() > 0);
    Ok(page)
}

/// `user` is set if that one asks, whose rules cover only its own jobs.
pub(super) async fn update(
    api: &Api,
    change: BatchChange,
    user: Option<&OwnerName>,
) -> Result<Batch, ApiError> {
    check_name("batch", &change.batch)?;
    if change.halt_after == Some(Some(0)) {
        return Err(bad_request(
            "`halt_after` must be at least 1, or null for no limit",
        ));
    }
    api.loaded().await?;
    let accepted = api.read(api.bus.extent(Store::Jobs)).await?.last_seq;
    let turn = api.storing.lock().await;
    let (name, user, priority) = (change.batch.clone(), user.cloned(), change.priority);
    let rules =
        api.visit(move |core| views::rules_to_change(&core.logic, &name, user.as_ref(), priority));
    let rules = rules.await?.map_err(bad_request)?;
    api.set(Setting::Batch(rules.changed(
        &change,
        accepted,
        clock::wall(),
    )))
    .await?;
    drop(turn);
    Ok(api.visitor.with_log(&change.batch, views::batch).await?)
}
