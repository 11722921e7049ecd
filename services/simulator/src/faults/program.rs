//! What a pretend process does. It travels in the job's command, as any program would, or in its
//! stdin if the command is a worker's.

use std::time::Duration;

use plimsoll_protocol::{Command, Data, JobSpec, Output};
use plimsoll_wire::{AttemptId, Launch};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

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
    /// Unless it is 0, its output has it, and no other job's does.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub tag: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flaw: Option<Flaw>,
}

fn is_zero(tag: &u64) -> bool {
    *tag == 0
}

/// What a worker does apart from its jobs.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Server {
    /// From its process's start until it is ready.
    pub start: Duration,
    /// What it then has, and what each job adds to that for good.
    pub memory: u64,
    pub leak: u64,
    /// A bit for each node that lacks it.
    pub missing_on: u32,
    pub flaw: Option<Flaw>,
}

/// How a worker misbehaves: the first two as a [`Server`], and the others over one job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Flaw {
    /// It never gets ready.
    Hangs,
    DiesStarting,
    /// It dies in place of replying.
    Crashes,
    /// It exits a moment after its reply.
    Leaves,
}

fn pretend(what: &impl Serialize) -> Command {
    Command::argv([
        "pretend".into(),
        serde_json::to_string(what).expect("plain data"),
    ])
}

fn pretended<T: DeserializeOwned>(command: &Command) -> Option<T> {
    match command {
        Command::Argv(words) => serde_json::from_str(words.last()?).ok(),
        Command::Shell(_) => None,
    }
}

impl Server {
    /// Makes a job a warm one of this worker.
    pub(super) fn serve(&self, job: &mut JobSpec) {
        Program::of(job).give_to(job);
        (job.command, job.warm) = (pretend(self), true);
    }

    pub(super) fn of(command: &Command) -> Option<Self> {
        pretended(command)
    }
}

impl Program {
    pub(super) fn command(&self) -> Command {
        pretend(self)
    }

    /// Puts it in a job's stdin, which outweighs its command.
    pub(super) fn give_to(&self, job: &mut JobSpec) {
        job.stdin = Data(serde_json::to_vec(self).expect("plain data"));
    }

    pub(super) fn in_stdin(stdin: &Data) -> Option<Self> {
        serde_json::from_slice(&stdin.0).ok()
    }

    pub(super) fn of(job: &JobSpec) -> Self {
        Self::find(&job.command, &job.stdin)
    }

    /// What its bundle's setup does, if it has one.
    pub(super) fn setup_of(job: &JobSpec) -> Option<Self> {
        pretended(job.bundle.as_ref()?.setup.as_ref()?)
    }

    pub(super) fn launched_by(launch: &Launch) -> Self {
        Self::find(&launch.command, &launch.stdin)
    }

    fn find(command: &Command, stdin: &Data) -> Self {
        let program = Self::in_stdin(stdin).or_else(|| pretended(command));
        program.expect("every valid job has a program")
    }

    /// The share of its peaks that it uses after running for so long.
    pub(super) fn grown(&self, progress: Duration) -> f64 {
        (2.0 * progress.div_duration_f64(self.length)).min(1.0)
    }

    /// It names its attempt, so that an outcome can be traced to the process behind it.
    pub(super) fn output(&self, attempt: AttemptId) -> Vec<u8> {
        let mut output = match self.tag {
            0 => format!("{} ", attempt.1).into_bytes(),
            tag => format!("{} {tag} ", attempt.1).into_bytes(),
        };
        output.resize(output.len().max(self.output_bytes), b'.');
        output
    }

    /// Whether this job's process wrote this, as far as can be told.
    pub(super) fn wrote(&self, output: &Output) -> bool {
        let tag = output
            .text()
            .and_then(|text| text.split(' ').nth(1)?.parse().ok());
        tag.is_none_or(|tag: u64| tag == self.tag)
    }

    /// The assignment whose process wrote this.
    pub(super) fn author(output: &Output) -> Option<u32> {
        output.text()?.split(' ').next()?.parse().ok()
    }
}
