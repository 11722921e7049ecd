//! `jobs.list`. The logic picks the jobs; each one's details are then read where they are.

use std::collections::VecDeque;

use futures_util::{StreamExt, stream};
use plimsoll_protocol::api::{ApiError, JobSummary, Jobs, ListRequest};
use plimsoll_wire::Seq;

use super::{Api, bad_request, pages::PAGE_BYTES, unavailable};
use crate::logic::views;
use crate::{driver::encode, logic::views::Listed};

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;
const READS_AT_ONCE: usize = 32;
/// Calls into the logic, of some 50,000 jobs each, before a page is given out short.
const MAX_SCANS: usize = 20;
/// Batches that can be paged through at the same time without being worked out again.
const SNAPSHOTS: usize = 4;

/// The batches that are being listed, each as it was at its first page.
pub(super) type Snapshots = VecDeque<(ListRequest, Vec<Listed>)>;

impl Api {
    /// Just after a failover, the kinds and states of some jobs are not known yet.
    pub(super) async fn loaded(&self) -> Result<(), ApiError> {
        let loaded = self.visit(|core| views::has_loaded(&core.logic)).await?;
        loaded
            .then_some(())
            .ok_or_else(|| unavailable("the queue is still being loaded"))
    }

    pub(super) async fn list(&self, mut request: ListRequest) -> Result<Jobs, ApiError> {
        let limit = request
            .limit
            .take()
            .unwrap_or(DEFAULT_PAGE)
            .min(LARGEST_PAGE);
        if limit == 0 {
            return Err(bad_request("`limit` must be at least 1"));
        }
        let cursor = request
            .cursor
            .take()
            .map(|text| text.parse::<Seq>())
            .transpose();
        let cursor = cursor.map_err(|_| bad_request("`cursor` is not one that a page gave"))?;
        self.loaded().await?;
        let mut page = Jobs::default();
        page.behind = cursor.is_none() && self.catch_up(None).await?;
        let (picked, mut next) = match request.batch.clone() {
            Some(name) => self.pick_from_batch(&request, name, cursor, limit).await?,
            None => self.pick(&request, cursor, limit).await?,
        };
        let rows = picked
            .into_iter()
            .map(|Listed { place, id }| async move { (place, self.detailed(&id).await) });
        let (mut rows, mut bytes) = (stream::iter(rows).buffered(READS_AT_ONCE), 0);
        while let Some((place, job)) = rows.next().await {
            // It may have moved on since it was picked.
            let still = |row: &JobSummary| request.state.is_none_or(|state| state == row.state);
            if let Some(row) = job?.and_then(JobSummary::of).filter(still) {
                bytes += encode(&row).len();
                page.jobs.push(row);
            }
            if bytes > self.bus.fit(PAGE_BYTES) {
                next = Some(place);
                break;
            }
        }
        page.cursor = next.map(|place| place.to_string());
        Ok(page)
    }

    async fn pick(
        &self,
        request: &ListRequest,
        cursor: Option<Seq>,
        limit: usize,
    ) -> Result<(Vec<Listed>, Option<Seq>), ApiError> {
        if request.state.is_none_or(|state| state.has_ended()) {
            self.read_history().await?;
        }
        let (mut picked, mut next) = (Vec::new(), cursor.or(Some(Seq::MAX)));
        for _ in 0..MAX_SCANS {
            let Some(before) = next.filter(|_| picked.len() < limit) else {
                break;
            };
            let (request, most) = (request.clone(), limit - picked.len());
            let found = self
                .visit(move |core| views::list(&core.logic, &request, before, most))
                .await?;
            picked.extend(found.0);
            next = found.1;
        }
        Ok((picked, next))
    }

    async fn pick_from_batch(
        &self,
        request: &ListRequest,
        name: String,
        cursor: Option<Seq>,
        limit: usize,
    ) -> Result<(Vec<Listed>, Option<Seq>), ApiError> {
        let kept = {
            let mut snapshots = self.snapshots.lock().await;
            let index = snapshots.iter().position(|(asked, _)| asked == request);
            index.and_then(|index| snapshots.remove(index))
        };
        let all = match kept.filter(|_| cursor.is_some()) {
            Some((_, all)) => all,
            None => {
                self.read_history().await?;
                let request = request.clone();
                self.visit(move |core| views::list_batch(&core.logic, &request, &name))
                    .await?
            }
        };
        let rest = &all[all.partition_point(|job| Some(job.place) <= cursor)..];
        let picked = rest[..limit.min(rest.len())].to_vec();
        let next = picked
            .last()
            .filter(|_| rest.len() > limit)
            .map(|job| job.place);
        if next.is_some() {
            let mut snapshots = self.snapshots.lock().await;
            snapshots.push_front((request.clone(), all));
            snapshots.truncate(SNAPSHOTS);
        }
        Ok((picked, next))
    }
}
