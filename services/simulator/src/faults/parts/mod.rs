//! The simulated processes. Each stands in for a real driver, around the production logic.

mod agent;
mod distributor;
mod machine;
mod monitor;
mod service;
mod tree;
mod worker;

use plimsoll_flow::Moment;
use plimsoll_protocol::Timestamp;

pub(super) use self::{
    agent::AgentDriver, distributor::DistributorDriver, machine::Machine, monitor::MonitorDriver,
    service::Service,
};
use super::{
    jetstream::Request,
    message::{Deed, Message, Part, Rpc},
};

pub(super) trait Process {
    fn receive(&mut self, turn: &mut Turn, message: Message);

    /// Follows one or more messages, or a timeout.
    fn act(&mut self, turn: &mut Turn);

    fn next_timeout(&self, now: Moment) -> Option<Moment>;

    /// A standby has no subscriptions.
    fn is_subscribed(&self) -> bool {
        true
    }

    /// What it still has, that it should not once every job is over.
    fn leftovers(&self) -> Option<String>;
}

/// What a process knows of the world while it runs, and what it does to it.
#[derive(Debug)]
pub(super) struct Turn {
    pub part: Part,
    pub now: Moment,
    pub wall: Timestamp,
    pub deeds: Vec<Deed>,
}

impl Turn {
    fn rpc(&mut self, epoch: u64, request: Request) {
        self.deeds.push(Deed::Rpc(Rpc { epoch, request }));
    }
}
