//! The deployed services and the keys, which the distributor stores for the gateways.
//!
//! They are read after a takeover, and not during it. The bucket has the last word: whatever is
//! listed or changed is first compared with it, since a deposed leader may have written once more.

mod catalog;
mod document;
mod files;
mod keyring;
mod watchers;

use std::{collections::HashSet, sync::Arc, time::Duration};

use plimsoll_bus::{Bus, Store, StoreError, clock};
use plimsoll_protocol::api::{ApiError, ErrorCode};
use plimsoll_wire::registry::{
    CONFIRM_WITHIN, Change, Changed, Deploy, Deployed, Forget, Key, KeyChange, LONG_POLL,
    Revisions, Switch, Watch,
};
use tokio::{
    sync::{Mutex, MutexGuard, watch},
    time::{sleep, timeout},
};
use tracing::debug;

use self::{
    catalog::Catalog, document::Document, files::Files, keyring::Keyring, watchers::Watchers,
};
use super::{
    api::{bad_request, unavailable},
    keys,
};

/// How often a change that waits looks which gateways have gone silent.
const LOOK: Duration = Duration::from_millis(100);
/// What the services' files may take of the bucket, and callbacks again: at most so much, and this
/// part of one that has a size. Nobody could lead if it were full.
const MOST_ROOM: u64 = 16 << 20;
const ROOM_DIVISOR: u64 = 16;
const FORGET: &str = "drop old versions with `plimsoll services --forget`";

pub(super) struct Registry {
    bus: Bus,
    held: Mutex<Held>,
    /// Only one user's query waits for `held`, so that a flood of them delays no revocation.
    users: Mutex<()>,
    /// `None` until the records have been read.
    revisions: watch::Sender<Option<Revisions>>,
    watchers: watch::Sender<Watchers>,
}

struct Held {
    services: Document<Catalog>,
    keys: Document<Keyring>,
    files: Files,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    NotFound(String),
    #[error("this release cannot read the record {0}: upgrade the distributor")]
    Unreadable(&'static str),
    #[error("the distributor is changing")]
    Deposed,
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Store(error) if error.is_full() => bad_request(error),
            Failure::Store(error) => unavailable(error),
            Failure::Deposed => unavailable(failure),
            Failure::NotFound(what) => Self::new(ErrorCode::NotFound, what),
            other => Self::new(ErrorCode::BadRequest, other.to_string()),
        }
    }
}

/// The bytes that the services' files may take of the state bucket, and callbacks again.
pub(super) async fn room(bus: &Bus) -> Result<u64, StoreError> {
    let size = bus.room_in(Store::State).await?;
    Ok(size.map_or(MOST_ROOM, |size| MOST_ROOM.min(size / ROOM_DIVISOR)))
}

impl Registry {
    pub(super) fn new(bus: &Bus) -> Arc<Self> {
        Arc::new(Self {
            bus: bus.clone(),
            held: Mutex::new(Held {
                services: Document::new(keys::SERVICES),
                keys: Document::new(keys::GATEWAY_KEYS),
                files: Files::default(),
            }),
            users: Mutex::default(),
            revisions: watch::Sender::new(None),
            watchers: watch::Sender::default(),
        })
    }

    /// Reads the records, and while gateways watch, looks for writes that are not this leader's.
    pub(super) async fn follow(self: Arc<Self>) {
        let mut read_at = None;
        loop {
            let connects = self.note_connection();
            if read_at != Some(connects) || !self.watchers.borrow().is_empty(clock::now()) {
                match self.read_all().await {
                    Ok(()) => read_at = Some(connects),
                    Err(why) => debug!("cannot read the services and keys: {why}"),
                }
            }
            sleep(LONG_POLL).await;
        }
    }

    fn note_connection(&self) -> u64 {
        let connects = self.bus.connects();
        (self.watchers).send_modify(|all| all.note_connection(clock::now(), connects));
        connects
    }

    async fn read_all(&self) -> Result<(), Failure> {
        let held = &mut *self.current().await?;
        Ok(held.files.settle(&self.bus, held.services.get()).await?)
    }

    /// Stores again what a bucket that was deleted had.
    pub(super) async fn rescue(&self) -> Result<(), StoreError> {
        {
            let mut held = self.held.lock().await;
            held.services.doubt();
            held.keys.doubt();
            held.files.doubt();
        }
        match self.read_all().await {
            Err(Failure::Store(error)) => Err(error),
            _ => Ok(()),
        }
    }

