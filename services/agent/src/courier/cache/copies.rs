//! Each job gets a copy of its own, which it may change as it likes.
//!
//! A link to the cache's file would save the writing. But root ignores a read-only mode, and `gzip`
//! refuses a file with two names. So a copy that one job has left as it was goes to the next.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufRead, BufReader},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::Path,
    time::SystemTime,
};

use rustix::fs::{AtFlags, CWD, ioctl_ficlone, linkat};

use crate::courier::download::create;

const COMPARED_AT_ONCE: usize = 128 << 10;
/// Linux's, which `libc` lacks.
const F_SETSIG: libc::c_int = 10;

/// Returns whether that took any writing. It does not where the file system can share blocks.
pub(super) fn write(mut original: &File, to: &Path, mode: u32) -> io::Result<bool> {
    let mut copy = create(to, mode)?;
    let must_write = ioctl_ficlone(&copy, original).is_err();
    if must_write {
        io::Seek::rewind(&mut original)?;
        io::copy(&mut original, &mut copy)?;
    }
    Ok(must_write)
}

/// Gives a second name to a file that a job has left, whatever has become of its first.
pub(super) fn save(left: &File, to: &Path) -> io::Result<()> {
    let open = format!("/proc/self/fd/{}", left.as_raw_fd());
    Ok(linkat(CWD, open, CWD, to, AtFlags::SYMLINK_FOLLOW)?)
}

/// Moves a saved copy to a job, if it equals the original and nobody else can reach it. Its last
/// user may have kept a way to it, so it goes to no other.
pub(super) fn pass_on(
    original: &File,
    saved: &Path,
    to: &Path,
    mode: u32,
    user: Option<u32>,
) -> io::Result<bool> {
    let copy = File::open(saved)?;
    let found = copy.metadata()?;
    let is_shared = found.nlink() != 1 || user.is_some_and(|user| user != found.uid());
    if is_shared || !is_open_only_here(&copy) || !are_equal(original, &copy)? {
        return Ok(false);
    }
    copy.set_permissions(Permissions::from_mode(mode))?;
    copy.set_modified(SystemTime::now())?;
    fs::rename(saved, to).map(|()| true)
}

/// A worker may still have its last job's input open or mapped. Only a lease tells.
fn is_open_only_here(file: &File) -> bool {
    let fd = file.as_raw_fd();
    // SAFETY: these calls take only numbers.
    unsafe {
        // Whoever opened it during the lease would otherwise kill the agent with SIGIO.
        libc::fcntl(fd, F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(fd, libc::F_SETLEASE, libc::F_WRLCK) == 0
            && libc::fcntl(fd, libc::F_SETLEASE, libc::F_UNLCK) == 0
    }
}

/// A job can set a file's times back, and a write through a mapping need not change them.
fn are_equal(a: &File, b: &File) -> io::Result<bool> {
    let [mut a, mut b] = [a, b].map(|file| BufReader::with_capacity(COMPARED_AT_ONCE, file));
    loop {
        let (ours, theirs) = (a.fill_buf()?, b.fill_buf()?);
        let length = ours.len().min(theirs.len());
        if length == 0 || ours[..length] != theirs[..length] {
            return Ok(ours.is_empty() && theirs.is_empty());
        }
        a.consume(length);
        b.consume(length);
    }
}
