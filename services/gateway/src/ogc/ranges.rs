//! Conditional requests and ranges of RFC 9110, with which a broken download goes on.

use std::ops::Range;

use axum::{
    body::Body,
    http::{HeaderMap, HeaderName, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{TryStreamExt, stream};

use super::outputs::Content;
use crate::{access::text, problem::Problem};

/// The two numbers of a single range of bytes. Any other `Range` is ignored, as it may be.
fn asked(headers: &HeaderMap) -> Option<(Option<u64>, Option<u64>)> {
    let (unit, range) = text(headers, header::RANGE)?.split_once('=')?;
    let (first, last) = range
        .trim()
        .split_once('-')
        .filter(|_| unit.eq_ignore_ascii_case("bytes"))?;
    let number = |text: &str| (!text.is_empty()).then(|| text.parse()).transpose().ok();
    match (number(first)?, number(last)?) {
        (None, None) => None,
        (Some(first), Some(last)) if first > last => None,
        range => Some(range),
    }
}

/// Whether the caller has all of an output once this request is answered.
pub(super) fn reaches_the_end(headers: &HeaderMap) -> bool {
    matches!(asked(headers), None | Some((Some(_), None)))
}

/// `None` without that header.
fn names(headers: &HeaderMap, name: HeaderName, tags: &[&str]) -> Option<bool> {
    let lines = headers.get_all(&name).iter().flat_map(|line| line.to_str());
    let mut given = lines.flat_map(|line| line.split(',')).map(str::trim);
    (headers.contains_key(name)).then(|| given.any(|one| one == "*" || tags.contains(&one)))
}

pub(super) fn respond(
    headers: &HeaderMap,
    tag: &str,
    content: Content,
) -> Result<Response, Problem> {
    let (size, always) = (
        content.bytes,
        [(header::ETAG, tag), (header::ACCEPT_RANGES, "bytes")],
    );
    if names(headers, header::IF_MATCH, &[tag]) == Some(false) {
        let detail = "the output has another ETag than `If-Match` names";
        return Err(Problem::new(StatusCode::PRECONDITION_FAILED, detail));
    } else if names(headers, header::IF_NONE_MATCH, &[tag, &format!("W/{tag}")]) == Some(true) {
        return Ok((StatusCode::NOT_MODIFIED, always).into_response());
    }
    let is_same = headers
        .get(header::IF_RANGE)
        .is_none_or(|given| given == tag);
    let range = match asked(headers).filter(|_| is_same) {
        None => {
            let length = [(header::CONTENT_LENGTH, size)];
            return Ok((always, length, Body::from_stream(content.pieces)).into_response());
        }
        Some((Some(first), last)) => {
            first..last.map_or(size, |last| last.saturating_add(1).min(size))
        }
        Some((None, last)) => size.saturating_sub(last.unwrap_or(0))..size,
    };
    if range.is_empty() {
        let problem = Problem::new(
            StatusCode::RANGE_NOT_SATISFIABLE,
            format!("the output has {size} bytes"),
        );
        return Ok((
            [(header::CONTENT_RANGE, format!("bytes */{size}"))],
            problem,
        )
            .into_response());
    }
    let own = [
        (
            header::CONTENT_RANGE,
            format!("bytes {}-{}/{size}", range.start, range.end - 1),
        ),
        (
            header::CONTENT_LENGTH,
            (range.end - range.start).to_string(),
        ),
    ];
    Ok((
        StatusCode::PARTIAL_CONTENT,
        always,
        own,
        part(content, range),
    )
        .into_response())
}

/// The store has no index of its chunks, so what comes before the range is read and dropped.
fn part(content: Content, range: Range<u64>) -> Body {
    let pieces = stream::try_unfold(
        (content.pieces, 0),
        move |(mut pieces, mut at)| async move {
            while at < range.end
                && let Some(piece) = pieces.try_next().await?
            {
                let within =
                    |offset: u64| offset.saturating_sub(at).min(piece.len() as u64) as usize;
                let wanted = piece.slice(within(range.start)..within(range.end));
                at += piece.len() as u64;
                if !wanted.is_empty() {
                    return Ok(Some((wanted, (pieces, at))));
                }
            }
            std::io::Result::Ok(None)
        },
    );
    Body::from_stream(pieces)
}
