//! Ordinary jobs giving way to urgent ones, on two CPUs.

use super::*;

impl Rig {
    fn start_computing(&mut self, number: u64, urgent: bool) {
        let mut job = job(number);
        (job.estimate.mean.cpus, job.launch.urgent) = (1.0, urgent);
        job.launch.timeout = Some(Seconds(Duration::from_secs(40))).filter(|_| !urgent);
        self.start(job);
    }

    fn is_frozen(&self, job: u64) -> bool {
        let last = self.signals.iter().rfind(|(other, _)| *other == job);
        last == Some(&(job, Signal::Freeze))
    }

    /// The jobs that are not frozen share the CPUs evenly.
    fn compute(&mut self, millis: u64) {
        for _ in 0..millis / 10 {
            let mut awake = self.running();
            awake.retain(|job| !self.is_frozen(*job));
            let ran = 0.01 * (2.0 / awake.len() as f64).min(1.0);
            for job in awake {
                self.tree(job).cpu_seconds += ran;
                self.tree(job).waited_seconds += 0.01 - ran;
            }
            self.wait(10);
        }
    }
}

#[test]
fn just_enough_jobs_are_frozen_for_just_as_long() {
    let mut rig = Rig::new();
    rig.start_computing(1, false);
    rig.compute(1000);
    rig.start_computing(2, true);
    rig.end(2, End::ByItself);
    assert_eq!(rig.signals, []);

    rig.start_computing(3, false);
    rig.compute(1000);
    rig.start_computing(4, true);
    rig.end(4, End::ByItself);
    assert_eq!(rig.signals, [(1, Signal::Freeze), (1, Signal::Thaw)]);
}

#[test]
fn under_a_flood_ordinary_jobs_share_over_a_tenth_and_neither_time_out_nor_overload() {
    let mut rig = Rig::new();
    (1..=2).for_each(|job| rig.start_computing(job, false));
    (3..=5).for_each(|job| rig.start_computing(job, true));
    rig.compute(60_000);
    let [first, second] = [1, 2].map(|job| rig.tree(job).cpu_seconds / 120.0);
    assert!((0.1..0.25).contains(&(first + second)) && first.min(second) > 0.04);
    assert!(rig.signals.iter().all(|(_, s)| *s != Signal::Terminate));
    let last = rig.loads.last().unwrap();
    assert!(
        last.gauge.cpu_waiting < 0.5 && last.usage[0].now.cpus > 0.8,
        "{last:?}"
    );
}

#[test]
fn an_urgent_result_is_gathered_for_no_longer_than_its_job_waited_in_line() {
    let mut rig = Rig::new();
    for number in 1..=4 {
        let mut job = job(number);
        (job.slots, job.launch.urgent) = (1, true);
        rig.start(job);
    }
    rig.wait(10);
    rig.end(1, End::ByItself);
    assert!(rig.cause(1).is_some());

    rig.wait(5);
    rig.end(2, End::ByItself);
    rig.wait(9);
    assert_eq!(rig.cause(2), None);
    rig.wait(1);
    assert!(rig.cause(2).is_some());

    // The line is empty once the last job starts.
    rig.end(3, End::ByItself);
    assert!(rig.cause(3).is_some());
}
