//! A monitor's or distributor's process: it stands by, takes the lease, and serves until deposed.

use plimsoll_bus::lease::logic::{Lease, Operation, Reply, Standing};
use plimsoll_flow::Moment;

use super::{Process, Turn};
use crate::faults::{
    jetstream::{Request, Response},
    message::{Deed, Message, Part},
};

/// One time in office.
pub(in crate::faults) trait Term {
    type Settings;

    fn begin(settings: &Self::Settings, epoch: u64, turn: &mut Turn) -> Self;

    fn receive(&mut self, turn: &mut Turn, message: Message, leading: bool);

    /// Called only while the lease is valid.
    fn act(&mut self, turn: &mut Turn);

    fn next_timeout(&self) -> Option<Moment>;

    fn leftovers(&self) -> Option<String>;
}

pub(in crate::faults) struct Service<T: Term> {
    settings: T::Settings,
    token: u64,
    lease: Lease,
    term: Option<(u64, T)>,
    /// It is handing the lease on, and then exits.
    leaving: bool,
}

impl<T: Term> Service<T> {
    /// `life` tells this process from earlier ones of the same part.
    pub(in crate::faults) fn new(part: Part, life: u32, settings: T::Settings) -> Self {
        let token = u64::from(life) << 32;
        Self {
            settings,
            token,
            lease: Lease::new(part.to_string(), token),
            term: None,
            leaving: false,
        }
    }

    fn release(&self, turn: &mut Turn, reply: Reply) {
        if let Reply::Read(Some((after, stored))) = reply
            && let Some(claim) = self.lease.release(&stored)
        {
            turn.rpc(
                0,
                Request::Lease(turn.part.0, Operation::Write { claim, after }),
            );
        }
        turn.deeds.push(Deed::Exit);
    }

    fn on_lease(&mut self, turn: &mut Turn, reply: Reply) {
        if self.leaving {
            return self.release(turn, reply);
        }
        self.lease.handle(turn.now, reply);
        match self.lease.standing() {
            Standing::Leader { epoch, valid_until } if self.lease.is_valid(turn.now) => {
                turn.deeds.push(Deed::Lead {
                    epoch,
                    until: valid_until,
                });
                self.term
                    .get_or_insert_with(|| (epoch, T::begin(&self.settings, epoch, turn)));
            }
            Standing::Deposed => {
                self.token += 1;
                self.lease = Lease::new(turn.part.to_string(), self.token);
                self.term = None;
            }
            _ => {}
        }
    }
}

impl<T: Term> Process for Service<T> {
    fn receive(&mut self, turn: &mut Turn, message: Message) {
        match (message, &mut self.term) {
            (Message::Response(rpc, answer), _) if matches!(rpc.request, Request::Lease(..)) => {
                let reply = match answer {
                    Ok(Response::Claim(claim)) => Reply::Read(claim.map(|claim| *claim)),
                    Ok(Response::Stored(revision)) => Reply::Written(revision),
                    _ => Reply::Failed,
                };
                self.on_lease(turn, reply);
            }
            (Message::Terminate, _) => {
                (self.term, self.leaving) = (None, true);
                turn.deeds.push(Deed::Resign);
                turn.rpc(0, Request::Lease(turn.part.0, Operation::Read));
            }
            (Message::Response(rpc, _), Some((epoch, _))) if rpc.epoch != *epoch => {}
            (message, Some((_, term))) => {
                term.receive(turn, message, self.lease.is_valid(turn.now))
            }
            (_, None) => {}
        }
    }

    fn act(&mut self, turn: &mut Turn) {
        if !self.leaving
            && let Some(operation) = self.lease.poll(turn.now, turn.wall)
        {
            turn.rpc(0, Request::Lease(turn.part.0, operation));
        }
        if let Some((_, term)) = self.term.as_mut().filter(|_| self.lease.is_valid(turn.now)) {
            term.act(turn);
        }
    }

    fn next_timeout(&self, now: Moment) -> Option<Moment> {
        let term = self.term.as_ref().filter(|_| self.lease.is_valid(now));
        let term = term.and_then(|(_, term)| term.next_timeout());
        term.into_iter()
            .chain(self.lease.next_timeout())
            .min()
            .filter(|_| !self.leaving)
    }

    fn is_subscribed(&self) -> bool {
        self.term.is_some()
    }

    fn leftovers(&self) -> Option<String> {
        self.term.as_ref()?.1.leftovers()
    }
}
