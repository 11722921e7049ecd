//! Makes the node's folders and its lock again after something has cleaned them away.

use std::{fs::File, io, os::fd::AsRawFd, path::Path};

use plimsoll_protocol::Incarnation;
use rustix::fs::{Stat, fstat, stat};

use crate::folder::{Folders, sign};

pub(super) struct Upkeep {
    folders: Folders,
    incarnation: Incarnation,
    /// `systemd-tmpfiles` spares a folder on which someone has a lock.
    spared: Vec<File>,
    failing: bool,
}

impl Upkeep {
    pub(super) fn new(folders: Folders, incarnation: Incarnation) -> Self {
        Self {
            folders,
            incarnation,
            spared: Vec::new(),
            failing: false,
        }
    }

    /// May block on the disk.
    pub(super) fn check(&mut self) {
        let way = self.folders.shortcut.as_ref().unwrap_or(&self.folders.jobs);
        if !self.spared.is_empty() && way.is_dir() && self.has_lock() {
            return;
        }
        let restored = self.restore();
        if let (Err(cause), false) = (&restored, self.failing) {
            let folder = self.folders.named.display();
            super::warn(format_args!(
                "the work folder {folder} was removed, and cannot be made again: {cause}"
            ));
        }
        self.failing = restored.is_err();
    }

    fn has_lock(&self) -> bool {
        let identity = |file: Stat| (file.st_dev, file.st_ino);
        stat(self.folders.lock()).map(identity) == fstat(io::stdout()).map(identity)
    }

    fn restore(&mut self) -> io::Result<()> {
        self.folders.make()?;
        if !self.has_lock() {
            let lock = self.folders.open_lock()?;
            lock.try_lock()?;
            sign(&lock, &self.incarnation);
            // SAFETY: stdout serves only to hold the lock, and it stays a valid descriptor.
            unsafe { libc::dup2(lock.as_raw_fd(), libc::STDOUT_FILENO) };
        }
        let links = self.folders.shortcut.as_deref().and_then(Path::parent);
        let folders = [&*self.folders.named, &self.folders.jobs].into_iter();
        self.spared = folders.chain(links).flat_map(File::open).collect();
        for folder in &self.spared {
            let _ = folder.try_lock_shared();
        }
        Ok(())
    }
}
