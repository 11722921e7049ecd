//! Runs the logic against NATS for one time in office.

mod api;
mod batch_logs;
mod callbacks;
mod callers;
mod consumer;
pub(crate) mod depot;
mod feed;
mod keys;
mod limits;
mod pipe;
mod recovery;
mod registry;
mod requests;
mod rescue;
mod submits;
mod visitor;
mod waiters;

use std::{
    collections::HashMap,
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use async_nats::{HeaderMap, Message, Subject, SubscribeError};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::FusedFuture};
use plimsoll_bus::{Bus, Ended, Guard, Leadership, Messages, Store, StoreSettings, clock};
use plimsoll_protocol::JobChange;
use plimsoll_wire::{
    Epoch, Sender, Seq,
    subjects::{self, Channel},
};
use serde::Serialize;
use tokio::{
    sync::{Notify, mpsc, oneshot},
    task::JoinSet,
};
use tracing::{debug, info, warn};

use crate::logic::views;
use crate::logic::{Action, Distributor, Failed, Input, Settings, Submission, Ticket};
use callbacks::Callbacks;
use callers::Callers;
use feed::{Delivery, Feed};
use pipe::{Pending, Pipe};
use registry::Registry;
use visitor::{Visit, Visitor};

/// Inputs of one source that are handled before the others get their turn.
const BATCH: usize = 256;
/// Calls that may wait for the loop. Further ones are refused.
const CALLS_UNREAD: usize = 8192;
/// How long a shutdown waits for what is under way. A successor would finish it just as well.
const LAST_WRITES: Duration = Duration::from_millis(500);

/// Why all state must be rebuilt.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Restart {
    #[error("{0} was deleted")]
    StoreGone(String),
    #[error("{0}")]
    Ended(Ended),
    #[error("the jobs that were accepted since the jobs stream went back have new numbers")]
    Shifted,
    #[error("cannot subscribe: {0}")]
    Subscribe(#[from] SubscribeError),
}

/// What a query's task may touch, by sending a [`Visit`].
struct Core {
    logic: Distributor,
    waiters: waiters::Waiters,
    /// The queries that wait for an [`Action::Done`].
    requests: HashMap<Ticket, oneshot::Sender<Result<(), Failed>>>,
    tickets: u64,
}

impl Core {
    fn handle(&mut self, input: Input) {
        self.logic.handle(clock::now(), input);
    }

    /// Gives the logic an input that it confirms.
    fn request(
        &mut self,
        input: impl FnOnce(Ticket) -> Input,
    ) -> oneshot::Receiver<Result<(), Failed>> {
        let (sender, done) = oneshot::channel();
        self.tickets += 1;
        self.requests.insert(Ticket(self.tickets), sender);
        self.handle(input(Ticket(self.tickets)));
        done
    }
}

struct Driver<'a> {
    bus: &'a Bus,
    lead: &'a Leadership,
    core: &'a mut Core,
    pipe: Pipe,
    callers: Callers,
    callbacks: Arc<Callbacks>,
    depot: Arc<depot::Depot>,
    /// Every request but the writes of records and events.
    requests: requests::Requests,
    /// Where to acknowledge each message of the jobs stream.
    acks: HashMap<Seq, Subject>,
    /// Wakes the task that reads finished jobs for the logic.
    history_wanted: Arc<Notify>,
    /// A new consumer's first message, while the logic checks the stream that it comes from.
    unchecked: Option<Delivery>,
    was_full: bool,
}

struct Sources {
    frames: Messages,
    jobs: Feed,
    node_events: Feed,
    calls: mpsc::Receiver<Message>,
    visits: mpsc::Receiver<Visit>,
}

/// Returns `Ok` after `shutdown`.
pub(crate) async fn serve(
    bus: &Bus,
    lead: &Leadership,
    depot: &depot::Site,
    settings: Settings,
    stores: &StoreSettings,
    shutdown: Pin<&mut impl Future<Output = ()>>,
) -> Result<(), Restart> {
    let mut shutdown = pin!(shutdown.fuse());
    let epoch = Epoch(lead.epoch());
    let settings = limits::fit(bus, settings).await;
    let mut core = Core {
        logic: Distributor::new(settings, epoch, clock::now(), clock::wall()),
        waiters: Default::default(),
        requests: HashMap::new(),
        tickets: 0,
    };
    let registry = Registry::new(bus);
    let restart = tokio::select! {
        biased;
        ended = lead.ended() => Restart::Ended(ended),
        served = hold_office(bus, lead, depot, &registry, &mut core, shutdown.as_mut()) => match served {
            Ok(()) => return Ok(()),
            Err(restart) => restart,
        },
    };
    if shutdown.is_terminated() {
        return Ok(());
    }
    tokio::select! {
        () = rescue::run(bus, stores, &core.logic, &registry) => Err(restart),
        () = shutdown => Ok(()),
    }
}

