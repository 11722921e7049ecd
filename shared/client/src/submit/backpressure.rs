//! How fast many jobs may be sent, by how full the submit buffer is.
//!
//! JetStream judges each message alone. If it refused one of several in flight, it might accept the
//! next, which may depend on the first. So jobs overlap only while there is far more room than they
//! need.

use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use crate::{
    Client,
    request::{ANSWER, decode},
};

/// Jobs sent and not yet acknowledged: enough to keep a distant server busy.
const IN_FLIGHT: usize = 256;
/// With less free room than this, other clients might fill it while our jobs are in flight.
const ROOM_TO_OVERLAP: u64 = 8 << 20;
/// One reading of the buffer permits sending a sixteenth of its free room.
const SHARE: u64 = 16;
/// After this a reading says little, since other clients write too.
const FRESH: Duration = Duration::from_millis(250);
/// A buffer that cannot be read is not asked about again for this long, since each try may time out.
const UNREADABLE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);
/// A distributor that is taking jobs takes some within this time.
const DRAINING: Duration = Duration::from_secs(1);
/// The longest wait for the buffer to be half empty. Another client may be keeping it fuller.
const LONGEST_YIELD: Duration = Duration::from_secs(5);
/// An upper bound on what the stream stores with a message: its subject and its header, which
/// may each have an owner's name, and its sequence and checksum.
const OVERHEAD: u64 = 320;

/// A reading of the submit buffer.
#[derive(Debug, Clone, Copy)]
struct Level {
    used: u64,
    capacity: u64,
    /// How many messages have ever left it.
    taken: u64,
}

/// All of a wait's state is in here, so that the wait can be cancelled and begun again.
#[derive(Debug)]
pub(super) struct Backpressure {
    /// What the last reading permits: this many bytes, this many jobs at a time, until then.
    credit: u64,
    window: usize,
    expires: Instant,
    taken: Option<u64>,
    /// When the buffer was first read, or was last seen to drain.
    drained: Instant,
    yielding_since: Option<Instant>,
}

impl Backpressure {
    /// The first job goes alone, or tries at a cluster that is still starting would shuffle the jobs.
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self {
            credit: 1,
            window: 1,
            expires: now + FRESH,
            taken: None,
            drained: now,
            yielding_since: None,
        }
    }

    /// How many jobs may be in flight. At 0, call [`Self::renew`] once none is.
    pub(super) fn window(&self) -> usize {
        match self.credit > 0 && Instant::now() < self.expires {
            true => self.window,
            false => 0,
        }
    }

    pub(super) fn spend(&mut self, bytes: usize) {
        self.credit = self.credit.saturating_sub(bytes as u64 + OVERHEAD);
    }

    /// Reads the buffer for a new credit. While the buffer drains, this waits until it is half
    /// empty, so that other clients' jobs are not refused.
    pub(super) async fn renew(&mut self, client: &Client) {
        let since = *self.yielding_since.get_or_insert_with(Instant::now);
        loop {
            let Some(level) = self.read(client).await else {
                (self.credit, self.window) = (u64::MAX, 1);
                self.expires = Instant::now() + UNREADABLE;
                break;
            };
            let yields = self.drained.elapsed() < DRAINING && since.elapsed() < LONGEST_YIELD;
            if level.used <= level.capacity / 2 || !yields {
                self.grant(level);
                break;
            }
            sleep(POLL).await;
        }
        self.yielding_since = None;
    }

    /// Waits until a job that was refused has room. False if it can never fit, or if nothing has
    /// left the buffer for as long as the client's patience.
    pub(super) async fn wait_for_room(&mut self, client: &Client, bytes: usize) -> bool {
        let needed = bytes as u64 + OVERHEAD;
        loop {
            sleep(POLL).await;
            let level = self.read(client).await;
            if self.drained.elapsed() > client.patience {
                return false;
            }
            match level {
                Some(level) if needed > level.capacity => return false,
                Some(level) if needed <= level.free() => {
                    self.grant(level);
                    return true;
                }
                _ => {}
            }
        }
    }

    fn grant(&mut self, level: Level) {
        self.credit = (level.free() / SHARE).max(1);
        self.window = match level.free() >= ROOM_TO_OVERLAP {
            true => IN_FLIGHT,
            false => 1,
        };
        self.expires = Instant::now() + FRESH;
    }

    async fn read(&mut self, client: &Client) -> Option<Level> {
        let level = Level::of(client).await?;
        if self.taken < Some(level.taken) {
            (self.taken, self.drained) = (Some(level.taken), Instant::now());
        }
        Some(level)
    }
}

impl Level {
    async fn of(client: &Client) -> Option<Self> {
        #[derive(Deserialize)]
        struct Info {
            config: Config,
            state: State,
        }
        #[derive(Deserialize)]
        struct Config {
            /// Negative if there is no limit.
            max_bytes: i64,
        }
        #[derive(Deserialize)]
        struct State {
            bytes: u64,
            messages: u64,
            last_seq: u64,
        }
        let stream = client.nats.namespace().jobs_stream();
        let subject = client.nats.api_subject(&format!("STREAM.INFO.{stream}"));
        let reply = client.request(subject, Bytes::new(), ANSWER, "JetStream");
        let Info { config, state } = decode(&reply.await.ok()?).ok()?;
        Some(Self {
            used: state.bytes,
            capacity: config.max_bytes.try_into().unwrap_or(u64::MAX),
            taken: state.last_seq.saturating_sub(state.messages),
        })
    }

    fn free(self) -> u64 {
        self.capacity.saturating_sub(self.used)
    }
}
