//! Reading finished jobs for the logic's index of them.

use std::{sync::Arc, time::Duration};

use plimsoll_bus::Store;
use plimsoll_protocol::{JobEvent, api::ApiError};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{Api, unavailable};
use crate::{
    driver::{feed::Feed, requests::RETRY_AFTER},
    logic::{HistoryInput, Input, views},
};

/// A query is answered within this time, if only to ask again.
const PATIENCE: Duration = Duration::from_secs(2);
/// While there is an index, it follows the stream this often, and so learns what has expired.
const FOLLOW: Duration = Duration::from_secs(5);
/// The index is freed this long after the last list.
const IDLE: Duration = Duration::from_secs(600);
/// Events that are handed to the logic at once.
const AT_ONCE: usize = 128;

/// Exists for as long as the logic has an index.
pub(super) struct Reader {
    feed: Feed,
    /// The last sequence that the logic has been told of.
    read: u64,
    /// Read, and not told yet.
    events: Vec<(u64, Arc<JobEvent>)>,
    used: Instant,
}

impl Api {
    /// Brings the logic's index of finished jobs up to the present.
    pub(super) async fn read_history(&self) -> Result<(), ApiError> {
        let until = Instant::now() + PATIENCE;
        let mut reader = timeout_at(until, self.history.lock())
            .await
            .map_err(|_| reading())?;
        let reader = reader.get_or_insert_with(|| Reader {
            feed: Feed::bucket(&self.bus, Store::JobEvents),
            read: 0,
            events: Vec::new(),
            used: Instant::now(),
        });
        reader.used = Instant::now();
        self.follow(reader, until).await
    }

    async fn follow(&self, reader: &mut Reader, until: Instant) -> Result<(), ApiError> {
        self.visit(|core| core.handle(Input::History(HistoryInput::Begin)))
            .await?;
        let stream = self.read(self.bus.extent(Store::JobEvents)).await?;
        while stream.messages > 0 && reader.read < stream.last_seq {
            let next = timeout_at(until, reader.feed.next())
                .await
                .map_err(|_| reading())?;
            let delivery = next.map_err(|gone| {
                (reader.feed, reader.read) = (Feed::bucket(&self.bus, Store::JobEvents), 0);
                unavailable(gone)
            })?;
            reader.read = delivery.seq;
            if delivery.message.subject.ends_with(".finished")
                && let Ok(event) = serde_json::from_slice(&delivery.message.payload)
            {
                reader.events.push((delivery.seq, event));
            }
            if reader.events.len() >= AT_ONCE {
                self.tell(reader).await?;
                (Instant::now() < until).then_some(()).ok_or_else(reading)?;
            }
        }
        self.tell(reader).await?;
        let end = HistoryInput::End {
            first_event: stream.first_seq,
        };
        self.visit(move |core| core.handle(Input::History(end)))
            .await
    }

    async fn tell(&self, reader: &mut Reader) -> Result<(), ApiError> {
        let events = std::mem::take(&mut reader.events);
        self.visit(move |core| {
            for (place, event) in events {
                core.handle(Input::History(HistoryInput::Event(place, event)));
            }
        })
        .await
    }

    /// Reads the history when the logic wants it, and frees it when nobody needs it.
    pub(super) async fn keep_history(self: Arc<Self>, wanted: Arc<Notify>) {
        loop {
            let _ = timeout(FOLLOW, wanted.notified()).await;
            if self.visit(|core| core.logic.wants_history()).await == Ok(true) {
                if self.read_history().await.is_err() {
                    sleep(RETRY_AFTER).await;
                }
                continue;
            }
            let mut slot = self.history.lock().await;
            let Some(reader) = &mut *slot else { continue };
            if reader.used.elapsed() > IDLE
                && self
                    .visit(|core| {
                        core.handle(Input::History(HistoryInput::Unused));
                        !views::has_history(&core.logic)
                    })
                    .await
                    == Ok(true)
            {
                *slot = None;
            } else {
                let _ = self.follow(reader, Instant::now() + PATIENCE).await;
            }
        }
    }
}

fn reading() -> ApiError {
    unavailable("the finished jobs are still being read")
}
