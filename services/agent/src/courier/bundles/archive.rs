//! Unpacking a tar archive that anyone may have made.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, ErrorKind, Read},
    os::unix::fs::symlink,
    path::{Component, Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use plimsoll_protocol::Size;
use plimsoll_wire::depot::MAX_ENTRIES;
use tar::{Archive, Entry, EntryType};

use crate::courier::download::{Failure, create};

const BLOCK: u64 = 4096;
/// A long name is read into memory whole.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const RECORD: u64 = 512;
const GZIP: [u8; 2] = [0x1f, 0x8b];

/// When the unpacked files are to have been changed.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::courier) enum Times {
    Now,
    AsPacked,
}

/// Unpacks into an empty folder that only the agent can write to, and takes at most `limit` of the disk.
///
/// Links are made last, so nothing is ever written through one.
pub(in crate::courier) fn unpack(
    archive: File,
    into: &Path,
    limit: u64,
    times: Times,
) -> Result<(), Failure> {
    let (length, mut end) = (archive.metadata()?.len(), 0);
    let mut reader = BufReader::new(archive);
    if reader.fill_buf()?.starts_with(&GZIP) {
        return Err(Failure::because("it is compressed: store a plain tar"));
    }
    let damaged = |cause| Failure::because(format!("it is no sound tar archive: {cause}"));
    let mut headers = Archive::new(reader);
    for entry in headers.entries_with_seek().map_err(damaged)?.raw(true) {
        let entry = entry.map_err(damaged)?;
        end = entry.raw_file_position().saturating_add(entry.size());
        if !entry.header().entry_type().is_file() && entry.size() > MAX_HEADER_BYTES {
            return Err(Failure::because(
                "it has a sparse file, or a name of over 1 MiB",
            ));
        }
    }
    // A whole archive ends in an empty record.
    if length.saturating_sub(end) < RECORD {
        return Err(Failure::because("it is cut short"));
    }
    let mut reader = headers.into_inner();
    io::Seek::rewind(&mut reader)?;
    let mut unpacker = Unpacker {
        into,
        limit,
        entries: 0,
        bytes: 0,
        links: Vec::new(),
        changed: (times == Times::AsPacked).then(Vec::new),
    };
    for entry in Archive::new(reader).entries().map_err(damaged)? {
        let entry = entry.map_err(damaged)?;
        let name = entry.path().map_err(damaged)?.into_owned();
        unpacker
            .add(entry, &name)
            .map_err(|why| blame(&name, why))?;
    }
    for (target, name) in unpacker.links {
        symlink(target, into.join(&name)).map_err(|cause| blame(&name, cause.into()))?;
    }
    // Last, since each new entry changes its folder's.
    for (path, seconds) in unpacker.changed.into_iter().flatten() {
        if let Some(time) = UNIX_EPOCH.checked_add(Duration::from_secs(seconds)) {
            File::open(path)?.set_modified(time)?;
        }
    }
    Ok(())
}

/// The error is the disk's and not the archive's, since another node may have more.
pub(super) fn check_size(bytes: u64, limit: u64) -> io::Result<()> {
    let why = || {
        format!(
            "it takes over {}, all that this node can spare",
            Size(limit)
        )
    };
    (bytes <= limit)
        .then_some(())
        .ok_or_else(|| io::Error::other(why()))
}

/// Tells the archive's faults from the disk's.
fn blame(name: &Path, failure: Failure) -> Failure {
    use ErrorKind::*;
    let Failure::Disk(cause) = failure else {
        return failure;
    };
    Failure::because(match cause.kind() {
        AlreadyExists | NotADirectory | IsADirectory => {
            format!("{name:?} has the name of another entry, or lies behind a link")
        }
        NotFound | InvalidFilename | InvalidInput | InvalidData => format!("{name:?}: {cause}"),
        _ => return Failure::Disk(cause),
    })
}

struct Unpacker<'a> {
    into: &'a Path,
    limit: u64,
    entries: u64,
    bytes: u64,
    /// Each one's target and name.
    links: Vec<(PathBuf, PathBuf)>,
    /// When each file and folder was changed, if that is to be kept.
    changed: Option<Vec<(PathBuf, u64)>>,
}

