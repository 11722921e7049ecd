//! The `services.toml` of each bundle that a kept version has. Each is a record of its own, which
//! is written before the catalog names it.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use plimsoll_bus::{Bus, Record, Store, StoreError, clock};
use plimsoll_protocol::Size;
use plimsoll_wire::registry::MAX_FILE_BYTES;
use serde::{Deserialize, Serialize};

use super::{FORGET, Failure, catalog::Catalog};
use crate::{
    driver::{encode, keys, requests::remove},
    logic::FORMAT,
};

/// A deposed leader's write to the catalog may yet name a file that is younger.
const GRACE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Stored {
    v: u32,
    bundle: String,
    text: String,
}

#[derive(Default)]
pub(super) struct Files {
    /// By bundle, with each record's sequence.
    known: HashMap<String, (u64, Stored)>,
    /// [`Bus::connects`] when the bucket was last read.
    read_at: Option<u64>,
}

fn subject(bus: &Bus, bundle: &str) -> String {
    Store::State.key(bus.namespace(), &keys::services_file(bundle))
}

fn decode(found: &Record) -> Option<Stored> {
    (serde_json::from_slice(&found.payload).ok()).filter(|stored: &Stored| stored.v == FORMAT)
}

pub(super) async fn read(bus: &Bus, bundle: &str) -> Result<Option<String>, StoreError> {
    let found = bus.read_last(Store::State, &subject(bus, bundle)).await?;
    let stored = found.as_ref().and_then(decode);
    Ok(stored.filter(|it| it.bundle == bundle).map(|it| it.text))
}

/// Also where the bucket has it, since a deposed leader may be about to purge that record.
async fn write(bus: &Bus, file: &Stored) -> Result<u64, StoreError> {
    let subject = subject(bus, &file.bundle);
    let last = bus.read_last(Store::State, &subject).await?;
    let after = last.map_or(0, |last| last.seq);
    bus.write(subject, encode(file), Some(after)).await
}

/// Should it come back after a crash, nothing names it.
async fn purge(bus: &Bus, bundle: &str, seq: u64) -> Result<(), StoreError> {
    remove(bus, Store::State, &keys::services_file(bundle), seq + 1).await
}

impl Files {
    pub(super) fn doubt(&mut self) {
        self.read_at = None;
    }

    /// Reads the files, removes the leftovers, and stores again those that the bucket has lost.
    pub(super) async fn settle(&mut self, bus: &Bus, catalog: &Catalog) -> Result<(), StoreError> {
        let connects = bus.connects();
        if self.read_at == Some(connects) {
            return Ok(());
        }
        let named: HashSet<_> = catalog.bundles().collect();
        let (mut missing, mut from) = (named.clone(), 1);
        let all = Store::State.key(bus.namespace(), keys::ALL_SERVICES_FILES);
        while let Some(found) = bus.read_matching(Store::State, &all, from).await? {
            from = found.seq + 1;
            let Some(file) = decode(&found) else { continue };
            if missing.remove(file.bundle.as_str()) {
                self.known.insert(file.bundle.clone(), (found.seq, file));
            } else if !named.contains(&*file.bundle) && clock::wall().since(found.time) > GRACE {
                purge(bus, &file.bundle, found.seq).await?;
            }
        }
        for bundle in missing {
            if let Some((seq, file)) = self.known.get_mut(bundle) {
                *seq = write(bus, file).await?;
            }
        }
        self.read_at = Some(connects);
        Ok(())
    }

    /// `catalog` is as it will be.
    pub(super) async fn add(
        &mut self,
        bus: &Bus,
        catalog: &Catalog,
        bundle: String,
        text: String,
    ) -> Result<(), Failure> {
        let refuse = |why| Err(Failure::Refused(why));
        let (file, room) = (
            Stored {
                v: FORMAT,
                bundle,
                text,
            },
            super::room(bus).await?,
        );
        let others: HashSet<_> = catalog.bundles().filter(|it| *it != file.bundle).collect();
        let others = others.iter().filter_map(|bundle| self.known.get(*bundle));
        let used: usize = others.map(|(_, other)| other.text.len()).sum();
        if file.text.len() > MAX_FILE_BYTES {
            let most = Size(MAX_FILE_BYTES as u64);
            return refuse(format!("services.toml is larger than {most}"));
        }
        if (used + file.text.len()) as u64 > room {
            return refuse(format!(
                "the services.toml of all kept versions would take more than {}: {FORGET}",
                Size(room)
            ));
        }
        let seq = write(bus, &file).await?;
        self.known.insert(file.bundle.clone(), (seq, file));
        Ok(())
    }

    pub(super) async fn drop_unused(
        &mut self,
        bus: &Bus,
        catalog: &Catalog,
    ) -> Result<(), StoreError> {
        let named: HashSet<_> = catalog.bundles().collect();
        for (bundle, (seq, _)) in &self.known {
            if !named.contains(bundle.as_str()) {
                purge(bus, bundle, *seq).await?;
            }
        }
        self.known.retain(|bundle, _| named.contains(&**bundle));
        Ok(())
    }
}
