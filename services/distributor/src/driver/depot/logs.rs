//! Jobs' whole output: how it is stored, and the query `job.logs`.
//!
//! An attempt's stdout is a row of blocks, each on a subject of its own, so any offset is one read
//! away. A full block is one message, or a few if `max_payload` is small. The last one is a few dozen at most, as the output came.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_nats::Message;
use bytes::Bytes;
use futures_util::StreamExt;
use plimsoll_bus::{PIECE_BYTES, Queries, Record, Store, StoreError};
use plimsoll_protocol::{
    Data, Finished, JobChange, JobId,
    api::{ApiError, ErrorCode, JobRequest, LogPiece, LogRequest, Stream},
};
use plimsoll_wire::{AttemptId, Login, Seq, depot::pack};
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    task::JoinSet,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    Depot, attempt_of,
    transfers::{Declined, refused},
};
use crate::logic::views;
use crate::{
    driver::{api::unavailable, encode, requests::last_event},
    logic::views::Progress,
};

const BLOCK: u64 = PIECE_BYTES as u64;
/// What a `tail` gives: enough for a line of progress.
const TAIL_BYTES: u64 = 512;
/// Queries under way, most of them waiting. Past this, a query is told to ask again. A user's login
/// may have half of what the others leave.
const MAX_READERS: usize = 4096;
/// Those that read at once, each with a block in memory.
const MAX_READING: usize = 32;
const MAX_READING_PER_USER: usize = 8;
const MAX_REQUEST_BYTES: usize = 4096;
/// Nothing says when a caller has gone.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// How often a reader that waits looks whether the job has moved on.
const LOOK: Duration = Duration::from_millis(200);
/// With more than these, one user's readers look less often, since each look costs the logic time.
const LOOKS_PER_USER: usize = 32;
/// `job.get` may wait a second for the distributor to catch up.
const JOB_GET: Duration = Duration::from_secs(2);

fn parse(message: &Message) -> Result<LogRequest, ApiError> {
    let bad = |cause: String| ApiError::new(ErrorCode::BadRequest, format!("bad request: {cause}"));
    match message.payload.trim_ascii() {
        body if body.len() > MAX_REQUEST_BYTES => Err(bad("it is too long".into())),
        [] => Err(bad("missing field `id`".into())),
        body => serde_json::from_slice(body).map_err(|cause| bad(cause.to_string())),
    }
}

/// One user's login, or all the others. Each of its queries holds a reference.
struct Reader {
    login: Option<Login>,
    own_turns: Semaphore,
    all_turns: Arc<Semaphore>,
}

impl Reader {
    fn queries(self: &Arc<Self>) -> usize {
        Arc::strong_count(self) - 1
    }

    async fn pause(self: &Arc<Self>) {
        let rounds = self.login.as_ref().map(|_| self.queries() / LOOKS_PER_USER);
        sleep(LOOK * (1 + rounds.unwrap_or(0) as u32)).await;
    }

    async fn turn(&self) -> [Option<SemaphorePermit<'_>>; 2] {
        let own = self.own_turns.acquire().await;
        [own.ok(), self.all_turns.acquire().await.ok()]
    }
}

pub(super) async fn serve(depot: Arc<Depot>, mut requests: Queries) {
    let (mut tasks, turns) = (JoinSet::new(), Arc::new(Semaphore::new(MAX_READING)));
    let mut readers = HashMap::new();
    let failure = |error| encode(&json!({ "error": error }));
    while let Some(mut message) = requests.next().await {
        while tasks.try_join_next().is_some() {}
        let login = Login::split(&message.subject).and_then(|(login, _)| login);
        let login = login.filter(|login| login.confined_to().is_some());
        let user = login.as_ref().map(|login| login.name().clone());
        let is_user = user.is_some();
        let reader = readers.entry(user).or_insert_with(|| {
            Arc::new(Reader {
                login,
                own_turns: Semaphore::new(match is_user {
                    true => MAX_READING_PER_USER,
                    false => MAX_READING,
                }),
                all_turns: turns.clone(),
            })
        });
        let (own, all) = (reader.queries(), tasks.len());
        let request = match MAX_READERS - all {
            0 => Err(unavailable(format!("{MAX_READERS} logs are being read"))),
            left if is_user && own >= left => Err(unavailable(format!(
                "this login reads {own} logs, which is its share"
            ))),
            _ => parse(&message),
        };
        // It is a slice of the connection's read buffer, all of which it would keep while it waits.
        message.payload = Bytes::new();
        match request {
            Err(error) => drop(depot.bus.reply(&message, failure(error))),
            Ok(request) => {
                let (depot, reader) = (depot.clone(), reader.clone());
                tasks.spawn(async move {
                    let piece = depot.next_piece(&request, &reader).await;
                    let reply = piece.map_or_else(failure, |piece| {
                        write(cut(piece, depot.bus.chunk_bytes()), request.raw)
                    });
                    depot.bus.reply(&message, reply);
                });
            }
        }
    }
}

