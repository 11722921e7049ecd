//! A monitor, its stream and some agents, a tenth of a second at a time.

use plimsoll_protocol::{Counts, NodeChange, api::Gpu};
use plimsoll_wire::{Gauge, Offer, Resources, Roster, RosterCursor, RosterRequest};

use crate::logic::*;

const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_BEAT: u64 = 5;
const CAPACITY: Resources = Resources {
    cpus: 4.0,
    memory: 100,
    disk: 100,
};

/// What becomes of the monitor's writes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Writes {
    Work,
    AreLost,
    /// They land, but nothing can be read.
    GoUnseen,
}

pub(super) struct Pretend {
    node: NodeName,
    pub(super) beat: Heartbeat,
    pub(super) gauge: Gauge,
    pub(super) taken: Counts,
    pub(super) gpus: Vec<Gpu>,
    pub(super) heard: bool,
}

pub(super) struct World {
    pub(super) monitor: Monitor,
    pub(super) stream: BTreeMap<u64, NodeEvent>,
    pub(super) writes: Writes,
    /// Whether the monitor hears anything, its own probes included.
    pub(super) connected: bool,
    pub(super) refused: Vec<String>,
    /// By incarnation, whose name is the node's and one more character.
    agents: BTreeMap<String, Pretend>,
    now: Moment,
    ticks: u64,
    last_seq: u64,
    told: u64,
}

impl World {
    /// These agents have joined.
    pub(super) fn with(incarnations: &[&str]) -> Self {
        let mut world = Self {
            monitor: Monitor::new("m".into(), Epoch(1), NODE_TIMEOUT),
            stream: BTreeMap::new(),
            writes: Writes::Work,
            connected: true,
            refused: Vec::new(),
            agents: BTreeMap::new(),
            now: Moment::ZERO,
            ticks: 0,
            last_seq: 0,
            told: 0,
        };
        for incarnation in incarnations {
            world.start(incarnation);
        }
        assert_eq!(world.run(1.0).len(), incarnations.len());
        world
    }

    pub(super) fn start(&mut self, incarnation: &str) -> &mut Pretend {
        let agent = Pretend {
            node: incarnation[..incarnation.len() - 1].parse().unwrap(),
            beat: Heartbeat {
                troubles: Vec::new(),
                v: WIRE_VERSION,
                incarnation: incarnation.parse().unwrap(),
                beat: 0,
                offer: Offer {
                    capacity: CAPACITY,
                    ..Offer::default()
                },
                replaces: None,
                goodbye: false,
            },
            gauge: Gauge {
                total: CAPACITY,
                ..Gauge::default()
            },
            taken: Counts::new(),
            gpus: Vec::new(),
            heard: true,
        };
        self.agents.entry(incarnation.into()).or_insert(agent)
    }

    pub(super) fn agent(&mut self, incarnation: &str) -> &mut Pretend {
        self.agents.get_mut(incarnation).unwrap()
    }

    pub(super) fn restart_monitor(&mut self) {
        self.monitor = Monitor::new("m".into(), Epoch(self.ticks), NODE_TIMEOUT);
        self.read();
    }

    pub(super) fn handle(&mut self, input: Input) {
        self.monitor.handle(self.now, input);
    }

    pub(super) fn append(&mut self, event: NodeEvent) {
        self.last_seq += 1;
        self.stream.insert(self.last_seq, event);
    }

    pub(super) fn roster(&mut self, since: RosterCursor, stamp: u64, draining: &[&str]) -> Roster {
        let state = StateChange::new(plimsoll_protocol::NodeState::Draining, "asked".into());
        let restricted = draining.iter().map(|n| (n.parse().unwrap(), state.clone()));
        self.monitor.roster(RosterRequest {
            v: WIRE_VERSION,
            since,
            stamp: (Epoch(1), stamp),
            restricted: restricted.collect(),
        })
    }

    #[track_caller]
    pub(super) fn expect(&mut self, seconds: f64, events: &[&str]) {
        assert_eq!(self.run(seconds), events);
    }

    /// Returns the events that were stored since the last call.
    pub(super) fn run(&mut self, seconds: f64) -> Vec<String> {
        for _ in 0..(seconds * 10.0).round() as u64 {
            self.now = self.now + TICK;
            self.ticks += 1;
            if self.ticks.is_multiple_of(TICKS_PER_BEAT) {
                self.beat();
            }
            while let Some(action) = self.monitor.poll(self.now, Timestamp::default()) {
                if self.connected {
                    self.perform(action);
                }
            }
        }
        let told = std::mem::replace(&mut self.told, self.last_seq);
        self.stream
            .range(told + 1..)
            .map(|(_, e)| tell(e))
            .collect()
    }

    fn beat(&mut self) {
        for agent in self.agents.values_mut() {
            agent.beat.beat += 1;
            agent.gauge.serial += 1;
            let load = Load {
                workers: None,
                v: WIRE_VERSION,
                incarnation: agent.beat.incarnation.clone(),
                gauge: agent.gauge.clone(),
                usage: Vec::new(),
                attempts: Vec::new(),
                taken: agent.taken.clone(),
                gpus: agent.gpus.clone(),
            };
            if agent.heard && self.connected {
                let beat = Input::Heartbeat(agent.node.clone(), agent.beat.clone());
                self.monitor.handle(self.now, beat);
                self.monitor
                    .handle(self.now, Input::Load(agent.node.clone(), load));
            }
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Probe(sent) => self.handle(Input::Echo(sent)),
            Action::Refuse(_, refusal) => self.refused.push(refusal.incarnation.to_string()),
            Action::Store(_) if self.writes == Writes::AreLost => {}
            Action::Store(write) => {
                let subject = |e: &NodeEvent| (e.node.clone(), e.event_type());
                let same = self
                    .stream
                    .iter()
                    .rfind(|(_, e)| subject(e) == subject(&write.event));
                match same.map_or(0, |(seq, _)| *seq) {
                    last if last == write.after => self.append(write.event),
                    last => self.handle(Input::Conflict { write, last }),
                }
            }
        }
        if self.writes != Writes::GoUnseen {
            self.read();
        }
    }

    fn read(&mut self) {
        for (&seq, event) in self.stream.range(self.monitor.read_up_to() + 1..) {
            let event = Some(event.clone());
            self.monitor.handle(self.now, Input::Stored { seq, event });
        }
    }
}

fn tell(event: &NodeEvent) -> String {
    let detail = match &event.change {
        NodeChange::Left(left) if left.jobs_stopped => format!(" {}, jobs stopped", left.reason),
        NodeChange::Left(left) => format!(" {}", left.reason),
        NodeChange::Overloaded(p) | NodeChange::Recovered(p) => format!(" {}", p.resource),
        NodeChange::Changed(change) => format!(" {}", change.state),
        _ => String::new(),
    };
    format!("{} {}{detail}", event.incarnation, event.event_type())
}
