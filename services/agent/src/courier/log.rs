//! Sends one output of one attempt to the depot, from the file that the warden spools it to.

use std::{fs::File, io, os::unix::fs::FileExt, path::PathBuf, sync::Arc};

use plimsoll_bus::PIECE_BYTES;
use plimsoll_protocol::api::Stream;
use plimsoll_wire::{
    AttemptId,
    depot::{Receipt, Transfer},
};
use rustix::fs::{FallocateFlags, fallocate};
use tokio::sync::watch;
use tracing::warn;

use super::{
    blocking,
    line::{Line, Refusal},
};

const BLOCK: u64 = PIECE_BYTES as u64;
/// After this many small pieces a block is sent anew as one, which keeps it quick to read.
const MAX_PIECES: u32 = 32;

pub(super) struct Log {
    pub(super) line: Arc<Line>,
    pub(super) attempt: AttemptId,
    pub(super) stream: Stream,
    pub(super) spool: PathBuf,
}

impl Log {
    /// Returns once `length` has lost its sender and all is stored, or no more can be.
    pub(super) async fn send(self, mut length: watch::Receiver<u64>) {
        let (attempt, stream) = (self.attempt, self.stream);
        let (mut sent, mut after, mut pieces) = (0, 0, 0);
        while length.wait_for(|length| *length > sent).await.is_ok() {
            let start = sent - sent % BLOCK;
            if *length.borrow() < start + BLOCK {
                tokio::select! {
                    biased;
                    _ = length.wait_for(|length| *length >= start + BLOCK) => {}
                    () = self.line.turn_to_trickle() => {}
                }
            }
            let _turn = self.line.turn().await;
            let end = (*length.borrow()).min(start + BLOCK);
            if end == start + BLOCK || pieces >= MAX_PIECES {
                (sent, pieces) = (start, 0);
            }
            let (spool, offset) = (self.spool.clone(), sent);
            let bytes = match blocking(move || read(&spool, offset, end)).await {
                Ok(bytes) => bytes,
                Err(cause) => return warn!(%attempt, "cannot read its {stream}: {cause}"),
            };
            let transfer = Transfer::Log {
                stream,
                offset,
                after,
            };
            (sent, after, pieces) = match self.line.ask(attempt, transfer, bytes).await {
                Ok((Receipt::Stored { .. }, _)) if end == start + BLOCK => (end, 0, 0),
                Ok((Receipt::Stored { after }, _)) => (end, after, pieces + 1),
                Ok(_) if offset > start => (start, 0, 0),
                Ok(_) | Err(Refusal::Over) => return,
                Err(Refusal::Because(why)) => {
                    return warn!(%attempt, "the rest of its {stream} is not kept: {why}");
                }
            };
        }
    }
}

/// Also gives back the disk space of the blocks before, which are stored.
fn read(spool: &PathBuf, offset: u64, end: u64) -> io::Result<Vec<u8>> {
    let file = File::options().read(true).write(true).open(spool)?;
    if offset >= BLOCK && offset.is_multiple_of(BLOCK) {
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = fallocate(&file, hole, offset - BLOCK, BLOCK);
    }
    let mut bytes = vec![0; (end - offset) as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}
