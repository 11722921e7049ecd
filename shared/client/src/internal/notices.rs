//! What a server tells its client unasked: that it refuses something, or is about to stop.

use std::{
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_nats::{ClientError, ConnectErrorKind, Event};
use tokio::sync::watch;
use tracing::{info, warn};

use super::{Connection, Joined, Role, Troubles, connection::Shared};

const CANNOT_SUBSCRIBE: &str = "cannot subscribe";
/// Time for the answers that are on their way, since a submit whose answer is lost is in doubt.
const LAST_ANSWERS: Duration = Duration::from_millis(250);

pub(super) struct Notices {
    pub(super) role: Role,
    pub(super) troubles: Troubles,
    pub(super) connection: OnceLock<Weak<Shared>>,
    /// Set while a client is about to leave its server, and sends nothing new.
    pub(super) is_leaving: AtomicBool,
    /// The server's latest complaint about this login's permissions, once someone has asked for them.
    pub(super) denial: OnceLock<watch::Sender<Option<String>>>,
    pub(super) joined: Option<Arc<Joined>>,
}

impl Notices {
    pub(super) fn on(&self, event: Event) {
        match event {
            Event::Connected => {
                self.troubles.clear(CANNOT_SUBSCRIBE);
                self.joined.iter().for_each(|joined| joined.tried(false));
                if self.role != Role::Client {
                    info!("connected to NATS");
                }
            }
            Event::Disconnected => warn!("lost the connection to NATS; trying again"),
            Event::ServerError(error) => self.on_error(&error.to_string()),
            Event::ClientError(ClientError::Other(why)) => {
                let was_refused = why == ConnectErrorKind::AuthorizationViolation.to_string();
                self.joined
                    .iter()
                    .for_each(|joined| joined.tried(was_refused));
            }
            Event::SlowConsumer(_) => {
                let cause = "they come faster than this process reads them";
                self.troubles.failed("messages are dropped", cause);
            }
            Event::LameDuckMode => {
                if let Some(shared) = self.connection.get().and_then(Weak::upgrade) {
                    tokio::spawn(Connection(shared).leave_lame_duck());
                }
            }
            _ => {}
        }
    }

    fn on_error(&self, text: &str) {
        let text = text.trim_start_matches("nats: ");
        let has = |word| text.to_lowercase().contains(word);
        if let Some(denial) = self.denial.get().filter(|_| has("permissions violation")) {
            denial.send_replace(Some(text.into()));
            return;
        }
        if has("subscription") {
            let cure = "change that in NATS, and restart this process";
            let cause = format_args!("NATS says: {text}; {cure}");
            self.troubles.broke(CANNOT_SUBSCRIBE, cause);
        } else if has("permissions violation") {
            let cause = format_args!("NATS says: {text}; give this login that permission");
            self.troubles.refused("cannot publish", cause);
        } else {
            self.troubles.refused("NATS says", text);
        }
    }
}

impl Connection {
    /// A server in lame-duck mode has stopped its JetStream and takes no new client, but keeps its
    /// old ones for up to two minutes.
    async fn leave_lame_duck(self) {
        let (client, server) = (self.client(), self.client().server_info());
        let knows_others = client.server_pool().await.is_ok_and(|all| all.len() > 1);
        // One address may stand for several servers.
        if !(knows_others || server.jetstream && server.cluster.is_some()) {
            return;
        }
        let (notices, name) = (self.notices(), server.server_name);
        if notices.role == Role::Client {
            notices.is_leaving.store(true, Relaxed);
            tokio::time::sleep(LAST_ANSWERS).await;
        } else {
            info!("the NATS server {name} is in lame-duck mode: moving to another");
        }
        self.reconnect().await;
        notices.is_leaving.store(false, Relaxed);
    }

    /// Changes whenever NATS refuses this login a subject. From the first call on, saying so is left to
    /// the caller, also after it has stopped watching: more refusals may be on their way.
    pub fn denial(&self) -> watch::Receiver<Option<String>> {
        let denial = self.notices().denial.get_or_init(Default::default);
        denial.subscribe()
    }
}
