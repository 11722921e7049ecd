//! Why a job could not start, and what its owner can do about it.

use std::io;

use plimsoll_protocol::{Command, Size};
use plimsoll_wire::Launch;

use super::{
    shell::{MAX_ARGUMENT, sole_program, wrapped_program},
    spawn::Step,
};

/// Linux's limit on one part of a path.
const MAX_NAME: usize = 255;

pub(super) fn explain(launch: &Launch, step: Step, cause: &io::Error) -> String {
    // Enough to recognise it, without echoing a whole message.
    let short = |text: &str| text.chars().take(200).collect::<String>();
    let name = match &launch.command {
        Command::Argv(words) => wrapped_program(words)
            .or(words.first().map(String::as_str))
            .unwrap_or_default(),
        Command::Shell(line) => sole_program(line).unwrap_or("sh"),
    };
    let program = short(name);
    let why = match (step, cause.raw_os_error().unwrap_or_default()) {
        (Step::Prepare, _) => return format!("cannot set up a process for {program:?}: {cause}"),
        (Step::User, _) => return format!("cannot change to the job's user: {cause}"),
        (Step::Folder, _) => {
            return match &launch.cwd {
                Some(cwd) => format!("cannot enter the folder {:?}: {cause}", short(cwd)),
                None => format!("cannot enter its scratch folder: {cause}"),
            };
        }
        (Step::Right, _) => format!(
            "{cause}: make it executable with `chmod +x`, keep it off `noexec` mounts, or put its \
             interpreter first, as in `sh SCRIPT`"
        ),
        (Step::Interpreter, _) => {
            "it exists, but its interpreter cannot be run: check its #! line \
            for a wrong path or a Windows line ending, or build it for this system's C library"
                .into()
        }
        (_, libc::ENOENT) if name.split('/').any(|part| part.len() > MAX_NAME) => format!(
            "its name of {} bytes is too long: give the program and its arguments as separate \
             words, or all as one string",
            name.len()
        ),
        (_, libc::ENOENT) if !name.contains('/') => {
            let is_line = name.contains(' ');
            let advice = if is_line {
                ": a shell's line needs `sh -c`"
            } else if launch.unpacked.is_some() {
                ": write ./ before a program of its bundle"
            } else {
                ""
            };
            return format!("{program:?} was not found in the job's PATH{advice}");
        }
        (_, libc::ENOENT) if !name.starts_with('/') && launch.unpacked.is_some() => {
            format!("{cause}: its bundle has no such file, or a link there leads nowhere")
        }
        (_, libc::ENOENT) if !name.starts_with('/') && launch.cwd.is_none() => {
            // A worker starts before any job's inputs are there.
            let remedy = match launch.warm {
                Some(_) => "bring the program with --bundle, give its whole path",
                None => "bring the program with --input",
            };
            format!(
                "{cause}: a job starts in an empty folder, so {remedy}, or use a shared folder \
                 with --here"
            )
        }
        (_, libc::EISDIR) => "it is a folder: name a program in it".into(),
        (_, libc::ENOEXEC) => format!(
            "{cause}: it is neither a script nor a program for this node's {}: build it for that, \
             or choose nodes with `requires`",
            std::env::consts::ARCH
        ),
        (_, libc::E2BIG) => format!(
            "{cause}: Linux allows {} for one argument or variable, and a quarter of the stack \
             limit for all: pass the data on stdin, or as an input file",
            Size(MAX_ARGUMENT as u64)
        ),
        _ => cause.to_string(),
    };
    format!("cannot run {program:?}: {why}")
}
