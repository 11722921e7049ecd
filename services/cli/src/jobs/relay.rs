//! Passing on one of a job's outputs, byte for byte.

use std::io::{self, IsTerminal};

use plimsoll_bus::Digest;
use plimsoll_client::{Client, Logs};
use plimsoll_protocol::{
    Finished, JobId, Size,
    api::{LogPiece, Stream},
};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::show;

pub(super) struct Relay {
    id: JobId,
    stream: Stream,
    logs: Logs,
    /// Asynchronous, or a reader that pauses would keep Ctrl-C from working.
    to: Box<dyn AsyncWrite + Unpin>,
    is_terminal: bool,
    unwritten: io::Cursor<Vec<u8>>,
    log: Option<String>,
    passed: Run,
    /// A later attempt's output, while it is no longer than what has been passed on.
    repeat: Option<Run>,
    has_gap: bool,
}

/// The start of an attempt's output.
#[derive(Default)]
struct Run {
    length: u64,
    digest: Digest,
}

impl Run {
    fn extend(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        self.digest.update(bytes);
    }
}

/// Says so if output was not kept. Returns whether stdout was forgotten, as opposed to cut off at
/// its limit.
pub(super) fn remark_on_loss(id: &JobId, stream: Stream, expected: u64, piece: &LogPiece) -> bool {
    if piece.offset > expected {
        let gone = Size(piece.offset - expected);
        show::remark(format!(
            "{gone} of the {stream} of {id} has expired, or made way for newer output: see \
             --logs-age and --logs-size"
        ));
    }
    if piece.missing > 0 {
        let (kept, whole) = (Size(piece.next), Size(piece.next + piece.missing));
        show::remark(format!(
            "the {stream} of {id} is truncated: {kept} of {whole} is kept (see --max-log-size and \
             --logs-size), and `plimsoll job --json {id}` has its end"
        ));
    }
    stream == Stream::Stdout && (piece.offset > expected || piece.next == 0 && piece.missing > 0)
}

impl Relay {
    /// Passes `stream` on to this process's own `to`.
    pub(super) fn new(client: &Client, id: &JobId, stream: Stream, to: Stream) -> Self {
        let (to, is_terminal): (Box<dyn AsyncWrite + Unpin>, _) = match to {
            Stream::Stdout => (Box::new(tokio::io::stdout()), io::stdout().is_terminal()),
            Stream::Stderr => (Box::new(tokio::io::stderr()), io::stderr().is_terminal()),
        };
        Self {
            id: id.clone(),
            stream,
            logs: client.logs(id, stream),
            to,
            is_terminal,
            unwritten: io::Cursor::default(),
            log: None,
            passed: Run::default(),
            repeat: None,
            has_gap: false,
        }
    }

    /// Makes [`Relay::run`] go on until the job has ended.
    pub(super) fn follow(mut self) -> Self {
        self.logs = self.logs.follow();
        self
    }

    /// Of the output that was passed on.
    pub(super) fn length(&self) -> u64 {
        self.passed.length
    }

    /// Cancel-safe.
    pub(super) async fn run(&mut self) -> anyhow::Result<()> {
        loop {
            self.to.write_all_buf(&mut self.unwritten).await?;
            self.to.flush().await?;
            match self.logs.next().await? {
                Some(piece) => self.unwritten = io::Cursor::new(self.news_in(piece)),
                None => return Ok(()),
            }
        }
    }

    /// Passes on the rest, without a query if the job's result has it all. Returns whether some
    /// stdout was forgotten before it could be passed on.
    pub(super) async fn finish(mut self, done: &Finished) -> anyhow::Result<bool> {
        let output = match self.stream {
            Stream::Stdout => &done.stdout,
            Stream::Stderr => &done.stderr,
        };
        let reported = done.exit_code.or(done.signal).is_some();
        if !reported || output.truncated || self.passed.length > 0 {
            self.run().await?;
        } else if !output.data.is_empty() {
            self.to.write_all(&output.data).await?;
            self.to.flush().await?;
        }
        Ok(self.has_gap)
    }

    /// A job that runs again mostly prints the same again, which a pipe must not get twice. A
    /// person would rather see the new attempt at once.
    fn news_in(&mut self, piece: LogPiece) -> Vec<u8> {
        if std::mem::replace(&mut self.log, piece.log.clone()) != piece.log {
            self.repeat = (self.passed.length > 0).then(Run::default);
        }
        let mut skip = 0;
        if let Some(mut repeat) = self.repeat.take() {
            let (wanted, data) = (self.passed.length - repeat.length, &piece.data.0);
            skip = (data.len() as u64).min(wanted) as usize;
            repeat.extend(&data[..skip]);
            if repeat.length < self.passed.length && !piece.end && !self.is_terminal {
                self.repeat = Some(repeat);
                return Vec::new();
            }
            if repeat.digest.text() != self.passed.digest.text() {
                let Self { id, stream, .. } = &self;
                show::remark(format!(
                    "{id} was run again: its {stream} so far was an earlier attempt's"
                ));
                self.passed = Run::default();
                self.logs.seek(0);
                return Vec::new();
            }
        }
        self.has_gap |= remark_on_loss(&self.id, self.stream, self.passed.length, &piece);
        let news = &piece.data.0[skip..];
        self.passed.digest.update(news);
        self.passed.length = piece.next;
        news.to_vec()
    }
}
