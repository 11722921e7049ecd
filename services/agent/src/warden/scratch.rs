//! Scratch folders. Each attempt has one, with its working folder and its `TMPDIR` in it.
//!
//! Making and removing a folder costs as much as a short job. So while short jobs follow each
//! other, one that was left empty is renamed for the next.

use std::{
    fs::{self, DirBuilder, Permissions},
    io::{self, ErrorKind},
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
    os::unix::fs::{DirBuilderExt, PermissionsExt, lchown},
    path::{Path, PathBuf},
    time::Duration,
};

use plimsoll_flow::Moment;
use rustix::fs::{CWD, Mode, OFlags, RawDir, fstat, openat};

use crate::{accounts::Account, folder::PASSABLE, measure::Walk};

pub(super) const WORK: &str = "work";
const TMP: &str = "tmp";
const PRIVATE: u32 = 0o700;
/// Spare folders that no job has asked for in this time are removed.
const SPARE_LIFE: Duration = Duration::from_millis(100);

/// One attempt's folder, which may not exist yet.
#[derive(Clone)]
pub(super) struct Scratch {
    pub(super) path: PathBuf,
    /// The agent has made it and its working folder for a job with files, and will remove it.
    pub(super) lent: bool,
    pub(super) user: Account,
    spare: Option<PathBuf>,
}

impl Scratch {
    pub(super) fn work(&self) -> PathBuf {
        self.path.join(WORK)
    }

    pub(super) fn tmp(&self) -> PathBuf {
        self.path.join(TMP)
    }

    pub(super) fn create(&self) -> io::Result<()> {
        let reuse = |spare| fs::rename(spare, &self.path).is_ok();
        if self.spare.as_ref().is_some_and(reuse) {
            return Ok(());
        }
        let create = |folder: &Path| DirBuilder::new().mode(PRIVATE).create(folder);
        if !self.lent {
            // The first time, and whenever something has cleaned up the work folder.
            create(&self.path).or_else(|cause| match self.path.parent() {
                Some(parent) if cause.kind() == ErrorKind::NotFound => {
                    fs::create_dir_all(parent).and_then(|()| create(&self.path))
                }
                _ => Err(cause),
            })?;
            create(&self.work())?;
        }
        create(&self.tmp())?;
        if let Some(user) = &self.user {
            for folder in [&self.work(), &self.tmp(), &self.path] {
                lchown(folder, Some(user.uid), Some(user.gid))?;
            }
            // The warden's folder and the node's, whatever the agent's umask.
            for above in self.path.ancestors().skip(1).take(2) {
                fs::set_permissions(above, Permissions::from_mode(PASSABLE))?;
            }
        }
        Ok(())
    }

    pub(super) fn is_as_new(&self) -> bool {
        open_if_as_new(CWD, &self.path, 2).is_some_and(|top| {
            let is_empty = |name| open_if_as_new(&top, Path::new(name), 0).is_some();
            is_empty(WORK) && is_empty(TMP)
        })
    }
}

/// Opens a folder that is still private, and has so many entries.
fn open_if_as_new(above: impl AsFd, name: &Path, entries: usize) -> Option<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = openat(above, name, flags, Mode::empty()).ok()?;
    let mut buffer = [MaybeUninit::uninit(); 1024];
    let (mut listing, mut left) = (RawDir::new(&folder, &mut buffer), entries);
    while let Some(entry) = listing.next() {
        if ![c".", c".."].contains(&entry.ok()?.file_name()) {
            left = left.checked_sub(1)?;
        }
    }
    (fstat(&folder).ok()?.st_mode & 0o7777 == PRIVATE).then_some(folder)
}

#[derive(Default)]
pub(super) struct Scratches {
    spares: Vec<Scratch>,
    pub(super) spares_expire: Option<Moment>,
}

impl Scratches {
    pub(super) fn assign(&mut self, path: PathBuf, lent: bool, user: Account) -> Scratch {
        let ids = |user: &Account| user.as_ref().map(|user| (user.uid, user.gid));
        let suits = |spare: &Scratch| !lent && ids(&spare.user) == ids(&user);
        let place = self.spares.iter().rposition(suits);
        let spare = place.map(|place| self.spares.swap_remove(place).path);
        Scratch {
            path,
            lent,
            user,
            spare,
        }
    }

    pub(super) fn keep(&mut self, now: Moment, scratch: Scratch) {
        self.spares.push(scratch);
        self.spares_expire = Some(now + SPARE_LIFE);
    }

    pub(super) fn take_expired(&mut self, now: Moment) -> Vec<PathBuf> {
        match self.spares_expire.take_if(|at| *at <= now) {
            Some(_) => self.spares.drain(..).map(|spare| spare.path).collect(),
            None => Vec::new(),
        }
    }
}

/// Removes a scratch folder. The count has all its bytes, but only the working folder's files.
pub(crate) fn remove_scratch(folder: &Path) -> Walk {
    if !fs::symlink_metadata(folder).is_ok_and(|found| found.is_dir()) {
        return remove(folder);
    }
    let mut removed = remove(&folder.join(WORK));
    removed.bytes += remove(&folder.join(TMP)).bytes + remove(folder).bytes;
    removed
}

/// Removes a folder, and returns the count of what was in it.
pub(crate) fn remove(folder: &Path) -> Walk {
    let is_folder = fs::symlink_metadata(folder).is_ok_and(|found| found.is_dir());
    if !is_folder || fs::remove_dir(folder).is_ok() {
        // The job may have put a link in its place, which must not be followed.
        let _ = fs::remove_file(folder);
        return Walk::default();
    }
    // Some tools leave folders read-only. That is no obstacle to root.
    let locked_out = !rustix::process::geteuid().is_root();
    let unlock = |folder: &PathBuf| {
        if locked_out {
            let _ = fs::set_permissions(folder, Permissions::from_mode(PRIVATE));
        }
    };
    unlock(&folder.to_owned());
    let mut walk = Walk::new(folder);
    walk.advance(None, unlock);
    if let Err(cause) = fs::remove_dir_all(folder)
        && cause.kind() != ErrorKind::NotFound
    {
        super::warn(format_args!("cannot remove {}: {cause}", folder.display()));
    }
    walk
}
