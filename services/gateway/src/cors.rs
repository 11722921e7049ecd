//! Letting the pages of named sites call the services. The console and the metrics stay closed.

use axum::{
    http::{HeaderMap, HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};

use crate::access::Origin;

const ANY: &str = "*";
const EXPOSED: HeaderValue = HeaderValue::from_static(
    "location, link, preference-applied, retry-after, etag, content-range, content-disposition",
);

pub(crate) struct Origins(Vec<String>);

impl Origins {
    pub(crate) fn new(given: &[String], has_token: bool) -> Result<Self, String> {
        let sites = given.iter().map(|text| {
            match text.as_str() {
                ANY if has_token => Ok(text.clone()),
                ANY => Err("without a token, any page could then run the services"),
                _ if text.contains(ANY) => Err("name each site, or give `*` alone"),
                _ => Origin::without_path(text).map(|origin| origin.site),
            }
            .map_err(|why| format!("--allow-origin {text:?}: {why}"))
        });
        Ok(Self(sites.collect::<Result<_, _>>()?))
    }

    /// The request's `Origin`, if that may use its path.
    pub(crate) fn allowed<'a>(&self, request: &'a Parts) -> Option<&'a HeaderValue> {
        let (origin, path) = (request.headers.get(header::ORIGIN)?, request.uri.path());
        let is_named = self.0.iter().any(|site| site == ANY || origin == site);
        (is_named && !path.starts_with("/ui") && path != "/metrics").then_some(origin)
    }
}

/// A browser asks first, and without the key.
pub(crate) fn preflight(asked: &HeaderMap) -> Response {
    let headers = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE"),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
    ];
    let wanted = asked.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    let allowed = wanted.map(|names| [(header::ACCESS_CONTROL_ALLOW_HEADERS, names)]);
    (StatusCode::NO_CONTENT, headers, allowed, ()).into_response()
}

pub(crate) fn share(mut response: Response, allowed: Option<HeaderValue>) -> Response {
    if let Some(origin) = allowed {
        response.headers_mut().extend([
            (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin),
            (header::ACCESS_CONTROL_EXPOSE_HEADERS, EXPOSED),
            (header::VARY, header::ORIGIN.into()),
        ]);
    }
    response
}
