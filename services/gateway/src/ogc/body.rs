//! Taking in a request's bytes within limits: into memory, or on into the file store.

use std::{fmt::Display, io, pin::pin, time::Duration};

use axum::http::StatusCode;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::{
    sync::{SemaphorePermit, mpsc},
    time::{Instant, timeout_at},
};
use tokio_util::io::StreamReader;

use super::leftovers::Leftovers;
use crate::{
    Gateway,
    logic::{Given, Input, Service, Stored},
    problem::Problem,
    server::STALL,
};

/// Each byte extends the deadline by so many microseconds, so a caller must send 16 KiB a second.
/// A slower one could otherwise keep its memory for ever.
const PER_BYTE: u64 = 61;
/// Bytes of each call that are not counted. The limit on connections already bounds their sum.
const FREE: u64 = 16 << 10;
/// A longer value goes to the store as it arrives, if its input allows.
const STREAM_AFTER: u64 = 64 << 10;
/// The memory that passing a value on takes, whatever its length.
const STREAMING: u64 = 512 << 10;

/// A body that fails if it comes too slowly.
pub(super) fn paced<E: Display>(
    body: impl Stream<Item = Result<Bytes, E>> + Send + Unpin,
) -> impl Stream<Item = Result<Bytes, Problem>> + Send {
    stream::try_unfold((body, Instant::now()), async |(mut body, earned)| {
        let next = timeout_at(earned.min(Instant::now()) + STALL, body.next()).await;
        let slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly");
        let piece = next.map_err(slow)?.transpose();
        let piece = piece.map_err(|e| Problem::bad_request(format!("cannot read it: {e}")))?;
        Ok(piece.map(|piece| {
            let earned = earned + Duration::from_micros(PER_BYTE * piece.len() as u64);
            (piece, (body, earned))
        }))
    })
}

/// The memory that one request has taken and the files that it has stored, until this is dropped.
pub(super) struct Intake<'a> {
    gateway: &'a Gateway,
    permit: Option<SemaphorePermit<'a>>,
    /// What counts against `--max-body`, and against `--max-upload`.
    taken: u64,
    uploaded: u64,
    pub stored: Vec<Leftovers>,
}

impl<'a> Intake<'a> {
    pub(super) fn new(gateway: &'a Gateway) -> Self {
        Self {
            gateway,
            permit: None,
            taken: 0,
            uploaded: 0,
            stored: Vec::new(),
        }
    }

