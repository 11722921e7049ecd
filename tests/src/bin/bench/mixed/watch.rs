//! Samples jobs' memory from outside, with none of the agent's code.

use std::{
    fs,
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::Duration,
};

const INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Watch {
    stop: mpsc::Sender<()>,
    peak: JoinHandle<u64>,
}

impl Watch {
    pub(super) fn descendants_of(root: u32) -> Self {
        let (stop, stopped) = mpsc::channel();
        let peak = thread::spawn(move || {
            let mut peak = 0;
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(pages_below(&root.to_string()));
            }
            peak * rustix::param::page_size() as u64
        });
        Self { stop, peak }
    }

    /// The most bytes that they used together.
    pub(super) fn peak(self) -> u64 {
        drop(self.stop);
        let peak = self.peak.join().unwrap();
        assert!(peak > 0, "this kernel does not list a process's children");
        peak
    }
}

fn pages_below(pid: &str) -> u64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten();
    let lists = threads.filter_map(|t| fs::read_to_string(t.ok()?.path().join("children")).ok());
    let children: String = lists.collect();
    let tree = |child| own_pages(child).unwrap_or(0) + pages_below(child);
    children.split_whitespace().map(tree).sum()
}

/// Resident, less those of files.
fn own_pages(pid: &str) -> Option<u64> {
    let statm = fs::read_to_string(format!("/proc/{pid}/statm")).ok()?;
    let mut pages = statm.split(' ').skip(1).map(str::parse::<u64>);
    pages.next()?.ok()?.checked_sub(pages.next()?.ok()?)
}
