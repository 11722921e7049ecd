//! What becomes of a part's deeds on their way through NATS.

use std::time::Duration;

use plimsoll_agent::logic::{Command, Event};
use plimsoll_distributor::logic::Failed;

use super::{Happening, World};
use crate::faults::{
    check::Violation,
    jetstream::{Request, Response},
    line::Direction,
    message::{Deed, Message, Part, Role, Rpc},
};

/// As in the drivers.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(100);
const PIPE: Duration = Duration::from_micros(20);
/// A message that takes longer than this was delayed.
const PROMPT: Duration = Duration::from_millis(1);

impl World<'_> {
    pub(super) fn perform(&mut self, part: Part, deeds: Vec<Deed>) -> Result<(), Violation> {
        for deed in deeds {
            self.trace.deed(self.now, part, &deed);
            self.checker.did(self.now, part, &deed)?;
            match deed {
                Deed::Send(to, message) => {
                    if let Some(at) = self.cross(part, self.now, Direction::Out) {
                        self.deliver(to, at, message);
                    }
                }
                Deed::Broadcast(role, message) => {
                    if let Some(at) = self.cross(part, self.now, Direction::Out) {
                        self.broadcast(role, at, message);
                    }
                }
                Deed::Pipe(to, message) => {
                    self.tally.setups +=
                        u64::from(matches!(message, Message::Command(Command::Prepare(..))));
                    self.tally.workers +=
                        u64::from(matches!(message, Message::Event(Event::Ready(_))));
                    self.pipe(to, message);
                }
                Deed::Rpc(rpc) => self.rpc(part, Box::new(rpc)),
                Deed::Lead { epoch, until } => {
                    let until = self.host(part).clock.reaches(until);
                    let before = self.checker.leader(part.0);
                    self.checker.leads(self.now, part, epoch, until)?;
                    self.tally.takeovers +=
                        u64::from(before.is_some() && before != self.checker.leader(part.0));
                }
                Deed::Answer { caller, .. } => self.answer_caller(part, caller),
                Deed::Took(_)
                | Deed::Cancelled(_)
                | Deed::Lapsed(..)
                | Deed::Inconsistent(_)
                | Deed::Resign => {}
                Deed::Exit => self.exit(part),
            }
        }
        Ok(())
    }

    pub(super) fn cross(&mut self, part: Part, at: Duration, way: Direction) -> Option<Duration> {
        let line = &self.hosts[part.0 as usize][part.1].line;
        let arrival = line.cross(at, way, &mut self.rng);
        self.tally.dropped += u64::from(arrival.is_none());
        self.tally.delayed += u64::from(arrival.is_some_and(|arrival| arrival > at + PROMPT));
        arrival
    }

    /// Passes on a message that NATS has at the given time.
    fn deliver(&mut self, to: Part, at: Duration, message: Message) {
        if self.hosts[to.0 as usize][to.1]
            .line
            .repeats(at, &mut self.rng)
        {
            self.tally.repeated += 1;
            self.deliver(to, at, message.clone());
        }
        if let Some(at) = self.cross(to, at, Direction::In) {
            self.agenda.push(at, Happening::Arrival(to, None, message));
        }
    }

    pub(super) fn broadcast(&mut self, role: Role, at: Duration, message: Message) {
        let mut last = None;
        for index in 0..self.hosts[role as usize].len() {
            let process = self.hosts[role as usize][index].process.as_ref();
            // Whoever has subscribed by then gets a late one.
            let listens = at > self.now + PROMPT || process.is_some_and(|p| p.is_subscribed());
            if listens && let Some(earlier) = last.replace(Part(role, index)) {
                self.deliver(earlier, at, message.clone());
            }
        }
        if let Some(to) = last {
            self.deliver(to, at, message);
        }
    }

    pub(super) fn pipe(&mut self, to: Part, message: Message) {
        let life = Some(self.host(to).life);
        self.agenda
            .push(self.now + PIPE, Happening::Arrival(to, life, message));
    }

    fn rpc(&mut self, part: Part, rpc: Box<Rpc>) {
        let (life, until) = (self.host(part).life, self.now + REQUEST_TIMEOUT);
        let mut arrival = self.cross(part, self.now, Direction::Out);
        if rpc.request.is_write() {
            let stall = self.hosts[part.0 as usize][part.1]
                .line
                .stall(self.now, &mut self.rng);
            arrival = arrival.map(|at| at + stall);
        }
        if arrival.is_none_or(|at| at > until) {
            // A client that knows that it is disconnected says so at once.
            let now = self.now;
            let knows = arrival.is_none() && self.host(part).line.is_cut(now) && self.rng.bool();
            let at = if knows { now + RETRY_AFTER } else { until };
            self.answer(part, life, rpc.clone(), at, Err(Failed));
        }
        if let Some(at) = arrival {
            if at > self.now + PROMPT {
                self.troubled_until = self.troubled_until.max(at);
            }
            self.agenda
                .push(at, Happening::Request(part, life, rpc, until));
        }
    }

    pub(super) fn serve(
        &mut self,
        part: Part,
        life: u32,
        rpc: Box<Rpc>,
        until: Duration,
    ) -> Result<(), Violation> {
        let (now, request) = (self.now, &rpc.request);
        let outage = self
            .outages
            .get(&request.store())
            .filter(|(_, end)| now < *end)
            .copied();
        let mut response = None;
        if outage.is_none_or(|(applies, _)| applies) {
            let served = self.jetstream.serve(request);
            self.trace.served(now, part, request, &served);
            self.checker.served(now, &rpc, &served)?;
            let stored = matches!(served, Response::Stored(_));
            self.tally.late_writes += u64::from(stored && now > until);
            if stored && matches!(request, Request::StoreNodeEvent(_)) {
                self.broadcast(Role::Distributor, now, Message::NodeChanged);
            }
            response = outage.is_none().then_some(served);
        }
        if now > until {
            return Ok(());
        }
        let back = self
            .cross(part, now, Direction::In)
            .filter(|at| *at <= until);
        match response.zip(back) {
            Some((response, at)) => {
                // A driver lets a moment pass before it tells the logic of a refusal.
                let refused = matches!(
                    (&response, request),
                    (
                        Response::Conflict,
                        Request::Write { .. } | Request::Publish(..)
                    )
                );
                let at = if refused { at + RETRY_AFTER } else { at };
                self.answer(part, life, rpc, at, Ok(response));
            }
            None => self.answer(part, life, rpc, until, Err(Failed)),
        }
        Ok(())
    }

    fn answer(
        &mut self,
        to: Part,
        life: u32,
        rpc: Box<Rpc>,
        at: Duration,
        answer: Result<Response, Failed>,
    ) {
        if !matches!(rpc.request, Request::Ack { .. } | Request::SaveKind(..)) {
            let message = Message::Response(rpc, answer);
            self.agenda
                .push(at, Happening::Arrival(to, Some(life), message));
        }
    }
}
