//! Brings one input into a job's folder: a file, an archive, or outputs of other jobs.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use futures_util::{StreamExt, TryStreamExt, stream};
use plimsoll_protocol::{
    JobId, OUTPUT_ARCHIVE, archive_named_by, batch_named_by, check_file_name, output_named_by,
};
use plimsoll_wire::{
    AttemptId, ContentId, SourceId,
    depot::{MALFORMED, Receipt, Transfer},
    paths::{FOLDER_MARK, Selector, join},
};
use tokio::sync::RwLock;

use super::{
    Site, blocking,
    bundles::archive::{self, Times},
    cache::{Hold, Key},
    download::{Chunk, Failure, Source},
    line::Refusal,
};

/// A file of up to this size comes with the answer that says what it is, so the cache saves
/// something only once the name alone says that.
const SMALL: u64 = 64 << 10;
/// Jobs of a batch that are asked about at once. The line has no more pieces on their way.
const AT_ONCE: usize = 4;

/// What has been put in the folder.
#[derive(Default)]
pub(super) struct Placed {
    pub files: Vec<PathBuf>,
    pub folders: Vec<PathBuf>,
    /// The copies of cached files among them, which may serve another attempt afterwards.
    pub copies: Vec<(PathBuf, ContentId)>,
}

pub(super) struct Gatherer<'a> {
    site: &'a Site,
    attempt: AttemptId,
    user: Option<u32>,
    folder: Arc<Target>,
    staging: PathBuf,
    archives: AtomicU64,
    /// The sizes of the files so far, those under way included.
    bytes: AtomicU64,
    /// Shared by all work that makes folders, which must be over before the attempt's are removed.
    making: Arc<RwLock<()>>,
}

/// The job's folder, while it is still the agent's.
struct Target {
    path: PathBuf,
    /// To the entries of its bundle. An input takes such a link's place.
    links: HashSet<PathBuf>,
    /// Its stored checkpoint, which takes an input's place.
    restored: Option<PathBuf>,
    placed: Mutex<Placed>,
}

/// One of a job's outputs, or an entry of an archive.
enum Piece {
    /// With its source.
    Stored(String),
    Unpacked(PathBuf),
    Folder,
}

impl Target {
    fn placed(&self) -> MutexGuard<'_, Placed> {
        self.placed.lock().expect("no holder panics")
    }

    /// Makes a folder, or the folders that a file goes in. Returns the file's path, if it is wanted.
    fn prepare(&self, name: &str, is_folder: bool) -> Result<Option<PathBuf>, Failure> {
        check_file_name(name).map_err(|why| Failure::because(format!("{name:?} {why}")))?;
        let name = Path::new(name);
        if (self.restored.iter()).any(|state| name.starts_with(state) || state.starts_with(name)) {
            return Ok(None);
        }
        let mut path = self.path.clone();
        for part in name
            .iter()
            .take(name.iter().count() - usize::from(!is_folder))
        {
            path.push(part);
            match fs::create_dir(&path) {
                Ok(()) => self.placed().folders.push(path.clone()),
                // A link would lead into the cache.
                Err(_) if fs::symlink_metadata(&path).is_ok_and(|found| found.is_dir()) => {}
                Err(cause) => return Err(blame(name, cause.into())),
            }
        }
        if is_folder || name.ends_with(FOLDER_MARK) {
            return Ok(None);
        }
        let path = self.path.join(name);
        if self.links.contains(&path) && path.is_symlink() {
            fs::remove_file(&path)?;
        }
        self.placed().files.push(path.clone());
        Ok(Some(path))
    }
}

fn blame(name: &Path, failure: Failure) -> Failure {
    match failure {
        Failure::Disk(cause) if cause.kind() == ErrorKind::AlreadyExists => Failure::because(
            format!("another input or the bundle is in the way of {name:?}: give it another name"),
        ),
        other => other,
    }
}