    /// Refuses early what is announced to be too large.
    pub(super) fn expect(&self, bytes: u64) -> Result<(), Problem> {
        let most = self.gateway.args.max_body();
        if bytes <= self.room() {
            return Ok(());
        }
        let detail = format!("a request and what it links to may take {most} (--max-body)");
        let advice = "a longer file can be sent as multipart/form-data, if its input has a `file`";
        Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("{detail}: {advice}"),
        ))
    }

    /// What is left of `--max-body`.
    pub(super) fn room(&self) -> u64 {
        self.gateway.args.max_body().0.saturating_sub(self.taken)
    }

    pub(super) fn expect_upload(&self, bytes: u64) -> Result<(), Problem> {
        let most = self.gateway.args.max_upload();
        let detail = || format!("a request's files may take {most} (--max-upload, --max-body)");
        match self.uploaded.saturating_add(bytes) <= most.0 {
            true => Ok(()),
            false => Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail())),
        }
    }

    /// Counts bytes that are about to be kept in memory. So announcing a large body takes none.
    pub(super) fn take(&mut self, bytes: usize) -> Result<(), Problem> {
        // The start of each body is free, so that large uploads cannot shut out small calls.
        let owed = (self.taken + bytes as u64).saturating_sub(self.taken.max(FREE));
        self.pass(bytes)?;
        if owed > 0 {
            let permit = self.permit(owed)?;
            match &mut self.permit {
                Some(taken) => taken.merge(permit),
                none => *none = Some(permit),
            }
        }
        Ok(())
    }

    /// Counts bytes of the body that are not kept.
    pub(super) fn pass(&mut self, bytes: usize) -> Result<(), Problem> {
        self.expect(bytes as u64)?;
        self.taken += bytes as u64;
        Ok(())
    }

    fn permit(&self, bytes: u64) -> Result<SemaphorePermit<'a>, Problem> {
        let permit = self.gateway.memory.try_acquire_many(bytes as u32);
        permit.map_err(|_| Problem::unavailable("too many large requests at once"))
    }

    /// Gives back all the memory but so many bytes.
    pub(super) fn shrink_to(&mut self, bytes: usize) {
        let owed = bytes.saturating_sub(FREE as usize);
        if let Some(permit) = &mut self.permit {
            drop(permit.split(permit.num_permits().saturating_sub(owed)));
        }
    }

    pub(super) async fn read(
        &mut self,
        body: impl Stream<Item = Result<Bytes, Problem>>,
    ) -> Result<Vec<u8>, Problem> {
        let (mut body, mut bytes) = (pin!(body), Vec::new());
        while let Some(piece) = body.try_next().await? {
            self.take(piece.len())?;
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    }

    /// One input's bytes.
    pub(super) async fn receive(
        &mut self,
        (service, input): (&Service, &Input),
        value: impl Stream<Item = Result<Bytes, Problem>>,
    ) -> Result<Given, Problem> {
        if !service.streams(input) {
            return self.read(value).await.map(Given::Bytes);
        }
        let (mut value, mut start) = (pin!(value), Vec::new());
        while let Some(piece) = value.try_next().await? {
            let length = (start.len() + piece.len()) as u64;
            self.expect_upload(length)?;
            if length > STREAM_AFTER || self.take(piece.len()).is_err() {
                let (mut upload, mut text) = (self.upload()?, Utf8::default());
                let mut value = stream::iter([Ok(start.into()), Ok(piece)]).chain(value);
                while let Some(piece) = value.try_next().await? {
                    self.expect_upload(piece.len() as u64)?;
                    self.uploaded += piece.len() as u64;
                    if !input.is_binary() {
                        text.check(&piece)?;
                    }
                    upload.send(piece).await?;
                }
                return match text.0.is_empty() {
                    true => self.finish(upload).await,
                    false => Err(Utf8::refusal()),
                };
            }
            start.extend_from_slice(&piece);
        }
        self.uploaded += start.len() as u64;
        Ok(Given::Bytes(start))
    }

    /// It is a task of its own, so that it can clean up after a request that has been dropped.
    pub(super) fn upload(&self) -> Result<Upload<'a>, Problem> {
        let memory = self.permit(STREAMING.min(self.gateway.args.max_body().0))?;
        let (sender, mut receiver) = mpsc::channel(1);
        let pieces = stream::poll_fn(move |cx| {
            let abandoned = || Some(Err(io::Error::other("the request has ended")));
            (receiver.poll_recv(cx))
                .map(|next| next.map_or_else(abandoned, |piece: Option<Bytes>| piece.map(Ok)))
        });
        let mut leftovers = Leftovers::new(self.gateway.client()?);
        let task = tokio::spawn(async move {
            let object = leftovers
                .client
                .upload(StreamReader::new(pieces.fuse()))
                .await?;
            leftovers.files.push(object);
            Ok(leftovers)
        });
        Ok(Upload {
            sender,
            task,
            bytes: 0,
            _memory: memory,
        })
    }

    pub(super) async fn finish(&mut self, mut upload: Upload<'_>) -> Result<Given, Problem> {
        let _ = upload.sender.send(None).await;
        let leftovers = upload.outcome().await?;
        let (object, bytes) = (leftovers.files[0].clone(), upload.bytes);
        self.stored.push(leftovers);
        Ok(Given::Stored(Stored { object, bytes }))
    }
}

/// A value on its way into the file store.
pub(super) struct Upload<'a> {
    /// `None` ends the value.
    sender: mpsc::Sender<Option<Bytes>>,
    task: tokio::task::JoinHandle<Result<Leftovers, plimsoll_client::Error>>,
    bytes: u64,
    _memory: SemaphorePermit<'a>,
}

impl Upload<'_> {
    pub(super) async fn send(&mut self, piece: Bytes) -> Result<(), Problem> {
        self.bytes += piece.len() as u64;
        match self.sender.send(Some(piece)).await {
            Ok(()) => Ok(()),
            Err(closed) => Err(self
                .outcome()
                .await
                .err()
                .unwrap_or_else(|| Problem::outage(closed))),
        }
    }

    async fn outcome(&mut self) -> Result<Leftovers, Problem> {
        let stored = (&mut self.task).await.map_err(Problem::outage)?;
        stored.map_err(|error| match error.kind() {
            plimsoll_client::ErrorKind::Invalid => {
                Problem::new(StatusCode::PAYLOAD_TOO_LARGE, error)
            }
            _ => error.into(),
        })
    }
}

/// Checks text that comes in pieces. It holds a character that a piece has cut.
#[derive(Default)]
struct Utf8(Vec<u8>);

impl Utf8 {
    fn check(&mut self, piece: &[u8]) -> Result<(), Problem> {
        self.0.extend_from_slice(piece);
        let whole = match str::from_utf8(&self.0) {
            Ok(text) => text.len(),
            Err(cut) if cut.error_len().is_none() => cut.valid_up_to(),
            Err(_) => return Err(Self::refusal()),
        };
        self.0.drain(..whole);
        Ok(())
    }

    fn refusal() -> Problem {
        Problem::bad_request("it must be UTF-8")
    }
}
