//! Ends the jobs even if the agent and the warden are killed together, as `pkill plimsoll` does.
//!
//! The sentinel is a detached shell that waits for the agent's end. It has neither their name nor
//! their place in the process tree, so what kills both is unlikely to kill it too.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    process::{ChildStdin, Command, Stdio},
    time::{Duration, Instant},
};

use super::{program::SHELL, reaper};
use crate::measure::Mark;

/// The sentinel runs this program with this and a [`Mark`] as its arguments.
pub(super) const SUBCOMMAND: &str = "kill-marked";

/// Dropping it without [`Sentinel::dismiss`] kills the jobs.
pub(super) struct Sentinel(ChildStdin);

impl Sentinel {
    /// Must be called before this process becomes a subreaper.
    pub(super) fn start(mark: Mark) -> io::Result<Self> {
        // This very program, even if an upgrade has replaced its file.
        let mut options = File::options();
        let options = options.read(true).custom_flags(libc::O_PATH);
        let script =
            format!("exec 3<&0; read -r line <&3 || exec /proc/self/fd/1 {SUBCOMMAND} {mark} &");
        let mut shell = Command::new(&*SHELL.to_string_lossy())
            .args(["-c", &script])
            .env_clear()
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(options.open("/proc/self/exe")?)
            .stderr(Stdio::null())
            .spawn()?;
        let pipe = shell.stdin.take().expect("stdin is a pipe");
        // It ends at once. If SIGCHLD is ignored, there is nothing to collect.
        let _ = shell.wait();
        Ok(Self(pipe))
    }

    pub(super) fn dismiss(mut self) {
        let _ = self.0.write_all(b"\n");
    }
}

/// Kills the jobs of an agent that has gone. Returns whether none of their processes is left.
pub(crate) fn kill_marked(mark: Mark) -> bool {
    let began = Instant::now();
    // One look can miss a process that is born meanwhile.
    let mut empty_in_a_row = 0;
    while empty_in_a_row < 2 && began.elapsed() < reaper::UNKILLABLE {
        empty_in_a_row += 1;
        for pid in mark.bearers() {
            empty_in_a_row = 0;
            reaper::kill_with_group(pid);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    empty_in_a_row == 2
}
