//! A request as `multipart/form-data`, with a part for each input.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::body::{Body, HttpBody};
use futures_util::{StreamExt, TryStreamExt, stream};
use multer::Multipart;

use super::{
    body::{Intake, paced},
    request::Inputs,
};
use crate::{
    logic::{BadInput, Given, Service},
    problem::Problem,
};

/// The part with what a JSON request has beside `inputs`. No input's name can begin so.
pub(super) const REQUEST: &str = ".request";
/// The parser buffers all that lies between two values, so that must be bounded. A piece from the
/// network has at most 64 KiB.
const MAX_BETWEEN: usize = 512 << 10;
/// What a part counts for against `--max-body`, beside its value.
const PART_BYTES: usize = 32;

/// The inputs, and the JSON of the part `.request`.
pub(super) async fn read(
    service: &Service,
    media_type: &str,
    body: Body,
    intake: &mut Intake<'_>,
) -> Result<(Inputs, Option<Vec<u8>>), Problem> {
    let announced = body.size_hint().lower().saturating_sub(MAX_BETWEEN as u64);
    intake.expect_upload(announced.saturating_sub(intake.room()))?;
    let buffered = AtomicUsize::new(0);
    let pieces = paced(body.into_data_stream()).map(|piece| {
        let piece = piece?;
        match buffered.fetch_add(piece.len(), Relaxed) > MAX_BETWEEN {
            true => Err(Problem::bad_request(
                "the form has no part where one should begin",
            )),
            false => Ok(piece),
        }
    });
    // The parser reads on for as long as there is anything to read, and fails if it gets a form's
    // start and its end at once. So there is a pause after each piece.
    let pieces = stream::unfold(Box::pin(pieces), async |mut pieces| {
        tokio::task::yield_now().await;
        Some((pieces.next().await?, pieces))
    });
    let mut form = Multipart::new(pieces, multer::parse_boundary(media_type).map_err(explain)?);
    let (mut inputs, mut request) = (Inputs::new(), None);
    let mut arrays = BTreeMap::<String, Vec<_>>::new();
    while let Some(part) = form.next_field().await.map_err(explain)? {
        let name = part.name().map(str::to_owned);
        let name = name.ok_or_else(|| Problem::bad_request("a part of the form has no name"))?;
        if inputs.contains_key(&name) || (name == REQUEST && request.is_some()) {
            return Err(BadInput::new(&name, "is given twice").into());
        }
        // So that parts without a value cannot go on for ever.
        intake.take(PART_BYTES)?;
        // What a browser sends for a file that nobody chose.
        let is_unchosen = part.file_name() == Some("");
        let value = part
            .map_err(explain)
            .inspect_ok(|_| buffered.store(0, Relaxed));
        if name == REQUEST {
            request = Some(intake.read(value).await?);
            continue;
        }
        let input = service.input(&name)?;
        match (intake.receive((service, input), value).await).map_err(|it| it.of_input(&name))? {
            Given::Bytes(bytes) if is_unchosen && bytes.is_empty() => {}
            Given::Bytes(bytes) if input.is_array() => arrays.entry(name).or_default().push(bytes),
            given => drop(inputs.insert(name, given)),
        }
    }
    for (name, parts) in arrays {
        let array = service.input(&name)?.array_of(parts);
        inputs.insert(
            name.clone(),
            array.map_err(|rule| BadInput::new(&name, rule))?,
        );
    }
    Ok((inputs, request))
}

fn explain(error: multer::Error) -> Problem {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Problem::bad_request(format!("cannot read the form: {cause}"))
    };
    match error {
        multer::Error::StreamReadFailed(cause) => match cause.downcast() {
            Ok(problem) => *problem,
            Err(cause) => unreadable(&cause),
        },
        other => unreadable(&other),
    }
}
