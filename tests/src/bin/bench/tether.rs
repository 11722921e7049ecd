//! A peer whose children go with it, however we end.

use std::{
    io::{self, PipeWriter},
    process::Command,
};

use plimsoll_tests::Process;

use crate::peers::{in_small_environment, python};

/// Kills its own process group once stdin ends.
const TETHER: &str = r#"exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$@" </dev/null 3<&-"#;

/// Its process group runs until it is dropped.
pub(crate) struct Tethered {
    _tether: PipeWriter,
    pub(crate) process: Process,
}

impl Tethered {
    /// Starts the peers' interpreter, to which `prepare` gives its arguments.
    pub(crate) fn python(prepare: impl FnOnce(&mut Command)) -> Self {
        let mut command = in_small_environment("sh");
        command.args(["-c", TETHER, "sh", &python()]);
        prepare(&mut command);
        let (stdin, _tether) = io::pipe().unwrap();
        let process = Process::spawn_with_stdin(command, stdin);
        Self { _tether, process }
    }
}
