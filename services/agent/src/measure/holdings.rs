//! What an attempt holds that shows neither as a process's own pages nor in its folders: files that
//! live in memory, System V segments, and files that have lost their names.

use std::{
    cell::OnceCell,
    collections::{HashMap, HashSet},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use plimsoll_flow::Moment;
use rustix::time::{ClockId, clock_getres};

use super::{
    Made,
    devices::Devices,
    disk::{Space, Walk},
    handles::{self, DELETED, File, Mapping, Segment},
    pages::Pages,
    procfs::{Pid, read},
};

/// Files in memory that are still followed by name after the attempt has closed them.
const MAX_CLOSED: usize = 1024;
/// Files are stamped by a clock that moves in ticks, and can be this many behind.
const STAMP_LAG: u32 = 3;

/// What the attempts of a node have in common.
pub(super) struct Surroundings {
    pub(super) devices: Devices,
    pub(super) work_device: Option<u64>,
    /// Read at most once in a sample.
    segments: OnceCell<Vec<Segment>>,
}

impl Surroundings {
    pub(super) fn new() -> Self {
        Self {
            devices: Devices::new(),
            work_device: None,
            segments: OnceCell::new(),
        }
    }

    pub(super) fn begin_sample(&mut self, work_folder: &Path) {
        self.segments.take();
        if self.work_device.is_none() {
            self.work_device = fs::metadata(work_folder).ok().map(|found| found.dev());
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Id {
    /// A device and an inode.
    InMemory(u64, u64),
    Segment(u64),
    /// An inode of the work folder's disk. On btrfs and overlays, a file's descriptors and its
    /// mappings name different devices.
    OnDisk(u64),
}

#[derive(Debug, Default)]
struct Item {
    /// Its size when that could last be told.
    bytes: u64,
    /// The least that it has been seen to take, unless it came into being during the attempt.
    inherited: Option<u64>,
    /// Whether the attempt has ever been able to change it.
    written: bool,
    /// The attempt's share of its mapped pages.
    resident: u64,
    name: Option<PathBuf>,
    /// The process of the attempt that made this segment.
    creator: Option<Pid>,
    /// Whether the latest look found it in use, and whether it found its size.
    held: bool,
    sized: bool,
}

impl Item {
    /// Of what was there before, only what the attempt has added is its own.
    fn own_bytes(&self) -> u64 {
        match self.inherited {
            None => self.bytes,
            Some(before) if self.written => self.bytes.saturating_sub(before),
            Some(_) => 0,
        }
    }
}

/// One of an attempt's processes.
pub(super) struct Holder {
    pub(super) pid: Pid,
    /// The id under which `/proc` shows its memory and its files.
    pub(super) view: Pid,
    /// It may own the lock on its mappings, and wait for a mount.
    pub(super) stuck: bool,
    pub(super) pages: Pages,
}

pub(super) struct Holdings {
    began: SystemTime,
    items: HashMap<Id, Item>,
    /// Locked page cache, and the shared memory of processes that may not be looked into.
    other_memory: u64,
}

impl Holdings {
    pub(super) fn new(began: Moment) -> Self {
        let tick = Duration::try_from(clock_getres(ClockId::RealtimeCoarse)).unwrap_or_default();
        Self {
            began: SystemTime::now() - plimsoll_bus::clock::now().since(began) - STAMP_LAG * tick,
            items: HashMap::new(),
            other_memory: 0,
        }
    }

    pub(super) fn look(
        &mut self,
        holders: &[Holder],
        folders: &[PathBuf],
        node: &mut Surroundings,
    ) {
        let partial = holders.iter().any(|holder| holder.stuck);
        let unseen =
            |(id, item): (&Id, &Item)| (partial && item.held && !item.sized).then_some(*id);
        let perhaps_mapped: Vec<_> = self.items.iter().filter_map(unseen).collect();
        for (id, item) in &mut self.items {
            (item.held, item.sized, item.resident) = (perhaps_mapped.contains(id), false, 0);
        }
        let mut look = Look {
            holdings: self,
            folders,
            node,
        };
        holders.iter().for_each(|holder| look.descriptors(holder));
        look.mappings(holders);
        look.segments(holders);
        self.follow_closed();
    }

    /// Forgets what is no longer held, but for what the attempt has made and still takes memory.
    fn follow_closed(&mut self) {
        let mut room = MAX_CLOSED;
        self.items.retain(|id, item| match (*id, &item.name) {
            _ if item.held => true,
            (Id::Segment(_), _) => item.sized && item.inherited.is_none(),
            (Id::InMemory(device, inode), Some(name)) if item.written && room > 0 => {
                room -= 1;
                let file = File::at(name).filter(|f| (f.device, f.inode) == (device, inode));
                file.inspect(|file| item.bytes = file.bytes).is_some()
            }
            _ => false,
        });
    }

    /// `counted` has what older attempts were charged for, and gets what this one is.
    pub(super) fn memory(&self, counted: &mut HashSet<Id>) -> u64 {
        let in_memory = (self.items.iter()).filter(|(id, _)| !matches!(id, Id::OnDisk(_)));
        let charge = |(id, item): (&Id, &Item)| match item.own_bytes() {
            _ if counted.contains(id) => 0,
            own if own < item.resident || own == 0 => item.resident,
            own => {
                counted.insert(*id);
                own
            }
        };
        self.other_memory + in_memory.map(charge).sum::<u64>()
    }

    /// The files that have no name, less what `walk` counted of them while they had one.
    pub(super) fn disk(&self, walk: &Walk, counted: &mut HashSet<Id>) -> Space {
        let charge = |(id, item): (&Id, &Item)| match *id {
            Id::OnDisk(inode) if item.name.is_none() && item.own_bytes() > 0 => {
                counted.insert(*id).then(|| Space {
                    bytes: item.own_bytes().saturating_sub(walk.bytes_of(inode)),
                    inodes: 1,
                })
            }
            Id::OnDisk(_) if item.name.is_none() => Some(Space {
                bytes: 0,
                inodes: 1,
            }),
            _ => None,
        };
        self.items.iter().filter_map(charge).sum()
    }

    /// What would outlast the attempt if it were killed now.
    pub(super) fn made(&self) -> Vec<Made> {
        let made = |(id, item): (&Id, &Item)| match *id {
            Id::Segment(id) => Some(Made::segment(id, item.creator?)),
            Id::InMemory(device, inode) if item.held && item.written => {
                Made::file(item.name.clone()?, device, inode).filter(|_| item.inherited.is_none())
            }
            _ => None,
        };
        self.items.iter().filter_map(made).collect()
    }
}

/// One pass over an attempt's processes.
struct Look<'a> {
    holdings: &'a mut Holdings,
    folders: &'a [PathBuf],
    node: &'a mut Surroundings,
}

impl Look<'_> {
    fn is_in_folder(&self, path: &Path) -> bool {
        self.folders.iter().any(|folder| path.starts_with(folder))
    }

    /// `None` for a file that takes none of the node's memory, and none of a job's disk.
    fn identify(&mut self, at: (u64, u64), path: &Path, has_name: bool, pid: Pid) -> Option<Id> {
        let (device, inode) = at;
        if self.is_in_folder(path) || !has_name && Some(device) == self.node.work_device {
            return Some(Id::OnDisk(inode));
        }
        (self.node.devices.is_memory(device, pid)).then_some(Id::InMemory(device, inode))
    }

    /// `file` is `None` if its size cannot be told.
    fn note(&mut self, id: Id, path: &Path, file: Option<File>, writes: bool) -> &mut Item {
        let is_new = match file {
            _ if self.is_in_folder(path) => true,
            Some(file) => (file.born).map_or(!file.has_name, |born| born >= self.holdings.began),
            None => writes && !matches!(id, Id::Segment(_)),
        };
        let item = self.holdings.items.entry(id).or_insert_with(|| Item {
            inherited: (!is_new).then(|| file.map_or(u64::MAX, |file| file.bytes)),
            ..Item::default()
        });
        item.held = true;
        item.written |= writes;
        item.name = file.filter(|file| file.has_name).map(|_| path.to_owned());
        if let Some(file) = file {
            (item.bytes, item.sized) = (file.bytes, true);
            item.inherited = item.inherited.map(|bytes| bytes.min(file.bytes));
        }
        item
    }

    fn descriptors(&mut self, holder: &Holder) {
        for (link, file) in handles::open_files(holder.view).into_iter().flatten() {
            if let Ok(path) = fs::read_link(&link)
                && let at = (file.device, file.inode)
                && let Some(id) = self.identify(at, &path, file.has_name, holder.view)
            {
                self.note(id, &path, Some(file), handles::is_for_writing(&link));
            }
        }
    }

    fn identify_mapped(&mut self, mapping: &Mapping, pid: Pid) -> Option<Id> {
        let (at, path) = ((mapping.device, mapping.inode), mapping.path);
        let file = || self.identify(at, path.as_ref(), !path.ends_with(DELETED), pid);
        mapping.segment().map(Id::Segment).or_else(file)
    }

    fn mappings(&mut self, holders: &[Holder]) {
        let (mut hidden, mut counted) = (0, Vec::new());
        for holder in holders.iter().filter(|holder| !holder.stuck) {
            let Some(maps) = read(format!("/proc/{}/maps", holder.view)) else {
                // It may not be looked into, or it has just ended.
                hidden = Pages::of(holder.view).unwrap_or_default().shmem.max(hidden);
                continue;
            };
            if self.note_mapped(&maps, holder.view) || holder.pages.locked > 0 {
                counted.push((holder, self.count_pages(holder.view)));
            }
        }
        self.holdings.other_memory = hidden;
        for (holder, shares) in counted {
            // Processes are read one after another. A page that one has mapped or let go of
            // meanwhile may have been counted in full for another.
            let (before, after) = (holder.pages, Pages::of(holder.view).unwrap_or_default());
            let doubtful = before.shmem.abs_diff(after.shmem) + before.file.abs_diff(after.file);
            for (id, bytes) in shares {
                *match id.and_then(|id| self.holdings.items.get_mut(&id)) {
                    Some(item) => &mut item.resident,
                    None => &mut self.holdings.other_memory,
                } += bytes.saturating_sub(doubtful);
            }
        }
        // Pages stay in a file when the process that touched them has gone.
        for item in self.holdings.items.values_mut().filter(|item| !item.sized) {
            item.bytes = item.bytes.max(item.resident);
        }
    }

    /// Returns whether any counts by its mapped pages.
    fn note_mapped(&mut self, maps: &str, pid: Pid) -> bool {
        let mut by_pages = false;
        for mapping in Mapping::all(maps) {
            let Some(id) = self.identify_mapped(&mapping, pid) else {
                continue;
            };
            let file = (mapping.segment().is_none()).then(|| mapping.file(pid));
            let item = self.note(id, mapping.path.as_ref(), file.flatten(), mapping.writes);
            by_pages |= match id {
                Id::OnDisk(_) => !item.sized && item.inherited.is_none(),
                Id::InMemory(..) => !item.sized || item.inherited.is_some(),
                Id::Segment(_) => item.inherited.is_some(),
            };
        }
        by_pages
    }

    /// A process's share of each item, and of locked page cache. It takes a walk of its page tables.
    fn count_pages(&mut self, pid: Pid) -> Vec<(Option<Id>, u64)> {
        let smaps = read(format!("/proc/{pid}/smaps")).unwrap_or_default();
        let share = |mapping: Mapping| match self.identify_mapped(&mapping, pid) {
            None | Some(Id::OnDisk(_)) if mapping.locked => Some((None, mapping.resident)),
            id => Some((Some(id?), mapping.resident)),
        };
        Mapping::all(&smaps).filter_map(share).collect()
    }

    fn segments(&mut self, holders: &[Holder]) {
        let began = self.holdings.began;
        for segment in self.node.segments.get_or_init(Segment::all) {
            let (id, items) = (Id::Segment(segment.id), &mut self.holdings.items);
            // An older segment's creator was another process with the same id.
            let is_ours = segment.changed + Duration::from_secs(1) > began
                && holders.iter().any(|holder| holder.pid == segment.creator);
            if is_ours {
                items.entry(id).or_default().creator = Some(segment.creator);
            }
            if let Some(item) = items.get_mut(&id) {
                let is_new = is_ours || segment.changed >= began;
                let before = item.inherited.filter(|_| !is_new);
                item.inherited = before.map(|bytes| bytes.min(segment.bytes));
                (item.bytes, item.sized) = (segment.bytes, true);
            }
        }
    }
}
