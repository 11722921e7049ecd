//! The node's own folders, and the lock that says whether an earlier agent's jobs are dead.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use plimsoll_bus::{Digest, Settings};
use plimsoll_protocol::{Incarnation, NodeName};
use serde::{Deserialize, Serialize};

use crate::{Error, measure::Mark, warden};

/// A killed agent's warden keeps the lock until it has killed every job, which is quick.
const LOCK_WAIT: Duration = Duration::from_secs(3);
/// The longest path to the jobs' folders that leaves room for a socket in a `TMPDIR`. A socket's
/// whole path may have only 107 bytes, and Python's `multiprocessing` adds 32.
const SHORT_PATH: usize = 52;
/// The most that a node's name adds to that path.
const SHORT_NAME: usize = 12;
/// Others may pass through, as a job's user must, but not look around.
pub(crate) const PASSABLE: u32 = 0o711;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Folders {
    /// The default work folder, which lies where anyone could have made it.
    exposed: Option<PathBuf>,
    /// Has the lock. Every release looks for it there.
    pub(crate) named: PathBuf,
    /// Has the jobs' folders. It is `named`, unless that is too long.
    pub(crate) jobs: PathBuf,
    /// A short link to `jobs`, if even that is too long.
    pub(crate) shortcut: Option<PathBuf>,
}

pub(crate) struct NodeFolder {
    pub(crate) paths: Folders,
    /// Shared by the agent and its warden.
    pub(crate) lock: File,
    /// The last owner of the lock, if its jobs are known to be dead.
    predecessor: Option<Incarnation>,
}

impl Folders {
    fn choose(work_dir: Option<&Path>, connect: &Settings, name: &NodeName) -> Self {
        let node = PathBuf::from(format!("{}.{name}", connect.namespace));
        let (top, node) = match work_dir {
            Some(chosen) => (chosen.to_owned(), node),
            // Two clusters may each have a node of this machine's name.
            None => (default_work_dir(), server_name(connect).join(node)),
        };
        let top = std::path::absolute(&top).unwrap_or(top);
        let named = top.join(&node);
        let jobs = match node.as_os_str().len() {
            ..=SHORT_NAME => named.clone(),
            _ => top.join(short_name(&node)),
        };
        Self {
            exposed: work_dir.is_none().then_some(top),
            named,
            jobs,
            shortcut: None,
        }
    }

    /// Makes whichever are missing.
    pub(crate) fn make(&self) -> io::Result<()> {
        self.exposed.as_deref().map_or(Ok(()), make_own)?;
        fs::create_dir_all(&self.named)?;
        fs::create_dir_all(&self.jobs)?;
        (self.shortcut.as_ref()).map_or(Ok(()), |link| make_link(link, &self.jobs))
    }

    /// Without a place for the link, jobs get the long path.
    fn add_shortcut(&mut self) {
        let link = |base| own_folder_in(Path::new(base)).join(short_name(&self.jobs));
        let mut links = ["/var/tmp", "/tmp"].into_iter().map(link);
        if self.jobs.as_os_str().len() > SHORT_PATH {
            self.shortcut = links.find(|link| make_link(link, &self.jobs).is_ok());
        }
    }

    /// The shortest way to something in `jobs`.
    pub(crate) fn shorten(&self, path: PathBuf) -> PathBuf {
        let link = self.shortcut.as_ref().filter(|link| link.exists());
        let short = link.and_then(|link| Some(link.join(path.strip_prefix(&self.jobs).ok()?)));
        short.unwrap_or(path)
    }

    pub(crate) fn lock(&self) -> PathBuf {
        self.named.join("lock")
    }

    pub(crate) fn open_lock(&self) -> io::Result<File> {
        let mut options = File::options();
        let options = options.read(true).write(true).create(true).truncate(false);
        options.open(self.lock())
    }
}

impl NodeFolder {
    /// Takes the lock, and kills whatever the jobs of its last owner have left running.
    pub(crate) async fn claim(
        work_dir: Option<&Path>,
        connect: &Settings,
        name: &NodeName,
    ) -> Result<Self, Error> {
        let mut paths = Folders::choose(work_dir, connect, name);
        let named = paths.named.clone();
        let unusable = |cause| Error::WorkDir(named.clone(), cause);
        paths.make().map_err(unusable)?;
        let mut lock = paths.open_lock().map_err(unusable)?;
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
        paths.jobs = paths.jobs.canonicalize().map_err(unusable)?;
        paths.add_shortcut();
        let mut last = String::new();
        let _ = lock.read_to_string(&mut last);
        let are_dead = |last: &Incarnation| Mark::of(last).is_none_or(warden::kill_marked);
        Ok(Self {
            paths,
            lock,
            predecessor: last.parse().ok().filter(are_dead),
        })
    }

    /// Records the new owner of the lock, and returns the last one if its jobs are dead.
    pub(crate) fn succeed(&mut self, incarnation: &Incarnation) -> Option<Incarnation> {
        sign(&self.lock, incarnation);
        self.predecessor.take()
    }
}

pub(crate) fn sign(lock: &File, incarnation: &Incarnation) {
    // On a full disk this fails, and the next agent's jobs merely restart a little later.
    let _ = lock.write_all_at(incarnation.as_str().as_bytes(), 0);
}

/// Makes a folder in a place where anyone could have made it first.
fn make_own(folder: &Path) -> io::Result<()> {
    (DirBuilder::new().recursive(true).mode(PASSABLE)).create(folder)?;
    let found = fs::symlink_metadata(folder)?;
    if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() {
        let whose = format!("{} belongs to another user", folder.display());
        return Err(io::Error::other(whose));
    }
    fs::set_permissions(folder, Permissions::from_mode(PASSABLE))
}

fn make_link(link: &Path, target: &Path) -> io::Result<()> {
    link.parent().map_or(Ok(()), make_own)?;
    match link.read_link().is_ok_and(|found| found == target) {
        true => Ok(()),
        false => symlink(target, link),
    }
}

/// Under `/var/tmp`, since `/tmp` is often memory.
fn default_work_dir() -> PathBuf {
    let base = match std::env::var_os("TMPDIR") {
        None if Path::new("/var/tmp").is_dir() => PathBuf::from("/var/tmp"),
        _ => std::env::temp_dir(),
    };
    own_folder_in(&base)
}

fn own_folder_in(base: &Path) -> PathBuf {
    base.join(format!("plimsoll-{}", rustix::process::geteuid().as_raw()))
}

fn server_name(connect: &Settings) -> PathBuf {
    let address = connect.address();
    let words = address.split(|c: char| !c.is_ascii_alphanumeric());
    let server = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    server[..server.len().min(100)].into()
}

/// Enough of a hash to tell apart all the nodes that could share a work folder.
fn short_name(path: &Path) -> String {
    let mut digest = Digest::default();
    digest.update(path.as_os_str().as_encoded_bytes());
    let text = digest.text();
    let letters = text.chars().rev().filter(char::is_ascii_alphanumeric);
    letters.take(9).collect()
}
