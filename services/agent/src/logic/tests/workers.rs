//! Workers: their starts, their reuse, their memory and their ends.

use super::*;

/// A warm job of some pool, with a class of its own.
pub(super) fn warm(number: u64, pool: u64) -> Assignment {
    let mut job = job(number);
    job.launch.warm = Some(Warm {
        pool: PoolId(pool),
        kind: "kind".into(),
        primer: false,
        impatient: false,
        last: false,
    });
    Assignment {
        class: ClassId(pool),
        ..job
    }
}

impl Rig {
    /// The newest worker gets ready after so long, and uses so many units. Returns its tree's number.
    pub(super) fn get_ready(&mut self, millis: u64, units: u64) -> u64 {
        let worker = *self.running().last().unwrap();
        self.wait(millis);
        self.tree(worker).memory = units * UNIT;
        self.input(Input::Host(Event::Ready(WorkerId::of(id(worker)).unwrap())));
        self.wait(20);
        worker
    }

    pub(super) fn answer(&mut self, job: u64, millis: u64) {
        self.wait(millis);
        let mut exit = Exit::default();
        (exit.exit_code, exit.used.wall_seconds) = (Some(0), millis as f64 / 1e3);
        self.input(Input::Host(Event::Exited(id(job), exit)));
    }

    /// Leaves an idle worker of a pool, which took a second to start and has had so many jobs.
    fn warm_up(&mut self, pool: u64, units: u64, jobs: u64) -> u64 {
        let first = self.served.len() as u64 + 1;
        self.start(warm(first, pool));
        let worker = self.get_ready(1000, units);
        self.answer(first, 10);
        for job in first + 1..first + jobs {
            self.start(warm(job, pool));
            self.answer(job, 10);
        }
        worker
    }

    /// Ends the workers that have been killed, and returns them.
    fn bury(&mut self) -> Vec<u64> {
        let killed = take(&mut self.signals).into_iter().map(|(tree, _)| tree);
        killed
            .inspect(|tree| self.end(*tree, End::Stopped))
            .collect()
    }
}

#[test]
fn a_worker_takes_job_after_job_and_its_start_is_no_part_of_theirs() {
    let mut rig = Rig::new();
    rig.warm_up(1, 10, 3);
    assert_eq!(rig.served, [(1, 1), (2, 1), (3, 1)]);
    let Some(Report::Ended(first)) = rig.reports.get(1) else {
        panic!("{:?}", rig.reports)
    };
    let used = first.measured;
    assert_eq!(
        (used.wall_seconds, used.start_seconds, used.peak_memory),
        (0.01, 1.0, 10 * UNIT)
    );
    rig.wait(1000);
    let load = rig.loads.last().unwrap();
    assert_eq!(
        (load.gauge.used.memory, load.workers.as_ref().unwrap().idle),
        (0, 1)
    );
}

#[test]
fn a_job_whose_worker_still_starts_takes_one_that_comes_free() {
    let mut rig = Rig::new();
    rig.warm_up(1, 10, 1);
    (2..=3).for_each(|job| rig.start(warm(job, 1)));
    assert_eq!(rig.running(), [WORKER + 1, WORKER + 2]);
    rig.answer(2, 10);
    assert_eq!(rig.served.last(), Some(&(3, 1)));
}

#[test]
fn starts_double_from_one_for_each_cpu() {
    let mut rig = Rig::new();
    rig.wait(1000);
    (1..=50).for_each(|job| rig.start(warm(job, 1)));
    assert_eq!(rig.running().len(), 2);
    (0..10).for_each(|_| _ = rig.get_ready(10, 0));
    assert_eq!(rig.running().len(), 20);
}

#[test]
fn a_failed_start_is_not_tried_again_at_once() {
    let mut rig = Rig::new();
    let refusal = Some(Cause::CannotStart("why".into()));
    rig.start(warm(1, 1));
    rig.end(WORKER + 1, End::WorkerFailed("why".into()));
    rig.start(warm(2, 1));
    assert_eq!(
        (rig.cause(1), rig.cause(2), rig.running()),
        (refusal.clone(), refusal, vec![])
    );
    rig.wait(1100);
    rig.start(warm(3, 1));
    assert_eq!(rig.running(), [WORKER + 2]);
}

#[test]
fn a_worker_that_never_gets_ready_is_given_up_whatever_its_jobs_timeout() {
    let mut rig = Rig::new();
    let mut job = warm(1, 1);
    job.launch.timeout = Some(Seconds(Duration::from_secs(1)));
    rig.start(job);
    rig.wait(599_000);
    assert_eq!(rig.cause(1), None);
    rig.wait(2000);
    assert!(
        matches!(rig.cause(1), Some(Cause::CannotStart(why)) if why.contains("not ready after"))
    );
    assert_eq!(rig.bury(), [WORKER + 1]);
}

#[test]
fn idle_workers_make_room_in_the_order_of_their_worth_and_kept_ones_last() {
    let mut rig = Rig::new();
    let kept = rig.warm_up(1, 20, 1);
    let popular = rig.warm_up(2, 20, 9);
    let large = rig.warm_up(3, 30, 2);
    let small = rig.warm_up(4, 10, 2);
    rig.order(Order::Keep(PoolId(1), 1));
    for (number, units, victims) in [
        (50, 30, [large]),
        (51, 10, [small]),
        (52, 20, [popular]),
        (53, 20, [kept]),
    ] {
        let mut job = job(number);
        job.estimate.mean.memory = units * UNIT;
        rig.start(job);
        assert_eq!(rig.bury(), victims);
    }
    assert!(rig.loads.iter().all(|load| load.gauge.paused.is_none()));
}

