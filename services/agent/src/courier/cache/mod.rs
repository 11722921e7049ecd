//! The node's cache: files and bundles by their content, on disk that can be had back.

mod copies;
mod index;
mod shelf;

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
    time::Instant,
};

use plimsoll_wire::{
    Cached, ContentId, Offer, SourceId,
    depot::{FileFacts, upload_checksum},
};
use rustix::fs::FsWord;
use tokio::{sync::OwnedMutexGuard, task::spawn_blocking};

pub(super) use self::index::Key;
use self::{
    index::{Entry, Index},
    shelf::{Label, Shelf},
};
use super::blocking;
use crate::{
    accounts::Accounts,
    logic::Sample,
    warden::{Setup, remove},
};

/// A file that would take more of the node's disk goes straight to its job, which needs room for a copy.
const LARGEST_SHARE: f64 = 0.25;
/// A smaller copy is written as fast as it is checked.
const WORTH_SAVING: u64 = 1 << 20;
/// One that is forgotten costs a question to the depot.
const MAX_UPLOADS: usize = 1024;

pub(crate) struct Cache {
    shelf: Shelf,
    /// The share of the disk past which the node is marked, and the most disk that it may offer.
    mark: f64,
    budget: u64,
    /// The work folder is a `tmpfs`, so the cache takes memory too.
    is_memory: bool,
    state: Mutex<State>,
}

struct State {
    index: Index,
    /// As of the last sample: the node's disk, and how much of it the cache may have.
    disk: u64,
    room: u64,
    /// Whether the file system has copied a file without writing it, so that no copy is worth saving.
    shares_blocks: bool,
    listed: Vec<Cached>,
    /// The content of the uploads that jobs have named lately, and whether each may be run.
    uploads: HashMap<String, (ContentId, bool)>,
}

