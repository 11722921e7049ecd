//! The estimator alone. Forecasts are for a node of 4 CPUs, where a first guess is 1 CPU and 1024 MB.

use plimsoll_protocol::{Command, JobSpec, Resource, Size, Timestamp};
use plimsoll_wire::{
    AttemptId, AttemptUse, Cause, Ended, Gauge, Measured, Offer, Resources, StopReason,
};

use super::{Estimator, KindRecord};
use crate::logic::{
    io::Action,
    model::{Body, ClassKey, Forecast, Growth, KindName, Machine},
};

const MB: u64 = 1 << 20;

/// An attempt that kept half a CPU busy, and exited.
fn exited(code: i32, megabytes: u64, wall_seconds: f64) -> Ended {
    Ended {
        attempt: AttemptId(1, 1),
        number: 1,
        cause: Cause::Exited,
        exit_code: Some(code),
        signal: None,
        stdout: Default::default(),
        stderr: Default::default(),
        logged: false,
        outputs: Vec::new(),
        measured: Measured {
            wall_seconds,
            mean_cpus: 0.5,
            peak_memory: megabytes * MB,
            ..Measured::default()
        },
        discarded_files: 0,
        killed_leftovers: 0,
        worker: None,
        lapsed: false,
        checkpointed: false,
        checkpoint_fault: None,
        output_fault: None,
        empty_folders: Vec::new(),
    }
}

fn success(megabytes: u64) -> Ended {
    exited(0, megabytes, 10.0)
}

fn ended_by(cause: Cause, megabytes: u64) -> Ended {
    Ended {
        cause,
        ..success(megabytes)
    }
}

fn running(age: f64, mean_cpus: f64, megabytes: u64) -> AttemptUse {
    AttemptUse {
        attempt: AttemptId(1, 1),
        cpu_seconds: 0.0,
        age,
        now: Resources::default(),
        mean_cpus,
        peak_memory: megabytes * MB,
        peak_disk: 0,
    }
}

fn estimator() -> Estimator {
    Estimator::new(1000, false)
}

/// An estimator that has seen these attempts of the kind "x" end.
fn after(attempts: &[Ended]) -> Estimator {
    let mut estimator = estimator();
    attempts.iter().for_each(|ended| estimator.see("x", ended));
    estimator
}

fn megabytes(forecast: Forecast) -> u64 {
    (forecast.demand[Resource::Memory].mean / MB as f64).round() as u64
}

impl Estimator {
    fn see(&mut self, kind: &str, ended: &Ended) {
        self.learn(&KindName::plain(kind), None, ended);
        self.check_invariants().unwrap();
    }

    /// The forecast for a job of the kind "x".
    fn next(&self) -> Forecast {
        self.next_with(|_| {})
    }

    fn next_with(&self, edit: impl FnOnce(&mut JobSpec)) -> Forecast {
        let mut job = JobSpec::new(Command::argv(["true"]));
        edit(&mut job);
        let body = Body::new(
            job,
            Default::default(),
            KindName::plain("x"),
            Timestamp::default(),
            0,
        );
        let (mut offer, mut gauge) = (Offer::default(), Gauge::default());
        offer.watermarks.pause = 0.75;
        (gauge.total.cpus, gauge.total.memory) = (4.0, 8192 * MB);
        gauge.foreign.memory = 2048 * MB;
        let (offer, gauge) = (&offer, &gauge);
        self.check_invariants().unwrap();
        self.forecast(
            &ClassKey::of(&body),
            Machine {
                offer,
                gauge,
                pools: &Default::default(),
            },
        )
    }

    fn saves(&mut self) -> Vec<(String, Option<Box<KindRecord>>)> {
        let save = |action| match action {
            Action::SaveKind { name, record } => (name.to_string(), record),
            other => panic!("{other:?} saves no kind"),
        };
        self.take_changes().into_iter().map(save).collect()
    }

    /// `+x` for a kind that is stored, and `-x` for one that is removed.
    fn changes(&mut self) -> Vec<String> {
        let change = |(name, record)| match record {
            Some(_) => format!("+{name}"),
            None => format!("-{name}"),
        };
        self.saves().into_iter().map(change).collect()
    }

    /// A new leader's estimator, which has read the records that this one has yet to store.
    fn successor(&mut self, edit: impl Fn(&mut serde_json::Value)) -> Self {
        let mut successor = estimator();
        for (_, record) in self.saves() {
            let mut json = serde_json::to_value(record).unwrap();
            edit(&mut json);
            successor.restore(serde_json::from_value(json).unwrap());
        }
        successor
    }
}

#[test]
fn an_unknown_kind_is_guessed_to_take_one_cpu_and_that_cpus_share_of_the_free_memory() {
    let job = estimator().next();
    assert_eq!((job.demand.cpus(), megabytes(job)), (1.0, 1024));
    assert_eq!(
        (job.demand.guessed, job.seconds),
        ((1024 * MB) as f64, None)
    );
}

