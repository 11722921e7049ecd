//! Fills an attempt's folder before it starts.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt, lchown},
    path::{Path, PathBuf},
    sync::Arc,
};

use plimsoll_bus::Digest;
use plimsoll_protocol::check_file_name;
use plimsoll_wire::{
    Assignment, AttemptId,
    depot::{Receipt, Transfer},
};

use super::{
    blocking,
    line::{Line, Refusal},
};
use crate::{
    folder::PASSABLE,
    logic::{End, Exit},
    user::User,
    warden::Places,
};

struct Inputs<'a> {
    line: &'a Line,
    attempt: AttemptId,
    /// The sizes of the files so far, the one under way included.
    bytes: u64,
}

enum Failure {
    Refused(Refusal),
    Disk(io::Error),
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::Disk(cause)
    }
}

fn refused(why: &str) -> Failure {
    Failure::Refused(Refusal::Because(why.into()))
}

/// The folder stays the agent's until it is complete, so no job can put a link in the way.
pub(super) async fn fetch(
    line: &Line,
    places: &Places,
    user: Option<&User>,
    assignment: &Assignment,
) -> Result<(), Box<Exit>> {
    let (attempt, launch) = (assignment.attempt, &assignment.launch);
    let folder = places.work(attempt);
    let mut inputs = Inputs {
        line,
        attempt,
        bytes: 0,
    };
    let mut current = "the folder".to_owned();
    let mut made = vec![folder.clone()];
    let filled = async {
        let (path, is_warm) = (folder.clone(), launch.warm.is_some());
        blocking(move || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            // A worker comes to this folder by its path, whatever the agent's umask.
            let passable = |above| fs::set_permissions(above, fs::Permissions::from_mode(PASSABLE));
            path.parent().filter(|_| is_warm).map_or(Ok(()), passable)?;
            DirBuilder::new().mode(0o700).create(&path)
        })
        .await?;
        for (name, source) in &launch.inputs {
            current = format!("the input {name:?}");
            check_file_name(name).map_err(refused)?;
            let path = folder.join(name);
            inputs.download(source, path.clone(), 0o644).await?;
            let within = path.ancestors().take_while(|above| *above != folder);
            made.extend(within.map(Path::to_owned));
        }
        if let Some(source) = &launch.stdin_file {
            current = "stdin".into();
            let path = places.stdin(attempt);
            inputs.download(source, path.clone(), 0o600).await?;
            made.push(path);
        }
        if let Some(&User { uid, gid, .. }) = user {
            let give = move |path| lchown(path, Some(uid), Some(gid));
            blocking(move || made.into_iter().rev().try_for_each(give)).await?;
        }
        Ok(())
    };
    let end = match filled.await {
        Ok(()) => return Ok(()),
        Err(Failure::Refused(Refusal::Over)) => End::Stopped,
        Err(Failure::Refused(Refusal::Because(why))) => {
            End::InputFailed(format!("cannot get {current}: {why}"))
        }
        Err(Failure::Disk(cause)) if cause.kind() == ErrorKind::StorageFull => End::DiskFull,
        Err(Failure::Disk(cause)) => End::CannotStart(format!("cannot write {current}: {cause}")),
    };
    let mut exit = Exit {
        end,
        ..Exit::default()
    };
    exit.used.disk = inputs.bytes;
    Err(exit.into())
}

impl Inputs<'_> {
    async fn download(&mut self, source: &str, path: PathBuf, mode: u32) -> Result<(), Failure> {
        let create = move || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let mut options = File::options();
            options.write(true).create_new(true).mode(mode).open(path)
        };
        let target = Arc::new(blocking(create).await?);
        let (mut digest, mut offset, mut after) = (Digest::default(), 0, 0);
        loop {
            let _turn = self.line.turn().await;
            let source = source.to_owned();
            let answer = self
                .line
                .ask(self.attempt, Transfer::Input { source, after }, Vec::new());
            let answer = answer.await.map_err(Failure::Refused)?;
            let (Receipt::Chunk { file, after: next }, chunk) = answer else {
                return Err(refused("the store of files is gone"));
            };
            if after == 0 {
                self.bytes += file.size;
            }
            let (length, target) = (chunk.len() as u64, target.clone());
            let is_last = length == 0 || offset + length >= file.size;
            digest.update(&chunk);
            if is_last && !(offset + length == file.size && digest.matches(file.digest.as_deref()))
            {
                let why = "it does not match its checksum: was it replaced or removed meanwhile?";
                return Err(refused(why));
            }
            blocking(move || {
                if is_last && file.executable {
                    target.set_permissions(fs::Permissions::from_mode(mode | 0o111))?;
                }
                target.write_all_at(&chunk, offset)
            })
            .await?;
            if is_last {
                return Ok(());
            }
            (offset, after) = (offset + length, next);
        }
    }
}
