//! What the users of a simulated cluster do: submit jobs of every sort, cancel them, drain nodes,
//! cap kinds and change batches.

use std::time::Duration;

use fastrand::Rng;
use plimsoll_distributor::logic::{BatchRules, Drain, Setting};
use plimsoll_protocol::{JobId, JobSpec, Size, Timestamp, api::BatchChange};

use super::{
    chance::Chance,
    message::node_name,
    plan::{Setup, Step},
    program::{GIB, Program},
};

/// The values of the nodes' `pool` label.
pub(super) const GENERAL: &str = "general";
pub(super) const BYSTANDERS: &str = "bystanders";
/// The kind of the jobs that show whether the bystander is delayed.
pub(super) const CANARY: &str = "canary";
pub(super) const MAX_JOB_BYTES: usize = 2000;
/// Few, so that they collide.
const IDS: u32 = 6;
/// The first may have a cap throughout. The rules of the second change.
pub(super) const BATCHES: [&str; 2] = ["a", "b"];

#[derive(Debug, Clone, Copy)]
pub(super) enum Sort {
    Tiny,
    Short,
    Long,
    Hungry,
    Greedy,
    Busy,
    Hoarding,
}

/// The jobs come in bursts over so many seconds.
pub(super) fn draw(rng: &mut Rng, setup: &Setup, seconds: f64) -> Vec<(Duration, Step)> {
    use Sort::{Busy, Greedy, Hoarding, Hungry, Long, Short, Tiny};
    let (named, exclusive) = (rng.pick(&[0.0, 0.2, 0.6]), rng.pick(&[0.0, 0.2, 0.8]));
    let mut jobs = Vec::new();
    for _ in 0..rng.u32(3..=8) {
        let start = rng.between(0.0, seconds - 0.5);
        let sort = rng.pick(&[
            Tiny, Tiny, Short, Short, Long, Long, Hungry, Greedy, Busy, Hoarding,
        ]);
        let most = match sort {
            Tiny => 16,
            Greedy => 1,
            _ => 5,
        };
        let spread = rng.pick(&[0.0, 0.02, 0.5]);
        for _ in 0..rng.u32(1..=most) {
            let mut job = draw_job(rng, sort);
            job.id = rng.chance(named).then(|| chosen_id(rng));
            job.exclusive = rng.chance(exclusive).then_some(true);
            let at = start + rng.between(0.0, spread);
            jobs.push((at, job));
        }
    }
    jobs.sort_by_key(|(at, _)| *at);
    let (mut steps, mut ids) = (Vec::new(), Vec::new());
    let entangled = rng.pick(&[0.0, 0.1, 0.3]);
    for (seq, (at, mut job)) in (setup.last_seq + 1..).zip(jobs) {
        entangle(rng, &mut job, &ids, entangled);
        ids.push(job.id.clone().unwrap_or_else(|| JobId::from_seq(seq)));
        steps.push((at, Step::Submit(encode(rng, job))));
    }
    for index in 0..steps.len() {
        if rng.chance(0.08) {
            let longest = rng.pick(&[0.005, 2.0]);
            let at = steps[index].0 + rng.between(0.0, longest);
            let id = match rng.chance(named) {
                true => chosen_id(rng),
                false => JobId::from_seq(setup.last_seq + 1 + index as u64),
            };
            steps.push((at, Step::Cancel(id)));
        }
    }
    while rng.chance(0.3) {
        let (at, node) = (
            rng.between(0.0, seconds),
            rng.u32(..setup.nodes.len() as u32) as usize,
        );
        let drain = rng.pick(&[None, Some(false), Some(true), Some(true)]);
        steps.push((
            at,
            Step::Set(Setting::Drain(node_name(node), drain.map(Drain::new))),
        ));
    }
    let submits: Vec<_> = steps.iter().map(|(at, _)| *at).collect();
    let caps = rng.pick(&[0, 0, 2, 6]);
    for _ in 0..caps {
        // Most come while jobs are being placed.
        let spread = rng.pick(&[0.002, 0.5, 4.0]);
        let at = rng.pick(&submits) + rng.between(0.0, spread);
        let kind = rng.pick(&["tiny", "tiny", "short", "long"]).into();
        let most = rng.pick(&[None, None, Some(0), Some(1), Some(2)]);
        steps.push((at, Step::Set(Setting::Cap(kind, most))));
    }
    while entangled > 0.0 && rng.chance(0.6) {
        let at = rng.pick(&submits) + rng.between(0.0, 0.5);
        let mut change = BatchChange::new(BATCHES[1].into());
        change.priority = rng.pick(&[None, Some(-2), Some(2)]);
        change.max_running = Some(rng.pick(&[None, Some(0), Some(1), Some(2)]));
        change.halt_after = Some(rng.pick(&[None, Some(1), Some(2)]));
        let since = Timestamp::from_unix_millis(at.as_millis() as u64);
        let rules = BatchRules::new(&change.batch).changed(&change, u64::MAX, since);
        steps.push((at, Step::Set(Setting::Batch(rules))));
    }
    steps
}

