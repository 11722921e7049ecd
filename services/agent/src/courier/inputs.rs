//! Fills an attempt's folder before it starts.

use std::{
    fs::{self, DirBuilder},
    io::ErrorKind,
    os::unix::fs::{DirBuilderExt, PermissionsExt, lchown},
    path::{Path, PathBuf},
};

use plimsoll_protocol::check_file_name;
use plimsoll_wire::{Assignment, AttemptId, ContentId, SourceId};

use super::{
    Site, blocking,
    bundles::links,
    cache::{Hold, Key},
    download::{Chunk, Failure, Source},
};
use crate::{
    folder::PASSABLE,
    logic::{End, Exit},
    user::User,
    warden::Places,
};

/// A file of up to this size comes with the answer that says what it is, so a cache would save nothing.
const SMALL: u64 = 64 << 10;

/// What an attempt has got from the cache.
#[derive(Default)]
pub(super) struct Brought {
    /// Its own copies of files, which may serve another attempt afterwards.
    pub copies: Vec<(PathBuf, ContentId)>,
    /// To the entries of its bundle.
    pub links: Vec<PathBuf>,
    _bundle: Option<Hold>,
}

struct Inputs<'a> {
    site: &'a Site,
    attempt: AttemptId,
    /// The sizes of the files so far, the one under way included.
    bytes: u64,
    brought: Brought,
}

/// The folder stays the agent's until it is complete, so no job can put a link in the way.
pub(super) async fn fetch(
    site: &Site,
    places: &Places,
    assignment: &Assignment,
) -> Result<Brought, Box<Exit>> {
    let (attempt, launch) = (assignment.attempt, &assignment.launch);
    let folder = places.work(attempt);
    let mut inputs = Inputs {
        site,
        attempt,
        bytes: 0,
        brought: Brought::default(),
    };
    let mut current = "the folder".to_owned();
    let mut made = vec![folder.clone()];
    let filled = async {
        let bundle = (launch.unpacked).map(|id| site.cache.hold(Key::Bundle(id), None));
        let (path, is_warm) = (folder.clone(), launch.warm.is_some());
        let own = Vec::from_iter(launch.inputs.keys().chain(&launch.outputs).map(Into::into));
        let linked = blocking(move || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            // A worker comes to this folder by its path, whatever the agent's umask.
            let passable = |above| fs::set_permissions(above, fs::Permissions::from_mode(PASSABLE));
            path.parent().filter(|_| is_warm).map_or(Ok(()), passable)?;
            DirBuilder::new().mode(0o700).create(&path)?;
            let linked = match &bundle {
                // It has just been cleaned away. The job is tried again, as after a full disk.
                Some(bundle) if !bundle.is_there() => return Err(ErrorKind::StorageFull.into()),
                Some(bundle) => links::make(&bundle.path(), &path, &own)?,
                None => Default::default(),
            };
            std::io::Result::Ok((linked, bundle))
        });
        let (linked, bundle) = linked.await?;
        (inputs.brought.links, inputs.brought._bundle) = (linked.links, bundle);
        made.extend(linked.folders);
        for (name, source) in &launch.inputs {
            current = format!("the input {name:?}");
            check_file_name(name).map_err(Failure::because)?;
            let path = folder.join(name);
            inputs.bring(source, path.clone(), 0o644).await?;
            let within = path.ancestors().take_while(|above| *above != folder);
            made.extend(within.map(Path::to_owned));
        }
        if let Some(source) = &launch.stdin_file {
            current = "stdin".into();
            let path = places.stdin(attempt);
            inputs.bring(source, path.clone(), 0o600).await?;
            made.push(path);
        }
        if let Some(&User { uid, gid, .. }) = site.user.as_ref() {
            let give = move |path| lchown(path, Some(uid), Some(gid));
            blocking(move || made.into_iter().rev().try_for_each(give)).await?;
        }
        Ok::<_, Failure>(())
    };
    let end: End = match filled.await {
        Ok(()) => return Ok(inputs.brought),
        Err(failure) => failure.end(&current),
    };
    let mut exit = Exit::of(end);
    exit.used.disk = inputs.bytes;
    Err(exit.into())
}

impl Inputs<'_> {
    /// Gives the attempt a file of its own, from the cache if that is worth it.
    async fn bring(&mut self, name: &str, path: PathBuf, mut mode: u32) -> Result<(), Failure> {
        let (cache, known_as) = (&self.site.cache, Some(SourceId::of_file(name)));
        let source = Source {
            line: &self.site.line,
            attempt: self.attempt,
            name,
        };
        let named = ContentId::named_by(name);
        if let Some(id) = named
            && let Some(bytes) = self
                .copy(cache.hold(Key::File(id), known_as), &path, mode)
                .await?
        {
            self.bytes += bytes;
            return Ok(());
        }
        let head = source.head(SMALL).await?;
        let size = head.file.size;
        self.bytes += size;
        // An object that is named by its content is nothing but that.
        if head.file.executable && named.is_none() {
            mode |= 0o111;
        }
        let is_worth_it = (size > SMALL || named.is_some()) && cache.admits(size);
        let Some(id) = source.content(&head.file).filter(|_| is_worth_it) else {
            return source.save(head, path, mode).await;
        };
        let hold = cache.hold(Key::File(id), known_as);
        fill(&hold, &source, head).await?;
        match self.copy(hold, &path, mode).await? {
            Some(_) => Ok(()),
            None => source.save(source.head(SMALL).await?, path, mode).await,
        }
    }

    /// Returns the file's size, unless the cache lacks it.
    async fn copy(&mut self, hold: Hold, to: &Path, mode: u32) -> Result<Option<u64>, Failure> {
        let (Key::File(id) | Key::Bundle(id), path) = (hold.key(), to.to_owned());
        let copied = blocking(move || hold.copy_to(&path, mode)).await?;
        (self.brought.copies).extend(copied.map(|_| (to.to_owned(), id)));
        Ok(copied)
    }
}

/// Has a file put in the cache, by this attempt or by one that is ahead of it.
async fn fill(hold: &Hold, source: &Source<'_>, head: Chunk) -> Result<(), Failure> {
    let turn = hold.turn().await;
    if turn.is_there().await {
        return Ok(());
    }
    let draft = turn.draft(head.file.size).await?;
    source.save(head, draft.path().into(), 0o400).await?;
    Ok(blocking(move || turn.keep_file(draft)).await?)
}
