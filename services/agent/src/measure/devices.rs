//! Which file systems keep their files in memory.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use rustix::fs::{MemfdFlags, fstat, major, makedev, memfd_create};

use super::procfs::{Pid, read};

/// Huge pages are left out: they count with the processes that map them.
const IN_MEMORY: [&str; 3] = ["tmpfs", "ramfs", "devtmpfs"];
/// A device's number is given out again once it is unmounted, so answers are kept only this long.
const TRUSTED: Duration = Duration::from_secs(5);

pub(super) struct Devices {
    /// The kernel's own mount for memfds, shared anonymous mappings and System V segments.
    hidden: Option<u64>,
    known: HashMap<u64, bool>,
    since: Instant,
}

impl Devices {
    pub(super) fn new() -> Self {
        let probe = memfd_create(c"probe", MemfdFlags::CLOEXEC).and_then(fstat);
        Self {
            hidden: probe.ok().map(|found| found.st_dev),
            known: HashMap::new(),
            since: Instant::now(),
        }
    }

    /// `pid` is a process that uses the device, and may have mounts of its own.
    pub(super) fn is_memory(&mut self, device: u64, pid: Pid) -> bool {
        if major(device) != 0 || Some(device) == self.hidden {
            return Some(device) == self.hidden;
        }
        if self.since.elapsed() > TRUSTED {
            self.known.clear();
            self.since = Instant::now();
        }
        if let Some(known) = self.known.get(&device) {
            return *known;
        }
        // It is empty if the process has just ended.
        let mounts = read(format!("/proc/{pid}/mountinfo")).unwrap_or_default();
        self.known.extend(mounts.lines().filter_map(mount));
        !mounts.is_empty() && *self.known.entry(device).or_insert(false)
    }
}

fn mount(line: &str) -> Option<(u64, bool)> {
    let (major, minor) = line.split(' ').nth(2)?.split_once(':')?;
    let kind = line.split_once(" - ")?.1.split(' ').next()?;
    let device = makedev(major.parse().ok()?, minor.parse().ok()?);
    Some((device, IN_MEMORY.contains(&kind)))
}
