//! The agent's own logic, on a modelled machine.

use plimsoll_agent::logic::{
    Action, Agent, Command, End, Event, Exit, Input, Sample, Signal, TreeUse,
};
use plimsoll_flow::Moment;
use plimsoll_protocol::NodeName;
use plimsoll_wire::{AttemptId, LEVEL, Offer, Resources};

use super::{
    Shape,
    ledger::Ledger,
    machine::{Fate, Machine, Process},
    workload::Job,
};

/// Traces do not record disk use, so there is always room.
const DISK: u64 = 1 << 50;

pub(super) struct Node<'a> {
    pub name: NodeName,
    agent: Agent,
    machine: Machine<'a, AttemptId>,
    total: Resources,
}

impl<'a> Node<'a> {
    pub(super) fn new(index: usize, shape: Shape) -> Self {
        let name = format!("n{index}");
        let total = Resources {
            cpus: shape.cpus,
            memory: shape.memory.0,
            disk: DISK,
        };
        let offer = Offer {
            capacity: total,
            level: LEVEL,
            ..Offer::default()
        };
        Self {
            name: name.parse().expect("a letter and digits"),
            agent: Agent::new(name.parse().expect("a letter and digits"), None, offer),
            machine: Machine::new(shape),
            total,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.machine.processes().is_empty()
    }

    pub(super) fn next_timeout(&self) -> Option<Moment> {
        let timers = [self.agent.next_timeout(), self.machine.next_change()];
        timers.into_iter().flatten().min()
    }

    /// Brings the machine up to `now`, and then gives the agent its input.
    pub(super) fn wake(&mut self, now: Moment, input: Option<Input>, ledger: &mut Ledger) {
        self.machine.advance(now, ledger);
        while let Some((process, fate)) = self.machine.reap(ledger) {
            let end = match fate {
                Fate::Finished => End::ByItself,
                Fate::OutOfMemory => End::OutOfMemory,
            };
            self.agent.handle(now, Input::Host(exited(&process, end)));
        }
        if let Some(input) = input {
            self.agent.handle(now, input);
        }
    }

    /// The agent's next message to another service. `submitted` has the jobs in order of sequence.
    pub(super) fn poll(
        &mut self,
        now: Moment,
        submitted: &[&'a Job],
        ledger: &mut Ledger,
    ) -> Option<Action> {
        loop {
            let command = match self.agent.poll(now)? {
                Action::Host(command) => command,
                message => return Some(message),
            };
            if let Some(event) = self.carry_out(command, submitted, ledger) {
                self.agent.handle(now, Input::Host(event));
            }
        }
    }

    fn carry_out(
        &mut self,
        command: Command,
        submitted: &[&'a Job],
        ledger: &mut Ledger,
    ) -> Option<Event> {
        match command {
            Command::Start(assignment) => {
                let id = assignment.attempt;
                self.machine.start(id, submitted[id.job() as usize - 1]);
                Some(Event::Started(id))
            }
            Command::Signal(id, Signal::Terminate | Signal::Kill) => {
                Some(exited(&self.machine.kill(&id, ledger)?, End::Stopped))
            }
            Command::Signal(id, signal) => {
                self.machine.set_frozen(&id, signal == Signal::Freeze);
                None
            }
            Command::Sample => {
                let processes = self.machine.processes().iter();
                Some(Event::Sampled(Sample {
                    total: self.total,
                    foreign: Resources::default(),
                    busy_cpus: self.machine.busy_cpus(),
                    trees: processes.map(|p| (p.id, measure(p))).collect(),
                }))
            }
            // A trace has no warm jobs.
            Command::Lease(_) | Command::Serve(..) | Command::Dismiss(_) => None,
            Command::Find(_) | Command::Prepare(..) => unreachable!("no trace has a bundle"),
            Command::DropCheckpoint(_) => None,
        }
    }
}

/// All that the agent learns of a job.
fn measure(process: &Process<AttemptId>) -> TreeUse {
    TreeUse {
        wall_seconds: process.wall_seconds,
        cpu_seconds: process.cpu_seconds(),
        waited_seconds: process.waited_seconds(),
        memory: process.memory() as u64,
        disk: 0,
    }
}

fn exited(process: &Process<AttemptId>, end: End) -> Event {
    let exit = Exit {
        exit_code: (end == End::ByItself).then_some(0),
        end,
        used: measure(process),
        ..Exit::default()
    };
    Event::Exited(process.id, exit)
}