#[test]
fn declared_needs_replace_the_guess_and_are_a_floor_under_what_is_learned() {
    let declared = |estimator: &Estimator| {
        let job = estimator.next_with(|job| {
            (job.needs.cpus, job.needs.memory) = (Some(2.0), Some(Size(100 * MB)));
        });
        (job.demand.cpus(), megabytes(job), job.demand.guessed)
    };
    assert_eq!(declared(&estimator()), (2.0, 100, 0.0));
    assert_eq!(declared(&after(&[success(10)])), (2.0, 100, 0.0));
    assert_eq!(declared(&after(&[success(500)])), (2.0, 500, 0.0));

    let mut exact = Estimator::new(1, true);
    exact.see("x", &success(500));
    assert_eq!(declared(&exact), (2.0, 100, 0.0));
}

#[test]
fn each_finish_quarters_the_guess_until_the_measurements_are_all_that_is_left() {
    let mut estimator = estimator();
    for expected in [256, 64, 20, 20] {
        estimator.see("x", &success(20));
        assert_eq!(megabytes(estimator.next()), expected);
    }
    let job = estimator.next();
    assert_eq!(
        (job.demand.cpus(), job.demand.guessed, job.seconds),
        (0.5, 0.0, Some(10.0))
    );
}

#[test]
fn one_success_brings_the_guess_within_64_times_its_use_and_one_failure_does_not() {
    assert_eq!(megabytes(after(&[success(1)]).next()), 64);
    assert_eq!(megabytes(after(&[exited(1, 1, 10.0)]).next()), 256);
}

#[test]
fn a_running_attempt_raises_the_estimate_at_once_and_halves_the_guess_every_30_seconds() {
    let mut estimator = estimator();
    for (age, used, expected) in [
        (29.0, 10, 1024),
        (30.0, 10, 512),
        (60.0, 10, 256),
        (61.0, 2000, 2000),
    ] {
        estimator.sample(&"x".into(), &running(age, 1.0, used));
        assert_eq!(megabytes(estimator.next()), expected);
    }
}

#[test]
fn a_burst_of_cpu_early_in_a_run_is_ignored() {
    let mut estimator = after(&[success(500)]);
    for (age, expected) in [(4.0, 0.5), (6.0, 1.5)] {
        estimator.sample(&"x".into(), &running(age, 2.5, 0));
        assert_eq!(estimator.next().demand.cpus(), expected);
    }
}

#[test]
fn a_job_counts_as_some_cpu_and_as_no_more_than_its_node_has() {
    for (used, expected) in [(0.0, 0.002), (32.0, 4.0)] {
        let mut estimator = estimator();
        estimator.sample(&"x".into(), &running(1.0, used, 0));
        assert_eq!(estimator.next().demand.cpus(), expected);
    }
}

#[test]
fn failures_teach_only_until_the_first_success_or_if_they_ran_for_a_while() {
    let (early, late) = (exited(1, 100, 0.5), exited(1, 100, 5.0));
    let memory = |attempts: &[Ended]| megabytes(after(attempts).next());
    assert_eq!(memory(&[early.clone(), early.clone()]), 100);
    assert_eq!(memory(&[late.clone(), success(500)]), 500);
    assert_eq!(memory(&[success(500), early]), 500);
    assert_eq!(memory(&[success(500), late]), 300);
}

#[test]
fn an_attempt_that_never_started_teaches_nothing() {
    let causes = [Cause::CannotStart, Cause::InputFailed];
    assert!(!after(&causes.map(|cause| ended_by(cause("no".into()), 0))).knows("x"));
}

#[test]
fn an_eviction_raises_the_estimate_but_a_job_that_outgrew_its_node_does_not() {
    let stopped = |reason| ended_by(Cause::Stopped(reason), 3000);
    assert_eq!(
        megabytes(after(&[stopped(StopReason::Cancelled)]).next()),
        1024
    );
    let mut estimator = after(&[stopped(StopReason::Evicted(Resource::Memory))]);
    assert_eq!(
        (megabytes(estimator.next()), estimator.next().seconds),
        (3000, None)
    );

    let outgrew = Cause::Outgrew {
        resource: Resource::Memory,
        used: 9000 * MB,
        limit: 8000 * MB,
    };
    estimator.sample(&"x".into(), &running(1.0, 1.0, 8000));
    estimator.see("x", &ended_by(outgrew, 9000));
    assert_eq!(megabytes(estimator.next()), 1024);
}

#[test]
fn a_kind_that_follows_size_is_forecast_by_size_whatever_its_running_jobs_use() {
    let mut estimator = estimator();
    for size in [1, 2, 8] {
        estimator.learn(
            &KindName::plain("x"),
            Some(size as f64),
            &success(100 * size),
        );
    }
    estimator.sample(&"x".into(), &running(1.0, 1.0, 3000));
    let of_size = |size| megabytes(estimator.next_with(|job| job.size = Some(size)));
    assert_eq!([of_size(4.0), of_size(16.0)], [400, 1600]);
}

