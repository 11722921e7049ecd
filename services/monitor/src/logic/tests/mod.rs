//! Stories about nodes. `a1` is the first incarnation of the node `a`.

mod world;

use plimsoll_protocol::{
    LeaveReason, Left, NodeChange, NodeState,
    api::{Capacity, Gpu},
};
use plimsoll_wire::RosterCursor;

use self::world::{World, Writes};
use super::*;

#[test]
fn a_silent_node_leaves_and_joins_again_when_heard() {
    let mut world = World::with(&["a1", "b1"]);
    world.agent("a1").heard = false;
    let late = world.agent("a1").beat.clone();
    world.expect(2.4, &[]);
    world.expect(0.1, &["a1 left timeout"]);
    world.handle(Input::Heartbeat("a".parse().unwrap(), late));
    world.expect(5.0, &[]);
    assert_eq!(world.monitor.nodes(false).nodes.len(), 1);
    assert_eq!(world.monitor.nodes(true).nodes[0].state, NodeState::Left);
    world.agent("a1").heard = true;
    world.expect(0.5, &["a1 joined"]);
}

#[test]
fn counted_resources_are_listed_within_bounds_also_by_the_next_monitor() {
    let mut world = World::with(&[]);
    let agent = world.start("a1");
    let offer = &mut agent.beat.offer;
    offer.resources = [("gpu".into(), 2)].into();
    (offer.reserved, offer.logins_only) = (vec!["gpu".into()], true);
    let offer = offer.clone();
    agent.taken = [("gpu".into(), 1), ("not-offered".into(), 1)].into();
    agent.gpus = vec![Gpu::new("0".into(), "é".repeat(999), Capacity::default(), 7.0); 999];
    world.expect(1.0, &["a1 joined"]);
    let check = |world: &World, taken| {
        let node = world.monitor.nodes(false).nodes.remove(0);
        let expected = [("gpu".into(), Capacity::new(2, taken))];
        assert_eq!(node.resources, expected.into());
        assert_eq!(node.reserved, ["gpu"]);
        node.gpus
    };
    let gpus = check(&world, 1);
    assert_eq!(
        (gpus.len(), gpus[0].model.len(), gpus[0].busy),
        (64, 128, 1.0)
    );

    world.restart_monitor();
    assert_eq!(check(&world, 0), []);
    world.expect(0.5, &[]);
    check(&world, 1);
    let roster = world.roster(RosterCursor::default(), 1, &[]);
    assert_eq!(roster.members[0].offer, offer);
}

#[test]
fn a_goodbye_is_final_even_for_the_next_monitor() {
    let mut world = World::with(&["a1"]);
    world.agent("a1").beat.goodbye = true;
    world.expect(0.5, &["a1 left shutdown, jobs stopped"]);
    world.agent("a1").beat.goodbye = false;
    world.expect(1.0, &[]);
    world.restart_monitor();
    world.expect(1.0, &[]);
}

#[test]
fn a_restart_in_place_is_told_at_once() {
    let mut world = World::with(&["a1"]);
    world.start("a2").beat.replaces = "a1".parse().ok();
    world.expect(0.5, &["a1 left restarted, jobs stopped", "a2 joined"]);
    world.expect(5.0, &[]);
    assert!(world.refused.is_empty());
}

#[test]
fn a_name_is_refused_while_its_owner_beats_and_passes_on_when_it_does_not() {
    let mut world = World::with(&["a1"]);
    world.start("a2");
    world.expect(2.0, &[]);
    assert_eq!(world.refused, ["a2"]);

    let mut world = World::with(&["a1"]);
    world.agent("a1").heard = false;
    world.start("a2");
    world.expect(2.5, &["a1 left restarted", "a2 joined"]);
    world.agent("a1").heard = true;
    world.expect(2.0, &[]);
    assert_eq!(world.refused, ["a1"]);
}

#[test]
fn a_monitor_that_was_deaf_or_is_new_gives_nodes_ten_seconds() {
    for restart in [false, true] {
        let mut world = World::with(&["a1", "b1"]);
        world.connected = false;
        world.expect(20.0, &[]);
        world.connected = true;
        if restart {
            world.restart_monitor();
        }
        world.agent("a1").heard = false;
        world.expect(9.9, &[]);
        world.expect(0.3, &["a1 left timeout"]);
    }
}

#[test]
fn when_most_nodes_fall_silent_together_it_waits() {
    let mut world = World::with(&["a1", "b1", "c1", "d1"]);
    world.agent("a1").heard = false;
    world.expect(0.5, &[]);
    world.agent("b1").heard = false;
    world.agent("c1").heard = false;
    world.expect(20.0, &[]);
    world.agent("b1").heard = true;
    world.agent("c1").heard = true;
    world.expect(11.0, &[]);
    world.expect(2.0, &["a1 left timeout"]);
}

