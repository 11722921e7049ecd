//! The lease that picks one active monitor and one active distributor, and its driver.

pub mod logic;

use std::{fmt, pin::Pin, time::Duration};

use plimsoll_flow::Moment;
use tokio::{
    sync::watch,
    task::{JoinHandle, JoinSet},
};
use tracing::{debug, info, warn};

use self::logic::{Claim, Lease, Operation, Reply, Standing};
use crate::{Bus, Error, Store, StoreError, StoreSettings, clock};

/// Releasing only saves the standby a few seconds, so it must not delay a shutdown for long.
const RELEASE_PATIENCE: Duration = Duration::from_secs(1);

/// A service of which one instance leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Monitor,
    Distributor,
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Monitor => "monitor",
            Self::Distributor => "distributor",
        })
    }
}

/// Why a term must end.
#[derive(Debug)]
pub enum Ended {
    Deposed,
    /// With the store's name.
    StoreGone(String),
}

impl fmt::Display for Ended {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deposed => f.write_str("the lease is lost"),
            Self::StoreGone(name) => write!(f, "{name} was deleted"),
        }
    }
}

/// One term as the leader. A task renews the lease until this is dropped or released.
pub struct Leadership {
    bus: Bus,
    service: Service,
    epoch: u64,
    lease: watch::Receiver<Lease>,
    renewing: JoinHandle<()>,
}

impl Bus {
    /// Runs `serve` whenever this process leads, and stands by otherwise, until `shutdown`. `serve`
    /// returns `Ok` once it has seen `shutdown`, or an error that says why it must start afresh,
    /// as it must after [`Leadership::ended`].
    pub async fn take_turns<S: Future<Output = ()>, Why: fmt::Display>(
        &self,
        service: Service,
        stores: &StoreSettings,
        mut shutdown: Pin<&mut S>,
        serve: impl AsyncFn(&Leadership, Pin<&mut S>) -> Result<(), Why>,
    ) -> Result<(), Error> {
        let mut sharing = JoinSet::new();
        sharing.spawn(self.clone().share_troubles(service));
        tokio::select! {
            ready = self.ensure_stores(stores) => ready?,
            () = &mut shutdown => return Ok(()),
        }
        loop {
            let lead = tokio::select! {
                lead = self.lead(service, stores) => lead?,
                () = &mut shutdown => return Ok(()),
            };
            let served = serve(&lead, shutdown.as_mut()).await;
            lead.release().await;
            match served {
                Ok(()) => return Ok(()),
                Err(why) => warn!("starting afresh: {why}"),
            }
            tokio::select! {
                ready = self.restore_stores(stores) => ready?,
                () = &mut shutdown => return Ok(()),
            }
        }
    }

    /// Stands by until this process leads.
    async fn lead(&self, service: Service, stores: &StoreSettings) -> Result<Leadership, Error> {
        let mut lease = Lease::new(self.name().into(), fastrand::u64(..));
        let mut announced = false;
        let epoch = loop {
            if self.step(service, &mut lease).await == Some(StoreState::Missing) {
                self.restore_stores(stores).await?;
            }
            match lease.standing() {
                Standing::Leader { epoch, .. } if lease.is_valid(clock::now()) => break epoch,
                Standing::Deposed => lease = Lease::new(self.name().into(), fastrand::u64(..)),
                Standing::Standby if !announced => {
                    if let Some(leader) = lease.rival() {
                        info!("standing by: the active {service} is {leader}");
                        announced = true;
                    }
                }
                _ => {}
            }
        };
        info!(epoch, "{} is now the active {service}", self.name());
        // The names stay, so that a store which goes between two terms is reported.
        self.sightings().values_mut().for_each(|seen| *seen = None);
        let (publish, watched) = watch::channel(lease.clone());
        let bus = self.clone();
        let renewing = tokio::spawn(async move {
            while lease.standing() != Standing::Deposed {
                bus.step(service, &mut lease).await;
                publish.send_replace(lease.clone());
            }
            warn!("no longer the active {service}");
        });
        Ok(Leadership {
            bus: self.clone(),
            service,
            epoch,
            lease: watched,
            renewing,
        })
    }

