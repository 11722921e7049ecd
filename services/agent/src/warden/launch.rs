//! Turns an assignment into a process. It runs on a worker, since any step may block.

use std::{
    collections::BTreeMap,
    ffi::CString,
    fs::File,
    io::{self, ErrorKind},
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::Path,
};

use plimsoll_protocol::Command;
use plimsoll_wire::{Assignment, Launch};
use rustix::{
    fs::{MemfdFlags, memfd_create},
    process::Rlimit,
};

use super::{
    Setup,
    scratch::Scratch,
    shell::{sole_program, wrapped_program},
    spawn::{Plan, Startup, Step, spawn},
};

const SHELL: &str = "/bin/sh";

pub(super) struct Launcher {
    pub(super) setup: Setup,
    /// The limit that the agent was started with. Jobs get it, not the warden's raised one.
    open_files: Rlimit,
    null: OwnedFd,
}

fn c_string(bytes: impl Into<Vec<u8>>) -> io::Result<CString> {
    Ok(CString::new(bytes)?)
}

fn candidates(program: &str, path: &str) -> io::Result<Vec<CString>> {
    if program.contains('/') {
        return Ok(vec![c_string(program)?]);
    }
    let place = |folder| Path::new(folder).join(program);
    let places = path.split(':').map(place);
    places.map(|p| c_string(p.as_os_str().as_bytes())).collect()
}

impl Launcher {
    pub(super) fn new(setup: Setup, open_files: Rlimit) -> io::Result<Self> {
        Ok(Self {
            setup,
            open_files,
            null: File::open("/dev/null")?.into(),
        })
    }

    /// An error means that there is no process. If there is one, `startup` tells how far it got.
    pub(super) fn launch(
        &self,
        assignment: &Assignment,
        scratch: Option<&Scratch>,
        outputs: [OwnedFd; 2],
        startup: &Startup,
    ) -> io::Result<()> {
        let launch = &assignment.launch;
        let user = self.setup.user.as_ref();
        let folder = match scratch {
            Some(scratch) => scratch.create(user)?.as_os_str().as_bytes(),
            None => launch.cwd.as_deref().unwrap_or_default().as_bytes(),
        };
        if let Some(user) = user {
            // The pipes must be the job user's, or the job could not open `/dev/stdout`.
            for pipe in &outputs {
                std::os::unix::fs::fchown(pipe, Some(user.uid), Some(user.gid))?;
            }
        }
        let stdin = match launch.stdin_file {
            Some(_) => Some(File::open(self.setup.places.stdin(assignment.attempt))?.into()),
            None if launch.stdin.is_empty() => None,
            None => Some(in_memory(&launch.stdin.0)?),
        };

        let number = assignment.number.to_string();
        let mut env = BTreeMap::from([
            ("PLIMSOLL_JOB_ID", assignment.id.as_str()),
            ("PLIMSOLL_ATTEMPT", number.as_str()),
        ]);
        let layers = self.setup.env.iter().chain(&launch.env);
        env.extend(layers.map(|(name, value)| (name.as_str(), value.as_str())));
        let path = env.get("PATH").copied().unwrap_or_default();
        let (program, argv, required) = match &launch.command {
            Command::Argv(words) => {
                let argv: Vec<_> = words.iter().map(String::as_str).collect();
                let program = argv.first().copied().unwrap_or_default();
                (program, argv, wrapped_program(words))
            }
            Command::Shell(line) => (SHELL, vec!["sh", "-c", line], sole_program(line)),
        };
        let variable = |(name, value)| c_string([name, "=", value].concat());
        let plan = Plan {
            candidates: candidates(program, path)?,
            required: required.map_or(Ok(Vec::new()), |program| candidates(program, path))?,
            argv: argv.into_iter().map(c_string).collect::<Result<_, _>>()?,
            env: env.into_iter().map(variable).collect::<Result<_, _>>()?,
            folder: c_string(folder)?,
            is_scratch: scratch.is_some(),
            stdio: [
                stdin.as_ref().unwrap_or(&self.null),
                &outputs[0],
                &outputs[1],
            ],
            user,
            open_files: self.open_files,
        };
        spawn(&plan, startup)
    }
}

/// Input as a file, which nobody has to feed.
fn in_memory(bytes: &[u8]) -> io::Result<OwnedFd> {
    let file = File::from(memfd_create(c"stdin", MemfdFlags::CLOEXEC)?);
    file.write_all_at(bytes, 0)?;
    Ok(file.into())
}

/// Why a job could not start, for its owner.
pub(super) fn explain(launch: &Launch, step: Step, cause: &io::Error) -> String {
    // Enough to recognise it, without echoing a whole message.
    let short = |text: &str| text.chars().take(200).collect::<String>();
    let program = short(match &launch.command {
        Command::Argv(words) => wrapped_program(words)
            .or(words.first().map(String::as_str))
            .unwrap_or_default(),
        Command::Shell(line) => sole_program(line).unwrap_or(SHELL),
    });
    match (step, &launch.cwd) {
        (Step::Program, _) if cause.kind() == ErrorKind::NotFound && !program.contains('/') => {
            format!("{program:?} was not found in the job's PATH")
        }
        (Step::Program, _) => format!("cannot run {program:?}: {cause}"),
        (Step::Folder, Some(cwd)) => format!("cannot enter the folder {:?}: {cause}", short(cwd)),
        (Step::User, _) => format!("cannot change to the agent's --job-user: {cause}"),
        _ => format!("cannot set up a process for {program:?}: {cause}"),
    }
}
