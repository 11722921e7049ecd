//! An attempt's checkpoint: stored as one tar archive when it ends, and unpacked for the next.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use plimsoll_wire::{AttemptId, depot::CHECKPOINT};

use super::{
    blocking,
    bundles::{
        archive::{self, Times},
        rights,
    },
    download::{Failure, Source},
    folder::Folder,
    line::{Line, Refusal},
    outputs::{Contents, upload},
    pack::{Packer, TOP},
};
use crate::accounts::Account;

/// `None` if the job has ended. The error is for its owner.
pub(super) async fn keep(
    line: &Line,
    attempt: AttemptId,
    folder: &Folder,
    name: &str,
) -> Option<Result<(), String>> {
    let (folder, path) = (folder.clone(), name.to_owned());
    let open = move || Contents::packed(Packer::new(folder.clone(), &path)?);
    let why = match upload(line, attempt, open, CHECKPOINT).await {
        Ok(Ok(_)) => return Some(Ok(())),
        Ok(Err(Refusal::Over)) => return None,
        Ok(Err(Refusal::Because(why))) => why,
        Err(cause) if cause.kind() == ErrorKind::NotFound => "the job did not write it".into(),
        Err(cause) => cause.to_string(),
    };
    Some(Err(format!("the checkpoint {name:?} was not kept: {why}")))
}

/// How many files it has. It may block.
pub(super) fn count_files(folder: &Folder, name: &str) -> usize {
    Packer::new(folder.clone(), name).map_or(0, |packer| packer.files())
}

/// Puts a stored checkpoint at `to`, whose folder exists and is still the agent's. It is unpacked in
/// `staging`, which is removed with the attempt's folder if anything fails.
pub(super) async fn restore(
    source: Source<'_>,
    (staging, to): (PathBuf, PathBuf),
    user: Account,
    bytes: &mut u64,
) -> Result<(), Failure> {
    let (head, packed) = (source.head(0).await?, staging.with_extension("tar"));
    *bytes += head.file.size;
    source.save(head, packed.clone(), 0o400).await?;
    blocking(move || {
        DirBuilder::new().mode(0o700).create(&staging)?;
        // It has no hard links, so it is no larger than its archive, apart from rounding.
        archive::unpack(File::open(&packed)?, &staging, u64::MAX, Times::AsPacked)?;
        fs::remove_file(packed)?;
        if fs::symlink_metadata(staging.join(TOP)).is_err() {
            return Err(Failure::because("the stored object is no checkpoint"));
        }
        user.map_or(Ok(()), |user| rights::hand_over(&staging, &user))?;
        Ok(move_in(&staging, &to)?)
    })
    .await
}

fn move_in(staging: &Path, to: &Path) -> io::Result<()> {
    // A bundle's folder of that name has left an empty one.
    let _ = fs::remove_dir(to);
    fs::rename(staging.join(TOP), to)?;
    fs::remove_dir(staging)
}
