//! The warden: a small process between the agent and its jobs, which leaves no process behind.
//!
//! It is a subreaper, so a process that detaches itself becomes its child. That process's
//! [`Mark`] says whose it is, and it lives until that job has ended. The job's own processes are
//! left as a shell would leave them.
//!
//! The agent sends [`Order`]s as lines of JSON on a socket, which is the
//! warden's stdin, and gets [`Notice`]s back. A worker's pipes come on it too. When the socket closes
//! the warden kills everything. Its stdout is the node's lock, which it keeps until then.

mod capture;
mod explain;
mod job;
mod launch;
mod lines;
mod oom;
mod pipes;
mod places;
mod program;
mod reaper;
mod scratch;
mod secrets;
mod sentinel;
mod shell;
mod spawn;
mod supervisor;
mod threads;
mod upkeep;
mod variables;
mod watch;

use std::{collections::BTreeMap, io, path::PathBuf, process::ExitCode, sync::Arc};

use plimsoll_bus::allocator;
use plimsoll_protocol::Incarnation;
use plimsoll_wire::{Assignment, AttemptId};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    capture::{KEPT_OUTPUT, Kept, kept_stdout},
    places::Places,
    scratch::{remove, remove_scratch},
    sentinel::kill_marked,
    supervisor::Supervisor,
};
use crate::{
    accounts::Account,
    folder::Folders,
    logic::{Command, Event},
    measure::{Budget, Mark},
};

/// The agent starts its own program again, with this and a [`Setup`] as its arguments.
const SUBCOMMAND: &str = "warden";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) incarnation: Incarnation,
    pub(crate) folders: Folders,
    pub(crate) places: Places,
    pub(crate) budget: Budget,
    /// What every job's environment starts from.
    pub(crate) env: BTreeMap<String, String>,
    /// The agent's `--secrets-dir`.
    pub(crate) secrets: Option<PathBuf>,
    /// How many bytes of each output a result keeps.
    pub(crate) kept_output: usize,
    /// The limit that the agent was started with. Jobs get it, and not the raised one.
    pub(crate) open_files: Option<u64>,
}

/// What an agent tells its warden.
#[derive(Debug, Serialize, Deserialize)]
enum Order {
    Start(Arc<Assignment>, Account),
    Other(Command),
}

/// What the warden tells its agent.
#[derive(Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "nearly all are events")]
pub(crate) enum Notice {
    Event(Event),
    /// How much of an attempt's stdout and stderr is in its spool files.
    Spooled(AttemptId, [u64; 2]),
}

/// Acts as the warden, or for its sentinel, if that is what this process was started as.
///
/// A program that runs an agent must call this first, on its main thread, and exit with the code.
pub fn run_if_asked() -> Option<ExitCode> {
    let mut args = std::env::args_os().skip(1);
    let (role, setup) = (args.next()?, args.next().unwrap_or_default());
    if role == sentinel::SUBCOMMAND {
        let mark = setup.to_str()?.parse().ok()?;
        return Some(ExitCode::from(u8::from(!kill_marked(mark))));
    } else if role != SUBCOMMAND {
        return None;
    }
    let Ok(setup) = serde_json::from_slice(setup.as_encoded_bytes()) else {
        eprintln!("error: the warden is started by `plimsoll agent`, never by hand");
        return Some(ExitCode::FAILURE);
    };
    Some(match run(setup) {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("error: the warden failed: {cause}");
            ExitCode::FAILURE
        }
    })
}

fn run(setup: Setup) -> io::Result<()> {
    // Out of reach of the terminal, and of signals to the agent's process group.
    rustix::process::setsid()?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    rustix::thread::set_name(c"plimsoll-warden")?;
    allocator::share_one_heap();
    close_inherited_descriptors()?;
    if let Some(mark) = Mark::of(&setup.incarnation) {
        mark.take_on(0);
    }
    let signals = reaper::take_over_signals()?;
    let open_files = Rlimit {
        current: setup.open_files,
        ..getrlimit(Resource::Nofile)
    };
    watch::Watch::new(setup, signals, open_files)?.run()
}

/// Raises the limit on open files, for this process and its warden. Returns what it was.
pub(crate) fn raise_open_files() -> Option<u64> {
    let limit = getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: limit.maximum,
        ..limit
    };
    // Should this fail, jobs past the lower limit are told why they cannot start.
    let _ = setrlimit(Resource::Nofile, raised);
    limit.current
}

fn close_inherited_descriptors() -> io::Result<()> {
    let entries = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for descriptor in open.filter(|fd| *fd > 2).collect::<Vec<i32>>() {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// How many attempts the limit on open files leaves room for.
pub(crate) fn most_attempts() -> u64 {
    /// Both ends of two pipes, and stdin, while it starts.
    const PER_ATTEMPT: u64 = 5;
    const OWN: u64 = 64;
    let limit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    (limit.saturating_sub(OWN) / PER_ATTEMPT).max(1)
}

/// Unlike `eprintln!`, this survives a log that has been closed.
fn warn(message: std::fmt::Arguments) {
    use io::Write;
    let _ = writeln!(io::stderr(), "warning: {message}");
}
