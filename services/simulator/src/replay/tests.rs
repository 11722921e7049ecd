use super::{workload::Job, *};

const MIB: f64 = (1 << 20) as f64;

fn jobs(count: usize, kind: &str, seconds: f64, cpus: f64, mebibytes: f64) -> Vec<Job> {
    let job = Job {
        kind: kind.into(),
        seconds,
        cpus,
        peak_memory: mebibytes * MIB,
        parents: Vec::new(),
    };
    vec![job; count]
}

fn shape(nodes: usize, cpus: f64, mebibytes: u64) -> Shape {
    let memory = Size(mebibytes << 20);
    Shape {
        nodes,
        cpus,
        memory,
    }
}

/// Every job that fits a node must finish.
#[track_caller]
fn play(jobs: &[Job], shape: Shape, policy: Policy, seed: u64) -> Totals {
    let workload = Workload {
        jobs: jobs.to_vec(),
        filled_in: 0,
        remarks: Vec::new(),
    };
    let (outcome, _) = replay(&workload, shape, policy, seed);
    assert_eq!(outcome.totals.finished + outcome.left_out, jobs.len());
    outcome.totals
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 0.02, "{found}");
}

/// Kinds of very different weights, whose jobs differ among themselves.
fn pipeline() -> Vec<Job> {
    let mut all = [
        jobs(60, "align", 20.0, 1.0, 900.0),
        jobs(120, "sort", 5.0, 2.0, 150.0),
        jobs(200, "fetch", 3.0, 0.1, 20.0),
    ]
    .concat();
    let mut random = fastrand::Rng::with_seed(7);
    for job in &mut all {
        job.seconds *= 0.5 + random.f64();
        job.peak_memory *= 0.9 + 0.2 * random.f64();
    }
    all
}

#[test]
fn jobs_slow_down_when_cpus_are_oversubscribed() {
    let totals = play(
        &jobs(2, "a", 10.0, 3.0, 1.0),
        shape(1, 2.0, 1024),
        Policy::Slots,
        1,
    );
    assert_near(totals.makespan, 30.0);
    assert_near(totals.cpu_seconds, 60.0);
}

#[test]
fn a_node_past_its_memory_kills_a_job_whose_slot_then_stays_shut() {
    let totals = play(
        &jobs(2, "a", 10.0, 1.0, 625.0),
        shape(1, 2.0, 1000),
        Policy::Slots,
        1,
    );
    // Together they reach 1,000 MiB after 4 s.
    assert_eq!(totals.oom_kills, 1);
    assert_near(totals.wasted_cpu_seconds, 4.0);
    assert_near(totals.makespan, 20.0);
}

#[test]
fn children_wait_for_their_parents_and_a_job_that_fits_no_node_is_left_out() {
    let mut chain = jobs(3, "a", 10.0, 1.0, 1.0);
    (chain[1].parents, chain[2].parents) = (vec![0], vec![1]);
    chain[1].peak_memory = 2048.0 * MIB;
    for policy in [Policy::Adaptive, Policy::Slots, Policy::Oracle] {
        let totals = play(&chain, shape(2, 4.0, 1024), policy, 1);
        assert_eq!(totals.finished, 2);
        assert_near(totals.makespan, 20.0);
    }
}

#[test]
fn a_seed_repeats_its_figures_and_another_does_not() {
    let with = |seed| play(&pipeline(), shape(2, 8.0, 4096), Policy::Adaptive, seed);
    let first = with(1);
    assert_eq!(first, with(1));
    assert_ne!(first, with(2));
}

#[test]
fn told_nothing_it_keeps_up_with_the_oracle_where_slots_run_out_of_memory() {
    let policies = [Policy::Adaptive, Policy::Oracle, Policy::Slots];
    let [adaptive, oracle, slots] = policies.map(|p| play(&pipeline(), shape(2, 8.0, 4096), p, 1));
    assert!(
        adaptive.makespan < 1.15 * oracle.makespan,
        "{adaptive:?} {oracle:?}"
    );
    assert!(adaptive.wasted_cpu_seconds < 0.03 * adaptive.cpu_seconds);
    assert_eq!((adaptive.oom_kills, oracle.oom_kills), (0, 0));
    assert!(slots.oom_kills > 0);
}

#[test]
fn jobs_that_only_wait_are_not_limited_to_one_for_each_cpu() {
    let waiters = jobs(200, "fetch", 2.0, 0.01, 2.0);
    let with = |policy| play(&waiters, shape(1, 2.0, 1024), policy, 1).makespan;
    assert!(with(Policy::Adaptive) < with(Policy::Slots) / 10.0);
}

#[test]
fn the_command_prints_the_figures_and_draws_them() {
    let folder = tempfile::tempdir().unwrap();
    let (file, svg) = (folder.path().join("<a>.txt"), folder.path().join("use.svg"));
    let trace = "name\trealtime\t%cpu\tpeak_rss\nA (1)\t2s\t100%\t1 MB\nB\t1s\t100%\t9 GB\n";
    fs::write(&file, trace).unwrap();
    let args = Args {
        file,
        shape: shape(1, 2.0, 1024),
        policy: Policy::Adaptive,
        seed: 1,
        svg: Some(svg.clone()),
    };
    let mut out = Vec::new();
    run(&args, true, &mut out).unwrap();
    let printed: serde_json::Value = serde_json::from_slice(&out).unwrap();
    let counts = ["jobs", "finished", "left_out"].map(|field| printed[field].as_u64());
    assert_eq!(counts, [Some(2), Some(1), Some(1)]);
    assert_near(printed["makespan"].as_f64().unwrap(), 2.0);
    assert!(fs::read_to_string(svg).unwrap().contains("&lt;a&gt;.txt"));
}

#[test]
fn a_job_that_all_but_fills_a_node_finishes_beside_small_ones() {
    let mut all = jobs(100, "small", 10.0, 0.5, 30.0);
    all.extend(jobs(3, "large", 10.0, 1.0, 1000.0));
    for seed in 1..4 {
        let totals = play(&all, shape(1, 4.0, 1024), Policy::Adaptive, seed);
        assert_eq!(totals.oom_kills, 0);
    }
}
