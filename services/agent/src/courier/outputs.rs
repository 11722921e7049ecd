//! Stores the files that an attempt was to leave.

use std::{
    io,
    os::unix::fs::{FileExt, MetadataExt},
    sync::Arc,
};

use plimsoll_bus::{Digest, PIECE_BYTES};
use plimsoll_wire::{
    Assignment, AttemptId,
    depot::{FileFacts, KeptFile, Receipt, Transfer},
};

use super::{
    blocking,
    folder::{Folder, explain},
    line::{Line, Refusal},
};
use crate::logic::{End, Exit};

/// A job that failed keeps the outputs that it wrote. The missing ones are no further error.
pub(super) async fn keep(line: &Line, folder: &Folder, assignment: &Assignment, exit: &mut Exit) {
    let (at, wanted) = (folder.clone(), assignment.launch.outputs.clone());
    let found = blocking(move || at.find(&wanted)).await;
    let mut fault = found.fault;
    for name in found.files {
        let index = exit.outputs.len();
        match upload(line, assignment.attempt, folder, &name, index).await {
            Ok(Ok(bytes)) => exit.outputs.push(KeptFile { name, bytes }),
            Ok(Err(Refusal::Over)) => return exit.end = End::Stopped,
            // Stop here: a further file would be stored on top of this one's chunks.
            Ok(Err(Refusal::Because(why))) => {
                fault = Some(explain(&name, &io::Error::other(why)));
                break;
            }
            Err(cause) => {
                fault = Some(explain(&name, &cause));
                break;
            }
        }
    }
    if let Some(fault) = fault.filter(|_| exit.exit_code == Some(0)) {
        exit.end = End::OutputFailed(fault);
    }
}

/// Returns the file's size.
async fn upload(
    line: &Line,
    attempt: AttemptId,
    folder: &Folder,
    name: &str,
    index: usize,
) -> io::Result<Result<u64, Refusal>> {
    let (folder, name) = (folder.clone(), name.to_owned());
    let (source, found) = blocking(move || folder.open(&name)).await?;
    let (source, size) = (Arc::new(source), found.len());
    let (mut digest, mut offset, mut after) = (Digest::default(), 0, 0);
    loop {
        let _turn = line.turn().await;
        let (source, end) = (source.clone(), size.min(offset + PIECE_BYTES as u64));
        let read = move || {
            let mut chunk = vec![0; (end - offset) as usize];
            source.read_exact_at(&mut chunk, offset).map(|()| chunk)
        };
        let chunk = blocking(read).await?;
        digest.update(&chunk);
        let file = FileFacts {
            size,
            executable: found.mode() & 0o100 != 0,
            digest: (end == size).then(|| digest.text()),
        };
        let transfer = Transfer::Output {
            index,
            file,
            offset,
            after,
        };
        match line.ask(attempt, transfer, chunk).await {
            Ok((Receipt::Stored { .. }, _)) if end == size => return Ok(Ok(size)),
            Ok((Receipt::Stored { after: next }, _)) => (offset, after) = (end, next),
            Ok(_) if offset > 0 => (digest, offset, after) = (Digest::default(), 0, 0),
            Ok(_) => return Err(io::Error::other("the store of files is gone")),
            Err(refusal) => return Ok(Err(refusal)),
        }
    }
}
