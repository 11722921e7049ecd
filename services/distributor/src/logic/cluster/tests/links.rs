//! Sessions, and the frames within them.

use plimsoll_wire::{AttemptId, LeaseGrant, Session};

use super::*;

const RECALL: Order = Order::Recall(AttemptId(1, 1));

fn orders(frames: &[ToNode]) -> Vec<Order> {
    frames
        .iter()
        .flat_map(|to| to.frame.messages().cloned())
        .collect()
}

#[test]
fn an_order_is_sent_again_until_it_is_acknowledged_and_meanwhile_its_node_counts_as_silent() {
    let mut f = Fixture::with_nodes(&["other"]);
    let mut agent = f.connect("a");
    f.cluster.order(&name("a"), agent.sync.session, RECALL);
    assert_eq!(orders(&f.frames()), [RECALL]);
    assert_eq!(f.closed("a"), None);
    f.cluster.take_changed().for_each(drop);

    f.wait(SECOND);
    let resent = f.frames();
    assert_eq!(orders(&resent), [RECALL]);
    assert_eq!(
        [f.closed("a"), f.closed("other")],
        [Some(Closed::Silent), None]
    );
    assert!(f.cluster.take_changed().any(|node| node == name("a")));

    for to in resent
        .into_iter()
        .filter(|to| to.session == agent.sync.session)
    {
        agent.link.on_frame(f.now, to.frame);
    }
    assert!(f.answer("a", &mut agent));
    assert_eq!(f.closed("a"), None);
    f.wait(10 * SECOND);
    assert_eq!(orders(&f.frames()), []);
    assert_eq!(f.cluster.links().next_timeout(), None);
}

#[test]
fn a_new_session_drops_the_orders_and_the_frames_of_the_last() {
    let (mut f, a) = (Fixture::with_nodes(&[]), name("a"));
    let mut old = f.connect("a");
    f.cluster.order(&a, old.sync.session, RECALL);
    f.cluster.links_mut().resync(&a);
    let mut new = f.open_session();
    assert_eq!(
        [old.sync.session, new.sync.session],
        [1, 2].map(|n| Session(EPOCH, n))
    );

    f.cluster.order(&a, old.sync.session, RECALL);
    assert_eq!(orders(&f.frames()), []);
    assert!(!f.answer("a", &mut old));
    assert_eq!(f.closed("a"), Some(Closed::Silent));
    f.send_inventory("a", &mut new);
    assert_eq!(f.closed("a"), None);
}

#[test]
fn a_frame_from_another_incarnation_is_ignored() {
    let mut f = Fixture::with_nodes(&[]);
    let mut agent = f.connect("a");
    agent.sync.incarnation = incarnation(2);
    agent.link.send(Report::Started(AttemptId(1, 1)), 1);
    assert!(!f.answer("a", &mut agent));
    assert_eq!(f.cluster.links_mut().receive(&name("a")), None);
}

#[test]
fn a_node_that_has_left_is_sent_nothing_more() {
    let mut f = Fixture::with_nodes(&[]);
    let mut agent = f.connect("a");
    f.cluster.order(&name("a"), agent.sync.session, RECALL);
    f.frames();
    f.leave("a", LeaveReason::Timeout);
    assert_eq!(f.cluster.links().next_timeout(), None);
    assert!(!f.answer("a", &mut agent));
    f.wait(SECOND);
    assert_eq!(f.frames(), []);
}

#[test]
fn no_lease_is_granted_before_the_inventory_is_in() {
    let mut f = Fixture::with_nodes(&[]);
    let grant = LeaseGrant {
        asked: f.now,
        length: SECOND,
    };
    let ask = |f: &mut Fixture| {
        f.cluster.grant_lease(f.now, &name("a"), grant, Vec::new());
        f.frames().iter().find_map(|to| to.lease)
    };
    f.join("a", 1);
    let mut agent = f.open_session();
    assert!(f.answer("a", &mut agent));
    assert_eq!(ask(&mut f), None);
    f.send_inventory("a", &mut agent);
    assert_eq!(ask(&mut f), Some(grant));
}

#[test]
fn only_a_mismatch_about_one_attempt_that_lasts_five_seconds_opens_a_new_session() {
    let mut f = Fixture::with_nodes(&["a"]);
    let mut resyncs = |seconds: u32, seq: Option<u64>| {
        f.wait(seconds * SECOND);
        let found = seq.map(|seq| AttemptId(seq, 1));
        f.cluster
            .links_mut()
            .note_mismatch(f.now, &name("a"), found);
        orders(&f.frames()) == [Order::Sync]
    };
    for (seconds, seq) in [
        (0, Some(1)),
        (5, Some(2)),
        (5, None),
        (5, Some(2)),
        (4, Some(2)),
    ] {
        assert!(!resyncs(seconds, seq));
    }
    assert!(resyncs(1, Some(2)));
}
