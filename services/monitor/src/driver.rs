//! Runs the logic against NATS for one term as leader.

use std::time::Duration;

use async_nats::{Message, SubscribeError};
use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, Fuse, FusedFuture},
    stream::FuturesUnordered,
};
use plimsoll_bus::{Bus, Ended, Leadership, Messages, StoreError, clock};
use plimsoll_flow::Moment;
use plimsoll_protocol::{
    NodeChange, NodeEvent, NodeName,
    api::{ApiError, ErrorCode, NodesRequest},
};
use plimsoll_wire::{
    Epoch, Heartbeat,
    subjects::{self, Channel},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use tracing::{debug, info, warn};

use crate::{
    journal::{self, Page},
    logic::{Action, Input, Monitor},
    rate_limit::RateLimiter,
};

/// Labels are all that can make a heartbeat large, and each `joined` repeats them.
const MAX_HEARTBEAT_BYTES: usize = 64 << 10;
/// How often the stream is checked for a deposed monitor's writes.
const READ_EVERY: Duration = Duration::from_millis(500);
/// A subscriber hears of an event just before it is stored. Its next query should show that event,
/// so queries wait for writes in flight, but no longer than this.
const QUERY_DELAY: Duration = Duration::from_millis(50);
/// Requests that are answered together, from one encoding of the list of nodes.
const QUERY_BATCH: usize = 256;

/// Why all state must be rebuilt.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Restart {
    #[error("the stream of node events was deleted")]
    StreamGone,
    #[error("{0}")]
    Ended(Ended),
    #[error("cannot subscribe: {0}")]
    Subscribe(#[from] SubscribeError),
}

struct Driver<'a> {
    bus: &'a Bus,
    lead: &'a Leadership,
    logic: Monitor,
    rate_limiter: RateLimiter,
    echo_subject: String,
    connects: u64,
    /// Writes in flight. Each returns with the sequence that had been read when it was sent.
    writes: FuturesUnordered<BoxFuture<'a, (u64, Option<Input>)>>,
    writing_since: Moment,
    reading: Fuse<BoxFuture<'a, Result<Page, StoreError>>>,
    read_at: Moment,
    /// The highest sequence known to be in the stream.
    stream_end: u64,
}

pub(crate) async fn serve(bus: &Bus, lead: &Leadership, node_timeout: Duration) -> Restart {
    let mut driver = Driver {
        bus,
        lead,
        logic: Monitor::new(bus.name().into(), Epoch(lead.epoch()), node_timeout),
        rate_limiter: RateLimiter::default(),
        echo_subject: bus.client().new_inbox(),
        connects: bus.connects(),
        writes: FuturesUnordered::new(),
        writing_since: Moment::ZERO,
        reading: Fuse::terminated(),
        read_at: Moment::ZERO,
        stream_end: 0,
    };
    driver.logic.page_bytes = bus.fit(driver.logic.page_bytes);
    let Err(reason) = driver.run().await;
    reason
}

