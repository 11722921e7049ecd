//! Answering queries. Each is a task of its own, which visits the logic but never delays it.

mod admission;
mod batches;
mod buffer;
mod cancel;
mod details;
mod dismiss;
mod history;
mod jobs;
mod kinds;
mod lines;
mod list;
mod owners;
mod pages;
mod registry;
mod workers;

use std::sync::Arc;

use async_nats::Message;
use bytes::Bytes;
use futures_util::StreamExt;
use plimsoll_bus::{Bus, Queries, StoreError};
use plimsoll_protocol::{
    MAX_JOB_BYTES, OwnerName,
    api::{ApiError, DrainRequest, Drained, ErrorCode, Status},
};
use plimsoll_wire::Login;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::{
    sync::{Mutex, Notify, Semaphore, mpsc},
    task::{JoinSet, yield_now},
};

pub(super) use self::jobs::Place;
use self::{
    admission::{Admission, Pass},
    lines::Lines,
};
use super::{
    Core,
    callbacks::{Callbacks, MAX_SUBSCRIBER_BYTES},
    depot::Depot,
    encode, ready,
    registry::Registry,
    visitor::{NotNow, Visitor},
};
use crate::logic::views;
use crate::logic::{Drain, Input, Setting};

/// Queries that read JetStream at once, so that a flood of them cannot crowd out the queue's reads.
const MAX_READING: usize = 64;
/// No request has a reason to be longer, unless it has a job in it.
const MAX_REQUEST_BYTES: usize = 4096;
/// Of a kind or a batch, as in a job.
const MAX_NAME_BYTES: usize = 200;
/// After this, `status` names a trouble in place of the figures.
const STATUS_PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);

/// The queries that a user's login may not ask, and what each does.
const FOR_ADMINS: &[(&str, &str)] = &[
    ("node.drain", "drain a node"),
    ("kinds.cap", "set or lift a cap"),
    ("resources.cap", "change a pool"),
    ("kinds.forget", "have a kind forgotten"),
    ("workers.keep", "have workers kept"),
    ("gateway.watch", "run a gateway"),
    ("services.file", "read a service's file"),
    ("services.deploy", "deploy"),
    ("services.switch", "change a service"),
    ("services.forget", "change a service"),
    ("keys.list", "list keys"),
    ("keys.change", "add or revoke keys"),
    ("callbacks.add", "ask for a callback"),
    ("callbacks.take", "make callbacks"),
    ("callbacks.report", "make callbacks"),
    ("job.dismiss", "dismiss a job"),
    ("files.make_room", "have room made"),
];

pub(super) struct Api {
    bus: Bus,
    registry: Arc<Registry>,
    depot: Arc<Depot>,
    callbacks: Arc<Callbacks>,
    visitor: Visitor,
    reading: Semaphore,
    /// A setting is checked and made in one turn, so that two cannot both take the last free place.
    storing: Mutex<()>,
    /// `usage` is added up for one query at a time, since each may hold every kind's totals.
    summing: Mutex<()>,
    buffer: Mutex<buffer::Buffer>,
    history: Mutex<Option<history::Reader>>,
    snapshots: Mutex<list::Snapshots>,
}

pub(super) async fn answer(
    api: Api,
    mut requests: Queries,
    calls: mpsc::Sender<Message>,
    history_wanted: Arc<Notify>,
) {
    let api = Arc::new(api);
    let (mut chores, mut queries) = (JoinSet::new(), JoinSet::new());
    chores.spawn(api.clone().keep_history(history_wanted));
    chores.spawn(api.clone().watch_buffer());
    chores.spawn(api.clone().keep_callbacks());
    let (mut admission, mut lines) = (Admission::default(), Lines::new());
    let line_up = |lines: &mut Lines<Asked>, message: Message| {
        let query = query_of(&message);
        let most = match query {
            "workers.keep" => MAX_JOB_BYTES,
            // JSON can make a file twice as long, and the rest is its services' names.
            "services.deploy" => 3 * plimsoll_wire::registry::MAX_FILE_BYTES,
            "callbacks.add" => MAX_SUBSCRIBER_BYTES,
            _ => MAX_REQUEST_BYTES,
        };
        if matches!(query, "call" | "call.probe") {
            if let Err(refused) = calls.try_send(message) {
                let mut error = unavailable("calls come faster than they can be read");
                error.busy = matches!(refused, mpsc::error::TrySendError::Full(_));
                api.bus.reply(&refused.into_inner(), failure(&error));
            }
        } else if matches!(query, "nodes" | "job.logs" | "troubles") {
            // The monitor's, the depot's, and any service's.
        } else if message.payload.len() > most {
            let error = bad_request(format!("it is longer than {most} bytes"));
            api.bus.reply(&message, failure(&error));
        } else {
            let (client, by_login) = (
                admission::client_of(&message).to_owned(),
                admission::is_by_login(&message),
            );
            let (api, reply) = (api.clone(), None);
            let asked = Asked {
                api,
                message,
                reply,
            };
            match by_login && lines.is_crowded_by(&client) {
                true => asked.send(failure(&unavailable(
                    "too many of this login's queries wait",
                ))),
                false => lines.add(client, asked),
            }
        }
    };
    loop {
        tokio::select! {
            biased;
            Some(Ok(pass)) = queries.join_next(), if lines.is_empty() => admission.release(pass),
            Some(message) = requests.next(), if lines.is_empty() => line_up(&mut lines, message),
            () = yield_now(), if !lines.is_empty() => {}
            else => return,
        }
        while let Some(Ok(pass)) = queries.try_join_next() {
            admission.release(pass);
        }
        while lines.has_room()
            && let Some(Some(message)) = ready(requests.next())
        {
            line_up(&mut lines, message);
        }
        lines.take_round(|asked| {
            let query = query_of(&asked.message);
            match admission.admit(&asked.message, query == "job.wait") {
                Some(pass) => drop(queries.spawn(asked.answer(pass))),
                None => asked.send(failure(&unavailable("too many queries are under way"))),
            }
        });
    }
}