    async fn current(&self) -> Result<MutexGuard<'_, Held>, Failure> {
        let mut held = self.held.lock().await;
        held.services.refresh(&self.bus).await?;
        held.keys.refresh(&self.bus).await?;
        self.announce(&held);
        Ok(held)
    }

    /// A leader that has slept finds requests that its successor has long since answered. One that
    /// falls asleep after this loses the compare-and-set.
    async fn to_change(
        &self,
        in_office: impl Future<Output = bool>,
    ) -> Result<MutexGuard<'_, Held>, Failure> {
        let held = self.current().await?;
        in_office.await.then_some(held).ok_or(Failure::Deposed)
    }

    fn announce(&self, held: &Held) {
        let now = Some(Revisions {
            services: held.services.revision(),
            keys: held.keys.revision(),
        });
        (self.revisions).send_if_modified(|known| std::mem::replace(known, now.clone()) != now);
    }

    pub(super) async fn watch(&self, Watch { gateway, has }: Watch) -> Result<Revisions, Failure> {
        (self.watchers).send_modify(|all| all.note(clock::now(), gateway, has.clone()));
        let mut revisions = self.revisions.subscribe();
        if revisions.borrow().is_none() {
            drop(self.current().await?);
        }
        let differs = revisions.wait_for(|now| now.as_ref() != Some(&has));
        drop(timeout(LONG_POLL, differs).await);
        Ok(self.revisions.borrow().clone().unwrap_or(has))
    }

    pub(super) async fn services(&self, is_user: bool) -> Result<Vec<Deployed>, Failure> {
        let _turn = match is_user {
            true => Some(self.users.lock().await),
            false => None,
        };
        Ok(self.current().await?.services.get().list())
    }

    pub(super) async fn keys(&self) -> Result<Vec<Key>, Failure> {
        Ok(self.current().await?.keys.get().list())
    }

    /// Those of all the versions that are kept.
    pub(super) async fn bundles(&self) -> Result<HashSet<String>, Failure> {
        let held = self.current().await?;
        Ok(held.services.get().bundles().map(String::from).collect())
    }

    pub(super) async fn file(&self, bundle: &str) -> Result<String, Failure> {
        let missing = || Failure::NotFound(format!("no version has the bundle {bundle:?}"));
        files::read(&self.bus, bundle).await?.ok_or_else(missing)
    }

    pub(super) async fn deploy(
        &self,
        Change { id, what }: Change<Deploy>,
        in_office: impl Future<Output = bool>,
    ) -> Result<Changed, Failure> {
        let mut guard = self.to_change(in_office).await?;
        let held = &mut *guard;
        if !held.services.has_made(&id) {
            let mut catalog = held.services.get().clone();
            catalog.deploy(&what, clock::wall())?;
            held.services.check_size(&self.bus, &catalog, FORGET)?;
            if self.bus.object(&what.bundle).await?.is_none() {
                let why = "the bundle is no longer in the file store: deploy it again";
                return Err(Failure::Refused(why.into()));
            }
            held.files.settle(&self.bus, held.services.get()).await?;
            (held.files.add(&self.bus, &catalog, what.bundle, what.text)).await?;
            held.services.change(&self.bus, id, catalog).await?;
            // Should this fail, the next deploy or leader removes the files of dropped versions.
            let _ = held.files.drop_unused(&self.bus, held.services.get()).await;
        }
        Ok(self.confirm(guard, |has| &has.services).await)
    }

    pub(super) async fn switch(
        &self,
        Change { id, what }: Change<Switch>,
        in_office: impl Future<Output = bool>,
    ) -> Result<Changed, Failure> {
        self.edit(id, in_office, |catalog| catalog.switch(&what))
            .await
    }

    pub(super) async fn forget(
        &self,
        Change { id, what }: Change<Forget>,
        in_office: impl Future<Output = bool>,
    ) -> Result<Changed, Failure> {
        self.edit(id, in_office, |catalog| catalog.forget(&what.name))
            .await
    }

    /// A change that adds nothing.
    async fn edit(
        &self,
        id: String,
        in_office: impl Future<Output = bool>,
        edit: impl FnOnce(&mut Catalog) -> Result<(), Failure>,
    ) -> Result<Changed, Failure> {
        let mut guard = self.to_change(in_office).await?;
        let held = &mut *guard;
        if !held.services.has_made(&id) {
            let mut catalog = held.services.get().clone();
            edit(&mut catalog)?;
            held.services.change(&self.bus, id, catalog).await?;
            let _ = held.files.drop_unused(&self.bus, held.services.get()).await;
        }
        Ok(self.confirm(guard, |has| &has.services).await)
    }

    pub(super) async fn change_keys(
        &self,
        Change { id, what }: Change<KeyChange>,
        in_office: impl Future<Output = bool>,
    ) -> Result<Changed, Failure> {
        let mut held = self.to_change(in_office).await?;
        if !held.keys.has_made(&id) {
            let mut keyring = held.keys.get().clone();
            match what {
                KeyChange::Add { owner, hash } => {
                    keyring.add(owner, hash, clock::wall())?;
                    held.keys.check_size(&self.bus, &keyring, "revoke some")?;
                }
                KeyChange::Revoke { owner, key } => keyring.revoke(&owner, key.as_deref())?,
            }
            held.keys.change(&self.bus, id, keyring).await?;
        }
        Ok(self.confirm(held, |has| &has.keys).await)
    }

    /// Waits until the gateways have one part as it is now, or as a later change has left it.
    async fn confirm(
        &self,
        held: MutexGuard<'_, Held>,
        part: fn(&Revisions) -> &String,
    ) -> Changed {
        self.announce(&held);
        self.note_connection();
        let (mut revisions, mut watchers) = (self.revisions.subscribe(), self.watchers.subscribe());
        let mut latest = || {
            revisions
                .borrow_and_update()
                .as_ref()
                .map(|now| part(now).clone())
        };
        let (began, mut recent) = (clock::now(), HashSet::<String>::from_iter(latest()));
        drop(held);
        loop {
            recent.extend(latest());
            let (now, is_recent) = (clock::now(), |has: &Revisions| recent.contains(part(has)));
            let (unconfirmed, is_awaited) = {
                let all = watchers.borrow_and_update();
                let is_awaited = all.is_gathering(now) || all.lacking(now, is_recent) > 0;
                (all.lacking(began, is_recent), is_awaited)
            };
            if !is_awaited || now.since(began) >= CONFIRM_WITHIN {
                return Changed { unconfirmed };
            }
            drop(timeout(LOOK, watchers.changed()).await);
        }
    }
}
