//! Jobs that last until a test lets them end, and that count their own runs.

use std::{fs, path::PathBuf};

use crate::{Cluster, until};

/// A lock that jobs wait for. It costs no CPU, and opens by itself if the test dies.
#[derive(Debug)]
pub struct Latch {
    lock: fs::File,
    path: PathBuf,
}

impl Cluster {
    /// A closed latch.
    pub fn latch(&self, name: &str) -> Latch {
        let path = self.path(name);
        let lock = fs::File::create(&path).unwrap();
        lock.lock().unwrap();
        Latch { lock, path }
    }
}

impl Latch {
    /// A shell command that notes its run, and waits until the latch is open.
    pub fn command(&self) -> String {
        let path = self.path.display();
        format!("echo $PLIMSOLL_JOB_ID >>'{path}'; flock --shared '{path}' true")
    }

    pub fn open(&self) {
        self.lock.unlock().unwrap();
    }

    /// The job's id, for each run that has reached the latch.
    pub fn runs(&self) -> Vec<String> {
        let runs = fs::read_to_string(&self.path).unwrap();
        runs.lines().map(String::from).collect()
    }

    /// The distributor may not know yet that they have started: `Cluster::started` waits for that.
    pub async fn reached(&self, runs: usize) {
        until("jobs to reach a latch", async || self.runs().len() >= runs).await;
    }
}