/// A query, which is answered even if this time in office ends first.
struct Asked {
    api: Arc<Api>,
    message: Message,
    reply: Option<Bytes>,
}

impl Asked {
    async fn answer(self, mut pass: Pass) -> Pass {
        let reply = pass.run(self.api.dispatch(&self.message)).await;
        let reply = reply.unwrap_or_else(|| Err(unavailable("too many waits are under way")));
        self.send(reply.unwrap_or_else(|error| failure(&error)));
        pass
    }

    fn send(mut self, reply: Bytes) {
        self.reply = Some(reply);
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        let reply = self.reply.take().unwrap_or_else(|| failure(&changing()));
        self.api.bus.reply(&self.message, reply);
    }
}

impl Api {
    pub(super) fn new(
        bus: &Bus,
        registry: Arc<Registry>,
        depot: Arc<Depot>,
        callbacks: Arc<Callbacks>,
        visitor: Visitor,
    ) -> Self {
        Self {
            bus: bus.clone(),
            registry,
            depot,
            callbacks,
            visitor,
            reading: Semaphore::new(MAX_READING),
            storing: Mutex::default(),
            summing: Mutex::default(),
            buffer: Mutex::default(),
            history: Mutex::default(),
            snapshots: Mutex::default(),
        }
    }

    async fn dispatch(&self, message: &Message) -> Result<Bytes, ApiError> {
        let query = query_of(message);
        let login = Login::split(&message.subject).and_then(|(login, _)| login);
        let user = login.as_ref().and_then(Login::confined_to);
        if let Some((_, what)) = FOR_ADMINS.iter().find(|(name, _)| *name == query) {
            require_admin(user, what)?;
        }
        let in_office = || self.check_office();
        match query {
            "status" => reply(self.status().await),
            "job.get" => reply(self.get(parse(message)?).await),
            "job.wait" => reply(self.wait(parse(message)?).await),
            "job.cancel" => self.cancel(parse(message)?, user).await,
            "jobs.list" => reply(self.list(parse(message)?).await),
            "batches" => reply(batches::list(self, parse(message)?).await),
            "batch.update" => reply(batches::update(self, parse(message)?, user).await),
            "queue" => reply(self.queue().await),
            "counters" => reply(self.visit(|core| views::counters(&core.logic)).await),
            "kinds.cap" => reply(self.cap(parse(message)?).await),
            "node.drain" => reply(self.drain(parse(message)?).await),
            "kinds" => reply(self.kinds(parse(message)?).await),
            "kinds.forget" => reply(self.forget_kind(parse(message)?).await),
            "owners" => reply(self.owners(parse(message)?).await),
            "owners.set" => reply(self.set_owner(parse(message)?, user).await),
            "usage" => reply(self.usage(parse(message)?).await),
            "resources" => reply(self.visit(|core| views::resource_pools(&core.logic)).await),
            "resources.cap" => reply(self.cap_resource(parse(message)?).await),
            "call.get" => reply(self.get_call(parse(message)?).await),
            "workers" => reply(self.workers(parse(message)?).await),
            "workers.keep" => reply(self.keep(parse(message)?, message).await),
            "callbacks.add" => reply(self.callbacks.add(parse(message)?, in_office).await),
            "callbacks.take" => reply(self.callbacks.take(parse(message)?, in_office).await),
            "callbacks.report" => Ok(encode(&self.callbacks.report(parse(message)?).await)),
            "job.dismiss" => reply(self.dismiss(parse(message)?).await),
            "files.make_room" => {
                let made = self.depot.make_room().await;
                reply(made.map(|()| json!({})).map_err(unavailable))
            }
            _ => self.ask_registry(query, message, login.as_ref()).await,
        }
    }

