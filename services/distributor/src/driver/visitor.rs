//! How other tasks reach the logic, which belongs to the driver's loop.

use std::time::Duration;

use plimsoll_bus::StoreError;
use plimsoll_protocol::api::ApiError;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};

use super::{Core, api::unavailable};
use crate::logic::{Distributor, Input};

/// How long a request waits for a batch's log to be read, and how often it looks.
const READING: (Duration, Duration) = (Duration::from_secs(2), Duration::from_millis(2));

pub(super) type Visit = Box<dyn FnOnce(&mut Core) + Send>;

/// Why there is no answer yet. Asking again will bring one.
#[derive(Debug, thiserror::Error)]
pub(super) enum NotNow {
    #[error("the distributor is changing")]
    Changing,
    #[error("the batch's finished jobs are still being read")]
    Reading,
}

impl From<NotNow> for ApiError {
    fn from(cause: NotNow) -> Self {
        unavailable(cause)
    }
}

impl From<NotNow> for StoreError {
    fn from(cause: NotNow) -> Self {
        Self::NoAnswer(cause.to_string())
    }
}

#[derive(Clone)]
pub(super) struct Visitor(pub mpsc::Sender<Visit>);

impl Visitor {
    pub(super) async fn visit<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Result<T, NotNow> {
        let (sender, answer) = oneshot::channel();
        let visit: Visit = Box::new(|core| drop(sender.send(ask(core))));
        let _ = self.0.send(visit).await;
        answer.await.map_err(|_| NotNow::Changing)
    }

    /// Has a batch's log read, and asks `view` until it can tell.
    pub(super) async fn with_log<T: Send + 'static>(
        &self,
        name: &str,
        view: impl Fn(&Distributor, &str) -> Option<T> + Clone + Send + 'static,
    ) -> Result<T, NotNow> {
        let until = Instant::now() + READING.0;
        loop {
            let (name, view) = (name.to_owned(), view.clone());
            let look = self.visit(move |core| {
                core.handle(Input::WantLog(name.clone()));
                view(&core.logic, &name)
            });
            match look.await? {
                Some(seen) => return Ok(seen),
                None if Instant::now() < until => sleep(READING.1).await,
                None => return Err(NotNow::Reading),
            }
        }
    }
}