/// Short jobs for the bystander, which nothing should delay.
pub(super) fn canaries(rng: &mut Rng, seconds: f64) -> Vec<(Duration, Step)> {
    let program = Program {
        length: Duration::from_millis(10),
        ..Program::default()
    };
    let json = serde_json::to_string(&job(CANARY, &program, BYSTANDERS)).expect("plain data");
    let canary = |_| (rng.between(1.0, seconds), Step::Submit(json.clone()));
    (0..6).map(canary).collect()
}

pub(super) fn job(kind: &str, program: &Program, pool: &str) -> JobSpec {
    let mut job = JobSpec::new(program.command());
    job.kind = Some(kind.into());
    job.requires.insert("pool".into(), pool.into());
    job
}

/// Puts a job in a batch, or makes it wait for one or for some of the `earlier` jobs.
fn entangle(rng: &mut Rng, job: &mut JobSpec, earlier: &[JobId], chance: f64) {
    job.batch = rng.chance(chance).then(|| rng.pick(&BATCHES).into());
    job.after_batch = rng.chance(chance / 2.0).then(|| rng.pick(&BATCHES).into());
    job.always = rng.chance(chance / 2.0);
    while !earlier.is_empty() && rng.chance(chance) {
        let back = rng.pick(&[0, 0, 1, 5]).min(earlier.len() - 1);
        job.after.push(match rng.chance(0.1) {
            true => chosen_id(rng),
            false => earlier[earlier.len() - 1 - back].clone(),
        });
    }
}

pub(super) fn chosen_id(rng: &mut Rng) -> JobId {
    format!("id{}", rng.u32(..IDS)).parse().expect("a valid id")
}

fn draw_program(rng: &mut Rng, sort: Sort) -> Program {
    let mut program = Program {
        length: match sort {
            Sort::Tiny => rng.between(0.000_5, 0.004),
            Sort::Short => rng.between(0.02, 0.6),
            Sort::Long | Sort::Busy => rng.between(2.0, 9.0),
            Sort::Hungry | Sort::Greedy | Sort::Hoarding => rng.between(0.5, 3.0),
        },
        slow_start: Duration::from_micros(if rng.chance(0.02) { 2_000_000 } else { 300 }),
        cpus: rng.pick(&[0.1, 1.0]),
        memory: GIB / 8,
        failures: rng.pick(&[0, 0, 0, 0, 0, 1, 2, u32::MAX]),
        ignores_sigterm: rng.chance(0.2),
        missing_on: if rng.chance(0.06) {
            rng.u32(..16) | rng.u32(..16)
        } else {
            0
        },
        // More than a node may send without a grant.
        output_bytes: if rng.chance(0.01) { 40_000 } else { 0 },
        ..Program::default()
    };
    match sort {
        Sort::Hungry => program.memory = rng.u64(4..=14) * GIB,
        Sort::Greedy => program.memory = rng.pick(&[20, 40]) * GIB,
        Sort::Hoarding => program.disk = rng.pick(&[20, 40, 40, 70]) * GIB,
        Sort::Busy => program.cpus = 3.0,
        Sort::Tiny | Sort::Short | Sort::Long => {}
    }
    program
}

pub(super) fn draw_job(rng: &mut Rng, sort: Sort) -> JobSpec {
    // A kind that lies about its jobs makes for wrong estimates.
    let kind = if rng.chance(0.1) { Sort::Tiny } else { sort };
    let program = draw_program(rng, sort);
    let nowhere = rng.chance(0.02);
    let pool = if nowhere { "none" } else { GENERAL };
    let mut job = job(&format!("{kind:?}").to_lowercase(), &program, pool);
    job.retries = rng.pick(&[0, 0, 1, 2]);
    job.retry_delay = rng.chance(0.3).then(|| rng.between(0.0, 0.5).into());
    job.priority = rng.pick(&[0, 0, 0, 0, 1, -1]);
    job.max_losses = rng.pick(&[None, None, None, Some(0), Some(1)]);
    job.timeout = rng.chance(0.1).then(|| rng.between(0.001, 3.0).into());
    job.deadline = (nowhere || rng.chance(0.08)).then(|| rng.between(0.001, 8.0).into());
    job.needs.memory = rng.chance(0.05).then_some(Size(8 * GIB));
    job.size = rng.chance(0.1).then_some((program.memory / GIB) as f64);
    job
}

/// The job's message, which now and then is no valid one.
fn encode(rng: &mut Rng, mut job: JobSpec) -> String {
    let flaw = rng.u32(..80);
    if flaw == 0 {
        job.env.insert("PADDING".into(), "x".repeat(MAX_JOB_BYTES));
    }
    let json = serde_json::to_string(&job).expect("plain data");
    match flaw {
        1 => json.replacen("kind", "knid", 1),
        2 => json[1..].into(),
        _ => json,
    }
}
