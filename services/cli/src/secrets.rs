//! Passwords, and files that only their user can read.

use std::{
    fs::{DirBuilder, File},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use anyhow::{Context, Result};

/// Of randomness in a password.
const PASSWORD_BYTES: usize = 24;

pub(crate) fn new_password() -> Result<String> {
    let mut bytes = [0; PASSWORD_BYTES];
    let read = File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut bytes));
    read.context("cannot read /dev/urandom")?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

pub(crate) fn create_folder(folder: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.with_context(|| format!("cannot create {}", folder.display()))
}

/// Waits until no other process is changing the folder's files, and keeps others out until dropped.
pub(crate) fn lock(folder: &Path) -> Result<File> {
    let path = folder.join("logins.lock");
    let locked = open_lock(&path).and_then(|file| file.lock().map(|()| file));
    locked.with_context(|| format!("cannot lock {}", path.display()))
}

/// Whoever could open a lock's file could hold the lock.
pub(crate) fn open_lock(path: &Path) -> io::Result<File> {
    (File::options().create(true).append(true).mode(0o600)).open(path)
}

/// Whole or not at all, also through a power cut, and readable by its owner alone.
pub(crate) fn write(path: &Path, text: &str) -> Result<()> {
    let write = || -> Result<()> {
        let folder = path.parent().context("no folder")?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(File::open(folder)?.sync_all()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
