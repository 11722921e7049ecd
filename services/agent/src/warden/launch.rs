//! Turns an assignment into a process. It runs on a thread, since any step may block.

use std::{
    borrow::Cow,
    ffi::CString,
    fs::File,
    io,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    sync::Once,
};

use plimsoll_protocol::Command;
use plimsoll_wire::Assignment;
use rustix::{
    fs::{MemfdFlags, memfd_create},
    process::Rlimit,
};

use super::{
    Setup,
    pipes::Pipes,
    program::{Program, SHELL},
    scratch::Scratch,
    secrets,
    shell::{fit_line, sole_program, wrapped_program},
    spawn::{Plan, Startup, spawn},
    variables::Variables,
};
use crate::{logic::SetupId, measure::Mark};

pub(super) struct Launcher {
    pub(super) setup: Setup,
    open_files: Rlimit,
    mark: Option<Mark>,
    null: OwnedFd,
    warned_of_tmpdir: Once,
}

fn c_string(bytes: impl Into<Vec<u8>>) -> io::Result<CString> {
    Ok(CString::new(bytes)?)
}

impl Launcher {
    pub(super) fn new(setup: Setup, open_files: Rlimit) -> io::Result<Self> {
        Ok(Self {
            setup,
            open_files,
            mark: Mark::of_this_warden(),
            null: File::open("/dev/null")?.into(),
            warned_of_tmpdir: Once::new(),
        })
    }

    /// An error means that there is no process. If there is one, `startup` tells how far it got.
    pub(super) fn launch(
        &self,
        assignment: &Assignment,
        variables: &Variables,
        scratch: &Scratch,
        outputs: [OwnedFd; 2],
        worker: Option<Pipes>,
        startup: &Startup,
    ) -> io::Result<()> {
        let launch = &assignment.launch;
        let user = scratch.user.as_deref();
        scratch.create()?;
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

        let mut env = variables.of(assignment, user);
        let mut secrets = Vec::new();
        for name in launch.service.iter().flat_map(|service| &service.secrets) {
            env.remove(name.as_str());
            secrets.push(secrets::variable(self.setup.secrets.as_deref(), name));
        }
        let path = env.get("PATH").map_or("", Cow::as_ref);
        let shell = SHELL.to_string_lossy();
        let (name, argv, required) = match &launch.command {
            Command::Argv(words) => {
                let argv: Vec<_> = words.iter().map(String::as_str).collect();
                let name = argv.first().copied().unwrap_or_default();
                (name, argv, wrapped_program(words))
            }
            Command::Shell(line) => (&*shell, vec!["sh", "-c", line], sole_program(line)),
        };
        let argv = fit_line(&argv).into_iter().map(c_string);
        let variable = |(name, value): (&&str, &Cow<str>)| c_string([name, "=", value].concat());
        let tmpdir =
            (!env.contains_key("TMPDIR")).then(|| self.setup.folders.shorten(scratch.tmp()));
        let plan = Plan {
            program: Program { name, path },
            required: required.map(|name| Program { name, path }),
            only_checks: launch.probe && launch.warm.is_none(),
            argv: argv.collect::<Result<_, _>>()?,
            env: env
                .iter()
                .map(variable)
                .chain(secrets)
                .collect::<Result<_, _>>()?,
            tmpdir: (tmpdir.map(|tmp| c_string([b"TMPDIR=", tmp.as_os_str().as_bytes()].concat())))
                .transpose()?,
            folder: match &launch.cwd {
                Some(cwd) => c_string(cwd.as_str())?,
                None => c_string(scratch.work().as_os_str().as_bytes())?,
            },
            is_scratch: launch.cwd.is_none(),
            descriptors: match &worker {
                Some([prints, requests, replies]) => {
                    vec![&self.null, prints, prints, requests, replies]
                }
                None if SetupId::of(assignment.attempt).is_some() => {
                    vec![&self.null, &outputs[1], &outputs[1]]
                }
                None => vec![
                    stdin.as_ref().unwrap_or(&self.null),
                    &outputs[0],
                    &outputs[1],
                ],
            },
            user,
            obeys_modes: launch.unpacked.is_some(),
            open_files: self.open_files,
            mark: self.mark,
        };
        spawn(&plan, startup)?;
        if startup.lacks_tmpdir() {
            let folder = self.setup.folders.jobs.display();
            self.warned_of_tmpdir.call_once(|| {
                super::warn(format_args!(
                    "jobs get no TMPDIR, since their user cannot reach {folder}: let that user \
                     through with `chmod o+x`, or choose another --work-dir"
                ));
            });
        }
        Ok(())
    }
}

/// Input as a file, which nobody has to feed.
fn in_memory(bytes: &[u8]) -> io::Result<OwnedFd> {
    let file = File::from(memfd_create(c"stdin", MemfdFlags::CLOEXEC)?);
    file.write_all_at(bytes, 0)?;
    Ok(file.into())
}