    /// A service's lease as it is stored, with its revision.
    pub async fn read_lease(&self, service: Service) -> Result<Option<(u64, Claim)>, StoreError> {
        let record = self
            .read_last(Store::State, &self.lease_key(service))
            .await?;
        // An unreadable value counts as another process's claim, which expires in the same way.
        Ok(record.map(|r| {
            (
                r.seq,
                serde_json::from_slice(&r.payload).unwrap_or_default(),
            )
        }))
    }

    fn lease_key(&self, service: Service) -> String {
        Store::State.key(self.namespace(), &format!("lease.{service}"))
    }

    async fn write_lease(
        &self,
        service: Service,
        claim: &Claim,
        after: u64,
    ) -> Result<u64, StoreError> {
        let payload = serde_json::to_vec(claim).expect("a claim is plain data");
        let key = self.lease_key(service);
        self.write(key, payload.into(), Some(after)).await
    }

    /// Waits for the lease's next operation and carries it out.
    async fn step(&self, service: Service, lease: &mut Lease) -> Option<StoreState> {
        clock::sleep_until(lease.next_timeout()).await;
        let result = match lease.poll(clock::now(), clock::wall())? {
            Operation::Read => self.read_lease(service).await.map(Reply::Read),
            Operation::Write { claim, after } => {
                let written = self.write_lease(service, &claim, after).await;
                written.map(Reply::Written)
            }
        };
        let (reply, state) = match result {
            Ok(reply) => (reply, StoreState::Present),
            Err(StoreError::Missing) => (Reply::Read(None), StoreState::Missing),
            Err(error) => {
                debug!("the {service}'s lease: {error}");
                (Reply::Failed, StoreState::Present)
            }
        };
        lease.handle(clock::now(), reply);
        Some(state)
    }
}

#[derive(PartialEq)]
enum StoreState {
    Present,
    Missing,
}

impl Leadership {
    /// Higher than that of any earlier leader of this service.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Whether this process may act. While it may not, keep all state: the lease comes back
    /// unless another has taken it.
    pub fn is_valid(&self, now: Moment) -> bool {
        self.lease.borrow().is_valid(now)
    }

    /// Waits until the lease is valid, for ever if it is lost.
    pub async fn valid(&self) {
        let mut lease = self.lease.clone();
        if lease.wait_for(|l| l.is_valid(clock::now())).await.is_err() {
            std::future::pending().await
        }
    }

    /// Waits until another has taken over, or a store is gone. Drop all state then.
    pub async fn ended(&self) -> Ended {
        let (mut lease, bus) = (self.lease.clone(), self.bus.clone());
        // A task of its own, or it would be polled whenever the service is.
        let mut watch = JoinSet::new();
        watch.spawn(async move {
            tokio::select! {
                () = async { while lease.changed().await.is_ok() {} } => Ended::Deposed,
                store = bus.until_a_store_is_replaced() => Ended::StoreGone(store.name(bus.namespace())),
            }
        });
        let ended = watch.join_next().await.and_then(Result::ok);
        ended.unwrap_or(Ended::Deposed)
    }

    /// Lets a standby take over at once. Stop acting first.
    async fn release(self) {
        self.renewing.abort();
        let lease = self.lease.borrow().clone();
        let release = async {
            // A renewal may still be in flight, so the revision is read afresh.
            while let Ok(Some((revision, stored))) = self.bus.read_lease(self.service).await
                && let Some(claim) = lease.release(&stored)
                && let Err(StoreError::Conflict) =
                    self.bus.write_lease(self.service, &claim, revision).await
            {}
        };
        if tokio::time::timeout(RELEASE_PATIENCE, release)
            .await
            .is_err()
        {
            debug!("the {}'s lease is left to run out", self.service);
        }
    }
}

impl Drop for Leadership {
    fn drop(&mut self) {
        self.renewing.abort();
    }
}
