//! Which processes descend from this one, and which job each belongs to.
//!
//! Descent from a subreaper lasts for life, so each process on the machine is read only once.

use std::{collections::HashMap, os::unix::fs::DirEntryExt};

use super::{
    Mark,
    procfs::{Pid, Stat, read},
};

pub(crate) struct Census {
    ancestor: Pid,
    group: Pid,
    mark: Option<Mark>,
    known: HashMap<Pid, Entry>,
}

#[derive(Clone, Copy)]
struct Entry {
    /// Of its folder in `/proc`. It tells a process from an earlier one with the same id.
    inode: u64,
    /// `None` for a process that is not ours.
    owner: Option<Pid>,
}

impl Census {
    pub(crate) fn new() -> Self {
        Self {
            ancestor: std::process::id() as Pid,
            // SAFETY: takes no pointer. It can give zero, which rustix's call rules out.
            group: unsafe { libc::getpgrp() },
            mark: Mark::of_this_warden(),
            known: HashMap::new(),
        }
    }

    /// Every descendant, with its owner, which for a job's processes is the id of its first one.
    pub(crate) fn take(&mut self) -> Vec<(Pid, Pid)> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let listed: HashMap<Pid, u64> = entries
            .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.ino())))
            .collect();
        self.known
            .retain(|pid, entry| listed.get(pid) == Some(&entry.inode));
        for pid in listed.keys() {
            self.trace(*pid, &listed);
        }
        let known = self.known.iter();
        let known = known.filter_map(|(pid, e)| Some((*pid, e.owner?)));
        // These are hidden, or were born since the list was made.
        let orphans = self.orphans().into_iter().flatten();
        let unlisted = orphans.filter(|pid| !self.known.contains_key(pid));
        let unlisted = unlisted.filter_map(|pid| Some((pid, self.owner_of_child(pid)?)));
        known.chain(unlisted).collect()
    }

    /// The descendants that have lost their parents, hidden ones included, if the kernel tells.
    /// It gives them to the main thread.
    pub(crate) fn orphans(&self) -> Option<Vec<Pid>> {
        let list = read(format!("/proc/self/task/{}/children", self.ancestor))?;
        Some(list.split(' ').flat_map(str::parse).collect())
    }

    /// The owner that a process's mark names.
    pub(crate) fn marked_owner(&self, pid: Pid) -> Option<Pid> {
        self.mark?.owner_of(pid)
    }

    /// Without a mark, the process group is the best guess.
    fn owner_of_child(&self, pid: Pid) -> Option<Pid> {
        // SAFETY: takes no pointer.
        let by_group = || match unsafe { libc::getpgid(pid) } {
            ..0 => None,
            group if group == self.group => Some(pid),
            group => Some(group),
        };
        self.marked_owner(pid).or_else(by_group)
    }

    /// Follows parents up to one that is known. If one has just gone, the next census tries again.
    fn trace(&mut self, mut pid: Pid, listed: &HashMap<Pid, u64>) -> Option<()> {
        let mut line = Vec::new();
        let owner = loop {
            if let Some(entry) = self.known.get(&pid) {
                break entry.owner;
            }
            if line.len() > listed.len() {
                return None;
            }
            line.push((pid, *listed.get(&pid)?));
            match Stat::of(pid).map(|stat| stat.parent) {
                Some(parent) if parent == self.ancestor => break Some(self.owner_of_child(pid)?),
                Some(0) => break None,
                Some(parent) if listed.contains_key(&parent) => pid = parent,
                // It, or its parent, is hidden or gone.
                _ => break Some(self.marked_owner(pid)?),
            }
        };
        let entries = line.into_iter();
        self.known
            .extend(entries.map(|(pid, inode)| (pid, Entry { inode, owner })));
        Some(())
    }
}
