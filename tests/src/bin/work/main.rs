//! A job with known needs, for tests and benchmarks. It takes the steps that its arguments name:
//!
//! | Step | Does |
//! |---|---|
//! | `take=MIB` | Takes memory, and keeps it |
//! | `write=MIB` | Adds to a file in its folder |
//! | `files=COUNT` | Makes empty files in its folder |
//! | `sleep=SECONDS` | Waits |
//! | `compute=SECONDS` | Uses this much CPU time |
//! | `spin=THREADS` | Keeps threads busy from now on |
//! | `sh=COMMAND` | Runs a command to its end |
//! | `fork=COUNT` | Becomes so many processes, which each take the other steps |
//! | `vfork=SECONDS` | Waits for a child that stays in its memory for this long, as if to `exec` |
//! | `behead` | Ends its main thread, and takes the other steps in another |
//! | `exit=CODE` | Exits at once |
//! | `serve` | Becomes a [`worker`], and takes the other steps once its requests end |
//!
//! [`hold`] has further steps.

mod hold;
mod worker;

use std::{fs::File, hint::black_box, io::Write, process::Command, thread, time::Duration};

use anyhow::ensure;
use rustix::time::{ClockId, clock_gettime};

fn main() -> anyhow::Result<()> {
    take_steps(Vec::from_iter(std::env::args().skip(1)).into_iter())
}

fn take_steps(mut steps: std::vec::IntoIter<String>) -> anyhow::Result<()> {
    let mut state = State::default();
    while let Some(step) = steps.next() {
        match step.split_once('=').unwrap_or((&step, "")) {
            ("behead", _) => {
                let rest = std::mem::take(&mut steps);
                thread::spawn(|| std::process::exit(take_steps(rest).is_err().into()));
                // SAFETY: the other thread borrows nothing from this one.
                unsafe { libc::syscall(libc::SYS_exit, 0) };
            }
            ("serve", _) => worker::serve(&mut state)?,
            (verb, value) => state.step(verb, value)?,
        }
    }
    // A job ends with its first process, so that one waits for its copies.
    while rustix::process::wait(rustix::process::WaitOptions::empty()).is_ok() {}
    Ok(())
}

/// What one step leaves to the next.
#[derive(Default)]
struct State {
    taken: Vec<Vec<u8>>,
    held: hold::Held,
    /// For the commands of `sh`.
    env: Vec<(&'static str, String)>,
}

impl State {
    fn step(&mut self, verb: &str, value: &str) -> anyhow::Result<()> {
        match verb {
            "take" => (self.taken).push(black_box(vec![1_u8; value.parse::<usize>()? << 20])),
            "write" => {
                let file = File::options().create(true).append(true).open("data")?;
                write(&file, value.parse()?)?;
            }
            "files" => (0..value.parse()?)
                .try_for_each(|n: u32| File::create(format!("file-{n}")).map(drop))?,
            "sleep" => thread::sleep(Duration::try_from_secs_f64(value.parse()?)?),
            "compute" => compute(value.parse()?),
            "spin" => (0..value.parse()?).for_each(|_: u32| {
                thread::spawn(|| compute(f64::INFINITY));
            }),
            "sh" => {
                let mut shell = Command::new("sh");
                shell.args(["-c", value]).envs(self.env.clone());
                ensure!(shell.status()?.success());
            }
            "vfork" => vfork(Duration::try_from_secs_f64(value.parse()?)?)?,
            // SAFETY: no test forks once there are threads.
            "fork" => drop((1..value.parse()?).find(|_: &u32| unsafe { libc::fork() } == 0)),
            "exit" => std::process::exit(value.parse()?),
            _ => self.held.step(verb, value)?,
        }
        Ok(())
    }
}

fn write(mut file: &File, mebibytes: usize) -> std::io::Result<()> {
    // Noise, which no file system can compress.
    let mut block = vec![0; 1 << 20];
    fastrand::fill(&mut block);
    (0..mebibytes).try_for_each(|_| file.write_all(&block))
}

fn vfork(mut time: Duration) -> anyhow::Result<()> {
    extern "C" fn sleep(time: *mut libc::c_void) -> i32 {
        // SAFETY: its parent keeps the value until this child has exited.
        thread::sleep(unsafe { *time.cast() });
        0
    }
    let mut stack = vec![0_u128; 1 << 12];
    let (top, time) = (stack.as_mut_ptr_range().end, &raw mut time);
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the child has a stack of its own, and the call returns only when it has exited.
    ensure!(unsafe { libc::clone(sleep, top.cast(), flags, time.cast()) } > 0);
    Ok(())
}

fn compute(seconds: f64) {
    let used = || {
        let time = clock_gettime(ClockId::ThreadCPUTime);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    let end = used() + seconds;
    while used() < end {
        black_box((0..10_000_u64).map(black_box).sum::<u64>());
    }
}
