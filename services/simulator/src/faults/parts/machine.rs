//! A node's warden and kernel, with pretend processes that do what their command says.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_agent::logic::{Command, End, Event, Exit, Sample, Signal, TreeUse};
use plimsoll_flow::Moment;
use plimsoll_protocol::Output;
use plimsoll_wire::{Assignment, AttemptId, Resources};

use super::{Process, Turn};
use crate::faults::{
    message::{Deed, Message, Part, Role},
    plan::NodeSetup,
    program::Program,
};

const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;
/// From a signal to the end of the whole tree.
const DYING: Duration = Duration::from_millis(2);

pub(in crate::faults) struct Machine {
    index: usize,
    setup: NodeSetup,
    /// Commands for a warden that has died go nowhere.
    has_warden: bool,
    lease: Moment,
    /// Memory that others use, and until when.
    crowd: (u64, Moment),
    trees: BTreeMap<AttemptId, Tree>,
}

struct Tree {
    program: Program,
    exit_code: i32,
    exclusive: bool,
    starts_at: Moment,
    started: bool,
    /// How long it had run when it was last frozen.
    done: Duration,
    /// `None` while it is frozen.
    running_since: Option<Moment>,
    /// Set once it has been signalled to end.
    fate: Option<End>,
    /// With the signal that it dies of.
    dies_at: Option<(Moment, i32)>,
}

impl Tree {
    fn progress(&self, now: Moment) -> Duration {
        self.done
            + self
                .running_since
                .map_or(Duration::ZERO, |at| now.since(at))
    }

    fn finishes_at(&self) -> Option<Moment> {
        Some(self.running_since? + self.program.length.saturating_sub(self.done))
    }

    fn next_timeout(&self, lease: Moment) -> Option<Moment> {
        let timers = [
            (!self.started).then_some(self.starts_at),
            self.finishes_at(),
            self.dies_at.map(|(at, _)| at),
            self.exclusive.then_some(lease),
        ];
        timers.into_iter().flatten().min()
    }

    /// `served` is the share of the CPU time that it wants which it gets.
    fn usage(&self, now: Moment, served: f64) -> TreeUse {
        let progress = self.progress(now);
        let wanted = self.program.cpus * progress.as_secs_f64();
        let grown = self.program.grown(progress);
        TreeUse {
            wall_seconds: now.since(self.starts_at).as_secs_f64(),
            cpu_seconds: wanted * served,
            waited_seconds: wanted * (1.0 - served),
            memory: (self.program.memory as f64 * grown) as u64,
            disk: (self.program.disk as f64 * grown) as u64,
        }
    }

    fn signal(&mut self, now: Moment, signal: Signal) {
        match signal {
            Signal::Freeze => (self.done, self.running_since) = (self.progress(now), None),
            Signal::Thaw => self.running_since = self.running_since.or(Some(now)),
            Signal::Terminate => {
                self.signal(now, Signal::Thaw);
                self.fate.get_or_insert(End::Stopped);
                if !self.program.ignores_sigterm || !self.started {
                    self.dies_at.get_or_insert((now + DYING, SIGTERM));
                }
            }
            Signal::Kill => {
                self.fate.get_or_insert(End::Stopped);
                self.dies_at.get_or_insert((now + DYING, SIGKILL));
            }
        }
    }
}

impl Machine {
    pub(in crate::faults) fn new(index: usize, setup: NodeSetup) -> Self {
        Self {
            index,
            setup,
            has_warden: false,
            lease: Moment::ZERO,
            crowd: (0, Moment::ZERO),
            trees: BTreeMap::new(),
        }
    }

    fn tell(&self, turn: &mut Turn, event: Event) {
        let agent = Part(Role::Agent, self.index);
        turn.deeds.push(Deed::Pipe(agent, Message::Event(event)));
    }

    fn start(&mut self, turn: &mut Turn, assignment: &Assignment) {
        let mut program = Program::of(&assignment.launch.command);
        if self.setup.broken {
            program.length = DYING;
        }
        if program.is_missing_on(self.index) {
            let end = End::CannotStart("no such program".into());
            return self.tell(
                turn,
                Event::Exited(
                    assignment.attempt,
                    Exit {
                        end,
                        ..Exit::default()
                    },
                ),
            );
        }
        let starts_at = turn.now + program.slow_start;
        let tree = Tree {
            exit_code: i32::from(self.setup.broken || assignment.number <= program.failures),
            program,
            exclusive: assignment.launch.exclusive,
            starts_at,
            started: false,
            done: Duration::ZERO,
            running_since: Some(starts_at),
            fate: None,
            dies_at: None,
        };
        self.trees.insert(assignment.attempt, tree);
    }

