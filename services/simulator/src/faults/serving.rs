//! What some runs have on top of their workload: warm jobs, urgent jobs, calls and kept workers.

use std::time::Duration;

use fastrand::Rng;
use plimsoll_protocol::{JobId, JobSpec};

use super::{
    chance::Chance,
    plan::{Setup, Step},
    program::{Flaw, GIB, Program, Server},
    workload::{self, CANARY, GENERAL, Sort},
};

/// Parts these draws from the plan's own, so that the other runs are what they would be without them.
/// With this value, the rare seeds that the tests pin are among those others.
const STREAM: u64 = 0x5e12_7e06;
/// Of all runs.
const SHARE: f64 = 0.4;
/// Of those, the few that wait out the workers' idle hour, which costs as much as a hundred others.
const LONG_SHARE: f64 = 0.002;

pub(super) fn add(seed: u64, setup: &mut Setup, steps: &mut Vec<(Duration, Step)>) {
    let rng = &mut Rng::with_seed(seed ^ STREAM);
    if !rng.chance(SHARE) {
        return;
    }
    let is_long = rng.chance(LONG_SHARE);
    (setup.nodes.iter_mut()).for_each(|node| node.outlasts_workers = is_long);
    let servers: Vec<_> = (0..rng.u32(1..=3)).map(|_| draw_server(rng)).collect();
    let times: Vec<_> = steps.iter().map(|(at, _)| *at).collect();
    let (warm, urgent) = (rng.pick(&[0.0, 0.3, 0.9]), rng.pick(&[0.0, 0.1, 0.5]));
    for (tag, (_, step)) in (1..).zip(steps.iter_mut()) {
        if let Step::Submit(message) = step
            && let Ok(mut job) = JobSpec::parse(message.as_bytes())
            && job.kind.as_deref() != Some(CANARY)
        {
            Program {
                tag,
                ..Program::of(&job)
            }
            .give_to(&mut job);
            job.urgent = rng.chance(urgent).then_some(true);
            if rng.chance(warm) {
                let server = rng.pick(&servers);
                make_warm(rng, &mut job, server);
            }
            *message = serde_json::to_string(&job).expect("plain data");
        }
    }
    for _ in 0..rng.u32(..=5) {
        // They begin shortly before a fault or another job.
        let start = rng.pick(&times).saturating_sub(rng.between(0.0, 0.5));
        let server = rng.chance(0.8).then(|| rng.pick(&servers));
        draw_calls(rng, start, server, steps);
    }
    // A kept worker that hangs would hold up the run for its ten minutes.
    for server in servers.into_iter().filter(|s| s.flaw != Some(Flaw::Hangs)) {
        if rng.chance(0.2) {
            let mut job = workload::job("tiny", &Program::default(), GENERAL);
            server.serve(&mut job);
            let (start, keep) = (rng.pick(&times), Step::Keep(Box::new(job), rng.u32(1..=3)));
            steps.extend([0, 1, 5].map(|s| (start + Duration::from_secs(s), keep.clone())));
        }
    }
}

fn draw_server(rng: &mut Rng) -> Server {
    let longest = rng.pick(&[0.002, 0.5, 3.0]);
    Server {
        start: rng.between(0.001, longest),
        memory: rng.pick(&[GIB / 16, GIB / 16, 2 * GIB, 6 * GIB]),
        leak: rng.pick(&[0, 0, 0, GIB / 64, GIB / 2]),
        missing_on: if rng.chance(0.1) { rng.u32(..16) } else { 0 },
        flaw: (rng.chance(0.12)).then(|| rng.pick(&[Flaw::Hangs, Flaw::DiesStarting])),
    }
}

fn make_warm(rng: &mut Rng, job: &mut JobSpec, server: Server) {
    let program = Program {
        flaw: (rng.chance(0.1)).then(|| rng.pick(&[Flaw::Crashes, Flaw::Leaves])),
        // A worker's jobs share its folder, which this model leaves empty.
        disk: 0,
        ..Program::of(job)
    };
    server.serve(job);
    program.give_to(job);
    if server.flaw == Some(Flaw::Hangs) {
        job.deadline.get_or_insert(rng.between(0.5, 8.0).into());
    }
}

/// A burst or a flow of calls of one kind.
fn draw_calls(
    rng: &mut Rng,
    start: Duration,
    server: Option<Server>,
    steps: &mut Vec<(Duration, Step)>,
) {
    use Sort::{Busy, Hungry, Long, Short, Tiny};
    let sort = rng.pick(&[Tiny, Tiny, Tiny, Short, Short, Long, Hungry, Busy]);
    let most = if matches!(sort, Tiny | Short) { 30 } else { 3 };
    let (spread, all_fail) = (rng.pick(&[0.0, 0.1, 1.0, 5.0]), rng.chance(0.1));
    for _ in 0..rng.u32(1..=most) {
        let mut job = workload::draw_job(rng, sort);
        let mut program = Program::of(&job);
        if all_fail {
            program.failures = u32::MAX;
        }
        program.give_to(&mut job);
        server.inspect(|server| make_warm(rng, &mut job, *server));
        job.urgent = rng.chance(0.1).then_some(false);
        let id: JobId = match rng.chance(0.05) {
            true => workload::chosen_id(rng),
            false => format!("c{}", steps.len()).parse().expect("a valid id"),
        };
        let at = start + rng.between(0.0, spread);
        if rng.chance(0.08) {
            let longest = rng.pick(&[0.005, 2.0]);
            steps.push((at + rng.between(0.0, longest), Step::Cancel(id.clone())));
        }
        job.id = Some(id);
        steps.push((at, Step::Call(Box::new(job))));
    }
}
