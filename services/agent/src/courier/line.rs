//! The node's connection to the depot.

use std::{sync::Mutex, time::Duration};

use async_nats::{Request, Subject};
use bytes::Bytes;
use plimsoll_bus::{Bus, Role, Settings};
use plimsoll_protocol::NodeName;
use plimsoll_wire::{
    AttemptId, WIRE_VERSION,
    depot::{DepotRequest, Receipt, Transfer, pack, unpack},
    subjects::Channel,
};
use tokio::{
    sync::{OnceCell, Semaphore, SemaphorePermit},
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::warn;

/// Pieces in memory and on their way, for the whole node.
const PIECES: usize = 4;
/// How long an answer may take: doubling from the first, so that a slow link gets through.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(32));
/// The pause between tries, which doubles too.
const PAUSES: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(500));
/// Output that trickles is stored no more often than this, however many jobs the node runs.
const TRICKLE: Duration = Duration::from_millis(20);
/// A transfer that has been tried this often is logged.
const TRIES_PER_WARNING: u32 = 120;

/// Why the depot will never do a transfer.
pub(super) enum Refusal {
    /// The job has ended.
    Over,
    Because(String),
}

/// A connection of its own, so that no heartbeat waits behind a file. It is opened on first use.
pub(super) struct Line {
    connect: Settings,
    node: NodeName,
    subject: Subject,
    bus: OnceCell<Bus>,
    turns: Semaphore,
    next_trickle: Mutex<Instant>,
}

impl Line {
    pub(super) fn new(connect: Settings, node: NodeName) -> Self {
        Self {
            subject: Channel::Depot.of(&connect.namespace, &node).into(),
            connect,
            node,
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
        bytes: &[u8],
    ) -> Result<(Receipt, Bytes), Refusal> {
        let request = DepotRequest {
            v: WIRE_VERSION,
            attempt,
            transfer,
        };
        let message = Bytes::from(pack(&request, bytes));
        let (mut patience, mut pause, mut tries) = (PATIENCE.0, PAUSES.0, 0u32);
        loop {
            match timeout(patience, self.ask_once(message.clone())).await {
                Ok(Some((Receipt::Over, _))) => return Err(Refusal::Over),
                Ok(Some((Receipt::Refused(why), _))) => return Err(Refusal::Because(why)),
                Ok(Some((Receipt::Later, _)) | None) => {}
                Ok(Some(answer)) => return Ok(answer),
                Err(_) => patience = (patience * 2).min(PATIENCE.1),
            }
            tries = tries.wrapping_add(1);
            if tries.is_multiple_of(TRIES_PER_WARNING) {
                warn!(%attempt, "files or output wait for an answer on {}", self.subject);
            }
            sleep(pause).await;
            pause = (pause * 2).min(PAUSES.1);
        }
    }

    async fn ask_once(&self, message: Bytes) -> Option<(Receipt, Bytes)> {
        let connect = || Bus::connect(&self.connect, Role::Node(self.node.clone()));
        let bus = self.bus.get_or_try_init(connect).await.ok()?;
        // Sent while disconnected, copies would pile up and all go out after the reconnect.
        bus.is_connected().then_some(())?;
        bus.expecting();
        let request = Request::new().payload(message).timeout(None);
        let reply = bus.client().send_request(self.subject.clone(), request);
        let reply = reply.await.ok()?.payload;
        bus.heard();
        let (receipt, bytes) = unpack(&reply)?;
        Some((receipt, reply.slice_ref(bytes)))
    }
}
