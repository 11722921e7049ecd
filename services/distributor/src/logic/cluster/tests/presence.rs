//! Who is present: events, the roster, and what is remembered of nodes that have left.

use plimsoll_protocol::Resource;
use plimsoll_wire::{AttemptId, AttemptUse, Gauge, LeaseGrant, Resources};

use super::*;
use crate::logic::model::Constraints;

#[test]
fn a_new_node_is_closed_until_its_inventory_is_in_and_its_offer_is_known_or_overdue() {
    let mut f = Fixture::with_nodes(&[]);
    for node in ["listed", "unlisted"] {
        f.join(node, 1);
        let mut agent = f.open_session();
        assert_eq!(f.closed(node), Some(Closed::Silent));
        f.send_inventory(node, &mut agent);
        assert_eq!(f.closed(node), Some(Closed::Busy));
    }
    assert!(f.cluster.on_member(&mut member("listed", 1, 1)));
    assert_eq!(
        [f.closed("listed"), f.closed("unlisted")],
        [None, Some(Closed::Busy)]
    );
    f.wait(SECOND);
    assert_eq!(f.closed("unlisted"), None);
}

#[test]
fn repeated_events_and_news_of_an_earlier_incarnation_change_nothing() {
    let (mut f, a) = (Fixture::with_nodes(&["a"]), name("a"));
    f.leave("a", LeaveReason::Restarted);
    f.join("a", 2);
    assert!((1..=3).all(|seq| !f.cluster.note_event(&a, seq, Timestamp::default())));
    assert!(
        !f.cluster
            .set_overloaded(&a, &incarnation(1), 4, Resource::Memory, true)
    );
    let mut stale = member("a", 1, 4);
    stale.overloaded.insert(Resource::Memory);
    assert!(!f.cluster.on_member(&mut stale));
    assert_eq!(f.closed("a"), Some(Closed::Silent));
}

#[test]
fn the_roster_stands_in_for_a_missing_joined_but_does_not_undo_a_later_left() {
    let mut f = Fixture::with_nodes(&["a"]);
    assert!(f.cluster.note_listed(&member("never-heard-of", 1, 0)));
    assert!(!f.cluster.note_listed(&member("a", 1, 1)));
    f.leave("a", LeaveReason::Timeout);
    assert!(!f.cluster.note_listed(&member("a", 1, 1)));
}

#[test]
fn a_node_that_a_running_monitor_does_not_list_for_a_minute_is_given_up_until_it_does() {
    let mut f = Fixture::with_nodes(&["a", "listed"]);
    assert!((0..100).all(|_| f.cluster.count_unlisted(f.now).is_empty()));
    let mut review = || {
        f.wait(SECOND);
        f.monitor_answers();
        f.cluster.note_listed(&member("listed", 1, 2));
        f.cluster.count_unlisted(f.now)
    };
    assert!((1..60).all(|_| review().is_empty()));
    assert_eq!(review(), [(name("a"), incarnation(1))]);

    let left = Left::new(LeaveReason::Timeout, false);
    f.cluster.leave(f.now, &name("a"), incarnation(1), left);
    assert!(f.cluster.note_listed(&member("a", 1, 1)));
}

#[test]
fn one_roster_request_is_out_at_a_time_and_goes_on_from_the_last_answer() {
    let mut f = Fixture::with_nodes(&["a"]);
    assert_eq!(f.ask_roster().unwrap().stamp, (EPOCH, 1));
    assert_eq!(f.ask_roster(), None);
    f.monitor_answers();
    f.ask_roster().unwrap();
    f.cluster.on_roster(f.now, None);
    let retry = f.ask_roster().unwrap();
    assert_eq!((retry.stamp, retry.since.change), ((EPOCH, 3), 1));
}

