//! A warm service's inputs, as the JSON object that its worker finds in `stdin`.

use base64::{Engine, engine::general_purpose::STANDARD};
use plimsoll_protocol::{JobSpec, MAX_JOB_BYTES};

use super::input::Type;

/// What a request adds to its service's job beside `stdin`: 1 KiB of `meta`, an id, an owner and a
/// few more fields.
const ADDED_BYTES: usize = 1024 + 384;
/// The name of an uploaded file is shorter than this.
const OBJECT_NAME_BYTES: usize = 80;

/// The values have passed their checks, so all but text and bytes are already JSON.
pub(super) fn object<'a>(values: impl Iterator<Item = (&'a str, Type, &'a [u8])>) -> Vec<u8> {
    let mut json = vec![b'{'];
    for (index, (name, of, value)) in values.enumerate() {
        json.reserve(name.len() + value.len() + r#","":""}"#.len());
        for part in [if index == 0 { "\"" } else { ",\"" }, name, "\":"] {
            json.extend(part.as_bytes());
        }
        match of {
            Type::String => serde_json::to_writer(&mut json, &String::from_utf8_lossy(value))
                .expect("a vector takes any text"),
            Type::Binary => {
                for part in [r#"{"base64":""#, &STANDARD.encode(value), r#""}"#] {
                    json.extend(part.as_bytes());
                }
            }
            _ => json.extend(value),
        }
    }
    json.push(b'}');
    json
}

/// How much of a message is left for `stdin`, given a job with all of its service's files.
pub(super) fn room_for_stdin(whole: &JobSpec) -> usize {
    let taken = serde_json::to_vec(whole).map_or(0, |json| json.len());
    MAX_JOB_BYTES.saturating_sub(taken + ADDED_BYTES + whole.inputs.len() * OBJECT_NAME_BYTES)
}

/// What an object takes in a message, where it is a string.
pub(super) fn escaped_bytes(object: &[u8]) -> usize {
    object.len() + object.iter().filter(|b| matches!(b, b'"' | b'\\')).count()
}
