//! The node's connection to the depot.

use std::{convert::Infallible, sync::Mutex, time::Duration};

use async_nats::Subject;
use bytes::Bytes;
use plimsoll_bus::Bus;
use plimsoll_protocol::NodeName;
use plimsoll_wire::{
    AttemptId, WIRE_VERSION,
    depot::{DepotRequest, Receipt, Transfer, pack, unpack},
    subjects::Channel,
};
use tokio::{
    sync::{OnceCell, Semaphore, SemaphorePermit, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

/// Pieces in memory and on their way, for the whole node.
const PIECES: usize = 4;
/// How long an answer may take: doubling from the first, so that a slow link gets through.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(32));
/// The pause between tries, which doubles too.
const PAUSES: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(500));
/// Output that trickles is stored no more often than this, however many jobs the node runs.
const TRICKLE: Duration = Duration::from_millis(20);
/// A transfer that takes longer than this is failing. A failover takes less.
const USUAL_WAIT: Duration = Duration::from_secs(6);
/// How often that is noted. By the clock, since a trouble would lapse during one long try.
const NOTE_EVERY: Duration = Duration::from_secs(1);

/// Why the depot will never do a transfer.
pub(super) enum Refusal {
    /// The job has ended.
    Over,
    Because(String),
}

/// A connection of its own, so that no heartbeat waits behind a file. It is opened on first use.
/// Where NATS allows no second connection, it is the agent's first.
pub(crate) struct Line {
    first: Bus,
    subject: Subject,
    bus: OnceCell<Bus>,
    turns: Semaphore,
    next_trickle: Mutex<Instant>,
}

impl Line {
    pub(crate) fn new(first: Bus, node: NodeName) -> Self {
        Self {
            subject: Channel::Depot.of(first.namespace(), &node).into(),
            first,
            bus: OnceCell::new(),
            turns: Semaphore::new(PIECES),
            next_trickle: Mutex::new(Instant::now()),
        }
    }

    /// Keep the permit from before a piece is read until it has been stored or refused.
    pub(super) async fn turn(&self) -> SemaphorePermit<'_> {
        self.turns.acquire().await.expect("it is never closed")
    }

    pub(super) async fn turn_to_trickle(&self) {
        let at = {
            let mut next = self
                .next_trickle
                .lock()
                .expect("nothing panics with this lock");
            let at = Instant::now().max(*next);
            *next = at + TRICKLE;
            at
        };
        sleep_until(at).await;
    }

    /// Asks until the depot does the transfer or refuses it, through any outage.
    pub(super) async fn ask(
        &self,
        attempt: AttemptId,
        transfer: Transfer,
        bytes: Vec<u8>,
    ) -> Result<(Receipt, Bytes), Refusal> {
        let request = DepotRequest {
            v: WIRE_VERSION,
            attempt,
            transfer,
        };
        let message = Bytes::from(pack(&request, &bytes));
        // The wait may be long, and one copy is enough.
        drop(bytes);
        let (failures, cause) = watch::channel("no answer".to_owned());
        tokio::select! {
            settled = self.repeat(message, failures) => settled,
            never = self.note_trouble(cause) => match never {},
        }
    }

    async fn repeat(
        &self,
        message: Bytes,
        failures: watch::Sender<String>,
    ) -> Result<(Receipt, Bytes), Refusal> {
        let (mut patience, mut pause) = (PATIENCE.0, PAUSES.0);
        loop {
            let cause = match timeout(patience, self.ask_once(message.clone())).await {
                Ok(Ok((Receipt::Over, _))) => return Err(Refusal::Over),
                Ok(Ok((Receipt::Refused(why), _))) => return Err(Refusal::Because(why)),
                Ok(Ok((Receipt::Later, _))) => "the distributor cannot take them now".into(),
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(cause)) => cause,
                Err(_) => {
                    patience = (patience * 2).min(PATIENCE.1);
                    "no answer".into()
                }
            };
            failures.send_replace(cause);
            sleep(pause).await;
            pause = (pause * 2).min(PAUSES.1);
        }
    }

    async fn note_trouble(&self, cause: watch::Receiver<String>) -> Infallible {
        sleep(USUAL_WAIT).await;
        let what = format!("files or output wait for an answer on {}", self.subject);
        loop {
            self.first.troubles().failed(&what, &*cause.borrow());
            sleep(NOTE_EVERY).await;
        }
    }

    async fn ask_once(&self, message: Bytes) -> Result<(Receipt, Bytes), String> {
        let bus = self.bus.get_or_try_init(|| self.first.second()).await;
        let bus = bus.map_err(|error| error.to_string())?;
        // Sent while disconnected, copies would pile up and all go out after the reconnect.
        bus.is_connected().then_some(()).ok_or("not connected")?;
        bus.expecting();
        let reply = bus.request_in_parts(self.subject.clone(), message).await;
        let reply = reply.map_err(|error| error.to_string())?.payload;
        bus.heard();
        let (receipt, bytes) = unpack(&reply).ok_or("the answer cannot be read")?;
        Ok((receipt, reply.slice_ref(bytes)))
    }
}