#[test]
fn an_exclusive_attempt_is_taken_to_run_until_its_lease_is_over_unless_its_node_shut_down() {
    let length = 60 * SECOND;
    let still_runs_for = |reason, lease| {
        let mut f = Fixture::with_nodes(&["a"]);
        f.wait(100 * SECOND);
        let grant = LeaseGrant {
            asked: f.now,
            length,
        };
        f.cluster.grant_lease(f.now, &name("a"), grant, Vec::new());
        f.wait(10 * SECOND);
        f.leave("a", reason);
        let absence = f
            .cluster
            .registry()
            .absence(f.now, &name("a"), &incarnation(1), lease);
        absence.until.since(f.now).as_secs()
    };
    assert_eq!(still_runs_for(LeaveReason::Timeout, Some(length)), 51);
    assert_eq!(still_runs_for(LeaveReason::Timeout, None), 0);
    assert_eq!(still_runs_for(LeaveReason::Shutdown, Some(length)), 0);
}

#[test]
fn a_node_that_has_left_is_expected_back_for_an_hour_and_then_forgotten() {
    let (mut f, any) = (Fixture::with_nodes(&["a"]), Constraints::default());
    f.leave("a", LeaveReason::Timeout);
    assert!(!f.cluster.any_present(&any));
    for (seconds, is_remembered) in [(3599, true), (1, false)] {
        f.wait(seconds * SECOND);
        f.cluster.review(f.now);
        assert_eq!(f.cluster.registry().any_lately(f.now, &any), is_remembered);
        assert_eq!(f.cluster.registry().contains(&name("a")), is_remembered);
    }
}

#[test]
fn an_overload_closes_a_node_until_a_later_event_or_roster_entry_ends_it() {
    let (mut f, a) = (Fixture::with_nodes(&["a"]), name("a"));
    assert!(
        f.cluster
            .set_overloaded(&a, &incarnation(1), 5, Resource::Disk, true)
    );
    assert!(
        !f.cluster
            .set_overloaded(&a, &incarnation(1), 4, Resource::Disk, false)
    );
    f.cluster.on_member(&mut member("a", 1, 4));
    assert_eq!(f.closed("a"), Some(Closed::Short(Resource::Disk)));
    f.cluster.on_member(&mut member("a", 1, 6));
    assert_eq!(f.closed("a"), None);
}

#[test]
fn a_pause_lapses_unless_a_fresh_gauge_repeats_it() {
    let mut f = Fixture::with_nodes(&["a"]);
    let paused = Some(Resource::Memory);
    for (serial, expected) in [(1, paused), (2, paused), (2, None)] {
        let gauge = Gauge {
            serial,
            paused,
            ..Gauge::default()
        };
        f.cluster
            .on_figures(f.now, &name("a"), gauge, None, Duration::ZERO);
        f.wait(SECOND);
        assert_eq!(f.closed("a"), expected.map(Closed::Short));
    }
}

#[test]
fn an_overload_calls_for_no_further_eviction_until_fresh_usage_shows_the_last() {
    let (mut f, a) = (Fixture::with_nodes(&["a"]), name("a"));
    let usage = [AttemptUse {
        attempt: AttemptId(1, 1),
        cpu_seconds: 0.0,
        age: 1.0,
        now: Resources::default(),
        mean_cpus: 0.0,
        peak_memory: 0,
        peak_disk: 0,
    }];
    f.cluster
        .set_overloaded(&a, &incarnation(1), 2, Resource::Cpu, true);
    f.cluster
        .set_overloaded(&a, &incarnation(1), 3, Resource::Memory, true);
    f.cluster.note_stopped(&a, 5);
    let mut report = |serial| {
        let gauge = Gauge {
            serial,
            ..Gauge::default()
        };
        let fresh = f
            .cluster
            .on_figures(f.now, &a, gauge, Some(&usage), Duration::ZERO);
        (
            fresh.is_some(),
            Vec::from_iter(f.cluster.node(&a).unwrap().overloads()),
        )
    };
    assert_eq!(report(5), (true, vec![]));
    assert_eq!(report(4), (false, vec![]));
    assert_eq!(report(6), (true, vec![Resource::Memory, Resource::Cpu]));
}