#[test]
fn overloads_pair_up_per_resource_across_monitors() {
    let mut world = World::with(&["a1"]);
    world.agent("a1").gauge.used.memory = 90;
    world.expect(1.0, &[]);
    world.agent("a1").gauge.used.memory = 95;
    world.agent("a1").gauge.used.disk = 95;
    world.expect(0.5, &["a1 overloaded memory", "a1 overloaded disk"]);
    world.agent("a1").gauge.used.memory = 90;
    world.restart_monitor();
    world.expect(5.0, &[]);
    world.agent("a1").gauge.used.memory = 80;
    world.expect(0.5, &["a1 recovered memory"]);
    assert_eq!(
        world.monitor.nodes(false).nodes[0].state,
        NodeState::Overloaded
    );
}

#[test]
fn only_work_that_waits_for_seconds_overloads_the_cpus() {
    let mut world = World::with(&["a1"]);
    for (waiting, seconds) in [(1.0, 60.0), (8.0, 4.0), (1.0, 0.5), (8.0, 4.0)] {
        world.agent("a1").gauge.cpu_waiting = waiting;
        world.expect(seconds, &[]);
    }
    world.expect(2.0, &["a1 overloaded cpu"]);
    world.agent("a1").gauge.cpu_waiting = 2.5;
    world.expect(10.0, &[]);
    world.agent("a1").gauge.cpu_waiting = 1.0;
    world.expect(3.0, &["a1 recovered cpu"]);
}

#[test]
fn a_write_without_an_answer_is_stored_once_and_before_the_next() {
    for fate in [Writes::AreLost, Writes::GoUnseen] {
        let mut world = World::with(&["a1"]);
        world.writes = fate;
        world.agent("a1").heard = false;
        let mut events = world.run(6.0);
        world.agent("a1").heard = true;
        events.extend(world.run(3.0));
        world.writes = Writes::Work;
        events.extend(world.run(3.0));
        assert_eq!(events, ["a1 left timeout", "a1 joined"]);
    }
}

#[test]
fn a_deposed_monitors_event_is_adopted_and_put_right() {
    let mut world = World::with(&["a1"]);
    let mut event = world.stream[&1].clone();
    event.change = NodeChange::Left(Left::new(LeaveReason::Timeout, false));
    world.append(event);
    world.expect(1.0, &["a1 left timeout", "a1 joined"]);
}

#[test]
fn events_that_aged_out_block_nothing() {
    let mut world = World::with(&["a1"]);
    world.agent("a1").gauge.used.disk = 95;
    world.expect(0.5, &["a1 overloaded disk"]);
    world.stream.remove(&1);
    world.restart_monitor();
    world.expect(1.0, &[]);
    assert_eq!(
        world.roster(RosterCursor::default(), 1, &[]).members.len(),
        1
    );

    world.stream.clear();
    world.agent("a1").gauge.used.disk = 0;
    world.expect(0.5, &["a1 recovered disk"]);
    world.agent("a1").gauge.used.disk = 95;
    world.expect(0.5, &["a1 overloaded disk"]);
}

#[test]
fn restrictions_are_published_once_and_a_stale_list_is_ignored() {
    let mut world = World::with(&["a1"]);
    let start = RosterCursor::default();
    world.roster(start, 5, &["a"]);
    world.roster(start, 4, &[]);
    world.expect(1.0, &["a1 changed draining"]);
    world.restart_monitor();
    world.expect(1.0, &[]);
    world.roster(start, 6, &["a"]);
    world.expect(1.0, &[]);
    world.roster(start, 7, &[]);
    world.expect(1.0, &["a1 changed ready"]);
}

#[test]
fn the_roster_says_only_what_is_stored() {
    let mut world = World::with(&["a1"]);
    world.writes = Writes::AreLost;
    world.agent("a1").gauge.used.memory = 99;
    world.start("b1");
    world.expect(1.0, &[]);
    let page = world.roster(RosterCursor::default(), 1, &[]);
    assert_eq!(page.members.len(), 1);
    assert!(page.members[0].overloaded.is_empty());
    assert_eq!(world.roster(page.cursor, 2, &[]).members, []);
}

#[test]
fn a_flapping_node_is_rationed() {
    let mut world = World::with(&["a1"]);
    let mut joins = 0;
    for n in 0..200 {
        let mut beat = world.agent("a1").beat.clone();
        beat.replaces = Some(
            if n == 0 {
                "a1".into()
            } else {
                format!("x{}", n - 1)
            }
            .parse()
            .unwrap(),
        );
        beat.incarnation = format!("x{n}").parse().unwrap();
        world.agent("a1").heard = false;
        world.handle(Input::Heartbeat("a".parse().unwrap(), beat));
        joins += world
            .run(0.1)
            .iter()
            .filter(|e| e.ends_with("joined"))
            .count();
    }
    assert!((35..=41).contains(&joins), "{joins}");
}

#[test]
fn a_thousand_nodes_fit_one_reply_and_a_few_pages() {
    let names: Vec<_> = (0..1000).map(|n| format!("{n:063}1")).collect();
    let mut world = World::with(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let reply = serde_json::to_vec(&world.monitor.nodes(true)).unwrap();
    assert!(reply.len() < 400_000);

    let mut page = world.roster(RosterCursor::default(), 1, &[]);
    let mut seen = page.members.len();
    assert!(page.more);
    while page.more {
        page = world.roster(page.cursor, 1, &[]);
        seen += page.members.len();
    }
    assert_eq!(seen, 1000);
}