/// An attempt rests at 100 MB and then ends. The distributor tells of its growth first.
fn settle_and_end(estimator: &mut Estimator, ended: &Ended) -> Option<f64> {
    let mut growth = Growth::default();
    growth.observe(&running(1.0, 1.0, 100));
    growth.observe(&running(2.0, 1.0, 100));
    estimator.learn_growth(&"x".into(), growth, ended);
    estimator.see("x", ended);
    Some(estimator.next().late_growth?.mean / MB as f64)
}

#[test]
fn late_growth_is_believed_after_two_successes_that_had_settled() {
    let mut estimator = after(&[success(100)]);
    assert_eq!(settle_and_end(&mut estimator, &success(120)), None);
    assert_eq!(settle_and_end(&mut estimator, &exited(1, 900, 10.0)), None);
    assert_eq!(settle_and_end(&mut estimator, &success(140)), Some(30.0));
}

#[test]
fn the_first_success_of_a_kind_counts_towards_its_late_growth() {
    let mut estimator = estimator();
    assert_eq!(settle_and_end(&mut estimator, &success(120)), None);
    assert_eq!(settle_and_end(&mut estimator, &success(140)), Some(30.0));
}

#[test]
fn past_the_limit_the_kinds_that_were_used_longest_ago_are_forgotten() {
    let mut estimator = Estimator::new(16, false);
    estimator.see("stored", &success(1));
    assert_eq!(estimator.changes(), ["+stored"]);
    for number in 0..100 {
        estimator.sample(&"regular".into(), &running(1.0, 1.0, 1));
        estimator.see(&format!("once-{number}"), &success(1));
        assert!(estimator.knows("regular"));
    }
    assert!(estimator.knows("once-99") && !estimator.knows("once-50"));
    let mut changes = estimator.changes();
    changes.retain(|change| change.starts_with('-'));
    assert_eq!(changes, ["-stored"]);
}

#[test]
fn a_kind_is_stored_once_for_all_its_finishes_and_never_for_a_sample() {
    let mut estimator = after(&[success(1), success(2)]);
    assert_eq!(estimator.changes(), ["+x"]);
    estimator.sample(&"x".into(), &running(1.0, 1.0, 1));
    assert!(estimator.changes().is_empty());
}

#[test]
fn many_changes_are_stored_a_few_at_a_time_and_none_is_lost() {
    let mut estimator = estimator();
    (0..100).for_each(|number| estimator.see(&format!("x{number}"), &success(1)));
    assert_eq!([(); 3].map(|()| estimator.changes().len()), [64, 36, 0]);
}

#[test]
fn a_successor_forecasts_the_same_unless_the_record_is_of_another_format() {
    let runs = [success(400), success(600)];
    let mut successor = after(&runs).successor(|_| {});
    assert_eq!(successor.next().demand, after(&runs).next().demand);
    assert!(successor.changes().is_empty());
    assert!(
        !after(&runs)
            .successor(|record| record["v"] = 99.into())
            .knows("x")
    );
}

#[test]
fn a_forgotten_kind_is_guessed_again_and_removed_from_the_store_if_it_was_there() {
    let mut unstored = after(&[success(500)]);
    unstored.forget("x");
    assert!(unstored.changes().is_empty());

    let mut stored = after(&[success(500)]).successor(|_| {});
    stored.forget("x");
    assert_eq!(megabytes(stored.next()), 1024);
    assert_eq!(stored.changes(), ["-x"]);
}

#[test]
fn a_kind_that_is_forgotten_twice_before_a_save_is_still_removed_from_the_store() {
    let mut estimator = after(&[success(500)]).successor(|_| {});
    estimator.forget("x");
    estimator.sample(&"x".into(), &running(1.0, 1.0, 1));
    estimator.forget("x");
    assert_eq!(estimator.changes(), ["-x"]);
}

#[test]
fn an_alias_is_stored_and_stands_for_every_kind_that_has_it() {
    let mut estimator = after(&[success(1)]);
    for line in ["samtools sort a.bam", "samtools view a.bam"] {
        let kind = estimator.name(&JobSpec::new(Command::shell(line)));
        estimator.learn(&kind, None, &success(1));
    }
    let mut successor = estimator.successor(|_| {});
    assert!(successor.knows("samtools"));
    successor.forget("samtools");
    assert_eq!(successor.changes().len(), 2);
    assert!(successor.list(None).map(|kind| kind.kind).eq(["x"]));
}

#[test]
fn a_kind_that_the_job_names_itself_has_no_alias() {
    let mut job = JobSpec::new(Command::shell("samtools sort a.bam"));
    job.kind = Some("mine".into());
    assert_eq!(estimator().name(&job), KindName::plain("mine"));
}

#[test]
fn the_invariants_catch_a_corrupted_state() {
    let mut crowded = after(&[success(1)]);
    crowded.limit = 0;
    assert!(crowded.check_invariants().unwrap_err().contains("too many"));

    let negative =
        |record: &mut serde_json::Value| record["learned"]["cpus"]["all"]["mean"] = (-1).into();
    let absurd = after(&[success(1)]).successor(negative);
    assert!(
        absurd
            .check_invariants()
            .unwrap_err()
            .contains("is expected to use")
    );
}
