//! Bytes in JSON: a job's input, and the part of its output that a result carries.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser::SerializeMap};

/// Any bytes. JSON gives them as text, or as `{"base64": …}`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Data(pub Vec<u8>);

impl Data {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Escaping makes a control character six times longer; base64 adds only a third.
    fn plain_text(&self) -> Option<&str> {
        let is_control = |b: u8| b < b' ' && !b"\n\r\t".contains(&b);
        let text = str::from_utf8(&self.0).ok();
        text.filter(|text| !text.bytes().any(is_control))
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.plain_text() {
            Some(text) => serializer.serialize_str(text),
            None => serializer.collect_map([("base64", STANDARD.encode(&self.0))]),
        }
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrBase64)
    }
}

struct TextOrBase64;

impl<'de> de::Visitor<'de> for TextOrBase64 {
    type Value = Data;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"text, or {"base64": …}"#)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Data, E> {
        Ok(Data(text.into()))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Data, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Encoded {
            base64: String,
        }
        let encoded = Encoded::deserialize(de::value::MapAccessDeserializer::new(map))?;
        decode(&encoded.base64).map(Data)
    }
}

fn decode<E: de::Error>(base64: &str) -> Result<Vec<u8>, E> {
    // The `base64` command wraps its lines.
    let joined = || base64.split_ascii_whitespace().collect::<String>();
    let bytes = (STANDARD.decode(base64)).or_else(|_| STANDARD.decode(joined()));
    bytes.map_err(|cause| E::custom(format_args!("not base64: {cause}")))
}

/// What a job wrote to stdout or to stderr: all of it, or its start and its end.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// What was kept. JSON has it as `text`, or as `base64` when it is not UTF-8.
    pub data: Vec<u8>,
    /// The full length.
    pub bytes: u64,
    /// Whether the middle is missing from `data`.
    pub truncated: bool,
}

impl Output {
    /// `data` is what was kept of `bytes` bytes.
    pub fn new(data: Vec<u8>, bytes: u64) -> Self {
        let truncated = (data.len() as u64) < bytes;
        Self {
            data,
            bytes,
            truncated,
        }
    }

    /// What was kept, if it is UTF-8.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(&self.data).ok()
    }
}

/// A longer output is given as base64 if escaping would add over a half, so that it fits a message.
const ALWAYS_TEXT: usize = 64 << 10;

fn is_compact(text: &&str) -> bool {
    let added = |byte| match byte {
        b'\n' | b'\r' | b'\t' | b'"' | b'\\' => 1,
        ..b' ' => 5,
        _ => 0,
    };
    text.len() <= ALWAYS_TEXT || text.bytes().map(added).sum::<usize>() <= text.len() / 2
}

impl Serialize for Output {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(3))?;
        match self.text().filter(is_compact) {
            Some(text) => map.serialize_entry("text", text)?,
            None => map.serialize_entry("base64", &STANDARD.encode(&self.data))?,
        }
        map.serialize_entry("bytes", &self.bytes)?;
        map.serialize_entry("truncated", &self.truncated)?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Output {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Fields {
            text: Option<String>,
            base64: Option<String>,
            bytes: u64,
            truncated: bool,
        }
        let Fields {
            text,
            base64,
            bytes,
            truncated,
        } = Fields::deserialize(deserializer)?;
        let data = match base64 {
            Some(base64) => decode(&base64)?,
            None => text.unwrap_or_default().into_bytes(),
        };
        Ok(Self {
            data,
            bytes,
            truncated,
        })
    }
}

/// For a flattened field: `text`, or `base64` for bytes that JSON would carry badly.
pub(crate) mod text_or_base64 {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(data: &Data, serializer: S) -> Result<S::Ok, S::Error> {
        match data.plain_text() {
            Some(text) => serializer.collect_map([("text", text)]),
            None => serializer.collect_map([("base64", STANDARD.encode(&data.0))]),
        }
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Data, D::Error> {
        #[derive(Deserialize)]
        struct Fields {
            text: Option<String>,
            base64: Option<String>,
        }
        let Fields { text, base64 } = Fields::deserialize(from)?;
        let bytes = base64.map_or(Ok(text.unwrap_or_default().into()), |b| decode(&b));
        bytes.map(Data)
    }
}
