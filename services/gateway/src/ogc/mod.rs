//! OGC API - Processes, Part 1: Core, version 1.0. Its "process" is our service.

mod body;
mod callbacks;
mod discovery;
mod durable;
mod execute;
mod form;
mod jobs;
mod json;
pub(crate) mod kept;
mod leftovers;
mod list;
mod openapi;
mod outbound;
mod outputs;
mod prefer;
mod ranges;
mod request;
mod results;
mod status;

use std::{num::IntErrorKind, sync::Arc};

use axum::{
    Router,
    extract::{FromRequestParts, Path},
    http::request::Parts,
    routing::{get, post},
};
pub(crate) use callbacks::call_back;
pub(crate) use discovery::describe;
pub(crate) use durable::UrgentRejected;
pub(crate) use execute::{execute, executed};
pub(crate) use jobs::{hides_stderr, is_dismissed};
pub(crate) use outbound::Outbound;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Gateway, problem::Problem};

const RELATIONS: &str = "http://www.opengis.net/def/rel/ogc/1.0";
/// The standard's own default and maximum for `limit`.
const LIMITS: (usize, usize) = (10, 10_000);

pub(crate) fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/", get(discovery::landing))
        .route("/api", get(openapi::document))
        .route("/conformance", get(discovery::conformance))
        .route("/processes", get(discovery::list))
        .route("/processes/{id}", get(discovery::one))
        .route("/processes/{id}/execution", post(execute::by_name))
        .route("/jobs", get(list::jobs))
        .route("/jobs/{id}", get(status::one).delete(status::dismiss))
        .route("/jobs/{id}/results", get(results::all))
        .route("/jobs/{id}/results/{output}", get(results::one))
}

/// From the system, since two gateways that chose one id would mix up their callers' results.
fn random() -> Result<u128, Problem> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(Problem::unavailable)?;
    Ok(u128::from_le_bytes(bytes))
}

fn link(rel: &str, href: String) -> Value {
    json!({"rel": rel, "href": href, "type": "application/json"})
}

/// As [`Path`], but it fails with a problem document.
pub(crate) struct Named<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Named<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(names)| Self(names))
            .map_err(Problem::bad_request)
    }
}

/// A query string.
pub(crate) struct Parameters(Vec<(String, String)>);

impl Parameters {
    /// A filter that was ignored would give a wrong answer. `f` picks a format, and there is one.
    pub(crate) fn parse(query: Option<&str>, known: &[&str]) -> Result<Self, Problem> {
        let pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
        let pairs: Vec<_> = pairs.into_owned().filter(|(name, _)| name != "f").collect();
        match pairs.iter().find(|(name, _)| !known.contains(&&**name)) {
            None => Ok(Self(pairs)),
            Some((name, _)) => Err(Problem::bad_request(format!(
                "the parameter `{name}` is unknown: use {known:?}"
            ))),
        }
    }

    /// A list may be given with commas, or by repeating its name.
    fn all(&self, name: &str) -> Vec<&str> {
        let given = self.0.iter().filter(|(key, _)| key == name);
        given.flat_map(|(_, value)| value.split(',')).collect()
    }

    pub(crate) fn one(&self, name: &str) -> Option<&str> {
        self.all(name).pop()
    }

    fn limit(&self) -> Result<usize, Problem> {
        match self.one("limit").map_or(Ok(LIMITS.0), str::parse) {
            Err(cause) if *cause.kind() == IntErrorKind::PosOverflow => Ok(LIMITS.1),
            Ok(limit @ 1..) => Ok(limit.min(LIMITS.1)),
            _ => Err(Problem::bad_request("`limit` must be 1 or more")),
        }
    }

    /// The links of a page of a list, given where the next page begins.
    fn links(&self, list: &str, next: Option<&str>) -> Vec<Value> {
        let at = |cursor: Option<&str>| {
            let mut query = form_urlencoded::Serializer::new(String::new());
            query.extend_pairs(self.0.iter().filter(|(name, _)| name != "cursor"));
            query.extend_pairs(cursor.map(|cursor| ("cursor", cursor)));
            let href = format!("{list}?{}", query.finish());
            href.trim_end_matches('?').to_owned()
        };
        let mut links = vec![link("self", at(self.one("cursor")))];
        links.extend(next.map(|_| link("next", at(next))));
        links
    }
}
