//! Reading a JSON body, from which very long base64 goes on to the file store as it arrives.

use std::{collections::BTreeMap, pin::pin};

use axum::body::{Body, HttpBody};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    body::{Intake, Upload, paced},
    request::{Inputs, without_mark},
};
use crate::{
    logic::{BadInput, Given, Service},
    problem::Problem,
};

/// Once a body has taken this much, a string that it is in the middle of is passed on.
const DIVERT_AFTER: usize = 16 << 20;
/// What is decoded at once.
const PIECE: usize = 64 << 10;
/// Stands for the open string, to find out which input it is.
const MARK: &str = r#""\u0000open""#;

/// The body, in which each value that was passed on is an empty string, and those values.
pub(super) async fn read(
    service: &Service,
    body: Body,
    intake: &mut Intake<'_>,
) -> Result<(Vec<u8>, Inputs), Problem> {
    intake.expect(body.size_hint().lower())?;
    let mut body = pin!(paced(body.into_data_stream()));
    let (mut json, mut stored, mut look_at) = (Vec::new(), Inputs::new(), DIVERT_AFTER);
    while let Some(piece) = body.try_next().await? {
        intake.take(piece.len())?;
        json.extend_from_slice(&piece);
        if json.len() <= look_at {
            continue;
        }
        if let Some((name, start)) = open_input(service, &json) {
            let given = Box::pin(divert((&mut json, start), &mut body, intake)).await;
            stored.insert(
                name.clone(),
                given.map_err(|problem| problem.of_input(&name))?,
            );
            intake.shrink_to(json.len());
        }
        look_at = json.len() + json.len().max(DIVERT_AFTER);
    }
    Ok((json, stored))
}

/// The binary input whose base64 `json` ends within, and where that begins.
fn open_input(service: &Service, json: &[u8]) -> Option<(String, usize)> {
    #[derive(Deserialize)]
    struct Start<'a> {
        #[serde(borrow)]
        inputs: BTreeMap<String, &'a RawValue>,
    }
    let quote = json.iter().rposition(|byte| *byte == b'"')?;
    // Its `encoding` may come later, so only what looks like base64 is taken for it.
    Decoder::default()
        .decode(json.get(quote + 1..quote + 1 + PIECE)?)
        .ok()?;
    ["}}", "}}}"].into_iter().find_map(|end| {
        let closed = [
            without_mark(&json[..quote]),
            MARK.as_bytes(),
            end.as_bytes(),
        ]
        .concat();
        let Start { inputs } = serde_json::from_slice(&closed).ok()?;
        let (name, json) = inputs
            .into_iter()
            .find(|(_, json)| json.get().trim_end_matches('}').ends_with(MARK))?;
        let value: serde_json::Value = serde_json::from_str(json.get()).ok()?;
        let is_value = value.is_string() || value["value"] == "\0open";
        let input = service
            .inputs
            .get(&name)
            .filter(|input| input.is_binary() && is_value)?;
        service.streams(input).then_some((name, quote + 1))
    })
}

async fn divert(
    (json, start): (&mut Vec<u8>, usize),
    body: &mut (impl Stream<Item = Result<Bytes, Problem>> + Unpin),
    intake: &mut Intake<'_>,
) -> Result<Given, Problem> {
    let (mut upload, mut decoder) = (intake.upload()?, Decoder::default());
    for piece in json[start..].chunks(PIECE) {
        decoder.pass_on(piece, &mut upload).await?;
    }
    json.truncate(start);
    json.shrink_to_fit();
    while let Some(piece) = body.try_next().await? {
        let end = piece.iter().position(|byte| *byte == b'"');
        let (value, rest) = piece.split_at(end.unwrap_or(piece.len()));
        intake.pass(value.len())?;
        decoder.pass_on(value, &mut upload).await?;
        if end.is_some() && decoder.escape.is_empty() && decoder.digits.is_empty() {
            intake.take(rest.len())?;
            json.extend_from_slice(rest);
            return intake.finish(upload).await;
        } else if end.is_some() {
            break;
        }
    }
    Err(Problem::bad_request("its base64 is cut short"))
}

/// Decodes the inside of a JSON string of base64, which comes in pieces.
#[derive(Default)]
struct Decoder {
    /// An escape, and a group of four digits, that a piece has cut.
    escape: Vec<u8>,
    digits: String,
    is_padded: bool,
}

impl Decoder {
    async fn pass_on(&mut self, piece: &[u8], upload: &mut Upload<'_>) -> Result<(), Problem> {
        let bytes = self
            .decode(piece)
            .map_err(|cause| Problem::bad_request(format!("it must be base64: {cause}")))?;
        upload.send(bytes.into()).await
    }

    fn decode(&mut self, piece: &[u8]) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        let mut json = [b"\"", &self.escape[..], piece].concat();
        let last = json.iter().rposition(|byte| *byte == b'\\');
        let is_cut = |at: &usize| matches!(&json[at + 1..], [] | [b'u', ..] if json.len() - at < 6);
        self.escape = json.split_off(last.filter(is_cut).unwrap_or(json.len()));
        json.push(b'"');
        let text: String = serde_json::from_slice(&json)?;
        self.digits.extend(text.split_ascii_whitespace());
        if !self.digits.is_ascii() || (self.is_padded && !self.digits.is_empty()) {
            return Err("it has other characters, or goes on after its padding".into());
        }
        let cut = self.digits.split_off(self.digits.len() / 4 * 4);
        let whole = std::mem::replace(&mut self.digits, cut);
        self.is_padded |= whole.ends_with('=');
        Ok(STANDARD.decode(whole)?)
    }
}

/// Refuses a value that was passed on as base64, and then turns out to be something else.
pub(super) fn check_encoding(name: &str, encoding: Option<&str>) -> Result<(), BadInput> {
    match encoding.is_none_or(|encoding| encoding.eq_ignore_ascii_case("base64")) {
        true => Ok(()),
        false => Err(BadInput::new(
            name,
            "is too long for that `encoding`: send it as multipart/form-data",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn base64_with_escapes_is_decoded_wherever_it_is_cut() {
        let json = br"\u002B\/\u002b/\r\n aGk\u003d\n";
        for size in 1..=json.len() {
            let mut decoder = Decoder::default();
            let bytes = json
                .chunks(size)
                .flat_map(|piece| decoder.decode(piece).unwrap());
            assert_eq!(Vec::from_iter(bytes), b"\xfb\xff\xbfhi");
            assert!(decoder.escape.is_empty() && decoder.digits.is_empty());
            assert!(decoder.decode(b"aGk=").is_err());
        }
    }
}
