//! An agent between a pretend distributor and a pretend machine, in virtual time.

mod bundles;
mod lifecycle;
mod long_jobs;
mod pressure;
mod units;
mod urgent;
mod workers;

use std::{collections::BTreeMap, mem::take, sync::Arc, time::Duration};

use plimsoll_flow::{Link, Moment};
use plimsoll_protocol::{JobId, Resource, Seconds};
use plimsoll_wire::*;

use super::{
    Action, Agent, Command, End, Event, Exit, Input, Quit, Sample, SetupId, Signal, TreeUse,
    WorkerId,
};

/// The node has 100 of these, of memory and of disk.
const UNIT: u64 = 10 << 20;
const LEASE: Duration = Duration::from_secs(60);

/// The tests number worker 1 as job 1001, and so on.
const WORKER: u64 = 1000;
/// And setup 1 as job 2001.
const SETUP: u64 = 2000;

fn id(job: u64) -> AttemptId {
    match job.checked_sub(WORKER + 1) {
        Some(index) if index < WORKER => WorkerId(index as u32 + 1).tree(),
        Some(index) if index < 2 * WORKER => SetupId((job - SETUP) as u32).tree(),
        _ => AttemptId(job, 1),
    }
}

fn number(attempt: AttemptId) -> u64 {
    let setup = SetupId::of(attempt).map(|setup| SETUP + u64::from(setup.0));
    let worker = WorkerId::of(attempt).map(|worker| WORKER + u64::from(worker.0));
    worker.or(setup).unwrap_or(attempt.job())
}

