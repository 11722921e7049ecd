//! The parts of a simulated cluster, and what passes between them.

use std::{fmt, sync::Arc, time::Duration};

use plimsoll_agent::logic::{Command, Event};
use plimsoll_distributor::logic::{Failed, Setting};
use plimsoll_flow::Moment;
use plimsoll_protocol::{
    JobId, JobSpec, NodeName,
    api::{ApiError, Job},
};
use plimsoll_wire::{FromNode, Heartbeat, Load, NameTaken, Roster, RosterRequest, ToNode};

use super::jetstream::{Request, Response};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Monitor,
    Distributor,
    Agent,
    /// A node's warden and processes. They go on while its agent is paused.
    Machine,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Part(pub Role, pub usize);

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(role, index) = self;
        f.pad(&match role {
            Role::Monitor => format!("monitor{index}"),
            Role::Distributor => format!("distributor{index}"),
            Role::Agent => format!("n{index}"),
            Role::Machine => format!("n{index}'s machine"),
        })
    }
}

pub(super) fn node_name(index: usize) -> NodeName {
    NodeName::from_host_name(&format!("n{index}"))
}

pub(super) fn node_index(name: &NodeName) -> usize {
    let index = name.as_str()[1..].parse();
    index.expect("every name comes from `node_name`")
}

#[derive(Debug, Clone)]
#[expect(
    clippy::large_enum_variant,
    reason = "an exit is among the commonest messages"
)]
pub(super) enum Message {
    Heartbeat(NodeName, Box<Heartbeat>),
    Load(NodeName, Box<Load>),
    Report(NodeName, Box<FromNode>),
    Orders(Box<ToNode>),
    Refusal(NameTaken),
    Probe(Moment),
    AskRoster(Part, RosterRequest),
    /// With the `stamp` of the request.
    Roster((plimsoll_wire::Epoch, u64), Roster),
    Call(Arc<Call>),
    /// A `call.get`, and the call again if that finds none.
    CheckCall(Arc<Call>),
    Keep(Box<JobSpec>, u32),
    Cancel(JobId, u64),
    Set(Setting),
    /// The jobs stream has a new message.
    Submitted,
    /// The stream of node events has.
    NodeChanged,
    Response(Box<Rpc>, Result<Response, Failed>),
    Reconnected,
    Terminate,

    Command(Command),
    Event(Event),
    WardenStarts,
    WardenDies,
    /// Work that is not ours takes this share of a machine's memory, for so long.
    Crowd(f64, Duration),
}

/// A user's call.
#[derive(Debug)]
pub(super) struct Call {
    pub number: u64,
    /// When it was first sent.
    pub asked: Duration,
    pub job: JobSpec,
}

/// A request to JetStream. It comes back with its answer.
#[derive(Debug, Clone)]
pub(super) struct Rpc {
    /// Of the time in office that made it; 0 outside one.
    pub epoch: u64,
    pub request: Request,
}

/// What a part does in a turn.
#[derive(Debug)]
pub(super) enum Deed {
    Send(Part, Message),
    /// To every part of a role that is subscribed.
    Broadcast(Role, Message),
    /// Between an agent and its machine, which loses nothing and keeps the order.
    Pipe(Part, Message),
    Rpc(Rpc),
    /// It has read a call, and tagged its program with its ticket.
    Took(Box<Call>),
    /// To the caller with this number.
    Answer {
        caller: u64,
        ticket: u64,
        reply: Result<Box<Job>, ApiError>,
    },
    /// Tells the user who sent this number that the cancellation is durable.
    Cancelled(u64),
    /// A machine has frozen an attempt whose lease has run out, or with `false`, has let it go on.
    Lapsed(plimsoll_wire::AttemptId, bool),
    /// Its own check of its state has failed.
    Inconsistent(String),
    /// It may lead until then.
    Lead {
        epoch: u64,
        until: Moment,
    },
    /// It will not act as leader again.
    Resign,
    Exit,
}

impl Deed {
    /// Whether it changes anything, where most deeds only read or keep in touch.
    pub(super) fn is_weighty(&self) -> bool {
        match self {
            Self::Rpc(rpc) => rpc.request.is_write(),
            Self::Send(_, Message::Orders(orders)) => orders.frame.messages().len() > 0,
            Self::Broadcast(_, Message::Report(_, report)) => report.frame.messages().len() > 0,
            _ => false,
        }
    }
}
