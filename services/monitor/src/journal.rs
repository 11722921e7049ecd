//! Reads and writes the node-event stream.
//!
//! Reading asks the stream's leader for messages by sequence. Unlike a consumer, that cannot go
//! quiet after a restart or an election, and it says for certain when the end is reached.

use futures_util::future::join_all;
use plimsoll_bus::{Bus, Record, Store, StoreError};
use plimsoll_protocol::{Namespace, NodeEvent};

use crate::logic::{Input, Write};

/// Reads in flight while catching up. Well below the server's limit on queued API calls.
const WIDEST_READ: u64 = 256;

pub(crate) struct Page {
    pub(crate) events: Vec<Input>,
    /// How many to ask for next; 0 at the end of the stream.
    pub(crate) next_width: u64,
}

/// Up to `width` messages after a sequence.
pub(crate) async fn read(bus: &Bus, after: u64, width: u64) -> Result<Page, StoreError> {
    let reads = (1..=width).map(|ahead| bus.read_from(Store::NodeEvents, after + ahead));
    let mut page = Page {
        events: Vec::new(),
        next_width: (width * 2).min(WIDEST_READ),
    };
    for found in join_all(reads).await {
        let Some(record) = found? else {
            page.next_width = 0;
            break;
        };
        page.events.push(decode(bus.namespace(), &record));
    }
    Ok(page)
}

fn decode(namespace: &Namespace, record: &Record) -> Input {
    let event = serde_json::from_slice::<NodeEvent>(&record.payload).ok();
    Input::Stored {
        seq: record.seq,
        event: event.filter(|event| event.subject(namespace) == record.subject),
    }
}

/// Tries a write once. Without an answer there is nothing to tell: the logic asks again.
pub(crate) async fn write(bus: &Bus, write: Write) -> Option<Input> {
    let subject = write.event.subject(bus.namespace());
    let payload = serde_json::to_vec(&write.event).expect("an event is plain data");
    let written = bus.write(subject.clone(), payload.into(), Some(write.after));
    match written.await {
        Ok(seq) => Some(Input::Stored {
            seq,
            event: Some(write.event),
        }),
        Err(StoreError::Conflict) => {
            let last = bus.read_last(Store::NodeEvents, &subject).await.ok()?;
            let last = last.map_or(0, |record| record.seq);
            Some(Input::Conflict { write, last })
        }
        Err(_) => None,
    }
}
