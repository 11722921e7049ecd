//! An execute request: its headers, its JSON, and the forms in which it may give an input.

use std::collections::BTreeMap;

use axum::{
    body::{Body, HttpBody},
    http::{HeaderMap, StatusCode, header},
};
use plimsoll_protocol::{JobId, OwnerName, ServiceRef};
use ring::digest::{Context, SHA256};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{
    body::{Intake, paced},
    callbacks::{self, Targets},
    form,
    jobs::Execution,
    json, results,
};
use crate::{
    access::text,
    logic::{BadInput, Form, Format, Given, Input, Mode, Order, Service, Ticket},
    problem::Problem,
    routes::Visit,
};

const EXAMPLE: &str = r#"the body must be a JSON object such as {"inputs": {"n": 91}}"#;
const MAX_IDEMPOTENCY_KEY: usize = 255;
/// The members of the standard's qualified value, and of its link.
const WRAPPERS: [&[&str]; 2] = [
    &["value", "mediaType", "encoding", "schema", "format"],
    &["href", "rel", "type", "title", "hreflang"],
];

pub(super) type Inputs = BTreeMap<String, Given>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Execute<'a> {
    #[serde(default, borrow)]
    inputs: BTreeMap<String, &'a RawValue>,
    #[serde(default)]
    outputs: BTreeMap<String, Wanted>,
    #[serde(default)]
    response: Form,
    subscriber: Option<callbacks::Named>,
    /// The standard's drafts had this in place of `Prefer`, and its test suite still sends it.
    #[serde(default)]
    mode: Timing,
    /// Some clients repeat the service here.
    #[serde(default, rename = "process", alias = "id")]
    _service: IgnoredAny,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Timing {
    #[default]
    Auto,
    Sync,
    Async,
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
    #[serde(borrow, default, deserialize_with = "even_null")]
    value: Option<&'a RawValue>,
    encoding: Option<String>,
    /// Where the standard's drafts, and some clients, put the encoding.
    #[serde(default)]
    format: serde_json::Value,
}

fn even_null<'a, D: serde::Deserializer<'a>>(json: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(json).map(Some)
}

/// A request that has passed its checks.
pub(super) struct Asked {
    pub order: Order,
    pub ticket: Ticket,
    /// The job's id, if an `Idempotency-Key` decides it.
    pub id: Option<JobId>,
    pub subscriber: Option<Targets>,
    pub wants_async: bool,
    /// Whether it cannot be a call, whatever its service allows.
    pub wants_record: bool,
}

impl Asked {
    pub(super) fn new(
        service: &Service,
        inputs: Inputs,
        mut ticket: Ticket,
        caller: Option<&OwnerName>,
    ) -> Result<Self, BadInput> {
        let mut order = service.order(inputs)?;
        if let Some(owner) = caller {
            (order.job.owner, ticket.caller) = (Some(owner.clone()), Some(owner.clone()));
            (order.job.service)
                .get_or_insert_with(|| Box::new(ServiceRef::new(service.name.clone())));
        }
        (ticket.version, ticket.conduct) = (service.deployed, service.conduct.clone());
        Ok(Self {
            order,
            ticket,
            id: None,
            subscriber: None,
            wants_async: false,
            wants_record: false,
        })
    }
}

/// Whether the body is a form, and else it is JSON. Other types are refused: a browser sends JSON to
/// another site only after a preflight, and names the origin of any form.
fn form_type(headers: &HeaderMap) -> Result<Option<&str>, Problem> {
    let refuse = |detail| Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail));
    let is_coded =
        |coding: &header::HeaderValue| !coding.as_bytes().eq_ignore_ascii_case(b"identity");
    let media_type = text(headers, header::CONTENT_TYPE).unwrap_or_default();
    match media_type.split(';').next().unwrap_or_default().trim() {
        _ if headers
            .get_all(header::CONTENT_ENCODING)
            .iter()
            .any(is_coded) =>
        {
            refuse("send the body as it is, without a `Content-Encoding`")
        }
        essence if essence.eq_ignore_ascii_case("application/json") => Ok(None),
        essence if essence.eq_ignore_ascii_case("multipart/form-data") => Ok(Some(media_type)),
        _ => refuse(
            "send `Content-Type: application/json`, as `curl --json` does, or a form, as `curl -F` does",
        ),
    }
}

