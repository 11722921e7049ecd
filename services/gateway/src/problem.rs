//! Failures, as the problem documents of RFC 9457.

use std::fmt::Display;

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use plimsoll_client::ErrorKind;
use serde::Serialize;
use serde_json::{Value, json};
use tracing::warn;

use crate::logic::BadInput;

const OGC_EXCEPTIONS: &str = "http://www.opengis.net/def/exceptions/ogcapi-processes-1/1.0";
/// Seconds. A failover takes about this long.
const RETRY_AFTER: HeaderValue = HeaderValue::from_static("5");
/// A parser's complaint can quote the caller's text, which can be as long as the request.
const MAX_DETAIL_CHARS: usize = 600;

#[derive(Debug, thiserror::Error)]
#[error("{}", document["detail"].as_str().unwrap_or_default())]
pub(crate) struct Problem {
    status: StatusCode,
    document: Value,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: impl ToString) -> Self {
        let detail: String = detail.to_string().chars().take(MAX_DETAIL_CHARS).collect();
        let document = json!({
            "type": "about:blank",
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "detail": detail,
        });
        Self { status, document }
    }

    pub(crate) fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(crate) fn unavailable(detail: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    pub(crate) fn over_limit(detail: impl ToString) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, detail)
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.status
    }

    /// The cause goes to the log: it names the servers, and its advice is for an operator.
    pub(crate) fn outage(cause: impl Display) -> Self {
        warn!("{cause}");
        Self::unavailable("the cluster does not answer: the gateway's log has the cause")
    }

    /// A 404 of a type that the standard names.
    pub(crate) fn missing(exception: &str, detail: impl ToString) -> Self {
        let exception = format!("{OGC_EXCEPTIONS}/{exception}");
        Self::new(StatusCode::NOT_FOUND, detail).with("type", exception)
    }

    pub(crate) fn with(mut self, field: &str, value: impl Serialize) -> Self {
        self.document[field] = json!(value);
        self
    }

    /// Names the input that is at fault.
    pub(crate) fn of_input(self, name: &str) -> Self {
        Self::new(self.status, format!("the input `{name}`: {self}")).with("input", name)
    }
}

impl From<BadInput> for Problem {
    fn from(bad: BadInput) -> Self {
        let problem = Self::bad_request(&bad).with("input", bad.input);
        problem.with("type", "InvalidParameterValue")
    }
}

impl From<plimsoll_client::Error> for Problem {
    fn from(error: plimsoll_client::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::new(StatusCode::NOT_FOUND, error),
            ErrorKind::Invalid => Self::bad_request(error),
            ErrorKind::Unexpected => Self::new(StatusCode::BAD_GATEWAY, error),
            ErrorKind::Refused if error.is_over_limit() => Self::over_limit(error),
            ErrorKind::Refused => Self::unavailable(error),
            _ => Self::outage(error),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = typed("application/problem+json", &self.document);
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        match self.status {
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
                headers.insert(header::RETRY_AFTER, RETRY_AFTER)
            }
            StatusCode::UNAUTHORIZED => {
                headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            _ => None,
        };
        response
    }
}

/// A JSON response.
pub(crate) fn reply(document: &impl Serialize) -> Response {
    typed("application/json", document)
}

pub(crate) fn typed(media_type: &'static str, document: &impl Serialize) -> Response {
    let media_type = [(header::CONTENT_TYPE, HeaderValue::from_static(media_type))];
    let text = serde_json::to_string(document).expect("our maps have text keys");
    (media_type, text + "\n").into_response()
}
