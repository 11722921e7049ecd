//! Where a warden and its agent keep attempts' files.

use std::{
    fs,
    path::{Path, PathBuf},
};

use plimsoll_protocol::api::Stream;
use plimsoll_wire::{AttemptId, ContentId};
use serde::{Deserialize, Serialize};

use super::scratch;
use crate::folder::Folders;

/// Short, since it is part of every `TMPDIR`. The first release's `jobs-` begins with it too.
const PREFIX: &str = "j";

/// Each warden has a folder of its own, so that it never meets a predecessor's files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Places {
    pub(super) root: PathBuf,
}

impl Places {
    pub(crate) fn new(node_folder: &Path) -> Self {
        let root = node_folder.join(format!("{PREFIX}{:05x}", fastrand::u32(..1 << 20)));
        Self { root }
    }

    /// What earlier wardens left in the node's folders.
    pub(super) fn left_over(&self, folders: &Folders) -> Vec<PathBuf> {
        let other =
            Some(&folders.named).filter(|named| named.file_name() != folders.jobs.file_name());
        let entries = other
            .into_iter()
            .chain([&folders.jobs])
            .flat_map(fs::read_dir);
        let entries = entries.flatten().flatten();
        let old = entries.filter(|e| e.file_name().to_string_lossy().starts_with(PREFIX));
        let old = old.map(|entry| entry.path());
        old.filter(|path| *path != self.root).collect()
    }

    /// It outlasts wardens and agents.
    pub(crate) fn cache(&self) -> PathBuf {
        self.root.with_file_name("cache")
    }

    /// It never moves, since a virtual environment remembers its own path.
    pub(crate) fn bundle(&self, bundle: ContentId) -> PathBuf {
        self.cache().join(bundle.to_string())
    }

    /// Has the attempt's working folder and its `TMPDIR`.
    pub(crate) fn scratch(&self, attempt: AttemptId) -> PathBuf {
        self.root.join(attempt.to_string())
    }

    pub(crate) fn work(&self, attempt: AttemptId) -> PathBuf {
        self.scratch(attempt).join(scratch::WORK)
    }

    /// Where its checkpoint is unpacked, before it is moved to the working folder.
    pub(crate) fn staging(&self, attempt: AttemptId) -> PathBuf {
        self.scratch(attempt).join("staging")
    }

    /// The whole of an output, on its way to the depot.
    pub(crate) fn spool(&self, attempt: AttemptId, stream: Stream) -> PathBuf {
        self.root.join(format!("{attempt}.{stream}"))
    }

    /// The attempt's `stdin_file`.
    pub(crate) fn stdin(&self, attempt: AttemptId) -> PathBuf {
        self.root.join(format!("{attempt}.stdin"))
    }
}
