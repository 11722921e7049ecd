//! A job's results, in the form that its caller asked for, or why there are none.

use std::collections::BTreeMap;

use axum::{
    body::Body,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{StreamExt, TryStreamExt, stream};
use plimsoll_protocol::{FinalState, Finished, JobId, Rejected, Size, api::JobState};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    Named, RELATIONS,
    jobs::Execution,
    outputs::{self, Content, once},
    random, ranges,
};
use crate::{
    Gateway,
    logic::{Form, Mode, Output},
    problem::{Problem, reply},
    routes::Visit,
};

/// A document is built in memory, so it links to an output that would take it past this.
const MAX_DOCUMENT: u64 = 1 << 20;
/// How much of the end of stderr explains a failure.
const STDERR_BYTES: usize = 2000;

struct Part<'a> {
    name: &'a str,
    output: &'a Output,
    href: String,
    /// `None` if only the link is wanted.
    content: Option<Content>,
}

pub(super) async fn all(visit: Visit, Named(id): Named<String>) -> Result<Response, Problem> {
    respond(&visit, Execution::find(&visit, &id).await?).await
}

pub(super) async fn one(
    visit: Visit,
    Named((id, name)): Named<(String, String)>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let execution = Execution::find(&visit, &id).await?;
    let delivers = delivers(&visit, &execution) && ranges::reaches_the_end(&headers);
    let (output, content) = open(&visit.gateway, &execution, &name, delivers).await?;
    // An id can be used again once its job is forgotten.
    let tag = format!("\"{id}.{}\"", success(&execution)?.seq);
    let mut response = ranges::respond(&headers, &tag, content)?;
    if response.status().is_success() {
        response.headers_mut().extend(describe(output));
    }
    Ok(response)
}

/// An operator who looks at a caller's result has not delivered it.
fn delivers(visit: &Visit, execution: &Execution) -> bool {
    visit.gateway.args.free_results && visit.caller.owner() == execution.ticket.caller.as_ref()
}

pub(super) async fn open<'a>(
    gateway: &Gateway,
    execution: &'a Execution<'_>,
    name: &str,
    delivers: bool,
) -> Result<(&'a Output, Content), Problem> {
    let done = (&execution.job.id, success(execution)?);
    let output = execution.outputs.get(name).ok_or_else(|| absent(name))?;
    let content = outputs::open(gateway.client()?, done, output, delivers).await?;
    Ok((output, content.ok_or_else(|| absent(name))?))
}

fn absent(name: &str) -> Problem {
    let detail = format!("the job has no output named {name:?}");
    Problem::new(StatusCode::NOT_FOUND, detail)
}

/// The job's outcome, or the response that says why it has no results.
pub(super) fn success<'a>(execution: &'a Execution) -> Result<&'a Finished, Problem> {
    let done = match &execution.job.state {
        JobState::Finished(done) => done,
        JobState::Rejected(rejected) => return Err(rejection(rejected)),
        _ => {
            return Err(Problem::missing(
                "result-not-ready",
                "the job has not ended",
            ));
        }
    };
    let status = match done.state {
        FinalState::Succeeded => return Ok(done),
        FinalState::Failed if execution.is_callers_error() => StatusCode::UNPROCESSABLE_ENTITY,
        FinalState::Failed => StatusCode::INTERNAL_SERVER_ERROR,
        FinalState::Cancelled => StatusCode::GONE,
        FinalState::TimedOut => StatusCode::GATEWAY_TIMEOUT,
    };
    let problem = Problem::new(status, execution.failure().unwrap_or_default())
        .with("type", format!("urn:plimsoll:job:{}", done.state))
        .with("jobID", &execution.job.id);
    if execution.is_callers_error() {
        return Err(problem.with("exit_code", done.exit_code));
    } else if execution.ticket.conduct.hide_stderr {
        return Err(problem);
    }
    let stderr = &done.stderr.data[done.stderr.data.len().saturating_sub(STDERR_BYTES)..];
    Err(problem
        .with("reason", done.reason)
        .with("exit_code", done.exit_code)
        .with("stderr", String::from_utf8_lossy(stderr)))
}