    async fn keep_callbacks(self: Arc<Self>) {
        let api = &self;
        let find = |id| async move { api.find(&id).await };
        self.callbacks.keep(find).await;
    }

    /// Runs a function in the driver's loop.
    async fn visit<T: Send + 'static>(
        &self,
        visit: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        Ok(self.visitor.visit(visit).await?)
    }

    /// Returns once the lease has been valid since the call. The loop checks it between two visits.
    async fn check_office(&self) -> Result<(), ApiError> {
        self.visit(|_| ()).await?;
        self.visit(|_| ()).await
    }

    async fn read<T>(
        &self,
        request: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, ApiError> {
        let _turn = admission::turn(&self.reading).await;
        request.await.map_err(unavailable)
    }

    /// Returns once a drain or a cap is stored, and in force.
    async fn set(&self, setting: Setting) -> Result<(), ApiError> {
        let done = self
            .visit(|core| core.request(|ticket| Input::Set { setting, ticket }))
            .await?;
        match done.await {
            Ok(Ok(())) => Ok(()),
            _ => Err(unavailable("the change could not be stored")),
        }
    }

    async fn status(&self) -> Result<Status, ApiError> {
        let troubles = self.bus.all_troubles();
        let mut visit = std::pin::pin!(self.visit(|core| views::status(&core.logic)));
        let mut status = match tokio::time::timeout(STATUS_PATIENCE, &mut visit).await {
            Ok(status) => status?,
            // A leader that cannot renew its lease takes no visits.
            Err(_) => match troubles.first().filter(|trouble| !trouble.mended) {
                Some(trouble) => return Err(unavailable(trouble)),
                None => visit.await?,
            },
        };
        status.troubles = troubles;
        status.leader = self.bus.name().into();
        status.version = env!("CARGO_PKG_VERSION").into();
        Ok(status)
    }

    async fn drain(&self, request: DrainRequest) -> Result<Drained, ApiError> {
        let DrainRequest {
            node, now, undo, ..
        } = request;
        if now && undo {
            return Err(bad_request("give `now` or `undo`, not both"));
        }
        let _turn = self.storing.lock().await;
        let unknown = ApiError::new(
            ErrorCode::NotFound,
            format!("no node named {node} has been seen in the last hour"),
        );
        let name = node.clone();
        self.visit(move |core| views::drained(&core.logic, &name))
            .await?
            .ok_or(unknown.clone())?;

        let drain = (!undo).then(|| Drain::new(now));
        self.set(Setting::Drain(node.clone(), drain)).await?;
        let drained = self.visit(move |core| views::drained(&core.logic, &node));
        drained.await?.ok_or(unknown)
    }
}

fn require_admin(user: Option<&OwnerName>, what: &str) -> Result<(), ApiError> {
    match user {
        Some(user) => Err(bad_request(format!(
            "the user {user} may not {what}: ask an admin"
        ))),
        None => Ok(()),
    }
}

fn check_name(field: &str, name: &str) -> Result<(), ApiError> {
    match (1..=MAX_NAME_BYTES).contains(&name.len()) {
        true => Ok(()),
        false => Err(bad_request(format!(
            "`{field}` must be 1 to {MAX_NAME_BYTES} bytes long"
        ))),
    }
}

fn query_of(message: &Message) -> &str {
    let rest = Login::split(&message.subject).map(|(_, rest)| rest);
    (rest.and_then(|rest| rest.strip_prefix("api."))).unwrap_or_default()
}

fn parse<T: DeserializeOwned>(message: &Message) -> Result<T, ApiError> {
    let body = Some(message.payload.trim_ascii()).filter(|body| !body.is_empty());
    serde_json::from_slice(body.unwrap_or(b"{}")).map_err(bad_request)
}

fn reply(result: Result<impl Serialize, ApiError>) -> Result<Bytes, ApiError> {
    result.map(|value| encode(&value))
}

pub(super) fn failure(error: &ApiError) -> Bytes {
    encode(&json!({ "error": error }))
}

fn no_such_query(query: &str) -> ApiError {
    bad_request(format!("there is no query {query:?}"))
}

pub(super) fn bad_request(cause: impl std::fmt::Display) -> ApiError {
    ApiError::new(ErrorCode::BadRequest, format!("bad request: {cause}"))
}

pub(super) fn changing() -> ApiError {
    NotNow::Changing.into()
}

pub(super) fn unavailable(cause: impl std::fmt::Display) -> ApiError {
    ApiError::new(ErrorCode::Unavailable, format!("{cause}: ask again"))
}
