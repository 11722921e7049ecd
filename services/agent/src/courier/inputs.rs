//! Finds an attempt's account, and fills its folder, before it starts.

use std::{
    fs::{self, DirBuilder},
    io::ErrorKind,
    os::unix::fs::{DirBuilderExt, PermissionsExt, lchown},
    path::{Path, PathBuf},
    sync::Arc,
};

use plimsoll_protocol::check_file_name;
use plimsoll_wire::{Assignment, AttemptId, ContentId, Launch, SourceId};

use super::{
    Site, blocking,
    bundles::links::{self, Linked},
    cache::{Hold, Key},
    checkpoint,
    download::{Chunk, Failure, Source},
};
use crate::{
    accounts::Account,
    folder::PASSABLE,
    logic::{End, Exit},
    user::User,
    warden::Places,
};

/// A file of up to this size comes with the answer that says what it is, so the cache saves
/// something only once the name alone says that.
const SMALL: u64 = 64 << 10;

/// What an attempt has got for its start.
#[derive(Default)]
pub(super) struct Brought {
    pub user: Account,
    /// Its own copies of files, which may serve another attempt afterwards.
    pub copies: Vec<(PathBuf, ContentId)>,
    /// To the entries of its bundle.
    pub links: Vec<PathBuf>,
    _bundle: Option<Hold>,
}

struct Inputs<'a> {
    site: &'a Site,
    attempt: AttemptId,
    /// What is being fetched, for a message.
    current: String,
    /// The sizes of the files so far, the one under way included.
    bytes: u64,
    brought: Brought,
}

/// The folder stays the agent's until it is complete, so no job can put a link in the way.
///
/// Every folder is made before `stop` is heeded. So a copy that is abandoned makes none again after
/// the attempt's have been removed.
pub(super) async fn fetch(
    site: &Site,
    places: &Places,
    assignment: &Arc<Assignment>,
    stop: impl Future,
) -> Result<Brought, Box<Exit>> {
    let bundle = (assignment.launch.unpacked).map(|id| site.cache.hold(Key::Bundle(id), None));
    let mut stop = std::pin::pin!(stop);
    let user = tokio::select! {
        user = site.account(assignment) => user.map_err(|why| Exit::of(why.end("an account")))?,
        _ = &mut stop => return Err(Exit::of(End::Stopped).into()),
    };
    if !assignment.launch.fills_folder() {
        return Ok(Brought {
            user,
            ..Brought::default()
        });
    }
    let (folder, job) = (places.work(assignment.attempt), assignment.clone());
    let made = blocking(move || Ok((make_folder(&folder, &job.launch, bundle.as_ref())?, bundle)));
    let (made, bundle) = (made.await).map_err(|why: Failure| Exit::of(why.end("the folder")))?;
    let mut inputs = Inputs {
        site,
        attempt: assignment.attempt,
        current: String::new(),
        bytes: 0,
        brought: Brought {
            user,
            copies: Vec::new(),
            links: made.links,
            _bundle: bundle,
        },
    };
    let filled = tokio::select! {
        filled = inputs.bring_all(places, &assignment.launch, made.folders) => filled,
        _ = stop => return Err(Exit::of(End::Stopped).into()),
    };
    let Err(failure) = filled else {
        return Ok(inputs.brought);
    };
    let mut exit = Exit::of(failure.end(&inputs.current));
    exit.used.disk = inputs.bytes;
    Err(exit.into())
}

/// Without those whose place a stored checkpoint takes.
fn wanted_inputs(launch: &Launch) -> impl Iterator<Item = (&String, &String)> {
    let restored = launch.restore.as_ref().and(launch.checkpoint.as_ref());
    launch.inputs.iter().filter(move |(name, _)| {
        let (name, restored) = (Path::new(name), restored.map(Path::new));
        !restored.is_some_and(|state| name.starts_with(state) || state.starts_with(name))
    })
}

