//! Keeps a server, or a service beside it, from outliving whoever started it.

use std::{io, os::unix::process::CommandExt, process::Command};

use rustix::process::{self, Signal};

/// Has the kernel kill the process when the *thread* that starts it ends, however that ends.
pub fn die_with_parent(command: &mut Command) {
    let parent = process::getpid();
    let set_death_signal = move || {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        match process::getppid() == Some(parent) {
            true => Ok(()),
            false => Err(io::ErrorKind::BrokenPipe.into()),
        }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(set_death_signal) };
}
