//! Following the event streams: each event once and in order, through any outage.
//!
//! Events are read by sequence, which needs no consumer and so no right to change anything on the
//! server. A plain subscription only says when to look.

use std::{fmt, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{FutureExt, StreamExt, stream, stream::BoxStream};
use plimsoll_protocol::{JobEvent, NodeEvent};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    Client, Error, ErrorKind,
    internal::StreamInfo,
    request::{ANSWER, Failure, StreamError, decode, encode, repeatable},
};

/// Events that are read at once.
const PAGE: u64 = 128;
/// A subscriber hears an event just before the stream has it, so look again soon, then less often.
const LOOKS: (Duration, Duration) = (Duration::from_millis(2), Duration::from_secs(1));
/// JetStream's code for a message that has been removed.
const NO_MESSAGE: u32 = 10037;

/// Where in a stream of events to begin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Since {
    /// With the oldest event that is remembered.
    Oldest,
    /// With the next event.
    Now,
    /// With this many of the latest events.
    Latest(u64),
}

/// A stream of events that never ends.
pub struct Events<T> {
    /// One `None` follows the events that were stored before this was made.
    events: BoxStream<'static, Option<T>>,
    caught_up: bool,
}

impl<T> Events<T> {
    /// The next event, waiting for one if need be. Cancel-safe.
    pub async fn next(&mut self) -> T {
        loop {
            match self.events.next().await.flatten() {
                Some(event) => return event,
                None => self.caught_up = true,
            }
        }
    }

    /// The next of the events that were already stored when this was made. Cancel-safe.
    pub async fn next_past(&mut self) -> Option<T> {
        if self.caught_up {
            return None;
        }
        let event = self.events.next().await.flatten();
        self.caught_up = event.is_none();
        event
    }
}

impl<T> fmt::Debug for Events<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}

#[derive(Deserialize)]
struct Stored {
    message: StoredData,
}

#[derive(Deserialize)]
struct StoredData {
    #[serde(default)]
    data: String,
}

impl Client {
    pub async fn job_events(&self, since: Since) -> Result<Events<JobEvent>, Error> {
        let namespace = self.nats.namespace();
        let (stream, subject) = (namespace.job_events_stream(), namespace.job_events());
        self.follow(stream, subject, since).await
    }

    pub async fn node_events(&self, since: Since) -> Result<Events<NodeEvent>, Error> {
        let namespace = self.nats.namespace();
        let (stream, subject) = (namespace.node_events_stream(), namespace.node_events());
        self.follow(stream, subject, since).await
    }

    async fn follow<T: DeserializeOwned + Send + 'static>(
        &self,
        stream: String,
        subject: String,
        since: Since,
    ) -> Result<Events<T>, Error> {
        let info = self.persist(self.patience, || self.info(&stream)).await?;
        let reader = Reader {
            client: self.clone(),
            stream,
            wakeups: self.subscribe(subject).await?,
            read: match since {
                Since::Oldest => 0,
                Since::Now => info.state.last_seq,
                Since::Latest(count) => info.state.last_seq.saturating_sub(count),
            },
            info,
            in_the_past: true,
        };
        let pages = stream::unfold(reader, async |mut reader| {
            Some((stream::iter(reader.page().await), reader))
        });
        Ok(Events {
            events: pages.flatten().boxed(),
            caught_up: false,
        })
    }

    async fn info(&self, stream: &str) -> Result<StreamInfo, Error> {
        let info = self.stream_api("INFO", stream, json!({})).await?;
        let none = || Error::new(ErrorKind::Unexpected, "JetStream describes no stream");
        let info = StreamInfo::if_current(info.ok_or_else(none)?);
        info.map_err(|cause| Error::new(ErrorKind::Unavailable, cause))
    }

    /// `None` if there is no such message.
    async fn stream_api<T: DeserializeOwned>(
        &self,
        call: &str,
        stream: &str,
        request: Value,
    ) -> Result<Option<T>, Error> {
        let subject = self.nats.api_subject(&format!("STREAM.{call}.{stream}"));
        let reply = self.request(subject, encode(&request), ANSWER, "the event streams");
        let reply = reply.await.map_err(repeatable)?;
        match decode::<Failure<StreamError>>(&reply)?.error {
            None => decode(&reply).map(Some),
            Some(error) if error.err_code == NO_MESSAGE => Ok(None),
            Some(StreamError { description, .. }) => Err(Error::new(
                ErrorKind::Unavailable,
                format!(
                    "{stream}: {description}: start the services, or check --namespace and --js-domain"
                ),
            )),
        }
    }
}

struct Reader {
    client: Client,
    stream: String,
    wakeups: async_nats::Subscriber,
    info: StreamInfo,
    /// The last sequence that has been read.
    read: u64,
    in_the_past: bool,
}

impl Reader {
    async fn page<T: DeserializeOwned>(&mut self) -> Vec<Option<T>> {
        // Skips expired events. If all have expired, the first sequence is beyond the last.
        self.read = self.read.max(self.info.state.first_seq.saturating_sub(1));
        if self.read >= self.info.state.last_seq && std::mem::take(&mut self.in_the_past) {
            return vec![None];
        }
        self.wait_for_more().await;
        let first = self.info.state.first_seq.max(self.read + 1);
        self.read = self.info.state.last_seq.min(first + PAGE - 1);
        let (client, stream) = (&self.client, &self.stream);
        let reads = (first..=self.read).map(|seq| {
            let get = move || client.stream_api::<Stored>("MSG.GET", stream, json!({"seq": seq}));
            client.persist(Duration::MAX, get)
        });
        let stored = futures_util::future::join_all(reads).await;
        self.discard_wakeups();
        // A message that cannot be read as an event is skipped.
        let events = stored.into_iter().filter_map(|stored| {
            let json = STANDARD.decode(stored.ok()??.message.data).ok()?;
            serde_json::from_slice(&json).ok()
        });
        events.map(Some).collect()
    }

    async fn wait_for_more(&mut self) {
        let mut pause = LOOKS.0;
        while self.read >= self.info.state.last_seq {
            match timeout(pause, self.wakeups.next()).await {
                Ok(Some(_)) => pause = LOOKS.0,
                Ok(None) => sleep(LOOKS.1).await,
                Err(_) => pause = (pause * 2).min(LOOKS.1),
            }
            self.discard_wakeups();
            if let Ok(info) = self.client.info(&self.stream).await {
                // A stream that was deleted and made again counts from 1.
                if info.created != self.info.created && info.state.last_seq < self.read {
                    self.read = 0;
                }
                self.info = info;
            }
        }
    }

    fn discard_wakeups(&mut self) {
        let mut waiting = || tokio::task::unconstrained(self.wakeups.next()).now_or_never();
        while let Some(Some(_)) = waiting() {}
    }
}
