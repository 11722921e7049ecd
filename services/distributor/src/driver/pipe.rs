//! Pipelined writes to JetStream: sent in order, never awaited one by one.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use async_nats::{Message, SubscribeError, Subscriber};
use bytes::Bytes;
use plimsoll_bus::{Bus, Guard, clock};
use plimsoll_flow::Moment;

use plimsoll_wire::Seq;
use serde::Deserialize;
use tracing::{debug, warn};

use super::{ready, requests::RETRY_AFTER};
use crate::logic::{Failed, Input, Ticket};

/// A write takes about a millisecond. One that takes this long has probably met an election.
const PATIENCE: Duration = Duration::from_secs(2);
/// A refusal that does not pass, such as a full disk, is logged this often.
const WARN_EVERY: Duration = Duration::from_secs(10);
/// JetStream's codes for a compare-and-set that failed.
const MISMATCH: [u64; 2] = [10071, 10164];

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
    quiet_until: Moment,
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
            quiet_until: Moment::ZERO,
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
            Some(Err(error)) => self.refuse(pending, &error.to_string()),
            None => self.fail(pending),
        }
    }

    pub(super) fn on_reply(&mut self, reply: &Message) -> Option<Input> {
        #[derive(Deserialize)]
        struct Ack {
            #[serde(default)]
            seq: u64,
            error: Option<Refusal>,
        }
        #[derive(Deserialize)]
        struct Refusal {
            #[serde(default)]
            err_code: u64,
            description: String,
        }
        let number = reply.subject.rsplit('.').next()?.parse().ok()?;
        let (_, pending) = self.in_flight.remove(&number)?;
        match serde_json::from_slice(&reply.payload) {
            Ok(Ack {
                seq: seq @ 1..,
                error: None,
            }) => return Some(pending.answer(Ok(seq))),
            Ok(Ack {
                error: Some(error), ..
            }) if !MISMATCH.contains(&error.err_code) => {
                self.refuse(pending, &error.description);
            }
            _ => {
                debug!("a write failed: {:?} {:?}", reply.status, reply.payload);
                self.fail(pending);
            }
        }
        None
    }

    fn refuse(&mut self, pending: Pending, why: &str) {
        let now = clock::now();
        if now >= self.quiet_until {
            self.quiet_until = now + WARN_EVERY;
            warn!("a write was refused, and will be tried again: {why}");
        }
        self.fail(pending);
    }

    fn fail(&mut self, pending: Pending) {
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
        };
        let due = self
            .failed
            .pop_front_if(|(at, _)| *at <= now)
            .or_else(unanswered);
        due.map(|(_, pending)| pending)
    }
}
