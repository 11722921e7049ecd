//! Urgent jobs beside ordinary ones, and calls beside durable jobs. Nodes have 64 CPUs, filled to 80.

use plimsoll_wire::{AttemptUse, FIRST_CALL};

use super::*;

fn computing(kind: &str, cpus: f64) -> ClassKey {
    job_with(kind, |body| {
        Arc::make_mut(&mut body.job).needs.cpus = Some(cpus)
    })
}

fn urgent(mut job: ClassKey) -> ClassKey {
    job.urgent = true;
    job
}

impl Fixture {
    /// The older the job, the lower its number.
    fn weigh(&mut self, seq: Seq, gigabytes: u64) {
        let used = AttemptUse {
            attempt: attempt(seq),
            cpu_seconds: 0.0,
            age: 100.0 - seq as f64,
            now: Resources {
                memory: gigabytes * GB,
                ..Resources::default()
            },
            mean_cpus: 0.0,
            peak_memory: gigabytes * GB,
            peak_disk: 0,
        };
        self.scheduler.observe(&self.placed[&seq], &used, 1.0);
        self.wait(0);
    }

    fn evicted(&mut self) -> Vec<Seq> {
        let victims = self.scheduler.make_room(&self.facts).map(|e| e.victims);
        victims.into_iter().flatten().map(AttemptId::job).collect()
    }
}

#[test]
fn neither_urgency_counts_the_cpus_of_the_other() {
    let mut f = Fixture::with_nodes(&[("a", 8)]);
    f.submit(3, computing("batch", 40.0));
    assert_eq!(f.place(), "1@a 2@a");
    f.submit(3, urgent(computing("service", 40.0)));
    assert_eq!(f.place(), "4@a 5@a");
    f.wait(60_000);
    f.end(1);
    assert_eq!(f.place(), "3@a");
}

#[test]
fn a_flooded_service_keeps_no_other_out() {
    let mut f = Fixture::with_nodes(&[("a", 8)]);
    f.submit(100, urgent(computing("flooded", 40.0)));
    f.place();
    for seq in 101..104 {
        f.submit(1, urgent(computing("other", 40.0)));
        assert_eq!(f.place(), format!("{seq}@a"));
        f.end(seq);
        f.wait(5000);
    }
}

#[test]
fn a_flooded_service_does_not_hold_a_light_one_to_a_job_at_a_time() {
    let mut f = Fixture::with_nodes(&[("a", 8)]);
    f.submit(100, urgent(computing("flooded", 40.0)));
    f.place();
    f.submit(30, urgent(computing("light", 0.01)));
    assert!(f.place().split(' ').count() >= 20);
}

#[test]
fn only_an_urgent_job_passes_a_full_window_or_overloaded_cpus() {
    let closings: [fn(&mut FakeNode); 2] = [
        |node| node.window = Some(0),
        |node| node.closed = Some(Closed::Short(Resource::Cpu)),
    ];
    for close in closings {
        let mut f = Fixture::with_nodes(&[("a", 8)]);
        close(f.node("a"));
        f.submit(1, job("x", 1));
        f.submit(1, urgent(job("x", 1)));
        assert_eq!(f.place(), "2@a");
    }
}

#[test]
fn an_urgent_job_fits_beside_what_is_only_guessed_or_expected() {
    let mut f = Fixture::with_nodes(&[("a", 8)]);
    f.submit(1, job("new", 4));
    f.submit(1, job("known", 4));
    f.place();
    f.weigh(2, 1);
    f.submit(1, urgent(job("x", 6)));
    assert_eq!(f.place(), "3@a");
}

#[test]
fn measured_memory_is_taken_from_the_youngest_and_kept_for_the_urgent_job() {
    let mut f = Fixture::with_nodes(&[("a", 6)]);
    f.submit(4, job("batch", 2));
    f.place();
    (1..=3).for_each(|seq| f.weigh(seq, 2));
    f.submit(2, urgent(job("x", 3)));
    assert_eq!((f.place(), f.evicted()), ("".into(), vec![3, 2]));
    f.end(3);
    assert_eq!(f.place(), "");
    f.end(2);
    assert_eq!(f.place(), "5@a");
    assert!(f.evicted().is_empty(), "the second waits for the first");
}

#[test]
fn a_call_takes_its_turn_among_durable_jobs() {
    let mut f = Fixture::with_nodes(&[("a", 1)]);
    f.submit(2, job("x", 1));
    let (class, _) = f.scheduler.join_class(job("call", 1));
    f.scheduler
        .count_for_owner(FIRST_CALL, &body("call"), false);
    f.scheduler.enqueue(class, FIRST_CALL);
    f.submit(1, job("x", 1));
    f.classes.insert(FIRST_CALL, class);
    for seq in [1, 2, FIRST_CALL, 3] {
        assert_eq!(f.place(), format!("{seq}@a"));
        f.end(seq);
    }
}
