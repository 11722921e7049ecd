//! The steps that hold memory or disk in other ways. Most act on the file that was last opened.
//!
//! | Step | Does |
//! |---|---|
//! | `open=PATH`, `read=PATH` | Opens a file for writing, or only for reading |
//! | `memfd`, `tmpfile` | Opens a file that never had a name: in memory, or in its folder |
//! | `fill=MIB`, `reserve=MIB` | Writes to the file, or preallocates space beyond its end |
//! | `unlink`, `close` | Takes the file's name away, or closes it |
//! | `map` | Maps the file |
//! | `share=MIB` | Maps anonymous memory that its forks would share |
//! | `segment=MIB`, `detach` | Makes a System V segment, prints its id and maps it; lets go of it |
//! | `touch`, `lock` | Reads, or locks, each page of what was last mapped |
//! | `tables=MIB` | Takes page tables, and no pages |

use std::{
    fs::File,
    io,
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    ptr::null_mut,
};

use anyhow::{Context, bail, ensure};
use rustix::{
    fs::{FallocateFlags, MemfdFlags, OFlags, fallocate, fcntl_getfl, memfd_create},
    param::page_size,
};

#[derive(Default)]
pub(crate) struct Held {
    files: Vec<File>,
    path: String,
    /// The start and the length of what was last mapped.
    mapped: (usize, usize),
}

impl Held {
    pub(crate) fn step(&mut self, verb: &str, value: &str) -> anyhow::Result<()> {
        let bytes = || value.parse::<usize>().map(|mebibytes| mebibytes << 20);
        let file = self.files.last().context("no file is open");
        let mut options = File::options();
        options.read(true).write(verb != "read");
        let both = libc::PROT_READ | libc::PROT_WRITE;
        match verb {
            "open" | "read" => {
                self.files.push(options.create(verb == "open").open(value)?);
                self.path = value.into();
            }
            "memfd" => (self.files).push(memfd_create("work", MemfdFlags::CLOEXEC)?.into()),
            "tmpfile" => (self.files).push(options.custom_flags(libc::O_TMPFILE).open(".")?),
            "fill" => crate::write(file?, value.parse()?)?,
            "reserve" => fallocate(file?, FallocateFlags::KEEP_SIZE, 0, bytes()? as u64)?,
            "unlink" => std::fs::remove_file(&self.path)?,
            "close" => drop(self.files.pop()),
            "map" => {
                let file = file?;
                let writes = fcntl_getfl(file)?.contains(OFlags::RDWR);
                let access = if writes { both } else { libc::PROT_READ };
                let length = file.metadata()?.len() as usize;
                self.map(length, access, libc::MAP_SHARED, file.as_raw_fd())?;
            }
            "share" => self.map(bytes()?, both, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1)?,
            "segment" => {
                // SAFETY: neither call is given an address.
                let (id, start) = unsafe {
                    let id = libc::shmget(libc::IPC_PRIVATE, bytes()?, 0o600);
                    (id, libc::shmat(id, null_mut(), 0))
                };
                ensure!(start != libc::MAP_FAILED, io::Error::last_os_error());
                println!("{id}");
                self.mapped = (start as usize, bytes()?);
            }
            "detach" => {
                let (start, _) = std::mem::take(&mut self.mapped);
                // SAFETY: nothing refers to the mapping any more.
                ensure!(unsafe { libc::shmdt(start as _) } == 0);
            }
            "touch" => self.touch(page_size()),
            // SAFETY: it changes no memory.
            "lock" => ensure!(unsafe { libc::mlock(self.mapped.0 as _, self.mapped.1) } == 0),
            "tables" => {
                // Reading maps the kernel's one page of zeros, at the cost of a table for each.
                let reach = page_size() / size_of::<u64>() * page_size();
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
                self.map(bytes()? / page_size() * reach, libc::PROT_READ, flags, -1)?;
                // SAFETY: it changes no memory.
                unsafe { libc::madvise(self.mapped.0 as _, self.mapped.1, libc::MADV_NOHUGEPAGE) };
                self.touch(reach);
            }
            _ => bail!("there is no step {verb:?}"),
        }
        Ok(())
    }

    fn map(&mut self, length: usize, access: i32, flags: i32, file: i32) -> anyhow::Result<()> {
        // SAFETY: the kernel chooses the address.
        let start = unsafe { libc::mmap(null_mut(), length, access, flags, file, 0) };
        ensure!(start != libc::MAP_FAILED, io::Error::last_os_error());
        self.mapped = (start as usize, length);
        Ok(())
    }

    fn touch(&self, step: usize) {
        let (start, length) = self.mapped;
        for address in (start..start + length).step_by(step) {
            // SAFETY: the address is mapped for reading.
            unsafe { (address as *const u8).read_volatile() };
        }
    }
}
