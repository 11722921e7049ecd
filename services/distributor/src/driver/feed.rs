//! A stream's messages in order, through a pull consumer of this leader's own.
//!
//! A consumer can go quiet after a restart or an election, and a delivery can be lost on the way.
//! At any such doubt the feed makes a new one, which starts at the first message that is still owed.

use std::time::Duration;

use async_nats::{Message, StatusCode};
use futures_util::StreamExt;
use plimsoll_bus::{Bus, Store, StoreError};
use plimsoll_protocol::Timestamp;
use plimsoll_wire::Epoch;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::mpsc, task::JoinSet};
use tracing::debug;

use super::{Restart, encode};

const BATCH: usize = 512;
/// The server idles between pulls, so a replay asks for more at a time.
const REPLAY_BATCH: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;
/// The server answers each pull within this time, if only to say that it has nothing.
const PULL_LASTS: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_millis(2500);
const RETRY: Duration = Duration::from_millis(100);
/// After this the server forgets a reader that was left behind.
const ABANDONED: Duration = Duration::from_secs(60);
/// An acknowledgement was lost if none comes in this time.
const ACK_WAIT: Duration = Duration::from_secs(15);
/// A message is unacknowledged while it is in intake, and while it follows a chain into the bucket.
const MAX_UNACKNOWLEDGED: usize = 65_536;
const CONSUMER_PREFIX: &str = "distributor-";

pub(super) struct Delivery {
    pub seq: u64,
    pub time: Timestamp,
    /// Whether it may have been delivered before, to anyone.
    pub again: bool,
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
        Self::start(bus, Store::Jobs, Mode::WorkQueue(epoch))
    }

    pub(super) fn node_events(bus: &Bus) -> Self {
        Self::start(bus, Store::NodeEvents, Mode::Latest)
    }

    pub(super) fn bucket(bus: &Bus, store: Store) -> Self {
        Self::start(bus, store, Mode::All)
    }

    fn start(bus: &Bus, store: Store, mode: Mode) -> Self {
        let (sender, deliveries) = mpsc::channel(BATCH);
        let stream = store.stream(bus.namespace());
        let reader = Reader {
            bus: bus.clone(),
            store,
            stream: stream.clone(),
            mode,
            sender,
            read: 0,
            caught_up: 0,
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
    sender: mpsc::Sender<Delivery>,
    /// The last sequence that was passed on.
    read: u64,
    /// The stream's last sequence when the consumer was made.
    caught_up: u64,
}

impl Reader {
    async fn run(mut self) {
        loop {
            match self.create().await {
                Ok(consumer) => drop(self.pull(&consumer).await),
                Err(StoreError::Missing) => return,
                Err(error) => debug!("cannot read {}: {error}", self.stream),
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn create(&mut self) -> Result<String, StoreError> {
        #[derive(Deserialize)]
        struct Created {
            name: String,
        }
        let stream = &self.stream;
        let mut config = json!({
            "ack_policy": "none",
            "mem_storage": true,
            "num_replicas": 1,
            "inactive_threshold": ABANDONED.as_nanos() as u64,
        });
        match self.mode {
            Mode::WorkQueue(epoch) => config = self.replace_work_queue_consumer(epoch).await?,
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
        let last = self.bus.extent(self.store).await?.last_seq;
        if last < self.read {
            return Err(StoreError::Missing);
        }
        self.caught_up = last;
        let api = match config["durable_name"].as_str() {
            Some(name) => format!("CONSUMER.CREATE.{stream}.{name}"),
            None => format!("CONSUMER.CREATE.{stream}"),
        };
        let Created { name } = self
            .bus
            .api(&api, json!({ "stream_name": stream, "config": config }))
            .await?;
        Ok(name)
    }

    /// A work queue allows one consumer. Deleting a predecessor's frees what that one had taken.
    async fn replace_work_queue_consumer(&self, epoch: Epoch) -> Result<Value, StoreError> {
        #[derive(Deserialize)]
        struct Names {
            consumers: Option<Vec<String>>,
        }
        let stream = &self.stream;
        let names: Names = self
            .bus
            .api(&format!("CONSUMER.NAMES.{stream}"), json!({}))
            .await?;
        for name in names.consumers.unwrap_or_default() {
            let owner = name
                .strip_prefix(CONSUMER_PREFIX)
                .and_then(|rest| rest.split('-').next()?.parse().ok());
            if owner.is_some_and(|owner| Epoch(owner) <= epoch) {
                self.bus
                    .api::<Value>(&format!("CONSUMER.DELETE.{stream}.{name}"), Value::Null)
                    .await?;
            }
        }
        Ok(json!({
            // A new name each time, so that an old acknowledgement cannot meet a new delivery.
            "durable_name": format!("{CONSUMER_PREFIX}{}-{}", epoch.0, plimsoll_bus::clock::wall().unix_millis()),
            "ack_policy": "explicit",
            "ack_wait": ACK_WAIT.as_nanos() as u64,
            "max_ack_pending": MAX_UNACKNOWLEDGED,
            "mem_storage": true,
        }))
    }

    /// Passes messages on for as long as the consumer can be trusted.
    async fn pull(&mut self, consumer: &str) -> Option<std::convert::Infallible> {
        let client = self.bus.client().clone();
        let inbox = client.new_inbox();
        let mut answers = client.subscribe(format!("{inbox}.*")).await.ok()?;
        let next = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{consumer}", self.stream);
        let batch = match self.mode {
            Mode::All => REPLAY_BATCH,
            Mode::WorkQueue(_) | Mode::Latest => BATCH,
        };
        let request = encode(
            &json!({ "batch": batch, "max_bytes": BATCH_BYTES, "expires": PULL_LASTS.as_nanos() as u64 }),
        );
        let (connects, mut delivered) = (self.bus.connects(), 0);
        for pull in 0_u64.. {
            (self.bus.is_connected() && self.bus.connects() == connects).then_some(())?;
            let reply = format!("{inbox}.{pull}");
            client
                .publish_with_reply(next.clone(), reply.clone(), request.clone())
                .await
                .ok()?;
            let full = delivered + batch as u64;
            while delivered < full {
                let message = tokio::time::timeout(SILENCE, answers.next()).await.ok()??;
                let Some(stamp) = message.reply.as_deref().and_then(Stamp::parse) else {
                    match (message.status, message.description.as_deref()) {
                        _ if *message.subject != *reply => continue,
                        (Some(StatusCode::TIMEOUT), _) => break,
                        (_, Some(why))
                            if why.contains("MaxBytes") || why.contains("Leadership") =>
                        {
                            break;
                        }
                        _ => return None,
                    }
                };
                delivered += 1;
                (stamp.delivery == delivered).then_some(())?;
                self.read = self.read.max(stamp.seq);
                let again = stamp.tries > 1 || stamp.seq <= self.caught_up;
                self.sender
                    .send(Delivery {
                        seq: stamp.seq,
                        time: stamp.time,
                        again,
                        message,
                    })
                    .await
                    .ok()?;
            }
        }
        None
    }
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
