//! What a pretend process does. It travels in the job's command, as any program would.

use std::time::Duration;

use plimsoll_protocol::{Command, Output};
use plimsoll_wire::AttemptId;
use serde::{Deserialize, Serialize};

pub(super) const GIB: u64 = 1 << 30;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Program {
    pub length: Duration,
    /// How long it takes before its process exists.
    pub slow_start: Duration,
    pub cpus: f64,
    /// Peaks, which it grows to in the first half of its life.
    pub memory: u64,
    pub disk: u64,
    /// Attempts up to this number exit with 1.
    pub failures: u32,
    pub ignores_sigterm: bool,
    /// A bit for each node that lacks it.
    pub missing_on: u32,
    pub output_bytes: usize,
}

impl Program {
    pub(super) fn command(&self) -> Command {
        Command::argv([
            "pretend".into(),
            serde_json::to_string(self).expect("plain data"),
        ])
    }

    pub(super) fn of(command: &Command) -> Self {
        let program = match command {
            Command::Argv(words) => words.last().and_then(|w| serde_json::from_str(w).ok()),
            Command::Shell(_) => None,
        };
        program.expect("every valid job's command comes from `Program::command`")
    }

    pub(super) fn is_missing_on(&self, node: usize) -> bool {
        self.missing_on.unbounded_shr(node as u32) & 1 == 1
    }

    /// The share of its peaks that it uses after running for so long.
    pub(super) fn grown(&self, progress: Duration) -> f64 {
        (2.0 * progress.div_duration_f64(self.length)).min(1.0)
    }

    /// It names its attempt, so that an outcome can be traced to the process behind it.
    pub(super) fn output(&self, attempt: AttemptId) -> Vec<u8> {
        let mut output = format!("{} ", attempt.1).into_bytes();
        output.resize(output.len().max(self.output_bytes), b'.');
        output
    }

    /// The assignment whose process wrote this.
    pub(super) fn author(output: &Output) -> Option<u32> {
        output.text()?.split(' ').next()?.parse().ok()
    }
}
