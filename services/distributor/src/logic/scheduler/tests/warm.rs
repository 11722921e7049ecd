//! Where warm jobs go, and when another worker is worth its start. Jobs take 0.1 s, and a start 1 s.

use plimsoll_protocol::api::WorkerState;
use plimsoll_wire::{PoolUse, WorkerUse};

use super::*;

fn warm() -> ClassKey {
    job_with("quick", |body| Arc::make_mut(&mut body.job).warm = true)
}

impl Fixture {
    /// The node says that it has so many workers for [`warm`] jobs, of a gigabyte each.
    fn report_workers(&mut self, node: &str, count: u32, held: bool) {
        let worker = |number| WorkerUse {
            number,
            state: WorkerState::Idle,
            memory: GB,
            jobs: 1,
            age: 1.0,
            start: START,
            kept: false,
            held,
        };
        let pool = PoolUse {
            pool: warm().pool.unwrap(),
            kind: "quick".into(),
            command: "true".into(),
            workers: (0..count).map(worker).collect(),
            pinned: Default::default(),
        };
        self.node(node).gauge.serial += 1;
        let serial = self.node(node).gauge.serial;
        (self.scheduler).on_pools(self.facts.now, &name(node), serial, vec![pool]);
    }
}

#[test]
fn an_idle_worker_beats_any_number_of_emptier_nodes() {
    let mut f = Fixture::with_nodes(&[("warm", 8)]);
    f.submit(1, job("x", 6));
    f.place();
    (0..20).for_each(|n| _ = f.add_node(&format!("cold{n}"), 8));
    f.report_workers("warm", 1, false);
    f.submit(1, warm());
    assert_eq!(f.place(), "2@warm");
}

#[test]
fn a_burst_starts_workers_until_its_last_job_waits_no_longer_than_a_start() {
    for (jobs, workers) in [(1, 1), (11, 1), (12, 2), (100, 10)] {
        let mut f = Fixture::with_nodes(&[("a", 8)]);
        f.submit(jobs, warm());
        assert_eq!(f.place().split(' ').count(), workers, "for {jobs} jobs");
    }
}

#[test]
fn a_short_line_that_lasts_earns_another_worker() {
    let mut f = Fixture::with_nodes(&[("a", 8)]);
    f.report_workers("a", 1, false);
    f.submit(3, warm());
    assert_eq!(f.place(), "1@a");
    assert_eq!(f.refusal(2, "a"), Refusal::Workers);
    f.wait(900);
    assert_eq!(f.place(), "");
    f.wait(200);
    assert_eq!(f.place(), "2@a");
}

#[test]
fn a_line_that_has_lasted_long_earns_several_workers_at_once() {
    let mut f = Fixture::with_nodes(&[("a", 8)]);
    f.report_workers("a", 1, false);
    f.submit(5, warm());
    assert_eq!(f.place(), "1@a");
    f.wait(1500);
    assert_eq!(f.place(), "2@a 3@a");
}

#[test]
fn an_idle_worker_keeps_out_an_ordinary_job_only_while_it_is_held() {
    let mut f = Fixture::with_nodes(&[("a", 2)]);
    f.report_workers("a", 1, true);
    f.submit(1, job("x", 2));
    assert_eq!(f.place(), "");
    f.report_workers("a", 1, false);
    assert_eq!(f.place(), "1@a");
}

#[test]
fn a_node_that_leaves_takes_its_workers_along() {
    let mut f = Fixture::with_nodes(&[("a", 8), ("b", 8)]);
    f.report_workers("a", 1, false);
    f.submit(2, warm());
    assert_eq!(f.place(), "1@a");
    f.scheduler.remove_node(f.facts.now, &name("a"));
    f.placed.clear();
    f.wait(1);
    assert_eq!(f.place(), "2@b");
}
