//! Asking, again and again, for the workers that services want kept.

use std::{convert::Infallible, time::Duration};

use futures_util::future::join_all;
use plimsoll_client::Client;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::logic::{Catalog, Service};

/// Far less than the 30 s after which a request lapses, so that a new leader soon knows of it.
const PAUSE: Duration = Duration::from_secs(2);
/// Fewer failures in a row may be a failover.
const LASTING: u32 = 3;

pub(crate) async fn run(client: &Client, services: &Catalog) -> Infallible {
    let kept = services.values().filter(|service| service.keep_warm > 0);
    join_all(kept.map(|service| keep(client, service))).await;
    std::future::pending().await
}

async fn keep(client: &Client, service: &Service) -> Infallible {
    let (name, mut failures) = (&service.name, 0);
    loop {
        match client.keep_workers(&service.base, service.keep_warm).await {
            Ok(_) => {
                if std::mem::take(&mut failures) >= LASTING {
                    info!("the workers of `{name}` are kept again");
                }
            }
            Err(cause) => {
                failures = failures.saturating_add(1);
                if failures == LASTING {
                    warn!("cannot keep the workers of `{name}`: {cause}");
                }
            }
        }
        sleep(PAUSE).await;
    }
}
