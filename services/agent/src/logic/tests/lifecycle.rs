//! Starting, stopping and reporting.

use super::*;

fn in_slots(number: u64, slots: u32) -> Assignment {
    Assignment {
        slots,
        ..job(number)
    }
}

fn exclusive(number: u64) -> Assignment {
    let mut assignment = job(number);
    assignment.launch.exclusive = true;
    assignment
}

#[test]
fn a_backlog_waits_for_its_own_lane_until_recalled_or_out_of_patience() {
    let mut rig = Rig::new();
    (1..=4).for_each(|n| rig.start(in_slots(n, 1)));
    rig.start(Assignment {
        class: ClassId(1),
        ..job(5)
    });
    assert_eq!(rig.running(), [1, 5]);
    rig.end(5, End::ByItself);
    assert_eq!(rig.running(), [1]);
    rig.end(1, End::ByItself);
    assert_eq!(rig.running(), [2]);

    rig.order(Order::Recall(id(2)));
    rig.order(Order::Recall(id(3)));
    rig.wait(1000);
    assert_eq!(rig.running(), [2]);
    assert!(!rig.returned(2, ReturnReason::Recalled));
    assert!(rig.returned(3, ReturnReason::Recalled));
    assert!(rig.returned(4, ReturnReason::NoSlot));
}

#[test]
fn max_jobs_is_a_ceiling_and_a_repeated_start_is_ignored() {
    let mut rig = Rig::with_max_jobs(Some(2));
    [1, 1, 2, 3].into_iter().for_each(|n| rig.start(job(n)));
    assert_eq!(rig.running(), [1, 2]);
    rig.end(1, End::ByItself);
    rig.start(job(1));
    rig.end(2, End::ByItself);
    assert_eq!(rig.running(), [3]);
}

#[test]
fn a_new_session_gets_the_inventory_and_fences_the_old_one() {
    let mut rig = Rig::new();
    (1..=3).for_each(|n| rig.start(job(n)));
    rig.end(1, End::ByItself);
    rig.end(2, End::ByItself);
    rig.order(Order::Release(id(1)));
    rig.start(in_slots(4, 1));
    rig.reports.clear();

    rig.open(3);
    let [Report::Inventory(inventory), Report::Ended(ended)] = &rig.reports[..] else {
        panic!("{:?}", rig.reports);
    };
    let inventory: Vec<_> = inventory
        .iter()
        .map(|h| (h.attempt.job(), h.ending))
        .collect();
    assert_eq!(
        (inventory, ended.attempt),
        (vec![(3, false), (2, true)], id(2))
    );
    rig.end(3, End::ByItself);

    rig.open(2);
    rig.start(job(5));
    assert!(rig.running().is_empty());
}

#[test]
fn a_timeout_brings_sigterm_and_then_sigkill() {
    let mut rig = Rig::new();
    let mut assignment = job(1);
    assignment.launch.timeout = Some(Seconds(Duration::from_secs(5)));
    rig.start(assignment);
    rig.wait(4999);
    assert_eq!(rig.signals, []);
    rig.wait(2000);
    assert_eq!(take(&mut rig.signals), [(1, Signal::Terminate)]);
    rig.wait(1);
    assert_eq!(rig.signals, [(1, Signal::Kill)]);
    rig.end(1, End::Stopped);
    assert_eq!(rig.cause(1), Some(Cause::TimedOut));
}

/// A job with a timeout of 5 s, whose process does not exist yet.
fn slow_to_start() -> Rig {
    let mut rig = Rig::new();
    let mut assignment = job(1);
    assignment.launch.timeout = Some(Seconds(Duration::from_secs(5)));
    rig.start(assignment);
    rig.agent.running.get_mut(&id(1)).unwrap().started = None;
    rig
}

fn assert_times_out_in_five_seconds(mut rig: Rig) {
    rig.wait(4999);
    assert_eq!(rig.signals, []);
    rig.wait(1);
    assert_eq!(rig.signals, [(1, Signal::Terminate)]);
}

#[test]
fn a_start_that_hangs_times_out() {
    assert_times_out_in_five_seconds(slow_to_start());
}

#[test]
fn a_program_that_was_slow_to_start_gets_its_whole_timeout() {
    let mut rig = slow_to_start();
    rig.wait(4000);
    rig.input(Input::Host(Event::Started(id(1))));
    assert_times_out_in_five_seconds(rig);
}

#[test]
fn a_start_that_waited_for_a_suspended_agent_gets_its_whole_timeout() {
    let mut rig = slow_to_start();
    rig.now = rig.now + Duration::from_secs(9);
    rig.settle();
    assert_times_out_in_five_seconds(rig);
}

