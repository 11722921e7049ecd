//! The contents of the two event streams, read as any JetStream client would read them.

use futures_util::{StreamExt, stream};
use plimsoll_protocol::{JobChange, JobEvent, JobId, NodeEvent};
use serde::de::DeserializeOwned;

use crate::{Cluster, until_some};

/// What has been read so far, so that a test which polls reads each event once.
#[derive(Default)]
pub(crate) struct History {
    jobs: Read<JobEvent>,
    nodes: Read<NodeEvent>,
}

struct Read<T> {
    events: Vec<T>,
    last: u64,
}

impl<T> Default for Read<T> {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            last: 0,
        }
    }
}

impl<T: DeserializeOwned + Clone> Read<T> {
    async fn catch_up(&mut self, nats: &async_nats::Client, name: String) -> Vec<T> {
        use async_nats::jetstream::stream::RawMessageErrorKind as Kind;
        let jetstream = async_nats::jetstream::new(nats.clone());
        until_some(&format!("the stream {name}"), async || {
            let stream = jetstream.get_stream(&name).await.ok()?;
            let unread = self.last + 1..=stream.cached_info().state.last_sequence;
            let reads = stream::iter(unread).map(|seq| stream.get_raw_message(seq));
            let mut reads = reads.buffered(64);
            while let Some(read) = reads.next().await {
                match read {
                    Ok(read) => self.events.push(parse(&read.payload)),
                    Err(error) if error.kind() == Kind::NoMessageFound => {}
                    Err(_) => return None,
                }
                self.last += 1;
            }
            Some(self.events.clone())
        })
        .await
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> T {
    let text = String::from_utf8_lossy(json);
    serde_json::from_str(&text).unwrap_or_else(|cause| panic!("not an event ({cause}): {text}"))
}

impl Cluster {
    /// Every job event that is stored by now, in order.
    pub async fn job_events(&self) -> Vec<JobEvent> {
        let stream = self.namespace().job_events_stream();
        let mut history = self.history.lock().await;
        history.jobs.catch_up(self.nats(), stream).await
    }

    /// Every node event that is stored by now, in order.
    pub async fn node_events(&self) -> Vec<NodeEvent> {
        let stream = self.namespace().node_events_stream();
        let mut history = self.history.lock().await;
        history.nodes.catch_up(self.nats(), stream).await
    }

    /// What has happened to one job by now.
    pub async fn changes(&self, id: &JobId) -> Vec<JobChange> {
        let events = self.job_events().await.into_iter();
        events.filter(|e| e.id == *id).map(|e| e.change).collect()
    }

    /// The first job event that matches, past or to come.
    pub async fn job_event(&self, what: &str, matches: impl Fn(&JobEvent) -> bool) -> JobEvent {
        let probe = async || self.job_events().await.into_iter().find(&matches);
        until_some(what, probe).await
    }

    /// The first event of a node with this `type`, past or to come.
    pub async fn node_event(&self, node: &str, event_type: &str) -> NodeEvent {
        let matches = |e: &NodeEvent| e.node.as_str() == node && e.event_type() == event_type;
        let probe = async || self.node_events().await.into_iter().find(matches);
        until_some(&format!("{event_type} of {node}"), probe).await
    }

    /// Waits for a job's `attempt`th start, counted from 1, and names its node.
    pub async fn started(&self, id: &JobId, attempt: u32) -> String {
        until_some(&format!("attempt {attempt} of {id}"), async || {
            let mut changes = self.changes(id).await.into_iter();
            changes.find_map(|change| match change {
                JobChange::Started(s) if s.attempt == attempt => Some(s.node.to_string()),
                _ => None,
            })
        })
        .await
    }
}
