//! The `Prefer` header of RFC 7240. What is not understood is ignored, as it asks.

use std::time::Duration;

use axum::{
    http::{HeaderMap, HeaderValue},
    response::Response,
};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Prefer {
    pub respond_async: bool,
    pub wait: Option<Duration>,
}

impl Prefer {
    pub(super) fn read(headers: &HeaderMap) -> Self {
        let (mut respond_async, mut wait) = (false, None);
        for line in headers.get_all("prefer") {
            for preference in split(&String::from_utf8_lossy(line.as_bytes()), ',') {
                for (index, part) in split(preference, ';').enumerate() {
                    let (name, value) = part.split_once('=').unwrap_or((part, ""));
                    match name.trim().to_ascii_lowercase().as_str() {
                        // After a semicolon it is only a parameter, but clients mean it so.
                        "respond-async" => respond_async = true,
                        // Only the first of a name counts.
                        "wait" if index == 0 => drop(wait.get_or_insert_with(|| seconds(value))),
                        _ => {}
                    }
                }
            }
        }
        let wait = wait.flatten();
        Self {
            wait: match respond_async {
                true => wait.filter(|seconds| *seconds > 0),
                false => wait.map(|seconds| seconds.max(1)),
            }
            .map(Duration::from_secs),
            respond_async,
        }
    }

    pub(super) fn applied(response: &mut Response, preference: &str) {
        let value = HeaderValue::try_from(preference).expect("our own words");
        response.headers_mut().insert("preference-applied", value);
    }
}

fn seconds(value: &str) -> Option<u64> {
    value.trim().trim_matches('"').parse().ok()
}

/// A separator within a quoted string is text.
fn split(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    text.split(move |c| {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = is_quoted && c == '\\' && !is_escaped;
        c == separator && !is_quoted
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn preferences_are_read_as_the_rfc_has_them() {
        for (lines, respond_async, wait) in [
            (&["Respond-Async,, WAIT = \"7\""][..], true, Some(7)),
            (&["wait=3; x=1", "wait=9"], false, Some(3)),
            (&["wait=soon, wait=9"], false, None),
            (&[r#"note="a\", respond-async, wait=2""#], false, None),
            (&["handling=lenient; wait=2"], false, None),
            (&["wait=0"], false, Some(1)),
            (&["respond-async, wait=0"], true, None),
        ] {
            let headers = lines
                .iter()
                .map(|line| ("prefer".parse().unwrap(), line.parse().unwrap()));
            let wait = wait.map(Duration::from_secs);
            assert_eq!(
                Prefer::read(&headers.collect()),
                Prefer {
                    respond_async,
                    wait
                },
                "{lines:?}"
            );
        }
    }
}
