//! One output of a finished job, read piece by piece from wherever it is kept.

use std::io;

use axum::http::StatusCode;
use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use plimsoll_client::{Client, Download, ErrorKind};
use plimsoll_protocol::{
    Finished, JobId, Size,
    api::{STDOUT_FILE, Stream},
};
use tracing::debug;

use crate::{logic::Output, problem::Problem};

/// A failure half-way breaks the response off, so that a part never passes for the whole.
pub(super) type Pieces = BoxStream<'static, io::Result<Bytes>>;

pub(super) struct Content {
    pub bytes: u64,
    pub pieces: Pieces,
}

pub(super) fn once(bytes: impl Into<Bytes>) -> Pieces {
    stream::iter([Ok(bytes.into())]).boxed()
}

/// A call has no log, and nothing of it can be fetched later.
pub(super) fn is_call(done: &Finished) -> bool {
    done.seq == 0
}

/// `None` if the program did not write the file. If it `delivers`, a file that has been read to its
/// end may make way for others.
pub(super) async fn open(
    client: &Client,
    (id, done): (&JobId, &Finished),
    output: &Output,
    delivers: bool,
) -> Result<Option<Content>, Problem> {
    let file = match &output.file {
        Some(file) => file,
        None if done.stdout.truncated && is_call(done) => STDOUT_FILE,
        None => {
            let pieces = match done.stdout.truncated {
                true => whole_stdout(client, id, done.stdout.bytes).await?,
                false => once(done.stdout.data.clone()),
            };
            let bytes = done.stdout.bytes;
            return Ok(Some(Content { bytes, pieces }));
        }
    };
    let Some(kept) = done.outputs.iter().find(|kept| kept.name == *file) else {
        return Ok(None);
    };
    let download = client
        .download(&kept.object)
        .await
        .map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                let detail = "the output has expired, or has made way after it was delivered";
                Problem::new(StatusCode::NOT_FOUND, detail)
            }
            _ => error.into(),
        })?;
    let (client, object) = (client.clone(), kept.object.clone());
    let delivered = async move {
        if delivers && let Err(cause) = client.mark_delivered(&object).await {
            debug!("cannot mark {object} as delivered: {cause}");
        }
    };
    Ok(Some(stored(download, delivered)))
}

/// Nobody asks for more once a response has its length. So the checksum is checked, and `then` is
/// begun, before the last piece is given out.
pub(super) fn stored(
    download: Download,
    then: impl Future<Output = ()> + Send + 'static,
) -> Content {
    let bytes = download.size();
    let pieces = stream::try_unfold(
        (download, bytes, Some(then)),
        async |(mut download, left, mut then)| {
            let Some(piece) = download.next().await.map_err(io::Error::other)? else {
                return Ok(None);
            };
            let left = left.saturating_sub(piece.len() as u64);
            if left == 0 {
                download.next().await.map_err(io::Error::other)?;
                then.take().map(tokio::spawn);
            }
            Ok(Some((piece, (download, left, then))))
        },
    );
    let pieces = pieces.boxed();
    Content { bytes, pieces }
}

/// A result has only the start and the end of a long output.
async fn whole_stdout(client: &Client, id: &JobId, bytes: u64) -> Result<Pieces, Problem> {
    // Both ends are sought now, while a failure can still have a status of its own.
    let mut logs = client.logs(id, Stream::Stdout);
    for offset in [bytes - 1, 0] {
        logs.seek(offset);
        let piece = logs.clone().next().await?;
        if piece.is_none_or(|piece| piece.offset != offset || piece.data.is_empty()) {
            let why = "it has expired, or is past the distributor's --max-log-size";
            let detail = format!("stdout, of {}, is not kept whole: {why}", Size(bytes));
            return Err(Problem::new(StatusCode::INTERNAL_SERVER_ERROR, detail));
        }
    }
    let pieces = stream::try_unfold((logs, 0), move |(mut logs, sent)| async move {
        if sent >= bytes {
            return Ok(None);
        }
        match logs.next().await.map_err(io::Error::other)? {
            Some(piece) if piece.offset == sent && !piece.data.is_empty() => {
                Ok(Some((Bytes::from(piece.data.0), (logs, piece.next))))
            }
            _ => Err(io::Error::other("a part of stdout has expired")),
        }
    });
    Ok(pieces.boxed())
}
