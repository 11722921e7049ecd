//! The three services' own logic, joined by a network and a store that never fail.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use plimsoll_agent::logic as agent;
use plimsoll_distributor::logic::{self as distributor, Action, Distributor, Input};
use plimsoll_flow::Moment;
use plimsoll_monitor::logic::{self as monitor, Monitor};
use plimsoll_protocol::{JobChange, NodeName, Timestamp};
use plimsoll_wire::Epoch;
use serde_json::json;

use super::{Shape, arrivals::Arrivals, ledger::Ledger, node::Node, workload::Job};

/// What each message, and each durable write, takes.
const LATENCY: Duration = Duration::from_millis(1);
/// The nodes have this long to join before the first job is submitted.
const WARM_UP: Duration = Duration::from_secs(1);
/// A cluster that runs nothing for this long never will. Its result shows the unfinished jobs.
const STALLED: Duration = Duration::from_secs(600);

enum Message {
    Distributor(Input),
    Monitor(monitor::Input),
    Node(usize, agent::Input),
}

struct Cluster<'a> {
    jobs: &'a [Job],
    arrivals: Arrivals,
    shape: Shape,
    declares_needs: bool,
    /// In order of sequence: the jobs, and their indexes.
    submitted: (Vec<&'a Job>, Vec<usize>),
    kinds: BTreeMap<&'a str, usize>,

    now: Moment,
    /// All take equally long, so they arrive in order.
    in_flight: VecDeque<(Moment, Message)>,
    revision: u64,
    node_events: u64,

    distributor: Distributor,
    monitor: Monitor,
    nodes: Vec<(Node<'a>, Option<Moment>)>,
    indexes: BTreeMap<NodeName, usize>,
    node_timers: BTreeSet<(Moment, usize)>,
    last_busy: Moment,
    ledger: Ledger,
}

/// With `declares_needs`, the distributor is told what each job will use, and believes it.
pub(super) fn run(jobs: &[Job], arrivals: Arrivals, shape: Shape, declares_needs: bool) -> Ledger {
    let settings = distributor::Settings {
        needs_are_exact: declares_needs,
        // No record is ever read back.
        cache_bytes: u64::MAX,
        ..Default::default()
    };
    let now = Moment::ZERO;
    let nodes: Vec<_> = (0..shape.nodes).map(|n| Node::new(n, shape)).collect();
    let mut cluster = Cluster {
        jobs,
        arrivals,
        shape,
        declares_needs,
        submitted: Default::default(),
        kinds: BTreeMap::new(),
        now,
        in_flight: VecDeque::new(),
        revision: 1,
        node_events: 0,
        distributor: Distributor::new(settings, Epoch(1), now, Timestamp::default()),
        monitor: Monitor::new("monitor".into(), Epoch(1), monitor::NODE_TIMEOUT),
        indexes: nodes.iter().map(|n| n.name.clone()).zip(0..).collect(),
        node_timers: (0..shape.nodes).map(|index| (now, index)).collect(),
        nodes: nodes.into_iter().map(|node| (node, Some(now))).collect(),
        last_busy: now,
        ledger: Ledger::new(now + WARM_UP),
    };
    cluster.recover();
    while !cluster.arrivals.are_over() && cluster.now.since(cluster.last_busy) < STALLED {
        cluster.step();
    }
    cluster.ledger
}

impl Cluster<'_> {
    /// The stores are empty.
    fn recover(&mut self) {
        use distributor::RecoveryInput::{CaughtUp, Entry, EpochWritten, Room};
        let epoch_key = distributor::Entry::decode(0, None, &[]);
        for input in [
            EpochWritten(0),
            CaughtUp,
            CaughtUp,
            Entry(epoch_key),
            EpochWritten(1),
            Room(None),
        ] {
            self.distributor.handle(self.now, Input::Recovery(input));
        }
    }

    fn send(&mut self, message: Message) {
        self.in_flight.push_back((self.now + LATENCY, message));
    }

    fn wall(&self) -> Timestamp {
        Timestamp::default() + self.now.since(Moment::ZERO)
    }

    /// Moves to the next moment at which something happens, and wakes whom it concerns.
    fn step(&mut self) {
        let start = Moment::ZERO + WARM_UP;
        let distributor_due = self.distributor.next_timeout();
        let timers = [
            self.in_flight.front().map(|(at, _)| *at),
            self.node_timers.first().map(|(at, _)| *at),
            Some(self.monitor.next_timeout()),
            Some(start).filter(|start| *start > self.now),
        ];
        let next = timers
            .into_iter()
            .flatten()
            .fold(distributor_due, Moment::min);
        let now = next.max(self.now);
        self.now = now;

        let mut wakes_distributor = distributor_due <= now || start == now;
        while let Some((_, message)) = self.in_flight.pop_front_if(|(at, _)| *at <= now) {
            match message {
                Message::Distributor(input) => {
                    self.distributor.handle(now, input);
                    wakes_distributor = true;
                }
                Message::Monitor(input) => self.monitor.handle(now, input),
                Message::Node(index, input) => self.run_node(index, Some(input)),
            }
        }
        while let Some(&(_, index)) = self.node_timers.first().filter(|(at, _)| *at <= now) {
            self.run_node(index, None);
        }
        self.run_monitor();
        if wakes_distributor {
            if now >= start {
                self.submit();
            }
            self.distributor.flush(now);
            while let Some(action) = self.distributor.poll_action() {
                self.carry_out(action);
            }
        }
    }

    fn run_node(&mut self, index: usize, input: Option<agent::Input>) {
        let (node, timer) = &mut self.nodes[index];
        if !node.is_idle() {
            self.last_busy = self.now;
        }
        node.wake(self.now, input, &mut self.ledger);
        while let Some(action) = node.poll(self.now, &self.submitted.0, &mut self.ledger) {
            let name = node.name.clone();
            let message = match action {
                agent::Action::Heartbeat(beat) => {
                    Message::Monitor(monitor::Input::Heartbeat(name, beat))
                }
                agent::Action::Load(load) => Message::Monitor(monitor::Input::Load(name, load)),
                agent::Action::Report(frame) => Message::Distributor(Input::Frame {
                    node: name,
                    frame: Box::new(frame),
                }),
                agent::Action::Host(_) | agent::Action::Quit(_) => continue,
            };
            self.in_flight.push_back((self.now + LATENCY, message));
        }
        if let Some(old) = std::mem::replace(timer, node.next_timeout()) {
            self.node_timers.remove(&(old, index));
        }
        self.node_timers.extend(timer.map(|at| (at, index)));
    }

    fn run_monitor(&mut self) {
        while let Some(action) = self.monitor.poll(self.now, self.wall()) {
            let answer = match action {
                monitor::Action::Probe(sent) => monitor::Input::Echo(sent),
                monitor::Action::Store(write) => {
                    self.node_events += 1;
                    let (seq, event) = (self.node_events, write.event.clone());
                    self.send(Message::Distributor(Input::NodeEvent { seq, event }));
                    let event = Some(write.event);
                    monitor::Input::Stored { seq, event }
                }
                monitor::Action::Refuse(..) => continue,
            };
            self.monitor.handle(self.now, answer);
        }
    }

    fn submit(&mut self) {
        while self.distributor.wants_jobs()
            && let Some(index) = self.arrivals.take()
        {
            let job = &self.jobs[index];
            // A number stands for the kind, whose name may be longer than a job's may be.
            let unseen = self.kinds.len();
            let kind = self.kinds.entry(&job.kind).or_insert(unseen);
            let mut body = json!({"command": ["job"], "kind": kind.to_string()});
            if self.declares_needs {
                body["needs"] = json!({
                    "cpus": job.cpus.max(0.001).min((self.shape.cpus * 1000.0).floor() / 1000.0),
                    "memory": job.memory_after(job.seconds).max(1.0) as u64,
                });
            }
            self.submitted.0.push(job);
            self.submitted.1.push(index);
            let submission = distributor::Submission {
                seq: self.submitted.0.len() as u64,
                time: self.wall(),
                payload: body.to_string().into(),
                again: false,
                sender: Default::default(),
            };
            self.distributor
                .handle(self.now, Input::Submitted(submission));
        }
    }

    fn carry_out(&mut self, action: Action) {
        let answer = match action {
            Action::Send { node, frame } => {
                let orders = agent::Input::Orders(frame);
                return self.send(Message::Node(self.indexes[&node], orders));
            }
            Action::Write { seq, .. } => {
                self.revision += 1;
                let result = Ok(self.revision);
                Input::Written { seq, result }
            }
            Action::Publish { ticket, event, .. } => {
                if let JobChange::Finished(finished) = &event.change {
                    let job = self.submitted.1[finished.seq as usize - 1];
                    self.arrivals.finish(job);
                }
                Input::Published {
                    ticket,
                    result: Ok(()),
                }
            }
            Action::AskRoster(request) => Input::Roster(Ok(self.monitor.roster(request))),
            Action::Purge(purge) => Input::Purged {
                purge,
                result: Ok(()),
            },
            Action::SaveCheckpoint(revision, _) => Input::CheckpointSaved(Ok(revision + 1)),
            Action::SaveUsage(page) => Input::UsageSaved(page.id, Ok(())),
            Action::Look { .. } => Input::Looked(Ok(distributor::Submits {
                last_seq: self.submitted.0.len() as u64,
                ..Default::default()
            })),
            // These need no answer, or are asked only after a failure.
            _ => return,
        };
        self.send(Message::Distributor(answer));
    }
}