/// With the links to its bundle, and the folders that its inputs and its checkpoint go in.
fn make_folder(folder: &Path, launch: &Launch, bundle: Option<&Hold>) -> Result<Linked, Failure> {
    if let Some(above) = folder.parent() {
        fs::create_dir_all(above)?;
        if launch.warm.is_some() {
            // A worker comes to this folder by its path, whatever the agent's umask.
            fs::set_permissions(above, fs::Permissions::from_mode(PASSABLE))?;
        }
    }
    DirBuilder::new().mode(0o700).create(folder)?;
    let own = launch.inputs.keys().chain(&launch.outputs);
    let own = Vec::from_iter(own.chain(&launch.checkpoint).map(Into::into));
    let mut made = match bundle {
        // It has just been cleaned away. The job is tried again, as after a full disk.
        Some(bundle) if !bundle.is_there() => Err(ErrorKind::StorageFull.into()),
        Some(bundle) => links::make(&bundle.path(), folder, &own),
        None => Ok(Linked::default()),
    }?;
    let restored = launch
        .checkpoint
        .iter()
        .filter(|_| launch.restore.is_some());
    for name in wanted_inputs(launch).map(|(name, _)| name).chain(restored) {
        check_file_name(name).map_err(Failure::because)?;
        let path = folder.join(name);
        let within = path
            .ancestors()
            .skip(1)
            .take_while(|above| *above != folder);
        made.folders.extend(within.map(Path::to_owned));
    }
    made.folders.iter().try_for_each(fs::create_dir_all)?;
    made.folders.insert(0, folder.into());
    Ok(made)
}

impl Inputs<'_> {
    /// Then gives them to the job's user, and the folders that were `made`, the first of those last.
    async fn bring_all(
        &mut self,
        places: &Places,
        launch: &Launch,
        mut made: Vec<PathBuf>,
    ) -> Result<(), Failure> {
        for (name, source) in wanted_inputs(launch) {
            self.current = format!("the input {name:?}");
            let path = places.work(self.attempt).join(name);
            self.bring(source, path.clone(), 0o644).await?;
            made.push(path);
        }
        if let Some(source) = &launch.stdin_file {
            self.current = "stdin".into();
            made.push(places.stdin(self.attempt));
            self.bring(source, places.stdin(self.attempt), 0o600)
                .await?;
        }
        if let Some((name, object)) = launch.checkpoint.as_ref().zip(launch.restore.as_ref()) {
            self.current = format!("the checkpoint {name:?}");
            let source = Source {
                line: &self.site.line,
                attempt: self.attempt,
                name: object,
            };
            let paths = (
                places.staging(self.attempt),
                places.work(self.attempt).join(name),
            );
            checkpoint::restore(source, paths, self.brought.user.clone(), &mut self.bytes).await?;
        }
        if let Some(&User { uid, gid, .. }) = self.brought.user.as_deref() {
            self.current = "the folder".into();
            let give = move |path| lchown(path, Some(uid), Some(gid));
            blocking(move || made.into_iter().rev().try_for_each(give)).await?;
        }
        Ok(())
    }

    /// Gives the attempt a file of its own, from the cache if that is worth it.
    async fn bring(&mut self, name: &str, path: PathBuf, mode: u32) -> Result<(), Failure> {
        let (cache, known_as) = (&self.site.cache, Some(SourceId::of_file(name)));
        let source = Source {
            line: &self.site.line,
            attempt: self.attempt,
            name,
        };
        let mode_if = |is_executable| if is_executable { mode | 0o111 } else { mode };
        let known = cache.recall(name);
        if let Some((id, is_executable)) = known
            && let hold = cache.hold(Key::File(id), known_as)
            && let Some(bytes) = self.copy(hold, &path, mode_if(is_executable)).await?
        {
            self.bytes += bytes;
            return Ok(());
        }
        let head = source.head(SMALL).await?;
        cache.note(name, &head.file);
        let size = head.file.size;
        let mode = mode_if(known.map_or(head.file.executable, |(_, is)| is));
        self.bytes += size;
        let is_worth_it = (size > SMALL || known.is_some()) && cache.admits(size);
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
        let user = self.brought.user.as_ref().map(|user| user.uid);
        let copied = blocking(move || hold.copy_to(&path, mode, user)).await?;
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