impl Cache {
    pub(crate) fn open(setup: &Setup, offer: &Offer, accounts: &Accounts) -> Arc<Self> {
        let shelf = Shelf::new(setup.places.clone(), accounts.policy());
        let ((ready, junk), mut index) = (shelf.survey(), Index::default());
        spawn_blocking(move || remove(&junk));
        for (key, label) in ready {
            let entry = index.entry(key);
            (entry.is_ready, entry.bytes, entry.known_as) = (true, label.bytes, label.known_as);
        }
        let system = rustix::fs::statfs(&setup.folders.jobs);
        let state = State {
            index,
            disk: offer.capacity.disk,
            room: u64::MAX,
            shares_blocks: false,
            listed: Vec::new(),
            uploads: HashMap::new(),
        };
        Arc::new(Self {
            shelf,
            mark: offer.watermarks.mark,
            budget: setup.budget.disk.unwrap_or(u64::MAX),
            is_memory: system.is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC as FsWord),
            state: Mutex::new(state),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    /// An entry, ready or not, which stays for as long as it is held.
    pub(super) fn hold(self: &Arc<Self>, key: Key, known_as: Option<SourceId>) -> Hold {
        let mut state = self.state();
        let entry = state.index.entry(key);
        (entry.used, entry.known_as) = (Instant::now(), known_as.or(entry.known_as));
        Hold {
            cache: self.clone(),
            key,
            lock: entry.lock.clone(),
        }
    }

    /// What an object is and whether it may be run, if the depot need not be asked.
    pub(super) fn recall(&self, name: &str) -> Option<(ContentId, bool)> {
        let named = ContentId::named_by(name).map(|id| (id, false));
        named.or_else(|| self.state().uploads.get(name).copied())
    }

    /// Remembers an upload, whose name ends in its checksum and so is never given to another file.
    /// The depot must be asked once, since that tells it that the upload has been used.
    pub(super) fn note(&self, name: &str, facts: &FileFacts) {
        let checksum = facts.digest.as_deref().unwrap_or_default();
        if upload_checksum(name)
            .is_some_and(|sum| sum.get(..22).is_some_and(|sum| checksum.contains(sum)))
            && let Some(id) = ContentId::of_checksum(checksum)
        {
            let uploads = &mut self.state().uploads;
            if uploads.len() >= MAX_UPLOADS {
                uploads.clear();
            }
            uploads.insert(name.into(), (id, facts.executable));
        }
    }

    pub(super) fn admits(&self, bytes: u64) -> bool {
        bytes as f64 <= LARGEST_SHARE * self.state().disk as f64
    }

    /// The most that one bundle may take.
    pub(super) fn largest_bundle(&self) -> u64 {
        (self.mark * self.state().disk as f64) as u64
    }

    /// Corrects a sample, in which the cache looks like other programs' files, and makes room.
    pub(super) fn on_sample(self: &Arc<Self>, sample: &mut Sample) {
        let (stock, Sample { total, foreign, .. }) = (self.state().index.stock(), &mut *sample);
        let within_reach = total.disk.saturating_sub(foreign.disk) + stock.all;
        total.disk = total.disk.max(within_reach).min(self.budget);
        foreign.disk = total.disk.saturating_sub(within_reach);
        let trees = || sample.trees.iter().map(|(_, tree)| tree);
        let left = |total: u64, used: u64| ((self.mark * total as f64) as u64).saturating_sub(used);
        let used: u64 = trees().map(|tree| tree.disk).sum();
        let mut room = left(sample.total.disk, used + sample.foreign.disk);
        sample.foreign.disk += stock.pinned;
        if self.is_memory {
            let foreign = sample.foreign.memory.saturating_sub(stock.all);
            let used: u64 = trees().map(|tree| tree.memory).sum();
            room = room.min(left(sample.total.memory, used + foreign));
            sample.foreign.memory = foreign + stock.pinned;
        }
        let mut state = self.state();
        (state.disk, state.room) = (sample.total.disk, room);
        drop(state);
        self.trim(room);
    }

    pub(super) fn trim(self: &Arc<Self>, room: u64) {
        let (waste, cache) = (self.state().index.trim(Instant::now(), room), self.clone());
        if !(waste.copies.is_empty() && waste.entries.is_empty()) {
            spawn_blocking(move || {
                (waste.copies.iter()).for_each(|copy| _ = fs::remove_file(copy));
                (waste.entries.into_iter()).for_each(|(key, _lock)| cache.shelf.remove(key));
            });
        }
    }

    /// What it has, if that has changed since this was last asked.
    pub(super) fn news(&self) -> Option<Vec<Cached>> {
        let mut state = self.state();
        let listed = Some(state.index.list()).filter(|listed| *listed != state.listed)?;
        state.listed.clone_from(&listed);
        Some(listed)
    }

    /// Saves a job's copy of a file for the next job, if several have wanted one. It may block.
    pub(super) fn save_copy(
        &self,
        id: ContentId,
        open: impl FnOnce() -> Option<File>,
    ) -> Option<Saved> {
        let mut state = self.state();
        let is_free = state.shares_blocks;
        let entry = state.index.get_mut(Key::File(id))?;
        (!is_free && entry.uses > 1 && entry.bytes >= WORTH_SAVING).then_some(())?;
        let (bytes, path) = (entry.bytes, self.shelf.temporary());
        drop(state);
        let left = open().filter(|file| file.metadata().is_ok_and(|found| found.len() == bytes));
        copies::save(&left?, &path).ok().map(|()| Saved(id, path))
    }

    /// Offers a saved copy to the next job, once its last job's folder is gone. It may block.
    pub(super) fn offer(&self, Saved(id, path): Saved) {
        let mut state = self.state();
        match state.index.get_mut(Key::File(id)).filter(|e| e.is_ready) {
            Some(entry) => entry.copies.push(path),
            None => {
                drop(state);
                let _ = fs::remove_file(path);
            }
        }
    }
}

pub(super) struct Saved(ContentId, PathBuf);

#[derive(Clone)]
pub(super) struct Hold {
    cache: Arc<Cache>,
    key: Key,
    lock: Arc<tokio::sync::Mutex<()>>,
}

impl Hold {
    pub(super) fn key(&self) -> Key {
        self.key
    }

    pub(super) fn path(&self) -> PathBuf {
        self.cache.shelf.path(self.key)
    }

    fn with<T>(&self, act: impl FnOnce(&mut Entry) -> T) -> T {
        act(self.cache.state().index.entry(self.key))
    }

    /// Whether it is ready, and nothing has cleaned it away since. It may block.
    pub(super) fn is_there(&self) -> bool {
        let is_ready = self.with(|entry| entry.is_ready);
        if is_ready && !self.cache.shelf.has(self.key) {
            self.with(|entry| entry.is_ready = false);
            return false;
        }
        is_ready
    }

    /// Waits until nobody else is making or removing it.
    pub(super) async fn turn(&self) -> Turn {
        Turn {
            _lock: self.lock.clone().lock_owned().await,
            hold: self.clone(),
        }
    }

    /// Gives a job a copy of the file. Returns its size, unless the cache lacks it. It may block.
    pub(super) fn copy_to(
        &self,
        path: &Path,
        mode: u32,
        user: Option<u32>,
    ) -> io::Result<Option<u64>> {
        let original = match self.is_there().then(|| File::open(self.path())) {
            Some(Err(cause)) if cause.kind() != ErrorKind::NotFound => return Err(cause),
            Some(Ok(original)) => original,
            _ => return Ok(None),
        };
        let (bytes, saved) = self.with(|entry| {
            entry.uses += 1;
            (entry.bytes, entry.copies.pop())
        });
        if let Some(saved) = saved {
            if copies::pass_on(&original, &saved, path, mode, user).unwrap_or(false) {
                return Ok(Some(bytes));
            }
            let _ = fs::remove_file(saved);
        }
        let has_written = copies::write(&original, path, mode)?;
        self.cache.state().shares_blocks = !has_written;
        Ok(Some(bytes))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.with(|entry| entry.used = Instant::now());
    }
}

/// The right to make an entry.
pub(super) struct Turn {
    _lock: OwnedMutexGuard<()>,
    hold: Hold,
}

impl Turn {
    pub(super) fn path(&self) -> PathBuf {
        self.hold.path()
    }

    pub(super) async fn is_there(&self) -> bool {
        let hold = self.hold.clone();
        blocking(move || hold.is_there()).await
    }

    /// Counts so many bytes as the entry's, and makes room for them.
    pub(super) fn reserve(&self, bytes: u64) {
        self.hold.with(|entry| entry.bytes = bytes);
        let room = self.hold.cache.state().room;
        self.hold.cache.trim(room);
    }

    /// A place for a download of so many bytes.
    pub(super) async fn draft(&self, bytes: u64) -> io::Result<Draft> {
        self.reserve(bytes);
        let cache = self.hold.cache.clone();
        let draft = Draft(cache.shelf.temporary());
        blocking(move || cache.shelf.make()).await.map(|()| draft)
    }

    /// This and the following may block.
    pub(super) fn keep_file(self, draft: Draft) -> io::Result<()> {
        fs::rename(draft.path(), self.path())?;
        self.hold.with(|entry| entry.is_ready = true);
        Ok(())
    }

    pub(super) fn keep_bundle(&self, bytes: u64) -> io::Result<()> {
        let label = Label::new(bytes, self.hold.with(|entry| entry.known_as));
        self.hold.cache.shelf.label(self.hold.key, &label)?;
        (self.hold).with(|entry| (entry.bytes, entry.is_ready) = (bytes, true));
        Ok(())
    }

    pub(super) fn clear(&self) {
        self.hold.cache.shelf.remove(self.hold.key);
    }

    pub(super) fn give_up(&self) {
        self.clear();
        self.hold.with(|entry| entry.bytes = 0);
    }
}

/// A file that is removed unless it is kept.
pub(super) struct Draft(PathBuf);

impl Draft {
    pub(super) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let path = std::mem::take(&mut self.0);
        spawn_blocking(move || fs::remove_file(path));
    }
}
