//! Jobs that are on a node already: backlogs, recalls, evictions and inventories.

use plimsoll_wire::{AttemptUse, InventoryItem};

use super::*;
use crate::logic::scheduler::Phase;

impl Fixture {
    /// Jobs turn out to use this much each. The later a job, the younger it is.
    fn measure(&mut self, seqs: impl IntoIterator<Item = Seq>, cpus: f64, gigabytes: u64) {
        self.measure_at(100.0, 1.0, seqs, (cpus, gigabytes));
    }

    /// As [`Self::measure`], at an age up to which they have run so many times more slowly.
    fn measure_at(
        &mut self,
        age: f64,
        slowdown: f64,
        seqs: impl IntoIterator<Item = Seq>,
        (cpus, gigabytes): (f64, u64),
    ) {
        let memory = gigabytes * GB;
        for seq in seqs {
            let used = AttemptUse {
                attempt: attempt(seq),
                cpu_seconds: 0.0,
                age: age - seq as f64 / 100.0,
                now: Resources {
                    cpus,
                    memory,
                    disk: 0,
                },
                mean_cpus: cpus,
                peak_memory: memory,
                peak_disk: 0,
            };
            self.scheduler.observe(&self.placed[&seq], &used, slowdown);
            self.changed.push(self.placed[&seq].clone());
        }
    }

    /// Adds a node of two CPUs, whose two jobs have wanted four each from their start.
    fn add_overloaded_node(&mut self, node: &str) {
        self.overload(node, job("x", 1), 0.1, 10.0);
    }

    /// The same, for jobs that had the CPUs that they wanted until an age.
    fn overload(&mut self, node: &str, job: ClassKey, until: f64, age: f64) {
        self.add_node(node, 2).gauge.total.cpus = 2.0;
        let first = self.classes.len() as Seq + 1;
        self.submit(2, job);
        assert_eq!(self.place(), format!("{first}@{node} {}@{node}", first + 1));
        self.measure_at(until, 1.0, [first, first + 1], (1.0, 1));
        self.measure_at(age, 4.0, [first, first + 1], (4.0, 1));
        self.node(node).closed = Some(Closed::Short(Resource::Cpu));
    }

    /// Returns the jobs that are stopped, after a pass that places none.
    fn evict(&mut self, node: &str, resource: Resource) -> Vec<Seq> {
        assert_eq!(self.place(), "");
        let victims = self.scheduler.evict(&name(node), resource, &self.facts);
        for victim in &victims {
            assert!(self.scheduler.stop(&name(node), *victim));
        }
        victims.into_iter().map(AttemptId::job).collect()
    }
}

/// One slot, on a node whose round trip takes as long as a quick job.
fn distant_node() -> Fixture {
    let mut f = Fixture::with_nodes(&[("a", 1)]);
    f.facts.round_trip = Duration::from_millis(100);
    f
}

#[test]
fn a_backlog_has_the_jobs_for_two_round_trips_and_takes_no_slot() {
    for (kind, expected) in [("quick", "1@a 2@a 3@a"), ("slow", "1@a"), ("x", "1@a")] {
        let mut f = distant_node();
        f.submit(9, job(kind, 1));
        assert_eq!(f.send(), expected);
        let terms = f.scheduler.send(&name("a"), attempt(1), &f.facts);
        assert_eq!(terms.unwrap().slots, 1);
    }
}

#[test]
fn a_backlog_is_not_refilled_while_a_job_of_higher_priority_waits_for_its_slot() {
    let mut f = distant_node();
    f.submit(1, job("quick", 1));
    f.place();
    f.submit(1, job("quick", 1));
    f.submit(1, preferred(job("x", 1)));
    assert_eq!(f.place(), "");
    f.end(1);
    assert_eq!(f.place(), "3@a");
}

#[test]
fn a_job_that_is_stuck_in_a_backlog_is_recalled_once_another_node_would_take_it() {
    let mut f = distant_node();
    f.submit(3, job("quick", 1));
    f.send();
    f.scheduler.on_started(f.facts.now, &name("a"), attempt(1));
    f.add_node("b", 1);
    f.wait(300);
    f.send();
    assert_eq!(f.recalls, [], "it is not stuck yet");

    f.wait(100);
    f.node("b").gauge.total.memory = GB / 2;
    f.send();
    assert_eq!(f.recalls, [], "b is too small");

    f.node("b").gauge.total.memory = GB;
    f.send();
    assert_eq!(f.recalls, [(name("a"), attempt(3))]);
    let recalled = [3, 3, 1].map(|seq| f.scheduler.recall(&name("a"), attempt(seq)));
    assert_eq!(
        recalled,
        [true, false, false],
        "once, and never after a start"
    );
}