#[test]
fn a_guess_takes_no_worker_until_it_comes_true() {
    let mut rig = Rig::new();
    let worker = rig.warm_up(1, 50, 1);
    let mut job = job(9);
    (job.estimate.mean.memory, job.estimate.guessed) = (80 * UNIT, 80 * UNIT);
    rig.start(job);
    rig.wait(1000);
    assert!(rig.bury().is_empty());
    rig.tree(9).memory = 40 * UNIT;
    rig.wait(300);
    assert_eq!(rig.bury(), [worker]);
}

#[test]
fn an_idle_worker_goes_after_an_hour_and_is_killed_if_it_lingers() {
    let mut rig = Rig::new();
    let worker = rig.warm_up(1, 1, 1);
    rig.wait(3_599_000);
    assert!(rig.dismissed.is_empty());
    rig.wait(5000);
    assert_eq!((rig.bury(), rig.dismissed), (vec![worker], vec![1]));
}

#[test]
fn a_job_is_too_large_only_on_a_new_worker() {
    let mut rig = Rig::new();
    let worker = rig.warm_up(1, 10, 1);
    let fill = |rig: &mut Rig, job, worker| {
        rig.tree(worker).memory = 101 * UNIT;
        rig.wait(1000);
        rig.bury();
        let exit = Exit {
            end: End::Stopped,
            ..Exit::default()
        };
        rig.input(Input::Host(Event::Exited(id(job), exit)));
    };
    rig.start(warm(2, 1));
    fill(&mut rig, 2, worker);
    assert_eq!(rig.cause(2), evicted(Resource::Memory));

    let used = rig.warm_up(1, 10, 1);
    let mut again = warm(4, 1);
    (again.number, again.estimate.mean.memory) = (2, 60 * UNIT);
    rig.start(again);
    assert_eq!(rig.bury(), [used]);
    let worker = rig.get_ready(1000, 10);
    fill(&mut rig, 4, worker);
    assert!(matches!(rig.cause(4), Some(Cause::Outgrew { .. })));
}

#[test]
fn a_new_worker_that_the_kernel_kills_before_it_reads_its_job_does_not_fail_that() {
    let mut rig = Rig::new();
    rig.start(warm(1, 1));
    let worker = rig.get_ready(100, 10);
    rig.end(worker, End::OutOfMemory);
    rig.input(Input::Host(Event::Exited(id(1), Exit::of(End::WorkerLeft))));
    assert_eq!(rig.cause(1), evicted(Resource::Memory));
}

#[test]
fn a_worker_that_keeps_growing_is_replaced_but_not_one_that_grew_once() {
    for (sizes, replaced) in [([20, 30, 40], true), ([60, 60, 60], false)] {
        let mut rig = Rig::new();
        let worker = rig.warm_up(1, 10, 1);
        rig.wait(100);
        for (job, units) in (2..).zip(sizes) {
            rig.start(warm(job, 1));
            rig.tree(worker).memory = units * UNIT;
            rig.answer(job, 600);
        }
        assert_eq!(rig.dismissed == [1], replaced);
    }
}

#[test]
fn a_leak_is_seen_in_time_however_short_the_jobs() {
    for (sound_jobs, jobs_per_unit) in [(0, 6), (0, 11), (0, 25), (2000, 50)] {
        let mut rig = Rig::new();
        let worker = rig.warm_up(1, 1, 1);
        for job in 0..5000 {
            rig.start(warm(10_000 + job, 1));
            if job >= sound_jobs {
                rig.tree(worker).memory += UNIT / jobs_per_unit;
            }
            rig.answer(10_000 + job, 1);
            if !rig.dismissed.is_empty() {
                break;
            }
        }
        let units = rig.tree(worker).memory / UNIT;
        assert!((25..=30).contains(&units), "{units}, {jobs_per_unit}");
    }
}

#[test]
fn a_cancelled_job_runs_out_only_if_that_is_quicker_than_a_start() {
    let cancelled = Some(Cause::Stopped(StopReason::Cancelled));
    let mut rig = Rig::new();
    let worker = rig.warm_up(1, 1, 1);
    rig.start(warm(2, 1));
    rig.order(Order::Stop(id(2), StopReason::Cancelled));
    rig.answer(2, 10);
    assert_eq!((rig.cause(2), &rig.signals), (cancelled, &vec![]));

    for (job, age, patience) in [(3, 0, 600), (4, 2000, 0)] {
        rig.start(warm(job, 1));
        let worker = if job == 3 {
            worker
        } else {
            rig.get_ready(1000, 1)
        };
        rig.wait(age);
        rig.order(Order::Stop(id(job), StopReason::Cancelled));
        rig.wait(patience);
        assert_eq!(rig.bury(), [worker]);
        rig.answer(job, 0);
    }
}

#[test]
fn a_reply_after_a_signal_is_no_result() {
    for reason in [
        StopReason::Cancelled,
        StopReason::Superseded,
        StopReason::Evicted(Resource::Cpu),
    ] {
        let mut rig = Rig::new();
        rig.warm_up(1, 1, 1);
        rig.start(warm(2, 1));
        rig.wait(2000);
        rig.order(Order::Stop(id(2), reason));
        rig.answer(2, 10);
        assert_eq!(rig.cause(2), Some(Cause::Stopped(reason)));
    }
}

#[test]
fn a_cancel_does_not_end_a_start() {
    let mut rig = Rig::new();
    rig.start(warm(1, 1));
    rig.order(Order::Stop(id(1), StopReason::Cancelled));
    assert_eq!(rig.cause(1), Some(Cause::Stopped(StopReason::Cancelled)));
    rig.start(warm(2, 1));
    rig.get_ready(100, 1);
    assert_eq!(
        (rig.running(), rig.served),
        (vec![WORKER + 1], vec![(2, 1)])
    );
}
