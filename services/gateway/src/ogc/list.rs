//! The list of a caller's jobs, with the filters of the class `job-list`.

use std::{
    collections::BTreeSet,
    ops::RangeInclusive,
    time::{Duration, SystemTime},
};

use axum::{extract::RawQuery, response::Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use plimsoll_protocol::{
    Timestamp,
    api::{self, JobSummary, ListRequest},
};
use serde_json::{Value, json};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};
use tokio::time::timeout;

use super::{
    Parameters,
    jobs::{Execution, blames_caller, is_dismissed},
    status::{self, STATUSES},
};
use crate::{
    logic::Ticket,
    problem::{Problem, reply},
    registry::Snapshot,
    routes::Visit,
};

/// The most queries for one page of a list. After them the page is returned, even if it is short.
const MAX_QUERIES: usize = 100;
/// The first list in a while has to wait for the distributor to read its history.
const LISTING: Duration = Duration::from_secs(20);
/// Rows whose details are read at once.
const READS: usize = 16;

/// The distributor lists one kind and one state at a time, so a list is a series of such parts.
fn parts<'a>(
    known: &'a Snapshot,
    asked: &Parameters,
) -> Result<Vec<(&'a String, Option<api::State>)>, Problem> {
    let (names, words) = (asked.all("processID"), asked.all("status"));
    let mut states = BTreeSet::new();
    for word in &words {
        let meant = STATUSES.iter().filter(|(_, known)| known == word);
        if meant.clone().count() == 0 {
            let rule = "`status` must be accepted, running, successful, failed or dismissed";
            return Err(Problem::bad_request(rule));
        }
        states.extend(meant.map(|(state, _)| Some(*state)));
    }
    states.extend(words.is_empty().then_some(None));
    let types = asked.all("type");
    let any = types.is_empty() || types.contains(&"process");
    let mut services: BTreeSet<_> = known.services.keys().chain(known.deployed.keys()).collect();
    services.retain(|name| any && (names.is_empty() || names.contains(&name.as_str())));
    let parts = services
        .into_iter()
        .flat_map(|name| states.iter().map(move |state| (name, *state)));
    Ok(parts.collect())
}

/// `datetime`: one moment, or two with a slash between them, of which one may be left open.
fn period(asked: &Parameters) -> Option<[Option<Timestamp>; 2]> {
    let moment = |text: &str| {
        // The `+` of an offset that nobody has encoded arrives as a space.
        let time = OffsetDateTime::parse(&text.replace(' ', "+"), &Rfc3339).ok()?;
        Some(Some(Timestamp::from(SystemTime::from(time))))
    };
    let end = |text| {
        if ["", ".."].contains(&text) {
            Some(None)
        } else {
            moment(text)
        }
    };
    match asked
        .one("datetime")
        .map(|text| (text, text.split_once('/')))
    {
        None => Some([None, None]),
        Some((_, Some((since, until)))) => Some([end(since)?, end(until)?]),
        Some((text, None)) => Some([moment(text)?; 2]),
    }
}

/// `minDuration` and `maxDuration`, if either is given.
fn durations(asked: &Parameters) -> Result<Option<RangeInclusive<f64>>, Problem> {
    let seconds = |name| {
        let refuse = || Problem::bad_request(format!("`{name}` must be a whole number of seconds"));
        let is_whole = |text: &&str| {
            text.trim_start_matches('-')
                .bytes()
                .all(|b| b.is_ascii_digit())
        };
        let number = |text| {
            Some(text)
                .filter(is_whole)
                .and_then(|text| text.parse::<f64>().ok())
        };
        asked
            .one(name)
            .map(|text| number(text).ok_or_else(refuse))
            .transpose()
    };
    let (least, most) = (seconds("minDuration")?, seconds("maxDuration")?);
    Ok(least
        .or(most)
        .map(|_| least.unwrap_or(f64::MIN)..=most.unwrap_or(f64::MAX)))
}

