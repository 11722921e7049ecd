//! What nodes ask of the depot, each for an attempt that it has.

use std::{collections::HashMap, sync::Arc};

use async_nats::Message;
use bytes::Bytes;
use futures_util::StreamExt;
use plimsoll_bus::{Messages, Object, PIECE_BYTES, Role, Store, StoreError};
use plimsoll_protocol::{JobId, NodeName, OwnerName, Size};
use plimsoll_wire::{
    AttemptId, Owner, Proof,
    depot::{
        CHECKPOINT, DepotRequest, FileFacts, MALFORMED, Receipt, Transfer, output_object, pack,
        unpack,
    },
    subjects,
};
use tokio::task::JoinSet;
use tracing::debug;

use super::{
    Depot,
    holdings::Failure,
    quotas::{Amount, Holding},
};
use crate::logic::views::{self, Access};

/// Transfers under way, each with a piece in memory. Past either limit a node is told to come back.
const MAX_TRANSFERS: usize = 128;
const MAX_PER_NODE: usize = 8;
const PIECE: u64 = PIECE_BYTES as u64;

/// Why a transfer was not done.
pub(super) struct Declined(Receipt);

impl From<StoreError> for Declined {
    fn from(error: StoreError) -> Self {
        debug!("a transfer failed: {error}");
        match error {
            StoreError::Missing => Self(Receipt::Gap),
            _ if error.is_full() => refused(
                "the store is full: free room with `plimsoll fetch --remove`, \
                 or raise the distributor's --files-size",
            ),
            _ => Self(Receipt::Later),
        }
    }
}

impl From<Failure> for Declined {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Store(error) => error.into(),
            Failure::Forbidden(_) | Failure::OverShare(_) => refused(failure.to_string()),
        }
    }
}

pub(super) fn refused(why: impl Into<String>) -> Declined {
    Declined(Receipt::Refused(why.into()))
}

pub(super) async fn serve(depot: Arc<Depot>, mut requests: Messages) {
    let mut tasks = JoinSet::new();
    let mut busy = HashMap::<NodeName, usize>::new();
    while let Some(mut message) = requests.next().await {
        while let Some(Ok(node)) = tasks.try_join_next() {
            if let Some(count) = busy.remove(&node).filter(|count| *count > 1) {
                busy.insert(node, count - 1);
            }
        }
        let Some(node) = depot.sender(&message) else {
            continue;
        };
        if tasks.len() >= MAX_TRANSFERS || busy.get(&node) >= Some(&MAX_PER_NODE) {
            depot.bus.reply(&message, pack(&Receipt::Later, &[]));
            continue;
        }
        *busy.entry(node.clone()).or_default() += 1;
        // It is a slice of the connection's read buffer, which is twice the size of a piece.
        message.payload = Bytes::copy_from_slice(&message.payload);
        let depot = depot.clone();
        tasks.spawn(async move {
            let done = depot.run_transfer(&node, &message.payload).await;
            let (receipt, bytes) = done.unwrap_or_else(|Declined(why)| (why, Bytes::new()));
            depot.bus.reply(&message, pack(&receipt, &bytes));
            node
        });
    }
}

impl Depot {
    /// The answer goes only to the node's own inbox, or it could have bytes published anywhere.
    fn sender(&self, message: &Message) -> Option<NodeName> {
        let node = subjects::node_of(&message.subject)?;
        let inbox = Role::Node(node.clone()).inbox_prefix(self.bus.namespace()) + ".";
        message.reply.as_ref()?.starts_with(&inbox).then_some(node)
    }

    async fn run_transfer(
        &self,
        node: &NodeName,
        message: &Bytes,
    ) -> Result<(Receipt, Bytes), Declined> {
        let request = unpack::<DepotRequest>(message).filter(|(_, b)| b.len() <= PIECE_BYTES);
        let (request, bytes) = request.ok_or_else(|| refused(MALFORMED))?;
        let (attempt, bytes, name) = (request.attempt, message.slice_ref(bytes), node.clone());
        let access = self.consult(move |logic| views::access(logic, &name, attempt));
        let (id, (spec, owner)) = match access.await? {
            Access::Granted(id, grant) => (id, grant.map(|it| (it.spec, it.owner)).unzip()),
            Access::Denied => return Err(Declined(Receipt::Later)),
            // The bucket has the last word: a leader that was deposed knows of no newer job.
            Access::NoJob => {
                let record = self.stored_record(attempt.job()).await?;
                let open = record.is_some_and(|record| record.spec().is_some());
                return Err(Declined(if open { Receipt::Later } else { Receipt::Over }));
            }
        };
        let after = match request.transfer {
            Transfer::Log {
                stream,
                offset,
                after,
            } => {
                self.store_log(attempt, stream, offset, bytes, after)
                    .await?
            }
            Transfer::Input {
                source,
                after,
                up_to,
            } => {
                // A new leader may still be reading the record. A job that is over soon is `NoJob`.
                let spec = spec.ok_or(Declined(Receipt::Later))?;
                let is_checkpoint = spec.checkpoint.is_some()
                    && source.starts_with(&format!("out/{id}/"))
                    && source.ends_with(&format!("/{CHECKPOINT}"));
                let object = match is_checkpoint {
                    true => source,
                    false => self.object_for(&spec, &source).await?,
                };
                return self.read_input(&object, after, up_to).await;
            }
            Transfer::Outputs { id } => {
                let spec = spec.ok_or(Declined(Receipt::Later))?;
                return Ok((self.list_outputs(&spec, &id).await?, Bytes::new()));
            }
            Transfer::Members { batch, after } => {
                let spec = spec.ok_or(Declined(Receipt::Later))?;
                let page = self.list_members(&spec, (attempt.job(), &id), &batch, after);
                return Ok((page.await?, Bytes::new()));
            }
            Transfer::Output {
                index,
                file,
                offset,
                after,
            } => {
                // A call may store its stdout.
                let is_expected = spec.is_none_or(|spec| match index {
                    CHECKPOINT => spec.checkpoint.is_some(),
                    _ => attempt.is_call() || !spec.outputs.is_empty(),
                });
                if index > CHECKPOINT || !is_expected {
                    return Err(refused("it is not among the job's outputs"));
                }
                let object = output(&id, attempt, index, file, self.bus.chunk_bytes());
                let user = self.user_of(attempt, owner).await?;
                self.store_output(&object, user, offset, bytes, after)
                    .await?
            }
        };
        Ok((Receipt::Stored { after }, Bytes::new()))
    }

