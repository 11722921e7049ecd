//! The work folder's disk: how much of it is the node's, and how much a folder takes.
//!
//! A disk can run out of inodes as well as of bytes. While inodes are the scarcer, each counts as
//! its share of the bytes, so that the same watermarks and evictions serve both.

use std::{
    collections::HashMap,
    fs::{self, ReadDir},
    iter::Sum,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, Instant},
};

/// With less than this left, writes fail: a file system keeps a little for its own records.
const FULL: Space = Space {
    bytes: 1 << 20,
    inodes: 16,
};
/// As other programs fill the disk, the node's total shrinks to this. Beyond that, their files
/// count as used.
const SMALLEST: Space = Space {
    bytes: 1 << 30,
    inodes: 1 << 16,
};
/// The same, for a disk that had next to nothing left at the start.
const SMALLEST_IF_FULL: Space = Space {
    bytes: 64 << 20,
    inodes: 1 << 12,
};
/// Until this share of the inodes is in use, a job's disk is its plain bytes.
const INODES_MATTER: f64 = 0.5;
/// A job that fails this soon after the disk was full may have failed for that. The job that
/// filled the disk is often removed first.
const AFTERMATH: Duration = Duration::from_secs(1);
/// A walk remembers files of this size, so that one that loses its name is not counted twice.
const LARGE_FILE: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Space {
    pub(super) bytes: u64,
    pub(super) inodes: u64,
}

impl Space {
    pub(super) fn combine(self, other: Self, with: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            bytes: with(self.bytes, other.bytes),
            inodes: with(self.inodes, other.inodes),
        }
    }
}

impl Sum for Space {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| a.combine(b, u64::saturating_add))
    }
}

/// The size of the file system that `folder` is on, and what is available on it. One that has no
/// limit on inodes gives their number as zero.
fn space(folder: &Path) -> Option<(Space, Space)> {
    let stat = rustix::fs::statvfs(folder).ok()?;
    let space = |blocks: u64, inodes| Space {
        bytes: blocks.saturating_mul(stat.f_frsize),
        inodes,
    };
    Some((
        space(stat.f_blocks, stat.f_files),
        space(stat.f_bavail, stat.f_favail),
    ))
}

fn has_run_out((size, free): (Space, Space)) -> bool {
    let least = size.combine(FULL, |size, full| full.min(size / 20));
    free.bytes < least.bytes || free.inodes < least.inodes
}

pub(crate) fn is_full(folder: &Path) -> bool {
    space(folder).is_some_and(has_run_out)
}

pub(crate) struct Disk {
    pub(super) folder: PathBuf,
    budget: u64,
    smallest: Space,
    was_full: Mutex<Option<Instant>>,
}

/// The disk at one moment, in bytes.
pub(super) struct Scale {
    pub(super) total: u64,
    pub(super) foreign: u64,
    /// What an inode counts as, while inodes are the scarcer.
    per_inode: Option<f64>,
}

impl Scale {
    pub(super) fn weigh(&self, used: Space) -> u64 {
        let by_inodes = |bytes| (used.inodes as f64 * bytes) as u64;
        self.per_inode.map_or(used.bytes, by_inodes)
    }
}

impl Disk {
    pub(super) fn new(folder: PathBuf, budget: Option<u64>) -> Self {
        let (size, free) = space(&folder).unwrap_or_default();
        let smallest = free.combine(SMALLEST, u64::min);
        Self {
            folder,
            budget: budget.unwrap_or(u64::MAX),
            smallest: (smallest.combine(SMALLEST_IF_FULL, u64::max)).combine(size, u64::min),
            was_full: Mutex::default(),
        }
    }

    fn free(&self) -> Space {
        // The work folder may have been cleaned away. It is made again on the same disk.
        let found = self.folder.ancestors().find_map(space);
        if found.is_some_and(has_run_out) {
            *self.was_full.lock().expect("no holder panics") = Some(Instant::now());
        }
        found.unwrap_or_default().1
    }

