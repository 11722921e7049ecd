//! What jobs that cannot run, cannot move or wait in a long chain cost the others: nothing.

use std::time::Duration;

use plimsoll_protocol::JobId;

use super::script::{History, Script, busy, job};
use crate::faults::{program::Program, workload};

#[test]
fn kinds_that_suit_no_node_leave_every_slot_to_the_others() {
    let mut script = Script::new(2, 4);
    for number in 0..200 {
        let mut stuck = workload::job(&format!("kind-{number}"), &busy(1.0), "absent");
        stuck.deadline = Some(Duration::from_secs(8).into());
        script.submit(1.0, 1, &stuck);
    }
    let history = script.submit(2.0, 8, &job(&busy(3.0))).play();
    let starts = history.during(2.0..2.5).filter(|e| e.contains("started"));
    assert_eq!(starts.count(), 8);
}

/// Two jobs that want 4 CPUs each share n0, which has 2. n1 has 64, and its only slot is taken from
/// before they come until `taken_for` seconds later.
fn overload_beside_a_full_node(taken_for: f64) -> History {
    let mut script = Script::new(2, 2);
    let large = &mut script.setup.nodes[1].offer;
    (large.capacity.cpus, large.max_jobs) = (64.0, Some(1));
    let greedy = job(&Program {
        cpus: 4.0,
        ..busy(40.0)
    });
    let occupant = workload::job("occupant", &busy(taken_for), workload::GENERAL);
    script.submit(1.0, 1, &occupant).submit(1.5, 2, &greedy);
    script.play()
}

#[test]
fn a_job_leaves_overloaded_cpus_only_for_a_node_that_will_take_it() {
    let history = overload_beside_a_full_node(100.0);
    assert_eq!(history.count("j1 started on n1"), 1);
    assert_eq!(history.count("requeued"), 0);

    let history = overload_beside_a_full_node(15.0);
    let moves: Vec<_> = history.during(15.0..20.0).collect();
    let expected = [
        "j1 succeeded",
        "j3 requeued from n0, attempt 1, overload",
        "j3 started on n1, attempt 2",
    ];
    assert_eq!(moves, expected);
    assert_eq!(history.count("requeued"), 1);
}

#[test]
fn a_chain_enters_the_bucket_behind_the_jobs_that_come_after_it() {
    const LINKS: usize = 400;
    let id = |name: &str| name.parse::<JobId>().unwrap();
    let mut script = Script::new(1, 4);
    for number in 0..LINKS {
        let mut link = job(&busy(if number == 0 { 5.0 } else { 0.001 }));
        link.id = Some(id(&format!("link-{number}")));
        link.after = Vec::from_iter((number > 0).then(|| id(&format!("link-{}", number - 1))));
        script.submit(1.0, 1, &link);
    }
    let (unnamed, mut named) = (job(&busy(1.0)), job(&busy(1.0)));
    named.id = Some(id("named"));
    let history = (script.submit(1.01, 1, &unnamed).submit(1.01, 1, &named)).play();
    let starts = history.during(1.01..1.05).filter(|e| e.contains("started"));
    assert_eq!(starts.filter(|e| !e.contains("link")).count(), 2);
    assert!(history.writes(1.05..2.0) > LINKS / 2);
    assert_eq!(history.count("succeeded"), LINKS + 2);
}