async fn hold_office(
    bus: &Bus,
    lead: &Leadership,
    depot: &depot::Site,
    registry: &Arc<Registry>,
    core: &mut Core,
    mut shutdown: Pin<&mut impl Future<Output = ()>>,
) -> Result<(), Restart> {
    let epoch = Epoch(lead.epoch());
    let max_log_bytes = core.logic.settings().max_log_bytes;
    let began = clock::now();
    let node_events = tokio::select! {
        feed = recovery::recover(bus, epoch, &mut core.logic) => feed?,
        () = &mut shutdown => return Ok(()),
    };
    let (jobs, took) = (views::status(&core.logic).queued, clock::now().since(began));
    info!("recovered {jobs} jobs in {:.2} s", took.as_secs_f64());

    let (visitor, visits) = mpsc::channel(BATCH);
    let visitor = Visitor(visitor);
    let (caller, calls) = mpsc::channel(CALLS_UNREAD);
    let mut sources = Sources {
        frames: bus
            .subscribe_whole(Channel::Reports.of_all(bus.namespace()))
            .await?,
        jobs: Feed::jobs(bus, epoch),
        node_events,
        calls,
        visits,
    };
    // Dropping the set ends the queries with this time in office.
    let mut queries = JoinSet::new();
    let depot = depot
        .open(
            &mut queries,
            visitor.clone(),
            registry.clone(),
            max_log_bytes,
        )
        .await?;
    let requests = bus.subscribe_to_query(">").await?;
    let history_wanted = Arc::new(Notify::new());
    let callbacks = Arc::new(Callbacks::new(bus));
    queries.spawn(registry.clone().follow());
    let api = api::Api::new(
        bus,
        registry.clone(),
        depot.clone(),
        callbacks.clone(),
        visitor,
    );
    queries.spawn(api::answer(api, requests, caller, history_wanted.clone()));

    let mut driver = Driver {
        bus,
        lead,
        core,
        pipe: Pipe::open(bus).await?,
        callers: Callers::new(bus),
        callbacks,
        depot,
        requests: requests::Requests::new(bus),
        acks: HashMap::new(),
        history_wanted,
        unchecked: None,
        was_full: false,
    };
    tokio::select! {
        Err(restart) = driver.run(&mut sources) => return Err(restart),
        () = &mut shutdown => {}
    }
    if lead.is_valid(clock::now()) {
        driver.core.logic.handle(clock::now(), Input::Resigning);
        driver.act()?;
        let _ = tokio::time::timeout(LAST_WRITES, driver.requests.finish()).await;
    }
    Ok(())
}

