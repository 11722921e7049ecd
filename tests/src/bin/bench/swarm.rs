//! Many agents in one process: the real logic and driver, each on a NATS connection of its own,
//! over pretend processes. A job's last argument is the seconds that it pretends to compute for.

use std::{collections::BTreeMap, thread::JoinHandle, time::Duration};

use plimsoll_agent::{
    Host,
    logic::{Agent, Command, End, Event, Exit, Sample, Signal, TreeUse},
};
use plimsoll_bus::{Bus, Role, Settings};
use plimsoll_protocol::{JobSpec, NodeName};
use plimsoll_tests::{Cluster, until};
use plimsoll_wire::{Assignment, AttemptId, LEVEL, Offer, Resources};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{sync::oneshot, task::LocalSet, time::Instant};

const NODE: Resources = Resources {
    cpus: 8.0,
    memory: 16 << 30,
    disk: 100 << 30,
};
const JOB_MEMORY: u64 = 4 << 20;

pub(crate) fn pretend_job(seconds: f64) -> JobSpec {
    crate::traffic::job(&["pretend", &seconds.to_string()])
}

/// A thread with a runtime of its own, which ends when this is dropped.
pub(crate) struct Background(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Background {
    pub(crate) fn run(work: impl AsyncFnOnce() + Send + 'static) -> Self {
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::spawn(move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let (runtime, tasks) = (runtime.enable_all().build().unwrap(), LocalSet::new());
            tasks.spawn_local(async move { work().await });
            let _ = tasks.block_on(&runtime, stopped);
        });
        Self(Some((stop, thread)))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Returns once the distributor knows every node.
pub(crate) async fn swarm(cluster: &Cluster, nodes: usize) -> Background {
    let swarm = start_swarm(cluster, nodes);
    let joined = async || cluster.client().status().await.unwrap().nodes as usize == nodes;
    until("the swarm to join", joined).await;
    swarm
}

pub(crate) fn start_swarm(cluster: &Cluster, nodes: usize) -> Background {
    let files = getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: files.maximum,
        ..files
    };
    setrlimit(Resource::Nofile, raised).unwrap();
    let settings = Settings::new(cluster.url(), cluster.namespace());
    Background::run(async move || {
        for number in 0..nodes {
            let name: NodeName = format!("swarm-{number}").parse().unwrap();
            let bus = Bus::connect_patiently(&settings, Role::Node(name.clone())).await;
            tokio::task::spawn_local(serve(bus.unwrap(), name));
        }
    })
}

async fn serve(bus: Bus, name: NodeName) {
    let offer = Offer {
        capacity: NODE,
        version: env!("CARGO_PKG_VERSION").into(),
        level: LEVEL,
        ..Offer::default()
    };
    let incarnation = format!("{:016x}", fastrand::u64(..)).parse().unwrap();
    let (agent, mut host) = (Agent::new(incarnation, None, offer), FakeHost::default());
    let served = plimsoll_agent::drive(&bus, &name, agent, &mut host, std::future::pending());
    served.await.unwrap();
}

#[derive(Default)]
struct FakeHost {
    /// When each attempt began, by when it ends.
    running: BTreeMap<(Instant, AttemptId), Instant>,
    events: Vec<Event>,
}

fn length(assignment: &Assignment) -> Option<Duration> {
    let plimsoll_protocol::Command::Argv(words) = &assignment.launch.command else {
        return None;
    };
    Duration::try_from_secs_f64(words.last()?.parse().ok()?).ok()
}

fn used(age: Duration) -> TreeUse {
    TreeUse {
        wall_seconds: age.as_secs_f64(),
        cpu_seconds: age.as_secs_f64(),
        memory: JOB_MEMORY,
        ..TreeUse::default()
    }
}

impl FakeHost {
    fn exit(&mut self, attempt: AttemptId, end: End, age: Duration) {
        let exit = Exit {
            exit_code: (end == End::ByItself).then_some(0),
            end,
            used: used(age),
            ..Exit::default()
        };
        self.events.push(Event::Exited(attempt, exit));
    }
}

impl Host for FakeHost {
    fn send(&mut self, command: Command) {
        let now = Instant::now();
        match command {
            Command::Start(assignment) => {
                let end = now + length(&assignment).expect("a pretend job");
                self.running.insert((end, assignment.attempt), now);
                self.events.push(Event::Started(assignment.attempt));
            }
            Command::Signal(attempt, Signal::Terminate | Signal::Kill) => {
                let stopped = self
                    .running
                    .extract_if(.., |(_, a), _| *a == attempt)
                    .next();
                if let Some((_, began)) = stopped {
                    self.exit(attempt, End::Stopped, now - began);
                }
            }
            Command::Sample => {
                let running = self.running.iter();
                self.events.push(Event::Sampled(Sample {
                    total: NODE,
                    busy_cpus: NODE.cpus.min(self.running.len() as f64),
                    trees: running.map(|((_, a), at)| (*a, used(now - *at))).collect(),
                    ..Sample::default()
                }));
            }
            _ => {}
        }
    }

    async fn exchange(&mut self, events: &mut Vec<Event>) -> Result<(), plimsoll_agent::Error> {
        loop {
            let now = Instant::now();
            while let Some(first) = self.running.first_entry().filter(|e| e.key().0 <= now) {
                let ((end, attempt), began) = first.remove_entry();
                self.exit(attempt, End::ByItself, end - began);
            }
            match self.running.keys().next() {
                _ if !self.events.is_empty() => break,
                Some((end, _)) => tokio::time::sleep_until(*end).await,
                None => std::future::pending().await,
            }
        }
        events.append(&mut self.events);
        Ok(())
    }
}
