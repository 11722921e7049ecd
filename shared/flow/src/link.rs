//! One end of a link: selective repeat, which delivers each message once and in order.

use std::time::Duration;

use serde::Serialize;

use crate::{
    Frame, Moment,
    frame::Stamp,
    grant::Grants,
    receiver::Receiver,
    round_trip::{ACK_DELAY, RoundTrip},
    sender::Sender,
};

/// The bandwidth in the bandwidth-delay product, in messages a second: more than either end handles.
const LINE_RATE: f64 = 100_000.0;

/// Bounds on that product. The lower covers a peer that is off the CPU for a few milliseconds.
const MIN_IN_FLIGHT: usize = 256;
const MAX_IN_FLIGHT: usize = 8192;

/// Bytes in flight to one node.
const DISTRIBUTOR_ALLOWANCE: usize = 4 << 20;

/// Bytes in flight from one node without a grant. A thousand of these and the intake's pool stay
/// under the 64 MiB at which a NATS server cuts off a slow consumer.
const NODE_ALLOWANCE: usize = 32 << 10;

/// A peer that is heard from is not dead, so timeouts stay within this many doublings.
const MAX_BACKOFF_WHILE_HEARD: u32 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// Must be served by an [`Intake`](crate::Intake), or the node's large messages never come.
    Distributor,
    Node,
}

/// The run of our frames that need an answer, until the last of them has one.
#[derive(Debug, Clone, Copy)]
struct Unanswered {
    first: Stamp,
    last: Stamp,
    last_sent: Moment,
}

/// After any input, call [`receive`](Self::receive) and [`poll_frame`](Self::poll_frame) until they
/// give nothing, and poll again at [`next_timeout`](Self::next_timeout).
#[derive(Debug, Clone)]
pub struct Link<Out, In> {
    end: End,
    sender: Sender<Out>,
    receiver: Receiver<In>,
    grants: Grants,
    round_trip: RoundTrip,
    /// Our latest frame, and the peer's frame that arrived last.
    stamp: Stamp,
    echo: Stamp,
    /// The latest of our frames that the peer has echoed.
    echoed: Stamp,
    unanswered: Option<Unanswered>,
    /// Timeouts since the last answer.
    backoff: u32,
    /// When a frame must leave, with or without messages.
    frame_due: Option<Moment>,
    /// The next frame needs an answer, with or without messages.
    urgent: bool,
}

impl<Out: Clone, In: Serialize> Link<Out, In> {
    pub fn new(end: End) -> Self {
        Self {
            end,
            sender: Sender::new(match end {
                End::Distributor => DISTRIBUTOR_ALLOWANCE,
                End::Node => NODE_ALLOWANCE,
            }),
            receiver: Receiver::new(),
            grants: Grants::default(),
            round_trip: RoundTrip::new(),
            stamp: Stamp::default(),
            echo: Stamp::default(),
            echoed: Stamp::default(),
            unanswered: None,
            backoff: 0,
            frame_due: None,
            urgent: false,
        }
    }

    /// Queues a message of roughly `bytes` as JSON. A link never refuses or drops one: the caller
    /// bounds the queue, by a [`Window`](crate::Window) or by the attempts that it has.
    pub fn send(&mut self, message: Out, bytes: usize) {
        self.sender.push(message, bytes);
    }

    /// Takes a frame from the peer. One that acknowledges what was never sent is ignored.
    pub fn on_frame(&mut self, now: Moment, frame: Frame<In>) {
        if frame.echo > self.stamp || !self.sender.is_plausible(frame.ack, &frame.ranges) {
            return;
        }
        self.echo = frame.stamp;
        self.on_echo(now, frame.echo);
        self.sender.on_ack(frame.ack, &frame.ranges, frame.echo);
        if let Some(end) = frame.grant {
            self.sender.on_grant(end);
        }

        let needs_ack = frame.urgent || !frame.messages.is_empty();
        let mut at_once = frame.urgent;
        for (number, message) in frame.messages {
            at_once |= self.receiver.accept(number, message);
        }
        if let Some(ask) = frame.ask {
            self.grants.on_ask(ask, self.receiver.ack());
        }
        if at_once {
            self.frame_due = Some(now);
        } else if needs_ack {
            self.frame_due.get_or_insert(now + ACK_DELAY);
        }
    }

