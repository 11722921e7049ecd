//! Packing a folder as a bundle. The same files always give the same archive.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, BufWriter},
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, ensure};
use plimsoll_client::Client;
use tar::{Builder, EntryType, Header};

/// These change while the code does not, or would not work on a node.
const LEFT_OUT: [&str; 2] = [".git", "__pycache__"];
/// A folder that has one of these is a virtual environment or a cache, and is left out too.
const LEFT_OUT_BY: [&str; 2] = ["pyvenv.cfg", "CACHEDIR.TAG"];

/// Returns the object's name.
pub(super) async fn upload(client: &Client, folder: &str) -> anyhow::Result<String> {
    let top = PathBuf::from(folder);
    let uploading = async {
        let archive = tokio::task::spawn_blocking(move || pack(&top)).await??;
        anyhow::Ok(client.upload_shared(tokio::fs::File::from(archive)).await?)
    };
    (uploading.await).with_context(|| format!("cannot upload the bundle {folder:?}"))
}

pub(crate) fn pack(top: &Path) -> anyhow::Result<File> {
    let top = top.canonicalize()?;
    ensure!(top.is_dir(), "it is no folder: for one file, use --input");
    let file = tempfile::tempfile().context("cannot make a temporary file")?;
    let mut packer = Packer {
        archive: Builder::new(BufWriter::new(file)),
        entered: Vec::new(),
    };
    packer.add_entries(&top, Path::new(""))?;
    Ok(packer.archive.into_inner()?.into_inner()?)
}

struct Packer {
    archive: Builder<BufWriter<File>>,
    /// The real paths of the folders that are being added, from the top down.
    entered: Vec<PathBuf>,
}

pub(super) fn header(sort: EntryType, is_executable: bool, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(sort);
    header.set_mode(if is_executable { 0o755 } else { 0o644 });
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

impl Packer {
    fn add_entries(&mut self, folder: &Path, name: &Path) -> anyhow::Result<()> {
        let folder = folder.canonicalize()?;
        let is_loop = self.entered.iter().any(|above| above.starts_with(&folder));
        ensure!(!is_loop, "{name:?} is a link to a folder that it is in");
        let listing = fs::read_dir(&folder).and_then(|entries| {
            let names = entries.map(|entry| Ok(entry?.file_name()));
            names.collect::<io::Result<Vec<OsString>>>()
        });
        let mut entries = listing.with_context(|| format!("cannot read {folder:?}"))?;
        entries.retain(|entry| LEFT_OUT.iter().all(|name| entry != name));
        entries.sort();
        self.entered.push(folder.clone());
        for entry in entries {
            self.add(&folder.join(&entry), &name.join(&entry))?;
        }
        self.entered.pop();
        Ok(())
    }

    fn add(&mut self, path: &Path, name: &Path) -> anyhow::Result<()> {
        let unreadable = || format!("cannot read {name:?}");
        if let Some(target) = self.link_within(path, name) {
            let mut link = header(EntryType::Symlink, true, 0);
            return Ok(self.archive.append_link(&mut link, name, target)?);
        }
        let found = fs::metadata(path).with_context(unreadable)?;
        if found.is_file() {
            let mut file = header(EntryType::Regular, found.mode() & 0o100 != 0, found.len());
            let mut bytes = io::Read::take(File::open(path).with_context(unreadable)?, found.len());
            (self.archive.append_data(&mut file, name, &mut bytes)).with_context(unreadable)?;
            ensure!(bytes.limit() == 0, "{name:?} changed while it was read");
        } else if found.is_dir() && !LEFT_OUT_BY.iter().any(|mark| path.join(mark).exists()) {
            let mut folder = header(EntryType::Directory, true, 0);
            self.archive.append_data(&mut folder, name, io::empty())?;
            self.add_entries(path, name)?;
        }
        Ok(())
    }

    /// The way to where a link leads, if that is in the bundle. Any other link is followed here.
    fn link_within(&self, path: &Path, name: &Path) -> Option<PathBuf> {
        let (written, top) = (path.read_link().ok()?, self.entered.first()?);
        (top.join(name) == path).then_some(())?;
        // One that leads nowhere yet may lead to what the setup makes.
        let Ok(target) = path.canonicalize() else {
            let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
            return written.components().all(stays).then_some(written);
        };
        let up = name.components().skip(1).map(|_| Component::ParentDir);
        let down = target.strip_prefix(top).ok()?.components();
        Some(
            [Component::CurDir]
                .into_iter()
                .chain(up)
                .chain(down)
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Seek},
        os::unix::fs::symlink,
    };

    use super::*;

    fn packed(folder: &Path) -> Vec<u8> {
        let (mut file, mut bytes) = (pack(folder).unwrap(), Vec::new());
        file.rewind().unwrap();
        file.read_to_end(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn only_code_and_data_count_and_a_link_that_leaves_is_followed() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        let write = |name: &str| {
            fs::create_dir_all(path(name).parent().unwrap()).unwrap();
            fs::write(path(name), name).unwrap();
        };
        ["src/b.py", "src/a/x", "data/big"]
            .into_iter()
            .for_each(write);
        symlink(path("src/b.py"), path("src/a/near")).unwrap();
        std::os::unix::net::UnixListener::bind(path("src/socket")).unwrap();
        symlink("../data", path("src/far")).unwrap();
        let first = packed(&path("src"));
        let mut archive = tar::Archive::new(&first[..]);
        let describe = |entry: tar::Entry<_>| {
            let (sort, target) = (entry.header().entry_type(), entry.link_name().unwrap());
            assert!(target.is_none_or(|target| target == Path::new("./../b.py")));
            format!("{} {sort:?}", entry.path().unwrap().display())
        };
        let entries = archive.entries().unwrap().flatten().map(describe);
        assert_eq!(
            Vec::from_iter(entries).join(", "),
            "a Directory, a/near Symlink, a/x Regular, b.py Regular, far Directory, far/big Regular"
        );

        let noise = ["src/b.py", "src/.git/HEAD", "src/env/pyvenv.cfg"];
        noise
            .into_iter()
            .chain(["src/a/__pycache__/x"])
            .for_each(write);
        assert!(packed(&path("src")) == first);

        symlink(root.path(), path("src/up")).unwrap();
        let error = pack(&path("src")).unwrap_err().to_string();
        assert_eq!(error, "\"up\" is a link to a folder that it is in");
    }
}
