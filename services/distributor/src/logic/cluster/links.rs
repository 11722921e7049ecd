//! The link to each node: sessions, orders out, reports in. No link ever waits for another.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use plimsoll_flow::{End, Frame, Intake, Link, Moment};
use plimsoll_protocol::{Command, Incarnation, NodeName};
use plimsoll_wire::{
    AttemptId, Epoch, Launch, LeaseGrant, Order, Report, Session, ToNode, WIRE_VERSION,
};

use crate::logic::{
    Action, Actions,
    model::{Checked, Closed, ensure},
};

/// A node that owes an acknowledgement for this long gets no more jobs until it answers.
const SILENCE: Duration = Duration::from_millis(750);
/// A load sample is older than the link's news, so only a mismatch that lasts means anything.
const MISMATCH_PATIENCE: Duration = Duration::from_secs(5);
/// The JSON of an order, apart from the job's own fields.
const ORDER_BYTES: usize = 40;
const START_BYTES: usize = 300;

#[derive(Debug)]
struct Connection {
    incarnation: Incarnation,
    link: Link<Order, Report>,
    session: Session,
    sync: Sync,
    /// Since when it has owed an acknowledgement.
    silent_since: Option<Moment>,
    /// It is sent no job until then.
    busy_until: Moment,
    grant: Option<(LeaseGrant, Vec<AttemptId>)>,
    timer: Option<Moment>,
    /// An attempt on which its load samples and our allocations differ, and since when.
    mismatch: Option<(AttemptId, Moment)>,
}

/// Whether we and the node agree on which attempts it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Sync {
    /// A new session is to be opened.
    Due,
    AwaitingInventory,
    Done,
}

#[derive(Debug)]
pub(crate) struct Links {
    epoch: Epoch,
    all: BTreeMap<NodeName, Connection>,
    /// Nodes that may have something to be sent.
    touched: BTreeSet<NodeName>,
    /// Nodes that may have opened or closed.
    changed: BTreeSet<NodeName>,
    timers: BTreeSet<(Moment, NodeName)>,
    intake: Intake<NodeName>,
    sessions: u64,
    retransmissions: u64,
}

impl Links {
    pub(super) fn new(epoch: Epoch) -> Self {
        Self {
            epoch,
            all: BTreeMap::new(),
            touched: BTreeSet::new(),
            changed: BTreeSet::new(),
            timers: BTreeSet::new(),
            intake: Intake::new(),
            sessions: 0,
            retransmissions: 0,
        }
    }

    pub(super) fn open(&mut self, name: &NodeName, incarnation: Incarnation, busy_until: Moment) {
        let connection = Connection {
            incarnation,
            link: Link::new(End::Distributor),
            session: Session::default(),
            sync: Sync::Due,
            silent_since: None,
            busy_until,
            grant: None,
            timer: None,
            mismatch: None,
        };
        self.all.insert(name.clone(), connection);
        self.touched.insert(name.clone());
    }

    pub(super) fn close(&mut self, name: &NodeName) {
        self.intake.remove(name);
        if let Some(timer) = self.all.remove(name).and_then(|node| node.timer) {
            self.timers.remove(&(timer, name.clone()));
        }
    }

    pub(crate) fn session(&self, name: &NodeName) -> Option<Session> {
        self.all.get(name).map(|node| node.session)
    }

    pub(crate) fn is_synced(&self, name: &NodeName) -> bool {
        (self.all.get(name)).is_some_and(|node| node.sync == Sync::Done)
    }

    pub(crate) fn round_trip(&self, name: &NodeName) -> Duration {
        (self.all.get(name)).map_or(Duration::ZERO, |node| node.link.round_trip())
    }

    pub(crate) fn retransmissions(&self) -> u64 {
        self.retransmissions
    }

    pub(super) fn closed(&self, now: Moment, name: &NodeName) -> Option<Closed> {
        let node = self.all.get(name)?;
        let patience = || SILENCE + 4 * node.link.round_trip();
        let silent = (node.silent_since).is_some_and(|since| now.since(since) > patience());
        match node.sync != Sync::Done || silent {
            true => Some(Closed::Silent),
            false => (now < node.busy_until).then_some(Closed::Busy),
        }
    }