/// Leaves for the next query what would not fit the reply.
fn cut(mut piece: LogPiece, most: usize) -> LogPiece {
    if piece.data.0.len() > most {
        piece.data.0.truncate(most);
        (piece.next, piece.end, piece.missing) = (piece.offset + most as u64, false, 0);
    }
    piece
}

fn write(mut piece: LogPiece, raw: bool) -> Bytes {
    if !raw {
        return encode(&piece);
    }
    let data = std::mem::take(&mut piece.data);
    pack(&piece, &data.0).into()
}

fn piece(log: Option<String>, offset: u64, data: Vec<u8>) -> LogPiece {
    let mut piece = LogPiece::default();
    (piece.log, piece.offset) = (log, offset);
    piece.next = offset.saturating_add(data.len() as u64);
    piece.data = Data(data);
    piece
}

impl Depot {
    /// `block` may be `*`.
    fn subject(&self, attempt: AttemptId, stream: Stream, block: impl std::fmt::Display) -> String {
        let (namespace, AttemptId(seq, assignment)) = (self.bus.namespace(), attempt);
        format!("{namespace}.logs.{seq}.{assignment}.{stream}.{block}")
    }

    pub(super) async fn store_log(
        &self,
        attempt: AttemptId,
        stream: Stream,
        offset: u64,
        bytes: Bytes,
        after: u64,
    ) -> Result<u64, Declined> {
        let (within, length) = (offset % BLOCK, bytes.len() as u64);
        if length == 0 || within + length > BLOCK || offset >= self.max_log_bytes {
            return Err(refused("the piece is outside its block or its limit"));
        }
        let subject = self.subject(attempt, stream, offset / BLOCK);
        let stored = self.bus.append(Store::Logs, &subject, within, bytes, after);
        let after = stored.await?;
        self.bell(attempt.job()).notify_waiters();
        Ok(after)
    }

    async fn next_piece(
        &self,
        asked: &LogRequest,
        reader: &Arc<Reader>,
    ) -> Result<LogPiece, ApiError> {
        let until = Instant::now() + asked.timeout.unwrap_or_default().0.min(LONGEST_WAIT);
        // Most of a long log is read here, without a look at its job.
        if let Some(attempt) = asked.log.as_deref().and_then(attempt_of)
            && asked.offset.is_multiple_of(BLOCK)
        {
            let _turn = reader.turn().await;
            if let Some(block) = self.full_block(attempt, asked.stream, asked.offset).await {
                return Ok(piece(asked.log.clone(), asked.offset, block));
            }
        }
        let look = async || {
            let (id, _turn) = (asked.id.clone(), reader.own_turns.acquire().await);
            self.consult(move |logic| views::progress(logic, &id)).await
        };
        loop {
            let progress = look().await.map_err(unavailable)?;
            let written = self.bell(match progress {
                Some(Progress::Assigned(attempt)) => attempt.job(),
                Some(Progress::Waiting(seq)) => seq,
                _ => 0,
            });
            let written = written.notified();
            let turn = reader.turn().await;
            let found = self.read(asked, progress.as_ref()).await;
            drop(turn);
            let found = match found.map_err(unavailable)? {
                Some(found) => found,
                None => self.without_output(asked, reader).await?,
            };
            if found.end || !found.data.is_empty() {
                return Ok(found);
            }
            let moved_on = async {
                reader.pause().await;
                while progress.is_some() && look().await.is_ok_and(|now| now == progress) {
                    reader.pause().await;
                }
            };
            let news = async {
                tokio::select! {
                    () = written => {}
                    () = moved_on => {}
                }
            };
            if Instant::now() >= until || timeout_at(until, news).await.is_err() {
                return Ok(found);
            }
        }
    }

