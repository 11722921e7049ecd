//! Writing a job's outputs on this machine. Only plain files and folders are ever made.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufReader, Seek, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use plimsoll_client::{Client, Download};
use plimsoll_protocol::{OUTPUT_ARCHIVE, OutputFile, check_file_name};
use tempfile::NamedTempFile;

/// Where one job's outputs go.
pub(super) struct Destination<'a> {
    pub client: &'a Client,
    pub folder: &'a Path,
    /// Whether a file must be on the disk by the time it is saved.
    pub sync: bool,
}

/// The name comes from a node, so it is checked again here.
pub(super) fn place(folder: &Path, name: &str) -> anyhow::Result<PathBuf> {
    check_file_name(name).map_err(|why| anyhow!("the output {name:?} {why}"))?;
    Ok(folder.strip_prefix(".").unwrap_or(folder).join(name))
}

pub(super) fn empty_folder(folder: &Path, name: &str) -> anyhow::Result<()> {
    let made = fs::create_dir_all(place(folder, name)?);
    made.with_context(|| format!("cannot make the folder {name:?}"))
}

/// A file beside `path`, which takes its place once it is whole.
fn draft(path: &Path, is_executable: bool) -> io::Result<NamedTempFile> {
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    fs::create_dir_all(&folder)?;
    let mode = if is_executable { 0o777 } else { 0o666 };
    let mut options = tempfile::Builder::new();
    let options = options.permissions(Permissions::from_mode(mode));
    options.prefix(".plimsoll-").tempfile_in(folder)
}

async fn receive(mut download: Download, to: &mut impl Write) -> anyhow::Result<()> {
    while let Some(chunk) = download.next().await? {
        to.write_all(&chunk)?;
    }
    Ok(())
}

impl Destination<'_> {
    /// Saves a file, or all that is in the job's archive, as far as `admit` accepts each name and path.
    /// Returns each file's path and size.
    pub(super) async fn save(
        &self,
        file: &OutputFile,
        mut admit: impl FnMut(&str, &Path) -> anyhow::Result<bool>,
    ) -> anyhow::Result<Vec<(PathBuf, u64)>> {
        let path = place(self.folder, &file.name)?;
        let is_archive = file.name == OUTPUT_ARCHIVE;
        if !is_archive && !admit(&file.name, &path)? {
            return Ok(Vec::new());
        }
        let saving = async {
            let download = self.client.download(&file.object).await?;
            let mut draft = draft(&path, download.is_executable())?;
            if is_archive {
                let mut archive = draft.into_file();
                receive(download, &mut archive).await?;
                return self.unpack(archive, admit).await;
            }
            receive(download, &mut draft).await?;
            self.keep(draft, &path).await?;
            Ok(vec![(path, file.bytes.0)])
        };
        let saved = saving.await;
        saved.with_context(|| format!("cannot fetch {:?}", file.name))
    }

    async fn keep(&self, draft: NamedTempFile, path: &Path) -> io::Result<()> {
        let whole = draft.persist(path)?;
        match self.sync {
            true => tokio::fs::File::from_std(whole).sync_all().await,
            false => Ok(()),
        }
    }

    async fn unpack(
        &self,
        mut archive: File,
        mut admit: impl FnMut(&str, &Path) -> anyhow::Result<bool>,
    ) -> anyhow::Result<Vec<(PathBuf, u64)>> {
        archive.rewind()?;
        let mut saved = Vec::new();
        for entry in tar::Archive::new(BufReader::new(archive)).entries()? {
            let mut entry = entry?;
            let name = String::from_utf8(entry.path_bytes().into())?;
            let (path, sort) = (place(self.folder, &name)?, entry.header().entry_type());
            ensure!(sort.is_file() || sort.is_dir(), "{name:?} is no plain file");
            if sort.is_dir() {
                if !path.is_dir() && admit(&name, &path)? {
                    empty_folder(self.folder, &name)?;
                }
            } else if admit(&name, &path)? {
                let writing = async {
                    let mut draft = draft(&path, entry.header().mode()? & 0o100 != 0)?;
                    let bytes = io::copy(&mut entry, &mut draft)?;
                    self.keep(draft, &path).await.map(|()| bytes)
                };
                let bytes = writing.await.with_context(|| format!("{name:?}"))?;
                saved.push((path, bytes));
            }
            // Other downloads go on meanwhile.
            tokio::task::yield_now().await;
        }
        Ok(saved)
    }
}
