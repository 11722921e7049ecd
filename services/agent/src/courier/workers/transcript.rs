//! One output of a warm job: its start and end for the result, and all of it for the spool file.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use plimsoll_protocol::Output;

use crate::{courier::blocking, warden::Kept};

/// How much of a `stdout_file` is in memory at once.
const CHUNK: u64 = 1 << 20;

pub(super) struct Transcript {
    kept: Kept,
    /// What the spool file lacks, and how much more it may take after that.
    unspooled: Vec<u8>,
    room: u64,
    pub spooled: u64,
}

impl Transcript {
    pub(super) fn new(kept: usize, limit: u64) -> Self {
        Self {
            kept: Kept::new(kept),
            unspooled: Vec::new(),
            room: limit,
            spooled: 0,
        }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.kept.push(bytes);
        let fitting = (bytes.len() as u64).min(self.room);
        self.unspooled.extend(&bytes[..fitting as usize]);
        self.room -= fitting;
    }

    pub(super) fn unspooled(&self) -> usize {
        self.unspooled.len()
    }

    /// Whether the result will not do, since it is cut or a part has been passed on already.
    pub(super) fn needs_spool(&self) -> bool {
        !self.unspooled.is_empty() && (self.kept.is_cut() || self.spooled > 0)
    }

    /// A full disk ends the file as the limit does: the job goes on, and the loss shows in its log.
    pub(super) async fn spool(&mut self, path: PathBuf) {
        let bytes = std::mem::take(&mut self.unspooled);
        let append = move || {
            let mut options = File::options();
            let mut file = options.append(true).create(true).mode(0o600).open(path)?;
            file.write_all(&bytes).map(|()| bytes.len() as u64)
        };
        match blocking(append).await {
            Ok(written) => self.spooled += written,
            Err(_) => self.room = 0,
        }
    }

    /// Adds a file that a worker has named. With `owner`, it must be that user's.
    pub(super) async fn copy(
        &mut self,
        from: PathBuf,
        owner: Option<u32>,
        spool: &Path,
    ) -> io::Result<()> {
        let (file, mut left) = blocking(move || open(&from, owner)).await?;
        let file = Arc::new(file);
        while left > 0 {
            let (file, mut chunk) = (file.clone(), vec![0; left.min(CHUNK) as usize]);
            let chunk = blocking(move || (&*file).read_exact(&mut chunk).map(|()| chunk)).await?;
            left -= chunk.len() as u64;
            self.push(&chunk);
            if self.needs_spool() {
                self.spool(spool.into()).await;
            }
        }
        Ok(())
    }

    pub(super) fn into_output(self) -> Output {
        self.kept.into_output()
    }
}

/// The agent may be root, so what is checked is the file that the path led to, before it is opened.
fn open(path: &Path, owner: Option<u32>) -> io::Result<(File, u64)> {
    let handle = File::options()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(path)?;
    let found = handle.metadata()?;
    if !found.is_file() {
        return Err(io::Error::other("it is no plain file"));
    } else if owner.is_some_and(|owner| owner != found.uid()) {
        return Err(io::Error::other("it belongs to another user"));
    }
    let file = File::open(format!("/proc/self/fd/{}", handle.as_raw_fd()))?;
    Ok((file, found.len()))
}
