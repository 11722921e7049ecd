//! Stores the files that an attempt was to leave.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::Arc,
};

use plimsoll_bus::{Digest, PIECE_BYTES};
use plimsoll_protocol::{OUTPUT_ARCHIVE, Output, Size, api::STDOUT_FILE};
use plimsoll_wire::{
    Assignment, AttemptId,
    depot::{FileFacts, KeptFile, Receipt, Transfer},
};

use super::{
    blocking,
    folder::Folder,
    line::{Line, Refusal},
    pack::Packer,
    wanted::{explain, find},
};
use crate::logic::{End, Exit};

/// A job that failed keeps the outputs that it wrote. The missing ones are no further error.
///
/// Returns the paths of the files that were kept, and of the links by which they were found.
pub(super) async fn keep(
    line: &Line,
    folder: &Folder,
    assignment: &Assignment,
    bundle_links: &[PathBuf],
    exit: &mut Exit,
) -> Vec<PathBuf> {
    let (at, wanted) = (folder.clone(), assignment.launch.outputs.clone());
    let links = bundle_links.to_vec();
    let found = blocking(move || find(&at, &wanted, &links)).await;
    let (mut fault, mut kept) = (found.fault, Vec::new());
    let (folders, files): (Vec<_>, Vec<_>) = found.listed.into_iter().partition(|it| it.is_folder);
    exit.empty_folders = folders.into_iter().map(|folder| folder.name).collect();
    let archive = Some((OUTPUT_ARCHIVE.into(), found.packed)).filter(|(_, all)| !all.is_empty());
    let files = files
        .into_iter()
        .map(|file| (file.name.clone(), vec![file]));
    for (name, items) in Vec::from_iter(files.chain(archive)) {
        let paths = Vec::from_iter(
            items
                .iter()
                .flat_map(|it| [it.real.clone(), (&it.name).into()]),
        );
        let (at, is_archive) = (folder.clone(), name == OUTPUT_ARCHIVE);
        let open = move || match is_archive {
            true => Contents::packed(Packer::of_outputs(at.clone(), &items)?),
            false => Contents::of(at.descend(&items[0].real)?.0),
        };
        match upload(line, assignment.attempt, open, exit.outputs.len()).await {
            Ok(Ok(bytes)) => exit.outputs.push(KeptFile { name, bytes }),
            Ok(Err(Refusal::Over)) => {
                exit.end = End::Stopped;
                return kept;
            }
            // Stop here: a further file would be stored on top of this one's chunks.
            Ok(Err(Refusal::Because(why))) => {
                fault = Some(explain(&name, &io::Error::other(why)));
                break;
            }
            Err(cause) => {
                fault = Some(explain(&name, &cause));
                break;
            }
        }
        kept.extend(paths.into_iter().map(|path| folder.path.join(path)));
    }
    if exit.exit_code != Some(0) {
        exit.output_fault = fault;
    } else if let Some(fault) = fault.or(found.missing) {
        exit.end = End::OutputFailed(fault);
    }
    kept
}

/// Stores the stdout of a call, which is too long for its reply, from its spool file.
pub(super) async fn keep_stdout(line: &Line, id: AttemptId, spool: PathBuf, exit: &mut Exit) {
    let whole = exit.stdout.bytes;
    exit.stdout = Output::new(Vec::new(), whole);
    let open = move || match Contents::of(File::open(&spool)?)? {
        contents if contents.size == whole => Ok(contents),
        _ => Err(io::Error::other(
            "it is past the distributor's --max-log-size, or the node's disk is full",
        )),
    };
    let why = match upload(line, id, open, exit.outputs.len()).await {
        Ok(Ok(bytes)) => {
            let name = STDOUT_FILE.into();
            return exit.outputs.push(KeptFile { name, bytes });
        }
        Ok(Err(Refusal::Over)) => return exit.end = End::Stopped,
        Ok(Err(Refusal::Because(why))) => why,
        Err(cause) => cause.to_string(),
    };
    let fault = format!("cannot keep its stdout of {}: {why}", Size(whole));
    if exit.exit_code == Some(0) {
        exit.end = End::OutputFailed(fault);
    } else {
        exit.output_fault.get_or_insert(fault);
    }
}

/// What is to be stored as one object.
pub(super) struct Contents {
    pub size: u64,
    pub executable: bool,
    pub bytes: Box<dyn Read + Send>,
}

impl Contents {
    pub(super) fn packed(packer: Packer) -> io::Result<Self> {
        Ok(Self {
            size: packer.size()?,
            executable: false,
            bytes: Box::new(packer),
        })
    }

    fn of(file: File) -> io::Result<Self> {
        let found = file.metadata()?;
        Ok(Self {
            size: found.len(),
            executable: found.mode() & 0o100 != 0,
            bytes: Box::new(file),
        })
    }
}

/// Returns the size. It opens the contents anew whenever the depot has lost their start.
pub(super) async fn upload(
    line: &Line,
    attempt: AttemptId,
    open: impl Fn() -> io::Result<Contents> + Send + Sync + 'static,
    index: usize,
) -> io::Result<Result<u64, Refusal>> {
    let open = Arc::new(open);
    let open = || {
        let open = open.clone();
        blocking(move || open())
    };
    let mut source = open().await?;
    let (mut digest, mut offset, mut after) = (Digest::default(), 0, 0);
    loop {
        let _turn = line.turn().await;
        let (size, end) = (source.size, source.size.min(offset + PIECE_BYTES as u64));
        let read = move || {
            let mut chunk = vec![0; (end - offset) as usize];
            source
                .bytes
                .read_exact(&mut chunk)
                .map(|()| (source, chunk))
        };
        let chunk;
        (source, chunk) = blocking(read).await?;
        digest.update(&chunk);
        let file = FileFacts {
            size,
            executable: source.executable,
            digest: (end == size).then(|| digest.text()),
        };
        let transfer = Transfer::Output {
            index,
            file,
            offset,
            after,
        };
        match line.ask(attempt, transfer, chunk).await {
            Ok((Receipt::Stored { .. }, _)) if end == size => return Ok(Ok(size)),
            Ok((Receipt::Stored { after: next }, _)) => (offset, after) = (end, next),
            Ok(_) if offset > 0 => {
                (source, digest, offset, after) = (open().await?, Digest::default(), 0, 0);
            }
            Ok(_) => return Err(io::Error::other("the store of files is gone")),
            Err(refusal) => return Ok(Err(refusal)),
        }
    }
}
