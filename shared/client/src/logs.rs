//! Reading a job's whole output.

use std::time::Duration;

use plimsoll_protocol::{
    JobId,
    api::{LogPiece, LogRequest, Stream},
};

use crate::{
    Client, Error,
    queries::{LONG_POLL, interpret},
    request::ANSWER,
};

/// A position in a job's stdout or stderr. It reads one piece at a time, of 256 KiB at most.
#[derive(Debug, Clone)]
#[must_use = "nothing is read until `next` is called"]
pub struct Logs {
    client: Client,
    request: LogRequest,
    ended: bool,
}

impl Client {
    /// A job's output as far as it goes now: that of the attempt which runs, or which ran last.
    pub fn logs(&self, id: &JobId, stream: Stream) -> Logs {
        let mut request = LogRequest::new(id.clone(), stream);
        request.raw = true;
        Logs {
            client: self.clone(),
            request,
            ended: false,
        }
    }
}

impl Logs {
    /// Goes on until the job has ended, through any outage.
    pub fn follow(mut self) -> Self {
        self.request.timeout = Some(LONG_POLL.into());
        self
    }

    /// Goes to an offset within the same attempt's output.
    pub fn seek(&mut self, offset: u64) {
        (self.request.offset, self.ended) = (offset, false);
    }

    /// The next piece, which is empty only if it is the `end`. When another attempt takes over,
    /// the pieces begin again at offset 0. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<LogPiece>, Error> {
        let (client, request) = (&self.client, &mut self.request);
        let (patience, limit) = match request.timeout {
            Some(_) => (Duration::MAX, LONG_POLL + ANSWER),
            None => (client.patience, ANSWER),
        };
        while !self.ended {
            let ask = || async { read(&client.reply_to("job.logs", &*request, limit).await?) };
            let piece = client.persist(patience, ask).await?;
            if piece.end || !piece.data.is_empty() {
                (request.offset, self.ended) = (piece.next, piece.end);
                request.log.clone_from(&piece.log);
                return Ok(Some(piece));
            }
            if request.timeout.is_none() {
                break;
            }
        }
        Ok(None)
    }
}

fn read(reply: &[u8]) -> Result<LogPiece, Error> {
    let line = reply.iter().position(|byte| *byte == b'\n');
    let (head, bytes) = reply.split_at(line.map_or(reply.len(), |end| end + 1));
    let mut piece: LogPiece = interpret(head)?;
    piece.data.0.extend_from_slice(bytes);
    Ok(piece)
}
