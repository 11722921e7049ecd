//! Reading a job's folder without being led out of it.
//!
//! The job made what is in it, and the agent may be root. So no link is followed, at any level, and
//! what is checked is the open file and never its name.

use std::{
    fs::{File, Metadata},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use plimsoll_protocol::{MAX_FILE_NAMES_BYTES, MAX_FILES, check_file_name};
use rustix::{
    fs::{CWD, Dir, Mode, OFlags, openat},
    io::Errno,
};

/// The most files and folders that are looked at for one job's outputs.
const MAX_ENTRIES: usize = 16 * MAX_FILES;

#[derive(Clone)]
pub(super) struct Folder {
    pub(super) path: PathBuf,
    /// If the job has an account of its own, only that one's files may be read, since a hard link
    /// could lead to anybody's.
    pub(super) owner: Option<u32>,
}

/// The files that a job's `outputs` stand for.
#[derive(Debug, Default)]
pub(super) struct Found {
    pub(super) files: Vec<String>,
    /// The first output that was not written.
    pub(super) missing: Option<String>,
    /// The first thing that was wrong with the others.
    pub(super) fault: Option<String>,
}

impl Folder {
    /// A file or a folder.
    pub(super) fn open(&self, name: &str) -> io::Result<(File, Metadata)> {
        check_file_name(name).map_err(|why| io::Error::other(format!("its name {why}")))?;
        self.descend(Path::new(name))
    }

    /// As [`Self::open`], for a path that is known to lead only down.
    pub(super) fn descend(&self, path: &Path) -> io::Result<(File, Metadata)> {
        // Without NONBLOCK, opening a named pipe would hang.
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let top = openat(CWD, &self.path, flags, Mode::empty());
        let descend = |above, part| openat(above, part, flags, Mode::empty());
        let file = match top.and_then(|top| path.iter().try_fold(top, descend)) {
            Err(Errno::LOOP) => Err(io::Error::other("it is, or lies behind, a symbolic link")),
            Err(Errno::NOENT | Errno::NOTDIR) => Err(ErrorKind::NotFound.into()),
            opened => Ok(File::from(opened?)),
        }?;
        let found = file.metadata()?;
        if !found.is_file() && !found.is_dir() {
            return Err(io::Error::other("it is neither a file nor a folder"));
        }
        if self.owner.is_some_and(|owner| owner != found.uid()) {
            return Err(io::Error::other("it belongs to another user"));
        }
        Ok((file, found))
    }

    /// A folder stands for all the files in it.
    pub(super) fn find(&self, outputs: &[String]) -> Found {
        let mut found = Found::default();
        let mut waiting: Vec<_> = outputs.iter().rev().cloned().collect();
        let (mut entries, mut name_bytes) = (waiting.len(), 0);
        while let Some(name) = waiting.pop() {
            match self.list(&name) {
                Ok(Some(inside)) => {
                    entries += inside.len();
                    waiting.extend(inside.into_iter().rev());
                }
                Ok(None) => {
                    name_bytes += name.len();
                    found.files.push(name);
                }
                Err(cause) if cause.kind() == ErrorKind::NotFound => {
                    found.missing.get_or_insert(explain(&name, &cause));
                }
                Err(cause) => drop(found.fault.get_or_insert(explain(&name, &cause))),
            }
            let too_many = found.files.len() > MAX_FILES || entries > MAX_ENTRIES;
            if too_many || name_bytes > MAX_FILE_NAMES_BYTES {
                let limit = format!("over {MAX_FILES} files, or 16 KiB of names");
                return Found {
                    fault: Some(format!("its outputs are {limit}: pack them in an archive")),
                    ..Found::default()
                };
            }
        }
        found
    }

    /// The names in a folder, in order; `None` for a file.
    fn list(&self, name: &str) -> io::Result<Option<Vec<String>>> {
        let (file, found) = self.open(name)?;
        if found.is_file() {
            return Ok(None);
        }
        let mut names = Vec::new();
        for entry in Dir::new(file)?.take(MAX_ENTRIES + 3) {
            match entry?.file_name().to_str() {
                Ok("." | "..") => {}
                Ok(inside) => names.push(format!("{name}/{inside}")),
                Err(_) => return Err(io::Error::other("a name in it is not UTF-8")),
            }
        }
        names.sort();
        Ok(Some(names))
    }
}

pub(super) fn explain(name: &str, cause: &io::Error) -> String {
    match cause.kind() {
        ErrorKind::NotFound => format!("it did not write the output {name:?}"),
        _ => format!("cannot keep the output {name:?}: {cause}"),
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    fn find(folder: &Folder, name: &str) -> (Vec<String>, String) {
        let found = folder.find(&[name.into()]);
        (
            found.files,
            found.fault.or(found.missing).unwrap_or_default(),
        )
    }

    #[test]
    fn only_what_is_really_in_the_folder_is_found() {
        let root = tempfile::tempdir().unwrap();
        let path = |name| root.path().join(name);
        fs::create_dir_all(path("job/sub/deep")).unwrap();
        for name in ["outside", "job/sub/b", "job/sub/deep/a"] {
            fs::write(path(name), name).unwrap();
        }
        symlink(path("outside"), path("job/link")).unwrap();
        symlink(root.path(), path("job/up")).unwrap();
        rustix::fs::mkfifoat(CWD, path("job/pipe"), Mode::RWXU).unwrap();
        let mut folder = Folder {
            path: path("job"),
            owner: None,
        };
        assert_eq!(find(&folder, "sub").0, ["sub/b", "sub/deep/a"]);
        for (name, fault) in [
            ("link", "symbolic link"),
            ("up/outside", "symbolic link"),
            ("../outside", "would leave"),
            ("pipe", "neither a file nor a folder"),
            ("sub/b/c", "did not write"),
        ] {
            let found = find(&folder, name);
            assert!(found.0.is_empty() && found.1.contains(fault), "{found:?}");
        }
        folder.owner = Some(rustix::process::geteuid().as_raw() + 1);
        assert!(find(&folder, "sub/b").1.contains("another user"));
        (folder.path, folder.owner) = (path("job/up"), None);
        assert!(find(&folder, "outside").1.contains("symbolic link"));
    }
}
