//! Pipelined writes to JetStream: sent in order, never awaited one by one.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use async_nats::{Message, StatusCode, SubscribeError, Subscriber};
use bytes::Bytes;
use plimsoll_bus::{Bus, Guard, Store, StoreError, clock};
use plimsoll_flow::Moment;

use plimsoll_wire::Seq;
use serde::Deserialize;

use super::{ready, requests::RETRY_AFTER};
use crate::logic::{Failed, Input, Ticket};

/// A write takes about a millisecond. One that takes this long has probably met an election.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) enum Pending {
    Write(Seq),
    Publish(Ticket),
}

impl Pending {
    fn answer(self, result: Result<u64, Failed>) -> Input {
        match self {
            Self::Write(seq) => Input::Written { seq, result },
            Self::Publish(ticket) => Input::Published {
                ticket,
                result: result.map(drop),
            },
        }
    }

    fn store(&self) -> Store {
        match self {
            Self::Write(_) => Store::Queue,
            Self::Publish(_) => Store::JobEvents,
        }
    }

    pub(super) fn failure(self) -> Input {
        self.answer(Err(Failed))
    }
}

pub(super) struct Pipe {
    bus: Bus,
    inbox: String,
    pub(super) replies: Subscriber,
    sent: u64,
    /// By number, and so by the time at which they are given up.
    in_flight: BTreeMap<u64, (Moment, Pending)>,
    /// Failures that are kept back a little, so that the retries do not spin.
    failed: VecDeque<(Moment, Pending)>,
}

impl Pipe {
    pub(super) async fn open(bus: &Bus) -> Result<Self, SubscribeError> {
        let inbox = bus.client().new_inbox();
        Ok(Self {
            bus: bus.clone(),
            replies: bus.client().subscribe(format!("{inbox}.*")).await?,
            inbox,
            sent: 0,
            in_flight: BTreeMap::new(),
            failed: VecDeque::new(),
        })
    }

    pub(super) fn write(
        &mut self,
        subject: String,
        payload: Bytes,
        guard: Option<Guard>,
        pending: Pending,
    ) {
        self.sent += 1;
        let (client, reply) = (self.bus.client(), format!("{}.{}", self.inbox, self.sent));
        // While disconnected the client would queue it, to land long after it was given up.
        let queued = self.bus.is_connected().then(|| match guard {
            Some(guard) => {
                let headers = guard.headers();
                ready(client.publish_with_reply_and_headers(subject, reply, headers, payload))
            }
            None => ready(client.publish_with_reply(subject, reply, payload)),
        });
        match queued.flatten() {
            Some(Ok(())) => drop(
                self.in_flight
                    .insert(self.sent, (clock::now() + PATIENCE, pending)),
            ),
            Some(Err(error)) => self.fail(pending, &StoreError::NoAnswer(error.to_string())),
            None => self.fail(pending, &StoreError::NoAnswer("NATS takes no more".into())),
        }
    }

    pub(super) fn on_reply(&mut self, reply: &Message) -> Option<Input> {
        #[derive(Deserialize)]
        struct Ack {
            #[serde(default)]
            seq: u64,
            error: Option<async_nats::jetstream::Error>,
        }
        let number = reply.subject.rsplit('.').next()?.parse().ok()?;
        let (_, pending) = self.in_flight.remove(&number)?;
        let error = match serde_json::from_slice(&reply.payload) {
            Ok(Ack {
                error: Some(error), ..
            }) => error.into(),
            // A repeat of a message that the replicas have yet to agree on.
            Ok(Ack { seq: 0, .. }) => StoreError::Conflict,
            Ok(Ack { seq, .. }) => return Some(pending.answer(Ok(seq))),
            Err(_) if reply.status == Some(StatusCode::NO_RESPONDERS) => {
                StoreError::nobody_listens()
            }
            Err(error) => StoreError::NoAnswer(error.to_string()),
        };
        self.fail(pending, &error);
        None
    }

    fn fail(&mut self, pending: Pending, error: &StoreError) {
        self.bus.write_failed(pending.store(), error);
        self.failed.push_back((clock::now() + RETRY_AFTER, pending));
    }

    pub(super) fn next_timeout(&self) -> Option<Moment> {
        let firsts = self
            .in_flight
            .values()
            .next()
            .into_iter()
            .chain(self.failed.front());
        firsts.map(|(at, _)| *at).min()
    }

    /// A write whose failure is due to be reported.
    pub(super) fn expire(&mut self, now: Moment) -> Option<Pending> {
        let unanswered = || {
            self.in_flight
                .first_entry()
                .filter(|e| e.get().0 <= now)
                .map(|e| e.remove())
                .inspect(|(_, pending)| {
                    let silence = StoreError::NoAnswer("timed out".into());
                    self.bus.write_failed(pending.store(), &silence);
                })
        };
        let due = self
            .failed
            .pop_front_if(|(at, _)| *at <= now)
            .or_else(unanswered);
        due.map(|(_, pending)| pending)
    }
}
