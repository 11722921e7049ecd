//! The node's own folder, and the lock in it that says whether an earlier agent's jobs are dead.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use plimsoll_bus::Settings;
use plimsoll_protocol::{Incarnation, NodeName};

use crate::Error;

/// A killed agent's warden keeps the lock until it has killed every job, which is quick.
const LOCK_WAIT: Duration = Duration::from_secs(3);

pub(crate) struct NodeFolder {
    pub(crate) path: PathBuf,
    /// Shared by the agent and its warden.
    pub(crate) lock: File,
}

impl NodeFolder {
    pub(crate) async fn claim(
        work_dir: Option<&Path>,
        connect: &Settings,
        name: &NodeName,
    ) -> Result<Self, Error> {
        let work_dir = match work_dir {
            Some(chosen) => chosen.to_owned(),
            None => default_work_dir(connect)?,
        };
        let path = work_dir.join(format!("{}.{name}", connect.namespace));
        let unusable = |cause| Error::WorkDir(path.clone(), cause);
        fs::create_dir_all(&path).map_err(unusable)?;
        let mut options = File::options();
        let options = options.read(true).write(true).create(true).truncate(false);
        let lock = options.open(path.join("lock")).map_err(unusable)?;
        let began = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(cause)) => return Err(unusable(cause)),
                Err(_) if began.elapsed() > LOCK_WAIT => {
                    return Err(Error::NameTaken(name.clone()));
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
        let path = path.canonicalize().map_err(unusable)?;
        Ok(Self { path, lock })
    }

    /// Records the new owner of the lock, and returns the last one.
    pub(crate) fn succeed(&mut self, incarnation: &Incarnation) -> Option<Incarnation> {
        let mut last = String::new();
        let _ = self.lock.read_to_string(&mut last);
        // On a full disk this fails, and the next agent's jobs merely restart a little later.
        let _ = self.lock.write_all_at(incarnation.as_str().as_bytes(), 0);
        last.parse().ok()
    }
}

/// Under `/var/tmp`, since `/tmp` is often memory; and apart for each server, since two clusters
/// may each have a node of this machine's name.
fn default_work_dir(connect: &Settings) -> Result<PathBuf, Error> {
    let uid = rustix::process::geteuid().as_raw();
    let base = match std::env::var_os("TMPDIR") {
        None if Path::new("/var/tmp").is_dir() => PathBuf::from("/var/tmp"),
        _ => std::env::temp_dir(),
    };
    let path = base.join(format!("plimsoll-{uid}"));
    let created = DirBuilder::new().recursive(true).mode(0o711).create(&path);
    match created.and_then(|()| fs::symlink_metadata(&path)) {
        Ok(found) if found.is_dir() && found.uid() == uid => {
            let address = connect.address();
            let words = address.split(|c: char| !c.is_ascii_alphanumeric());
            let server = words
                .filter(|w| !w.is_empty())
                .collect::<Vec<_>>()
                .join("-");
            Ok(path.join(&server[..server.len().min(100)]))
        }
        Ok(_) => Err(Error::WorkDir(
            path,
            io::Error::other("it belongs to another user"),
        )),
        Err(cause) => Err(Error::WorkDir(path, cause)),
    }
}