/// Its draft makes it a quoted string, and most clients send it bare.
fn idempotency_key(headers: &HeaderMap) -> Result<Option<&[u8]>, Problem> {
    let mut given = headers
        .get_all("idempotency-key")
        .iter()
        .map(|key| key.as_bytes());
    let Some(key) = given.next() else {
        return Ok(None);
    };
    if given.next().is_some() || !(1..=MAX_IDEMPOTENCY_KEY).contains(&key.len()) {
        let rule = format!("send one `Idempotency-Key`, of 1 to {MAX_IDEMPOTENCY_KEY} bytes");
        return Err(Problem::bad_request(rule));
    }
    let quoted = key
        .strip_prefix(b"\"")
        .and_then(|key| key.strip_suffix(b"\""));
    Ok(quoted.or(Some(key)))
}

pub(super) async fn read(
    visit: &Visit,
    service: &Service,
    headers: &HeaderMap,
    body: Body,
    intake: &mut Intake<'_>,
) -> Result<Asked, Problem> {
    let (form_type, key) = (form_type(headers)?, idempotency_key(headers)?);
    let (json, mut given) = match form_type {
        Some(media_type) => {
            let (given, json) = Box::pin(form::read(service, media_type, body, intake)).await?;
            (json.unwrap_or_else(|| b"{}".into()), given)
        }
        None => json::read(service, body, intake).await?,
    };
    let request = parse(&json)?;
    check_outputs(service, &request)?;
    let subscriber = request
        .subscriber
        .map(|named| named.check(&visit.gateway.args))
        .transpose()?;
    let mut links = BTreeMap::new();
    for (name, json) in request.inputs {
        let input = service.input(&name)?;
        let source = unwrap(input, json).map_err(|rule| BadInput::new(&name, rule))?;
        let value = match source {
            _ if form_type.is_some() && given.contains_key(&name) => {
                Err(BadInput::new(&name, "is given twice"))?
            }
            Source::Here(_, encoding) if given.contains_key(&name) => {
                json::check_encoding(&name, encoding.as_deref())?;
                continue;
            }
            Source::Here(json, None) => Given::Json(json.get().into()),
            Source::Here(json, Some(encoding)) => {
                (input.decode(json.get(), &encoding)).map_err(|rule| BadInput::new(&name, rule))?
            }
            Source::Link(href) => {
                let value = Box::pin(follow(visit, (service, input), &href, intake)).await;
                links.insert(name.clone(), href);
                value.map_err(|problem| problem.of_input(&name))?
            }
        };
        given.insert(name, value);
    }
    let outputs = request.outputs.into_iter().map(|(n, w)| (n, w.mode));
    let mut ticket = Ticket::new(request.response, outputs.collect());
    ticket.digest = key.map(|_| {
        digest(
            &given,
            &links,
            &serde_json::json!([ticket, subscriber]).to_string(),
        )
    });
    if ticket.outputs.is_empty() {
        let usual = service.returns.iter();
        ticket.outputs = usual.map(|name| (name.clone(), Mode::Value)).collect();
    }
    let mut asked = Asked::new(service, given, ticket, visit.caller.owner())?;
    asked.id = key.map(|key| {
        let owner = visit.caller.owner().map_or("", OwnerName::as_str);
        Ticket::id(&service.name, hash([owner.as_bytes(), key]))
    });
    asked.wants_async = request.mode == Timing::Async;
    asked.wants_record = !links.is_empty() || key.is_some() || subscriber.is_some();
    asked.subscriber = subscriber;
    Ok(asked)
}

fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u128 {
    let mut hash = Context::new(&SHA256);
    for part in parts {
        hash.update(&(part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    u128::from_le_bytes(
        *hash
            .finish()
            .as_ref()
            .first_chunk()
            .expect("it has 32 bytes"),
    )
}

/// Of what was asked, and not of how it was sent: a form has a new boundary each time.
fn digest(given: &Inputs, links: &BTreeMap<String, String>, rest: &str) -> String {
    let values = given.iter().flat_map(|(name, value)| {
        let value = match (links.get(name), value) {
            (Some(text), _) | (None, Given::Json(text)) => text.as_bytes(),
            (None, Given::Bytes(bytes)) => bytes,
            // An upload's name ends with its checksum.
            (None, Given::Stored(file)) => file
                .object
                .rsplit('=')
                .next()
                .unwrap_or_default()
                .as_bytes(),
        };
        [name.as_bytes(), value]
    });
    format!("{:016x}", hash(values.chain([rest.as_bytes()])) as u64)
}

/// A link leads to an output of the caller's own, or to a site that the operator has allowed.
async fn follow(
    visit: &Visit,
    input: (&Service, &Input),
    href: &str,
    intake: &mut Intake<'_>,
) -> Result<Given, Problem> {
    let own = href
        .strip_prefix(&*visit.base)
        .unwrap_or(href)
        .strip_prefix("/jobs/");
    let body = match own.and_then(|rest| rest.split_once("/results/")) {
        Some((id, output)) => {
            let execution = Execution::find(visit, id).await?;
            Body::from_stream(
                results::open(&visit.gateway, &execution, output, false)
                    .await?
                    .1
                    .pieces,
            )
        }
        None => {
            visit
                .gateway
                .outbound
                .get(&visit.gateway.args, href)
                .await?
        }
    };
    match input.0.streams(input.1) {
        true => intake.expect_upload(body.size_hint().lower())?,
        false => intake.expect(body.size_hint().lower())?,
    }
    intake.receive(input, paced(body.into_data_stream())).await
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

pub(super) fn without_mark(json: &[u8]) -> &[u8] {
    json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json)
}

fn parse(body: &[u8]) -> Result<Execute<'_>, Problem> {
    let body = without_mark(body);
    // Left to itself, serde would fill a struct from an array.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(Problem::bad_request(EXAMPLE));
    }
    serde_json::from_slice(body)
        .map_err(|cause| Problem::bad_request(format!("{EXAMPLE}: {cause}")))
}

enum Source<'a> {
    /// With its encoding.
    Here(&'a RawValue, Option<String>),
    Link(String),
}

/// An input that may be an object is one, unless it has just the members of a wrapper.
fn is_wrapper(json: &RawValue) -> bool {
    let members: BTreeMap<String, IgnoredAny> =
        serde_json::from_str(json.get()).unwrap_or_default();
    let has_only = |names: &[&str]| members.keys().all(|name| names.contains(&&**name));
    (WRAPPERS.iter()).any(|names| members.contains_key(names[0]) && has_only(names))
}

fn unwrap<'a>(input: &Input, json: &'a RawValue) -> Result<Source<'a>, String> {
    if !json.get().starts_with('{') || (input.is_json() && !is_wrapper(json)) {
        return Ok(Source::Here(json, None));
    }
    let rule = "must be a plain value, or an object with either `value` or `href`";
    let wrapped: Wrapped =
        serde_json::from_str(json.get()).map_err(|cause| format!("{rule}: {cause}"))?;
    let encoding = (wrapped.encoding).or(wrapped.format["encoding"].as_str().map(String::from));
    let value = wrapped
        .value
        .filter(|value| wrapped.href.is_none() || value.get() != "null");
    match (wrapped.href, value, encoding) {
        (Some(_), None, Some(encoding)) if encoding.eq_ignore_ascii_case("base64") => {
            Err("is a link, which is read as it is: leave out `encoding`".into())
        }
        (Some(href), None, _) => Ok(Source::Link(href)),
        (None, Some(value), encoding) => Ok(Source::Here(value, encoding)),
        _ => Err(rule.into()),
    }
}
