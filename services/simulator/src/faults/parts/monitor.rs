//! Drives the monitor's logic for one time in office.

use std::time::Duration;

use plimsoll_flow::Moment;
use plimsoll_monitor::logic::{Action, Input, Monitor, NODE_TIMEOUT};
use plimsoll_wire::Epoch;

use super::{Turn, service::Term};
use crate::faults::{
    jetstream::{Request, Response},
    message::{Deed, Message, Part, Role, node_index},
};

const READ_EVERY: Duration = Duration::from_millis(500);

pub(in crate::faults) struct MonitorDriver {
    epoch: u64,
    logic: Monitor,
    /// Whether it has read the stream to its end once.
    rebuilt: bool,
    reading: bool,
    read_at: Moment,
}

impl MonitorDriver {
    fn on_answer(&mut self, turn: &mut Turn, request: Request, response: Option<Response>) {
        let now = turn.now;
        match (request, response) {
            (_, Some(Response::NodeEvents(events))) => {
                (self.reading, self.rebuilt) = (false, true);
                for (seq, event) in events {
                    self.logic.handle(
                        now,
                        Input::Stored {
                            seq,
                            event: Some(event),
                        },
                    );
                }
            }
            (Request::NodeEvents { .. }, _) => self.reading = false,
            (Request::StoreNodeEvent(write), Some(Response::Stored(seq))) => {
                match seq == self.logic.read_up_to() + 1 {
                    true => self.logic.handle(
                        now,
                        Input::Stored {
                            seq,
                            event: Some(write.event),
                        },
                    ),
                    false => self.read_at = now,
                }
            }
            (Request::StoreNodeEvent(write), Some(Response::Conflict)) => {
                turn.rpc(self.epoch, Request::LastNodeEvent(write));
            }
            (Request::LastNodeEvent(write), Some(Response::Last(last))) => {
                self.read_at = now;
                self.logic.handle(now, Input::Conflict { write, last });
            }
            _ => {}
        }
    }
}

impl Term for MonitorDriver {
    type Settings = ();

    fn begin((): &(), epoch: u64, turn: &mut Turn) -> Self {
        Self {
            epoch,
            logic: Monitor::new(turn.part.to_string(), Epoch(epoch), NODE_TIMEOUT),
            rebuilt: false,
            reading: false,
            read_at: turn.now,
        }
    }

    fn receive(&mut self, turn: &mut Turn, message: Message, leading: bool) {
        let input = match message {
            Message::Response(rpc, answer) => {
                return self.on_answer(turn, rpc.request, answer.ok());
            }
            _ if !self.rebuilt => return,
            Message::Heartbeat(node, beat) => Input::Heartbeat(node, *beat),
            Message::Load(node, load) => Input::Load(node, *load),
            Message::Probe(sent) => Input::Echo(sent),
            Message::Reconnected => Input::Reconnected,
            Message::AskRoster(asker, request) if leading => {
                let roster = Message::Roster(request.stamp, self.logic.roster(request));
                return turn.deeds.push(Deed::Send(asker, roster));
            }
            _ => return,
        };
        self.logic.handle(turn.now, input);
    }

    fn act(&mut self, turn: &mut Turn) {
        let after = self.logic.read_up_to();
        if !self.reading && self.read_at <= turn.now {
            (self.reading, self.read_at) = (true, turn.now + READ_EVERY);
            turn.rpc(self.epoch, Request::NodeEvents { after });
        }
        while self.rebuilt
            && let Some(action) = self.logic.poll(turn.now, turn.wall)
        {
            match action {
                Action::Store(write) => turn.rpc(self.epoch, Request::StoreNodeEvent(write)),
                Action::Refuse(node, refusal) => {
                    let agent = Part(Role::Agent, node_index(&node));
                    turn.deeds
                        .push(Deed::Send(agent, Message::Refusal(refusal)));
                }
                Action::Probe(sent) => turn.deeds.push(Deed::Send(turn.part, Message::Probe(sent))),
            }
        }
    }

    fn next_timeout(&self) -> Option<Moment> {
        let logic = self.rebuilt.then(|| self.logic.next_timeout());
        let read = (!self.reading).then_some(self.read_at);
        logic.into_iter().chain(read).min()
    }

    fn leftovers(&self) -> Option<String> {
        let nodes = self.logic.nodes(false).nodes;
        let busy = nodes.iter().find(|node| node.jobs > 0)?;
        Some(format!("counts {} jobs on {}", busy.jobs, busy.name))
    }
}
