//! Users' writes to the file store, which NATS sends here in place of JetStream.
//!
//! Each login has a line of its own, so a flood delays only its sender. Answers are JetStream's.

use std::{collections::HashMap, sync::Arc, task::Poll};

use async_nats::{Message, Subscriber};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, poll};
use plimsoll_bus::{Store, StoreError};
use plimsoll_protocol::OwnerName;
use plimsoll_wire::Login;
use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc},
    task::{JoinSet, unconstrained},
};

use super::{
    Depot,
    holdings::{Failure, forbid},
};

/// Of the requests that wait or are under way. A login may have half of what the others leave.
/// Plimsoll's clients send a chunk at a time, but NATS's own do not wait for answers.
const MAX_BYTES: usize = 128 << 20;
/// What a request counts as at least, which bounds their number.
const LEAST_BYTES: usize = 16 << 10;
/// One login's writes under way: as many as a node has.
const MAX_WRITES: usize = 8;

/// A request, and the memory that it is allowed.
struct Waiting {
    message: Message,
    _room: [OwnedSemaphorePermit; 2],
}

struct Line {
    requests: mpsc::UnboundedSender<Waiting>,
    /// What is left of [`MAX_BYTES`] after this login's own requests.
    room: Arc<Semaphore>,
}

pub(super) async fn serve(depot: Arc<Depot>, mut requests: Subscriber) {
    let (mut tasks, mut lines) = (JoinSet::new(), HashMap::new());
    let all = Arc::new(Semaphore::new(MAX_BYTES));
    while let Some(mut message) = requests.next().await {
        let Some((Some(Login::User(user)), _)) = Login::split(&message.subject) else {
            continue;
        };
        let line = lines.entry(user).or_insert_with_key(|user| {
            let (requests, waiting) = mpsc::unbounded_channel();
            tasks.spawn(serve_line(depot.clone(), user.clone(), waiting));
            let room = Arc::new(Semaphore::new(MAX_BYTES));
            Line { requests, room }
        });
        let bytes = message.length.max(LEAST_BYTES);
        let held = MAX_BYTES - line.room.available_permits();
        let take = |room: &Arc<Semaphore>| room.clone().try_acquire_many_owned(bytes as u32).ok();
        let has_room = held + 2 * bytes <= all.available_permits();
        match has_room.then(|| take(&all).zip(take(&line.room))).flatten() {
            Some(room) => {
                // It is a slice of the connection's read buffer, all of which it would keep.
                message.payload = Bytes::copy_from_slice(&message.payload);
                let _room = room.into();
                let _ = line.requests.send(Waiting { message, _room });
            }
            None => {
                let why = "this login sends faster than the store takes it: wait for the answers";
                depot.bus.reply(&message, error(429, 0, why).to_string());
            }
        }
    }
}

/// Begins one login's writes in the order of their arrival, which is the order of a file's chunks.
async fn serve_line(
    depot: Arc<Depot>,
    user: OwnerName,
    mut waiting: mpsc::UnboundedReceiver<Waiting>,
) {
    let (depot, user, copying) = (&*depot, &user, Mutex::new(()));
    let mut writes = futures_util::stream::FuturesUnordered::new();
    loop {
        let request = tokio::select! {
            Some(()) = writes.next() => continue,
            Some(request) = waiting.recv(), if writes.len() < MAX_WRITES => request,
            else => return,
        };
        if request.message.subject.ends_with(".files.purge") {
            while writes.next().await.is_some() {}
        }
        let mut begun = std::pin::pin!(depot.begin(user, request.message.clone(), &copying));
        let write = loop {
            tokio::select! {
                Some(()) = writes.next() => {}
                write = &mut begun => break write,
            }
        };
        let mut write = Box::pin(async move {
            let reply = async { write?.await }.await.unwrap_or_else(explain);
            depot.bus.reply(&request.message, reply.to_string());
            drop(request);
        });
        // This sends it, before the next request is looked at.
        if poll!(unconstrained(&mut write)) == Poll::Pending {
            writes.push(write);
        }
    }
}

impl Depot {
    /// Does what must be done in order, and returns the rest.
    async fn begin<'a>(
        &'a self,
        user: &'a OwnerName,
        message: Message,
        copying: &'a Mutex<()>,
    ) -> Result<BoxFuture<'a, Result<Value, Failure>>, Failure> {
        let stream = Store::Files.stream(self.bus.namespace());
        let ack = |seq: Result<u64, _>| seq.map(move |seq| json!({"stream": stream, "seq": seq}));
        let subject = message.subject.clone();
        let rest = Login::split(&subject).map_or("", |(_, rest)| rest);
        if let Some(nuid) = rest.strip_prefix("files.put.C.") {
            let write = self.put_chunk(user, nuid, message).await?;
            Ok(write.map(ack).boxed())
        } else if let Some(name) = rest.strip_prefix("files.put.M.") {
            let write = self.put_description(user, name.into(), message, copying);
            Ok(write.map(ack).boxed())
        } else if rest == "files.purge" {
            let purged = self.purge_own(user, &message.payload).await?;
            Ok(async move { Ok(json!({"success": true, "purged": purged})) }.boxed())
        } else {
            forbid("that is no subject of the file store")
        }
    }
}

fn error(code: u16, err_code: u16, description: impl ToString) -> Value {
    let description = description.to_string();
    json!({"error": {"code": code, "err_code": err_code, "description": description}, "seq": 0})
}

fn explain(failure: Failure) -> Value {
    match &failure {
        Failure::Forbidden(_) => error(403, 0, failure),
        Failure::OverShare(_) => error(507, 10077, failure),
        Failure::Store(StoreError::Conflict) => error(400, 10071, "wrong last sequence"),
        Failure::Store(StoreError::Missing) => error(404, 10059, "stream not found"),
        Failure::Store(StoreError::NoAnswer(_)) => error(503, 10008, failure),
        Failure::Store(StoreError::Refused(refusal)) => json!({"error": refusal, "seq": 0}),
    }
}
