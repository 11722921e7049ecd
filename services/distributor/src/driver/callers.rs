//! Where to send the answer of each call that is under way.

use std::collections::HashMap;

use async_nats::{Message, Subject};
use plimsoll_bus::Bus;
use plimsoll_protocol::api::{ApiError, Job};

use super::{api, encode};
use crate::logic::{Input, Ticket};

pub(super) struct Callers {
    bus: Bus,
    inboxes: HashMap<Ticket, Subject>,
    tickets: u64,
}

impl Callers {
    pub(super) fn new(bus: &Bus) -> Self {
        Self {
            bus: bus.clone(),
            inboxes: HashMap::new(),
            tickets: 0,
        }
    }

    pub(super) fn add(&mut self, call: Message) -> Input {
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        self.inboxes.extend(call.reply.map(|inbox| (ticket, inbox)));
        let sender = super::sender(&call.subject, call.headers.as_ref());
        let payload = call.payload;
        match call.subject.ends_with(".call.probe") {
            true => Input::Probe {
                ticket,
                sender,
                payload,
            },
            false => Input::Call {
                ticket,
                sender,
                payload,
            },
        }
    }

    pub(super) fn answer(&mut self, ticket: Ticket, reply: Result<Box<Job>, ApiError>) {
        if let Some(inbox) = self.inboxes.remove(&ticket) {
            let reply = reply.map_or_else(|error| api::failure(&error), |job| encode(&job));
            self.bus.reply_to(inbox, reply);
        }
    }
}

/// When this time in office ends, its callers are told to ask again.
impl Drop for Callers {
    fn drop(&mut self) {
        let reply = api::failure(&api::changing());
        for (_, inbox) in self.inboxes.drain() {
            self.bus.reply_to(inbox, reply.clone());
        }
    }
}
