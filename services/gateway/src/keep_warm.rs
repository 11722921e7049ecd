//! Asking, again and again, for the workers that services want kept.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use futures_util::future::join_all;
use plimsoll_client::Client;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::{logic::Service, registry::Registry};

/// Far less than the 30 s after which a request lapses, so that a new leader soon knows of it.
const PAUSE: Duration = Duration::from_secs(2);
/// Fewer failures in a row may be a failover.
const LASTING: u32 = 3;

pub(crate) async fn run(client: &Client, registry: &Registry) -> Infallible {
    let (mut changes, mut failures) = (registry.changes(), BTreeMap::new());
    loop {
        let known = changes.borrow_and_update().clone();
        let kept = known
            .services
            .values()
            .filter(|service| service.keep_warm > 0);
        let failed = |name| failures.get(name).copied().unwrap_or(0);
        let asked = kept.map(|service| keep(client, service, failed(&service.name)));
        failures = join_all(asked).await.into_iter().collect();
        let _ = timeout(PAUSE, changes.changed()).await;
    }
}

/// Returns the service's name, with how often this has now failed in a row.
async fn keep(client: &Client, service: &Service, failures: u32) -> (String, u32) {
    let (name, outcome) = (
        &service.name,
        client.keep_workers(&service.base, service.keep_warm).await,
    );
    match &outcome {
        Ok(_) if failures >= LASTING => info!("the workers of `{name}` are kept again"),
        Err(cause) if failures == LASTING - 1 => {
            warn!("cannot keep the workers of `{name}`: {cause}")
        }
        _ => {}
    }
    (
        name.clone(),
        outcome.map_or(failures.saturating_add(1), |_| 0),
    )
}
