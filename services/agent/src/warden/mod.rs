//! The warden: a small process between the agent and its jobs, which leaves no process behind.
//!
//! It is a subreaper, and so is each job's first process. A process that detaches itself therefore
//! stays in its job's tree while the job runs, and becomes the warden's child once the job has ended. So
//! every child of the warden that it did not start is a leftover, and is never another job's.
//!
//! The agent sends [`Command`](crate::logic::Command)s as lines of JSON on a socket, which is the
//! warden's stdin, and gets [`Notice`]s back. When the socket closes the warden
//! kills everything. Its stdout is the node's lock, which it keeps until then.

mod capture;
mod job;
mod launch;
mod lines;
mod places;
mod reaper;
mod scratch;
mod shell;
mod spawn;
mod supervisor;
mod watch;
mod workers;

use std::{collections::BTreeMap, io, path::PathBuf, process::ExitCode};

use plimsoll_wire::AttemptId;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

pub(crate) use self::{places::Places, scratch::remove as remove_folder, supervisor::Supervisor};
use crate::{logic::Event, measure::Budget, user::User};

/// The agent starts its own program again, with this and a [`Setup`] as its arguments.
const SUBCOMMAND: &str = "warden";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Setup {
    /// The node's own folder, within the work folder.
    pub(crate) folder: PathBuf,
    pub(crate) places: Places,
    pub(crate) budget: Budget,
    /// What every job's environment starts from.
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) user: Option<User>,
}

/// What the warden tells its agent.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Notice {
    Event(Event),
    /// How much of an attempt's stdout and stderr is in its spool files.
    Spooled(AttemptId, [u64; 2]),
}

/// Acts as the warden if that is what this process was started as.
///
/// A program that runs an agent must call this first, on its main thread, and exit with the code.
pub fn run_if_asked() -> Option<ExitCode> {
    let mut args = std::env::args_os().skip(1);
    args.next().filter(|word| word == SUBCOMMAND)?;
    let setup = args.next().unwrap_or_default();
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
    close_inherited_descriptors()?;
    let signals = reaper::take_over_signals()?;
    let open_files = getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: open_files.maximum,
        ..open_files
    };
    // Should this fail, jobs past the lower limit are told why they cannot start.
    let _ = setrlimit(Resource::Nofile, raised);
    watch::Watch::new(setup, signals, open_files)?.run()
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
