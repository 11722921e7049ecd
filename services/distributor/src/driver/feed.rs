//! A stream's messages in order, through a pull consumer of this leader's own.
//!
//! A consumer can go quiet after a restart or an election, and a delivery can be lost on the way.
//! At any such doubt the feed makes a new one, which starts at the first message that is still owed.

use std::{convert::Infallible, time::Duration};

use async_nats::{Message, StatusCode};
use futures_util::StreamExt;
use plimsoll_bus::{Bus, Store, StoreError};
use plimsoll_protocol::Timestamp;
use plimsoll_wire::Epoch;
use serde_json::json;
use tokio::{sync::mpsc, task::JoinSet};
use tracing::warn;

use super::{
    Restart,
    consumer::{self, Consumer},
    encode,
};

const BATCH: usize = 512;
/// The server idles between pulls, so a replay asks for more at a time.
const REPLAY_BATCH: usize = 8192;
/// The most that a pull brings, and the least that this is lowered to. A server cuts off a client
/// for which more than its `max_pending` is waiting.
const BATCH_BYTES: (usize, usize) = (8 << 20, 64 << 10);
/// The server answers each pull within this time, if only to say that it has nothing.
const PULL_LASTS: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_millis(2500);
const RETRY: Duration = Duration::from_millis(100);

pub(super) struct Delivery {
    pub seq: u64,
    pub time: Timestamp,
    /// Whether it may have been delivered before, to anyone.
    pub again: bool,
    /// Whether it is its consumer's first.
    pub is_first: bool,
    /// How many of its consumer's messages may be unacknowledged, if there is a limit.
    pub limit: Option<u64>,
    pub message: Message,
}

pub(super) struct Feed {
    deliveries: mpsc::Receiver<Delivery>,
    name: String,
    /// Dropping it ends the reading.
    _task: JoinSet<()>,
}

#[derive(Clone, Copy)]
enum Mode {
    /// Each message stays until it is acknowledged.
    WorkQueue(Epoch),
    /// The latest message of each subject, then all that follow.
    Latest,
    All,
}

impl Feed {
    pub(super) fn jobs(bus: &Bus, epoch: Epoch) -> Self {
        Self::start(bus, Store::Jobs, Mode::WorkQueue(epoch), None)
    }

    pub(super) fn node_events(bus: &Bus) -> Self {
        Self::start(bus, Store::NodeEvents, Mode::Latest, None)
    }

    pub(super) fn bucket(bus: &Bus, store: Store) -> Self {
        Self::start(bus, store, Mode::All, None)
    }

    /// As [`Self::bucket`], but only the messages that match a subject.
    pub(super) fn matching(bus: &Bus, store: Store, subject: String) -> Self {
        Self::start(bus, store, Mode::All, Some(subject))
    }

    fn start(bus: &Bus, store: Store, mode: Mode, filter: Option<String>) -> Self {
        let (sender, deliveries) = mpsc::channel(BATCH);
        let stream = store.stream(bus.namespace());
        let reader = Reader {
            bus: bus.clone(),
            store,
            stream: stream.clone(),
            mode,
            filter,
            sender,
            read: 0,
            caught_up: 0,
            batch_bytes: BATCH_BYTES.0,
        };
        let mut task = JoinSet::new();
        task.spawn(reader.run());
        Self {
            deliveries,
            name: stream,
            _task: task,
        }
    }

    pub(super) async fn next(&mut self) -> Result<Delivery, Restart> {
        self.deliveries
            .recv()
            .await
            .ok_or_else(|| Restart::StoreGone(self.name.clone()))
    }

    pub(super) fn try_next(&mut self) -> Option<Result<Delivery, Restart>> {
        match self.deliveries.try_recv() {
            Err(mpsc::error::TryRecvError::Empty) => None,
            other => Some(other.map_err(|_| Restart::StoreGone(self.name.clone()))),
        }
    }
}

struct Reader {
    bus: Bus,
    store: Store,
    stream: String,
    mode: Mode,
    filter: Option<String>,
    sender: mpsc::Sender<Delivery>,
    /// The last sequence that was passed on.
    read: u64,
    /// The stream's last sequence when the consumer was made.
    caught_up: u64,
    batch_bytes: usize,
}

impl Reader {
    async fn run(mut self) {
        loop {
            let connects = self.bus.connects();
            let error = match self.create().await {
                Ok(consumer) => self.pull(&consumer).await.unwrap_err(),
                Err(StoreError::Missing) => return,
                Err(error) => error,
            };
            let what = format!("cannot consume {}", self.stream);
            self.bus.report(what, &error);
            tokio::time::sleep(RETRY).await;
            if self.bus.connects() != connects {
                self.batch_bytes = (self.batch_bytes / 2).max(BATCH_BYTES.1);
            }
        }
    }

    async fn create(&mut self) -> Result<Consumer, StoreError> {
        let mut config = consumer::reader();
        match self.mode {
            Mode::WorkQueue(epoch) => config = consumer::worker(&self.bus, epoch).await?,
            _ if self.read > 0 => {
                config["deliver_policy"] = "by_start_sequence".into();
                config["opt_start_seq"] = (self.read + 1).into();
            }
            Mode::Latest => {
                config["deliver_policy"] = "last_per_subject".into();
                config["filter_subject"] = self.bus.namespace().node_events().into();
            }
            Mode::All => {}
        }
        if let Some(subject) = &self.filter {
            config["filter_subject"] = subject.as_str().into();
        }
        let last = self.bus.extent(self.store).await?.last_seq;
        if last < self.read {
            return Err(StoreError::Missing);
        }
        self.caught_up = last;
        consumer::create(&self.bus, self.store, config).await
    }

