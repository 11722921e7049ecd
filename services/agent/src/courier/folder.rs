//! Reading a job's folder without being led out of it.
//!
//! The job made what is in it, and the agent may be root. So no link is followed, at any level, and
//! what is checked is the open file and never its name.

use std::{
    fs::{File, Metadata},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use plimsoll_protocol::check_file_name;
use rustix::{
    fs::{CWD, Mode, OFlags, openat},
    io::Errno,
};

#[derive(Clone)]
pub(super) struct Folder {
    pub(super) path: PathBuf,
    /// If the job has an account of its own, only that one's files may be read, since a hard link
    /// could lead to anybody's.
    pub(super) owner: Option<u32>,
}

impl Folder {
    /// A file or a folder.
    pub(super) fn open(&self, name: &str) -> io::Result<(File, Metadata)> {
        check_file_name(name).map_err(|why| io::Error::other(format!("its name {why}")))?;
        self.descend(Path::new(name))
    }

    /// As [`Self::open`], for a path that is known to lead only down.
    pub(super) fn descend(&self, path: &Path) -> io::Result<(File, Metadata)> {
        // Without NONBLOCK, opening a named pipe would hang.
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let top = openat(CWD, &self.path, flags, Mode::empty());
        let descend = |above, part| openat(above, part, flags, Mode::empty());
        let file = match top.and_then(|top| path.iter().try_fold(top, descend)) {
            Err(Errno::LOOP) => Err(io::Error::other("it is, or lies behind, a symbolic link")),
            Err(Errno::NOENT | Errno::NOTDIR) => Err(ErrorKind::NotFound.into()),
            opened => Ok(File::from(opened?)),
        }?;
        let found = file.metadata()?;
        if !found.is_file() && !found.is_dir() {
            return Err(io::Error::other("it is neither a file nor a folder"));
        }
        if self.owner.is_some_and(|owner| owner != found.uid()) {
            return Err(io::Error::other("it belongs to another user"));
        }
        Ok((file, found))
    }
}