    /// `None` for a job that is neither in the queue nor finished.
    async fn read(
        &self,
        asked: &LogRequest,
        progress: Option<&Progress>,
    ) -> Result<Option<LogPiece>, StoreError> {
        let event = match progress {
            Some(Progress::Assigned(attempt)) => {
                return self.read_attempt(asked, Some(*attempt)).await.map(Some);
            }
            Some(Progress::Waiting(seq)) => {
                let attempt = self.last_writer(*seq).await?;
                return self.read_attempt(asked, attempt).await.map(Some);
            }
            Some(Progress::Settled(event)) => Some(event.change.clone()),
            None => (last_event(&self.bus, &asked.id, "finished").await?).map(|e| e.change),
        };
        match event {
            Some(JobChange::Finished(done)) => self.read_finished(asked, *done).await.map(Some),
            _ => Ok(None),
        }
    }

    async fn read_finished(
        &self,
        asked: &LogRequest,
        done: Finished,
    ) -> Result<LogPiece, StoreError> {
        let output = match asked.stream {
            Stream::Stdout => done.stdout,
            Stream::Stderr => done.stderr,
        };
        // A setup or a worker that failed leaves output, and no exit code.
        let reported = done.exit_code.or(done.signal).is_some() || output.bytes > 0;
        if reported && !output.truncated {
            let offset = resume(asked, &done.log).min(output.data.len() as u64);
            let mut rest = piece(done.log, offset, output.data[offset as usize..].into());
            rest.end = true;
            return Ok(rest);
        }
        let attempt = match reported {
            true => done.log.as_deref().and_then(attempt_of),
            false => self.last_writer(done.seq).await?,
        };
        let mut found = self.read_attempt(asked, attempt).await?;
        found.end = found.data.is_empty() || (reported && found.next >= output.bytes);
        if found.end {
            found.missing = output.bytes.saturating_sub(found.next);
        }
        Ok(found)
    }

    /// The job is unknown, rejected, or has yet to enter the queue. `job.get` can tell which.
    async fn without_output(
        &self,
        asked: &LogRequest,
        reader: &Reader,
    ) -> Result<LogPiece, ApiError> {
        let reply = self.job_get(&asked.id, reader).await;
        let reply = reply.ok_or_else(|| unavailable("the job's state is not known"))?;
        if let Ok(error) = serde_json::from_value(reply["error"].clone()) {
            return Err(error);
        }
        let mut nothing = piece(asked.log.clone(), asked.offset, Vec::new());
        nothing.end = reply["state"] == "rejected";
        Ok(nothing)
    }

    /// Asks as the reader, so that it counts against the reader's queries.
    async fn job_get(&self, id: &JobId, reader: &Reader) -> Option<Value> {
        let namespace = self.bus.namespace();
        let subject = match &reader.login {
            Some(login) => login.subject(namespace, "api.job.get"),
            None => namespace.api("job.get"),
        };
        let request = encode(&JobRequest::new(id.clone()));
        let reply = timeout(JOB_GET, self.bus.client().request(subject, request));
        serde_json::from_slice(&reply.await.ok()?.ok()?.payload).ok()
    }

    /// The attempt of a job that stored output last.
    async fn last_writer(&self, seq: Seq) -> Result<Option<AttemptId>, StoreError> {
        let all = format!("{}.logs.{seq}.>", self.bus.namespace());
        let last = self.bus.read_last(Store::Logs, &all).await?;
        let assignment = last.and_then(|last| last.subject.split('.').nth(3)?.parse().ok());
        Ok(assignment.map(|assignment| AttemptId(seq, assignment)))
    }

