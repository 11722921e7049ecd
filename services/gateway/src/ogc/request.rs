//! An execute request: its headers, its JSON, and the forms in which it may give an input.

use std::{collections::BTreeMap, time::Duration};

use axum::{
    body::{Body, HttpBody},
    http::{HeaderMap, StatusCode, header},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{body::Allowance, references::resolve};
use crate::{
    Gateway,
    access::text,
    logic::{BadInput, Form, Format, Given, Input, Mode, Order, Service, Ticket},
    problem::Problem,
};

const EXAMPLE: &str = r#"the body must be a JSON object such as {"inputs": {"n": 91}}"#;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Execute<'a> {
    #[serde(default, borrow)]
    inputs: BTreeMap<String, &'a RawValue>,
    #[serde(default)]
    outputs: BTreeMap<String, Wanted>,
    #[serde(default)]
    response: Form,
    subscriber: Option<IgnoredAny>,
    /// Some clients repeat the service here.
    #[serde(default, rename = "process", alias = "id")]
    _service: IgnoredAny,
}

#[derive(Deserialize)]
struct Wanted {
    format: Option<Format>,
    #[serde(default, rename = "transmissionMode")]
    mode: Mode,
}

/// An input that is an object: a link, or a value with its format.
#[derive(Deserialize)]
struct Wrapped<'a> {
    href: Option<String>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    encoding: Option<String>,
    /// Where the standard's drafts, and some clients, put the encoding.
    #[serde(default)]
    format: serde_json::Value,
}

/// The `Prefer` header of RFC 7240. What is not understood is ignored, as it asks.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Prefer {
    pub respond_async: bool,
    pub wait: Option<Duration>,
}

impl Prefer {
    pub(super) fn read(headers: &HeaderMap) -> Self {
        let mut prefer = Self::default();
        let lines = headers.get_all("prefer").iter().flat_map(|v| v.to_str());
        for preference in lines.flat_map(|line| line.split([',', ';'])) {
            let (name, value) = preference.split_once('=').unwrap_or((preference, ""));
            let seconds = value.trim_matches([' ', '"']).parse().ok();
            match name.trim().to_ascii_lowercase().as_str() {
                "respond-async" => prefer.respond_async = true,
                "wait" => prefer.wait = seconds.map(|s: u64| Duration::from_secs(s.max(1))),
                _ => {}
            }
        }
        prefer
    }
}

/// A browser sends JSON to another site only after a CORS preflight, so requiring it keeps other
/// sites out.
fn check_media_type(headers: &HeaderMap) -> Result<(), Problem> {
    let media_type = text(headers, header::CONTENT_TYPE).and_then(|t| t.split(';').next());
    if media_type.is_some_and(|t| t.trim().eq_ignore_ascii_case("application/json")) {
        return Ok(());
    }
    let detail = "send `Content-Type: application/json`, as `curl --json` does";
    Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail))
}

/// A request that has passed its checks.
pub(super) struct Asked {
    pub order: Order,
    pub ticket: Ticket,
    /// Whether an input came by a link.
    pub has_links: bool,
}

pub(super) async fn read(
    gateway: &Gateway,
    base: &str,
    service: &Service,
    (headers, body): (&HeaderMap, Body),
    allowance: &mut Allowance<'_>,
) -> Result<Asked, Problem> {
    check_media_type(headers)?;
    allowance.expect(body.size_hint().lower())?;
    let body = allowance.read(body.into_data_stream()).await?;
    let request = parse(&body)?;
    check_outputs(service, &request)?;
    let (mut given, mut has_links) = (BTreeMap::new(), false);
    for (name, json) in request.inputs {
        let source = unwrap(service.input(&name)?, json);
        let value = match source.map_err(|rule| BadInput::new(&name, rule))? {
            Source::Here(value) => value,
            Source::Link(href) => {
                has_links = true;
                let bytes = Box::pin(resolve(gateway, base, &href, allowance)).await;
                Given::Bytes(bytes.map_err(|problem| problem.of_input(&name))?)
            }
        };
        given.insert(name, value);
    }
    let outputs = request.outputs.into_iter().map(|(n, w)| (n, w.mode));
    let ticket = Ticket::new(request.response, outputs.collect());
    let order = service.order(given)?;
    Ok(Asked {
        order,
        ticket,
        has_links,
    })
}

fn check_outputs(service: &Service, request: &Execute) -> Result<(), Problem> {
    for (name, wanted) in &request.outputs {
        let checked = match (service.outputs.get(name), &wanted.format) {
            (Some(output), Some(format)) => format.check(output, request.response, wanted.mode),
            (Some(_), None) => Ok(()),
            (None, _) => {
                let known: Vec<_> = service.outputs.keys().collect();
                Err(format!("is unknown: the outputs are {known:?}"))
            }
        };
        checked.map_err(|rule| Problem::bad_request(format!("the output `{name}` {rule}")))?;
    }
    Ok(())
}

fn parse(body: &[u8]) -> Result<Execute<'_>, Problem> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    // Left to itself, serde would fill a struct from an array.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(Problem::bad_request(EXAMPLE));
    }
    match serde_json::from_slice::<Execute>(body) {
        Err(cause) => Err(Problem::bad_request(format!("{EXAMPLE}: {cause}"))),
        Ok(request) if request.subscriber.is_some() => Err(Problem::bad_request(
            "nobody would call the `subscriber`: ask /jobs/{id} for the job's status",
        )),
        Ok(request) => Ok(request),
    }
}

enum Source {
    Here(Given),
    Link(String),
}

fn unwrap(input: &Input, json: &RawValue) -> Result<Source, String> {
    let plain = |json: &RawValue| Ok(Source::Here(Given::Json(json.get().into())));
    if !json.get().starts_with('{') {
        return plain(json);
    }
    let rule = "must be a plain value, or an object with either `value` or `href`";
    let wrapped: Wrapped =
        serde_json::from_str(json.get()).map_err(|cause| format!("{rule}: {cause}"))?;
    let encoding = (wrapped.encoding.as_deref()).or(wrapped.format["encoding"].as_str());
    match (wrapped.href, wrapped.value, encoding) {
        (Some(_), None, Some(encoding)) if encoding.eq_ignore_ascii_case("base64") => {
            Err("is a link, which is read as it is: leave out `encoding`".into())
        }
        (Some(href), None, _) => Ok(Source::Link(href)),
        (None, Some(value), Some(encoding)) => {
            input.decode(value.get(), encoding).map(Source::Here)
        }
        (None, Some(value), None) => plain(value),
        _ => Err(rule.into()),
    }
}
