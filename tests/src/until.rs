//! Waiting for conditions, never for guessed times.

use std::time::Duration;

/// Generous, since a loaded machine must not fail a test. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Awaits a future, and panics with `what` after [`PATIENCE`].
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    no_longer_than(PATIENCE, what, future).await
}

pub(crate) async fn no_longer_than<T>(
    limit: Duration,
    what: &str,
    future: impl Future<Output = T>,
) -> T {
    let outcome = tokio::time::timeout(limit, future).await;
    outcome.unwrap_or_else(|_| panic!("waited {limit:?} in vain for: {what}"))
}

/// Probes until there is a value.
pub async fn until_some<T>(what: &str, probe: impl AsyncFnMut() -> Option<T>) -> T {
    within(what, keep_probing(probe)).await
}

pub(crate) async fn keep_probing<T>(mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let mut pause = Duration::from_millis(2);
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

/// Probes until a condition is true.
pub async fn until(what: &str, mut is_true: impl AsyncFnMut() -> bool) {
    until_some(what, async || is_true().await.then_some(())).await;
}
