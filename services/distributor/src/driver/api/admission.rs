//! Which queries are taken on, so that no client's can crowd out the others'.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use async_nats::Message;
use plimsoll_wire::Login;
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

/// Nothing says when a caller has gone. So past this many waits, the oldest is told to ask again.
const MAX_WAITS: usize = 20_000;
/// Other queries under way, in all and of one client. Past these, a query is told to ask again.
const MAX_QUERIES: usize = 20_000;
const MAX_OF_A_CLIENT: usize = 5000;
/// One client's reads of JetStream at once. The rest of its reads wait behind those of others.
const READS_OF_A_CLIENT: usize = 32;

tokio::task_local! {
    /// Of the client whose query a task answers.
    static READS: Arc<Semaphore>;
}

#[derive(Default)]
pub(super) struct Admission {
    clients: HashMap<Box<str>, Client>,
    /// By age. Dropping one ends its wait.
    waits: BTreeMap<u64, oneshot::Sender<()>>,
    queries: usize,
    admitted: u64,
}

struct Client {
    reads: Arc<Semaphore>,
    waits: usize,
    queries: usize,
}

/// A query's place, to be given back.
pub(super) struct Pass {
    client: Box<str>,
    reads: Arc<Semaphore>,
    wait: Option<(u64, oneshot::Receiver<()>)>,
}

/// A client is known by its login, however many connections that has, or else by its inbox: the reply
/// subject without its last token.
pub(super) fn client_of(message: &Message) -> &str {
    if let Some((Some(_), rest)) = Login::split(&message.subject) {
        return &message.subject[..message.subject.len() - rest.len()];
    }
    let reply = message.reply.as_deref().unwrap_or_default();
    reply.rsplit_once('.').map_or(reply, |(inbox, _)| inbox)
}

pub(super) fn is_by_login(message: &Message) -> bool {
    matches!(Login::split(&message.subject), Some((Some(_), _)))
}

impl Admission {
    pub(super) fn admit(&mut self, message: &Message, is_wait: bool) -> Option<Pass> {
        let name = client_of(message);
        let of_client = self.clients.get(name).map_or(0, |client| client.queries);
        if !is_wait && (self.queries >= MAX_QUERIES || of_client >= MAX_OF_A_CLIENT) {
            return None;
        }
        // Or it would push out everyone else's.
        let waits = self.clients.get(name).map_or(0, |client| client.waits);
        if is_wait && waits >= MAX_WAITS / 2 && is_by_login(message) {
            return None;
        }
        let client = self.clients.entry(name.into()).or_insert_with(|| Client {
            reads: Arc::new(Semaphore::new(READS_OF_A_CLIENT)),
            waits: 0,
            queries: 0,
        });
        let wait = is_wait.then(|| {
            if self.waits.len() >= MAX_WAITS {
                self.waits.pop_first();
            }
            let (sender, dropped) = oneshot::channel();
            self.admitted += 1;
            self.waits.insert(self.admitted, sender);
            (self.admitted, dropped)
        });
        client.waits += usize::from(is_wait);
        client.queries += usize::from(!is_wait);
        self.queries += usize::from(!is_wait);
        Some(Pass {
            client: name.into(),
            reads: client.reads.clone(),
            wait,
        })
    }

    pub(super) fn release(&mut self, pass: Pass) {
        let client = (self.clients.get_mut(&pass.client)).expect("it has a query");
        match pass.wait {
            Some((number, _)) => {
                self.waits.remove(&number);
                client.waits -= 1;
            }
            None => (client.queries, self.queries) = (client.queries - 1, self.queries - 1),
        }
        if client.waits + client.queries == 0 {
            self.clients.remove(&pass.client);
        }
    }
}

impl Pass {
    /// Answers the query. `None` if it is a wait, and has had to make way.
    pub(super) async fn run<T>(&mut self, query: impl Future<Output = T>) -> Option<T> {
        let query = READS.scope(self.reads.clone(), query);
        match &mut self.wait {
            Some((_, dropped)) => tokio::select! {
                biased;
                _ = dropped => None,
                answer = query => Some(answer),
            },
            None => Some(query.await),
        }
    }
}

/// Waits for a turn to read among the same client's queries, and then among all.
pub(super) async fn turn(all: &Semaphore) -> Option<(SemaphorePermit<'_>, impl Sized)> {
    let own = match READS.try_with(Arc::clone) {
        Ok(reads) => reads.acquire_owned().await.ok(),
        Err(_) => None,
    };
    Some((all.acquire().await.ok()?, own))
}
