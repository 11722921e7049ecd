//! The lines that a worker reads and writes.

use std::path::{Path, PathBuf};

use plimsoll_protocol::{Data, JobId};
use plimsoll_wire::Assignment;
use serde::{Deserialize, Serialize};

/// A worker that never ends its line must not fill the agent's memory.
pub(super) const MAX_LINE: usize = 8 << 20;
/// An input that came as a file is in the request too, up to this size, so that few workers need
/// to know of `stdin_file`.
pub(super) const MAX_INLINE: u64 = 1 << 20;
/// Enough to recognise a line.
const QUOTED_CHARS: usize = 200;

#[derive(Serialize)]
struct Request<'a> {
    id: &'a JobId,
    attempt: u32,
    /// Null, and not empty, if it is only in the file: a worker that overlooks that must fail.
    stdin: Option<Stdin<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dir: Option<&'a Path>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdin_file: Option<&'a Path>,
}

/// Text is always given as text, so that a worker for text never meets base64.
#[derive(Serialize)]
#[serde(untagged)]
enum Stdin<'a> {
    Text(&'a str),
    Bytes(&'a Data),
}

/// Fails if a path is not UTF-8.
pub(super) fn write_request(
    line: &mut Vec<u8>,
    job: &Assignment,
    stdin: Option<&Data>,
    dir: Option<&Path>,
    stdin_file: Option<&Path>,
) -> serde_json::Result<()> {
    let request = Request {
        id: &job.id,
        attempt: job.number,
        stdin: stdin.map(|data| str::from_utf8(&data.0).map_or(Stdin::Bytes(data), Stdin::Text)),
        dir,
        stdin_file,
    };
    serde_json::to_writer(&mut *line, &request)?;
    line.push(b'\n');
    Ok(())
}

#[derive(Debug, Default, PartialEq, Deserialize)]
pub(super) struct Reply {
    #[serde(default)]
    pub ready: bool,
    pub id: Option<String>,
    pub stdout: Option<Data>,
    pub stdout_file: Option<PathBuf>,
    pub exit_code: Option<u8>,
}

impl Reply {
    /// The error follows "its worker".
    pub(super) fn parse(line: &[u8]) -> Result<Self, String> {
        // Left to itself, serde would fill a struct from an array.
        if !line.trim_ascii_start().starts_with(b"{") {
            return Err(stray(line, "which is no JSON object"));
        }
        let reader = &mut serde_json::Deserializer::from_slice(line);
        match serde_json::from_slice::<Self>(line) {
            Ok(reply) if reply.stdout.is_some() && reply.stdout_file.is_some() => {
                Err(stray(line, "which has both `stdout` and `stdout_file`"))
            }
            Ok(reply) => Ok(reply),
            Err(cause) => Err(match serde_path_to_error::deserialize::<_, Self>(reader) {
                Err(at) if cause.is_data() => {
                    let field = at.path().iter().next().map(ToString::to_string);
                    let why = match field.as_deref() {
                        Some("stdout") => r#"it must be text, or {"base64": …}"#.into(),
                        Some("exit_code") => "it must be from 0 to 255".into(),
                        _ => cause.to_string(),
                    };
                    let field = field.unwrap_or_else(|| "field".into());
                    stray(line, format!("with a bad `{field}`: {why}"))
                }
                _ => stray(line, format!("which is not valid JSON: {cause}")),
            }),
        }
    }
}

/// Describes a line that ends its worker.
pub(super) fn stray(line: &[u8], why: impl std::fmt::Display) -> String {
    format!("wrote {} to descriptor 4, {why}", quote(line))
}

pub(super) fn quote(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(&line[..line.len().min(4 * QUOTED_CHARS)]);
    let text = text.trim_end();
    match text.char_indices().nth(QUOTED_CHARS) {
        Some((end, _)) => format!("`{}…`", &text[..end]),
        None => format!("`{text}`"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_may_have_unknown_fields_and_any_line_ending() {
        let reply =
            Reply::parse(b" {\"id\": \"a\", \"stdout\": null, \"later\": [1]}\r\n").unwrap();
        assert_eq!((reply.id.as_deref(), reply.stdout), (Some("a"), None));
    }

    #[test]
    fn a_bad_line_is_quoted_with_its_fault() {
        for (line, fault) in [
            ("loading\n", "`loading` to descriptor 4, which is no JSON"),
            ("[true]", "no JSON object"),
            ("{\"id\": \"a\"", "not valid JSON"),
            (r#"{"stdout": {"a": 1}}"#, "bad `stdout`: it must be text"),
            (r#"{"exit_code": 256}"#, "bad `exit_code`: it must be from"),
            (r#"{"stdout": "", "stdout_file": "f"}"#, "has both"),
        ] {
            let told = Reply::parse(line.as_bytes()).unwrap_err();
            assert!(told.contains(fault), "{told}");
        }
    }
}