/// A rejection names the owner if that one's limit is the cause.
pub(super) fn rejection(rejected: &Rejected) -> Problem {
    match rejected.owner {
        Some(_) => Problem::over_limit(&rejected.message),
        None => Problem::bad_request(&rejected.message),
    }
}

pub(super) async fn respond(
    visit: &Visit,
    mut execution: Execution<'_>,
) -> Result<Response, Problem> {
    let delivers = delivers(visit, &execution);
    match stdout_alone(&mut execution) {
        Some(response) => Ok(response),
        None => Box::pin(assemble(visit, &execution, delivers)).await,
    }
}

/// The usual response, which needs no copy and no stream: a stdout that came whole, as it is.
fn stdout_alone(
    Execution {
        outputs,
        ticket,
        job,
    }: &mut Execution,
) -> Option<Response> {
    let mut wanted = ticket.wanted(outputs);
    let (Some((_, output, Mode::Value)), None, JobState::Finished(done)) =
        (wanted.next(), wanted.next(), &mut job.state)
    else {
        return None;
    };
    let is_whole = done.state == FinalState::Succeeded && !done.stdout.truncated;
    if !is_whole || output.file.is_some() || ticket.response != Form::Raw {
        return None;
    }
    let media_type = HeaderValue::from_str(&output.media_type).ok()?;
    let mut response = Response::new(std::mem::take(&mut done.stdout.data).into());
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, media_type);
    Some(response)
}

pub(super) async fn assemble(
    Visit { gateway, base, .. }: &Visit,
    execution: &Execution<'_>,
    delivers: bool,
) -> Result<Response, Problem> {
    let (id, done, client) = (&execution.job.id, success(execution)?, gateway.client()?);
    let mut parts = Vec::new();
    for (name, output, mode) in execution.ticket.wanted(&execution.outputs) {
        let content = outputs::open(client, (id, done), output, delivers).await?;
        let content = content.ok_or_else(|| {
            let detail = format!("the program left no plain file as its output `{name}`");
            Problem::new(StatusCode::INTERNAL_SERVER_ERROR, detail).with("jobID", id)
        })?;
        parts.push(Part {
            href: href(base, id, name),
            content: (mode == Mode::Value).then_some(content),
            name,
            output,
        });
    }
    if execution.ticket.response == Form::Document {
        return match outputs::is_call(done) && done.stdout.bytes > MAX_DOCUMENT {
            true => long_document(gateway, parts, done.stdout.bytes).await,
            false => document(parts, MAX_DOCUMENT).await,
        };
    }
    if let [part] = &mut parts[..]
        && let Some(content) = part.content.take()
    {
        return Ok(raw(part.output, content));
    }
    if parts.iter().any(|part| part.content.is_some()) {
        return multipart(parts);
    }
    let links = parts.iter().map(|Part { href, name, .. }| {
        let link = format!("<{href}>; rel=\"{RELATIONS}/results\"; title=\"{name}\"");
        (header::LINK, link)
    });
    Ok((StatusCode::NO_CONTENT, AppendHeaders(links), ()).into_response())
}

fn href(base: &str, id: &JobId, output: &str) -> String {
    format!("{base}/jobs/{id}/results/{output}")
}

fn link(href: &str, output: &Output) -> Value {
    json!({"href": href, "type": output.media_type})
}

/// A document that only links to the outputs, whether or not they are still there.
pub(super) fn links(visit: &Visit, execution: &Execution) -> Response {
    let wanted = execution.ticket.wanted(&execution.outputs);
    let links = wanted.map(|(name, output, _)| {
        let href = href(&visit.base, &execution.job.id, name);
        (name, link(&href, output))
    });
    reply(&BTreeMap::from_iter(links))
}

pub(super) fn raw(output: &Output, content: Content) -> Response {
    let length = [(header::CONTENT_LENGTH, content.bytes)];
    (describe(output), length, Body::from_stream(content.pieces)).into_response()
}

