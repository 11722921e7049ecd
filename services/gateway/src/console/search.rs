//! The search for jobs, a page at a time and the newest first.

use std::{fmt::Display, str::FromStr, time::Duration};

use axum::{extract::RawQuery, response::Response};
use plimsoll_client::Client;
use plimsoll_protocol::{
    JobId,
    api::{JobSummary, Jobs, ListRequest},
};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::view;
use crate::{
    Gateway,
    access::Caller,
    problem::{Problem, reply},
    routes::Visit,
};

/// A page's usual and largest number of rows.
const LIMITS: (usize, usize) = (50, 200);
/// The first search in a while has to wait for the distributor to read its history.
const SEARCHING: Duration = Duration::from_secs(20);
/// After so many queries a page is given out short.
const MAX_QUERIES: usize = 20;
/// Rows to a query while looking for where a key's last page ended: the most that one gives.
const SKIPPED_AT_ONCE: usize = 1000;

/// The rows, and where the next page begins.
type Page = (Vec<JobSummary>, Option<String>);

pub(super) async fn page(
    Visit {
        gateway, caller, ..
    }: Visit,
    RawQuery(query): RawQuery,
) -> Result<Response, Problem> {
    let (mut request, limit) = parse(&query.unwrap_or_default())?;
    let search = Search {
        client: gateway.client()?,
        deadline: Instant::now() + SEARCHING,
        gateway: &gateway,
        caller: &caller,
        limit,
    };
    let (jobs, cursor) = match &caller {
        Caller::Key { owner, .. } if request.owner.get_or_insert(owner.clone()) != owner => {
            Page::default()
        }
        Caller::Key { .. } => search.own(request).await?,
        _ => search.all(request).await?,
    };
    let rows = jobs.iter().map(|job| {
        let mut row = json!(job);
        view::remove(&mut row, &["meta"]);
        view::withhold(&gateway, &caller, job, &mut row);
        row
    });
    let rows: Vec<_> = rows.collect();
    Ok(reply(&json!({"jobs": rows, "cursor": cursor})))
}

fn parse(query: &str) -> Result<(ListRequest, usize), Problem> {
    fn read<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<Option<T>, Problem> {
        let refuse = |cause| Problem::bad_request(format!("`{name}`: {cause}"));
        text.parse().map(Some).map_err(refuse)
    }
    let mut request = ListRequest::default();
    for (name, text) in form_urlencoded::parse(query.as_bytes()) {
        match &*name {
            "state" => request.state = read(&name, &text)?,
            "kind" => request.kind = read(&name, &text)?,
            "owner" => request.owner = read(&name, &text)?,
            "since" => request.since = read(&name, &text)?,
            "until" => request.until = read(&name, &text)?,
            "limit" => request.limit = read(&name, &text)?,
            "cursor" => request.cursor = read(&name, &text)?,
            _ => {
                let known = "state, kind, owner, since, until, limit or cursor";
                let detail = format!("the parameter `{name}` is unknown: use {known}");
                return Err(Problem::bad_request(detail));
            }
        }
    }
    match request.limit.unwrap_or(LIMITS.0) {
        0 => Err(Problem::bad_request("`limit` must be 1 or more")),
        limit => Ok((request, limit.min(LIMITS.1))),
    }
}

/// The filters that the first release's distributor ignores.
fn matches(request: &ListRequest, job: &JobSummary) -> bool {
    let (owner, time) = (&job.about.owner, job.about.submitted.or(job.time));
    (request.owner.is_none() || request.owner == Some(owner.clone().unwrap_or_default()))
        && request.covers(time)
}

struct Search<'a> {
    gateway: &'a Gateway,
    client: &'a Client,
    caller: &'a Caller,
    limit: usize,
    deadline: Instant,
}

impl Search<'_> {
    async fn ask(&self, request: &ListRequest) -> Result<Jobs, Problem> {
        let late = |_| Problem::unavailable("the search takes too long: try again, or narrow it");
        let page = timeout_at(self.deadline, self.client.jobs(request)).await;
        let mut page = page.map_err(late)??;
        (page.jobs).retain(|job| matches(request, job) && self.caller.may_see(job));
        Ok(page)
    }

    async fn all(&self, mut request: ListRequest) -> Result<Page, Problem> {
        let mut jobs = Vec::new();
        for _ in 0..MAX_QUERIES {
            request.limit = Some(self.limit - jobs.len());
            let page = self.ask(&request).await?;
            jobs.extend(page.jobs);
            request.cursor = page.cursor;
            if request.cursor.is_none() || jobs.len() >= self.limit {
                break;
            }
        }
        Ok((jobs, request.cursor))
    }

    /// The distributor's cursor counts everybody's jobs. So a key's is the id of its page's last
    /// job, is given only if another follows, and is found again from the top.
    async fn own(&self, mut request: ListRequest) -> Result<Page, Problem> {
        let gone = || Problem::bad_request("that page is gone: begin again with the newest jobs");
        let after = request.cursor.take().map(|id| id.parse::<JobId>());
        let mut after = after.transpose().map_err(|_| gone())?;
        let mut jobs = Vec::<JobSummary>::new();
        loop {
            request.limit = Some(after.as_ref().map_or(self.limit + 1, |_| SKIPPED_AT_ONCE));
            let turn = match after {
                Some(_) => Some(self.gateway.console.skipping.lock().await),
                None => None,
            };
            let page = self.ask(&request).await?;
            drop(turn);
            for job in page.jobs {
                if after.is_some() {
                    after.take_if(|id| *id == job.id);
                } else if view::is_shown(self.gateway, self.caller, &job).await? {
                    if let Some(last) = jobs.get(self.limit - 1) {
                        let cursor = last.id.to_string();
                        return Ok((jobs, Some(cursor)));
                    }
                    jobs.push(job);
                }
            }
            request.cursor = page.cursor;
            if request.cursor.is_none() {
                return after.map_or(Ok((jobs, None)), |_| Err(gone()));
            }
        }
    }
}
