//! Runs the logic against NATS, the clock and a host.

use std::{pin::pin, time::Duration};

use async_nats::{Message, Subject};
use futures_util::{FutureExt, StreamExt, stream};
use plimsoll_bus::{Bus, clock};
use plimsoll_protocol::NodeName;
use plimsoll_wire::subjects::Channel;
use tracing::{debug, info};

use crate::{
    Error,
    logic::{Action, Agent, Command, Event, Input, Quit, Signal},
};

/// Messages handled in one go before anything is answered, so that a flood cannot stop heartbeats.
const BATCH: usize = 256;
/// How long the first or the last messages may take to reach the server.
const ROUND_TRIP: Duration = Duration::from_secs(1);

/// Whatever runs an agent's jobs and measures its node: the warden, or a benchmark's fake.
pub trait Host {
    /// Queues a command.
    fn send(&mut self, command: Command);

    /// Delivers the queued commands, and waits until it has added at least one event to the empty
    /// `events`. Nothing may be lost if the future is dropped.
    fn exchange(&mut self, events: &mut Vec<Event>) -> impl Future<Output = Result<(), Error>>;
}

/// NATS tells an account's `max_payload` only after the handshake, so it takes a round trip to know.
pub(crate) async fn learn_limits(bus: &Bus, name: &NodeName) {
    // `drive` is refused too, and says so.
    bus.denial();
    let any_answer = bus
        .client()
        .request(Channel::Depot.of(bus.namespace(), name), "".into());
    let _ = tokio::time::timeout(ROUND_TRIP, any_answer).await;
}

/// Serves as the node `name` until the agent has left.
pub async fn drive(
    bus: &Bus,
    name: &NodeName,
    mut agent: Agent,
    host: &mut impl Host,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let subject = |channel: Channel| Subject::from(channel.of(bus.namespace(), name));
    let [heartbeat, load, reports, orders, refusal] = [
        Channel::Heartbeat,
        Channel::Load,
        Channel::Reports,
        Channel::Orders,
        Channel::Refusal,
    ]
    .map(subject);
    let (mut denial, mut has_joined) = (bus.denial(), false);
    let mut inbox = stream::select(
        bus.subscribe_whole(orders.to_string()).await?,
        bus.client().subscribe(refusal).await?,
    );
    let mut shutdown = pin!(shutdown.fuse());
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    let mut timer_at = None;
    let mut events = Vec::new();
    loop {
        let now = clock::now();
        while let Some(action) = agent.poll(now) {
            match action {
                Action::Host(command) => {
                    match command {
                        Command::Signal(attempt, Signal::Freeze) if agent.is_protecting() => {
                            info!(%attempt, "frozen, to protect the node");
                        }
                        Command::Signal(attempt, Signal::Resume) => {
                            info!(%attempt, "goes on under a new lease");
                        }
                        _ => {}
                    }
                    host.send(command);
                }
                Action::Heartbeat(mut message) => {
                    message.troubles = bus.troubles().list(name.as_str());
                    // Even an idle node gets lease renewals, so a long silence means that the
                    // connection is bad.
                    bus.expecting();
                    publish(bus, &heartbeat, &message);
                }
                Action::Load(message) => publish(bus, &load, &message),
                Action::Report(message) => publish(bus, &reports, &message),
                Action::Quit(Quit::NameTaken) => return Err(Error::NameTaken(name.clone())),
                Action::Quit(Quit::Shutdown) => {
                    let _ = tokio::time::timeout(ROUND_TRIP, bus.client().flush()).await;
                    return Ok(());
                }
            }
        }
        // Moving a timer costs more than waking early, which does no harm.
        if let Some(at) = agent.next_timeout()
            && timer_at.is_none_or(|set| at < set)
        {
            timer_at = Some(at);
            timer
                .as_mut()
                .reset(tokio::time::Instant::now() + at.since(now));
        }
        let mut first = None;
        tokio::select! {
            // The host is polled first, or its commands could stay queued.
            biased;
            exchanged = host.exchange(&mut events) => exchanged?,
            () = &mut shutdown => {
                info!("leaving: running jobs are handed back");
                agent.handle(clock::now(), Input::Shutdown);
            }
            () = &mut timer, if timer_at.is_some() => timer_at = None,
            message = inbox.next() => first = Some(message.ok_or(Error::Disconnected)?),
            Ok(()) = denial.changed() => {
                let words = denial.borrow_and_update().clone().unwrap_or_default();
                if !has_joined {
                    return Err(Error::NotItsLogin(name.clone(), words));
                }
                // Its jobs go on while someone puts the permissions right.
                let cure = "give its login that permission again, and restart the agent";
                bus.troubles().refused("NATS refuses this node", format_args!("{words}; {cure}"));
            }
        }
        let now = clock::now();
        for event in events.drain(..) {
            if let Event::Lapsed(attempt) = event {
                info!(%attempt, "frozen, since no distributor has renewed the lease");
            }
            agent.handle(now, Input::Host(event));
        }
        let waiting = std::iter::from_fn(|| inbox.next().now_or_never().flatten());
        for message in first.into_iter().chain(waiting).take(BATCH) {
            bus.heard();
            has_joined = true;
            match decode(&message, &orders) {
                Ok(input) => agent.handle(now, input),
                Err(cause) => debug!(subject = %message.subject, "ignoring a message: {cause}"),
            }
        }
    }
}

fn decode(message: &Message, orders: &Subject) -> serde_json::Result<Input> {
    match message.subject == *orders {
        true => serde_json::from_slice(&message.payload).map(Input::Orders),
        false => serde_json::from_slice(&message.payload).map(Input::NameTaken),
    }
}

/// Whatever is lost is repeated, or superseded by the next of its kind.
fn publish(bus: &Bus, subject: &Subject, message: &impl serde::Serialize) {
    let json = serde_json::to_vec(message).expect("messages are plain data");
    bus.publish_in_parts(subject.clone(), json);
}