    /// The user against whose share an attempt's files count. Memory may lack a waiting job's owner.
    async fn user_of(
        &self,
        attempt: AttemptId,
        mut owner: Option<Owner>,
    ) -> Result<Option<OwnerName>, StoreError> {
        if owner.is_none() {
            let record = self.stored_record(attempt.job()).await?;
            owner = record.and_then(|record| Some(record.open()?.owner.clone()));
        }
        Ok(owner.filter(|it| it.proof == Proof::User).map(|it| it.name))
    }

    async fn read_input(
        &self,
        name: &str,
        after: u64,
        up_to: Option<u64>,
    ) -> Result<(Receipt, Bytes), Declined> {
        let missing = || refused(format!("the store has no object {name:?}"));
        let object = self.bus.object(name).await?.ok_or_else(missing)?;
        if after == 0 {
            self.check_size(object.size).await?;
            self.used().insert(object.nuid.clone());
        }
        let chunk = match (1..=up_to.unwrap_or(u64::MAX)).contains(&object.size) {
            true => self.bus.chunk(&object.nuid, after).await?,
            false => None,
        };
        let (bytes, after) = chunk.unwrap_or_default();
        let file = FileFacts {
            size: object.size,
            executable: object.is_executable(),
            digest: object.digest,
        };
        let receipt = Receipt::Chunk { file, after };
        if pack(&receipt, &[]).len() + bytes.len() > self.bus.client().max_payload() {
            let most = Size(self.bus.chunk_bytes() as u64);
            return Err(refused(format!(
                "its chunks are too large for NATS's max_payload: store it in {most} each"
            )));
        }
        Ok((receipt, bytes))
    }

    async fn check_size(&self, size: u64) -> Result<(), Declined> {
        let limits = self.bus.file_limits().await?;
        self.note_use(&limits);
        limits.check(size).map_err(refused)
    }

    async fn store_output(
        &self,
        object: &Object,
        user: Option<OwnerName>,
        offset: u64,
        bytes: Bytes,
        after: u64,
    ) -> Result<u64, Declined> {
        let end = offset.saturating_add(bytes.len() as u64);
        if !offset.is_multiple_of(PIECE) || end != object.size.min(offset.saturating_add(PIECE)) {
            return Err(refused("the chunk does not fit its file"));
        }
        // At both ends, since each chunk says anew how large its file is.
        if offset == 0 || end == object.size {
            self.check_size(object.size).await?;
        }
        let subject = self.bus.chunks_of(&object.nuid);
        let amount = Amount::of(&subject, end, end.div_ceil(self.bus.chunk_bytes() as u64));
        let held = user.map(|user| Holding { user, amount });
        let store = || async {
            let mut after = after;
            if let Some(held) = &held {
                self.prepare_quotas().await?;
                self.quotas().hold(&subject, held.clone())?;
            }
            if !bytes.is_empty() {
                let append = self
                    .bus
                    .append(Store::Files, &subject, offset, bytes.clone(), after);
                after = append.await?;
            }
            if end == object.size {
                match held.clone() {
                    Some(held) => {
                        _ = (self.add_description(self.description_of(object, held))).await?
                    }
                    None => self.bus.seal(object).await?,
                }
                self.note_checkpoint(object);
            }
            Ok::<_, Failure>(after)
        };
        let mut stored = store().await;
        if stored.as_ref().is_err_and(Failure::is_for_room) {
            self.make_room().await?;
            stored = store().await;
        }
        if stored.as_ref().is_err_and(Failure::is_for_room) {
            // Half a file is of no use, and its room may let other jobs finish.
            self.purge_chunks(&subject, amount.messages).await?;
        }
        Ok(stored?)
    }
}

fn output(
    id: &JobId,
    attempt: AttemptId,
    index: usize,
    file: FileFacts,
    chunk_bytes: usize,
) -> Object {
    let (name, nuid) = (
        output_object(id, attempt, index),
        format!("out-{attempt}-{index}"),
    );
    let mut object = Object::new(name, nuid, file.executable);
    (object.size, object.chunks) = (file.size, file.size.div_ceil(chunk_bytes as u64));
    object.digest = file.digest.filter(|digest| digest.len() < 100);
    object
}
