//! The services and keys that are in force: those of the file, and a copy of the distributor's.

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use plimsoll_client::{Client, Error, ErrorKind};
use plimsoll_wire::registry::{
    Deployed, FileRequest, Key, LONG_POLL, Revisions, ServicesFile, Watch, hash_key,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};
use tracing::{debug, error, info, warn};

use crate::{
    access::Caller,
    logic::{self, Catalog, Service},
    problem::Problem,
};

/// After its start, a gateway holds requests back for so long while it has no copy yet.
const FIRST_READ: Duration = Duration::from_secs(1);
/// After a failure, and between two looks at a distributor that is too old.
const PAUSES: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(5));

/// One moment's services and keys. While no distributor answers, the last one stays in force.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub services: Catalog,
    /// Also those that have been removed.
    pub deployed: BTreeMap<String, Deployed>,
    /// By their hashes.
    keys: Arc<HashMap<String, Caller>>,
    revisions: Revisions,
    /// Until then, nobody can tell that a service or a key does not exist.
    is_read: bool,
}

impl Snapshot {
    pub(crate) fn service(&self, name: &str) -> Result<&Service, Problem> {
        if let Some(service) = self.services.get(name) {
            return Ok(service);
        }
        self.check_read()?;
        Err(Problem::missing(
            "no-such-process",
            format!("no service is named {name:?}"),
        ))
    }

    /// Whether a service's jobs are this gateway's to show.
    pub(crate) fn has_had(&self, name: &str) -> Result<bool, Problem> {
        match self.services.contains_key(name) || self.deployed.contains_key(name) {
            true => Ok(true),
            false => self.check_read().map(|()| false),
        }
    }

    /// What the live version hides is hidden of earlier versions' jobs too.
    pub(crate) fn hides_stderr(&self, name: &str) -> bool {
        (self.services.get(name)).is_some_and(|live| live.conduct.hide_stderr)
    }

    pub(crate) fn holder(&self, key: &str) -> Result<Option<Caller>, Problem> {
        self.check_read()?;
        Ok(self.keys.get(&hash_key(key)).cloned())
    }

    fn check_read(&self) -> Result<(), Problem> {
        let detail =
            "the gateway has yet to learn the deployed services and the keys from a distributor";
        self.is_read
            .then_some(())
            .ok_or_else(|| Problem::unavailable(detail))
    }
}

pub(crate) struct Registry {
    own: Catalog,
    current: watch::Sender<Arc<Snapshot>>,
    started: Instant,
}

impl Registry {
    pub(crate) fn new(own: Catalog) -> Self {
        let first = Snapshot {
            services: own.clone(),
            ..Snapshot::default()
        };
        Self {
            own,
            current: watch::Sender::new(Arc::new(first)),
            started: Instant::now(),
        }
    }

    pub(crate) fn now(&self) -> Arc<Snapshot> {
        self.current.borrow().clone()
    }

    pub(crate) fn changes(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.current.subscribe()
    }

    /// As [`Self::now`], but a gateway that has just started waits a little for its first copy.
    pub(crate) async fn once_read(&self) -> Arc<Snapshot> {
        if !self.current.borrow().is_read {
            let mut changes = self.changes();
            let read = Box::pin(timeout_at(
                self.started + FIRST_READ,
                changes.wait_for(|it| it.is_read),
            ));
            drop(read.await);
        }
        self.now()
    }

    pub(crate) async fn follow(&self, client: &Client) -> Infallible {
        let gateway = format!("{:016x}", getrandom::u64().unwrap_or_default());
        loop {
            match self.update(client, &gateway).await {
                Ok(()) => {}
                // The first release has neither.
                Err(cause) if cause.kind() == ErrorKind::Unexpected => {
                    (self.current).send_modify(|now| Arc::make_mut(now).is_read = true);
                    sleep(PAUSES.1).await;
                }
                Err(cause) => {
                    debug!("cannot read the deployed services and the keys: {cause}");
                    sleep(PAUSES.0).await;
                }
            }
        }
    }

    async fn update(&self, client: &Client, gateway: &str) -> Result<(), Error> {
        let old = self.now();
        let watch = Watch {
            gateway: gateway.into(),
            has: old.revisions.clone(),
        };
        let revisions: Revisions = client.ask("gateway.watch", &watch, LONG_POLL).await?;
        if revisions == old.revisions {
            return Ok(());
        }
        let mut new = Snapshot::clone(&old);
        if revisions.keys != old.revisions.keys {
            let keys = client.ask_list::<Key>("keys.list").await?.into_iter();
            let holders = keys.map(|key| {
                let id = key.id().into();
                (
                    key.hash,
                    Caller::Key {
                        owner: key.owner,
                        id,
                    },
                )
            });
            (new.keys, new.revisions.keys) = (Arc::new(holders.collect()), revisions.keys.clone());
            // A revocation does not wait for the services.
            self.current.send_replace(Arc::new(new.clone()));
        }
        if revisions.services != old.revisions.services {
            let deployed = client.ask_list::<Deployed>("services.list").await?;
            new.deployed = deployed
                .into_iter()
                .map(|it| (it.name.clone(), it))
                .collect();
            new.services = self.catalog(client, &new.deployed, &old).await?;
        }
        (new.revisions, new.is_read) = (revisions, true);
        self.current.send_replace(Arc::new(new));
        Ok(())
    }

    async fn catalog(
        &self,
        client: &Client,
        deployed: &BTreeMap<String, Deployed>,
        old: &Snapshot,
    ) -> Result<Catalog, Error> {
        let (mut catalog, mut files) = (self.own.clone(), BTreeMap::new());
        for (name, version) in deployed
            .iter()
            .filter_map(|(name, it)| Some((name, it.live_version()?)))
        {
            let (number, bundle) = (version.number, version.bundle.clone());
            let mut service = old.services.get(name).cloned();
            let is_it = |it: &Arc<Service>| {
                it.deployed == Some(number) && it.base.bundle.iter().any(|it| it.object == bundle)
            };
            if !service.as_ref().is_some_and(is_it) {
                let file = match files.entry(&version.bundle) {
                    Entry::Occupied(file) => file.into_mut(),
                    Entry::Vacant(place) => {
                        let request = FileRequest {
                            bundle: bundle.clone(),
                        };
                        let file = client.ask("services.file", &request, Duration::ZERO);
                        place.insert(match file.await {
                            Ok(ServicesFile { text }) => {
                                logic::parse_in(text.as_bytes(), Some(&bundle))
                                    .map_err(|mistake| format!("upgrade this gateway: {mistake}"))
                            }
                            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                                Err("its services.toml is lost: deploy a new version".into())
                            }
                            Err(cause) => return Err(cause),
                        })
                    }
                };
                match file
                    .as_mut()
                    .map(|all| all.remove(name).and_then(Arc::into_inner))
                {
                    Ok(Some(mut new)) => {
                        info!("serving version {number} of `{name}`");
                        if self.own.contains_key(name) {
                            warn!("the deployed `{name}` takes the place of the one in --services");
                        }
                        new.deployed = Some(number);
                        service = Some(Arc::new(new));
                    }
                    Ok(None) => error!("version {number} of `{name}` is not in its own file"),
                    Err(why) => error!("cannot serve version {number} of `{name}`: {why}"),
                }
            }
            catalog.extend(service.map(|service| (name.clone(), service)));
        }
        Ok(catalog)
    }
}
