//! Finds a program and runs it, as a shell does.
//!
//! This runs in the new process, which must not allocate. So a `PATH` costs no memory, however long.

use std::{
    cell::Cell,
    ffi::{CStr, c_char, c_int},
    ops::ControlFlow::{self, Break, Continue},
};

use rustix::{
    fs::{Access, FileType, Mode, OFlags, access, open, stat},
    io::Errno,
};

use super::spawn::{Failure, Step, errno};

pub(super) const SHELL: &CStr = c"/bin/sh";
const ELF: &[u8] = b"\x7fELF";
/// A shell reads about this much of a file to tell a script from a binary.
const HEAD_BYTES: usize = 128;
/// The kernel reads this much for a `#!` line.
const LINE_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Program<'a> {
    pub(super) name: &'a str,
    /// The job's `PATH`.
    pub(super) path: &'a str,
}

impl Program<'_> {
    /// Visits the places where it may be, in order. Those that are too long for a path are left out.
    fn search<T>(self, mut visit: impl FnMut(&CStr) -> ControlFlow<T>) -> Option<T> {
        let mut buffer = [0; libc::PATH_MAX as usize];
        if self.name.len() >= buffer.len() {
            return None;
        }
        let folders = if self.name.contains('/') {
            ""
        } else {
            self.path
        };
        let tried = folders.split(':').try_for_each(|folder| {
            let slash = if folder.is_empty() { "" } else { "/" };
            let bytes = [folder, slash, self.name, "\0"].map(str::bytes);
            let slots = buffer.iter_mut().zip(bytes.into_iter().flatten());
            let length = slots.map(|(slot, byte)| *slot = byte).count();
            CStr::from_bytes_with_nul(&buffer[..length]).map_or(Continue(()), &mut visit)
        });
        tried.break_value()
    }

    pub(super) fn exists(self) -> bool {
        let found = |place: &CStr| access(place, Access::EXISTS).map_or(Continue(()), Break);
        self.search(found).is_some()
    }

    /// Fails as [`Self::exec`] would, as far as the file's mode and its first line tell.
    pub(super) fn check(self) -> Result<(), Failure> {
        let verdict = self.search(|place| match is_executable(place) {
            true => Break(self.check_format(place)),
            false => Continue(()),
        });
        verdict.unwrap_or_else(|| Err(self.diagnose(libc::ENOENT)))
    }

    fn check_format(self, file: &CStr) -> Result<(), Failure> {
        let mut head = [0; LINE_BYTES];
        // A binary need not be readable.
        let head = read_head(file, &mut head).unwrap_or(ELF);
        let Some(script) = head.strip_prefix(b"#!") else {
            let is_known = head.starts_with(ELF) || is_text(file);
            return is_known.then_some(()).ok_or((Step::Program, libc::ENOEXEC));
        };
        let line = script.split(|byte| *byte == b'\n').next();
        let line = line.and_then(|line| str::from_utf8(line).ok());
        let words = line.unwrap_or_default().split([' ', '\t']);
        let mut words = words.filter(|word| !word.is_empty());
        let is_found = |name, path| {
            let found = |place: &CStr| {
                if is_executable(place) {
                    Break(())
                } else {
                    Continue(())
                }
            };
            Program { name, path }.search(found).is_some()
        };
        let can_run = match (words.next(), words.next()) {
            (Some("/usr/bin/env"), Some(name)) if !name.starts_with('-') => {
                is_found(name, self.path)
            }
            (interpreter, _) => interpreter.is_none_or(|name| is_found(name, "")),
        };
        can_run
            .then_some(())
            .ok_or((Step::Interpreter, libc::ENOENT))
    }

    /// Returns only if it fails.
    ///
    /// # Safety
    ///
    /// `argv` has the shell's name and then the program's arguments. Both it and `env` are strings
    /// followed by a null pointer.
    pub(super) unsafe fn exec(
        self,
        argv: &[Cell<*const c_char>],
        env: &[Cell<*const c_char>],
    ) -> Failure {
        let exec = |file: &CStr, argv: &[Cell<*const c_char>]| {
            // SAFETY: the caller vouches for both lists, and a `Cell` is laid out as its value.
            unsafe { libc::execve(file.as_ptr(), argv.as_ptr().cast(), env.as_ptr().cast()) };
            errno()
        };
        let mut last = libc::ENOENT;
        let fatal = self.search(|place| match exec(place, &argv[1..]) {
            libc::ENOEXEC if is_text(place) => {
                argv[1].set(place.as_ptr());
                Break(exec(SHELL, argv))
            }
            cause @ (libc::ENOENT | libc::ENOTDIR | libc::EACCES) => {
                last = cause;
                Continue(())
            }
            libc::ENAMETOOLONG => Continue(()),
            cause => Break(cause),
        });
        match fatal {
            Some(cause) => (Step::Program, cause),
            None => self.diagnose(last),
        }
    }

    /// The kernel has the same two errors for a missing file, a closed folder and a bad interpreter.
    fn diagnose(self, last: c_int) -> Failure {
        let found = self.search(|place| match stat(place) {
            Err(_) => Continue(()),
            Ok(file) if FileType::from_raw_mode(file.st_mode).is_dir() => {
                Break((Step::Program, libc::EISDIR))
            }
            Ok(_) => Break(match access(place, Access::EXEC_OK) {
                Ok(()) => (Step::Interpreter, libc::ENOENT),
                Err(cause) => (Step::Right, cause.raw_os_error()),
            }),
        });
        let is_path = self.name.contains('/');
        found.unwrap_or((Step::Program, if is_path { last } else { libc::ENOENT }))
    }
}

fn is_executable(place: &CStr) -> bool {
    stat(place).is_ok_and(|file| FileType::from_raw_mode(file.st_mode).is_file())
        && access(place, Access::EXEC_OK).is_ok()
}

fn read_head<'a>(file: &CStr, head: &'a mut [u8]) -> Result<&'a [u8], Errno> {
    let opened = open(file, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let length = rustix::io::read(opened, &mut *head)?;
    Ok(&head[..length])
}

fn is_text(file: &CStr) -> bool {
    read_head(file, &mut [0; HEAD_BYTES]).is_ok_and(|head| {
        let mut first_line = head.iter().take_while(|byte| **byte != b'\n');
        first_line.all(|byte| *byte != 0)
    })
}
