//! The cache's folder.
//!
//! | In it | Is |
//! |---|---|
//! | `stamp` | Whose cache it is. Any other is thrown away |
//! | `<id>/`, `<id>.json` | A bundle, and the label that it gets once it is ready |
//! | `files/<id>` | A file, which no job ever gets itself |
//! | `files/t<n>` | A download under way, or a copy that a job has left |

use std::{
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::PathBuf,
};

use plimsoll_wire::{ContentId, SourceId};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Key;
use crate::{
    folder::PASSABLE,
    warden::{Places, remove},
};

const FORMAT: u32 = 1;
const STAMP: &str = "stamp";
const FILES: &str = "files";

#[derive(Serialize, Deserialize)]
pub(super) struct Label {
    v: u32,
    pub bytes: u64,
    pub known_as: Option<SourceId>,
}

impl Label {
    pub(super) fn new(bytes: u64, known_as: Option<SourceId>) -> Self {
        let v = FORMAT;
        Self { v, bytes, known_as }
    }
}

/// Every method but those that give a path may block on the disk.
pub(super) struct Shelf {
    places: Places,
    stamp: String,
}

impl Shelf {
    /// Nothing here is synced, so nothing is trusted after the machine has started anew.
    pub(super) fn new(places: Places, (job_user, logins): (Option<u32>, bool)) -> Self {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let stamp =
            json!({"v": FORMAT, "boot": boot.trim(), "job_user": job_user, "logins": logins});
        let stamp = stamp.to_string();
        Self { places, stamp }
    }

    pub(super) fn path(&self, key: Key) -> PathBuf {
        match key {
            Key::File(id) => self.places.cache().join(FILES).join(id.to_string()),
            Key::Bundle(id) => self.places.bundle(id),
        }
    }

    /// What exists once an entry is ready.
    fn proof(&self, key: Key) -> PathBuf {
        match key {
            Key::File(_) => self.path(key),
            Key::Bundle(_) => self.path(key).with_extension("json"),
        }
    }

    pub(super) fn has(&self, key: Key) -> bool {
        self.path(key).exists() && (matches!(key, Key::File(_)) || self.proof(key).exists())
    }

    pub(super) fn temporary(&self) -> PathBuf {
        let name = format!("t{:x}", fastrand::u64(..));
        self.places.cache().join(FILES).join(name)
    }

    /// Makes its folders: the first time, and whenever something has cleaned them away.
    pub(super) fn make(&self) -> io::Result<()> {
        let root = self.places.cache();
        if root.join(FILES).is_dir() {
            return Ok(());
        }
        fs::create_dir_all(&root)?;
        fs::set_permissions(&root, Permissions::from_mode(PASSABLE))?;
        fs::write(root.join(STAMP), &self.stamp)?;
        let mut private = DirBuilder::new();
        private.recursive(true).mode(0o700).create(root.join(FILES))
    }

    pub(super) fn label(&self, key: Key, label: &Label) -> io::Result<()> {
        fs::write(self.proof(key), serde_json::to_vec(label)?)
    }

    pub(super) fn remove(&self, key: Key) {
        let _ = fs::remove_file(self.proof(key));
        remove(&self.path(key));
    }

    /// What an earlier agent left ready. The rest is moved to the folder that is returned.
    pub(super) fn survey(&self) -> (Vec<(Key, Label)>, PathBuf) {
        let root = self.places.cache();
        let (junk, mut ready) = (root.with_extension("old"), Vec::new());
        let discard = |path: PathBuf| {
            // A folder that changes its parent must be writable.
            if fs::symlink_metadata(&path).is_ok_and(|found| found.is_dir()) {
                let _ = fs::set_permissions(&path, Permissions::from_mode(0o700));
            }
            let to = junk.join(format!("{:x}", fastrand::u64(..)));
            let _ = fs::create_dir_all(&junk).and_then(|()| fs::rename(path, to));
        };
        if root.exists() && fs::read_to_string(root.join(STAMP)).ok().as_ref() != Some(&self.stamp)
        {
            discard(root.clone());
        }
        let entries = [root.clone(), root.join(FILES)]
            .into_iter()
            .flat_map(fs::read_dir);
        for entry in Vec::from_iter(entries.flatten().flatten()) {
            let (path, name) = (entry.path(), entry.file_name());
            let id = path
                .file_stem()
                .and_then(|stem| stem.to_str()?.parse::<ContentId>().ok());
            let is_file = id.is_some_and(|id| path == self.path(Key::File(id)));
            let key = id.map(if is_file { Key::File } else { Key::Bundle });
            match key.and_then(|key| Some((key, self.read_label(key)?))) {
                Some((key, label)) if path == self.path(key) => ready.push((key, label)),
                Some(_) => {}
                None if name == STAMP || name == FILES => {}
                None => discard(path),
            }
        }
        (ready, junk)
    }

    fn read_label(&self, key: Key) -> Option<Label> {
        match key {
            Key::File(_) => Some(Label::new(fs::metadata(self.path(key)).ok()?.len(), None)),
            Key::Bundle(_) => serde_json::from_slice(&fs::read(self.proof(key)).ok()?).ok(),
        }
    }
}
