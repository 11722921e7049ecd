//! Shared memory that outlives its processes, and that a killed attempt had no chance to remove.

use std::{collections::HashMap, fs, path::PathBuf};

use plimsoll_flow::Moment;

use super::{
    handles::{self, File, Mapping, Segment},
    holdings::{Holder, Holdings, Surroundings},
    pages::Pages,
    procfs::{Pid, read},
};

/// Where `shm_open` puts its files. On any other tmpfs, a file may be a result that someone wants.
const SHARED_MEMORY: &str = "/dev/shm";

/// Something that came into being during an attempt, and that the attempt held for writing.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Made(Object);

#[derive(Debug, Clone, PartialEq)]
enum Object {
    /// With its device and inode.
    File(PathBuf, (u64, u64)),
    /// With the process that made it.
    Segment(u64, Pid),
}

/// Takes a look at an attempt's processes now.
pub(crate) fn made_by(pids: &[Pid], began: Moment) -> Vec<Made> {
    let holder = |&pid: &Pid| Holder {
        pid,
        view: pid,
        stuck: super::procfs::Stat::of(pid).is_none_or(|stat| stat.state == 'D'),
        pages: Pages::default(),
    };
    let holders: Vec<_> = pids.iter().map(holder).collect();
    let mut holdings = Holdings::new(began);
    holdings.look(&holders, &[], &mut Surroundings::new());
    holdings.made()
}

impl Made {
    pub(super) fn file(path: PathBuf, device: u64, inode: u64) -> Option<Self> {
        (path.starts_with(SHARED_MEMORY)).then_some(Self(Object::File(path, (device, inode))))
    }

    pub(super) fn segment(id: u64, creator: Pid) -> Self {
        Self(Object::Segment(id, creator))
    }

    /// Removes those that are still the same object, and that no process in sight holds.
    pub(crate) fn remove_all(made: &[Self]) {
        let mut files = HashMap::new();
        for Self(object) in made {
            match object {
                Object::File(path, at) => drop(files.insert(*at, path)),
                Object::Segment(id, creator) => remove_segment(*id, *creator),
            }
        }
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse::<Pid>().ok()) {
            if files.is_empty() {
                return;
            }
            for (_, file) in handles::open_files(pid).into_iter().flatten() {
                files.remove(&(file.device, file.inode));
            }
            for mapping in Mapping::all(&read(format!("/proc/{pid}/maps")).unwrap_or_default()) {
                files.remove(&(mapping.device, mapping.inode));
            }
        }
        for (at, path) in files {
            if File::at(path).is_some_and(|file| (file.device, file.inode) == at) {
                // Someone else may have been quicker.
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn remove_segment(id: u64, creator: Pid) {
    let is_it = |s: &Segment| (s.id, s.creator, s.attached) == (id, creator, 0);
    if Segment::all().iter().any(is_it) {
        // SAFETY: this command does not use the pointer.
        unsafe { libc::shmctl(id as i32, libc::IPC_RMID, std::ptr::null_mut()) };
    }
}
