//! The depot: stores the logs and files of nodes and of users, who may not write to JetStream.
//!
//! It has a thread and a connection of its own, so that a flood of output delays no order and no
//! write to the queue. It remembers nothing that a successor would need.

mod checkpoints;
mod delivered;
mod expiry;
mod holdings;
mod logs;
mod quotas;
mod shared;
mod sources;
mod transfers;
mod uploads;
mod users;
mod weighing;

use std::{
    collections::HashSet,
    io,
    sync::{Arc, Mutex},
};

use async_nats::SubscribeError;
use plimsoll_bus::{Bus, Error, Store, StoreError, allocator};
use plimsoll_wire::{AttemptId, Login, Seq, subjects::Channel};
use tokio::{
    runtime,
    sync::{self, Notify, oneshot, watch},
    task::JoinSet,
    time::Instant,
};

use super::{Core, keys, registry::Registry, requests::RETRY_AFTER, visitor::Visitor};
use crate::logic::{Distributor, Record};

/// Readers that wait for output share this many bells, by job.
const BELLS: usize = 256;

/// The depot's thread and connection, which outlast times in office.
pub(crate) struct Site {
    bus: Bus,
    /// Only receives users' writes, so that no node's request and no answer of the store's waits
    /// behind a burst of them.
    from_users: Bus,
    thread: runtime::Handle,
    /// Dropping it ends the thread.
    _alive: oneshot::Sender<()>,
}

pub(super) struct Depot {
    bus: Bus,
    visitor: Visitor,
    registry: Arc<Registry>,
    max_log_bytes: u64,
    written: [Notify; BELLS],
    /// The uploads that jobs have read, by `nuid`. Each sweep drops those that are gone.
    used: Mutex<HashSet<String>>,
    checkpoints: Mutex<checkpoints::Checkpoints>,
    quotas: Mutex<quotas::Quotas>,
    /// When the quotas were last told the store's free room.
    measured: sync::Mutex<Option<Instant>>,
    opened: Instant,
    /// Whether a sweep has counted users' files since then, and the call for one that does.
    counted: watch::Sender<bool>,
    count_wanted: Notify,
    /// Held while a sweep runs.
    last_sweep: sync::Mutex<expiry::LastSweep>,
    delivered: sync::Mutex<delivered::Delivered>,
    /// Rung when the store is seen to be crowded.
    crowded: Notify,
    weighing_wanted: Notify,
}

/// Reads what [`AttemptId`] displays.
fn attempt_of(text: &str) -> Option<AttemptId> {
    let (seq, assignment) = text.split_once('-')?;
    Some(AttemptId(seq.parse().ok()?, assignment.parse().ok()?))
}

fn start_thread() -> io::Result<(runtime::Handle, oneshot::Sender<()>)> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let (handle, (alive, dropped)) = (runtime.handle().clone(), oneshot::channel());
    let thread = std::thread::Builder::new().name("depot".into());
    thread.spawn(move || runtime.block_on(dropped))?;
    Ok((handle, alive))
}

async fn connect_again(first: &Bus) -> Result<Bus, Error> {
    loop {
        match first.second().await {
            Err(error @ Error::Unreachable { .. }) => first
                .troubles()
                .failed("cannot connect a second time", error),
            settled => return settled,
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

impl Site {
    pub(crate) async fn connect(first: &Bus) -> Result<Self, Error> {
        allocator::return_large_buffers();
        let no_thread = |cause| Error::Settings(format!("cannot start a thread: {cause}"));
        let (thread, alive) = start_thread().map_err(no_thread)?;
        // A replay of records that hold output can take ten megabytes, for a moment.
        thread.spawn(allocator::return_free_pages());
        let first = first.clone();
        let connections = thread.spawn(async move {
            let bus = connect_again(&first).await?;
            // Users have passwords. Managed servers, which count connections, challenge a key.
            let server = bus.client().server_info();
            let from_users = match server.auth_required && server.nonce.is_empty() {
                true => connect_again(&bus).await?,
                false => bus.clone(),
            };
            Ok::<_, Error>((bus, from_users))
        });
        let (bus, from_users) = connections
            .await
            .map_err(|cause| no_thread(cause.into()))??;
        Ok(Self {
            bus,
            from_users,
            thread,
            _alive: alive,
        })
    }

    /// Serves until `tasks` is dropped.
    pub(super) async fn open(
        &self,
        tasks: &mut JoinSet<()>,
        visitor: Visitor,
        registry: Arc<Registry>,
        max_log_bytes: u64,
    ) -> Result<Arc<Depot>, SubscribeError> {
        let namespace = self.bus.namespace();
        let transfers = self
            .bus
            .subscribe_whole(Channel::Depot.of_all(namespace))
            .await?;
        let readers = self.bus.subscribe_to_query("job.logs").await?;
        let writes = Login::any_subject(namespace, "files.>");
        let writes = self.from_users.client().subscribe(writes).await?;
        let depot = Arc::new(Depot {
            bus: self.bus.clone(),
            visitor,
            registry,
            max_log_bytes,
            written: std::array::from_fn(|_| Notify::new()),
            used: Mutex::default(),
            checkpoints: Mutex::default(),
            quotas: Mutex::default(),
            measured: sync::Mutex::default(),
            opened: Instant::now(),
            counted: watch::Sender::new(false),
            count_wanted: Notify::new(),
            last_sweep: sync::Mutex::new(expiry::LastSweep::since(Instant::now())),
            delivered: sync::Mutex::default(),
            crowded: Notify::new(),
            weighing_wanted: Notify::new(),
        });
        tasks.spawn_on(transfers::serve(depot.clone(), transfers), &self.thread);
        tasks.spawn_on(logs::serve(depot.clone(), readers), &self.thread);
        tasks.spawn_on(users::serve(depot.clone(), writes), &self.thread);
        tasks.spawn_on(delivered::run(depot.clone()), &self.thread);
        tasks.spawn_on(expiry::run(depot.clone()), &self.thread);
        tasks.spawn_on(weighing::run(depot.clone()), &self.thread);
        Ok(depot)
    }
}

impl Depot {
    /// Asks the logic something, in the driver's loop.
    async fn consult<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&Distributor) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        self.visit(move |core| ask(&core.logic)).await
    }

    async fn visit<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        Ok(self.visitor.visit(ask).await?)
    }

    async fn stored_record(&self, seq: Seq) -> Result<Option<Record>, StoreError> {
        let key = Store::Queue.key(self.bus.namespace(), &keys::job(seq));
        let found = self.bus.read_last(Store::Queue, &key).await?;
        Ok(found.and_then(|found| Record::decode(&found.payload)))
    }

    fn bell(&self, seq: Seq) -> &Notify {
        &self.written[seq as usize % BELLS]
    }

    fn used(&self) -> std::sync::MutexGuard<'_, HashSet<String>> {
        self.used.lock().expect("no holder panics")
    }
}
