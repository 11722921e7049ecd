//! Leaving a NATS server that still answers pings, but is cut off from the rest of its cluster.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use async_nats::connection::State;
use tracing::warn;

use super::Connection;

/// Longer than two elections, and short enough to save an exclusive job's default lease.
const PATIENCE: Duration = Duration::from_secs(20);
/// The client picks the next server at random, so it may take several tries to get another.
const TRIES: usize = 12;
const RECONNECT: Duration = Duration::from_secs(5);

/// Since when nothing has been heard, and on which connection.
#[derive(Default)]
pub(super) struct Silence(Mutex<Option<(Instant, u64)>>);

impl Connection {
    /// Notes a sign that this server reaches the rest of the cluster.
    pub fn heard(&self) {
        *self.silence().0.lock().unwrap() = None;
    }

    /// Notes that an answer from the cluster is overdue. Unless [`Self::heard`] is called in time,
    /// the connection moves to another server.
    pub fn expecting(&self) {
        let (now, connects) = (Instant::now(), self.connects());
        let mut silence = self.silence().0.lock().unwrap();
        match *silence {
            Some((since, on)) if on == connects && self.is_connected() => {
                if now.duration_since(since) >= PATIENCE {
                    *silence = None;
                    tokio::spawn(self.clone().move_on());
                }
            }
            _ => *silence = Some((now, connects)),
        }
    }

    async fn move_on(self) {
        let left = self.client().server_info();
        if left.cluster.is_none() {
            return;
        }
        let name = &left.server_name;
        warn!("no answer through the NATS server {name} for {PATIENCE:?}: trying another");
        for _ in 0..TRIES {
            if self.reconnect().await.as_ref() != Some(&left.server_id) {
                return;
            }
        }
    }

    /// Drops the connection, and gives the id of the server that it soon has in its place.
    pub(super) async fn reconnect(&self) -> Option<String> {
        let connects = self.connects();
        let reconnect = async {
            self.client().force_reconnect().await.ok()?;
            while self.connects() == connects
                || self.client().connection_state() != State::Connected
            {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            Some(self.client().server_info().server_id)
        };
        tokio::time::timeout(RECONNECT, reconnect).await.ok()?
    }
}