#[test]
fn a_job_that_uses_more_than_its_forecast_takes_that_room() {
    let mut f = Fixture::with_nodes(&[("a", 4)]);
    f.submit(1, job("x", 1));
    f.place();
    f.measure([1], 0.0, 3);
    f.submit(3, job("x", 1));
    assert_eq!(f.place(), "2@a");
}

#[test]
fn a_node_short_of_memory_loses_just_enough_of_its_youngest_jobs_and_only_once() {
    let mut f = Fixture::with_nodes(&[("a", 8)]);
    f.submit(4, job("x", 1));
    f.place();
    f.measure(1..=4, 0.0, 3);
    assert_eq!(f.evict("a", Resource::Memory), [4, 3]);
    assert!(
        f.evict("a", Resource::Memory).is_empty(),
        "they are still there"
    );
    [3, 4].into_iter().for_each(|seq| f.end(seq));
    assert!(f.evict("a", Resource::Memory).is_empty(), "the rest fit");
}

#[test]
fn a_job_short_of_cpu_moves_only_to_a_node_that_will_take_it() {
    let mut f = Fixture::default();
    f.add_node("large", 100).offer.max_jobs = Some(1);
    f.submit(1, job("x", 1));
    f.place();
    f.add_overloaded_node("a");
    assert!(f.evict("a", Resource::Cpu).is_empty());
    assert_eq!(f.refusal(3, "large"), Refusal::MaxJobs);
    f.end(1);
    assert_eq!(f.evict("a", Resource::Cpu), [3]);
}

#[test]
fn a_job_moves_for_cpu_only_if_it_should_then_end_sooner() {
    let moves = |kind, mobility, until, age| {
        let (mut f, mut job) = (Fixture::default(), job(kind, 1));
        job.mobility = mobility;
        f.overload("a", job, until, age);
        f.add_node("large", 100);
        !f.evict("a", Resource::Cpu).is_empty()
    };
    use crate::logic::model::Mobility::{Pinned, Restarts, Resumes};
    assert!(moves("x", Restarts, 0.1, 10.0), "it has done little");
    assert!(!moves("x", Restarts, 5.0, 10.0), "it would lose too much");
    assert!(moves("x", Resumes, 5.0, 10.0), "it would lose nothing");
    assert!(moves("slow", Restarts, 5.0, 10.0), "it has far to go");
    assert!(!moves("slow", Restarts, 90.0, 100.0), "it is nearly done");
    assert!(!moves("slow", Pinned, 0.1, 10.0));
}

#[test]
fn a_node_is_the_destination_of_one_move_at_a_time() {
    let mut f = Fixture::default();
    f.add_overloaded_node("a");
    f.add_overloaded_node("b");
    f.add_node("large", 100);
    assert_eq!(f.evict("a", Resource::Cpu), [2]);
    assert!(f.evict("b", Resource::Cpu).is_empty());
    f.end(2);
    assert_eq!(f.evict("b", Resource::Cpu), [4]);
}

#[test]
fn a_job_is_not_moved_if_it_would_lack_cpus_there_or_its_cap_would_keep_it_waiting() {
    let mut f = Fixture::default();
    f.add_overloaded_node("a");
    f.add_node("large", 100).gauge.foreign.cpus = 79.0;
    assert!(f.evict("a", Resource::Cpu).is_empty());
    f.node("large").gauge.foreign.cpus = 0.0;
    f.cap("x", Some(1));
    assert!(f.evict("a", Resource::Cpu).is_empty());
    f.cap("x", Some(2));
    assert_eq!(f.evict("a", Resource::Cpu), [2]);
}

#[test]
fn an_inventory_frees_the_room_of_the_attempts_that_it_leaves_out() {
    let mut f = Fixture::with_nodes(&[("a", 2)]);
    f.submit(4, job("x", 1));
    assert_eq!(f.place(), "1@a 2@a");
    let listed = InventoryItem {
        attempt: attempt(2),
        number: 1,
        age: 1.0,
        started: true,
        ending: false,
    };
    let missing = f.scheduler.reconcile(f.facts.now, &name("a"), &[listed]);
    assert_eq!(missing, [(attempt(1), Phase::Running)]);
    assert_eq!(f.place(), "3@a");
}
