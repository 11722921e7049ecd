//! The caller's files that an input stands for: a file, a folder, or what a pattern matches.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use plimsoll_protocol::check_file_name;
use plimsoll_wire::paths::{Selector, join};
use tar::{Builder, EntryType};

use super::bundle::header;

/// The name of an input that is all of a folder's entries, each under its own name.
pub(super) const EVERYTHING: &str = "**";
/// A node unpacks no more from one archive.
const MAX_PACKED: usize = plimsoll_wire::depot::MAX_ENTRIES as usize;

/// A file, or a folder with nothing in it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    /// In the job's folder.
    pub name: String,
    pub path: String,
    /// `None` for a folder.
    pub bytes: Option<u64>,
}

fn names_in(folder: &str) -> anyhow::Result<Vec<String>> {
    let entries = fs::read_dir(Path::new(".").join(folder)).and_then(Iterator::collect);
    let entries: Vec<_> = entries.with_context(|| format!("cannot read the input {folder:?}"))?;
    let name = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string();
        name.map_err(|name| anyhow::anyhow!("{name:?} in {folder:?} is not named in UTF-8"))
    };
    entries.into_iter().map(name).collect()
}

/// `None` if there are over `most`. Links are followed.
pub(super) fn list(name: &str, from: &Selector, most: usize) -> anyhow::Result<Option<Vec<Entry>>> {
    let is_folder = |path: &str| Path::new(".").join(path).is_dir();
    // As in a shell, `**` goes through no link.
    let skips_links = from.wildcards().contains(EVERYTHING);
    let is_skipped =
        |path: &str| skips_links && path != from.base() && Path::new(path).is_symlink();
    let paths = from.search(|path| match is_folder(path) && !is_skipped(path) {
        true => names_in(path),
        false => Ok(Vec::new()),
    })?;
    let pattern = || join(from.base(), &from.wildcards());
    ensure!(!paths.is_empty(), "no file matches {:?}", pattern());
    let name = if from.is_plain() && name == EVERYTHING {
        ""
    } else {
        name
    };
    let mut entries = Vec::new();
    for path in paths {
        let name = from.place(name, &path).unwrap_or_default();
        add(name, path, &mut Vec::new(), &mut entries, most)?;
    }
    entries.sort();
    Ok(Some(entries).filter(|entries| entries.len() <= most))
}

fn add(
    name: String,
    path: String,
    entered: &mut Vec<PathBuf>,
    entries: &mut Vec<Entry>,
    most: usize,
) -> anyhow::Result<()> {
    if entries.len() > most {
        return Ok(());
    }
    let unreadable = || format!("cannot read the input {path:?}");
    let found = fs::metadata(&path).with_context(unreadable)?;
    let inside = found.is_dir().then(|| names_in(&path)).transpose()?;
    let Some(inside) = inside.filter(|inside| !inside.is_empty() || name.is_empty()) else {
        let bytes = (!found.is_dir()).then_some(found.len());
        entries.push(Entry { name, path, bytes });
        return Ok(());
    };
    let real = fs::canonicalize(&path).with_context(unreadable)?;
    let is_loop = entered.iter().any(|above| above.starts_with(&real));
    ensure!(!is_loop, "{path:?} is a link to a folder that it is in");
    entered.push(real);
    for entry in inside {
        add(
            join(&name, &entry),
            join(&path, &entry),
            entered,
            entries,
            most,
        )?;
    }
    entered.pop();
    Ok(())
}

/// All that goes in the archive of the input `name`.
pub(super) fn to_pack(name: &str, path: &str) -> anyhow::Result<Vec<Entry>> {
    let from = Selector::new(path, Path::new(path).exists());
    let too_many = || format!("{path:?} has over {MAX_PACKED} files: pack them in an archive");
    list(name, &from, MAX_PACKED)?.with_context(too_many)
}

/// The same files always give the same archive.
pub(super) fn pack(entries: &[Entry], to: impl Write) -> anyhow::Result<()> {
    let mut archive = Builder::new(BufWriter::new(to));
    for Entry { name, path, bytes } in entries {
        check_file_name(name).map_err(|why| anyhow::anyhow!("{name:?} {why}"))?;
        let Some(size) = *bytes else {
            let mut folder = header(EntryType::Directory, true, 0);
            archive.append_data(&mut folder, name, io::empty())?;
            continue;
        };
        let unreadable = || format!("cannot read {path:?}");
        let found = fs::metadata(path).with_context(unreadable)?;
        ensure!(found.is_file(), "{path:?} is neither a file nor a folder");
        let mut file = header(EntryType::Regular, found.mode() & 0o100 != 0, size);
        let mut bytes = File::open(path).with_context(unreadable)?.take(size);
        (archive.append_data(&mut file, name, &mut bytes)).with_context(unreadable)?;
        ensure!(bytes.limit() == 0, "{path:?} changed while it was read");
    }
    Ok(archive.into_inner()?.flush()?)
}