    async fn read_attempt(
        &self,
        asked: &LogRequest,
        attempt: Option<AttemptId>,
    ) -> Result<LogPiece, StoreError> {
        let Some(attempt) = attempt else {
            return Ok(piece(asked.log.clone(), asked.offset, Vec::new()));
        };
        let log = Some(attempt.to_string());
        if asked.tail {
            let (offset, data) = self.read_tail(attempt, asked.stream).await?;
            return Ok(piece(log, offset, data));
        }
        let mut offset = resume(asked, &log);
        let mut data = self.read_block(attempt, asked.stream, offset).await?;
        if data.is_none() {
            // Either nothing is there yet, or it has expired while later output has not.
            let all = self.subject(attempt, asked.stream, "*");
            let first = self.bus.read_matching(Store::Logs, &all, 1).await?;
            let first = first.as_ref().and_then(start_of);
            if let Some(first) = first.filter(|first| *first > offset) {
                offset = first;
                data = self.read_block(attempt, asked.stream, offset).await?;
            }
        }
        Ok(piece(log, offset, data.unwrap_or_default()))
    }

    /// The end of an output, and where that begins.
    async fn read_tail(
        &self,
        attempt: AttemptId,
        stream: Stream,
    ) -> Result<(u64, Vec<u8>), StoreError> {
        let all = self.subject(attempt, stream, "*");
        let last = self.bus.read_last(Store::Logs, &all).await?;
        let end = last.and_then(|last| Some(start_of(&last)? + last.payload.len() as u64));
        let end = end.unwrap_or(0);
        let (offset, mut data) = (end.saturating_sub(TAIL_BYTES), Vec::new());
        while let at = offset + data.len() as u64
            && at < end
            && let Some(more) = self.read_block(attempt, stream, at).await?
            && !more.is_empty()
        {
            data.extend(more);
        }
        Ok((offset, data))
    }

    /// From an offset to the end of its block, if that is full. It then never changes, so any
    /// replica may give it, and as it is. The leader's answer is base64, which takes thrice the memory.
    async fn full_block(&self, attempt: AttemptId, stream: Stream, offset: u64) -> Option<Vec<u8>> {
        let subject = self.subject(attempt, stream, offset / BLOCK);
        let (bytes, _) = self.bus.peek_last(Store::Logs, &subject).await?;
        (bytes.len() == PIECE_BYTES).then(|| bytes[(offset % BLOCK) as usize..].into())
    }

    /// From an offset to the end of its block. `None` if the store has nothing up to that offset.
    async fn read_block(
        &self,
        attempt: AttemptId,
        stream: Stream,
        offset: u64,
    ) -> Result<Option<Vec<u8>>, StoreError> {
        if let Some(rest) = self.full_block(attempt, stream, offset).await {
            return Ok(Some(rest));
        }
        let (subject, within) = (
            self.subject(attempt, stream, offset / BLOCK),
            offset % BLOCK,
        );
        let Some(last) = self.bus.read_last(Store::Logs, &subject).await? else {
            return Ok(None);
        };
        if let Some(skip) = within.checked_sub(last.span().start) {
            return Ok(Some(
                last.payload.get(skip as usize..).unwrap_or(&[]).into(),
            ));
        }
        let (mut data, mut from) = (Vec::new(), 1);
        while from <= last.seq
            && data.len() < self.bus.chunk_bytes()
            && let Some(next) = self.bus.read_matching(Store::Logs, &subject, from).await?
            && let Some(skip) = (within + data.len() as u64).checked_sub(next.span().start)
        {
            data.extend(next.payload.get(skip as usize..).unwrap_or(&[]));
            from = next.seq + 1;
        }
        Ok((!data.is_empty()).then_some(data))
    }
}

/// Where in its output a stored message begins.
fn start_of(message: &Record) -> Option<u64> {
    let block: u64 = message.subject.rsplit('.').next()?.parse().ok()?;
    block.checked_mul(BLOCK)?.checked_add(message.span().start)
}

/// The offset that was asked for, unless it was an offset in another attempt's output.
fn resume(asked: &LogRequest, log: &Option<String>) -> u64 {
    match asked.log.is_none() || asked.log == *log {
        true => asked.offset,
        false => 0,
    }
}
