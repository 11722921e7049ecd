//! Owners' turns and limits.

use plimsoll_protocol::api::Limits;

use super::*;
use crate::logic::model::Consumption;

impl Fixture {
    fn limit(&mut self, owner: &str, edit: impl FnOnce(&mut Limits)) {
        let mut limits = Limits::default();
        edit(&mut limits);
        self.scheduler.set_limits(&owner.parse().unwrap(), limits);
    }

    fn charge(&mut self, owner: &str, gigabyte_seconds: f64) {
        let used = Consumption::of_job(0.0, GB as f64, 0) * gigabyte_seconds;
        self.scheduler.charge(&owner.parse().unwrap(), used);
    }
}

#[test]
fn owners_fill_a_node_in_turns_by_weight_whether_or_not_their_jobs_are_alike() {
    for kinds in [["x", "x"], ["x", "y"]] {
        let mut f = Fixture::with_nodes(&[("a", 6)]);
        f.limit("bob", |limits| limits.weight = 2.0);
        f.submit_as("ann", 10, job(kinds[0], 1));
        f.submit_as("bob", 10, job(kinds[1], 1));
        f.place();
        assert_eq!(Vec::from_iter(f.placed.into_keys()), [1, 2, 11, 12, 13, 14]);
    }
}

#[test]
fn the_next_free_room_goes_to_whoever_has_used_least_after_priority() {
    let mut f = Fixture::with_nodes(&[("a", 1)]);
    f.submit_as("flood", 3, job("x", 1));
    assert_eq!(f.place(), "1@a");
    f.charge("flood", 10.0);
    f.charge("earlier", 5.0);
    f.submit_as("earlier", 1, job("y", 1));
    f.submit_as("new", 1, job("x", 1));
    f.submit_as("flood", 1, preferred(job("x", 1)));
    for (ended, next) in [(1, "6@a"), (6, "5@a"), (5, "4@a"), (4, "2@a")] {
        f.end(ended);
        assert_eq!(f.place(), next);
    }
}

#[test]
fn use_halves_every_hour_and_outlasts_the_leader() {
    let mut old = Fixture::with_nodes(&[("a", 1)]);
    old.charge("ann", 10.0);
    old.scheduler.review_shares(&old.facts, 3600.0);
    let record = old.scheduler.take_shares_record(Timestamp::default());
    for (bob, first) in [(2.4, "2@a"), (2.6, "1@a")] {
        let (mut f, later) = (Fixture::with_nodes(&[("a", 1)]), Duration::from_secs(3600));
        (f.scheduler).restore_shares(record.clone().unwrap(), Timestamp::default() + later);
        f.charge("bob", bob);
        f.submit_as("ann", 1, job("x", 1));
        f.submit_as("bob", 1, job("x", 1));
        assert_eq!(f.place(), first);
    }
}

#[test]
fn a_backlog_runs_dry_for_an_owner_who_is_owed_its_slot() {
    let mut f = Fixture::with_nodes(&[("a", 1)]);
    f.facts.round_trip = Duration::from_millis(100);
    f.submit_as("flood", 1, job("quick", 1));
    f.place();
    f.submit_as("flood", 5, job("quick", 1));
    f.submit_as("new", 1, job("x", 1));
    assert_eq!(f.place(), "");
    f.charge("flood", 0.1);
    f.end(1);
    assert_eq!(f.place(), "7@a");
}

#[test]
fn an_owner_at_its_limit_holds_up_nobody_however_many_classes_it_has() {
    let mut f = Fixture::with_nodes(&[("a", 100)]);
    f.limit("ann", |limits| limits.max_running = Some(2));
    (0..40).for_each(|n| f.submit_as("ann", 1, job(&format!("k{n}"), 1)));
    f.submit_as("bob", 1, job("k3", 1));
    assert_eq!(f.place(), "1@a 2@a 41@a");
    assert!(f.why(3).to_string().contains("ann is at its limit of 2"));
    f.end(1);
    f.wait(10);
    assert_eq!(f.place(), "3@a");
}

#[test]
fn urgent_jobs_past_their_owners_share_are_ordinary_while_others_wait() {
    let on_a_cpu = |urgent| {
        job_with("x", |body| {
            let job = Arc::make_mut(&mut body.job);
            (job.needs.cpus, job.urgent) = (Some(16.0), Some(urgent));
        })
    };
    let mut f = Fixture::with_nodes(&[("a", 1)]);
    f.submit_as("batch", 6, on_a_cpu(false));
    assert_eq!(f.place(), "1@a 2@a 3@a 4@a 5@a");
    f.submit_as("service", 4, on_a_cpu(true));
    assert_eq!(f.place(), "7@a 8@a", "half of the node is its due");
    f.end(7);
    assert_eq!(f.place(), "9@a");
    f.end(6);
    assert_eq!(f.place(), "10@a", "nobody else waits");
}

#[test]
fn urgent_jobs_that_each_take_the_only_room_get_half_of_the_time_however_long_they_are() {
    for millis in [100, 20_000] {
        let mut f = Fixture::with_nodes(&[("a", 1)]);
        f.node("a").offer.max_jobs = Some(1);
        let mut urgent = job("x", 1);
        urgent.urgent = true;
        f.charge("flood", 1e6);
        f.submit_as("flood", 1000, urgent);
        f.submit_as("other", 1000, job("x", 1));
        let mut had = [0.0; 2];
        while had[0] + had[1] < 78_000.0 {
            f.place();
            let seq = *f.placed.keys().next().unwrap();
            let length = if seq <= 1000 { millis } else { 100 };
            had[usize::from(seq > 1000)] += length as f64;
            f.wait(length);
            f.end(seq);
        }
        assert!((0.8..1.25).contains(&(had[0] / had[1])), "{had:?}");
    }
}

#[test]
fn a_trickle_of_urgent_jobs_is_not_charged_for_its_pauses() {
    let on_cpus = |cpus, urgent| {
        job_with("x", |body| {
            let job = Arc::make_mut(&mut body.job);
            (job.needs.cpus, job.urgent) = (Some(cpus), Some(urgent));
        })
    };
    let mut f = Fixture::with_nodes(&[("a", 1)]);
    f.submit_as("batch", 6, on_cpus(16.0, false));
    f.place();
    for seq in 7..500 {
        f.submit_as("caller", 1, on_cpus(48.0, true));
        assert_eq!(f.place(), format!("{seq}@a"));
        f.place();
        f.wait(10);
        f.end(seq);
        f.place();
        f.wait(90);
    }
}