    fn sample(&mut self, turn: &mut Turn) {
        let (now, total) = (turn.now, self.setup.offer.capacity);
        let memory = if now < self.crowd.1 { self.crowd.0 } else { 0 };
        let started = self.trees.iter().filter(|(_, tree)| tree.started);
        let awake = started.clone().filter(|(_, t)| t.running_since.is_some());
        let wanted: f64 = awake.map(|(_, tree)| tree.program.cpus).sum();
        let served = total.cpus / wanted.max(total.cpus);
        let trees: Vec<_> = started.map(|(id, t)| (*id, t.usage(now, served))).collect();

        let in_use: u64 = trees.iter().map(|(_, used)| used.memory).sum();
        let largest = trees.iter().max_by_key(|(_, used)| used.memory);
        if self.setup.hard_limit
            && memory + in_use > total.memory
            && let Some(tree) = largest.and_then(|(id, _)| self.trees.get_mut(id))
        {
            tree.fate.get_or_insert(End::OutOfMemory);
            tree.dies_at = Some((now, SIGKILL));
            self.reap(turn);
            return self.sample(turn);
        }
        let sample = Sample {
            total,
            foreign: Resources {
                memory,
                ..Resources::default()
            },
            busy_cpus: wanted * served,
            trees,
        };
        self.tell(turn, Event::Sampled(sample));
    }

    /// Starts and ends the processes whose time has come.
    fn reap(&mut self, turn: &mut Turn) {
        let (now, mut events) = (turn.now, Vec::new());
        self.trees.retain(|id, tree| {
            let lapsed = tree.exclusive && self.lease <= now;
            let signal = tree.dies_at.filter(|(at, _)| *at <= now).map(|(_, s)| s);
            let signal = signal.or(lapsed.then_some(SIGKILL));
            if signal.is_none() && !tree.started && tree.starts_at <= now {
                tree.started = true;
                events.push(Event::Started(*id));
            }
            if signal.is_none() && tree.finishes_at().is_none_or(|at| now < at) {
                return true;
            }
            let output = tree.program.output(*id);
            let exit = Exit {
                end: tree
                    .fate
                    .take()
                    .or(lapsed.then_some(End::Stopped))
                    .unwrap_or_default(),
                exit_code: signal.is_none().then_some(tree.exit_code),
                signal,
                stdout: Output::new(output.clone(), output.len() as u64),
                used: tree.usage(now, 1.0),
                ..Exit::default()
            };
            events.push(Event::Exited(*id, exit));
            false
        });
        events.into_iter().for_each(|event| self.tell(turn, event));
    }
}

impl Process for Machine {
    fn receive(&mut self, turn: &mut Turn, message: Message) {
        let now = turn.now;
        self.reap(turn);
        match message {
            Message::WardenStarts => (self.has_warden, self.lease) = (true, Moment::ZERO),
            Message::Crowd(share, length) => {
                let memory = share * self.setup.offer.capacity.memory as f64;
                self.crowd = (memory as u64, now + length);
            }
            _ if !self.has_warden => {}
            Message::WardenDies => {
                self.has_warden = false;
                self.trees.clear();
                self.tell(turn, Event::Reset);
            }
            Message::Command(Command::Start(assignment)) => self.start(turn, &assignment),
            Message::Command(Command::Signal(id, signal)) => {
                self.trees
                    .entry(id)
                    .and_modify(|tree| tree.signal(now, signal));
            }
            Message::Command(Command::Lease(end)) => self.lease = end,
            Message::Command(Command::Sample) => self.sample(turn),
            _ => {}
        }
    }

    fn act(&mut self, turn: &mut Turn) {
        self.reap(turn);
    }

    fn next_timeout(&self, _: Moment) -> Option<Moment> {
        self.trees
            .values()
            .filter_map(|t| t.next_timeout(self.lease))
            .min()
    }

    fn leftovers(&self) -> Option<String> {
        let attempt = self.trees.keys().next()?;
        Some(format!("has the processes of attempt {attempt}"))
    }
}
