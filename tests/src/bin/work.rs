//! A job with known needs, for tests and benchmarks. It takes the steps that its arguments name:
//!
//! | Step | Does |
//! |---|---|
//! | `take=MIB` | Takes memory, and keeps it |
//! | `write=MIB` | Adds to a file in its folder |
//! | `sleep=SECONDS` | Waits |
//! | `compute=SECONDS` | Uses this much CPU time |
//! | `spin=THREADS` | Keeps threads busy from now on |
//! | `sh=COMMAND` | Runs a command to its end |

use std::{fs::File, hint::black_box, io::Write, process::Command, thread, time::Duration};

use anyhow::{Context, bail, ensure};
use rustix::time::{ClockId, clock_gettime};

fn main() -> anyhow::Result<()> {
    let mut taken = Vec::new();
    for step in std::env::args().skip(1) {
        let (verb, value) = step.split_once('=').context("a step is VERB=VALUE")?;
        match verb {
            "take" => taken.push(black_box(vec![1_u8; value.parse::<usize>()? << 20])),
            "write" => write(value.parse()?)?,
            "sleep" => thread::sleep(Duration::try_from_secs_f64(value.parse()?)?),
            "compute" => compute(value.parse()?),
            "spin" => (0..value.parse()?).for_each(|_: u32| {
                thread::spawn(|| compute(f64::INFINITY));
            }),
            "sh" => ensure!(Command::new("sh").args(["-c", value]).status()?.success()),
            _ => bail!("there is no step {verb:?}"),
        }
    }
    Ok(())
}

fn write(mebibytes: usize) -> std::io::Result<()> {
    let mut file = File::options().create(true).append(true).open("data")?;
    // Noise, which no file system can compress.
    let mut block = vec![0; 1 << 20];
    fastrand::fill(&mut block);
    (0..mebibytes).try_for_each(|_| file.write_all(&block))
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
