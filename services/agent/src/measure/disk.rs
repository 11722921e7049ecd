//! How much disk a folder takes, and how much is left.

use std::{
    collections::HashSet,
    fs::{self, ReadDir},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Instant,
};

/// With less than this left, writes fail: a file system keeps a little for its own records.
const FULL_BYTES: u64 = 1 << 20;

/// The size of the file system that `folder` is on, and what is available on it.
pub(super) fn space(folder: &Path) -> Option<(u64, u64)> {
    let stat = rustix::fs::statvfs(folder).ok()?;
    let bytes = |blocks: u64| blocks.saturating_mul(stat.f_frsize);
    Some((bytes(stat.f_blocks), bytes(stat.f_bavail)))
}

pub(crate) fn is_full(folder: &Path) -> bool {
    space(folder).is_some_and(|(size, available)| available < FULL_BYTES.min(size / 20))
}

/// A count of what is in a folder. It can be paused, so that a huge one delays nothing.
#[derive(Default)]
pub(crate) struct Walk {
    pub(crate) bytes: u64,
    pub(crate) files: u64,
    open: Vec<ReadDir>,
    linked: HashSet<u64>,
    device: u64,
}

impl Walk {
    pub(crate) fn new(folder: &Path) -> Self {
        Self {
            open: fs::read_dir(folder).into_iter().collect(),
            device: fs::metadata(folder).map_or(0, |found| found.dev()),
            ..Self::default()
        }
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
                let path = entry.path();
                entering(&path);
                self.open.extend(fs::read_dir(path));
            }
            if found.is_dir() || found.nlink() == 1 || self.linked.insert(found.ino()) {
                self.bytes += found.blocks() * 512;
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
        assert_eq!(walk.files, 4);
        assert!((1 << 20..3 << 19).contains(&walk.bytes), "{}", walk.bytes);
    }
}