    pub(crate) fn set_busy_until(&mut self, name: &NodeName, until: Moment) {
        if let Some(node) = self.all.get_mut(name) {
            node.busy_until = until;
        }
    }

    pub(super) fn order(&mut self, name: &NodeName, session: Session, order: Order) {
        let Some(node) = self.all.get_mut(name).filter(|n| n.session == session) else {
            return;
        };
        let bytes = match &order {
            Order::Start(assignment) => START_BYTES + launch_bytes(&assignment.launch),
            _ => ORDER_BYTES,
        };
        node.link.send(order, bytes);
        self.touched.insert(name.clone());
    }

    /// Has a new session opened, in which the node lists its attempts afresh.
    pub(crate) fn resync(&mut self, name: &NodeName) {
        if let Some(node) = self.all.get_mut(name) {
            node.sync = Sync::Due;
            self.touched.insert(name.clone());
            self.changed.insert(name.clone());
        }
    }

    pub(crate) fn resync_all(&mut self) {
        for name in self.all.keys().cloned().collect::<Vec<_>>() {
            self.resync(&name);
        }
    }

    pub(crate) fn on_inventory(&mut self, name: &NodeName) {
        let awaited = |node: &&mut Connection| node.sync == Sync::AwaitingInventory;
        if let Some(node) = self.all.get_mut(name).filter(awaited) {
            node.sync = Sync::Done;
        }
    }

    /// Opens a new session if the node and we keep disagreeing about one attempt. The link should
    /// not allow that.
    pub(crate) fn note_mismatch(&mut self, now: Moment, name: &NodeName, found: Option<AttemptId>) {
        let Some(node) = self.all.get_mut(name).filter(|n| n.sync == Sync::Done) else {
            return;
        };
        match (found, node.mismatch) {
            (Some(found), Some((same, since))) if found == same => {
                if now.since(since) >= MISMATCH_PATIENCE {
                    node.mismatch = None;
                    self.resync(name);
                }
            }
            _ => node.mismatch = found.map(|attempt| (attempt, now)),
        }
    }

    /// Returns whether the frame is of the node's current incarnation and session.
    pub(crate) fn on_frame(
        &mut self,
        now: Moment,
        name: &NodeName,
        sender: (&Incarnation, Session),
        frame: Frame<Report>,
    ) -> bool {
        let current = |node: &&mut Connection| (&node.incarnation, node.session) == sender;
        let Some(node) = self.all.get_mut(name).filter(current) else {
            return false;
        };
        node.link.on_frame(now, frame);
        node.silent_since = None;
        self.intake.serve(now, name, &mut node.link);
        self.touched.insert(name.clone());
        true
    }

    pub(crate) fn receive(&mut self, name: &NodeName) -> Option<Report> {
        self.all.get_mut(name)?.link.receive()
    }

    /// Returns whether the lease is granted. Until its inventory is in, a node may be running an
    /// exclusive attempt that must not go on.
    pub(super) fn grant(
        &mut self,
        name: &NodeName,
        grant: LeaseGrant,
        resume: Vec<AttemptId>,
    ) -> bool {
        let Some(node) = self.all.get_mut(name).filter(|n| n.sync == Sync::Done) else {
            return false;
        };
        node.grant = Some((grant, resume));
        node.link.poke();
        true
    }

    pub(super) fn take_changed(&mut self) -> BTreeSet<NodeName> {
        mem::take(&mut self.changed)
    }

    pub(crate) fn next_timeout(&self) -> Option<Moment> {
        let first = self.timers.first().map(|(at, _)| *at);
        first.into_iter().chain(self.intake.next_timeout()).min()
    }