impl Driver<'_> {
    async fn run(&mut self) -> Result<std::convert::Infallible, Restart> {
        self.rebuild().await?;
        let (client, namespace) = (self.bus.client(), self.bus.namespace());
        let mut beats = self
            .bus
            .subscribe_whole(Channel::Heartbeat.of_all(namespace))
            .await?;
        let mut loads = self
            .bus
            .subscribe_whole(Channel::Load.of_all(namespace))
            .await?;
        let mut echoes = client.subscribe(self.echo_subject.clone()).await?;
        let mut rosters = self
            .bus
            .subscribe_whole(subjects::roster(namespace))
            .await?;
        let queries = self.bus.subscribe_to_query("nodes").await?;
        let mut queries = queries.ready_chunks(QUERY_BATCH);
        loop {
            let now = clock::now();
            let leading = self.lead.is_valid(now);
            if leading {
                self.act(now);
            }
            if self.reading.is_terminated() && now >= self.read_at {
                self.read(now, 1);
            }
            let settled = self.writes.is_empty() || now.since(self.writing_since) > QUERY_DELAY;
            tokio::select! {
                Some(beat) = beats.next() => self.on_heartbeat(&beat),
                Some(load) = loads.next() => self.on_load(&load),
                Some(echo) = echoes.next() => self.on_echo(&echo, &mut beats),
                Some(request) = rosters.next(), if settled => self.on_roster(&request),
                Some(requests) = queries.next(), if settled => self.on_queries(&requests),
                Some((read, outcome)) = self.writes.next() => self.on_written(read, outcome)?,
                page = &mut self.reading => self.on_page(page)?,
                () = clock::sleep_until(Some(self.logic.next_timeout())), if leading => {}
                () = self.lead.valid(), if !leading => {}
            }
        }
    }

    async fn rebuild(&mut self) -> Result<(), Restart> {
        let mut width = 1;
        while width > 0 {
            match journal::read(self.bus, self.logic.read_up_to(), width).await {
                Ok(page) => width = self.take(page),
                Err(StoreError::Missing) => return Err(Restart::StreamGone),
                Err(_) => tokio::time::sleep(READ_EVERY).await,
            }
        }
        Ok(())
    }

    fn act(&mut self, now: Moment) {
        let bus = self.bus;
        while let Some(action) = self.logic.poll(now, clock::wall()) {
            match action {
                Action::Probe(sent) => {
                    bus.publish_lossy(self.echo_subject.clone(), encode(&sent));
                }
                Action::Refuse(node, refusal) => {
                    warn!(%node, "a second agent uses this name, and is told to stop");
                    let subject = Channel::Refusal.of(bus.namespace(), &node);
                    bus.publish_lossy(subject, encode(&refusal));
                }
                Action::Store(write) => {
                    if self.writes.is_empty() {
                        self.writing_since = now;
                    }
                    let read = self.logic.read_up_to();
                    let written = journal::write(bus, write).map(move |outcome| (read, outcome));
                    self.writes.push(written.boxed());
                }
            }
        }
    }

    fn read(&mut self, now: Moment, width: u64) {
        self.read_at = now + READ_EVERY;
        let page = journal::read(self.bus, self.logic.read_up_to(), width);
        self.reading = page.boxed().fuse();
    }

    fn take(&mut self, page: Page) -> u64 {
        let now = clock::now();
        for event in page.events {
            self.logic.handle(now, event);
        }
        page.next_width
    }

    fn on_page(&mut self, page: Result<Page, StoreError>) -> Result<(), Restart> {
        match page.map(|page| self.take(page)) {
            Ok(0) => {}
            Ok(width) => self.read(clock::now(), width),
            Err(StoreError::Missing) => return Err(Restart::StreamGone),
            Err(error) => debug!("cannot read the node events: {error}"),
        }
        Ok(())
    }

    fn on_written(&mut self, read_before: u64, outcome: Option<Input>) -> Result<(), Restart> {
        let Some(input) = outcome else { return Ok(()) };
        let now = clock::now();
        match &input {
            // Only in a new stream can a write get a sequence that was read before.
            Input::Stored { seq, .. } if *seq <= read_before => return Err(Restart::StreamGone),
            Input::Stored { seq, event } => {
                event.iter().for_each(log);
                self.stream_end = *seq;
                // An event that directly follows the last one read need not be read back.
                if *seq == self.logic.read_up_to() + 1 {
                    self.logic.handle(now, input);
                }
            }
            _ => {
                self.read_at = now;
                self.logic.handle(now, input);
            }
        }
        if self.stream_end > self.logic.read_up_to() {
            self.read_at = now;
        }
        Ok(())
    }

    fn on_heartbeat(&mut self, message: &Message) {
        let now = clock::now();
        if message.payload.len() <= MAX_HEARTBEAT_BYTES
            && let Some((node, mut beat)) = self.decode::<Heartbeat>(now, message)
        {
            if let Some(trouble) = beat.troubles.pop() {
                self.bus.tell_for(&node, trouble);
            }
            self.logic.handle(now, Input::Heartbeat(node, beat));
        }
    }

    fn on_load(&mut self, message: &Message) {
        let now = clock::now();
        if let Some((node, load)) = self.decode(now, message) {
            self.logic.handle(now, Input::Load(node, load));
        }
    }

    fn decode<T: DeserializeOwned>(&mut self, now: Moment, m: &Message) -> Option<(NodeName, T)> {
        if !self.rate_limiter.admit(now, m) {
            return None;
        }
        let parsed = serde_json::from_slice(&m.payload);
        let parsed = parsed.inspect_err(|error| debug!("ignored {:?}: {error}", m.subject));
        subjects::node_of(&m.subject).zip(parsed.ok())
    }

    fn on_echo(&mut self, echo: &Message, beats: &mut Messages) {
        // Heartbeats that came before the echo must count before it does.
        while let Some(Some(beat)) = tokio::task::unconstrained(beats.next()).now_or_never() {
            self.on_heartbeat(&beat);
        }
        let now = clock::now();
        let connects = self.bus.connects();
        if std::mem::replace(&mut self.connects, connects) != connects {
            self.logic.handle(now, Input::Reconnected);
        }
        if let Ok(sent) = serde_json::from_slice(&echo.payload) {
            self.logic.handle(now, Input::Echo(sent));
        }
    }

    fn on_roster(&mut self, message: &Message) {
        if self.lead.is_valid(clock::now())
            && let Ok(request) = serde_json::from_slice(&message.payload)
        {
            self.bus.reply(message, encode(&self.logic.roster(request)));
        }
    }

    fn on_queries(&mut self, messages: &[Message]) {
        if !self.lead.is_valid(clock::now()) {
            return;
        }
        let mut replies = [None, None];
        for message in messages {
            let request = match message.payload.trim_ascii() {
                [] => Ok(NodesRequest::default()),
                body => serde_json::from_slice(body),
            };
            let reply = match request {
                Ok(NodesRequest { all, .. }) => replies[usize::from(all)]
                    .get_or_insert_with(|| self.list_nodes(all))
                    .clone(),
                Err(error) => failure(ErrorCode::BadRequest, format!("bad request: {error}")),
            };
            self.bus.reply(message, reply);
        }
    }

    /// The reply must fit one message. If it does not, GPUs go first, and then what nodes name.
    fn list_nodes(&self, all: bool) -> bytes::Bytes {
        let limit = self.bus.client().max_payload();
        let mut list = self.logic.nodes(all);
        let mut reply = encode(&list);
        if reply.len() > limit {
            list.nodes.iter_mut().for_each(|node| node.gpus.clear());
            reply = encode(&list);
        }
        if reply.len() > limit {
            for node in &mut list.nodes {
                node.labels.clear();
                node.resources.clear();
                node.reserved.clear();
            }
            reply = encode(&list);
        }
        if reply.len() > limit {
            let count = list.nodes.len();
            let message = format!("{count} nodes do not fit one reply: raise NATS's max_payload");
            return failure(ErrorCode::BadRequest, message);
        }
        reply
    }
}

fn encode(value: &impl Serialize) -> bytes::Bytes {
    serde_json::to_vec(value)
        .expect("messages are plain data")
        .into()
}

fn failure(code: ErrorCode, message: String) -> bytes::Bytes {
    encode(&json!({ "error": ApiError::new(code, message) }))
}

fn log(event: &NodeEvent) {
    let (node, what) = (&event.node, event.event_type());
    match &event.change {
        NodeChange::Left(left) => info!(%node, reason = %left.reason, "{what}"),
        NodeChange::Overloaded(p) | NodeChange::Recovered(p) => {
            info!(%node, resource = %p.resource, "{what}");
        }
        NodeChange::Changed(change) => info!(%node, state = %change.state, "{what}"),
        _ => info!(%node, "{what}"),
    }
}
