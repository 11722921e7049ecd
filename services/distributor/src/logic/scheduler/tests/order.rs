//! Which job goes next: rank, reservations and caps.

use plimsoll_protocol::NodeState;

use super::*;

#[test]
fn jobs_go_by_priority_and_then_by_arrival_whatever_their_kind() {
    let mut f = Fixture::with_nodes(&[("a", 4)]);
    for job in [
        job("y", 1),
        job("x", 1),
        job("y", 1),
        preferred(job("x", 1)),
        job("x", 1),
    ] {
        f.submit(1, job);
    }
    assert_eq!(f.place(), "4@a 1@a 2@a 3@a");
    f.end(1);
    assert_eq!(f.place(), "5@a");
}

#[test]
fn jobs_that_wait_for_a_label_keep_no_others_from_filling_an_idle_node() {
    for kinds in [64, 51_000] {
        let mut f = Fixture::with_nodes(&[("a", 100)]);
        (0..kinds).for_each(|n| f.submit(1, on_gpu(job(&format!("gpu-{n}"), 1))));
        // Once while those are new, and once after they have been set aside.
        for filled in [60, 100] {
            f.submit(60, job("ordinary", 1));
            f.place();
            assert_eq!(f.placed.len(), filled);
        }
        let gpu = Waiting::NoLabels(on_gpu(job("x", 1)).constraints.requires);
        assert!((1..=kinds).all(|seq| f.why(seq) == gpu));
        for seq in kinds + 101..=kinds + 120 {
            assert!(f.why(seq).to_string().ends_with(": 1 is short of memory"));
        }
        f.add_node("b", 2).add_gpu();
        assert_eq!(f.place(), "1@b 2@b");
    }
}

#[test]
fn jobs_that_wait_for_a_full_node_keep_no_others_from_filling_an_idle_one() {
    let mut f = Fixture::with_nodes(&[("a", 100)]);
    f.add_node("b", 1).add_gpu();
    (0..200).for_each(|n| f.submit(1, on_gpu(job(&format!("gpu-{n}"), 1))));
    f.submit(120, job("ordinary", 1));
    f.place();
    assert_eq!(f.placed.len(), 1 + 100);
}

#[test]
fn a_large_job_is_passed_for_three_seconds_and_then_has_room_reserved() {
    let mut f = Fixture::with_nodes(&[("a", 4)]);
    f.submit(1, job("small", 1));
    f.submit(1, job("large", 4));
    f.submit(1, job("small", 1));
    assert_eq!(f.place(), "1@a 3@a");
    f.wait(2999);
    f.submit(1, job("small", 1));
    assert_eq!(f.place(), "4@a");
    f.wait(1);
    f.submit(1, job("small", 1));
    assert_eq!(f.place(), "");
    assert_eq!(f.refusal(5, "a"), Refusal::Reserved);

    [1, 3, 4].into_iter().for_each(|seq| f.end(seq));
    assert_eq!(f.place(), "2@a");
    assert_eq!(f.scheduler.reservations.nodes().count(), 0);
}

/// Node a is reserved for the urgent job 2, which has been passed once. Job 4 waits behind it.
fn reserved() -> Fixture {
    let mut f = Fixture::with_nodes(&[("a", 4)]);
    f.submit(1, job("slow", 1));
    f.place();
    f.submit(1, preferred(job("large", 4)));
    f.submit(1, job("slow", 1));
    assert_eq!(f.place(), "3@a");
    f.wait(1);
    f.submit(1, job("slow", 1));
    assert_eq!(f.place(), "");
    f
}

#[test]
fn only_a_job_that_will_not_delay_a_reservation_passes_it() {
    let mut f = reserved();
    f.submit(1, job("quick", 1));
    f.submit(1, job("of-unknown-length", 1));
    assert_eq!(f.place(), "5@a");
    assert_eq!(f.refusal(6, "a"), Refusal::Reserved);
}

#[test]
fn a_reservation_ends_when_its_job_is_cancelled_or_its_node_drains() {
    let mut f = reserved();
    f.end(2);
    f.wait(1);
    assert_eq!(f.place(), "4@a");

    let mut f = reserved();
    f.node("a").closed = Some(Closed::Restricted(NodeState::Draining));
    f.place();
    assert_eq!(f.scheduler.reservations.nodes().count(), 0);
}

#[test]
fn a_capped_kind_waits_for_its_own_jobs_while_others_pass() {
    let mut f = Fixture::with_nodes(&[("a", 10)]);
    f.cap("x", Some(2));
    f.submit(5, job("x", 1));
    f.submit(1, job("y", 1));
    assert_eq!(f.place(), "1@a 2@a 6@a");
    assert_eq!(f.why(3), Waiting::Capped(2, None));
    f.end(1);
    assert_eq!(f.place(), "3@a");

    f.cap("x", Some(1));
    f.end(2);
    assert_eq!(f.place(), "");
    f.cap("x", None);
    assert_eq!(f.place(), "4@a 5@a");
}

#[test]
fn a_cap_on_an_alias_is_shared_by_its_kinds_and_binds_beside_their_own() {
    let mut f = Fixture::with_nodes(&[("a", 10)]);
    f.cap("samtools", Some(3));
    f.cap("samtools sort", Some(1));
    for kind in ["samtools sort", "samtools view"] {
        let mut job = job(kind, 1);
        job.kind.alias = Some("samtools".into());
        f.submit(3, job);
    }
    assert_eq!(f.place(), "1@a 4@a 5@a");
    assert_eq!(f.why(2), Waiting::Capped(1, None));
    assert_eq!(f.why(6), Waiting::Capped(3, Some("samtools".into())));
    f.end(4);
    assert_eq!(f.place(), "6@a");
    f.end(1);
    assert_eq!(f.place(), "2@a");
}