    fn on_echo(&mut self, now: Moment, echo: Stamp) {
        self.backoff = self.backoff.min(MAX_BACKOFF_WHILE_HEARD);
        if echo <= self.echoed {
            return;
        }
        self.echoed = echo;
        // The peer had no reason to answer other frames soon, so their echo's age means nothing.
        if let Some(unanswered) = self.unanswered
            && echo >= unanswered.first
        {
            self.round_trip.sample(echo.age(now));
            self.backoff = 0;
            if echo >= unanswered.last {
                self.unanswered = None;
            }
        }
    }

    /// The next message from the peer.
    pub fn receive(&mut self) -> Option<In> {
        self.receiver.pop()
    }

    /// The next frame to send, if there is a reason to send one.
    pub fn poll_frame(&mut self, now: Moment) -> Option<Frame<Out>> {
        self.poll_frame_of(now, usize::MAX)
    }

    /// As [`poll_frame`](Self::poll_frame), for a transport that carries `count` messages at most.
    pub fn poll_frame_of(&mut self, now: Moment, count: usize) -> Option<Frame<Out>> {
        if self.probe_due().is_some_and(|due| due <= now) {
            self.sender.on_timeout();
            self.backoff = self.backoff.saturating_add(1);
            self.urgent = true;
        }
        let stamp = self.stamp.next(now);
        let messages = self
            .sender
            .fill(stamp, count, self.bandwidth_delay_product());
        self.urgent |= self.end == End::Node && self.sender.renew_ask();
        let needs_answer = self.urgent || !messages.is_empty();
        if !needs_answer && self.frame_due.is_none_or(|due| now < due) {
            return None;
        }

        if needs_answer {
            let first = self.unanswered.map_or(stamp, |unanswered| unanswered.first);
            self.unanswered = Some(Unanswered {
                first,
                last: stamp,
                last_sent: now,
            });
        }
        self.stamp = stamp;
        self.frame_due = None;
        let is_limited = !messages.is_empty() && self.sender.queued() > 0;
        Some(Frame {
            stamp,
            echo: self.echo,
            ack: self.receiver.ack(),
            ranges: self.receiver.ranges().to_vec(),
            urgent: std::mem::take(&mut self.urgent) || is_limited,
            ask: self.sender.ask(),
            grant: self.grants.open(self.receiver.ack()),
            messages,
        })
    }

    /// Makes the next [`poll_frame`](Self::poll_frame) give a frame, even an empty one.
    pub fn poke(&mut self) {
        self.frame_due = Some(Moment::ZERO);
    }

    /// When to poll again if nothing happens before. An idle link has no timer.
    pub fn next_timeout(&self) -> Option<Moment> {
        self.frame_due.into_iter().chain(self.probe_due()).min()
    }

    pub fn round_trip(&self) -> Duration {
        self.round_trip.get()
    }

    /// Messages that are queued or in flight.
    pub fn unacknowledged(&self) -> usize {
        self.sender.queued() + self.sender.in_flight()
    }

    /// Messages sent again, over the link's life.
    pub fn retransmissions(&self) -> u64 {
        self.sender.retransmissions()
    }

    fn probe_due(&self) -> Option<Moment> {
        let sent = self.unanswered?.last_sent;
        Some(
            sent + self
                .round_trip
                .timeout(self.sender.little_in_flight(), self.backoff),
        )
    }

    fn bandwidth_delay_product(&self) -> usize {
        let messages = LINE_RATE * self.round_trip().as_secs_f64();
        (messages as usize).clamp(MIN_IN_FLIGHT, MAX_IN_FLIGHT)
    }

    /// The bytes for which the peer awaits a grant.
    pub(crate) fn wanted(&self) -> Option<usize> {
        self.grants.wanted(self.receiver.ack())
    }

    pub(crate) fn grant(&mut self) {
        self.grants.grant();
        self.urgent = true;
        self.poke();
    }

    /// Whether granted messages have yet to arrive.
    pub(crate) fn grant_is_open(&self) -> bool {
        self.grants.open(self.receiver.ack()).is_some()
    }
}