fn job(job: u64) -> Assignment {
    Assignment {
        attempt: id(job),
        id: JobId::from_seq(job),
        number: 1,
        launch: serde_json::from_str(r#"{"command": "work"}"#).unwrap(),
        estimate: Estimate::default(),
        class: ClassId(0),
        slots: 100,
        patience: Seconds(Duration::from_secs(1)),
    }
}

struct Rig {
    agent: Agent,
    now: Moment,
    session: Session,
    link: Link<Order, Report>,
    /// Whether the distributor hears the node.
    connected: bool,
    /// The machine: what each job uses, and since when it runs.
    jobs: BTreeMap<u64, (TreeUse, Moment)>,
    foreign: Resources,
    samples: usize,
    signals: Vec<(u64, Signal)>,
    /// Which worker each job was given to.
    served: Vec<(u64, u32)>,
    dismissed: Vec<u32>,
    /// The variables that each process was started with.
    env: BTreeMap<u64, BTreeMap<String, String>>,
    dropped_checkpoints: Vec<u64>,
    /// What every job's bundle turns out to be, and whether that is ready.
    bundle: (ContentId, bool),
    reports: Vec<Report>,
    frames: Vec<(Moment, FromNode)>,
    loads: Vec<Load>,
    heartbeats: Vec<Heartbeat>,
    quit: Option<Quit>,
}

impl Rig {
    fn new() -> Self {
        Self::with_max_jobs(None)
    }

    fn with_max_jobs(max_jobs: Option<u32>) -> Self {
        Self::offering(Offer {
            max_jobs,
            ..Offer::default()
        })
    }

    fn offering(offer: Offer) -> Self {
        let capacity = Resources {
            cpus: 2.0,
            memory: 100 * UNIT,
            disk: 100 * UNIT,
        };
        let offer = Offer { capacity, ..offer };
        let mut rig = Self {
            agent: Agent::new("one".parse().unwrap(), None, offer),
            now: Moment::ZERO + Duration::from_secs(1000),
            session: Session::default(),
            link: Link::new(plimsoll_flow::End::Distributor),
            connected: true,
            jobs: BTreeMap::new(),
            foreign: Resources::default(),
            samples: 0,
            signals: Vec::new(),
            served: Vec::new(),
            dismissed: Vec::new(),
            env: BTreeMap::new(),
            dropped_checkpoints: Vec::new(),
            bundle: ("1".parse().unwrap(), false),
            reports: Vec::new(),
            frames: Vec::new(),
            loads: Vec::new(),
            heartbeats: Vec::new(),
            quit: None,
        };
        rig.open(1);
        assert_eq!(take(&mut rig.reports), [Report::Inventory(Vec::new())]);
        rig
    }

    fn open(&mut self, epoch: u64) {
        self.session = Session(Epoch(epoch), 0);
        self.link = Link::new(plimsoll_flow::End::Distributor);
        self.order(Order::Sync);
    }

    fn order(&mut self, order: Order) {
        self.link.send(order, 100);
        self.settle();
    }

    fn start(&mut self, assignment: Assignment) {
        self.order(Order::Start(Arc::new(assignment)));
    }

    fn input(&mut self, input: Input) {
        self.agent.handle(self.now, input);
        self.settle();
    }

    fn end(&mut self, job: u64, end: End) {
        let (used, _) = self.jobs.remove(&job).unwrap();
        let exit = Exit {
            end,
            used,
            ..Exit::default()
        };
        self.input(Input::Host(Event::Exited(id(job), exit)));
    }

    fn tree(&mut self, job: u64) -> &mut TreeUse {
        &mut self.jobs.get_mut(&job).unwrap().0
    }

    fn running(&self) -> Vec<u64> {
        self.jobs.keys().copied().collect()
    }

    fn cause(&self, job: u64) -> Option<Cause> {
        self.ended(job).map(|ended| ended.cause.clone())
    }

    fn ended(&self, job: u64) -> Option<&Ended> {
        self.reports.iter().find_map(|report| match report {
            Report::Ended(ended) if ended.attempt == id(job) => Some(&**ended),
            _ => None,
        })
    }

    fn returned(&self, job: u64, reason: ReturnReason) -> bool {
        self.reports.contains(&Report::Returned(id(job), reason))
    }

    /// Lets time pass, waking the agent only when it has asked for that.
    fn wait(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        while self.now < end {
            let link = self.link.next_timeout().filter(|_| self.connected);
            let timers = [self.agent.next_timeout(), link, Some(end)];
            let next = timers.into_iter().flatten().min().unwrap();
            assert!(next > self.now, "the driver would spin");
            self.now = next;
            self.settle();
        }
    }

    fn settle(&mut self) {
        self.deliver(None);
        while let Some(action) = self.agent.poll(self.now) {
            match action {
                Action::Host(command) => self.obey(command),
                Action::Heartbeat(heartbeat) => self.heartbeats.push(heartbeat),
                Action::Load(load) => self.loads.push(load),
                Action::Quit(why) => self.quit = Some(why),
                Action::Report(message) if self.connected && message.session == self.session => {
                    self.link.on_frame(self.now, message.frame.clone());
                    self.reports
                        .extend(std::iter::from_fn(|| self.link.receive()));
                    self.deliver(message.lease_asked.map(|asked| LeaseGrant {
                        asked,
                        length: LEASE,
                    }));
                    self.frames.push((self.now, message));
                }
                Action::Report(_) => {}
            }
        }
    }

    fn deliver(&mut self, lease: Option<LeaseGrant>) {
        if lease.is_some() {
            self.link.poke();
        }
        while self.connected
            && let Some(frame) = self.link.poll_frame(self.now)
        {
            let orders = ToNode {
                v: WIRE_VERSION,
                incarnation: "one".parse().unwrap(),
                session: self.session,
                frame,
                lease,
                resume: Vec::new(),
            };
            self.agent.handle(self.now, Input::Orders(orders));
        }
    }

    fn obey(&mut self, command: Command) {
        let event = match command {
            Command::Start(assignment) => {
                let job = (TreeUse::default(), self.now);
                (self.env).insert(number(assignment.attempt), assignment.launch.env.clone());
                assert!(self.jobs.insert(number(assignment.attempt), job).is_none());
                Event::Started(assignment.attempt)
            }
            Command::Find(job) => Event::Found(job.attempt, self.bundle.0, self.bundle.1),
            Command::Prepare(setup, ..) => {
                (self.jobs).insert(number(setup.tree()), (TreeUse::default(), self.now));
                Event::Started(setup.tree())
            }
            Command::Signal(attempt, signal) => {
                return self.signals.push((number(attempt), signal));
            }
            Command::Serve(worker, assignment) => {
                self.served.push((assignment.attempt.job(), worker.0));
                Event::Started(assignment.attempt)
            }
            Command::Dismiss(worker) => return self.dismissed.push(worker.0),
            Command::DropCheckpoint(attempt) => {
                return self.dropped_checkpoints.push(attempt.job());
            }
            Command::Lease(_) => return,
            Command::Sample => {
                self.samples += 1;
                let trees = self.jobs.iter_mut().map(|(job, (used, began))| {
                    used.wall_seconds = self.now.since(*began).as_secs_f64();
                    (id(*job), *used)
                });
                Event::Sampled(Sample {
                    total: self.agent.offer.capacity,
                    foreign: self.foreign,
                    busy_cpus: 0.0,
                    trees: trees.collect(),
                })
            }
        };
        self.agent.handle(self.now, Input::Host(event));
    }
}

fn evicted(resource: Resource) -> Option<Cause> {
    Some(Cause::Stopped(StopReason::Evicted(resource)))
}
