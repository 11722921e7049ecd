//! The cluster alone, with a made-up monitor and made-up agents.

mod health;
mod links;
mod presence;

use std::time::Duration;

use plimsoll_flow::{Control, End, Link, Moment};
use plimsoll_protocol::{Incarnation, LeaveReason, Left, NodeName, NodeState, Timestamp};
use plimsoll_wire::{
    Epoch, Member, Offer, Order, Report, Roster, RosterCursor, RosterRequest, ToNode, WIRE_VERSION,
};

use super::Cluster;
use crate::logic::{
    io::{Action, Actions},
    model::Closed,
};

const EPOCH: Epoch = Epoch(7);
const SECOND: Duration = Duration::from_secs(1);

fn name(name: &str) -> NodeName {
    name.parse().unwrap()
}

fn incarnation(number: u32) -> Incarnation {
    format!("i{number}").parse().unwrap()
}

fn member(node: &str, number: u32, event_seq: u64) -> Member {
    Member {
        node: name(node),
        incarnation: incarnation(number),
        event_seq,
        offer: Offer::default(),
        overloaded: [].into(),
        load: None,
    }
}

/// A node's end of one session.
struct Agent {
    link: Link<Report, Order>,
    /// The frame that opened the session.
    sync: ToNode,
}

struct Fixture {
    cluster: Cluster,
    now: Moment,
    /// The sequence of the last node event.
    seq: u64,
}

impl Fixture {
    /// Each node is in its first incarnation, and takes jobs.
    fn with_nodes(nodes: &[&str]) -> Self {
        let cluster = Cluster::new(Moment::ZERO, EPOCH, Control::default());
        let mut fixture = Self {
            cluster,
            now: Moment::ZERO,
            seq: 0,
        };
        for node in nodes {
            fixture.connect(node);
        }
        fixture
    }

    fn wait(&mut self, time: Duration) {
        self.now = self.now + time;
    }

    fn wall(&self) -> Timestamp {
        Timestamp::default() + self.now.since(Moment::ZERO)
    }

    fn note_event(&mut self, node: &str) {
        self.seq += 1;
        assert!(self.cluster.note_event(&name(node), self.seq, self.wall()));
    }

    /// Returns whether the node has to rest.
    fn join(&mut self, node: &str, number: u32) -> bool {
        self.note_event(node);
        let rests = self
            .cluster
            .join(self.now, &name(node), incarnation(number), Offer::default());
        self.cluster.check_invariants().unwrap();
        rests
    }

    fn leave(&mut self, node: &str, reason: LeaveReason) {
        self.note_event(node);
        let incarnation = self.cluster.incarnation(&name(node)).unwrap().clone();
        self.cluster
            .leave(self.now, &name(node), incarnation, Left::new(reason, false));
        self.cluster.check_invariants().unwrap();
    }

    /// A node joins, is listed by the roster, and answers with its inventory.
    fn connect(&mut self, node: &str) -> Agent {
        self.join(node, 1);
        self.cluster.on_member(&mut member(node, 1, self.seq));
        let mut agent = self.open_session();
        self.send_inventory(node, &mut agent);
        agent
    }

    /// Hands the `Sync` that is due to a new agent.
    fn open_session(&mut self) -> Agent {
        let is_sync = |to: &ToNode| to.frame.messages().eq([&Order::Sync]);
        let sync = self.frames().into_iter().find(is_sync).unwrap();
        let mut link = Link::new(End::Node);
        link.on_frame(self.now, sync.frame.clone());
        assert_eq!(link.receive(), Some(Order::Sync));
        Agent { link, sync }
    }

    fn send_inventory(&mut self, node: &str, agent: &mut Agent) {
        agent.link.send(Report::Inventory(Vec::new()), 1);
        assert!(self.answer(node, agent));
        let links = self.cluster.links_mut();
        assert_eq!(
            links.receive(&name(node)),
            Some(Report::Inventory(Vec::new()))
        );
        links.on_inventory(&name(node));
    }

    /// Returns whether the agent's next frame is accepted.
    fn answer(&mut self, node: &str, agent: &mut Agent) -> bool {
        agent.link.poke();
        let frame = agent.link.poll_frame(self.now).unwrap();
        let sender = (&agent.sync.incarnation, agent.sync.session);
        self.cluster
            .links_mut()
            .on_frame(self.now, &name(node), sender, frame)
    }

    /// What a flush sends.
    fn frames(&mut self) -> Vec<ToNode> {
        let mut out = Actions::new();
        self.cluster.links_mut().run_timers(self.now);
        self.cluster.links_mut().send_frames(self.now, &mut out);
        self.cluster.check_invariants().unwrap();
        let frame = |action| match action {
            Action::Send { frame, .. } => frame,
            other => panic!("{other:?} is not a frame"),
        };
        out.into_iter().map(frame).collect()
    }

    fn ask_roster(&mut self) -> Option<RosterRequest> {
        let mut out = Actions::new();
        self.cluster.ask_roster(self.now, &mut out);
        out.pop_front().map(|action| match action {
            Action::AskRoster(request) => request,
            other => panic!("{other:?} is not a roster request"),
        })
    }

    fn monitor_answers(&mut self) {
        let roster = Roster {
            v: WIRE_VERSION,
            monitor: "monitor".into(),
            members: Vec::new(),
            cursor: RosterCursor {
                epoch: Epoch(1),
                change: self.seq,
            },
            more: false,
        };
        self.cluster.on_roster(self.now, Some(&roster));
    }

    fn closed(&self, node: &str) -> Option<Closed> {
        self.cluster.closed(self.now, &name(node))
    }

    fn restriction(&self, node: &str) -> Option<NodeState> {
        self.cluster.registry().restriction(self.now, &name(node))
    }
}

#[test]
fn the_invariants_catch_a_corrupted_state() {
    let complaint = |corrupt: fn(&mut Cluster)| {
        let mut f = Fixture::with_nodes(&["a"]);
        corrupt(&mut f.cluster);
        f.cluster.check_invariants().unwrap_err()
    };
    assert!(complaint(|c| c.present.clear()).contains("registry"));
    assert!(complaint(|c| c.links.close(&name("a"))).contains("links"));
    assert!(
        complaint(|c| c.links.open(&name("a"), incarnation(2), Moment::ZERO)).contains("links")
    );
}
