//! Which node takes a job, why the others refuse it, and what its user is told.

use plimsoll_protocol::{NodeState, api::WaitReason};

use super::*;
use crate::logic::model::Unsuitable;

#[test]
fn a_job_goes_to_the_node_that_it_leaves_emptiest() {
    let mut f = Fixture::with_nodes(&[("a", 4), ("b", 10)]);
    f.add_node("c", 100).gauge.foreign.memory = 90 * GB;
    f.submit(4, job("x", 1));
    assert_eq!(f.place(), "1@b 2@b 3@a 4@b");
}

#[test]
fn quick_jobs_share_a_node_only_while_the_store_is_congested() {
    for (is_congested, expected) in [(false, "1@a 2@b 3@a"), (true, "1@a 2@a 3@b")] {
        let mut f = Fixture::with_nodes(&[("a", 2), ("b", 2)]);
        f.facts.is_congested = is_congested;
        f.submit(3, job("quick", 1));
        assert_eq!(f.place(), expected);
    }
}

#[test]
fn a_job_that_no_node_suits_names_the_nearest_miss_and_waits_for_a_node_that_does() {
    let mut f = Fixture::default();
    let mut job = on_gpu(job("x", 2));
    job.constraints.level = 2;
    f.submit(1, job.clone());
    assert_eq!((f.place(), f.why(1)), ("".into(), Waiting::NoNodes));
    let expect = |f: &mut Fixture, node, miss, why| {
        assert_eq!(f.place(), "");
        assert_eq!(f.refusal(1, node), Refusal::Unsuitable(miss));
        assert_eq!(f.why(1), why);
    };
    f.add_node("z", 8);
    let no_labels = Waiting::NoLabels(job.constraints.requires);
    expect(&mut f, "z", Unsuitable::Labels, no_labels);
    f.add_node("a", 1).add_gpu();
    expect(&mut f, "a", Unsuitable::TooSmall, Waiting::NoneSuits);
    f.node("a").gauge.total.memory = 2 * GB;
    f.node("a").offer.level = 1;
    expect(&mut f, "a", Unsuitable::Outdated, Waiting::Outdated);
    f.node("a").offer.level = 2;
    assert_eq!(f.place(), "1@a");
}

#[test]
fn a_new_node_wakes_the_jobs_that_it_suits_even_if_others_are_parked_before_it_reports() {
    let mut f = Fixture::default();
    f.submit(1, job("x", 1));
    assert_eq!(f.place(), "");
    f.add_node("a", 8);
    f.changed.clear();
    f.submit(1, on_gpu(job("y", 1)));
    let before_its_report = f.place();
    f.node("a");
    assert_eq!(before_its_report + &f.place(), "1@a");
}

#[test]
fn a_job_does_not_return_to_a_node_on_which_it_could_not_start() {
    let mut f = Fixture::with_nodes(&[("a", 8)]);
    let refused = job_with("x", |body| body.tally_mut().refused_by.push(name("a")));
    f.submit(1, refused);
    assert_eq!(f.place(), "");
    assert_eq!(f.refusal(1, "a"), Refusal::Unsuitable(Unsuitable::Refused));
    f.add_node("b", 1);
    assert_eq!(f.place(), "1@b");
}

#[test]
fn a_closed_node_takes_nothing_until_it_opens() {
    let draining = Closed::Restricted(NodeState::Draining);
    for closed in [draining, Closed::Silent, Closed::Short(Resource::Disk)] {
        let mut f = Fixture::default();
        f.add_node("a", 8).closed = Some(closed);
        f.submit(1, job("x", 1));
        assert_eq!(f.place(), "");
        assert_eq!(f.refusal(1, "a"), Refusal::Closed(closed));
        f.node("a").closed = None;
        assert_eq!(f.place(), "1@a");
    }
}

#[test]
fn a_node_has_no_more_unstarted_jobs_than_its_window() {
    let mut f = Fixture::default();
    f.add_node("a", 8).window = Some(2);
    f.submit(4, job("x", 1));
    assert_eq!(f.send(), "1@a 2@a");
    assert_eq!(f.refusal(3, "a"), Refusal::Closed(Closed::Busy));
    f.scheduler.on_started(f.facts.now, &name("a"), attempt(1));
    assert_eq!(f.send(), "3@a");
}

#[test]
fn after_a_back_off_one_job_is_tried_and_the_rest_follow_once_it_has_lasted() {
    let mut f = Fixture::default();
    f.add_node("a", 8).backs_off_until = Some(Moment::ZERO + Duration::from_secs(1));
    f.submit(3, job("failing", 1));
    f.submit(1, job("other", 1));
    assert_eq!(f.place(), "4@a");
    assert_eq!(f.refusal(1, "a"), Refusal::BackOff);
    for (millis, expected) in [(1000, "1@a"), (1999, ""), (1, "2@a 3@a")] {
        f.wait(millis);
        assert_eq!(f.place(), expected);
    }
}

#[test]
fn a_node_is_filled_until_one_resource_is_short_or_it_is_at_max_jobs() {
    let fill = |needs: &str, max_jobs| {
        let mut f = Fixture::default();
        f.add_node("a", 4).offer.max_jobs = max_jobs;
        let needs = serde_json::from_str(needs).unwrap();
        f.submit(
            9,
            job_with("x", |body| Arc::make_mut(&mut body.job).needs = needs),
        );
        f.place();
        (f.placed.len(), f.refusal(9, "a"))
    };
    let short = Refusal::Short;
    assert_eq!(
        fill(r#"{"memory": 1073741824}"#, None),
        (4, short(Resource::Memory))
    );
    assert_eq!(
        fill(r#"{"disk": 500000000}"#, None),
        (2, short(Resource::Disk))
    );
    // CPUs are filled to a quarter more than there are.
    assert_eq!(fill(r#"{"cpus": 16}"#, None), (5, short(Resource::Cpu)));
    assert_eq!(fill("{}", Some(3)), (3, Refusal::MaxJobs));
}

#[test]
fn an_idle_node_takes_one_job_however_much_of_it_others_use() {
    let mut f = Fixture::default();
    f.add_node("a", 4).gauge.foreign.memory = 3 * GB;
    f.submit(2, job("x", 2));
    assert_eq!(f.place(), "1@a");
}

#[test]
fn the_guesses_for_one_unknown_kind_do_not_keep_out_the_first_job_of_another() {
    let mut f = Fixture::with_nodes(&[("a", 2)]);
    f.submit(3, job("new-x", 1));
    f.submit(2, job("new-y", 1));
    assert_eq!(f.place(), "1@a 2@a 4@a");
}

#[test]
fn the_reason_for_a_wait_counts_only_the_nodes_that_suit_the_job() {
    let mut f = Fixture::with_nodes(&[("full", 2), ("too-small", 1)]);
    f.add_node("paused", 2).closed = Some(Closed::Short(Resource::Memory));
    f.add_node("silent", 2).closed = Some(Closed::Silent);
    f.submit(2, job("x", 2));
    assert_eq!(f.place(), "1@full");
    assert_eq!(f.why(2).reason(), WaitReason::NoRoom);
    let text = f.why(2).to_string();
    assert!(
        text.starts_with("no node has room for its estimate"),
        "{text}"
    );
    assert!(
        text.ends_with(": 1 is not answering, 2 are short of memory"),
        "{text}"
    );

    for node in ["full", "paused"] {
        f.scheduler.remove_node(f.facts.now, &name(node));
    }
    assert_eq!(
        f.why(2).to_string(),
        "no node can take it now: 1 is not answering"
    );
}
