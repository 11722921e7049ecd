//! `jobs.list`. The logic picks the jobs; each one's details are then read where they are.

use std::collections::VecDeque;

use futures_util::{StreamExt, stream};
use plimsoll_protocol::{
    FinalState,
    api::{ApiError, JobState, JobSummary, Jobs, ListRequest},
};
use plimsoll_wire::Seq;

use super::{Api, bad_request, pages::PAGE_BYTES, unavailable};
use crate::logic::views;
use crate::{
    driver::encode,
    logic::views::{Listed, Place},
};

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;
const READS_AT_ONCE: usize = 32;
/// Calls into the logic, of some 50,000 jobs each, before a page is given out short.
const MAX_SCANS: usize = 20;
/// Batches that can be paged through at the same time without being worked out again.
const SNAPSHOTS: usize = 4;

/// The batches that are being listed, each as it was at its first page.
pub(super) type Snapshots = VecDeque<(ListRequest, Vec<Listed>)>;

/// A job may have moved on since it was picked, and the logic picks some by too little.
fn matches(request: &ListRequest, row: &JobSummary) -> bool {
    let owner = (!row.forgotten).then(|| row.about.owner.clone().unwrap_or_default());
    request.covers(row.about.submitted.or(row.time))
        && request.state.is_none_or(|state| state == row.state)
        && (request.owner.is_none() || request.owner == owner)
}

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
            .map(|text| text.parse::<Place>())
            .transpose();
        let cursor = cursor.map_err(|_| bad_request("`cursor` is not one that a page gave"))?;
        self.loaded().await?;
        let mut page = Jobs::default();
        page.behind = cursor.is_none() && self.catch_up(None).await?;
        let (picked, mut next) = match request.batch.clone() {
            Some(name) => (self.pick_from_batch(&request, name, cursor, limit, &mut page)).await?,
            None => self.pick(&request, cursor, limit).await?,
        };
        let rows = picked
            .into_iter()
            .map(async |listed| (listed.place, self.row(&request, listed).await));
        let (mut rows, mut bytes) = (stream::iter(rows).buffered(READS_AT_ONCE), 0);
        while let Some((place, row)) = rows.next().await {
            if let Some(row) = row?.filter(|row| matches(&request, row)) {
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

    async fn row(
        &self,
        request: &ListRequest,
        listed: Listed,
    ) -> Result<Option<JobSummary>, ApiError> {
        let job = self.detailed(&listed.id).await?;
        let Some((seq, state)) = listed.ended else {
            return Ok(job.and_then(JobSummary::of));
        };
        let job = match (job, state) {
            (None, FinalState::Failed) => self.ended(&listed.id, "rejected").await?,
            (job, _) => job,
        };
        Ok(match job.as_ref().map(|job| &job.state) {
            Some(JobState::Finished(done)) if done.seq == seq => {
                let is_of =
                    |kind: &String| done.kind == *kind || done.kind_alias.as_ref() == Some(kind);
                let is_wanted = request.kind.iter().all(is_of);
                job.filter(|_| is_wanted).and_then(JobSummary::of)
            }
            _ if request.kind.is_some() => None,
            Some(JobState::Rejected(rejected)) if rejected.seq == seq => {
                let batch = rejected.batch.clone().unwrap_or_default();
                let mut row = JobSummary::forgotten(listed.id, state, batch);
                (row.forgotten, row.about.owner) = (false, rejected.owner.clone());
                row.message = Some(format!("rejected: {}", rejected.message));
                Some(row)
            }
            _ => {
                (request.batch.clone()).map(|batch| JobSummary::forgotten(listed.id, state, batch))
            }
        })
    }

    async fn pick(
        &self,
        request: &ListRequest,
        cursor: Option<Place>,
        limit: usize,
    ) -> Result<(Vec<Listed>, Option<Place>), ApiError> {
        if request.state.is_none_or(|state| state.has_ended()) {
            self.read_history().await?;
        }
        let (mut picked, mut next) = (Vec::new(), cursor.or(Some(Place(Seq::MAX, 0))));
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
        cursor: Option<Place>,
        limit: usize,
        page: &mut Jobs,
    ) -> Result<(Vec<Listed>, Option<Place>), ApiError> {
        let kept = {
            let mut snapshots = self.snapshots.lock().await;
            let index = snapshots.iter().position(|(asked, _)| asked == request);
            index.and_then(|index| snapshots.remove(index))
        };
        let all = match kept.filter(|_| cursor.is_some()) {
            Some((_, all)) => all,
            None => {
                let request = request.clone();
                let list = move |logic: &_, name: &_| views::list_batch(logic, &request, name);
                let batch = self.visitor.with_log(&name, list).await?;
                (page.forgotten, page.forgotten_failures) = batch.forgotten;
                batch.jobs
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