    /// `ours` is what all our jobs use.
    pub(super) fn scale(&self, ours: Space) -> Scale {
        let within_reach = ours.combine(self.free(), u64::saturating_add);
        let mut total = within_reach.combine(self.smallest, u64::max);
        total.bytes = total.bytes.min(self.budget);
        let foreign = total.combine(within_reach, u64::saturating_sub);
        let used = ours.combine(foreign, u64::saturating_add);
        let share = |used: u64, total: u64| used as f64 / total.max(1) as f64;
        let inodes_are_scarcer = self.smallest.inodes > 0
            && share(used.inodes, total.inodes) > share(used.bytes, total.bytes).max(INODES_MATTER);
        let mut scale = Scale {
            total: total.bytes,
            foreign: 0,
            per_inode: inodes_are_scarcer.then(|| share(total.bytes, total.inodes)),
        };
        scale.foreign = scale.weigh(foreign);
        scale
    }

    /// If the disk is full, or has just been: how much of it a failed job's folders take.
    pub(crate) fn exhausted(&self, folders: &[impl AsRef<Path>]) -> Option<u64> {
        self.free();
        let was_full = *self.was_full.lock().expect("no holder panics");
        was_full.filter(|at| at.elapsed() < AFTERMATH)?;
        let mut walk = Walk::of(folders);
        walk.advance(None, |_| ());
        Some(self.scale(walk.space()).weigh(walk.space()))
    }
}

/// A count of what is in some folders. It can be paused, so that a huge one delays nothing.
#[derive(Default)]
pub(crate) struct Walk {
    pub(crate) bytes: u64,
    pub(crate) files: u64,
    folders: u64,
    open: Vec<ReadDir>,
    /// The bytes of the files that are large or have several names, by inode.
    counted: HashMap<u64, u64>,
    device: u64,
}

impl Walk {
    pub(crate) fn new(folder: &Path) -> Self {
        Self::of(&[folder])
    }

    pub(super) fn of(folders: &[impl AsRef<Path>]) -> Self {
        let first = folders.iter().find_map(|folder| fs::metadata(folder).ok());
        Self {
            open: folders.iter().flat_map(fs::read_dir).collect(),
            device: first.map_or(0, |found| found.dev()),
            ..Self::default()
        }
    }

    pub(super) fn space(&self) -> Space {
        Space {
            bytes: self.bytes,
            inodes: self.files + self.folders,
        }
    }

    /// How much of the count is this file's, if it is large.
    pub(super) fn bytes_of(&self, inode: u64) -> u64 {
        self.counted.get(&inode).copied().unwrap_or(0)
    }

    /// Returns whether the count is complete. `entering` sees each folder before it is opened.
    pub(crate) fn advance(&mut self, until: Option<Instant>, entering: impl Fn(&PathBuf)) -> bool {
        while let Some(folder) = self.open.last_mut() {
            let Some(Ok(entry)) = folder.next() else {
                self.open.pop();
                continue;
            };
            let Ok(found) = entry.metadata() else {
                continue;
            };
            if !found.is_dir() {
                self.files += 1;
            } else if found.dev() == self.device {
                self.folders += 1;
                let path = entry.path();
                entering(&path);
                self.open.extend(fs::read_dir(path));
            }
            let bytes = found.blocks() * 512;
            let may_recur = !found.is_dir() && (found.nlink() > 1 || bytes >= LARGE_FILE);
            if !may_recur || self.counted.insert(found.ino(), bytes).is_none() {
                self.bytes += bytes;
            }
            if until.is_some_and(|until| Instant::now() >= until) {
                return false;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_and_holes_take_no_space_and_a_walk_can_be_resumed() {
        let root = tempfile::tempdir().unwrap();
        let path = |name| root.path().join(name);
        fs::create_dir(path("sub")).unwrap();
        let noise: Vec<u8> = (0..1 << 20).map(|_| fastrand::u8(..)).collect();
        fs::write(path("sub/data"), noise).unwrap();
        fs::hard_link(path("sub/data"), path("again")).unwrap();
        std::os::unix::fs::symlink("/usr", path("away")).unwrap();
        let sparse = fs::File::create(path("sparse")).unwrap();
        sparse.set_len(1 << 30).unwrap();

        let mut walk = Walk::new(root.path());
        while !walk.advance(Some(Instant::now()), |_| ()) {}
        assert_eq!((walk.files, walk.space().inodes), (4, 5));
        assert!((1 << 20..3 << 19).contains(&walk.bytes), "{}", walk.bytes);
    }
}
