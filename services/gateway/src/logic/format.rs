//! The format in which a caller asks for an output. Nothing is converted, so it is met or refused.

use serde::{Deserialize, de::IgnoredAny};

use super::{Form, Mode, Output};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Base64,
    Utf8,
    /// The bytes as they are, which JSON cannot carry.
    Binary,
}

impl Encoding {
    pub(super) fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "base64" => Some(Self::Base64),
            "utf-8" | "utf8" => Some(Self::Utf8),
            "binary" => Some(Self::Binary),
            _ => None,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Format {
    media_type: Option<String>,
    encoding: Option<String>,
    schema: Option<IgnoredAny>,
}

impl Format {
    /// A refusal is the end of a sentence that begins with the output's name.
    pub(crate) fn check(&self, output: &Output, form: Form, mode: Mode) -> Result<(), String> {
        if (self.media_type.as_ref()).is_some_and(|asked| !has_media_type(output, asked)) {
            return Err(format!("comes only as {}", output.media_type));
        }
        if self.schema.is_some() {
            return Err("follows no `schema`".into());
        }
        let is_in_json = form == Form::Document && mode == Mode::Value;
        let is_met = |asked: &String| match Encoding::named(asked) {
            Some(Encoding::Utf8) => is_utf8(output),
            Some(Encoding::Base64) => is_in_json && !output.is_text() && !output.is_json(),
            Some(Encoding::Binary) => !is_in_json,
            None => false,
        };
        match self.encoding.iter().all(is_met) {
            true => Ok(()),
            false => Err(
                "does not come in that `encoding`: an output comes as it is, or as \
                          base64 if it is binary and is a value in a `document`"
                    .into(),
            ),
        }
    }
}

fn is_utf8(output: &Output) -> bool {
    let is_other = |part: String| part.starts_with("charset=") && part != "charset=utf-8";
    (output.is_text() || output.is_json()) && !parts(&output.media_type).any(is_other)
}

/// Whether the output is of that type, and has each parameter that was asked for.
fn has_media_type(output: &Output, asked: &str) -> bool {
    let own: Vec<_> = parts(&output.media_type).collect();
    parts(asked).all(|part| match part.as_str() {
        "*/*" => true,
        "charset=utf-8" if is_utf8(output) => true,
        any if any.ends_with("/*") => own[0].starts_with(any.trim_end_matches('*')),
        _ => own.contains(&part),
    })
}

/// A media type's essence and its parameters, each in one spelling.
fn parts(media_type: &str) -> impl Iterator<Item = String> {
    let parts = media_type.split_terminator(';');
    parts.map(|part| part.replace([' ', '"'], "").to_ascii_lowercase())
}
