//! Reading one object from the depot.

use std::{
    fs::{File, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use plimsoll_bus::Digest;
use plimsoll_wire::{
    AttemptId, ContentId,
    depot::{FileFacts, Receipt, Transfer},
};

use super::{
    blocking,
    line::{Line, Refusal},
};
use crate::logic::End;

const DAMAGED: &str = "it does not match its checksum: was it replaced or removed meanwhile?";

pub(super) enum Failure {
    Refused(Refusal),
    Disk(io::Error),
    /// The node has no account for the job, and why.
    Account(String),
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::Disk(cause)
    }
}

impl Failure {
    pub(super) fn because(why: impl Into<String>) -> Self {
        Self::Refused(Refusal::Because(why.into()))
    }

    /// How an attempt ends that could not get `what`.
    pub(super) fn end(self, what: &str) -> End {
        match self {
            Self::Refused(Refusal::Over) => End::Stopped,
            Self::Refused(Refusal::Because(why)) => {
                End::InputFailed(format!("cannot get {what}: {why}"))
            }
            Self::Account(why) => End::CannotStart(why),
            Self::Disk(cause) if cause.kind() == ErrorKind::StorageFull => End::DiskFull,
            Self::Disk(cause) => End::CannotStart(format!("cannot write {what}: {cause}")),
        }
    }
}

/// An object, as one of an attempt's job names it.
pub(super) struct Source<'a> {
    pub line: &'a Line,
    pub attempt: AttemptId,
    pub name: &'a str,
}

pub(super) struct Chunk {
    pub file: FileFacts,
    bytes: Bytes,
    after: u64,
}

/// Makes a file that did not exist, with this mode whatever the agent's umask.
pub(super) fn create(path: &Path, mode: u32) -> io::Result<File> {
    let mut options = File::options();
    let file = options.write(true).create_new(true).mode(mode).open(path)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    Ok(file)
}

impl Source<'_> {
    /// Its facts, and if it has no more than `up_to` bytes its first chunk.
    pub(super) async fn head(&self, up_to: u64) -> Result<Chunk, Failure> {
        let _turn = self.line.turn().await;
        self.ask(0, Some(up_to)).await
    }

    /// What its bytes must come to, if anything says so.
    pub(super) fn content(&self, facts: &FileFacts) -> Option<ContentId> {
        let stored = || ContentId::of_checksum(facts.digest.as_deref()?);
        ContentId::named_by(self.name).or_else(stored)
    }

    async fn ask(&self, after: u64, up_to: Option<u64>) -> Result<Chunk, Failure> {
        let source = self.name.to_owned();
        let transfer = Transfer::Input {
            source,
            after,
            up_to,
        };
        match self.line.ask(self.attempt, transfer, Vec::new()).await {
            Ok((Receipt::Chunk { file, after }, bytes)) => Ok(Chunk { file, bytes, after }),
            Ok(_) => Err(Failure::because("the store of files is gone")),
            Err(refusal) => Err(Failure::Refused(refusal)),
        }
    }

    /// Writes to a new file the object of which `head` is the answer to [`Self::head`].
    pub(super) async fn save(&self, head: Chunk, path: PathBuf, mode: u32) -> Result<(), Failure> {
        let target = Arc::new(blocking(move || create(&path, mode)).await?);
        let facts = head.file.clone();
        let first = Some(head).filter(|head| !head.bytes.is_empty() || facts.size == 0);
        let mut digest = self.write(first, &facts, &target).await?;
        if digest.is_none() && ContentId::named_by(self.name).is_some() {
            // Two clients may have uploaded it at once, and the second taken the first one's place.
            digest = self.write(None, &facts, &target).await?;
        }
        let checksum = digest.ok_or_else(|| Failure::because(DAMAGED))?.text();
        match ContentId::named_by(self.name) {
            Some(named) if ContentId::of_checksum(&checksum) != Some(named) => Err(
                Failure::because("its name says that it has another SHA-256 than it has"),
            ),
            _ => Ok(()),
        }
    }

    /// `None` if what came is not what `facts` describe.
    async fn write(
        &self,
        mut first: Option<Chunk>,
        facts: &FileFacts,
        target: &Arc<File>,
    ) -> Result<Option<Digest>, Failure> {
        let (mut digest, mut offset, mut after) = (Digest::default(), 0, 0);
        loop {
            let _turn = self.line.turn().await;
            let chunk = match first.take() {
                Some(chunk) => chunk,
                None => self.ask(after, None).await?,
            };
            let (length, target) = (chunk.bytes.len() as u64, target.clone());
            if offset + length > facts.size || length == 0 && offset < facts.size {
                return Ok(None);
            }
            digest.update(&chunk.bytes);
            blocking(move || target.write_all_at(&chunk.bytes, offset)).await?;
            (offset, after) = (offset + length, chunk.after);
            if offset == facts.size {
                return Ok(Some(digest).filter(|sum| sum.matches(facts.digest.as_deref())));
            }
        }
    }
}
