//! Reads a checkpoint, or many outputs, as a tar archive whose size is known beforehand, so that it needs no room
//! on a disk that may be full.

use std::{
    ffi::OsStr,
    io::{self, Cursor, Read},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use plimsoll_wire::depot::MAX_ENTRIES;
use rustix::fs::{AtFlags, Dir, FileType, Stat, fstat, readlinkat, statat};
use tar::{Builder, EntryType, Header};

use crate::courier::{folder::Folder, wanted::Item};

/// What the checkpoint is called in its archive.
pub(super) const TOP: &str = "checkpoint";
const RECORD: u64 = 512;
/// An archive ends in two empty records.
const END: u64 = 2 * RECORD;
/// Bounds the list that is held in memory, and lets each path be made again in a scratch folder.
const MAX_PATH_BYTES: usize = 2048;
const MAX_NAMES_BYTES: usize = 32 << 20;

struct Entry {
    /// In the archive.
    name: PathBuf,
    /// In the job's folder.
    path: PathBuf,
    sort: EntryType,
    size: u64,
    mode: u32,
    changed: u64,
    target: PathBuf,
}

impl Entry {
    /// `None` for a socket, a pipe or a device, which have nothing to keep.
    fn new(name: PathBuf, path: PathBuf, found: &Stat) -> Option<Self> {
        let (sort, size) = match FileType::from_raw_mode(found.st_mode) {
            FileType::RegularFile => (EntryType::Regular, found.st_size as u64),
            FileType::Directory => (EntryType::Directory, 0),
            FileType::Symlink => (EntryType::Symlink, 0),
            _ => return None,
        };
        Some(Self {
            name,
            path,
            sort,
            size,
            mode: found.st_mode & 0o777,
            changed: found.st_mtime.try_into().unwrap_or(0),
            target: PathBuf::new(),
        })
    }

    /// With the records of a long name.
    fn header(&self) -> io::Result<Vec<u8>> {
        let (mut header, mut builder) = (Header::new_gnu(), Builder::new(Vec::new()));
        header.set_entry_type(self.sort);
        header.set_size(self.size);
        header.set_mode(self.mode);
        header.set_mtime(self.changed);
        let name = &self.name;
        match self.sort {
            EntryType::Symlink => builder.append_link(&mut header, name, &self.target)?,
            _ => builder.append_data(&mut header, name, io::empty())?,
        }
        Ok(std::mem::take(builder.get_mut()))
    }
}

pub(super) struct Packer {
    folder: Folder,
    entries: Vec<Entry>,
    next: usize,
    current: Box<dyn Read + Send>,
}

impl Packer {
    /// Lists what is there. A link within a folder is kept as a link, and never followed.
    pub(super) fn new(folder: Folder, name: &str) -> io::Result<Self> {
        let (top, found) = (PathBuf::from(name), fstat(folder.open(name)?.0)?);
        let mut entries = Vec::from_iter(Entry::new(TOP.into(), top, &found));
        let (mut next, mut names) = (0, 0);
        while let Some(entry) = entries.get(next) {
            next += 1;
            if !entry.sort.is_dir() {
                continue;
            }
            let (above, within) = (entry.name.clone(), entry.path.clone());
            let open = folder.descend(&within)?.0;
            for listed in Dir::read_from(&open)? {
                let name = listed?.file_name().to_owned();
                if [c".", c".."].contains(&&*name) {
                    continue;
                }
                let found = statat(&open, &name, AtFlags::SYMLINK_NOFOLLOW)?;
                let part = OsStr::from_bytes(name.as_bytes());
                let Some(mut entry) = Entry::new(above.join(part), within.join(part), &found)
                else {
                    continue;
                };
                if entry.sort.is_symlink() {
                    let target = readlinkat(&open, &name, Vec::new())?;
                    entry.target = OsStr::from_bytes(target.as_bytes()).into();
                }
                let length = entry.name.as_os_str().len();
                names += length + entry.target.as_os_str().len();
                entries.push(entry);
                if entries.len() as u64 > MAX_ENTRIES
                    || names > MAX_NAMES_BYTES
                    || length > MAX_PATH_BYTES
                {
                    return Err(io::Error::other(format!(
                        "it has over {MAX_ENTRIES} files and folders, or very long names: pack them in an archive"
                    )));
                }
            }
        }
        Ok(Self::of(folder, entries))
    }

    pub(super) fn of_outputs(folder: Folder, items: &[Item]) -> io::Result<Self> {
        let mut entries = Vec::new();
        for Item { name, real, .. } in items {
            let found = fstat(folder.descend(real)?.0)?;
            entries.extend(Entry::new(name.into(), real.clone(), &found));
        }
        Ok(Self::of(folder, entries))
    }

    fn of(folder: Folder, entries: Vec<Entry>) -> Self {
        Self {
            folder,
            entries,
            next: 0,
            current: Box::new(io::empty()),
        }
    }

    pub(super) fn size(&self) -> io::Result<u64> {
        self.entries.iter().try_fold(END, |size, entry| {
            let own = entry.header()?.len() as u64 + entry.size.next_multiple_of(RECORD);
            Ok(size.saturating_add(own))
        })
    }

    pub(super) fn files(&self) -> usize {
        self.entries.iter().filter(|e| !e.sort.is_dir()).count()
    }

    fn open(&self, entry: &Entry) -> io::Result<Box<dyn Read + Send>> {
        let header = Cursor::new(entry.header()?);
        if !entry.sort.is_file() {
            return Ok(Box::new(header));
        }
        let path = &entry.path;
        let blame = |cause| io::Error::other(format!("{path:?}: {cause}"));
        let (file, _) = self.folder.descend(path).map_err(blame)?;
        let padding = io::repeat(0).take(entry.size.next_multiple_of(RECORD) - entry.size);
        Ok(Box::new(header.chain(file.take(entry.size)).chain(padding)))
    }
}

/// It ends early if a file has shrunk since it was listed.
impl Read for Packer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.current.read(buffer)?;
            if read > 0 || buffer.is_empty() || self.next > self.entries.len() {
                return Ok(read);
            }
            self.current = match self.entries.get(self.next) {
                Some(entry) => self.open(entry)?,
                None => Box::new(io::repeat(0).take(END)),
            };
            self.next += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        fs::{self, File},
        io::Seek,
        os::unix::fs::{MetadataExt, symlink},
        path::Path,
        time::{Duration, UNIX_EPOCH},
    };

    use super::*;
    use crate::courier::bundles::archive::{Times, unpack};

    #[test]
    fn a_folder_comes_back_as_it_was_and_nothing_from_outside_comes_along() {
        let root = tempfile::tempdir().unwrap();
        let (state, back) = (root.path().join("job/a/state"), root.path().join("back"));
        let long = Path::new(&"n".repeat(200)).join(OsStr::from_bytes(b"\xff\n"));
        for folder in [
            &state.join("empty"),
            state.join(&long).parent().unwrap(),
            &back,
        ] {
            fs::create_dir_all(folder).unwrap();
        }
        fs::write(state.join(&long), [7; 513]).unwrap();
        let then = UNIX_EPOCH + Duration::from_secs(1_000_000);
        File::create(state.join("old"))
            .unwrap()
            .set_modified(then)
            .unwrap();
        fs::write(root.path().join("outside"), "secret").unwrap();
        symlink("../../../outside", state.join("link")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, state.join("pipe"), rustix::fs::Mode::RWXU).unwrap();

        let mut folder = Folder {
            path: root.path().join("job"),
            owner: None,
        };
        let mut packer = Packer::new(folder.clone(), "a/state").unwrap();
        let mut archive = tempfile::tempfile().unwrap();
        assert_eq!(
            io::copy(&mut packer, &mut archive).unwrap(),
            packer.size().unwrap()
        );
        archive.rewind().unwrap();
        assert!(unpack(archive, &back, u64::MAX, Times::AsPacked).is_ok());
        let back = back.join(TOP);
        assert_eq!(fs::read(back.join(long)).unwrap(), [7; 513]);
        assert_eq!(back.join("old").metadata().unwrap().mtime(), 1_000_000);
        assert_eq!(
            back.join("link").read_link().unwrap(),
            Path::new("../../../outside")
        );
        assert!(back.join("empty").is_dir() && !back.join("pipe").exists());

        assert!(Packer::new(folder.clone(), "a/state/link").is_err());
        folder.owner = Some(rustix::process::geteuid().as_raw() + 1);
        assert!(Packer::new(folder, "a/state").is_err());
    }
}
