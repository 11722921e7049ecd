//! Drives one incarnation of the agent's logic.

use plimsoll_agent::logic::{Action, Agent, Event, Input};
use plimsoll_flow::Moment;
use plimsoll_protocol::{Incarnation, NodeName};
use plimsoll_wire::{AttemptId, Offer};

use super::{Process, Turn};
use crate::faults::message::{Deed, Message, Part, Role, node_name};

pub(in crate::faults) struct AgentDriver {
    name: NodeName,
    machine: Part,
    logic: Agent,
    has_warden: bool,
    /// As of its last load sample.
    attempts: Vec<AttemptId>,
}

impl AgentDriver {
    /// With `remembers`, it finds the last agent's traces on its machine.
    pub(in crate::faults) fn new(index: usize, life: u32, remembers: bool, offer: Offer) -> Self {
        let replaces = (remembers && life > 1).then(|| Self::incarnation(life - 1));
        Self {
            name: node_name(index),
            machine: Part(Role::Machine, index),
            logic: Agent::new(Self::incarnation(life), replaces, offer),
            has_warden: false,
            attempts: Vec::new(),
        }
    }

    pub(in crate::faults) fn incarnation(life: u32) -> Incarnation {
        format!("life{life}").parse().expect("a valid name")
    }
}

impl Process for AgentDriver {
    fn receive(&mut self, turn: &mut Turn, message: Message) {
        let input = match message {
            Message::Orders(orders) => Input::Orders(*orders),
            Message::Refusal(refusal) => Input::NameTaken(refusal),
            Message::Terminate => Input::Shutdown,
            Message::Event(event) => {
                self.has_warden &= event != Event::Reset;
                Input::Host(event)
            }
            _ => return,
        };
        self.logic.handle(turn.now, input);
    }

    fn act(&mut self, turn: &mut Turn) {
        if !std::mem::replace(&mut self.has_warden, true) {
            turn.deeds
                .push(Deed::Pipe(self.machine, Message::WardenStarts));
        }
        while let Some(action) = self.logic.poll(turn.now) {
            let name = self.name.clone();
            turn.deeds.push(match action {
                Action::Host(command) => Deed::Pipe(self.machine, Message::Command(command)),
                Action::Heartbeat(beat) => {
                    Deed::Broadcast(Role::Monitor, Message::Heartbeat(name, Box::new(beat)))
                }
                Action::Load(load) => {
                    self.attempts.clone_from(&load.attempts);
                    Deed::Broadcast(Role::Monitor, Message::Load(name, Box::new(load)))
                }
                Action::Report(frame) => {
                    Deed::Broadcast(Role::Distributor, Message::Report(name, Box::new(frame)))
                }
                Action::Quit(_) => Deed::Exit,
            });
        }
    }

    fn next_timeout(&self, _: Moment) -> Option<Moment> {
        self.logic.next_timeout()
    }

    fn leftovers(&self) -> Option<String> {
        let attempt = self.attempts.first()?;
        Some(format!("still has attempt {attempt}"))
    }
}