#[test]
fn a_job_that_ends_before_the_signal_reaches_it_keeps_its_result() {
    let mut rig = Rig::new();
    rig.start(job(1));
    rig.order(Order::Stop(id(1), StopReason::Drain));
    rig.end(1, End::ByItself);
    assert_eq!(rig.cause(1), Some(Cause::Exited));
}

#[test]
fn an_exclusive_job_starts_at_once_and_dies_within_a_lease_of_silence() {
    let mut rig = Rig::new();
    rig.wait(200_000);
    rig.start(exclusive(1));
    rig.start(job(2));
    assert_eq!(rig.running(), [1, 2]);
    rig.wait(200_000);
    rig.connected = false;
    rig.wait(55_000);
    assert_eq!(rig.signals, []);
    rig.wait(4000);
    assert_eq!(rig.signals, [(1, Signal::Kill)]);

    rig.end(1, End::Stopped);
    rig.connected = true;
    rig.wait(5000);
    assert_eq!(rig.cause(1), Some(Cause::Lost));
}

#[test]
fn nothing_starts_while_too_many_results_are_unreleased() {
    let mut rig = Rig::new();
    rig.start(in_slots(1, 1));
    rig.start(in_slots(2, 1));
    rig.connected = false;
    rig.jobs.clear();
    let stdout = plimsoll_protocol::Output::new(vec![0xff; 64 << 20], 64 << 20);
    let exit = Exit {
        stdout,
        ..Exit::default()
    };
    rig.input(Input::Host(Event::Exited(id(1), exit)));
    assert!(rig.running().is_empty());
    rig.agent.on_order(rig.now, Order::Release(id(1)));
    rig.wait(1);
    assert_eq!(rig.running(), [2]);
}

#[test]
fn shutdown_hands_everything_back_before_the_goodbye() {
    let mut rig = Rig::new();
    (1..=2).for_each(|n| rig.start(in_slots(n, 1)));
    rig.input(Input::Shutdown);
    rig.start(job(3));
    assert_eq!(rig.signals, [(1, Signal::Terminate)]);
    assert!(rig.returned(2, ReturnReason::Leaving) && rig.returned(3, ReturnReason::Leaving));
    rig.end(1, End::Stopped);
    rig.wait(100);
    assert_eq!((rig.cause(1), rig.quit), (Some(Cause::Shutdown), None));
    rig.order(Order::Release(id(1)));
    assert_eq!(rig.quit, Some(Quit::Shutdown));
    assert!(rig.heartbeats.last().unwrap().goodbye);
}

#[test]
fn shutdown_does_not_wait_long_for_a_distributor_that_is_gone() {
    let mut rig = Rig::new();
    rig.start(job(1));
    rig.connected = false;
    rig.input(Input::Shutdown);
    rig.end(1, End::Stopped);
    rig.wait(2000);
    assert_eq!(rig.quit, Some(Quit::Shutdown));
}

#[test]
fn only_the_incarnation_that_is_refused_quits() {
    let mut rig = Rig::new();
    for (name, quit) in [("other", None), ("one", Some(Quit::NameTaken))] {
        let incarnation = name.parse().unwrap();
        rig.input(Input::NameTaken(NameTaken {
            v: WIRE_VERSION,
            incarnation,
        }));
        assert_eq!(rig.quit, quit);
    }
}

#[test]
fn a_dead_warden_loses_its_jobs_and_frees_their_slots() {
    let mut rig = Rig::new();
    (1..=2).for_each(|n| rig.start(in_slots(n, 1)));
    rig.jobs.clear();
    rig.input(Input::Host(Event::Reset));
    assert_eq!((rig.cause(1), rig.running()), (Some(Cause::Lost), vec![2]));
}

#[test]
fn a_young_job_is_reported_early_and_short_ones_are_never_sampled() {
    let mut rig = Rig::new();
    let before = rig.samples;
    for n in 1..=100 {
        rig.start(job(n));
        rig.wait(1);
        rig.end(n, End::ByItself);
    }
    assert_eq!(rig.samples, before);

    rig.start(job(101));
    (rig.tree(101).cpu_seconds, rig.tree(101).waited_seconds) = (0.01, 0.02);
    rig.frames.clear();
    rig.wait(250);
    let usage = rig.frames.iter().filter_map(|(_, f)| f.usage.as_ref());
    let seen: Vec<_> = usage.map(|u| (u[0].age, u[0].now.cpus.round())).collect();
    assert_eq!(seen, [(0.03, 1.0), (0.06, 0.0), (0.12, 0.0), (0.24, 0.0)]);
}
