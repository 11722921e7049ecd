//! Attempts that wait for a bundle, and its setup.

use plimsoll_protocol::{Bundle, Output, ServiceRef};

use super::{workers::warm, *};

const FIRST: u64 = SETUP + 1;

fn bundled(mut job: Assignment) -> Assignment {
    job.launch.bundle = Some(Bundle::new("code.tar".into()).into());
    job
}

impl Rig {
    fn end_setup(&mut self, setup: u64, code: i32, printed: &str) {
        self.jobs.remove(&setup).unwrap();
        self.bundle.1 = code == 0;
        let exit = Exit {
            exit_code: Some(code),
            stderr: Output::new(printed.into(), printed.len() as u64),
            ..Exit::default()
        };
        self.input(Input::Host(Event::Exited(id(setup), exit)));
    }
}

#[test]
fn one_setup_serves_all_and_neither_their_timeouts_nor_their_kind_know_of_it() {
    let mut rig = Rig::new();
    for number in 1..=3 {
        let mut job = bundled(job(number));
        job.launch.timeout = Some(Seconds(Duration::from_secs(1)));
        rig.start(job);
    }
    rig.tree(FIRST).memory = 30 * UNIT;
    rig.order(Order::Stop(id(1), StopReason::Cancelled));
    rig.wait(5000);
    assert_eq!((rig.running(), &*rig.signals), (vec![FIRST], &[][..]));
    assert_eq!(rig.cause(1), Some(Cause::Stopped(StopReason::Cancelled)));
    let load = rig.loads.last().unwrap();
    assert_eq!((load.gauge.used.memory, load.usage.len()), (30 * UNIT, 0));

    rig.end_setup(FIRST, 0, "");
    assert_eq!(rig.running(), [2, 3]);
    rig.end(2, End::ByItself);
    let Some(Report::Ended(ended)) = rig.reports.last() else {
        panic!("{:?}", rig.reports);
    };
    assert_eq!(ended.measured.peak_memory, 0);
}

#[test]
fn a_failed_setup_is_quoted_and_not_run_again_at_once() {
    let mut rig = Rig::new();
    rig.start(bundled(job(1)));
    rig.end_setup(FIRST, 3, "a\nb\n\n  c\nd\n");
    rig.start(bundled(job(2)));
    let why = "its bundle's setup exited with code 3, after: b | c | d";
    let refused = Some(Cause::CannotStart(why.into()));
    assert_eq!([rig.cause(1), rig.cause(2)], [refused.clone(), refused]);

    let with_variable = |number: u64| {
        let mut job = bundled(job(number));
        job.launch.env.insert("N".into(), number.to_string());
        job
    };
    rig.start(with_variable(3));
    rig.end_setup(FIRST + 1, 3, "");
    rig.start(with_variable(4));
    assert!(rig.cause(4).is_some());
    rig.wait(4000);
    rig.start(with_variable(5));
    assert_eq!(rig.running(), [FIRST + 2]);
}

#[test]
fn a_setup_that_is_too_large_or_too_slow_is_killed_and_fails_the_others_too() {
    for (units, millis, why) in [(101, 1000, "needs more memory"), (1, 1_801_000, "longer")] {
        let mut rig = Rig::new();
        (1..=2).for_each(|number| rig.start(bundled(job(number))));
        rig.tree(FIRST).memory = units * UNIT;
        while rig.signals.is_empty() {
            rig.wait(millis / 10);
        }
        assert_eq!(rig.signals, [(FIRST, Signal::Kill)]);
        rig.end(FIRST, End::Stopped);
        assert!(format!("{:?}", rig.cause(2)).contains(why));
        assert_eq!(rig.running(), [0; 0]);
    }
}

#[test]
fn a_setup_that_nobody_waits_for_goes_on_until_its_room_is_needed() {
    let mut rig = Rig::new();
    rig.start(bundled(job(1)));
    rig.order(Order::Stop(id(1), StopReason::Deadline));
    rig.tree(FIRST).memory = 80 * UNIT;
    rig.wait(1000);
    assert_eq!(rig.signals, []);
    rig.tree(FIRST).memory = 90 * UNIT;
    rig.wait(1000);
    assert_eq!(rig.signals, [(FIRST, Signal::Kill)]);
}

#[test]
fn a_services_setup_goes_on_when_its_caller_hangs_up_but_not_when_its_deploy_is_given_up() {
    for (is_service, probe, goes_on) in [
        (false, false, false),
        (true, false, true),
        (true, true, false),
    ] {
        let (mut rig, mut job) = (Rig::new(), bundled(job(1)));
        job.launch.service = is_service.then(|| ServiceRef::new("s".into()).into());
        job.launch.probe = probe;
        rig.start(job);
        rig.order(Order::Stop(id(1), StopReason::Cancelled));
        assert_eq!(rig.signals.is_empty(), goes_on);
    }
}

#[test]
fn a_worker_is_replaced_once_its_bundles_name_means_another_archive() {
    let mut rig = Rig::new();
    rig.bundle.1 = true;
    for (number, archive) in [(1, "1"), (2, "1"), (3, "2")] {
        rig.bundle.0 = archive.parse().unwrap();
        rig.start(bundled(warm(number, 1)));
        if number != 2 {
            rig.get_ready(100, 1);
        }
        rig.answer(number, 10);
    }
    assert_eq!(rig.served, [(1, 1), (2, 1), (3, 2)]);
    assert_eq!(rig.dismissed, [1]);
}

#[test]
fn idle_workers_let_go_of_their_bundle_when_the_disk_is_short() {
    let mut rig = Rig::new();
    rig.bundle.1 = true;
    rig.start(bundled(warm(1, 1)));
    let worker = rig.get_ready(100, 1);
    rig.answer(1, 10);
    rig.foreign.disk = 90 * UNIT;
    rig.wait(1000);
    assert_eq!(rig.signals, [(worker, Signal::Kill)]);
}