fn duration(status: &Value) -> Option<f64> {
    let time = |field: &str| status[field].as_str()?.parse::<Timestamp>().ok();
    let end = time("finished").unwrap_or_else(|| SystemTime::now().into());
    Some(end.since(time("started")?).as_secs_f64())
}

/// `None` for a job that is not the caller's to see.
async fn row(visit: &Visit, service: &str, job: JobSummary) -> Result<Option<Value>, Problem> {
    let ticket =
        Ticket::read(job.meta.as_ref()).filter(|_| Ticket::service(&job.id) == Some(service));
    let Some(mut ticket) = ticket.filter(|ticket| visit.caller.may_read(ticket)) else {
        return Ok(None);
    };
    if blames_caller(&ticket, job.exit_code, job.reason) {
        // Its message is in its stderr, which a summary lacks.
        return Ok(match Execution::read(&visit.gateway, &job.id).await? {
            Some(execution) => Some(status::describe(visit, &execution).await),
            None => None,
        });
    } else if is_dismissed(&visit.gateway, &job).await? {
        return Ok(None);
    }
    ticket.conduct.hide_stderr |= visit.gateway.registry.now().hides_stderr(service);
    Ok(Some(status::of_summary(visit, &job, &ticket).await))
}

pub(super) async fn jobs(visit: Visit, RawQuery(query): RawQuery) -> Result<Response, Problem> {
    let names = [
        "processID",
        "status",
        "type",
        "datetime",
        "minDuration",
        "maxDuration",
        "limit",
        "cursor",
    ];
    let (asked, known) = (
        Parameters::parse(query.as_deref(), &names)?,
        visit.gateway.registry.now(),
    );
    let (parts, limit, durations) = (parts(&known, &asked)?, asked.limit()?, durations(&asked)?);
    let rule = "`datetime` must be like 2027-01-31T12:00:00Z, or two such with `/` between, or `..` for one";
    let [since, until] = period(&asked).ok_or_else(|| Problem::bad_request(rule))?;
    let place = asked.one("cursor").unwrap_or("0.").split_once('.');
    let place = place.and_then(|(part, cursor)| Some((part.parse::<usize>().ok()?, cursor)));
    let (mut part, cursor) =
        place.ok_or_else(|| Problem::bad_request("`cursor` is not one that a page gave"))?;

    let (mut jobs, mut request) = (Vec::new(), ListRequest::default());
    request.cursor = Some(cursor.to_owned()).filter(|cursor| !cursor.is_empty());
    (request.owner, request.since, request.until) = (visit.caller.owner().cloned(), since, until);
    for _ in 0..MAX_QUERIES {
        let Some((service, state)) = parts.get(part).filter(|_| jobs.len() < limit) else {
            break;
        };
        (request.kind, request.state) = (Some(service.to_string()), *state);
        request.limit = Some(limit - jobs.len());
        let page = timeout(LISTING, visit.gateway.client()?.jobs(&request)).await;
        let mut page = page.map_err(|_| Problem::unavailable("the list is not ready yet"))??;
        // The first release ignores the period.
        page.jobs
            .retain(|job| request.covers(job.about.submitted.or(job.time)));
        let rows = stream::iter(page.jobs).map(|job| row(&visit, service, job));
        let rows: Vec<_> = rows.buffered(READS).try_collect().await?;
        let lasts = |status: &Value| {
            durations
                .iter()
                .all(|it| duration(status).is_some_and(|s| it.contains(&s)))
        };
        jobs.extend(rows.into_iter().flatten().filter(lasts));
        part += usize::from(page.cursor.is_none());
        request.cursor = page.cursor;
    }
    let next = format!("{part}.{}", request.cursor.unwrap_or_default());
    let links = asked.links(
        &format!("{}/jobs", visit.base),
        (part < parts.len()).then_some(&next),
    );
    Ok(reply(&json!({"jobs": jobs, "links": links})))
}