/// Its media type, and for a file the name under which `curl -OJ` or a browser saves it.
fn describe(output: &Output) -> HeaderMap {
    let is_plain = |name: &&str| {
        name.bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"._- ".contains(&b))
    };
    let name = output
        .file
        .as_deref()
        .and_then(|file| file.rsplit('/').next());
    let saved = name
        .filter(is_plain)
        .map(|name| format!("inline; filename=\"{name}\""));
    let headers = [
        (header::CONTENT_TYPE, Some(output.media_type.clone())),
        (header::CONTENT_DISPOSITION, saved),
    ];
    let valid = |(name, value): (_, Option<String>)| Some((name, value?.try_into().ok()?));
    headers.into_iter().filter_map(valid).collect()
}

fn multipart(parts: Vec<Part>) -> Result<Response, Problem> {
    // Chosen after the job has ended, so no output can contain it.
    let boundary = format!("{:032x}", random()?);
    let first = parts.first().map_or("", |part| part.output.essence());
    let media_type = format!("multipart/related; boundary={boundary}; type=\"{first}\"");
    let mut body = Vec::new();
    for part in parts {
        let (name, media_type, href) = (part.name, &part.output.media_type, part.href);
        body.push(once(format!(
            "--{boundary}\r\nContent-ID: <{name}>\r\nContent-Type: {media_type}\r\n"
        )));
        match part.content {
            Some(content) => body.extend([once("\r\n"), content.pieces]),
            None => body.push(once(format!("Content-Location: {href}\r\n\r\n"))),
        }
        body.push(once("\r\n"));
    }
    body.push(once(format!("--{boundary}--\r\n")));
    let body = Body::from_stream(stream::iter(body).flatten());
    Ok(([(header::CONTENT_TYPE, media_type)], body).into_response())
}

#[derive(Serialize)]
#[serde(untagged)]
enum Entry<'a> {
    Made(Value),
    /// The program's own JSON, unparsed, so that a long number loses no digit.
    Written {
        value: Box<RawValue>,
        #[serde(rename = "mediaType")]
        media_type: &'a str,
    },
}

/// No link leads to a call's stdout, so its document has all of it, within the limits on bodies.
async fn long_document(
    gateway: &Gateway,
    parts: Vec<Part<'_>>,
    bytes: u64,
) -> Result<Response, Problem> {
    if bytes > gateway.args.max_body().0 {
        let fault = format!("stdout, of {}, is too long for a document", Size(bytes));
        let detail = format!("{fault} (--max-body): ask for it raw, or by reference");
        return Err(Problem::new(StatusCode::NOT_ACCEPTABLE, detail));
    }
    let memory = gateway.memory.try_acquire_many(bytes as u32);
    let _memory = memory.map_err(|_| Problem::unavailable("too many large results at once"))?;
    document(parts, bytes).await
}

async fn document(parts: Vec<Part<'_>>, mut room: u64) -> Result<Response, Problem> {
    let mut document = BTreeMap::new();
    for part in parts {
        let value = match part.content.filter(|content| content.bytes <= room) {
            None => Entry::Made(link(&part.href, part.output)),
            Some(content) => {
                room -= content.bytes;
                let bytes = content.pieces.map_ok(Vec::from).try_concat().await;
                inline(part.output, &bytes.map_err(Problem::outage)?)
            }
        };
        document.insert(part.name, value);
    }
    Ok(reply(&document))
}

/// What is not the JSON or the text that it was declared to be comes as base64, with no byte lost.
/// So does `null`, which the standard's `results.yaml` has no place for.
fn inline<'a>(output: &'a Output, bytes: &[u8]) -> Entry<'a> {
    let media_type = &output.media_type;
    if output.is_json()
        && let Ok(value) = serde_json::from_slice::<Box<RawValue>>(bytes)
        && value.get() != "null"
    {
        return Entry::Written { value, media_type };
    }
    Entry::Made(match str::from_utf8(bytes) {
        Ok(text) if output.is_text() => text.into(),
        _ => {
            json!({"value": STANDARD.encode(bytes), "encoding": "base64", "mediaType": media_type})
        }
    })
}
