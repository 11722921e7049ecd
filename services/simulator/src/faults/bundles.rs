//! What some runs have on top of their workload: bundles, whose setups are slow, large or failing.

use std::time::Duration;

use fastrand::Rng;
use plimsoll_protocol::{Bundle, JobSpec};

use super::{
    chance::Chance,
    plan::Step,
    program::{GIB, Program},
    workload::CANARY,
};

/// As in [`super::serving`].
const STREAM: u64 = 0xb0d1_e504;
const SHARE: f64 = 0.2;

pub(super) fn add(seed: u64, steps: &mut [(Duration, Step)]) {
    let rng = &mut Rng::with_seed(seed ^ STREAM);
    if !rng.chance(SHARE) {
        return;
    }
    let bundles = Vec::from_iter((0..rng.u32(1..=2)).map(|number| draw(rng, number)));
    let share = rng.pick(&[0.2, 0.9]);
    let mut give = |job: &mut JobSpec| {
        if job.kind.as_deref() != Some(CANARY) && rng.chance(share) {
            job.bundle = Some(
                bundles[rng.u32(..bundles.len() as u32) as usize]
                    .clone()
                    .into(),
            );
        }
    };
    for (_, step) in steps {
        match step {
            Step::Submit(message) if let Ok(mut job) = JobSpec::parse(message.as_bytes()) => {
                give(&mut job);
                *message = serde_json::to_string(&job).expect("plain data");
            }
            Step::Call(job) | Step::Keep(job, _) => give(job),
            _ => {}
        }
    }
}

fn draw(rng: &mut Rng, number: u32) -> Bundle {
    let longest = rng.pick(&[0.002, 0.5, 3.0]);
    let setup = Program {
        // For fetching and unpacking.
        slow_start: rng.between(0.0, longest),
        length: rng.between(0.001, longest),
        cpus: 1.0,
        memory: rng.pick(&[GIB / 8, GIB / 8, GIB / 8, 6 * GIB, 40 * GIB]),
        missing_on: if rng.chance(0.2) { rng.u32(..16) } else { 0 },
        ..Program::default()
    };
    let mut bundle = Bundle::new(format!("sha256/{number:032x}{:032}", 0));
    bundle.setup = Some(setup.command());
    bundle
}
