//! The jobs stream, other than through its consumer: reading ahead in it, and repairing it.

use plimsoll_bus::{Bus, Store, StoreError};
use plimsoll_wire::Seq;
use serde_json::{Value, json};
use tracing::warn;

use crate::logic::{Repair, Submission, Submits};

/// While the stream listens to this in place of the submit subject, a submit has no responder, and
/// its client tries again.
fn closed(bus: &Bus) -> String {
    format!("{}.jobs.closed", bus.namespace())
}

pub(super) async fn look(bus: &Bus, from: Option<Seq>) -> Result<Submits, StoreError> {
    let info = bus.info(Store::Jobs).await?;
    let is_empty = info.state.messages == 0;
    Ok(Submits {
        last_seq: info.state.last_seq,
        is_empty,
        is_closed: info.config["subjects"][0] == closed(bus),
        next: match from.filter(|_| !is_empty) {
            Some(from) => read_from(bus, from).await?,
            None => None,
        },
    })
}

/// The first message at or after a sequence.
pub(super) async fn read_from(bus: &Bus, seq: Seq) -> Result<Option<Submission>, StoreError> {
    let found = bus.read_from(Store::Jobs, seq).await?;
    Ok(found.map(|found| Submission {
        seq: found.seq,
        time: found.time,
        sender: super::sender(&found.subject, Some(&found.headers)),
        payload: found.payload,
        again: true,
    }))
}

pub(super) async fn delete(bus: &Bus, seq: Seq) -> Result<(), StoreError> {
    call(bus, "MSG.DELETE", json!({"seq": seq, "no_erase": true})).await
}

pub(super) async fn repair(bus: &Bus, repair: Repair) -> Result<(), StoreError> {
    let stream = Store::Jobs.stream(bus.namespace());
    let subjects = match repair {
        Repair::Close => {
            warn!(
                "{stream} has lost its last messages, and gives out their sequences again: \
                 it takes no submits until it has been moved past them. \
                 Jobs that had yet to enter the queue are lost"
            );
            json!([closed(bus)])
        }
        Repair::Advance(seq) => return call(bus, "PURGE", json!({ "seq": seq })).await,
        Repair::Open => {
            warn!("{stream} takes submits again");
            json!(plimsoll_bus::submit_subjects(bus.namespace()))
        }
    };
    let mut config = bus.info(Store::Jobs).await?.config;
    config["subjects"] = subjects;
    call(bus, "UPDATE", config).await
}

async fn call(bus: &Bus, name: &str, request: Value) -> Result<(), StoreError> {
    let api = format!("STREAM.{name}.{}", Store::Jobs.stream(bus.namespace()));
    let reply = bus.api::<serde_json::Map<_, _>>(&api, request).await;
    reply.map(drop)
}