impl Unpacker<'_> {
    fn add(&mut self, mut entry: Entry<impl Read>, name: &Path) -> Result<(), Failure> {
        let (path, header) = (self.place(name)?, entry.header());
        let is_executable = header.mode().is_ok_and(|mode| mode & 0o100 != 0);
        let mode = if is_executable { 0o755 } else { 0o644 };
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        let implied = path.ancestors().skip(1).take_while(|above| !above.exists());
        self.count(1 + implied.count() as u64, entry.size())?;
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        if let Some(changed) = &mut self.changed
            && matches!(
                header.entry_type(),
                EntryType::Regular | EntryType::Directory
            )
        {
            changed.extend(header.mtime().map(|seconds| (path.clone(), seconds)));
        }
        match header.entry_type() {
            EntryType::XGlobalHeader => {}
            EntryType::Directory => fs::create_dir_all(path)?,
            EntryType::Regular => {
                io::copy(&mut entry, &mut create(&path, mode)?)?;
            }
            // Two names for one file would each let a job change the other.
            EntryType::Link => {
                let mut first = File::open(self.place(&target)?)?;
                self.count(0, first.metadata()?.len())?;
                io::copy(&mut first, &mut create(&path, mode)?)?;
            }
            EntryType::Symlink => {
                self.links.push((target, name.into()));
            }
            _ => {
                let why = format!("{name:?} is no plain file, folder or link");
                return Err(Failure::because(why));
            }
        }
        Ok(())
    }

    fn place(&self, name: &Path) -> Result<PathBuf, Failure> {
        let mut path = self.into.to_owned();
        for part in name.components() {
            match part {
                Component::Normal(part) => path.push(part),
                Component::CurDir => {}
                _ => return Err(Failure::because(format!("{name:?} would leave its folder"))),
            }
        }
        Ok(path)
    }

    fn count(&mut self, entries: u64, bytes: u64) -> Result<(), Failure> {
        self.entries += entries;
        self.bytes = (self.bytes + entries * BLOCK).saturating_add(bytes);
        if self.entries > MAX_ENTRIES {
            let why = format!("it has over {MAX_ENTRIES} files and folders");
            return Err(Failure::because(why));
        }
        Ok(check_size(self.bytes, self.limit)?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tar::{Builder, Header};

    use super::*;
    use crate::logic::End;

    /// Each entry's sort, its name, and its target or else its bytes. Returns why it was refused.
    fn try_unpack(entries: &[(EntryType, &str, &str)], into: &Path) -> Option<End> {
        let mut builder = Builder::new(tempfile::tempfile().unwrap());
        for (sort, name, text) in entries {
            let (mut header, bytes) = (Header::new_gnu(), text.as_bytes());
            let fields = header.as_old_mut();
            fields.name[..name.len()].copy_from_slice(name.as_bytes());
            let (target, bytes) = bytes.split_at(if sort.is_file() { 0 } else { bytes.len() });
            fields.linkname[..target.len()].copy_from_slice(target);
            header.set_entry_type(*sort);
            header.set_size(bytes.len() as u64);
            header.set_cksum();
            builder.append(&header, bytes).unwrap();
        }
        let mut archive = builder.into_inner().unwrap();
        io::Seek::rewind(&mut archive).unwrap();
        fs::create_dir_all(into).unwrap();
        unpack(archive, into, 10 * BLOCK, Times::AsPacked)
            .err()
            .map(|f| f.end("it"))
    }

    #[test]
    fn a_bad_archive_is_refused_with_its_cause() {
        use EntryType::*;
        let large = "x".repeat(5 * BLOCK as usize);
        for (entries, cause) in [
            (vec![(Regular, "../a", "")], "would leave"),
            (vec![(Regular, "/a", "")], "would leave"),
            (vec![(Link, "a", "../b")], "would leave"),
            (
                vec![(Symlink, "a", ".."), (Regular, "a/b", "")],
                "behind a link",
            ),
            (
                vec![(Symlink, "a", ".."), (Symlink, "a/b", "c")],
                "behind a link",
            ),
            (
                vec![(Symlink, "a", "../b"), (Link, "c", "a")],
                "No such file",
            ),
            (vec![(Char, "null", "")], "no plain file"),
            (
                vec![(Regular, "a", &*large), (Link, "b", "a")],
                "takes over 40",
            ),
            (
                vec![(Directory, "a/a/a/a/a/a/a/a/a/a/a", "")],
                "takes over 40",
            ),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let end = try_unpack(&entries, folder.path());
            assert!(format!("{end:?}").contains(cause), "{end:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]
        #[test]
        fn nothing_outside_the_folder_changes(
            entries in prop::collection::vec((0..4_usize, "(a|b|\\.|\\.\\.)(/(a|b|\\.)){0,2}/?", "\\.\\.(/a)?|a|b"), 1..5),
        ) {
            use EntryType::*;
            let sorts = [Regular, Directory, Symlink, Link];
            let entries = entries.iter().map(|(sort, name, text)| (sorts[*sort], &**name, &**text));
            let root = tempfile::tempdir().unwrap();
            fs::write(root.path().join("a"), "outside").unwrap();
            try_unpack(&Vec::from_iter(entries), &root.path().join("bundle"));
            prop_assert_eq!(fs::read_dir(root.path()).unwrap().count(), 2);
            prop_assert_eq!(fs::read_to_string(root.path().join("a")).unwrap(), "outside");
        }
    }
}
