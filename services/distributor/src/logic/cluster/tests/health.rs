//! Nodes that are kept from work: rests, back-offs and drains.

use plimsoll_protocol::NodeState::{Draining, Resting};
use plimsoll_wire::{AttemptId, Cause, Ended, Measured};

use super::*;
use crate::logic::model::{Constraints, Drain};

const DAY: Duration = Duration::from_secs(24 * 3600);

impl Fixture {
    /// A job of the kind "x", which every node runs, exits. Returns whether its node has to rest.
    fn exit(&mut self, node: &str, code: i32, wall_seconds: f64) -> bool {
        self.end(node, Cause::Exited, code, wall_seconds)
    }

    /// Every job has a bundle.
    fn end(&mut self, node: &str, cause: Cause, code: i32, wall_seconds: f64) -> bool {
        let ended = Ended {
            attempt: AttemptId(1, 1),
            number: 1,
            cause,
            exit_code: Some(code),
            signal: None,
            stdout: Default::default(),
            stderr: Default::default(),
            logged: false,
            outputs: Vec::new(),
            measured: Measured {
                wall_seconds,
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
        };
        self.cluster
            .judge(self.now, &name(node), &"x".into(), &ended, true, |_| true)
    }

    /// Seconds for which a node gets no job of that kind.
    fn back_off(&self, node: &str) -> Option<u64> {
        let until = self.cluster.backs_off_until("x", &name(node))?;
        Some(until.since(self.now).as_secs())
    }

    fn rejoin(&mut self, node: &str, reason: LeaveReason) -> bool {
        self.leave(node, reason);
        self.join(node, 1)
    }

    fn drain(&mut self, node: &str) {
        self.cluster.set_drain(&name(node), Some(Drain::new(false)));
    }

    /// The nodes that the next roster request names as restricted.
    fn named(&mut self) -> Vec<NodeName> {
        self.monitor_answers();
        self.ask_roster().unwrap().restricted.into_keys().collect()
    }

    /// Forgets drains until none is stale. Returns whose they were.
    fn forget_stale_drains(&mut self) -> Vec<NodeName> {
        self.monitor_answers();
        let mut forgotten = Vec::new();
        while let stale @ [_, ..] = &self.cluster.stale_drains(self.now, self.wall())[..] {
            assert!(stale.len() <= 128 && !forgotten.contains(&stale[0]));
            stale
                .iter()
                .for_each(|node| self.cluster.forget_drain(node));
            forgotten.extend_from_slice(stale);
        }
        self.cluster.review(self.now);
        self.cluster.check_invariants().unwrap();
        forgotten
    }
}

#[test]
fn a_node_that_keeps_dropping_out_rests_and_each_time_for_twice_as_long() {
    let mut f = Fixture::with_nodes(&["a", "b"]);
    assert!((0..9).all(|_| !f.rejoin("a", LeaveReason::Shutdown)));
    assert!((0..3).all(|_| !f.rejoin("a", LeaveReason::Timeout)));
    for seconds in [10, 20] {
        assert!(f.rejoin("a", LeaveReason::Timeout));
        f.wait((seconds - 1) * SECOND);
        assert_eq!(f.closed("a"), Some(Closed::Restricted(Resting)));
        f.wait(SECOND);
        assert_eq!(f.restriction("a"), None);
    }
    f.wait(60 * SECOND);
    assert!(!f.rejoin("a", LeaveReason::Timeout));
}

#[test]
fn the_last_usable_node_never_rests() {
    let mut f = Fixture::with_nodes(&["a", "b"]);
    f.drain("b");
    assert!((0..9).all(|_| !f.rejoin("a", LeaveReason::Timeout)));
}

#[test]
fn a_node_on_which_a_setup_fails_gets_fewer_of_those_jobs_and_never_rests() {
    let mut f = Fixture::with_nodes(&["a", "b"]);
    for _ in 0..99 {
        assert!(!f.end("a", Cause::CannotStart("setup".into()), 1, 0.0));
        assert!(!f.exit("b", 0, 1.0));
    }
    assert!(f.back_off("a").is_some());
}

#[test]
fn a_node_rests_when_jobs_that_succeed_elsewhere_keep_failing_there_at_once() {
    let mut f = Fixture::with_nodes(&["a", "b"]);
    let mut rounds = 0..99;
    let strikes = rounds.find(|_| f.exit("b", 0, 0.1) || f.exit("a", 1, 0.1));
    assert_eq!(strikes, Some(16));
    assert_eq!(
        [f.restriction("a"), f.restriction("b")],
        [Some(Resting), None]
    );
}

#[test]
fn failures_that_are_slow_or_everywhere_or_mixed_with_successes_are_the_jobs_own() {
    let slow = [("b", 0, 0.1), ("a", 1, 2.0)];
    let everywhere = [("b", 1, 0.1), ("a", 1, 0.1)];
    let mixed = [("b", 0, 0.1), ("a", 1, 0.1), ("a", 0, 0.1)];
    for round in [&slow[..], &everywhere, &mixed] {
        let mut f = Fixture::with_nodes(&["a", "b"]);
        for (node, code, seconds) in round.repeat(50) {
            assert!(!f.exit(node, code, seconds));
            assert_eq!(f.back_off(node), None);
        }
    }
}

#[test]
fn a_node_that_alone_fails_a_kind_backs_off_longer_each_time_until_one_succeeds() {
    let mut f = Fixture::with_nodes(&["a", "b"]);
    assert!((0..8).all(|_| !f.exit("a", 1, 0.1)));
    assert_eq!(f.back_off("a"), None);
    for seconds in [1, 2, 4, 8, 16, 32, 60, 60] {
        f.wait(60 * SECOND);
        f.exit("a", 1, 0.1);
        assert_eq!(f.back_off("a"), Some(seconds));
    }
    assert_eq!(f.cluster.backs_off_until("y", &name("a")), None);
    f.exit("b", 0, 0.1);
    assert_eq!(
        f.back_off("a"),
        Some(0),
        "one is tried after a success elsewhere"
    );
    f.exit("a", 0, 0.1);
    assert_eq!(f.back_off("a"), None);
}

#[test]
fn a_drain_outlasts_the_nodes_incarnation_until_it_is_lifted() {
    let mut f = Fixture::with_nodes(&["a"]);
    f.cluster.take_changed().for_each(drop);
    f.drain("a");
    assert!(f.cluster.take_changed().eq([name("a")]));
    f.leave("a", LeaveReason::Shutdown);
    f.wait(6 * DAY);
    assert_eq!(f.forget_stale_drains(), []);
    f.connect("a");
    assert_eq!(f.closed("a"), Some(Closed::Restricted(Draining)));
    assert!(!f.cluster.any_present(&Constraints::default()));
    f.cluster.set_drain(&name("a"), None);
    assert_eq!((f.closed("a"), f.named()), (None, vec![]));
}

#[test]
fn the_drains_of_nodes_that_never_come_back_are_not_named_and_are_forgotten() {
    let mut f = Fixture::with_nodes(&["present"]);
    f.drain("present");
    // The names run against the order of leaving, by which drains are forgotten.
    let gone: Vec<_> = (0..10_000)
        .rev()
        .map(|n| name(&format!("n{n:04}")))
        .collect();
    for node in &gone {
        f.wait(SECOND);
        // Not through the fixture, which would check all nodes after each.
        f.note_event(node.as_str());
        f.cluster
            .join(f.now, node, incarnation(1), Offer::default());
        f.drain(node.as_str());
        let left = Left::new(LeaveReason::Shutdown, true);
        f.cluster.leave(f.now, node, incarnation(1), left);
    }
    assert_eq!(f.named(), [name("present")]);

    assert!(f.forget_stale_drains() == gone[..9000]);
    f.wait(7 * DAY - 1000 * SECOND);
    assert_eq!(f.forget_stale_drains(), []);
    f.wait(1001 * SECOND);
    assert!(f.forget_stale_drains() == gone[9000..]);

    assert!(!gone.iter().any(|node| f.cluster.registry().contains(node)));
    assert_eq!(f.named(), [name("present")]);
    assert_eq!(f.restriction("present"), Some(Draining));
}

#[test]
fn a_new_leader_forgets_no_stored_drain_before_the_monitor_could_say_who_is_present() {
    let mut f = Fixture::with_nodes(&["present"]);
    f.drain("present");
    (0..5000).for_each(|n| f.drain(&format!("n{n}")));
    let named = f.named();
    assert!(named.len() == 4096 && named.contains(&name("present")));
    assert_eq!(f.forget_stale_drains(), []);

    f.wait(15 * SECOND);
    assert_eq!(f.cluster.stale_drains(f.now, f.wall()), [], "no monitor");
    assert_eq!(f.named(), [name("present")]);
    assert_eq!(f.forget_stale_drains().len(), 4000);
}