    /// Passes messages on for as long as the consumer can be trusted, and then says why not.
    async fn pull(&mut self, consumer: &Consumer) -> Result<Infallible, StoreError> {
        let client = self.bus.client().clone();
        let inbox = client.new_inbox();
        let mut answers = client
            .subscribe(format!("{inbox}.*"))
            .await
            .map_err(doubt)?;
        let next = format!("CONSUMER.MSG.NEXT.{}.{}", self.stream, consumer.name);
        let next = self.bus.api_subject(&next);
        let wanted = match self.mode {
            Mode::All => REPLAY_BATCH,
            Mode::WorkQueue(_) | Mode::Latest => BATCH,
        };
        let most = consumer.config.max_batch.unwrap_or(wanted).clamp(1, wanted);
        let (connects, mut delivered, mut pulls) = (self.bus.connects(), 0, 0_u64);
        // A message that is larger than a whole pull stays first in line, so it is fetched alone.
        let mut is_oversized = false;
        loop {
            if !self.bus.is_connected() || self.bus.connects() != connects {
                return Err(doubt("the connection was lost"));
            }
            let (batch, bytes) = match std::mem::take(&mut is_oversized) {
                true => (1, 0),
                false => (most, self.batch_bytes),
            };
            let expires = PULL_LASTS.as_nanos() as u64;
            let request =
                encode(&json!({ "batch": batch, "max_bytes": bytes, "expires": expires }));
            pulls += 1;
            let reply = format!("{inbox}.{pulls}");
            let sent = client.publish_with_reply(next.clone(), reply.clone(), request);
            sent.await.map_err(doubt)?;
            let before = delivered;
            while delivered < before + batch as u64 {
                let message = tokio::time::timeout(SILENCE, answers.next()).await;
                let message = message.ok().flatten().ok_or_else(|| doubt("timed out"))?;
                let Some(stamp) = message.reply.as_deref().and_then(Stamp::parse) else {
                    match (
                        message.status,
                        message.description.as_deref().unwrap_or_default(),
                    ) {
                        _ if *message.subject != *reply => continue,
                        (Some(StatusCode::TIMEOUT), _) => {}
                        (_, why) if why.contains("Leadership") || why.contains("Completed") => {}
                        (_, why) if why.contains("MaxBytes") => is_oversized = delivered == before,
                        (_, why) if why.contains("Deleted") => {
                            warn!("the consumer of {} was deleted", self.stream);
                            return Err(doubt(why));
                        }
                        (_, "") => return Err(StoreError::nobody_listens()),
                        (_, why) => return Err(doubt(why)),
                    }
                    break;
                };
                delivered += 1;
                if stamp.delivery != delivered {
                    return Err(doubt("a delivery was lost"));
                }
                self.read = self.read.max(stamp.seq);
                let again = stamp.tries > 1 || stamp.seq <= self.caught_up;
                self.sender
                    .send(Delivery {
                        seq: stamp.seq,
                        time: stamp.time,
                        again,
                        is_first: delivered == 1,
                        limit: (consumer.config.max_ack_pending).and_then(|n| n.try_into().ok()),
                        message,
                    })
                    .await
                    .map_err(doubt)?;
            }
        }
    }
}

fn doubt(cause: impl ToString) -> StoreError {
    StoreError::NoAnswer(cause.to_string())
}

/// What a delivery's reply subject says about it.
struct Stamp {
    tries: u64,
    seq: u64,
    /// Counts the consumer's deliveries.
    delivery: u64,
    time: Timestamp,
}

impl Stamp {
    fn parse(reply: &str) -> Option<Self> {
        let tokens = reply.strip_prefix("$JS.ACK.")?.split('.');
        // The longer form has a domain and an account before the stream and the consumer.
        let names = if tokens.clone().count() > 7 { 4 } else { 2 };
        let mut numbers = tokens.skip(names).map(|token| token.parse::<u64>().ok());
        let mut next = || numbers.next().flatten();
        let (tries, seq, delivery, nanos) = (next()?, next()?, next()?, next()?);
        Some(Self {
            tries,
            seq,
            delivery,
            time: Timestamp::from_unix_millis(nanos / 1_000_000),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn both_forms_of_a_stamp_are_read(
            (tries, seq, delivery) in any::<(u64, u64, u64)>(),
            (before, after) in prop_oneof![Just(("", "")), Just(("_.ACCOUNT.", "")), Just(("hub.7.", ".x"))],
            junk in "[0-9.a-z]{0,40}",
        ) {
            let reply = format!("$JS.ACK.{before}S.7.{tries}.{seq}.{delivery}.5000000.0{after}");
            let stamp = super::Stamp::parse(&reply).unwrap();
            let read = (stamp.tries, stamp.seq, stamp.delivery, stamp.time.unix_millis());
            prop_assert_eq!(read, (tries, seq, delivery, 5));
            super::Stamp::parse(&format!("$JS.ACK.{junk}"));
        }
    }
}