/// The files and the empty folders in an unpacked archive.
fn pieces_in(top: &Path) -> Result<Vec<(String, Piece)>, Failure> {
    let (mut pieces, mut waiting) = (Vec::new(), vec![String::new()]);
    while let Some(folder) = waiting.pop() {
        let entries = fs::read_dir(top.join(&folder))?.collect::<io::Result<Vec<_>>>()?;
        for entry in &entries {
            let name = entry.file_name().into_string();
            let name = name.map_err(|name| Failure::because(format!("{name:?} is not UTF-8")))?;
            match (join(&folder, &name), entry.file_type()?) {
                (name, sort) if sort.is_dir() => waiting.push(name),
                (name, sort) if sort.is_file() => {
                    pieces.push((name, Piece::Unpacked(entry.path())))
                }
                (name, _) => return Err(Failure::because(format!("{name:?} is a symbolic link"))),
            }
        }
        if entries.is_empty() && !folder.is_empty() {
            pieces.push((folder, Piece::Folder));
        }
    }
    Ok(pieces)
}

impl<'a> Gatherer<'a> {
    pub(super) fn new(
        site: &'a Site,
        (attempt, user): (AttemptId, Option<u32>),
        (folder, staging): (PathBuf, PathBuf),
        links: &[PathBuf],
        restored: Option<&String>,
    ) -> Self {
        let folder = Target {
            path: folder,
            links: links.iter().cloned().collect(),
            restored: restored.map(PathBuf::from),
            placed: Mutex::default(),
        };
        Self {
            site,
            attempt,
            user,
            folder: Arc::new(folder),
            staging,
            archives: AtomicU64::default(),
            bytes: AtomicU64::default(),
            making: Arc::default(),
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// Waits for work that was abandoned, so that none makes a folder after this.
    pub(super) async fn finish(&self) -> Placed {
        let _alone = self.making.write().await;
        std::mem::take(&mut self.folder.placed())
    }

    async fn make<T: Send + 'static>(&self, work: impl FnOnce(&Target) -> T + Send + 'static) -> T {
        let (making, folder) = (self.making.clone().read_owned().await, self.folder.clone());
        blocking(move || (work(&folder), making).0).await
    }

    pub(super) async fn input(&self, name: &str, source: &str) -> Result<(), Failure> {
        if let Some(batch) = batch_named_by(source) {
            self.batch(name, batch).await
        } else if let Some((id, path)) = output_named_by(source) {
            match self.outputs(name.into(), id.clone(), path).await {
                Ok(0) if !path.is_empty() => {
                    Err(Failure::because(format!("{id} has no output {path:?}")))
                }
                Ok(0) => self.put(name.into(), Piece::Folder).await,
                // The first release's depot lists nothing.
                Err(Failure::Refused(Refusal::Because(why))) if why == MALFORMED => {
                    self.put(name.into(), Piece::Stored(source.into())).await
                }
                brought => brought.map(drop),
            }
        } else if let Some(object) = archive_named_by(source) {
            let (staging, pieces) = self.unpack(object).await?;
            self.put_all(pieces, Some(staging)).await
        } else {
            self.put(name.into(), Piece::Stored(source.into())).await
        }
    }

    async fn ask(&self, transfer: Transfer) -> Result<Receipt, Failure> {
        let _turn = self.site.line.turn().await;
        let asked = self.site.line.ask(self.attempt, transfer, Vec::new()).await;
        Ok(asked.map_err(Failure::Refused)?.0)
    }

    async fn batch(&self, name: &str, batch: &str) -> Result<(), Failure> {
        self.put(name.into(), Piece::Folder).await?;
        let mut next = Some(0);
        while let Some(after) = next {
            let batch = batch.to_owned();
            let page = self.ask(Transfer::Members { batch, after }).await?;
            let Receipt::Members { ids, after } = page else {
                return Err(Failure::because("the batch's log is gone"));
            };
            let one =
                |(first, id): (JobId, JobId)| self.outputs(join(name, first.as_str()), id, "");
            let all = stream::iter(ids).map(one).buffer_unordered(AT_ONCE);
            all.try_for_each(async |_| Ok(())).await?;
            next = after;
        }
        Ok(())
    }

    /// Returns how many files and empty folders `path` stood for.
    async fn outputs(&self, name: String, id: JobId, path: &str) -> Result<usize, Failure> {
        let Receipt::Outputs {
            files,
            empty_folders,
        } = self.ask(Transfer::Outputs { id: id.clone() }).await?
        else {
            return Err(Failure::because("the job events are gone"));
        };
        let source = |name: &str| format!("job:{id}/{name}");
        let (archives, files): (Vec<_>, Vec<_>) =
            (files.into_iter().map(|file| file.name)).partition(|name| name == OUTPUT_ARCHIVE);
        let mut pieces = Vec::from_iter(empty_folders.into_iter().map(|it| (it, Piece::Folder)));
        let mut staging = None;
        if !archives.is_empty() && !files.iter().any(|file| file == path) {
            let (folder, unpacked) = self.unpack(&source(OUTPUT_ARCHIVE)).await?;
            staging = Some(folder);
            pieces.extend(unpacked);
        }
        pieces.extend((files.into_iter()).map(|it| (it.clone(), Piece::Stored(source(&it)))));
        let selector = Selector::among(path, pieces.iter().map(|(name, _)| name.as_str()));
        let chosen = |(from, piece): (String, Piece)| Some((selector.place(&name, &from)?, piece));
        let chosen = Vec::from_iter(pieces.into_iter().filter_map(chosen));
        let count = chosen.len();
        self.put_all(chosen, staging).await.map(|()| count)
    }

    /// Returns a new folder beside the job's, and what is in it.
    async fn unpack(&self, source: &str) -> Result<(PathBuf, Vec<(String, Piece)>), Failure> {
        let number = self.archives.fetch_add(1, Relaxed);
        let staging = self.staging.with_extension(number.to_string());
        let packed = self.staging.with_extension(format!("{number}.tar"));
        self.bring(source, packed.clone(), 0o400).await?;
        self.make(move |folder| {
            folder.placed().copies.retain(|(path, _)| *path != packed);
            fs::create_dir(&staging)?;
            let archive = File::open(&packed)?;
            fs::remove_file(packed)?;
            archive::unpack(archive, &staging, u64::MAX, Times::Now)?;
            let pieces = pieces_in(&staging)?;
            Ok((staging, pieces))
        })
        .await
    }

    async fn put_all(
        &self,
        pieces: Vec<(String, Piece)>,
        staging: Option<PathBuf>,
    ) -> Result<(), Failure> {
        for (name, piece) in pieces {
            self.put(name, piece).await?;
        }
        if let Some(staging) = staging {
            self.make(|_| fs::remove_dir_all(staging)).await?;
        }
        Ok(())
    }

    async fn put(&self, name: String, piece: Piece) -> Result<(), Failure> {
        let (at, is_folder) = (name.clone(), matches!(piece, Piece::Folder));
        let path = self.make(move |to| to.prepare(&at, is_folder)).await?;
        let done = match (piece, path) {
            (Piece::Stored(source), Some(path)) => self.bring(&source, path, 0o644).await,
            (Piece::Unpacked(from), Some(path)) => {
                let rename = move |_: &Target| match fs::symlink_metadata(&path) {
                    Ok(_) => Err(ErrorKind::AlreadyExists.into()),
                    Err(_) => fs::rename(from, path),
                };
                self.make(rename).await.map_err(Failure::from)
            }
            _ => Ok(()),
        };
        done.map_err(|failure| blame(Path::new(&name), failure))
    }

    /// Gives the attempt a file of its own, from the cache if that is worth it.
    pub(super) async fn bring(&self, name: &str, path: PathBuf, mode: u32) -> Result<(), Failure> {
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
            self.bytes.fetch_add(bytes, Relaxed);
            return Ok(());
        }
        let head = source.head(SMALL).await?;
        cache.note(name, &head.file);
        let size = head.file.size;
        let mode = mode_if(known.map_or(head.file.executable, |(_, is)| is));
        self.bytes.fetch_add(size, Relaxed);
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
    async fn copy(&self, hold: Hold, to: &Path, mode: u32) -> Result<Option<u64>, Failure> {
        let (Key::File(id) | Key::Bundle(id), path) = (hold.key(), to.to_owned());
        let user = self.user;
        let copied = blocking(move || hold.copy_to(&path, mode, user)).await?;
        (self.folder.placed().copies).extend(copied.map(|_| (to.to_owned(), id)));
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
