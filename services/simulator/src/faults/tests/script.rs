//! A run whose plan is written by hand. Every invariant is checked as in any other.

use std::{ops::Range, time::Duration};

use fastrand::Rng;
use plimsoll_protocol::{JobChange, JobSpec, NodeChange, NodeState, Timestamp};

use crate::faults::{
    clock::Clock,
    message::{Part, Role},
    plan::{Fault, NodeSetup, Plan, Setup, Step},
    program::{GIB, Program},
    trace::{self, Trace},
    workload::{self, GENERAL},
    world::World,
};

pub(super) struct Script {
    pub setup: Setup,
    steps: Vec<(Duration, Step)>,
}

/// What the two event streams have afterwards, and the trace.
pub(super) struct History {
    /// Each with its time in seconds.
    jobs: Vec<(f64, String)>,
    pub rested: Vec<String>,
    story: String,
}

/// It keeps one CPU busy for so many seconds, and succeeds.
pub(super) fn busy(seconds: f64) -> Program {
    Program {
        length: Duration::from_secs_f64(seconds),
        cpus: 1.0,
        ..Program::default()
    }
}

pub(super) fn job(program: &Program) -> JobSpec {
    workload::job("work", program, GENERAL)
}

impl Script {
    /// So many nodes of 16 GiB that each run so many jobs, and a standby for each service.
    pub(super) fn new(nodes: usize, slots: u32) -> Self {
        let mut node = NodeSetup::new(slots.into(), 16 * GIB, GENERAL);
        node.offer.max_jobs = Some(slots);
        let setup = Setup {
            monitors: 2,
            distributors: 2,
            nodes: vec![node; nodes],
            ..Setup::default()
        };
        Self {
            setup,
            steps: Vec::new(),
        }
    }

    pub(super) fn at(&mut self, seconds: f64, step: Step) -> &mut Self {
        self.steps.push((Duration::from_secs_f64(seconds), step));
        self
    }

    pub(super) fn submit(&mut self, at: f64, count: usize, job: &JobSpec) -> &mut Self {
        let step = Step::Submit(serde_json::to_string(job).unwrap());
        for _ in 0..count {
            self.at(at, step.clone());
        }
        self
    }

    pub(super) fn strike(&mut self, at: f64, node: usize, fault: Fault, seconds: f64) -> &mut Self {
        self.at(
            at,
            Step::Fault(
                Part(Role::Agent, node),
                fault,
                Duration::from_secs_f64(seconds),
            ),
        )
    }

    pub(super) fn strike_leader(
        &mut self,
        at: f64,
        role: Role,
        fault: Fault,
        seconds: f64,
    ) -> &mut Self {
        self.at(
            at,
            Step::StrikeLeader(role, fault, Duration::from_secs_f64(seconds)),
        )
    }

    pub(super) fn play(&self) -> History {
        let plan = Plan {
            setup: self.setup.clone(),
            steps: self.steps.clone(),
        };
        let mut story = Vec::new();
        let mut world = World::new(plan, Rng::with_seed(1), Trace::to(&mut story));
        world.run().unwrap();
        let seconds = |time: Timestamp| {
            time.since(Clock::exact().wall(Duration::ZERO))
                .as_secs_f64()
        };
        let jobs = world.jetstream.job_log.iter().map(|event| {
            let told = match &event.change {
                JobChange::Finished(finished) => format!("{} {}", event.id, finished.state),
                _ => trace::event(event),
            };
            (seconds(event.time), told)
        });
        let rests = world.jetstream.node_events.iter().filter(|event| {
            matches!(&event.change, NodeChange::Changed(change) if change.state == NodeState::Resting)
        });
        let rested = rests.map(|event| event.node.to_string()).collect();
        let jobs = jobs.collect();
        drop(world);
        History {
            jobs,
            rested,
            story: String::from_utf8(story).unwrap(),
        }
    }
}

impl History {
    /// The job events, each with its time to the second.
    #[track_caller]
    pub(super) fn is(&self, expected: &[&str]) {
        let told: Vec<_> = self
            .jobs
            .iter()
            .map(|(at, what)| format!("{at:.0} s: {what}"))
            .collect();
        assert_eq!(told, expected);
    }

    /// What the job events between two times say.
    pub(super) fn during(&self, seconds: Range<f64>) -> impl Iterator<Item = &str> {
        let within = self.jobs.iter().filter(move |(at, _)| seconds.contains(at));
        within.map(|(_, what)| what.as_str())
    }

    /// How many writes of jobs reached the bucket between two times.
    pub(super) fn writes(&self, seconds: Range<f64>) -> usize {
        self.traced("writes job", seconds)
    }

    /// How many lines of the trace between two times have these words.
    pub(super) fn traced(&self, words: &str, seconds: Range<f64>) -> usize {
        let lines = self.story.lines().filter(|line| line.contains(words));
        let times = lines.filter_map(|line| line.split_whitespace().next()?.parse().ok());
        times.filter(|at| seconds.contains(at)).count()
    }

    pub(super) fn count(&self, words: &str) -> usize {
        self.jobs
            .iter()
            .filter(|(_, what)| what.contains(words))
            .count()
    }
}
