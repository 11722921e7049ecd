//! One record of the state bucket, which is changed as a whole, by compare-and-set.
//!
//! It is never purged, since after a crash NATS can bring back an older value of a purged key.

use std::collections::VecDeque;

use plimsoll_bus::{Bus, Store};
use plimsoll_protocol::Size;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Failure;
use crate::{driver::encode, logic::FORMAT};

/// The changes that are known again if their requests are repeated, which happens within seconds.
const REMEMBERED: usize = 64;
const MAX_ID_BYTES: usize = 48;
/// The most that a record's contents may take. They must also fit one message, and one reply.
const MAX_BYTES: usize = 512 << 10;
/// Of a message: for its headers and the changes' ids.
const OVERHEAD: usize = 1024 + REMEMBERED * (MAX_ID_BYTES + 3);

#[derive(Default, Serialize, Deserialize)]
struct Stored<T> {
    v: u32,
    /// Counts the changes.
    number: u64,
    /// The latest ones' ids, the oldest first.
    changes: VecDeque<String>,
    contents: T,
}

pub(super) struct Document<T> {
    key: &'static str,
    stored: Stored<T>,
    /// The record's sequence; 0 while there is none.
    seq: u64,
    /// [`Bus::connects`] when it was last read whole. A NATS that restarts may have gone back.
    read_at: Option<u64>,
}

impl<T: Default + PartialEq + Serialize + DeserializeOwned> Document<T> {
    pub(super) fn new(key: &'static str) -> Self {
        Self {
            key,
            stored: Stored::default(),
            seq: 0,
            read_at: None,
        }
    }

    pub(super) fn get(&self) -> &T {
        &self.stored.contents
    }

    pub(super) fn revision(&self) -> String {
        let last = self.stored.changes.back().map_or("", String::as_str);
        format!("{}-{last}", self.stored.number)
    }

    pub(super) fn has_made(&self, id: &str) -> bool {
        self.stored.changes.iter().any(|made| made == id)
    }

    /// The bucket may have lost the record.
    pub(super) fn doubt(&mut self) {
        self.read_at = None;
    }

    /// Takes up another's write, or stores again what the bucket has lost.
    pub(super) async fn refresh(&mut self, bus: &Bus) -> Result<(), Failure> {
        let (subject, connects) = (Store::State.key(bus.namespace(), self.key), bus.connects());
        let newer = || bus.read_matching(Store::State, &subject, self.seq + 1);
        if self.read_at == Some(connects) && newer().await?.is_none() {
            return Ok(());
        }
        let (seq, stored) = match bus.read_last(Store::State, &subject).await? {
            Some(found) => {
                let stored = serde_json::from_slice::<Stored<T>>(&found.payload).ok();
                let stored = stored.filter(|stored| stored.v == FORMAT);
                (found.seq, stored.ok_or(Failure::Unreadable(self.key))?)
            }
            None => (0, Stored::default()),
        };
        if stored.number < self.stored.number {
            self.seq = bus.write(subject, encode(&self.stored), Some(seq)).await?;
        } else {
            (self.seq, self.stored) = (seq, stored);
        }
        self.read_at = Some(connects);
        Ok(())
    }

    /// Only for a change that adds something, so that taking something away always works.
    pub(super) fn check_size(&self, bus: &Bus, contents: &T, cure: &str) -> Result<(), Failure> {
        let fits = bus.client().max_payload().saturating_sub(OVERHEAD);
        let (most, other) = match fits < MAX_BYTES {
            true => (fits, ", or raise NATS's max_payload"),
            false => (MAX_BYTES, ""),
        };
        if encode(contents).len() <= most {
            return Ok(());
        }
        let (what, most) = (
            self.key.rsplit('.').next().unwrap_or_default(),
            Size(most as u64),
        );
        Err(Failure::Refused(format!(
            "the list of {what} would be larger than {most}: {cure}{other}"
        )))
    }

    pub(super) async fn change(
        &mut self,
        bus: &Bus,
        id: String,
        contents: T,
    ) -> Result<(), Failure> {
        if !(1..=MAX_ID_BYTES).contains(&id.len()) || !id.bytes().all(|b| b.is_ascii_alphanumeric())
        {
            let why = format!("`id` must be 1 to {MAX_ID_BYTES} letters or digits");
            return Err(Failure::Refused(why));
        }
        if contents == self.stored.contents {
            return Ok(());
        }
        let mut changes = self.stored.changes.clone();
        changes.push_back(id);
        changes.drain(..changes.len().saturating_sub(REMEMBERED));
        let next = Stored {
            v: FORMAT,
            number: self.stored.number + 1,
            changes,
            contents,
        };
        let subject = Store::State.key(bus.namespace(), self.key);
        let written = bus.write(subject, encode(&next), Some(self.seq)).await;
        // A write that failed may land yet. Its request then comes again, and finds its id.
        self.seq = written.inspect_err(|_| self.read_at = None)?;
        self.stored = next;
        Ok(())
    }
}