impl Driver<'_> {
    async fn run(&mut self, sources: &mut Sources) -> Result<std::convert::Infallible, Restart> {
        let mut connects = self.bus.connects();
        loop {
            // The sooner a stream that has gone back is closed, the fewer ids it gives out twice.
            if std::mem::replace(&mut connects, self.bus.connects()) != connects {
                self.core.handle(Input::NewReader);
            }
            // After the inputs and before the actions: what was read while deposed has no effect.
            if !self.lead.is_valid(clock::now()) {
                self.lead.valid().await;
            }
            let now = clock::now();
            self.core.logic.handle(now, Input::Wall(clock::wall()));
            if let Some(job) = self.unchecked.take_if(|_| self.core.logic.wants_jobs()) {
                self.on_job(job);
            }
            self.core.logic.flush(now);
            self.act()?;
            if self.core.logic.wants_history() {
                self.history_wanted.notify_one();
            }
            if self.core.logic.has_jobs_to_weigh() {
                self.depot.weigh_jobs();
            }
            self.warn_if_full();

            let timeout = self.core.logic.next_timeout();
            let timeout = self
                .pipe
                .next_timeout()
                .map_or(timeout, |pipe| pipe.min(timeout));
            tokio::select! {
                biased;
                Some(reply) = self.pipe.replies.next() => self.on_reply(&reply),
                Some(frame) = sources.frames.next() => self.on_frame(&frame),
                Some(call) = sources.calls.recv() => self.core.handle(self.callers.add(call)),
                Some(input) = self.requests.next() => input.into_iter().for_each(|input| self.core.handle(input)),
                event = sources.node_events.next() => self.on_node_event(event?),
                Some(visit) = sources.visits.recv() => visit(self.core),
                job = sources.jobs.next(), if self.unchecked.is_none() && self.core.logic.wants_jobs() => self.on_job(job?),
                () = clock::sleep_until(Some(timeout)) => {}
            }
            // Everything else that is ready shares this flush, and so its writes and frames.
            for _ in 0..BATCH {
                if !self.take_one_of_each(sources)? {
                    break;
                }
            }
            while let Some(pending) = self.pipe.expire(clock::now()) {
                self.core.handle(pending.failure());
            }
            tokio::task::consume_budget().await;
        }
    }

    /// Returns whether anything was ready.
    fn take_one_of_each(&mut self, sources: &mut Sources) -> Result<bool, Restart> {
        let mut any = false;
        if let Some(Some(reply)) = ready(self.pipe.replies.next()) {
            any = true;
            self.on_reply(&reply);
        }
        if let Some(Some(frame)) = ready(sources.frames.next()) {
            any = true;
            self.on_frame(&frame);
        }
        if let Some(input) = self.requests.try_next() {
            any = true;
            input.into_iter().for_each(|input| self.core.handle(input));
        }
        if let Some(event) = sources.node_events.try_next() {
            any = true;
            self.on_node_event(event?);
        }
        // A query about a call must not overtake it.
        if let Ok(call) = sources.calls.try_recv() {
            any = true;
            self.core.handle(self.callers.add(call));
        } else if let Ok(visit) = sources.visits.try_recv() {
            any = true;
            visit(self.core);
        }
        if self.unchecked.is_none()
            && self.core.logic.wants_jobs()
            && let Some(job) = sources.jobs.try_next()
        {
            any = true;
            self.on_job(job?);
        }
        Ok(any)
    }

    fn act(&mut self) -> Result<(), Restart> {
        let (bus, namespace) = (self.bus, self.bus.namespace());
        while let Some(action) = self.core.logic.poll_action() {
            match action {
                Action::Write {
                    seq,
                    expected,
                    record,
                } => {
                    let subject = bus.route(Store::Queue.key(namespace, &keys::job(seq)));
                    self.pipe.write(
                        subject,
                        encode(&record),
                        Some(Guard::After(expected)),
                        Pending::Write(seq),
                    );
                }
                Action::Publish {
                    ticket,
                    event,
                    guard,
                } => {
                    if matches!(event.change, JobChange::Started(_)) {
                        self.callbacks.on_event(&event);
                    }
                    let (subject, payload) = (event.subject(namespace), encode(&event));
                    self.pipe
                        .write(subject, payload, guard, Pending::Publish(ticket));
                }
                Action::Ack { seq } => {
                    // A lost acknowledgement only brings the message again.
                    if let Some(subject) = self.acks.remove(&seq) {
                        bus.publish_lossy(subject, Bytes::new());
                    }
                }
                Action::Send { node, frame } => {
                    bus.publish_in_parts(Channel::Orders.of(namespace, &node), encode(&frame));
                }
                Action::Done { ticket, result } => {
                    if let Some(query) = self.core.requests.remove(&ticket) {
                        let _ = query.send(result);
                    }
                }
                Action::Answer { ticket, reply } => self.callers.answer(ticket, reply),
                Action::Ended(event) => {
                    self.core.waiters.wake(&event);
                    self.callbacks.on_event(&event);
                }
                Action::Restart => return Err(Restart::Shifted),
                other => self.requests.start(other),
            }
        }
        Ok(())
    }

    fn on_reply(&mut self, reply: &Message) {
        if let Some(answer) = self.pipe.on_reply(reply) {
            self.core.handle(answer);
        }
    }

    fn on_frame(&mut self, message: &Message) {
        match (
            subjects::node_of(&message.subject),
            serde_json::from_slice(&message.payload),
        ) {
            (Some(node), Ok(frame)) => self
                .core
                .logic
                .handle(clock::now(), Input::Frame { node, frame }),
            (_, parsed) => debug!("ignored {:?}: {:?}", message.subject, parsed.err()),
        }
    }

    fn on_node_event(&mut self, delivery: Delivery) {
        recovery::take_node_event(&mut self.core.logic, &delivery);
    }

    fn on_job(&mut self, mut delivery: Delivery) {
        if std::mem::take(&mut delivery.is_first) {
            if let Some(limit) = delivery.limit {
                self.core.handle(Input::ReaderLimit(limit));
            }
            self.unchecked = Some(delivery);
            return self.core.handle(Input::NewReader);
        }
        let Delivery {
            seq,
            time,
            again,
            message,
            ..
        } = delivery;
        self.acks
            .extend(message.reply.map(|subject| (seq, subject)));
        let submission = Submission {
            seq,
            time,
            sender: sender(&message.subject, message.headers.as_ref()),
            payload: message.payload,
            again,
        };
        self.core
            .logic
            .handle(clock::now(), Input::Submitted(submission));
    }

    fn warn_if_full(&mut self) {
        if self.core.logic.is_full() && !std::mem::replace(&mut self.was_full, true) {
            warn!(
                "the queue has reached --max-queued or --max-queued-size: new jobs wait in the submit buffer, and are refused once that is full"
            );
        }
    }
}

fn sender(subject: &str, headers: Option<&HeaderMap>) -> Sender {
    let header = headers.and_then(|headers| headers.get(plimsoll_protocol::OWNER_HEADER));
    Sender::of(subject, header.map(|value| value.as_str()))
}

/// Unconstrained, or tokio's fairness budget would pass for an empty queue.
fn ready<T>(future: impl Future<Output = T>) -> Option<T> {
    tokio::task::unconstrained(future).now_or_never()
}

fn encode(value: &impl Serialize) -> Bytes {
    // Most records and events fit, and so are never copied to a larger buffer.
    let mut json = Vec::with_capacity(1000);
    serde_json::to_writer(&mut json, value).expect("messages are plain data");
    json.into()
}