    pub(crate) fn run_timers(&mut self, now: Moment) {
        while self.timers.first().is_some_and(|(at, _)| *at <= now)
            && let Some((_, name)) = self.timers.pop_first()
        {
            if let Some(node) = self.all.get_mut(&name) {
                node.timer = None;
                self.changed.insert(name.clone());
                self.touched.insert(name);
            }
        }
        while let Some(name) = self.intake.poll(now) {
            match self.all.get_mut(&name) {
                Some(node) => self.intake.serve(now, &name, &mut node.link),
                None => self.intake.remove(&name),
            }
            self.touched.insert(name);
        }
    }

    pub(crate) fn send_frames(&mut self, now: Moment, out: &mut Actions) {
        for name in mem::take(&mut self.touched) {
            let Some(node) = self.all.get_mut(&name) else {
                continue;
            };
            if node.sync == Sync::Due {
                self.sessions += 1;
                node.session = Session(self.epoch, self.sessions);
                node.sync = Sync::AwaitingInventory;
                node.grant = None;
                node.link = Link::new(End::Distributor);
                node.link.send(Order::Sync, ORDER_BYTES);
                self.intake.remove(&name);
            }
            let resent = node.link.retransmissions();
            while let Some(frame) = node.link.poll_frame(now) {
                let (lease, resume) = node.grant.take().unzip();
                let frame = ToNode {
                    v: WIRE_VERSION,
                    incarnation: node.incarnation.clone(),
                    session: node.session,
                    frame,
                    lease,
                    resume: resume.unwrap_or_default(),
                };
                let node = name.clone();
                out.push_back(Action::Send { node, frame });
            }
            self.retransmissions += node.link.retransmissions() - resent;
            if node.link.unacknowledged() > 0 {
                node.silent_since.get_or_insert(now);
            }
            let reopens = Some(node.busy_until).filter(|at| *at > now);
            let timer = node.link.next_timeout().into_iter().chain(reopens).min();
            if timer != node.timer {
                if let Some(old) = mem::replace(&mut node.timer, timer) {
                    self.timers.remove(&(old, name.clone()));
                }
                self.timers.extend(timer.map(|at| (at, name)));
            }
        }
    }

    pub(super) fn check_invariants<'a>(
        &'a self,
        present: impl Iterator<Item = (&'a NodeName, &'a Incarnation)>,
    ) -> Checked {
        let linked = self
            .all
            .iter()
            .map(|(name, node)| (name, &node.incarnation));
        ensure!(
            linked.eq(present),
            "the links are not to the nodes that are present"
        );
        for (name, node) in &self.all {
            ensure!(
                node.timer
                    .is_none_or(|at| self.timers.contains(&(at, name.clone()))),
                "{name}'s timer is not set"
            );
            let awaits_answer = node.sync == Sync::Due || node.link.unacknowledged() > 0;
            ensure!(
                !awaits_answer || node.timer.is_some() || self.touched.contains(name),
                "{name} will never be sent its orders"
            );
        }
        ensure!(self.timers.len() <= self.all.len(), "a timer is left over");
        Ok(())
    }
}

/// The size of a job's fields as JSON, at most.
fn launch_bytes(launch: &Launch) -> usize {
    let escaped = |byte: u8| match byte {
        0..b' ' => 6,
        b'"' | b'\\' => 2,
        _ => 1,
    };
    let setup = launch.bundle.iter().flat_map(|bundle| &bundle.setup);
    let words = setup.chain([&launch.command]).flat_map(|c| match c {
        Command::Argv(words) => words.as_slice(),
        Command::Shell(line) => std::slice::from_ref(line),
    });
    let texts = words
        .chain(launch.bundle.iter().map(|bundle| &bundle.object))
        .chain(launch.env.iter().flat_map(|(k, v)| [k, v]))
        .chain(launch.inputs.iter().flat_map(|(k, v)| [k, v]))
        .chain(&launch.outputs)
        .chain(&launch.stdin_file)
        .chain(&launch.cwd);
    texts
        .map(|text| 3 + text.bytes().map(escaped).sum::<usize>())
        .sum::<usize>()
        + 2 * launch.stdin.0.len()
}
