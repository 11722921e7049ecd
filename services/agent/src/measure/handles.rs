//! What keeps a file or a segment alive: a process's descriptors and mappings.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, makedev, statx};

use super::procfs::{Pid, field, read};

/// What the kernel puts after the path of a file that has lost its name.
pub(super) const DELETED: &str = " (deleted)";

/// A regular file.
#[derive(Debug, Clone, Copy)]
pub(super) struct File {
    pub(super) device: u64,
    pub(super) inode: u64,
    /// Without its holes, and with what is preallocated or swapped out.
    pub(super) bytes: u64,
    pub(super) has_name: bool,
    /// Not every file system knows it.
    pub(super) born: Option<SystemTime>,
}

impl File {
    /// Asks no server, so that a descriptor on a mount that hangs cannot stop the meter.
    pub(super) fn at(path: &Path) -> Option<Self> {
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
        let found = statx(CWD, path, AtFlags::STATX_DONT_SYNC, wanted).ok()?;
        let born = Duration::new(found.stx_btime.tv_sec as u64, found.stx_btime.tv_nsec);
        let knows_birth = found.stx_mask & StatxFlags::BTIME.bits() != 0;
        let is_regular = FileType::from_raw_mode(found.stx_mode.into()).is_file();
        is_regular.then(|| Self {
            device: makedev(found.stx_dev_major, found.stx_dev_minor),
            inode: found.stx_ino,
            bytes: found.stx_blocks * 512,
            has_name: found.stx_nlink > 0,
            born: SystemTime::UNIX_EPOCH
                .checked_add(born)
                .filter(|_| knows_birth),
        })
    }
}

/// Each open regular file, with its link in `/proc`. `None` if the process may not be looked into.
pub(super) fn open_files(pid: Pid) -> Option<impl Iterator<Item = (PathBuf, File)>> {
    let links = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
    Some(links.filter_map(|link| {
        let link = link.path();
        File::at(&link).map(|file| (link, file))
    }))
}

/// A link's own mode says how its file was opened.
pub(super) fn is_for_writing(link: &Path) -> bool {
    fs::symlink_metadata(link).is_ok_and(|link| !link.permissions().readonly())
}

/// A part of a file in a process's address space.
#[derive(Debug, PartialEq)]
pub(super) struct Mapping<'a> {
    range: (u64, u64),
    pub(super) device: u64,
    pub(super) inode: u64,
    pub(super) path: &'a str,
    /// Whether the process can change the file through it.
    pub(super) writes: bool,
    /// The process's share of the file's pages that are mapped here. Only `smaps` has it.
    pub(super) resident: u64,
    pub(super) locked: bool,
}

impl<'a> Mapping<'a> {
    /// From `maps` or `smaps`.
    pub(super) fn all(text: &'a str) -> impl Iterator<Item = Self> {
        let mut rest = text;
        let entries = std::iter::from_fn(move || {
            let (head, after) = rest.split_once('\n')?;
            let details = after.split_inclusive('\n');
            let details = details.take_while(|line| line.starts_with(char::is_uppercase));
            let (details, next) = after.split_at(details.map(str::len).sum());
            rest = next;
            Some((head, details))
        });
        entries.filter_map(|(head, details)| Self::parse(head, details))
    }

    fn parse(head: &'a str, details: &str) -> Option<Self> {
        let mut words = head.splitn(6, ' ');
        let hex_pair = |word: &str, between| {
            let (first, second) = word.split_once(between)?;
            let hex = |digits| u64::from_str_radix(digits, 16).ok();
            hex(first).zip(hex(second))
        };
        let (range, mode) = (hex_pair(words.next()?, '-')?, words.next()?);
        let (major, minor) = hex_pair(words.nth(1)?, ':').filter(|device| *device != (0, 0))?;
        let bytes = |name| field(details, name).unwrap_or(0);
        Some(Self {
            range,
            device: makedev(major as u32, minor as u32),
            inode: words.next()?.parse().ok()?,
            path: words.next()?.trim_start(),
            writes: mode.contains('w') && mode.ends_with('s'),
            resident: bytes("Pss").saturating_sub(bytes("Anonymous")),
            locked: bytes("Locked") > 0,
        })
    }

    /// The id of the System V segment that this is.
    pub(super) fn segment(&self) -> Option<u64> {
        let is_one = self.path.starts_with("/SYSV") && self.path.ends_with(DELETED);
        is_one.then_some(self.inode)
    }

    /// Without a name, it shows only to an agent with `CAP_SYS_ADMIN` or `CAP_CHECKPOINT_RESTORE`.
    pub(super) fn file(&self, pid: Pid) -> Option<File> {
        if !self.path.ends_with(DELETED) {
            let file = File::at(self.path.as_ref());
            return file.filter(|file| (file.device, file.inode) == (self.device, self.inode));
        }
        let (start, end) = self.range;
        File::at(format!("/proc/{pid}/map_files/{start:x}-{end:x}").as_ref())
    }
}

/// A System V shared memory segment.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Segment {
    pub(super) id: u64,
    pub(super) creator: Pid,
    pub(super) attached: u64,
    /// When it was made or last changed, in whole seconds.
    pub(super) changed: SystemTime,
    pub(super) bytes: u64,
}

impl Segment {
    pub(super) fn all() -> Vec<Self> {
        let table = read("/proc/sysvipc/shm").unwrap_or_default();
        table.lines().filter_map(Self::parse).collect()
    }

    fn parse(line: &str) -> Option<Self> {
        let words: Vec<_> = line.split_ascii_whitespace().collect();
        let number = |index: usize| words.get(index)?.parse::<u64>().ok();
        Some(Self {
            id: number(1)?,
            creator: number(4)? as Pid,
            attached: number(6)?,
            changed: SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(number(13)?))?,
            bytes: number(14)?.saturating_add(number(15)?),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_mapping_has_its_files_pages_and_not_its_own_copies() {
        let smaps = "1000-2000 rw-p 00000000 00:00 0 \nPss: 4 kB\nVmFlags: rd wr\n\
                     a000-f000 rw-p 00000000 00:1a 7      /dev/shm/a b (deleted)\n\
                     Pss: 12 kB\nPss_Dirty: 1 kB\nAnonymous: 4 kB\nLocked: 0 kB\n";
        let expected = Mapping {
            range: (0xa000, 0xf000),
            device: makedev(0, 0x1a),
            inode: 7,
            path: "/dev/shm/a b (deleted)",
            writes: false,
            resident: 8 << 10,
            locked: false,
        };
        assert_eq!(Mapping::all(smaps).collect::<Vec<_>>(), [expected]);
    }

    proptest! {
        #[test]
        fn no_text_makes_a_reader_panic(text in "(Pss|rw-s|[ :\n-]|[0-9a-f]{1,21}|\\PC){0,60}") {
            let _ = (Mapping::all(&text).count(), Segment::parse(&text));
        }
    }
}
