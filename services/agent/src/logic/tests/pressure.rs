//! Watermarks, freezing and eviction.

use super::*;

/// Job 1 is the oldest. None is growing any more.
fn using(units: &[u64]) -> Rig {
    let mut rig = Rig::new();
    for (n, units) in (1..).zip(units) {
        rig.start(job(n));
        rig.tree(n).memory = units * UNIT;
        rig.wait(1500);
    }
    rig
}

fn needing(number: u64, units: u64) -> Assignment {
    let mut assignment = job(number);
    assignment.estimate.mean.memory = units * UNIT;
    assignment
}

#[test]
fn the_recheck_refuses_only_what_measurements_rule_out() {
    let mut rig = Rig::new();
    rig.foreign = Resources {
        cpus: 2.0,
        memory: 20 * UNIT,
        disk: 0,
    };
    rig.start(needing(1, 500));
    rig.tree(1).memory = 30 * UNIT;
    rig.wait(100);
    rig.start(needing(2, 35));
    rig.start(needing(3, 45));
    assert_eq!(rig.running(), [1, 2]);
    assert!(rig.returned(3, ReturnReason::NoRoom));
}

#[test]
fn a_pause_is_repeated_and_ends_a_little_under_its_mark() {
    let mut rig = using(&[86]);
    rig.start(job(2));
    assert!(rig.returned(2, ReturnReason::NoRoom));
    rig.tree(1).memory = 84 * UNIT;
    rig.wait(100);
    rig.frames.clear();
    rig.wait(2000);
    assert!(rig.frames.len() >= 4);
    assert!(
        rig.frames
            .iter()
            .all(|(_, f)| f.gauge.paused == Some(Resource::Memory))
    );

    rig.tree(1).memory = 80 * UNIT;
    rig.wait(100);
    let (_, frame) = rig.frames.last().unwrap();
    assert!(frame.gauge.paused.is_none() && frame.usage.is_some());
}

#[test]
fn the_young_grower_is_frozen_at_once_and_evicted_after_two_seconds() {
    let mut rig = using(&[40, 20, 20]);
    rig.tree(1).memory += UNIT;
    rig.tree(3).memory += 13 * UNIT;
    rig.wait(100);
    assert_eq!(take(&mut rig.signals), [(3, Signal::Freeze)]);
    assert!(rig.loads.last().unwrap().gauge.share(Resource::Memory) > 0.92);
    rig.wait(1800);
    assert_eq!(rig.signals, []);

    // Its memory takes long to show as freed, and nobody else is taken meanwhile.
    rig.wait(5000);
    assert_eq!(rig.signals, [(3, Signal::Kill)]);
    rig.end(3, End::Stopped);
    assert_eq!(rig.cause(3), evicted(Resource::Memory));
    assert_eq!(rig.loads.last().unwrap().gauge.paused, None);
}

#[test]
fn recovery_thaws_and_time_frozen_does_not_count_towards_the_timeout() {
    let mut rig = using(&[50]);
    let mut assignment = job(2);
    assignment.launch.timeout = Some(Seconds(Duration::from_secs(1)));
    rig.start(assignment);
    rig.tree(2).memory = 45 * UNIT;
    rig.wait(1530);
    rig.end(1, End::ByItself);
    rig.wait(969);
    assert_eq!(
        take(&mut rig.signals),
        [(2, Signal::Freeze), (2, Signal::Thaw)]
    );
    rig.wait(1);
    assert_eq!(rig.signals, [(2, Signal::Terminate)]);
}

#[test]
fn passing_the_budget_evicts_without_waiting() {
    let mut rig = using(&[40, 40]);
    rig.tree(1).memory = 61 * UNIT;
    rig.wait(100);
    assert_eq!(rig.signals, [(2, Signal::Kill)]);
}

#[test]
fn disk_is_guarded_too_but_with_sigterm() {
    let mut rig = using(&[1, 1]);
    (rig.tree(1).disk, rig.tree(2).disk) = (50 * UNIT, 45 * UNIT);
    rig.wait(3000);
    assert_eq!(rig.signals, [(2, Signal::Freeze), (2, Signal::Terminate)]);
    rig.end(2, End::Stopped);
    assert_eq!(rig.cause(2), evicted(Resource::Disk));
}

#[test]
fn a_lone_job_may_use_the_whole_budget_and_no_more() {
    let mut rig = using(&[1, 10]);
    rig.tree(2).memory = 99 * UNIT;
    rig.wait(10_000);
    assert_eq!(rig.signals, []);
    rig.tree(2).memory = 101 * UNIT;
    rig.wait(50);
    assert_eq!(rig.signals, [(2, Signal::Kill)]);
    rig.end(2, End::Stopped);
    let (resource, used, limit) = (Resource::Memory, 101 * UNIT, 100 * UNIT);
    assert_eq!(
        rig.cause(2),
        Some(Cause::Outgrew {
            resource,
            used,
            limit
        })
    );
}

#[test]
fn no_job_is_stopped_on_one_sample() {
    let mut rig = using(&[40, 20]);
    rig.tree(1).memory = 120 * UNIT;
    let before = rig.samples;
    while rig.samples == before {
        rig.wait(1);
    }
    rig.tree(1).memory = 40 * UNIT;
    rig.wait(5000);
    assert_eq!(rig.signals, []);
    assert!(rig.loads.iter().all(|l| l.gauge.paused.is_none()));
}

#[test]
fn what_a_dying_job_has_not_freed_is_not_taken_for_company() {
    let mut rig = using(&[95]);
    (rig.tree(1).memory, rig.foreign.memory) = (0, 95 * UNIT);
    rig.wait(500);
    rig.end(1, End::OutOfMemory);
    assert!(matches!(rig.cause(1), Some(Cause::Outgrew { .. })));
}

#[test]
fn small_jobs_are_evicted_for_a_large_one_only_when_the_node_is_nearly_full() {
    let mut rig = using(&[4, 2, 88]);
    rig.wait(5000);
    assert_eq!(rig.signals, []);
    rig.tree(3).memory = 91 * UNIT;
    rig.wait(5000);
    assert_eq!(rig.signals, [(1, Signal::Kill)]);
}

#[test]
fn a_job_that_is_killed_beside_others_has_not_outgrown_the_node() {
    let mut rig = using(&[5, 90]);
    rig.end(2, End::OutOfMemory);
    assert_eq!(rig.cause(2), evicted(Resource::Memory));
}

#[test]
fn a_kill_by_the_kernel_is_the_jobs_fault_only_if_it_had_the_node_to_itself() {
    for (own, foreign, outgrew) in [
        (95, 2, true),
        (40, 55, false),
        (85, 14, false),
        (10, 0, false),
    ] {
        let mut rig = using(&[own]);
        rig.foreign.memory = foreign * UNIT;
        rig.wait(5000);
        assert_eq!(rig.signals, []);
        rig.end(1, End::OutOfMemory);
        assert_eq!(rig.cause(1) != evicted(Resource::Memory), outgrew);
    }
}

#[test]
fn sampling_quickens_as_memory_fills() {
    let samples_in_a_second = |units| {
        let mut rig = using(units);
        let before = rig.samples;
        rig.wait(1000);
        rig.samples - before
    };
    assert_eq!(samples_in_a_second(&[]), 2);
    assert!(samples_in_a_second(&[1]) <= 4);
    assert!(samples_in_a_second(&[88]) >= 40);
}
