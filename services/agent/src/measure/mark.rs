//! The mark that says whose a process is, even after it has lost its parent or its warden.
//!
//! It is the soft limit on file locks, which Linux has ignored since 2.4. Unlike a variable, a
//! process group or a session, no program resets it, and it can be read without `/proc`.

use std::{fmt, num::ParseIntError, str::FromStr};

use plimsoll_protocol::Incarnation;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::procfs::{Pid, Stat, read};

/// The low bits hold the owner: the id of the job's first process, or zero in the warden.
const OWNER: u64 = (1 << 22) - 1;
/// The top two bits, which keep a mark apart from any real limit, and from "unlimited".
const TAG: u64 = 1 << 62;

/// What the jobs of one incarnation have in common.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Mark(u64);

impl Mark {
    /// The next release must derive the same, to find what this one left.
    pub(crate) fn of(incarnation: &Incarnation) -> Option<Self> {
        let random = u64::from_str_radix(incarnation.as_str(), 16).ok()?;
        Some(Self(TAG | (random >> 2) & !OWNER))
    }

    /// The mark that this process gives to its jobs, if it is a warden.
    pub(crate) fn of_this_warden() -> Option<Self> {
        let limit = getrlimit(Resource::Locks).current?;
        (limit / TAG == 1 && limit & OWNER == 0).then_some(Self(limit))
    }

    /// Marks this process, and so its descendants. Under a hard limit on locks it does nothing.
    pub(crate) fn take_on(self, owner: Pid) {
        let limit = Rlimit {
            current: Some(self.0 | owner as u64),
            maximum: None,
        };
        let _ = setrlimit(Resource::Locks, limit);
    }

    /// The owner of a process, if it is one of this incarnation's jobs.
    pub(crate) fn owner_of(self, pid: Pid) -> Option<Pid> {
        let limit = limit_of(pid).filter(|limit| limit & !OWNER == self.0)?;
        Some((limit & OWNER) as Pid).filter(|owner| *owner != 0)
    }

    /// The living processes of this incarnation's jobs, whoever their parents are by now.
    pub(crate) fn bearers(self) -> Vec<Pid> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(|pid| self.owner_of(*pid).is_some() && !is_zombie(*pid))
            .collect()
    }
}

pub(crate) fn is_zombie(pid: Pid) -> bool {
    Stat::of(pid).is_some_and(|stat| stat.state == 'Z' && stat.threads <= 1)
}

/// The system call sees what `hidepid` hides, and the file sees other users' processes.
fn limit_of(pid: Pid) -> Option<u64> {
    // SAFETY: `limit` is valid for writing, all zeros is a valid value, and nothing is set.
    unsafe {
        let mut limit: libc::rlimit64 = std::mem::zeroed();
        if libc::prlimit64(pid, libc::RLIMIT_LOCKS, std::ptr::null(), &mut limit) == 0 {
            return Some(limit.rlim_cur);
        }
    }
    let limits = read(format!("/proc/{pid}/limits"))?;
    let (_, rest) = limits.split_once("Max file locks")?;
    rest.split_ascii_whitespace().next()?.parse().ok()
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Mark {
    type Err = ParseIntError;

    /// Whatever the number, the result is a mark and no ordinary limit.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(TAG | (text.parse::<u64>()? % TAG) & !OWNER))
    }
}
